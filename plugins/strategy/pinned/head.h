/* The name and keys of the pinned strategy, which are the same with and without CUDA. */
#ifndef PLUGINS_STRATEGY_PINNED_HEAD_H
#define PLUGINS_STRATEGY_PINNED_HEAD_H

#include "plugins/backend/cuda/options.h"

#include <gpubuf/strategy.h>

static const gpubuf_option pinned_options[] = {
    {.key = "zero_copy",
     .type = GPUBUF_OPTION_BOOL,
     .default_value = "false",
     .help = "Let kernels use the page-locked host bytes directly, with no device copy."},
    CUDA_OPTIONS,
    {.key = NULL},
};

#define PINNED_HEAD                                                                                \
    .abi_major = GPUBUF_ABI_MAJOR, .size = sizeof(gpubuf_strategy), .name = "pinned",              \
    .help = "Page-locked host memory, mirrored in plain device memory.", .options = pinned_options

#endif
