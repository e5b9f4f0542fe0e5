/* Threads sleep in simulated time, and the last one to fall asleep moves it on. */
#include "tests/standin/src/timing.h"

#include <math.h>
#include <time.h>
#include <unistd.h>

/* Cheap calls are made under spin locks, which a thread must not hold while it sleeps. */
#define LEAST_DEBT_PAID (2.5 * MICROSECOND)

/* Real time. A thread that spins while it waits for a sleeper would otherwise stop time for good.
 */
#define MOST_SECONDS_STANDING_STILL 2.0

enum {
    /* A thread that goes to sleep elsewhere tells nobody, so sleepers look again this often. */
    NANOSECONDS_BETWEEN_LOOKS = 100000
};

/* On its thread's stack. It wakes once both the time has come and the work has run. */
struct sleeper {
    LIST_ENTRY(sleeper) link;
    pid_t thread;
    double until;
    const struct clock *target;
};

static LIST_HEAD(, sleeper) sleepers;
static bool is_moving; /* a thread is moving the time on, and may be in a host function */

static bool is_due(const struct sleeper *sleeper)
{
    return sleeper->until <= driver.time.now && work_has_run(sleeper->target);
}

static bool any_is_due(void)
{
    for (const struct sleeper *each = LIST_FIRST(&sleepers); each; each = LIST_NEXT(each, link))
        if (is_due(each))
            return true;
    return false;
}

static bool is_sleeper(pid_t thread)
{
    for (const struct sleeper *each = LIST_FIRST(&sleepers); each; each = LIST_NEXT(each, link))
        if (each->thread == thread)
            return true;
    return false;
}

static double next_alarm(void)
{
    double next = INFINITY;
    for (const struct sleeper *each = LIST_FIRST(&sleepers); each; each = LIST_NEXT(each, link))
        if (each->until > driver.time.now)
            next = fmin(next, each->until);
    return next;
}

/* False if nothing is left to happen, and still no sleeper is due. */
static bool move_time_until_one_is_due(void)
{
    is_moving = true;
    while (!any_is_due()) {
        const double event = engines_next_event();
        const double next = fmin(event, next_alarm());
        if (any_is_due() || isinf(next))
            break;
        engines_advance(next);
    }
    is_moving = false;
    driver_wake();
    return any_is_due();
}

static double real_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* A thread that waits for the driver's lock is asleep to the kernel, but has work to do. */
static bool all_threads_are_asleep(void)
{
    return other_threads_are_asleep(is_sleeper) && !driver_has_callers_waiting();
}

bool time_wait_for(const struct clock *target)
{
    assert_driver_locked();
    struct thread *thread = this_thread();
    struct sleeper self = {
        .thread = gettid(), .until = driver.time.now + thread->owed, .target = target};
    thread->owed = 0;
    LIST_INSERT_HEAD(&sleepers, &self, link);
    double last_seen = driver.time.now;
    double seen_since = real_seconds();
    for (bool is_stalled = false; !is_due(&self) && !is_stalled;) {
        if (driver.time.now != last_seen) {
            last_seen = driver.time.now;
            seen_since = real_seconds();
        }
        if (!is_moving && !any_is_due() &&
            (all_threads_are_asleep() || real_seconds() > seen_since + MOST_SECONDS_STANDING_STILL))
            is_stalled = !move_time_until_one_is_due();
        else
            driver_drop_lock_and_sleep_for(NANOSECONDS_BETWEEN_LOOKS);
    }
    LIST_REMOVE(&self, link);
    return work_has_run(target);
}

void time_pay_debt(void)
{
    if (this_thread()->owed >= LEAST_DEBT_PAID && !in_callback)
        time_wait_for(&(struct clock){0});
}

static bool is_on(void)
{
    LOCKED;
    return time_is_kept();
}

static double seconds(void)
{
    LOCKED;
    return driver.time.now + this_thread()->owed;
}

static void spend(double duration)
{
    LOCKED;
    this_thread()->owed += duration;
}

static void next_is_kernel(double duration)
{
    LOCKED;
    this_thread()->next_kernel_seconds = fmax(duration, MICROSECOND);
}

static void observe(simulated_observer *observer, void *user)
{
    LOCKED;
    driver.time.observer = observer;
    driver.time.observer_user = user;
}

static void shorten_copies(size_t bytes)
{
    LOCKED;
    driver.time.copied_bytes = bytes;
}

__attribute__((visibility("default"))) const simulated_clock gpubuf_simulated_clock = {
    .is_on = is_on,
    .seconds = seconds,
    .spend = spend,
    .next_is_kernel = next_is_kernel,
    .observe = observe,
    .shorten_copies = shorten_copies,
};
