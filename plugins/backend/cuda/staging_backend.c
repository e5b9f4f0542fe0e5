/* Gives the staging ring its page-locked memory, its events and its copies. */
#include "plugins/backend/cuda/staging_backend.h"

#include "common/try.h"
#include "plugins/backend/cuda/contexts.h"
#include "plugins/backend/cuda/copy.h"
#include "plugins/backend/cuda/operations.h"
#include "plugins/backend/cuda/page_locked.h"

static gpubuf_status alloc_slot(void *self, gpubuf_block *block)
{
    return page_locked_alloc(self, block, PAGES_FOR_STAGING);
}

static void free_slot(void *self, const gpubuf_block *block)
{
    page_locked_free(self, block);
}

static bool slots_are_usable(void *self, int device)
{
    cuda_instance *cuda = self;
    const int owner = cuda->host_memory_device;
    return owner == device || owner == NO_DEVICE || !cuda_was_reset(cuda, owner);
}

static gpubuf_status event_record(void *self, gpubuf_queue queue, gpubuf_event event)
{
    const cuda_instance *cuda = self;
    return CUDA_CALL(cuda, EventRecord, event, queue.stream);
}

static gpubuf_status event_synchronize(void *self, gpubuf_event event)
{
    const cuda_instance *cuda = self;
    return CUDA_CALL(cuda, EventSynchronize, event);
}

static bool event_has_ended(void *self, int device, gpubuf_event event, bool wait)
{
    cuda_instance *cuda = self;
    cuda_scope scope;
    if (!cuda_enter_quietly(cuda, device, &scope)) {
        return cuda_was_reset(cuda, device);
    }
    CUresult result = cuda->driver.EventQuery(event);
    if (result != CUDA_SUCCESS && wait) {
        assert_no_locks_held();
        result = cuda->driver.EventSynchronize(event);
    }
    cuda_leave(cuda, &scope);
    return result == CUDA_SUCCESS || driver_is_lost(result);
}

static gpubuf_status stream_id(void *self, gpubuf_queue queue, uint64_t *out)
{
    const cuda_instance *cuda = self;
    unsigned long long id = 0;
    TRY(CUDA_CALL(cuda, StreamGetId, queue.stream, &id));
    *out = id;
    return GPUBUF_OK;
}

static gpubuf_status stream_synchronize(void *self, gpubuf_queue queue)
{
    const cuda_instance *cuda = self;
    return CUDA_CALL(cuda, StreamSynchronize, queue.stream);
}

static gpubuf_status copy(void *self, gpubuf_queue queue, const gpubuf_move *moves, size_t count)
{
    return copy_queue(self, queue, moves, count);
}

const staging_backend cuda_staging_backend = {
    .alloc_slot = alloc_slot,
    .free_slot = free_slot,
    .slots_are_usable = slots_are_usable,
    .event_create = cuda_event_create,
    .event_destroy = cuda_event_destroy,
    .event_record = event_record,
    .event_synchronize = event_synchronize,
    .event_has_ended = event_has_ended,
    .stream_id = stream_id,
    .stream_synchronize = stream_synchronize,
    .copy = copy,
};
