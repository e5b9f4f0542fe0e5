/* The streams that the hooks have seen, and the contexts that they borrow them with. */
#ifndef INTEROP_HOOKS_STREAMS_H
#define INTEROP_HOOKS_STREAMS_H

#include "interop/hooks/state.h"

/* For a stream that was capturing, and so could not be asked for its id. No stream has this one. */
#define UNKNOWN_STREAM_ID UINT64_MAX

static FAST_PATH size_t stream_bucket(int device, gpubuf_stream handle)
{
    return hash_of((uintptr_t)handle + (unsigned)device) >> (64 - STREAM_BUCKET_BITS);
}

/* NULL if it is not known to last, or has not been seen. */
static FAST_PATH struct stream *stream_if_lasting(int device, gpubuf_stream handle)
{
    struct stream *stream = atomic_load_explicit(
        &hooks.lasting_streams[stream_bucket(device, handle)], memory_order_acquire);
    while (stream && UNLIKELY(stream->handle != handle || stream->device != device)) {
        stream = stream->next;
    }
    return stream;
}

/* Makes no driver call. `flags` are the caller's promises. */
gpubuf_status stream_find(int device, gpubuf_stream handle, uint32_t flags, struct stream **out);

/*
 * Asks which stream has the handle now; it must be alive. What awaited an earlier one with that
 * handle then awaits the device. GPUBUF_ERROR_CAPTURING if it captures, unless it lasts.
 */
gpubuf_status stream_identify(struct stream *stream, struct stream_ref *out);

/* GPUBUF_ERROR_CAPTURING if the stream captures. It must be alive. */
gpubuf_status stream_refuse_capture(const struct stream *stream);

static inline bool stream_was_replaced(struct stream_ref ref)
{
    assert_locked(&hooks.lock);
    return ref.stream->id != ref.id;
}

/* Whether it is the calling thread's own stream, and so alive. */
bool stream_is_this_threads(const struct stream *stream);

static FAST_PATH bool slot_try(struct slot *slot)
{
    return !atomic_exchange_explicit(&slot->in_use, true, memory_order_acquire);
}

static FAST_PATH void slot_give_back(struct slot *slot)
{
    atomic_store_explicit(&slot->in_use, false, memory_order_release);
}

/* A slot with a context on the stream, which must be alive. */
gpubuf_status slot_take(struct stream_ref ref, struct slot **out);

#endif
