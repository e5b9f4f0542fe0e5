/* Seeded random programs must agree with plain arrays, byte for byte. The environment may set:

     MODEL_SEED      the first program's seed, which is also that of the stand-in's schedule
     MODEL_PROGRAMS  how many programs each test runs, with consecutive seeds
     MODEL_STEPS     the length of each
     MODEL_VERBOSE   1 prints each test's totals, and 2 every step */
#include "tests/model/program.h"
#include "tests/support/support.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    DEFAULT_PROGRAMS = 6,
    DEFAULT_STEPS = 250,
    LIVELOCK_SECONDS = TEST_TIMEOUT / 2,
};

static program_totals run_programs(program setup)
{
    const uint64_t first_seed = number_from_environment("MODEL_SEED", 1);
    const uint64_t count = number_from_environment("MODEL_PROGRAMS", DEFAULT_PROGRAMS);
    const uint64_t verbosity = number_from_environment("MODEL_VERBOSE", 0);
    setup.steps = number_from_environment("MODEL_STEPS", DEFAULT_STEPS);
    setup.verbose = verbosity > 1;
    if (setup.faults != FAULT_NONE) {
        cuda_or_skip();
    }
    skip_unless(setup.devices == 1 || use_devices(setup.devices, setup.peers), "needs more GPUs");

    program_totals totals = {0};
    for (setup.seed = first_seed; setup.seed - first_seed < count; setup.seed++) {
        tell_on_failure(
            "to repeat: MODEL_SEED=%ju MODEL_STEPS=%zu MODEL_PROGRAMS=1 MODEL_VERBOSE=2 "
            "tests/model/model_test --filter model/%s",
            (uintmax_t)setup.seed, setup.steps, criterion_current_test->name);
        alarm(LIVELOCK_SECONDS);
        run_program(&setup, &totals);
    }
    if (verbosity) {
        (void)fprintf(stderr,
                      "%s: %ju steps, %ju actions, %ju refusals, %ju bytes counted, %ju spills, "
                      "%ju windows, %ju driver calls, %ju bytes guessed and %ju used\n",
                      criterion_current_test->name, (uintmax_t)totals.steps,
                      (uintmax_t)totals.actions, (uintmax_t)totals.refusals,
                      (uintmax_t)totals.exact_bytes, (uintmax_t)totals.spills,
                      (uintmax_t)totals.windows, (uintmax_t)totals.driver_calls,
                      (uintmax_t)totals.guessed_bytes, (uintmax_t)totals.guessed_bytes_used);
    }
    cr_assert_gt(totals.actions, totals.steps / 8, "too few steps did anything");
    return totals;
}

static void run_with_ample_memory(program setup)
{
    const program_totals totals = run_programs(setup);
    cr_assert_eq(totals.refusals, 0);
    if (stack_is_mirrored(&setup.stack) && setup.stack.flow != FLOW_check) {
        cr_assert_gt(totals.exact_bytes, 0);
    }
}

static void run_short_of_memory(program setup)
{
    const program_totals totals = run_programs(setup);
    cr_assert_gt(totals.spills, 0);
    cr_assert_gt(totals.windows, 0);
}

/* The shared sets have pool_opencl. */
#define OTHER_OPENCL_STACKS(each, ...) each(opencl, __VA_ARGS__) each(discrete_opencl, __VA_ARGS__)
#define EVERY_STACK(...) ALL_STACKS(__VA_ARGS__) OTHER_OPENCL_STACKS(__VA_ARGS__)
#define EVERY_MIRRORED_STACK(...) MIRRORED_STACKS(__VA_ARGS__) OTHER_OPENCL_STACKS(__VA_ARGS__)

TEST_FLOWS_ON(EVERY_STACK, model, one_device)
{
    run_with_ample_memory((program){.stack = *stack, .devices = 1});
}

TEST_FLOWS_ON(DEFAULT_STACK, model, fine_strides)
{
    const program_totals totals =
        run_programs((program){.stack = *stack, .devices = 1, .fine_strides = true});
    cr_assert(stack->flow == FLOW_check || totals.widened_steps > 0);
}

TEST_ON(DEFAULT_STACK, model, fine_strides_on_two_devices_under_a_tight_limit)
{
    run_short_of_memory((program){.stack = *stack,
                                  .devices = 2,
                                  .peers = true,
                                  .memory = MEMORY_LIMITED,
                                  .fine_strides = true});
}

TEST_ON(GPU_STACKS, model, four_peers)
{
    run_with_ample_memory((program){.stack = *stack, .devices = 4, .peers = true});
}

TEST_ON(GPU_STACKS, model, four_devices_without_peer_access)
{
    run_with_ample_memory((program){.stack = *stack, .devices = 4});
}

TEST_FLOWS_ON(EVERY_MIRRORED_STACK, model, tight_limit)
{
    run_short_of_memory((program){.stack = *stack, .devices = 1, .memory = MEMORY_LIMITED});
}

