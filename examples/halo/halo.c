/*
 * The heat problem split over MPI ranks, which exchange rows and columns of cells at every step.
 *
 *     . g g g .     Each rank has a subgrid: its own cells (o and e), and a ghost cell (g) for each
 *     g e e e g     cell of a neighbouring rank that touches them. It sends its edges (e), and
 *     g e o e g     receives its ghosts. The plate's own border has no ghosts.
 *     g e e e g
 *     . g g g .
 */
#include "examples/common/options.h"
#include "examples/heat/plate.h"

#include <assert.h>
#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    SIDES = 4,
    MAX_MESSAGES = 2 * SIDES
};

/* A rank's share of one axis of the plate. */
typedef struct {
    size_t first, owned; /* Its own cells, counted over the whole plate. */
    size_t before;       /* 1 if a ghost cell comes before them. */
    size_t stored;       /* Its own cells and the ghosts. */
    int neighbours[2];   /* The ranks before and after it, or MPI_PROC_NULL. */
} axis;

/* An edge to send, or ghost cells to receive, at every step. */
typedef struct {
    gpubuf_operand cells; /* All but the buffer, which alternates. */
    int neighbour;
} message;

typedef struct {
    MPI_Comm ranks;
    axis x, y;
    gpubuf_buffer *grids[2];
    message messages[MAX_MESSAGES];
    int message_count;
} subgrid;

static axis split(MPI_Comm ranks, int dimension, size_t size)
{
    int parts[2];
    int periodic[2];
    int position[2];
    MPI_Cart_get(ranks, 2, parts, periodic, position);
    if (size < (size_t)parts[dimension]) {
        die("%zu cells cannot be split over %d ranks; raise --size", size, parts[dimension]);
    }
    axis a;
    MPI_Cart_shift(ranks, dimension, 1, &a.neighbours[0], &a.neighbours[1]);
    a.first = size * position[dimension] / parts[dimension];
    a.owned = size * (position[dimension] + 1) / parts[dimension] - a.first;
    a.before = a.neighbours[0] != MPI_PROC_NULL;
    a.stored = a.before + a.owned + (a.neighbours[1] != MPI_PROC_NULL);
    return a;
}

static gpubuf_operand rectangle(const subgrid *own, gpubuf_buffer *grid, gpubuf_mode mode, size_t x,
                                size_t y, size_t width, size_t height)
{
    return gpubuf_tile(grid, mode, y * own->x.stored + x, width, height, own->x.stored);
}

static gpubuf_operand own_cells(const subgrid *own, gpubuf_buffer *grid, gpubuf_mode mode)
{
    return rectangle(own, grid, mode, own->x.before, own->y.before, own->x.owned, own->y.owned);
}

/* `side` is 0 before the rank's cells, or 1 after. It reads the edge, or writes the ghosts. */
static void add_message(subgrid *own, const axis *a, int side, gpubuf_mode mode)
{
    assert(own->message_count < MAX_MESSAGES);
    const size_t edge = side ? a->before + a->owned - 1 : a->before;
    const size_t ghost = side ? edge + 1 : 0;
    const size_t line = mode == GPUBUF_READ ? edge : ghost;
    own->messages[own->message_count++] = (message){
        a == &own->x ? rectangle(own, NULL, mode, line, own->y.before, 1, own->y.owned)
                     : rectangle(own, NULL, mode, own->x.before, line, own->x.owned, 1),
        a->neighbours[side],
    };
}

