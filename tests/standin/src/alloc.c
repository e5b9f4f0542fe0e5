/* Allocating and freeing device, page-locked and managed memory. */
#include "region.h"
#include "stream.h"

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

static CUresult add_device(CUcontext context, size_t bytes, struct region **out)
{
    const uintptr_t start = regions_find_room(bytes);
    REQUIRE(start, OUT_OF_MEMORY);
    TRY(device_charge(context, bytes));
    *out = region_add(REGION_DEVICE, context, start, bytes);
    return CUDA_SUCCESS;
}

/* *block is the caller's memory if it is being registered, and is otherwise allocated. */
static CUresult add_host(enum region_kind kind, void **block, size_t bytes)
{
    CUcontext context = NULL;
    TRY(context_current(&context));
    size_t *live = kind == REGION_MANAGED ? &driver.live.managed_bytes : &driver.live.locked_bytes;
    size_t *peak = kind == REGION_MANAGED ? &driver.live.managed_peak : &driver.live.locked_peak;
    if (driver.fail_allocations || bytes > HOST_CAPACITY - *live)
        return shortage_result();
    void *memory = kind == REGION_REGISTERED ? *block : noise_alloc(bytes);
    REQUIRE(memory, OUT_OF_MEMORY);
    if (region_first((uintptr_t)memory, (uintptr_t)memory + bytes)) {
        violation("memory near %p was unmapped while it was still registered", memory);
        noise_free(memory, bytes);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    count(live, peak, bytes);
    region_add(kind, context, (uintptr_t)memory, bytes);
    *block = memory;
    return CUDA_SUCCESS;
}

static void destroy(struct region *region)
{
    const standin_range whole = region_whole(region);
    race_forget(&whole);
    if (region->kind == REGION_DEVICE) {
        if (!region->freed)
            device_refund(region->context, whole.bytes);
        heap_free(region->bytes, whole.bytes);
    } else {
        *(region->kind == REGION_MANAGED ? &driver.live.managed_bytes
                                         : &driver.live.locked_bytes) -= whole.bytes;
        if (region->kind != REGION_REGISTERED)
            noise_free(as_pointer(region->span.start), whole.bytes);
    }
    region_remove(region);
}

void allocations_drop(CUcontext context)
{
    for (struct region *region = region_first(0, UINTPTR_MAX); region;) {
        const uintptr_t end = region->span.end;
        if (region->context == context && region->kind != REGION_MAPPING)
            destroy(region);
        region = region_first(end, UINTPTR_MAX);
    }
}

void allocations_remember_as_dead(CUcontext context)
{
    for (const struct region *region = region_first(0, UINTPTR_MAX); region;
         region = region_first(region->span.end, UINTPTR_MAX))
        if (region->context == context && region->kind != REGION_REGISTERED)
            region_remember_as_dead(region);
}

static struct region *starting_at(uintptr_t address, enum region_kind kind)
{
    struct region *region = region_at(address);
    return region && region->span.start == address && region->kind == kind ? region : NULL;
}

/* A free waits for the device that owns the memory, or for all if it is not device memory. */
static CUresult wait_and_free(uintptr_t address, enum region_kind kind)
{
    struct region *region = starting_at(address, kind);
    if (kind != REGION_REGISTERED)
        report_if_dead(address);
    REQUIRE(region, INVALID_VALUE);
    CUcontext context = region->context;
    if (!region->stream_ordered)
        queue_wait_for_context(kind == REGION_DEVICE ? context : NULL);
    TRY(context->fault);
    region = starting_at(address, kind); /* the wait dropped the lock */
    REQUIRE(region, INVALID_VALUE);
    const standin_range whole = region_whole(region);
    race_check(NULL, &whole, "frees");
    destroy(region);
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
    struct region *region = NULL;
    TRY(context_current(&context));
    TRY(add_device(context, bytes, &region));
    *out = region->span.start;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address)
{
    ENTER(FREE);
    if (!address)
        return CUDA_SUCCESS;
    return wait_and_free(address, is_device_address(address) ? REGION_DEVICE : REGION_MANAGED);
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
    struct region *region = NULL;
    TRY(add_device(stream->context, bytes, &region));
    region->stream_ordered = true;
    *out = region->span.start;
    /* It counts as a write, so that a use with no order after it is a race. */
    const standin_range whole = region_whole(region);
    return stream_submit(stream, op_create(OP_BUILT_IN, &whole, 1, 0));
}

static void run_free(struct op *op, void *const *data)
{
    (void)data;
    struct region *region = region_first(op->freed, op->freed + 1);
    if (region && region->freed)
        destroy(region);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle)
{
    ENTER(PLAIN);
    struct stream *stream = NULL;
    TRY(stream_find_uncaptured(handle, &stream));
    if (!address)
        return CUDA_SUCCESS;
    struct region *region = starting_at(address, REGION_DEVICE);
    REQUIRE(region, INVALID_VALUE);
    struct op *op = op_create(OP_BUILT_IN, NULL, 0, 0);
    op->run = run_free;
    op->freed = address;
    TRY(stream_submit(stream, op));
    const standin_range whole = region_whole(region);
    race_check(stream->lane, &whole, "frees");
    region->freed = true;
    device_refund(region->context, whole.bytes);
    return CUDA_SUCCESS;
}

static CUresult alloc_locked(void **out, size_t bytes)
{
    REQUIRE(out, INVALID_VALUE);
    if (bytes)
        return add_host(REGION_LOCKED, out, bytes);
    *out = NULL;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **out, size_t bytes, unsigned flags)
{
    ENTER(ALLOCATION);
    const unsigned known =
        CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
    REQUIRE(!(flags & ~known), INVALID_VALUE);
    return alloc_locked(out, bytes);
}

CUresult cuMemAllocHost(void **out, size_t bytes)
{
    ENTER(ALLOCATION);
    return alloc_locked(out, bytes);
}

CUresult cuMemFreeHost(void *block)
{
    ENTER(FREE);
    return block ? wait_and_free((uintptr_t)block, REGION_LOCKED) : CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void *block, size_t bytes, unsigned flags)
{
    ENTER(ALLOCATION);
    const unsigned known =
        CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP | CU_MEMHOSTREGISTER_READ_ONLY;
    const uintptr_t start = (uintptr_t)block;
    REQUIRE(block && start + bytes > start && !is_device_address(start) && !(flags & ~known),
            INVALID_VALUE);
    const struct region *taken = region_first(start, start + bytes);
    if (taken)
        return taken->kind == REGION_REGISTERED ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED
                                                : CUDA_ERROR_INVALID_VALUE;
    TRY(add_host(REGION_REGISTERED, &block, bytes));
    if (flags & CU_MEMHOSTREGISTER_READ_ONLY)
        region_at(start)->writers = 0;
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *block)
{
    ENTER(FREE);
    REQUIRE(!block || region_at((uintptr_t)block), HOST_MEMORY_NOT_REGISTERED);
    return wait_and_free((uintptr_t)block, REGION_REGISTERED);
}

CUresult cuMemAllocManaged(CUdeviceptr *out, size_t bytes, unsigned flags)
{
    ENTER(ALLOCATION);
    REQUIRE(out && bytes && (flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST),
            INVALID_VALUE);
    void *block = NULL;
    TRY(add_host(REGION_MANAGED, &block, bytes));
    *out = (uintptr_t)block;
    return CUDA_SUCCESS;
}
