/*
 * Which copy is spilled when a device is full: the least recently used one that no open action
 * holds and that is not fixed.
 *
 * lru.c keeps the order of use, and offers the copies oldest first to accept(). That runs under
 * the device's lru_lock and the lock of the copy's buffer, so it must not block.
 */
#include "plugins/flow/async/victim.h"

#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/holds.h"
#include "plugins/flow/async/lru.h"

/* A write-back must not land on host bytes that the CPU is overwriting. */
static bool host_is_overwriting(const struct copy *copy)
{
    for (const struct hold *hold = copy->buffer->holds; hold; hold = hold->next) {
        if (hold->started && hold_writes(hold) && hold->copy->place == GPUBUF_HOST &&
            region_overlaps(&hold->region, &copy->extent) &&
            ranges_intersect(&hold->copy->stale, &hold->region)) {
            return true;
        }
    }
    return false;
}

bool victim_may_go(const struct copy *copy)
{
    assert_locked(&copy->buffer->lock);
    return !copy_is_fixed(copy) && !copy_is_held(copy, NULL) && !host_is_overwriting(copy);
}

static bool count_obstacle(void *user, const struct copy *copy)
{
    struct shortage *const shortage = user;
    if (copy_is_fixed(copy)) {
        shortage->fixed_bytes += copy->block.bytes;
    } else if (copy_is_held(copy, shortage->task) || host_is_overwriting(copy)) {
        shortage->held_bytes += copy->block.bytes;
    }
    return false;
}

static bool accept(void *user, const struct copy *copy)
{
    struct shortage *const shortage = user;
    if (!victim_may_go(copy)) {
        return count_obstacle(shortage, copy);
    }
    const bool captured = copy->captured_at >= shortage->search;
    shortage->captured_bytes += captured ? copy->block.bytes : 0;
    return !captured;
}

struct copy *victim_choose(struct flow *flow, struct context *context, int device,
                           struct shortage *shortage, bool *contended)
{
    return lru_choose(&flow->devices[device], lru_tick(flow, context), accept, shortage, contended);
}

void victim_count_obstacles(struct device *device, struct shortage *shortage)
{
    bool contended = false; /* the figures then fall short, which does a message little harm */
    (void)lru_choose(device, 0, count_obstacle, shortage, &contended);
}
