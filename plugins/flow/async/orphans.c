/* Waking those who wait for an action whose thread has ended, and counting what it holds. */
#include "plugins/flow/async/orphans.h"

#include "plugins/flow/async/holds.h"
#include "plugins/flow/async/memory_queue.h"

bool hold_is_orphaned(const struct flow *flow, const struct hold *hold)
{
    assert_locked(&hold->buffer->lock);
    return flow->orphanings && flow->services->lane_is_orphaned(hold->task->lane);
}

void hold_sleeper_add(struct flow *flow, struct hold_sleeper *self, struct hold *blocker,
                      uint64_t orphanings)
{
    assert_locked(&blocker->buffer->lock);
    self->buffer = blocker->buffer;
    sleeper_add(&blocker->sleepers, &self->sleeper);
    mutex_take(&flow->hold_sleepers_lock);
    LIST_INSERT_HEAD(&flow->hold_sleepers, self, link);
    mutex_drop(&flow->hold_sleepers_lock);
    if (flow->orphanings != orphanings) { /* async_lane_orphaned may have passed it by */
        sleeper_interrupt(&self->sleeper);
    }
}

void hold_sleeper_sleep(struct flow *flow, struct hold_sleeper *self)
{
    sleeper_wait(&self->sleeper);
    mutex_take(&flow->hold_sleepers_lock);
    LIST_REMOVE(self, link);
    mutex_drop(&flow->hold_sleepers_lock);
    word_lock_take(&self->buffer->lock);
    sleeper_withdraw(&self->sleeper);
    word_lock_drop(&self->buffer->lock);
}

/* By holding the copy, or the host bytes that it would be saved to. */
static bool orphan_keeps(const struct flow *flow, const struct copy *copy)
{
    struct hold_search search = holds_conflicting(copy->buffer, &copy->extent, true);
    for (const struct hold *hold; (hold = holds_next(&search));) {
        const bool writes_host = hold_writes(hold) && hold->task->lane->place == GPUBUF_HOST;
        if ((hold->copy == copy || writes_host) && hold_is_orphaned(flow, hold)) {
            return true;
        }
    }
    return false;
}

/* False if a buffer was locked, which may only be tried under the device's lock. */
static bool add_up_held(const struct flow *flow, const struct device *device, size_t *out)
{
    assert_locked(&device->lock);
    *out = 0;
    for (const struct copy *copy = LIST_FIRST(&device->kept_by_actions); copy;
         copy = LIST_NEXT(copy, among_kept)) {
        if (!word_lock_try(&copy->buffer->lock)) {
            return false;
        }
        *out += orphan_keeps(flow, copy) ? copy->block.bytes : 0;
        word_lock_drop(&copy->buffer->lock);
    }
    return true;
}

size_t orphans_bytes_held(const struct flow *flow, struct device *device)
{
    size_t bytes = 0;
    for (unsigned round = 0; flow->orphanings; round++) {
        mutex_take(&device->lock);
        const bool is_complete = add_up_held(flow, device, &bytes);
        mutex_drop(&device->lock);
        if (is_complete) {
            break;
        }
        back_off(round); /* no buffer stays locked for long */
    }
    return bytes;
}

void async_lane_orphaned(void *self)
{
    struct flow *const flow = self;
    flow->orphanings++;
    mutex_take(&flow->hold_sleepers_lock);
    for (struct hold_sleeper *each = LIST_FIRST(&flow->hold_sleepers); each;
         each = LIST_NEXT(each, link)) {
        sleeper_interrupt(&each->sleeper);
    }
    mutex_drop(&flow->hold_sleepers_lock);
    for (int device = 0; device < flow->info.device_count; device++) {
        memory_changed(&flow->devices[device]);
    }
}
