/* Allocations that are cold, of a private pool, or on a stream that may be destroyed. */
#include "interop/hooks/allocate.h"

#include "interop/hooks/held_back.h"
#include "interop/hooks/pools.h"
#include "interop/hooks/streams.h"
#include "interop/hooks/table.h"

#include <stdlib.h>

/* The stream that this thread is allocating on, which is thus alive. */
static _Thread_local struct stream *allocating_on;

void reclaim_for_runtime(void *unused, int device)
{
    (void)unused;
    if (allocating_on) {
        free_what_awaits(allocating_on); /* which needs no wait for the device */
    }
    if (hooks.is_open && device < hooks.device_count) {
        (void)reclaim(device);
    }
}

/* Sizes are multiples of the alignment, so only the runtime's other users can upset it. */
gpubuf_status realign(gpubuf_context *context, size_t bytes, enum waiting waiting, void **pointer)
{
    if (gpubuf_free(context, *pointer) != GPUBUF_OK) {
        mutex_take(&hooks.reclaiming);
        (void)gpubuf_free(hooks.host, *pointer); /* No work has used it, so it needs no event. */
        mutex_drop(&hooks.reclaiming);
    }
    return waiting == WITHOUT_WAITING
               ? GPUBUF_ERROR_BUSY
               : gpubuf_malloc_aligned(context, bytes, GPUBUF_HOOKS_ALIGNMENT, pointer);
}

static gpubuf_status allocate_outside_capture(struct block *made, enum waiting waiting)
{
    struct stream *const stream = made->owner.stream;
    struct slot *slot = NULL;
    if (much_awaits_device(stream->device, made->bytes)) {
        TRY(waiting == WITHOUT_WAITING ? GPUBUF_ERROR_BUSY : GPUBUF_OK);
        (void)reclaim(stream->device); /* If it fails, there may be room all the same. */
    }
    if (made->pool) {
        free_what_awaits(stream);
    }
    TRY(slot_take(made->owner, &slot));
    allocating_on = stream;
    const gpubuf_status status =
        made->pool ? pool_allocate(slot->context, made)
                   : allocate_aligned(slot->context, made->bytes, waiting, &made->pointer);
    allocating_on = NULL;
    made->slot = stream->lasts && !made->pool ? slot : NULL;
    slot_give_back(slot);
    return status;
}

/* A lasting stream's later slots are off the warm path, but their spares must not pile up. */
static struct block *take_spare(struct stream *stream)
{
    struct block *spare = NULL;
    for (struct slot *slot = &stream->slot; slot && !spare; slot = slot->next) {
        if (slot_try(slot)) {
            spare = slot->spares;
            slot->spares = spare ? spare->next : NULL;
            slot_give_back(slot);
        }
    }
    return spare;
}

static gpubuf_status make_block(struct stream *stream, size_t bytes, gpubuf_hooks_pool *pool,
                                enum waiting waiting, struct block **out)
{
    struct stream_ref owner = {stream, stream->lasts ? 0 : UNKNOWN_STREAM_ID};
    gpubuf_status status =
        pool && stream->lasts ? stream_refuse_capture(stream) : stream_identify(stream, &owner);
    const bool is_captured = pool && status == GPUBUF_ERROR_CAPTURING;
    TRY(is_captured ? GPUBUF_OK : status);
    if (!pool && !stream->lasts && (*out = reuse_held_back(stream, bytes))) {
        return GPUBUF_OK;
    }
    struct block *made = stream->lasts ? take_spare(stream) : NULL;
    if (!made && !(made = malloc(sizeof *made))) {
        return fail_malloc();
    }
    *made = (struct block){.bytes = bytes, .owner = owner, .pool = pool};
    status = is_captured ? pool_allocate_in_capture(made) : allocate_outside_capture(made, waiting);
    if (status != GPUBUF_OK) {
        block_destroy(made);
        return status;
    }
    *out = made;
    return GPUBUF_OK;
}

static gpubuf_status check_request(const gpubuf_hooks_request *request)
{
    if (request->flags & ~(uint32_t)GPUBUF_HOOKS_STREAM_LASTS) {
        return fail(GPUBUF_ERROR_INVALID, "a request cannot have the flags 0x%x", request->flags);
    }
    if (request->bytes > PTRDIFF_MAX) {
        return fail(GPUBUF_ERROR_RANGE, "%zu bytes overflow the address space", request->bytes);
    }
    TRY(hooks_enter_device(request->device));
    return request->pool ? pool_check(request->pool, request->device) : GPUBUF_OK;
}

gpubuf_status allocate_slowly(const gpubuf_hooks_request *request, enum waiting waiting, void **out)
{
    TRY(check_given(request, "the request"));
    TRY(check_given(out, "the place for the result"));
    if (request->bytes == 0 && request->device >= 0) {
        *out = NULL;
        return GPUBUF_OK;
    }
    struct stream *stream = NULL;
    struct block *made = NULL;
    TRY(check_request(request));
    TRY(stream_find(request->device, request->stream, request->flags, &stream));
    TRY(make_block(stream, aligned_size(request->bytes), request->pool, waiting, &made));
    made->tag = request->tag;
    *out = made->pointer;
    table_add(made);
    return GPUBUF_OK;
}

gpubuf_status gpubuf_hooks_allocate_at(const gpubuf_hooks_request *request, void *address)
{
    struct stream *stream = NULL;
    TRY(check_given(request, "the request"));
    TRY(check_given(request->pool, "the request's pool"));
    TRY(check_request(request));
    TRY(stream_find(request->device, request->stream, request->flags, &stream));
    /* The stream may have been destroyed since the block was first made. */
    const struct stream_ref owner = {stream, stream->lasts ? 0 : UNKNOWN_STREAM_ID};
    struct block *const made = malloc(sizeof *made);
    if (!made) {
        return fail_malloc();
    }
    *made = (struct block){.pointer = address,
                           .tag = request->tag,
                           .bytes = aligned_size(request->bytes),
                           .owner = owner,
                           .pool = request->pool};
    const gpubuf_status status = pool_restore(made);
    if (status != GPUBUF_OK) {
        block_destroy(made);
        return status;
    }
    table_add(made);
    return GPUBUF_OK;
}
