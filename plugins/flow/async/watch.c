/* Tells a device's advice what the program does, and how much room there is. */
#include "plugins/flow/async/watch.h"

#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/guess.h"
#include "plugins/flow/async/holds.h"

#include <stdlib.h>

enum {
    /* A smaller change of the room than this part of it is not worth another schedule. */
    ROOM_TOLERANCE_PART = 128,
    /* Adding up the blocks looks at every context, so it is done only once in this many uses. */
    USES_BETWEEN_LOOKS = 256,
    /* A pool loses a few granules of a limit to rounding, and at most this part of a small one. */
    MOST_ROUNDING_PART = 64
};

#define ROUNDING_BYTES ((size_t)8 << 20)

static struct watch *make_watch(struct flow *flow, int device)
{
    struct watch *const made = malloc(sizeof *made);
    if (!made) {
        return NULL;
    }
    *made = (struct watch){.lock = MUTEX_INITIALIZER(RANK_WATCH)};
    struct watch *earlier = NULL;
    if (atomic_compare_exchange_strong(&flow->devices[device].watch, &earlier, made)) {
        return made;
    }
    free(made);
    return earlier;
}

/* There is at least room for what is there. */
static void note_resident(struct watch *watch, size_t resident)
{
    if (resident > watch->room + watch->room / ROOM_TOLERANCE_PART) {
        watch->room = resident;
    }
}

/*
 * A request that fails shows that the room is less than the request and what is resident. If the
 * limit explains that, it gives the room exactly.
 */
static void note_failure(const struct flow *flow, int device, size_t bytes)
{
    struct watch *const watch = watch_of(flow, device);
    assert_locked(&watch->lock);
    const size_t resident = flow->devices[device].resident;
    const size_t tolerance = watch->room / ROOM_TOLERANCE_PART;
    note_resident(watch, resident);
    if (resident + bytes + tolerance < watch->room) {
        watch->room = resident;
    }
    if (watch->advice.now < watch->next_look) {
        return;
    }
    watch->next_look = watch->advice.now + USES_BETWEEN_LOOKS;
    const size_t capacity = flow->devices[device].capacity;
    size_t left = capacity - min_size(capacity, flow->services->allocated(flow->services, device));
    left -= min_size(ROUNDING_BYTES, left / MOST_ROUNDING_PART);
    const bool has_changed =
        max_size(left, watch->left_by_blocks) - min_size(left, watch->left_by_blocks) > tolerance;
    if (has_changed && resident + bytes > left) {
        watch->room = watch->left_by_blocks = left;
    }
}

void watch_shortage(struct flow *flow, int device, size_t bytes)
{
    if (!flow->learns_loops) {
        return;
    }
    struct watch *watch = watch_of(flow, device);
    watch = watch ? watch : make_watch(flow, device);
    if (watch) {
        mutex_take(&watch->lock);
        watch->last_shortage = watch->advice.now;
        note_failure(flow, device, bytes);
        flow->devices[device].is_watched = true;
        mutex_drop(&watch->lock);
    }
}

void watch_still_short(struct flow *flow, int device)
{
    struct watch *const watch = watch_of(flow, device);
    mutex_take(&watch->lock);
    watch->last_shortage = watch->advice.now;
    mutex_drop(&watch->lock);
}

void watch_update_context(const struct flow *flow, struct context *context)
{
    const int place = context->lane->place;
    bool is_watched = place != GPUBUF_HOST && flow->devices[place].is_watched;
    for (int device = 0; place == GPUBUF_HOST && device < flow->info.device_count; device++) {
        is_watched = is_watched || flow->devices[device].is_watched;
    }
    context->is_watched = is_watched;
}

struct buffer *watch_lock_buffer(const struct watch *watch, const struct loop_use *use)
{
    assert_locked(&watch->lock);
    struct buffer *const buffer = watch->advice.roles.items[use->role].buffer;
    if (buffer) {
        word_lock_take(&buffer->lock);
    }
    return buffer;
}

