/*
 * Turns rows into a few long runs of managed pages, and prefetches those.
 *
 * A prefetch only saves page faults, so any choice of pages gives the right bytes. Rows that lie
 * close together are one run. Rows far apart are a run each if they are few or long. Many short
 * ones are left to fault: a call for each would cost more than its fault.
 */
#include "plugins/strategy/unified/prefetch.h"

#include "common/try.h"
#include "plugins/backend/cuda/contexts.h"

enum {
    /* A page fault migrates up to 64 KiB around it anyway, so a shorter gap saves nothing. */
    LONGEST_JOINED_GAP = 64 << 10,
    /* Faulting in this much takes about 30 microseconds at 9 GB/s, which is several calls' worth.
     */
    LONG_ROW = 256 << 10,
    /* So few calls cost little, whatever each one moves. */
    FEW_ROWS = 16
};

/* The run that is being extended, and where it goes. */
typedef struct prefetcher {
    const cuda_instance *cuda;
    CUstream stream;
    CUdevice target;
    CUdeviceptr start, end;
    bool joins_moves; /* the run has bytes of several moves */
} prefetcher;

static gpubuf_status flush(const prefetcher *run)
{
    if (run->start == run->end) {
        return GPUBUF_OK;
    }
    const CUresult result = run->cuda->driver.MemPrefetchAsync(run->start, run->end - run->start,
                                                               run->target, run->stream);
    /* Neighbouring moves may lie in two blocks, which no one call can cover. They then fault. */
    return result == CUDA_ERROR_INVALID_VALUE && run->joins_moves
               ? GPUBUF_OK
               : cuda_check(run->cuda, "cuMemPrefetchAsync", result);
}

static gpubuf_status add_bytes(prefetcher *run, CUdeviceptr start, size_t bytes)
{
    const CUdeviceptr end = start + bytes;
    if (run->start < run->end && start <= run->end + LONGEST_JOINED_GAP &&
        run->start <= end + LONGEST_JOINED_GAP) {
        run->start = start < run->start ? start : run->start;
        run->end = end > run->end ? end : run->end;
        run->joins_moves = true;
        return GPUBUF_OK;
    }
    TRY(flush(run));
    run->start = start;
    run->end = end;
    run->joins_moves = false;
    return GPUBUF_OK;
}

static gpubuf_status add_move(prefetcher *run, const gpubuf_move *move)
{
    const CUdeviceptr start = driver_address(move->to);
    if (move->rows == 1 || move->to_pitch - move->bytes <= LONGEST_JOINED_GAP) {
        return add_bytes(run, start, (move->rows - 1) * move->to_pitch + move->bytes);
    }
    if (move->rows <= FEW_ROWS || move->bytes >= LONG_ROW) {
        for (size_t row = 0; row < move->rows; row++) {
            TRY(add_bytes(run, start + row * move->to_pitch, move->bytes));
        }
    }
    return GPUBUF_OK;
}

gpubuf_status unified_prefetch(void *self, gpubuf_queue queue, int place, const gpubuf_move *moves,
                               size_t count)
{
    cuda_instance *cuda = self;
    cuda_scope scope;
    TRY(cuda_enter_stream(cuda, queue, &scope));
    prefetcher run = {.cuda = cuda,
                      .stream = queue.stream,
                      .target = place == GPUBUF_HOST ? CU_DEVICE_CPU : cuda->devices[place].handle};
    gpubuf_status status = GPUBUF_OK;
    for (size_t i = 0; !status && i < count; i++) {
        status = add_move(&run, &moves[i]);
    }
    if (!status) {
        status = flush(&run);
    }
    cuda_leave(cuda, &scope);
    return status;
}
