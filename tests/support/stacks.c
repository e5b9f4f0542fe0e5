/* The table of strategy stacks, and runtimes opened from it. */
#include "tests/support/stacks.h"

#include "common/compiler.h"
#include "tests/support/driver.h"
#include "tests/support/require.h"

#include <gpubuf/inspect.h>
#include <stdio.h>
#include <string.h>

enum {
    MAX_SETTINGS = 24
};

static const test_stack stacks[STACK_COUNT] = {
    [STACK_host] = {.name = "host",
                    .settings = {"gpubuf.strategy=host"},
                    .kind = GPUBUF_MEMORY_HOST},
    [STACK_pool_host] = {.name = "pool_host",
                         .settings = {"gpubuf.strategy=pool", "pool.upstream=host"},
                         .kind = GPUBUF_MEMORY_HOST,
                         .pooled = true},
    [STACK_pinned] = {.name = "pinned",
                      .settings = {"gpubuf.strategy=pinned"},
                      .kind = GPUBUF_MEMORY_MIRRORED},
    [STACK_zero_copy] = {.name = "zero_copy",
                         .settings = {"gpubuf.strategy=pinned", "pinned.zero_copy=true"},
                         .kind = GPUBUF_MEMORY_MAPPED},
    [STACK_unified] = {.name = "unified",
                       .settings = {"gpubuf.strategy=unified"},
                       .kind = GPUBUF_MEMORY_MANAGED},
    [STACK_pool] = {.name = "pool",
                    .settings = {"gpubuf.strategy=pool"},
                    .kind = GPUBUF_MEMORY_MIRRORED,
                    .pooled = true},
    [STACK_slabs] = {.name = "slabs",
                     .settings = {"gpubuf.strategy=pool", "pool.vmm=false"},
                     .kind = GPUBUF_MEMORY_MIRRORED,
                     .pooled = true},
    [STACK_opencl] = {.name = "opencl",
                      .settings = {"gpubuf.strategy=opencl"},
                      .kind = GPUBUF_MEMORY_MIRRORED,
                      .opencl = OPENCL_PLAIN},
    [STACK_pool_opencl] = {.name = "pool_opencl",
                           .settings = {"gpubuf.strategy=pool", "pool.upstream=opencl"},
                           .kind = GPUBUF_MEMORY_MIRRORED,
                           .pooled = true,
                           .opencl = OPENCL_PLAIN},
    [STACK_discrete_opencl] = {.name = "discrete_opencl",
                               .settings = {"gpubuf.strategy=pool", "pool.upstream=opencl"},
                               .kind = GPUBUF_MEMORY_MIRRORED,
                               .pooled = true,
                               .opencl = OPENCL_DISCRETE},
};

test_stack stack_of(stack_id stack, flow_id flow)
{
    test_stack chosen = stacks[stack];
    chosen.flow = flow;
    return chosen;
}

test_stack stack_named(const char *name)
{
    size_t found = 0;
    while (found < STACK_COUNT && strcmp(stacks[found].name, name) != 0) {
        found++;
    }
    REQUIRE(found < STACK_COUNT, "there is no stack '%s'", name);
    return stacks[found];
}

const char *flow_name(flow_id flow)
{
    static const char *const names[FLOW_COUNT] = {"async", "sync", "check"};
    return names[flow];
}

bool stack_can_run(const test_stack *stack)
{
    if (stack->opencl != OPENCL_NONE) {
        return opencl_start(stack->opencl);
    }
    return !stack_has_gpu(stack) || gpu_is_available();
}

static size_t append_settings(const char **list, size_t count, const char *const *settings)
{
    for (; settings && *settings; settings++) {
        REQUIRE(count + 1 < MAX_SETTINGS, "too many settings");
        list[count++] = *settings;
    }
    return count;
}

gpubuf_status try_open_stack(const test_stack *stack, const char *const *settings,
                             gpubuf_runtime **out)
{
    if (stack->opencl != OPENCL_NONE) {
        (void)opencl_start(stack->opencl); /* if it cannot, gpubuf_open() says why */
    }
    char flow[32];
    (void)snprintf(flow, sizeof flow, "gpubuf.flow=%s", flow_name(stack->flow));
    const char *list[MAX_SETTINGS] = {NULL};
    size_t count = append_settings(list, 0, SETTINGS("gpubuf.fallback=none", flow));
    count = append_settings(list, count, stack->settings);
    append_settings(list, count, settings);
    return gpubuf_open(NULL, list, out);
}

gpubuf_runtime *open_stack(const test_stack *stack, const char *const *settings)
{
    gpubuf_runtime *runtime = NULL;
    REQUIRE_OK(try_open_stack(stack, settings, &runtime));
    return runtime;
}

gpubuf_context *new_context(gpubuf_runtime *runtime, int device)
{
    gpubuf_context *context = NULL;
    REQUIRE_OK(gpubuf_context_create_with(runtime, device, NULL, &context));
    return context;
}

size_t free_on_device(gpubuf_runtime *runtime, int device)
{
    const gpubuf_runtime_info *info = NULL;
    gpubuf_place_info place = {.size = sizeof place};
    REQUIRE_OK(gpubuf_describe(runtime, &info));
    REQUIRE_OK(GPUBUF_STRATEGY_CALL(info->services->strategy, describe_place, device, &place));
    return place.free_bytes;
}

uint64_t counter(gpubuf_runtime *runtime, const char *name)
{
    uint64_t value = 0;
    REQUIRE_OK(gpubuf_stat(runtime, name, &value));
    return value;
}

uint64_t device_counter(gpubuf_runtime *runtime, const char *name, int device)
{
    char full_name[64];
    (void)snprintf(full_name, sizeof full_name, "%s.%d", name, device);
    return counter(runtime, full_name);
}

void close_without_leaks(gpubuf_runtime *runtime)
{
    static const char *const live[] = {"buffers_live", "blocks_live"};
    for (size_t i = 0; i < COUNT_OF(live); i++) {
        const uint64_t left = counter(runtime, live[i]);
        REQUIRE(left == 0, "%s is %ju at close", live[i], (uintmax_t)left);
    }
    REQUIRE_OK(gpubuf_close(runtime));
    require_driver_holds_nothing();
}
