/* Plays a trace several times on a new runtime, and tells what that cost. */
#ifndef TOOLS_TRACE_MEASURE_H
#define TOOLS_TRACE_MEASURE_H

#include "tools/gpubuf/backend.h"
#include "tools/gpubuf/cli.h"
#include "tools/gpubuf/trace/trace.h"

enum {
    MEASURE_MAX_PASSES = 1000,
    MEASURE_COLUMNS = 840,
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

typedef struct measurement {
    gpubuf_status status; /* of the first call that failed */
    char failure[1024];   /* its cause, with the row */
    bool failed_at_row;   /* and not while starting */
    backend_kind backend;
    uint64_t peak_reserved_bytes;
    double cold_ns_per_op; /* the first pass */
    double ns_per_op;      /* the median of the others */
} measurement;

/* Reads the trace that is the command's operand, or says why not. */
bool measure_read_trace(const cli_arguments *arguments, trace *out);

/* `settings` is as in cli_open; `passes` is at least 2; `history` may be NULL. */
measurement measure(const cli_arguments *arguments, const char *const *settings,
                    const trace *played, size_t passes, memory_history *history);

/* How the operand is named in messages. */
const char *measure_trace_name(const cli_arguments *arguments);

/* What to say of the timings: "" on CUDA, for which they are meant. */
static inline const char *measure_timing_note(const measurement *self)
{
    static const char *const notes[] = {[BACKEND_NONE] = "in host memory with no GPU",
                                        [BACKEND_CUDA] = "",
                                        [BACKEND_OPENCL] = "on OpenCL"};
    return notes[self->backend];
}

static inline double measure_overhead(const measurement *self, const trace *played)
{
    return played->peak_live_bytes
               ? (double)self->peak_reserved_bytes / (double)played->peak_live_bytes
               : 1;
}

#endif
