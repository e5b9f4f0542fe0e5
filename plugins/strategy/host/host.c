/*
 * The `host` strategy: ordinary memory, which the CPU uses both as the host and as the device.
 * Nothing is copied and there are no streams. It imitates CUDA's virtual memory with mmap, so that
 * the pool and `gpubuf replay` behave as they do on a GPU. It has no state: `self` is the services.
 */
#include "common/compiler.h"
#include "common/size_text.h"

#include <gpubuf/strategy.h>

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    /* From this size on a block is a mapping of its own, and costs only the pages touched. */
    LARGE_BLOCK_BYTES = 256 << 10,
    /* That of CUDA's virtual memory, so that a pool has the same footprint here as on a GPU. */
    GRANULARITY = 2 << 20,
};

static gpubuf_status refuse(const gpubuf_services *services, const char *verb, size_t bytes)
{
    return services->fail(GPUBUF_ERROR_OUT_OF_MEMORY, "the system would not %s %s of memory", verb,
                          size_text(bytes).text);
}

static gpubuf_block block_at(void *pointer, size_t bytes, int place)
{
    return (gpubuf_block){
        .pointer = pointer,
        .bytes = bytes,
        .place = place,
        .access = GPUBUF_BLOCK_HOST | GPUBUF_BLOCK_DEVICE | GPUBUF_BLOCK_PAGEABLE,
    };
}

/* Pages that take no memory, and no swap space, until they are touched. NULL if refused. */
static void *map_untouched(size_t bytes, int protection)
{
    void *pointer =
        mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return pointer == MAP_FAILED ? NULL : pointer;
}

static gpubuf_status host_alloc(void *self, const gpubuf_request *request, gpubuf_block *out,
                                gpubuf_fence_set *pending)
{
    (void)pending;
    void *pointer = NULL;
    if (request->bytes >= LARGE_BLOCK_BYTES) {
        pointer = map_untouched(request->bytes, PROT_READ | PROT_WRITE);
    } else if (posix_memalign(&pointer, GPUBUF_ALIGNMENT, max_size(request->bytes, 1)) != 0) {
        pointer = NULL;
    }
    if (!pointer) {
        return refuse(self, "give", request->bytes);
    }
    *out = block_at(pointer, request->bytes, request->place);
    return GPUBUF_OK;
}

static void host_free(void *self, const gpubuf_block *block, uint32_t lane,
                      const gpubuf_fence *fences, size_t count)
{
    (void)self, (void)lane, (void)fences, (void)count;
    if (block->bytes >= LARGE_BLOCK_BYTES) {
        munmap(block->pointer, block->bytes);
    } else {
        free(block->pointer);
    }
}

static gpubuf_status host_describe(void *self, gpubuf_strategy_info *info)
{
    (void)self;
    info->kind = GPUBUF_MEMORY_HOST;
    info->device_count = 1;
    return GPUBUF_OK;
}

static size_t bytes_of_pages(int which)
{
    const long pages = sysconf(which);
    return pages > 0 ? (size_t)pages * (size_t)sysconf(_SC_PAGESIZE) : 0;
}

static gpubuf_status host_describe_place(void *self, int place, gpubuf_place_info *info)
{
    (void)self;
    (void)snprintf(info->name, sizeof info->name, "%s", place == GPUBUF_HOST ? "host" : "CPU");
    info->total_bytes = bytes_of_pages(_SC_PHYS_PAGES);
    info->free_bytes = bytes_of_pages(_SC_AVPHYS_PAGES);
    info->granularity = GRANULARITY;
    return GPUBUF_OK;
}

static gpubuf_status host_reserve(void *self, int place, size_t bytes, gpubuf_block *out)
{
    /* mmap aligns only to a page: take more, and cut off both ends. */
    char *const wide =
        bytes <= SIZE_MAX - GRANULARITY ? map_untouched(bytes + GRANULARITY, PROT_NONE) : NULL;
    if (!wide) {
        return refuse(self, "reserve addresses for", bytes);
    }
    const size_t before = -(uintptr_t)wide % GRANULARITY;
    if (before) {
        munmap(wide, before);
    }
    munmap(wide + before + bytes, GRANULARITY - before);
    *out = block_at(wide + before, bytes, place);
    return GPUBUF_OK;
}

static void host_unreserve(void *self, const gpubuf_block *reservation)
{
    (void)self;
    munmap(reservation->pointer, reservation->bytes);
}

static gpubuf_status host_map(void *self, int place, void *address, size_t bytes,
                              size_t chunk_bytes)
{
    (void)place, (void)chunk_bytes;
    return mprotect(address, bytes, PROT_READ | PROT_WRITE) == 0 ? GPUBUF_OK
                                                                 : refuse(self, "map", bytes);
}

static void host_unmap(void *self, int place, void *address, size_t bytes)
{
    (void)self, (void)place;
    /* The first call frees the pages. The second only makes a stray access fault. */
    madvise(address, bytes, MADV_DONTNEED);
    mprotect(address, bytes, PROT_NONE);
}

const gpubuf_strategy *gpubuf_strategy_entry(void)
{
    static const gpubuf_strategy table = {
        .plugin =
            {
                .abi_major = GPUBUF_ABI_MAJOR,
                .size = sizeof table,
                .name = "host",
                .help = "Ordinary memory and no GPU: the CPU is the device, and nothing is copied.",
            },
        .alloc = host_alloc,
        .free = host_free,
        .describe = host_describe,
        .describe_place = host_describe_place,
        .reserve = host_reserve,
        .unreserve = host_unreserve,
        .map = host_map,
        .unmap = host_unmap,
    };
    return &table;
}
