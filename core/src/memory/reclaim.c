/* The list of holders: trimming them, and telling them of frees. */
#include "core/src/memory/reclaim.h"

#include "core/src/base/checks.h"
#include "core/src/base/process.h"

#include <stdlib.h>

struct reclaimer {
    struct reclaimer *next;
    gpubuf_reclaimer *reclaim;
    void *user;
};

static mutex holders_lock = MUTEX_INITIALIZER(RANK_HOLDERS);
static pthread_cond_t visit_ended = PTHREAD_COND_INITIALIZER;
static struct memory_holder *holders;

/* Every free reads it, so it shares its cache line with nothing that is often written. */
_Alignas(CACHE_LINE) atomic_uint memory_waiters;

static void forget_visitors_in_child(void)
{
    holders_lock = (mutex)MUTEX_INITIALIZER(RANK_HOLDERS);
    pthread_cond_init(&visit_ended, NULL);
    memory_waiters = 0;
    for (struct memory_holder *holder = holders; holder; holder = holder->next) {
        holder->visitors = 0;
    }
}

gpubuf_status holder_join(struct memory_holder *holder)
{
    static atomic_bool watches_forks; /* two first opens may both add the handler, to no harm */
    if (!watches_forks && pthread_atfork(NULL, NULL, forget_visitors_in_child) != 0) {
        return fail_malloc("a runtime");
    }
    watches_forks = true;
    mutex_take(&holders_lock);
    holder->next = holders;
    holders = holder;
    mutex_drop(&holders_lock);
    return GPUBUF_OK;
}

void holder_leave(struct memory_holder *holder)
{
    mutex_take(&holders_lock);
    holder->is_leaving = true;
    while (holder->visitors) {
        mutex_drop_and_wait(&holders_lock, &visit_ended);
    }
    for (struct memory_holder **link = &holders; *link; link = &(*link)->next) {
        if (*link == holder) {
            *link = holder->next;
            break;
        }
    }
    mutex_drop(&holders_lock);
    while (holder->reclaimers) {
        struct reclaimer *const reclaimer = holder->reclaimers;
        holder->reclaimers = reclaimer->next;
        free(reclaimer);
    }
}

gpubuf_status holder_add_reclaimer(struct memory_holder *holder, gpubuf_reclaimer *reclaim,
                                   void *user)
{
    struct reclaimer *const added = malloc(sizeof *added);
    if (!added) {
        return fail_malloc("a reclaimer");
    }
    *added = (struct reclaimer){holder->reclaimers, reclaim, user};
    while (!atomic_compare_exchange_weak(&holder->reclaimers, &added->next, added)) {
    }
    return GPUBUF_OK;
}

/* Ends the visit to `current`, and begins one to the next holder. NULL stands for before the first,
   and after the last. */
static struct memory_holder *visit_next(struct memory_holder *current)
{
    mutex_take(&holders_lock);
    struct memory_holder *next = current ? current->next : holders;
    while (next && (next->is_leaving || *next->fork_generation != fork_generation)) {
        next = next->next;
    }
    if (next) {
        next->visitors++;
    }
    if (current && --current->visitors == 0 && current->is_leaving) {
        pthread_cond_broadcast(&visit_ended);
    }
    mutex_drop(&holders_lock);
    return next;
}

/* Any runtime's, since another's waiter can have the block by trimming this one. */
void holders_tell_of_free(int place)
{
    if (place == GPUBUF_HOST) {
        return;
    }
    for (struct memory_holder *holder = visit_next(NULL); holder; holder = visit_next(holder)) {
        if (place < holder->info->device_count && holder->flow->ops.block_freed) {
            GPUBUF_FLOW_CALL(holder->flow, block_freed, place);
        }
    }
}

/* False if there was none to call. */
static bool call_reclaimers(const struct memory_holder *holder, int place)
{
    static _Thread_local bool is_in_reclaimer;
    assert_no_locks_held();
    if (place == GPUBUF_HOST || !holder->reclaimers || is_in_reclaimer) {
        return false;
    }
    is_in_reclaimer = true;
    for (const struct reclaimer *at = holder->reclaimers; at; at = at->next) {
        at->reclaim(at->user, place);
    }
    is_in_reclaimer = false;
    return true;
}

static bool trim_flow(const struct memory_holder *holder, enum reclaim_caller caller, int place)
{
    return caller == CALLER_IS_CORE && holder->flow->ops.trim &&
           GPUBUF_FLOW_CALL(holder->flow, trim, place);
}

static void trim(const struct memory_holder *holder, enum reclaim_caller caller, int place)
{
    (void)call_reclaimers(holder, place);
    (void)trim_flow(holder, caller, place);
    GPUBUF_STRATEGY_CALL(holder->strategy, trim, place);
}

void reclaim_everything(void)
{
    for (struct memory_holder *holder = visit_next(NULL); holder; holder = visit_next(holder)) {
        for (int place = GPUBUF_HOST; place < holder->info->device_count; place++) {
            trim(holder, CALLER_IS_CORE, place);
        }
    }
}

void reclaim_place(int place)
{
    for (struct memory_holder *holder = visit_next(NULL); holder; holder = visit_next(holder)) {
        if (place < holder->info->device_count) {
            trim(holder, CALLER_IS_CORE, place);
        }
    }
}

/* Whether both take that place's memory from a GPU's driver, or both from the system. */
static bool compete(const struct memory_holder *a, const struct memory_holder *b, int place)
{
    return a != b && meter_reserved(b->meter, place) > 0 &&
           (a->info->kind == GPUBUF_MEMORY_HOST) == (b->info->kind == GPUBUF_MEMORY_HOST);
}

/* False if no other holder had memory there, or if it is not what the request lacks. */
static bool trim_others(const struct memory_holder *holder, enum reclaim_caller caller,
                        const gpubuf_request *request)
{
    const int place = request->place;
    bool trimmed = false;
    for (struct memory_holder *other = visit_next(NULL); other; other = visit_next(other)) {
        if (compete(holder, other, place) &&
            !meter_only_limit_refuses(holder->meter, place, request->bytes)) {
            trim(other, caller, place);
            trimmed = true;
        }
    }
    return trimmed;
}

gpubuf_status reclaim_and_allocate(struct memory_holder *holder, enum reclaim_caller caller,
                                   const gpubuf_request *request, gpubuf_block *out,
                                   gpubuf_fence_set *pending)
{
    if (request->flags & GPUBUF_REQUEST_NO_WAIT) {
        return GPUBUF_ERROR_OUT_OF_MEMORY;
    }
    struct saved_error refusal;
    error_save(&refusal);
    /* On a device, the flow's turn comes later: it is asked to make room. */
    if (call_reclaimers(holder, request->place) ||
        (request->place == GPUBUF_HOST && trim_flow(holder, caller, GPUBUF_HOST))) {
        const gpubuf_status status =
            GPUBUF_STRATEGY_CALL(holder->strategy, alloc, request, out, pending);
        if (status != GPUBUF_ERROR_OUT_OF_MEMORY) {
            return status;
        }
    }
    return trim_others(holder, caller, request)
               ? GPUBUF_STRATEGY_CALL(holder->strategy, alloc, request, out, pending)
               : error_restore(GPUBUF_ERROR_OUT_OF_MEMORY, &refusal);
}
