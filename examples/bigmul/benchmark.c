/* What it costs to keep only a quarter of the data on the GPU. Every result is checked. */
#include "examples/bigmul/gemm.h"
#include "examples/bigmul/product.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    PANELS = 32 /* Bands of rows in each matrix, for the streaming pass: several fit the limit. */
};

typedef struct {
    const session *s;
    const product *p;
    gpubuf_buffer *ones, *row_sums; /* For the streaming pass. */
    void *locked, *device;          /* For the bare link: a panel on each side. */
} workload;

static int ascending(const void *left, const void *right)
{
    const double a = *(const double *)left;
    const double b = *(const double *)right;
    return (a > b) - (a < b);
}

/* The median, after a run to warm up. */
static double time_of(void (*run)(const workload *), const workload *w, size_t repeats)
{
    double *times = allocate(repeats + 1, sizeof(double));
    for (size_t i = 0; i <= repeats; i++) {
        const double start = seconds();
        run(w);
        must(gpubuf_context_synchronize(w->s->worker));
        times[i] = seconds() - start;
    }
    qsort(times + 1, repeats, sizeof(double), ascending);
    const double median = times[1 + repeats / 2];
    free(times);
    return median;
}

static void multiply_in_place(const workload *w)
{
    product_compute(w->s, w->p, false);
}

static void multiply_and_fetch(const workload *w)
{
    product_compute(w->s, w->p, true);
    must(gpubuf_synchronize_to_host(w->p->c));
}

static void multiply_by_xt(const workload *w)
{
    const size_t n = w->p->order;
    gpubuf_operand whole[] = {gpubuf_tile(w->p->a, GPUBUF_READ, 0, n, n, n),
                              gpubuf_tile(w->p->b, GPUBUF_READ, 0, n, n, n),
                              gpubuf_tile(w->p->c, GPUBUF_WRITE, 0, n, n, n)};
    gpubuf_action *action = NULL;
    must(gpubuf_prepare_action(w->s->host, whole, 3, &action));
    launch(w->s, (kernel){.cpu = gemm_cpu, .cuda = gemm_xt}, whole, 3);
    must(gpubuf_context_synchronize(w->s->worker));
    must(gpubuf_register_action(action));
}

static double product_rate(const char *name, void (*run)(const workload *), const workload *w,
                           size_t repeats)
{
    const float zero = 0;
    must(gpubuf_buffer_fill(w->p->c, w->s->host, &zero));
    const double n = (double)w->p->order;
    const double rate = 2 * n * n * n / time_of(run, w, repeats) * 1e-9;
    product_check(w->s, w->p);
    printf("%-44s%10.1f GFLOP/s\n", name, rate);
    fflush(stdout);
    return rate;
}

static size_t panel_rows(const product *p)
{
    return (p->order + PANELS - 1) / PANELS;
}

/* The band that starts at row `first`, counting the rows of A and then those of B. */
static gpubuf_operand panel(const product *p, size_t first)
{
    const size_t n = p->order;
    const size_t row = first % n;
    const size_t rows = n - row < panel_rows(p) ? n - row : panel_rows(p);
    return gpubuf_tile(first < n ? p->a : p->b, GPUBUF_READ, row * n, n, rows, n);
}

/* Sums the rows of A and B: so little arithmetic that the link sets the pace. */
static void stream(const workload *w)
{
    const size_t n = w->p->order;
    for (size_t first = 0; first < 2 * n;) {
        const gpubuf_operand rows = panel(w->p, first);
        gpubuf_operand operands[] = {
            rows, gpubuf_tile(w->ones, GPUBUF_READ, 0, 1, n, 1),
            gpubuf_tile(w->row_sums, GPUBUF_WRITE, first, 1, rows.rows, 1)};
        gpubuf_action *action = NULL;
        must(gpubuf_prepare_action(w->s->worker, operands, 3, &action));
        launch(w->s, GEMM, operands, 3);
        must(gpubuf_register_action(action));
        first += rows.rows;
    }
}

