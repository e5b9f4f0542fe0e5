/* Nested actions: one that lies within an open action of its context uses that action's copy. */
#ifndef PLUGINS_FLOW_ASYNC_NESTING_H
#define PLUGINS_FLOW_ASYNC_NESTING_H

#include "plugins/flow/async/async.h"

/* For a hold that is not yet taken: the copy of the holds that it nests in, or NULL. */
struct copy *nesting_find_copy(const struct hold *inner);

#endif
