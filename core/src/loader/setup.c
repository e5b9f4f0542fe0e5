/* From a configuration to the plugins that it names, loaded and checked but not started. */
#include "core/src/loader/setup.h"

#include "core/src/base/checks.h"
#include "core/src/base/log.h"
#include "core/src/config/sources.h"
#include "core/src/loader/find.h"

#include <gpubuf/runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const gpubuf_option core_options[] = {
    {"strategy",
     GPUBUF_OPTION_PLUGIN,
     "pool",
     "Where bytes live: a strategy's name or path.",
     NULL,
     {0}},
    {"flow", GPUBUF_OPTION_PLUGIN, "async", "When bytes move: a flow's name or path.", NULL, {0}},
    {"fallback",
     GPUBUF_OPTION_PLUGIN,
     "host",
     "The strategy that replaces the bottom one when there is no driver or GPU.",
     "none",
     {0}},
    {"device",
     GPUBUF_OPTION_COUNT,
     "0",
     "The default device; local_rank follows the launcher's rank on this machine.",
     "local_rank",
     {0}},
    {"device_limit",
     GPUBUF_OPTION_LIMIT,
     "none",
     "The most memory to take on each device: a size, or a percentage of its total.",
     "none",
     {0}},
    {"host_limit",
     GPUBUF_OPTION_LIMIT,
     "none",
     "The most host memory to page-lock: a size, or a percentage of the machine's.",
     "none",
     {0}},
    {"record_events",
     GPUBUF_OPTION_KEYWORD,
     "when_needed",
     "every_action keeps each wait from including later kernels, such as collectives.",
     "when_needed|every_action",
     {0}},
    /* In the order of gpubuf_log_level. */
    {"log_level",
     GPUBUF_OPTION_KEYWORD,
     "warning",
     "The least important messages that are logged.",
     "none|error|warning|info|debug",
     {0}},
    {0},
};

static const struct layer *find_layer(const struct chain *chain, const char *name)
{
    for (size_t i = 0; i < chain->count; i++) {
        if (strcmp(chain->layers[i]->table.plugin.name, name) == 0) {
            return chain->layers[i];
        }
    }
    return NULL;
}

static gpubuf_status check_fits(const struct setup *setup, const struct chain *chain,
                                const struct layer *layer)
{
    const char *name = layer->table.plugin.name;
    if (find_layer(chain, name)) {
        char cycle[GPUBUF_MAX_LAYERS * (MAX_NAME_BYTES + sizeof " -> ")] = "";
        for (size_t i = 0; i < chain->count; i++) {
            const size_t used = strlen(cycle);
            (void)snprintf(cycle + used, sizeof cycle - used, "%s -> ",
                           chain->layers[i]->table.plugin.name);
        }
        return fail(GPUBUF_ERROR_CONFIG, "the upstreams form a cycle: %s%s", cycle, name);
    }
    if (find_layer(&setup->strategies, name) || find_layer(&setup->flows, name)) {
        return fail(GPUBUF_ERROR_PLUGIN, "a strategy and a flow cannot both be named '%s'", name);
    }
    if (chain->count == GPUBUF_MAX_LAYERS) {
        return fail(GPUBUF_ERROR_CONFIG, "'%s' is past the limit of %d plugins in a stack", name,
                    GPUBUF_MAX_LAYERS);
    }
    return GPUBUF_OK;
}

static gpubuf_status load_layer(struct setup *setup, const char *name, struct layer *layer)
{
    char path[PATH_MAX];
    if (find_plugin(layer->kind, name, path)) {
        layer->path = group_copy(&setup->config.group, path);
        return layer->path ? load_plugin(layer->kind, path, &layer->table) : GPUBUF_ERROR_SYSTEM;
    }
    return fail_not_found(layer->kind, name);
}

static gpubuf_status resolve_layer(struct setup *setup, struct layer *layer)
{
    const gpubuf_plugin *plugin = &layer->table.plugin;
    const gpubuf_option upstream = {.key = "upstream",
                                    .type = GPUBUF_OPTION_PLUGIN,
                                    .default_value = plugin->upstream,
                                    .help =
                                        "The plugin that this one stacks on: a name or a path."};
    return section_resolve(&setup->config, plugin->name, plugin->upstream ? &upstream : NULL,
                           plugin->options, &layer->section);
}

/* Appends the plugin that `named` names, and all its upstreams. */
static gpubuf_status extend_chain(struct setup *setup, gpubuf_plugin_kind kind,
                                  const gpubuf_value *named)
{
    struct chain *chain = kind == GPUBUF_PLUGIN_STRATEGY ? &setup->strategies : &setup->flows;
    while (named) {
        struct layer *layer = group_alloc(&setup->config.group, sizeof *layer);
        if (!layer) {
            return GPUBUF_ERROR_SYSTEM;
        }
        layer->kind = kind;
        layer->origin = named->origin;
        gpubuf_status status = load_layer(setup, named->text, layer);
        if (status == GPUBUF_OK) {
            status = check_fits(setup, chain, layer);
        }
        if (status != GPUBUF_OK) {
            return fail(status, "%s: %s", named->origin, gpubuf_last_error());
        }
        TRY(resolve_layer(setup, layer));
        chain->layers[chain->count++] = layer;
        named = layer->table.plugin.upstream ? section_value(&layer->section, "upstream") : NULL;
    }
    return GPUBUF_OK;
}

static bool is_known_section(const struct setup *setup, const char *name)
{
    char path[PATH_MAX];
    return strcmp(name, CORE_SECTION) == 0 || find_layer(&setup->strategies, name) ||
           find_layer(&setup->flows, name) ||
           (is_name(name) && (find_plugin(GPUBUF_PLUGIN_STRATEGY, name, path) ||
                              find_plugin(GPUBUF_PLUGIN_FLOW, name, path)));
}

