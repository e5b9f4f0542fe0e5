/* The unified strategy of a build without CUDA: it only says so. */
#include "plugins/backend/cuda/absent.h"
#include "plugins/strategy/unified/head.h"

const gpubuf_strategy *gpubuf_strategy_entry(void)
{
    static const gpubuf_strategy table = {.plugin = {UNIFIED_HEAD, .init = cuda_absent_init}};
    return &table;
}
