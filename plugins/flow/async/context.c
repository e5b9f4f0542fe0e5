/* The life of a context's state. */
#include "plugins/flow/async/context.h"

#include "plugins/flow/async/holds.h"
#include "plugins/flow/async/streams.h"

#include <stdlib.h>

gpubuf_status async_attach_context(void *self, gpubuf_lane *lane)
{
    const struct flow *const flow = self;
    const size_t slots = (size_t)flow->info.device_count * ROUTES;
    struct context *const context = calloc(1, sizeof *context + slots * sizeof context->streams[0]);
    if (!context) {
        return flow->services->fail(GPUBUF_ERROR_SYSTEM, "out of host memory for a context");
    }
    if (lane->place != GPUBUF_HOST) {
        flow->devices[lane->place].is_used = true;
    }
    context->lane = lane;
    context->waiter.wake = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    lane->state[flow->layer] = context;
    return GPUBUF_OK;
}

void async_detach_context(void *self, gpubuf_lane *lane)
{
    struct flow *const flow = self;
    struct context *const context = lane->state[flow->layer];
    streams_forget_context(flow, context);
    flow->services->fences_clear(&context->waits);
    holds_free_spare(context);
    pthread_cond_destroy(&context->waiter.wake);
    free(context);
}
