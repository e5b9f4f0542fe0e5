/* A product C = A B of square matrices that need not fit on the GPU. */
#ifndef EXAMPLES_BIGMUL_PRODUCT_H
#define EXAMPLES_BIGMUL_PRODUCT_H

#include "examples/common/example.h"

/* Elements of A and B are small whole numbers, so up to this order every sum is exact. */
#define MAX_ORDER ((size_t)1 << 19)

typedef struct {
    size_t order, tile;
    gpubuf_buffer *a, *b, *c;
} product;

/* Makes and fills A and B: in memory, or if `file` is not NULL, with C in that new mapped file.
   A `tile` of 0 is a quarter of the order. */
product product_create(const session *s, size_t order, size_t tile, const char *file);
void product_release(const product *p);

/* Runs the tile loop. If `fetch`, finished tiles go to the host meanwhile. */
void product_compute(const session *s, const product *p, bool fetch);

/* Dies unless C = A B. */
void product_check(const session *s, const product *p);

/* matrix * vector on the CPU, for the caller to free. */
double *times_vector(const session *s, gpubuf_buffer *matrix, const double *vector, size_t order);

/* Prints the rates in memory and with a quarter of the data on the GPU, beside their baselines.
   It closes the session, to open another under the limit. */
void benchmark(session s, size_t order, size_t tile, size_t repeats);

#endif
