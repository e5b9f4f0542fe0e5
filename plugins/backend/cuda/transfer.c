/* The operations that move bytes: straight to the driver, or staged if the host side is pageable.
 */
#include "plugins/backend/cuda/copy.h"
#include "plugins/backend/cuda/operations.h"
#include "plugins/backend/cuda/staging.h"

static gpubuf_status transfer(cuda_instance *cuda, gpubuf_queue queue, staging_direction direction,
                              const gpubuf_move *moves, size_t count, uint32_t flags)
{
    cuda_scope scope;
    gpubuf_status status = cuda_enter(cuda, queue.device, &scope);
    if (!status) {
        status = flags & GPUBUF_MOVE_PAGEABLE ? staging_move(cuda, queue, direction, moves, count)
                                              : copy_queue(cuda, queue, moves, count);
        cuda_leave(cuda, &scope);
    }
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
    (void)from_device;
    return transfer(self, queue, STAGING_UP, moves, count, 0);
}
