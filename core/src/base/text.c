/* Small text helpers that ignore the locale, and "did you mean". */
#include "core/src/base/text.h"

#include "common/compiler.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

enum {
    MAX_COMPARED = 2 * MAX_NAME_BYTES
};

bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

void make_lower_case(char *text)
{
    for (; *text; text++) {
        *text = lower_case(*text);
    }
}

bool is_word(const char *text, const char *word, size_t length)
{
    size_t same = 0;
    while (same < length && text[same] && lower_case(text[same]) == lower_case(word[same])) {
        same++;
    }
    return same == length && !text[same];
}

bool is_name(const char *text)
{
    const size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789_-");
    return length > 0 && length <= MAX_NAME_BYTES && !text[length];
}

/* Text pasted from a web page has no-break spaces. */
static size_t blank_width(const char *text)
{
    return starts_with(text, "\u00A0") ? strlen("\u00A0") : *text == ' ' || *text == '\t';
}

const char *skip_blanks(const char *text)
{
    while (blank_width(text)) {
        text += blank_width(text);
    }
    return text;
}

char *trim(char *text)
{
    text += skip_blanks(text) - text;
    size_t end = 0;
    for (const char *at = text; *at; at = skip_blanks(at + 1)) {
        end = (size_t)(at + 1 - text);
    }
    text[end] = '\0';
    return text;
}

void format_to_fit(char *out, size_t size, const char *format, va_list arguments)
{
    static const char gap[] = "...";
    char whole[3 * PATH_MAX];
    if (vsnprintf(whole, sizeof whole, format, arguments) < 0) {
        whole[0] = '\0';
    }
    const size_t length = strlen(whole);
    if (length < size) {
        memcpy(out, whole, length + 1);
        return;
    }
    const size_t half = (size - sizeof gap) / 2;
    memcpy(out, whole, half);
    memcpy(out + half, gap, sizeof gap - 1);
    memcpy(out + half + sizeof gap - 1, whole + length - half, half + 1);
}

/* Insertions, deletions, changes and swaps of neighbours. Only three rows are ever needed. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    size_t rows[3][MAX_COMPARED + 1] = {{0}};
    for (size_t j = 0; j <= b_length; j++) {
        rows[0][j] = j;
    }
    for (size_t i = 1; i <= a_length; i++) {
        size_t *row = rows[i % 3];
        const size_t *above = rows[(i + 2) % 3];
        const size_t *two_above = rows[(i + 1) % 3];
        row[0] = i;
        for (size_t j = 1; j <= b_length; j++) {
            const size_t change = lower_case(a[i - 1]) != lower_case(b[j - 1]);
            row[j] = min_size(above[j - 1] + change, min_size(above[j], row[j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
                row[j] = min_size(row[j], two_above[j - 2] + 1);
            }
        }
    }
    return rows[a_length % 3][b_length];
}

void suggestion_consider(struct suggestion *suggestion, const char *known)
{
    const size_t wrong_length = strlen(suggestion->wrong);
    const size_t known_length = strlen(known);
    if (wrong_length > MAX_COMPARED || known_length > MAX_COMPARED) {
        return;
    }
    const size_t distance = edit_distance(suggestion->wrong, wrong_length, known, known_length);
    const size_t allowed = min_size(3, max_size(1, max_size(wrong_length, known_length) / 3));
    if (distance <= allowed && (!suggestion->text[0] || distance < suggestion->distance)) {
        suggestion->distance = distance;
        (void)snprintf(suggestion->text, sizeof suggestion->text, "; did you mean '%s%s'?",
                       suggestion->prefix ? suggestion->prefix : "", known);
    }
}
