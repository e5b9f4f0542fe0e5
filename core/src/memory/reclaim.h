/*
 * Getting back the idle memory of the whole process: what other runtimes cache, and what libraries
 * hold on to above gpubuf_free.
 *
 * A strategy that is out of memory has already used its own cache. Before the request goes on to
 * spill buffers or to fail, the other *holders*, one for each open runtime, give theirs back.
 */
#ifndef CORE_SRC_MEMORY_RECLAIM_H
#define CORE_SRC_MEMORY_RECLAIM_H

#include "core/src/memory/meter.h"

#include <gpubuf/runtime.h>

struct memory_holder {
    const gpubuf_strategy_stack *strategy;
    const gpubuf_flow_stack *flow;
    const gpubuf_strategy_info *info;
    struct meter *meter;
    const atomic_uint *fork_generation; /* of the process that may use it */

    struct reclaimer *_Atomic reclaimers; /* only grows */

    /* Protected by the lock of the list of holders. */
    struct memory_holder *next;
    unsigned visitors; /* threads that are trimming it */
    bool is_leaving;
};

/* Lets other runtimes trim it. Its first five fields are set. */
gpubuf_status holder_join(struct memory_holder *holder);

/* Waits for its visitors, and frees its reclaimers. It need not have joined. */
void holder_leave(struct memory_holder *holder);

gpubuf_status holder_add_reclaimer(struct memory_holder *holder, gpubuf_reclaimer *reclaim,
                                   void *user);

/* Trims every holder: all of its places, or one. */
void reclaim_everything(void);
void reclaim_place(int place);

/* How many threads of the process wait for a device's memory. See gpubuf_services::await_frees. */
extern atomic_uint memory_waiters __attribute__((visibility("hidden")));

void holders_tell_of_free(int place);

/*
 * Comes after the strategy has the block. A waiter is counted before it asks the strategy, so
 * either it finds the block, or the strategy's lock orders this load after its count.
 */
static inline void tell_waiters_of_free(const gpubuf_block *block)
{
    if (UNLIKELY(atomic_load_explicit(&memory_waiters, memory_order_relaxed))) {
        holders_tell_of_free(block->place);
    }
}

enum reclaim_caller {
    CALLER_IS_CORE,
    CALLER_IS_FLOW /* which may hold its locks, so no flow is called */
};

/*
 * After the holder's strategy has refused the request: reclaims, and asks again if that may help.
 * Otherwise it returns GPUBUF_ERROR_OUT_OF_MEMORY, with the words of that refusal.
 */
gpubuf_status reclaim_and_allocate(struct memory_holder *holder, enum reclaim_caller caller,
                                   const gpubuf_request *request, gpubuf_block *out,
                                   gpubuf_fence_set *pending);

#endif
