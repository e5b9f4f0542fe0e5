/* A tiled matrix product that may be larger than the GPU. The loop itself is in tiles.c. */
#include "examples/bigmul/product.h"
#include "examples/common/options.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    CUDA_ORDER = 24576, /* Large enough to keep cuBLAS busy while the next tiles arrive. */
    SMALL_ORDER = 2048, /* Seconds at most on a CPU, which an OpenCL device may also be. */
    MAX_REPEATS = 1000
};

static void multiply(const session *s, size_t order, size_t tile, const char *file)
{
    const product p = product_create(s, order, tile, file);
    printf("order %zu, %zu bytes in all, tiles of %zu, on the %s\n", order,
           3 * order * order * sizeof(float), p.tile, session_processor_name(s));

    const double start = seconds();
    product_compute(s, &p, true);
    must(gpubuf_synchronize_to_host(p.c));
    const double elapsed = seconds() - start;
    printf("%.3f s, %.1f GFLOP/s\n", elapsed,
           2e-9 * (double)order * (double)order * (double)order / elapsed);
    if (s->processor != PROCESSOR_CPU) {
        printf("moved %" PRIu64 " bytes up and %" PRIu64 " down; at most %" PRIu64 " on the %s\n",
               session_stat(s, "bytes_to_device"), session_stat(s, "bytes_to_host"),
               session_stat(s, "device_reserved_peak"), session_processor_name(s));
    }

    product_check(s, &p);
    puts("check passed: C v = A (B v) exactly");
    product_release(&p);
}

int main(int argc, char **argv)
{
    size_t order = 0;
    size_t tile = 0;
    size_t repeats = 3;
    const char *file = NULL;
    bool measure = false;
    const example_option options[] = {
        {"size", "the matrices' order (24576 with CUDA, else 2048)", .number = &order,
         .most = MAX_ORDER},
        {"tile", "a tile's side (a quarter of the order)", .number = &tile, .most = MAX_ORDER},
        {"file", "keep A, B and C in this new memory-mapped file", .text = &file},
        {"benchmark", "compare rates, with a quarter of the data on the GPU", .flag = &measure},
        {"repeats", "timed runs of each benchmark row (3)", .number = &repeats,
         .most = MAX_REPEATS},
        {0},
    };
    parse_options(argc, argv,
                  "Multiplies two generated matrices of floats, tile by tile.\n"
                  "Try --set gpubuf.device_limit=2GiB to make them larger than the GPU.",
                  NULL, options);
    if (measure && file) {
        die("--benchmark measures page-locked memory, so it takes no --file");
    }
    const session s = session_open(KERNELS_FOR_CUDA_AND_OPENCL, NULL);
    if (order == 0) {
        order = s.processor == PROCESSOR_CUDA ? CUDA_ORDER : SMALL_ORDER;
    }
    if (measure) {
        benchmark(s, order, tile, repeats);
    } else {
        multiply(&s, order, tile, file);
        session_close(&s);
    }
    return 0;
}
