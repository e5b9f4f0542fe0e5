/*
 * Builds the command's reports from jansson's values.
 *
 *     return json_print(JSON_OBJECT_OF({"trace", json_of_text(name)}, {"events",
 * json_of_count(7)}));
 *
 * A value is NULL if malloc failed. That makes whatever it is added to NULL too, so only json_print
 * has to report it.
 */
#ifndef TOOLS_GPUBUF_JSON_H
#define TOOLS_GPUBUF_JSON_H

#include <jansson.h>
#include <stdint.h>

/* NULL is null. Bytes that are not UTF-8 become U+FFFD. */
json_t *json_of_text(const char *text);
json_t *json_of_count(uint64_t count);
/* What is not finite is null. */
json_t *json_of_number(double number);

typedef struct json_member {
    const char *key; /* NULL ends a list */
    json_t *value;
} json_member;

/* Takes over the values, and returns the object. */
json_t *json_with_members(json_t *object, const json_member *members);

#define JSON_OBJECT_OF(...) json_with_members(json_object(), (json_member[]){__VA_ARGS__, {0}})
#define JSON_ADD(object, ...)                                                                      \
    (*(object) = json_with_members(*(object), (json_member[]){__VA_ARGS__, {0}}))

/* Takes over `item`. */
void json_append(json_t **array, json_t *item);

/* Prints the report on standard output and frees it. Returns the exit status. */
int json_print(json_t *report);

#endif
