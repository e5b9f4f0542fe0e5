/* A strategy with the table of release 0.1.0, which counts the bytes that it has handed out. */
#include <gpubuf/strategy.h>
#include <stdatomic.h>

static atomic_size_t bytes_out;

static gpubuf_status alloc(void *self, const gpubuf_request *request, gpubuf_block *out,
                           gpubuf_fence_set *pending)
{
    const gpubuf_services *services = self;
    const gpubuf_status status =
        GPUBUF_STRATEGY_CALL(services->strategy, alloc, request, out, pending);
    bytes_out += status == GPUBUF_OK ? out->bytes : 0;
    return status;
}

static void give_back(void *self, const gpubuf_block *block, uint32_t lane,
                      const gpubuf_fence *fences, size_t count)
{
    const gpubuf_services *services = self;
    bytes_out -= block->bytes;
    GPUBUF_STRATEGY_CALL(services->strategy, free, block, lane, fences, count);
}

static void stats(void *self, int place, gpubuf_stat_visitor *visit, void *user)
{
    (void)self;
    if (place == GPUBUF_HOST) {
        visit(user, "old_bytes_out", bytes_out);
    }
}

const gpubuf_strategy *gpubuf_strategy_entry(void)
{
    static const gpubuf_strategy table = {
        .plugin = {GPUBUF_ABI_MAJOR, offsetof(gpubuf_strategy, start_page_locking),
                   GPUBUF_STRATEGY_RELAYS, .name = "old", .help = "For tests.", .upstream = "pool",
                   .stats = stats},
        .alloc = alloc,
        .free = give_back,
    };
    return &table;
}
