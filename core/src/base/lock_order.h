/* The order of the core's locks. The rest of this folder is what every part of the core uses:
   errors, checks of arguments, the log and text. */
#ifndef CORE_SRC_BASE_LOCK_ORDER_H
#define CORE_SRC_BASE_LOCK_ORDER_H

#include "common/lock.h"

/*
 * From the last to be taken to the first: a thread waits for a lock only while all those that it
 * holds come later in this list. A plugin calls the services under its own locks, and they take
 * no rank after RANK_HANDLES.
 */
enum core_lock_rank {
    RANK_LEAF,              /* every word lock: nothing is taken under one */
    RANK_USAGE,             /* one place's list of the block tables that have slack */
    RANK_HOLDERS,           /* the process's list of runtimes */
    RANK_TIMELINE,          /* one timeline's records */
    RANK_WHOLE_STREAM_WAIT, /* one timeline's stream, while the host waits for all of it */
    RANK_TIMELINE_LISTS,    /* a runtime's lists of timelines */
    RANK_CLAIMS,            /* every thread's list of the contexts that it has claimed */
    RANK_HANDLES,           /* a runtime's lists of contexts and abandoned storage */
    RANK_SHARED_RESOURCES,  /* the special stream and scratch of a context and its copies */
    RANK_PRIVATE_POOLS,     /* all of a runtime's private pools */
    RANK_DEFAULT_CONTEXTS,  /* the end of any thread's default contexts */
    RANK_ACQUISITIONS,      /* one storage's acquired addresses */
};

#endif
