/* CuPy's allocators: the bare entry points, and the one that the Python module installs. */
#include "interop/hooks/cupy.h"

#include "interop/common/python.h"
#include "interop/hooks/held_back.h"
#include "interop/hooks/unannounced.h"

static const struct cupy_interpreter *python;

/* How gpubuf_cupy_array_malloc tells gpubuf_cupy_call that it has failed. */
static _Thread_local gpubuf_status failure;

void *gpubuf_cupy_malloc(void *stream, size_t bytes, int device)
{
    void *pointer = NULL;
    const gpubuf_status status = allocate_noticing_capture(
        &(gpubuf_hooks_request){.bytes = bytes, .stream = stream, .device = device}, &pointer);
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

static python_object *make_memory(python_object *size, gpubuf_status *status)
{
    /* The garbage collector may run in there, and a finalizer may allocate. */
    const gpubuf_status outer = failure;
    failure = GPUBUF_OK;
    python_object *const memory = python->call_with_objects(python->make_memory, size, NULL);
    *status = memory ? failure : GPUBUF_OK;
    failure = outer;
    if (*status != GPUBUF_OK) {
        python->decrement(memory);
    }
    return memory;
}

python_object *gpubuf_cupy_call(python_object *self, python_object *size)
{
    (void)self;
    gpubuf_status status = GPUBUF_OK;
    python_object *memory = make_memory(size, &status);
    if (UNLIKELY(status == GPUBUF_ERROR_OUT_OF_MEMORY)) {
        python_object *const collected = python->call(python->collect, NULL);
        if (!collected) {
            return NULL;
        }
        python->decrement(collected);
        memory = make_memory(size, &status);
    }
    return status == GPUBUF_OK ? memory : python->call(python->raise_error, "Oi", size, status);
}

/* The block's tag is its size. */
static gpubuf_status allocate_within_limit(gpubuf_hooks_request *request, void **out)
{
    TRY(hooks_enter_device(request->device));
    struct device *const device = &hooks.devices[request->device];
    const size_t bytes = aligned_size(min_size(request->bytes, PTRDIFF_MAX));
    const size_t limit = device->cupy_limit;
    const size_t used = atomic_fetch_add(&device->cupy_bytes, bytes);
    request->tag = (void *)bytes; // NOLINT(performance-no-int-to-ptr)
    const gpubuf_status status =
        limit && used + bytes > limit
            ? fail(GPUBUF_ERROR_OUT_OF_MEMORY,
                   "CuPy's arrays on device %d are limited to %zu bytes", request->device, limit)
            : allocate_noticing_capture(request, out);
    if (status != GPUBUF_OK) {
        device->cupy_bytes -= bytes;
    }
    return status;
}

void *gpubuf_cupy_array_malloc(void *unused, size_t bytes, int device)
{
    (void)unused;
    gpubuf_hooks_request request = {.bytes = bytes,
                                    .stream = (gpubuf_stream)python->current_stream(
                                        device), // NOLINT(performance-no-int-to-ptr)
                                    .device = device};
    void *pointer = NULL;
    /* It may wait for the GPU, and a stream may be waiting to run a host function in Python. */
    void *const dropped = python->drop_lock();
    failure = allocate_within_limit(&request, &pointer);
    python->retake_lock(dropped);
    return pointer;
}

void gpubuf_cupy_array_free(void *unused, void *pointer, int device)
{
    (void)unused;
    void *bytes = NULL;
    if (gpubuf_hooks_deallocate(pointer, &bytes) == GPUBUF_OK) {
        hooks.devices[device].cupy_bytes -= (size_t)bytes;
    }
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
