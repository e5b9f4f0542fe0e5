/*
 * The runtime that a process's libraries share.
 *
 * It is an ordinary runtime with several openers. This file only remembers which one it is, and
 * holds no reference: it stays the shared one for as long as anything keeps it alive.
 */
#include "core/src/runtime/runtime.h"

/* Protects `shared`. It is held while that is opened, so it has no rank: it comes before all. */
static pthread_mutex_t shared_lock = PTHREAD_MUTEX_INITIALIZER;
static gpubuf_runtime *shared;

static void unlock_in_child(void)
{
    shared_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

static gpubuf_status take_lock(void)
{
    static atomic_bool watches_forks; /* two first calls may both add the handler, to no harm */
    if (!watches_forks && pthread_atfork(NULL, NULL, unlock_in_child) != 0) {
        return fail_malloc("the shared runtime");
    }
    watches_forks = true;
    pthread_mutex_lock(&shared_lock);
    return GPUBUF_OK;
}

/* Not if it belongs to the parent of this process, or is being destroyed. */
static bool shared_is_usable(void)
{
    return shared && runtime_check(shared, __func__) == GPUBUF_OK && shared->references;
}

static void make_shared(gpubuf_runtime *runtime)
{
    runtime->is_shared = true;
    shared = runtime;
}

gpubuf_status gpubuf_open_shared(gpubuf_runtime **out)
{
    TRY(check_given(out, "out", __func__));
    TRY(take_lock());
    gpubuf_status status = GPUBUF_OK;
    if (shared_is_usable() && runtime_retain_if_in_use(shared)) {
        shared->openers++;
        *out = shared;
    } else if ((status = gpubuf_open(NULL, NULL, out)) == GPUBUF_OK) {
        make_shared(*out);
    }
    pthread_mutex_unlock(&shared_lock);
    return status;
}

gpubuf_status gpubuf_share(gpubuf_runtime *runtime)
{
    TRY(runtime_check(runtime, __func__));
    TRY(take_lock());
    const bool is_taken = shared != runtime && shared_is_usable();
    if (!is_taken) {
        make_shared(runtime);
    }
    pthread_mutex_unlock(&shared_lock);
    return is_taken ? fail(GPUBUF_ERROR_BUSY,
                           "%s: the process already shares another runtime; call this before any "
                           "library calls gpubuf_open_shared",
                           __func__)
                    : GPUBUF_OK;
}

gpubuf_status shared_call_if_closed(gpubuf_runtime *runtime,
                                    gpubuf_status (*call)(gpubuf_runtime *runtime))
{
    if (!runtime->is_shared) {
        return call(runtime);
    }
    pthread_mutex_lock(&shared_lock);
    const gpubuf_status status = runtime->openers ? GPUBUF_OK : call(runtime);
    pthread_mutex_unlock(&shared_lock);
    return status;
}

void shared_forget(const gpubuf_runtime *runtime)
{
    if (!runtime->is_shared) {
        return;
    }
    pthread_mutex_lock(&shared_lock);
    if (shared == runtime) {
        shared = NULL;
    }
    pthread_mutex_unlock(&shared_lock);
}
