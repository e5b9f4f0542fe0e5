/* What contexts, buffers and actions have in common: a magic number, and a quarantine. */
#ifndef CORE_SRC_API_HANDLE_H
#define CORE_SRC_API_HANDLE_H

#include "core/src/api/api.h"

enum handle_magic {
    CONTEXT_MAGIC = 0x67624378,
    BUFFER_MAGIC = 0x67624266,
    ACTION_MAGIC = 0x67624163,
    PRIVATE_POOL_MAGIC = 0x67625070,
    RELEASED_MAGIC = 0x67622d2d,
};

/* The first member of each handle. */
struct handle {
    uint32_t magic;
    struct handle *next;  /* among released handles, or a context's spare actions */
    char *released_label; /* for the error that a later use gets; may be NULL */
};

/* Keeps a released handle's memory for a while, so that a second use is an error, not a crash. */
void handle_quarantine(gpubuf_runtime *runtime, struct handle *handle, const char *label);

/* Ends the quarantine, when the runtime is destroyed. */
void handles_free_released(gpubuf_runtime *runtime);

/* Words why `handle`, which lacks the magic of its `kind`, cannot be used. */
gpubuf_status handle_reject(const struct handle *handle, const char *kind, const char *call);

static inline bool handle_is(const void *handle, enum handle_magic magic)
{
    return handle && ((const struct handle *)handle)->magic == (uint32_t)magic;
}

static inline gpubuf_status handle_check(const void *handle, enum handle_magic magic,
                                         const char *kind, const char *call)
{
    if (UNLIKELY(!handle_is(handle, magic))) {
        (void)handle_reject(handle, kind, call);
        return GPUBUF_ERROR_INVALID;
    }
    return GPUBUF_OK;
}

/* Copies an options structure that begins with its size, and may be NULL, shorter or longer. */
gpubuf_status options_read(void *out, size_t size, const void *given, const char *call);

#endif
