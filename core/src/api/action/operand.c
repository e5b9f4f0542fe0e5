/* Checking operands, and wording what is wrong with them. */
#include "core/src/api/action/operand.h"

#include "common/region.h"

static gpubuf_status check_fields(const gpubuf_runtime *runtime, const gpubuf_operand *operand,
                                  size_t index, const char *call)
{
    const gpubuf_buffer *const buffer = operand->buffer;
    if (!handle_is(buffer, BUFFER_MAGIC)) {
        (void)handle_reject((const struct handle *)buffer, "buffer", call);
        return fail(GPUBUF_ERROR_INVALID, "%s (operand %zu)", gpubuf_last_error(), index);
    }
    const char *fault = NULL;
    if (buffer->runtime != runtime) {
        fault = "belongs to another runtime than the context";
    } else if (operand->mode < GPUBUF_READ || operand->mode > GPUBUF_READ_WRITE) {
        fault = "has a mode that is not GPUBUF_READ, GPUBUF_WRITE or GPUBUF_READ_WRITE";
    } else if (operand->flags || operand->reserved[0] || operand->reserved[1]) {
        fault = "has flags or reserved fields that are not zero";
    } else if ((operand->mode & GPUBUF_WRITE) && gpubuf_buffer_is_read_only(buffer)) {
        fault = "writes a read-only buffer";
    } else if (operand->rows > 1 && operand->length > operand->row_stride) {
        fault = "has rows that overlap: row_stride must be at least length";
    }
    return fault ? fail(GPUBUF_ERROR_INVALID, "%s: operand %zu (buffer \"%s\") %s", call, index,
                        gpubuf_buffer_label(buffer), fault)
                 : GPUBUF_OK;
}

gpubuf_status operand_translate(const gpubuf_runtime *runtime, const gpubuf_operand *operand,
                                size_t index, const char *call, gpubuf_access *out)
{
    TRY(check_fields(runtime, operand, index, call));
    const gpubuf_buffer *const buffer = operand->buffer;
    const size_t rest = buffer->length - min_size(operand->offset, buffer->length);
    const size_t rows = operand->length ? max_size(operand->rows, 1) : 1;
    const size_t length = operand->length == GPUBUF_TO_END && rows == 1 ? rest : operand->length;
    if (operand->offset > buffer->length || length > rest ||
        (rows > 1 && rows - 1 > (rest - length) / operand->row_stride)) {
        return fail(GPUBUF_ERROR_RANGE,
                    "%s: operand %zu (buffer \"%s\"): %zu row(s) of %zu elements, %zu apart from "
                    "%zu on, lie outside its %zu elements",
                    call, index, gpubuf_buffer_label(buffer), rows, length, operand->row_stride,
                    operand->offset, buffer->length);
    }
    const size_t size = buffer->element_size;
    *out =
        (gpubuf_access){.storage = &buffer->storage->for_flow,
                        .region = region_of_rows(buffer->first_byte + operand->offset * size,
                                                 length * size, rows, operand->row_stride * size),
                        .mode = operand->mode};
    return GPUBUF_OK;
}

gpubuf_status operand_strided(gpubuf_buffer *buffer, gpubuf_mode mode, size_t offset, size_t stride,
                              size_t length, const char *call, gpubuf_operand *out)
{
    TRY(buffer_check(buffer, call));
    if (stride == 0 && length > 1) {
        return fail(GPUBUF_ERROR_INVALID, "%s: the stride is zero; packed elements have stride 1",
                    call);
    }
    if (length == GPUBUF_TO_END) {
        length = offset < buffer->length ? (buffer->length - offset - 1) / stride + 1 : 0;
    }
    *out = stride == 1 ? gpubuf_range(buffer, mode, offset, length)
                       : gpubuf_tile(buffer, mode, offset, 1, length, stride);
    return GPUBUF_OK;
}
