/*
 * The bytes in use at one place, and their exact peak, with nothing shared on the warm path.
 *
 * One counter for all would make every thread's gpubuf_malloc contend for it. Instead each block
 * table has a *share*: it is *granted* some bytes, and its *slack* is the part not in use. All the
 * grants together never pass the peak, so an allocation that fits its slack sets no new peak. One
 * that does not is granted more. If the total then passes the peak, the slack of other shares is
 * taken back, and only what is still over raises the peak.
 *
 *   |<------------------------------- peak ------------------------------->|
 *   | buffers | in use   :  slack | in use : slack |      not granted      |
 *             |<---- a share ---->|<-- another --->|
 *
 * Shares that may have slack are listed, so that finding it costs nothing for the others.
 */
#ifndef CORE_SRC_MEMORY_USAGE_H
#define CORE_SRC_MEMORY_USAGE_H

#include "core/src/base/lock_order.h"

#include <stdint.h>

struct usage {
    atomic_size_t granted;    /* to all shares, plus `of_buffers` */
    atomic_size_t of_buffers; /* what the flow has allocated */
    atomic_size_t peak;
    mutex lock; /* protects `listed`, and changing `peak` */
    struct usage_share *listed;
};

struct usage_share {
    /*
     * The slack, as a signed number; less one while the share is not listed. So both events that
     * need usage_share_settle show as a change of sign, which costs the warm path one branch:
     * running out of slack, and having some again.
     */
    size_t balance;
    bool is_listed;
    word_lock *lock; /* its table's, which protects those two */
    struct usage *usage;
    struct usage_share *next_listed;
};

static inline struct usage usage_make(void)
{
    return (struct usage){.lock = MUTEX_INITIALIZER(RANK_USAGE)};
}

static inline struct usage_share usage_share_make(struct usage *usage, word_lock *lock)
{
    return (struct usage_share){.balance = SIZE_MAX, .lock = lock, .usage = usage};
}

/* If either of these two returns true, call usage_share_settle once the lock is dropped. */

static inline bool usage_share_add(struct usage_share *share, size_t bytes)
{
    assert_locked(share->lock);
    share->balance -= bytes;
    return (ptrdiff_t)share->balance < 0;
}

static inline bool usage_share_remove(struct usage_share *share, size_t bytes)
{
    assert_locked(share->lock);
    return __builtin_add_overflow(share->balance, bytes, &share->balance);
}

void usage_share_settle(struct usage_share *share);

/* For the flow's allocations, which are rare enough to need no share. */
void usage_add_buffer(struct usage *usage, size_t bytes);
void usage_remove_buffer(struct usage *usage, size_t bytes);

/* All the bytes in use. */
size_t usage_now(struct usage *usage);

/* Those in shares. It takes all slack back, so that asking again costs nothing. */
size_t usage_of_blocks(struct usage *usage);

void usage_reset_peak(struct usage *usage);

#endif
