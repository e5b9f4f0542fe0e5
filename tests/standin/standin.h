/* Controls of the stand-in CUDA driver. Needs no CUDA header and no linking but libdl. */
#ifndef TESTS_STANDIN_STANDIN_H
#define TESTS_STANDIN_STANDIN_H

#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    STANDIN_MAX_DEVICES = 8
};

/* A CUstream. NULL is the legacy stream of the thread's current context. */
typedef struct CUstream_st *standin_stream;

/* Each field is first read from the variable GPUBUF_STANDIN_<NAME> beside it. */
typedef struct {
    uint64_t seed;       /* SEED, 1: the order in which queued work runs */
    size_t device_bytes; /* MEMORY, 8GiB: of each device */
    int device_count;    /* DEVICES, 1: with 0, cuInit answers NO_DEVICE */
    int driver_version;  /* VERSION, 13000: newer functions are missing */
    bool peer_access;    /* PEER, 1 */
    bool vmm;            /* VMM, 1 */
} standin_settings;

/* Ways in which memory from cuMemCreate can be shared with a network card or another process. */
enum {
    STANDIN_RDMA = 1,
    STANDIN_POSIX_HANDLE = 2,
    STANDIN_FABRIC_HANDLE = 4
};

/* How real machines differ. Each field is first read from GPUBUF_STANDIN_<NAME>, as above. */
typedef struct {
    unsigned sharing;         /* SHARING, 3: the ways that the device's attributes offer */
    unsigned refused_sharing; /* REFUSED_SHARING, 0: those that cuMemCreate refuses all the same */
    bool wsl; /* WSL, 0: a shortage is NOT_READY, and there is no concurrent managed access */
    /* Device memory that the driver takes for itself. cuMemGetInfo sees it; `resources` does not.
     */
    size_t context_bytes; /* CONTEXT_MEMORY, 0: for each context */
    size_t stream_bytes;  /* STREAM_MEMORY, 0: for each stream created */
    size_t kernel_bytes;  /* KERNEL_MEMORY, 0: at the first `launch` in each context */
    /* QUEUES, 0: each stream has a hardware queue of its own. Otherwise a device's streams take
       this many queues in turn, and work in one queue runs in the order in which it was queued. */
    unsigned queues;
    /* LEFT_OVER_ERRORS, 0: an injected failure of a free, destroy or release stands for an error
       left over from earlier work, so the call takes effect all the same and must not be repeated.
     */
    bool left_over_errors;
    /* CLOCK, 0: keep simulated time, which common/simulated_clock.h reads. Change it only while no
       work is queued. */
    bool clock;
    unsigned copy_threads; /* COPY_THREADS, 12: of the simulated host, to fill staging slots */
} standin_hardware;

/* What is live now, over all devices. Peaks are since the last reset or reset_counters. */
typedef struct {
    size_t device_bytes, device_peak; /* cuMemAlloc, cuMemAllocAsync and cuMemCreate */
    size_t locked_bytes, locked_peak; /* cuMemHostAlloc and cuMemHostRegister */
    size_t managed_bytes, managed_peak;
    size_t streams, events, graphs;
    size_t handles, mappings, reservations; /* virtual memory */
    size_t context_retains;
} standin_resources;

/* Bytes that copies and prefetches were asked to move. */
typedef struct {
    uint64_t to_device, to_host, within_device, between_devices, prefetched;
} standin_traffic;

typedef enum {
    STANDIN_READ = 1,
    STANDIN_WRITE = 2,
    STANDIN_READ_WRITE = 3
} standin_mode;

/* `rows` runs of `bytes` bytes, `pitch` bytes apart. `rows` 0 means 1. */
typedef struct {
    const void *address;
    size_t bytes;
    standin_mode mode;
    size_t rows, pitch;
} standin_range;

/* A test kernel. data[i] is where the CPU reaches ranges[i].address, with the same pitch.
   It runs late, on whichever thread forces it, and may not call the driver. */
typedef void standin_kernel(void *const *data, void *argument);

