/* Reading one option's text as its type, and spelling it in the canonical way. */
#include "core/src/config/value.h"

#include "common/compiler.h"
#include "core/src/base/error.h"
#include "core/src/base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    SPELLING_BYTES = 32,
    /* A limit of no more than this, with no unit, was meant as a percentage or in GiB. */
    MOST_MISTAKEN_LIMIT = 100,
    PERCENT_STEPS = 1000000 /* a percentage is kept to six decimals */
};

/* A decimal number, and the text after it. */
struct decimal {
    uint64_t whole;
    bool overflows;
    const char *fraction; /* its digits */
    size_t fraction_digits;
    const char *rest;
};

static bool read_decimal(const char *text, struct decimal *out)
{
    *out = (struct decimal){0};
    text += *text == '+';
    const char *at = text;
    for (; is_digit(*at); at++) {
        out->overflows |= __builtin_mul_overflow(out->whole, 10, &out->whole);
        out->overflows |= __builtin_add_overflow(out->whole, *at - '0', &out->whole);
    }
    if (at[0] == '.' && is_digit(at[1])) {
        out->fraction = at + 1;
        out->fraction_digits = strspn(out->fraction, "0123456789");
        at = out->fraction + out->fraction_digits;
    }
    out->rest = skip_blanks(at);
    return at != text;
}

/* Exact, and rounded down. False on overflow. */
static bool scale(const struct decimal *number, uint64_t unit, uint64_t *out)
{
    uint64_t part = 0;
    for (size_t i = number->fraction_digits; i-- > 0;) {
        part = (part + unit * (uint64_t)(number->fraction[i] - '0')) / 10;
    }
    return !number->overflows && !__builtin_mul_overflow(number->whole, unit, out) &&
           !__builtin_add_overflow(*out, part, out);
}

static bool has_fraction(const struct decimal *number)
{
    return number->fraction && strspn(number->fraction, "0") < number->fraction_digits;
}

static const char unit_prefixes[] = "KMGTP";

/* The bytes in a unit; zero if it is none. */
static uint64_t unit_bytes(const char *unit)
{
    if (!*unit || is_word(unit, "b", 1) || is_word(unit, "bytes", strlen("bytes"))) {
        return 1;
    }
    const bool decimal = is_word(unit + 1, "b", 1);
    if (unit[1] && !decimal && !is_word(unit + 1, "ib", 2) && !is_word(unit + 1, "i", 1)) {
        return 0;
    }
    uint64_t bytes = 1;
    for (const char *prefix = unit_prefixes; *prefix; prefix++) {
        bytes *= decimal ? 1000 : 1024;
        if (lower_case(*prefix) == lower_case(*unit)) {
            return bytes;
        }
    }
    return 0;
}

static void spell_bytes(uint64_t bytes, char out[SPELLING_BYTES])
{
    size_t power = 0;
    for (; bytes && bytes % 1024 == 0 && unit_prefixes[power]; power++) {
        bytes /= 1024;
    }
    if (power) {
        (void)snprintf(out, SPELLING_BYTES, "%" PRIu64 "%ciB", bytes, unit_prefixes[power - 1]);
    } else {
        (void)snprintf(out, SPELLING_BYTES, "%" PRIu64, bytes);
    }
}

/* Each reader returns NULL, or what is wrong with the text. */
static const char *read_bytes(const struct decimal *number, gpubuf_value *out, char *spelling)
{
    const uint64_t unit = unit_bytes(number->rest);
    if (!unit) {
        return "has an unknown unit: K, M, G, T and KiB to TiB are binary, KB to TB decimal";
    }
    if (unit == 1 && has_fraction(number)) {
        return "is not a whole number of bytes: add a unit, as in 1.5GiB, or a %";
    }
    if (!scale(number, unit, &out->number)) {
        return "is too large: it overflows 64 bits";
    }
    spell_bytes(out->number, spelling);
    return NULL;
}

static void spell_percentage(uint64_t steps, char spelling[SPELLING_BYTES])
{
    int end = snprintf(spelling, SPELLING_BYTES, "%u.%06u", (unsigned)(steps / PERCENT_STEPS),
                       (unsigned)(steps % PERCENT_STEPS));
    while (spelling[end - 1] == '0') {
        end--;
    }
    end -= spelling[end - 1] == '.';
    (void)snprintf(spelling + end, sizeof "%", "%s", steps ? "%" : "");
}

static const char *read_percentage(const struct decimal *number, gpubuf_value *out, char *spelling)
{
    const uint64_t all = 100 * (uint64_t)PERCENT_STEPS;
    uint64_t steps = 0;
    if (!scale(number, PERCENT_STEPS, &steps) || steps > all) {
        return "is more than 100%";
    }
    out->fraction = (double)steps / (double)all;
    spell_percentage(steps, spelling);
    return NULL;
}

