/* Decides, from the work pending on a block, whether a request may have it. */
#ifndef PLUGINS_STRATEGY_POOL_FILTER_H
#define PLUGINS_STRATEGY_POOL_FILTER_H

#include "plugins/strategy/pool/block.h"

enum {
    /* More streams than this seldom have work on the blocks that one request looks at. */
    REMEMBERED_STREAMS = 8
};

/* For each of a few streams, the earliest fence of which something is true. */
typedef struct fence_memo {
    size_t count;
    gpubuf_fence fences[REMEMBERED_STREAMS];
} fence_memo;

/* What the driver has said during one request, so that it is not asked the same thing twice. */
typedef struct driver_answers {
    const gpubuf_services *services;
    fence_memo unfinished;
    fence_memo unwaitable; /* the driver failed, or the stream is being captured */
    bool met_capture, device_faulted;
} driver_answers;

/* Finished work always passes. */
typedef struct block_filter {
    driver_answers *answers;
    gpubuf_timeline *stream; /* work that this stream already follows passes; NULL for the CPU */
    bool may_wait;           /* any work that can be waited for passes */
} block_filter;

/* One request, once it has left the fast path. */
typedef struct allocation {
    size_t size; /* rounded up to GPUBUF_ALIGNMENT */
    gpubuf_timeline *stream;
    uint64_t flags; /* GPUBUF_REQUEST_ flags */
    driver_answers answers;
    gpubuf_fence_set *pending; /* out: the fences of `result` */
    block *result;             /* out */
} allocation;

static inline block_filter filter_without_wait(allocation *wanted)
{
    return (block_filter){.answers = &wanted->answers, .stream = wanted->stream};
}

static inline block_filter filter_with_wait(allocation *wanted)
{
    return (block_filter){.answers = &wanted->answers, .stream = wanted->stream, .may_wait = true};
}

/* A stream whose work on the block does not pass, or NULL. It may ask the driver; it never blocks.
 */
gpubuf_timeline *filter_obstacle(block_filter filter, const block *candidate);

static inline bool filter_accepts(block_filter filter, const block *candidate)
{
    return filter_obstacle(filter, candidate) == NULL;
}

/* Blocks for the fences. False if a wait failed; no filter of this request passes that one again.
 */
bool answers_wait_for(driver_answers *answers, fence_list fences);

#endif
