/* The cuMemset functions. */
#include "tests/standin/src/memory.h"
#include "tests/standin/src/stream.h"

#include <string.h>

static void run_fill(struct op *op, void *const *data)
{
    const standin_range *range = &op->ranges[0];
    uint8_t *first = data[0];
    /* CUDA hosts are little-endian, so the value's first bytes are its low ones. */
    memcpy(first, &op->fill.value, op->fill.bytes);
    for (size_t filled = op->fill.bytes; filled < range->bytes; filled *= 2)
        memcpy(first + filled, first,
               filled < range->bytes - filled ? filled : range->bytes - filled);
    for (size_t row = 1; row < range->rows; row++)
        memcpy(first + row * range->pitch, first, range->bytes);
}

static CUresult fill(CUdeviceptr address, size_t pitch, uint32_t value, uint32_t element_bytes,
                     size_t width, size_t rows, CUstream handle)
{
    struct stream *stream = NULL;
    TRY(stream_find(handle, &stream));
    if (!width || !rows)
        return CUDA_SUCCESS;
    standin_range range = {
        .address = as_pointer(address), .mode = STANDIN_WRITE, .rows = rows, .pitch = pitch};
    REQUIRE(!__builtin_mul_overflow(width, element_bytes, &range.bytes) &&
                address % element_bytes == 0 &&
                (rows == 1 || (pitch % element_bytes == 0 && pitch >= range.bytes)) &&
                range_is_reachable(&range, stream->context, REACH_BY_KERNEL),
            INVALID_VALUE);
    struct op *op = op_create(OP_BUILT_IN, &range, 1, 0);
    op->run = run_fill;
    op->fill.value = value;
    op->fill.bytes = element_bytes;
    return stream_submit(stream, op);
}

#define DEFINE_MEMSETS(bits, type)                                                                 \
    CUresult cuMemsetD##bits##Async(CUdeviceptr address, type value, size_t count,                 \
                                    CUstream stream)                                               \
    {                                                                                              \
        ENTER(PLAIN);                                                                              \
        return fill(address, 0, value, sizeof value, count, 1, stream);                            \
    }                                                                                              \
    CUresult cuMemsetD2D##bits##Async(CUdeviceptr address, size_t pitch, type value, size_t width, \
                                      size_t rows, CUstream stream)                                \
    {                                                                                              \
        ENTER(PLAIN);                                                                              \
        return fill(address, pitch, value, sizeof value, width, rows, stream);                     \
    }

DEFINE_MEMSETS(8, unsigned char)
DEFINE_MEMSETS(16, unsigned short)
DEFINE_MEMSETS(32, unsigned)

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr address, cuuint32_t value,
                              unsigned flags)
{
    ENTER(PLAIN);
    REQUIRE(flags <= CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER, INVALID_VALUE);
    return fill(address, 0, value, sizeof value, 1, 1, stream);
}
