/* The effective values of one section: defaults, then the file, variables and overrides. */
#include "core/src/config/section.h"

#include "common/try.h"
#include "core/src/base/error.h"
#include "core/src/base/text.h"
#include "core/src/config/sources.h"
#include "core/src/config/value.h"

#include <gpubuf/runtime.h>
#include <stdio.h>
#include <string.h>

enum {
    VARIABLE_BYTES = sizeof "GPUBUF__" + (size_t)2 * MAX_NAME_BYTES
};

static struct setting *find_setting(const struct section *section, const char *key)
{
    for (size_t i = 0; i < section->count; i++) {
        if (strcmp(section->settings[i].option.key, key) == 0) {
            return &section->settings[i];
        }
    }
    return NULL;
}

const gpubuf_value *section_value(const struct section *section, const char *key)
{
    const struct setting *setting = find_setting(section, key);
    return setting ? &setting->value : NULL;
}

static bool is_path(const gpubuf_option *option, const char *text)
{
    return option->type == GPUBUF_OPTION_PLUGIN && text[strcspn(text, "/#")] == '/';
}

/* A line's text as its key's type reads it. NULL if malloc fails. */
static const char *text_for(struct config *config, const struct config_line *line,
                            const gpubuf_option *option)
{
    if (!line->from_file || option->type == GPUBUF_OPTION_TEXT ||
        option->type == GPUBUF_OPTION_OUTPUT) {
        return line->text;
    }
    if (!is_path(option, line->text)) {
        const size_t length = strcspn(line->text, line->quoted ? "" : "#");
        char *text = group_print(&config->group, "%.*s", (int)length, line->text);
        return text ? trim(text) : NULL;
    }
    /* Code is named from the file's folder, so that the working directory cannot choose it. */
    const char *slash = strrchr(config->file, '/');
    const int folder = slash && *line->text != '/' ? (int)(slash + 1 - config->file) : 0;
    return group_print(&config->group, "%.*s%s", folder, config->file, line->text);
}

static gpubuf_status assign(struct config *config, struct setting *setting,
                            const struct config_line *line)
{
    const gpubuf_option *option = &setting->option;
    const char *text = text_for(config, line, option);
    gpubuf_value value;
    gpubuf_status status = text ? GPUBUF_OK : GPUBUF_ERROR_SYSTEM;
    /* A plugin's own default is meant as it stands. */
    if (text && option->type == GPUBUF_OPTION_LIMIT && text != option->default_value) {
        status = value_check_limit_has_unit(text);
    }
    if (status == GPUBUF_OK) {
        status = value_parse(&config->group, option, text, &value);
    }
    if (status != GPUBUF_OK) {
        return fail(status, "%s: %s: %s", line->origin, option->key, gpubuf_last_error());
    }
    const bool names_code = option->type == GPUBUF_OPTION_PLUGIN && strchr(value.text, '/');
    const bool names_output = option->type == GPUBUF_OPTION_OUTPUT && value.keyword < 0;
    if (line->from_file && config->restricted && (names_code || names_output)) {
        return fail(GPUBUF_ERROR_CONFIG,
                    "%s: %s: a file found in the working directory may not name %s; if you trust "
                    "it, set GPUBUF_CONFIG=%s",
                    line->origin, option->key, names_code ? "code by path" : "a file to write",
                    config->file);
    }
    value.origin = line->origin;
    setting->value = value;
    return GPUBUF_OK;
}

static gpubuf_status fail_unknown_key(const struct section *section, const struct config_line *line)
{
    struct suggestion suggestion = {.wrong = line->key};
    char keys[ERROR_BYTES / 2] = "";
    for (size_t i = 0; i < section->count; i++) {
        const char *key = section->settings[i].option.key;
        suggestion_consider(&suggestion, key);
        const size_t used = strlen(keys);
        (void)snprintf(keys + used, sizeof keys - used, "%s%s", i ? ", " : "; its keys are ", key);
    }
    return fail(GPUBUF_ERROR_CONFIG, "%s: unknown key '%s' in [%s]%s", line->origin, line->key,
                section->name, suggestion.text[0] ? suggestion.text : keys);
}

