/* Opening the hooks, and their warm paths. */
#include "interop/hooks/allocate.h"
#include "interop/hooks/held_back.h"
#include "interop/hooks/pools.h"
#include "interop/hooks/streams.h"
#include "interop/hooks/table.h"
#include "plugins/backend/opencl/detect.h"

#include <stdlib.h>

struct hooks hooks = {.reclaiming = MUTEX_INITIALIZER(RANK_RECLAIMING)};

static atomic_bool is_forked;

/* With no lasting streams, no request takes the warm path. */
static void close_in_child(void)
{
    is_forked = true;
    hooks.is_open = false;
    for (size_t i = 0; i < STREAM_BUCKETS; i++) {
        hooks.lasting_streams[i] = NULL;
    }
}

static gpubuf_status start(gpubuf_runtime *runtime)
{
    const gpubuf_runtime_info *info = NULL;
    TRY(gpubuf_describe(runtime, &info));
    if (info->fallback_reason) {
        return fail(GPUBUF_ERROR_NO_DEVICE, "PyTorch and CuPy need a CUDA GPU: %s",
                    info->fallback_reason);
    }
    if (runtime_uses_opencl(runtime)) {
        return fail(GPUBUF_ERROR_UNSUPPORTED,
                    "PyTorch and CuPy need CUDA memory, and gpubuf is configured with the opencl "
                    "strategy; choose pinned or unified instead");
    }
    hooks.runtime = runtime;
    hooks.device_count = gpubuf_device_count(runtime);
    hooks.devices = calloc((size_t)hooks.device_count, sizeof *hooks.devices);
    if (!hooks.devices || pthread_atfork(NULL, NULL, close_in_child) != 0) {
        return fail_malloc();
    }
    TRY(table_start());
    TRY(gpubuf_context_host(runtime, &hooks.host));
    return gpubuf_add_reclaimer(runtime, reclaim_for_runtime, NULL);
}

static gpubuf_status open_runtime(void)
{
    gpubuf_runtime *runtime = NULL;
    TRY(gpubuf_open_shared(&runtime));
    const gpubuf_status status = start(runtime);
    if (status != GPUBUF_OK) {
        free(hooks.devices);
        free(hooks.buckets);
        (void)gpubuf_context_release(hooks.host);
        (void)gpubuf_close(runtime);
        hooks.devices = NULL;
        hooks.buckets = NULL;
        hooks.host = NULL;
    }
    hooks.is_open = status == GPUBUF_OK;
    return status;
}

gpubuf_status hooks_enter(void)
{
    static mutex opening = MUTEX_INITIALIZER(RANK_OPENING);
    if (hooks.is_open) {
        return GPUBUF_OK;
    }
    if (is_forked) {
        return fail(GPUBUF_ERROR_FORKED, "the GPU belongs to the parent of this process; "
                                         "start workers with spawn instead of fork");
    }
    mutex_take(&opening);
    const gpubuf_status status = hooks.is_open ? GPUBUF_OK : open_runtime();
    mutex_drop(&opening);
    return status;
}

gpubuf_status hooks_enter_device(int device)
{
    TRY(hooks_enter());
    return device >= 0 && device < hooks.device_count
               ? GPUBUF_OK
               : fail(GPUBUF_ERROR_INVALID, "there is no device %d: the last is %d", device,
                      hooks.device_count - 1);
}

gpubuf_status gpubuf_hooks_runtime(gpubuf_runtime **out)
{
    TRY(check_given(out, "the place for the result"));
    TRY(hooks_enter());
    *out = hooks.runtime;
    return GPUBUF_OK;
}

/* The stream's first slot, taken, if it lasts and that has a spare record; otherwise NULL. */
static FAST_PATH struct slot *take_warm_slot(int device, gpubuf_stream handle)
{
    struct stream *const stream = stream_if_lasting(device, handle);
    if (UNLIKELY(!stream || !slot_try(&stream->slot))) {
        return NULL;
    }
    if (UNLIKELY(!stream->slot.spares)) {
        slot_give_back(&stream->slot);
        return NULL;
    }
    return &stream->slot;
}

static FAST_PATH gpubuf_status allocate_warm(struct slot *slot, size_t bytes, void *tag,
                                             enum waiting waiting, void **out)
{
    struct block *const made = slot->spares;
    made->tag = tag;
    made->bytes = bytes;
    const gpubuf_status status = allocate_aligned(slot->context, bytes, waiting, &made->pointer);
    if (UNLIKELY(status != GPUBUF_OK)) {
        slot_give_back(slot);
        return status;
    }
    slot->spares = made->next;
    slot_give_back(slot);
    *out = made->pointer;
    table_add(made);
    return GPUBUF_OK;
}

