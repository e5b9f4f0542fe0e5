/*
 * Changing a buffer's length.
 *
 * The flow resizes the storage, which is never made shorter while views share it. A stack with a
 * flow that cannot hear of a resize gets new storage instead, with spare bytes past the length, and
 * the contents are copied on the host.
 */
#include "core/src/api/buffer/buffer.h"
#include "core/src/api/context/open_actions.h"

enum {
    /* New storage is half as long again as asked, and lasts until a quarter of it is in use. */
    SPARE_DIVISOR = 2,
    EXCESS_FACTOR = 4
};

static bool has_views(const gpubuf_buffer *buffer)
{
    return buffer->storage->handles > 1;
}

static gpubuf_status resize_in_flow(struct storage *storage, size_t bytes, const char *call)
{
    gpubuf_context *host = NULL;
    TRY(gpubuf_context_default(storage->runtime, GPUBUF_HOST, &host));
    const size_t old_bytes = storage->for_flow.bytes;
    gpubuf_access all = {.storage = &storage->for_flow,
                         .region = {0, old_bytes, 1, old_bytes},
                         .mode = GPUBUF_READ_WRITE};
    gpubuf_task task = {.lane = &host->lane, .accesses = &all, .count = 1, .label = call};
    /* While the flow waits, another thread may acquire a view, which it takes for a fix. */
    for (;;) {
        const unsigned acquires = storage->acquisitions.calls;
        acquisitions_end_all(storage);
        const gpubuf_status status =
            GPUBUF_FLOW_CALL(&storage->runtime->flow, resize, &task, bytes);
        if (status != GPUBUF_ERROR_BUSY || acquires == storage->acquisitions.calls) {
            return context_record(host, status);
        }
    }
}

/* Storage of no bytes never reaches a flow, so it is attached and detached on the way. */
static gpubuf_status resize_storage(const gpubuf_buffer *buffer, size_t bytes, const char *call)
{
    gpubuf_storage *const storage = &buffer->storage->for_flow;
    const gpubuf_flow_stack *const flow = &buffer->runtime->flow;
    if (!storage->bytes) {
        storage->bytes = bytes;
        const gpubuf_status status =
            bytes ? GPUBUF_FLOW_CALL(flow, attach_buffer, storage) : GPUBUF_OK;
        storage->bytes = status == GPUBUF_OK ? bytes : 0;
        return status;
    }
    /* Asked once: a view that goes later may leave behind an action that nothing waits for. */
    const bool had_views = has_views(buffer);
    const size_t least = had_views || !bytes ? storage->bytes : 0;
    TRY(resize_in_flow(buffer->storage, max_size(bytes, least), call));
    if (!bytes && !had_views) {
        GPUBUF_FLOW_CALL(flow, detach_buffer, storage);
        *storage = (gpubuf_storage){.element_size = storage->element_size, .label = storage->label};
    }
    return GPUBUF_OK;
}

/* Not by a reading action, which a checking flow would refuse if some were never written. */
static gpubuf_status copy_on_host(gpubuf_buffer *to, gpubuf_buffer *from, size_t length)
{
    void *contents = NULL;
    TRY(gpubuf_synchronize_to_host(from));
    TRY(gpubuf_buffer_peek_host(from, &contents));
    return contents ? gpubuf_set_data(to, contents, 0, 1, length) : GPUBUF_OK;
}

static gpubuf_status replace_storage(gpubuf_buffer *buffer, size_t length, size_t capacity)
{
    gpubuf_buffer *other = NULL;
    TRY(gpubuf_buffer_create(buffer->runtime, capacity, buffer->element_size, &other));
    gpubuf_status status = gpubuf_buffer_set_label(other, gpubuf_buffer_label(buffer));
    if (status == GPUBUF_OK && length) {
        status = copy_on_host(other, buffer, min_size(length, buffer->length));
    }
    if (status == GPUBUF_OK) {
        struct storage *const old = buffer->storage;
        buffer->storage = other->storage;
        other->storage = old;
    }
    struct saved_error cause;
    error_save(&cause);
    (void)gpubuf_buffer_release(other); /* cannot fail, since it wraps nothing */
    return error_restore(status, &cause);
}

static gpubuf_status resize_unheard(gpubuf_buffer *buffer, size_t length)
{
    const size_t capacity = buffer->storage->for_flow.bytes / buffer->element_size;
    acquisitions_end_all(buffer->storage);
    if (length <= capacity && (has_views(buffer) || length >= capacity / EXCESS_FACTOR)) {
        return GPUBUF_OK;
    }
    if (has_views(buffer)) {
        return fail(GPUBUF_ERROR_UNSUPPORTED,
                    "it has views, and the flow '%s' lacks the operation `resize`; release the "
                    "views first",
                    buffer->runtime->flow_without_resize);
    }
    const size_t most = buffer_most_elements(buffer->element_size);
    return replace_storage(buffer, length, min_size(length + length / SPARE_DIVISOR, most));
}

static gpubuf_status resize(gpubuf_buffer *buffer, size_t length, const char *call)
{
    const struct storage *const storage = buffer->storage;
    if (buffer->is_view) {
        return fail(GPUBUF_ERROR_INVALID, "it is a view; resize the buffer that it was made from");
    }
    if (storage->wrapped_data) {
        return fail(GPUBUF_ERROR_INVALID, "it wraps the caller's memory; take a view of part of "
                                          "it, or copy it to a longer buffer");
    }
    if (length > buffer_most_elements(buffer->element_size)) {
        return fail(GPUBUF_ERROR_RANGE, "at %zu bytes each, they overflow the address space",
                    buffer->element_size);
    }
    if (fixes_exist(buffer)) {
        return fail(GPUBUF_ERROR_BUSY, "it has a fixed address; unfix that first");
    }
    if (thread_context_holding(&storage->for_flow)) {
        return fail(GPUBUF_ERROR_BUSY, "it is in an open action; end that first");
    }
    TRY(buffer->runtime->flow_without_resize
            ? resize_unheard(buffer, length)
            : resize_storage(buffer, length * buffer->element_size, call));
    buffer->length = length;
    return GPUBUF_OK;
}

gpubuf_status gpubuf_buffer_resize(gpubuf_buffer *buffer, size_t length)
{
    TRY(buffer_check(buffer, __func__));
    const gpubuf_status status =
        length == buffer->length ? GPUBUF_OK : resize(buffer, length, __func__);
    return status == GPUBUF_OK
               ? GPUBUF_OK
               : fail(status, "%s: cannot take buffer \"%s\" from %zu elements to %zu: %s",
                      __func__, gpubuf_buffer_label(buffer), buffer->length, length,
                      gpubuf_last_error());
}

gpubuf_status buffer_drop_spare(gpubuf_buffer *buffer, const char *call)
{
    const size_t bytes = buffer->length * buffer->element_size;
    if (buffer->is_view || has_views(buffer) || bytes == buffer->storage->for_flow.bytes) {
        return GPUBUF_OK;
    }
    if (fixes_exist(buffer) || thread_context_holding(&buffer->storage->for_flow)) {
        return fail(GPUBUF_ERROR_BUSY, "%s: buffer \"%s\" is fixed, or in an open action", call,
                    gpubuf_buffer_label(buffer));
    }
    acquisitions_end_all(buffer->storage);
    return buffer->runtime->flow_without_resize
               ? replace_storage(buffer, buffer->length, buffer->length)
               : resize_storage(buffer, bytes, call);
}
