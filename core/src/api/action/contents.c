/*
 * Setting, getting, filling and copying contents. Each is one ordinary action: on the context that
 * the caller named, or on the host if the device has no room for its operands.
 */
#include "core/src/api/action/action.h"
#include "core/src/api/action/operand.h"
#include "core/src/base/log.h"

#include <stdlib.h>
#include <string.h>

/* With a constant size, each copy becomes one load and one store. */
static FAST_PATH void copy_rows(const gpubuf_move *move, size_t bytes)
{
    char *to = move->to;
    const char *from = move->from;
    const size_t to_pitch = move->to_pitch;
    const size_t from_pitch = move->from_pitch;
    for (size_t row = 0, rows = move->rows; row < rows; row++) {
        /* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): NULL only with no bytes. */
        memmove(to + row * to_pitch, from + row * from_pitch, bytes);
    }
}

static void move_on_cpu(const gpubuf_move *move)
{
    if (move->bytes == sizeof(uint32_t)) {
        copy_rows(move, sizeof(uint32_t));
    } else if (move->bytes == sizeof(uint64_t)) {
        copy_rows(move, sizeof(uint64_t));
    } else {
        copy_rows(move, move->bytes);
    }
}

/*
 * A cancelled action is taken to have written nothing, so what it did queue must finish first. If
 * that cannot be waited for, one that may have `written` is registered, to keep later work behind.
 */
static void end_failed_action(gpubuf_action *action, bool written)
{
    struct saved_error cause;
    error_save(&cause);
    const bool finished =
        wait_is_over(fence_wait(timeline_advance(action->context->lane.timeline)));
    (void)(finished || !written ? gpubuf_cancel_action(action) : gpubuf_register_action(action));
    (void)error_restore(GPUBUF_OK, &cause);
}

/* Registers an action whose work was queued, and cancels one whose work could not be. */
static gpubuf_status conclude(gpubuf_action *action, gpubuf_status status)
{
    if (status == GPUBUF_OK) {
        return gpubuf_register_action(action);
    }
    (void)context_record(action->context, status);
    end_failed_action(action, false);
    return status;
}

/* Writes the elements from `from`, or else reads them to `to`. */
static gpubuf_status set_or_get(gpubuf_operand operand, const void *from, void *to,
                                const char *call)
{
    const bool writes = operand.mode == GPUBUF_WRITE;
    gpubuf_context *host = NULL;
    gpubuf_action *action = NULL;
    TRY(operand.length ? check_given(writes ? from : to, writes ? "from" : "to", call) : GPUBUF_OK);
    TRY(gpubuf_context_default(operand.buffer->runtime, GPUBUF_HOST, &host));
    TRY(action_prepare(host, &operand, 1, 0, call, call, &action));
    if (action->task.count) {
        const gpubuf_access *const access = action->accesses;
        const size_t bytes = access->region.bytes;
        const size_t rows = access->region.rows;
        move_on_cpu(writes
                        ? &(gpubuf_move){access->pointer, from, bytes, rows, access->pitch, bytes}
                        : &(gpubuf_move){to, access->pointer, bytes, rows, bytes, access->pitch});
    }
    return gpubuf_register_action(action);
}

gpubuf_status gpubuf_set_data(gpubuf_buffer *buffer, const void *from, size_t offset, size_t stride,
                              size_t length)
{
    gpubuf_operand operand;
    TRY(operand_strided(buffer, GPUBUF_WRITE, offset, stride, length, __func__, &operand));
    return set_or_get(operand, from, NULL, __func__);
}

gpubuf_status gpubuf_get_data(gpubuf_buffer *buffer, void *to, size_t offset, size_t stride,
                              size_t length)
{
    gpubuf_operand operand;
    TRY(operand_strided(buffer, GPUBUF_READ, offset, stride, length, __func__, &operand));
    return set_or_get(operand, NULL, to, __func__);
}

static size_t size_of(const gpubuf_buffer *buffer)
{
    return buffer->length * buffer->element_size;
}

/* Copies within the context's side. On a device, the two must not overlap. */
static gpubuf_status copy_bytes(gpubuf_context *context, void *to, const void *from, size_t bytes)
{
    const gpubuf_move move = {to, from, bytes, 1, bytes, bytes};
    if (bytes == 0 || to == from) {
        return GPUBUF_OK;
    }
    if (!context->lane.timeline) {
        move_on_cpu(&move);
        return GPUBUF_OK;
    }
    return GPUBUF_STRATEGY_CALL(&context->runtime->strategy, copy_device,
                                context->lane.timeline->queue, context->lane.place, &move, 1);
}

