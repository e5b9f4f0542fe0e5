/* Parses the text of one cell: an action, a handle or a size. */
#include "tools/gpubuf/trace/cells.h"

#include <ctype.h>
#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"
#define NOT_HEXADECIMAL "is not a hexadecimal number"
#define NOT_WHOLE "is not a whole number of bytes"
#define TOO_WIDE "has more than 64 bits"

enum {
    GROUP_DIGITS = 3
};

const char *cell_action(const char *text, trace_action *out)
{
    static const char *const names[] = {
        [ACTION_ALLOCATE] = "allocate",
        [ACTION_FREE] = "free",
        [ACTION_FAILURE] = "allocate failure",
    };
    for (trace_action action = ACTION_ALLOCATE; action <= ACTION_FAILURE; action++) {
        if (strcasecmp(text, names[action]) == 0) {
            *out = action;
            return NULL;
        }
    }
    /* RMM's guide shows this word, though its code writes "free". */
    if (strcasecmp(text, "deallocate") == 0) {
        *out = ACTION_FREE;
        return NULL;
    }
    return "is not 'allocate', 'free' or 'allocate failure'";
}

const char *cell_handle(const char *text, uint64_t *out)
{
    if (!isxdigit((unsigned char)*text)) {
        *out = 0;
        return strcasecmp(text, "(nil)") == 0 ? NULL : NOT_HEXADECIMAL;
    }
    char *end = NULL;
    errno = 0;
    *out = strtoull(text, &end, 16);
    /* A spreadsheet may have taken a small one for a number, and given it decimals. */
    const bool has_zeros = (*end == '.' || *end == ',') && !end[1 + strspn(end + 1, "0")];
    if (*end && !has_zeros) {
        return NOT_HEXADECIMAL;
    }
    return errno ? TOO_WIDE : NULL;
}

static bool append_digits(const char **text, size_t count, uint64_t *value)
{
    for (; count; count--, ++*text) {
        if (__builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, **text - '0', value)) {
            return false;
        }
    }
    return true;
}

/*
 * The character that separates groups of thousands, or NUL if there are none. `text` follows the
 * first group. In "1.048" a point may be the decimal mark, but in "1.048.576" it cannot be.
 */
static char group_mark(const char *text, char decimal_mark)
{
    if (!*text || !strchr(",.' ", *text) || strspn(text + 1, DIGITS) != GROUP_DIGITS) {
        return '\0';
    }
    return (char)(*text != decimal_mark || text[1 + GROUP_DIGITS] ? *text : '\0');
}

/* `text` follows the whole part. 1.048576E+06 is exact, but 1.05E+06 has been rounded. */
static const char *finish_scientific(const char *text, uint64_t *value)
{
    text += *text == '.' || *text == ',';
    const char *mark = text + strspn(text, DIGITS);
    if (*mark != 'e' && *mark != 'E') {
        return NOT_WHOLE;
    }
    const char *digits = mark + 1 + (mark[1] == '+');
    if (!*digits || digits[strspn(digits, DIGITS)]) {
        return NOT_WHOLE;
    }
    const size_t exponent = strtoul(digits, NULL, 10);
    if (exponent > (size_t)(mark - text)) {
        return "has an exponent, and may have lost digits; save it as a whole number";
    }
    if (!append_digits(&text, exponent, value)) {
        return TOO_WIDE;
    }
    return text + strspn(text, "0") == mark ? NULL : NOT_WHOLE;
}

const char *cell_size(const char *text, char decimal_mark, uint64_t *out)
{
    text += *text == '+';
    const size_t leading = strspn(text, DIGITS);
    if (!leading) {
        return NOT_WHOLE;
    }
    const bool may_have_groups = leading <= GROUP_DIGITS && *text != '0';
    *out = 0;
    bool fits = append_digits(&text, leading, out);
    if (fits && strpbrk(text, "eE")) {
        return finish_scientific(text, out);
    }
    const char mark = (char)(may_have_groups ? group_mark(text, decimal_mark) : '\0');
    while (fits && mark && *text == mark && strspn(text + 1, DIGITS) == GROUP_DIGITS) {
        text++;
        fits = append_digits(&text, GROUP_DIGITS, out);
    }
    if (!fits) {
        return TOO_WIDE;
    }
    if ((*text == '.' || *text == ',') && *text != mark) {
        if (may_have_groups && !mark && strlen(text + 1) == GROUP_DIGITS) {
            return "could have a fraction or a group of thousands; save it as plain digits";
        }
        text += 1 + strspn(text + 1, "0");
    }
    return *text ? NOT_WHOLE : NULL;
}
