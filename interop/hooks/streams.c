/* Finding a stream by its handle, telling it from earlier ones, and making contexts on it. */
#include "interop/hooks/streams.h"

#include "interop/common/cuda.h"
#include "interop/hooks/held_back.h"

#include <stdlib.h>

/* No two threads ever have the same value. Only live ones are sure to have different addresses. */
static const uint64_t *this_thread(void)
{
    static atomic_uint_least64_t threads;
    static _Thread_local uint64_t serial;
    if (!serial) {
        serial = ++threads;
    }
    return &serial;
}

static struct stream *search(struct stream *stream, const struct stream *wanted)
{
    while (stream && (stream->handle != wanted->handle || stream->device != wanted->device ||
                      stream->thread != wanted->thread)) {
        stream = stream->next;
    }
    return stream;
}

static SLOW_PATH gpubuf_status add(struct stream *_Atomic *bucket, const struct stream *wanted,
                                   struct stream **out)
{
    struct stream *const made = malloc(sizeof *made);
    if (!made) {
        return fail_malloc();
    }
    word_lock_take(&hooks.lock);
    struct stream *const found = search(*bucket, wanted);
    if (!found) {
        *made = *wanted;
        made->next = *bucket;
        *bucket = made;
    }
    word_lock_drop(&hooks.lock);
    *out = found ? found : made;
    if (found) {
        free(made);
    }
    return GPUBUF_OK;
}

gpubuf_status stream_find(int device, gpubuf_stream handle, uint32_t flags, struct stream **out)
{
    const bool is_per_thread = (uintptr_t)handle == STREAM_PER_THREAD;
    handle = (uintptr_t)handle == STREAM_LEGACY ? NULL : handle;
    struct stream *found = stream_if_lasting(device, handle);
    if (!found) {
        const bool lasts = !handle || ((flags & GPUBUF_HOOKS_STREAM_LASTS) && !is_per_thread);
        const struct stream wanted = {.handle = handle,
                                      .device = device,
                                      .lasts = lasts,
                                      .thread = is_per_thread ? this_thread() : NULL};
        struct stream *_Atomic *const bucket =
            (lasts ? hooks.lasting_streams : hooks.other_streams) + stream_bucket(device, handle);
        found = search(*bucket, &wanted);
        TRY(found ? GPUBUF_OK : add(bucket, &wanted, &found));
    }
    *out = found;
    return GPUBUF_OK;
}

gpubuf_status stream_identify(struct stream *stream, struct stream_ref *out)
{
    uint64_t id = 0;
    if (!stream->lasts) {
        TRY(cuda_identify_stream(stream->device, stream->handle, &id));
        const uint64_t thread_serial = stream->thread ? *this_thread() : 0;
        word_lock_take(&hooks.lock);
        if (stream->id != id) {
            /* Any earlier stream with this handle is dead. Its work may still run. */
            await_device_instead(stream);
            stream->id = id;
        }
        stream->thread_serial = thread_serial;
        word_lock_drop(&hooks.lock);
    }
    *out = (struct stream_ref){stream, id};
    return GPUBUF_OK;
}

gpubuf_status stream_refuse_capture(const struct stream *stream)
{
    uint64_t unused = 0;
    return stream->handle ? cuda_identify_stream(stream->device, stream->handle, &unused)
                          : GPUBUF_OK;
}

bool stream_is_this_threads(const struct stream *stream)
{
    assert_locked(&hooks.lock);
    return stream->thread && stream->thread_serial == *this_thread();
}

static gpubuf_status make_context(struct stream_ref ref, struct slot *slot)
{
    /* One on a dead stream has recorded its events already, so its release uses no handle. */
    (void)gpubuf_context_release(slot->context);
    slot->context = NULL;
    slot->stream_id = ref.id;
    /* Recording at once keeps gpubuf from using the handle between our calls. */
    const gpubuf_context_options options = {
        .size = sizeof options,
        .flags =
            GPUBUF_CONTEXT_BORROW_STREAM | (ref.stream->lasts ? 0 : GPUBUF_CONTEXT_RECORD_AT_ONCE),
        .stream = ref.stream->handle};
    return gpubuf_context_create_with(hooks.runtime, ref.stream->device, &options, &slot->context);
}

gpubuf_status slot_take(struct stream_ref ref, struct slot **out)
{
    struct slot *slot = &ref.stream->slot;
    while (!slot_try(slot)) {
        if (!slot->next) {
            struct slot *const made = calloc(1, sizeof *made);
            if (!made) {
                return fail_malloc();
            }
            struct slot *none = NULL;
            if (!atomic_compare_exchange_strong(&slot->next, &none, made)) {
                free(made);
            }
        }
        slot = slot->next;
    }
    const gpubuf_status status =
        slot->context && slot->stream_id == ref.id ? GPUBUF_OK : make_context(ref, slot);
    if (status != GPUBUF_OK) {
        slot_give_back(slot);
        return status;
    }
    *out = slot;
    return GPUBUF_OK;
}

gpubuf_status gpubuf_hooks_keep_stream(int device, gpubuf_stream stream)
{
    struct stream *unused = NULL;
    TRY(hooks_enter_device(device));
    if ((uintptr_t)stream == STREAM_PER_THREAD) {
        return fail(GPUBUF_ERROR_INVALID, "the per-thread stream ends with its thread");
    }
    return stream_find(device, stream, GPUBUF_HOOKS_STREAM_LASTS, &unused);
}
