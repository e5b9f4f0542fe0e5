/* The trace that a command was given, divided among its devices. */
#ifndef TOOLS_GPUBUF_TRACE_INPUT_H
#define TOOLS_GPUBUF_TRACE_INPUT_H

#include "tools/gpubuf/cli.h"
#include "tools/gpubuf/trace/trace.h"

/* Devices share neither memory nor a limit, so each one's events are a trace of their own. */
typedef struct device_trace {
    int device; /* its number, or GPUBUF_DEFAULT_DEVICE */
    trace trace;
} device_trace;

typedef struct trace_input {
    const char *name;      /* for messages */
    trace totals;          /* the figures of the whole file, without its events */
    size_t device_count;   /* at least 1 */
    device_trace *devices; /* by rising number */
} trace_input;

/* Prints any warning, and the cause of a failure, after which there is nothing to free. */
bool input_read(const cli_arguments *arguments, const char *path, trace_input *out);
void input_free(trace_input *self);

/* The highest of the devices' peaks of live bytes: what device_limit must hold. */
uint64_t input_highest_peak(const trace_input *self);

#endif
