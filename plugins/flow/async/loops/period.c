/* Searches a history for the loop that it ends in. */
#include "plugins/flow/async/loops/period.h"

#include "common/compiler.h"

#include <stdlib.h>

enum {
    /* Among a few dozen buffers used at random, four steps hardly ever come twice by chance. */
    LEAST_REPEATED_STEPS = 4,
    /* A long loop may have short stretches that are alike, so it must repeat this part of itself.
     */
    REPEATED_PART = 16
};

/*
 * repeated[p] becomes how many of the latest uses equal those that came p uses before them. This is
 * the Z algorithm, run backward: inside a stretch that is known to repeat, an answer is known.
 */
static void measure_repeats(const struct loop_use *history, size_t length, uint32_t *repeated)
{
    const struct loop_use *const latest = &history[length - 1];
    size_t known_from = 0;
    size_t known_to = 0;
    for (size_t p = 1; p < length; p++) {
        size_t same = p < known_to ? min_size(repeated[p - known_from], known_to - p) : 0;
        while (p + same < length && (latest - same)->signature == (latest - p - same)->signature) {
            same++;
        }
        repeated[p] = (uint32_t)same;
        if (p + same > known_to) {
            known_from = p;
            known_to = p + same;
        }
    }
}

/* Whether this is the first time that the set is told of the use's copy. `slots` is a power of 2.
 */
static bool is_new_copy(uint64_t *seen, size_t slots, const struct loop_use *use)
{
    const uint64_t key = (window_key(use) * MOST_LOOP_USES + use->role + 1) * 0x9E3779B97F4A7C15U;
    size_t slot = (key >> 32U) & (slots - 1);
    while (seen[slot] && seen[slot] != key) {
        slot = (slot + 1) & (slots - 1);
    }
    const bool is_new = !seen[slot];
    seen[slot] = key;
    return is_new;
}

/* The fewest of the latest uses whose copies take more than `room` bytes, or else `length`. */
static size_t uses_to_fill(const struct loop_use *history, size_t length, size_t room)
{
    size_t slots = 2;
    while (slots < 2 * length) {
        slots *= 2;
    }
    uint64_t *const seen = calloc(slots, sizeof *seen);
    size_t count = 0;
    for (size_t bytes = 0; seen && count < length && bytes <= room;) {
        const struct loop_use *const use = &history[length - ++count];
        bytes += is_on_device(use) && is_new_copy(seen, slots, use) ? use->bytes : 0;
    }
    free(seen);
    return seen ? count : length;
}

bool loop_exceeds(const struct loop_use *history, size_t length, size_t period, size_t room)
{
    return uses_to_fill(history, length, room) <= period;
}

/* How many uses the latest `steps` steps have; more than `length` if there are not that many. */
static size_t uses_in_latest(const struct loop_use *history, size_t length, size_t steps)
{
    size_t count = 0;
    for (; steps && count < length; steps--) {
        count += history[length - 1 - count].step_length;
    }
    return steps ? length + 1 : count;
}

size_t find_period(const struct loop_use *history, size_t length, size_t room, unsigned distrust)
{
    uint32_t *const repeated = malloc(length * sizeof *repeated);
    if (!repeated) {
        return 0;
    }
    measure_repeats(history, length, repeated);
    const size_t shortest = uses_to_fill(history, length, room);
    const size_t least = uses_in_latest(history, length, (size_t)LEAST_REPEATED_STEPS << distrust);
    size_t period = 0;
    size_t explained = 0; /* how far back some shorter period reaches */
    for (size_t p = 1; !period && p < min_size(length, MOST_LOOP_USES); p++) {
        /* Several passes of an inner loop repeat too, but explain no more than one does. */
        if (p >= shortest && p + repeated[p] > explained &&
            repeated[p] >= max_size(least, p / REPEATED_PART)) {
            period = p;
        }
        explained = max_size(explained, p + repeated[p]);
    }
    free(repeated);
    return period;
}
