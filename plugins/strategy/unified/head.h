/* The name and keys of the unified strategy, which are the same with and without CUDA. */
#ifndef PLUGINS_STRATEGY_UNIFIED_HEAD_H
#define PLUGINS_STRATEGY_UNIFIED_HEAD_H

#include "plugins/backend/cuda/options.h"

#include <gpubuf/strategy.h>

static const gpubuf_option unified_options[] = {
    {.key = "oversubscribe",
     .type = GPUBUF_OPTION_BOOL,
     .default_value = "false",
     .help = "Allow more managed memory than the GPU has free, which the driver then pages."},
    CUDA_OPTIONS,
    {.key = NULL},
};

#define UNIFIED_HEAD                                                                               \
    .abi_major = GPUBUF_ABI_MAJOR, .size = sizeof(gpubuf_strategy), .name = "unified",             \
    .help = "Managed memory, whose declared pages are prefetched.", .options = unified_options

#endif
