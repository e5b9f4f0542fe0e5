/* Freeing blocks whose streams may be dead: holding them back, and getting them back. */
#ifndef INTEROP_HOOKS_HELD_BACK_H
#define INTEROP_HOOKS_HELD_BACK_H

#include "interop/hooks/state.h"

/* Frees a block that is out of the table, now or once that is safe. It cannot fail. */
void free_or_hold_back(struct block *freed);

/* For a block that gpubuf has taken back, or never gave. */
void block_destroy(struct block *gone);

/* What awaited the stream now awaits its device. The caller holds hooks.lock. */
void await_device_instead(struct stream *stream);

/*
 * A block of just that size that the stream alone has used and freed; its kernels run in order, so
 * it can have that again with no event. Otherwise NULL, and if much awaits the stream it is freed.
 * The stream must be alive.
 */
struct block *reuse_held_back(struct stream *stream, size_t bytes);

/* Frees all that awaits the stream, which must be alive. */
void free_what_awaits(struct stream *stream);

/* Waits for the device and frees what is held back on it. No driver call if there is none. */
gpubuf_status reclaim(int device);

/* Whether so much awaits the device that a request of `bytes` should reclaim it first. */
bool much_awaits_device(int device, size_t bytes);

/* The bytes of the device's blocks that are freed but held back. */
size_t held_back_bytes(int device);

#endif
