/* Writes indented JSON. */
#include "tools/gpubuf/json.h"

#include "common/utf8.h"

#include <inttypes.h>
#include <math.h>

static void write_quoted(FILE *file, const char *text)
{
    fputc('"', file);
    while (*text) {
        const size_t length = text_character_length(text);
        if (length == 0) {
            fputs(TEXT_REPLACEMENT, file);
        } else if (*text == '"' || *text == '\\') {
            fprintf(file, "\\%c", *text);
        } else if ((unsigned char)*text < ' ') {
            fprintf(file, "\\u%04x", (unsigned)*text);
        } else {
            fwrite(text, 1, length, file);
        }
        text += length ? length : 1;
    }
    fputc('"', file);
}

static void new_line(const json_writer *json)
{
    fprintf(json->file, "\n%*s", 2 * json->depth, "");
}

static void begin_item(json_writer *json, const char *key)
{
    if (json->depth > 0) {
        fputs(json->has_items ? "," : "", json->file);
        new_line(json);
    }
    if (key) {
        write_quoted(json->file, key);
        fputs(": ", json->file);
    }
    json->has_items = true;
}

static void open_group(json_writer *json, const char *key, char bracket)
{
    begin_item(json, key);
    fputc(bracket, json->file);
    json->depth++;
    json->has_items = false;
}

static void close_group(json_writer *json, char bracket)
{
    json->depth--;
    if (json->has_items) {
        new_line(json);
    }
    fprintf(json->file, "%c%s", bracket, json->depth ? "" : "\n");
    json->has_items = true;
}

void json_begin_object(json_writer *json, const char *key)
{
    open_group(json, key, '{');
}

void json_end_object(json_writer *json)
{
    close_group(json, '}');
}

void json_begin_array(json_writer *json, const char *key)
{
    open_group(json, key, '[');
}

void json_end_array(json_writer *json)
{
    close_group(json, ']');
}

void json_string(json_writer *json, const char *key, const char *value)
{
    begin_item(json, key);
    if (value) {
        write_quoted(json->file, value);
    } else {
        fputs("null", json->file);
    }
}

void json_count(json_writer *json, const char *key, uint64_t value)
{
    begin_item(json, key);
    fprintf(json->file, "%" PRIu64, value);
}

void json_number(json_writer *json, const char *key, double value)
{
    begin_item(json, key);
    if (isfinite(value)) {
        fprintf(json->file, "%.6g", value);
    } else {
        fputs("null", json->file);
    }
}

void json_bool(json_writer *json, const char *key, bool value)
{
    begin_item(json, key);
    fputs(value ? "true" : "false", json->file);
}
