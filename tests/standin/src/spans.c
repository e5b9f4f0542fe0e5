/* A treap whose priorities are a hash of each node's own address. */
#include "tests/standin/src/spans.h"

#include <stddef.h>

static uint64_t priority(const struct span *span)
{
    return scramble((uintptr_t)span);
}

static struct span **child_toward(struct span *parent, const struct span *span)
{
    return span->start < parent->start ? &parent->left : &parent->right;
}

void spans_insert(struct span **root, struct span *span)
{
    const uint64_t own = priority(span);
    while (*root && priority(*root) > own)
        root = child_toward(*root, span);
    struct span **lower = &span->left;
    struct span **higher = &span->right;
    for (struct span *rest = *root; rest;) {
        if (rest->start < span->start) {
            *lower = rest;
            lower = &rest->right;
            rest = rest->right;
        } else {
            *higher = rest;
            higher = &rest->left;
            rest = rest->left;
        }
    }
    *lower = NULL;
    *higher = NULL;
    *root = span;
}

void spans_remove(struct span **root, const struct span *span)
{
    while (*root != span)
        root = child_toward(*root, span);
    struct span *lower = span->left;
    struct span *higher = span->right;
    while (lower && higher) {
        if (priority(lower) > priority(higher)) {
            *root = lower;
            root = &lower->right;
            lower = lower->right;
        } else {
            *root = higher;
            root = &higher->left;
            higher = higher->left;
        }
    }
    *root = lower ? lower : higher;
}

void *spans_first(struct span *root, uintptr_t start, uintptr_t end)
{
    struct span *first = NULL;
    while (root) {
        if (root->end > start) {
            first = root;
            root = root->left;
        } else {
            root = root->right;
        }
    }
    return first && first->start < end && start < end ? first : NULL;
}
