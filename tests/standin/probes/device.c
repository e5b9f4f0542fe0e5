/* Opens the driver, and makes the streams, memory and stalls that probes need. */
#include "tests/standin/probes/probe.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum {
    MAX_DEVICES = 64
};

cuda_driver cu;
const standin_controls *standin;

static atomic_uint *resumed; /* a page-locked word that the stalled stream watches */
static pthread_t resumer;
static useconds_t resumer_delay;

__attribute__((format(printf, 2, 3))) static gpubuf_status stop_loading(gpubuf_status status,
                                                                        const char *format, ...)
{
    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    stop(status == GPUBUF_ERROR_NO_DEVICE ? SKIPPED : CONTRADICTS, "%s", cause);
}

void open_device(void)
{
    standin = standin_find();
    (void)driver_load(&cu, stop_loading);
    make_current(0);
}

CUcontext make_current(CUdevice device)
{
    CUcontext context = NULL;
    MUST(cu.DevicePrimaryCtxRetain(&context, device));
    MUST(cu.CtxSetCurrent(context));
    return context;
}

void (*function_or_skip(const char *name, int version))(void)
{
    void (*function)(void) = driver_find(&cu, name, version);
    if (!function)
        stop(SKIPPED, "the driver has no %s", name);
    return function;
}

const char *result_name(CUresult result)
{
    const char *name = NULL;
    return cu.GetErrorName(result, &name) == CUDA_SUCCESS ? name : "an unknown error";
}

void must_succeed(CUresult result, const char *call)
{
    if (result != CUDA_SUCCESS)
        stop(result == CUDA_ERROR_NOT_SUPPORTED ? SKIPPED : CONTRADICTS, "%s gave %s", call,
             result_name(result));
}

bool has_attribute(CUdevice_attribute attribute)
{
    int value = 0;
    return cu.DeviceGetAttribute(&value, attribute, 0) == CUDA_SUCCESS && value;
}

bool are_peers(CUdevice device, CUdevice peer)
{
    int can = 0;
    return cu.DeviceCanAccessPeer(&can, device, peer) == CUDA_SUCCESS && can;
}

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static int compare_doubles(const void *first, const void *second)
{
    const double a = *(const double *)first;
    const double b = *(const double *)second;
    return (a > b) - (a < b);
}

double median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, compare_doubles);
    return values[count / 2];
}

size_t free_device_bytes(void)
{
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    MUST(cu.MemGetInfo(&free_bytes, &total_bytes));
    return free_bytes;
}

CUstream new_stream(void)
{
    CUstream stream = NULL;
    MUST(cu.StreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

CUevent new_event(void)
{
    CUevent event = NULL;
    MUST(cu.EventCreate(&event, CU_EVENT_DISABLE_TIMING));
    return event;
}

CUdeviceptr device_memory(size_t bytes)
{
    CUdeviceptr address = 0;
    MUST(cu.MemAlloc(&address, bytes));
    return address;
}

void *locked_memory(size_t bytes)
{
    void *block = NULL;
    MUST(cu.MemHostAlloc(&block, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
    return block;
}

void *pageable_memory(size_t bytes)
{
    void *block = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED)
        stop(SKIPPED, "the host has no room for %zu MiB", bytes / MIB);
    return block;
}

CUmemAllocationProp memory_on(CUdevice device)
{
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device}};
}

size_t mapping_granule(void)
{
    if (!HAS(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED))
        stop(SKIPPED, "the device has no virtual memory management");
    const CUmemAllocationProp properties = memory_on(0);
    size_t granule = 0;
    MUST(cu.MemGetAllocationGranularity(&granule, &properties,
                                        CU_MEM_ALLOC_GRANULARITY_RECOMMENDED));
    return granule;
}

CUresult map_piece(CUdeviceptr address, size_t bytes, const CUmemAllocationProp *properties,
                   int device_count)
{
    CUmemAccessDesc access[MAX_DEVICES];
    size_t count = 0;
    for (; (int)count < device_count && count < MAX_DEVICES; count++)
        access[count] = (CUmemAccessDesc){.location = memory_on((CUdevice)count).location,
                                          .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle = 0;
    const CUresult created = cu.MemCreate(&handle, bytes, properties, 0);
    if (created != CUDA_SUCCESS)
        return created;
    MUST(cu.MemMap(address, bytes, 0, handle, 0));
    MUST(cu.MemRelease(handle));
    return cu.MemSetAccess(address, bytes, access, count);
}

// NOLINTNEXTLINE(readability-non-const-parameter): the driver's own signature
CUresult copy_batch(CUdeviceptr *to, CUdeviceptr *from, size_t *bytes, size_t count,
                    CUstream stream)
{
#if DRIVER_HAS_BATCH_TYPES
    if (cu.MemcpyBatchAsync)
        return driver_copy_batch(&cu, to, from, bytes, count, stream);
#endif
    (void)to, (void)from, (void)bytes, (void)count, (void)stream;
    return CUDA_ERROR_NOT_SUPPORTED;
}

void stall(CUstream stream)
{
    if (!resumed)
        resumed = locked_memory(sizeof *resumed);
    *resumed = 0;
    MUST(FUNCTION(StreamWaitValue32, 11070)(stream, driver_address(resumed), 1,
                                            CU_STREAM_WAIT_VALUE_EQ));
}

void resume(void)
{
    *resumed = 1;
}

static void *sleep_and_resume(void *unused)
{
    usleep(resumer_delay);
    resume();
    return unused;
}

void resume_soon(double seconds)
{
    resumer_delay = (useconds_t)(seconds * 1e6);
    if (pthread_create(&resumer, NULL, sleep_and_resume, NULL) != 0)
        stop(CONTRADICTS, "cannot start a thread");
}

bool had_resumed(void)
{
    const bool had = *resumed;
    pthread_join(resumer, NULL);
    return had;
}
