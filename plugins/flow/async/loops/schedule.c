/* Decides which copies stay on the device between their uses, and when the others come back. */
#include "plugins/flow/async/loops/schedule.h"

#include "common/compiler.h"
#include "plugins/flow/async/loops/estimate.h"
#include "plugins/flow/async/loops/links.h"
#include "plugins/flow/async/loops/occupancy.h"

#include <float.h>
#include <stdlib.h>

enum {
    /* One for fetches to reach back into, one for them to settle, and one to read the result from.
     */
    PASSES = 3,
    /* Gaps whose lengths are within a fifth count as equal, and so can be spread evenly. */
    SAME_LENGTH_PART = 5,
    /* Small transfers need more than a few slots to ride out uneven kernels, and those cost little.
     */
    LEAST_SPARE_PART = 32,
    /* A copy that would fill less of a slot than this, such as a bias, gets just its own size. */
    LEAST_SLOT_PART = 8,
    /* The last write-back of a pass does not keep its memory for more than this part of it. */
    MOST_DRAINING_PART = 8,
    /* Besides the slot in use: one that fills, one that drains, and one to take up the slack. */
    MOST_SPARE_SLOTS = 3,
    /* Each is three quarters of the last, so the smallest slot is about a fifth of the largest. */
    SIZES_TRIED = 7,
    /* Trying takes about 20 us a use. In a long loop each copy is so small that it hardly matters.
     */
    MOST_USES_TO_TRY_ALL = 1024
};

struct gap {
    struct expected_use *use; /* that it follows */
    size_t begin, end;        /* the points between the two steps; `end` may be in the next pass */
    unsigned group;           /* of gaps of about one length; the longest are group 0 */
};

/* What a schedule is made from, besides the room. */
struct choice {
    size_t spare; /* room that what stays must leave for transfers */
    size_t large; /* copies above this size are the first to stay */
};

struct scheduling {
    struct expected_use *loop;
    size_t length;
    struct gap *gaps; /* shortest group first, and by position within it */
    size_t gap_count;
    struct occupancy occupied, saved; /* a point for each use of PASSES passes */
};

static size_t step_begin(const struct scheduling *work, size_t point)
{
    return point - work->loop[point % work->length].use.index;
}

static size_t step_end(const struct scheduling *work, size_t point)
{
    return step_begin(work, point) + work->loop[point % work->length].use.step_length;
}

static void occupy_in_every_pass(struct scheduling *work, size_t begin, size_t end, size_t bytes)
{
    if (end > work->length) {
        occupancy_add(&work->occupied, 0, end - work->length, bytes);
    }
    for (size_t start = 0; start < PASSES * work->length; start += work->length) {
        occupancy_add(&work->occupied, start + begin, start + end, bytes);
    }
}

static int shortest_first(const void *left, const void *right)
{
    const struct gap *const a = left;
    const struct gap *const b = right;
    return a->group != b->group ? (int)b->group - (int)a->group
                                : (a->use > b->use) - (a->use < b->use);
}

static void list_gaps(struct scheduling *work)
{
    for (size_t at = 0; at < work->length; at++) {
        struct expected_use *const use = &work->loop[at];
        if (!is_on_device(&use->use)) {
            continue;
        }
        const size_t until_next = use->decision.until_next;
        struct gap gap = {use, step_end(work, at), step_begin(work, at + until_next), 0};
        for (size_t bound = work->length; (bound -= bound / SAME_LENGTH_PART + 1) >= until_next;) {
            gap.group++;
        }
        if (gap.begin < gap.end) {
            work->gaps[work->gap_count++] = gap;
        }
    }
    qsort(work->gaps, work->gap_count, sizeof *work->gaps, shortest_first);
}

/* Keeps the copy through the gap if it fits, and tells how many bytes that has kept. */
static size_t keep_if_it_fits(struct scheduling *work, const struct gap *gap, size_t room)
{
    const size_t bytes = gap->use->use.bytes;
    if (!gap->use->decision.leaves ||
        occupancy_peak(&work->occupied, gap->begin, gap->end) + bytes > room) {
        return 0;
    }
    occupy_in_every_pass(work, gap->begin, gap->end, bytes);
    gap->use->decision.leaves = false;
    return bytes;
}

