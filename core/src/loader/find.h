/* Finding plugins' files, and loading one. */
#ifndef CORE_LOADER_FIND_H
#define CORE_LOADER_FIND_H

#include "base/text.h"
#include "loader/table.h"

#include <limits.h>

/* Sets `path` to the file for a name or a path. False if there is none. */
bool find_plugin(gpubuf_plugin_kind kind, const char *name, char path[PATH_MAX]);

/* Words why find_plugin said no. */
gpubuf_status fail_not_found(gpubuf_plugin_kind kind, const char *name);

typedef void name_visitor(void *user, const char *name);

/* Shows `visit` the name of every file that could be found, loading none. Names may repeat. */
void find_each(gpubuf_plugin_kind kind, name_visitor *visit, void *user);

/* Suggests every plugin of that kind. */
void suggest_plugins(gpubuf_plugin_kind kind, struct suggestion *suggestion);

/* The kind of plugin that a name or a path seems to stand for. */
gpubuf_plugin_kind guess_kind(const char *name);

/* Loads a file and adopts its table. Errors name the file. */
gpubuf_status load_plugin(gpubuf_plugin_kind kind, const char *path, union table *out);

#endif