static subgrid subgrid_create(const session *s, const plate *whole)
{
    subgrid own = {0};
    int rank_count = 0;
    int parts[2] = {0, 0};
    MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
    MPI_Dims_create(rank_count, 2, parts);
    MPI_Cart_create(MPI_COMM_WORLD, 2, parts, (int[]){0, 0}, 0, &own.ranks);
    own.y = split(own.ranks, 0, whole->height);
    own.x = split(own.ranks, 1, whole->width);
    for (int i = 0; i < SIDES; i++) {
        const axis *a = i < 2 ? &own.y : &own.x;
        if (a->neighbours[i % 2] != MPI_PROC_NULL) {
            add_message(&own, a, i % 2, GPUBUF_WRITE);
            add_message(&own, a, i % 2, GPUBUF_READ);
        }
    }

    const float *corner =
        whole->cells + (own.y.first - own.y.before) * whole->width + (own.x.first - own.x.before);
    for (int i = 0; i < 2; i++) {
        own.grids[i] = new_buffer(s, "grid", own.x.stored * own.y.stored, sizeof(float));
        for (size_t y = 0; y < own.y.stored; y++) {
            must(gpubuf_set_data(own.grids[i], corner + y * whole->width, y * own.x.stored, 1,
                                 own.x.stored));
        }
    }
    return own;
}

static void apply_torches(const subgrid *own, const plate *whole, gpubuf_buffer *grid, size_t step)
{
    const float flame = FLAME;
    for (size_t torch = 0; torch < TORCHES; torch++) {
        const size_t cell = plate_torch(whole, torch, step);
        /* Each is huge if the cell lies before this subgrid. */
        const size_t x = cell % whole->width - own->x.first;
        const size_t y = cell / whole->width - own->y.first;
        if (x < own->x.owned && y < own->y.owned) {
            const size_t offset = (own->y.before + y) * own->x.stored + own->x.before + x;
            must(gpubuf_set_data(grid, &flame, offset, 1, 1));
        }
    }
}

static void post(const subgrid *own, const gpubuf_operand *cells, int neighbour,
                 MPI_Request *request)
{
    MPI_Datatype layout;
    MPI_Type_vector((int)cells->rows, (int)cells->length, (int)cells->pitch, MPI_FLOAT, &layout);
    MPI_Type_commit(&layout);
    if (cells->mode == GPUBUF_READ) {
        MPI_Isend(cells->pointer, 1, layout, neighbour, 0, own->ranks, request);
    } else {
        MPI_Irecv(cells->pointer, 1, layout, neighbour, 0, own->ranks, request);
    }
    MPI_Type_free(&layout);
}

/* Each message is an action on `side`, open until MPI has finished with it. */
static void exchange(const subgrid *own, gpubuf_buffer *grid, gpubuf_context *side)
{
    gpubuf_operand cells[MAX_MESSAGES];
    gpubuf_action *actions[MAX_MESSAGES];
    MPI_Request requests[MAX_MESSAGES];
    for (int i = 0; i < own->message_count; i++) {
        cells[i] = own->messages[i].cells;
        cells[i].buffer = grid;
    }
    must(gpubuf_prefetch(side, cells, own->message_count));
    for (int i = 0; i < own->message_count; i++) {
        must(gpubuf_prepare_action(side, &cells[i], 1, &actions[i]));
        must(gpubuf_wait_till_ready(actions[i]));
        post(own, &cells[i], own->messages[i].neighbour, &requests[i]);
    }
    for (int left = own->message_count; left > 0; left--) {
        int done = 0;
        MPI_Waitany(own->message_count, requests, &done, MPI_STATUS_IGNORE);
        must(gpubuf_register_action(actions[done]));
    }
} /* NOLINT(clang-analyzer-optin.mpi.MPI-Checker): it does not know MPI_Waitany */

static void diffuse(const session *s, const subgrid *own, gpubuf_buffer *from, gpubuf_buffer *to)
{
    gpubuf_operand operands[] = {
        rectangle(own, from, GPUBUF_READ, 0, 0, own->x.stored, own->y.stored),
        own_cells(own, to, GPUBUF_WRITE)};
    gpubuf_action *action = NULL;
    must(gpubuf_prepare_action(s->worker, operands, 2, &action));
    launch(s, DIFFUSE, operands, 2);
    must(gpubuf_register_action(action));
}

