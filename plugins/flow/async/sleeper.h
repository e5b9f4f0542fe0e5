/* Sleeping until another thread changes something that a word_lock protects. */
#ifndef PLUGINS_FLOW_ASYNC_SLEEPER_H
#define PLUGINS_FLOW_ASYNC_SLEEPER_H

#include "common/lock_checks.h"

#include <semaphore.h>

/* On the sleeping thread's stack. The lock protects the list that it is in. */
struct sleeper {
    sem_t woken;
    struct sleeper *next;
};

/* sleeper_sleep must follow, after the lock is dropped. A wake in between is not lost. */
static inline void sleeper_add(struct sleeper **list, struct sleeper *sleeper)
{
    sem_init(&sleeper->woken, 0, 0);
    sleeper->next = *list;
    *list = sleeper;
}

static inline void sleeper_sleep(struct sleeper *sleeper)
{
    assert_no_locks_held();
    while (sem_wait(&sleeper->woken) != 0) { /* a signal handler ran */
    }
    sem_destroy(&sleeper->woken);
}

static inline void sleepers_wake(struct sleeper **list)
{
    while (*list) {
        struct sleeper *const sleeper = *list;
        *list = sleeper->next;
        sem_post(&sleeper->woken);
    }
}

#endif
