/* Small text helpers that ignore the locale, and "did you mean". */
#ifndef CORE_SRC_BASE_TEXT_H
#define CORE_SRC_BASE_TEXT_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>

enum {
    /* The longest name of a plugin, section or key. inih cuts a section's at 49. */
    MAX_NAME_BYTES = 48
};

static inline bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static inline bool is_control(char c)
{
    return (unsigned char)c < ' ' || c == '\x7f';
}

static inline char lower_case(char c)
{
    return (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
}

bool starts_with(const char *text, const char *start);

void make_lower_case(char *text);

/* Whether `text` is the first `length` bytes of `word`, in any letter case. */
bool is_word(const char *text, const char *word, size_t length);

/* Lower-case letters, digits, '_' and '-': at least one and at most MAX_NAME_BYTES. */
bool is_name(const char *text);

const char *skip_blanks(const char *text);

/* Cuts the blanks off both ends, in place. */
char *trim(char *text);

/* vsnprintf that drops the middle of a text that is too long, since causes come last. */
__attribute__((format(printf, 3, 0))) void format_to_fit(char *out, size_t size, const char *format,
                                                         va_list arguments);

/* Looks for the known name nearest to a wrong one. Set `wrong`, and zero the rest. */
struct suggestion {
    const char *wrong;
    const char *prefix; /* NULL, or what to put before the name that is suggested */
    size_t distance;
    char text[2 * MAX_NAME_BYTES + 32]; /* "", or "; did you mean 'name'?" */
};

void suggestion_consider(struct suggestion *suggestion, const char *known);

#endif
