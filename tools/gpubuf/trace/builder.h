/* Builds a trace's events from its rows, pairing each free with its allocation by the pointer. */
#ifndef TOOLS_GPUBUF_TRACE_BUILDER_H
#define TOOLS_GPUBUF_TRACE_BUILDER_H

#include "tools/gpubuf/trace/error.h"

#define ROW_NO_DEVICE (-1)

/* What one row says. */
typedef struct trace_row {
    uint32_t number;
    uint64_t pointer, stream;
    int device;     /* or ROW_NO_DEVICE */
    uint64_t bytes; /* of an allocation */
} trace_row;

/* Set `error`, and zero the rest. */
typedef struct trace_builder {
    trace_error *error;
    trace result;
    size_t capacity; /* of the result's events, and of `idle_slots` */
    uint32_t *idle_slots;
    size_t idle_count;
    uint64_t live_bytes;
    void
        *live_blocks; /* a tsearch tree: from a pointer and device to the event that allocated it */
    void *streams;    /* likewise, from a stream to its number */
} trace_builder;

typedef struct handle_node handle_node;

/* The live block that the row names, or NULL. */
handle_node *builder_find_block(const trace_builder *self, const trace_row *row);

bool builder_allocate(trace_builder *self, const trace_row *row);
bool builder_free(trace_builder *self, const trace_row *row, handle_node *block);

/* Ends the builder. The caller frees the trace, even after a failure. */
trace builder_finish(trace_builder *self);

#endif
