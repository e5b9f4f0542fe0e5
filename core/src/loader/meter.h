/* The meter: a layer of the strategy stack that counts and limits memory beneath any cache. */
#ifndef CORE_LOADER_METER_H
#define CORE_LOADER_METER_H

#include "loader/table.h"

struct meter;

/*
 * Sets the runtime's `meter` over `below`, and `*out` to the stack that includes it.
 * `keeps_fences` says whether the plugin that defines `free` honours them.
 */
gpubuf_status meter_open(gpubuf_runtime *runtime, const struct flat_stack *below,
                         const gpubuf_strategy_info *info, bool keeps_fences,
                         const struct flat_stack **out);

/*
 * Comes after order_drain, and takes NULL. Frees the withheld blocks; or, if work may still run,
 * ignores every free from now on.
 */
void meter_close(struct meter *meter, bool work_is_over);

/* SIZE_MAX if there is none. */
size_t meter_limit(struct meter *meter, int place);

void meter_stats(struct meter *meter, int place, gpubuf_stat_visitor *visit, void *user);

#endif
