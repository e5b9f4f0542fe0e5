/*
 * Reading an INI file as people write it. inih silently misreads long, indented and quoted lines,
 * so it is fed one clean, short line for each of the file's, and the value is kept aside.
 */
#include "core/src/config/reader.h"

#include "common/compiler.h"
#include "core/src/base/checks.h"
#include "core/src/base/text.h"
#include "core/src/config/decode.h"

#include <ini.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct reader {
    struct config *config;
    char *rest; /* the text still unread; NULL at its end */
    size_t line;
    const char *value; /* of the line that inih has */
    bool quoted;
    gpubuf_status status;
    char origin[PATH_MAX + 24];
};

static bool is_blank_or_comment(const char *text)
{
    text = skip_blanks(text);
    return !*text || *text == ';' || *text == '#';
}

static gpubuf_status check_name(const struct reader *reader, const char *what, const char *name)
{
    if (!*name) {
        return fail(GPUBUF_ERROR_CONFIG, "%s: the %s has no name", reader->origin, what);
    }
    if (strlen(name) > MAX_NAME_BYTES) {
        return fail(GPUBUF_ERROR_CONFIG, "%s: the %s's name is over the limit of %d bytes",
                    reader->origin, what, MAX_NAME_BYTES);
    }
    for (; *name; name++) {
        if (is_control(*name) || *name == ';' || *name == '#') {
            return fail(GPUBUF_ERROR_CONFIG, "%s: the %s's name has a comment or control character",
                        reader->origin, what);
        }
    }
    return GPUBUF_OK;
}

static gpubuf_status read_heading(struct reader *reader, char *line, char *clean, size_t size)
{
    char *end = strchr(line, ']');
    if (!end || !is_blank_or_comment(end + 1)) {
        return fail(GPUBUF_ERROR_CONFIG, "%s: %s", reader->origin,
                    end ? "only a comment may follow a [section]" : "the section has no closing ]");
    }
    *end = '\0';
    const struct config_line heading = {
        .section = trim(line + 1), .origin = reader->origin, .from_file = true};
    TRY(check_name(reader, "section", heading.section));
    (void)snprintf(clean, size, "[%s]\n", heading.section);
    return config_add(reader->config, &heading);
}

/* A '#' straight after other text may be part of a path: only the key's type can tell. */
static char *cut_comment(char *value)
{
    for (char *at = value; *at; at++) {
        if (*at == ';' || (*at == '#' && (at == value || at[-1] == ' ' || at[-1] == '\t'))) {
            *at = '\0';
            break;
        }
    }
    return trim(value);
}

static gpubuf_status read_value(struct reader *reader, char *value)
{
    static const char *const quotes[][2] = {
        {"\"", "\""}, {"'", "'"}, {"\u201C", "\u201D"}, {"\u2018", "\u2019"}};
    for (size_t i = 0; i < COUNT_OF(quotes); i++) {
        if (!starts_with(value, quotes[i][0])) {
            continue;
        }
        value += strlen(quotes[i][0]);
        const char *closing = quotes[i][1];
        char *end = strstr(value, closing);
        while (end && !is_blank_or_comment(end + strlen(closing))) {
            end = strstr(end + 1, closing);
        }
        if (!end) {
            return fail(GPUBUF_ERROR_CONFIG, "%s: the value does not end with its closing quote",
                        reader->origin);
        }
        *end = '\0';
        reader->value = value;
        reader->quoted = true;
        return GPUBUF_OK;
    }
    reader->value = cut_comment(value);
    reader->quoted = false;
    return GPUBUF_OK;
}

static gpubuf_status read_assignment(struct reader *reader, char *line, char *clean, size_t size)
{
    char *sign = line + strcspn(line, "=:;#");
    if (*sign != '=' && *sign != ':') {
        return fail(GPUBUF_ERROR_CONFIG, "%s: expected 'key = value' or '[section]', found no '='",
                    reader->origin);
    }
    *sign = '\0';
    const char *key = trim(line);
    TRY(check_name(reader, "key", key));
    (void)snprintf(clean, size, "%s=\n", key);
    return read_value(reader, trim(sign + 1));
}

/* inih's fgets. */
static char *next_line(char *clean, int size, void *user)
{
    struct reader *reader = user;
    while (reader->rest && reader->status == GPUBUF_OK) {
        char *line = trim(strsep(&reader->rest, "\n"));
        reader->line++;
        if (is_blank_or_comment(line)) {
            continue;
        }
        (void)snprintf(reader->origin, sizeof reader->origin, "%s:%zu", reader->config->file,
                       reader->line);
        reader->status = *line == '[' ? read_heading(reader, line, clean, (size_t)size)
                                      : read_assignment(reader, line, clean, (size_t)size);
        return reader->status == GPUBUF_OK ? clean : NULL;
    }
    return NULL;
}

static int take_pair(void *user, const char *section, const char *key, const char *no_value)
{
    (void)no_value;
    struct reader *reader = user;
    const struct config_line assignment = {.section = section,
                                           .key = key,
                                           .text = reader->value,
                                           .origin = reader->origin,
                                           .from_file = true,
                                           .quoted = reader->quoted};
    reader->status =
        *section ? config_add(reader->config, &assignment)
                 : fail(GPUBUF_ERROR_CONFIG, "%s: '%s' is in no section; put [gpubuf] above it",
                        reader->origin, key);
    return reader->status == GPUBUF_OK;
}

gpubuf_status reader_parse(struct config *config, const unsigned char *bytes, size_t size)
{
    if (size > MAX_FILE_BYTES) {
        return fail(GPUBUF_ERROR_CONFIG, "%s: too large: the limit is %d bytes (1 MiB)",
                    config->file, MAX_FILE_BYTES);
    }
    char *text = NULL;
    struct reader reader = {.config = config};
    reader.status = decode_text(config->file, bytes, size, &text);
    if (reader.status != GPUBUF_OK) {
        return reader.status;
    }
    reader.rest = text;
    const int result = ini_parse_stream(next_line, &reader, take_pair, &reader);
    free(text);
    if (reader.status == GPUBUF_OK && result != 0) {
        return result < 0 ? fail_malloc("the configuration")
                          : fail(GPUBUF_ERROR_CONFIG, "%s: not an INI file", config->file);
    }
    return reader.status;
}
