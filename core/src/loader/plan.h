/* From a configuration to the plugins that it names, loaded and checked but not started. */
#ifndef CORE_LOADER_PLAN_H
#define CORE_LOADER_PLAN_H

#include "config/section.h"
#include "loader/table.h"

#include <stdatomic.h>

/* One plugin in a stack. */
struct layer {
    gpubuf_plugin_kind kind;
    const char *path;
    const char *origin; /* of the setting that named it */
    union table table;
    struct section section;

    /* Set when it starts. */
    gpubuf_runtime *runtime;
    gpubuf_services services;
    void *self;
    struct flat_stack flat; /* itself, over all that is below it */
};

/* From the top down. */
struct chain {
    struct layer *layers[GPUBUF_MAX_LAYERS];
    size_t count;
    atomic_size_t started; /* how many, from the bottom */
};

struct plan {
    struct entries entries;
    struct section core;
    struct chain strategies;
    struct chain flows;
    const char *fallback_reason;     /* NULL unless the fallback is in use */
    gpubuf_runtime_info description; /* set once the runtime has started */
};

/* The plan's sections in turn, from 0: the core's, the strategies', the flows', then NULL. */
const struct section *plan_section(const struct plan *plan, size_t index);

static inline struct layer *chain_from_bottom(const struct chain *chain, size_t position)
{
    return chain->layers[chain->count - 1 - position];
}

/* Takes gpubuf_open's arguments. */
gpubuf_status plan_make(const char *path, const char *const *overrides, struct plan **out);

/* Replaces the bottom strategy, whose failure is the last error, if the settings allow that. */
gpubuf_status plan_fall_back(struct plan *plan);

/* Logs what the plan ignores. `runtime` may be NULL. */
void plan_warn(const struct plan *plan, const gpubuf_runtime *runtime);

/* Takes NULL. */
void plan_free(struct plan *plan);

#endif