/* Out of memory, with nothing written, if they overlap and there is no room to stage them. */
static gpubuf_status move_bytes(gpubuf_context *context, void *to, const void *from, size_t bytes)
{
    const uintptr_t distance = (uintptr_t)to > (uintptr_t)from ? (uintptr_t)to - (uintptr_t)from
                                                               : (uintptr_t)from - (uintptr_t)to;
    if (!context->lane.timeline || distance == 0 || distance >= bytes) {
        return copy_bytes(context, to, from, bytes);
    }
    void *staging = NULL;
    TRY(context_enter(context, "staging a copy between bytes that overlap"));
    TRY(allocator_allocate(&context->allocator, context->lane.place, bytes, GPUBUF_ALIGNMENT,
                           &staging));
    gpubuf_status status = copy_bytes(context, staging, from, bytes);
    if (status == GPUBUF_OK) {
        status = copy_bytes(context, to, staging, bytes);
    }
    struct saved_error cause;
    error_save(&cause);
    allocator_free_behind_context(&context->allocator, staging, NULL);
    return error_restore(status, &cause);
}

/* After a refusal by the context's device. If the host has no room either, that refusal stands. */
static gpubuf_status prepare_on_host(gpubuf_context *context, gpubuf_operand *operands,
                                     size_t count, const char *call, gpubuf_action **out)
{
    if (context->lane.place == GPUBUF_HOST) {
        return GPUBUF_ERROR_OUT_OF_MEMORY;
    }
    struct saved_error refusal;
    error_save(&refusal);
    gpubuf_context *host = NULL;
    TRY(gpubuf_context_default(context->runtime, GPUBUF_HOST, &host));
    const gpubuf_status status = action_prepare_quietly(host, operands, count, 0, call, call, out);
    return status == GPUBUF_ERROR_OUT_OF_MEMORY ? error_restore(status, &refusal) : status;
}

/* `(*out)->context` tells which side it is. */
static gpubuf_status prepare_on_either_side(gpubuf_context *context, gpubuf_operand *operands,
                                            size_t count, const char *call, gpubuf_action **out)
{
    gpubuf_status status = action_prepare_quietly(context, operands, count, 0, call, call, out);
    if (status == GPUBUF_ERROR_OUT_OF_MEMORY) {
        status = prepare_on_host(context, operands, count, call, out);
    }
    return context_record(context, status);
}

static gpubuf_status prepare_overwrite(gpubuf_context *context, gpubuf_operand *whole,
                                       const void *source, const char *source_name,
                                       const char *call, gpubuf_action **out)
{
    if (gpubuf_buffer_length(whole->buffer)) {
        TRY(context_record(context, check_given(source, source_name, call)));
    }
    return prepare_on_either_side(context, whole, 1, call, out);
}

/*
 * Blocks until bytes of the context's side, behind its stream's work, are in host memory. They are
 * staged, since a download that fails midway must leave the contents as they were.
 */
static gpubuf_status download(gpubuf_context *context, void *to, const void *from, size_t bytes)
{
    if (!context->lane.timeline) {
        return copy_bytes(context, to, from, bytes);
    }
    void *const staging = malloc(bytes);
    if (!staging) {
        return fail_malloc("staging a download");
    }
    const gpubuf_move move = {staging, from, bytes, 1, bytes, bytes};
    const gpubuf_status status =
        GPUBUF_STRATEGY_CALL(&context->runtime->strategy, copy_to_host,
                             context->lane.timeline->queue, &move, 1, GPUBUF_MOVE_PAGEABLE);
    if (status == GPUBUF_OK) {
        memcpy(to, staging, bytes);
    }
    free(staging);
    return status;
}

gpubuf_status gpubuf_buffer_set(gpubuf_buffer *buffer, gpubuf_context *context, const void *from)
{
    gpubuf_operand whole = gpubuf_writes(buffer);
    gpubuf_action *action = NULL;
    TRY(prepare_overwrite(context, &whole, from, "from", __func__, &action));
    if (action->context == context) {
        return conclude(action, move_bytes(context, whole.pointer, from, size_of(buffer)));
    }
    return context_record(
        context, conclude(action, download(context, whole.pointer, from, size_of(buffer))));
}

