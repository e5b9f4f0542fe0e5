/* The unified strategy's `prefetch`, whose `self` is a cuda_instance. */
#ifndef PLUGINS_STRATEGY_UNIFIED_PREFETCH_H
#define PLUGINS_STRATEGY_UNIFIED_PREFETCH_H

#include <gpubuf/strategy.h>

gpubuf_status unified_prefetch(void *self, gpubuf_queue queue, int place, const gpubuf_move *moves,
                               size_t count);

#endif
