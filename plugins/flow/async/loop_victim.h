/* Choosing which copy to spill while the program is in a loop that has been learned. */
#ifndef PLUGINS_FLOW_ASYNC_LOOP_VICTIM_H
#define PLUGINS_FLOW_ASYNC_LOOP_VICTIM_H

#include "plugins/flow/async/victim.h"

/* As victim_choose. NULL if no loop is known, or if it has nothing to suggest. */
struct copy *loop_victim_choose(struct flow *flow, struct context *context, int device,
                                struct victim_search *search);

#endif
