/* A one-word lock for sections that are nearly always short and uncontended. */
#ifndef COMMON_LOCK_H
#define COMMON_LOCK_H

#include "common/compiler.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

/* Zero is unlocked. Waiters poll, so that unlocking is a plain store and touches nothing after. */
typedef struct word_lock {
    atomic_uint taken;
} word_lock;

/* Waits a little longer each round: spinning, then yielding, then sleeping. */
static inline void back_off(unsigned round)
{
    enum {
        SPIN_ROUNDS = 64,
        YIELD_ROUNDS = 256,
        SLEEP_NS = 50000
    };
    if (round < SPIN_ROUNDS) {
        cpu_relax();
    } else if (round < YIELD_ROUNDS) {
        sched_yield();
    } else {
        nanosleep(&(struct timespec){.tv_nsec = SLEEP_NS}, NULL);
    }
}

static inline bool word_lock_try(word_lock *lock)
{
    return !atomic_exchange_explicit(&lock->taken, 1, memory_order_acquire);
}

__attribute__((unused)) static SLOW_PATH void word_lock_contended(word_lock *lock)
{
    unsigned round = 0;
    do {
        back_off(round++);
    } while (atomic_load_explicit(&lock->taken, memory_order_relaxed) || !word_lock_try(lock));
}

static inline void word_lock_take(word_lock *lock)
{
    if (UNLIKELY(!word_lock_try(lock))) {
        word_lock_contended(lock);
    }
}

static inline void word_lock_drop(word_lock *lock)
{
    atomic_store_explicit(&lock->taken, 0, memory_order_release);
}

#endif
