/*
 * The stand-in driver: a libcuda.so.1 that runs on the CPU, and runs queued work as late as CUDA's
 * rules allow, so that a missing wait gives wrong bytes. This header has what all its files share.
 *
 *   cuXxx() ── ENTER: lock, count, maybe fail (calls.c, failures.c)
 *      │
 *      ├─ memory ──> allocations, by address (memory.h)
 *      └─ work ────> stream (stream.h) ──> its fifo of ops (work.h) ──> checked for races (race.c)
 *                       └─ while capturing, a graph                     and run on demand
 * (schedule.c)
 *
 * An *op* is one queued copy, memset, kernel or wait. A *violation* is something that the real
 * driver would let pass, or crash on: a race, a bad address or a dead handle. The *controls*
 * (standin.h) are the extra functions that tests call.
 *
 * One lock guards everything. It is dropped only to sleep and to run a host function, which any
 * function that runs work may do: pointers to objects must be looked up again after those.
 */
#ifndef TESTS_STANDIN_SRC_DRIVER_H
#define TESTS_STANDIN_SRC_DRIVER_H

#include "common/simulated_clock.h"
#include "tests/standin/src/api.h"
#include "tests/standin/src/private_memory.h"
#include "tests/standin/src/spans.h"
#include "tests/standin/standin.h"

#include <assert.h>

enum {
    CONTEXT_STACK_DEPTH = 64,
    MAX_PERSISTENT_FAILURES = 8,
    MESSAGE_BYTES = 512
};

/* A device, which is also its own primary context. */
struct CUctx_st {
    size_t used_bytes, foreign_bytes;
    size_t overhead_bytes; /* what the context, its streams and its kernels take */
    size_t retains;
    bool active; /* false before the first retain, and from a reset until the next retain */
    bool kernels_loaded;
    unsigned long long id;  /* new each time that it becomes active */
    unsigned enabled_peers; /* a bit for each device */
    CUresult fault;
    struct stream *legacy;
    uint64_t resets;
    unsigned next_queue;
};

struct failure {
    const struct function *function; /* NULL: any */
    uint64_t countdown;              /* 1: the next call fails; 0: disarmed */
    CUresult result;                 /* CUDA_SUCCESS: the function's usual failure */
};

struct interlude {
    const struct function *before; /* NULL: disarmed */
    CUhostFn run;
    void *argument;
};

struct thread {
    uint64_t driver_resets; /* the rest is stale unless this is the driver's count */
    CUcontext contexts[CONTEXT_STACK_DEPTH];
    size_t depth;
    CUstream own_streams[STANDIN_MAX_DEVICES];
    uint64_t own_stream_resets[STANDIN_MAX_DEVICES];
    CUstreamCaptureMode capture_mode;
    CUresult left_over_error; /* injected into the current call, which goes ahead all the same */
    const char *call;         /* the function that it is in */

    /* For simulated time: see timing.h. */
    double owed; /* seconds that its calls have cost, and that it has yet to sleep off */
    double next_kernel_seconds;
    bool call_has_queued;
};

struct simulated_time {
    double now;
    double staging_until; /* when the host's copy threads will be free */
    struct fifo *running[STANDIN_MAX_DEVICES][SIMULATED_ENGINES]; /* whose first op each has */
    simulated_observer *observer;
    void *observer_user;
    size_t copied_bytes; /* the most that a copy really moves; 0: all */
};

extern struct driver {
    standin_settings settings;
    standin_hardware hardware;
    unsigned devices_with_contexts;
    bool initialized, forked;
    struct CUctx_st devices[STANDIN_MAX_DEVICES];
    standin_resources live;
    standin_traffic traffic;
    uint64_t host_waits;
    uint64_t random;
    struct simulated_time time;

    struct failure one_shot, persistent[MAX_PERSISTENT_FAILURES];
    size_t persistent_count;
    uint64_t failed_calls;
    const char *failed_call;
    bool fail_allocations;
    struct interlude interlude;

    bool count_violations;
    uint64_t violations;
    char last_violation[MESSAGE_BYTES];
} driver;

#define TRY(call)                                                                                  \
    do {                                                                                           \
        const CUresult tried = (call);                                                             \
        if (tried != CUDA_SUCCESS)                                                                 \
            return tried;                                                                          \
    } while (0)

#define REQUIRE(condition, error) TRY((condition) ? CUDA_SUCCESS : CUDA_ERROR_##error)