static FAST_PATH gpubuf_status allocate(const gpubuf_hooks_request *request, enum waiting waiting,
                                        void **out)
{
    const size_t bytes = aligned_size(request->bytes);
    struct slot *const slot = bytes ? take_warm_slot(request->device, request->stream) : NULL;
    return LIKELY(slot) ? allocate_warm(slot, bytes, request->tag, waiting, out)
                        : allocate_slowly(request, waiting, out);
}

gpubuf_status gpubuf_hooks_allocate(const gpubuf_hooks_request *request, void **out)
{
    if (UNLIKELY(!request || !out || request->pool || request->flags > GPUBUF_HOOKS_STREAM_LASTS)) {
        return allocate_slowly(request, WAITING_IF_NEEDED, out);
    }
    return allocate(request, WAITING_IF_NEEDED, out);
}

gpubuf_status allocate_without_waiting(const gpubuf_hooks_request *request, void **out)
{
    return allocate(request, WITHOUT_WAITING, out);
}

static NOT_INLINED gpubuf_status malloc_slowly(size_t bytes, int device, gpubuf_stream stream,
                                               void **out)
{
    return allocate_slowly(
        &(gpubuf_hooks_request){.bytes = bytes, .stream = stream, .device = device},
        WAITING_IF_NEEDED, out);
}

gpubuf_status gpubuf_hooks_malloc(size_t bytes, int device, gpubuf_stream stream, void **out)
{
    const size_t aligned = aligned_size(bytes);
    struct slot *const slot = LIKELY(aligned && out) ? take_warm_slot(device, stream) : NULL;
    return LIKELY(slot) ? allocate_warm(slot, aligned, NULL, WAITING_IF_NEEDED, out)
                        : malloc_slowly(bytes, device, stream, out);
}

static NOT_INLINED gpubuf_status free_slowly(struct block *freed)
{
    if (freed->pool) {
        pool_free(freed);
    } else {
        free_or_hold_back(freed);
    }
    return GPUBUF_OK;
}

static FAST_PATH gpubuf_status free_block(struct block *freed)
{
    struct slot *const slot = freed->slot;
    if (UNLIKELY(!slot || !slot_try(slot))) {
        return free_slowly(freed);
    }
    if (UNLIKELY(gpubuf_free(slot->context, freed->pointer) != GPUBUF_OK)) {
        slot_give_back(slot);
        return free_slowly(freed);
    }
    freed->next = slot->spares;
    slot->spares = freed;
    slot_give_back(slot);
    return GPUBUF_OK;
}

/* For a pointer that is not in the table, or that came before the hooks were open. */
static SLOW_PATH gpubuf_status refuse_to_free(const void *pointer)
{
    if (!pointer) {
        return GPUBUF_OK;
    }
    TRY(hooks_enter());
    return fail_not_live(pointer);
}

static FAST_PATH struct block *remove_if_open(const void *pointer)
{
    return LIKELY(atomic_load_explicit(&hooks.is_open, memory_order_acquire))
               ? table_remove(pointer)
               : NULL;
}

gpubuf_status gpubuf_hooks_free(void *pointer)
{
    struct block *const freed = remove_if_open(pointer);
    return LIKELY(freed) ? free_block(freed) : refuse_to_free(pointer);
}

gpubuf_status gpubuf_hooks_deallocate(void *pointer, void **tag)
{
    TRY(check_given(tag, "the place for the tag"));
    struct block *const freed = remove_if_open(pointer);
    if (UNLIKELY(!freed)) {
        TRY(refuse_to_free(pointer));
        *tag = NULL;
        return GPUBUF_OK;
    }
    *tag = freed->tag;
    return free_block(freed);
}

gpubuf_status deallocate_for_reuse(void *pointer, void **tag)
{
    struct block *const freed = remove_if_open(pointer);
    if (UNLIKELY(!freed)) {
        return refuse_to_free(pointer);
    }
    *tag = freed->tag;
    freed->may_stay = true;
    return free_block(freed);
}

gpubuf_status gpubuf_hooks_find(const void *pointer, void **tag)
{
    TRY(check_given(tag, "the place for the tag"));
    TRY(hooks_enter());
    word_lock_take(&hooks.lock);
    const struct block *const found = *table_find(pointer);
    if (found) {
        *tag = found->tag;
    }
    word_lock_drop(&hooks.lock);
    return found ? GPUBUF_OK : fail_not_live(pointer);
}

gpubuf_status gpubuf_hooks_empty_cache(void)
{
    if (!hooks.is_open && !is_forked) {
        return GPUBUF_OK;
    }
    TRY(hooks_enter());
    return gpubuf_trim(hooks.runtime); /* which calls reclaim_for_runtime */
}
