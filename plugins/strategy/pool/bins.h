/* Free blocks by size: two levels of bitmaps find a fit in constant time. */
#ifndef PLUGINS_STRATEGY_POOL_BINS_H
#define PLUGINS_STRATEGY_POOL_BINS_H

#include "plugins/strategy/pool/block.h"

#include <float.h>

enum {
    BIN_COLUMN_BITS = 6, /* sizes in one bin differ by under one part in 64 */
    BIN_COLUMNS = 1 << BIN_COLUMN_BITS,
    BIN_ROWS = 41, /* a row for each power of two, up to twice MAX_BLOCK_BYTES */
};

#define MAX_BLOCK_BYTES ((size_t)1 << 47)

typedef struct bins {
    /* The block added last, or NULL. It is often the next to go, so it is filed only when another
     * comes. */
    block *newest;
    uint64_t rows;              /* which words of `columns` are not zero */
    uint64_t columns[BIN_ROWS]; /* which of `heads` are not NULL */
    block *heads[BIN_ROWS * BIN_COLUMNS];
} bins;

/* The exponent and first mantissa bits of a size as a double, which one instruction works out. */
static FAST_PATH size_t float_prefix(size_t size)
{
    const union {
        double value;
        uint64_t bits;
    } number = {.value = (double)(int64_t)size};
    return number.bits >> (DBL_MANT_DIG - 1 - BIN_COLUMN_BITS);
}

/* Larger sizes never have lower bins. `size` is at least GPUBUF_ALIGNMENT. */
static FAST_PATH size_t bin_of(size_t size)
{
    return float_prefix(size) - float_prefix(GPUBUF_ALIGNMENT);
}

static FAST_PATH void bins_file(bins *self, block *added)
{
    const size_t bin = bin_of(added->size);
    added->bin = (uint16_t)bin;
    block_push(&self->heads[bin], added);
    self->columns[bin / BIN_COLUMNS] |= UINT64_C(1) << bin % BIN_COLUMNS;
    self->rows |= UINT64_C(1) << bin / BIN_COLUMNS;
}

static FAST_PATH void bins_insert(bins *self, block *added)
{
    block *const previous = self->newest;
    self->newest = added;
    if (previous) {
        bins_file(self, previous);
    }
}

/* Afterwards every block is in a bin. */
static inline void bins_file_newest(bins *self)
{
    bins_insert(self, NULL);
}

static FAST_PATH void bins_remove(bins *self, const block *removed)
{
    if (removed == self->newest) {
        self->newest = NULL;
        return;
    }
    const size_t bin = removed->bin;
    block_unlink(removed);
    /* Both bits are set, so `^` clears those left with no block. Branches would be mispredicted. */
    uint64_t *const columns = &self->columns[bin / BIN_COLUMNS];
    *columns ^= (uint64_t)!self->heads[bin] << bin % BIN_COLUMNS;
    self->rows ^= (uint64_t) !*columns << bin / BIN_COLUMNS;
}

/* A block of the lowest bin above `bin` that has one, or NULL. */
static FAST_PATH block *bins_first_above(const bins *self, size_t bin)
{
    const uint64_t above = ~UINT64_C(1);
    size_t row = bin / BIN_COLUMNS;
    uint64_t columns = self->columns[row] & above << bin % BIN_COLUMNS;
    if (!columns) {
        const uint64_t rows = self->rows & above << row;
        if (!rows) {
            return NULL;
        }
        row = (unsigned)__builtin_ctzll(rows);
        columns = self->columns[row];
    }
    return self->heads[row * BIN_COLUMNS + (unsigned)__builtin_ctzll(columns)];
}

#endif
