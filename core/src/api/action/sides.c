/* Steering a buffer's sides by hand: making them current, freeing them, and waiting for them. */
#include "core/src/api/action/action.h"
#include "core/src/api/action/operand.h"

static gpubuf_status run_on_host(gpubuf_operand operand, enum task_kind kind, const char *call)
{
    gpubuf_context *host = NULL;
    TRY(buffer_check(operand.buffer, call));
    TRY(gpubuf_context_default(operand.buffer->runtime, GPUBUF_HOST, &host));
    return task_run(host, &operand, 1, kind, call);
}

static gpubuf_status run_strided(gpubuf_buffer *buffer, gpubuf_context *context, size_t offset,
                                 size_t stride, size_t length, enum task_kind kind,
                                 const char *call)
{
    gpubuf_operand operand;
    TRY(context_record(
        context, operand_strided(buffer, GPUBUF_READ, offset, stride, length, call, &operand)));
    return task_run(context, &operand, 1, kind, call);
}

gpubuf_status gpubuf_prefetch(gpubuf_context *context, const gpubuf_operand *operands, size_t count)
{
    return task_run(context, operands, count, TASK_PREFETCH, __func__);
}

gpubuf_status gpubuf_synchronize_to_host(gpubuf_buffer *buffer)
{
    return run_on_host(gpubuf_reads(buffer), TASK_SYNCHRONIZE, __func__);
}

gpubuf_status gpubuf_buffer_copy_to_host(gpubuf_buffer *buffer, size_t offset)
{
    return run_on_host(gpubuf_range(buffer, GPUBUF_READ, offset, GPUBUF_TO_END), TASK_SYNCHRONIZE,
                       __func__);
}

gpubuf_status gpubuf_buffer_discard(gpubuf_buffer *buffer)
{
    return run_on_host(gpubuf_writes(buffer), TASK_DISCARD, __func__);
}

gpubuf_status gpubuf_synchronize_to_device(gpubuf_buffer *buffer, gpubuf_context *context)
{
    return run_strided(buffer, context, 0, 1, GPUBUF_TO_END, TASK_SYNCHRONIZE, __func__);
}

gpubuf_status gpubuf_buffer_upload(gpubuf_buffer *buffer, gpubuf_context *context, size_t offset,
                                   size_t stride, size_t length)
{
    return run_strided(buffer, context, offset, stride, length, TASK_SYNCHRONIZE, __func__);
}

gpubuf_status gpubuf_buffer_upload_from(gpubuf_buffer *buffer, gpubuf_context *context,
                                        size_t offset)
{
    return run_strided(buffer, context, offset, 1, GPUBUF_TO_END, TASK_SYNCHRONIZE, __func__);
}

gpubuf_status gpubuf_buffer_alloc_device(gpubuf_buffer *buffer, gpubuf_context *context,
                                         size_t offset, size_t stride, size_t length)
{
    return run_strided(buffer, context, offset, stride, length, TASK_ALLOCATE, __func__);
}

static gpubuf_status free_device(gpubuf_context *context, gpubuf_operand operand, bool *freed,
                                 const char *call)
{
    gpubuf_access access;
    bool any = false;
    TRY(context_enter(context, call));
    TRY(operand_translate(context->runtime, &operand, 0, call, &access));
    if (context->lane.place == GPUBUF_HOST) {
        return fail(GPUBUF_ERROR_INVALID, "%s: a host context has no device side", call);
    }
    if (access.region.bytes) {
        acquisitions_end_at(&access, context->lane.place);
        TRY(GPUBUF_FLOW_CALL(&context->runtime->flow, free_device, &context->lane, access.storage,
                             &access.region, &any));
    }
    if (freed) {
        *freed = any;
    }
    return GPUBUF_OK;
}

gpubuf_status gpubuf_buffer_free_device(gpubuf_buffer *buffer, gpubuf_context *context,
                                        size_t offset, size_t length, bool *freed)
{
    const gpubuf_operand operand = gpubuf_range(buffer, GPUBUF_READ, offset, length);
    return context_record(context, free_device(context, operand, freed, __func__));
}

gpubuf_status gpubuf_buffer_peek_host(gpubuf_buffer *buffer, void **out)
{
    TRY(buffer_check(buffer, __func__));
    TRY(check_given(out, "out", __func__));
    char *const side = buffer->length ? GPUBUF_FLOW_CALL(&buffer->runtime->flow, peek_host,
                                                         &buffer->storage->for_flow)
                                      : NULL;
    *out = side ? side + buffer->first_byte : NULL;
    return GPUBUF_OK;
}

static gpubuf_status wait_for(gpubuf_buffer *buffer, bool reads_too, const char *call)
{
    const gpubuf_operand operand = gpubuf_reads(buffer);
    gpubuf_access all;
    TRY(buffer_check(buffer, call));
    TRY(operand_translate(buffer->runtime, &operand, 0, call, &all));
    if (!all.region.bytes) {
        return GPUBUF_OK;
    }
    const gpubuf_flow_stack *const flow = &buffer->runtime->flow;
    const gpubuf_status status =
        reads_too ? GPUBUF_FLOW_CALL(flow, wait_till_released, all.storage, &all.region)
                  : GPUBUF_FLOW_CALL(flow, wait_till_finished, all.storage, &all.region);
    if (status == GPUBUF_ERROR_DEVICE_FAULT) {
        buffer->runtime->handles.device_faulted = true;
    }
    return status;
}

gpubuf_status gpubuf_wait_till_finished(gpubuf_buffer *buffer)
{
    return wait_for(buffer, false, __func__);
}

gpubuf_status gpubuf_wait_till_released(gpubuf_buffer *buffer)
{
    return wait_for(buffer, true, __func__);
}
