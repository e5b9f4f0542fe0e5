/*
 * Advice for one device that is short of memory: what to spill, and what to fetch ahead.
 *
 * The flow reports each action as a step. forecast.h finds the loop that the steps make, and
 * defines the terms. schedule.h decides what stays on the device, and how early the rest may come
 * back. This turns those decisions into two queues, one on each side of the program's position:
 *
 *                                  cursor                     cursor + `fetched`
 *   uses  -------------------------+--------------------------+------------------------->
 *         past: those whose copies | to come: on the device,  | the next fetch, once it
 *         may go are in `leaving`  | or on their way          | is within its `lead`
 *
 * It is only advice: whatever it says, the flow keeps every promise. It has no lock of its own.
 */
#ifndef PLUGINS_FLOW_ASYNC_LOOPS_ADVICE_H
#define PLUGINS_FLOW_ASYNC_LOOPS_ADVICE_H

#include "plugins/flow/async/loops/forecast.h"
#include "plugins/flow/async/loops/roles.h"
#include "plugins/flow/async/loops/schedule.h"

/* All zero has seen nothing. Times count uses. */
struct advice {
    struct forecast forecast;
    struct roles roles;
    uint64_t now;

    uint64_t scheduled_version, scheduled_at; /* of the forecast, and when */
    size_t scheduled_room;                    /* zero while there is no schedule */
    struct choice choice;                     /* that it was made from, and when that was chosen */
    uint64_t chosen_at;
    bool is_amended; /* since then */

    size_t fetched; /* how many uses from the cursor on need no fetch, or have had it */
    struct leaving {
        struct loop_use use;
        uint64_t due; /* when its copy is next used */
        bool stays;   /* it is only to be written back, since the host will read it */
    } * leaving;      /* a ring, with the longest unused first */
    size_t first_leaving, leaving_count, leaving_capacity;
    size_t unsaved; /* how many of the newest of those have yet to be written back */
};

/* Tells of the program's next step, on a device where buffers can have `room` bytes. */
void advice_step(struct advice *advice, struct loop_use *uses, size_t count, size_t room);

static inline bool advice_has_schedule(const struct advice *advice)
{
    return advice->scheduled_room != 0;
}

/* Something to do now: write back a copy that will be spilled, or fetch bytes that will be used.
   A fetch for a use that only writes gets just the memory. */
struct advised_job {
    bool is_fetch;
    struct loop_use use;
    size_t slot_bytes; /* see struct decision */
    uint64_t due;      /* of a fetch: the time of its use */
};

/* False if there is none. */
bool advice_take_job(struct advice *advice, struct advised_job *out);

/* Has a job that could not be done given again. There may have been steps since it was taken. */
void advice_put_back(struct advice *advice, const struct advised_job *job);

/* Takes the next copy that the schedule spills, unless it is needed before the next fetch's is. */
bool advice_take_leaving(struct advice *advice, struct loop_use *out);

/*
 * For when the schedule has spilled all that it meant to: shows `consider` each copy of the loop
 * with the distance to its next use. It takes linear time.
 */
void advice_each_copy(const struct advice *advice,
                      void (*consider)(void *user, const struct loop_use *use, size_t distance),
                      void *user);

/* Forgets all but the roles, which the buffers still have. */
void advice_forget(struct advice *advice);
void advice_destroy(struct advice *advice);

#endif
