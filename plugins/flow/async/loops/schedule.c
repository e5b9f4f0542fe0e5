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
    /* A slot wastes at most this part of the room, which its action cannot use for anything else.
     */
    MOST_SLOT_WASTE_PART = 8,
    /* Besides the slot in use: one that fills, one that drains, and one to take up the slack. */
    USUAL_SPARE_SLOTS = 3,
    /* Fetches that come in bursts, as at each new row of tiles, need as many as are in a burst. */
    MOST_SPARE_SLOTS = 8,
    /* A copy is outsized if those that could take turns instead have at most this part of it. */
    OUTSIZED_PART = 4,
    /* Each is three quarters of the last, so the smallest slot is about a fifth of the largest. */
    SIZES_TRIED = 7,
    /* Trying takes about 20 us a use. In a long loop each copy is so small that it hardly matters.
     */
    MOST_USES_TO_TRY_ALL = 1024
};

/* Changing which copies stay uploads many of them once more, so it must gain about 5% of a pass. */
#define LEAST_GAIN_FOR_CHANGE 0.95

struct gap {
    struct expected_use *use; /* that it follows */
    size_t begin, end;        /* the points between the two steps; `end` may be in the next pass */
    unsigned group;           /* of gaps of about one length; the longest are group 1 */
};

struct scheduling {
    struct expected_use *loop;
    size_t length;
    struct gap *gaps; /* shortest group first, and by position within it */
    size_t gap_count;
    bool amends;                      /* what stayed before is the first to stay */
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

/* Keeping such a copy saves no transfer: it is written back anyway, and never uploaded. */
static bool is_useless_to_keep(const struct scheduling *work, size_t at)
{
    const struct expected_use *const use = &work->loop[at];
    const struct loop_use *const next =
        &work->loop[(at + use->decision.until_next) % work->length].use;
    return is_read_by_host(use) && (use->decision.is_last || next->kind == USE_WRITE);
}

static void list_gaps(struct scheduling *work)
{
    for (size_t at = 0; at < work->length; at++) {
        struct expected_use *const use = &work->loop[at];
        if (!is_on_device(&use->use)) {
            continue;
        }
        const size_t until_next = use->decision.until_next;
        struct gap gap = {use, step_end(work, at), step_begin(work, at + until_next), 1};
        for (size_t bound = work->length; (bound -= bound / SAME_LENGTH_PART + 1) >= until_next;) {
            gap.group++;
        }
        gap.group = is_useless_to_keep(work, at) ? 0 : gap.group;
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
        const bool goes_first = work->amends ? gap->use->was_kept : gap->use->use.bytes > large;
        const size_t kept = goes_first ? keep_if_it_fits(work, gap, room) : 0;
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

/* The most that the decisions spill after one step. */
static size_t largest_spill(const struct scheduling *work)
{
    size_t largest = 0;
    size_t of_step = 0;
    for (const struct expected_use *use = work->loop; use != work->loop + work->length; use++) {
        of_step = (use->use.index ? of_step : 0) + (use->decision.leaves ? use->use.bytes : 0);
        largest = max_size(largest, of_step);
    }
    return largest;
}

static void mark_transfers(struct scheduling *work)
{
    for (struct expected_use *use = work->loop; use != work->loop + work->length; use++) {
        use->decision.arrives = false;
        use->decision.is_dirty = is_on_device(&use->use) && (use->use.kind & USE_WRITE);
    }
    /* Twice round, so that the first uses learn of the last. */
    for (size_t point = 0; point < 2 * work->length; point++) {
        struct expected_use *const use = &work->loop[point % work->length];
        struct decision *const decision = &use->decision;
        decision->is_saved = decision->is_dirty && (decision->leaves || is_read_by_host(use));
        if (is_on_device(&use->use) && !decision->is_last) {
            struct decision *const next =
                &work->loop[(point + decision->until_next) % work->length].decision;
            next->arrives = decision->leaves;
            next->is_dirty |= decision->is_dirty && !decision->is_saved;
        }
    }
}

static bool passes_through(const struct expected_use *use)
{
    return use->decision.arrives && use->decision.leaves;
}

static void assign_slots(struct scheduling *work, size_t room)
{
    size_t slot = 0;
    for (const struct expected_use *use = work->loop; use != work->loop + work->length; use++) {
        slot = max_size(slot, passes_through(use) ? use->use.bytes : 0);
    }
    for (size_t at = 0; at < work->length; at++) {
        struct expected_use *const use = &work->loop[at];
        if (passes_through(use) && use->use.bytes >= slot / LEAST_SLOT_PART &&
            slot - use->use.bytes <= room / MOST_SLOT_WASTE_PART) {
            use->decision.slot_bytes = slot;
            occupy_in_every_pass(work, step_begin(work, at), step_end(work, at),
                                 slot - use->use.bytes);
        }
    }
}

static bool is_written_back(const struct expected_use *use)
{
    return use->decision.leaves && use->decision.is_saved;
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
        use->decision.lead = 0;
        use->decision.slot_bytes = 0;
    }
    choose_what_stays(work, room - min_size(choice.spare, room), choice.large);
    mark_transfers(work);
    assign_slots(work, room);
    leave_time_to_drain(work);
    time_fetches(work, room);
}

/* The best of the choices tried so far. */
struct search {
    size_t room;
    double least_link_time;
    struct use_estimate *scratch;
    struct choice best;
    double best_time;
};

/* Gives its estimate. */
static double try_choice(struct scheduling *work, struct search *search, size_t spare, size_t large)
{
    const struct choice choice = {
        max_size(spare, (size_t)search->least_link_time / LEAST_SPARE_PART), large};
    decide(work, search->room, choice);
    const double time = estimate_pass(work->loop, work->length, search->room,
                                      search->least_link_time, search->scratch);
    if (time < search->best_time) {
        search->best = choice;
        search->best_time = time;
    }
    return time;
}

/* More spare room hides more of the transfers, but means more of them. */
static void try_spare_slots(struct scheduling *work, struct search *search, size_t large,
                            size_t slot)
{
    double before = DBL_MAX;
    /* Half a slot holds a smaller copy, which matters while there are few. */
    for (size_t halves = 2; halves <= 2 * MOST_SPARE_SLOTS;) {
        const double time = try_choice(work, search, halves * (slot / 2 + slot % 2), large);
        const bool is_few = halves < 2 * USUAL_SPARE_SLOTS;
        halves += is_few ? 1 : 2;
        if (!is_few && time >= before) {
            return;
        }
        before = time;
    }
}

/* Large copies need large slots, but small ones alone may not be spread well. So a few are tried.
 */
static void try_sizes(struct scheduling *work, struct search *search, size_t large, size_t slot)
{
    size_t smallest = SIZE_MAX;
    for (size_t i = 0; i < work->gap_count; i++) {
        const size_t bytes = work->gaps[i].use->use.bytes;
        smallest = bytes >= slot / LEAST_SLOT_PART ? min_size(smallest, bytes) : smallest;
    }
    for (size_t tries = 0; tries < SIZES_TRIED && large >= smallest; tries++) {
        choose_what_stays(work, search->room, large);
        const size_t spilled = largest_spill(work);
        try_spare_slots(work, search, large, spilled);
        large = min_size(large, spilled) / 4 * 3;
    }
}

/*
 * An outsized copy, such as a language model's embedding table, should stay: a slot for it would
 * take as much room as it does. Gives the size above which copies are outsized, or SIZE_MAX if
 * there are none or they cannot all stay.
 */
static size_t outsized_above(struct scheduling *work, size_t room)
{
    size_t largest = 0;
    for (size_t i = 0; i < work->gap_count; i++) {
        largest = max_size(largest, work->gaps[i].use->use.bytes);
    }
    const size_t size = largest / OUTSIZED_PART;
    choose_what_stays(work, room, size);
    return largest_spill(work) <= size ? size : SIZE_MAX;
}

/* Changes the choice, and `work->amends`, if it finds a better one. */
static void choose(struct scheduling *work, size_t room, struct use_estimate *scratch,
                   struct choice *choice)
{
    const bool may_amend = work->amends;
    work->amends = false;
    const size_t large = outsized_above(work, room);
    choose_what_stays(work, room, large);
    mark_transfers(work);
    struct search search = {room, estimate_link_time(work->loop, work->length), scratch,
                            .best_time = DBL_MAX};
    const size_t slot = largest_spill(work);
    if (slot == 0 || search.least_link_time == 0) {
        *choice = (struct choice){0, large};
        return;
    }
    if (work->length > MOST_USES_TO_TRY_ALL) {
        try_choice(work, &search, USUAL_SPARE_SLOTS * slot, large);
    } else {
        try_sizes(work, &search, large, slot);
    }
    const struct search afresh = search;
    work->amends = may_amend;
    if (may_amend) {
        const double amended = try_choice(work, &search, choice->spare, choice->large);
        work->amends = afresh.best_time > LEAST_GAIN_FOR_CHANGE * amended;
    }
    *choice = work->amends ? *choice : afresh.best;
}

bool schedule_loop(struct expected_use *loop, size_t length, size_t room,
                   enum schedule_effort effort, struct choice *choice)
{
    struct scheduling work = {loop, length, .gaps = malloc(length * sizeof *work.gaps),
                              .amends = effort != SCHEDULE_AFRESH};
    struct use_estimate *const scratch = malloc(length * sizeof *scratch);
    const bool possible = link_uses(loop, length) && work.gaps && scratch &&
                          occupancy_create(&work.occupied, PASSES * length) &&
                          occupancy_create(&work.saved, PASSES * length);
    if (possible) {
        list_gaps(&work);
        if (effort != SCHEDULE_AMEND) {
            choose(&work, room, scratch, choice);
        }
        decide(&work, room, *choice);
        for (struct expected_use *use = loop; use != loop + length; use++) {
            use->was_kept = !use->decision.leaves;
        }
    }
    free(work.saved.nodes);
    free(work.occupied.nodes);
    free(work.gaps);
    free(scratch);
    return possible;
}
