/*
 * Heat in a cube that is split over MPI ranks, which exchange faces of cells at every step.
 *
 *     . g g g .     One plane of a rank's subgrid. It has its own cells (o and e), and around them
 *     g e e e g     a layer of ghost cells (g): a neighbouring rank's, or else the cube's wall. On
 *     g e o e g     each of the six sides it sends its outermost cells (e), and receives the
 * ghosts. g e e e g     Every face, and what the kernel reads and writes, is one box operand. . g g
 * g .
 */
#include "examples/common/options.h"
#include "examples/halo/stencil.h"

#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    X,
    Y,
    Z,
    AXES
};

enum {
    MAX_MESSAGES = 4 * AXES,
    MAX_SIZE = 1024, /* Every rank also runs the whole cube, in two grids of 4 GiB. */
    MAX_STEPS = 100000000
};

/* Some cells of a subgrid, counted from its first ghost. */
typedef struct {
    size_t corner[AXES], size[AXES];
} block;

/* A face to send, or of ghost cells to receive, at every step. */
typedef struct {
    block cells;
    gpubuf_mode mode;
    int neighbour;
} message;

typedef struct {
    MPI_Comm ranks;
    size_t origin[AXES]; /* Of its first ghost, in the whole cube. */
    block all, owned;
    gpubuf_buffer *grids[2];
    message messages[MAX_MESSAGES];
    int message_count;
} subgrid;

static gpubuf_operand box_of(const subgrid *own, gpubuf_buffer *grid, gpubuf_mode mode,
                             const block *cells)
{
    const size_t row = own->all.size[X];
    const size_t plane = row * own->all.size[Y];
    const size_t offset = cells->corner[Z] * plane + cells->corner[Y] * row + cells->corner[X];
    return gpubuf_box(grid, mode, offset, cells->size[X], cells->size[Y], row, cells->size[Z],
                      plane);
}

/* The first cell of a row, in an action's only box. */
static float *row_of(const gpubuf_action *action, const gpubuf_operand *box, size_t y, size_t z)
{
    return (float *)box->pointer + z * gpubuf_action_plane_pitch(action, 0) + y * box->pitch;
}

/* The face is the layer at `position` across the axis. */
static void add_message(subgrid *own, int axis, size_t position, gpubuf_mode mode, int neighbour)
{
    if (neighbour != MPI_PROC_NULL) {
        message *const added = &own->messages[own->message_count++];
        *added = (message){own->owned, mode, neighbour};
        added->cells.corner[axis] = position;
        added->cells.size[axis] = 1;
    }
}

static void split(subgrid *own, size_t size)
{
    int rank_count = 0;
    int parts[AXES] = {0};
    int periodic[AXES] = {0};
    int position[AXES];
    MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
    MPI_Dims_create(rank_count, AXES, parts);
    MPI_Cart_create(MPI_COMM_WORLD, AXES, parts, periodic, 0, &own->ranks);
    MPI_Cart_get(own->ranks, AXES, parts, periodic, position);
    for (int axis = 0; axis < AXES; axis++) {
        if (size < (size_t)parts[axis]) {
            die("%zu cells cannot be split over %d ranks; raise --size", size, parts[axis]);
        }
        own->origin[axis] = size * position[axis] / parts[axis];
        own->owned.corner[axis] = 1;
        own->owned.size[axis] = size * (position[axis] + 1) / parts[axis] - own->origin[axis];
        own->all.size[axis] = own->owned.size[axis] + 2;
    }
    for (int axis = 0; axis < AXES; axis++) {
        const size_t last = own->owned.size[axis];
        int before = 0;
        int after = 0;
        MPI_Cart_shift(own->ranks, axis, 1, &before, &after);
        add_message(own, axis, 0, GPUBUF_WRITE, before);
        add_message(own, axis, 1, GPUBUF_READ, before);
        add_message(own, axis, last, GPUBUF_READ, after);
        add_message(own, axis, last + 1, GPUBUF_WRITE, after);
    }
}