gpubuf_status gpubuf_buffer_copy(gpubuf_buffer *buffer, gpubuf_context *context,
                                 gpubuf_buffer *from)
{
    gpubuf_operand operands[] = {gpubuf_writes(buffer), gpubuf_reads(from)};
    gpubuf_action *action = NULL;
    if (handle_is(buffer, BUFFER_MAGIC) && handle_is(from, BUFFER_MAGIC) &&
        size_of(buffer) != size_of(from)) {
        return context_record(context, fail(GPUBUF_ERROR_RANGE,
                                            "%s: %zu bytes cannot be copied over %zu; use a view",
                                            __func__, size_of(from), size_of(buffer)));
    }
    TRY(prepare_on_either_side(context, operands, COUNT_OF(operands), __func__, &action));
    const size_t bytes = size_of(buffer);
    gpubuf_status status =
        move_bytes(action->context, operands[0].pointer, operands[1].pointer, bytes);
    if (status == GPUBUF_ERROR_OUT_OF_MEMORY) {
        end_failed_action(action, false);
        TRY(context_record(
            context, prepare_on_host(context, operands, COUNT_OF(operands), __func__, &action)));
        status = move_bytes(action->context, operands[0].pointer, operands[1].pointer, bytes);
    }
    return context_record(context, conclude(action, status));
}

static void fill_on_cpu(char *to, size_t bytes, const void *element, size_t element_size)
{
    enum {
        STAYS_IN_CACHE = 16384 /* half a level 1 cache: the part that is copied stops doubling */
    };
    memmove(to, element, element_size);
    size_t seed = element_size;
    for (size_t filled = element_size; filled < bytes;) {
        const size_t step = min_size(seed, bytes - filled);
        memcpy(to + filled, to, step);
        filled += step;
        seed = seed < STAYS_IN_CACHE ? filled : seed;
    }
}

static gpubuf_status fill_prepared(gpubuf_action *action, const gpubuf_operand *whole,
                                   const void *element)
{
    const gpubuf_context *const context = action->context;
    const size_t bytes = size_of(whole->buffer);
    const size_t element_size = whole->buffer->element_size;
    if (bytes && context->lane.timeline) {
        const gpubuf_move move = {whole->pointer, NULL, bytes, 1, bytes, bytes};
        return GPUBUF_STRATEGY_CALL(&context->runtime->strategy, fill,
                                    context->lane.timeline->queue, &move, 1, element, element_size);
    }
    if (bytes) {
        fill_on_cpu(whole->pointer, bytes, element, element_size);
    }
    return GPUBUF_OK;
}

/*
 * An element that no memset takes needs several driver calls, so a failure may leave the contents
 * half changed. They cannot be brought back, but the CPU can finish the fill.
 */
static gpubuf_status finish_failed_fill(gpubuf_buffer *buffer, const void *element,
                                        gpubuf_status failure, const char *call)
{
    struct saved_error cause;
    error_save(&cause);
    gpubuf_operand whole = gpubuf_writes(buffer);
    gpubuf_context *host = NULL;
    gpubuf_action *action = NULL;
    if (gpubuf_context_default(buffer->runtime, GPUBUF_HOST, &host) != GPUBUF_OK ||
        action_prepare(host, &whole, 1, 0, call, call, &action) != GPUBUF_OK) {
        return fail(failure, "%s: part of the buffer may have been filled: %s", call, cause.text);
    }
    log_message(buffer->runtime->log_level, GPUBUF_LOG_WARNING,
                "%s: filling on the host instead: %s", call, cause.text);
    return conclude(action, fill_prepared(action, &whole, element));
}

gpubuf_status gpubuf_buffer_fill(gpubuf_buffer *buffer, gpubuf_context *context,
                                 const void *element)
{
    gpubuf_operand whole = gpubuf_writes(buffer);
    gpubuf_action *action = NULL;
    TRY(prepare_overwrite(context, &whole, element, "element", __func__, &action));
    const gpubuf_status status = fill_prepared(action, &whole, element);
    const bool is_one_memset = sizeof(uint32_t) % buffer->element_size == 0;
    if (status != GPUBUF_ERROR_DRIVER || is_one_memset) {
        return conclude(action, status);
    }
    end_failed_action(action, true);
    return context_record(context, finish_failed_fill(buffer, element, status, __func__));
}