typedef struct {
    /* The settings in force. */
    standin_settings (*settings)(void);
    /* Drops all work, memory, streams, faults and counts, as in a new process before cuInit.
       NULL: the environment's settings. No other thread may be using the driver. */
    void (*reset)(const standin_settings *settings);

    /* Calls of one function, named without suffix ("cuEventRecord"), or of all for NULL.
       A name that the stand-in lacks aborts, so that a typing slip cannot pass as zero. */
    uint64_t (*calls)(const char *name);
    /* Calls that would block the host on real hardware were the GPU busy. */
    uint64_t (*host_waits)(void);
    standin_traffic (*traffic)(void);
    /* Zeroes calls, host waits and traffic, and lowers the peaks to what is live. */
    void (*reset_counters)(void);
    standin_resources (*resources)(void);
    /* Operations queued and not yet run. */
    size_t (*pending)(void);

    /* The nth call from now (1 is the next, 0 disarms) fails once and has no effect: with
       OUT_OF_MEMORY if it allocates, else UNKNOWN. It passes over the calls that work on a broken
       device too: those that read or set only the thread's context or capture mode, cuCtxGetId,
       error names and cuGetProcAddress. */
    void (*fail_call)(uint64_t nth);
    /* The same, counting only calls of one function. */
    void (*fail_named_call)(const char *name, uint64_t nth);
    /* The name of the first call that was failed since arming, or NULL. */
    const char *(*failed_call)(void);
    /* While on, every allocation of device, page-locked or managed memory is OUT_OF_MEMORY. */
    void (*fail_allocations)(bool on);
    /* Another program now holds `bytes` of the device in all; 0 gives them back. */
    void (*take_memory)(int device, size_t bytes);

    /* Work queued on the stream after `stall` does not run until `release`, from any thread.
       Like `fault` and `launch`, these return a CUresult and are not counted as calls. */
    int (*stall)(standin_stream);
    int (*release)(standin_stream);
    /* Queues a kernel that traps: once it has run, its context answers LAUNCH_FAILED for good. */
    int (*fault)(standin_stream);
    /* Queues `kernel` (NULL: only the accesses). The ranges enter the race detector, and must be
       memory that the stream's device can reach. As in a real launch, `argument_bytes` of
       `argument` are copied; with 0 the pointer itself is passed. Can be captured in a graph. */
    int (*launch)(standin_stream, standin_kernel *kernel, const void *argument,
                  size_t argument_bytes, const standin_range *ranges, size_t count);
    /* Declares that the CPU touches this range now: a violation if it is device memory, or if
       conflicting work has not been waited for. */
    void (*cpu_access)(standin_range range);
    /* Runs all work that is not stalled, without ordering the host after it. */
    void (*run_pending)(void);

    /* A violation (a race, a bad address, a destroyed handle) prints its cause and aborts,
       unless counting is on; GPUBUF_STANDIN_COUNT_VIOLATIONS=1 also turns it on. */
    void (*count_violations)(bool on);
    uint64_t (*violations)(void);
    /* The cause of the latest violation, or "". */
    const char *(*last_violation)(void);

    /* From the nth call on (1 is the next), every call of the function fails and has no effect,
       until `stop_failing`. It answers `result`, or for 0 as `fail_call` does. Up to 8 of these
       can be armed at once. NULL means all the functions that `fail_call` counts. */
    void (*keep_failing)(const char *name, uint64_t nth, int result);
    /* Disarms `keep_failing`, `fail_call` and `fail_named_call`. */
    void (*stop_failing)(void);
    /* How many calls those three have failed since the last reset or reset_counters. */
    uint64_t (*failed_calls)(void);

    standin_hardware (*hardware)(void);
    /* Applies to what is made from now on. `reset` goes back to the environment's values. */
    void (*set_hardware)(const standin_hardware *hardware);
    /* A bit for each device that has had a context since the last reset, however briefly. */
    unsigned (*devices_with_contexts)(void);
    /* Queues one rank's part of a collective: a kernel that ends only when all `ranks` kernels
       with this `id` have started, each on its own stream. It orders no memory between them. */
    int (*collective)(standin_stream, uint64_t id, unsigned ranks);
    /* The next call of the named function first runs `interlude`, on the calling thread and without
       the driver's lock. So a test can have another thread act at just that moment. */
    void (*before_call)(const char *name, void (*interlude)(void *), void *argument);
} standin_controls;

/* The controls, or NULL when libcuda.so.1 is a real driver or is missing. */
static inline const standin_controls *standin_find(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!driver)
        return NULL;
    const standin_controls *controls =
        (const standin_controls *)dlsym(driver, "gpubuf_standin_controls");
    dlclose(driver);
    return controls;
}

#endif