static void spill_all(const struct gap *first, const struct gap *end)
{
    for (const struct gap *gap = first; gap != end; gap++) {
        gap->use->decision.leaves = true;
    }
}

static void keep_from_group(struct scheduling *work, const struct gap *first, const struct gap *end,
                            size_t room, size_t large)
{
    size_t total = 0;
    size_t fitting = 0;
    occupancy_assign(&work->saved, &work->occupied);
    spill_all(first, end);
    for (const struct gap *gap = first; gap != end; gap++) {
        total += gap->use->use.bytes;
        fitting += keep_if_it_fits(work, gap, room);
    }
    if (fitting == total) {
        return;
    }
    occupancy_assign(&work->occupied, &work->saved);
    spill_all(first, end);

    for (const struct gap *gap = first; gap != end; gap++) {
        const size_t kept = gap->use->use.bytes > large ? keep_if_it_fits(work, gap, room) : 0;
        fitting -= min_size(kept, fitting);
        total -= kept;
    }
    /* As a line is drawn on a screen: keep one whenever the kept bytes fall behind their share. */
    double behind = 0;
    for (const struct gap *gap = first; gap != end; gap++) {
        const double bytes = gap->use->decision.leaves ? (double)gap->use->use.bytes : 0;
        behind += bytes > 0 ? bytes * (double)fitting / (double)total : 0;
        behind -= 2 * behind >= bytes ? (double)keep_if_it_fits(work, gap, room) : 0;
    }
    for (const struct gap *gap = first; gap != end; gap++) {
        keep_if_it_fits(work, gap, room);
    }
}

static void choose_what_stays(struct scheduling *work, size_t room, size_t large)
{
    occupancy_empty(&work->occupied);
    for (size_t at = 0; at < work->length; at++) {
        const struct expected_use *const use = &work->loop[at];
        if (is_on_device(&use->use) && use->decision.since_last > use->use.index) {
            occupy_in_every_pass(work, step_begin(work, at), step_end(work, at), use->use.bytes);
        }
    }
    const struct gap *const all_end = work->gaps + work->gap_count;
    for (const struct gap *first = work->gaps, *end = first; first != all_end; first = end) {
        while (end != all_end && end->group == first->group) {
            end++;
        }
        keep_from_group(work, first, end, room, large);
    }
}

/* What the decisions spill: in a whole pass, and at most after one step. */
struct spilled {
    size_t bytes, slot;
};

static struct spilled measure_spilled(const struct scheduling *work)
{
    struct spilled spilled = {0};
    size_t of_step = 0;
    for (const struct expected_use *use = work->loop; use != work->loop + work->length; use++) {
        const size_t bytes = use->decision.leaves ? use->use.bytes : 0;
        of_step = (use->use.index ? of_step : 0) + bytes;
        spilled.slot = max_size(spilled.slot, of_step);
        spilled.bytes += bytes;
    }
    return spilled;
}

static void mark_arrivals(struct scheduling *work)
{
    for (size_t at = 0; at < work->length; at++) {
        const struct decision *const decision = &work->loop[at].decision;
        if (decision->leaves) {
            struct expected_use *const next =
                &work->loop[(at + decision->until_next) % work->length];
            next->decision.arrives = is_on_device(&next->use) && (next->use.kind & USE_READ);
        }
    }
}

static bool passes_through(const struct expected_use *use)
{
    return use->decision.arrives && use->decision.leaves;
}

static void assign_slots(struct scheduling *work)
{
    size_t slot = 0;
    for (const struct expected_use *use = work->loop; use != work->loop + work->length; use++) {
        slot = max_size(slot, passes_through(use) ? use->use.bytes : 0);
    }
    for (size_t at = 0; at < work->length; at++) {
        struct expected_use *const use = &work->loop[at];
        if (passes_through(use) && use->use.bytes >= slot / LEAST_SLOT_PART) {
            use->decision.slot_bytes = slot;
            occupy_in_every_pass(work, step_begin(work, at), step_end(work, at),
                                 slot - use->use.bytes);
        }
    }
}

static bool is_written_back(const struct expected_use *use)
{
    return use->decision.leaves && (use->use.kind & USE_WRITE);
}

