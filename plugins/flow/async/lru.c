/* The priority queue that orders a device's copies by use. */
#include "plugins/flow/async/lru.h"

#include <stdlib.h>

/* More uses than a context is likely to count between two allocations. */
#define EPOCH_STEP (UINT64_C(1) << 20)

static void put(struct device *device, size_t index, struct copy *copy)
{
    device->lru[index] = copy;
    copy->lru_index = index;
}

/* Puts the copy in the hole at `index`, or wherever its key belongs. */
static void sift(struct device *device, size_t index, struct copy *copy)
{
    struct copy *const *const queue = device->lru;
    while (index > 0 && queue[(index - 1) / 2]->lru_key > copy->lru_key) {
        put(device, index, queue[(index - 1) / 2]);
        index = (index - 1) / 2;
    }
    for (size_t child; (child = 2 * index + 1) < device->lru_count; index = child) {
        child += child + 1 < device->lru_count && queue[child + 1]->lru_key < queue[child]->lru_key;
        if (queue[child]->lru_key >= copy->lru_key) {
            break;
        }
        put(device, index, queue[child]);
    }
    put(device, index, copy);
}

static void take_out(struct device *device, const struct copy *copy)
{
    struct copy *const last = device->lru[--device->lru_count];
    if (last != copy) {
        sift(device, copy->lru_index, last);
    }
}

static bool make_room(struct device *device)
{
    if (device->lru_count < device->lru_capacity) {
        return true;
    }
    const size_t capacity = 2 * device->lru_capacity + 64;
    struct copy **const queue = realloc(device->lru, capacity * sizeof(struct copy *));
    if (queue) {
        device->lru = queue;
        device->lru_capacity = capacity;
    }
    return queue != NULL;
}

bool lru_insert(struct flow *flow, struct context *context, struct copy *copy)
{
    struct device *const device = &flow->devices[copy->place];
    mutex_take(&device->lru_lock);
    const bool has_room = make_room(device);
    if (has_room) {
        atomic_store_explicit(&flow->epoch, lru_tick(flow, context) + EPOCH_STEP,
                              memory_order_relaxed);
        copy->lru_key = lru_tick(flow, context);
        lru_touch(copy, copy->lru_key);
        sift(device, device->lru_count++, copy);
        device->in_transit--;
    }
    mutex_drop(&device->lru_lock);
    return has_room;
}

void lru_remove(struct flow *flow, struct copy *copy)
{
    struct device *const device = &flow->devices[copy->place];
    mutex_take(&device->lru_lock);
    if (copy->lru_index != IN_TRANSIT) {
        device->in_transit++;
        if (copy->lru_index != NOT_IN_LRU) {
            take_out(device, copy);
        }
    }
    mutex_drop(&device->lru_lock);
}

struct copy *lru_choose(struct device *device, uint64_t now, lru_filter *accepts, void *user,
                        bool *contended)
{
    struct copy *chosen = NULL;
    struct copy *passed_over = NULL;
    mutex_take(&device->lru_lock);
    /* Other threads go on using copies, so putting the queue right must have an end. */
    for (size_t corrections = device->lru_count; !chosen && device->lru_count;) {
        struct copy *const oldest = device->lru[0];
        const uint64_t last_use = atomic_load_explicit(&oldest->last_use, memory_order_relaxed);
        if (last_use > oldest->lru_key && corrections) {
            corrections--;
            oldest->lru_key = last_use;
            sift(device, 0, oldest);
            continue;
        }
        if (!word_lock_try(&oldest->buffer->lock)) {
            *contended = true;
        } else if (accepts(user, oldest)) {
            chosen = oldest;
            continue;
        } else {
            word_lock_drop(&oldest->buffer->lock);
            oldest->lru_key = now > oldest->lru_key ? now : oldest->lru_key; /* it is in use */
        }
        take_out(device, oldest);
        oldest->next_passed_over = passed_over;
        passed_over = oldest;
    }
    for (; passed_over; passed_over = passed_over->next_passed_over) {
        sift(device, device->lru_count++, passed_over);
    }
    mutex_drop(&device->lru_lock);
    return chosen;
}
