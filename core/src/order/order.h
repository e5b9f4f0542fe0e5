/* Stream ordering, as the runtime sees it: the event pool and the timelines. */
#ifndef CORE_ORDER_ORDER_H
#define CORE_ORDER_ORDER_H

#include <gpubuf/plugin.h>

/* Sets the runtime's `events` and `timelines`. Calls no plugin, so it comes before they load. */
gpubuf_status order_open(gpubuf_runtime *runtime);

/* Fills in `events` and the timeline_, fence_ and fences_ services. */
void order_provide(gpubuf_runtime *runtime, gpubuf_services *services);

/*
 * Waits for all pending work, then destroys every stream and event. Comes after the flows' fini
 * and before the strategies'; from then on every fence is done.
 */
void order_drain(gpubuf_runtime *runtime);

/* Frees the rest, after the strategies' fini. Both this and order_drain follow a failed open. */
void order_close(gpubuf_runtime *runtime);

/* The counters of one place. */
void order_stats(gpubuf_runtime *runtime, int place, gpubuf_stat_visitor *visit, void *user);

/* See gpubuf_services::fence_wait. */
gpubuf_status fence_wait(gpubuf_fence fence);

#endif
