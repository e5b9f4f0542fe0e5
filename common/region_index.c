/* A treap of regions, in which each node knows the bounds of its subtree. */
#include "common/region_index.h"

#include <assert.h>

static FAST_PATH bool is_before(const struct region_key *a, const struct region_key *b)
{
    if (a->set != b->set) {
        return a->set < b->set;
    }
    if (a->stride != b->stride) {
        return a->stride < b->stride;
    }
    if (a->column != b->column) {
        return a->column < b->column;
    }
    return a->offset != b->offset ? a->offset < b->offset : a->node < b->node;
}

/* A hash of the address is random enough to keep the tree balanced. */
static uint64_t priority_of(const struct region_node *node)
{
    const uint64_t golden_ratio = UINT64_C(0x9E3779B97F4A7C15);
    const uint64_t mixed = (uintptr_t)node * golden_ratio;
    return (mixed ^ (mixed >> 32)) * golden_ratio;
}

static FAST_PATH void include(struct region_bounds *bounds, const struct region_node *subtree)
{
    if (subtree) {
        bounds->start = min_size(bounds->start, subtree->bounds.start);
        bounds->end = max_size(bounds->end, subtree->bounds.end);
        bounds->stride = bounds->stride == subtree->bounds.stride ? bounds->stride : 0;
    }
    if (subtree && bounds->stride) {
        bounds->first_column = min_size(bounds->first_column, subtree->bounds.first_column);
        bounds->end_column = max_size(bounds->end_column, subtree->bounds.end_column);
    }
}

static struct region_node *with_new_bounds(struct region_node *node)
{
    const struct region_key *const key = &node->key;
    struct region_bounds bounds = {key->offset, region_end(&node->region), key->stride, key->column,
                                   key->column + node->region.bytes};
    include(&bounds, node->left);
    include(&bounds, node->right);
    node->bounds = bounds;
    return node;
}

static void split(struct region_node *tree, const struct region_key *key,
                  struct region_node **before, struct region_node **after)
{
    if (!tree) {
        *before = *after = NULL;
    } else if (is_before(&tree->key, key)) {
        split(tree->right, key, &tree->right, after);
        *before = with_new_bounds(tree);
    } else {
        split(tree->left, key, before, &tree->left);
        *after = with_new_bounds(tree);
    }
}

static struct region_node *join(struct region_node *before, struct region_node *after)
{
    if (!before || !after) {
        return before ? before : after;
    }
    if (before->priority > after->priority) {
        before->right = join(before->right, after);
        return with_new_bounds(before);
    }
    after->left = join(before, after->left);
    return with_new_bounds(after);
}

static struct region_node *without_node(struct region_node *tree, const struct region_node *node)
{
    assert(tree);
    if (tree == node) {
        return join(tree->left, tree->right);
    }
    struct region_node **const side =
        is_before(&node->key, &tree->key) ? &tree->left : &tree->right;
    *side = without_node(*side, node);
    return with_new_bounds(tree);
}

void region_index_add(struct region_index *index, struct region_node *node, uintptr_t set,
                      const gpubuf_region *region)
{
    const size_t stride = region->rows > 1 ? region->stride : 0;
    node->region = *region;
    node->key = (struct region_key){set, stride, stride ? region->offset % stride : 0,
                                    region->offset, (uintptr_t)node};
    node->priority = priority_of(node);
    node->left = node->right = NULL;
    (void)with_new_bounds(node);

    struct region_node **link = &index->root;
    while (*link && (*link)->priority > node->priority) {
        include(&(*link)->bounds, node);
        link = is_before(&node->key, &(*link)->key) ? &(*link)->left : &(*link)->right;
    }
    if (*link) {
        split(*link, &node->key, &node->left, &node->right);
        (void)with_new_bounds(node);
    }
    *link = node;
}

void region_index_remove(struct region_index *index, const struct region_node *node)
{
    index->root = without_node(index->root, node);
}

static bool may_overlap(const struct region_bounds *bounds, const gpubuf_region *region)
{
    if (region_end(region) <= bounds->start || bounds->end <= region->offset) {
        return false;
    }
    const size_t stride = bounds->stride;
    if (!stride || (region->rows > 1 && region->stride % stride != 0)) {
        return true;
    }
    /* A row that runs past the stride goes on at column zero. */
    const size_t first = region->offset % stride;
    const size_t end = first + region->bytes;
    return (first < bounds->end_column && bounds->first_column < end) ||
           bounds->end_column > first + stride || end > bounds->first_column + stride;
}

static struct region_node *find_next(struct region_node *tree, const struct region_search *search)
{
    while (tree && may_overlap(&tree->bounds, &search->region)) {
        if (tree->key.set > search->last_set) {
            tree = tree->left;
            continue;
        }
        if (is_before(&search->after, &tree->key)) {
            struct region_node *const earlier = find_next(tree->left, search);
            if (earlier) {
                return earlier;
            }
            if (region_overlaps(&tree->region, &search->region)) {
                return tree;
            }
        }
        tree = tree->right;
    }
    return NULL;
}

struct region_node *region_index_next(const struct region_index *index,
                                      struct region_search *search)
{
    struct region_node *const node = find_next(index->root, search);
    if (node) {
        search->after = node->key;
    }
    return node;
}

void use_index_add(struct use_index *index, struct use *use, const gpubuf_region *region,
                   bool writes, const void *owner)
{
    region_index_add(&index->by_mode, &use->by_mode, writes, region);
    region_index_add(&index->by_owner, &use->by_owner, (uintptr_t)owner, region);
}

void use_index_remove(struct use_index *index, const struct use *use)
{
    region_index_remove(&index->by_mode, &use->by_mode);
    region_index_remove(&index->by_owner, &use->by_owner);
}

struct use *use_index_next(const struct use_index *index, struct use_search *search)
{
    struct region_node *const node =
        region_index_next(search->by_owner ? &index->by_owner : &index->by_mode, &search->regions);
    if (!node) {
        return NULL;
    }
    return search->by_owner ? CONTAINER_OF(node, struct use, by_owner)
                            : CONTAINER_OF(node, struct use, by_mode);
}
