/*
 * `gpubuf bench` measures gpubuf beside what a programmer would otherwise use, on this machine.
 *
 *     session ─> experiment ─> row ─┬─> a figure for each contender: gpubuf, then the baselines
 *                                   └─> verdicts: ratios of those figures, against their targets
 *
 * A *session* is one run of the command, and an *experiment* (experiments.h) adds *rows* to it. A
 * *contender* is one way to do a row's work. In each *round* every contender runs once and checks
 * its own result; its *figure* is the median over the rounds.
 */
#ifndef TOOLS_GPUBUF_BENCH_SESSION_H
#define TOOLS_GPUBUF_BENCH_SESSION_H

#include "common/compiler.h"
#include "common/simulated_clock.h"
#include "tools/gpubuf/cli.h"

#include <gpubuf/gpubuf.h>

#define KIB ((size_t)1 << 10U)
#define MIB ((size_t)1 << 20U)

enum {
    MAX_ROUNDS = 7, /* odd, so that the median is a real sample, and three can be disturbed */
    MAX_CONTENDERS = 5
};

typedef enum bench_machine {
    MACHINE_CPU,
    MACHINE_OPENCL,    /* any OpenCL device: the baselines, which are CUDA's, cannot run */
    MACHINE_STANDIN,   /* a driver that runs no kernels: its times say nothing */
    MACHINE_SIMULATED, /* that driver with its clock on, which gives every time */
    MACHINE_GPU
} bench_machine;

/* One contender's result: the median of the rounds, and their lowest and highest. */
typedef struct bench_figure {
    const char *name;
    double median, low, high;
} bench_figure;

/* A bound on a number. */
typedef struct bench_verdict {
    const char *measure; /* what `value` is */
    double value;
    double target; /* zero: none applies */
    bool at_most;
} bench_verdict;

typedef struct bench_row {
    const char *id;
    char subject[96];
    const char *unit;
    bench_figure figures[MAX_CONTENDERS]; /* gpubuf's, then the baselines; a NULL name ends them */
    bench_verdict verdicts[2];            /* a NULL measure ends them */
    char not_run[160];                    /* why, or "" */
} bench_row;

/* What the command line asks of the experiment `loops`. */
typedef struct loop_options {
    const char *name, *plot; /* or NULL */
    unsigned percent;        /* that fits; zero for each of the usual four */
    uint64_t seed;
} loop_options;

typedef struct bench_session {
    const cli_arguments *arguments;
    bench_machine machine;
    bool quick;
    size_t rounds;
    loop_options loops;
    const simulated_clock *clock; /* NULL unless the machine is simulated */
    int device;
    char device_name[128];   /* "" on the CPU */
    struct bench_gpu *gpu;   /* NULL without CUDA */
    struct bench_peer *peer; /* NULL without --peer */
    struct named_trace *traces;
    size_t trace_count;
    const char *id; /* of the experiment in progress */
    size_t step, steps;
    bench_row *rows;
    size_t row_count;
} bench_session;

typedef struct bench_contender {
    const char *name;           /* NULL ends a list */
    double (*run)(void *state); /* does the work once, verifies it, and gives its figure */
} bench_contender;

/* Adds a row of the experiment in progress, and shows progress. Valid until the next is added. */
bench_row *bench_add_row(bench_session *session, const char *unit, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void bench_skip(bench_row *row, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Runs the contenders in turn, once to warm up and then for each round, into the row's figures. */
void bench_contest(const bench_session *session, bench_row *row, const bench_contender *contenders,
                   void *state);
/* Sorts the samples. */
bench_figure bench_summarize(const char *name, double *samples, size_t count);

/* The row's median in position `above` over that in position `below`. */
static inline double bench_ratio(const bench_row *row, size_t above, size_t below)
{
    return row->figures[above].median / row->figures[below].median;
}

static inline bench_verdict bench_at_least(double target, const char *measure, double value)
{
    return (bench_verdict){measure, value, target, false};
}

static inline bench_verdict bench_at_most(double target, const char *measure, double value)
{
    return (bench_verdict){measure, value, target, true};
}

/* Real time, unless it has been given a clock. */
double bench_seconds(void);
void bench_use_clock(const simulated_clock *clock);
uint64_t bench_random(uint64_t *state);
size_t bench_cpus(void);

/* A benchmark that fails, or gets wrong results, has no figure to give: these end the command. */
__attribute__((noreturn, format(printf, 1, 2))) void bench_abandon(const char *format, ...);
#define MUST(call) ((call) == GPUBUF_OK ? (void)0 : bench_abandon("%s", gpubuf_last_error()))
void bench_verify(bool right, const char *what);
void *bench_calloc(size_t count, size_t size);
void *bench_grow(void *array, size_t count, size_t size);

/* Opens a runtime with the user's settings, and one more unless that is NULL. */
gpubuf_status bench_open(const bench_session *session, const char *setting, gpubuf_runtime **out);
uint64_t bench_stat(gpubuf_runtime *runtime, const char *name);

#endif
