/* Controls of the stand-in CUDA driver. Needs no CUDA header and no linking but libdl. */
#ifndef GPUBUF_STANDIN_H
#define GPUBUF_STANDIN_H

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
       OUT_OF_MEMORY if it allocates, else UNKNOWN. Error names and cuGetProcAddress never fail. */
    void (*fail_call)(uint64_t nth);
    /* The same, counting only calls of one function. */
    void (*fail_named_call)(const char *name, uint64_t nth);
    /* The name of the call that was failed since arming, or NULL. */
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
