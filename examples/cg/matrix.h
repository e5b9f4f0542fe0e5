/* Symmetric sparse matrices in compressed rows: read from a file, or generated. */
#ifndef EXAMPLES_CG_MATRIX_H
#define EXAMPLES_CG_MATRIX_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    size_t order;
    size_t stored;    /* Elements; the rest are zero. */
    int32_t *starts;  /* Of each row's elements, and the end of the last. */
    int32_t *columns; /* Ascending within a row. */
    double *values;
} matrix;

/* The five-point Laplacian on a square grid. */
matrix matrix_poisson(size_t side);

/* Reads a Matrix Market coordinate file. Dies, naming the line, unless it suits the solver. */
matrix matrix_read(const char *path);

void matrix_multiply(const matrix *a, const double *x, double *product);
void matrix_free(const matrix *a);

#endif
