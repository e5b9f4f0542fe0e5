/* The policy for memory that a growing buffer has not yet asked for. */
#include "plugins/flow/async/spare.h"

#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/holds.h"
#include "plugins/flow/async/room.h"
#include "plugins/flow/async/spill.h"
#include "plugins/flow/async/victim.h"

enum {
    /* Half again, as most vectors do: each byte then moves twice on average. */
    MOST_SPARE_DIVISOR = 2,
    /* On a full device this share is worth a spill, or every small step would move it all. */
    LEAST_SPARE_DIVISOR = 16,
    /* Spare that is refused is halved down to this share, and then done without. */
    LAST_TRIED_DIVISOR = 64,
    /* Well past the most spare, so that a size which goes up and down does not move each time. */
    EXCESS_FACTOR = 4,
    /* Less than this is not worth a transfer to give back. */
    LEAST_EXCESS_BYTES = 64 << 10
};

static size_t less(size_t bytes, size_t taken)
{
    return bytes - min_size(bytes, taken);
}

size_t spare_at_most(size_t bytes)
{
    return max_size(bytes / MOST_SPARE_DIVISOR, GPUBUF_ALIGNMENT);
}

size_t spare_free_bytes(struct flow *flow, int device)
{
    return less(room_for_copies(flow, device), flow->devices[device].resident);
}

size_t spare_for_action(struct flow *flow, int device, size_t bytes, size_t task_bytes,
                        bool is_full)
{
    const size_t room = room_for_copies(flow, device);
    const size_t possible = less(room, task_bytes) / 2;
    const size_t free_share = less(less(room, flow->devices[device].resident), bytes) / 2;
    const size_t wanted = max_size(is_full ? 0 : free_share, bytes / LEAST_SPARE_DIVISOR);
    return min_size(min_size(wanted, possible), spare_at_most(bytes));
}

bool spare_is_excessive(const struct copy *copy)
{
    assert(copy_is_whole(copy));
    return copy->block.bytes / EXCESS_FACTOR > copy->extent.bytes &&
           copy->block.bytes - copy->extent.bytes >= LEAST_EXCESS_BYTES;
}

gpubuf_status spare_allocate(struct flow *flow, struct context *context, struct buffer *buffer,
                             int place, size_t bytes, size_t spare, struct copy **out)
{
    const struct box all = box_of_all(buffer);
    for (;; spare = spare > bytes / LAST_TRIED_DIVISOR + GPUBUF_ALIGNMENT ? spare / 2 : 0) {
        const gpubuf_status status =
            copy_allocate_at_least(flow, context, buffer, place, &all, bytes + spare, out);
        if (status != GPUBUF_ERROR_OUT_OF_MEMORY || !spare) {
            return status;
        }
    }
}

gpubuf_status spare_give_back(struct flow *flow, const gpubuf_task *task, bool *all)
{
    gpubuf_status status = GPUBUF_OK;
    *all = true;
    for (struct hold *first = holds_first_on_buffer(holds_of(flow, task));
         first && status == GPUBUF_OK; first = holds_first_on_buffer(first->sibling)) {
        struct buffer *const buffer = first->buffer;
        word_lock_take(&buffer->lock);
        struct copy *const copy = buffer->whole[place_index(task->lane->place)];
        if (copy && buffer->was_resized && copy_is_spillable(copy) && !copy->fix_count &&
            copy->block.bytes > copy->extent.bytes) {
            if (victim_obstacle(copy) == OBSTACLE_NONE) {
                status = spill_copy_unlocking(flow, context_of(flow, task), copy);
            } else {
                *all = *all && first->nested;
            }
        }
        word_lock_drop(&buffer->lock);
    }
    return status;
}
