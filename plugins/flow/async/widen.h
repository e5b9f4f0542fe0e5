/*
 * Moving current bytes along with stale ones, where that is cheaper and safe: the two exceptions to
 * "only stale bytes move" in docs/model.md. Pure, like plan.h.
 *
 *   a fine stride    Many rows with tiny gaps move as their whole span.
 *   mixed strides    Where one stride crosses another, the exact bytes are many small pieces: a
 *                    face of a grid less its edges is one for each plane. Whole faces move instead.
 *
 * It is safe if the source has every one of those bytes, and nobody is using them meanwhile.
 */
#ifndef PLUGINS_FLOW_ASYNC_WIDEN_H
#define PLUGINS_FLOW_ASYNC_WIDEN_H

#include "plugins/flow/async/plan.h"

/*
 * May replace `pieces`, which lie in `bounds`, by others that contain them. These are in `bounds`
 * too, unless they are just one. They may overlap one another. `task` is whom they move for, or
 * NULL. If malloc fails, the pieces stay as they are.
 */
void widen_pieces(const struct copy *source, const struct copy *target, const gpubuf_task *task,
                  const struct box *bounds, struct pieces *pieces);

#endif
