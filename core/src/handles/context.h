/* A context, as the rest of the core sees it. */
#ifndef CORE_HANDLES_CONTEXT_H
#define CORE_HANDLES_CONTEXT_H

#include "core/src/order/timeline.h"
#include "handles/handle.h"

#include <gpubuf/context.h>

enum {
    SCRATCH_KINDS = GPUBUF_SCRATCH_ALLOCATION + 1,
    ERROR_RECORD_BYTES = 768
};

/* The streams and scratch that a context shares with its copies. */
struct equipment {
    atomic_uint users;
    gpubuf_timeline *timeline; /* that of the context that is no copy */
    pthread_mutex_t lock;      /* protects the rest */
    gpubuf_timeline *special;
    gpubuf_timeline *of_ended_copies; /* which could not retire them during a capture */
    void *scratch[SCRATCH_KINDS];
    bool owns_scratch[SCRATCH_KINDS];
};

/* What gpubuf_context_move hands over, with the lane's timeline. */
struct belongings {
    struct equipment *equipment;
    bool is_copy;
    void *copy_scratch[SCRATCH_KINDS]; /* given to a copy, instead of the equipment's */
    gpubuf_status error;
    bool knows_of_fault;
    char error_text[ERROR_RECORD_BYTES];
};

struct gpubuf_context {
    _Alignas(CACHE_LINE) struct handle handle;
    atomic_uint fast_path_key; /* see context_is_plain */
    gpubuf_runtime *runtime;
    struct ledger *ledger;
    struct entry *spare_entries;
    gpubuf_request request; /* all but `bytes` is kept filled in */
    gpubuf_lane lane;

    struct handle *spare_actions;
    size_t open_actions;
    size_t actions_before_capture;
    atomic_uintptr_t holder; /* the thread that has actions open, or zero */
    bool capturing;

    bool is_default;
    bool leaves_timeline;              /* to the equipment, when it ends */
    struct default_slot *default_slot; /* NULL once its thread has ended */
    struct ledger *ledger_hint;        /* where the last block of another context was found */
    gpubuf_context *previous, *next;   /* among the runtime's */
    struct belongings own;
};

static inline uintptr_t this_thread(void)
{
    return (uintptr_t)pthread_self();
}

/* Open actions belong to whichever thread used their context last. */
static inline void context_claim(gpubuf_context *context)
{
    atomic_store_explicit(&context->holder, this_thread(), memory_order_relaxed);
}

/* In one comparison: live, of this process, not capturing, and not on the per-thread stream. */
static inline bool context_is_plain(const gpubuf_context *context)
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

/* Recomputes what the fast paths read, after its timeline or `capturing` has changed. */
void context_refresh(gpubuf_context *context);

/* Puts a failure in the error record of a context that may be invalid, and returns it. */
gpubuf_status context_record(gpubuf_context *context, gpubuf_status status);

/* Makes a context that does not keep its runtime alive. */
gpubuf_status context_make(gpubuf_runtime *runtime, int place,
                           const gpubuf_context_options *options, gpubuf_context **out);

void context_destroy(gpubuf_context *context);

/* Gives a new context the scratch that its options name. */
gpubuf_status scratch_give(gpubuf_context *context, const gpubuf_context_options *options);

/* Frees the equipment's owned scratch, and forgets the rest. */
void scratch_drop(gpubuf_context *context);

/* gpubuf_malloc at any place, for a context that has been entered. */
gpubuf_status block_allocate(gpubuf_context *context, int place, size_t bytes, size_t alignment,
                             void **out);

/* gpubuf_free behind one more fence, for a context that has been entered. */
gpubuf_status block_free_behind(gpubuf_context *context, void *pointer, gpubuf_fence fence);

void default_contexts_close(gpubuf_runtime *runtime);

#endif
