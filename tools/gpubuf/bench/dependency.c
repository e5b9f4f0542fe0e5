/* A chain of kernels on two streams in turn, each of which copies what the one before wrote. */
#include "tools/gpubuf/bench/experiments.h"
#include "tools/gpubuf/bench/fixture.h"
#include "tools/gpubuf/bench/gpu.h"

typedef struct chain {
    bench_fixture fixture;
    size_t links;
    gpubuf_context *contexts[2];
    gpubuf_stream streams[2];
    gpubuf_buffer *buffer;
    uint32_t *raw, *ends; /* the baseline's words on the device, and its first and last */
    CUevent event;
} chain;

static double by_gpubuf(void *state)
{
    chain *test = state;
    const uint32_t first = ++test->fixture.stamp;
    MUST(gpubuf_set_data(test->buffer, &first, 0, 1, 1));
    MUST(gpubuf_synchronize_to_device(test->buffer, test->contexts[0]));
    MUST(gpubuf_context_synchronize(test->contexts[0]));
    const double start = bench_seconds();
    for (size_t i = 0; i < test->links; i++) {
        gpubuf_operand operand = gpubuf_updates(test->buffer);
        gpubuf_action *action = NULL;
        uint32_t *words = fixture_prepare(test->contexts[i % 2], &operand, &action);
        gpu_launch(test->fixture.gpu, test->streams[i % 2],
                   (gpu_work){words + i + 1, words + i, 1, 1, 0});
        MUST(gpubuf_register_action(action));
    }
    MUST(gpubuf_wait_till_finished(test->buffer));
    const double seconds = bench_seconds() - start;
    uint32_t last = 0;
    MUST(gpubuf_get_data(test->buffer, &last, test->links, 1, 1));
    bench_verify(last == first, "a kernel ran before the one that it depends on");
    return 1e9 * seconds / (double)test->links;
}

static double by_hand(void *state)
{
    chain *test = state;
    const bench_gpu *gpu = test->fixture.gpu;
    test->ends[0] = ++test->fixture.stamp;
    gpu_copy(gpu, test->streams[0], test->raw, test->ends, 1);
    GPU_CALL(gpu, StreamSynchronize, test->streams[0]);
    const double start = bench_seconds();
    for (size_t i = 0; i < test->links; i++) {
        gpu_launch(gpu, test->streams[i % 2],
                   (gpu_work){test->raw + i + 1, test->raw + i, 1, 1, 0});
        GPU_CALL(gpu, EventRecord, test->event, test->streams[i % 2]);
        GPU_CALL(gpu, StreamWaitEvent, test->streams[(i + 1) % 2], test->event, 0);
    }
    GPU_CALL(gpu, EventSynchronize, test->event);
    const double seconds = bench_seconds() - start;
    gpu_copy(gpu, test->streams[0], test->ends + 1, test->raw + test->links, 1);
    GPU_CALL(gpu, StreamSynchronize, test->streams[0]);
    bench_verify(test->ends[1] == test->ends[0], "the hand-written chain");
    return 1e9 * seconds / (double)test->links;
}

void bench_dependency(bench_session *session)
{
    bench_row *row = bench_add_row(session, "ns", "a launch that depends on another stream");
    const bench_gpu *gpu = session->gpu;
    chain test = {.links = session->quick ? 50 : 5000, .event = gpu_event(gpu)};
    MUST(fixture_open(&test.fixture, session, NULL));
    test.contexts[0] = test.fixture.device;
    MUST(gpubuf_context_create(test.fixture.runtime, GPUBUF_DEFAULT_DEVICE, &test.contexts[1]));
    test.streams[0] = test.fixture.stream;
    test.streams[1] = gpubuf_context_stream(test.contexts[1]);
    test.buffer = fixture_buffer(&test.fixture, test.links + 1);
    fixture_write_buffer(&test.fixture, test.buffer);
    test.raw = gpu_alloc(gpu, test.links + 1);
    test.ends = gpu_alloc_locked(gpu, 2);

    const bench_contender contenders[] = {
        {"gpubuf", by_gpubuf}, {"record and wait by hand", by_hand}, {NULL, NULL}};
    bench_contest(session, row, contenders, &test);
    row->verdicts[0] = bench_at_most(1.10, "times the hand-written time", bench_ratio(row, 0, 1));

    GPU_CALL(gpu, EventDestroy, test.event);
    GPU_CALL(gpu, MemFreeHost, test.ends);
    gpu_free(gpu, test.raw);
    MUST(gpubuf_buffer_release(test.buffer));
    MUST(gpubuf_context_release(test.contexts[1]));
    fixture_close(&test.fixture);
}
