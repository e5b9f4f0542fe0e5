/* The tile loop. It only says which tiles it uses: gpubuf loads, evicts and writes them back. */
#include "examples/bigmul/gemm.h"
#include "examples/bigmul/product.h"

#include <assert.h>
#include <stdio.h>
#include <unistd.h>

static size_t tiles_a_side(const product *p)
{
    return (p->order + p->tile - 1) / p->tile;
}

/* The side of the tiles in that row or column of tiles. The last may be narrower. */
static size_t extent(const product *p, size_t index)
{
    assert(index < tiles_a_side(p));
    const size_t left = p->order - index * p->tile;
    return left < p->tile ? left : p->tile;
}

static gpubuf_operand tile(const product *p, gpubuf_buffer *matrix, gpubuf_mode mode, size_t row,
                           size_t column)
{
    return gpubuf_tile(matrix, mode, (row * p->order + column) * p->tile, extent(p, column),
                       extent(p, row), p->order);
}

/* Step (i, j, k) adds A[i][k] B[k][j] to C[i][j]. */
static void declare(const product *p, size_t step, gpubuf_operand *operands)
{
    const size_t side = tiles_a_side(p);
    const size_t i = step / side / side;
    const size_t j = step / side % side;
    const size_t k = step % side;
    operands[0] = tile(p, p->a, GPUBUF_READ, i, k);
    operands[1] = tile(p, p->b, GPUBUF_READ, k, j);
    operands[2] = tile(p, p->c, k == 0 ? GPUBUF_WRITE : GPUBUF_READ_WRITE, i, j);
}

static void show_progress(size_t done, size_t steps)
{
    static const char bar[] = "########################################";
    const int width = sizeof bar - 1;
    const size_t percent = 100 * done / steps;
    if (percent != 100 * (done - 1) / steps && isatty(STDERR_FILENO)) {
        fprintf(stderr, "\r[%-*.*s] %3zu%%%s", width, (int)percent * width / 100, bar, percent,
                done == steps ? "\r\033[K" : "");
    }
}

static void read_on_host(const session *s, gpubuf_operand result)
{
    result.mode = GPUBUF_READ;
    gpubuf_action *action = NULL;
    must(gpubuf_prepare_action(s->host, &result, 1, &action));
    must(gpubuf_register_action(action));
}

void product_compute(const session *s, const product *p, bool fetch)
{
    const size_t side = tiles_a_side(p);
    const size_t steps = side * side * side;
    gpubuf_operand finished = {0};
    for (size_t step = 0; step < steps; step++) {
        gpubuf_operand operands[3];
        gpubuf_action *action = NULL;
        declare(p, step, operands);
        must(gpubuf_prepare_action(s->worker, operands, 3, &action));
        launch(s, GEMM, operands, 3);
        must(gpubuf_register_action(action));

        /* Nothing above waits, so the next tiles upload while this one is computed. The host takes
           each result one tile late, which keeps the GPU busy and the progress bar honest. */
        if (fetch && (step + 1) % side == 0) {
            if (finished.buffer) {
                read_on_host(s, finished);
            }
            finished = operands[2];
        }
        show_progress(step + 1, steps);
    }
}
