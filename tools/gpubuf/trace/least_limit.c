/* The search for a least limit. It counts in thousandths of the peak. */
#include "tools/gpubuf/trace/least_limit.h"

#include <assert.h>
#include <math.h>

enum {
    PEAK = 1000,
    FIRST_TRY = 1020, /* most real programs complete here, and a failure takes many more tries */
    LAST_TRY = 2000
};

uint64_t limit_in_bytes(uint64_t peak_live_bytes, double multiple)
{
    return (uint64_t)((double)peak_live_bytes * multiple);
}

double least_limit(uint64_t peak_live_bytes, unsigned thousandths, limit_trial *completes,
                   void *user)
{
    assert(thousandths > 0);
    unsigned too_little = PEAK - 1;
    unsigned enough = FIRST_TRY;
    while (!completes(user, limit_in_bytes(peak_live_bytes, enough / (double)PEAK))) {
        if (enough == LAST_TRY) {
            return INFINITY;
        }
        too_little = enough;
        const unsigned doubled_margin = PEAK + 2 * (enough - PEAK);
        enough = doubled_margin < LAST_TRY ? doubled_margin : LAST_TRY;
    }
    while (enough - too_little > thousandths) {
        const unsigned middle = (too_little + enough + 1) / 2;
        if (completes(user, limit_in_bytes(peak_live_bytes, middle / (double)PEAK))) {
            enough = middle;
        } else {
            too_little = middle;
        }
    }
    return enough / (double)PEAK;
}
