/* Buffer handles: creating, wrapping, viewing, describing and releasing them. */
#include "core/src/api/buffer/buffer.h"

#include "core/src/api/context/context.h"

#include <stdlib.h>
#include <string.h>

gpubuf_status buffer_check(const gpubuf_buffer *buffer, const char *call)
{
    TRY(handle_check(buffer, BUFFER_MAGIC, "buffer", call));
    return runtime_check(buffer->runtime, call);
}

static void init_handle(gpubuf_buffer *buffer, struct storage *storage, size_t first_byte,
                        size_t length, gpubuf_buffer **out)
{
    *buffer = (gpubuf_buffer){.handle.magic = BUFFER_MAGIC,
                              .runtime = storage->runtime,
                              .storage = storage,
                              .first_byte = first_byte,
                              .length = length,
                              .element_size = storage->for_flow.element_size,
                              .references = 1};
    storage->runtime->handles.live_buffers++;
    *out = buffer;
}

static gpubuf_status create(gpubuf_runtime *runtime, size_t length, size_t element_size,
                            const gpubuf_wrapped *wrapped, gpubuf_buffer **out, const char *call)
{
    TRY(runtime_check(runtime, call));
    TRY(check_given(out, "out", call));
    if (element_size == 0) {
        return fail(GPUBUF_ERROR_INVALID, "%s: the element size is zero", call);
    }
    if (length > buffer_most_elements(element_size)) {
        return fail(GPUBUF_ERROR_RANGE, "%s: %zu elements of %zu bytes overflow the address space",
                    call, length, element_size);
    }
    gpubuf_buffer *const buffer = malloc(sizeof *buffer);
    if (!buffer) {
        return fail_malloc("a buffer");
    }
    struct storage *storage = NULL;
    const gpubuf_status status =
        storage_create(runtime, length * element_size, element_size, wrapped, &storage);
    if (status != GPUBUF_OK) {
        free(buffer);
        return status;
    }
    init_handle(buffer, storage, 0, length, out);
    return GPUBUF_OK;
}

gpubuf_status gpubuf_buffer_create(gpubuf_runtime *runtime, size_t length, size_t element_size,
                                   gpubuf_buffer **out)
{
    return create(runtime, length, element_size, &(gpubuf_wrapped){0}, out, __func__);
}

static gpubuf_status read_wrap_options(gpubuf_wrap_options *options,
                                       const gpubuf_wrap_options *given, const void *data,
                                       size_t length, const char *call)
{
    TRY(length ? check_given(data, "data", call) : GPUBUF_OK);
    TRY(options_read(options, sizeof *options, given, call));
    const uint32_t unknown =
        options->flags & ~(uint32_t)(GPUBUF_WRAP_READ_ONLY | GPUBUF_WRAP_PAGE_LOCKED);
    return unknown ? fail(GPUBUF_ERROR_INVALID, "%s: unknown flags 0x%x", call, unknown)
                   : GPUBUF_OK;
}

static gpubuf_status wrap(gpubuf_runtime *runtime, gpubuf_wrapped wrapped, size_t length,
                          size_t element_size, const gpubuf_wrap_options *given,
                          gpubuf_buffer **out, const char *call)
{
    gpubuf_wrap_options options;
    TRY(read_wrap_options(&options, given, wrapped.data, length, call));
    wrapped.flags = options.flags;
    TRY(create(runtime, length, element_size, &wrapped, out, call));
    (*out)->storage->wrap = options;
    (*out)->storage->wrapped_data = wrapped.data;
    return GPUBUF_OK;
}

gpubuf_status gpubuf_buffer_wrap_host(gpubuf_runtime *runtime, void *data, size_t length,
                                      size_t element_size, gpubuf_buffer **out)
{
    return wrap(runtime, (gpubuf_wrapped){.data = data, .place = GPUBUF_HOST}, length, element_size,
                NULL, out, __func__);
}

gpubuf_status gpubuf_buffer_wrap(gpubuf_context *context, void *data, size_t length,
                                 size_t element_size, const gpubuf_wrap_options *options,
                                 gpubuf_buffer **out)
{
    gpubuf_status status = context_enter(context, __func__);
    if (status == GPUBUF_OK) {
        const gpubuf_wrapped wrapped = {.data = data,
                                        .place = context->lane.place,
                                        .fence = timeline_advance(context->lane.timeline)};
        status = wrap(context->runtime, wrapped, length, element_size, options, out, __func__);
    }
    return context_record(context, status);
}

