/* Each device's queue of requests that wait for memory. */
#include "plugins/flow/async/memory_queue.h"

#include "plugins/flow/async/orphans.h"

/*
 * A request that no open action is in the way of is refused after so many disturbed attempts. Busy
 * threads could otherwise keep one that can never fit from learning so.
 */
enum {
    MOST_RETRIES = 256
};

void memory_changed_locked(struct device *device, struct context *context)
{
    assert_locked(&device->lock);
    device->changes++;
    if (context && context->waiter.attempted_on == device) {
        context->waiter.changes_seen++;
    }
    if (device->waiters) {
        pthread_cond_signal(&device->waiters->wake);
    }
}

void memory_changed(struct device *device)
{
    mutex_take(&device->lock);
    memory_changed_locked(device, NULL);
    mutex_drop(&device->lock);
}

void memory_work_end_locked(struct device *device, struct context *context)
{
    assert(device->busy_count > 0);
    device->busy_count--;
    memory_changed_locked(device, context);
}

void memory_work_end(struct device *device, struct context *context)
{
    mutex_take(&device->lock);
    memory_work_end_locked(device, context);
    mutex_drop(&device->lock);
}

void memory_begin_attempt(struct device *device, struct waiter *waiter)
{
    mutex_take(&device->lock);
    waiter->attempted_on = device;
    waiter->changes_seen = device->changes;
    mutex_drop(&device->lock);
}

static bool is_disturbed(const struct device *device, const struct waiter *waiter)
{
    assert_locked(&device->lock);
    return waiter->attempted_on != device || waiter->changes_seen != device->changes;
}

bool memory_was_disturbed(struct device *device, const struct waiter *waiter)
{
    mutex_take(&device->lock);
    const bool disturbed = is_disturbed(device, waiter);
    mutex_drop(&device->lock);
    return disturbed;
}

/* Those that may not wait for actions come first, since the others may be waiting for theirs. */
static bool goes_before(const struct waiter *a, const struct waiter *b)
{
    return a->may_wait != b->may_wait ? b->may_wait : a->arrival < b->arrival;
}

void memory_queue_join(struct flow *flow, struct device *device, struct waiter *waiter)
{
    if (waiter->queued_on == device) {
        return;
    }
    memory_queue_leave(flow, waiter);
    waiter_arrive(flow, waiter);
    flow->services->await_frees(true);
    mutex_take(&device->lock);
    struct waiter **link = &device->waiters;
    while (*link && goes_before(*link, waiter)) {
        link = &(*link)->next;
    }
    waiter->next = *link;
    *link = waiter;
    waiter->queued_on = device;
    device->waiter_count++;
    mutex_drop(&device->lock);
}

void memory_queue_leave(const struct flow *flow, struct waiter *waiter)
{
    struct device *const device = waiter->queued_on;
    if (!device) {
        return;
    }
    mutex_take(&device->lock);
    struct waiter **link = &device->waiters;
    while (*link != waiter) {
        link = &(*link)->next;
    }
    *link = waiter->next;
    waiter->queued_on = NULL;
    device->waiter_count--;
    if (device->waiters) {
        pthread_cond_signal(&device->waiters->wake);
    }
    mutex_drop(&device->lock);
    flow->services->await_frees(false);
}

void async_block_freed(void *self, int device)
{
    struct device *const state = &((struct flow *)self)->devices[device];
    if (state->waiter_count) {
        memory_changed(state);
    }
}

void memory_queue_await_turn(struct waiter *waiter)
{
    struct device *const device = waiter->queued_on;
    mutex_take(&device->lock);
    while (device->waiters != waiter) {
        mutex_drop_and_wait(&device->lock, &waiter->wake);
    }
    mutex_drop(&device->lock);
}

/* What a waiter learns before it takes the device's lock. */
struct taken {
    size_t by_blocks, by_orphans;
};

/* Whether the request would fit if the open actions ended, but for `kept_bytes` of theirs. */
static bool actions_are_in_the_way(const struct device *device, const struct shortage *shortage,
                                   size_t block_bytes, size_t kept_bytes)
{
    const size_t staying = device->set_aside_bytes[OBSTACLE_FIX] + block_bytes + kept_bytes;
    return device->set_aside_bytes[OBSTACLE_ACTION] > kept_bytes &&
           shortage->needed <= shortage->capacity - min_size(shortage->capacity, staying);
}

/* Sets `out` and returns true, or returns false after a sleep. Either way it has the lock. */
static bool decide_or_drop_lock_and_sleep(struct device *device, struct waiter *waiter,
                                          const struct shortage *shortage, struct taken taken,
                                          enum shortage_outcome *out)
{
    assert_locked(&device->lock);
    const bool is_first = device->waiters == waiter;
    const size_t block_bytes = taken.by_blocks;
    const bool is_blocked = actions_are_in_the_way(device, shortage, block_bytes, 0);
    const bool waits_for_actions =
        waiter->may_wait && actions_are_in_the_way(device, shortage, block_bytes, taken.by_orphans);
    const bool goes_on = waits_for_actions || waiter->retries < MOST_RETRIES;
    const bool is_settled = !device->busy_count && !device->set_aside_bytes[OBSTACLE_TRANSFER];
    const bool blocks_were_freed = block_bytes < waiter->block_bytes_seen;
    waiter->block_bytes_seen = is_first ? block_bytes : waiter->block_bytes_seen;
    /* The action that kept an oversized copy may have ended before any search set that aside. */
    const bool is_worth_trying = blocks_were_freed || is_disturbed(device, waiter) ||
                                 (shortage->shared_oversized_copy && !is_blocked);

    if (is_first && goes_on && is_worth_trying) {
        waiter->retries = waits_for_actions ? 0 : waiter->retries + 1;
        *out = SHORTAGE_TRY_AGAIN;
    } else if (is_first && !waits_for_actions && (is_settled || !goes_on)) {
        *out = is_blocked ? SHORTAGE_BUSY : SHORTAGE_NO_ROOM;
    } else if (shortage->only_tries) {
        *out = SHORTAGE_BUSY;
    } else {
        mutex_drop_and_wait(&device->lock, &waiter->wake);
        return false;
    }
    return true;
}

enum shortage_outcome memory_await(struct flow *flow, struct waiter *waiter,
                                   const struct shortage *shortage)
{
    assert_no_locks_held();
    struct device *const device = &flow->devices[shortage->device];
    memory_queue_join(flow, device, waiter);
    enum shortage_outcome outcome = SHORTAGE_NO_ROOM;
    for (bool decided = false; !decided;) {
        const struct taken taken = {flow->services->allocated(flow->services, shortage->device),
                                    orphans_bytes_held(flow, device)};
        mutex_take(&device->lock);
        decided = decide_or_drop_lock_and_sleep(device, waiter, shortage, taken, &outcome);
        mutex_drop(&device->lock);
    }
    return outcome;
}
