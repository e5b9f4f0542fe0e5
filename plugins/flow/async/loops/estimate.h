/* How good a schedule is, for choosing among several. */
#ifndef PLUGINS_FLOW_ASYNC_LOOPS_ESTIMATE_H
#define PLUGINS_FLOW_ASYNC_LOOPS_ESTIMATE_H

#include "plugins/flow/async/loops/forecast.h"

/* The estimate's working memory for one use of the loop. */
struct use_estimate {
    double arrives_at;
    struct freed {
        double bytes, at;
    } freed; /* an entry of a ring, and not of this use */
};

/* The least time that the link needs for the decisions' transfers, in bytes of one direction. */
double estimate_link_time(const struct expected_use *loop, size_t length);

/*
 * Lower is better. `least_link_time` is that of a schedule that leaves no room for transfers.
 * `scratch` has room for `length` items.
 */
double estimate_pass(const struct expected_use *loop, size_t length, size_t room,
                     double least_link_time, struct use_estimate *scratch);

#endif
