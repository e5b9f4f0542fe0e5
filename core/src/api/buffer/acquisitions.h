/*
 * The addresses of gpubuf_buffer_acquire.
 *
 * An *acquisition* is a fix that the core undoes by itself, just before its bytes are used from
 * elsewhere. So a flow needs to know nothing of them. "Elsewhere" is another stream, or another
 * side where the CPU does the work.
 *
 * A use that races with an acquire may miss it. The flow then keeps both coherent, as for any fix,
 * and the next use ends it.
 */
#ifndef CORE_SRC_API_BUFFER_ACQUISITIONS_H
#define CORE_SRC_API_BUFFER_ACQUISITIONS_H

#include "common/region_index.h"
#include "core/src/api/api.h"

struct storage;

/* Those of one storage. A handle has at most one. */
struct acquisitions {
    /*
     * The storage's runtime while there are none, and NULL while there are. Prepare has to compare
     * the runtime anyway, so its fast path turns these buffers away at no extra cost.
     */
    const gpubuf_runtime *_Atomic runtime_if_none;
    mutex lock; /* protects the index and the handles' pointers, and is held across fix and unfix */
    struct region_index index; /* its sets tell where each is used */
    atomic_uint calls;         /* of acquire, each counted once its address can be found */
};

static inline struct acquisitions acquisitions_make(const gpubuf_runtime *runtime)
{
    return (struct acquisitions){.runtime_if_none = runtime,
                                 .lock = MUTEX_INITIALIZER(RANK_ACQUISITIONS)};
}

/* Acquires the one access of an open task, if it has one, and gives the address. */
gpubuf_status acquisitions_add(gpubuf_buffer *buffer, gpubuf_task *task, gpubuf_mode mode,
                               void **out);

/* Before a task goes to the flow: ends those of its bytes that are used from elsewhere. */
void acquisitions_end_elsewhere(const gpubuf_task *task);

/* Ends those at one place that overlap an access; that of one handle; all of a storage's. */
void acquisitions_end_at(const gpubuf_access *access, int place);
void acquisitions_end_of(gpubuf_buffer *buffer);
void acquisitions_end_all(struct storage *storage);

#endif
