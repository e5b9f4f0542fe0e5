/* One CUDA strategy, loaded without the core, so that each operation can be tested by itself. */
#ifndef TESTS_STRATEGY_CUDA_RIG_H
#define TESTS_STRATEGY_CUDA_RIG_H

#include "tests/support/support.h"

#include <gpubuf/strategy.h>

#include <cuda.h>

typedef struct rig_settings {
    const char *plugin; /* NULL: pinned */
    bool zero_copy, oversubscribe;
    bool no_staging, no_batches;
    int default_device;
    size_t staging_size; /* 0: 32 MiB */
    size_t copy_threads; /* 0: auto */
    size_t host_limit;   /* 0: none */
} rig_settings;

/* The process's one instance. `queue` is a stream of device 0. */
typedef struct rig_state {
    const gpubuf_strategy *ops;
    void *self;
    gpubuf_queue queue;
} rig_state;
extern rig_state rig;

#define RIG(operation, ...) rig.ops->operation(rig.self, __VA_ARGS__)
#define RIG_OK(operation, ...)                                                                     \
    REQUIRE(RIG(operation, __VA_ARGS__) == GPUBUF_OK, #operation ": %s", rig_error())

/* Runs init alone. */
gpubuf_status rig_try_open(rig_settings settings);
/* These skip the test without a GPU, and fail it if the stand-in is left holding anything. */
void rig_open(rig_settings settings);
void rig_close(void);

const char *rig_error(void);
/* All that has been logged as a warning since the rig opened. */
const char *rig_warnings(void);
uint64_t rig_stat_at(int place, const char *name);
uint64_t rig_stat(const char *name); /* of the host */
gpubuf_queue rig_stream(int device);

gpubuf_status rig_try_alloc(int place, size_t bytes, gpubuf_block *out);
/* A block that rig_close() frees. */
unsigned char *rig_alloc(int place, size_t bytes);

/* Heap memory, which rig_close() frees, that holds seeded noise. */
unsigned char *rig_noise(size_t bytes, uint64_t seed);

/* Contiguous pageable moves on the rig's stream. */
void rig_put(void *to, const void *from, size_t bytes);
void rig_require_equal(const void *device, const void *expected, size_t bytes);

/* What the program itself may ask of the driver. Each aborts on failure. */
int device_attribute(int device, CUdevice_attribute attribute);
/* A bit for each device whose primary context is active. */
unsigned active_contexts(void);
/* Retains the device's primary context and makes it current, as cudaSetDevice does. */
CUcontext program_uses(int device);

/* Skip the test unless the machine has these. The first two restart the stand-in. */
void need_devices(int count);
void need_two_peers(void);
void need_managed_memory(void);
/* Opens the rig, and gives the granularity of device 0, which must have virtual memory. */
size_t rig_open_for_mapping(void);

static inline gpubuf_move one_row(void *to, const void *from, size_t bytes)
{
    return (gpubuf_move){.to = to, .from = from, .bytes = bytes, .rows = 1};
}

#endif
