/* Copies: making and freeing them, and finding a byte in one. */
#ifndef PLUGINS_FLOW_ASYNC_COPIES_H
#define PLUGINS_FLOW_ASYNC_COPIES_H

#include "plugins/flow/async/async.h"

/* Allocates a copy that belongs to no buffer's list yet. Needs no lock, and never spills. */
gpubuf_status copy_allocate(struct flow *flow, struct context *context, struct buffer *buffer,
                            int place, const gpubuf_region *extent, struct copy **out);

/* Likewise for the caller's memory, all of which is current. */
gpubuf_status copy_of_wrapped(struct flow *flow, struct buffer *buffer,
                              const gpubuf_wrapped *wrapped, struct copy **out);

/* Frees the record of a copy, and not its memory. */
void copy_delete(const struct flow *flow, struct copy *copy);

/* Puts an allocated copy in its buffer. If that fails, the copy is freed. */
gpubuf_status copy_add_to_buffer(struct flow *flow, struct context *context, struct copy *copy);

/* Frees a copy, adopted or not, behind its pending work. Blocks for that unless the memory is the
 * strategy's. */
void copy_free(struct flow *flow, uint32_t context_index, struct copy *copy);

/* The host side, allocated if there is none. */
gpubuf_status copy_on_host(struct flow *flow, struct context *context, struct buffer *buffer,
                           struct copy **out);

bool copy_is_fixed(const struct copy *copy);

/* By any task but `except`, which may be NULL. */
bool copy_is_held(const struct copy *copy, const gpubuf_task *except);

/* Whether it contains the region, with rows a constant pitch apart. */
bool copy_serves(const struct copy *copy, const gpubuf_region *region);

/* The pitch of a region in the extent; zero if its rows are not a constant pitch apart. */
size_t copy_pitch(const struct copy *copy, const gpubuf_region *region);

static inline char *copy_address(const struct copy *copy, size_t offset)
{
    const gpubuf_region *const extent = &copy->extent;
    const size_t distance = offset - extent->offset;
    return copy->base + (extent->rows == 1 ? distance
                                           : distance / extent->stride * extent->bytes +
                                                 distance % extent->stride);
}

static inline bool copy_is_whole(const struct copy *copy)
{
    return copy->extent.bytes == copy->buffer->storage->bytes;
}

/* Whether it may be spilled, and so is in its device's order of use. */
static inline bool copy_is_spillable(const struct copy *copy)
{
    return copy->place != GPUBUF_HOST && copy->origin == FROM_STRATEGY && !copy->buffer->shared;
}

/* Whether it takes more room than the window would, and could be spilled once it is not held. */
static inline bool copy_is_oversized(const struct copy *copy, const gpubuf_region *window)
{
    return region_size(&copy->extent) > region_size(window) && copy_is_spillable(copy) &&
           !copy_is_fixed(copy);
}

#endif
