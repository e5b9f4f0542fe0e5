/* How many bytes are on the device at each point of a sequence, in logarithmic time. */
#include "plugins/flow/async/loops/occupancy.h"

#include "common/compiler.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* A node, and the points that it spans. */
struct span {
    size_t node, begin, end;
};

static struct span half(struct span span, bool upper)
{
    const size_t middle = (span.begin + span.end) / 2;
    return upper ? (struct span){2 * span.node + 1, middle, span.end}
                 : (struct span){2 * span.node, span.begin, middle};
}

bool occupancy_create(struct occupancy *occupancy, size_t points)
{
    occupancy->points = 1;
    while (occupancy->points < points) {
        occupancy->points *= 2;
    }
    occupancy->nodes = calloc(2 * occupancy->points, sizeof *occupancy->nodes);
    return occupancy->nodes != NULL;
}

void occupancy_empty(struct occupancy *occupancy)
{
    memset(occupancy->nodes, 0, 2 * occupancy->points * sizeof *occupancy->nodes);
}

void occupancy_assign(struct occupancy *to, const struct occupancy *from)
{
    assert(to->points == from->points);
    memcpy(to->nodes, from->nodes, 2 * to->points * sizeof *to->nodes);
}

static void add(struct occupancy_node *nodes, struct span at, size_t begin, size_t end,
                size_t bytes)
{
    if (end <= at.begin || at.end <= begin) {
        return;
    }
    struct occupancy_node *const node = &nodes[at.node];
    if (begin <= at.begin && at.end <= end) {
        node->added += bytes;
        node->peak += bytes;
        return;
    }
    add(nodes, half(at, false), begin, end, bytes);
    add(nodes, half(at, true), begin, end, bytes);
    node->peak = node->added + max_size(nodes[2 * at.node].peak, nodes[2 * at.node + 1].peak);
}

static size_t peak(const struct occupancy_node *nodes, struct span at, size_t begin, size_t end)
{
    if (end <= at.begin || at.end <= begin) {
        return 0;
    }
    if (begin <= at.begin && at.end <= end) {
        return nodes[at.node].peak;
    }
    return nodes[at.node].added + max_size(peak(nodes, half(at, false), begin, end),
                                           peak(nodes, half(at, true), begin, end));
}

void occupancy_add(struct occupancy *occupancy, size_t begin, size_t end, size_t bytes)
{
    if (begin < end) {
        add(occupancy->nodes, (struct span){1, 0, occupancy->points}, begin, end, bytes);
    }
}

size_t occupancy_peak(const struct occupancy *occupancy, size_t begin, size_t end)
{
    const struct span all = {1, 0, occupancy->points};
    return begin < end ? peak(occupancy->nodes, all, begin, end) : 0;
}