/* Memory is of no use to others until it has been written back: say, when the next one's turn is.
 */
static void leave_time_to_drain(struct scheduling *work)
{
    const size_t longest = work->length / MOST_DRAINING_PART;
    for (size_t at = 0; at < work->length; at++) {
        if (is_written_back(&work->loop[at])) {
            const size_t begin = step_end(work, at);
            size_t next = begin;
            while (next < begin + longest && !is_written_back(&work->loop[next % work->length])) {
                next++;
            }
            const struct expected_use *const use = &work->loop[at];
            const size_t end = min_size(step_end(work, next), at + use->decision.until_next);
            occupy_in_every_pass(work, begin, end,
                                 max_size(use->use.bytes, use->decision.slot_bytes));
        }
    }
}

/* Fetches start in the order of their uses, as the link will run them. */
static void time_fetches(struct scheduling *work, size_t room)
{
    size_t start = work->length;
    for (size_t point = work->length; point < PASSES * work->length; point++) {
        struct expected_use *const use = &work->loop[point % work->length];
        if (!use->decision.arrives || use->decision.since_host_write) {
            continue;
        }
        const size_t needed = step_begin(work, point);
        const size_t bytes = max_size(use->use.bytes, use->decision.slot_bytes);
        start = max_size(start, step_end(work, point - use->decision.since_last));
        for (size_t latest = needed; start < latest;) {
            const size_t middle = (start + latest) / 2;
            if (occupancy_peak(&work->occupied, middle, needed) + bytes <= room) {
                latest = middle;
            } else {
                start = middle + 1;
            }
        }
        occupancy_add(&work->occupied, start, needed, bytes);
        use->decision.lead = (uint32_t)(point - min_size(start, needed));
    }
}

static void decide(struct scheduling *work, size_t room, struct choice choice)
{
    for (struct expected_use *use = work->loop; use != work->loop + work->length; use++) {
        use->decision.arrives = false;
        use->decision.lead = 0;
        use->decision.slot_bytes = 0;
    }
    choose_what_stays(work, room - min_size(choice.spare, room), choice.large);
    mark_arrivals(work);
    assign_slots(work);
    leave_time_to_drain(work);
    time_fetches(work, room);
}

/*
 * More spare room hides more of the transfers, but means more of them. Large copies need large
 * slots, but small ones alone may not be spread well. So a few of each are tried.
 */
static struct choice best_choice(struct scheduling *work, size_t room, double *times)
{
    choose_what_stays(work, room, SIZE_MAX);
    const size_t least_bytes = measure_spilled(work).bytes;
    const bool is_long = work->length > MOST_USES_TO_TRY_ALL;
    struct choice best = {.large = SIZE_MAX};
    double best_time = DBL_MAX;
    for (size_t large = SIZE_MAX, tries = 0; least_bytes && tries < (is_long ? 1 : SIZES_TRIED);
         tries++) {
        choose_what_stays(work, room, large);
        const struct spilled spilled = measure_spilled(work);
        for (size_t slots = is_long ? MOST_SPARE_SLOTS : 1; slots <= MOST_SPARE_SLOTS; slots++) {
            const struct choice choice = {
                max_size(slots * spilled.slot, least_bytes / LEAST_SPARE_PART), large};
            decide(work, room, choice);
            const double time = estimate_pass(work->loop, work->length, least_bytes, times);
            best = time < best_time ? choice : best;
            best_time = time < best_time ? time : best_time;
        }
        large = min_size(large, spilled.slot) / 4 * 3;
    }
    return best;
}

bool schedule_loop(struct expected_use *loop, size_t length, size_t room)
{
    struct scheduling work = {loop, length, .gaps = malloc(length * sizeof *work.gaps)};
    double *const times = malloc(length * sizeof *times);
    const bool possible = link_uses(loop, length) && work.gaps && times &&
                          occupancy_create(&work.occupied, PASSES * length) &&
                          occupancy_create(&work.saved, PASSES * length);
    if (possible) {
        list_gaps(&work);
        decide(&work, room, best_choice(&work, room, times));
    }
    free(work.saved.nodes);
    free(work.occupied.nodes);
    free(work.gaps);
    free(times);
    return possible;
}
