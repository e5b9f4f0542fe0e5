/*
 * Page-locks host memory, in one of three ways:
 *
 *   small blocks   cuMemHostAlloc
 *   large blocks   huge pages of our own, then cuMemHostRegister, which is about twice as fast
 *   early blocks   pages of our own, registered once the program uses a device
 *
 * Page-locking needs a context, and a context takes hundreds of MiB of its GPU. So while there are
 * several GPUs and the program has used none, blocks wait. No transfer can involve them until then.
 * gpubuf_malloc of host memory ends the wait too, by cuda_start_page_locking().
 */
#include "plugins/backend/cuda/page_locked.h"

#include "common/size_text.h"
#include "common/try.h"
#include "plugins/backend/cuda/contexts.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    HUGE_PAGE = 2 << 20 /* on x86-64, and on Arm with 4 KiB pages */
};

/* Pages of our own: the cookie of a block that does not come from cuMemHostAlloc. */
typedef struct host_mapping {
    LIST_ENTRY(host_mapping) link; /* in `early_blocks`, while `waiting` */
    void *base;                    /* what mmap gave, with room to align the block */
    size_t mapped_bytes;
    void *start; /* of the block */
    size_t bytes;
    bool is_early;
    bool is_zero_copy;
    bool waiting, registered; /* of an early block, under `early_lock` */
} host_mapping;

/* Whether every device would reach registered memory at its host address, and the size is sane. */
static bool can_register(const cuda_instance *cuda, size_t bytes)
{
    for (int device = 0; device < cuda->driver.device_count; device++) {
        if (!cuda->devices[device].shares_registered_addresses) {
            return false;
        }
    }
    return bytes / (size_t)sysconf(_SC_PAGESIZE) < (size_t)sysconf(_SC_PHYS_PAGES);
}

static void mapping_destroy(host_mapping *mapping)
{
    munmap(mapping->base, mapping->mapped_bytes);
    free(mapping);
}

static host_mapping *mapping_create(size_t bytes)
{
    const size_t alignment = bytes >= HUGE_PAGE ? HUGE_PAGE : 1;
    host_mapping *mapping = malloc(sizeof(*mapping));
    if (!mapping) {
        return NULL;
    }
    *mapping = (host_mapping){.bytes = bytes, .mapped_bytes = bytes + alignment - 1};
    mapping->base = mmap(NULL, mapping->mapped_bytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping->base == MAP_FAILED) {
        free(mapping);
        return NULL;
    }
    /* Copy-on-write after a fork would part the CPU's pages from those that the GPU sees. */
    if (madvise(mapping->base, mapping->mapped_bytes, MADV_DONTFORK) != 0) {
        mapping_destroy(mapping);
        return NULL;
    }
    mapping->start = (char *)mapping->base + -(uintptr_t)mapping->base % alignment;
    (void)madvise(mapping->start, bytes, MADV_HUGEPAGE);
    return mapping;
}

static CUresult mapping_register(const cuda_instance *cuda, host_mapping *mapping, page_use use)
{
    const CUresult result = cuda->driver.MemHostRegister(
        mapping->start, mapping->bytes,
        CU_MEMHOSTREGISTER_PORTABLE |
            (use == PAGES_FOR_ANY_USE ? CU_MEMHOSTREGISTER_DEVICEMAP : 0));
    mapping->registered = result == CUDA_SUCCESS;
    return result;
}

/* False if the block cannot wait, or a device has come into use meanwhile. */
static bool alloc_early(cuda_instance *cuda, gpubuf_block *block)
{
    if (cuda->driver.device_count == 1 || block->place != GPUBUF_HOST ||
        cuda_device_in_use(cuda) != NO_DEVICE || !can_register(cuda, block->bytes)) {
        return false;
    }
    host_mapping *mapping = mapping_create(max_size(block->bytes, 1));
    if (!mapping) {
        return false;
    }
    mapping->is_early = true;
    mapping->is_zero_copy = block->access & GPUBUF_BLOCK_DEVICE;
    mutex_take(&cuda->early_lock);
    const bool waiting = cuda->host_memory_device == NO_DEVICE;
    mapping->waiting = waiting;
    if (waiting) {
        LIST_INSERT_HEAD(&cuda->early_blocks, mapping, link);
    }
    mutex_drop(&cuda->early_lock);
    if (!waiting) {
        mapping_destroy(mapping);
        return false;
    }
    block->pointer = mapping->start;
    block->cookie = mapping;
    return true;
}

static void unregister_early_blocks(cuda_instance *cuda)
{
    for (host_mapping *each = LIST_FIRST(&cuda->early_blocks); each; each = LIST_NEXT(each, link)) {
        if (each->registered) {
            CUDA_RELEASE(cuda, MemHostUnregister, each->start);
            each->registered = false;
        }
    }
}

/* Any other block works unlocked too, but kernels must reach a zero-copy one: then none is locked.
 */
static CUresult register_early_blocks(cuda_instance *cuda, CUcontext context)
{
    driver_scope scope;
    const CUresult entered = driver_scope_open(&cuda->driver, context, &scope);
    CUresult failure = CUDA_SUCCESS;
    for (host_mapping *each = LIST_FIRST(&cuda->early_blocks); each && failure == CUDA_SUCCESS;
         each = LIST_NEXT(each, link)) {
        const CUresult result =
            entered == CUDA_SUCCESS ? mapping_register(cuda, each, PAGES_FOR_ANY_USE) : entered;
        failure = each->is_zero_copy ? result : CUDA_SUCCESS;
    }
    if (failure != CUDA_SUCCESS) {
        unregister_early_blocks(cuda);
    }
    if (entered == CUDA_SUCCESS) {
        driver_scope_close(&cuda->driver, &scope);
    }
    return failure;
}

