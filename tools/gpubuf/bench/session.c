/* Interleaves contenders, summarizes their rounds, and keeps the rows. */
#include "tools/gpubuf/bench/session.h"

#include "tools/gpubuf/progress.h"

#include <assert.h>
#include <sched.h>
#include <stdarg.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

void bench_abandon(const char *format, ...)
{
    char cause[1024];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(cause, sizeof(cause), format, values);
    va_end(values);
    _exit(cli_fail("bench: %s", cause));
}

void bench_verify(bool right, const char *what)
{
    if (!right) {
        bench_abandon("wrong result: %s", what);
    }
}

void *bench_calloc(size_t count, size_t size)
{
    void *memory = calloc(max_size(count, 1), size);
    if (!memory) {
        bench_abandon("out of host memory; try --quick");
    }
    return memory;
}

void *bench_grow(void *array, size_t count, size_t size)
{
    void *grown = reallocarray(array, count, size);
    if (!grown) {
        bench_abandon("out of host memory");
    }
    return grown;
}

gpubuf_status bench_open(const bench_session *session, const char *setting, gpubuf_runtime **out)
{
    return cli_open(session->arguments, (const char *const[]){setting, NULL}, out);
}

uint64_t bench_stat(gpubuf_runtime *runtime, const char *name)
{
    uint64_t value = 0;
    MUST(gpubuf_stat(runtime, name, &value));
    return value;
}

static const simulated_clock *simulated;

void bench_use_clock(const simulated_clock *clock)
{
    simulated = clock;
}

double bench_seconds(void)
{
    if (simulated) {
        return simulated->seconds();
    }
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Knuth's linear congruential generator: a few cycles, and the same sequence everywhere. */
uint64_t bench_random(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return *state >> 32U;
}

size_t bench_cpus(void)
{
    cpu_set_t cpus;
    return sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ? (size_t)CPU_COUNT(&cpus) : 1;
}

bench_row *bench_add_row(bench_session *session, const char *unit, const char *format, ...)
{
    session->rows = bench_grow(session->rows, session->row_count + 1, sizeof *session->rows);
    bench_row *row = &session->rows[session->row_count++];
    *row = (bench_row){.id = session->id, .unit = unit};
    va_list values;
    va_start(values, format);
    (void)vsnprintf(row->subject, sizeof(row->subject), format, values);
    va_end(values);
    progress_show(session->step, session->steps, row->subject);
    return row;
}

void bench_skip(bench_row *row, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    (void)vsnprintf(row->not_run, sizeof(row->not_run), format, values);
    va_end(values);
}

static int compare_samples(const void *left, const void *right)
{
    const double a = *(const double *)left;
    const double b = *(const double *)right;
    return (a > b) - (a < b);
}

bench_figure bench_summarize(const char *name, double *samples, size_t count)
{
    assert(count > 0);
    qsort(samples, count, sizeof(*samples), compare_samples);
    const double median = (samples[(count - 1) / 2] + samples[count / 2]) / 2;
    return (bench_figure){name, median, samples[0], samples[count - 1]};
}

void bench_contest(const bench_session *session, bench_row *row, const bench_contender *contenders,
                   void *state)
{
    double samples[MAX_CONTENDERS][1 + MAX_ROUNDS];
    size_t count = 0;
    while (contenders[count].name) {
        count++;
    }
    assert(count <= MAX_CONTENDERS && session->rounds <= MAX_ROUNDS);
    for (size_t round = 0; round <= session->rounds; round++) {
        /* Each round starts with another contender, so that none always follows the same one. */
        for (size_t turn = 0; turn < count; turn++) {
            const size_t who = (round + turn) % count;
            samples[who][round] = contenders[who].run(state);
        }
    }
    for (size_t who = 0; who < count; who++) {
        row->figures[who] =
            bench_summarize(contenders[who].name, samples[who] + 1, session->rounds);
    }
}
