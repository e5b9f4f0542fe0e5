/* Saving a device copy's bytes to the host, and freeing it. */
#include "plugins/flow/async/spill.h"

#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/hazards.h"
#include "plugins/flow/async/headroom.h"
#include "plugins/flow/async/neighbours.h"
#include "plugins/flow/async/publish.h"
#include "plugins/flow/async/transfer.h"
#include "plugins/flow/async/unlocking.h"
#include "plugins/flow/async/victim.h"

enum {
    /* A write looks at each window that it overlaps. */
    MOST_OVERLAPPING_WINDOWS = 256,
    /* A window's record takes about 1 KiB of host memory, so tiny ones must not fill the device. */
    MOST_TINY_WINDOWS = 16384,
    TINY_WINDOW_BYTES = 64 << 10
};

gpubuf_status spill_save_unlocking(struct flow *flow, struct context *context, struct copy *copy,
                                   bool *is_clean)
{
    TRY(publish_postponed(flow, copy->buffer));
    struct pieces dirty = {0};
    gpubuf_status status = plan_only_here(copy, &dirty) ? GPUBUF_OK : fail_malloc(flow);
    *is_clean = !dirty.count;
    if (status == GPUBUF_OK && dirty.count) {
        struct requester requester = {.flow = flow,
                                      .context = context,
                                      .in_background = true,
                                      .is_prefetch = context->guesses,
                                      .is_unasked = true};
        copy_begin_transfer(copy);
        const struct box all = copy_box(copy);
        status = transfer_to_host_unlocking(&requester, copy, &dirty, &all);
        copy_end_transfer(flow, context, copy);
        if (requester.queued_any) {
            count_up(flow, copy->place, BYTES_SPILLED, pieces_size(&dirty));
        }
    }
    pieces_free(&dirty);
    return status;
}

/*
 * Saves the copy and removes it from its buffer, and the caller then frees it. Leaves it there, and
 * `*removed` false, if another thread starts to use it meanwhile.
 */
static gpubuf_status spill_unlocking(struct flow *flow, struct context *context, struct copy *copy,
                                     bool *removed)
{
    assert(copy_is_spillable(copy) && victim_obstacle(copy) == OBSTACLE_NONE);
    *removed = false;
    bool is_clean = false;
    TRY(spill_save_unlocking(flow, context, copy, &is_clean));
    if (!is_clean && victim_obstacle(copy) == OBSTACLE_NONE) {
        /* The lock was dropped, so it may have been written again. */
        TRY(publish_postponed(flow, copy->buffer));
        struct pieces dirty = {0};
        const bool is_planned = plan_only_here(copy, &dirty);
        is_clean = !dirty.count;
        pieces_free(&dirty);
        TRY(is_planned ? GPUBUF_OK : fail_malloc(flow));
    }
    if (is_clean) {
        count_up(flow, copy->place, SPILLS, 1);
        send_note(flow, (gpubuf_note){GPUBUF_NOTE_SPILL, copy->place, GPUBUF_HOST,
                                      copy->block.bytes, copy->buffer->storage->label});
        copy_remove_keeping_work(flow, copy);
        *removed = true;
    }
    return GPUBUF_OK;
}

static void free_unlocking(struct flow *flow, struct context *context, struct buffer *buffer,
                           struct copy *removed)
{
    buffer_drop_lock(buffer);
    copy_free(flow, context, removed);
    buffer_retake_lock(buffer);
}

gpubuf_status spill_copy_unlocking(struct flow *flow, struct context *context, struct copy *copy)
{
    struct buffer *const buffer = copy->buffer;
    bool removed = false;
    TRY(spill_unlocking(flow, context, copy, &removed));
    if (removed) {
        free_unlocking(flow, context, buffer, copy);
    }
    return GPUBUF_OK;
}

