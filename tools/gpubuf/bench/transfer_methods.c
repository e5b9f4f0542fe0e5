/*
 * Each run writes new words into the rows on one side, times their move, and then compares the
 * whole span on the other side, gaps included, with a model.
 */
#include "tools/gpubuf/bench/transfer_methods.h"

#include "tools/gpubuf/bench/fixture.h"
#include "tools/gpubuf/bench/gpu.h"

#include <stdlib.h>
#include <string.h>

enum {
    SCATTER_GRAIN = 64 /* words: a scattered row starts at a multiple of 256 bytes */
};

typedef struct transfer_test {
    bench_fixture fixture;
    transfer_shape shape;
    size_t span;
    uint32_t *model, *scratch; /* page-locked */
    gpubuf_buffer *buffer;
    uint32_t *wrapped;       /* the buffer's host side, if that is pageable */
    uint32_t *host, *device; /* the baselines' two sides */
    uint32_t *packed;        /* on the device: room for the rows */
} transfer_test;

typedef void method(const transfer_test *test, uint32_t *to, const uint32_t *from);

static size_t row_start(const transfer_shape *shape, size_t row)
{
    uint64_t seed = row;
    const size_t places = (shape->stride - shape->words) / SCATTER_GRAIN;
    return row * shape->stride +
           (shape->scattered ? bench_random(&seed) % places * SCATTER_GRAIN : 0);
}

static void renew_model(transfer_test *test)
{
    test->fixture.stamp++;
    for (size_t row = 0; row < test->shape.rows; row++) {
        fixture_write(&test->fixture, test->model, row_start(&test->shape, row), test->shape.words);
    }
}

static void verify_side(const transfer_test *test, const uint32_t *side, bool on_host)
{
    if (!on_host) {
        gpu_copy(test->fixture.gpu, test->fixture.stream, test->scratch, side, test->span);
        GPU_CALL(test->fixture.gpu, StreamSynchronize, test->fixture.stream);
    }
    bench_verify(memcmp(on_host ? side : test->scratch, test->model, test->span * 4) == 0,
                 "other words arrived than were sent");
}

/* Gives one side the model's words in `tile`, whose `pointer` and `pitch` are set. */
static void write_tile(const transfer_test *test, const gpubuf_operand *tile, bool on_host)
{
    const uint32_t *from = test->model + tile->offset;
    uint32_t *to = tile->pointer;
    for (size_t row = 0; on_host && row < tile->rows; row++) {
        memcpy(to + row * tile->pitch, from + row * tile->row_stride, tile->length * sizeof(*to));
    }
    if (on_host) {
        return;
    }
    if (tile->rows == 1) {
        gpu_copy(test->fixture.gpu, test->fixture.stream, to, from, tile->length);
    } else {
        gpu_copy_rows(test->fixture.gpu, test->fixture.stream, to, tile->pitch, from,
                      tile->row_stride, tile->length, tile->rows);
    }
    GPU_CALL(test->fixture.gpu, StreamSynchronize, test->fixture.stream);
}

/* Writes the source side: of the buffer by actions, or of the baselines if `raw` is not NULL. */
static void write_source(transfer_test *test, uint32_t *raw)
{
    const transfer_shape *shape = &test->shape;
    gpubuf_context *context = shape->down ? test->fixture.device : test->fixture.host;
    const size_t rows_at_once = shape->scattered ? 1 : shape->rows;
    renew_model(test);
    for (size_t row = 0; row < shape->rows; row += rows_at_once) {
        gpubuf_operand tile = gpubuf_tile(test->buffer, GPUBUF_WRITE, row_start(shape, row),
                                          shape->words, rows_at_once, shape->stride);
        gpubuf_action *action = NULL;
        if (raw) {
            tile.pointer = raw + tile.offset;
            tile.pitch = shape->stride;
        } else {
            fixture_prepare(context, &tile, &action);
        }
        write_tile(test, &tile, !shape->down);
        if (action) {
            MUST(gpubuf_register_action(action));
        }
    }
}

