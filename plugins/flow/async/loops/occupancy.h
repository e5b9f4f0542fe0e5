/* How many bytes are on the device at each point of a sequence, in logarithmic time. */
#ifndef PLUGINS_FLOW_ASYNC_LOOPS_OCCUPANCY_H
#define PLUGINS_FLOW_ASYNC_LOOPS_OCCUPANCY_H

#include <stdbool.h>
#include <stddef.h>

/* A segment tree: node 1 spans every point, and node n's halves are 2n and 2n + 1. */
struct occupancy {
    struct occupancy_node {
        size_t added; /* to its whole span */
        size_t peak;  /* within its span, of what was added to it and to the nodes below */
    } * nodes;
    size_t points; /* a power of two */
};

/* Starts with nothing at any point. False if malloc fails. Free `nodes` afterwards. */
bool occupancy_create(struct occupancy *occupancy, size_t points);
void occupancy_empty(struct occupancy *occupancy);
void occupancy_assign(struct occupancy *to, const struct occupancy *from);

/* Both take the points from `begin` up to, but not including, `end`. */
void occupancy_add(struct occupancy *occupancy, size_t begin, size_t end, size_t bytes);
size_t occupancy_peak(const struct occupancy *occupancy, size_t begin, size_t end);

#endif
