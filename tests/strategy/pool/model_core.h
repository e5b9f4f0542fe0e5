/* A model of the core's timelines and fences, which knows exactly what follows what. */
#ifndef TESTS_STRATEGY_POOL_MODEL_CORE_H
#define TESTS_STRATEGY_POOL_MODEL_CORE_H

#include "tests/strategy/pool/rig.h"

/* Forgets all work, and fills in the services for fences and timelines. */
void model_core_reset(gpubuf_services *services);

/* Runs what rig_during() was given for this kind of call, if anything. */
void rig_interrupt(rig_call call);

/* NULL for RIG_CPU. */
gpubuf_timeline *model_timeline(int stream);

/* Notes that work up to `fence` uses these bytes. */
void model_note_use(const void *address, size_t bytes, gpubuf_fence fence);

/* Requires that `user` (NULL: the host) is ordered after all work on these bytes. */
void model_require_ordered(const void *address, size_t bytes, const gpubuf_timeline *user);

#endif
