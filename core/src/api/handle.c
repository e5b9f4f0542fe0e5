/* Refusing a bad or released handle, and reading options structures. */
#include "core/src/api/handle.h"

#include <stdlib.h>
#include <string.h>

/* How many released handles are kept. */
enum {
    /* Catches a use soon after the release, the usual slip, for at most about 300 KiB. */
    QUARANTINE = 256,
    /* For a flow that checks, where memory matters less than catching a late use. */
    LONG_QUARANTINE = 1 << 16
};

static void free_handle(struct handle *handle)
{
    free(handle->released_label);
    free(handle);
}

void handle_quarantine(gpubuf_runtime *runtime, struct handle *handle, const char *label)
{
    struct handles *const handles = &runtime->handles;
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

void handles_free_released(gpubuf_runtime *runtime)
{
    struct handles *const handles = &runtime->handles;
    while (handles->oldest_released) {
        struct handle *const handle = handles->oldest_released;
        handles->oldest_released = handle->next;
        free_handle(handle);
    }
}