/* Whoever gets the copy's memory next must be able to wait for the work that is pending on it. */
static gpubuf_status record_pending(const struct flow *flow, const struct context *context,
                                    const struct copy *copy)
{
    gpubuf_fence_set pending = {0};
    hazards_collect(flow, &copy->hazards, &pending, &pending);
    gpubuf_status status = GPUBUF_OK;
    for (uint32_t i = 0; i < pending.count && status == GPUBUF_OK; i++) {
        const gpubuf_fence fence = gpubuf_fences(&pending)[i];
        if (fence.timeline != context->lane->timeline) {
            status = flow->services->fence_record(fence);
        }
    }
    flow->services->fences_clear(&pending);
    return status;
}

/* For a copy that the flow chose. One whose work is on a capturing stream is marked, and stays. */
static gpubuf_status spill_victim_unlocking(struct flow *flow, struct context *context,
                                            struct copy *victim, bool *removed)
{
    *removed = false;
    gpubuf_status status = record_pending(flow, context, victim);
    if (status == GPUBUF_OK) {
        status = spill_unlocking(flow, context, victim, removed);
    }
    if (status != GPUBUF_ERROR_CAPTURING) {
        return status;
    }
    victim->captured_at = flow->devices[victim->place].searches;
    return GPUBUF_OK;
}

/* Leaves `out->bytes` zero if no copy can go. */
static gpubuf_status spill_next_victim(struct flow *flow, struct context *context, int device,
                                       struct spill_progress *progress, struct spill_result *out)
{
    struct victim_search search = {++flow->devices[device].searches, .progress = progress};
    *out = (struct spill_result){0};
    for (struct copy *victim; (victim = victim_choose(flow, context, device, &search));) {
        struct buffer *const buffer = victim->buffer;
        bool removed = false;
        const gpubuf_status status = spill_victim_unlocking(flow, context, victim, &removed);
        word_lock_drop(&buffer->lock);
        TRY(status);
        if (removed) {
            *out = (struct spill_result){.try_again = true, .bytes = victim->block.bytes};
            if (progress) {
                neighbours_note_spilled(progress, victim);
            }
            copy_free(flow, context, victim);
            return GPUBUF_OK;
        }
        if (context->guesses) {
            break; /* it gave way, and would be offered the same copy again */
        }
    }
    out->met_capture = search.met_capture;
    return GPUBUF_OK;
}

gpubuf_status spill_one(struct flow *flow, struct context *context, int device,
                        struct spill_progress *progress, struct spill_result *out)
{
    const gpubuf_status status = spill_next_victim(flow, context, device, progress, out);
    if (out->bytes) {
        headroom_keep(flow, device);
    } else if (status != GPUBUF_ERROR_DEVICE_FAULT && headroom_give_up(flow, context, device)) {
        out->try_again = true;
        return GPUBUF_OK;
    }
    return status;
}

bool spill_for_guess(struct flow *flow, struct context *context, int device)
{
    struct spill_result result;
    return spill_next_victim(flow, context, device, NULL, &result) == GPUBUF_OK && result.bytes;
}

/* Spills that many bytes if it can. Whether it spilled any. */
static bool spill_bytes(struct flow *flow, struct context *context, int device, size_t bytes,
                        struct spill_progress *progress)
{
    size_t total = 0;
    struct spill_result result;
    progress->wanted = max_size(progress->wanted, bytes);
    while (total < bytes &&
           spill_next_victim(flow, context, device, progress, &result) == GPUBUF_OK &&
           result.bytes) {
        total += result.bytes;
    }
    return total != 0;
}

void spill_everything(struct flow *flow, struct context *context, int device)
{
    assert_no_locks_held();
    (void)spill_bytes(flow, context, device, flow->devices[device].resident,
                      &(struct spill_progress){0});
    headroom_trim(flow, device);
}

bool spill_for_headroom(struct flow *flow, struct context *context, int device)
{
    assert_no_locks_held();
    /* A pool cannot give back memory that a live neighbour shares, so one round may not do. */
    bool spilled = false;
    struct spill_progress progress = {0};
    while (spill_bytes(flow, context, device, headroom_measure(flow, device), &progress)) {
        headroom_trim(flow, device);
        headroom_keep(flow, device);
        spilled = true;
    }
    return spilled;
}

