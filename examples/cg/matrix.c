/* Symmetric sparse matrices in compressed rows: read from a file, or generated. */
#include "examples/cg/matrix.h"

#include "examples/cg/lines.h"
#include "examples/common/example.h"

#include <assert.h>
#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    MAX_LINE = 4096,           /* The format allows 1,024 characters. */
    MAX_ELEMENTS = 1000000000, /* Mirrored, they still fit 32-bit indices. */
};

typedef struct {
    int32_t row, column;
    double value;
} element;

typedef struct {
    element *items;
    size_t count, capacity;
} element_list;

typedef struct {
    line_source source;
    size_t line_number;
    char line[MAX_LINE];
    char *rest; /* What is still unread of the line. */
} reader;

static void append(element_list *list, size_t row, size_t column, double value)
{
    if (list->count == list->capacity) {
        list->capacity = 2 * list->capacity + 64;
        list->items = reallocarray(list->items, list->capacity, sizeof(element));
        if (!list->items) {
            die("no memory for %zu matrix entries", list->capacity);
        }
    }
    list->items[list->count++] = (element){(int32_t)row, (int32_t)column, value};
}

static int by_position(const void *left, const void *right)
{
    const element *a = left;
    const element *b = right;
    return a->row != b->row ? a->row - b->row : a->column - b->column;
}

/* Sorts the elements, and adds up those in one place. */
static void sort_and_merge(element_list *list)
{
    if (list->count == 0) {
        return;
    }
    qsort(list->items, list->count, sizeof(element), by_position);
    size_t last = 0;
    for (size_t i = 1; i < list->count; i++) {
        if (by_position(&list->items[last], &list->items[i]) == 0) {
            list->items[last].value += list->items[i].value;
        } else {
            list->items[++last] = list->items[i];
        }
    }
    list->count = last + 1;
}

/* Takes a sorted and merged list, and frees it. */
static matrix to_compressed_rows(const element_list *list, size_t order)
{
    const matrix a = {order, list->count, allocate(order + 1, sizeof(int32_t)),
                      allocate(list->count, sizeof(int32_t)),
                      allocate(list->count, sizeof(double))};
    for (size_t i = 0; i < list->count; i++) {
        assert(i == 0 || by_position(&list->items[i - 1], &list->items[i]) < 0);
        a.starts[list->items[i].row + 1]++;
        a.columns[i] = list->items[i].column;
        a.values[i] = list->items[i].value;
    }
    for (size_t row = 0; row < order; row++) {
        a.starts[row + 1] += a.starts[row];
    }
    free(list->items);
    return a;
}

matrix matrix_poisson(size_t side)
{
    element_list list = {0};
    for (size_t cell = 0; cell < side * side; cell++) {
        const size_t x = cell % side;
        const size_t y = cell / side;
        const size_t columns[] = {cell - side, cell - 1, cell, cell + 1, cell + side};
        const bool inside[] = {y > 0, x > 0, true, x + 1 < side, y + 1 < side};
        for (size_t i = 0; i < 5; i++) {
            if (inside[i]) {
                append(&list, cell, columns[i], columns[i] == cell ? 4 : -1);
            }
        }
    }
    return to_compressed_rows(&list, side * side);
}

__attribute__((noreturn)) static void refuse(const reader *in, const char *reason)
{
    die("%s:%zu: %s", in->source.path, in->line_number, reason);
}

static bool read_line(reader *in)
{
    in->line_number++;
    in->rest = lines_next(&in->source, in->line, sizeof in->line);
    return in->rest != NULL;
}

static bool line_is_used_up(reader *in)
{
    in->rest += strspn(in->rest, " \t\r\n");
    return !*in->rest;
}

/* Moves to the next line that is neither blank nor a comment. */
static bool read_data_line(reader *in)
{
    while (read_line(in)) {
        if (!strchr(in->line, '\n') && !lines_ended(&in->source)) {
            refuse(in, "the line is too long, or is not text");
        }
        if (!line_is_used_up(in) && *in->rest != '%') {
            return true;
        }
    }
    return false;
}

