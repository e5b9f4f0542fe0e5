/* Allocating and freeing device, page-locked and managed memory. */
#include "tests/standin/src/memory.h"
#include "tests/standin/src/stream.h"
#include "tests/standin/src/timing.h"

/* Of page-locked memory, and of managed memory. */
#define HOST_CAPACITY ((size_t)256 << 30)

enum {
    ALLOCATION = NEEDS_CONTEXT | ALLOCATES | UNSAFE_IN_CAPTURE,
    FREE = NEEDS_CONTEXT | RELEASES | UNSAFE_IN_CAPTURE
};

static void count(size_t *live, size_t *peak, size_t bytes)
{
    *live += bytes;
    if (*live > *peak)
        *peak = *live;
}

static size_t free_bytes(CUcontext context)
{
    const size_t unused =
        driver.settings.device_bytes - context->used_bytes - context->overhead_bytes;
    return unused > context->foreign_bytes ? unused - context->foreign_bytes : 0;
}

CUresult device_charge_overhead(CUcontext context, size_t bytes)
{
    if (bytes > free_bytes(context))
        return shortage_result();
    context->overhead_bytes += bytes;
    return CUDA_SUCCESS;
}

CUresult device_charge(CUcontext context, size_t bytes)
{
    if (driver.fail_allocations || bytes > free_bytes(context))
        return shortage_result();
    context->used_bytes += bytes;
    count(&driver.live.device_bytes, &driver.live.device_peak, bytes);
    return CUDA_SUCCESS;
}

void device_refund(CUcontext context, size_t bytes)
{
    context->used_bytes -= bytes;
    driver.live.device_bytes -= bytes;
}

static CUresult add_device(CUcontext context, size_t bytes, struct allocation **out)
{
    const uintptr_t start = allocations_find_room(bytes);
    REQUIRE(start, OUT_OF_MEMORY);
    TRY(device_charge(context, bytes));
    *out = allocation_add(MEMORY_DEVICE, context, start, bytes);
    return CUDA_SUCCESS;
}

