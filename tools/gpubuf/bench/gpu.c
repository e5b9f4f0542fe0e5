/* Starts the driver for the baselines, and wraps the calls that several of them make. */
#include "tools/gpubuf/bench/gpu.h"

#include "tools/gpubuf/bench/kernel.h"
#include "tools/gpubuf/text.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

/* The tests' driver has this in its device's name. It launches kernels, but runs none. */
#define STANDIN_NAME "gpubuf stand-in"

enum {
    BLOCK_THREADS = 256,
    BLOCKS_EACH_PROCESSOR = 4
};

__attribute__((format(printf, 2, 3))) static gpubuf_status abandon(gpubuf_status status,
                                                                   const char *format, ...)
{
    char cause[512];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(cause, sizeof(cause), format, values);
    va_end(values);
    bench_abandon("a baseline got %s: %s", gpubuf_status_name(status), cause);
}

void gpu_check(const bench_gpu *gpu, const char *call, CUresult result)
{
    if (UNLIKELY(result != CUDA_SUCCESS)) {
        (void)driver_failure(&gpu->driver.shared, abandon, call, result);
    }
}

static void load_kernel(bench_gpu *gpu)
{
    CUmodule module = NULL;
    int processors = 0;
    BASELINE_CALL(gpu, ModuleLoadData, &module, BENCH_KERNEL_PTX);
    BASELINE_CALL(gpu, ModuleGetFunction, &gpu->kernel, module, "copy");
    GPU_CALL(gpu, DeviceGetAttribute, &processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
             gpu->device);
    gpu->blocks = (unsigned)processors * BLOCKS_EACH_PROCESSOR;
}

void gpu_open(bench_session *session)
{
    bench_gpu *gpu = bench_calloc(1, sizeof(*gpu));
    (void)driver_load(&gpu->driver.shared, abandon);
#define FIND(name, version, required)                                                              \
    gpu->driver.name =                                                                             \
        (PFN_cu##name##_v##version)driver_find(&gpu->driver.shared, "cu" #name, version);
    BASELINE_FUNCTIONS(FIND)
#undef FIND
    CUcontext context = NULL;
    GPU_CALL(gpu, DeviceGet, &gpu->device, session->device);
    GPU_CALL(gpu, DevicePrimaryCtxRetain, &context, gpu->device);
    GPU_CALL(gpu, CtxSetCurrent, context);
    if (!strstr(session->device_name, STANDIN_NAME)) {
        load_kernel(gpu);
    }
    session->gpu = gpu;
    session->machine = gpu->kernel ? MACHINE_GPU : MACHINE_STANDIN;
    session->clock = gpu->clock = simulated_clock_find();
    if (session->clock) {
        session->machine = MACHINE_SIMULATED;
        bench_use_clock(session->clock);
    }
}

void gpu_close(bench_gpu *gpu)
{
    GPU_CALL(gpu, DevicePrimaryCtxRelease, gpu->device);
    free(gpu);
}

size_t gpu_free_bytes(const bench_gpu *gpu)
{
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    GPU_CALL(gpu, MemGetInfo, &free_bytes, &total_bytes);
    return free_bytes;
}

bool gpu_has_room(const bench_gpu *gpu, bench_row *row, size_t bytes)
{
    const size_t free_bytes = gpu_free_bytes(gpu);
    if (bytes > free_bytes) {
        bench_skip(row, "needs %s of device memory, and %s is free", text_of_size(bytes).text,
                   text_of_size(free_bytes).text);
    }
    return bytes <= free_bytes;
}

CUstream gpu_stream(const bench_gpu *gpu)
{
    CUstream stream = NULL;
    GPU_CALL(gpu, StreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    return stream;
}

CUevent gpu_event(const bench_gpu *gpu)
{
    CUevent event = NULL;
    GPU_CALL(gpu, EventCreate, &event, CU_EVENT_DISABLE_TIMING);
    return event;
}

uint32_t *gpu_alloc(const bench_gpu *gpu, size_t words)
{
    CUdeviceptr address = 0;
    GPU_CALL(gpu, MemAlloc, &address, words * sizeof(uint32_t));
    return driver_pointer(address);
}

void gpu_free(const bench_gpu *gpu, uint32_t *memory)
{
    GPU_CALL(gpu, MemFree, driver_address(memory));
}

uint32_t *gpu_alloc_locked(const bench_gpu *gpu, size_t words)
{
    void *memory = NULL;
    GPU_CALL(gpu, MemHostAlloc, &memory, words * sizeof(uint32_t), 0);
    return memory;
}

void gpu_copy(const bench_gpu *gpu, CUstream stream, uint32_t *to, const uint32_t *from,
              size_t words)
{
    GPU_CALL(gpu, MemcpyAsync, driver_address(to), driver_address(from), words * sizeof(*to),
             stream);
}

void gpu_copy_rows(const bench_gpu *gpu, CUstream stream, uint32_t *to, size_t to_pitch,
                   const uint32_t *from, size_t from_pitch, size_t words, size_t rows)
{
    const CUDA_MEMCPY2D plane = driver_plane(&(gpubuf_move){
        to, from, words * sizeof(*to), rows, to_pitch * sizeof(*to), from_pitch * sizeof(*to)});
    GPU_CALL(gpu, Memcpy2DAsync, &plane, stream);
}

void gpu_launch(const bench_gpu *gpu, CUstream stream, gpu_work work)
{
    work.stride = max_size(work.stride, 1);
    if (gpu->clock) {
        gpu->clock->next_is_kernel(1e-9 * (double)work.spin_ns);
    }
    if (gpu->kernel) {
        void *arguments[] = {&work.to, &work.from, &work.words, &work.stride, &work.spin_ns};
        const unsigned blocks = (unsigned)min_size(work.words / BLOCK_THREADS + 1, gpu->blocks);
        BASELINE_CALL(gpu, LaunchKernel, gpu->kernel, blocks, 1, 1, BLOCK_THREADS, 1, 1, 0, stream,
                      arguments, NULL);
    } else if (work.stride == 1) {
        gpu_copy(gpu, stream, work.to, work.from, work.words);
    } else {
        gpu_copy_rows(gpu, stream, work.to, work.stride, work.from, 1, 1, work.words);
    }
}
