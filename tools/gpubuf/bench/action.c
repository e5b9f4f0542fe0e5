/* What an action costs when its three operands are current, beside a bare launch. */
#include "tools/gpubuf/bench/experiments.h"
#include "tools/gpubuf/bench/fixture.h"

#ifdef HAVE_CUDA
#include "tools/gpubuf/bench/gpu.h"
#endif

enum {
    OPERANDS = 3,
    /* Each action moves on by one buffer, so a buffer is read twice and then written. */
    BUFFERS = 16,
    WORDS = 1024,
    /* Fewer launches than fit in the driver's queue, so that the GPU's pace does not count. */
    LAUNCHES = 500
};

typedef struct actions {
    bench_fixture fixture;
    size_t repeats;
    gpubuf_operand operands[BUFFERS][OPERANDS];
} actions;

static double prepare_and_register(void *state)
{
    actions *test = state;
    const double start = bench_seconds();
    for (size_t i = 0; i < test->repeats; i++) {
        gpubuf_action *action = NULL;
        MUST(gpubuf_prepare_action(test->fixture.device, test->operands[i % BUFFERS], OPERANDS,
                                   &action));
        MUST(gpubuf_register_action(action));
    }
    return 1e9 * (bench_seconds() - start) / (double)test->repeats;
}

#ifdef HAVE_CUDA
static double bare_launch(void *state)
{
    actions *test = state;
    gpubuf_action *action = NULL;
    MUST(gpubuf_prepare_action(test->fixture.device, test->operands[0], OPERANDS, &action));
    const gpu_work work = {test->operands[0][0].pointer, test->operands[0][1].pointer, 1, 1, 0};
    const double start = bench_seconds();
    for (size_t i = 0; i < LAUNCHES; i++) {
        gpu_launch(test->fixture.gpu, test->fixture.stream, work);
    }
    const double seconds = bench_seconds() - start;
    MUST(gpubuf_register_action(action));
    MUST(gpubuf_context_synchronize(test->fixture.device));
    return 1e9 * seconds / LAUNCHES;
}
#endif

void bench_action(bench_session *session)
{
    bench_row *row = bench_add_row(session, "ns", "prepare and register, 3 current operands");
    actions test = {.repeats = session->quick ? 1000 : 500000};
    MUST(fixture_open(&test.fixture, session, NULL));
    for (size_t i = 0; i < BUFFERS; i++) {
        gpubuf_buffer *buffer = fixture_buffer(&test.fixture, WORDS);
        fixture_write_buffer(&test.fixture, buffer);
        for (size_t k = 0; k < OPERANDS; k++) {
            test.operands[(i + BUFFERS - k) % BUFFERS][k] =
                k == 0 ? gpubuf_updates(buffer) : gpubuf_reads(buffer);
        }
    }
    bench_contender contenders[3] = {{"gpubuf", prepare_and_register}};
#ifdef HAVE_CUDA
    contenders[1] = (bench_contender){session->gpu ? "a bare launch" : NULL, bare_launch};
#endif
    bench_contest(session, row, contenders, &test);
    if (session->gpu) {
        row->verdicts[0] = bench_at_most(0.04, "of a bare launch", bench_ratio(row, 0, 1));
    }
    bench_verify(bench_stat(test.fixture.runtime, "bytes_to_device") <=
                     sizeof(uint32_t) * BUFFERS * WORDS,
                 "current operands were uploaded again");
    for (size_t i = 0; i < BUFFERS; i++) {
        fixture_verify_buffer(&test.fixture, test.operands[i][0].buffer, "an operand changed");
        MUST(gpubuf_buffer_release(test.operands[i][0].buffer));
    }
    fixture_close(&test.fixture);
}
