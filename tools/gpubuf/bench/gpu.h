/* The driver, for the baselines and for launching the kernel. Any failure ends the command. */
#ifndef TOOLS_GPUBUF_BENCH_GPU_H
#define TOOLS_GPUBUF_BENCH_GPU_H

#include "plugins/backend/cuda/driver.h"
#include "tools/gpubuf/bench/session.h"

/* What only baselines call. The stand-in driver lacks some of them. */
#define BASELINE_FUNCTIONS(X)                                                                      \
    X(MemAllocAsync, 11020, false)                                                                 \
    X(MemFreeAsync, 11020, false)                                                                  \
    X(DeviceGetDefaultMemPool, 11020, false)                                                       \
    X(MemPoolSetAttribute, 11020, false)                                                           \
    X(MemPoolGetAttribute, 11020, false)                                                           \
    X(MemPoolTrimTo, 11020, false)                                                                 \
    X(ModuleLoadData, 2000, false)                                                                 \
    X(ModuleGetFunction, 2000, false)                                                              \
    X(LaunchKernel, 4000, false)

typedef struct bench_gpu {
    struct {
        cuda_driver shared;
        BASELINE_FUNCTIONS(DRIVER_MEMBER)
    } driver;
    CUdevice device;
    CUfunction kernel;            /* NULL on the stand-in */
    const simulated_clock *clock; /* NULL unless the stand-in keeps time */
    unsigned blocks;              /* as many as run at once */
} bench_gpu;

/* The kernel's arguments; see kernel.h. A stride of zero means one. */
typedef struct gpu_work {
    uint32_t *to;
    const uint32_t *from;
    uint64_t words, stride, spin_ns;
} gpu_work;

void gpu_check(const bench_gpu *gpu, const char *call, CUresult result);
#define GPU_CALL(gpu, name, ...) gpu_check(gpu, "cu" #name, (gpu)->driver.shared.name(__VA_ARGS__))
#define BASELINE_CALL(gpu, name, ...) gpu_check(gpu, "cu" #name, (gpu)->driver.name(__VA_ARGS__))

/* Sets the session's `gpu` and `machine`, and makes its device current in this thread. */
void gpu_open(bench_session *session);
void gpu_close(bench_gpu *gpu);

size_t gpu_free_bytes(const bench_gpu *gpu);
/* Whether the device has `bytes` free; if not, the row is marked as not run. */
bool gpu_has_room(const bench_gpu *gpu, bench_row *row, size_t bytes);
CUstream gpu_stream(const bench_gpu *gpu);
CUevent gpu_event(const bench_gpu *gpu);
uint32_t *gpu_alloc(const bench_gpu *gpu, size_t words);
void gpu_free(const bench_gpu *gpu, uint32_t *memory);
uint32_t *gpu_alloc_locked(const bench_gpu *gpu, size_t words);

void gpu_launch(const bench_gpu *gpu, CUstream stream, gpu_work work);
void gpu_copy(const bench_gpu *gpu, CUstream stream, uint32_t *to, const uint32_t *from,
              size_t words);
/* Pitches count words. */
void gpu_copy_rows(const bench_gpu *gpu, CUstream stream, uint32_t *to, size_t to_pitch,
                   const uint32_t *from, size_t from_pitch, size_t words, size_t rows);

#endif
