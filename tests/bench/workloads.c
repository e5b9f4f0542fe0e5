/* Runs each workload a few times on the default stack, and counts the last. */
#include "tests/bench/workloads.h"

#include "tests/support/driver.h"
#include "tests/support/kernels.h"
#include "tests/support/require.h"
#include "tests/support/stacks.h"

enum {
    WORDS = 4 << 20,
    CHUNK = WORDS / WORKLOAD_CHUNKS / 4,
    PASSES = 3
};

typedef struct scene {
    gpubuf_context *host, *device, *other;
    gpubuf_buffer *buffer, *output;
} scene;

/* Resets the counters once it has set its scene, and returns at the end of what counts. */
typedef void workload(const scene *on);

driver_cost cost_so_far(void)
{
    const standin_controls *driver = standin();
    const standin_traffic traffic = driver->traffic();
    return (driver_cost){
        .calls = driver->calls(NULL),
        .records = driver->calls("cuEventRecord"),
        .waits = driver->calls("cuStreamWaitEvent"),
        .copies = driver->calls("cuMemcpyAsync") + driver->calls("cuMemcpy2DAsync") +
                  driver->calls("cuMemcpyBatchAsync"),
        .prefetches = driver->calls("cuMemPrefetchAsync"),
        .host_waits = driver->host_waits(),
        .bytes = traffic.to_device + traffic.to_host + traffic.prefetched,
    };
}

static gpubuf_runtime *open_async(stack_id id)
{
    const test_stack stack = stack_of(id, FLOW_async);
    return open_stack(&stack, NULL);
}

static driver_cost cost_of(stack_id id, workload *work)
{
    gpubuf_runtime *runtime = open_async(id);
    const scene on = {new_context(runtime, GPUBUF_HOST), new_context(runtime, 0),
                      new_context(runtime, 0), new_words(runtime, WORDS),
                      new_words(runtime, WORDS)};
    action_touch(on.host, gpubuf_writes(on.buffer));
    action_touch(on.device, gpubuf_reads(on.buffer));
    for (int pass = 0; pass < PASSES; pass++) {
        work(&on);
    }
    const driver_cost cost = cost_so_far();
    REQUIRE_OK(gpubuf_buffer_release(on.buffer));
    REQUIRE_OK(gpubuf_buffer_release(on.output));
    REQUIRE_OK(gpubuf_context_release(on.host));
    REQUIRE_OK(gpubuf_context_release(on.device));
    REQUIRE_OK(gpubuf_context_release(on.other));
    close_without_leaks(runtime);
    return cost;
}

#define WORKLOAD(name, stack)                                                                      \
    static workload name;                                                                          \
    driver_cost cost_of_##name(void)                                                               \
    {                                                                                              \
        return cost_of(stack, name);                                                               \
    }                                                                                              \
    static void name(const scene *on)

static void count_read(gpubuf_context *reader, gpubuf_buffer *buffer)
{
    standin()->reset_counters();
    action_touch(reader, gpubuf_reads(buffer));
}

WORKLOAD(dependencies, STACK_pool)
{
    standin()->reset_counters();
    for (int i = 0; i < WORKLOAD_DEPENDENCIES; i++) {
        action_touch(i % 2 ? on->device : on->other, gpubuf_updates(on->buffer));
    }
}

WORKLOAD(upload, STACK_pool)
{
    action_touch(on->host, gpubuf_writes(on->buffer));
    count_read(on->device, on->buffer);
}

WORKLOAD(download, STACK_pool)
{
    action_touch(on->device, gpubuf_writes(on->buffer));
    count_read(on->host, on->buffer);
}

WORKLOAD(tile, STACK_pool)
{
    action_touch(on->host, gpubuf_tile(on->buffer, GPUBUF_WRITE, 100, 256, 256, 4096));
    count_read(on->device, on->buffer);
}

WORKLOAD(column, STACK_pool)
{
    action_touch(on->device, gpubuf_tile(on->buffer, GPUBUF_WRITE, 7, 1, 1024, 1024));
    count_read(on->host, on->buffer);
}

WORKLOAD(ranges, STACK_pool)
{
    for (size_t i = 0; i < WORKLOAD_RANGES; i++) {
        action_touch(on->host,
                     gpubuf_range(on->buffer, GPUBUF_WRITE, i * 4096 + i * i % 997, 1024));
    }
    count_read(on->device, on->buffer);
}

WORKLOAD(pipeline, STACK_pool)
{
    REQUIRE_OK(gpubuf_synchronize_to_host(on->output));
    action_touch(on->host, gpubuf_writes(on->buffer));
    standin()->reset_counters();
    for (size_t at = 0; at < (size_t)WORKLOAD_CHUNKS * CHUNK; at += CHUNK) {
        gpubuf_operand operands[] = {gpubuf_range(on->output, GPUBUF_WRITE, at, CHUNK),
                                     gpubuf_range(on->buffer, GPUBUF_READ, at, CHUNK)};
        gpubuf_action *action = NULL;
        REQUIRE_OK(gpubuf_prepare_action(on->device, operands, 2, &action));
        kernel_copy(on->device, operands[0].pointer, operands[1].pointer, CHUNK);
        REQUIRE_OK(gpubuf_register_action(action));
        operands[0].mode = GPUBUF_READ;
        REQUIRE_OK(gpubuf_prefetch(on->host, operands, 1));
    }
}

WORKLOAD(unified, STACK_unified)
{
    for (size_t i = 0; i < WORKLOAD_STALE_RANGES; i++) {
        action_touch(on->host,
                     gpubuf_range(on->buffer, GPUBUF_WRITE, (i * i + 1) * 2 * CHUNK, CHUNK));
    }
    count_read(on->device, on->buffer);
}

void current_action_open(current_action *action)
{
    action->runtime = open_async(STACK_pool);
    action->context = new_context(action->runtime, 0);
    for (size_t i = 0; i < ROTATING_BUFFERS; i++) {
        gpubuf_buffer *buffer = new_words(action->runtime, 1024);
        static const uint32_t words[1024];
        REQUIRE_OK(gpubuf_set_data(buffer, words, 0, 1, 1024));
        action->operands[i][0] = gpubuf_updates(buffer);
        action->operands[(i + ROTATING_BUFFERS - 1) % ROTATING_BUFFERS][1] = gpubuf_reads(buffer);
        action->operands[(i + ROTATING_BUFFERS - 2) % ROTATING_BUFFERS][2] = gpubuf_reads(buffer);
    }
    current_action_repeat(action, (size_t)PASSES * ROTATING_BUFFERS);
    standin()->reset_counters();
}

void current_action_repeat(current_action *action, size_t times)
{
    bool failed = false;
    for (size_t i = 0; i < times && !failed; i++) {
        gpubuf_action *open = NULL;
        failed = gpubuf_prepare_action(action->context, action->operands[i % ROTATING_BUFFERS], 3,
                                       &open) ||
                 gpubuf_register_action(open);
    }
    REQUIRE(!failed, "%s", gpubuf_last_error());
}

void current_action_close(current_action *action)
{
    for (size_t i = 0; i < ROTATING_BUFFERS; i++) {
        REQUIRE_OK(gpubuf_buffer_release(action->operands[i][0].buffer));
    }
    REQUIRE_OK(gpubuf_context_release(action->context));
    close_without_leaks(action->runtime);
}
