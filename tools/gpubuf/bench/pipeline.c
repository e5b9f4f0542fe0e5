/* Chunks that one thread uploads, computes on and downloads, each step taking about as long. */
#include "tools/gpubuf/bench/experiments.h"
#include "tools/gpubuf/bench/fixture.h"
#include "tools/gpubuf/bench/gpu.h"

enum {
    CHUNKS = 16
};

typedef struct pipeline {
    bench_fixture fixture;
    size_t chunk, words;
    uint64_t spin_ns;
    gpubuf_buffer *input, *output;
    uint32_t *host_in, *host_out, *device_in, *device_out; /* the baselines' */
    CUstream up, down;
    CUevent event;
} pipeline;

static double by_gpubuf(void *state)
{
    pipeline *test = state;
    bench_fixture *fixture = &test->fixture;
    fixture->stamp++;
    fixture_write_buffer(fixture, test->input);
    const double start = bench_seconds();
    for (size_t at = 0; at < test->words; at += test->chunk) {
        gpubuf_operand operands[] = {gpubuf_range(test->output, GPUBUF_WRITE, at, test->chunk),
                                     gpubuf_range(test->input, GPUBUF_READ, at, test->chunk)};
        gpubuf_action *action = NULL;
        MUST(gpubuf_prepare_action(fixture->device, operands, 2, &action));
        gpu_launch(
            fixture->gpu, fixture->stream,
            (gpu_work){operands[0].pointer, operands[1].pointer, test->chunk, 1, test->spin_ns});
        MUST(gpubuf_register_action(action));
        const gpubuf_operand result = gpubuf_range(test->output, GPUBUF_READ, at, test->chunk);
        MUST(gpubuf_prefetch(fixture->host, &result, 1));
    }
    MUST(gpubuf_synchronize_to_host(test->output));
    const double seconds = bench_seconds() - start;
    fixture_verify_buffer(fixture, test->output, "the pipeline's output");
    return 1e3 * seconds;
}

static void wait_for_stream(const pipeline *test, CUstream stream, CUstream earlier)
{
    if (stream != earlier) {
        GPU_CALL(test->fixture.gpu, EventRecord, test->event, earlier);
        GPU_CALL(test->fixture.gpu, StreamWaitEvent, stream, test->event, 0);
    }
}

static double by_hand(pipeline *test, CUstream up, CUstream down)
{
    bench_fixture *fixture = &test->fixture;
    fixture->stamp++;
    fixture_write(fixture, test->host_in, 0, test->words);
    const double start = bench_seconds();
    for (size_t at = 0; at < test->words; at += test->chunk) {
        gpu_copy(fixture->gpu, up, test->device_in + at, test->host_in + at, test->chunk);
        wait_for_stream(test, fixture->stream, up);
        gpu_launch(
            fixture->gpu, fixture->stream,
            (gpu_work){test->device_out + at, test->device_in + at, test->chunk, 1, test->spin_ns});
        wait_for_stream(test, down, fixture->stream);
        gpu_copy(fixture->gpu, down, test->host_out + at, test->device_out + at, test->chunk);
    }
    GPU_CALL(fixture->gpu, StreamSynchronize, down);
    const double seconds = bench_seconds() - start;
    fixture_verify(fixture, test->host_out, test->words, "the hand-written pipeline's output");
    return 1e3 * seconds;
}

static double by_three_streams(void *state)
{
    pipeline *test = state;
    return by_hand(test, test->up, test->down);
}

static double by_one_stream(void *state)
{
    pipeline *test = state;
    return by_hand(test, test->fixture.stream, test->fixture.stream);
}

static uint64_t chunk_upload_ns(const pipeline *test)
{
    double seconds[3];
    for (size_t i = 0; i < COUNT_OF(seconds); i++) {
        const double start = bench_seconds();
        gpu_copy(test->fixture.gpu, test->up, test->device_in, test->host_in, test->words);
        GPU_CALL(test->fixture.gpu, StreamSynchronize, test->up);
        seconds[i] = bench_seconds() - start;
    }
    return (uint64_t)(1e9 * bench_summarize(NULL, seconds, COUNT_OF(seconds)).median / CHUNKS);
}

void bench_pipeline(bench_session *session)
{
    bench_row *row = bench_add_row(session, "ms", "upload, compute and download of 16 chunks");
    const bench_gpu *gpu = session->gpu;
    pipeline test = {.chunk = (session->quick ? 64 * KIB : 16 * MIB) / sizeof(uint32_t)};
    test.words = CHUNKS * test.chunk;
    if (!gpu_has_room(gpu, row, 5 * test.words * sizeof(uint32_t))) {
        return;
    }
    MUST(fixture_open(&test.fixture, session, NULL));
    test.input = fixture_buffer(&test.fixture, test.words);
    test.output = fixture_buffer(&test.fixture, test.words);
    test.host_in = gpu_alloc_locked(gpu, 2 * test.words);
    test.host_out = test.host_in + test.words;
    test.device_in = gpu_alloc(gpu, 2 * test.words);
    test.device_out = test.device_in + test.words;
    test.up = gpu_stream(gpu);
    test.down = gpu_stream(gpu);
    test.event = gpu_event(gpu);
    test.spin_ns = chunk_upload_ns(&test);

    const bench_contender contenders[] = {{"gpubuf", by_gpubuf},
                                          {"three streams by hand", by_three_streams},
                                          {"one stream", by_one_stream},
                                          {NULL, NULL}};
    bench_contest(session, row, contenders, &test);
    row->verdicts[0] = bench_at_least(0.95, "times the hand-written rate", bench_ratio(row, 1, 0));
    row->verdicts[1] = bench_at_least(2, "times the serial rate", bench_ratio(row, 2, 0));

    GPU_CALL(gpu, EventDestroy, test.event);
    GPU_CALL(gpu, StreamDestroy, test.up);
    GPU_CALL(gpu, StreamDestroy, test.down);
    GPU_CALL(gpu, MemFreeHost, test.host_in);
    gpu_free(gpu, test.device_in);
    MUST(gpubuf_buffer_release(test.input));
    MUST(gpubuf_buffer_release(test.output));
    fixture_close(&test.fixture);
}
