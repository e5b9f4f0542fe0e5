/*
 * Finding, checking and stacking plugins.
 *
 * A *setup* is a configuration with the plugins that it names, in two *chains*: strategies and
 * flows. Each plugin in a chain is a *layer*, and stacks on the next, its *upstream*.
 *
 *   strategies:  trace -> pool -> pinned          flows:  check -> async
 *
 * A layer's *table* has only the operations that it defines. Its *flat stack* has every operation,
 * each with the instance that defines it, so a call costs the same through any number of layers.
 *
 *   find.c    a name to a file, and a file to a table      setup.c    settings to chains
 *   table.c   checking tables, and flattening them         stack.c    starting and stopping layers
 *   listing.c the public calls that list settings and installed plugins
 */
#ifndef CORE_SRC_LOADER_SETUP_H
#define CORE_SRC_LOADER_SETUP_H

#include "core/src/config/section.h"
#include "core/src/loader/table.h"

#include <stdatomic.h>

/* One plugin in a stack. */
struct layer {
    gpubuf_plugin_kind kind;
    const char *path;
    const char *origin; /* of the setting that named it */
    union table table;
    struct section section;

    /* Set when it starts. */
    gpubuf_services services;
    void *self;
    struct flat_stack flat; /* itself, over all that is below it */
};

/* From the top down. */
struct chain {
    struct layer *layers[GPUBUF_MAX_LAYERS];
    size_t count;
    atomic_size_t started;   /* how many, from the bottom */
    atomic_size_t observing; /* threads that are handing a note to a layer */
};

struct setup {
    struct config config;
    struct section core;
    struct chain strategies;
    struct chain flows;
    const char *fallback_reason;     /* NULL unless the fallback is in use */
    gpubuf_runtime_info description; /* set once the runtime has started */
};

/* The setup's sections in turn, from 0: the core's, the strategies', the flows', then NULL. */
const struct section *setup_section(const struct setup *setup, size_t index);

static inline struct layer *chain_from_bottom(const struct chain *chain, size_t position)
{
    return chain->layers[chain->count - 1 - position];
}

/* Takes gpubuf_open's arguments. */
gpubuf_status setup_make(const char *path, const char *const *overrides, struct setup **out);

/* Replaces the bottom strategy, whose failure is the last error, if the settings allow that. */
gpubuf_status setup_fall_back(struct setup *setup);

/* Logs what the setup ignores. */
void setup_warn(const struct setup *setup, gpubuf_log_level threshold);

/* Takes NULL. */
void setup_free(struct setup *setup);

#endif
