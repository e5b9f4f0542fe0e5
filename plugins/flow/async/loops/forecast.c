/* Keeps the history, and follows the program round its loop. */
#include "plugins/flow/async/loops/forecast.h"

#include "common/compiler.h"
#include "common/region.h"
#include "plugins/flow/async/loops/period.h"

#include <assert.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* A search reads the whole history, so this spaces searches to a constant cost for each step.
     */
    USES_SEARCHED_FOR_A_STEP = 128,
    /* An expected step takes one off, so a loop lasts while under a third of its steps surprise...
     */
    SURPRISE_WEIGHT = 2,
    /* ...and ends after nine surprises in a row. */
    MOST_SURPRISES = 16,
    /* A loop that ends sooner than this was probably chance. */
    PASSES_TO_TRUST = 2,
    MOST_DISTRUST = 6,
    /* Where steps are skipped, one pass may fit although the loop does not. So a loop may lack this
       part of the room, unless such a one has ended: that may have been an inner loop. */
    LENIENCE_PART = 5,
    REMEMBERED_PASSES = CHAR_BIT
};

static uint64_t mix(uint64_t hash, uint64_t value)
{
    hash = (hash ^ value) * 0x9E3779B97F4A7C15U;
    return hash ^ (hash >> 29U);
}

/* Sizes are left out, since a step is the same step with a longer batch or a grown range. */
static void sign(struct loop_use *uses, size_t count)
{
    uint64_t step = count;
    for (const struct loop_use *use = uses; use != uses + count; use++) {
        step = mix(mix(mix(step, use->role), use->kind), use->offset + use->is_window);
    }
    for (size_t index = 0; index < count; index++) {
        uses[index].signature = mix(step, index);
        uses[index].index = (uint16_t)index;
        uses[index].step_length = (uint16_t)count;
    }
}

/* The array with room for `needed` items, or NULL. */
static void *grown(void *array, size_t *capacity, size_t needed, size_t item_size)
{
    if (needed <= *capacity) {
        return array;
    }
    const size_t larger = needed + needed / 2;
    void *const moved = realloc(array, larger * item_size);
    *capacity = moved ? larger : *capacity;
    return moved;
}

static void remember(struct forecast *forecast, const struct loop_use *uses, size_t count)
{
    if (forecast->history_length + count > 2 * MOST_LOOP_USES) {
        const struct loop_use *kept = &forecast->history[MOST_LOOP_USES / 2];
        kept -= kept->index;
        forecast->history_length -= (size_t)(kept - forecast->history);
        memmove(forecast->history, kept, forecast->history_length * sizeof *kept);
    }
    struct loop_use *const history = grown(forecast->history, &forecast->history_capacity,
                                           forecast->history_length + count, sizeof *history);
    if (history) {
        memcpy(history + forecast->history_length, uses, count * sizeof *uses);
        forecast->history = history;
        forecast->history_length += count;
    }
}

/* Puts uses that have just run into the loop, just behind the cursor. */
static bool insert(struct forecast *forecast, const struct loop_use *uses, size_t count)
{
    const size_t length = forecast->length + count;
    struct expected_use *const loop =
        length > MOST_LOOP_USES ? NULL
                                : grown(forecast->loop, &forecast->capacity, length, sizeof *loop);
    if (!loop) {
        return false;
    }
    struct expected_use *const gap = loop + forecast->cursor;
    memmove(gap + count, gap, (forecast->length - forecast->cursor) * sizeof *gap);
    for (size_t index = 0; index < count; index++) {
        gap[index] = (struct expected_use){.use = uses[index], .ran = 1, .passes = 1};
    }
    forecast->loop = loop;
    forecast->length = length;
    forecast->cursor = (forecast->cursor + count) % length;
    forecast->version++;
    return true;
}

static void search(struct forecast *forecast, size_t room)
{
    if (forecast->until_search) {
        forecast->until_search--;
        return;
    }
    const size_t length = forecast->history_length;
    const size_t least_bytes = forecast->is_strict ? room : room - room / LENIENCE_PART;
    const size_t period = find_period(forecast->history, length, least_bytes, forecast->distrust);
    forecast->until_search = length / USES_SEARCHED_FOR_A_STEP;
    forecast->followed = 0;
    forecast->surprises = 0;
    forecast->until_steady = 0;
    if (period) {
        forecast->would_fit = !loop_exceeds(forecast->history, length, period, room);
        (void)insert(forecast, forecast->history + length - period, period);
    }
}

