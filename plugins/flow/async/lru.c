/* The priority queue that orders a device's copies by use. */
#include "plugins/flow/async/lru.h"

#include "plugins/flow/async/memory_queue.h"
#include "plugins/flow/async/neighbours.h"

#include <stdlib.h>

/* More uses than a context is likely to count between two allocations. */
#define EPOCH_STEP (UINT64_C(1) << 20)

enum {
    FIRST_CAPACITY = 64
};

static void put(struct device *device, size_t index, struct copy *copy)
{
    device->lru[index] = copy;
    copy->lru_index = index;
}

/* Puts the copy in the hole at `index`, or wherever its key belongs. */
static void sift(struct device *device, size_t index, struct copy *copy)
{
    assert_locked(&device->lock);
    struct copy *const *const queue = device->lru;
    while (index > 0 && queue[(index - 1) / 2]->lru_key > copy->lru_key) {
        put(device, index, queue[(index - 1) / 2]);
        index = (index - 1) / 2;
    }
    for (size_t child; (child = 2 * index + 1) < device->lru_count; index = child) {
        if (child + 1 < device->lru_count && queue[child + 1]->lru_key < queue[child]->lru_key) {
            child++;
        }
        if (queue[child]->lru_key >= copy->lru_key) {
            break;
        }
        put(device, index, queue[child]);
    }
    put(device, index, copy);
}

static void take_out(struct device *device, const struct copy *copy)
{
    assert(device->lru[copy->lru_index] == copy);
    struct copy *const last = device->lru[--device->lru_count];
    if (last != copy) {
        sift(device, copy->lru_index, last);
    }
}

void lru_push(struct device *device, struct copy *copy)
{
    assert(device->lru_count < device->spillable_count);
    copy->lru_key = atomic_load_explicit(&copy->last_use, memory_order_relaxed);
    sift(device, device->lru_count++, copy);
    neighbours_add(device, copy);
}

struct copy *lru_pop_oldest(struct device *device)
{
    assert_locked(&device->lock);
    /* Other threads go on using copies, so putting the queue in order must have an end. */
    for (size_t corrections = device->lru_count; corrections; corrections--) {
        struct copy *const first = device->lru[0];
        const uint64_t last_use = atomic_load_explicit(&first->last_use, memory_order_relaxed);
        if (last_use <= first->lru_key) {
            break;
        }
        first->lru_key = last_use;
        sift(device, 0, first);
    }
    struct copy *const oldest = device->lru_count ? device->lru[0] : NULL;
    if (oldest) {
        take_out(device, oldest);
    }
    return oldest;
}

void lru_set_aside(struct device *device, struct copy *copy, enum obstacle obstacle)
{
    struct buffer *const buffer = copy->buffer;
    assert_locked(&device->lock);
    if (copy->set_aside_for != OBSTACLE_NONE) {
        device->set_aside_bytes[copy->set_aside_for] -= copy->block.bytes;
        buffer->set_aside_count--;
    }
    if (copy->set_aside_for == OBSTACLE_ACTION) {
        LIST_REMOVE(copy, among_kept);
    }
    copy->set_aside_for = obstacle;
    if (obstacle == OBSTACLE_ACTION) {
        LIST_INSERT_HEAD(&device->kept_by_actions, copy, among_kept);
    }
    if (obstacle != OBSTACLE_NONE) {
        device->set_aside_bytes[obstacle] += copy->block.bytes;
        buffer->set_aside_count++;
        buffer->kept_others_waiting = true;
    }
    choose_path(buffer);
}

static bool reserve_one_more(struct device *device)
{
    if (device->spillable_count < device->lru_capacity) {
        return true;
    }
    const size_t capacity = max_size(2 * device->lru_capacity, FIRST_CAPACITY);
    struct copy **const queue = realloc(device->lru, capacity * sizeof(struct copy *));
    if (queue) {
        device->lru = queue;
        device->lru_capacity = capacity;
    }
    return queue != NULL;
}

bool lru_add(struct flow *flow, struct context *context, struct copy *copy)
{
    struct device *const device = &flow->devices[copy->place];
    mutex_take(&device->lock);
    const bool has_room = reserve_one_more(device);
    if (has_room) {
        atomic_store_explicit(&flow->epoch, lru_tick(flow, context) + EPOCH_STEP,
                              memory_order_relaxed);
        lru_touch(copy, lru_tick(flow, context));
        device->spillable_count++;
        lru_push(device, copy);
        memory_work_end_locked(device, context);
    }
    mutex_drop(&device->lock);
    return has_room;
}

void lru_remove(struct flow *flow, struct copy *copy)
{
    struct device *const device = &flow->devices[copy->place];
    mutex_take(&device->lock);
    if (copy->set_aside_for == OBSTACLE_NONE) {
        take_out(device, copy);
    } else {
        lru_set_aside(device, copy, OBSTACLE_NONE);
    }
    neighbours_remove(device, copy);
    device->spillable_count--;
    mutex_drop(&device->lock);
}
