/*
 * Windows for an operand that grows or slides a little at each step, as a cache of keys and values
 * does. A window of just its size would be copied whole at every step. One that is half as large
 * again is copied so seldom that each byte moves about twice.
 */
#ifndef PLUGINS_FLOW_ASYNC_GROWING_H
#define PLUGINS_FLOW_ASYNC_GROWING_H

#include "plugins/flow/async/async.h"

/* A window on the device that has most of those bytes already, or NULL. */
const struct copy *growing_find_last(const struct buffer *buffer, int device,
                                     const struct box *needed);

struct window_choice {
    struct box extent;
    uint8_t times_outgrown; /* for the new copy */
    bool has_spare;
};

/* The window to follow that one, with up to `most_spare` more bytes where it was outgrown. */
struct window_choice growing_choose(const struct copy *last, const struct box *needed,
                                    size_t most_spare);

#endif
