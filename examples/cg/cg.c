/* Conjugate gradient, with an option to replay its loop as a CUDA graph. */
#include "examples/cg/kernels.h"
#include "examples/cg/matrix.h"
#include "examples/common/options.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define TOLERANCE 1e-8 /* Of the residual's length over the right-hand side's. */

enum {
    BATCH = 10, /* Iterations between two looks at the residual, each of which waits for the GPU. */
    MAX_POISSON_SIDE = 16384, /* The matrix still fits 32-bit indices. */
};

/* The matrix, then what an iteration changes. */
enum {
    STARTS,
    COLUMNS,
    VALUES,
    SCALARS,
    X,
    R,
    P,
    Q,
    BUFFERS
};

typedef struct {
    const session *session;
    gpubuf_buffer *buffers[BUFFERS];
    cg_scalars *progress; /* The context's page-locked scalar scratch. */
} solver;

static gpubuf_operand use(const solver *cg, int which, gpubuf_mode mode)
{
    return gpubuf_range(cg->buffers[which], mode, 0, gpubuf_buffer_length(cg->buffers[which]));
}

static void run(const solver *cg, const char *label, kernel work, gpubuf_operand *operands,
                size_t count)
{
    gpubuf_action *action = NULL;
    must(gpubuf_prepare_action_with(cg->session->worker, operands, count, 0, label, &action));
    launch(cg->session, work, operands, count);
    must(gpubuf_register_action(action));
}

static void iterate(const solver *cg)
{
    gpubuf_operand multiply[] = {use(cg, STARTS, GPUBUF_READ), use(cg, COLUMNS, GPUBUF_READ),
                                 use(cg, VALUES, GPUBUF_READ), use(cg, P, GPUBUF_READ),
                                 use(cg, Q, GPUBUF_WRITE)};
    run(cg, "multiply", (kernel){.cpu = multiply_cpu, .cuda = multiply_cuda}, multiply,
        MULTIPLY_OPERANDS);

    gpubuf_operand advance[] = {use(cg, SCALARS, GPUBUF_READ_WRITE), use(cg, P, GPUBUF_READ),
                                use(cg, Q, GPUBUF_READ), use(cg, X, GPUBUF_READ_WRITE),
                                use(cg, R, GPUBUF_READ_WRITE)};
    run(cg, "advance", (kernel){.cpu = advance_cpu, .cuda = advance_cuda}, advance,
        ADVANCE_OPERANDS);

    gpubuf_operand turn[] = {use(cg, SCALARS, GPUBUF_READ_WRITE), use(cg, R, GPUBUF_READ),
                             use(cg, P, GPUBUF_READ_WRITE)};
    run(cg, "turn", (kernel){.cpu = turn_cpu, .cuda = turn_cuda}, turn, TURN_OPERANDS);
}

/* Queues some iterations, then a copy of the scalars for the host to look at. */
static void queue_batch(const solver *cg)
{
    for (int i = 0; i < BATCH; i++) {
        iterate(cg);
    }
    gpubuf_context *worker = cg->session->worker;
    gpubuf_operand scalars = use(cg, SCALARS, GPUBUF_READ);
    gpubuf_action *action = NULL;
    must(gpubuf_prepare_action(worker, &scalars, 1, &action));
    launch_copy(cg->session, cg->progress, scalars.pointer, sizeof(cg_scalars));
    must(gpubuf_register_action(action));
}

static bool needs_another_batch(const solver *cg)
{
    must(gpubuf_context_synchronize(cg->session->worker));
    return cg_is_running(cg->progress);
}

/* One outer action holds all that the graph touches, and the captured actions nest in it. */
static void finish_by_graph(const solver *cg)
{
    gpubuf_context *worker = cg->session->worker;
    gpubuf_operand everything[BUFFERS];
    for (int i = 0; i < BUFFERS; i++) {
        everything[i] = use(cg, i, i < SCALARS ? GPUBUF_READ : GPUBUF_READ_WRITE);
    }
    gpubuf_action *outer = NULL;
    must(gpubuf_prepare_action_with(worker, everything, BUFFERS, 0, "graph", &outer));

    must(gpubuf_context_begin_capture(worker));
    cuda_begin_capture(worker);
    queue_batch(cg);
    cuda_graph graph = cuda_end_capture(worker);
    must(gpubuf_context_end_capture(worker));

    size_t replays = 0;
    for (; needs_another_batch(cg); replays++) {
        cuda_launch_graph(worker, graph);
    }
    must(gpubuf_register_action(outer));
    cuda_destroy_graph(graph);
    printf("replayed a graph of %d iterations %zu times\n", BATCH, replays);
}

static gpubuf_buffer *buffer_of(const session *s, const char *label, const void *data,
                                size_t length, size_t element_size)
{
    gpubuf_buffer *buffer = new_buffer(s, label, length, element_size);
    must(gpubuf_set_data(buffer, data, 0, 1, length));
    return buffer;
}

static double squared_length(const double *vector, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        sum += vector[i] * vector[i];
    }
    return sum;
}

