/* Dropping a buffer's lock for something slow, while keeping the buffer from being freed. */
#ifndef PLUGINS_FLOW_ASYNC_UNLOCKING_H
#define PLUGINS_FLOW_ASYNC_UNLOCKING_H

#include "plugins/flow/async/async.h"

static inline void buffer_drop_lock(struct buffer *buffer)
{
    buffer->unlocked_users++;
    word_lock_drop(&buffer->lock);
    assert_no_locks_held();
}

/* Wakes the sleepers, who will see whatever the caller changes before it next drops the lock. */
static inline void buffer_retake_lock(struct buffer *buffer)
{
    word_lock_take(&buffer->lock);
    buffer->unlocked_users--;
    sleepers_wake(&buffer->sleepers);
}

/*
 * Sleeps until a thread that is working on the buffer without its lock has come back, or a transfer
 * has ended. Sleepers count in `unlocked_users`, so only one at a time may wait for that to be
 * zero.
 */
static inline void buffer_sleep_unlocking(struct buffer *buffer)
{
    struct sleeper sleeper;
    sleeper_add(&buffer->sleepers, &sleeper);
    buffer_drop_lock(buffer);
    sleeper_sleep(&sleeper);
    word_lock_take(&buffer->lock);
    buffer->unlocked_users--;
    /* If only sleepers are left, no other thread will come back to wake them. */
    size_t asleep = 0;
    for (const struct sleeper *other = buffer->sleepers; other; other = other->next) {
        asleep++;
    }
    if (asleep == buffer->unlocked_users) {
        sleepers_wake(&buffer->sleepers);
    }
}

#endif
