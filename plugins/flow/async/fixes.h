/*
 * Raw addresses. The flow cannot see their uses, so whenever the same bytes are used from
 * elsewhere, it assumes that each address has just been used as its mode allows.
 */
#ifndef PLUGINS_FLOW_ASYNC_FIXES_H
#define PLUGINS_FLOW_ASYNC_FIXES_H

#include "plugins/flow/async/transfer.h"

/* The operations of gpubuf_flow. */
gpubuf_status async_fix(void *self, gpubuf_task *task, gpubuf_mode mode, void **token);
void async_unfix(void *self, gpubuf_storage *storage, void *token);

/* Whether a writable address of the hold's bytes is out in another copy. */
bool fixes_write_elsewhere(const struct hold *hold);

/* Whether a writable address of any of the region is out in that copy. */
bool fixes_write_in(const struct copy *copy, const gpubuf_region *region);

/* These two are for a hold that has no copy yet. */
bool fixes_write_at_other_place(const struct hold *hold);
bool fixes_conflict_on_a_stream(const struct hold *hold);

/* Before a hold starts: counts every address that is out elsewhere as used just now. */
gpubuf_status fixes_assume_used(struct flow *flow, const struct hold *hold);

/* Before the host waits to read or write a region: counts its addresses as used just now. */
void fixes_mark_streams(const struct flow *flow, struct buffer *buffer, const gpubuf_region *region,
                        bool writes);

/* Whether the hold's own stream has a writable address of the hold's bytes. */
bool fixes_let_stream_write(const struct hold *hold);

/* Whether the hold's stream has an address of just the hold's bytes in that copy. */
bool fixes_have_given(const struct hold *hold, const struct copy *copy);

/*
 * After a write: brings it to other copies' writable addresses, and to all those of its own stream,
 * unless another write is open.
 */
gpubuf_status fixes_write_through_unlocking(struct requester *requester, const struct hold *hold);

/* Publishes the last writes of undone fixes, and frees them. False if malloc fails. */
bool fixes_publish_undone(struct flow *flow, struct buffer *buffer);

#endif
