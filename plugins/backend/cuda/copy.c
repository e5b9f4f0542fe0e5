/*
 * Chooses the driver call for each shape of move: one copy, a batch, or a 2D copy.
 *
 * Strided moves always go by the 2D copy. Packing them on the CPU wins only at the finest strides,
 * which the flow moves as whole spans, and the CPU may not read page-locked memory ahead of the
 * stream, since an earlier download may still be filling it.
 */
#include "plugins/backend/cuda/copy.h"

enum {
    BATCH_CAPACITY = 256,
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
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    if (driver->MemcpyBatchAsync && !cuda_is_legacy_stream(copies->stream) &&
        driver->StreamIsCapturing(copies->stream, &capture) == CUDA_SUCCESS &&
        capture == CU_STREAM_CAPTURE_STATUS_NONE) {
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

static gpubuf_status queue_move(batch *copies, size_t max_pitch, const gpubuf_move *move)
{
    if (move->rows == 1 || max_size(move->to_pitch, move->from_pitch) > max_pitch) {
        return batch_add_rows(copies, move);
    }
    const CUDA_MEMCPY2D plane = driver_plane(move);
    const CUresult result = copies->cuda->driver.Memcpy2DAsync(&plane, copies->stream);
    /* Within a device, the driver may refuse pitches that cuMemAllocPitch did not choose. */
    return result == CUDA_ERROR_INVALID_VALUE ? batch_add_rows(copies, move)
                                              : cuda_check(copies->cuda, "cuMemcpy2DAsync", result);
}

gpubuf_status copy_queue(const cuda_instance *cuda, gpubuf_queue queue, const gpubuf_move *moves,
                         size_t count)
{
    batch copies;
    copies.cuda = cuda;
    copies.stream = queue.stream;
    copies.count = 0;
    gpubuf_status status = GPUBUF_OK;
    for (size_t i = 0; !status && i < count; i++) {
        const gpubuf_move move = move_flattened(moves[i]);
        status = queue_move(&copies, cuda->devices[queue.device].max_pitch, &move);
    }
    return status ? status : batch_flush(&copies);
}
