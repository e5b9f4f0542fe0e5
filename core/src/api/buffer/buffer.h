/*
 * A buffer is a handle on part of a *storage*: the bytes that it and its views share, and the only
 * thing that a flow knows of. Storage is *abandoned* if its last handle goes while an open action
 * holds it; it then ends with the last such action. Storage that *wraps* the caller's memory is
 * *written back* first.
 */
#ifndef CORE_SRC_API_BUFFER_BUFFER_H
#define CORE_SRC_API_BUFFER_BUFFER_H

#include "core/src/api/buffer/acquisitions.h"
#include "core/src/api/buffer/fixes.h"
#include "core/src/api/handle.h"

/* A flow's own thread may be reading a label at any time, so each lasts as long as its storage. */
struct label {
    struct label *older;
    char text[];
};

struct storage {
    gpubuf_storage for_flow;
    struct acquisitions acquisitions;
    gpubuf_runtime *runtime;
    atomic_size_t handles;
    struct label *labels; /* the newest first */
    gpubuf_wrap_options wrap;
    void *wrapped_data; /* for the release callback, which even an empty buffer owes */

    /* Once it is abandoned; protected by the handles' lock. */
    gpubuf_context *ends_with; /* whose action its write-back belongs to; NULL for any */
    struct storage *next;
};

struct gpubuf_buffer {
    struct handle handle;
    gpubuf_runtime *runtime;
    struct storage *storage;
    size_t first_byte, length, element_size;
    bool is_view;
    atomic_size_t references;
    struct fixes fixes;
    struct acquisition *acquisition; /* or NULL */
};

/* Live and of this process. */
gpubuf_status buffer_check(const gpubuf_buffer *buffer, const char *call);

/* Sizes in bytes, and sums of two, then fit a ptrdiff_t. */
static inline size_t buffer_most_elements(size_t element_size)
{
    return PTRDIFF_MAX / 2 / element_size;
}

/* If a resize has left the storage longer than the buffer, and no view needs that, shortens it. */
gpubuf_status buffer_drop_spare(gpubuf_buffer *buffer, const char *call);

/* Storage with one handle, known to the flow. `wrapped->data` is NULL if it wraps nothing. */
gpubuf_status storage_create(gpubuf_runtime *runtime, size_t bytes, size_t element_size,
                             const gpubuf_wrapped *wrapped, struct storage **out);

/* Drops one handle's share. If that fails, but for a device fault, the share is kept. */
gpubuf_status storage_release(struct storage *storage);

/* Brings wrapped memory up to date, and waits until nothing uses it. `flags` are a task's. */
gpubuf_status storage_write_back(struct storage *storage, uint32_t flags);

/* For an action that is no longer open: the list of abandoned storage that must end with it. */
struct storage *storage_take_due(const gpubuf_action *ended);

/* Writes back and ends each of that list, and returns the first failure. May end the runtime. */
gpubuf_status storage_end_all(struct storage *first);

/* The same for the storage whose write-back failed there. */
gpubuf_status storage_end_unwritten(gpubuf_runtime *runtime);

#endif
