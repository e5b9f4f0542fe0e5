/* Loads the kernel into each CUDA context that needs it, launches it, and tracks the launches. */
#include "tests/support/gpu_kernel.h"

#include "tests/support/driver.h"
#include "tests/support/opencl.h"
#include "tests/support/require.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    SLOTS = 16384, /* far more launches than the driver lets a few streams queue */
    THREADS = 512,
    CAPTURE_MODE_RELAXED = 2,
    REGISTER_DEVICE_MAP = 2,
    PARAMETERS = sizeof(kernel_job) / sizeof(uint64_t),
};

#define MUST(name, types, ...)                                                                     \
    do {                                                                                           \
        const int result = DRIVER_CALL(name, types, __VA_ARGS__);                                  \
        REQUIRE(result == 0, #name " gave %d", result);                                            \
    } while (0)

/* Who may release a stall. The per-thread stream has one handle in all threads. */
typedef struct {
    bool waiting;
    gpubuf_stream stream;
    pthread_t thread;
} stall_owner;

/* The kernel in one context. It ends with the context, whose id is never used again; the host's
   memory is kept, so that a late look at a status is harmless. */
typedef struct loaded_kernel {
    struct loaded_kernel *next;
    unsigned long long context_id;
    void *run_job, *run_trap;
    kernel_status *statuses; /* SLOTS. Graphs share slot 0, which is not tracked. */
    unsigned long long statuses_on_device;
    stall_owner stalls[SLOTS];
    size_t last_slot;
} loaded_kernel;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* the list, and the choice of slots */
static loaded_kernel *loaded;

/* The driver loads code lazily, and a load may wait for the kernels that are running. Both
   functions are fetched here, before the first stall, so that no later launch waits behind one. */
static loaded_kernel *load_into_current_context(unsigned long long context_id)
{
    const size_t bytes = SLOTS * sizeof(kernel_status);
    loaded_kernel *self = calloc(1, sizeof *self);
    REQUIRE(self && (self->statuses = aligned_alloc((size_t)getpagesize(), bytes)), "no memory");
    memset(self->statuses, 0, bytes);
    self->context_id = context_id;

    int mode = CAPTURE_MODE_RELAXED; /* a test may be capturing a graph */
    void *module = NULL;
    MUST(cuThreadExchangeStreamCaptureMode, (int *), &mode);
    MUST(cuModuleLoadData, (void **, const void *), &module, gpu_kernel_ptx);
    MUST(cuModuleGetFunction, (void **, void *, const char *), &self->run_job, module, "run_job");
    MUST(cuModuleGetFunction, (void **, void *, const char *), &self->run_trap, module, "run_trap");
    MUST(cuMemHostRegister, (void *, size_t, unsigned), self->statuses, bytes, REGISTER_DEVICE_MAP);
    MUST(cuMemHostGetDevicePointer, (unsigned long long *, void *, unsigned),
         &self->statuses_on_device, self->statuses, 0);
    MUST(cuThreadExchangeStreamCaptureMode, (int *), &mode);
    return self;
}

/* Makes the stream's context current, until launch_and_leave(). */
static loaded_kernel *enter(gpubuf_stream stream)
{
    void *context = NULL;
    unsigned long long id = 0;
    MUST(cuStreamGetCtx, (gpubuf_stream, void **), stream, &context);
    MUST(cuCtxGetId, (void *, unsigned long long *), context, &id);
    MUST(cuCtxPushCurrent, (void *), context);
    pthread_mutex_lock(&lock);
    loaded_kernel *self = loaded;
    while (self && self->context_id != id) {
        self = self->next;
    }
    if (!self) {
        self = load_into_current_context(id);
        self->next = loaded;
        loaded = self;
    }
    pthread_mutex_unlock(&lock);
    return self;
}

static void launch_and_leave(void *function, gpubuf_stream stream, void **parameters)
{
    void *context = NULL;
    MUST(cuLaunchKernel,
         (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
          gpubuf_stream, void **, void **),
         function, 1, 1, 1, THREADS, 1, 1, 0, stream, parameters, NULL);
    MUST(cuCtxPopCurrent, (void **), &context);
}

static size_t take_slot(loaded_kernel *self, gpubuf_stream stream, bool stalls)
{
    pthread_mutex_lock(&lock);
    size_t slot = self->last_slot;
    do {
        slot = slot % (SLOTS - 1) + 1;
        REQUIRE(slot != self->last_slot, "%d kernels are unfinished", SLOTS);
    } while (self->statuses[slot].unfinished || self->stalls[slot].waiting);
    self->last_slot = slot;
    self->statuses[slot].unfinished = 1;
    self->statuses[slot].released = 0;
    self->statuses[slot].timed_out = 0;
    self->stalls[slot] = (stall_owner){stalls, stream, pthread_self()};
    pthread_mutex_unlock(&lock);
    return slot;
}

void gpu_kernel_launch(gpubuf_stream stream, kernel_job job)
{
    if (testing_opencl()) {
        opencl_job_launch(stream, job);
        return;
    }
    loaded_kernel *self = enter(stream);
    int capturing = 0;
    MUST(cuStreamIsCapturing, (gpubuf_stream, int *), stream, &capturing);
    const size_t slot =
        capturing ? 0 : take_slot(self, stream, job.wait_nanoseconds == STALL_NANOSECONDS);
    job.status = self->statuses_on_device + slot * sizeof(kernel_status);
    void *parameters[PARAMETERS];
    for (size_t i = 0; i < PARAMETERS; i++) {
        parameters[i] = (char *)&job + i * sizeof(uint64_t);
    }
    launch_and_leave(self->run_job, stream, parameters);
}

void gpu_kernel_trap(gpubuf_stream stream)
{
    launch_and_leave(enter(stream)->run_trap, stream, NULL);
}

void gpu_kernel_release(gpubuf_stream stream)
{
    if (testing_opencl()) {
        opencl_job_release(stream);
        return;
    }
    pthread_mutex_lock(&lock);
    for (loaded_kernel *self = loaded; self; self = self->next) {
        for (size_t slot = 1; slot < SLOTS; slot++) {
            stall_owner *stall = &self->stalls[slot];
            if (stall->waiting && stall->stream == stream &&
                (stream != PER_THREAD_STREAM || pthread_equal(stall->thread, pthread_self()))) {
                REQUIRE(!self->statuses[slot].timed_out,
                        "a stall timed out: something waited for the stalled stream");
                self->statuses[slot].released = 1;
                stall->waiting = false;
            }
        }
    }
    pthread_mutex_unlock(&lock);
}

static size_t count_unfinished(bool only_stalls)
{
    size_t count = 0;
    pthread_mutex_lock(&lock);
    for (const loaded_kernel *self = loaded; self; self = self->next) {
        for (size_t slot = 1; slot < SLOTS; slot++) {
            count +=
                self->statuses[slot].unfinished && (!only_stalls || self->stalls[slot].waiting);
        }
    }
    pthread_mutex_unlock(&lock);
    return count;
}

size_t gpu_kernels_unfinished(void)
{
    return testing_opencl() ? opencl_jobs_unfinished() : count_unfinished(false);
}

size_t gpu_kernels_stalled(void)
{
    return testing_opencl() ? opencl_jobs_stalled() : count_unfinished(true);
}
