/*
 * The public objects. This folder checks handles and arguments, turns elements into bytes, and
 * hands the rest to the flow; it decides nothing about where bytes are or when they move.
 *
 *   runtime <--- context ---> lane      what a flow sees of a context
 *      ^            ^-------- action ---> task, with one access for each operand
 *      |                                                  |
 *      +-------- storage <--- buffer, and its views       |
 *                   ^-------------------------------------+
 *
 *   context/   streams, scratch memory, the error record, and gpubuf_malloc's checks
 *   buffer/    buffers, views and the life of their *storage*: the bytes that they share
 *   action/    operands and actions, and the calls that are made of an action
 *
 * Each of those uses only the ones above it. A *handle* is a pointer that the application holds.
 * This header has the runtime as they all see it; ../runtime/ opens and closes it.
 */
#ifndef CORE_SRC_API_API_H
#define CORE_SRC_API_API_H

#include "core/src/base/checks.h"
#include "core/src/base/process.h"
#include "core/src/memory/memory.h"
#include "core/src/order/order.h"

#include <gpubuf/flow.h>
#include <gpubuf/runtime.h>

enum {
    RUNTIME_MAGIC = 0x67625274,
    /* Keeps the chains short even with thousands of open actions that hold released buffers. */
    ABANDONED_BUCKETS = 256
};

/* A runtime's lists and counts of handles. */
struct handles {
    mutex lock; /* protects the next three */
    gpubuf_context *contexts;
    struct storage *abandoned[ABANDONED_BUCKETS]; /* released, but held by open actions */
    struct storage *unwritten;                    /* released, and then its write-back failed */

    size_t ending_threads; /* that are destroying their default contexts: see defaults.c */
    atomic_size_t live_buffers;
    atomic_bool device_faulted;
    atomic_bool has_had_orphans; /* see open_actions.h */

    word_lock quarantine_lock; /* protects the rest: see handle_quarantine */
    struct handle *oldest_released, *newest_released;
    size_t released_count;
};

struct gpubuf_events {
    gpubuf_runtime *runtime;
};

struct gpubuf_runtime {
    uint32_t magic;              /* RUNTIME_MAGIC until it is destroyed */
    atomic_uint fork_generation; /* of the process that may use it */
    gpubuf_strategy_stack strategy;
    gpubuf_flow_stack flow;
    gpubuf_strategy_info info;
    int default_device;
    gpubuf_log_level log_level;
    bool keeps_released_handles;     /* some flow has GPUBUF_FLOW_KEEPS_RELEASED_HANDLES */
    const char *flow_without_resize; /* the name of one that must not have sizes change; or NULL */
    bool records_every_action;
    atomic_bool used;                         /* a context or a buffer has been made */
    atomic_bool is_shared;                    /* gpubuf_open_shared has given it out, or may */
    atomic_size_t openers;                    /* calls of gpubuf_close that are still due */
    atomic_size_t references;                 /* one for each opener, storage, context and pool */
    void (*destroy)(gpubuf_runtime *runtime); /* called by the last of them */

    struct setup *setup; /* the settings, and the plugins that they name */
    struct meter *meter;
    gpubuf_events events;
    struct handles handles;
    struct block_tables block_tables;
    struct private_pools private_pools;
    struct memory_holder holder;
    struct stack_for_flows stack_for_flows;
    struct order order;
};

/* GPUBUF_OK for a live runtime of this process. `call` names the caller in the error. */
gpubuf_status runtime_check(gpubuf_runtime *runtime, const char *call);

void runtime_retain(gpubuf_runtime *runtime);

/* For a caller that has no reference of its own. False if the runtime is being destroyed. */
bool runtime_retain_if_in_use(gpubuf_runtime *runtime);

/* The last reference destroys the runtime, so the caller holds none of its locks. */
void runtime_release(gpubuf_runtime *runtime);

/* Turns GPUBUF_DEFAULT_DEVICE into a number; an error if the runtime has no such device. */
gpubuf_status runtime_resolve_device(const gpubuf_runtime *runtime, int device, int *out);

#endif
