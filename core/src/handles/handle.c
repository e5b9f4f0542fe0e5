/* The runtime's books on its handles. */
#include "handles/handle.h"

#include "handles/context.h"
#include "handles/handles.h"
#include "handles/ledger.h"

#include <stdlib.h>
#include <string.h>

enum {
    QUARANTINE = 256,
    LONG_QUARANTINE = 1 << 16
};

static void free_handle(struct handle *handle)
{
    free(handle->released_label);
    free(handle);
}

void handle_quarantine(gpubuf_runtime *runtime, struct handle *handle, const char *label)
{
    struct handles *const handles = runtime->handles;
    const bool keeps = runtime->keeps_released_handles;
    *handle = (struct handle){.magic = RELEASED_MAGIC,
                              .released_label = keeps && label && *label ? strdup(label) : NULL};
    struct handle *expired = NULL;
    word_lock_take(&handles->quarantine_lock);
    *(handles->newest_released ? &handles->newest_released->next : &handles->oldest_released) =
        handle;
    handles->newest_released = handle;
    if (handles->released_count < (keeps ? LONG_QUARANTINE : QUARANTINE)) {
        handles->released_count++;
    } else {
        expired = handles->oldest_released;
        handles->oldest_released = expired->next;
    }
    word_lock_drop(&handles->quarantine_lock);
    if (expired) {
        free_handle(expired);
    }
}

gpubuf_status handle_reject(const struct handle *handle, const char *kind, const char *call)
{
    if (!handle) {
        return fail(GPUBUF_ERROR_INVALID, "%s: the %s is NULL", call, kind);
    }
    if (handle->magic != RELEASED_MAGIC) {
        return fail(GPUBUF_ERROR_INVALID, "%s: %p is no %s", call, (const void *)handle, kind);
    }
    if (handle->released_label) {
        return fail(GPUBUF_ERROR_INVALID, "%s: the %s \"%s\" was released or ended before", call,
                    kind, handle->released_label);
    }
    return fail(GPUBUF_ERROR_INVALID, "%s: the %s was released or ended before", call, kind);
}

gpubuf_status options_read(void *out, size_t size, const void *given, const char *call)
{
    memset(out, 0, size);
    if (!given) {
        return GPUBUF_OK;
    }
    uint32_t given_size = 0;
    memcpy(&given_size, given, sizeof given_size);
    if (given_size < 2 * sizeof(uint32_t) || given_size > UINT16_MAX) {
        return fail(GPUBUF_ERROR_INVALID, "%s: set the options' `size` to their sizeof", call);
    }
    for (size_t offset = size; offset < given_size; offset++) {
        if (((const unsigned char *)given)[offset]) {
            return fail(GPUBUF_ERROR_UNSUPPORTED, "%s: the options need a newer gpubuf than %s",
                        call, gpubuf_version());
        }
    }
    memcpy(out, given, min_size(size, given_size));
    return GPUBUF_OK;
}

gpubuf_status handles_open(gpubuf_runtime *runtime)
{
    runtime->handles = malloc(sizeof *runtime->handles);
    if (!runtime->handles) {
        return fail_heap("a runtime");
    }
    *runtime->handles = (struct handles){.lock = PTHREAD_MUTEX_INITIALIZER};
    return GPUBUF_OK;
}

void handles_close(gpubuf_runtime *runtime)
{
    struct handles *const handles = runtime->handles;
    if (!handles) {
        return;
    }
    default_contexts_close(runtime);
    ledgers_close(runtime);
    while (handles->oldest_released) {
        struct handle *const handle = handles->oldest_released;
        handles->oldest_released = handle->next;
        free_handle(handle);
    }
    pthread_mutex_destroy(&handles->lock);
    free(handles);
    runtime->handles = NULL;
}

bool handles_thread_holds_action(const gpubuf_services *services)
{
    struct handles *const handles = runtime_of_services(services)->handles;
    bool holds = false;
    pthread_mutex_lock(&handles->lock);
    for (const gpubuf_context *context = handles->contexts; context && !holds;
         context = context->next) {
        holds = atomic_load_explicit(&context->holder, memory_order_relaxed) == this_thread();
    }
    pthread_mutex_unlock(&handles->lock);
    return holds;
}

static size_t allocated(const gpubuf_services *services, int place)
{
    return ledgers_total(runtime_of_services(services), place).bytes;
}

static int default_device(const gpubuf_services *services)
{
    return runtime_of_services(services)->default_device;
}

void handles_provide(gpubuf_services *services)
{
    services->allocated = allocated;
    services->default_device = default_device;
}

void handles_stats(gpubuf_runtime *runtime, int place, gpubuf_stat_visitor *visit, void *user)
{
    struct handles *const handles = runtime->handles;
    uint64_t contexts = 0;
    pthread_mutex_lock(&handles->lock);
    for (const gpubuf_context *context = handles->contexts; context; context = context->next) {
        contexts += context->lane.place == place;
    }
    pthread_mutex_unlock(&handles->lock);
    visit(user, "contexts_live", contexts);
    visit(user, "blocks_live", ledgers_total(runtime, place).blocks);
    if (place == GPUBUF_HOST) {
        visit(user, "buffers_live", handles->live_buffers);
    }
}
