/* The name and keys of the opencl strategy, which are the same with and without the headers. */
#ifndef PLUGINS_STRATEGY_OPENCL_HEAD_H
#define PLUGINS_STRATEGY_OPENCL_HEAD_H

#include "plugins/backend/opencl/detect.h"

#include <gpubuf/strategy.h>

static const gpubuf_option opencl_options[] = {
    {.key = "platform",
     .type = GPUBUF_OPTION_TEXT,
     .default_value = "auto",
     .keywords = "auto",
     .help = "The OpenCL platform: its number in `clinfo -l`, or part of its name."},
    {.key = "device",
     .type = GPUBUF_OPTION_TEXT,
     .default_value = "auto",
     .keywords = "auto|gpu|cpu",
     .help = "The OpenCL device: gpu, cpu, its number in its platform, or part of its name; auto "
             "prefers a GPU."},
    {.key = NULL},
};

#define OPENCL_HEAD                                                                                \
    .abi_major = GPUBUF_ABI_MAJOR, .size = sizeof(gpubuf_strategy), .name = OPENCL_STRATEGY_NAME,  \
    .help = "Host memory, mirrored in the shared virtual memory of an OpenCL device.",             \
    .options = opencl_options

#endif