/* *block is the caller's memory if it is being registered, and is otherwise allocated. */
static CUresult add_host(enum allocation_kind kind, void **block, size_t bytes)
{
    CUcontext context = NULL;
    TRY(context_current(&context));
    size_t *live = kind == MEMORY_MANAGED ? &driver.live.managed_bytes : &driver.live.locked_bytes;
    size_t *peak = kind == MEMORY_MANAGED ? &driver.live.managed_peak : &driver.live.locked_peak;
    if (driver.fail_allocations || bytes > HOST_CAPACITY - *live)
        return shortage_result();
    void *memory = kind == MEMORY_REGISTERED ? *block : noise_alloc(bytes);
    REQUIRE(memory, OUT_OF_MEMORY);
    if (allocation_first((uintptr_t)memory, (uintptr_t)memory + bytes)) {
        violation("memory near %p was unmapped while it was still registered", memory);
        noise_free(memory, bytes);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    count(live, peak, bytes);
    allocation_add(kind, context, (uintptr_t)memory, bytes);
    if (kind != MEMORY_MANAGED)
        charge_page_locking(bytes, kind == MEMORY_REGISTERED);
    *block = memory;
    return CUDA_SUCCESS;
}

static void destroy(struct allocation *allocation)
{
    const standin_range whole = allocation_whole(allocation);
    race_forget(&whole);
    if (allocation->kind == MEMORY_DEVICE) {
        if (!allocation->freed && !allocation_is_imported(allocation))
            device_refund(allocation->context, whole.bytes);
        if (allocation->shared.bytes)
            allocation_stop_sharing(allocation);
        private_free(allocation->bytes, whole.bytes);
    } else {
        *(allocation->kind == MEMORY_MANAGED ? &driver.live.managed_bytes
                                             : &driver.live.locked_bytes) -= whole.bytes;
        if (allocation->kind != MEMORY_REGISTERED)
            noise_free(as_pointer(allocation->span.start), whole.bytes);
    }
    allocation_remove(allocation);
}

void allocations_drop(CUcontext context)
{
    for (struct allocation *allocation = allocation_first(0, UINTPTR_MAX); allocation;) {
        const uintptr_t end = allocation->span.end;
        if (allocation->context == context && allocation->kind != MEMORY_MAPPING)
            destroy(allocation);
        allocation = allocation_first(end, UINTPTR_MAX);
    }
}

void allocations_remember_as_dead(CUcontext context)
{
    for (const struct allocation *allocation = allocation_first(0, UINTPTR_MAX); allocation;
         allocation = allocation_first(allocation->span.end, UINTPTR_MAX))
        if (allocation->context == context && allocation->kind != MEMORY_REGISTERED)
            allocation_remember_as_dead(allocation);
}

static struct allocation *starting_at(uintptr_t address, enum allocation_kind kind)
{
    struct allocation *allocation = allocation_at(address);
    return allocation && allocation->span.start == address && allocation->kind == kind ? allocation
                                                                                       : NULL;
}

/* A free waits for the device that owns the memory, or for all if it is not device memory. */
static CUresult wait_and_free(uintptr_t address, enum allocation_kind kind)
{
    struct allocation *allocation = starting_at(address, kind);
    if (kind != MEMORY_REGISTERED)
        report_if_dead(address);
    REQUIRE(allocation, INVALID_VALUE);
    CUcontext context = allocation->context;
    if (!allocation->stream_ordered)
        work_wait_for_context(kind == MEMORY_DEVICE ? context : NULL);
    TRY(context->fault);
    allocation = starting_at(address, kind); /* the wait dropped the lock */
    REQUIRE(allocation, INVALID_VALUE);
    const standin_range whole = allocation_whole(allocation);
    race_check(NULL, &whole, "frees");
    if (kind == MEMORY_LOCKED || kind == MEMORY_REGISTERED)
        charge_page_locking(whole.bytes, kind == MEMORY_REGISTERED);
    destroy(allocation);
    return released();
}

CUresult cuMemGetInfo(size_t *free, size_t *total)
{
    ENTER(PLAIN);
    CUcontext context = NULL;
    TRY(context_current(&context));
    if (free)
        *free = free_bytes(context);
    if (total)
        *total = driver.settings.device_bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *out, size_t bytes)
{
    ENTER(ALLOCATION);
    REQUIRE(out && bytes, INVALID_VALUE);
    CUcontext context = NULL;
    struct allocation *allocation = NULL;
    TRY(context_current(&context));
    TRY(add_device(context, bytes, &allocation));
    *out = allocation->span.start;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address)
{
    ENTER(FREE);
    if (!address)
        return CUDA_SUCCESS;
    return wait_and_free(address, is_device_address(address) ? MEMORY_DEVICE : MEMORY_MANAGED);
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
    ENTER(FREE);
    const struct allocation *allocation = starting_at(address, MEMORY_DEVICE);
    REQUIRE(allocation && allocation_is_imported(allocation), INVALID_VALUE);
    return wait_and_free(address, MEMORY_DEVICE);
}

CUresult cuMemAllocAsync(CUdeviceptr *out, size_t bytes, CUstream handle)
{
    ENTER(ALLOCATES);
    struct stream *stream = NULL;
    TRY(stream_find_uncaptured(handle, &stream));
    REQUIRE(out, INVALID_VALUE);
    if (!bytes) {
        *out = 0;
        return CUDA_SUCCESS;
    }
    struct allocation *allocation = NULL;
    TRY(add_device(stream->context, bytes, &allocation));
    allocation->stream_ordered = true;
    *out = allocation->span.start;
    /* It counts as a write, so that a use with no order after it is a race. */
    const standin_range whole = allocation_whole(allocation);
    return stream_submit(stream, op_create(OP_BUILT_IN, &whole, 1, 0));
}

static void run_free(struct op *op, void *const *data)
{
    (void)data;
    struct allocation *allocation = allocation_first(op->freed, op->freed + 1);
    if (allocation && allocation->freed)
        destroy(allocation);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle)
{
    ENTER(PLAIN);
    struct stream *stream = NULL;
    TRY(stream_find_uncaptured(handle, &stream));
    if (!address)
        return CUDA_SUCCESS;
    struct allocation *allocation = starting_at(address, MEMORY_DEVICE);
    REQUIRE(allocation, INVALID_VALUE);
    struct op *op = op_create(OP_BUILT_IN, NULL, 0, 0);
    op->run = run_free;
    op->freed = address;
    TRY(stream_submit(stream, op));
    const standin_range whole = allocation_whole(allocation);
    race_check(stream->fifo, &whole, "frees");
    allocation->freed = true;
    device_refund(allocation->context, whole.bytes);
    return CUDA_SUCCESS;
}

static CUresult alloc_locked(void **out, size_t bytes)
{
    REQUIRE(out, INVALID_VALUE);
    if (bytes)
        return add_host(MEMORY_LOCKED, out, bytes);
    *out = NULL;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **out, size_t bytes, unsigned flags)
{
    ENTER(ALLOCATION);
    const unsigned known =
        CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
    REQUIRE(!(flags & ~known), INVALID_VALUE);
    TRY(alloc_locked(out, bytes));
    if (bytes)
        allocation_at((uintptr_t)*out)->is_staging_slot = flags == CU_MEMHOSTALLOC_PORTABLE;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocHost(void **out, size_t bytes)
{
    ENTER(ALLOCATION);
    return alloc_locked(out, bytes);
}

CUresult cuMemFreeHost(void *block)
{
    ENTER(FREE);
    return block ? wait_and_free((uintptr_t)block, MEMORY_LOCKED) : CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void *block, size_t bytes, unsigned flags)
{
    ENTER(ALLOCATION);
    const unsigned known =
        CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP | CU_MEMHOSTREGISTER_READ_ONLY;
    const uintptr_t start = (uintptr_t)block;
    REQUIRE(block && start + bytes > start && !is_device_address(start) && !(flags & ~known),
            INVALID_VALUE);
    const struct allocation *taken = allocation_first(start, start + bytes);
    if (taken)
        return taken->kind == MEMORY_REGISTERED ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED
                                                : CUDA_ERROR_INVALID_VALUE;
    TRY(add_host(MEMORY_REGISTERED, &block, bytes));
    allocation_at(start)->is_staging_slot = flags == CU_MEMHOSTREGISTER_PORTABLE;
    if (flags & CU_MEMHOSTREGISTER_READ_ONLY)
        allocation_at(start)->writers = 0;
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *block)
{
    ENTER(FREE);
    REQUIRE(!block || allocation_at((uintptr_t)block), HOST_MEMORY_NOT_REGISTERED);
    return wait_and_free((uintptr_t)block, MEMORY_REGISTERED);
}

CUresult cuMemAllocManaged(CUdeviceptr *out, size_t bytes, unsigned flags)
{
    ENTER(ALLOCATION);
    REQUIRE(out && bytes && (flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST),
            INVALID_VALUE);
    void *block = NULL;
    TRY(add_host(MEMORY_MANAGED, &block, bytes));
    *out = (uintptr_t)block;
    return CUDA_SUCCESS;
}
