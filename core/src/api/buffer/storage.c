/*
 * The life of the bytes that a buffer and its views share.
 *
 * When the last handle goes, what happens depends on who holds the storage in an open action:
 *
 *   held by          storage of its own               storage that wraps the caller's memory
 *   nobody           ends now                         is written back, and ends now
 *   this thread      ends with the last such action   is written back when this thread's action
 * ends other threads    likewise                         is waited for, then as for nobody
 *
 * The waiting is the flow's: a write-back conflicts with every hold, so it waits for them, or is
 * GPUBUF_ERROR_BUSY if this thread holds an action.
 */
#include "core/src/api/buffer/buffer.h"
#include "core/src/api/context/open_actions.h"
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
                                .acquisitions = acquisitions_make(runtime),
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

static bool wraps_memory(const struct storage *storage)
{
    return storage->for_flow.wrapped.data && storage->for_flow.bytes;
}

static gpubuf_status synchronize_all(gpubuf_context *context, struct storage *storage,
                                     uint32_t flags)
{
    const size_t bytes = storage->for_flow.bytes;
    /* As if for writing too, so that actions and transfers which read the memory are waited for. */
    gpubuf_access access = {
        .storage = &storage->for_flow, .region = {0, bytes, 1, bytes}, .mode = GPUBUF_READ_WRITE};
    gpubuf_task task = {.lane = &context->lane,
                        .accesses = &access,
                        .count = 1,
                        .label = "write-back",
                        .flags = flags};
    const gpubuf_flow_stack *const flow = &storage->runtime->flow;
    if (context->lane.place == GPUBUF_HOST) {
        return GPUBUF_FLOW_CALL(flow, synchronize_to_host, &task);
    }
    /* The first wait spares the context's stream from waiting, so a capture there is no matter. */
    const gpubuf_status status =
        GPUBUF_FLOW_CALL(flow, wait_till_released, access.storage, &access.region);
    TRY(wait_is_over(status) ? GPUBUF_OK : status);
    TRY(GPUBUF_FLOW_CALL(flow, synchronize_to_device, &task));
    return GPUBUF_FLOW_CALL(flow, wait_till_released, access.storage, &access.region);
}

gpubuf_status storage_write_back(struct storage *storage, uint32_t flags)
{
    assert_no_locks_held();
    if (!wraps_memory(storage)) {
        return GPUBUF_OK;
    }
    const int place = storage->for_flow.wrapped.place;
    gpubuf_context *context = NULL;
    TRY(gpubuf_context_default(storage->runtime, place, &context));
    if (!context_is_capturing(context)) {
        return context_record(context, synchronize_all(context, storage, flags));
    }
    TRY(context_make(storage->runtime, place, &(gpubuf_context_options){0}, &context));
    const gpubuf_status status = synchronize_all(context, storage, flags);
    context_destroy(context);
    return status;
}

static void destroy(struct storage *storage)
{
    assert_no_locks_held();
    gpubuf_runtime *const runtime = storage->runtime;
    if (storage->for_flow.bytes) {
        GPUBUF_FLOW_CALL(&runtime->flow, detach_buffer, &storage->for_flow);
    }
    if (storage->wrap.release) {
        storage->wrap.release(storage->wrap.user, storage->wrapped_data);
    }
    while (storage->labels) {
        struct label *const label = storage->labels;
        storage->labels = label->older;
        free(label);
    }
    free(storage);
    runtime_release(runtime);
}

/* If it is held, the flow will set `held_abandoned` in each task that holds it. */
static bool is_held(struct storage *storage)
{
    return storage->for_flow.bytes &&
           !GPUBUF_FLOW_CALL(&storage->runtime->flow, abandon_buffer, &storage->for_flow);
}

/* Where it is, or would be, in the table. It may have ended, so only its address is used. */
static struct storage **find_abandoned(struct handles *handles, const gpubuf_storage *storage)
{
    assert_locked(&handles->lock);
    struct storage **link =
        &handles->abandoned[(uintptr_t)storage / sizeof(struct storage) % ABANDONED_BUCKETS];
    while (*link && &(*link)->for_flow != storage) {
        link = &(*link)->next;
    }
    return link;
}

enum abandon_to {
    ANY_ACTION,
    THIS_THREADS_ACTION
};

/* Leaves the storage to the end of an action that holds it. False if there is no such action. */
static bool abandon(struct storage *storage, enum abandon_to whom)
{
    if (!is_held(storage)) {
        return false;
    }
    /* Asked again under the lock, so that an action which ends meanwhile finds it in the table. */
    struct handles *const handles = &storage->runtime->handles;
    mutex_take(&handles->lock);
    bool abandoned = is_held(storage);
    storage->ends_with = NULL;
    if (abandoned && whom == THIS_THREADS_ACTION) {
        storage->ends_with = thread_context_holding(&storage->for_flow);
        abandoned = storage->ends_with != NULL;
    }
    if (abandoned) {
        storage->next = NULL;
        *find_abandoned(handles, &storage->for_flow) = storage;
    }
    mutex_drop(&handles->lock);
    return abandoned;
}

