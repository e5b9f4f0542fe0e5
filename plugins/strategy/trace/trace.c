/* The `trace` strategy: records what passes to its upstream, as RMM's allocation log. */
#include "plugins/strategy/trace/journal.h"

#include <gpubuf/strategy.h>
#include <stdlib.h>

/* A log is of device memory: the host's side of a mirrored buffer is left out. */
static bool is_recorded(const gpubuf_block *block)
{
    const uint32_t shared = GPUBUF_BLOCK_HOST | GPUBUF_BLOCK_DEVICE;
    return block->place != GPUBUF_HOST || (block->access & shared) == shared;
}

static gpubuf_status trace_alloc(void *instance, const gpubuf_request *request, gpubuf_block *out,
                                 gpubuf_fence_set *pending)
{
    journal *const self = instance;
    const gpubuf_status status =
        GPUBUF_STRATEGY_CALL(self->services->strategy, alloc, request, out, pending);
    if (status == GPUBUF_OK && is_recorded(out)) {
        journal_write(self, "allocate", out->pointer, request->bytes, request->lane);
    } else if (status != GPUBUF_OK && request->place != GPUBUF_HOST) {
        journal_write(self, "allocate failure", NULL, request->bytes, request->lane);
    }
    return status;
}

static void trace_free(void *instance, const gpubuf_block *block, uint32_t lane,
                       const gpubuf_fence *fences, size_t count)
{
    journal *const self = instance;
    /* First, or another thread's row could reuse the pointer ahead of this one. */
    if (is_recorded(block)) {
        journal_write(self, "free", block->pointer, block->bytes, lane);
    }
    GPUBUF_STRATEGY_CALL(self->services->strategy, free, block, lane, fences, count);
}

static gpubuf_status trace_init(const gpubuf_services *services, void **out)
{
    journal *const self = malloc(sizeof *self);
    if (!self) {
        return services->fail(GPUBUF_ERROR_SYSTEM, "no heap memory is left for the trace strategy");
    }
    const gpubuf_status status = journal_open(self, services, services->option(services, "file"));
    if (status != GPUBUF_OK) {
        free(self);
        return status;
    }
    *out = self;
    return GPUBUF_OK;
}

static void trace_fini(void *self)
{
    journal_close(self);
    free(self);
}

static const gpubuf_option options[] = {
    {
        .key = "file",
        .type = GPUBUF_OPTION_OUTPUT,
        .default_value = "gpubuf-trace.csv",
        .help = "The file to write; each process of several adds its rank or its id to the name.",
    },
    {0},
};

const gpubuf_strategy *gpubuf_strategy_entry(void)
{
    static const gpubuf_strategy table = {
        .plugin =
            {
                .abi_major = GPUBUF_ABI_MAJOR,
                .size = sizeof table,
                .flags = GPUBUF_STRATEGY_RELAYS,
                .name = "trace",
                .help = "Records device allocations as CSV, for `gpubuf replay` and RMM.",
                .upstream = "pool",
                .options = options,
                .init = trace_init,
                .fini = trace_fini,
            },
        .alloc = trace_alloc,
        .free = trace_free,
    };
    return &table;
}
