/* A tiled matrix product that may be larger than the GPU. The loop itself is in tiles.c. */
#include "examples/bigmul/product.h"

#include <inttypes.h>
#include <stdio.h>

/* Large enough to keep each processor busy. */
enum {
    CPU_ORDER = 2048,
    GPU_ORDER = 24576,
    MAX_REPEATS = 1000
};

static void multiply(const session *s, size_t order, size_t tile, const char *file)
{
    const product p = product_create(s, order, tile, file);
    printf("order %zu, %zu bytes in all, tiles of %zu, on the %s\n", order,
           3 * order * order * sizeof(float), p.tile, s->on_gpu ? "GPU" : "CPU");

    const double start = seconds();
    product_compute(s, &p, true);
    must(gpubuf_synchronize_to_host(p.c));
    const double elapsed = seconds() - start;
    printf("%.3f s, %.1f GFLOP/s\n", elapsed,
           2e-9 * (double)order * (double)order * (double)order / elapsed);
    if (s->on_gpu) {
        printf("moved %" PRIu64 " bytes up and %" PRIu64 " down; at most %" PRIu64 " on the GPU\n",
               session_stat(s, "bytes_to_device"), session_stat(s, "bytes_to_host"),
               session_stat(s, "device_reserved_peak"));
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
        {"size", "the matrices' order (24576; 2048 on the CPU)", .number = &order,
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
    const session s = session_open(NULL);
    if (order == 0) {
        order = s.on_gpu ? GPU_ORDER : CPU_ORDER;
    }
    if (measure) {
        benchmark(s, order, tile, repeats);
    } else {
        multiply(&s, order, tile, file);
        session_close(&s);
    }
    return 0;
}
