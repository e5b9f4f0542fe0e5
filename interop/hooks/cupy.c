/* CuPy's allocators: the bare entry points, and the one that the Python module installs. */
#include "interop/hooks/cupy.h"

#include "interop/common/python.h"
#include "interop/hooks/held_back.h"
#include "interop/hooks/unannounced.h"

static const struct cupy_interpreter *python;

void *gpubuf_cupy_malloc(void *stream, size_t bytes, int device)
{
    void *pointer = NULL;
    const gpubuf_status status = allocate_noticing_capture(
        &(gpubuf_hooks_request){.bytes = bytes, .stream = stream, .device = device},
        WAITING_IF_NEEDED, &pointer);
    if (status != GPUBUF_OK) {
        python_raise_last_error(status);
    }
    return pointer;
}

void gpubuf_cupy_free(void *stream, void *pointer, int device)
{
    (void)stream, (void)device;
    (void)gpubuf_hooks_free(pointer);
}

void gpubuf_cupy_start(const struct cupy_interpreter *interpreter)
{
    python = interpreter;
}

void *gpubuf_cupy_adopt(void *block, size_t bytes, int device)
{
    (void)bytes, (void)device;
    return block;
}

void gpubuf_cupy_release(void *unused, void *block, int device)
{
    (void)unused;
    void *bytes = NULL;
    if (deallocate_for_reuse(block, &bytes) == GPUBUF_OK && bytes) {
        hooks.devices[device].cupy_bytes -= (size_t)bytes;
    }
}

/*
 * A wait must let go of Python's global lock, since a stream may be about to run a host function in
 * Python. But taking that lock back from a busy thread takes milliseconds, so only a wait may.
 */
static gpubuf_status allocate(gpubuf_hooks_request *request, void **out)
{
    if (LIKELY(allocate_noticing_capture(request, WITHOUT_WAITING, out) == GPUBUF_OK)) {
        return GPUBUF_OK;
    }
    void *const dropped = python->drop_lock();
    const gpubuf_status status = allocate_noticing_capture(request, WAITING_IF_NEEDED, out);
    python->retake_lock(dropped);
    return status;
}

/* The block's tag is its size. */
static gpubuf_status allocate_within_limit(gpubuf_hooks_request request, void **out)
{
    TRY(hooks_enter_device(request.device));
    struct device *const device = &hooks.devices[request.device];
    const size_t bytes = aligned_size(request.bytes);
    const size_t limit = device->cupy_limit;
    const size_t used = atomic_fetch_add(&device->cupy_bytes, bytes);
    request.tag = (void *)bytes; // NOLINT(performance-no-int-to-ptr)
    const gpubuf_status status =
        limit && bytes && used + bytes > limit
            ? fail(GPUBUF_ERROR_OUT_OF_MEMORY,
                   "CuPy's arrays on device %d are limited to %zu bytes", request.device, limit)
            : allocate(&request, out);
    if (status != GPUBUF_OK) {
        device->cupy_bytes -= bytes;
    }
    return status;
}

/* A MemoryPointer that owns the block. If that fails, the block is freed. */
static python_object *wrap(void *block, python_object *size, int device)
{
    python_object *const address = python->from_size((size_t)block);
    python_object *const number = python->from_size((size_t)device);
    python_object *const memory =
        address && number ? python->call_with_objects(python->memory_class, size, address,
                                                      python->adopt, python->free, number, NULL)
                          : NULL;
    if (!memory) { /* adopting is the last that its constructor does */
        gpubuf_cupy_release(NULL, block, device);
    }
    python_object *const pointer =
        memory ? python->call_with_objects(python->pointer_class, memory, python->zero, NULL)
               : NULL;
    python->decrement(address);
    python->decrement(number);
    python->decrement(memory);
    return pointer;
}

python_object *gpubuf_cupy_call(python_object *self, python_object *size)
{
    (void)self;
    const ptrdiff_t bytes = python->to_size(size, NULL);
    if (UNLIKELY(bytes < 0)) { /* CuPy's class words the error, and allocates nothing */
        return python->error_occurred() ? NULL : wrap(NULL, size, 0);
    }
    const int device = python->current_device(1);
    const intptr_t stream = device < 0 ? -1 : python->current_stream(device);
    if (UNLIKELY(stream == -1)) {
        return NULL;
    }
    const gpubuf_hooks_request request = {
        .bytes = (size_t)bytes,
        .stream = (gpubuf_stream)stream, // NOLINT(performance-no-int-to-ptr)
        .device = device};
    void *block = NULL;
    gpubuf_status status = allocate_within_limit(request, &block);
    if (UNLIKELY(status == GPUBUF_ERROR_OUT_OF_MEMORY)) {
        python_object *const collected = python->call(python->collect, NULL);
        if (!collected) {
            return NULL;
        }
        python->decrement(collected);
        status = allocate_within_limit(request, &block);
    }
    return LIKELY(status == GPUBUF_OK) ? wrap(block, size, device)
                                       : python->call(python->raise_error, "Oi", size, status);
}

gpubuf_status gpubuf_cupy_usage(int device, struct cupy_usage *out)
{
    TRY(hooks_enter_device(device));
    *out = (struct cupy_usage){.used_bytes = hooks.devices[device].cupy_bytes,
                               .held_back_bytes = held_back_bytes(device),
                               .limit = hooks.devices[device].cupy_limit};
    return GPUBUF_OK;
}

gpubuf_status gpubuf_cupy_set_limit(int device, size_t bytes)
{
    TRY(hooks_enter_device(device));
    hooks.devices[device].cupy_limit = bytes;
    return GPUBUF_OK;
}
