/* The way into and out of every call: locking, counting, injected failures and thread state. */
#include "tests/standin/src/memory.h"
#include "tests/standin/src/stream.h"
#include "tests/standin/src/timing.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

struct driver driver;
_Thread_local bool in_callback, holds_driver_lock;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_uint callers_waiting; /* for the lock */
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static pthread_once_t loaded = PTHREAD_ONCE_INIT;
static pthread_key_t thread_exit_key;
static uint64_t resets;
static _Thread_local struct thread thread;

static void before_fork(void)
{
    pthread_mutex_lock(&lock);
}

static void after_fork_in_parent(void)
{
    pthread_mutex_unlock(&lock);
}

static void after_fork_in_child(void)
{
    driver.forked = driver.initialized;
    driver.hardware.clock &= !driver.forked; /* its sleepers are the parent's threads */
    callers_waiting = 0;
    pthread_cond_init(&progress, NULL);
    pthread_mutex_unlock(&lock);
}

static void thread_exits(void *unused)
{
    (void)unused;
    pthread_mutex_lock(&lock);
    holds_driver_lock = true;
    if (thread.driver_resets == resets)
        streams_drop_own(&thread);
    holds_driver_lock = false;
    pthread_mutex_unlock(&lock);
}

static void load(void)
{
    if (pthread_key_create(&thread_exit_key, thread_exits) != 0 ||
        pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) != 0)
        fatal("loading", "cannot register thread and fork handlers");
    driver_restart(NULL);
}

void driver_restart(const standin_settings *settings)
{
    driver = (struct driver){
        .settings = settings ? *settings : settings_from_environment(),
        .hardware = hardware_from_environment(),
        .count_violations = settings_count_violations(),
    };
    if (driver.settings.device_count < 0 || driver.settings.device_count > STANDIN_MAX_DEVICES)
        fatal("reset", "device_count is out of range");
    driver.random = scramble(driver.settings.seed);
    resets++;
    functions_reset_calls();
    handles_reset();
    work_reset();
    captures_reset();
    allocations_reset();
    vmm_reset();
    noise_reset();
    private_reset();
}

struct thread *this_thread(void)
{
    return &thread;
}

bool driver_lock(const char *call)
{
    if (holds_driver_lock)
        fatal(call, "a test kernel may not call the driver or its controls");
    pthread_once(&loaded, load);
    if (pthread_mutex_trylock(&lock) != 0) {
        callers_waiting++;
        pthread_mutex_lock(&lock);
        callers_waiting--;
    }
    holds_driver_lock = true;
    if (thread.driver_resets != resets) {
        thread = (struct thread){.driver_resets = resets};
        pthread_setspecific(thread_exit_key, &thread);
    }
    thread.call = call;
    thread.call_has_queued = false;
    return true;
}

bool driver_has_callers_waiting(void)
{
    return callers_waiting != 0;
}

void driver_leave(const bool *locked)
{
    assert_driver_locked();
    (void)locked;
    work_drain_deep_fifo();
    if (time_is_kept())
        time_pay_debt();
    holds_driver_lock = false;
    pthread_mutex_unlock(&lock);
}

CUresult driver_admit(struct function **self, unsigned traits)
{
    assert_driver_locked();
    if (!*self)
        *self = function_named(thread.call);
    if (driver.interlude.before == *self) {
        driver.interlude.before = NULL;
        driver_drop_lock_and_call(driver.interlude.run, driver.interlude.argument);
    }
    (*self)->calls++;
    thread.call = (*self)->name;
    charge_call(*self);
    if (traits & NEVER_FAILS)
        return CUDA_SUCCESS;
    thread.left_over_error = failure_for_call(*self, traits);
    if (!(traits & RELEASES) || !driver.hardware.left_over_errors)
        TRY(thread.left_over_error);
    REQUIRE(!driver.forked || (traits & SUCCEEDS_AFTER_FORK), NOT_INITIALIZED);
    REQUIRE(driver.initialized || (traits & BEFORE_INIT), NOT_INITIALIZED);
    CUcontext context = NULL;
    if (traits & NEEDS_CONTEXT)
        TRY(context_current(&context));
    return traits & UNSAFE_IN_CAPTURE ? captures_permit_unsafe_call() : CUDA_SUCCESS;
}

enum {
    SECOND = 1000000000,
    MOMENT = SECOND / 1000
};

void driver_drop_lock_and_sleep(void)
{
    driver_drop_lock_and_sleep_for(MOMENT);
}

void driver_drop_lock_and_sleep_for(long nanoseconds)
{
    assert_driver_locked();
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += (until.tv_nsec + nanoseconds) / SECOND;
    until.tv_nsec = (until.tv_nsec + nanoseconds) % SECOND;
    pthread_cond_timedwait(&progress, &lock, &until);
}

void driver_wake(void)
{
    pthread_cond_broadcast(&progress);
}

void driver_drop_lock_and_call(CUhostFn function, void *argument)
{
    assert_driver_locked();
    const char *call = thread.call;
    holds_driver_lock = false;
    pthread_mutex_unlock(&lock);
    function(argument);
    driver_lock(call);
    driver_wake();
}

uint64_t random_below(uint64_t bound)
{
    driver.random += 0x9e3779b97f4a7c15U;
    return scramble(driver.random) % bound;
}

void violation(const char *format, ...)
{
    assert_driver_locked();
    char cause[MESSAGE_BYTES - 128];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    (void)snprintf(driver.last_violation, sizeof driver.last_violation,
                   "%.64s: %s (seed %" PRIu64 ")", thread.call, cause, driver.settings.seed);
    driver.violations++;
    if (!driver.count_violations)
        fatal("violation", driver.last_violation);
}
