/* One guess: writing one copy back, or fetching one region. guess.c decides which, and when. */
#ifndef PLUGINS_FLOW_ASYNC_GUESS_JOBS_H
#define PLUGINS_FLOW_ASYNC_GUESS_JOBS_H

#include "plugins/flow/async/async.h"
#include "plugins/flow/async/loops/forecast.h"

struct guess_job {
    struct flow *flow;
    struct context *context; /* the guesser's; its `would_block` says that the job is unfinished */
    struct buffer *buffer;
    struct loop_use use;
    uint64_t now; /* the advice's time */
};

void guess_write_back_unlocking(const struct guess_job *job);

/* False if there is no room for it yet. */
bool guess_fetch_unlocking(const struct guess_job *job);

#endif
