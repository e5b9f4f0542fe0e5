/* Keeping track of a context's actions, and of which thread has them open. */
#include "core/src/api/context/open_actions.h"

#include "core/src/base/log.h"

#include <stdlib.h>

struct thread_claims {
    gpubuf_context *first;
    bool end_is_watched;
};

static _Thread_local struct thread_claims claims;

/* Protects every thread's list, and writing any context's `claimant`. */
static mutex claims_lock = MUTEX_INITIALIZER(RANK_CLAIMS);
static pthread_once_t key_once = PTHREAD_ONCE_INIT;
static pthread_key_t end_key;
static bool has_key;

static void end_claim(gpubuf_context *context)
{
    assert_locked(&claims_lock);
    if (context->claim_link) {
        *context->claim_link = context->next_claimed;
        if (context->next_claimed) {
            context->next_claimed->claim_link = context->claim_link;
        }
    }
    context->claim_link = NULL;
    context->claimant = 0;
}

static void report_orphans(gpubuf_runtime *runtime, size_t count)
{
    log_message(runtime->log_level, GPUBUF_LOG_WARNING,
                "a thread ended with %zu action(s) open; until another thread registers or cancels "
                "them, whatever would wait for them is GPUBUF_ERROR_BUSY",
                count);
    if (runtime->flow.ops.lane_orphaned) {
        runtime->flow.ops.lane_orphaned(
            runtime->flow.owners[GPUBUF_SLOT(gpubuf_flow, lane_orphaned)]);
    }
}

static void end_thread(void *unused)
{
    (void)unused;
    mutex_take(&claims_lock);
    while (claims.first) {
        gpubuf_context *const context = claims.first;
        gpubuf_runtime *const runtime = context->runtime;
        const size_t open = context_open_actions(context);
        end_claim(context);
        /* A default context holds no reference, so its runtime may be on its way out. */
        if (open && runtime->fork_generation == fork_generation &&
            runtime_retain_if_in_use(runtime)) {
            context->orphaned = true;
            runtime->handles.has_had_orphans = true;
            mutex_drop(&claims_lock);
            report_orphans(runtime, open);
            runtime_release(runtime);
            mutex_take(&claims_lock);
        }
    }
    mutex_drop(&claims_lock);
    claims.end_is_watched = false; /* a later destructor of the application's may prepare again */
}

static void unlock_in_child(void)
{
    claims_lock = (mutex)MUTEX_INITIALIZER(RANK_CLAIMS);
}

static void make_key(void)
{
    has_key = pthread_key_create(&end_key, end_thread) == 0;
    (void)pthread_atfork(NULL, NULL, unlock_in_child);
}

gpubuf_status context_claim(gpubuf_context *context)
{
    if (context_is_claimed_here(context)) {
        return GPUBUF_OK;
    }
    if (!claims.end_is_watched) {
        pthread_once(&key_once, make_key);
        if (!has_key) {
            return fail(GPUBUF_ERROR_SYSTEM, "the process has no thread-local key left");
        }
        if (pthread_setspecific(end_key, &claims) != 0) {
            return fail_malloc("a thread's actions");
        }
        claims.end_is_watched = true;
    }
    mutex_take(&claims_lock);
    end_claim(context);
    context->next_claimed = claims.first;
    if (claims.first) {
        claims.first->claim_link = &context->next_claimed;
    }
    claims.first = context;
    context->claim_link = &claims.first;
    context->claimant = (uintptr_t)pthread_self();
    context->orphaned = false;
    mutex_drop(&claims_lock);
    return GPUBUF_OK;
}

/* The first of this thread's contexts, from `context` on, that has an action open; or NULL. */
static gpubuf_context *skip_idle(gpubuf_context *context)
{
    while (context && !context_open_actions(context)) {
        gpubuf_context *const next = context->next_claimed;
        end_claim(context);
        context = next;
    }
    return context;
}

bool thread_holds_action(const gpubuf_runtime *runtime)
{
    mutex_take(&claims_lock);
    const gpubuf_context *context = skip_idle(claims.first);
    while (context && context->runtime != runtime) {
        context = skip_idle(context->next_claimed);
    }
    mutex_drop(&claims_lock);
    return context != NULL;
}

gpubuf_context *thread_context_holding(const gpubuf_storage *storage)
{
    mutex_take(&claims_lock);
    gpubuf_context *context = skip_idle(claims.first);
    while (context && !context_holds(context, storage)) {
        context = skip_idle(context->next_claimed);
    }
    mutex_drop(&claims_lock);
    return context;
}

bool lane_is_orphaned(const gpubuf_lane *lane)
{
    const gpubuf_context *const context =
        (const void *)((const char *)lane - offsetof(gpubuf_context, lane));
    return context->orphaned;
}

static bool action_holds(const gpubuf_action *action, const gpubuf_storage *storage)
{
    if (__atomic_load_n(&action->handle.magic, __ATOMIC_RELAXED) != ACTION_MAGIC) {
        return false;
    }
    for (size_t i = 0; i < action->task.count; i++) {
        if (action->accesses[i].storage == storage) {
            return true;
        }
    }
    return false;
}

bool context_holds(gpubuf_context *context, const gpubuf_storage *storage)
{
    word_lock_take(&context->actions_lock);
    const gpubuf_action *action = context->actions;
    while (action && !action_holds(action, storage)) {
        action = action->next;
    }
    word_lock_drop(&context->actions_lock);
    return action != NULL;
}

void action_quarantine(gpubuf_action *action, const char *label)
{
    gpubuf_context *const context = action->context;
    word_lock_take(&context->actions_lock);
    *action->link = action->next;
    if (action->next) {
        action->next->link = action->link;
    }
    word_lock_drop(&context->actions_lock);
    handle_quarantine(context->runtime, &action->handle, label);
}

static void drop_spare_actions(gpubuf_context *context)
{
    while (context->spare_actions) {
        gpubuf_action *const spare = (gpubuf_action *)context->spare_actions;
        context->spare_actions = spare->handle.next;
        action_quarantine(spare, NULL);
    }
}

gpubuf_status context_make_spare_action(gpubuf_context *context, size_t capacity)
{
    gpubuf_action *const action =
        malloc(sizeof *action + capacity * (sizeof(gpubuf_access) + sizeof(size_t)));
    if (!action) {
        return fail_malloc("an action");
    }
    drop_spare_actions(context);
    *action = (gpubuf_action){.context = context,
                              .capacity = capacity,
                              .ends_slowly = context->runtime->keeps_released_handles,
                              .link = &context->actions,
                              .task = {.lane = &context->lane, .accesses = action->accesses}};
    action_keep_spare(action);
    word_lock_take(&context->actions_lock);
    action->next = context->actions;
    if (action->next) {
        action->next->link = &action->next;
    }
    context->actions = action;
    word_lock_drop(&context->actions_lock);
    return GPUBUF_OK;
}

void context_drop_actions(gpubuf_context *context)
{
    mutex_take(&claims_lock);
    end_claim(context);
    mutex_drop(&claims_lock);
    drop_spare_actions(context);
}
