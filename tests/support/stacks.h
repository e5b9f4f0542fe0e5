/* The strategy stacks and flows that tests run on; opening one, and closing it without a leak. */
#ifndef TESTS_SUPPORT_STACKS_H
#define TESTS_SUPPORT_STACKS_H

#include "tests/support/opencl.h"

#include <gpubuf/gpubuf.h>

#define WORD sizeof(uint32_t)
#define KIB ((size_t)1 << 10U)
#define MIB ((size_t)1 << 20U)
#define GIB ((size_t)1 << 30U)

typedef enum {
    STACK_host,
    STACK_pool_host, /* pool over host */
    STACK_pinned,
    STACK_zero_copy,
    STACK_unified,
    STACK_pool,  /* the default: over pinned, growing in place */
    STACK_slabs, /* pool.vmm = false */
    STACK_opencl,
    STACK_pool_opencl,
    STACK_discrete_opencl, /* the same, with OPENCL_DISCRETE */
    STACK_COUNT
} stack_id;

typedef enum {
    FLOW_async,
    FLOW_sync,
    FLOW_check,
    FLOW_COUNT
} flow_id;

typedef struct {
    const char *name;        /* of the stack */
    const char *settings[3]; /* the overrides that select it; ends with NULL */
    gpubuf_memory_kind kind;
    bool pooled;
    opencl_variant opencl;
    flow_id flow;
} test_stack;

test_stack stack_of(stack_id stack, flow_id flow);
/* With the async flow. Aborts if there is no such stack. */
test_stack stack_named(const char *name);
const char *flow_name(flow_id flow);

static inline bool stack_has_gpu(const test_stack *stack)
{
    return stack->kind != GPUBUF_MEMORY_HOST;
}

static inline bool stack_is_mirrored(const test_stack *stack)
{
    return stack->kind == GPUBUF_MEMORY_MIRRORED;
}

/* False if it needs a GPU and there is none, or the CUDA plugins were not built. For an OpenCL
   stack it is opencl_start(). */
bool stack_can_run(const test_stack *stack);

/* A list of overrides: open_stack(stack, SETTINGS("gpubuf.device_limit=4M")). */
#define SETTINGS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Opens the stack, with no fallback. `settings` may be NULL. */
gpubuf_status try_open_stack(const test_stack *stack, const char *const *settings,
                             gpubuf_runtime **out);

/* These abort on failure. */
gpubuf_runtime *open_stack(const test_stack *stack, const char *const *settings);
gpubuf_context *new_context(gpubuf_runtime *runtime, int device); /* or GPUBUF_HOST */
/* What the driver says is free on a device. */
size_t free_on_device(gpubuf_runtime *runtime, int device);
uint64_t counter(gpubuf_runtime *runtime, const char *name);
uint64_t device_counter(gpubuf_runtime *runtime, const char *name, int device);

/* Closes the process's only runtime; aborts if a buffer or a block is still live, or if the
   stand-in driver still holds anything. */
void close_without_leaks(gpubuf_runtime *runtime);

#endif