/* The least recently used of the idle windows that overlap the new one, if they are too many. */
static struct copy *oldest_of_overlapping(const struct copy *made)
{
    struct copy *oldest = NULL;
    size_t count = 0;
    struct copy_search search = copies_overlapping(made->buffer, &made->extent);
    for (struct copy *other; (other = copies_next(&search));) {
        if (other->place == made->place && !copy_is_whole(other) &&
            victim_obstacle(other) == OBSTACLE_NONE) {
            oldest = oldest && oldest->last_use < other->last_use ? oldest : other;
            count++;
        }
    }
    return count >= MOST_OVERLAPPING_WINDOWS ? oldest : NULL;
}

static struct copy *oldest_of_tiny(const struct copy *made)
{
    const struct buffer *const buffer = made->buffer;
    if (buffer->idle_window_count < MOST_TINY_WINDOWS ||
        buffer->device_windows[made->place].bytes / buffer->idle_window_count >=
            TINY_WINDOW_BYTES) {
        return NULL;
    }
    struct copy *oldest = TAILQ_FIRST(&buffer->idle_windows);
    while (oldest && victim_obstacle(oldest) != OBSTACLE_NONE) {
        oldest = TAILQ_NEXT(oldest, link);
    }
    return oldest;
}

gpubuf_status spill_excess_window_unlocking(struct flow *flow, struct context *context,
                                            const struct copy *made)
{
    struct buffer *const buffer = made->buffer;
    assert_locked(&buffer->lock);
    if (buffer->idle_window_count < MOST_OVERLAPPING_WINDOWS) {
        return GPUBUF_OK;
    }
    struct copy *oldest = oldest_of_overlapping(made);
    oldest = oldest ? oldest : oldest_of_tiny(made);
    bool removed = false;
    TRY(oldest ? spill_victim_unlocking(flow, context, oldest, &removed) : GPUBUF_OK);
    if (removed) {
        free_unlocking(flow, context, buffer, oldest);
    }
    return GPUBUF_OK;
}

static struct copy *next_spillable_on(int device, struct copy_search *search)
{
    struct copy *copy = copies_next(search);
    while (copy && (copy->place != device || !copy_is_spillable(copy))) {
        copy = copies_next(search);
    }
    return copy;
}

static gpubuf_status check_not_in_use(const struct flow *flow, const struct copy *copy)
{
    const enum obstacle obstacle = victim_obstacle(copy);
    if (obstacle != OBSTACLE_FIX && obstacle != OBSTACLE_ACTION) {
        return GPUBUF_OK;
    }
    return flow->services->fail(
        GPUBUF_ERROR_BUSY, "cannot free buffer \"%s\" on device %d: it is %s",
        copy->buffer->storage->label, copy->place,
        obstacle == OBSTACLE_FIX ? "fixed or acquired" : "in an open action");
}

static gpubuf_status free_overlapping_unlocking(struct flow *flow, struct context *context,
                                                struct buffer *buffer, const gpubuf_region *region,
                                                bool *freed)
{
    const int device = context->lane->place;
    struct copy_search search = copies_overlapping(buffer, region);
    for (const struct copy *copy; (copy = next_spillable_on(device, &search));) {
        TRY(check_not_in_use(flow, copy));
    }
    struct copy_search rest = copies_overlapping(buffer, region);
    for (struct copy *copy; search = rest, (copy = next_spillable_on(device, &search));) {
        TRY(check_not_in_use(flow, copy));
        bool removed = false;
        if (copy->transfer_count) {
            buffer_sleep_unlocking(buffer);
        } else {
            TRY(spill_unlocking(flow, context, copy, &removed));
        }
        if (removed) {
            free_unlocking(flow, context, buffer, copy);
            *freed = true;
            rest = search;
        }
    }
    return GPUBUF_OK;
}

gpubuf_status async_free_device(void *self, gpubuf_lane *lane, gpubuf_storage *storage,
                                const gpubuf_region *region, bool *freed)
{
    struct flow *const flow = self;
    struct buffer *const buffer = buffer_of(flow, storage);
    *freed = false;
    word_lock_take(&buffer->lock);
    const gpubuf_status status =
        free_overlapping_unlocking(flow, lane->state[flow->layer], buffer, region, freed);
    word_lock_drop(&buffer->lock);
    return status;
}
