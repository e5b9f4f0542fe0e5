/*
 * The opencl strategy: buffers mirrored in the shared virtual memory (SVM) of one OpenCL device.
 *
 * SVM gives device memory as plain pointers, which the pool can divide and kernels can take.
 *
 *   opencl_instance, one a runtime ──> opencl_device, one a process ──> cl_context
 *     └─ known queues: cl_command_queue -> id       └─ bytes allocated
 *
 *   gpubuf or CUDA   here                                                   file
 *   device memory    coarse-grained SVM, which the CPU never touches        memory.c
 *   page-locked      fine-grained SVM if the device has it, else malloc     memory.c
 *   copy, fill       one command for each row                               transfers.c
 *   stream           an in-order cl_command_queue                           queues.c
 *   event            a slot for the cl_event of the latest marker           events.c
 *   primary context  a cl_context that the process's runtimes share         device.c
 *
 * A marker is a command that completes when all before it in its queue has. A barrier holds back
 * all after it until an event completes. A driver may keep commands to itself until their queue is
 * flushed, so whatever another queue or a poll may wait for is flushed when it is queued.
 */
#ifndef PLUGINS_STRATEGY_OPENCL_OPENCL_H
#define PLUGINS_STRATEGY_OPENCL_OPENCL_H

#include "common/lock.h"
#include "common/try.h"
#include "plugins/backend/opencl/driver.h"

#include <gpubuf/strategy.h>

/* No lock is taken while another is held, so all have one rank. */
enum opencl_lock_rank {
    OPENCL_RANK_DEVICES = 0,
    OPENCL_RANK_QUEUES = 0,
    OPENCL_RANK_EVENT = 0,
};

enum {
    /* OpenCL gives no part of a text that does not fit, so this is far more than names need. */
    OPENCL_TEXT_BYTES = 1024
};

/* A device with its context. Only `allocated` changes while it has users. */
typedef struct opencl_device {
    cl_device_id id;
    cl_context context;
    char name[OPENCL_TEXT_BYTES];
    unsigned version; /* 100 * major + 10 * minor */
    size_t total_bytes;
    size_t largest_allocation;
    bool has_fine_grained_memory;
    /* OpenCL cannot tell free memory, and a driver may fail only at first use, so we count. */
    atomic_size_t allocated;

    /* Protected by the lock of the list of devices, in device.c. */
    unsigned users;
    struct opencl_device *next;
} opencl_device;

typedef struct opencl_instance {
    const gpubuf_services *services;
    const opencl_driver *cl;
    opencl_device *device;
    atomic_uint_least64_t commands; /* Copies and fills queued, for the counter. */

    mutex queues_lock; /* Protects the rest. */
    struct known_queue *queues;
    size_t queue_count;
    size_t sweep_at_count; /* See forget_abandoned_queues. */
    uint64_t last_queue_id;
} opencl_instance;

/* Calls clNAME, and gives a gpubuf_status with the failure worded. */
#define OPENCL_CALL(opencl, name, ...)                                                             \
    (opencl_is_forked() ? opencl_refuse_fork(opencl)                                               \
                        : opencl_check(opencl, "cl" #name, (opencl)->cl->name(__VA_ARGS__)))

/* device.c */

/* Sets `opencl->device` to the process's one record of that device, making its context if new. */
gpubuf_status opencl_device_open(opencl_instance *opencl, cl_device_id id);
void opencl_device_close(opencl_instance *opencl);

/* From now on, forked children refuse to call the driver: they lack its threads, and would hang. */
gpubuf_status opencl_watch_for_forks(const opencl_instance *opencl);
bool opencl_is_forked(void);
gpubuf_status opencl_refuse_fork(const opencl_instance *opencl);

/* The status that stands for the result of `call`, worded if it is a failure. */
gpubuf_status opencl_check(const opencl_instance *opencl, const char *call, cl_int result);

/* choose.c */

/* The best device that the keys `platform` and `device` allow. */
gpubuf_status opencl_choose_device(const opencl_instance *opencl, cl_device_id *out);

/* queues.c */

/* Lets go of the queues that nobody else holds any more. */
void opencl_forget_abandoned_queues(opencl_instance *opencl);
void opencl_forget_all_queues(opencl_instance *opencl);

/* The operations, which <gpubuf/strategy.h> describes. `self` is the opencl_instance. */

gpubuf_status opencl_alloc(void *self, const gpubuf_request *request, gpubuf_block *out,
                           gpubuf_fence_set *pending);
void opencl_free(void *self, const gpubuf_block *block, uint32_t lane, const gpubuf_fence *fences,
                 size_t count);

gpubuf_status opencl_transfer(void *self, gpubuf_queue queue, const gpubuf_move *moves,
                              size_t count, uint32_t flags);
gpubuf_status opencl_copy_device(void *self, gpubuf_queue queue, int from_device,
                                 const gpubuf_move *moves, size_t count);
gpubuf_status opencl_fill(void *self, gpubuf_queue queue, const gpubuf_move *moves, size_t count,
                          const void *pattern, size_t pattern_bytes);

gpubuf_status opencl_stream_create(void *self, int device, gpubuf_stream *out);
void opencl_stream_destroy(void *self, gpubuf_queue queue);
gpubuf_status opencl_stream_identify(void *self, gpubuf_queue queue, uint64_t *out);
gpubuf_status opencl_stream_synchronize(void *self, gpubuf_queue queue);

gpubuf_status opencl_stream_wait(void *self, gpubuf_queue queue, gpubuf_event event);
gpubuf_status opencl_event_create(void *self, int device, gpubuf_event *out);
void opencl_event_destroy(void *self, int device, gpubuf_event event);
gpubuf_status opencl_event_record(void *self, gpubuf_queue queue, gpubuf_event event);
gpubuf_status opencl_event_query(void *self, int device, gpubuf_event event, bool *done);
gpubuf_status opencl_event_synchronize(void *self, int device, gpubuf_event event);

#endif
