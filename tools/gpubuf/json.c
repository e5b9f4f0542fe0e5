/* Makes and prints the values of the command's JSON reports. */
#include "tools/gpubuf/json.h"

#include "plugins/support/recording/json_text.h"

#include <math.h>
#include <stdbool.h>
#include <stdio.h>

/* More digits than a timing has. */
enum {
    SIGNIFICANT_DIGITS = 6
};

json_t *json_of_text(const char *text)
{
    return text ? json_of_text_prefix(text, strlen(text)) : json_null();
}

/* jansson's integers are signed. */
json_t *json_of_count(uint64_t count)
{
    return count <= INT64_MAX ? json_integer((json_int_t)count) : json_real((double)count);
}

json_t *json_of_number(double number)
{
    if (!isfinite(number)) {
        return json_null();
    }
    const bool is_whole = number == trunc(number) && fabs(number) <= INT32_MAX;
    return is_whole ? json_integer((json_int_t)number) : json_real(number);
}

json_t *json_with_members(json_t *object, const json_member *members)
{
    for (; members->key; members++) {
        if (json_object_set_new(object, members->key, members->value) != 0) {
            json_decref(object);
            object = NULL;
        }
    }
    return object;
}

void json_append(json_t **array, json_t *item)
{
    if (json_array_append_new(*array, item) != 0) {
        json_decref(*array);
        *array = NULL;
    }
}

int json_print(json_t *report)
{
    char *const text = json_dumps(report, JSON_INDENT(2) | JSON_REAL_PRECISION(SIGNIFICANT_DIGITS));
    json_decref(report);
    if (!text) {
        fputs("gpubuf: out of memory\n", stderr);
        return EXIT_FAILURE;
    }
    puts(text);
    free(text);
    return EXIT_SUCCESS;
}
