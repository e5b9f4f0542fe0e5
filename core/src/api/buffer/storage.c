/* The life of the bytes that a buffer and its views share. */
#include "core/src/api/buffer/buffer.h"
#include "core/src/api/context/context.h"
#include "core/src/base/log.h"

#include <stdlib.h>

gpubuf_status storage_create(gpubuf_runtime *runtime, size_t bytes, size_t element_size,
                             const gpubuf_wrapped *wrapped, struct storage **out)
{
    runtime->used = true;
    struct storage *const storage = malloc(sizeof *storage);
    if (!storage) {
        return fail_malloc("a buffer");
    }
    *storage = (struct storage){.for_flow = {.bytes = bytes,
                                             .element_size = element_size,
                                             .label = "",
                                             .wrapped = *wrapped},
                                .runtime = runtime,
                                .handles = 1};
    const gpubuf_status status =
        bytes ? GPUBUF_FLOW_CALL(&runtime->flow, attach_buffer, &storage->for_flow) : GPUBUF_OK;
    if (status != GPUBUF_OK) {
        free(storage);
        return status;
    }
    runtime_retain(runtime);
    *out = storage;
    return GPUBUF_OK;
}

static gpubuf_status synchronize_all(gpubuf_context *context, struct storage *storage)
{
    const size_t bytes = storage->for_flow.bytes;
    /* As if for writing too, so that transfers which read the memory are waited for. */
    gpubuf_access access = {
        .storage = &storage->for_flow, .region = {0, bytes, 1, bytes}, .mode = GPUBUF_READ_WRITE};
    gpubuf_task task = {
        .lane = &context->lane, .accesses = &access, .count = 1, .label = "write-back"};
    const gpubuf_flow_stack *const flow = &storage->runtime->flow;
    if (context->lane.place == GPUBUF_HOST) {
        return GPUBUF_FLOW_CALL(flow, synchronize_to_host, &task);
    }
    /* The first wait spares the context's stream from waiting, so a capture there is no matter. */
    TRY(GPUBUF_FLOW_CALL(flow, wait_till_released, access.storage, &access.region));
    TRY(GPUBUF_FLOW_CALL(flow, synchronize_to_device, &task));
    return GPUBUF_FLOW_CALL(flow, wait_till_released, access.storage, &access.region);
}

gpubuf_status storage_write_back(struct storage *storage)
{
    const gpubuf_wrapped *const wrapped = &storage->for_flow.wrapped;
    if (!wrapped->data || !storage->for_flow.bytes) {
        return GPUBUF_OK;
    }
    gpubuf_context *context = NULL;
    TRY(gpubuf_context_default(storage->runtime, wrapped->place, &context));
    if (!context_is_capturing(context)) {
        return context_record(context, synchronize_all(context, storage));
    }
    TRY(context_make(storage->runtime, wrapped->place, &(gpubuf_context_options){0}, &context));
    const gpubuf_status status = synchronize_all(context, storage);
    context_destroy(context);
    return status;
}

static void destroy(struct storage *storage)
{
    gpubuf_runtime *const runtime = storage->runtime;
    if (storage->for_flow.bytes) {
        GPUBUF_FLOW_CALL(&runtime->flow, detach_buffer, &storage->for_flow);
    }
    if (storage->wrap.release) {
        storage->wrap.release(storage->wrap.user, storage->wrapped_data);
    }
    free(storage->label);
    free(storage);
    runtime_release(runtime);
}

static bool is_unheld(struct storage *storage)
{
    return !storage->for_flow.bytes ||
           GPUBUF_FLOW_CALL(&storage->runtime->flow, abandon_buffer, &storage->for_flow);
}

/* Leaves held storage to the last action that holds it. False if none does. */
static bool abandon(struct storage *storage)
{
    if (is_unheld(storage)) {
        return false;
    }
    /* Asked again under the lock, so that an action which ends meanwhile finds it listed. */
    struct handles *const handles = &storage->runtime->handles;
    mutex_take(&handles->lock);
    const bool held = !is_unheld(storage);
    if (held) {
        storage->next_abandoned = handles->abandoned;
        handles->abandoned = storage;
    }
    mutex_drop(&handles->lock);
    return held;
}

gpubuf_status storage_release(struct storage *storage)
{
    if (atomic_fetch_sub(&storage->handles, 1) > 1 || abandon(storage)) {
        return GPUBUF_OK;
    }
    const gpubuf_status status = storage_write_back(storage);
    if (status != GPUBUF_OK && status != GPUBUF_ERROR_DEVICE_FAULT) {
        storage->handles = 1;
        return fail(status,
                    "gpubuf_buffer_release: cannot write back wrapped memory: %s; the buffer is "
                    "still live, so release it again or discard it first",
                    gpubuf_last_error());
    }
    destroy(storage);
    return status;
}

static struct storage *take_unheld(struct handles *handles)
{
    mutex_take(&handles->lock);
    struct storage **link = &handles->abandoned;
    while (*link && !is_unheld(*link)) {
        link = &(*link)->next_abandoned;
    }
    struct storage *const storage = *link;
    if (storage) {
        *link = storage->next_abandoned;
    }
    mutex_drop(&handles->lock);
    return storage;
}

void storage_end_abandoned(gpubuf_runtime *runtime)
{
    runtime_retain(runtime);
    for (struct storage *storage; (storage = take_unheld(&runtime->handles));) {
        if (storage_write_back(storage) != GPUBUF_OK) {
            log_message(runtime->log_level, GPUBUF_LOG_ERROR,
                        "cannot write back the wrapped memory of buffer \"%s\": %s",
                        storage->for_flow.label, gpubuf_last_error());
        }
        destroy(storage);
    }
    runtime_release(runtime);
}
