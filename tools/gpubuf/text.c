/* Sizes as people read them. */
#include "tools/gpubuf/text.h"

#include <stdio.h>

size_text text_of_size(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    const double step = 1024;
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= step; unit++) {
        value /= step;
    }
    size_text result;
    snprintf(result.text, sizeof result.text, "%.*f %s", unit ? 2 : 0, value, units[unit]);
    return result;
}