static uint64_t bytes_sent_each_step(const subgrid *own)
{
    uint64_t bytes = 0;
    for (int i = 0; i < own->message_count; i++) {
        const gpubuf_operand *cells = &own->messages[i].cells;
        bytes += cells->mode == GPUBUF_READ ? cells->rows * cells->length * sizeof(float) : 0;
    }
    return bytes;
}

static uint64_t count_wrong_rows(const session *s, const subgrid *own, gpubuf_buffer *grid,
                                 const plate *right)
{
    gpubuf_operand cells = own_cells(own, grid, GPUBUF_READ);
    gpubuf_action *action = NULL;
    must(gpubuf_prepare_action(s->host, &cells, 1, &action));
    uint64_t wrong = 0;
    for (size_t y = 0; y < cells.rows; y++) {
        const void *row = (const float *)cells.pointer + y * cells.pitch;
        const void *expected = right->cells + (own->y.first + y) * right->width + own->x.first;
        wrong += memcmp(row, expected, cells.length * sizeof(float)) != 0;
    }
    must(gpubuf_register_action(action));
    return wrong;
}

static uint64_t sum_over_ranks(uint64_t value)
{
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    return value;
}

/* Every rank runs the whole problem plainly, and compares its own subgrid with that. */
static void report_and_check(const session *s, const subgrid *own, plate *whole, size_t steps)
{
    const uint64_t ranks = sum_over_ranks(1);
    const uint64_t sent = sum_over_ranks(steps * bytes_sent_each_step(own));
    const uint64_t downloaded = sum_over_ranks(session_stat(s, "bytes_to_host"));
    plate_run_plainly(whole, 0, steps);
    const uint64_t wrong = sum_over_ranks(count_wrong_rows(s, own, own->grids[steps % 2], whole));
    if (own->x.first > 0 || own->y.first > 0) {
        return;
    }
    printf("%zu x %zu cells, %zu steps, %" PRIu64 " ranks, on the %s\n", whole->width,
           whole->height, steps, ranks, session_processor_name(s));
    printf("halo bytes sent: %" PRIu64 "\nbytes that left the GPUs: %" PRIu64 "\n", sent,
           downloaded);
    if (wrong) {
        die("check FAILED: %" PRIu64 " rows differ from a single-rank run", wrong);
    }
    puts("check passed: the result equals a single-rank run, bit for bit");
}

int main(int argc, char **argv)
{
    size_t size = 384;
    size_t steps = 400;
    bool cuda_aware = false;
    const example_option options[] = {
        {"size", "cells along a side (384)", .number = &size, .most = MAX_SIDE},
        {"steps", "time steps (400)", .number = &steps, .most = MAX_STEPS},
        {"cuda-aware", "give MPI device pointers; see conf/mpi.ini", .flag = &cuda_aware},
        {0},
    };
    parse_options(argc, argv, "Diffuses heat over a plate that is split over the ranks of mpiexec.",
                  NULL, options);

    /* The device is chosen first, since a CUDA-aware MPI binds to the current one. */
    const session s = session_open(cuda_aware ? KERNELS_FOR_CUDA : KERNELS_FOR_CUDA_AND_OPENCL,
                                   "gpubuf.device=local_rank");
    MPI_Init(&argc, &argv);
    plate whole = plate_generate(size, size);
    subgrid own = subgrid_create(&s, &whole);

    for (size_t step = 0; step < steps; step++) {
        gpubuf_buffer *grid = own.grids[step % 2];
        apply_torches(&own, &whole, grid, step);
        exchange(&own, grid, cuda_aware ? s.worker : s.host);
        diffuse(&s, &own, grid, own.grids[(step + 1) % 2]);
    }
    report_and_check(&s, &own, &whole, steps);

    free(whole.cells);
    must(gpubuf_buffer_release(own.grids[0]));
    must(gpubuf_buffer_release(own.grids[1]));
    MPI_Comm_free(&own.ranks);
    MPI_Finalize();
    session_close(&s);
    return 0;
}
