/* The calls by which tools see settings and installed plugins, with no runtime. */
#include "common/try.h"
#include "core/src/base/error.h"
#include "core/src/loader/find.h"
#include "core/src/loader/setup.h"

#include <stdio.h>
#include <stdlib.h>

static gpubuf_status fail_no_visitor(const char *call)
{
    return fail(GPUBUF_ERROR_INVALID, "%s: `visit` is NULL", call);
}

static void show_section(const struct section *section, gpubuf_setting_visitor *visit, void *user)
{
    for (size_t i = 0; i < section->count; i++) {
        const struct setting *setting = &section->settings[i];
        visit(user, &(gpubuf_setting){section->name, &setting->option, &setting->value});
    }
}

gpubuf_status gpubuf_setting_each(const char *path, const char *const *overrides,
                                  gpubuf_setting_visitor *visit, void *user)
{
    if (!visit) {
        return fail_no_visitor(__func__);
    }
    struct setup *setup = NULL;
    TRY(setup_make(path, overrides, &setup));
    setup_warn(setup, GPUBUF_LOG_WARNING);
    for (size_t i = 0; setup_section(setup, i); i++) {
        show_section(setup_section(setup, i), visit, user);
    }
    setup_free(setup);
    return GPUBUF_OK;
}

static void show_installed(gpubuf_plugin_kind kind, const char *name, gpubuf_plugin_visitor *visit,
                           void *user)
{
    char path[PATH_MAX];
    if (!find_plugin(kind, name, path)) {
        return;
    }
    union table table;
    char problem[ERROR_BYTES];
    gpubuf_plugin_info info = {.kind = kind, .name = name, .path = path};
    if (load_plugin(kind, path, &table) == GPUBUF_OK) {
        info.plugin = &table.plugin;
    } else {
        (void)snprintf(problem, sizeof problem, "%s", gpubuf_last_error());
        info.problem = problem;
    }
    visit(user, &info);
}

static gpubuf_status show_kind(gpubuf_plugin_kind kind, gpubuf_plugin_visitor *visit, void *user)
{
    struct plugin_names names;
    TRY(plugin_names_list(kind, &names));
    for (size_t i = 0; i < names.count; i++) {
        show_installed(kind, names.items[i], visit, user);
    }
    free(names.items);
    return GPUBUF_OK;
}

gpubuf_status gpubuf_plugin_each(gpubuf_plugin_visitor *visit, void *user)
{
    if (!visit) {
        return fail_no_visitor(__func__);
    }
    TRY(show_kind(GPUBUF_PLUGIN_STRATEGY, visit, user));
    return show_kind(GPUBUF_PLUGIN_FLOW, visit, user);
}

gpubuf_status gpubuf_plugin_find(const char *name, gpubuf_plugin_visitor *visit, void *user)
{
    if (!name || !visit) {
        return fail(GPUBUF_ERROR_INVALID, "%s: `name` or `visit` is NULL", __func__);
    }
    const gpubuf_plugin_kind kind = guess_kind(name);
    char path[PATH_MAX];
    if (!find_plugin(kind, name, path)) {
        return fail_not_found(kind, name);
    }
    union table table = {0};
    const gpubuf_status status = load_plugin(kind, path, &table);
    if (status == GPUBUF_OK) {
        visit(user,
              &(gpubuf_plugin_info){
                  .kind = kind, .name = table.plugin.name, .path = path, .plugin = &table.plugin});
    }
    return status;
}