static gpubuf_buffer *new_grid(const session *s, const subgrid *own, size_t size)
{
    const size_t *const stored = own->all.size;
    gpubuf_buffer *grid = new_buffer(s, "grid", stored[X] * stored[Y] * stored[Z], sizeof(float));
    gpubuf_operand cells = box_of(own, grid, GPUBUF_WRITE, &own->all);
    gpubuf_action *action = NULL;
    must(gpubuf_prepare_action(s->host, &cells, 1, &action));
    for (size_t z = 0; z < stored[Z]; z++) {
        for (size_t y = 0; y < stored[Y]; y++) {
            float *const row = row_of(action, &cells, y, z);
            for (size_t x = 0; x < stored[X]; x++) {
                row[x] = first_temperature(own->origin[X] + x, own->origin[Y] + y,
                                           own->origin[Z] + z, size);
            }
        }
    }
    must(gpubuf_register_action(action));
    return grid;
}

static void post(const subgrid *own, const gpubuf_action *action, const gpubuf_operand *cells,
                 int neighbour, MPI_Request *request)
{
    const size_t plane_bytes = gpubuf_action_plane_pitch(action, 0) * sizeof(float);
    MPI_Datatype plane;
    MPI_Datatype box;
    MPI_Type_vector((int)cells->rows, (int)cells->length, (int)cells->pitch, MPI_FLOAT, &plane);
    MPI_Type_create_hvector((int)gpubuf_operand_planes(cells), 1, (MPI_Aint)plane_bytes, plane,
                            &box);
    MPI_Type_commit(&box);
    if (cells->mode == GPUBUF_READ) {
        MPI_Isend(cells->pointer, 1, box, neighbour, 0, own->ranks, request);
    } else {
        MPI_Irecv(cells->pointer, 1, box, neighbour, 0, own->ranks, request);
    }
    MPI_Type_free(&box);
    MPI_Type_free(&plane);
}

/* Each message is an action on `side`, open until MPI has finished with it. */
static void exchange(const subgrid *own, gpubuf_buffer *grid, gpubuf_context *side)
{
    gpubuf_operand faces[MAX_MESSAGES];
    gpubuf_action *actions[MAX_MESSAGES];
    MPI_Request requests[MAX_MESSAGES];
    for (int i = 0; i < own->message_count; i++) {
        faces[i] = box_of(own, grid, own->messages[i].mode, &own->messages[i].cells);
    }
    must(gpubuf_prefetch(side, faces, own->message_count));
    for (int i = 0; i < own->message_count; i++) {
        must(gpubuf_prepare_action(side, &faces[i], 1, &actions[i]));
        must(gpubuf_wait_till_ready(actions[i]));
        post(own, actions[i], &faces[i], own->messages[i].neighbour, &requests[i]);
    }
    for (int left = own->message_count; left > 0; left--) {
        int done = 0;
        MPI_Waitany(own->message_count, requests, &done, MPI_STATUS_IGNORE);
        must(gpubuf_register_action(actions[done]));
    }
} /* NOLINT(clang-analyzer-optin.mpi.MPI-Checker): it does not know MPI_Waitany */

static void diffuse(const session *s, const subgrid *own, gpubuf_buffer *from, gpubuf_buffer *to)
{
    gpubuf_operand operands[] = {box_of(own, from, GPUBUF_READ, &own->all),
                                 box_of(own, to, GPUBUF_WRITE, &own->owned)};
    gpubuf_action *action = NULL;
    must(gpubuf_prepare_action(s->worker, operands, 2, &action));
    const gpubuf_operand boxes[] = {kernel_box(action, operands, 0),
                                    kernel_box(action, operands, 1)};
    launch(s, STENCIL, boxes, 2);
    must(gpubuf_register_action(action));
}

static uint64_t bytes_sent_each_step(const subgrid *own)
{
    uint64_t bytes = 0;
    for (const message *each = own->messages; each != own->messages + own->message_count; each++) {
        const size_t *const size = each->cells.size;
        bytes += each->mode == GPUBUF_READ ? size[X] * size[Y] * size[Z] * sizeof(float) : 0;
    }
    return bytes;
}

