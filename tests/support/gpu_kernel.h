/* The one kernel that tests run on a real CUDA driver. It waits, then fills or copies. The driver
   compiles it from PTX, so the other machine needs no toolkit. Tests use it through driver.h and
   kernels.h, which know the stand-in's way too. */
#ifndef TESTS_SUPPORT_GPU_KERNEL_H
#define TESTS_SUPPORT_GPU_KERNEL_H

#include <gpubuf/gpubuf.h>

#include <stdatomic.h>

/* A stall ends by itself after this, so that a mistake cannot hang the GPU. */
#define STALL_NANOSECONDS 5000000000U

/* One for each launch, in page-locked memory that the host and the kernel both reach. */
typedef struct {
    _Atomic uint32_t unfinished; /* the kernel clears it last */
    _Atomic uint32_t released;   /* the host sets it to end the wait early */
    _Atomic uint32_t timed_out;  /* the kernel sets it if the wait ran its full time */
    uint32_t unused;
} kernel_status;

/* The kernel's parameters, in order. Addresses and pitches are multiples of `unit_bytes`. */
typedef struct {
    uint64_t status; /* set by gpu_kernel_launch() */
    uint64_t wait_nanoseconds;
    uint64_t to, to_pitch;
    uint64_t from, from_pitch; /* with 0, it stores `value` */
    uint64_t value;
    uint64_t unit_bytes; /* 1 or 4 */
    uint64_t row_units, rows;
} kernel_job;

extern const char gpu_kernel_ptx[];

/* These abort on failure. A special stream is that of the thread's current context. */
void gpu_kernel_launch(gpubuf_stream stream, kernel_job job);
/* A kernel that traps, which breaks its context for good. */
void gpu_kernel_trap(gpubuf_stream stream);
/* Ends the wait of the stream's jobs of STALL_NANOSECONDS; aborts if one has timed out. */
void gpu_kernel_release(gpubuf_stream stream);

/* Jobs that have not finished, and those of them that wait to be released. */
size_t gpu_kernels_unfinished(void);
size_t gpu_kernels_stalled(void);

#endif