static const char *read_count(const struct decimal *number, gpubuf_value *out, char *spelling)
{
    if (*number->rest || has_fraction(number)) {
        return "is not a whole number";
    }
    if (!scale(number, 1, &out->number)) {
        return "is too large: it overflows 64 bits";
    }
    (void)snprintf(spelling, SPELLING_BYTES, "%" PRIu64, out->number);
    return NULL;
}

static const char *read_number(gpubuf_option_type type, const char *text, gpubuf_value *out,
                               char *spelling)
{
    struct decimal number;
    if (text[0] == '-' && read_decimal(text + 1, &number)) {
        return "is negative";
    }
    if (!read_decimal(text, &number)) {
        if (type == GPUBUF_OPTION_COUNT) {
            return "is not a whole number";
        }
        return type == GPUBUF_OPTION_BYTES ? "is not a size, such as 512MiB"
                                           : "is not a size or a percentage, such as 12GiB or 90%";
    }
    if (*number.rest == ',') {
        return "has a comma: write a decimal point, as in 1.5GiB, and no thousands separator";
    }
    if (type == GPUBUF_OPTION_COUNT) {
        return read_count(&number, out, spelling);
    }
    if (strcmp(number.rest, "%") == 0) {
        return type == GPUBUF_OPTION_LIMIT ? read_percentage(&number, out, spelling)
                                           : "is a percentage, where a size such as 512MiB is due";
    }
    const char *const problem = read_bytes(&number, out, spelling);
    if (!problem && type == GPUBUF_OPTION_LIMIT && out->number > 0 &&
        out->number <= MOST_MISTAKEN_LIMIT) {
        (void)snprintf(spelling, SPELLING_BYTES, "%uB", (unsigned)out->number);
    }
    return problem;
}

/* The position of `text` in a list like "auto|none", or -1. The others are suggested. */
static int find_keyword(const char *list, const char *text, struct suggestion *suggestion)
{
    for (int position = 0; list && *list; position++) {
        const size_t length = strcspn(list, "|");
        if (is_word(text, list, length)) {
            return position;
        }
        char word[MAX_NAME_BYTES + 1];
        (void)snprintf(word, sizeof word, "%.*s", (int)length, list);
        suggestion_consider(suggestion, word);
        list += length + (list[length] == '|');
    }
    return -1;
}

static const char *read_bool(const char *text, struct suggestion *suggestion, gpubuf_value *out,
                             char *spelling)
{
    const int position = find_keyword("false|true|no|yes|off|on|0|1", text, suggestion);
    if (position < 0) {
        return "is not true or false (or yes, no, on, off, 1, 0)";
    }
    out->number = (uint64_t)position % 2;
    (void)snprintf(spelling, SPELLING_BYTES, "%s", out->number ? "true" : "false");
    return NULL;
}

gpubuf_status value_check_limit_has_unit(const char *text)
{
    struct decimal number;
    uint64_t steps = 0;
    if (!read_decimal(text, &number) || *number.rest || !scale(&number, PERCENT_STEPS, &steps) ||
        steps == 0 || steps > MOST_MISTAKEN_LIMIT * (uint64_t)PERCENT_STEPS) {
        return GPUBUF_OK;
    }
    if (steps > PERCENT_STEPS) {
        return fail(GPUBUF_ERROR_CONFIG, "'%s' has no unit; did you mean %s%% or %sGiB?", text,
                    text, text);
    }
    char percentage[SPELLING_BYTES];
    spell_percentage(100 * steps, percentage);
    return fail(GPUBUF_ERROR_CONFIG, "'%s' has no unit; did you mean %s?", text, percentage);
}

gpubuf_status value_parse(struct alloc_group *group, const gpubuf_option *option, const char *text,
                          gpubuf_value *out)
{
    struct suggestion suggestion = {.wrong = text};
    gpubuf_value value = {.keyword = find_keyword(option->keywords, text, &suggestion)};
    const gpubuf_option_type type = option->type;
    char spelling[SPELLING_BYTES] = "";
    const char *problem = NULL;
    if (value.keyword < 0 && type == GPUBUF_OPTION_BOOL) {
        problem = read_bool(text, &suggestion, &value, spelling);
    } else if (value.keyword < 0 && type == GPUBUF_OPTION_KEYWORD) {
        problem = "is not a choice";
    } else if (value.keyword < 0 && type <= GPUBUF_OPTION_LIMIT) {
        problem = read_number(type, text, &value, spelling);
    }
    if (problem && option->keywords) {
        return fail(GPUBUF_ERROR_CONFIG, "'%s' %s (keywords: %s)%s", text, problem,
                    option->keywords, suggestion.text);
    }
    if (problem) {
        return fail(GPUBUF_ERROR_CONFIG, "'%s' %s%s", text, problem, suggestion.text);
    }
    char *canonical = group_copy(group, spelling[0] ? spelling : text);
    if (!canonical) {
        return GPUBUF_ERROR_SYSTEM;
    }
    if (value.keyword >= 0 || (type == GPUBUF_OPTION_PLUGIN && !strchr(text, '/'))) {
        make_lower_case(canonical);
    }
    value.text = canonical;
    *out = value;
    return GPUBUF_OK;
}
