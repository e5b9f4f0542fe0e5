/* A kernel that reads managed memory which the CPU has just written: declared, or left to fault. */
#include "tools/gpubuf/bench/experiments.h"
#include "tools/gpubuf/bench/fixture.h"
#include "tools/gpubuf/bench/gpu.h"

typedef struct migration {
    bench_fixture fixture;
    size_t words;
    gpubuf_buffer *buffer;
    uint32_t *managed;          /* the baseline's */
    uint32_t *output, *scratch; /* on the device, and page-locked */
} migration;

/* Runs the kernel on `input`, and gives the rate since `start`. */
static double consume(const migration *test, const uint32_t *input, double start)
{
    const bench_fixture *fixture = &test->fixture;
    gpu_launch(fixture->gpu, fixture->stream, (gpu_work){test->output, input, test->words, 1, 0});
    GPU_CALL(fixture->gpu, StreamSynchronize, fixture->stream);
    const double seconds = bench_seconds() - start;
    gpu_copy(fixture->gpu, fixture->stream, test->scratch, test->output, test->words);
    GPU_CALL(fixture->gpu, StreamSynchronize, fixture->stream);
    fixture_verify(fixture, test->scratch, test->words, "what the kernel read from managed memory");
    return 4e-9 * (double)test->words / seconds;
}

static double by_gpubuf(void *state)
{
    migration *test = state;
    test->fixture.stamp++;
    fixture_write_buffer(&test->fixture, test->buffer);
    gpubuf_operand operand = gpubuf_reads(test->buffer);
    gpubuf_action *action = NULL;
    const double start = bench_seconds();
    const double rate =
        consume(test, fixture_prepare(test->fixture.device, &operand, &action), start);
    MUST(gpubuf_register_action(action));
    return rate;
}

static double by_faults(void *state)
{
    migration *test = state;
    test->fixture.stamp++;
    fixture_write(&test->fixture, test->managed, 0, test->words);
    return consume(test, test->managed, bench_seconds());
}

void bench_unified(bench_session *session)
{
    bench_row *row = bench_add_row(session, "GB/s", "managed memory, written and then used");
    const bench_gpu *gpu = session->gpu;
    const size_t bytes = session->quick ? MIB : 256 * MIB;
    migration test = {.words = bytes / sizeof(uint32_t)};
    if (!gpu_has_room(gpu, row, 4 * bytes)) {
        return;
    }
    if (fixture_open(&test.fixture, session, "gpubuf.strategy=unified") != GPUBUF_OK) {
        bench_skip(row, "%s", gpubuf_last_error());
        return;
    }
    CUdeviceptr managed = 0;
    GPU_CALL(gpu, MemAllocManaged, &managed, bytes, CU_MEM_ATTACH_GLOBAL);
    test.managed = driver_pointer(managed);
    test.buffer = fixture_buffer(&test.fixture, test.words);
    test.output = gpu_alloc(gpu, test.words);
    test.scratch = gpu_alloc_locked(gpu, test.words);

    const bench_contender contenders[] = {
        {"gpubuf", by_gpubuf}, {"left to fault", by_faults}, {NULL, NULL}};
    bench_contest(session, row, contenders, &test);
    row->verdicts[0] = bench_at_least(4, "times the faulting rate", bench_ratio(row, 0, 1));

    GPU_CALL(gpu, MemFreeHost, test.scratch);
    gpu_free(gpu, test.output);
    gpu_free(gpu, test.managed);
    MUST(gpubuf_buffer_release(test.buffer));
    fixture_close(&test.fixture);
}