static void check_row_sums(const workload *w)
{
    const size_t n = w->p->order;
    float *sums = allocate(2 * n, sizeof(float));
    double *ones = allocate(n, sizeof(double));
    must(gpubuf_get_data(w->row_sums, sums, 0, 1, 2 * n));
    for (size_t i = 0; i < n; i++) {
        ones[i] = 1;
    }
    double *of_a = times_vector(w->s, w->p->a, ones, n);
    double *of_b = times_vector(w->s, w->p->b, ones, n);
    for (size_t i = 0; i < n; i++) {
        if (sums[i] != of_a[i] || sums[n + i] != of_b[i]) {
            die("check FAILED: the streaming pass got row %zu wrong", i);
        }
    }
    free(of_b);
    free(of_a);
    free(ones);
    free(sums);
}

/* The streaming pass's bytes, as plain copies from page-locked memory. */
static void copy_bare(const workload *w)
{
    for (size_t first = 0; first < 2 * w->p->order;) {
        const gpubuf_operand rows = panel(w->p, first);
        launch_copy(w->s, w->device, w->locked, rows.rows * rows.length * sizeof(float));
        first += rows.rows;
    }
}

static void compare_streaming(workload *w, size_t repeats)
{
    const session *s = w->s;
    const size_t n = w->p->order;
    const double gigabytes = 2.0 * (double)(n * n * sizeof(float)) * 1e-9;
    const float one = 1;
    w->ones = new_buffer(s, "ones", n, sizeof(float));
    w->row_sums = new_buffer(s, "row sums", 2 * n, sizeof(float));
    must(gpubuf_buffer_fill(w->ones, s->host, &one));
    const double streamed = gigabytes / time_of(stream, w, repeats);
    check_row_sums(w);
    must(gpubuf_buffer_release(w->row_sums));
    must(gpubuf_buffer_release(w->ones));

    const size_t panel_bytes = panel_rows(w->p) * n * sizeof(float);
    must(gpubuf_malloc(s->host, panel_bytes, &w->locked));
    must(gpubuf_malloc(s->worker, panel_bytes, &w->device));
    const double link = gigabytes / time_of(copy_bare, w, repeats);
    must(gpubuf_free(s->worker, w->device));
    must(gpubuf_free(s->host, w->locked));

    printf("%-44s%10.1f GB/s\n", "page-locked copies", link);
    printf("%-44s%10.1f GB/s\n", "streaming pass, a quarter on the GPU", streamed);
    printf("  %.0f%% of the link's rate\n", 100 * streamed / link);
}

static void measure_limited(size_t order, size_t tile, size_t repeats, double in_memory)
{
    char limit[64];
    snprintf(limit, sizeof limit, "gpubuf.device_limit=%zu", 3 * order * order * sizeof(float) / 4);
    const session s = session_open(KERNELS_FOR_CUDA_AND_OPENCL, limit);
    const product p = product_create(&s, order, tile, NULL);
    workload w = {.s = &s, .p = &p};
    const double limited =
        product_rate("product, a quarter on the GPU", multiply_and_fetch, &w, repeats);
    printf("  %.0f%% of the rate in memory\n", 100 * limited / in_memory);
    if (s.processor == PROCESSOR_CUDA) {
        product_rate("product by cuBLASXt, from host memory", multiply_by_xt, &w, repeats);
    }
    compare_streaming(&w, repeats);
    product_release(&p);
    session_close(&s);
}

void benchmark(session s, size_t order, size_t tile, size_t repeats)
{
    const product p = product_create(&s, order, tile, NULL);
    printf("order %zu, tiles of %zu, on the %s; medians of %zu\n", order, p.tile,
           session_processor_name(&s), repeats);
    const workload w = {.s = &s, .p = &p};
    const double in_memory = product_rate("product, in memory", multiply_in_place, &w, repeats);
    const bool spills =
        s.processor != PROCESSOR_CPU && gpubuf_buffer_memory_kind(p.a) == GPUBUF_MEMORY_MIRRORED;
    product_release(&p);
    session_close(&s);

    if (spills) {
        measure_limited(order, tile, repeats, in_memory);
    } else {
        puts("the other rows need a GPU, and a strategy that keeps copies on it");
    }
    puts("check passed: every result is right");
}
