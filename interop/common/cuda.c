/* Waiting for a whole device, telling streams apart and finding captures, through the binding of
 * the CUDA driver. */
#include "interop/common/cuda.h"

#include "common/lock.h"
#include "common/try.h"
#include "interop/common/error.h"
#include "plugins/backend/cuda/driver.h"

/* The sizes of the memory that is allocated only for the wait that comes with freeing it. */
enum {
    DEVICE_TOKEN_BYTES = 256,  /* Small enough to fit in a block that the driver already has. */
    HOST_TOKEN_BYTES = 4 << 20 /* Large enough that the driver must really unmap it. */
};

static cuda_driver driver;

#define CALL(function, ...) check("cu" #function, driver.function(__VA_ARGS__))

static gpubuf_status check(const char *call, CUresult result)
{
    return result == CUDA_SUCCESS ? GPUBUF_OK : driver_failure(&driver, fail, call, result);
}

static gpubuf_status load_driver_once(void)
{
    static mutex loading = MUTEX_INITIALIZER(0);
    static atomic_bool loaded;
    if (loaded) {
        return GPUBUF_OK;
    }
    mutex_take(&loading);
    const gpubuf_status status = loaded ? GPUBUF_OK : driver_load(&driver, fail);
    loaded = status == GPUBUF_OK;
    mutex_drop(&loading);
    return status;
}

/* Makes the primary context current and relaxes the capture mode, until leave_device(). */
static gpubuf_status enter_device(CUdevice device, driver_scope *out)
{
    CUcontext context = NULL;
    TRY(CALL(DevicePrimaryCtxRetain, &context, device));
    const gpubuf_status status =
        check("cuCtxPushCurrent", driver_scope_open(&driver, context, out));
    if (status != GPUBUF_OK) {
        (void)driver.DevicePrimaryCtxRelease(device);
    }
    return status;
}

static void leave_device(CUdevice device, const driver_scope *scope)
{
    driver_scope_close(&driver, scope);
    (void)driver.DevicePrimaryCtxRelease(device);
}

/*
 * cuCtxSynchronize would end a graph capture on any stream of the device, whatever the capture
 * mode. Giving memory back to the driver waits for the same work, and in relaxed mode leaves
 * captures alone. The probe `frees_wait` in tests/standin checks both on a real driver.
 */
static gpubuf_status wait_for_current_device(void)
{
    CUdeviceptr on_device = 0;
    if (driver.MemAlloc(&on_device, DEVICE_TOKEN_BYTES) == CUDA_SUCCESS) {
        return CALL(MemFree, on_device);
    }
    /* The device is full. This way is slower, and may wait for the process's other GPUs too. */
    void *page_locked = NULL;
    TRY(CALL(MemHostAlloc, &page_locked, HOST_TOKEN_BYTES, 0));
    return CALL(MemFreeHost, page_locked);
}

gpubuf_status cuda_wait_for_device(int device)
{
    CUdevice handle = 0;
    unsigned flags = 0;
    int has_context = 0;
    TRY(load_driver_once());
    TRY(CALL(DeviceGet, &handle, device));
    TRY(CALL(DevicePrimaryCtxGetState, handle, &flags, &has_context));
    if (!has_context) { /* The program has reset the device, which ended all work on it. */
        return GPUBUF_OK;
    }
    driver_scope scope;
    TRY(enter_device(handle, &scope));
    const gpubuf_status status = wait_for_current_device();
    leave_device(handle, &scope);
    return status;
}

static gpubuf_status identify(CUstream stream, uint64_t *id)
{
    bool capturing = false;
    unsigned long long found = 0;
    TRY(check("cuStreamIsCapturing", driver_is_capturing(&driver, stream, &capturing)));
    if (capturing) {
        return fail(GPUBUF_ERROR_CAPTURING,
                    "the stream is capturing a CUDA graph, which would go on using this memory "
                    "after it is freed; get the memory before the capture, or from a private pool");
    }
    TRY(CALL(StreamGetId, stream, &found));
    *id = found;
    return GPUBUF_OK;
}

/* A built-in handle means a stream of the current context, which is nearly always the right one. */
static gpubuf_status identify_built_in(int device, CUstream stream, uint64_t *id)
{
    /* The primary context that this thread last entered, which takes five more driver calls. */
    static _Thread_local CUcontext entered;
    static _Thread_local int entered_device;
    CUcontext current = NULL;
    TRY(CALL(CtxGetCurrent, &current));
    if (current && current == entered && device == entered_device) {
        return identify(stream, id);
    }
    CUdevice handle = 0;
    driver_scope scope;
    TRY(CALL(DeviceGet, &handle, device));
    TRY(enter_device(handle, &scope));
    entered = scope.pushed ? NULL : current;
    entered_device = device;
    const gpubuf_status status = identify(stream, id);
    leave_device(handle, &scope);
    return status;
}

gpubuf_status cuda_identify_stream(int device, gpubuf_stream stream, uint64_t *id)
{
    TRY(load_driver_once());
    return (uintptr_t)stream > STREAM_PER_THREAD ? identify(stream, id)
                                                 : identify_built_in(device, stream, id);
}

static gpubuf_status find_capture(CUstream stream, cuda_capture *out)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t id = 0;
    CUgraph graph = NULL;
    TRY(CALL(StreamGetCaptureInfo, stream, &status, &id, &graph, NULL, NULL));
    if (status == CU_STREAM_CAPTURE_STATUS_INVALIDATED) {
        return fail(GPUBUF_ERROR_CAPTURING,
                    "an earlier error has spoiled the stream's graph capture; end the capture");
    }
    if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) {
        return GPUBUF_ERROR_CAPTURING; /* Another stream's is in the way, as the last error says. */
    }
    *out = (cuda_capture){.id = id, .graph = graph};
    return GPUBUF_OK;
}

gpubuf_status cuda_find_capture(int device, gpubuf_stream stream, cuda_capture *out)
{
    CUdevice handle = 0;
    driver_scope scope;
    TRY(load_driver_once());
    TRY(CALL(DeviceGet, &handle, device));
    TRY(enter_device(handle, &scope));
    const gpubuf_status status = find_capture(stream, out);
    leave_device(handle, &scope);
    return status;
}

gpubuf_status cuda_call_at_end_of_graph(const cuda_capture *capture, void (*ended)(void *),
                                        void *argument)
{
    CUuserObject object = NULL;
    gpubuf_status status =
        CALL(UserObjectCreate, &object, argument, ended, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    if (status != GPUBUF_OK) {
        ended(argument);
        return status;
    }
    status = CALL(GraphRetainUserObject, capture->graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
    if (status != GPUBUF_OK) {
        (void)driver.UserObjectRelease(object, 1);
    }
    return status;
}
