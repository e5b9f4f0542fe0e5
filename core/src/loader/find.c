/* Finding plugins' files, and loading one. */
#include "core/src/loader/find.h"

#include "core/src/base/checks.h"
#include "core/src/config/sources.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static const char anchor = 1; /* any address in this library */

/* The folder `gpubuf` beside this library. */
static bool own_folder(char out[PATH_MAX])
{
    Dl_info library;
    struct link_map *map = NULL;
    if (!dladdr1(&anchor, &library, (void **)&map, RTLD_DL_LINKMAP) || !*map->l_name) {
        return false;
    }
    /* The dynamic loader's record of the folder survives a chdir; a relative name does not. */
    char folder[PATH_MAX] = "";
    const bool is_relative = *map->l_name != '/';
    if (is_relative && dlinfo(map, RTLD_DI_ORIGIN, folder) != 0) {
        return false;
    }
    char file[2 * PATH_MAX];
    (void)snprintf(file, sizeof file, "%s/%s", folder,
                   is_relative ? basename(map->l_name) : map->l_name);
    if (!realpath(file, folder)) {
        return false;
    }
    *strrchr(folder, '/') = '\0';
    return snprintf(out, PATH_MAX, "%s/gpubuf", folder) < PATH_MAX;
}

struct folders {
    const char *listed; /* what is left of $GPUBUF_PLUGIN_PATH */
    bool done;
    char current[PATH_MAX];
};

static void folders_start(struct folders *folders)
{
    const char *listed = environment("GPUBUF_PLUGIN_PATH");
    folders->listed = listed ? listed : "";
    folders->done = false;
}

/* An empty element is skipped: it must not mean the working directory. */
static bool folders_next(struct folders *folders)
{
    while (*folders->listed) {
        const char *folder = folders->listed;
        const size_t length = strcspn(folder, ":");
        folders->listed += length + (folder[length] == ':');
        if (length > 0 && length < PATH_MAX) {
            *(char *)mempcpy(folders->current, folder, length) = '\0';
            return true;
        }
    }
    const bool was_done = folders->done;
    folders->done = true;
    return !was_done && own_folder(folders->current);
}

bool find_plugin(gpubuf_plugin_kind kind, const char *name, char path[PATH_MAX])
{
    struct stat facts;
    if (strchr(name, '/')) {
        return snprintf(path, PATH_MAX, "%s", name) < PATH_MAX && stat(path, &facts) == 0;
    }
    struct folders folders;
    for (folders_start(&folders); is_name(name) && folders_next(&folders);) {
        if (snprintf(path, PATH_MAX, "%s/%s-%s.so", folders.current, kind_name(kind), name) <
                PATH_MAX &&
            stat(path, &facts) == 0) {
            return true;
        }
    }
    return false;
}

/* Appends NAME if the file is called KIND-NAME.so. There is room for it. */
static void add_name(gpubuf_plugin_kind kind, const char *file, struct plugin_names *names)
{
    const size_t prefix = strlen(kind_name(kind));
    const char *suffix = strrchr(file, '.');
    if (!starts_with(file, kind_name(kind)) || file[prefix] != '-' || !suffix ||
        strcmp(suffix, ".so") != 0) {
        return;
    }
    char name[NAME_MAX + 1];
    file += prefix + 1;
    (void)snprintf(name, sizeof name, "%.*s", (int)(suffix - file), file);
    if (is_name(name)) {
        memcpy(names->items[names->count++], name, strlen(name) + 1);
    }
}

/* A folder that cannot be read has no plugins. */
static gpubuf_status add_folder(gpubuf_plugin_kind kind, const char *folder,
                                struct plugin_names *names)
{
    struct dirent **files = NULL;
    const int count = scandir(folder, &files, NULL, NULL);
    if (count <= 0) {
        return count < 0 && errno == ENOMEM ? fail_malloc("the list of plugins") : GPUBUF_OK;
    }
    void *const items =
        realloc(names->items, (names->count + (size_t)count) * sizeof *names->items);
    names->items = items ? items : names->items;
    for (int i = 0; i < count; i++) {
        if (items) {
            add_name(kind, files[i]->d_name, names);
        }
        free(files[i]);
    }
    free(files);
    return items ? GPUBUF_OK : fail_malloc("the list of plugins");
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(a, b);
}

gpubuf_status plugin_names_list(gpubuf_plugin_kind kind, struct plugin_names *out)
{
    struct plugin_names all = {0};
    struct folders folders;
    for (folders_start(&folders); folders_next(&folders);) {
        const gpubuf_status status = add_folder(kind, folders.current, &all);
        if (status != GPUBUF_OK) {
            free(all.items);
            return status;
        }
    }
    /* Sorted here and not by scandir, since the names come from several folders. */
    if (all.count) {
        qsort(all.items, all.count, sizeof *all.items, compare_names);
    }
    *out = (struct plugin_names){all.items, 0};
    for (size_t i = 0; i < all.count; i++) {
        if (!out->count || strcmp(all.items[i], out->items[out->count - 1]) != 0) {
            memmove(out->items[out->count++], all.items[i], sizeof *all.items);
        }
    }
    return GPUBUF_OK;
}

