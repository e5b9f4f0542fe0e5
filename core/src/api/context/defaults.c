/*
 * Each thread's default contexts.
 *
 * They must not keep a runtime alive, since the main thread never ends: whichever of thread and
 * runtime goes first destroys them.
 */
#include "core/src/api/context/open_actions.h"

#include <stdlib.h>

/* Belongs to its thread. A runtime that ends only empties it. */
struct default_slot {
    gpubuf_runtime *_Atomic runtime;
    int place;
    gpubuf_context *context;
    struct default_slot *next;
};

/*
 * Settles the race between a thread and a runtime that end together. It protects the links between
 * slots and contexts, and each runtime's `ending_threads`. Freeing scratch may wait for the GPU, so
 * a thread drops it meanwhile, and its runtime waits for `thread_ended` instead.
 */
static mutex ending = MUTEX_INITIALIZER(RANK_DEFAULT_CONTEXTS);
static pthread_cond_t thread_ended = PTHREAD_COND_INITIALIZER;
static pthread_once_t key_once = PTHREAD_ONCE_INIT;
static pthread_key_t slots_key;
static bool has_key;

static void end_context(gpubuf_context *context)
{
    if (!context_open_actions(context)) {
        context_destroy(context);
    } else if (context->movable.resources->users == 1 && !context_is_capturing(context)) {
        scratch_drop(context); /* the rest stays, since another thread may yet end its actions */
    }
}

static void end_thread(void *first_slot)
{
    mutex_take(&ending);
    for (struct default_slot *slot = first_slot, *next; slot; slot = next) {
        gpubuf_runtime *const runtime = slot->runtime;
        if (runtime && runtime->fork_generation == fork_generation) {
            slot->context->default_slot = NULL;
            runtime->handles.ending_threads++;
            mutex_drop(&ending);
            end_context(slot->context);
            mutex_take(&ending);
            runtime->handles.ending_threads--;
            pthread_cond_broadcast(&thread_ended);
        }
        next = slot->next;
        free(slot);
    }
    mutex_drop(&ending);
}

static void take_lock_when_no_thread_is_ending(const gpubuf_runtime *runtime)
{
    mutex_take(&ending);
    while (runtime->handles.ending_threads) {
        mutex_drop_and_wait(&ending, &thread_ended);
    }
}

static void unlock_in_child(void)
{
    ending = (mutex)MUTEX_INITIALIZER(RANK_DEFAULT_CONTEXTS);
    pthread_cond_init(&thread_ended, NULL);
}

static void make_key(void)
{
    has_key = pthread_key_create(&slots_key, end_thread) == 0;
    (void)pthread_atfork(NULL, NULL, unlock_in_child);
}

void default_contexts_close(gpubuf_runtime *runtime)
{
    take_lock_when_no_thread_is_ending(runtime);
    for (const gpubuf_context *context = runtime->handles.contexts; context;
         context = context->next) {
        if (context->default_slot) {
            context->default_slot->runtime = NULL;
        }
    }
    mutex_drop(&ending);
    while (runtime->handles.contexts) {
        context_destroy(runtime->handles.contexts);
    }
}

/* The resources' lock comes before the handles', so it is only tried. */
static size_t most_scratch_owned(struct shared_resources *resources)
{
    if (!mutex_try(&resources->lock)) {
        return SCRATCH_KINDS;
    }
    size_t owned = 0;
    for (int kind = 0; kind < SCRATCH_KINDS; kind++) {
        owned += resources->owns_scratch[kind];
    }
    mutex_drop(&resources->lock);
    return owned;
}

/* Default contexts end by themselves, so they and their scratch are left out. */
gpubuf_leftovers runtime_leftovers(gpubuf_runtime *runtime)
{
    struct handles *const handles = &runtime->handles;
    gpubuf_leftovers live = {.size = sizeof live};
    take_lock_when_no_thread_is_ending(runtime);
    for (int place = GPUBUF_HOST; place < runtime->info.device_count; place++) {
        live.blocks += block_tables_count(&runtime->block_tables, place);
    }
    mutex_take(&handles->lock);
    for (const gpubuf_context *context = handles->contexts; context; context = context->next) {
        if (context->is_default) {
            live.blocks -= min_size(live.blocks, most_scratch_owned(context->movable.resources));
        } else {
            live.contexts++;
        }
    }
    mutex_drop(&handles->lock);
    mutex_drop(&ending);
    return live;
}

static struct default_slot *empty_slot(struct default_slot *first)
{
    for (struct default_slot *slot = first; slot; slot = slot->next) {
        if (!slot->runtime) {
            return slot;
        }
    }
    struct default_slot *const slot = calloc(1, sizeof *slot);
    if (!slot || pthread_setspecific(slots_key, slot) != 0) {
        free(slot);
        return NULL;
    }
    slot->next = first;
    return slot;
}

gpubuf_status gpubuf_context_default(gpubuf_runtime *runtime, int device, gpubuf_context **out)
{
    TRY(runtime_check(runtime, __func__));
    TRY(check_given(out, "out", __func__));
    if (device != GPUBUF_HOST) {
        TRY(runtime_resolve_device(runtime, device, &device));
    }
    pthread_once(&key_once, make_key);
    if (!has_key) {
        return fail(GPUBUF_ERROR_SYSTEM, "%s: the process has no thread-local key left", __func__);
    }
    struct default_slot *const first = pthread_getspecific(slots_key);
    for (const struct default_slot *slot = first; slot; slot = slot->next) {
        if (slot->runtime == runtime && slot->place == device) {
            *out = slot->context;
            return GPUBUF_OK;
        }
    }

    struct default_slot *const slot = empty_slot(first);
    if (!slot) {
        return fail_malloc("a default context");
    }
    TRY(context_make(runtime, device, &(gpubuf_context_options){0}, &slot->context));
    slot->context->is_default = true;
    slot->context->default_slot = slot;
    slot->place = device;
    slot->runtime = runtime;
    *out = slot->context;
    return GPUBUF_OK;
}