gpubuf_status storage_release(struct storage *storage)
{
    if (atomic_fetch_sub(&storage->handles, 1) > 1 ||
        abandon(storage, wraps_memory(storage) ? THIS_THREADS_ACTION : ANY_ACTION)) {
        return GPUBUF_OK;
    }
    const gpubuf_status status = storage_write_back(storage, 0);
    if (!wait_is_over(status)) {
        storage->handles = 1;
        return fail(status,
                    "gpubuf_buffer_release: cannot write back wrapped memory: %s; the buffer is "
                    "still live, so release it again%s",
                    gpubuf_last_error(), status == GPUBUF_ERROR_BUSY ? "" : " or discard it first");
    }
    /* After a fault, the flow may have given up before it waited for the holds. */
    if (!wraps_memory(storage) || !abandon(storage, ANY_ACTION)) {
        destroy(storage);
    }
    return status;
}

/* Whether the end of one of the context's actions makes the storage due to end. */
static bool is_due(struct storage *storage, gpubuf_context *context)
{
    assert_locked(&storage->runtime->handles.lock);
    if (!storage->ends_with) {
        return !is_held(storage);
    }
    if (storage->ends_with != context || context_holds(context, &storage->for_flow)) {
        return false;
    }
    storage->ends_with = thread_context_holding(&storage->for_flow);
    return !storage->ends_with;
}

struct storage *storage_take_due(const gpubuf_action *ended)
{
    struct handles *const handles = &ended->context->runtime->handles;
    struct storage *due = NULL;
    mutex_take(&handles->lock);
    for (size_t i = 0; i < ended->task.count; i++) {
        struct storage **const link = find_abandoned(handles, ended->accesses[i].storage);
        struct storage *const storage = *link;
        if (storage && is_due(storage, ended->context)) {
            *link = storage->next;
            storage->next = due;
            due = storage;
        }
    }
    mutex_drop(&handles->lock);
    return due;
}

/* Keeps storage that has no handle left to release again. False once nothing can be tried later. */
static bool keep_unwritten(struct storage *storage)
{
    struct handles *const handles = &storage->runtime->handles;
    mutex_take(&handles->lock);
    const bool kept = storage->runtime->openers != 0;
    if (kept) {
        storage->next = handles->unwritten;
        handles->unwritten = storage;
    }
    mutex_drop(&handles->lock);
    return kept;
}

static gpubuf_status end_after_failed_write_back(struct storage *storage, gpubuf_status status)
{
    (void)fail(status, "cannot write back the wrapped memory of released buffer \"%s\": %s",
               storage->for_flow.label, gpubuf_last_error());
    log_message(storage->runtime->log_level, GPUBUF_LOG_ERROR, "%s", gpubuf_last_error());
    if (status != GPUBUF_ERROR_DEVICE_FAULT && keep_unwritten(storage)) {
        return fail(status, "%s; keep that memory until gpubuf_trim succeeds", gpubuf_last_error());
    }
    struct saved_error cause;
    error_save(&cause);
    if (status != GPUBUF_ERROR_DEVICE_FAULT) {
        storage->wrap.release = NULL; /* a transfer may still be using the memory */
    }
    if (!abandon(storage, ANY_ACTION)) {
        destroy(storage);
    }
    return error_restore(status, &cause);
}

static gpubuf_status end_abandoned(struct storage *storage)
{
    gpubuf_status status = storage_write_back(storage, 0);
    if (status == GPUBUF_ERROR_BUSY) {
        /* This thread may not wait, so the last of the other holders writes back. */
        const bool is_told_later = storage->wrap.release != NULL;
        (void)fail(status,
                   "the action has ended, but released buffer \"%s\" is written back only when "
                   "another thread's action on it ends, since this thread has one more open",
                   storage->for_flow.label);
        if (abandon(storage, ANY_ACTION)) {
            return is_told_later ? GPUBUF_OK : status;
        }
        status = storage_write_back(storage, 0); /* they have all ended since */
    }
    if (status != GPUBUF_OK) {
        return end_after_failed_write_back(storage, status);
    }
    destroy(storage);
    return GPUBUF_OK;
}

gpubuf_status storage_end_all(struct storage *first)
{
    gpubuf_status result = GPUBUF_OK;
    struct saved_error cause;
    error_save(&cause);
    while (first) {
        struct storage *const storage = first;
        first = storage->next;
        const gpubuf_status status = end_abandoned(storage);
        if (status != GPUBUF_OK && result == GPUBUF_OK) {
            result = status;
            error_save(&cause);
        }
    }
    return error_restore(result, &cause);
}

gpubuf_status storage_end_unwritten(gpubuf_runtime *runtime)
{
    mutex_take(&runtime->handles.lock);
    struct storage *const first = runtime->handles.unwritten;
    runtime->handles.unwritten = NULL;
    mutex_drop(&runtime->handles.lock);
    return storage_end_all(first);
}
