/* Contexts, buffers and actions, as the runtime sees them. */
#ifndef CORE_HANDLES_HANDLES_H
#define CORE_HANDLES_HANDLES_H

#include <gpubuf/flow.h>

/* Sets the runtime's `handles`. Calls no plugin. */
gpubuf_status handles_open(gpubuf_runtime *runtime);

/* Ends default contexts and frees leaked blocks, before the flows' fini. Follows a failed open. */
void handles_close(gpubuf_runtime *runtime);

/* See gpubuf_services::thread_holds_action. */
bool handles_thread_holds_action(const gpubuf_services *services);

/* Fills in the `allocated` and `default_device` services. */
void handles_provide(gpubuf_services *services);

/* For the flows' `closing`. */
gpubuf_leftovers handles_leftovers(gpubuf_runtime *runtime);

/* The counters of one place. */
void handles_stats(gpubuf_runtime *runtime, int place, gpubuf_stat_visitor *visit, void *user);

#endif
