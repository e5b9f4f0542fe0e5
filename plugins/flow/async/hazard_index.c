/* Hazards in a use_index. */
#include "plugins/flow/async/hazard_index.h"

#include <stdlib.h>

struct indexed_hazard {
    struct use use;
    struct hazard hazard;
};

struct hazard *hazard_index_next(const struct use_index *index, struct use_search *search)
{
    struct use *const use = use_index_next(index, search);
    return use ? &CONTAINER_OF(use, struct indexed_hazard, use)->hazard : NULL;
}

struct use_search hazard_index_search_all(void)
{
    const gpubuf_region everything = region_between(0, PTRDIFF_MAX);
    return uses_conflicting(&everything, true);
}

void hazard_index_remove(struct use_index *index, struct hazard *hazard)
{
    struct indexed_hazard *const indexed = CONTAINER_OF(hazard, struct indexed_hazard, hazard);
    use_index_remove(index, &indexed->use);
    free(indexed);
}

static void insert(struct use_index *index, struct indexed_hazard *indexed)
{
    const struct hazard *const hazard = &indexed->hazard;
    const gpubuf_region bounds = hazard_bounds(hazard);
    use_index_add(index, &indexed->use, &bounds, hazard->writes, hazard->fence.timeline);
}

/* The two oldest of a timeline's reads, or of its writes. */
struct oldest_two {
    struct hazard *first, *second;
};

static void keep_if_older(struct oldest_two *oldest, struct hazard *hazard)
{
    if (!oldest->first || hazard->fence.ticket < oldest->first->fence.ticket) {
        *oldest = (struct oldest_two){hazard, oldest->first};
    } else if (!oldest->second || hazard->fence.ticket < oldest->second->fence.ticket) {
        oldest->second = hazard;
    }
}

/* Once the timeline has too many hazards, merges the two reads or writes that are the oldest. */
static void merge_oldest(struct use_index *index, const gpubuf_timeline *timeline)
{
    const gpubuf_region everything = region_between(0, PTRDIFF_MAX);
    struct use_search search = uses_owned_by(&everything, timeline);
    struct oldest_two reads = {0};
    struct oldest_two writes = {0};
    size_t count = 0;
    for (struct hazard *hazard; (hazard = hazard_index_next(index, &search)); count++) {
        keep_if_older(hazard->writes ? &writes : &reads, hazard);
    }
    const bool takes_reads = reads.second && (!writes.second || reads.second->fence.ticket <
                                                                    writes.second->fence.ticket);
    const struct oldest_two pair = takes_reads ? reads : writes;
    if (count >= MOST_HAZARDS_OF_A_STREAM && pair.second) {
        struct indexed_hazard *const kept = CONTAINER_OF(pair.first, struct indexed_hazard, hazard);
        use_index_remove(index, &kept->use);
        hazard_merge(&kept->hazard, pair.second);
        hazard_index_remove(index, pair.second);
        insert(index, kept);
    }
}

bool hazard_index_add(struct use_index *index, const struct hazard *added)
{
    merge_oldest(index, added->fence.timeline);
    struct indexed_hazard *const indexed = malloc(sizeof *indexed);
    if (indexed) {
        indexed->hazard = *added;
        insert(index, indexed);
    }
    return indexed != NULL;
}

bool hazard_index_supersede(const struct flow *flow, struct use_index *index,
                            const struct hazard *added)
{
    const gpubuf_region bounds = hazard_bounds(added);
    struct use_search search = added->writes ? uses_conflicting(&bounds, true)
                                             : uses_owned_by(&bounds, added->fence.timeline);
    bool replaced = false;
    for (struct hazard *old; (old = hazard_index_next(index, &search));) {
        if (!hazard_supersedes(flow, added, old)) {
            continue;
        }
        const gpubuf_region old_bounds = hazard_bounds(old);
        if (!replaced && old->fence.timeline == added->fence.timeline &&
            old->writes == added->writes && region_equals(&old_bounds, &bounds)) {
            *old = *added;
            replaced = true;
        } else {
            hazard_index_remove(index, old);
        }
    }
    return replaced;
}
