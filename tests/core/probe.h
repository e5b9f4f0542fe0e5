/* What the IPC test hands to the probe. */
#ifndef TESTS_CORE_PROBE_H
#define TESTS_CORE_PROBE_H

#include <stddef.h>
#include <stdint.h>

/* A CUipcMemHandle. */
typedef struct {
    char opaque[64];
} ipc_handle;

typedef struct {
    ipc_handle handle;
    size_t offset; /* bytes */
    size_t words;
    uint32_t value;
} shared_block;

#endif
