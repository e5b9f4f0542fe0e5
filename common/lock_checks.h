/*
 * Assertions about locks. With NDEBUG they take no time and no space.
 *
 * Every lock has a rank, and a thread may wait for a lock only while all those that it holds have
 * higher ranks. Each component lists its ranks in one enum, which is thus its order of locks. A
 * zeroed lock has rank 0: it is the last to be taken. Trying a lock is always allowed.
 *
 * Each thread links the locks that it holds into a list. Every shared library has a list of its
 * own, so the ranks of two plugins are never compared.
 */
#ifndef COMMON_LOCK_CHECKS_H
#define COMMON_LOCK_CHECKS_H

#include <assert.h>
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

/* Each takes a pointer to a word_lock or a mutex. */
#define assert_locked(lock) assert(thread_holds(&(lock)->check))
#define assert_not_locked(lock) assert(!thread_holds(&(lock)->check))
#define assert_only_higher_ranks_held(lock) assert(lowest_rank_held() > (lock)->check.rank)
#define assert_no_lower_rank_held(lock)                                                            \
    assert(lowest_rank_held() >= (lock)->check.rank && !thread_holds(&(lock)->check))
/* For code that blocks: this thread holds none of the library's locks. */
#define assert_no_locks_held() assert(!held_locks)

#ifdef NDEBUG

#define LOCK_CHECK_FIELD
#define LOCK_CHECK_INITIALIZER(its_rank)
#define note_lock_taken(lock) ((void)0)
#define note_lock_dropped(lock) ((void)0)

#else

#define LOCK_CHECK_FIELD struct lock_check check;
#define LOCK_CHECK_INITIALIZER(its_rank) .check = {.rank = (its_rank)}
#define note_lock_taken(lock) held_locks_add(&(lock)->check)
#define note_lock_dropped(lock) held_locks_remove(&(lock)->check)

struct lock_check {
    struct lock_check *next_held;
    int rank;
};

/* Weak, so that all the files of one library share it. */
__attribute__((weak, visibility("hidden"))) _Thread_local struct lock_check *held_locks;

static inline bool thread_holds(const struct lock_check *lock)
{
    const struct lock_check *held = held_locks;
    while (held && held != lock) {
        held = held->next_held;
    }
    return held != NULL;
}

static inline int lowest_rank_held(void)
{
    int lowest = INT_MAX;
    for (const struct lock_check *held = held_locks; held; held = held->next_held) {
        lowest = held->rank < lowest ? held->rank : lowest;
    }
    return lowest;
}

static inline void held_locks_add(struct lock_check *lock)
{
    lock->next_held = held_locks;
    held_locks = lock;
}

static inline void held_locks_remove(const struct lock_check *lock)
{
    struct lock_check **link = &held_locks;
    while (*link && *link != lock) {
        link = &(*link)->next_held;
    }
    assert(*link); /* this thread holds it */
    *link = lock->next_held;
}

#endif

#endif
