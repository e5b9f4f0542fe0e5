/* A strategy that uses fences both ways, as none of the shipped ones below the pool does: it hands
   out blocks while it is still zeroing their first byte, and waits by itself before it frees. */
#include "common/try.h"

#include <gpubuf/strategy.h>

static void keeper_free(void *self, const gpubuf_block *block, uint32_t lane,
                        const gpubuf_fence *fences, size_t count)
{
    const gpubuf_services *services = self;
    for (size_t i = 0; i < count; i++) {
        (void)services->fence_wait(fences[i]);
    }
    GPUBUF_STRATEGY_CALL(services->strategy, free, block, lane, NULL, 0);
}

static gpubuf_status keeper_alloc(void *self, const gpubuf_request *request, gpubuf_block *out,
                                  gpubuf_fence_set *pending)
{
    const gpubuf_services *services = self;
    gpubuf_timeline *timeline = NULL;
    TRY(services->timeline_create(services, 0, &timeline));
    gpubuf_status status = GPUBUF_STRATEGY_CALL(services->strategy, alloc, request, out, pending);
    if (status == GPUBUF_OK) {
        const gpubuf_move start = {.to = out->pointer, .bytes = 1, .rows = 1};
        status = GPUBUF_STRATEGY_CALL(services->strategy, fill, services->timeline_queue(timeline),
                                      &start, 1, "", 1);
        services->fences_add(pending, services->timeline_advance(timeline));
    }
    services->timeline_retire(timeline);
    return status;
}

const gpubuf_strategy *gpubuf_strategy_entry(void)
{
    static const gpubuf_strategy table = {
        .plugin = {GPUBUF_ABI_MAJOR, sizeof table, .name = "keeper", .upstream = "pinned",
                   .help = "Waits before it frees.", .flags = GPUBUF_STRATEGY_KEEPS_FENCES},
        .alloc = keeper_alloc,
        .free = keeper_free,
    };
    return &table;
}
