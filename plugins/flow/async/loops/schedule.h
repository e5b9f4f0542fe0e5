/*
 * The schedule: which copies stay on the device between their uses, and when the others come back.
 *
 *   uses     a b c d e f a b c d e f      Here b and e do not stay. Each is fetched (<) as soon as
 *   a c d f  =======================      the other has been used (U) and has made room for it.
 *   b        <U    <<<<<<<U    <<<<<
 *   e           <<<<U   <<<<<<<<U
 *
 * gap    the time from one use of a copy to its next use, or to its buffer's release
 * link   the bus between the host and the device, which runs one transfer at a time each way
 * slot   device memory that copies take turns in
 * lead   how many uses early a fetch may start; see time_fetches
 *
 * A copy that comes back only to be overwritten is given its memory ahead too, in its turn.
 *
 * Short gaps are kept first, as in Belady's rule: that moves the fewest bytes. Where only some gaps
 * of a length fit, those that are spilled are spread evenly over the pass, since otherwise the link
 * would idle in one part of it and the kernels wait in the other. Room for a few transfers is left
 * free, and each fetch starts as early as there is room for it.
 *
 * Copies that come for one use and leave again take turns in the same memory. They are all given
 * slots of one size, since a pool can join scattered free memory only by making the host wait.
 */
#ifndef PLUGINS_FLOW_ASYNC_LOOPS_SCHEDULE_H
#define PLUGINS_FLOW_ASYNC_LOOPS_SCHEDULE_H

#include "plugins/flow/async/loops/forecast.h"

/* What a schedule is made from, besides the room. */
struct choice {
    size_t spare; /* room that what stays must leave for transfers */
    size_t large; /* copies above this size are the first to stay */
};

enum schedule_effort {
    SCHEDULE_AMEND,      /* keep the choice, and as far as they fit the copies that stayed before */
    SCHEDULE_RECONSIDER, /* the same, unless a new schedule is clearly better; many times slower */
    SCHEDULE_AFRESH
};

/* Fills in every use's decision, for a device with `room` bytes. False if malloc fails. */
bool schedule_loop(struct expected_use *loop, size_t length, size_t room,
                   enum schedule_effort effort, struct choice *choice);

#endif
