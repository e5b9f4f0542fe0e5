/* Finding plugins' files, and loading one. */
#ifndef CORE_SRC_LOADER_FIND_H
#define CORE_SRC_LOADER_FIND_H

#include "core/src/base/text.h"
#include "core/src/loader/table.h"

#include <limits.h>

/* Sets `path` to the file for a name or a path. False if there is none. */
bool find_plugin(gpubuf_plugin_kind kind, const char *name, char path[PATH_MAX]);

/* Words why find_plugin said no. */
gpubuf_status fail_not_found(gpubuf_plugin_kind kind, const char *name);

struct plugin_names {
    char (*items)[MAX_NAME_BYTES + 1]; /* the caller frees it */
    size_t count;
};

/* The names that find_plugin would find, sorted, and each once. It loads nothing. */
gpubuf_status plugin_names_list(gpubuf_plugin_kind kind, struct plugin_names *out);

/* Suggests every plugin of that kind. */
void suggest_plugins(gpubuf_plugin_kind kind, struct suggestion *suggestion);

/* The kind of plugin that a name or a path seems to stand for. */
gpubuf_plugin_kind guess_kind(const char *name);

/* Loads a file and adopts its table. Errors name the file. */
gpubuf_status load_plugin(gpubuf_plugin_kind kind, const char *path, union table *out);

#endif
