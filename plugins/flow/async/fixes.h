/* Raw addresses, whose uses the flow cannot see and so must assume. */
#ifndef PLUGINS_FLOW_ASYNC_FIXES_H
#define PLUGINS_FLOW_ASYNC_FIXES_H

#include "plugins/flow/async/transfer.h"

/* The operations of gpubuf_flow. */
gpubuf_status async_fix(void *self, gpubuf_task *task, gpubuf_mode mode, void **token);
void async_unfix(void *self, gpubuf_storage *storage, void *token);

/* Before a hold is served: counts every address that is out elsewhere as used just now. */
gpubuf_status fixes_assume_used(struct flow *flow, const struct hold *hold);

/* Before the host waits for a region: counts its addresses on streams as used just now. */
void fixes_mark_streams(const struct flow *flow, struct buffer *buffer, const gpubuf_region *region,
                        const gpubuf_timeline *except);

/* Whether the hold's context has a writable address of the hold's bytes. */
bool fixes_let_stream_write(const struct hold *hold);

/* After a write: brings it to other copies' writable addresses, unless another write is open. */
gpubuf_status fixes_write_through(struct requester *requester, const struct hold *hold);

/* Publishes the last writes of undone fixes, and frees them. False if malloc fails. */
bool fixes_retire(struct buffer *buffer);

#endif
