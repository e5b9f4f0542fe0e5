/*
 * Finding, among many regions of one buffer, those that overlap a given one. Adding, removing and
 * each result of a search take logarithmic time, for ranges and for tiles on a common stride.
 *
 * The nodes are part of whatever is indexed, so nothing here allocates or fails. It has no lock.
 */
#ifndef COMMON_REGION_INDEX_H
#define COMMON_REGION_INDEX_H

#include "common/region.h"

/* The order of the tree, field by field. Tiles sort by column, since their spans tell little. */
struct region_key {
    uintptr_t set; /* a search can be limited to some sets */
    size_t stride; /* zero for a range */
    size_t column; /* the offset within the stride */
    size_t offset;
    uintptr_t node; /* tells equal regions apart */
};

/* What contains all the regions of a subtree. */
struct region_bounds {
    size_t start, end;
    size_t stride;                   /* zero unless all are tiles with this stride */
    size_t first_column, end_column; /* only if there is a stride */
};

struct region_node {
    struct region_node *left, *right;
    gpubuf_region region;
    struct region_key key;
    uint64_t priority; /* no child's is higher */
    struct region_bounds bounds;
};

/* All zero is empty. */
struct region_index {
    struct region_node *root;
};

/* A search may go on after the index has changed, even if its last result has been freed. */
struct region_search {
    gpubuf_region region;
    uintptr_t last_set;
    struct region_key after;
};

void region_index_add(struct region_index *index, struct region_node *node, uintptr_t set,
                      const gpubuf_region *region);
void region_index_remove(struct region_index *index, const struct region_node *node);

static inline struct region_search region_search_of(const gpubuf_region *region,
                                                    uintptr_t first_set, uintptr_t last_set)
{
    return (struct region_search){*region, last_set, {.set = first_set}};
}

/* The next node in the search's sets that overlaps its region, or NULL. */
struct region_node *region_index_next(const struct region_index *index,
                                      struct region_search *search);

/*
 * Holds, hazards and fixes are all uses: a region that some owner reads or writes. They are looked
 * up in two ways, so each is in two indexes.
 */
struct use {
    struct region_node by_mode;  /* its set is whether it writes */
    struct region_node by_owner; /* its set is its owner */
};

struct use_index {
    struct region_index by_mode, by_owner;
};

struct use_search {
    struct region_search regions;
    bool by_owner;
};

void use_index_add(struct use_index *index, struct use *use, const gpubuf_region *region,
                   bool writes, const void *owner);
void use_index_remove(struct use_index *index, const struct use *use);

static inline bool use_index_is_empty(const struct use_index *index)
{
    return !index->by_mode.root;
}

/* The uses that conflict with reading, or writing, the region. All that overlap do with writing. */
static inline struct use_search uses_conflicting(const gpubuf_region *region, bool writes)
{
    return (struct use_search){region_search_of(region, !writes, true), false};
}

/* The uses of one owner that overlap the region. */
static inline struct use_search uses_owned_by(const gpubuf_region *region, const void *owner)
{
    return (struct use_search){region_search_of(region, (uintptr_t)owner, (uintptr_t)owner), true};
}

struct use *use_index_next(const struct use_index *index, struct use_search *search);

/* Whether the search would find such a use. For those that are kept outside an index. */
static inline bool use_search_matches(const struct use_search *search, const gpubuf_region *region,
                                      bool writes, const void *owner)
{
    const uintptr_t set = search->by_owner ? (uintptr_t)owner : writes;
    return search->regions.after.set <= set && set <= search->regions.last_set &&
           region_overlaps(region, &search->regions.region);
}

#endif
