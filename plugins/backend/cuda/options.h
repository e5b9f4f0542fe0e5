/* The keys that both CUDA strategies have. Needs no CUDA header. */
#ifndef CUDA_OPTIONS_H
#define CUDA_OPTIONS_H

#include <gpubuf/plugin.h>

#define CUDA_STAGING_OPTION                                                                        \
    {                                                                                              \
        .key = "staging_size", .type = GPUBUF_OPTION_BYTES, .default_value = "32MiB",              \
        .help = "The most page-locked memory for staging pageable transfers, taken on first "      \
                "use; it counts toward host_limit and takes at most an eighth of it, and with "    \
                "0 the driver stages them."                                                        \
    }

#define CUDA_THREADS_OPTION                                                                        \
    {                                                                                              \
        .key = "copy_threads", .type = GPUBUF_OPTION_COUNT, .default_value = "auto",               \
        .keywords = "auto",                                                                        \
        .help = "Threads that share a large pageable transfer, the caller's included, and never "  \
                "more than the process has CPUs; auto is up to 12."                                \
    }

#define CUDA_BATCH_OPTION                                                                          \
    {                                                                                              \
        .key = "batch_copies", .type = GPUBUF_OPTION_BOOL, .default_value = "true",                \
        .help = "Queue many small copies with one cuMemcpyBatchAsync; turn it off if your driver " \
                "hangs in that call."                                                              \
    }

#endif
