/* The benchmark's rows as workloads whose driver calls the stand-in counts. Each starts warm. */
#ifndef TESTS_BENCH_WORKLOADS_H
#define TESTS_BENCH_WORKLOADS_H

#include <gpubuf/gpubuf.h>

typedef struct driver_cost {
    uint64_t calls; /* all of them, the bracketing of contexts included */
    uint64_t records, waits, copies, prefetches, host_waits;
    uint64_t bytes; /* that crossed the link or were prefetched */
} driver_cost;

enum {
    WORKLOAD_DEPENDENCIES = 100,
    WORKLOAD_RANGES = 1024,
    WORKLOAD_STALE_RANGES = 3,
    WORKLOAD_CHUNKS = 16
};

/* Since the stand-in's counters were reset. */
driver_cost cost_so_far(void);

driver_cost cost_of_dependencies(void); /* WORKLOAD_DEPENDENCIES, between two streams in turn */
driver_cost cost_of_upload(void);       /* 16 MiB */
driver_cost cost_of_download(void);     /* likewise */
driver_cost cost_of_tile(void);         /* an upload of 256 rows of 1 KiB */
driver_cost cost_of_column(void);       /* a download of 1,024 words, 4 KiB apart */
driver_cost cost_of_ranges(void);       /* an upload of WORKLOAD_RANGES uneven ranges */
driver_cost cost_of_pipeline(void);     /* WORKLOAD_CHUNKS, up to the wait for the results */
driver_cost cost_of_unified(void);      /* WORKLOAD_STALE_RANGES of 256 KiB */

enum {
    ROTATING_BUFFERS = 16
};

/* Actions whose operands are current. The i-th updates buffer i, and reads the two after it. */
typedef struct current_action {
    gpubuf_runtime *runtime;
    gpubuf_context *context;
    gpubuf_operand operands[ROTATING_BUFFERS][3];
} current_action;

void current_action_open(current_action *action);
void current_action_repeat(current_action *action, size_t times);
void current_action_close(current_action *action);

#endif
