/* Raw addresses: the calls that fix or acquire a side. Each is an action that queues nothing. */
#include "core/src/api/action/action.h"
#include "core/src/api/buffer/buffer.h"

/* Work through an address is ordered by recording on its stream later, which some contexts forbid.
 */
static gpubuf_status check_stream(const gpubuf_context *context, gpubuf_mode mode, const char *call)
{
    const gpubuf_timeline *const timeline = context->lane.timeline;
    if (mode == GPUBUF_FIX_ONLY || !timeline || timeline->stream_outlives_calls) {
        return GPUBUF_OK;
    }
    return fail(GPUBUF_ERROR_UNSUPPORTED,
                "%s: work through an address cannot be followed on the per-thread stream, or on "
                "one borrowed with GPUBUF_CONTEXT_RECORD_AT_ONCE; use actions, or another context",
                call);
}

/* fixes_add or acquisitions_add. */
typedef gpubuf_status address_keeper(gpubuf_buffer *buffer, gpubuf_task *task, gpubuf_mode mode,
                                     void **out);

static gpubuf_status take_address(gpubuf_buffer *buffer, gpubuf_context *context, gpubuf_mode mode,
                                  address_keeper *keep, void **out, const char *call)
{
    gpubuf_operand whole = gpubuf_range(buffer, mode | GPUBUF_READ, 0, GPUBUF_TO_END);
    gpubuf_action *action = NULL;
    TRY(context_check(context, call));
    TRY(context_record(context, check_stream(context, mode, call)));
    TRY(action_prepare(context, &whole, 1, GPUBUF_TASK_FIXES, call, call, &action));
    void *address = NULL;
    const gpubuf_status status = keep(buffer, &action->task, mode, &address);
    (void)gpubuf_cancel_action(action); /* it queued nothing, so nothing is lost if this fails */
    TRY(context_record(context, status));
    if (out) {
        *out = address;
    }
    return GPUBUF_OK;
}

gpubuf_status gpubuf_buffer_fix(gpubuf_buffer *buffer, gpubuf_context *context, gpubuf_mode mode,
                                void **out)
{
    return take_address(buffer, context, mode, fixes_add, out, __func__);
}

static gpubuf_status unfix(gpubuf_buffer *buffer, gpubuf_context *context, const char *call)
{
    TRY(buffer_check(buffer, call));
    TRY(context_check(context, call));
    if (context->runtime != buffer->runtime) {
        return fail(GPUBUF_ERROR_INVALID,
                    "%s: the buffer belongs to another runtime than the context", call);
    }
    if (!fixes_undo_latest(buffer, context->lane.place)) {
        return fail(GPUBUF_ERROR_INVALID, "%s: buffer \"%s\" is not fixed on that side", call,
                    gpubuf_buffer_label(buffer));
    }
    return GPUBUF_OK;
}

gpubuf_status gpubuf_buffer_unfix(gpubuf_buffer *buffer, gpubuf_context *context)
{
    return context_record(context, unfix(buffer, context, __func__));
}

static gpubuf_status check_request(gpubuf_mode mode, const void *out, const char *call)
{
    TRY(check_given(out, "out", call));
    if (mode == GPUBUF_FIX_ONLY) {
        return fail(GPUBUF_ERROR_INVALID, "%s: the mode must say how the address is used", call);
    }
    return GPUBUF_OK;
}

gpubuf_status gpubuf_buffer_acquire(gpubuf_buffer *buffer, gpubuf_context *context,
                                    gpubuf_mode mode, void **out)
{
    TRY(context_record(context, check_request(mode, out, __func__)));
    return take_address(buffer, context, mode, acquisitions_add, out, __func__);
}

gpubuf_status gpubuf_buffer_host_pointer(gpubuf_buffer *buffer, gpubuf_mode mode, void **out)
{
    gpubuf_context *host = NULL;
    TRY(buffer_check(buffer, __func__));
    TRY(check_request(mode, out, __func__));
    TRY(gpubuf_context_default(buffer->runtime, GPUBUF_HOST, &host));
    return take_address(buffer, host, mode, fixes_add, out, __func__);
}

gpubuf_status gpubuf_buffer_device_pointer(gpubuf_buffer *buffer, gpubuf_context *context,
                                           gpubuf_mode mode, void **out)
{
    TRY(context_check(context, __func__));
    TRY(context_record(context, check_request(mode, out, __func__)));
    if (context->lane.place == GPUBUF_HOST) {
        return context_record(
            context, fail(GPUBUF_ERROR_INVALID, "%s: a host context has no device side", __func__));
    }
    return take_address(buffer, context, mode, fixes_add, out, __func__);
}

gpubuf_status gpubuf_buffer_host_address(gpubuf_buffer *buffer, gpubuf_mode mode, uintptr_t *out)
{
    void *pointer = NULL;
    TRY(check_given(out, "out", __func__));
    TRY(gpubuf_buffer_host_pointer(buffer, mode, &pointer));
    *out = (uintptr_t)pointer;
    return GPUBUF_OK;
}

gpubuf_status gpubuf_buffer_device_address(gpubuf_buffer *buffer, gpubuf_context *context,
                                           gpubuf_mode mode, uintptr_t *out)
{
    void *pointer = NULL;
    TRY(context_record(context, check_given(out, "out", __func__)));
    TRY(gpubuf_buffer_device_pointer(buffer, context, mode, &pointer));
    *out = (uintptr_t)pointer;
    return GPUBUF_OK;
}
