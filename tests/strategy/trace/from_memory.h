/* Reads a trace that a test holds in memory. */
#ifndef TESTS_STRATEGY_TRACE_FROM_MEMORY_H
#define TESTS_STRATEGY_TRACE_FROM_MEMORY_H

#include "tools/gpubuf/trace/trace.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static inline bool trace_from_memory(const void *data, size_t size, trace *out, trace_error *error)
{
    const int file = memfd_create("trace", MFD_CLOEXEC);
    if (file < 0 || pwrite(file, data, size, 0) != (ssize_t)size) {
        abort();
    }
    return trace_read_descriptor(file, out, error);
}

#endif