void suggest_plugins(gpubuf_plugin_kind kind, struct suggestion *suggestion)
{
    struct plugin_names names;
    if (plugin_names_list(kind, &names) == GPUBUF_OK) {
        for (size_t i = 0; i < names.count; i++) {
            suggestion_consider(suggestion, names.items[i]);
        }
        free(names.items);
    }
}

static gpubuf_plugin_kind other_kind(gpubuf_plugin_kind kind)
{
    return kind == GPUBUF_PLUGIN_FLOW ? GPUBUF_PLUGIN_STRATEGY : GPUBUF_PLUGIN_FLOW;
}

gpubuf_status fail_not_found(gpubuf_plugin_kind kind, const char *name)
{
    const char *what = kind_name(kind);
    if (strchr(name, '/')) {
        return fail(GPUBUF_ERROR_PLUGIN, "no %s at '%s': no such file", what, name);
    }
    char path[PATH_MAX];
    if (find_plugin(other_kind(kind), name, path)) {
        return fail(GPUBUF_ERROR_PLUGIN, "'%s' is a %s, not a %s", name,
                    kind_name(other_kind(kind)), what);
    }
    struct suggestion suggestion = {.wrong = name};
    suggest_plugins(kind, &suggestion);
    if (suggestion.text[0]) {
        return fail(GPUBUF_ERROR_PLUGIN, "no %s is named '%s'%s", what, name, suggestion.text);
    }
    if (strchr(name, '.')) {
        return fail(GPUBUF_ERROR_PLUGIN, "no %s is named '%s'; a path needs a slash, as in ./%s",
                    what, name, name);
    }
    return fail(GPUBUF_ERROR_PLUGIN,
                "no %s is named '%s': %s-%s.so is not in $GPUBUF_PLUGIN_PATH or %s; `gpubuf info` "
                "lists the plugins",
                what, name, what, name, own_folder(path) ? path : "beside the library");
}

/* NULL, with the last error set, if it cannot be loaded. */
static void *open_library(const char *path)
{
    struct stat facts;
    if (stat(path, &facts) == 0 && !S_ISREG(facts.st_mode)) {
        fail(GPUBUF_ERROR_PLUGIN, "%s is %s, not a plugin", path,
             S_ISDIR(facts.st_mode) ? "a directory" : "a special file");
        return NULL;
    }
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        const char *cause = dlerror();
        fail(GPUBUF_ERROR_PLUGIN, "cannot load the plugin: %s", cause ? cause : path);
    }
    return library;
}

static void *find_entry(void *library, gpubuf_plugin_kind kind)
{
    return dlsym(library,
                 kind == GPUBUF_PLUGIN_STRATEGY ? "gpubuf_strategy_entry" : "gpubuf_flow_entry");
}

gpubuf_plugin_kind guess_kind(const char *name)
{
    char path[PATH_MAX];
    if (!strchr(name, '/')) {
        if (find_plugin(GPUBUF_PLUGIN_STRATEGY, name, path)) {
            return GPUBUF_PLUGIN_STRATEGY;
        }
        struct suggestion flows = {.wrong = name};
        suggest_plugins(GPUBUF_PLUGIN_FLOW, &flows);
        return flows.text[0] ? GPUBUF_PLUGIN_FLOW : GPUBUF_PLUGIN_STRATEGY;
    }
    void *library = open_library(name);
    if (!library) {
        return GPUBUF_PLUGIN_STRATEGY;
    }
    const bool is_flow = find_entry(library, GPUBUF_PLUGIN_FLOW) != NULL;
    dlclose(library);
    return is_flow ? GPUBUF_PLUGIN_FLOW : GPUBUF_PLUGIN_STRATEGY;
}

static gpubuf_status adopt_library(gpubuf_plugin_kind kind, void *library, union table *out)
{
    void *entry = find_entry(library, kind);
    if (!entry && find_entry(library, other_kind(kind))) {
        return fail(GPUBUF_ERROR_PLUGIN, "it is a %s, not a %s", kind_name(other_kind(kind)),
                    kind_name(kind));
    }
    if (!entry) {
        return fail(GPUBUF_ERROR_PLUGIN,
                    "it is not a gpubuf plugin: it does not export gpubuf_%s_entry",
                    kind_name(kind));
    }
    return table_adopt(kind,
                       kind == GPUBUF_PLUGIN_STRATEGY
                           ? (const void *)((const gpubuf_strategy *(*)(void))entry)()
                           : (const void *)((const gpubuf_flow *(*)(void))entry)(),
                       out);
}

/* A plugin that loads stays loaded: threads and exit handlers may still point into it. */
gpubuf_status load_plugin(gpubuf_plugin_kind kind, const char *path, union table *out)
{
    void *library = open_library(path);
    if (!library) {
        return GPUBUF_ERROR_PLUGIN;
    }
    const gpubuf_status status = adopt_library(kind, library, out);
    if (status != GPUBUF_OK) {
        dlclose(library);
        return fail(status, "%s: %s", path, gpubuf_last_error());
    }
    return GPUBUF_OK;
}
