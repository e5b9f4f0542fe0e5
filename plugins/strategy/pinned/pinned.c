/*
 * The pinned strategy: page-locked host memory, and a copy in device memory. It caches nothing, so
 * each block is one driver allocation; `pool` stacks on it for speed.
 *
 *                  host block     device block    reserve and map (vmm.c)
 *   by default     page-locked    cuMemAlloc      on devices
 *   zero_copy      page-locked    page-locked     nowhere
 *
 * Streams, events and transfers are those of plugins/backend/cuda.
 */
#include "common/try.h"
#include "plugins/backend/cuda/contexts.h"
#include "plugins/backend/cuda/operations.h"
#include "plugins/backend/cuda/page_locked.h"
#include "plugins/strategy/pinned/head.h"
#include "plugins/strategy/pinned/peers.h"
#include "plugins/strategy/pinned/vmm.h"

#include <stdlib.h>

typedef struct pinned {
    cuda_instance cuda;
    peer_table peers;
    vmm virtual_memory;
    bool zero_copy;
} pinned;

static gpubuf_status pinned_init(const gpubuf_services *services, void **self)
{
    pinned *state = malloc(sizeof(*state));
    if (!state) {
        return services->fail(GPUBUF_ERROR_SYSTEM, "out of host memory for the pinned strategy");
    }
    state->zero_copy = services->option(services, "zero_copy")->number;
    gpubuf_status status = cuda_instance_init(&state->cuda, services);
    if (status) {
        goto free_state;
    }
    status = peers_init(&state->peers, &state->cuda);
    if (status) {
        goto end_instance;
    }
    status = vmm_init(&state->virtual_memory, &state->cuda, &state->peers);
    if (status) {
        goto end_peers;
    }
    *self = state;
    return GPUBUF_OK;

end_peers:
    peers_fini(&state->peers);
end_instance:
    cuda_instance_fini(&state->cuda);
free_state:
    free(state);
    return status;
}

static void pinned_fini(void *self)
{
    pinned *state = self;
    vmm_fini(&state->virtual_memory);
    peers_fini(&state->peers);
    cuda_instance_fini(&state->cuda);
    free(state);
}

static bool is_device_memory(const pinned *state, int place)
{
    return place != GPUBUF_HOST && !state->zero_copy;
}

static gpubuf_status alloc_on_device(cuda_instance *cuda, gpubuf_block *block)
{
    cuda_scope scope;
    TRY(cuda_enter(cuda, block->place, &scope));
    CUdeviceptr address = 0;
    const gpubuf_status status = CUDA_CALL(cuda, MemAlloc, &address, max_size(block->bytes, 1));
    cuda_leave(cuda, &scope);
    block->pointer = driver_pointer(address);
    return cuda_explain_shortage(cuda, status, block->place, block->bytes);
}

static gpubuf_status pinned_alloc(void *self, const gpubuf_request *request, gpubuf_block *out,
                                  gpubuf_fence_set *pending)
{
    (void)pending;
    pinned *state = self;
    gpubuf_block block = {.bytes = request->bytes, .place = request->place};
    if (is_device_memory(state, block.place)) {
        block.access = GPUBUF_BLOCK_DEVICE;
        TRY(alloc_on_device(&state->cuda, &block));
    } else {
        block.access = GPUBUF_BLOCK_HOST | (state->zero_copy ? GPUBUF_BLOCK_DEVICE : 0);
        TRY(page_locked_alloc(&state->cuda, &block, PAGES_FOR_ANY_USE));
    }
    *out = block;
    return GPUBUF_OK;
}

static void pinned_free(void *self, const gpubuf_block *block, uint32_t lane,
                        const gpubuf_fence *fences, size_t count)
{
    (void)lane, (void)fences, (void)count;
    pinned *state = self;
    cuda_scope scope;
    if (!is_device_memory(state, block->place)) {
        page_locked_free(&state->cuda, block);
    } else if (cuda_enter_quietly(&state->cuda, block->place, &scope)) {
        CUDA_RELEASE(&state->cuda, MemFree, driver_address(block->pointer));
        cuda_leave(&state->cuda, &scope);
    }
}

static void pinned_trim(void *self, int place)
{
    cuda_trim(self, place);
    vmm_trim(&((pinned *)self)->virtual_memory);
}

static gpubuf_status pinned_describe(void *self, gpubuf_strategy_info *info)
{
    const pinned *state = self;
    return cuda_describe(&state->cuda,
                         state->zero_copy ? GPUBUF_MEMORY_MAPPED : GPUBUF_MEMORY_MIRRORED, info);
}

static gpubuf_status pinned_describe_place(void *self, int place, gpubuf_place_info *info)
{
    const pinned *state = self;
    const gpubuf_status status = cuda_describe_place(self, place, info);
    return status || !is_device_memory(state, place)
               ? status
               : vmm_granularity(&state->virtual_memory, place, &info->granularity);
}

static gpubuf_status pinned_reserve(void *self, int place, size_t bytes, gpubuf_block *out)
{
    pinned *state = self;
    return is_device_memory(state, place)
               ? vmm_reserve(&state->virtual_memory, place, bytes, out)
               : state->cuda.services->fail(GPUBUF_ERROR_UNSUPPORTED,
                                            "page-locked memory cannot grow in place");
}

static void pinned_unreserve(void *self, const gpubuf_block *reservation)
{
    vmm_unreserve(&((pinned *)self)->virtual_memory, reservation);
}

static gpubuf_status pinned_map(void *self, int place, void *address, size_t bytes,
                                size_t chunk_bytes)
{
    return vmm_map(&((pinned *)self)->virtual_memory, place, address, bytes, chunk_bytes);
}

static void pinned_unmap(void *self, int place, void *address, size_t bytes)
{
    vmm_unmap(&((pinned *)self)->virtual_memory, place, address, bytes);
}

static bool pinned_can_peer(void *self, int device, int from_device)
{
    return peers_connect(&((pinned *)self)->peers, device, from_device);
}

const gpubuf_strategy *gpubuf_strategy_entry(void)
{
    static const gpubuf_strategy table = {
        .plugin = {PINNED_HEAD, .init = pinned_init, .fini = pinned_fini, .stats = cuda_stats},
        .alloc = pinned_alloc,
        .free = pinned_free,
        .trim = pinned_trim,
        .describe = pinned_describe,
        .describe_place = pinned_describe_place,
        .reserve = pinned_reserve,
        .unreserve = pinned_unreserve,
        .map = pinned_map,
        .unmap = pinned_unmap,
        .can_peer = pinned_can_peer,
        .start_page_locking = cuda_start_page_locking,
        CUDA_SHARED_OPERATIONS,
    };
    return &table;
}
