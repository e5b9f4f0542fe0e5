/* Choosing among a buffer's copies. */
#include "plugins/flow/async/windows.h"

#include "plugins/flow/async/copies.h"

/* Whether a copy of just `window` would give the region a constant pitch. */
static bool window_serves(const gpubuf_region *window, const gpubuf_region *region)
{
    return copy_serves(&(struct copy){.extent = *window}, region);
}

static bool in_group(const struct hold *hold, const gpubuf_task *task, const gpubuf_region *window)
{
    return hold->task == task && region_equals(&hold->window, window);
}

static void merge(struct buffer *buffer, const gpubuf_task *task, gpubuf_region a, gpubuf_region b)
{
    gpubuf_region both = region_around(&a, &b, buffer->storage->bytes);
    for (const struct hold *hold = buffer->holds; hold; hold = hold->next) {
        if ((in_group(hold, task, &a) || in_group(hold, task, &b)) &&
            !window_serves(&both, &hold->region)) {
            both = region_span_of_both(&a, &b);
        }
    }
    for (struct hold *hold = buffer->holds; hold; hold = hold->next) {
        if (in_group(hold, task, &a) || in_group(hold, task, &b)) {
            hold->window = both;
        }
    }
}

void windows_group(struct buffer *buffer, const gpubuf_task *task)
{
    assert_locked(&buffer->lock);
    for (struct hold *hold = buffer->holds; hold; hold = hold->next) {
        if (hold->task == task) {
            hold->window = hold->region;
        }
    }
    for (const struct hold *a = buffer->holds; a; a = a->next) {
        for (const struct hold *b = a->task == task ? a->next : NULL; b; b = b->next) {
            if (b->task == task && region_overlaps(&a->region, &b->region) &&
                !region_equals(&a->window, &b->window)) {
                merge(buffer, task, a->window, b->window);
            }
        }
    }
}

static bool serves_group(const struct copy *copy, const gpubuf_task *task,
                         const gpubuf_region *window)
{
    if (!region_spans_overlap(&copy->extent, window)) {
        return false;
    }
    for (const struct hold *hold = copy->buffer->holds; hold; hold = hold->next) {
        if (in_group(hold, task, window) && !copy_serves(copy, &hold->region)) {
            return false;
        }
    }
    return true;
}

/* Higher is better. A fixed copy comes first, so that its address is the one that actions get. */
static int preference(const struct copy *copy, const gpubuf_task *task, const gpubuf_region *window)
{
    for (const struct hold *hold = copy->buffer->holds; hold; hold = hold->next) {
        if (in_group(hold, task, window) && hold->copy == copy) {
            return 4;
        }
    }
    return copy_is_fixed(copy) ? 3 : copy_is_whole(copy) ? 2 : 1;
}

struct copy *windows_find(const struct buffer *buffer, const gpubuf_task *task, int place,
                          const gpubuf_region *window, bool tight)
{
    assert_locked(&buffer->lock);
    struct copy *best = NULL;
    int best_preference = 0;
    for (struct copy *copy = buffer->copies; copy; copy = copy->next) {
        if (copy->place != place || !serves_group(copy, task, window) ||
            (tight && copy_is_oversized(copy, window) && !copy_is_held(copy, NULL))) {
            continue;
        }
        const int copy_preference = preference(copy, task, window);
        if (copy_preference > best_preference) {
            best = copy;
            best_preference = copy_preference;
        }
    }
    return best;
}

void windows_assign(struct buffer *buffer, const gpubuf_task *task, const gpubuf_region *window,
                    struct copy *copy)
{
    assert_locked(&buffer->lock);
    for (struct hold *hold = buffer->holds; hold; hold = hold->next) {
        if (hold->task == task && !hold->copy && (!window || in_group(hold, task, window))) {
            hold->copy = copy;
        }
    }
}

bool windows_split_alias(const struct buffer *buffer, const gpubuf_task *task)
{
    assert_locked(&buffer->lock);
    for (const struct hold *a = buffer->holds; a; a = a->next) {
        for (const struct hold *b = a->task == task && a->nested ? buffer->holds : NULL; b;
             b = b->next) {
            if (b->task == task && a->copy != b->copy && ((a->mode | b->mode) & GPUBUF_WRITE) &&
                region_overlaps(&a->region, &b->region)) {
                return true;
            }
        }
    }
    return false;
}
