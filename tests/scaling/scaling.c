/* `scaling WORKLOAD SIZE [SETTING...]` runs one workload on the default stack and the stand-in
   driver, and prints its counts as JSON. */
#include "tests/scaling/workload.h"
#include "tests/support/failing_malloc.h"
#include "tests/support/process.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ROW(name)                                                                                  \
    {                                                                                              \
#name, name                                                                                \
    }

static const struct {
    const char *name;
    workload *run;
} workloads[] = {
    ROW(stale_ranges),
    ROW(live_blocks),
    ROW(long_run),
    ROW(repeated_address),
    ROW(small_read),
    ROW(past_the_limit),
    ROW(mixed_strides),
    ROW(grid_faces),
    ROW(column_after_rows),
    ROW(operands_of_one_buffer),
    ROW(operands_of_many_buffers),
    ROW(moving_box),
    ROW(resident_box),
    ROW(growing_buffer),
    ROW(other_contexts),
    ROW(open_actions),
    ROW(idle_windows),
    ROW(held_windows),
    ROW(fixed_buffers),
    ROW(fixed_views),
    ROW(acquired_views),
    ROW(spills_beside_fixed_buffers),
};

static size_t bookkeeping_peak;

void watch_bookkeeping(void)
{
    malloc_fail_nth(0);
}

void sample_bookkeeping(void)
{
    bookkeeping_peak = max_size(bookkeeping_peak, malloc_held().bytes);
}

void *new_array(size_t count, size_t size)
{
    void *array = calloc(count, size);
    REQUIRE(array, "no memory for %zu items", count);
    return array;
}

/* Callgrind counts within this function, which it finds by name. */
static NOT_INLINED void measured_part(scene *self, workload *part)
{
    part(self);
    sample_bookkeeping();
}

void measure(scene *self, workload *part, size_t units)
{
    gpubuf_runtime *runtime = self->here.runtime;
    standin()->reset_counters();
    measured_part(self, part);
    const uint64_t calls = standin()->calls(NULL);
    printf("{\"units\": %zu, \"driver calls\": %f, \"bookkeeping\": %zu, \"page-locked\": %ju, "
           "\"device memory\": %ju, \"events\": %ju}\n",
           units, (double)calls / (double)units, bookkeeping_peak,
           (uintmax_t)counter(runtime, "host_reserved_peak"),
           (uintmax_t)counter(runtime, "device_reserved_peak"),
           (uintmax_t)counter(runtime, "events_created"));
}

int main(int argc, char **argv)
{
    REQUIRE(argc >= 3, "usage: scaling WORKLOAD SIZE [SETTING...]");
    REQUIRE(standin(), "put the stand-in driver in LD_LIBRARY_PATH");
    size_t chosen = 0;
    while (strcmp(argv[1], workloads[chosen].name) != 0) {
        REQUIRE(++chosen < COUNT_OF(workloads), "there is no workload '%s'", argv[1]);
    }
    const test_stack stack = stack_of(STACK_pool, FLOW_async);
    scene self = {.here = open_fixture_with_streams(&stack, (const char *const *)argv + 3),
                  .size = parse_number(argv[2])};
    workloads[chosen].run(&self);
    REQUIRE_OK(gpubuf_buffer_release(self.buffer));
    close_fixture(&self.here);
    return 0;
}