static double rate_since(const transfer_test *test, double start)
{
    return 4e-9 * (double)(test->shape.words * test->shape.rows) / (bench_seconds() - start);
}

static double by_gpubuf(void *state)
{
    transfer_test *test = state;
    const bool down = test->shape.down;
    write_source(test, NULL);
    gpubuf_operand all = gpubuf_reads(test->buffer);
    gpubuf_action *action = NULL;
    const double start = bench_seconds();
    const uint32_t *side =
        fixture_prepare(down ? test->fixture.host : test->fixture.device, &all, &action);
    if (!down) {
        MUST(gpubuf_context_synchronize(test->fixture.device));
    }
    const double rate = rate_since(test, start);
    verify_side(test, side, down);
    MUST(gpubuf_register_action(action));
    return rate;
}

static double by_hand(transfer_test *test, method *move)
{
    const bool down = test->shape.down;
    uint32_t *from = down ? test->device : test->host;
    uint32_t *to = down ? test->host : test->device;
    write_source(test, from);
    const double start = bench_seconds();
    move(test, to, from);
    GPU_CALL(test->fixture.gpu, StreamSynchronize, test->fixture.stream);
    const double rate = rate_since(test, start);
    verify_side(test, to, down);
    return rate;
}

/* Copies the gaps between the rows too, which is valid since both sides agree on them. */
static void move_span(const transfer_test *test, uint32_t *to, const uint32_t *from)
{
    gpu_copy(test->fixture.gpu, test->fixture.stream, to, from, test->span);
}

static double by_span(void *test)
{
    return by_hand(test, move_span);
}

static void move_plane(const transfer_test *test, uint32_t *to, const uint32_t *from)
{
    const transfer_shape *shape = &test->shape;
    gpu_copy_rows(test->fixture.gpu, test->fixture.stream, to, shape->stride, from, shape->stride,
                  shape->words, shape->rows);
}

static double by_plane(void *test)
{
    return by_hand(test, move_plane);
}

static void move_packing(const transfer_test *test, uint32_t *to, const uint32_t *from)
{
    const size_t rows = test->shape.rows;
    const size_t stride = test->shape.stride;
    uint32_t *packed = test->scratch;
    for (size_t row = 0; row < rows; row++) {
        packed[row] = from[row * stride];
    }
    gpu_copy(test->fixture.gpu, test->fixture.stream, test->packed, packed, rows);
    gpu_launch(test->fixture.gpu, test->fixture.stream,
               (gpu_work){to, test->packed, rows, stride, 0});
}

static double by_packing(void *test)
{
    return by_hand(test, move_packing);
}

static void move_rows(const transfer_test *test, uint32_t *to, const uint32_t *from)
{
    for (size_t row = 0; row < test->shape.rows; row++) {
        const size_t at = row_start(&test->shape, row);
        gpu_copy(test->fixture.gpu, test->fixture.stream, to + at, from + at, test->shape.words);
    }
}

static double by_rows(void *test)
{
    return by_hand(test, move_rows);
}

#if DRIVER_HAS_BATCH_TYPES
static void move_batch(const transfer_test *test, uint32_t *to, const uint32_t *from)
{
    const size_t rows = test->shape.rows;
    CUdeviceptr *addresses = bench_calloc(2 * rows, sizeof(*addresses));
    size_t *sizes = bench_calloc(rows, sizeof(*sizes));
    for (size_t row = 0; row < rows; row++) {
        addresses[row] = driver_address(to + row_start(&test->shape, row));
        addresses[rows + row] = driver_address(from + row_start(&test->shape, row));
        sizes[row] = test->shape.words * sizeof(*to);
    }
    gpu_check(test->fixture.gpu, "cuMemcpyBatchAsync",
              driver_copy_batch(&test->fixture.gpu->driver.shared, addresses, addresses + rows,
                                sizes, rows, test->fixture.stream));
    free(addresses);
    free(sizes);
}