/* Solves a x = b, from an x of zeros. Returns the scalars as they were at the end. */
static cg_scalars solve(const session *s, const matrix *a, const double *b, double *x, size_t limit,
                        bool by_graph)
{
    const double rho = squared_length(b, a->order);
    const cg_scalars start = {
        .rho = rho, .target = rho * TOLERANCE * TOLERANCE, .one = 1, .limit = limit};
    void *scratch = NULL;
    must(gpubuf_context_scratch(s->worker, GPUBUF_SCRATCH_SCALAR, &scratch));
    solver cg = {.session = s, .progress = scratch};
    cg.buffers[STARTS] = buffer_of(s, "row starts", a->starts, a->order + 1, sizeof(int32_t));
    cg.buffers[COLUMNS] = buffer_of(s, "columns", a->columns, a->stored, sizeof(int32_t));
    cg.buffers[VALUES] = buffer_of(s, "values", a->values, a->stored, sizeof(double));
    cg.buffers[SCALARS] = buffer_of(s, "scalars", &start, 1, sizeof start);
    cg.buffers[X] = buffer_of(s, "x", x, a->order, sizeof(double));
    cg.buffers[R] = buffer_of(s, "r", b, a->order, sizeof(double));
    cg.buffers[P] = buffer_of(s, "p", b, a->order, sizeof(double));
    cg.buffers[Q] = new_buffer(s, "q", a->order, sizeof(double));

    queue_batch(&cg); /* Never captured: cuBLAS and cuSPARSE set themselves up in it. */
    if (by_graph) {
        finish_by_graph(&cg);
    } else {
        while (needs_another_batch(&cg)) {
            queue_batch(&cg);
        }
    }
    must(gpubuf_get_data(cg.buffers[X], x, 0, 1, a->order));
    for (int i = 0; i < BUFFERS; i++) {
        must(gpubuf_buffer_release(cg.buffers[i]));
    }
    return *cg.progress;
}

/* Works the residual out afresh, without gpubuf. Rounding lets it drift from the solver's own. */
static void check(const matrix *a, const double *b, const double *x, const cg_scalars *end)
{
    if (end->indefinite) {
        die("the matrix is not positive definite, or its values overflow");
    }
    if (end->rho > end->target) {
        die("no convergence in %" PRIu64 " iterations; raise --iterations", end->iterations);
    }
    double *residual = allocate(a->order, sizeof(double));
    matrix_multiply(a, x, residual);
    for (size_t i = 0; i < a->order; i++) {
        residual[i] -= b[i];
    }
    const double error = sqrt(squared_length(residual, a->order) / squared_length(b, a->order));
    free(residual);
    if (!(error <= 10 * TOLERANCE)) {
        die("check FAILED: the relative residual is %.2g on the CPU", error);
    }
    printf("check passed: the relative residual is %.2g on the CPU\n", error);
}

/* One with a known solution, so that rounding cannot put the tolerance out of reach. */
static double *right_hand_side(const matrix *a)
{
    double *solution = allocate(a->order, sizeof(double));
    double *b = allocate(a->order, sizeof(double));
    for (size_t i = 0; i < a->order; i++) {
        solution[i] = 2 + sin((double)i);
    }
    matrix_multiply(a, solution, b);
    free(solution);
    if (!isnormal(squared_length(b, a->order))) {
        die("the matrix is singular, or its values are too large or small to square");
    }
    return b;
}

int main(int argc, char **argv)
{
    size_t side = 256;
    size_t limit = 100000;
    bool by_graph = false;
    const example_option options[] = {
        {"size", "the Poisson grid's side (256)", .number = &side, .most = MAX_POISSON_SIDE},
        {"iterations", "give up after this many (100000)", .number = &limit, .most = INT32_MAX},
        {"graph", "replay the loop as a CUDA graph", .flag = &by_graph},
        {0},
    };
    const char *path =
        parse_options(argc, argv,
                      "Solves A x = b by conjugate gradient, for a symmetric positive "
                      "definite\nMatrix Market file or a Poisson problem.",
                      "[MATRIX.mtx | MATRIX.mtx.gz | MATRIX.tar.gz]", options);
    const matrix a = path ? matrix_read(path) : matrix_poisson(side);
    double *b = right_hand_side(&a);
    double *x = allocate(a.order, sizeof(double));

    const session s = session_open(KERNELS_FOR_CUDA, NULL);
    const bool has_graphs = s.processor == PROCESSOR_CUDA;
    printf("%zu unknowns, %zu entries, on the %s%s\n", a.order, a.stored,
           session_processor_name(&s), by_graph && !has_graphs ? ", which has no graphs" : "");
    const cg_scalars end = solve(&s, &a, b, x, limit, by_graph && has_graphs);
    printf("%" PRIu64 " iterations; gpubuf moved %" PRIu64 " bytes up and %" PRIu64 " down\n",
           end.iterations, session_stat(&s, "bytes_to_device"), session_stat(&s, "bytes_to_host"));
    session_close(&s);

    check(&a, b, x, &end);
    free(x);
    free(b);
    matrix_free(&a);
    return 0;
}
