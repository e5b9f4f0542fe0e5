/*
 * Device and host memory. A block's cookie is the address that the driver or malloc gave.
 *
 * clSVMFree, unlike cuMemFree, does not wait for work that uses the memory. This strategy does not
 * set GPUBUF_STRATEGY_KEEPS_FENCES, so the core has waited before it calls `free`.
 */
#include "plugins/strategy/opencl/opencl.h"

#include <stdlib.h>

enum {
    MIB = 1 << 20
};

static double in_mib(size_t bytes)
{
    return (double)bytes / MIB;
}

static size_t bytes_to_alignment(const void *pointer)
{
    return -(uintptr_t)pointer % GPUBUF_ALIGNMENT;
}

/*
 * Drivers may refuse an alignment above 128 bytes, so none is asked for. A GPU's addresses are
 * aligned anyway, and padding at once could cost each block a further page of 2 MiB there.
 */
static gpubuf_status allocate_svm(const opencl_instance *opencl, cl_svm_mem_flags flags,
                                  gpubuf_block *block)
{
    const opencl_device *const device = opencl->device;
    const size_t bytes = max_size(block->bytes, 1);
    if (bytes > device->largest_allocation) {
        return opencl->services->fail(
            GPUBUF_ERROR_OUT_OF_MEMORY,
            "%.1f MiB is more than the OpenCL device gives in one allocation, %.1f MiB",
            in_mib(bytes), in_mib(device->largest_allocation));
    }
    char *start = opencl->cl->SVMAlloc(device->context, flags, bytes, 0);
    if (bytes_to_alignment(start)) {
        opencl->cl->SVMFree(device->context, start);
        start = opencl->cl->SVMAlloc(device->context, flags, bytes + GPUBUF_ALIGNMENT, 0);
    }
    if (!start) {
        return opencl->services->fail(GPUBUF_ERROR_OUT_OF_MEMORY, "clSVMAlloc refused %.1f MiB",
                                      in_mib(bytes));
    }
    block->cookie = start;
    block->pointer = start + bytes_to_alignment(start);
    return GPUBUF_OK;
}

static gpubuf_status allocate_on_device(const opencl_instance *opencl, gpubuf_block *block)
{
    opencl_device *const device = opencl->device;
    size_t allocated = atomic_load(&device->allocated);
    do {
        if (block->bytes > device->total_bytes - allocated) {
            return opencl->services->fail(
                GPUBUF_ERROR_OUT_OF_MEMORY, "the OpenCL device has %.1f MiB free, not %.1f MiB",
                in_mib(device->total_bytes - allocated), in_mib(block->bytes));
        }
    } while (
        !atomic_compare_exchange_weak(&device->allocated, &allocated, allocated + block->bytes));

    /* Not GPUBUF_BLOCK_HOST even where the device is the CPU: coarse-grained SVM forbids it. */
    block->access = GPUBUF_BLOCK_DEVICE;
    const gpubuf_status status = allocate_svm(opencl, CL_MEM_READ_WRITE, block);
    if (status != GPUBUF_OK) {
        atomic_fetch_sub(&device->allocated, block->bytes);
    }
    return status;
}

/*
 * Fine-grained SVM is OpenCL's nearest thing to page-locked memory: the driver knows it, and both
 * sides may use it. Ordinary memory is not marked pageable either, since OpenCL copies it in the
 * queue's order as it does any other.
 */
static gpubuf_status allocate_on_host(const opencl_instance *opencl, gpubuf_block *block)
{
    block->access = GPUBUF_BLOCK_HOST;
    if (opencl->device->has_fine_grained_memory) {
        return allocate_svm(opencl, CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER, block);
    }
    if (posix_memalign(&block->pointer, GPUBUF_ALIGNMENT, max_size(block->bytes, 1)) != 0) {
        return opencl->services->fail(GPUBUF_ERROR_OUT_OF_MEMORY,
                                      "the system refused %.1f MiB of host memory",
                                      in_mib(block->bytes));
    }
    block->cookie = block->pointer;
    return GPUBUF_OK;
}

gpubuf_status opencl_alloc(void *self, const gpubuf_request *request, gpubuf_block *out,
                           gpubuf_fence_set *pending)
{
    (void)pending;
    TRY(opencl_refuse_fork(self));
    gpubuf_block block = {.bytes = request->bytes, .place = request->place};
    TRY(block.place == GPUBUF_HOST ? allocate_on_host(self, &block)
                                   : allocate_on_device(self, &block));
    *out = block;
    return GPUBUF_OK;
}

void opencl_free(void *self, const gpubuf_block *block, uint32_t lane, const gpubuf_fence *fences,
                 size_t count)
{
    (void)lane, (void)fences, (void)count;
    const opencl_instance *const opencl = self;
    opencl_device *const device = opencl->device;
    if (block->place == GPUBUF_HOST && !device->has_fine_grained_memory) {
        free(block->cookie);
    } else if (!opencl_is_forked()) {
        opencl->cl->SVMFree(device->context, block->cookie);
    }
    if (block->place != GPUBUF_HOST) {
        assert(atomic_load(&device->allocated) >= block->bytes);
        atomic_fetch_sub(&device->allocated, block->bytes);
    }
}