gpubuf_status gpubuf_buffer_replace_host(gpubuf_buffer *buffer, void *data,
                                         const gpubuf_wrap_options *options)
{
    gpubuf_wrap_options new_options;
    TRY(buffer_check(buffer, __func__));
    TRY(read_wrap_options(&new_options, options, data, buffer->length, __func__));
    TRY(buffer_drop_spare(buffer, __func__));
    struct storage *const storage = buffer->storage;
    if (buffer->length * buffer->element_size != storage->for_flow.bytes) {
        return fail(GPUBUF_ERROR_INVALID, "%s: the buffer %s", __func__,
                    buffer->is_view ? "is a view of part of another"
                                    : "was resized, and has views; release them first");
    }
    if (data && data == storage->wrapped_data && storage->wrap.release) {
        return fail(GPUBUF_ERROR_INVALID,
                    "%s: that memory is wrapped already, and its release callback would run while "
                    "it is in use",
                    __func__);
    }
    acquisitions_end_all(storage);
    const gpubuf_wrapped wrapped = {.data = data, .place = GPUBUF_HOST, .flags = new_options.flags};
    if (storage->for_flow.bytes) {
        /* Memory that is given again holds the new contents, which a write-back would destroy. */
        TRY(data == storage->wrapped_data ? GPUBUF_OK
                                          : storage_write_back(storage, GPUBUF_ACTION_TRY));
        TRY(GPUBUF_FLOW_CALL(&buffer->runtime->flow, replace_host, &storage->for_flow, &wrapped));
    }
    const gpubuf_wrap_options old_options = storage->wrap;
    void *const old_data = storage->wrapped_data;
    storage->for_flow.wrapped = wrapped;
    storage->wrap = new_options;
    storage->wrapped_data = data;
    if (old_options.release) {
        old_options.release(old_options.user, old_data);
    }
    return GPUBUF_OK;
}

gpubuf_status gpubuf_buffer_view(gpubuf_buffer *buffer, size_t offset, size_t length,
                                 gpubuf_buffer **out)
{
    TRY(buffer_check(buffer, __func__));
    TRY(check_given(out, "out", __func__));
    if (offset > buffer->length || (length != GPUBUF_TO_END && length > buffer->length - offset)) {
        return fail(GPUBUF_ERROR_RANGE, "%s: %zu elements from %zu on lie outside a buffer of %zu",
                    __func__, length, offset, buffer->length);
    }
    gpubuf_buffer *const view = malloc(sizeof *view);
    if (!view) {
        return fail_malloc("a view");
    }
    buffer->storage->handles++;
    init_handle(view, buffer->storage, buffer->first_byte + offset * buffer->element_size,
                min_size(length, buffer->length - offset), out);
    view->is_view = true;
    return GPUBUF_OK;
}

gpubuf_status gpubuf_buffer_retain(gpubuf_buffer *buffer)
{
    TRY(buffer_check(buffer, __func__));
    buffer->references++;
    return GPUBUF_OK;
}

gpubuf_status gpubuf_buffer_release(gpubuf_buffer *buffer)
{
    if (!buffer) {
        return GPUBUF_OK;
    }
    TRY(buffer_check(buffer, __func__));
    if (atomic_fetch_sub(&buffer->references, 1) > 1) {
        return GPUBUF_OK;
    }
    gpubuf_runtime *const runtime = buffer->runtime;
    char *const label = runtime->keeps_released_handles && buffer->storage->labels
                            ? strdup(buffer->storage->labels->text)
                            : NULL;
    runtime_retain(runtime);
    fixes_undo_all(buffer);
    acquisitions_end_of(buffer);
    const gpubuf_status status = storage_release(buffer->storage);
    if (status == GPUBUF_OK || status == GPUBUF_ERROR_DEVICE_FAULT) {
        runtime->handles.live_buffers--;
        handle_quarantine(runtime, &buffer->handle, label);
    } else {
        buffer->references = 1;
    }
    free(label);
    runtime_release(runtime);
    return status;
}

size_t gpubuf_buffer_length(const gpubuf_buffer *buffer)
{
    return handle_is(buffer, BUFFER_MAGIC) ? buffer->length : 0;
}

size_t gpubuf_buffer_element_size(const gpubuf_buffer *buffer)
{
    return handle_is(buffer, BUFFER_MAGIC) ? buffer->element_size : 0;
}

gpubuf_runtime *gpubuf_buffer_runtime(const gpubuf_buffer *buffer)
{
    return handle_is(buffer, BUFFER_MAGIC) ? buffer->runtime : NULL;
}

gpubuf_memory_kind gpubuf_buffer_memory_kind(const gpubuf_buffer *buffer)
{
    if (!handle_is(buffer, BUFFER_MAGIC)) {
        return (gpubuf_memory_kind)0;
    }
    return buffer->storage->wrapped_data && gpubuf_has_device(buffer->runtime)
               ? GPUBUF_MEMORY_MIRRORED
               : buffer->runtime->info.kind;
}

bool gpubuf_buffer_is_read_only(const gpubuf_buffer *buffer)
{
    return handle_is(buffer, BUFFER_MAGIC) &&
           (buffer->storage->for_flow.wrapped.flags & GPUBUF_WRAP_READ_ONLY);
}

gpubuf_status gpubuf_buffer_set_label(gpubuf_buffer *buffer, const char *label)
{
    TRY(buffer_check(buffer, __func__));
    TRY(check_given(label, "label", __func__));
    struct storage *const storage = buffer->storage;
    struct label *const newest = storage->labels;
    if (newest && strcmp(newest->text, label) == 0) {
        return GPUBUF_OK;
    }
    const size_t bytes = strlen(label) + 1;
    struct label *const added = malloc(sizeof *added + bytes);
    if (!added) {
        return fail_malloc("a label");
    }
    added->older = newest;
    memcpy(added->text, label, bytes);
    storage->labels = added;
    __atomic_store_n(&storage->for_flow.label, added->text, __ATOMIC_RELEASE);
    return GPUBUF_OK;
}

const char *gpubuf_buffer_label(const gpubuf_buffer *buffer)
{
    return handle_is(buffer, BUFFER_MAGIC) ? buffer->storage->for_flow.label : "";
}
