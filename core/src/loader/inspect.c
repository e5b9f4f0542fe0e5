/* The calls by which tools see settings, plugins and stacks. */
#include "base/error.h"
#include "common/try.h"
#include "loader/find.h"
#include "loader/plan.h"
#include "runtime.h"

#include <stdio.h>
#include <string.h>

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
    struct plan *plan = NULL;
    TRY(plan_make(path, overrides, &plan));
    plan_warn(plan, NULL);
    for (size_t i = 0; plan_section(plan, i); i++) {
        show_section(plan_section(plan, i), visit, user);
    }
    plan_free(plan);
    return GPUBUF_OK;
}

/* The first name after `previous`. Asking for one at a time sorts them and drops repeats. */
struct successor {
    char previous[MAX_NAME_BYTES + 1];
    char next[MAX_NAME_BYTES + 1];
};

static void consider_successor(void *user, const char *name)
{
    struct successor *names = user;
    if (strcmp(name, names->previous) > 0 && (!names->next[0] || strcmp(name, names->next) < 0)) {
        (void)snprintf(names->next, sizeof names->next, "%s", name);
    }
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

static void show_kind(gpubuf_plugin_kind kind, gpubuf_plugin_visitor *visit, void *user)
{
    struct successor names = {"", ""};
    for (find_each(kind, consider_successor, &names); names.next[0];
         find_each(kind, consider_successor, &names)) {
        show_installed(kind, names.next, visit, user);
        memcpy(names.previous, names.next, sizeof names.previous);
        names.next[0] = '\0';
    }
}

gpubuf_status gpubuf_plugin_each(gpubuf_plugin_visitor *visit, void *user)
{
    if (!visit) {
        return fail_no_visitor(__func__);
    }
    show_kind(GPUBUF_PLUGIN_STRATEGY, visit, user);
    show_kind(GPUBUF_PLUGIN_FLOW, visit, user);
    return GPUBUF_OK;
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

static void show_chain(const struct chain *chain, gpubuf_plugin_visitor *visit, void *user)
{
    for (size_t i = 0; i < chain->count; i++) {
        const struct layer *layer = chain->layers[i];
        visit(user, &(gpubuf_plugin_info){.kind = layer->kind,
                                          .name = layer->table.plugin.name,
                                          .path = layer->path,
                                          .plugin = &layer->table.plugin,
                                          .origin = layer->origin});
    }
}

gpubuf_status gpubuf_layer_each(gpubuf_runtime *runtime, gpubuf_plugin_visitor *visit, void *user)
{
    TRY(runtime_check(runtime, __func__));
    if (!visit) {
        return fail_no_visitor(__func__);
    }
    show_chain(&runtime->plan->strategies, visit, user);
    show_chain(&runtime->plan->flows, visit, user);
    return GPUBUF_OK;
}

gpubuf_status gpubuf_describe(gpubuf_runtime *runtime, const gpubuf_runtime_info **out)
{
    TRY(runtime_check(runtime, __func__));
    if (!out) {
        return fail(GPUBUF_ERROR_INVALID, "%s: `out` is NULL", __func__);
    }
    *out = &runtime->plan->description;
    return GPUBUF_OK;
}