static uint64_t count_wrong_rows(const session *s, const subgrid *own, size_t size, size_t steps)
{
    float *const right = run_plainly(size, steps);
    const size_t side = size + 2;
    gpubuf_operand cells = box_of(own, own->grids[steps % 2], GPUBUF_READ, &own->owned);
    gpubuf_action *action = NULL;
    must(gpubuf_prepare_action(s->host, &cells, 1, &action));
    uint64_t wrong = 0;
    for (size_t z = 0; z < own->owned.size[Z]; z++) {
        for (size_t y = 0; y < own->owned.size[Y]; y++) {
            const size_t row = (own->origin[Z] + 1 + z) * side + own->origin[Y] + 1 + y;
            const void *const expected = right + row * side + own->origin[X] + 1;
            const void *const found = row_of(action, &cells, y, z);
            wrong += memcmp(found, expected, cells.length * sizeof(float)) != 0;
        }
    }
    must(gpubuf_register_action(action));
    free(right);
    return wrong;
}

static uint64_t sum_over_ranks(uint64_t value)
{
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    return value;
}

/* Every rank runs the whole problem plainly, and compares its own cells with that. */
static void report_and_check(const session *s, const subgrid *own, size_t size, size_t steps)
{
    const uint64_t ranks = sum_over_ranks(1);
    const uint64_t sent = sum_over_ranks(steps * bytes_sent_each_step(own));
    const uint64_t downloaded = sum_over_ranks(session_stat(s, "bytes_to_host"));
    const uint64_t wrong = sum_over_ranks(count_wrong_rows(s, own, size, steps));
    if (own->origin[X] || own->origin[Y] || own->origin[Z]) {
        return;
    }
    printf("%zu x %zu x %zu cells, %zu steps, %" PRIu64 " ranks, on the %s\n", size, size, size,
           steps, ranks, session_processor_name(s));
    printf("halo bytes sent: %" PRIu64 "\nbytes that left the GPUs: %" PRIu64 "\n", sent,
           downloaded);
    if (wrong) {
        die("check FAILED: %" PRIu64 " rows differ from a single-rank run", wrong);
    }
    puts("check passed: the result equals a single-rank run, bit for bit");
}

int main(int argc, char **argv)
{
    size_t size = 96;
    size_t steps = 100;
    bool cuda_aware = false;
    const example_option options[] = {
        {"size", "cells along a side (96)", .number = &size, .most = MAX_SIZE},
        {"steps", "time steps (100)", .number = &steps, .most = MAX_STEPS},
        {"cuda-aware", "give MPI device pointers; see conf/mpi.ini", .flag = &cuda_aware},
        {0},
    };
    parse_options(argc, argv, "Diffuses heat in a cube that is split over the ranks of mpiexec.",
                  NULL, options);

    /* The device is chosen first, since a CUDA-aware MPI binds to the current one. */
    const session s = session_open(cuda_aware ? KERNELS_FOR_CUDA : KERNELS_FOR_CUDA_AND_OPENCL,
                                   "gpubuf.device=local_rank");
    MPI_Init(&argc, &argv);
    subgrid own = {0};
    split(&own, size);
    own.grids[0] = new_grid(&s, &own, size);
    own.grids[1] = new_grid(&s, &own, size);

    for (size_t step = 0; step < steps; step++) {
        gpubuf_buffer *grid = own.grids[step % 2];
        exchange(&own, grid, cuda_aware ? s.worker : s.host);
        diffuse(&s, &own, grid, own.grids[(step + 1) % 2]);
    }
    report_and_check(&s, &own, size, steps);

    must(gpubuf_buffer_release(own.grids[0]));
    must(gpubuf_buffer_release(own.grids[1]));
    MPI_Comm_free(&own.ranks);
    MPI_Finalize();
    session_close(&s);
    return 0;
}
