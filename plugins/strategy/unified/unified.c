/*
 * The unified strategy: managed memory. A block has one address for the CPU and every GPU, so the
 * flow keeps one copy, and prefetches its pages (prefetch.c) where it would otherwise transfer.
 *
 * The driver would let managed memory exceed the GPU's and then page it, slowly. Unless
 * `oversubscribe` is set, each device has a budget that refuses such a block instead.
 *
 * Streams, events and transfers are those of plugins/backend/cuda.
 */
#include "common/size_text.h"
#include "common/try.h"
#include "plugins/backend/cuda/contexts.h"
#include "plugins/backend/cuda/operations.h"
#include "plugins/strategy/unified/head.h"
#include "plugins/strategy/unified/prefetch.h"

#include <stdlib.h>

/*
 * Managed memory takes no device memory until it is touched, so the driver's figure of free bytes
 * may or may not include our blocks. So they must fit in two ways: each in what is free now, and
 * all together in `room`.
 */
typedef struct budget {
    size_t live; /* bytes of our blocks */
    size_t room; /* the most that has been free since `live` was zero */
} budget;

typedef struct unified {
    cuda_instance cuda;
    bool oversubscribe;
    mutex lock;      /* protects the budgets */
    budget *budgets; /* one for each device; a block's cookie is the one that it counts in */
} unified;

/* Without it, the CPU may not touch any managed memory while any kernel runs. */
static gpubuf_status require_concurrent_access(const cuda_instance *cuda)
{
    for (int device = 0; device < cuda->driver.device_count; device++) {
        int concurrent = 0;
        TRY(CUDA_CALL(cuda, DeviceGetAttribute, &concurrent,
                      CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, cuda->devices[device].handle));
        if (!concurrent) {
            return cuda->services->fail(GPUBUF_ERROR_UNSUPPORTED,
                                        "device %d lacks concurrent managed access, which the "
                                        "unified strategy needs; use pinned",
                                        device);
        }
    }
    return GPUBUF_OK;
}

static void unified_fini(void *self)
{
    unified *state = self;
    cuda_instance_fini(&state->cuda);
    free(state->budgets);
    free(state);
}

static gpubuf_status unified_init(const gpubuf_services *services, void **self)
{
    unified *state = malloc(sizeof(*state));
    if (!state) {
        return services->fail(GPUBUF_ERROR_SYSTEM, "out of host memory for the unified strategy");
    }
    *state = (unified){.oversubscribe = services->option(services, "oversubscribe")->number,
                       .lock = MUTEX_INITIALIZER(RANK_CUDA)};
    gpubuf_status status = cuda_instance_init(&state->cuda, services);
    if (status) {
        free(state);
        return status;
    }
    state->budgets = calloc((size_t)state->cuda.driver.device_count, sizeof(budget));
    status = state->budgets ? require_concurrent_access(&state->cuda)
                            : services->fail(GPUBUF_ERROR_SYSTEM, "out of host memory for budgets");
    if (status) {
        unified_fini(state);
        return status;
    }
    *self = state;
    return GPUBUF_OK;
}

static gpubuf_status charge(unified *state, int device, size_t bytes)
{
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    TRY(CUDA_CALL(&state->cuda, MemGetInfo, &free_bytes, &total_bytes));
    budget *account = &state->budgets[device];
    mutex_take(&state->lock);
    account->room = account->live ? max_size(account->room, free_bytes) : free_bytes;
    const size_t available = min_size(free_bytes, account->room - account->live);
    account->live += bytes <= available ? bytes : 0;
    mutex_drop(&state->lock);
    if (bytes > available) {
        return state->cuda.services->fail(
            GPUBUF_ERROR_OUT_OF_MEMORY,
            "out of memory on device %d: %s needed, with %s free. Set unified.oversubscribe = true "
            "to let the driver page it.",
            device, size_text(bytes).text, size_text(available).text);
    }
    return GPUBUF_OK;
}

static void refund(unified *state, const gpubuf_block *block)
{
    budget *account = block->cookie;
    if (account) {
        mutex_take(&state->lock);
        assert(account->live >= block->bytes);
        account->live -= block->bytes;
        mutex_drop(&state->lock);
    }
}

static gpubuf_status alloc_managed(unified *state, int device, gpubuf_block *block)
{
    if (!state->oversubscribe) {
        TRY(charge(state, device, block->bytes));
        block->cookie = &state->budgets[device];
    }
    CUdeviceptr address = 0;
    const gpubuf_status status = CUDA_CALL(&state->cuda, MemAllocManaged, &address,
                                           max_size(block->bytes, 1), CU_MEM_ATTACH_GLOBAL);
    if (status) {
        refund(state, block);
    }
    block->pointer = driver_pointer(address);
    return cuda_explain_shortage(&state->cuda, status, device, block->bytes);
}

static gpubuf_status unified_alloc(void *self, const gpubuf_request *request, gpubuf_block *out,
                                   gpubuf_fence_set *pending)
{
    (void)pending;
    unified *state = self;
    cuda_scope scope;
    TRY(cuda_enter(&state->cuda, request->place, &scope));
    gpubuf_block block = {.bytes = request->bytes,
                          .place = request->place,
                          .access = GPUBUF_BLOCK_HOST | GPUBUF_BLOCK_DEVICE};
    const gpubuf_status status = alloc_managed(state, scope.device, &block);
    cuda_leave(&state->cuda, &scope);
    if (!status) {
        *out = block;
    }
    return status;
}

static void unified_free(void *self, const gpubuf_block *block, uint32_t lane,
                         const gpubuf_fence *fences, size_t count)
{
    (void)lane, (void)fences, (void)count;
    unified *state = self;
    cuda_scope scope;
    if (cuda_enter_quietly(&state->cuda, block->place, &scope)) {
        CUDA_RELEASE(&state->cuda, MemFree, driver_address(block->pointer));
        cuda_leave(&state->cuda, &scope);
        refund(state, block);
    }
}

static gpubuf_status unified_describe(void *self, gpubuf_strategy_info *info)
{
    return cuda_describe(self, GPUBUF_MEMORY_MANAGED, info);
}

const gpubuf_strategy *gpubuf_strategy_entry(void)
{
    static const gpubuf_strategy table = {
        .plugin = {UNIFIED_HEAD, .init = unified_init, .fini = unified_fini, .stats = cuda_stats},
        .alloc = unified_alloc,
        .free = unified_free,
        .trim = cuda_trim,
        .describe = unified_describe,
        .describe_place = cuda_describe_place,
        .prefetch = unified_prefetch,
        CUDA_SHARED_OPERATIONS,
    };
    return &table;
}
