/* Page-locks host memory. Large blocks are huge pages of our own, which lock about twice as fast.
 */
#include "plugins/backend/cuda/locked.h"

#include <sys/mman.h>
#include <unistd.h>

enum {
    HUGE_PAGE = 2 << 20
};

static bool can_register(const cuda_instance *cuda, size_t bytes)
{
    for (int device = 0; device < cuda->driver.device_count; device++) {
        if (!cuda->devices[device].shares_registered_addresses) {
            return false;
        }
    }
    return bytes >= HUGE_PAGE &&
           bytes / (size_t)sysconf(_SC_PAGESIZE) < (size_t)sysconf(_SC_PHYS_PAGES);
}

/* The cookie is the whole mapping, which has room to start the block at a huge page. */
static bool map_and_register(const cuda_instance *cuda, gpubuf_block *block)
{
    const size_t span = block->bytes + HUGE_PAGE;
    char *mapping = mmap(NULL, span, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) {
        return false;
    }
    char *start = mapping + -(uintptr_t)mapping % HUGE_PAGE;
    (void)madvise(start, block->bytes, MADV_HUGEPAGE);
    /* Copy-on-write after a fork would part the CPU's pages from those that the GPU sees. */
    if (madvise(mapping, span, MADV_DONTFORK) != 0 ||
        cuda->driver.MemHostRegister(start, block->bytes,
                                     CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP) !=
            CUDA_SUCCESS) {
        munmap(mapping, span);
        return false;
    }
    block->pointer = start;
    block->cookie = mapping;
    return true;
}

static CUresult lock_pages(const cuda_instance *cuda, gpubuf_block *block)
{
    if (can_register(cuda, block->bytes) && map_and_register(cuda, block)) {
        return CUDA_SUCCESS;
    }
    block->cookie = NULL;
    return cuda->driver.MemHostAlloc(&block->pointer, max_size(block->bytes, 1),
                                     CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
}

static size_t limited_bytes(const gpubuf_block *block)
{
    return block->place == GPUBUF_HOST ? block->bytes : 0;
}

CUresult locked_alloc(cuda_instance *cuda, gpubuf_block *block)
{
    const size_t bytes = limited_bytes(block);
    const size_t limit = cuda->services->limit(cuda->services, GPUBUF_HOST);
    size_t before = cuda->host_locked;
    do {
        if (bytes > limit || before > limit - bytes) {
            return CUDA_ERROR_OUT_OF_MEMORY;
        }
    } while (!atomic_compare_exchange_weak(&cuda->host_locked, &before, before + bytes));
    const CUresult result = lock_pages(cuda, block);
    if (result != CUDA_SUCCESS) {
        cuda->host_locked -= bytes;
    }
    return result;
}

void locked_free(cuda_instance *cuda, const gpubuf_block *block)
{
    if (!block->cookie) {
        (void)CUDA_TRY_TWICE(cuda, MemFreeHost, block->pointer);
    } else if (CUDA_TRY_TWICE(cuda, MemHostUnregister, block->pointer)) {
        /* Addresses that the driver still counts as locked must never be used again. */
        munmap(block->cookie, block->bytes + HUGE_PAGE);
    }
    cuda->host_locked -= limited_bytes(block);
}
