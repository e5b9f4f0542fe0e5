/* Hands out roles. */
#include "plugins/flow/async/loops/roles.h"

#include "plugins/flow/async/loops/forecast.h"

#include <assert.h>
#include <stdlib.h>

enum {
    /* A temporary's size may follow the batch's, but a buffer further off is another buffer. */
    SIMILAR_SIZE_RATIO = 4,
    /* Keeps the search short when many free roles are all of other sizes. */
    MOST_ROLES_COMPARED = 256
};

/* At least 1. */
static double size_ratio(const struct role *role, size_t bytes)
{
    const double ratio = (double)role->bytes / (double)bytes;
    return ratio < 1 ? 1 / ratio : ratio;
}

static uint32_t most_similar_free(struct roles *roles, size_t bytes)
{
    while (roles->lowest_free < roles->count &&
           (roles->lowest_free == NO_ROLE || roles->items[roles->lowest_free].buffer)) {
        roles->lowest_free++;
    }
    uint32_t best = NO_ROLE;
    double best_ratio = SIMILAR_SIZE_RATIO;
    size_t compared = 0;
    for (uint32_t role = roles->lowest_free;
         role < roles->count && best_ratio > 1 && compared < MOST_ROLES_COMPARED; role++) {
        if (!roles->items[role].buffer) {
            const double ratio = size_ratio(&roles->items[role], bytes);
            best = ratio < best_ratio ? role : best;
            best_ratio = ratio < best_ratio ? ratio : best_ratio;
            compared++;
        }
    }
    return best;
}

static uint32_t add_role(struct roles *roles)
{
    if (roles->count == MOST_LOOP_USES) { /* then one of any size must do */
        return roles->lowest_free < roles->count ? roles->lowest_free : NO_ROLE;
    }
    if (roles->count == roles->capacity) {
        const uint32_t capacity = roles->capacity ? 2 * roles->capacity : 64;
        struct role *const items = realloc(roles->items, capacity * sizeof *items);
        if (!items) {
            return NO_ROLE;
        }
        items[NO_ROLE] = (struct role){0};
        roles->items = items;
        roles->capacity = capacity;
    }
    roles->count += roles->count == NO_ROLE;
    return roles->count++;
}

uint32_t roles_take(struct roles *roles, void *buffer, size_t bytes, uint32_t expected)
{
    assert(buffer && (expected == NO_ROLE || expected < roles->count));
    uint32_t role = expected;
    if (role == NO_ROLE || roles->items[role].buffer) {
        role = most_similar_free(roles, bytes);
    }
    role = role == NO_ROLE ? add_role(roles) : role;
    if (role != NO_ROLE) {
        roles->items[role] = (struct role){buffer, bytes};
    }
    return role;
}

void roles_give_up(struct roles *roles, uint32_t role)
{
    assert(role != NO_ROLE && role < roles->count && roles->items[role].buffer);
    roles->items[role].buffer = NULL;
    roles->lowest_free = role < roles->lowest_free ? role : roles->lowest_free;
}
