/*
 * The two kinds of lock: `word_lock` for sections that are short and seldom contended, and `mutex`
 * for those that may block. lock_checks.h explains ranks, and has assert_locked().
 */
#ifndef COMMON_LOCK_H
#define COMMON_LOCK_H

#include "common/compiler.h"
#include "common/lock_checks.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

/* Zero is unlocked. Waiters poll, so that unlocking is a plain store and touches nothing after. */
typedef struct word_lock {
    atomic_uint taken;
    LOCK_CHECK_FIELD
} word_lock;

#define WORD_LOCK_INITIALIZER(rank)                                                                \
    {                                                                                              \
        .taken = 0, LOCK_CHECK_INITIALIZER(rank)                                                   \
    }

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
    if (atomic_exchange_explicit(&lock->taken, 1, memory_order_acquire)) {
        return false;
    }
    note_lock_taken(lock);
    return true;
}

__attribute__((unused)) static SLOW_PATH void word_lock_contended(word_lock *lock)
{
    unsigned round = 0;
    do {
        back_off(round++);
    } while (atomic_load_explicit(&lock->taken, memory_order_relaxed) || !word_lock_try(lock));
}

/* Takes one of several locks of one rank. The caller says what keeps that from deadlocking. */
static inline void word_lock_take_among_equals(word_lock *lock)
{
    assert_no_lower_rank_held(lock);
    if (UNLIKELY(!word_lock_try(lock))) {
        word_lock_contended(lock);
    }
}

static inline void word_lock_take(word_lock *lock)
{
    assert_only_higher_ranks_held(lock);
    word_lock_take_among_equals(lock);
}

static inline void word_lock_drop(word_lock *lock)
{
    note_lock_dropped(lock);
    atomic_store_explicit(&lock->taken, 0, memory_order_release);
}

/* Waiters sleep. It holds no resources, so there is nothing to destroy. */
typedef struct mutex {
    pthread_mutex_t native;
    LOCK_CHECK_FIELD
} mutex;

#define MUTEX_INITIALIZER(rank)                                                                    \
    {                                                                                              \
        .native = PTHREAD_MUTEX_INITIALIZER, LOCK_CHECK_INITIALIZER(rank)                          \
    }

static inline bool mutex_try(mutex *lock)
{
    if (pthread_mutex_trylock(&lock->native) != 0) {
        return false;
    }
    note_lock_taken(lock);
    return true;
}

/* See word_lock_take_among_equals. */
static inline void mutex_take_among_equals(mutex *lock)
{
    assert_no_lower_rank_held(lock);
    pthread_mutex_lock(&lock->native);
    note_lock_taken(lock);
}

static inline void mutex_take(mutex *lock)
{
    assert_only_higher_ranks_held(lock);
    mutex_take_among_equals(lock);
}

static inline void mutex_drop(mutex *lock)
{
    note_lock_dropped(lock);
    pthread_mutex_unlock(&lock->native);
}

/* Sleeps until `condition` is signalled, and has the lock again when it returns. */
static inline void mutex_drop_and_wait(mutex *lock, pthread_cond_t *condition)
{
    note_lock_dropped(lock);
    pthread_cond_wait(condition, &lock->native);
    note_lock_taken(lock);
}

#endif
