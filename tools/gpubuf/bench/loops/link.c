/* Measures the link for each kind of host memory. */
#include "tools/gpubuf/bench/loops/link.h"

#include "tools/gpubuf/bench/fixture.h"
#include "tools/gpubuf/bench/gpu.h"
#include "tools/gpubuf/bench/loops/host_memory.h"

#include <math.h>
#include <sys/mman.h>

enum {
    TRIES = 3 /* the best counts, since the first pays for allocations */
};

typedef struct two_way_test {
    const bench_gpu *gpu;
    CUstream up, down;
    uint32_t *host, *device; /* twice `words`: the first half goes up, and the second down */
    size_t words;
} two_way_test;

static double driver_rate(const two_way_test *test, bool up, bool down)
{
    const size_t words = test->words;
    double best = INFINITY;
    for (int i = 0; i < TRIES; i++) {
        const double start = bench_seconds();
        if (up) {
            gpu_copy(test->gpu, test->up, test->device, test->host, words);
        }
        if (down) {
            gpu_copy(test->gpu, test->down, test->host + words, test->device + words, words);
        }
        GPU_CALL(test->gpu, StreamSynchronize, test->up);
        GPU_CALL(test->gpu, StreamSynchronize, test->down);
        best = fmin(best, bench_seconds() - start);
    }
    return (up + down) * (double)(words * sizeof(uint32_t)) / best;
}

static link_rates measure_page_locked(const bench_gpu *gpu, size_t words)
{
    const two_way_test test = {gpu,
                               gpu_stream(gpu),
                               gpu_stream(gpu),
                               gpu_alloc_locked(gpu, 2 * words),
                               gpu_alloc(gpu, 2 * words),
                               words};
    const link_rates rates = {driver_rate(&test, true, false), driver_rate(&test, false, true),
                              driver_rate(&test, true, true)};
    gpu_free(gpu, test.device);
    GPU_CALL(gpu, MemFreeHost, test.host);
    GPU_CALL(gpu, StreamDestroy, test.down);
    GPU_CALL(gpu, StreamDestroy, test.up);
    return rates;
}

/* The time for an action to get the buffer, which it then counts as changed. */
static double time_to_take(gpubuf_context *context, gpubuf_buffer *buffer)
{
    const double start = bench_seconds();
    gpubuf_operand operand = gpubuf_updates(buffer);
    gpubuf_action *action = NULL;
    fixture_prepare(context, &operand, &action);
    MUST(gpubuf_register_action(action));
    MUST(gpubuf_wait_till_finished(buffer));
    return bench_seconds() - start;
}

/* The two directions share the threads that copy, so they are taken to gain nothing together. */
static link_rates measure_staged(const bench_session *session, loop_memory memory, size_t bytes)
{
    char *const pages = host_memory_map(memory, bytes);
    bench_fixture fixture;
    gpubuf_buffer *buffer = NULL;
    MUST(fixture_open(&fixture, session, NULL));
    MUST(gpubuf_buffer_wrap_host(fixture.runtime, pages, bytes, 1, &buffer));
    link_rates rates = {0};
    for (int i = 0; i < TRIES; i++) {
        rates.up = fmax(rates.up, (double)bytes / time_to_take(fixture.device, buffer));
        rates.down = fmax(rates.down, (double)bytes / time_to_take(fixture.host, buffer));
    }
    rates.both = fmax(rates.up, rates.down);
    MUST(gpubuf_buffer_release(buffer));
    fixture_close(&fixture);
    munmap(pages, bytes);
    return rates;
}

link_rates link_measure(const bench_session *session, loop_memory memory, size_t bytes)
{
    return memory == LOOP_PAGE_LOCKED ? measure_page_locked(session->gpu, bytes / sizeof(uint32_t))
                                      : measure_staged(session, memory, bytes);
}

double link_seconds(link_rates rates, loop_traffic traffic)
{
    return fmax(fmax(traffic.up / rates.up, traffic.down / rates.down),
                (traffic.up + traffic.down) / rates.both);
}
