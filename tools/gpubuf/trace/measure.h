/* Plays a trace several times on a new runtime, and tells what that cost. */
#ifndef TOOLS_GPUBUF_TRACE_MEASURE_H
#define TOOLS_GPUBUF_TRACE_MEASURE_H

#include "tools/gpubuf/backend.h"
#include "tools/gpubuf/trace/input.h"

enum {
    MEASURE_MAX_PASSES = 1000,
    MEASURE_MAX_SETTINGS = 8,
    MEASURE_COLUMNS = 840, /* one for each pixel of the plot's width */
};

/* Memory during the first pass, which is cut into columns of equally many events. */
typedef struct memory_history {
    size_t count;
    struct memory_column {
        size_t end; /* the event after its last */
        uint64_t least_live, most_live;
        uint64_t reserved; /* when the most was live */
    } columns[MEASURE_COLUMNS];
} memory_history;

/* What became of one device's events. */
typedef struct device_measurement {
    uint64_t peak_in_use_bytes, peak_reserved_bytes;
    size_t limit;       /* device_limit in bytes, or SIZE_MAX */
    size_t total_bytes; /* of the device that they were played on */
    gpubuf_status status;
    size_t failed_pass, failed_event; /* from 0 */
    memory_history history;
} device_measurement;

typedef struct measure_request {
    const cli_arguments *arguments;
    const char *const *settings; /* as in cli_open */
    const trace_input *input;
    size_t passes; /* at least 2 */
    bool keeps_history;
    device_measurement *devices; /* NULL, or zeroed room for each of the input's devices */
} measure_request;

typedef struct measurement {
    gpubuf_status status; /* of the failure that comes first in the trace */
    char failure[1024];   /* its cause, with the row */
    bool failed_at_row;   /* and not while starting */
    backend_kind backend;
    uint64_t peak_in_use_bytes;     /* the sum of the devices' peaks */
    uint64_t peak_reserved_bytes;   /* likewise */
    uint64_t highest_reserved_peak; /* the highest of them */
    double cold_ns_per_op;          /* the first pass */
    double ns_per_op;               /* the median of the others */
} measurement;

/*
 * Plays one device's events after another's. If this machine lacks any of the devices, each is
 * played on the default device, in a runtime of its own, so that each has the whole limit.
 */
measurement measure(const measure_request *request);

/* What to say of the timings: "" on CUDA, for which they are meant. */
const char *measure_timing_note(const measurement *self);

/* Reserved over live, each the sum of the devices' peaks. */
double measure_overhead(const measurement *self, const trace_input *input);

#endif
