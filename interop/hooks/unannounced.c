/* The private pools that graphs own. */
#include "interop/hooks/unannounced.h"

#include "interop/common/cuda.h"
#include "interop/hooks/held_back.h"
#include "interop/hooks/streams.h"

#include <stdlib.h>

struct graph_pool {
    struct graph_pool *next, **link;
    uint64_t capture_id;
    int device;
    gpubuf_hooks_pool *pool;
};

/* The newest first, which is nearly always the one that is wanted. Protected by hooks.lock. */
static struct graph_pool *graph_pools;

/* The driver calls it on a thread of its own, which must neither block nor call the driver. */
static void end_with_graph(void *owned)
{
    struct graph_pool *const ended = owned;
    word_lock_take(&hooks.lock);
    *ended->link = ended->next;
    if (ended->next) {
        ended->next->link = ended->link;
    }
    word_lock_drop(&hooks.lock);
    (void)gpubuf_hooks_pool_release(ended->pool);
    free(ended);
}

static gpubuf_status make_pool(const cuda_capture *capture, int device, gpubuf_hooks_pool **out)
{
    struct graph_pool *const made = malloc(sizeof *made);
    if (!made) {
        return fail_malloc();
    }
    gpubuf_hooks_pool *pool = NULL;
    const gpubuf_status status = gpubuf_hooks_pool_create(device, &pool);
    if (status != GPUBUF_OK) {
        free(made);
        return status;
    }
    word_lock_take(&hooks.lock);
    *made = (struct graph_pool){graph_pools, &graph_pools, capture->id, device, pool};
    if (made->next) {
        made->next->link = &made->next;
    }
    graph_pools = made;
    word_lock_drop(&hooks.lock);
    TRY(cuda_call_at_end_of_graph(capture, end_with_graph, made));
    *out = pool;
    return GPUBUF_OK;
}

static NOT_INLINED gpubuf_status allocate_for_graph(gpubuf_hooks_request *request, void **out)
{
    cuda_capture capture;
    TRY(cuda_find_capture(request->device, request->stream, &capture));
    word_lock_take(&hooks.lock);
    const struct graph_pool *found = graph_pools;
    while (found && (found->capture_id != capture.id || found->device != request->device)) {
        found = found->next;
    }
    request->pool = found ? found->pool : NULL;
    word_lock_drop(&hooks.lock);
    if (!request->pool) {
        /* A program that only ever allocates in captures has no other chance. */
        if (much_awaits_device(request->device, request->bytes)) {
            (void)reclaim(request->device);
        }
        TRY(make_pool(&capture, request->device, &request->pool));
    }
    return gpubuf_hooks_allocate(request, out);
}

gpubuf_status allocate_noticing_capture(gpubuf_hooks_request *request, enum waiting waiting,
                                        void **out)
{
    /* Another framework may have promised that the stream lasts, and then nobody else asks. */
    const struct stream *const lasting =
        request->stream ? stream_if_lasting(request->device, request->stream) : NULL;
    gpubuf_status status = lasting ? stream_refuse_capture(lasting) : GPUBUF_OK;
    if (waiting == WITHOUT_WAITING) {
        return status == GPUBUF_OK ? allocate_without_waiting(request, out) : status;
    }
    status = status == GPUBUF_OK ? gpubuf_hooks_allocate(request, out) : status;
    return status == GPUBUF_ERROR_CAPTURING && (uintptr_t)request->stream > STREAM_LEGACY
               ? allocate_for_graph(request, out)
               : status;
}
