/*
 * Writes indented JSON. Each `key` is the member's name inside an object, and NULL elsewhere.
 *
 *     json_writer json = {.file = stdout};
 *     json_begin_object(&json, NULL);
 *     json_count(&json, "events", 7);
 *     json_end_object(&json);
 */
#ifndef TOOLS_JSON_H
#define TOOLS_JSON_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

typedef struct json_writer {
    FILE *file;
    int depth;
    bool has_items; /* the innermost open object or array */
} json_writer;

void json_begin_object(json_writer *json, const char *key);
void json_end_object(json_writer *json);
void json_begin_array(json_writer *json, const char *key);
void json_end_array(json_writer *json);

/* NULL is null. Bytes that are not UTF-8 become U+FFFD. */
void json_string(json_writer *json, const char *key, const char *value);
void json_count(json_writer *json, const char *key, uint64_t value);
/* What is not finite is null. */
void json_number(json_writer *json, const char *key, double value);
void json_bool(json_writer *json, const char *key, bool value);

#endif
