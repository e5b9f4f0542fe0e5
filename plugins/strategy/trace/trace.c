/*
 * The `trace` strategy: passes every call to its upstream, and records the allocations and frees
 * as RMM's allocation log, with one more column. `gpubuf replay` plays such a file.
 *
 *     Thread,Time,Action,Pointer,Size,Stream,Device
 *     4211,09:30:00.000125,allocate,0x7f2c40000000,1048576,0x1,0
 *
 * Stream is the number of the calling context. No cell holds users' text, so none needs quotes.
 */
#include "plugins/support/recording/record_file.h"

#include <gpubuf/strategy.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum {
    SECONDS_PER_DAY = 24 * 3600
};

typedef struct trace_row {
    const char *action;
    const void *pointer;
    size_t bytes;
    uint32_t stream;
    int device;
} trace_row;

static size_t write_header(const void *nothing, char out[RECORD_MAX_BYTES])
{
    (void)nothing;
    return (size_t)snprintf(out, RECORD_MAX_BYTES,
                            "Thread,Time,Action,Pointer,Size,Stream,Device\n");
}

/* The time is UTC. gmtime_r takes a lock of libc's, which a forked child could find taken. */
static size_t write_row(const void *item, char out[RECORD_MAX_BYTES])
{
    const trace_row *const row = item;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    const int seconds = (int)(now.tv_sec % SECONDS_PER_DAY);
    return (size_t)snprintf(
        out, RECORD_MAX_BYTES, "%d,%02d:%02d:%02d.%06ld,%s,0x%" PRIxPTR ",%zu,0x%" PRIx32 ",%d\n",
        (int)gettid(), seconds / 3600, seconds / 60 % 60, seconds % 60, now.tv_nsec / 1000,
        row->action, (uintptr_t)row->pointer, row->bytes, row->stream, row->device);
}

static const record_format trace_format = {
    .key = "trace.file",
    .contents = "allocations",
    .stopped = "the trace stops here",
    .stopped_level = GPUBUF_LOG_ERROR,
    .naming = NAMING_ADDS_RANK,
    .keeps_old_file = true,
    .head = write_header,
    .tail = "",
};

/* Host memory that kernels address belongs to no one device, and counts as the default one's. */
static void record(record_file *self, const char *action, const gpubuf_block *block, uint32_t lane)
{
    const int device =
        block->place == GPUBUF_HOST ? self->services->default_device(self->services) : block->place;
    record_file_add(self, write_row,
                    &(trace_row){action, block->pointer, block->bytes, lane, device});
}

/* A log is of device memory: the host's side of a mirrored buffer is left out. */
static bool is_recorded(const gpubuf_block *block)
{
    const uint32_t shared = GPUBUF_BLOCK_HOST | GPUBUF_BLOCK_DEVICE;
    return block->place != GPUBUF_HOST || (block->access & shared) == shared;
}

static gpubuf_status trace_alloc(void *instance, const gpubuf_request *request, gpubuf_block *out,
                                 gpubuf_fence_set *pending)
{
    record_file *const self = instance;
    const gpubuf_status status =
        GPUBUF_STRATEGY_CALL(self->services->strategy, alloc, request, out, pending);
    const bool is_repeat = request->flags & GPUBUF_REQUEST_LAST_TRY; /* of one that has its row */
    if (status == GPUBUF_OK && is_recorded(out)) {
        record(self, "allocate", out, request->lane);
    } else if (status != GPUBUF_OK && request->place != GPUBUF_HOST && !is_repeat) {
        const gpubuf_block refused = {.bytes = request->bytes, .place = request->place};
        record(self, "allocate failure", &refused, request->lane);
    }
    return status;
}

static void trace_free(void *instance, const gpubuf_block *block, uint32_t lane,
                       const gpubuf_fence *fences, size_t count)
{
    record_file *const self = instance;
    /* First, or another thread's row could reuse the pointer ahead of this one. */
    if (is_recorded(block)) {
        record(self, "free", block, lane);
    }
    GPUBUF_STRATEGY_CALL(self->services->strategy, free, block, lane, fences, count);
}

static gpubuf_status trace_init(const gpubuf_services *services, void **out)
{
    record_file *const self = malloc(sizeof *self);
    if (!self) {
        return services->fail(GPUBUF_ERROR_SYSTEM, "no host memory is left for the trace strategy");
    }
    const gpubuf_status status =
        record_file_open(self, services, &trace_format, services->option(services, "file"));
    if (status != GPUBUF_OK) {
        free(self);
        return status;
    }
    *out = self;
    return GPUBUF_OK;
}

static void trace_fini(void *self)
{
    record_file_close(self);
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
