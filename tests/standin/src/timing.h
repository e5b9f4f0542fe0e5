/*
 * Simulated time, which is kept only while `driver.hardware.clock` is set. Work then runs when it
 * would end on an H200, and no longer as late as it can.
 *
 *   a call ── prices.c ──> what its thread owes, and what its op needs of an engine
 *                              │                          │
 *                         host_time.c                 engines.c
 *                         a thread sleeps off its     as time passes, each engine takes the
 *                         debt, or until work ends    oldest op that may run
 *
 * There is one time for the whole process. It stands still while any thread runs, and once all of
 * them sleep (other_threads.c) it jumps to the moment at which the first wakes. So the machine's
 * own speed and load have no bearing on it.
 */
#ifndef TESTS_STANDIN_SRC_TIMING_H
#define TESTS_STANDIN_SRC_TIMING_H

#include "tests/standin/src/work.h"

#include <sys/types.h>

#define MICROSECOND 1e-6

static inline bool time_is_kept(void)
{
    return driver.hardware.clock;
}

/* prices.c. These add to what the calling thread owes, and do nothing unless time is kept. */
void charge_call(struct function *function);
/* Also fills in the op's `cost`. */
void charge_op(struct fifo *fifo, struct op *op);
void charge_timed_record(void);
void charge_page_locking(size_t bytes, bool registers);
void charge_mapping(size_t bytes);
/* The CPU's copy of that many bytes into staging slots, or out of them. */
void charge_staging(simulated_engine direction, size_t bytes);
/* The share of its own rate that each direction of a link keeps while the other is busy. */
double duplex_share(void);

/* engines.c */
/* Starts what can start now, and tells when something next starts or ends; INFINITY if never. */
double engines_next_event(void);
/* Moves the time on, to no later than that. It may drop the lock to run a host function. */
void engines_advance(double until);

/* host_time.c */
/* Sleeps off the thread's debt, unless that is too small to matter to any other thread. */
void time_pay_debt(void);
/* Sleeps until the work before `target` has run. False if some of it is stalled. */
bool time_wait_for(const struct clock *target);

/* other_threads.c */
/* Whether the kernel has every thread of the process asleep, but for those that are `excused`. */
bool other_threads_are_asleep(bool (*excused)(pid_t thread));

#endif