static void end_loop(struct forecast *forecast)
{
    const bool lasted = forecast->followed >= PASSES_TO_TRUST * forecast->length;
    forecast->distrust = lasted ? 0 : (unsigned)min_size(forecast->distrust + 1, MOST_DISTRUST);
    forecast->is_strict = forecast->would_fit || (forecast->is_strict && !lasted);
    forecast->length = 0;
    forecast->cursor = 0;
    forecast->version++;
}

static void advance(struct forecast *forecast, bool ran)
{
    struct expected_use *const expected = &forecast->loop[forecast->cursor];
    expected->ran = (uint8_t)(expected->ran << 1U | ran);
    expected->host_read = (uint8_t)(expected->host_read << 1U);
    expected->passes += expected->passes < REMEMBERED_PASSES;
    forecast->cursor = (forecast->cursor + 1) % forecast->length;
}

/* Takes out the steps that have not run in any pass that is remembered. */
static void drop_unused_steps(struct forecast *forecast)
{
    size_t kept = 0;
    size_t cursor = 0;
    for (size_t at = 0; at < forecast->length; at++) {
        cursor = at == forecast->cursor ? kept : cursor;
        if (forecast->loop[at].ran) {
            forecast->loop[kept++] = forecast->loop[at];
        }
    }
    assert(kept > 0); /* the latest step ran */
    forecast->length = kept;
    forecast->cursor = cursor % kept;
    forecast->version++;
}

static size_t follow(struct forecast *forecast, const struct loop_use *uses, size_t count)
{
    /* A step in the far half of the loop has more likely come late than early. */
    const size_t horizon = forecast->length / 2;
    size_t skipped = 0;
    bool is_surprise = false;
    for (; skipped <= horizon; skipped++) {
        const struct expected_use *const expected = forecast_ahead(forecast, skipped);
        if (expected->use.signature == uses->signature && expected->use.step_length == count) {
            break;
        }
        is_surprise |= is_likely(expected);
    }
    is_surprise |= skipped > horizon || !is_likely(forecast_ahead(forecast, skipped));
    forecast->surprises += is_surprise ? SURPRISE_WEIGHT : 0;
    forecast->surprises -= !is_surprise && forecast->surprises;
    forecast->followed += count;
    forecast->until_steady = skipped
                                 ? REMEMBERED_PASSES * forecast->length
                                 : forecast->until_steady - min_size(count, forecast->until_steady);
    if (forecast->surprises > MOST_SURPRISES) {
        end_loop(forecast);
        return 0;
    }
    if (skipped > horizon) {
        return insert(forecast, uses, count) ? count : 0;
    }
    size_t unused = 0;
    for (size_t index = 0; index < skipped; index++) {
        advance(forecast, false);
        unused += !forecast_behind(forecast, 1)->ran;
    }
    for (size_t index = 0; index < count; index++) {
        forecast_ahead(forecast, 0)->use = uses[index];
        advance(forecast, true);
    }
    if (unused) {
        drop_unused_steps(forecast);
    }
    return skipped - unused + count;
}

size_t forecast_step(struct forecast *forecast, struct loop_use *uses, size_t count, size_t room)
{
    assert(count <= MOST_STEP_USES);
    if (count == 0) {
        return 0;
    }
    sign(uses, count);
    remember(forecast, uses, count);
    if (forecast->length) {
        return follow(forecast, uses, count);
    }
    if (forecast->history_length) {
        search(forecast, room);
    }
    return 0;
}

void forecast_host_read(struct forecast *forecast, uint32_t role, const gpubuf_region *region)
{
    for (size_t behind = 1; behind <= forecast->length; behind++) {
        struct expected_use *const used = forecast_behind(forecast, behind);
        if (used->use.role != role || !is_on_device(&used->use)) {
            continue;
        }
        /* Only a copy's latest use counts, and the schedule knows which that is. */
        if (used->decision.until_next >= behind && region_overlaps(&used->use.region, region)) {
            const bool was_expected = is_read_by_host(used);
            used->host_read |= 1U;
            forecast->version += is_read_by_host(used) != was_expected;
        }
        if (!used->use.is_window) {
            return;
        }
    }
}

void forecast_clear(struct forecast *forecast)
{
    free(forecast->history);
    free(forecast->loop);
    *forecast = (struct forecast){.version = forecast->version + 1};
}