struct box watch_box_of(const struct loop_use *use)
{
    const gpubuf_region *const bounds = &use->region;
    if (!use->row_bytes) {
        return box_of(bounds);
    }
    const size_t rows = (bounds->bytes - use->row_bytes) / use->row_stride + 1;
    return (struct box){
        {bounds->offset, use->row_bytes, rows, use->row_stride}, bounds->rows, bounds->stride};
}

struct copy *watch_find_copy(const struct buffer *buffer, int device, const struct loop_use *use)
{
    assert_locked(&buffer->lock);
    struct copy *copy = buffer->whole[place_index(device)];
    if (use->is_window) {
        struct copy_search search = copies_overlapping(buffer, &use->region);
        do {
            copy = copies_next(&search);
        } while (copy && (copy->place != device || !region_equals(&copy->extent, &use->region)));
    }
    return copy && copy_is_spillable(copy) ? copy : NULL;
}

/* `index` is the use's place in its step. */
static uint32_t role_of(struct watch *watch, struct buffer *buffer, int device, size_t index)
{
    assert_locked(&watch->lock);
    uint32_t *const role = &buffer->roles[device];
    if (*role == NO_ROLE) {
        const struct forecast *const forecast = &watch->advice.forecast;
        const uint32_t expected =
            forecast->length ? forecast_ahead(forecast, index)->use.role : NO_ROLE;
        *role = roles_take(&watch->advice.roles, buffer, buffer->storage->bytes, expected);
    }
    return *role;
}

/* These two say whether the hold is of interest. */
static bool describe_host_hold(struct flow *flow, int device, const struct hold *hold,
                               struct loop_use *out)
{
    *out = (struct loop_use){.role = hold->buffer->roles[device], .kind = USE_HOST_WRITE};
    if (out->role != NO_ROLE && (hold->mode & GPUBUF_READ)) {
        forecast_host_read(&watch_of(flow, device)->advice.forecast, out->role, &hold->region);
    }
    if (!hold_writes(hold) || out->role == NO_ROLE) {
        return false;
    }
    word_lock_take(&hold->buffer->lock);
    struct copy_search search = copies_overlapping(hold->buffer, &hold->region);
    for (struct copy *copy; (copy = copies_next(&search));) {
        guess_settle(flow, copy, BYTES_FETCHED_AHEAD_WASTED);
    }
    word_lock_drop(&hold->buffer->lock);
    return true;
}

static bool describe_device_hold(struct flow *flow, const struct hold *hold, size_t index,
                                 struct loop_use *out)
{
    struct copy *const copy = hold->copy; /* is held, so what is read of it here cannot change */
    if (hold->nested || !copy_is_spillable(copy)) {
        return false;
    }
    struct watch *const watch = watch_of(flow, copy->place);
    const size_t bytes = copy_size(copy);
    const struct box box = copy_is_whole(copy) ? hold_box(hold) : copy_box(copy);
    const gpubuf_region bounds = box_bounds(&box);
    const bool is_box = box.planes > 1 && bounds.rows > 1;
    *out = (struct loop_use){.region = bounds,
                             .row_bytes = is_box ? box.plane.bytes : 0,
                             .row_stride = is_box ? box.plane.stride : 0,
                             .bytes = bytes,
                             .offset = copy_is_whole(copy) ? 0 : hold->region.offset,
                             .role = role_of(watch, hold->buffer, copy->place, index),
                             .kind = (enum use_kind)hold->mode,
                             .is_window = !copy_is_whole(copy),
                             .is_in_slot = copy->block.bytes >= bytes + GPUBUF_ALIGNMENT};
    copy->watched_at = watch->advice.now + 1;
    guess_settle(flow, copy,
                 hold->mode & GPUBUF_READ ? BYTES_FETCHED_AHEAD_USED : BYTES_FETCHED_AHEAD_WASTED);
    return out->role != NO_ROLE;
}

