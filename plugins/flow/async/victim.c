/*
 * Which copy is spilled when a device is full. victim_choose asks three in turn, and each returns
 * with only the victim's buffer locked:
 *
 *     neighbours.c    if spilling has freed enough bytes, but not side by side: the next by address
 *     loop_victim.c   if a loop has been learned: a copy that it will not need soon
 *     find_victim     otherwise: the least recently used copy that has no obstacle
 *
 * lru.c gives find_victim the copies oldest first, and it takes the first that is_wanted accepts.
 * That runs under the device's lock and the lock of the copy's buffer, so it must not block. The
 * buffer's lock comes before the device's in the order of locks, so here it is only tried.
 * loop_victim.c also calls find_victim, with the watch's lock held too, to learn which copy is the
 * oldest. So a policy that goes by something other than age belongs in victim_choose, written like
 * neighbours_choose. `device->lru` has every candidate; a copy's `block` needs its buffer's lock.
 * Let find_victim run when such a policy finds none, since only it sets copies aside.
 *
 * A copy with an obstacle is set aside, out of the queue, until that may have gone. So a search
 * does not meet the same fixed and held copies again and again, and whoever waits for memory is
 * woken when one comes back.
 */
#include "plugins/flow/async/victim.h"

#include "plugins/flow/async/holds.h"
#include "plugins/flow/async/loop_victim.h"
#include "plugins/flow/async/lru.h"
#include "plugins/flow/async/memory_queue.h"
#include "plugins/flow/async/neighbours.h"

#include <string.h>

/* Saving the copy must not land on host bytes that the CPU is overwriting. */
static bool host_is_overwriting(const struct copy *copy)
{
    struct hold_search writes = holds_conflicting(copy->buffer, &copy->extent, false);
    for (const struct hold *hold; (hold = holds_next(&writes));) {
        const struct box box = hold_box(hold);
        if (hold->started && hold->copy->place == GPUBUF_HOST &&
            box_intersects_set(&box, &hold->copy->stale)) {
            return true;
        }
    }
    return false;
}

enum obstacle victim_obstacle(const struct copy *copy)
{
    assert_locked(&copy->buffer->lock);
    if (copy->fix_count) {
        return OBSTACLE_FIX;
    }
    if (copy->hold_count || host_is_overwriting(copy)) {
        return OBSTACLE_ACTION;
    }
    return copy->transfer_count ? OBSTACLE_TRANSFER : OBSTACLE_NONE;
}

/* One scan of a device's queue, from the oldest copy on. */
struct scan {
    struct device *device;
    uint64_t now;
    struct victim_search *search; /* NULL: choose none, and only set aside */
    bool met_locked_buffer;
};

/* Whether a copy with no obstacle is to be the victim. */
static bool is_wanted(struct scan *scan, const struct copy *copy)
{
    assert_locked(&scan->device->lock);
    assert_locked(&copy->buffer->lock);
    if (!scan->search) {
        return false;
    }
    const bool is_captured = victim_is_kept_by_capture(copy, scan->search);
    scan->search->met_capture = scan->search->met_capture || is_captured;
    return !is_captured;
}

static struct copy *find_victim(struct scan *scan)
{
    struct device *const device = scan->device;
    struct copy *victim = NULL;
    struct copy *taken_out = NULL; /* to go back into the queue */
    mutex_take(&device->lock);
    for (struct copy *oldest; !victim && (oldest = lru_pop_oldest(device));) {
        const bool got_lock = word_lock_try(&oldest->buffer->lock);
        const enum obstacle obstacle = got_lock ? victim_obstacle(oldest) : OBSTACLE_NONE;
        if (obstacle != OBSTACLE_NONE) {
            lru_touch(oldest, scan->now); /* it is in use */
            lru_set_aside(device, oldest, obstacle);
        } else {
            oldest->next_skipped = taken_out;
            taken_out = oldest;
        }
        if (!got_lock) {
            scan->met_locked_buffer = true;
        } else if (obstacle == OBSTACLE_NONE && is_wanted(scan, oldest)) {
            victim = oldest;
        } else {
            word_lock_drop(&oldest->buffer->lock);
        }
    }
    for (; taken_out; taken_out = taken_out->next_skipped) {
        lru_push(device, taken_out);
    }
    mutex_drop(&device->lock);
    return victim;
}

struct copy *victim_least_recent(struct flow *flow, struct context *context, int device,
                                 struct victim_search *search)
{
    return find_victim(
        &(struct scan){&flow->devices[device], lru_tick(flow, context), search, false});
}

struct copy *victim_choose(struct flow *flow, struct context *context, int device,
                           struct victim_search *search)
{
    assert_no_locks_held();
    struct copy *advised = neighbours_choose(&flow->devices[device], search);
    advised = advised ? advised : loop_victim_choose(flow, context, device, search);
    if (advised || context->guesses) { /* a guess (guess.h) spills only what is advised */
        return advised;
    }
    /* No buffer stays locked for long, so this is no more than waiting for a lock. */
    for (unsigned round = 0;; round++) {
        struct scan scan = {&flow->devices[device], lru_tick(flow, context), search, false};
        struct copy *const victim = find_victim(&scan);
        if (victim || !scan.met_locked_buffer) {
            return victim;
        }
        back_off(round);
    }
}

void victim_reconsider(struct flow *flow, struct context *context, struct copy *copy)
{
    struct device *const device = &flow->devices[copy->place];
    const enum obstacle obstacle = victim_obstacle(copy);
    mutex_take(&device->lock);
    lru_set_aside(device, copy, obstacle);
    if (obstacle == OBSTACLE_NONE) {
        lru_push(device, copy);
    }
    memory_changed_locked(device, context);
    mutex_drop(&device->lock);
}

void victim_count_obstacles(struct flow *flow, struct context *context, int device,
                            size_t bytes[OBSTACLES])
{
    struct scan scan = {&flow->devices[device], lru_tick(flow, context), NULL, false};
    (void)find_victim(&scan); /* it misses locked buffers, which does a message little harm */
    mutex_take(&scan.device->lock);
    memcpy(bytes, scan.device->set_aside_bytes, sizeof scan.device->set_aside_bytes);
    mutex_drop(&scan.device->lock);
}
