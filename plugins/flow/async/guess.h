/*
 * Guesses: write-backs, fetches and spills that no call has asked for yet. The *advice* of
 * loops/advice.h says which to make, from the loop that the program is in.
 *
 * A guess holds nothing, gives way to every action, and tells nobody of a failure, so it changes no
 * result. It has a context of its own, and so streams that no action's transfer queues behind.
 *
 * One thread at a time guesses for a device. That is the thread that has just registered an action,
 * for as long as nothing could block it. From the first job that could, such as a transfer of
 * pageable memory, a worker thread takes over until there is no more to do.
 */
#ifndef PLUGINS_FLOW_ASYNC_GUESS_H
#define PLUGINS_FLOW_ASYNC_GUESS_H

#include "plugins/flow/async/async.h"

struct guesser;

/* After an action on a watched device has ended. Never blocks. */
void guess_after_action(struct flow *flow, const gpubuf_lane *lane);

/* Counts bytes that a guess has queued for a device copy. */
void guess_count_fetch(struct flow *flow, struct copy *copy, size_t bytes);

/* Counts what was fetched ahead into the copy, if anything, as used or as wasted. */
void guess_settle(struct flow *flow, struct copy *copy, enum counter outcome);

/* Changes whenever a guess on the device starts or ends, and is odd while one goes on. */
static inline uint64_t guess_round(const struct device *device)
{
    return device->guess_round;
}

/* Whether there has been any guess since guess_round gave that. It waits until none goes on. */
bool guess_await_since(const struct flow *flow, int device, uint64_t round);

/* Waits until no guess goes on, and starts none before the device's next action ends. */
void guess_pause(const struct flow *flow, int device);

/* Ends the worker thread. NULL does nothing. */
void guesser_destroy(struct guesser *guesser);

#endif