TEST_ON(MIRRORED_STACKS, model, tight_limit_with_four_peers)
{
    run_short_of_memory(
        (program){.stack = *stack, .devices = 4, .peers = true, .memory = MEMORY_LIMITED});
}

TEST_ON(MIRRORED_STACKS, model, tight_limit_without_peer_access)
{
    run_short_of_memory((program){.stack = *stack, .devices = 4, .memory = MEMORY_LIMITED});
}

TEST_ON(MIRRORED_STACKS, model, memory_taken_by_another_program)
{
    standin_or_skip();
    run_short_of_memory(
        (program){.stack = *stack, .devices = 2, .peers = true, .memory = MEMORY_TAKEN});
}

TEST_ON(GPU_STACKS, model, failing_driver)
{
    standin_or_skip();
    const program setup = {.stack = *stack, .devices = 2, .peers = true, .faults = FAULT_DRIVER};
    cr_assert_gt(run_programs(setup).refusals, 0);
}

TEST_ON(MIRRORED_STACKS, model, failing_driver_under_a_tight_limit)
{
    standin_or_skip();
    run_short_of_memory(
        (program){.stack = *stack, .devices = 2, .memory = MEMORY_LIMITED, .faults = FAULT_DRIVER});
}

TEST_ON(GPU_POOL_STACKS, model, large_buffers_under_a_tight_limit)
{
    run_short_of_memory(
        (program){.stack = *stack, .devices = 1, .memory = MEMORY_LIMITED, .large = true});
}

TEST_ON(ALL_STACKS, model, failing_malloc)
{
    cr_assert_gt(
        run_programs((program){.stack = *stack, .devices = 1, .faults = FAULT_MALLOC}).refusals, 0);
}

TEST_ON(MIRRORED_STACKS, model, failing_malloc_under_a_tight_limit)
{
    run_short_of_memory(
        (program){.stack = *stack, .devices = 2, .memory = MEMORY_LIMITED, .faults = FAULT_MALLOC});
}

TEST_ON(MIRRORED_STACKS, model, malloc_keeps_failing)
{
    program setup = {.stack = *stack, .devices = 1, .faults = FAULT_MALLOC, .persistent = true};
    cr_assert_gt(run_programs(setup).refusals, 0);
    setup.memory = MEMORY_LIMITED;
    run_short_of_memory(setup);
}

TEST_ON(GPU_STACKS, model, the_driver_keeps_failing)
{
    standin_or_skip();
    const program setup = {
        .stack = *stack, .devices = 2, .peers = true, .faults = FAULT_DRIVER, .persistent = true};
    cr_assert_gt(run_programs(setup).refusals, 0);
}

TEST_ON(MIRRORED_STACKS, model, the_driver_keeps_failing_under_a_tight_limit)
{
    standin_or_skip();
    run_short_of_memory((program){.stack = *stack,
                                  .devices = 2,
                                  .memory = MEMORY_LIMITED,
                                  .faults = FAULT_DRIVER,
                                  .persistent = true});
}

/* The limit leaves many operands without a shadow, so that they are poisoned in place. */
TEST_ON(MIRRORED_STACKS, model, a_failing_driver_under_the_check_flow)
{
    standin_or_skip();
    program setup = {.stack = *stack, .devices = 2, .faults = FAULT_DRIVER, .persistent = true};
    setup.stack.flow = FLOW_check;
    cr_assert_gt(run_programs(setup).refusals, 0);
    setup.memory = MEMORY_LIMITED;
    run_short_of_memory(setup);
}

static void run_loops(program setup)
{
    setup.loops = true;
    setup.memory = setup.memory == MEMORY_AMPLE ? MEMORY_LIMITED : setup.memory;
    cr_assert_gt(run_programs(setup).guessed_bytes_used, 0, "no guess was used");
}

TEST_CHECKED_ON(MIRRORED_STACKS, model, loops)
{
    run_loops((program){.stack = *stack, .devices = 1});
}

TEST_ON(DEFAULT_STACK, model, loops_on_two_devices)
{
    run_loops((program){.stack = *stack, .devices = 2, .peers = true});
    run_loops((program){.stack = *stack, .devices = 2, .fine_strides = true});
}

TEST_ON(DEFAULT_STACK, model, loops_beside_another_program)
{
    standin_or_skip();
    run_loops((program){.stack = *stack, .devices = 1, .memory = MEMORY_TAKEN});
}

static void run_loops_with_faults(const test_stack *stack, fault_kind faults)
{
    standin_or_skip();
    run_loops((program){.stack = *stack, .devices = 1, .faults = faults});
    run_loops((program){.stack = *stack, .devices = 1, .faults = faults, .persistent = true});
}

TEST_ON(MIRRORED_STACKS, model, loops_with_a_failing_driver)
{
    run_loops_with_faults(stack, FAULT_DRIVER);
}

TEST_ON(MIRRORED_STACKS, model, loops_with_a_failing_malloc)
{
    run_loops_with_faults(stack, FAULT_MALLOC);
}
