/* The shapes of transfer that are measured, and their targets. */
#include "tools/gpubuf/bench/experiments.h"
#include "tools/gpubuf/bench/transfer_methods.h"
#include "tools/gpubuf/text.h"

enum {
    QUICK_DIVISOR = 256 /* leaves every shape with several rows */
};

static size_t scaled(const bench_session *session, size_t amount)
{
    return session->quick ? amount / QUICK_DIVISOR : amount;
}

static void measure_whole(bench_session *session, size_t bytes, transfer_shape shape, double target)
{
    bytes = scaled(session, bytes);
    shape.words = shape.stride = bytes / sizeof(uint32_t);
    shape.rows = 1;
    bench_row *row =
        bench_add_row(session, "GB/s", "%s of %s, %s", shape.down ? "download" : "upload",
                      text_of_size(bytes).text, shape.pageable ? "pageable" : "page-locked");
    row->verdicts[0] =
        bench_at_least(target, "times the driver's rate", transfer_measure(session, row, shape));
}

void bench_transfer(bench_session *session)
{
    const size_t sizes[] = {16 * MIB, 512 * MIB};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        measure_whole(session, sizes[i], (transfer_shape){.down = false}, 0.97);
        measure_whole(session, sizes[i], (transfer_shape){.down = true}, 0.97);
    }
}

void bench_pageable(bench_session *session)
{
    measure_whole(session, 512 * MIB, (transfer_shape){.pageable = true}, 5);
    measure_whole(session, 512 * MIB, (transfer_shape){.pageable = true, .down = true}, 3);
}

void bench_strided(bench_session *session)
{
    static const transfer_shape shapes[] = {
        {.words = 1, .rows = 1 << 20, .stride = 2},
        {.words = 1, .rows = 1 << 20, .stride = 16},
        {.words = 1, .rows = 1 << 17, .stride = 1024},
        {.words = 1, .rows = 1 << 13, .stride = 8192, .down = true},
        {.words = 2048, .rows = 2048, .stride = 16384},
        {.words = 2048, .rows = 2048, .stride = 16384, .down = true},
        {.words = 1024, .rows = 1024, .stride = 65536, .scattered = true},
    };
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        transfer_shape shape = shapes[i];
        shape.rows = scaled(session, shape.rows);
        bench_row *row = bench_add_row(
            session, "GB/s", "%s of %zu %s of %s, %s%s apart", shape.down ? "download" : "upload",
            shape.rows, shape.scattered ? "ranges" : "rows", text_of_size(4 * shape.words).text,
            shape.scattered ? "about " : "", text_of_size(4 * shape.stride).text);
        row->verdicts[0] = bench_at_most(1.15, "times the best method's time",
                                         1 / transfer_measure(session, row, shape));
    }
}
