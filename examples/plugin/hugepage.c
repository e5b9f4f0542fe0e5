/* A strategy that puts large blocks in transparent huge pages, for fewer TLB misses. */
#define _DEFAULT_SOURCE 1 /* NOLINT: the C library's switch for madvise */
#include <gpubuf/strategy.h>
#include <stdlib.h>
#include <sys/mman.h>

static const size_t huge_page = (size_t)2 << 20;

static gpubuf_status hugepage_alloc(void *self, const gpubuf_request *request, gpubuf_block *out,
                                    gpubuf_fence_set *pending)
{
    const gpubuf_services *services = self; /* as there is no `init` */
    gpubuf_strategy_info upstream = {.size = sizeof upstream};
    if (request->bytes < services->option(services, "threshold")->number ||
        GPUBUF_STRATEGY_CALL(services->strategy, describe, &upstream) != GPUBUF_OK ||
        upstream.kind != GPUBUF_MEMORY_HOST) {
        return GPUBUF_STRATEGY_CALL(services->strategy, alloc, request, out, pending);
    }
    void *pointer = NULL;
    if (request->bytes > PTRDIFF_MAX || posix_memalign(&pointer, huge_page, request->bytes) != 0) {
        return services->fail(GPUBUF_ERROR_OUT_OF_MEMORY, "no room for %zu bytes", request->bytes);
    }
    (void)madvise(pointer, request->bytes, MADV_HUGEPAGE); /* a hint: small pages work too */
    *out =
        (gpubuf_block){pointer, request->bytes, .cookie = self, .place = request->place,
                       .access = GPUBUF_BLOCK_HOST | GPUBUF_BLOCK_DEVICE | GPUBUF_BLOCK_PAGEABLE};
    return GPUBUF_OK;
}

static void hugepage_free(void *self, const gpubuf_block *block, uint32_t lane,
                          const gpubuf_fence *fences, size_t count)
{
    const gpubuf_services *services = self;
    if (block->cookie == self) {
        free(block->pointer);
    } else {
        GPUBUF_STRATEGY_CALL(services->strategy, free, block, lane, fences, count);
    }
}

const gpubuf_strategy *gpubuf_strategy_entry(void)
{
    static const gpubuf_option options[] = {
        {"threshold", GPUBUF_OPTION_BYTES, "2MiB", .help = "The least block to get huge pages."},
        {0},
    };
    static const gpubuf_strategy table = {
        .plugin = {GPUBUF_ABI_MAJOR, sizeof table, .name = "hugepage", .upstream = "host",
                   .help = "Ordinary memory in transparent huge pages.", .options = options},
        .alloc = hugepage_alloc,
        .free = hugepage_free,
    };
    return &table;
}
