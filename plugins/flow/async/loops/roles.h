/*
 * Roles: small numbers for buffers, which a loop's temporaries have again in every pass.
 *
 * A buffer takes a role at its first use, and gives it up when it is released. A new buffer takes
 * the role that the forecast expects at that point, or else the lowest free one of about its size.
 * So a pass that makes and releases buffers as the last one did gives them the same roles.
 */
#ifndef PLUGINS_FLOW_ASYNC_LOOPS_ROLES_H
#define PLUGINS_FLOW_ASYNC_LOOPS_ROLES_H

#include <stddef.h>
#include <stdint.h>

enum {
    NO_ROLE = 0
};

/* All zero has no roles. */
struct roles {
    struct role {
        void *buffer; /* NULL while it is free */
        size_t bytes; /* of the latest buffer that had it */
    } * items;        /* by role; the first is not used */
    uint32_t count, capacity;
    uint32_t lowest_free; /* no role below this is free */
};

/* `expected` may be NO_ROLE. The result is NO_ROLE if there are too many, or if malloc fails. */
uint32_t roles_take(struct roles *roles, void *buffer, size_t bytes, uint32_t expected);

void roles_give_up(struct roles *roles, uint32_t role);

#endif
