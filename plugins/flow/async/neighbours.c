/* A device's copies in order of address, and when that order chooses the victim. */
#include "plugins/flow/async/neighbours.h"

enum {
    /* Fewer victims than this are not small beside the request, and the next is as likely to do. */
    LEAST_SCATTERED_VICTIMS = 4,
    /* Rounding alone may leave a request short, so it first gets this part more than it needs. */
    MARGIN_PART = 4
};

void neighbours_note_spilled(struct spill_progress *progress, const struct copy *spilled)
{
    progress->bytes += spilled->block.bytes;
    progress->victims++;
    progress->last_end = (uintptr_t)spilled->block.pointer + spilled->block.bytes;
}

void neighbours_add(struct device *device, struct copy *copy)
{
    assert_locked(&device->lock);
    if (device->orders_by_address && !copy->is_ordered_by_address) {
        const uintptr_t start = (uintptr_t)copy->block.pointer;
        const gpubuf_region block = region_between(start, start + copy->block.bytes);
        region_index_add(&device->by_address, &copy->among_addresses, 0, &block);
        copy->is_ordered_by_address = true;
    }
}

void neighbours_remove(struct device *device, struct copy *copy)
{
    assert_locked(&device->lock);
    if (copy->is_ordered_by_address) {
        region_index_remove(&device->by_address, &copy->among_addresses);
        copy->is_ordered_by_address = false;
    }
}

void neighbours_set_block(struct device *device, struct copy *copy, const gpubuf_block *block)
{
    assert_locked(&copy->buffer->lock);
    mutex_take(&device->lock);
    neighbours_remove(device, copy);
    copy->block = *block;
    neighbours_add(device, copy);
    mutex_drop(&device->lock);
}

/* Most programs never need the order, so it is not kept until then. */
static void start_ordering(struct device *device)
{
    if (!device->orders_by_address) {
        device->orders_by_address = true;
        for (size_t i = 0; i < device->lru_count; i++) {
            neighbours_add(device, device->lru[i]);
        }
    }
}

static bool is_scattered(const struct spill_progress *progress)
{
    return progress && progress->victims >= LEAST_SCATTERED_VICTIMS &&
           progress->bytes >= progress->wanted + progress->wanted / MARGIN_PART;
}

struct copy *neighbours_choose(struct device *device, const struct victim_search *search)
{
    const struct spill_progress *const progress = search->progress;
    if (!is_scattered(progress)) {
        return NULL;
    }
    const gpubuf_region above =
        region_between(progress->last_end, progress->last_end + progress->wanted);
    struct region_search nearest = region_search_of(&above, 0, 0);
    mutex_take(&device->lock);
    start_ordering(device);
    struct region_node *const node = region_index_next(&device->by_address, &nearest);
    struct copy *next = node && node->region.bytes < progress->wanted
                            ? CONTAINER_OF(node, struct copy, among_addresses)
                            : NULL;
    next = next && word_lock_try(&next->buffer->lock) ? next : NULL;
    mutex_drop(&device->lock);
    if (next &&
        (victim_obstacle(next) != OBSTACLE_NONE || victim_is_kept_by_capture(next, search))) {
        word_lock_drop(&next->buffer->lock);
        return NULL;
    }
    return next;
}
