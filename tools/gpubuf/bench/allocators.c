/* gpubuf's allocator, the driver's stream-ordered pool, and a peer from a library. */
#include "tools/gpubuf/bench/allocators.h"

#include "tools/gpubuf/bench/peer.h"

#ifdef HAVE_CUDA
#include "tools/gpubuf/bench/gpu.h"
#endif

#include <dlfcn.h>

typedef struct bench_peer {
    __typeof__(gpubuf_peer_name) *name;
    __typeof__(gpubuf_peer_begin) *begin;
    __typeof__(gpubuf_peer_alloc) *alloc;
    __typeof__(gpubuf_peer_free) *free;
    __typeof__(gpubuf_peer_free_sized) *free_sized; /* NULL if it has only `free` */
    __typeof__(gpubuf_peer_end) *end;
} bench_peer;

static void own_begin(allocator_run *run)
{
    char setting[64];
    (void)snprintf(setting, sizeof(setting), "gpubuf.device_limit=%zuB", run->limit);
    MUST(bench_open(run->session, run->limit ? setting : NULL, &run->runtime));
    for (size_t i = 0; i < run->stream_count; i++) {
        gpubuf_context *context = NULL;
        MUST(gpubuf_context_create(run->runtime, GPUBUF_DEFAULT_DEVICE, &context));
        run->streams[i] = context;
    }
}

static void *own_alloc(const allocator_run *run, void *stream, size_t bytes)
{
    (void)run;
    void *pointer = NULL;
    const gpubuf_status status = gpubuf_malloc(stream, bytes, &pointer);
    if (UNLIKELY(status != GPUBUF_OK) && status != GPUBUF_ERROR_OUT_OF_MEMORY) {
        MUST(status);
    }
    return pointer;
}

static void own_free(const allocator_run *run, void *stream, live_block block)
{
    (void)run;
    MUST(gpubuf_free(stream, block.pointer));
}

static size_t own_end(allocator_run *run)
{
    const size_t peak = bench_stat(run->runtime, "device_reserved_peak");
    for (size_t i = 0; i < run->stream_count; i++) {
        MUST(gpubuf_context_release(run->streams[i]));
    }
    MUST(gpubuf_close(run->runtime));
    return peak;
}

#ifdef HAVE_CUDA
static void make_streams(const allocator_run *run)
{
    for (size_t i = 0; i < run->stream_count; i++) {
        run->streams[i] = gpu_stream(run->session->gpu);
    }
}

static void destroy_streams(const allocator_run *run)
{
    for (size_t i = 0; i < run->stream_count; i++) {
        GPU_CALL(run->session->gpu, StreamSynchronize, run->streams[i]);
        GPU_CALL(run->session->gpu, StreamDestroy, run->streams[i]);
    }
}

/* NULL on the stand-in. */
static CUmemoryPool driver_pool(const bench_gpu *gpu)
{
    CUmemoryPool pool = NULL;
    if (gpu->driver.DeviceGetDefaultMemPool) {
        BASELINE_CALL(gpu, DeviceGetDefaultMemPool, &pool, gpu->device);
    }
    return pool;
}

/* By default the driver's pool gives memory back at each wait. Keeping it is its best setting. */
static void async_begin(allocator_run *run)
{
    const bench_gpu *gpu = run->session->gpu;
    CUmemoryPool pool = driver_pool(gpu);
    if (pool) {
        BASELINE_CALL(gpu, MemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                      &(cuuint64_t){UINT64_MAX});
        BASELINE_CALL(gpu, MemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH,
                      &(cuuint64_t){0});
    }
    make_streams(run);
}

static void *async_alloc(const allocator_run *run, void *stream, size_t bytes)
{
    CUdeviceptr address = 0;
    const CUresult result = run->session->gpu->driver.MemAllocAsync(&address, bytes, stream);
    if (UNLIKELY(result != CUDA_SUCCESS) && result != CUDA_ERROR_OUT_OF_MEMORY) {
        gpu_check(run->session->gpu, "cuMemAllocAsync", result);
    }
    return driver_pointer(address);
}

static void async_free(const allocator_run *run, void *stream, live_block block)
{
    BASELINE_CALL(run->session->gpu, MemFreeAsync, driver_address(block.pointer), stream);
}

static size_t async_end(allocator_run *run)
{
    const bench_gpu *gpu = run->session->gpu;
    CUmemoryPool pool = driver_pool(gpu);
    cuuint64_t peak = 0;
    destroy_streams(run);
    if (pool) {
        BASELINE_CALL(gpu, MemPoolGetAttribute, pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, &peak);
        BASELINE_CALL(gpu, MemPoolTrimTo, pool, 0);
    }
    return peak;
}

static void peer_begin(allocator_run *run)
{
    make_streams(run);
    run->session->peer->begin(run->session->device, run->limit);
}

static void *peer_alloc(const allocator_run *run, void *stream, size_t bytes)
{
    return run->session->peer->alloc(bytes, stream);
}

static void peer_free(const allocator_run *run, void *stream, live_block block)
{
    const bench_peer *const peer = run->session->peer;
    if (peer->free_sized) {
        peer->free_sized(block.pointer, block.bytes, stream);
    } else {
        peer->free(block.pointer, stream);
    }
}

static size_t peer_end(allocator_run *run)
{
    const size_t peak = run->session->peer->end();
    destroy_streams(run);
    return peak;
}

static bool has_driver_pool(const bench_gpu *gpu)
{
    int supported = 0;
    GPU_CALL(gpu, DeviceGetAttribute, &supported, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
             gpu->device);
    return supported && gpu->driver.MemAllocAsync;
}
#endif

size_t allocators_list(const bench_session *session, bench_allocator out[MAX_ALLOCATORS])
{
    size_t count = 0;
    out[count++] = (bench_allocator){"gpubuf", true, 0, own_begin, own_alloc, own_free, own_end};
#ifdef HAVE_CUDA
    if (session->peer) {
        out[count++] = (bench_allocator){
            session->peer->name(), true, 10, peer_begin, peer_alloc, peer_free, peer_end};
    }
    if (session->gpu && has_driver_pool(session->gpu)) {
        out[count++] = (bench_allocator){"cudaMallocAsync", false,      25,       async_begin,
                                         async_alloc,       async_free, async_end};
    }
#else
    (void)session;
#endif
    return count;
}

static void find_in_peer(void *library, const char *name, void *function)
{
    void *address = dlsym(library, name);
    if (!address) {
        bench_abandon("the library of --peer lacks %s", name);
    }
    *(void **)function = address;
}

bench_peer *allocators_load_peer(const char *path)
{
    static bench_peer peer;
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        bench_abandon("cannot load the library of --peer: %s", dlerror());
    }
    find_in_peer(library, "gpubuf_peer_name", &peer.name);
    find_in_peer(library, "gpubuf_peer_begin", &peer.begin);
    find_in_peer(library, "gpubuf_peer_alloc", &peer.alloc);
    *(void **)&peer.free_sized = dlsym(library, "gpubuf_peer_free_sized");
    if (!peer.free_sized) {
        find_in_peer(library, "gpubuf_peer_free", &peer.free);
    }
    find_in_peer(library, "gpubuf_peer_end", &peer.end);
    return &peer;
}
