/*
 * Chooses the driver call for each shape of move: one copy, a batch, or a 2D or 3D copy.
 *
 * Strided moves always go by the 2D copy, and are never packed on the CPU first. Packing wins only
 * at the finest strides, and the flow moves those as whole spans. Besides, the CPU may not read
 * page-locked memory ahead of the stream: an earlier download may still be filling it.
 */
#include "plugins/backend/cuda/copy.h"

#include "common/try.h"
#include "plugins/backend/cuda/box.h"

enum {
    /* 6 KiB of stack, at which the call's own cost is already a small share of the batch's. */
    BATCH_CAPACITY = 256,
    /* A batch halves the cost of each copy, which for fewer than this is not worth its setup. */
    SMALLEST_BATCH = 4
};

/* Contiguous copies that wait to be queued together. They never depend on one another. */
typedef struct batch {
    const cuda_instance *cuda;
    CUstream stream;
    size_t count;
    CUdeviceptr to[BATCH_CAPACITY];
    CUdeviceptr from[BATCH_CAPACITY];
    size_t bytes[BATCH_CAPACITY];
} batch;

/* CUDA_ERROR_NOT_SUPPORTED, with nothing queued, where the batched call cannot be used. */
static CUresult queue_at_once(batch *copies)
{
#if DRIVER_HAS_BATCH_TYPES
    const cuda_driver *driver = &copies->cuda->driver;
    if (copies->cuda->batch_copies && driver->MemcpyBatchAsync &&
        !cuda_is_legacy_stream(copies->stream)) {
        return driver_copy_batch(driver, copies->to, copies->from, copies->bytes, copies->count,
                                 copies->stream);
    }
#else
    (void)copies;
#endif
    return CUDA_ERROR_NOT_SUPPORTED;
}

static gpubuf_status batch_flush(batch *copies)
{
    const CUresult result =
        copies->count >= SMALLEST_BATCH ? queue_at_once(copies) : CUDA_ERROR_NOT_SUPPORTED;
    gpubuf_status status = GPUBUF_OK;
    if (result == CUDA_ERROR_NOT_SUPPORTED || result == CUDA_ERROR_INVALID_VALUE) {
        for (size_t i = 0; !status && i < copies->count; i++) {
            status = CUDA_CALL(copies->cuda, MemcpyAsync, copies->to[i], copies->from[i],
                               copies->bytes[i], copies->stream);
        }
    } else {
        status = cuda_check(copies->cuda, "cuMemcpyBatchAsync", result);
    }
    copies->count = 0;
    return status;
}

/* For a move whose rows touch on both sides. So may the planes of a box, which are then one copy.
 */
static bool batch_extend_last(batch *copies, const gpubuf_move *move)
{
    const size_t last = copies->count - 1;
    if (!copies->count || copies->to[last] + copies->bytes[last] != driver_address(move->to) ||
        copies->from[last] + copies->bytes[last] != driver_address(move->from)) {
        return false;
    }
    copies->bytes[last] += move->bytes;
    return true;
}

static gpubuf_status batch_add_rows(batch *copies, const gpubuf_move *move)
{
    gpubuf_status status = GPUBUF_OK;
    for (size_t row = 0; !status && row < move->rows; row++) {
        copies->to[copies->count] = driver_address(move->to) + row * move->to_pitch;
        copies->from[copies->count] = driver_address(move->from) + row * move->from_pitch;
        copies->bytes[copies->count] = move->bytes;
        if (++copies->count == BATCH_CAPACITY) {
            status = batch_flush(copies);
        }
    }
    return status;
}

void copy_count_refusal(const cuda_instance *cuda, int device, const gpubuf_move *move)
{
    const bool first = atomic_fetch_add(&cuda->devices[device].copies_2d_refused, 1) == 0;
    cuda->services->log(cuda->services, first ? GPUBUF_LOG_WARNING : GPUBUF_LOG_DEBUG,
                        "device %d refuses a 2D copy of %zu rows of %zu bytes, with pitches %zu "
                        "and %zu, so it goes row by row; copies_2d_refused counts these",
                        device, move->rows, move->bytes, move->to_pitch, move->from_pitch);
}

static gpubuf_status queue_move(batch *copies, int device, const gpubuf_move *given)
{
    const gpubuf_move flat = move_flattened(*given);
    const gpubuf_move *move = &flat;
    const cuda_instance *cuda = copies->cuda;
    if (move->rows == 1) {
        return given->rows > 1 && batch_extend_last(copies, move) ? GPUBUF_OK
                                                                  : batch_add_rows(copies, move);
    }
    if (max_size(move->to_pitch, move->from_pitch) <= cuda->devices[device].max_pitch) {
        const CUDA_MEMCPY2D plane = driver_plane(move);
        const CUresult result = cuda->driver.Memcpy2DAsync(&plane, copies->stream);
        /* The driver may refuse pitches that cuMemAllocPitch did not choose, or mapped memory. */
        if (result != CUDA_ERROR_INVALID_VALUE) {
            return cuda_check(cuda, "cuMemcpy2DAsync", result);
        }
    }
    copy_count_refusal(cuda, device, move);
    return batch_add_rows(copies, move);
}

static gpubuf_status queue_boxes(batch *copies, int device, const gpubuf_move *moves,
                                 const boxes *found)
{
    for (size_t box = 0; box < found->count; box++) {
        const CUresult result =
            copies->cuda->driver.Memcpy3DAsync(&found->copies[box], copies->stream);
        if (result != CUDA_ERROR_INVALID_VALUE) {
            TRY(cuda_check(copies->cuda, "cuMemcpy3DAsync", result));
            continue;
        }
        for (size_t i = box; i < found->moves; i += found->count) {
            TRY(queue_move(copies, device, &moves[i]));
        }
    }
    return GPUBUF_OK;
}

gpubuf_status copy_queue(const cuda_instance *cuda, gpubuf_queue queue, const gpubuf_move *moves,
                         size_t count)
{
    assert_no_locks_held();
    batch copies; /* not zeroed: most calls use one of its 256 rows */
    copies.cuda = cuda;
    copies.stream = queue.stream;
    copies.count = 0;
    const size_t max_pitch = cuda->devices[queue.device].max_pitch;
    for (size_t i = 0; i < count;) {
        boxes found;
        if (cuda->driver.Memcpy3DAsync && boxes_find(&moves[i], count - i, max_pitch, &found)) {
            TRY(queue_boxes(&copies, queue.device, &moves[i], &found));
            i += found.moves;
        } else {
            TRY(queue_move(&copies, queue.device, &moves[i++]));
        }
    }
    return batch_flush(&copies);
}
