/* A context's error record. */
#include "core/src/api/context/context.h"

#include <string.h>

static void write_record(gpubuf_context *context, gpubuf_status status, const char *text)
{
    /* The text may be the record's movable. */
    const size_t length = strnlen(text, ERROR_RECORD_BYTES - 1);
    memmove(context->movable.error_text, text, length);
    context->movable.error_text[length] = '\0';
    context->movable.error = status;
}

gpubuf_status context_record(gpubuf_context *context, gpubuf_status status)
{
    if (status == GPUBUF_OK || status == GPUBUF_ERROR_BUSY || !handle_is(context, CONTEXT_MAGIC)) {
        return status;
    }
    if (status == GPUBUF_ERROR_DEVICE_FAULT) {
        context->runtime->handles.device_faulted = true;
        context->movable.knows_of_fault = true;
    }
    if (context->movable.error == GPUBUF_OK) {
        write_record(context, status, gpubuf_last_error());
    }
    return status;
}

gpubuf_status gpubuf_context_error(gpubuf_context *context, const char **message)
{
    const gpubuf_status status = context_check(context, __func__);
    if (status != GPUBUF_OK) {
        if (message) {
            *message = gpubuf_last_error();
        }
        return status;
    }
    /* The wait that met the fault may have been another context's. */
    if (context->movable.error == GPUBUF_OK && !context->movable.knows_of_fault &&
        context->lane.timeline && context->runtime->handles.device_faulted) {
        context->movable.knows_of_fault = true;
        write_record(context, GPUBUF_ERROR_DEVICE_FAULT,
                     "a kernel faulted, as a wait elsewhere in this runtime reported; "
                     "flow = sync shows which");
    }
    if (message) {
        *message = context->movable.error_text;
    }
    return context->movable.error;
}

gpubuf_status gpubuf_context_set_error(gpubuf_context *context, gpubuf_status status,
                                       const char *message)
{
    TRY(context_check(context, __func__));
    write_record(context, status, message && status != GPUBUF_OK ? message : "");
    return GPUBUF_OK;
}

gpubuf_status gpubuf_context_clear_error(gpubuf_context *context)
{
    TRY(context_check(context, __func__));
    context->movable.knows_of_fault = context->runtime->handles.device_faulted;
    write_record(context, GPUBUF_OK, "");
    return GPUBUF_OK;
}