const struct section *setup_section(const struct setup *setup, size_t index)
{
    if (index == 0) {
        return &setup->core;
    }
    if (index <= setup->strategies.count) {
        return &setup->strategies.layers[index - 1]->section;
    }
    index -= setup->strategies.count;
    return index <= setup->flows.count ? &setup->flows.layers[index - 1]->section : NULL;
}

/* A file may speak of a plugin that this machine lacks, unless that looks like a slip. */
static gpubuf_status check_sections(const struct setup *setup)
{
    for (const struct config_line *at = setup->config.first; at; at = at->next) {
        if ((at->from_file && at->key) || is_known_section(setup, at->section)) {
            continue;
        }
        struct suggestion suggestion = {.wrong = at->section};
        for (size_t i = 0; setup_section(setup, i); i++) {
            suggestion_consider(&suggestion, setup_section(setup, i)->name);
        }
        suggest_plugins(GPUBUF_PLUGIN_STRATEGY, &suggestion);
        suggest_plugins(GPUBUF_PLUGIN_FLOW, &suggestion);
        if (suggestion.text[0] || !at->from_file || !is_name(at->section)) {
            return fail(GPUBUF_ERROR_CONFIG, "%s: unknown section [%s]%s", at->origin, at->section,
                        suggestion.text);
        }
    }
    return GPUBUF_OK;
}

/* Other software may use the prefix too, so only a near miss is worth a word. */
static void warn_if_misspelt(const struct setup *setup, gpubuf_log_level threshold,
                             const char *assignment)
{
    char name[2 * MAX_NAME_BYTES];
    (void)snprintf(name, sizeof name, "%.*s", (int)strcspn(assignment, "="), assignment);
    struct suggestion suggestion = {.wrong = name, .prefix = VARIABLE_PREFIX};
    suggestion_consider(&suggestion, "CONFIG");
    suggestion_consider(&suggestion, "PLUGIN_PATH");
    for (size_t i = 0; setup_section(setup, i); i++) {
        section_suggest_variables(setup_section(setup, i), &suggestion);
    }
    if (suggestion.distance == 1 || suggestion.distance == 2) {
        log_message(threshold, GPUBUF_LOG_WARNING, "$" VARIABLE_PREFIX "%s is ignored%s", name,
                    suggestion.text);
    }
}

void setup_warn(const struct setup *setup, gpubuf_log_level threshold)
{
    for (char *const *variable = environ; variable && *variable; variable++) {
        if (starts_with(*variable, VARIABLE_PREFIX)) {
            warn_if_misspelt(setup, threshold, *variable + strlen(VARIABLE_PREFIX));
        }
    }
    for (const struct config_line *at = setup->config.first; at; at = at->next) {
        if (!at->key && !is_known_section(setup, at->section)) {
            log_message(threshold, GPUBUF_LOG_WARNING,
                        "%s: [%s] is ignored: no plugin of that name is installed", at->origin,
                        at->section);
        }
    }
}

/* A misspelt fallback should show at once, not on the first machine with no GPU. */
static gpubuf_status check_fallback(const gpubuf_value *fallback)
{
    char path[PATH_MAX];
    if (fallback->keyword >= 0 || find_plugin(GPUBUF_PLUGIN_STRATEGY, fallback->text, path)) {
        return GPUBUF_OK;
    }
    struct suggestion suggestion = {.wrong = fallback->text};
    suggestion_consider(&suggestion, "none");
    const gpubuf_status status = suggestion.text[0]
                                     ? fail(GPUBUF_ERROR_PLUGIN, "no strategy is named '%s'%s",
                                            fallback->text, suggestion.text)
                                     : fail_not_found(GPUBUF_PLUGIN_STRATEGY, fallback->text);
    return fail(status, "%s: fallback: %s", fallback->origin, gpubuf_last_error());
}

static gpubuf_status fill_setup(struct setup *setup, const char *path, const char *const *overrides)
{
    const struct section *core = &setup->core;
    TRY(sources_read(&setup->config, path, overrides));
    TRY(section_resolve(&setup->config, CORE_SECTION, NULL, core_options, &setup->core));
    TRY(extend_chain(setup, GPUBUF_PLUGIN_STRATEGY, section_value(core, "strategy")));
    TRY(extend_chain(setup, GPUBUF_PLUGIN_FLOW, section_value(core, "flow")));
    TRY(check_fallback(section_value(core, "fallback")));
    return check_sections(setup);
}

gpubuf_status setup_make(const char *path, const char *const *overrides, struct setup **out)
{
    struct setup *setup = calloc(1, sizeof *setup);
    if (!setup) {
        return fail_malloc("the settings");
    }
    const gpubuf_status status = fill_setup(setup, path, overrides);
    if (status != GPUBUF_OK) {
        setup_free(setup);
        return status;
    }
    *out = setup;
    return GPUBUF_OK;
}

gpubuf_status setup_fall_back(struct setup *setup)
{
    const gpubuf_value *fallback = section_value(&setup->core, "fallback");
    if (fallback->keyword >= 0) {
        return fail(GPUBUF_ERROR_NO_DEVICE, "%s; `fallback = host` would run on the CPU (%s: none)",
                    gpubuf_last_error(), fallback->origin);
    }
    setup->fallback_reason = group_copy(&setup->config.group, gpubuf_last_error());
    if (!setup->fallback_reason) {
        return GPUBUF_ERROR_SYSTEM;
    }
    setup->strategies.count--;
    return extend_chain(setup, GPUBUF_PLUGIN_STRATEGY, fallback);
}

void setup_free(struct setup *setup)
{
    if (setup) {
        group_free(&setup->config.group);
        free(setup);
    }
}
