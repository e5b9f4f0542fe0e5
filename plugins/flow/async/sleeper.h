/* Sleeping until another thread changes something that a word_lock protects. */
#ifndef PLUGINS_FLOW_ASYNC_SLEEPER_H
#define PLUGINS_FLOW_ASYNC_SLEEPER_H

#include "common/lock_checks.h"

#include <semaphore.h>

/* On the sleeping thread's stack. The lock protects the list that it is in. */
struct sleeper {
    sem_t woken;
    struct sleeper *next;
    struct sleeper **list; /* NULL once it is out of that */
};

/* sleeper_sleep must follow, after the lock is dropped. A wake in between is not lost. */
static inline void sleeper_add(struct sleeper **list, struct sleeper *sleeper)
{
    sem_init(&sleeper->woken, 0, 0);
    sleeper->list = list;
    sleeper->next = *list;
    *list = sleeper;
}

/* sleeper_sleep for one that may be interrupted. sleeper_withdraw must follow. */
static inline void sleeper_wait(struct sleeper *sleeper)
{
    assert_no_locks_held();
    while (sem_wait(&sleeper->woken) != 0) { /* a signal handler ran */
    }
}

static inline void sleeper_sleep(struct sleeper *sleeper)
{
    sleeper_wait(sleeper);
    sem_destroy(&sleeper->woken);
}

/* Wakes it without the lock, and so leaves it in its list. */
static inline void sleeper_interrupt(struct sleeper *sleeper)
{
    sem_post(&sleeper->woken);
}

/* Under the lock, once nobody can interrupt it any more. */
static inline void sleeper_withdraw(struct sleeper *sleeper)
{
    if (sleeper->list) {
        struct sleeper **link = sleeper->list;
        while (*link != sleeper) {
            link = &(*link)->next;
        }
        *link = sleeper->next;
    }
    sem_destroy(&sleeper->woken);
}

static inline void sleepers_wake(struct sleeper **list)
{
    while (*list) {
        struct sleeper *const sleeper = *list;
        *list = sleeper->next;
        sleeper->list = NULL;
        sem_post(&sleeper->woken);
    }
}

#endif
