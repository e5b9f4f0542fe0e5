/*
 * Spilling copies that lie side by side. The least recently used ones are scattered, and a pool
 * can make no large block of scattered small ones. So once they have been spilled to no avail,
 * each further victim is the copy just above the last, and the gap grows until it is large enough.
 */
#ifndef PLUGINS_FLOW_ASYNC_NEIGHBOURS_H
#define PLUGINS_FLOW_ASYNC_NEIGHBOURS_H

#include "plugins/flow/async/victim.h"

/* Adds a copy that has been spilled to the request's progress. */
void neighbours_note_spilled(struct spill_progress *progress, const struct copy *spilled);

/* As victim_choose. NULL until scattered victims have failed the request, and if the copy above
   the last victim cannot go. */
struct copy *neighbours_choose(struct device *device, const struct victim_search *search);

/* With the device's lock, for a copy that enters its queue and for one that leaves the device. */
void neighbours_add(struct device *device, struct copy *copy);
void neighbours_remove(struct device *device, struct copy *copy);

/* Gives one another block. It takes the device's lock, under which the order reads the blocks. */
void neighbours_set_block(struct device *device, struct copy *copy, const gpubuf_block *block);

#endif
