/*
 * Copies on the host. Page-locking is slow and its memory is scarce, so a small part of a large
 * buffer gets only a window, and a copy whose bytes have all gone stale is given back when its
 * memory is wanted.
 */
#ifndef PLUGINS_FLOW_ASYNC_HOST_COPIES_H
#define PLUGINS_FLOW_ASYNC_HOST_COPIES_H

#include "plugins/flow/async/async.h"

/* A host copy that serves the region, or NULL. */
struct copy *host_copy_find(const struct buffer *buffer, const gpubuf_region *region);

/* The whole host side if there is one; or else a new copy, of the region or of more. */
gpubuf_status host_copy_make_unlocking(struct flow *flow, struct context *context,
                                       struct buffer *buffer, const gpubuf_region *region,
                                       struct copy **out);

/* For any copy that is new, or some of whose bytes have gone stale. */
void host_copy_may_be_stale(struct flow *flow, struct copy *copy);

/* For a host copy that is leaving its buffer. */
void host_copy_forget(struct flow *flow, struct copy *copy);

/* Frees up to `most` page-locked copies that hold nothing current. Whether there was any. */
bool host_copies_free_stale(struct flow *flow, struct context *context, size_t most);

#endif