/* calls.c */
enum call_traits {
    PLAIN = 0,
    BEFORE_INIT = 1,
    NEVER_FAILS = 2,
    NEEDS_CONTEXT = 4,
    ALLOCATES = 8,
    UNSAFE_IN_CAPTURE = 16,
    SUCCEEDS_AFTER_FORK = 32,
    THREAD_STATE = 64, /* it touches only the calling thread's state */
    RELEASES = 128,    /* it ends with `return released();` */
};

/* Holds the lock until the enclosing function returns. */
#define LOCKED                                                                                     \
    __attribute__((cleanup(driver_leave), unused)) const bool locked = driver_lock(__func__)

/* Opens a driver function: locks, counts the call, and returns from it if it must fail. */
#define ENTER(traits)                                                                              \
    static struct function *self;                                                                  \
    REQUIRE(!in_callback || ((traits)&NEVER_FAILS), NOT_PERMITTED);                                \
    LOCKED;                                                                                        \
    TRY(driver_admit(&self, traits))

extern _Thread_local bool in_callback;
extern _Thread_local bool holds_driver_lock;
#define assert_driver_locked() assert(holds_driver_lock)
bool driver_lock(const char *call);
void driver_leave(const bool *locked);
CUresult driver_admit(struct function **self, unsigned traits);
void driver_restart(const standin_settings *settings);
/* Drops the lock until driver_wake, or for a moment: a stream may be watching plain memory. */
void driver_drop_lock_and_sleep(void);
void driver_drop_lock_and_sleep_for(long nanoseconds);
bool driver_has_callers_waiting(void);
void driver_wake(void);
void driver_drop_lock_and_call(CUhostFn function, void *argument);
struct thread *this_thread(void);
uint64_t random_below(uint64_t bound);
__attribute__((format(printf, 1, 2))) void violation(const char *format, ...);

static inline CUresult released(void)
{
    return this_thread()->left_over_error;
}

/* failures.c */
void failure_arm_once(const char *name, uint64_t nth);
void failure_arm_persistent(const char *name, uint64_t nth, CUresult result);
void failures_disarm(void);
/* Counts the call against each armed failure. CUDA_SUCCESS if it may go ahead. */
CUresult failure_for_call(const struct function *function, unsigned traits);

static inline CUresult shortage_result(void)
{
    return driver.hardware.wsl ? CUDA_ERROR_NOT_READY : CUDA_ERROR_OUT_OF_MEMORY;
}

/* settings.c */
standin_hardware hardware_from_environment(void);
standin_settings settings_from_environment(void);
bool settings_count_violations(void);

/* symbols.c */
struct function {
    const char *name;
    int version;
    void (*address)(void);
    uint64_t calls;
    double price; /* in simulated seconds; 0 until it has been looked up */
};
/* The first version of the function, which keeps the count; a _v2 suffix is ignored. */
struct function *function_named(const char *name);
uint64_t functions_total_calls(void);
void functions_reset_calls(void);

/* context.c */
CUresult context_current(CUcontext *out);
CUresult context_check(CUcontext context);
/* Kernels take device memory at the first launch. */
CUresult context_load_kernels(CUcontext context);
CUresult device_check(CUdevice device);
bool devices_are_peers(CUdevice device, CUdevice peer);

static inline CUdevice device_of(CUcontext context)
{
    return (CUdevice)(context - driver.devices);
}

/* handles.c: numbers that stand for objects, so that a stale or wild one is recognised. */
enum handle_kind {
    HANDLE_STREAM,
    HANDLE_EVENT,
    HANDLE_GRAPH,
    HANDLE_EXEC,
    HANDLE_MEMORY,
    HANDLE_KINDS
};
void *handle_open(enum handle_kind kind, void *object);
/* NULL if the handle is not open. */
void *handle_find(enum handle_kind kind, const void *handle);
/* The same, but a handle that is neither open nor NULL is a violation. */
void *handle_use(enum handle_kind kind, const void *handle);
void handle_close(enum handle_kind kind, const void *handle);
/* Closes it so that no later object gets the same handle, not even a stream. */
void handle_retire(enum handle_kind kind, const void *handle);
/* Iterates over open objects; start with *cursor = 0. */
void *handle_next(enum handle_kind kind, size_t *cursor);
void handles_reset(void);

/* Device addresses and handles are integers in the API and pointers in the controls. */
static inline void *as_pointer(uintptr_t address)
{
    return (void *)address;
}

#endif
