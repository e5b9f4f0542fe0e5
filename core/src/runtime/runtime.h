/*
 * Putting a runtime together from the folders before this one, and taking it apart.
 *
 *   gpubuf_open                                   the last release
 *     read the settings, load the plugins           end default contexts, free leaked blocks
 *     start the strategies, from the bottom,        stop the flows
 *       with the meter among them                   wait for all work, destroy streams and events
 *     choose the default device                     stop the strategies
 *     start the flows
 *
 * The *services* are the table of functions by which a plugin calls the core. The structure of a
 * runtime is in ../api/api.h, since every handle points to it.
 */
#ifndef CORE_SRC_RUNTIME_RUNTIME_H
#define CORE_SRC_RUNTIME_RUNTIME_H

#include "core/src/api/api.h"
#include "core/src/loader/setup.h"

/* Sets the runtime's `strategy`, `info` and `meter`, falling back if it must. */
gpubuf_status strategies_start(gpubuf_runtime *runtime);

/* Sets the runtime's `flow` and `keeps_released_handles`. */
gpubuf_status flows_start(gpubuf_runtime *runtime);

/* Sets the runtime's `default_device` from the `device` key. */
gpubuf_status choose_default_device(gpubuf_runtime *runtime);

/* Makes the call unless the runtime has an opener again, and lets none come meanwhile. */
gpubuf_status shared_call_if_closed(gpubuf_runtime *runtime,
                                    gpubuf_status (*call)(gpubuf_runtime *runtime));

/* Comes first when a runtime is destroyed, in case it is the shared one. */
void shared_forget(const gpubuf_runtime *runtime);

/* All the services that are the same for each of the runtime's plugins. */
gpubuf_services services_of(gpubuf_runtime *runtime);

/* A note_listener: passes the note to the runtime's flows that observe, if there are any. */
void tell_observers(void *runtime, const gpubuf_note *note);

#endif
