/* Copies: making and freeing them, finding a buffer's, and finding a byte in one. */
#ifndef PLUGINS_FLOW_ASYNC_COPIES_H
#define PLUGINS_FLOW_ASYNC_COPIES_H

#include "plugins/flow/async/async.h"

/*
 * A copy is allocated and freed with no lock held, and is added to its buffer and removed from it
 * under the buffer's lock. Here and elsewhere, `context` is NULL for a call that has none.
 */

/* Takes its memory from the strategy. Never spills. */
gpubuf_status copy_allocate(struct flow *flow, struct context *context, struct buffer *buffer,
                            int place, const gpubuf_region *extent, struct copy **out);

/* The same for any box, in a block that may be longer than that needs. */
gpubuf_status copy_allocate_at_least(struct flow *flow, struct context *context,
                                     struct buffer *buffer, int place, const struct box *extent,
                                     size_t least_bytes, struct copy **out);

/* With no lock held: has the strategy lengthen the block of a whole copy, if it can. */
bool copy_extend_block(struct flow *flow, gpubuf_block *block, size_t bytes,
                       gpubuf_fence_set *pending);

/* Takes pageable host memory from malloc. */
gpubuf_status copy_allocate_pageable(struct flow *flow, struct buffer *buffer,
                                     const gpubuf_region *extent, size_t least_bytes,
                                     struct copy **out);

/* For the caller's memory, all of which is current. */
gpubuf_status copy_of_wrapped(struct flow *flow, struct buffer *buffer,
                              const gpubuf_wrapped *wrapped, struct copy **out);

/* False if malloc fails, which only a device copy needs; the copy must then be freed. */
bool copy_add_to_buffer(struct flow *flow, struct context *context, struct copy *copy);

/* The copy must be freed next. */
void copy_remove_from_buffer(struct flow *flow, struct copy *copy);

/* The same for a buffer that lives on: waits for it still cover the work pending on the copy. */
void copy_remove_keeping_work(struct flow *flow, struct copy *copy);

/* Frees it behind its pending work. Blocks for that, unless the strategy is a pool. */
void copy_free(struct flow *flow, struct context *context, struct copy *copy);

/* Frees each of a list that is linked by `link`. */
void copies_free(struct flow *flow, const struct copy_list *removed);

/* Frees only the record of a copy, and not its memory. */
void copy_delete(const struct flow *flow, struct copy *copy);

/* Call after changing its hold_count, fix_count or transfer_count. */
void copy_users_changed(struct flow *flow, struct context *context, struct copy *copy);

/* Keeps a copy in its buffer while the buffer's lock is dropped to move its bytes. */
void copy_begin_transfer(struct copy *copy);
void copy_end_transfer(struct flow *flow, struct context *context, struct copy *copy);

/* Goes through the whole copies, then the windows. It may outlast the buffer's lock. */
struct copy_search {
    const struct buffer *buffer;
    size_t next_place;
    struct region_search windows;
};

static inline struct copy_search copies_overlapping(const struct buffer *buffer,
                                                    const gpubuf_region *region)
{
    return (struct copy_search){buffer, 0, region_search_of(region, 0, 0)};
}

static inline struct copy *copies_next(struct copy_search *search)
{
    const struct buffer *const buffer = search->buffer;
    assert_locked(&buffer->lock);
    /* A shared copy is listed for every place. */
    while (search->next_place < (buffer->shared ? 1 : buffer->place_count)) {
        struct copy *const whole = buffer->whole[search->next_place++];
        if (whole) {
            return whole;
        }
    }
    struct region_node *const window =
        buffer->windows.root ? region_index_next(&buffer->windows, &search->windows) : NULL;
    return window ? CONTAINER_OF(window, struct copy, among_windows) : NULL;
}

/* Whether it contains the region, with rows a constant pitch apart. */
bool copy_serves(const struct copy *copy, const gpubuf_region *region);

/* Likewise, with planes a constant pitch apart too. */
bool copy_serves_box(const struct copy *copy, const struct box *box);

/* The pitch of a region in the extent; zero if its rows are not a constant pitch apart. */
size_t copy_pitch(const struct copy *copy, const gpubuf_region *region);

/* Exactly the bytes that it has room for. */
static inline struct box copy_box(const struct copy *copy)
{
    return copy->box.planes ? copy->box : box_of(&copy->extent);
}

static inline size_t copy_size(const struct copy *copy)
{
    return copy->box.planes ? box_size(&copy->box) : region_size(&copy->extent);
}

/* How far from `base` a byte of the buffer is. */
static inline size_t copy_position(const struct copy *copy, size_t offset)
{
    const gpubuf_region *plane = &copy->extent;
    size_t distance = offset - plane->offset;
    size_t planes_before = 0;
    if (copy->box.planes) {
        plane = &copy->box.plane;
        planes_before = distance / copy->box.stride * region_size(plane);
        distance %= copy->box.stride;
    }
    return planes_before +
           (plane->rows == 1 ? distance
                             : distance / plane->stride * plane->bytes + distance % plane->stride);
}

static inline char *copy_address(const struct copy *copy, size_t offset)
{
    return copy->base + copy_position(copy, offset);
}

static inline bool copy_is_whole(const struct copy *copy)
{
    return copy->is_whole;
}

/* Whether it is of a kind that may be spilled, and so is in its device's order of use. */
static inline bool copy_is_spillable(const struct copy *copy)
{
    return copy->place != GPUBUF_HOST && copy->origin == FROM_STRATEGY && !copy->buffer->shared;
}

/* Whether it takes more room than the window would, and could be spilled once it is not held. */
static inline bool copy_is_oversized(const struct copy *copy, const struct box *window)
{
    return copy_size(copy) > box_size(window) && copy_is_spillable(copy) && !copy->fix_count;
}

#endif
