/* A strategy that drops every wait of one stream for another, to show that tests notice. */
#include <gpubuf/strategy.h>

static gpubuf_status skip_the_wait(void *self, gpubuf_queue queue, gpubuf_event event)
{
    (void)self, (void)queue, (void)event;
    return GPUBUF_OK;
}

const gpubuf_strategy *gpubuf_strategy_entry(void)
{
    static const gpubuf_strategy table = {
        .plugin = {.abi_major = GPUBUF_ABI_MAJOR,
                   .size = sizeof table,
                   .flags = GPUBUF_STRATEGY_RELAYS,
                   .name = "no_waits",
                   .help = "Lets no stream wait for another.",
                   .upstream = "pool"},
        .stream_wait = skip_the_wait,
    };
    return &table;
}
