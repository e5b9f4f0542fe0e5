/* The runtime: what every part of the core shares. */
#ifndef CORE_RUNTIME_H
#define CORE_RUNTIME_H

#include "core/src/order/order.h"

#include <gpubuf/flow.h>
#include <gpubuf/runtime.h>
#include <stdatomic.h>

enum {
    RUNTIME_MAGIC = 0x67625274
};

struct gpubuf_events {
    gpubuf_runtime *runtime;
};

struct gpubuf_runtime {
    uint32_t magic;           /* RUNTIME_MAGIC until it is destroyed */
    unsigned fork_generation; /* of the process that may use it */
    gpubuf_strategy_stack strategy;
    gpubuf_flow_stack flow;
    gpubuf_strategy_info info;
    int default_device;
    bool keeps_released_handles; /* some flow has GPUBUF_FLOW_KEEPS_RELEASED_HANDLES */
    atomic_bool used;            /* a context or a buffer has been made */
    atomic_size_t references;    /* the opener's, and one for each live storage and context */
    bool records_every_action;
    gpubuf_events events;
    struct handles *handles;
    gpubuf_log_level log_level;
    atomic_bool closed; /* the opener's reference is gone */
    struct plan *plan;  /* the settings, and the plugins that they name */
    struct meter *meter;
    struct order order;
};

/* Counts the forks that led to this process. */
extern __attribute__((visibility("hidden"))) unsigned fork_generation;

/* GPUBUF_OK for a live runtime of this process. `call` names the caller in the error. */
gpubuf_status runtime_check(gpubuf_runtime *runtime, const char *call);

void runtime_retain(gpubuf_runtime *runtime);

/* The last reference destroys the runtime, so the caller holds none of its locks. */
void runtime_release(gpubuf_runtime *runtime);

/* The runtime that made this table. */
gpubuf_runtime *runtime_of_services(const gpubuf_services *services);

/* Tells the flows that observe, if there are any. */
void runtime_note(const gpubuf_runtime *runtime, const gpubuf_note *note);

/* The configured limit of a place, or SIZE_MAX. */
size_t runtime_limit(const gpubuf_runtime *runtime, int place);

/* Turns GPUBUF_DEFAULT_DEVICE into a number; an error if the runtime has no such device. */
gpubuf_status runtime_resolve_device(const gpubuf_runtime *runtime, int device, int *out);

#endif
