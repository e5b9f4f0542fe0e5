/* Trying a whole copy in place of windows, and how often. */
#include "plugins/flow/async/whole_again.h"

#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/headroom.h"
#include "plugins/flow/async/holds.h"
#include "plugins/flow/async/merge.h"
#include "plugins/flow/async/room.h"
#include "plugins/flow/async/unlocking.h"

enum {
    /* A try that fails may ask the driver, which this many actions make up for. */
    USES_BETWEEN_TRIES = 16,
    /* A buffer that keeps going back to windows waits twice as long each time, this often. */
    MOST_DOUBLINGS = 10,
    /* Windows with halos take a little more than the whole, but can be spilled one by one. */
    TOLERATED_OVERLAP_PART = 4
};

void whole_again_note_added(struct flow *flow, const struct copy *copy)
{
    struct device_windows *const windows = &copy->buffer->device_windows[copy->place];
    assert_locked(&copy->buffer->lock);
    if (copy_is_whole(copy)) {
        windows->are_preferred = false;
        return;
    }
    windows->bytes += copy_size(copy);
    if (!windows->are_preferred) {
        windows->are_preferred = true;
        windows->uses_until_try = windows->returns ? USES_BETWEEN_TRIES << windows->returns : 0;
        windows->returns += windows->returns < MOST_DOUBLINGS;
        flow->devices[copy->place].has_had_windows = true;
    }
}

void whole_again_note_removed(const struct copy *window)
{
    assert_locked(&window->buffer->lock);
    window->buffer->device_windows[window->place].bytes -= copy_size(window);
}

void whole_again_note_resized(const struct flow *flow, struct buffer *buffer)
{
    assert_locked(&buffer->lock);
    for (int device = 0; device < flow->info.device_count; device++) {
        struct device_windows *const windows = &buffer->device_windows[device];
        windows->are_preferred = windows->are_preferred && windows->bytes;
    }
}

bool whole_again_is_smaller(const struct buffer *buffer, int device, size_t bytes)
{
    const size_t whole = buffer->storage->bytes;
    const size_t in_windows = buffer->device_windows[device].bytes + bytes;
    return !buffer->fix_count && in_windows > whole &&
           in_windows - whole > whole / TOLERATED_OVERLAP_PART;
}

/* NULL if it does not fit. */
static struct copy *make_whole_unlocking(struct flow *flow, struct context *context,
                                         struct buffer *buffer)
{
    const int device = context->lane->place;
    const gpubuf_region all = all_of(buffer);
    struct copy *made = NULL;
    buffer_drop_lock(buffer);
    if (flow->devices[device].resident + all.bytes <= room_for_copies(flow, device)) {
        headroom_before_allocating(flow, device, all.bytes);
        (void)copy_allocate(flow, context, buffer, device, &all, &made);
    }
    buffer_retake_lock(buffer);
    if (made && (buffer->whole[place_index(device)] || !copy_add_to_buffer(flow, context, made))) {
        buffer_drop_lock(buffer);
        copy_free(flow, context, made);
        buffer_retake_lock(buffer);
    }
    return buffer->whole[place_index(device)];
}

static void try_on_buffer_unlocking(struct flow *flow, struct context *context,
                                    struct buffer *buffer, bool may_fit)
{
    const int device = context->lane->place;
    struct device_windows *const windows = &buffer->device_windows[device];
    struct copy *whole = buffer->whole[place_index(device)];
    if (windows->uses_until_try) {
        windows->uses_until_try--;
        return;
    }
    if (whole ? !windows->bytes : !windows->are_preferred || !may_fit) {
        return;
    }
    windows->uses_until_try = USES_BETWEEN_TRIES;
    whole = whole ? whole : make_whole_unlocking(flow, context, buffer);
    if (whole) {
        windows->are_preferred = false;
        merge_windows_unlocking(flow, context, whole);
        /* The next try looks at each window that is left. */
        windows->uses_until_try = (uint32_t)min_size(buffer->copy_count, UINT32_MAX);
    }
}

void whole_again_try(struct flow *flow, const gpubuf_task *task)
{
    const int place = task->lane->place;
    if (place == GPUBUF_HOST || (task->flags & GPUBUF_TASK_CAPTURED)) {
        return;
    }
    const struct device *const device = &flow->devices[place];
    if (!device->has_had_windows || device->waiter_count) {
        return;
    }
    size_t room = device->capacity; /* that the task's buffers would leave, if all were whole */
    for (struct hold *first = holds_first_on_buffer(holds_of(flow, task)); first;
         first = holds_first_on_buffer(first->sibling)) {
        if (__builtin_sub_overflow(room, first->buffer->storage->bytes, &room)) {
            return;
        }
    }
    for (struct hold *first = holds_first_on_buffer(holds_of(flow, task)); first;
         first = holds_first_on_buffer(first->sibling)) {
        struct buffer *const buffer = first->buffer;
        const bool may_fit = device->resident <= device->capacity - buffer->storage->bytes;
        word_lock_take(&buffer->lock);
        try_on_buffer_unlocking(flow, context_of(flow, task), buffer, may_fit);
        word_lock_drop(&buffer->lock);
    }
}
