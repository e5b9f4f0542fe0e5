/*
 * A context: one device with its stream, or the CPU. One thread uses it at a time.
 *
 *   context --+--> shared resources: the stream, the special stream, scratch memory
 *   its copy -+
 *
 * A copy has a timeline of its own on the shared stream, since it may go to another thread. A
 * *default* context belongs to one thread, and ends with it.
 */
#ifndef CORE_SRC_API_CONTEXT_CONTEXT_H
#define CORE_SRC_API_CONTEXT_CONTEXT_H

#include "core/src/api/handle.h"
#include "core/src/order/timeline.h"

#include <gpubuf/context.h>

enum {
    SCRATCH_KINDS = GPUBUF_SCRATCH_ALLOCATION + 1,
    ERROR_RECORD_BYTES = 768 /* holds any usual message, and keeps a context near 1 KiB */
};

/* The streams and scratch that a context shares with its copies. */
struct shared_resources {
    atomic_uint users;
    gpubuf_timeline *timeline; /* that of the context that is no copy */
    mutex lock;                /* protects the rest */
    gpubuf_timeline *special;
    gpubuf_timeline *of_ended_copies; /* which could not record their last events */
    void *scratch[SCRATCH_KINDS];
    bool owns_scratch[SCRATCH_KINDS];
};

/* What gpubuf_context_move hands over, with the lane's timeline. */
struct movable_state {
    struct shared_resources *resources;
    bool is_copy;
    void *copy_scratch[SCRATCH_KINDS]; /* given to a copy, instead of the resources' */
    gpubuf_status error;
    bool knows_of_fault; /* a device fault has been in the record, so it is not added again */
    char error_text[ERROR_RECORD_BYTES];
};

struct gpubuf_context {
    _Alignas(CACHE_LINE) struct handle handle;
    atomic_uint fast_path_key; /* see context_allows_fast_path */
    gpubuf_runtime *runtime;
    struct allocator allocator;
    gpubuf_lane lane;

    struct handle *spare_actions; /* ended, and kept so that the next needs no malloc */
    atomic_size_t open_actions;
    atomic_uintptr_t claimant; /* open_actions.h explains this and the next five */
    gpubuf_context *next_claimed, **claim_link;
    atomic_bool orphaned;
    word_lock actions_lock; /* protects `actions` */
    gpubuf_action *actions; /* open and spare */

    size_t actions_before_capture;
    bool capturing; /* gpubuf_context_begin_capture was called on this one */
    struct pool_use pool_use;

    bool is_default;
    bool leaves_timeline;              /* to the resources, when it ends */
    struct default_slot *default_slot; /* NULL once its thread has ended */
    gpubuf_context *previous, *next;   /* among the runtime's */
    struct movable_state movable;
};

/* In one comparison: live, of this process, not capturing, not on the per-thread stream, and using
   no private pool. */
static inline bool context_allows_fast_path(const gpubuf_context *context)
{
    if (!context) {
        return false;
    }
    /* Not through `context->`: a handle of another kind lacks a context's alignment. */
    const atomic_uint *const key =
        (const void *)((const char *)context + offsetof(gpubuf_context, fast_path_key));
    return atomic_load_explicit(key, memory_order_relaxed) == CONTEXT_MAGIC + fork_generation;
}

/* Live and of this process. */
gpubuf_status context_check(gpubuf_context *context, const char *call);

/* Through this context, or another on the same stream. */
static inline bool context_is_capturing(const gpubuf_context *context)
{
    return context->capturing || (context->lane.timeline && context->lane.timeline->capturing);
}

/* context_check, and ready to have work queued on its stream. */
gpubuf_status context_enter(gpubuf_context *context, const char *call);

/* Recomputes what the fast paths read, after its timeline, pool or `capturing` has changed. */
void context_refresh(gpubuf_context *context);

/* Puts a failure in the error record of a context that may be invalid, and returns it. */
gpubuf_status context_record(gpubuf_context *context, gpubuf_status status);

/* Makes a context that does not keep its runtime alive. */
gpubuf_status context_make(gpubuf_runtime *runtime, int place,
                           const gpubuf_context_options *options, gpubuf_context **out);

void context_destroy(gpubuf_context *context);

/* Stops using its private pool, if it has one. */
void context_leave_pool(gpubuf_context *context);

/* Gives a new context the scratch that its options name. */
gpubuf_status scratch_give(gpubuf_context *context, const gpubuf_context_options *options);

/* Frees the resources' owned scratch, and forgets the rest. */
void scratch_drop(gpubuf_context *context);

/* Whether an action is open whose thread has ended. */
bool runtime_has_orphans(gpubuf_runtime *runtime);

/* How many contexts the place has. */
size_t contexts_at(gpubuf_runtime *runtime, int place);

/* For the flows' `closing`. */
gpubuf_leftovers runtime_leftovers(gpubuf_runtime *runtime);

/* Ends the contexts that are left when the runtime is destroyed: all are default ones. */
void default_contexts_close(gpubuf_runtime *runtime);

#endif
