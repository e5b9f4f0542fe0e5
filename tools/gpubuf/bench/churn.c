/* Threads with a context each that free and allocate blocks of 256 B to 1 MiB at random. */
#include "tools/gpubuf/bench/experiments.h"
#include "tools/gpubuf/bench/overlap.h"

#include <pthread.h>
#include <stdlib.h>

enum {
    MAX_THREADS = 8,
    LIVE_BLOCKS = 64,
    SMALLEST = 256,
    DOUBLINGS = 12
};

typedef struct churn churn;

typedef struct churn_thread {
    _Alignas(2 * CACHE_LINE) churn *test;
    pthread_t thread;
    gpubuf_context *context;
    uint64_t seed;
    double start, end;
    live_block *blocks; /* LIVE_BLOCKS of the test's */
} churn_thread;

struct churn {
    churn_thread workers[MAX_THREADS];
    live_block blocks[MAX_THREADS * LIVE_BLOCKS];
    size_t threads, replacements;
    pthread_barrier_t ready;
};

static void *replace_blocks(void *argument)
{
    churn_thread *own = argument;
    const size_t replacements = own->test->replacements;
    pthread_barrier_wait(&own->test->ready);
    own->start = bench_seconds();
    for (size_t i = 0; i < replacements; i++) {
        live_block *block = &own->blocks[bench_random(&own->seed) % LIVE_BLOCKS];
        const size_t least = (size_t)SMALLEST << bench_random(&own->seed) % DOUBLINGS;
        block->bytes = least + (bench_random(&own->seed) & (least - 1));
        MUST(gpubuf_free(own->context, block->pointer));
        MUST(gpubuf_malloc(own->context, block->bytes, &block->pointer));
    }
    own->end = bench_seconds();
    return NULL;
}

/* Millions of operations a second, from the first thread's start to the last one's end. */
static double run_threads(churn *test, size_t threads)
{
    pthread_barrier_init(&test->ready, NULL, (unsigned)threads);
    for (churn_thread *each = test->workers; each < test->workers + threads; each++) {
        if (pthread_create(&each->thread, NULL, replace_blocks, each) != 0) {
            bench_abandon("cannot start a thread");
        }
    }
    double start = 0;
    double end = 0;
    for (churn_thread *each = test->workers; each < test->workers + threads; each++) {
        pthread_join(each->thread, NULL);
        start = each == test->workers || each->start < start ? each->start : start;
        end = each->end > end ? each->end : end;
    }
    pthread_barrier_destroy(&test->ready);
    verify_no_overlap(test->blocks, COUNT_OF(test->blocks));
    return 2e-6 * (double)(threads * test->replacements) / (end - start);
}

static double all_threads(void *state)
{
    churn *test = state;
    return run_threads(test, test->threads);
}

static double one_thread(void *state)
{
    return run_threads(state, 1);
}

void bench_churn(bench_session *session)
{
    churn test = {.threads = min_size(MAX_THREADS, max_size(bench_cpus(), 2)),
                  .replacements = session->quick ? 2000 : 1000000};
    bench_row *row = bench_add_row(session, "million operations/s",
                                   "churn from %zu threads, a context each", test.threads);
    gpubuf_runtime *runtime = NULL;
    MUST(bench_open(session, NULL, &runtime));
    for (size_t i = 0; i < test.threads; i++) {
        test.workers[i] =
            (churn_thread){.test = &test, .seed = i, .blocks = test.blocks + i * LIVE_BLOCKS};
        MUST(gpubuf_context_create(runtime, GPUBUF_DEFAULT_DEVICE, &test.workers[i].context));
    }
    const bench_contender contenders[] = {
        {"gpubuf", all_threads}, {"one thread", one_thread}, {NULL, NULL}};
    bench_contest(session, row, contenders, &test);
    /* 1.8 on two CPUs and 6 on eight, and the line between them. */
    const double target = bench_cpus() > 1 ? 0.4 + 0.7 * (double)test.threads : 0;
    row->verdicts[0] = bench_at_least(target, "times one thread's rate", bench_ratio(row, 0, 1));
    for (churn_thread *each = test.workers; each < test.workers + test.threads; each++) {
        for (size_t i = 0; i < LIVE_BLOCKS; i++) {
            MUST(gpubuf_free(each->context, each->blocks[i].pointer));
        }
        MUST(gpubuf_context_release(each->context));
    }
    MUST(gpubuf_close(runtime));
}