gpubuf_status page_lock_early_blocks(cuda_instance *cuda, CUcontext context)
{
    assert_locked(&cuda->early_lock);
    if (LIST_EMPTY(&cuda->early_blocks)) {
        return GPUBUF_OK;
    }
    TRY(cuda_check(cuda, "page-locking the zero_copy buffers that were made so far",
                   register_early_blocks(cuda, context)));
    size_t pageable_bytes = 0;
    for (host_mapping *each = LIST_FIRST(&cuda->early_blocks); each; each = LIST_NEXT(each, link)) {
        pageable_bytes += each->registered ? 0 : each->bytes;
        each->waiting = false;
    }
    LIST_INIT(&cuda->early_blocks);
    if (pageable_bytes) {
        cuda->services->log(cuda->services, GPUBUF_LOG_WARNING,
                            "%s of host memory could not be page-locked; the driver will "
                            "stage their transfers",
                            size_text(pageable_bytes).text);
    }
    return GPUBUF_OK;
}

static CUresult lock_pages(const cuda_instance *cuda, gpubuf_block *block, page_use use)
{
    assert_no_locks_held();
    host_mapping *mapping = block->bytes >= HUGE_PAGE && can_register(cuda, block->bytes)
                                ? mapping_create(block->bytes)
                                : NULL;
    if (mapping && mapping_register(cuda, mapping, use) == CUDA_SUCCESS) {
        block->pointer = mapping->start;
        block->cookie = mapping;
        return CUDA_SUCCESS;
    }
    if (mapping) {
        mapping_destroy(mapping);
    }
    block->cookie = NULL;
    return cuda->driver.MemHostAlloc(
        &block->pointer, max_size(block->bytes, 1),
        CU_MEMHOSTALLOC_PORTABLE | (use == PAGES_FOR_ANY_USE ? CU_MEMHOSTALLOC_DEVICEMAP : 0));
}

static gpubuf_status alloc_now(cuda_instance *cuda, gpubuf_block *block, page_use use)
{
    cuda_scope scope;
    TRY(cuda_enter(cuda, block->place, &scope));
    const CUresult result = lock_pages(cuda, block, use);
    cuda_leave(cuda, &scope);
    return cuda_explain_shortage(cuda, cuda_check(cuda, "page-locking", result), GPUBUF_HOST,
                                 block->bytes);
}

/* Zero-copy blocks of a device count toward its limit instead. */
static size_t limited_bytes(const gpubuf_block *block)
{
    return block->place == GPUBUF_HOST ? block->bytes : 0;
}

static gpubuf_status charge_host_limit(cuda_instance *cuda, size_t bytes)
{
    const size_t limit = cuda->services->limit(cuda->services, GPUBUF_HOST);
    size_t before = cuda->page_locked_bytes;
    do {
        if (bytes > limit || before > limit - bytes) {
            return cuda->services->fail(GPUBUF_ERROR_OUT_OF_MEMORY,
                                        "out of page-locked memory: %s needed, with %s in use. "
                                        "Raise host_limit, which is %s.",
                                        size_text(bytes).text, size_text(before).text,
                                        size_text(limit).text);
        }
    } while (!atomic_compare_exchange_weak(&cuda->page_locked_bytes, &before, before + bytes));
    return GPUBUF_OK;
}

gpubuf_status page_locked_alloc(cuda_instance *cuda, gpubuf_block *block, page_use use)
{
    TRY(cuda_refuse_fork(cuda));
    TRY(charge_host_limit(cuda, limited_bytes(block)));
    const gpubuf_status status = alloc_early(cuda, block) ? GPUBUF_OK : alloc_now(cuda, block, use);
    if (status) {
        cuda->page_locked_bytes -= limited_bytes(block);
    }
    return status;
}

/* Whether the driver still has the block. Once this returns, nobody will register it. */
static bool is_with_driver(cuda_instance *cuda, const gpubuf_block *block)
{
    host_mapping *mapping = block->cookie;
    if (mapping && mapping->is_early) {
        mutex_take(&cuda->early_lock);
        if (mapping->waiting) {
            LIST_REMOVE(mapping, link);
        }
        mutex_drop(&cuda->early_lock);
    }
    return (!mapping || mapping->registered) &&
           !cuda_was_reset(cuda,
                           block->place == GPUBUF_HOST ? cuda->host_memory_device : block->place);
}

static bool unlock_pages(cuda_instance *cuda, const gpubuf_block *block)
{
    assert_no_locks_held(); /* either call waits for the device */
    cuda_scope scope;
    if (!cuda_enter_quietly(cuda, block->place, &scope)) {
        return false;
    }
    const bool unlocked = block->cookie ? CUDA_RELEASE(cuda, MemHostUnregister, block->pointer)
                                        : CUDA_RELEASE(cuda, MemFreeHost, block->pointer);
    cuda_leave(cuda, &scope);
    return unlocked;
}

void page_locked_free(cuda_instance *cuda, const gpubuf_block *block)
{
    if (cuda_is_forked(cuda)) {
        return;
    }
    if (is_with_driver(cuda, block) && !unlock_pages(cuda, block)) {
        /* The pages stay mapped: addresses that the driver counts as locked must not be reused. */
        free(block->cookie);
        return;
    }
    if (block->cookie) {
        mapping_destroy(block->cookie);
    }
    cuda->page_locked_bytes -= limited_bytes(block);
}