static double read_value(reader *in)
{
    const char *start = in->rest;
    const double value = strtod(start, &in->rest);
    if (in->rest == start || !isfinite(value) ||
        (*in->rest && !isspace((unsigned char)*in->rest))) {
        refuse(in, "expected three finite numbers");
    }
    return value;
}

static size_t read_count(reader *in, const char *name, size_t most)
{
    const double value = read_value(in);
    if (value < 1 || value > (double)most || value != floor(value)) {
        die("%s:%zu: the %s is not a whole number from 1 to %zu", in->source.path, in->line_number,
            name, most);
    }
    return (size_t)value;
}

/* True if the file holds one triangle of a symmetric matrix. */
static bool read_banner(reader *in)
{
    char words[5][32];
    if (!read_line(in) ||
        sscanf(in->line, "%31s %31s %31s %31s %31s", words[0], words[1], words[2], words[3],
               words[4]) != 5 ||
        !strcasestr(words[0], "%%MatrixMarket")) {
        refuse(in, "not a Matrix Market file, which starts with %%MatrixMarket");
    }
    const bool triangle = strcasecmp(words[4], "symmetric") == 0;
    if (strcasecmp(words[1], "matrix") != 0 || strcasecmp(words[2], "coordinate") != 0 ||
        (strcasecmp(words[3], "real") != 0 && strcasecmp(words[3], "integer") != 0) ||
        (!triangle && strcasecmp(words[4], "general") != 0)) {
        refuse(in, "only 'matrix coordinate', real or integer, symmetric or general, is supported");
    }
    return triangle;
}

static element_list read_elements(reader *in, size_t order, size_t count, bool triangle)
{
    element_list list = {0};
    for (size_t done = 0; done < count; done++) {
        if (!read_data_line(in)) {
            die("%s ends after %zu of its %zu entries", in->source.path, done, count);
        }
        const size_t i = read_count(in, "row", order) - 1;
        const size_t j = read_count(in, "column", order) - 1;
        const double value = read_value(in);
        if (!line_is_used_up(in)) {
            refuse(in, "expected only a row, a column and a value");
        }
        append(&list, i, j, value);
        if (triangle && i != j) {
            append(&list, j, i, value);
        }
    }
    if (read_data_line(in)) {
        refuse(in, "there are more entries than the size line says");
    }
    return list;
}

static void require_symmetry(const element_list *list, const char *path)
{
    for (size_t i = 0; i < list->count; i++) {
        const element e = list->items[i];
        const element *mirror = bsearch(&(element){.row = e.column, .column = e.row}, list->items,
                                        list->count, sizeof(element), by_position);
        if (fabs((mirror ? mirror->value : 0) - e.value) > 1e-12 * fabs(e.value)) {
            die("%s: the matrix is not symmetric at row %d, column %d", path, e.row + 1,
                e.column + 1);
        }
    }
}

matrix matrix_read(const char *path)
{
    reader in = {.source = lines_open(path)};
    const bool triangle = read_banner(&in);
    if (!read_data_line(&in)) {
        refuse(&in, "the line with the matrix's size is missing");
    }
    const size_t order = read_count(&in, "number of rows", MAX_ELEMENTS);
    if (read_count(&in, "number of columns", MAX_ELEMENTS) != order) {
        refuse(&in, "the matrix is not square");
    }
    const size_t count = read_count(&in, "number of entries", MAX_ELEMENTS);
    if (count < order) {
        refuse(&in, "the matrix is not positive definite: it has fewer entries than rows");
    }
    element_list list = read_elements(&in, order, count, triangle);
    lines_close(&in.source);
    sort_and_merge(&list);
    require_symmetry(&list, path);
    return to_compressed_rows(&list, order);
}

void matrix_multiply(const matrix *a, const double *x, double *product)
{
    for (size_t row = 0; row < a->order; row++) {
        double sum = 0;
        for (int32_t i = a->starts[row]; i < a->starts[row + 1]; i++) {
            sum += a->values[i] * x[a->columns[i]];
        }
        product[row] = sum;
    }
}

void matrix_free(const matrix *a)
{
    free(a->starts);
    free(a->columns);
    free(a->values);
}
