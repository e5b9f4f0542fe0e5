/* The rows for the option table of a plugin that stages. */
#ifndef PLUGINS_SUPPORT_STAGING_OPTIONS_H
#define PLUGINS_SUPPORT_STAGING_OPTIONS_H

#include <gpubuf/plugin.h>

#define STAGING_SIZE_OPTION                                                                        \
    {                                                                                              \
        .key = "staging_size", .type = GPUBUF_OPTION_BYTES, .default_value = "32MiB",              \
        .help = "The most page-locked memory for staging pageable transfers, taken on first "      \
                "use; it counts toward host_limit and takes at most an eighth of it, and with "    \
                "0 the driver stages them."                                                        \
    }

#define COPY_THREADS_OPTION                                                                        \
    {                                                                                              \
        .key = "copy_threads", .type = GPUBUF_OPTION_COUNT, .default_value = "auto",               \
        .keywords = "auto",                                                                        \
        .help = "Threads that share a large pageable transfer, the caller's included, and never "  \
                "more than the process has CPUs; auto is up to 12."                                \
    }

#endif
