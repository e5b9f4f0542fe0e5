/* The order of the core's locks. */
#ifndef CORE_SRC_BASE_LOCK_ORDER_H
#define CORE_SRC_BASE_LOCK_ORDER_H

#include "common/lock.h"

/*
 * From the last to be taken to the first: a thread waits for a lock only while all those that it
 * holds come later in this list. Plugins call the core's services under their own locks, so only
 * the ranks after RANK_RETIRED_TIMELINES may be held while a flow or an allocator is called.
 */
enum core_lock_rank {
    RANK_LEAF,              /* word locks, and the meter's list: nothing is taken under them */
    RANK_TIMELINE,          /* one timeline's records */
    RANK_WHOLE_STREAM_WAIT, /* one timeline's stream, while the host waits for all of it */
    RANK_RETIRED_TIMELINES, /* a runtime's lists of timelines */
};

#endif
