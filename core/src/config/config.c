/* Checking and keeping the lines of a configuration. */
#include "core/src/config/config.h"

#include "common/try.h"
#include "core/src/base/error.h"
#include "core/src/base/text.h"

#include <string.h>

gpubuf_status check_value_text(const char *origin, const char *key, const char *text)
{
    if (!*text) {
        return fail(GPUBUF_ERROR_CONFIG,
                    "%s: '%s' has an empty value; give one, or remove it to get the default",
                    origin, key);
    }
    if (strlen(text) > MAX_VALUE_BYTES) {
        return fail(GPUBUF_ERROR_CONFIG, "%s: the value of '%s' is over the limit of %d bytes",
                    origin, key, MAX_VALUE_BYTES);
    }
    for (; *text; text++) {
        if (is_control(*text) && *text != '\t') {
            return fail(GPUBUF_ERROR_CONFIG, "%s: the value of '%s' has the control character %#x",
                        origin, key, (unsigned)*text);
        }
    }
    return GPUBUF_OK;
}

static gpubuf_status check_duplicate(const struct config_line *earlier,
                                     const struct config_line *line)
{
    if (line->from_file && line->key && earlier->key && strcmp(earlier->key, line->key) == 0 &&
        strcmp(earlier->section, line->section) == 0) {
        return fail(GPUBUF_ERROR_CONFIG, "%s: duplicate key '%s' in [%s], first set at %s",
                    line->origin, line->key, line->section, earlier->origin);
    }
    return GPUBUF_OK;
}

static const char *copy_name(struct alloc_group *group, const char *name)
{
    char *copy = group_copy(group, name);
    if (copy) {
        make_lower_case(copy);
    }
    return copy;
}

static struct config_line *copy_line(struct alloc_group *group, const struct config_line *line)
{
    struct config_line *copy = group_alloc(group, sizeof *copy);
    if (!copy) {
        return NULL;
    }
    *copy = *line;
    copy->origin = group_copy(group, line->origin);
    copy->section = copy_name(group, line->section);
    if (line->key) {
        copy->key = copy_name(group, line->key);
        copy->text = group_copy(group, line->text);
    }
    return copy->origin && copy->section && (!line->key || (copy->key && copy->text)) ? copy : NULL;
}

gpubuf_status config_add(struct config *config, const struct config_line *line)
{
    if (config->count == MAX_LINES) {
        return fail(GPUBUF_ERROR_CONFIG, "%s: over the limit of %d keys and sections", line->origin,
                    MAX_LINES);
    }
    if (line->key) {
        TRY(check_value_text(line->origin, line->key, line->text));
    }
    struct config_line *copy = copy_line(&config->group, line);
    if (!copy) {
        return GPUBUF_ERROR_SYSTEM;
    }
    struct config_line **link = &config->first;
    for (; *link; link = &(*link)->next) {
        TRY(check_duplicate(*link, copy));
    }
    *link = copy;
    config->count++;
    return GPUBUF_OK;
}
