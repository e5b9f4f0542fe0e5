/* An ordered set of disjoint address ranges, embedded as the first member of their owners. */
#ifndef TESTS_STANDIN_SRC_SPANS_H
#define TESTS_STANDIN_SRC_SPANS_H

#include <stdint.h>

struct span {
    uintptr_t start, end; /* may shrink while in a set */
    struct span *left, *right;
};

void spans_insert(struct span **root, struct span *span);
void spans_remove(struct span **root, const struct span *span);
/* The owner of the lowest span that overlaps [start, end), or NULL. */
void *spans_first(struct span *root, uintptr_t start, uintptr_t end);

/* The SplitMix64 finaliser. */
static inline uint64_t scramble(uint64_t value)
{
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9U;
    value = (value ^ (value >> 27)) * 0x94d049bb133111ebU;
    return value ^ (value >> 31);
}

#endif