static double by_batch(void *test)
{
    return by_hand(test, move_batch);
}
#endif

static void choose_contenders(const transfer_test *test, bench_contender *next)
{
    const transfer_shape *shape = &test->shape;
    *next++ = (bench_contender){"gpubuf", by_gpubuf};
    *next++ = (bench_contender){shape->rows == 1 ? "cuMemcpyAsync" : "the whole span", by_span};
    if (shape->scattered) {
        *next++ = (bench_contender){"one call each", by_rows};
#if DRIVER_HAS_BATCH_TYPES
        if (test->fixture.gpu->driver.shared.MemcpyBatchAsync) {
            *next = (bench_contender){"cuMemcpyBatchAsync", by_batch};
        }
#endif
    } else if (shape->rows > 1) {
        *next++ = (bench_contender){"cuMemcpy2DAsync", by_plane};
        if (shape->words == 1 && !shape->down) {
            *next = (bench_contender){"pack, then scatter", by_packing};
        }
    }
}

/* Both sides of the buffer, and of the baselines, start with the model's words. */
static void set_up(transfer_test *test)
{
    const bench_gpu *gpu = test->fixture.gpu;
    const size_t span = test->span;
    test->model = gpu_alloc_locked(gpu, span);
    test->scratch = gpu_alloc_locked(gpu, span);
    test->device = gpu_alloc(gpu, span);
    test->packed = gpu_alloc(gpu, test->shape.rows);
    if (test->shape.pageable) {
        test->host = bench_calloc(span, sizeof(uint32_t));
        test->wrapped = bench_calloc(span, sizeof(uint32_t));
        MUST(gpubuf_buffer_wrap_host(test->fixture.runtime, test->wrapped, span, sizeof(uint32_t),
                                     &test->buffer));
    } else {
        test->host = gpu_alloc_locked(gpu, span);
        test->buffer = fixture_buffer(&test->fixture, span);
    }
    fixture_write(&test->fixture, test->model, 0, span);
    fixture_write(&test->fixture, test->host, 0, span);
    fixture_write_buffer(&test->fixture, test->buffer);
    gpu_copy(gpu, test->fixture.stream, test->device, test->model, span);
    MUST(gpubuf_synchronize_to_device(test->buffer, test->fixture.device));
    MUST(gpubuf_context_synchronize(test->fixture.device));
}

static void tear_down(const transfer_test *test)
{
    const bench_gpu *gpu = test->fixture.gpu;
    MUST(gpubuf_buffer_release(test->buffer));
    if (test->shape.pageable) {
        free(test->host);
        free(test->wrapped);
    } else {
        GPU_CALL(gpu, MemFreeHost, test->host);
    }
    GPU_CALL(gpu, MemFreeHost, test->model);
    GPU_CALL(gpu, MemFreeHost, test->scratch);
    gpu_free(gpu, test->device);
    gpu_free(gpu, test->packed);
}

double transfer_measure(bench_session *session, bench_row *row, transfer_shape shape)
{
    transfer_test test = {.shape = shape, .span = shape.rows * shape.stride};
    if (!gpu_has_room(session->gpu, row, 3 * test.span * sizeof(uint32_t))) {
        return 0;
    }
    MUST(fixture_open(&test.fixture, session, NULL));
    set_up(&test);
    bench_contender contenders[MAX_CONTENDERS + 1] = {{NULL, NULL}};
    choose_contenders(&test, contenders);
    bench_contest(session, row, contenders, &test);
    tear_down(&test);
    fixture_close(&test.fixture);

    size_t best = 1;
    for (size_t i = 2; contenders[i].name; i++) {
        best = bench_ratio(row, i, best) > 1 ? i : best;
    }
    return bench_ratio(row, 0, best);
}
