/* The operations that move bytes: straight to the driver, or staged if they are pageable. */
#include "common/try.h"
#include "plugins/backend/cuda/contexts.h"
#include "plugins/backend/cuda/copy.h"
#include "plugins/backend/cuda/operations.h"

/* The other end of the moves is memory of the context of `other_device`. */
static gpubuf_status copy_between(cuda_instance *cuda, gpubuf_queue queue, int other_device,
                                  const gpubuf_move *moves, size_t count)
{
    if (other_device != queue.device && other_device != NO_DEVICE) {
        TRY(cuda_refuse_reset(cuda, other_device));
    }
    return copy_queue(cuda, queue, moves, count);
}

static gpubuf_status transfer(cuda_instance *cuda, gpubuf_queue queue, staging_direction direction,
                              const gpubuf_move *moves, size_t count, uint32_t flags)
{
    cuda_scope scope;
    TRY(cuda_enter_stream(cuda, queue, &scope));
    gpubuf_status status = GPUBUF_OK;
    if (flags & GPUBUF_MOVE_PAGEABLE) {
        status = staging_move(cuda->staging, queue, direction, moves, count);
    } else {
        status = copy_between(cuda, queue, cuda->host_memory_device, moves, count);
    }
    cuda_leave(cuda, &scope);
    return status;
}

gpubuf_status cuda_set_data(void *self, gpubuf_queue queue, const gpubuf_move *moves, size_t count,
                            uint32_t flags)
{
    return transfer(self, queue, STAGING_UP, moves, count, flags);
}

gpubuf_status cuda_copy_to_host(void *self, gpubuf_queue queue, const gpubuf_move *moves,
                                size_t count, uint32_t flags)
{
    return transfer(self, queue, STAGING_DOWN, moves, count, flags);
}

gpubuf_status cuda_copy_device(void *self, gpubuf_queue queue, int from_device,
                               const gpubuf_move *moves, size_t count)
{
    cuda_scope scope;
    TRY(cuda_check_device(self, from_device));
    TRY(cuda_enter_stream(self, queue, &scope));
    const gpubuf_status status = copy_between(self, queue, from_device, moves, count);
    cuda_leave(self, &scope);
    return status;
}