static bool reserve_step(struct watch *watch, size_t count)
{
    if (count > watch->step_capacity) {
        struct loop_use *const step = realloc(watch->step, count * sizeof *step);
        if (!step) {
            return false;
        }
        watch->step = step;
        watch->step_capacity = count;
    }
    return true;
}

/* It costs a query or two of the driver for each action, and only a loop that skips steps gains. */
static void note_backlog(const struct flow *flow, struct watch *watch, const gpubuf_lane *lane,
                         size_t count)
{
    if (!forecast_is_erratic(&watch->advice.forecast) || !advice_has_schedule(&watch->advice)) {
        watch->backlog.count = 0;
    } else if (lane->place != GPUBUF_HOST) {
        const uint64_t now = watch->advice.now;
        const uint64_t backlog = backlog_measure(&watch->backlog, flow->services, now);
        for (size_t i = 0; i < count; i++) {
            watch->step[i].backlog = (uint32_t)min_size(backlog, UINT32_MAX);
        }
        backlog_add(&watch->backlog, flow->services->timeline_advance(lane->timeline), now);
    }
}

static void tell_of_action(struct flow *flow, int device, const gpubuf_task *task)
{
    struct watch *const watch = watch_of(flow, device);
    assert_locked(&watch->lock);
    if (task->count > MOST_STEP_USES || !reserve_step(watch, task->count)) {
        return;
    }
    size_t count = 0;
    for (const struct hold *hold = holds_of(flow, task); hold; hold = hold->sibling) {
        count += task->lane->place == GPUBUF_HOST
                     ? describe_host_hold(flow, device, hold, &watch->step[count])
                     : describe_device_hold(flow, hold, count, &watch->step[count]);
    }
    note_backlog(flow, watch, task->lane, count);
    note_resident(watch, flow->devices[device].resident);
    advice_step(&watch->advice, watch->step, count, watch->room);
    if (watch->advice.now - watch->last_shortage > MOST_LOOP_USES) {
        advice_forget(&watch->advice);
        watch->room = watch->left_by_blocks = 0;
        flow->devices[device].is_watched = false;
    }
}

bool watch_action(struct flow *flow, const gpubuf_task *task)
{
    const int place = task->lane->place;
    const int first = place == GPUBUF_HOST ? 0 : place;
    const int end = place == GPUBUF_HOST ? flow->info.device_count : place + 1;
    bool has_schedule = false;
    /* What a collective uses is left to LRU, so that no guess comes to wait for another rank. */
    for (int device = first; device < end && !(task->flags & GPUBUF_ACTION_COLLECTIVE); device++) {
        if (flow->devices[device].is_watched) {
            struct watch *const watch = watch_of(flow, device);
            mutex_take(&watch->lock);
            tell_of_action(flow, device, task);
            has_schedule = advice_has_schedule(&watch->advice);
            mutex_drop(&watch->lock);
        }
    }
    watch_update_context(flow, context_of(flow, task));
    return has_schedule && place != GPUBUF_HOST;
}

void watch_release(struct flow *flow, struct buffer *buffer)
{
    for (int device = 0; device < flow->info.device_count; device++) {
        /* Only an action gives a buffer a role, and none is using this one any more. */
        struct loop_use release = {.role = buffer->roles[device], .kind = USE_RELEASE};
        if (release.role == NO_ROLE) {
            continue;
        }
        struct watch *const watch = watch_of(flow, device);
        mutex_take(&watch->lock);
        if (flow->devices[device].is_watched) {
            advice_step(&watch->advice, &release, 1, watch->room);
        }
        roles_give_up(&watch->advice.roles, release.role);
        mutex_drop(&watch->lock);
    }
}

void watch_destroy(struct flow *flow, int device)
{
    struct watch *const watch = watch_of(flow, device);
    if (watch) {
        guesser_destroy(watch->guesser);
        advice_destroy(&watch->advice);
        free(watch->step);
        free(watch);
    }
}
