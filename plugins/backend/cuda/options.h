/* The keys that both CUDA strategies have. Needs no CUDA header. */
#ifndef PLUGINS_BACKEND_CUDA_OPTIONS_H
#define PLUGINS_BACKEND_CUDA_OPTIONS_H

#include "plugins/support/staging/options.h"

#define CUDA_BATCH_OPTION                                                                          \
    {                                                                                              \
        .key = "batch_copies", .type = GPUBUF_OPTION_BOOL, .default_value = "true",                \
        .help = "Queue many small copies with one cuMemcpyBatchAsync; turn it off if your driver " \
                "hangs in that call."                                                              \
    }

#define CUDA_OPTIONS STAGING_SIZE_OPTION, COPY_THREADS_OPTION, CUDA_BATCH_OPTION

#endif
