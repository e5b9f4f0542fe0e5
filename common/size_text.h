/* Sizes as people read them, for messages. */
#ifndef COMMON_SIZE_TEXT_H
#define COMMON_SIZE_TEXT_H

#include <stddef.h>
#include <stdio.h>

struct size_text {
    char text[sizeof "17179869184.00 GiB"];
};

/*
 * Such as "6 GiB", "24.5 MiB", "4 KiB" or "256 bytes": to two decimals, rounded to the nearest, and
 * whatever the locale. Use it in place: `printf("%s", size_text(bytes).text)`.
 */
static inline struct size_text size_text(size_t bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB"};
    unsigned power = 0;
    while (power < 3 && bytes >> (10 * (power + 1))) {
        power++;
    }
    const size_t unit = (size_t)1 << (10 * power);
    const size_t rest = (bytes % unit * 100 + unit / 2) / unit;
    const size_t whole = bytes / unit + rest / 100;
    const unsigned hundredths = (unsigned)(rest % 100);
    char decimals[sizeof ".00"] = "";
    if (hundredths % 10) {
        (void)snprintf(decimals, sizeof decimals, ".%02u", hundredths);
    } else if (hundredths) {
        (void)snprintf(decimals, sizeof decimals, ".%u", hundredths / 10);
    }
    struct size_text result;
    if (snprintf(result.text, sizeof result.text, "%zu%s %s", whole, decimals,
                 bytes == 1 ? "byte" : units[power]) < 0) {
        result.text[0] = '\0';
    }
    return result;
}

#endif
