/* Starting and stopping the layers of one stack. */
#ifndef CORE_SRC_LOADER_STACK_H
#define CORE_SRC_LOADER_STACK_H

#include "core/src/loader/setup.h"

/* Starts the lowest layer that has not started, over `below`, with a copy of `services`. */
gpubuf_status chain_start_next(struct chain *chain, const gpubuf_services *services,
                               const struct flat_stack *below);

/* An error unless a started layer has, or inherits, every operation that a whole stack needs. */
gpubuf_status layer_check_complete(const struct layer *layer, bool has_device);

/* Asks a started strategy about itself, and checks that it is complete for what it answers. */
gpubuf_status layer_describe(const struct layer *layer, gpubuf_strategy_info *info);

/* Ends those that have started, from the top down. */
void chain_stop(struct chain *chain);

/* Every layer's counters of one place. */
void chain_stats(const struct chain *chain, int place, gpubuf_stat_visitor *visit, void *user);

#endif
