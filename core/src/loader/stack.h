/* Starting and stopping a runtime's two stacks of plugins. */
#ifndef CORE_LOADER_STACK_H
#define CORE_LOADER_STACK_H

#include "loader/plan.h"

/* Sets the runtime's `strategy`, `info` and `meter`, falling back if it must. */
gpubuf_status strategies_start(gpubuf_runtime *runtime);

/* Sets the runtime's `flow` and `keeps_released_handles`. */
gpubuf_status flows_start(gpubuf_runtime *runtime);

/* Ends those that have started, from the top down. */
void chain_stop(struct chain *chain);

/* Every plugin's counters of one place. */
void stacks_stats(const gpubuf_runtime *runtime, int place, gpubuf_stat_visitor *visit, void *user);

#endif