static gpubuf_status apply_lines(struct config *config, const struct section *section,
                                 bool from_file)
{
    gpubuf_status status = GPUBUF_OK;
    for (const struct config_line *at = config->first; at && status == GPUBUF_OK; at = at->next) {
        if (at->key && at->from_file == from_file && strcmp(at->section, section->name) == 0) {
            struct setting *setting = find_setting(section, at->key);
            status = setting ? assign(config, setting, at) : fail_unknown_key(section, at);
        }
    }
    return status;
}

static void name_variable(const char *section, const char *key, char out[VARIABLE_BYTES])
{
    const bool core = strcmp(section, CORE_SECTION) == 0;
    (void)snprintf(out, VARIABLE_BYTES, VARIABLE_PREFIX "%s%s%s", core ? "" : section,
                   core ? "" : "_", key);
    for (; *out; out++) {
        if (*out >= 'a' && *out <= 'z') {
            *out = (char)(*out - 'a' + 'A');
        } else if (*out == '-') {
            *out = '_';
        }
    }
}

void section_suggest_variables(const struct section *section, struct suggestion *suggestion)
{
    for (size_t i = 0; i < section->count; i++) {
        char name[VARIABLE_BYTES];
        name_variable(section->name, section->settings[i].option.key, name);
        suggestion_consider(suggestion, name + strlen(VARIABLE_PREFIX));
    }
}

static gpubuf_status apply_variable(struct config *config, const char *section,
                                    struct setting *setting)
{
    char name[VARIABLE_BYTES];
    name_variable(section, setting->option.key, name);
    const char *value = environment(name);
    if (!value) {
        return GPUBUF_OK;
    }
    char *text = group_copy(&config->group, value);
    const char *origin = group_print(&config->group, "$%s", name);
    if (!text || !origin) {
        return GPUBUF_ERROR_SYSTEM;
    }
    const struct config_line line = {.text = trim(text), .origin = origin};
    const gpubuf_status status = check_value_text(origin, setting->option.key, line.text);
    return status == GPUBUF_OK ? assign(config, setting, &line) : status;
}

static gpubuf_status apply_defaults(struct config *config, const struct section *section)
{
    for (size_t i = 0; i < section->count; i++) {
        struct setting *setting = &section->settings[i];
        const struct config_line line = {.text = setting->option.default_value,
                                         .origin = "default"};
        const gpubuf_status status = assign(config, setting, &line);
        if (status != GPUBUF_OK) {
            return fail(status == GPUBUF_ERROR_CONFIG ? GPUBUF_ERROR_PLUGIN : status,
                        "plugin '%s': %s", section->name, gpubuf_last_error());
        }
    }
    return GPUBUF_OK;
}

gpubuf_status section_resolve(struct config *config, const char *name,
                              const gpubuf_option *upstream, const gpubuf_option *options,
                              struct section *out)
{
    const size_t first = upstream != NULL;
    struct section section = {.name = name, .count = first};
    while (options && options[section.count - first].key) {
        section.count++;
    }
    section.settings = group_alloc(&config->group, section.count * sizeof *section.settings);
    if (!section.settings) {
        return GPUBUF_ERROR_SYSTEM;
    }
    for (size_t i = 0; i < section.count; i++) {
        section.settings[i].option = i < first ? *upstream : options[i - first];
    }
    TRY(apply_defaults(config, &section));
    TRY(apply_lines(config, &section, true));
    for (size_t i = 0; i < section.count; i++) {
        TRY(apply_variable(config, name, &section.settings[i]));
    }
    TRY(apply_lines(config, &section, false));
    *out = section;
    return GPUBUF_OK;
}
