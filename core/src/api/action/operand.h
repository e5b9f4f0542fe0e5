/* Checking an operand, and turning its elements into bytes. */
#ifndef CORE_SRC_API_ACTION_OPERAND_H
#define CORE_SRC_API_ACTION_OPERAND_H

#include "core/src/api/buffer/buffer.h"

/* Any operand. `out->region.bytes` is zero if it is empty. `index` and `call` are for errors. */
gpubuf_status operand_translate(const gpubuf_runtime *runtime, const gpubuf_operand *operand,
                                size_t index, const char *call, gpubuf_access *out);

/*
 * The common operand: valid, not empty, not a tile, and of storage with no acquired address. False,
 * with no error set, for any other.
 */
static FAST_PATH bool operand_translate_simple(const gpubuf_runtime *runtime,
                                               const gpubuf_operand *operand, gpubuf_access *out)
{
    const gpubuf_buffer *const buffer = operand->buffer;
    if (UNLIKELY(!handle_is(buffer, BUFFER_MAGIC)) ||
        atomic_load_explicit(&buffer->storage->acquisitions.runtime_if_none,
                             memory_order_relaxed) != runtime ||
        (operand->flags | operand->reserved[0] | operand->reserved[1]) || operand->rows > 1) {
        return false;
    }
    size_t length = buffer->length;
    size_t first_byte = buffer->first_byte;
    if (UNLIKELY(operand->offset != 0) || UNLIKELY(operand->length != GPUBUF_TO_END)) {
        const size_t rest = length - operand->offset;
        const bool is_too_long = operand->length > rest && operand->length != GPUBUF_TO_END;
        if (operand->offset > length || is_too_long) {
            return false;
        }
        length = min_size(operand->length, rest);
        first_byte += operand->offset * buffer->element_size;
    }
    gpubuf_storage *const storage = &buffer->storage->for_flow;
    const bool writes = operand->mode == GPUBUF_WRITE || operand->mode == GPUBUF_READ_WRITE;
    if (!length || (operand->mode != GPUBUF_READ &&
                    (!writes || (storage->wrapped.flags & GPUBUF_WRAP_READ_ONLY)))) {
        return false;
    }
    const size_t bytes = length * buffer->element_size;
    out->storage = storage;
    out->region = (gpubuf_region){first_byte, bytes, 1, bytes};
    out->mode = operand->mode;
    out->flags = 0;
    return true;
}

/* The operand for `length` elements, `stride` apart. */
gpubuf_status operand_strided(gpubuf_buffer *buffer, gpubuf_mode mode, size_t offset, size_t stride,
                              size_t length, const char *call, gpubuf_operand *out);

#endif
