/*
 * Each thread's default contexts.
 *
 * They must not keep a runtime alive, since the main thread never ends: whichever of thread and
 * runtime goes first destroys them.
 */
#include "core/src/api/context/context.h"

#include <stdlib.h>

/* Belongs to its thread. A runtime that ends only empties it. */
struct default_slot {
    gpubuf_runtime *_Atomic runtime;
    int place;
    gpubuf_context *context;
    struct default_slot *next;
};

/* Settles the race between a thread and a runtime that end together. */
static mutex ending = MUTEX_INITIALIZER(RANK_DEFAULT_CONTEXTS);
static pthread_once_t key_once = PTHREAD_ONCE_INIT;
static pthread_key_t slots_key;
static bool has_key;

static void end_thread(void *first_slot)
{
    mutex_take(&ending);
    for (struct default_slot *slot = first_slot; slot;) {
        struct default_slot *const next = slot->next;
        if (slot->runtime && slot->runtime->fork_generation == fork_generation) {
            slot->context->default_slot = NULL;
            slot->context->holder = 0;
            if (!slot->context->open_actions) { /* else another thread may yet end them */
                context_destroy(slot->context);
            }
        }
        free(slot);
        slot = next;
    }
    mutex_drop(&ending);
}

static void unlock_in_child(void)
{
    ending = (mutex)MUTEX_INITIALIZER(RANK_DEFAULT_CONTEXTS);
}

static void make_key(void)
{
    has_key = pthread_key_create(&slots_key, end_thread) == 0;
    (void)pthread_atfork(NULL, NULL, unlock_in_child);
}

void default_contexts_close(gpubuf_runtime *runtime)
{
    mutex_take(&ending);
    while (runtime->handles.contexts) {
        gpubuf_context *const context = runtime->handles.contexts;
        if (context->default_slot) {
            context->default_slot->runtime = NULL;
        }
        context_destroy(context);
    }
    mutex_drop(&ending);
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
    mutex_take(&ending);
    for (int place = GPUBUF_HOST; place < runtime->info.device_count; place++) {
        live.blocks += block_tables_total(&runtime->block_tables, place).blocks;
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
