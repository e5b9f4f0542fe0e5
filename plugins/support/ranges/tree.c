/*
 * A treap: a search tree in which no node has a higher priority than its parent. Priorities are
 * pseudo-random, which keeps its depth logarithmic. tsearch cannot find "the first after".
 */
#include "plugins/support/ranges/tree.h"

#include <assert.h>

struct stretch *tree_first_after(const ranges *set, size_t offset)
{
    struct stretch *found = NULL;
    for (struct stretch *node = set->root; node;) {
        if (node->end > offset) {
            found = node;
            node = node->left;
        } else {
            node = node->right;
        }
    }
    return found;
}

/* A counter through an integer hash, so that a run can be repeated. */
static uint32_t next_priority(ranges *set)
{
    uint32_t mixed = ++set->insertions * 0x9E3779B9U;
    mixed = (mixed ^ (mixed >> 16)) * 0x85EBCA6BU;
    mixed = (mixed ^ (mixed >> 13)) * 0xC2B2AE35U;
    return mixed ^ (mixed >> 16);
}

void tree_insert(ranges *set, struct stretch *added)
{
    assert(added->start < added->end);
    assert(!tree_first_after(set, added->start) ||
           tree_first_after(set, added->start)->start >= added->end);
    added->priority = next_priority(set);
    struct stretch **link = &set->root;
    while (*link && (*link)->priority >= added->priority) {
        link = added->start < (*link)->start ? &(*link)->left : &(*link)->right;
    }
    /* It takes the place of this subtree, whose nodes are dealt to its two sides. */
    struct stretch *rest = *link;
    struct stretch **lower = &added->left;
    struct stretch **higher = &added->right;
    *link = added;
    while (rest) {
        if (rest->start < added->start) {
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
}

void tree_remove(ranges *set, const struct stretch *removed)
{
    struct stretch **link = &set->root;
    while (*link != removed) {
        link = removed->start < (*link)->start ? &(*link)->left : &(*link)->right;
    }
    /* Its two subtrees merge in its place, the higher priority first. */
    struct stretch *lower = removed->left;
    struct stretch *higher = removed->right;
    while (lower && higher) {
        if (lower->priority >= higher->priority) {
            *link = lower;
            link = &lower->right;
            lower = lower->right;
        } else {
            *link = higher;
            link = &higher->left;
            higher = higher->left;
        }
    }
    *link = lower ? lower : higher;
}
