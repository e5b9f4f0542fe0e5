/* Fails the Nth driver call, then the Nth host allocation, for every N of a tour of every call.
   The tour is cut into chapters, each run in a new runtime, since the cost is quadratic.
   SWEEP_VERBOSE=1 prints how many faults each test planted. */
#include "tests/support/failing_malloc.h"
#include "tests/support/support.h"
#include "tests/sweep/tour.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    const char *name;
    tour_chapter *run; /* NULL: the faults fall in the tour's beginning and end instead */
} chapter;

typedef struct {
    const test_stack *stack;
    fault_kind fault;
    int devices;
    bool peers;
    const char *const *settings;
} sweep;

static const chapter chapters[] = {
    {"actions", tour_actions},     {"copies", tour_copies},       {"sides", tour_sides},
    {"wrapping", tour_wrapping},   {"addresses", tour_addresses}, {"open and close", NULL},
    {"contexts", tour_contexts},   {"scratch", tour_scratch},     {"streams", tour_streams},
    {"allocator", tour_allocator}, {"runtime", tour_runtime},
};

/* The first so many move bytes between the two device contexts. */
enum {
    CROSSING_CHAPTERS = 5
};

static const chapter windows = {"windows", tour_windows};

/* Gives the name of the call that was failed, or NULL if the chapter makes fewer than `nth`. */
static const char *run_once(const sweep *setup, const chapter *part, uint64_t nth)
{
    tell_on_failure("in the chapter '%s', with fault %ju", part->name, (uintmax_t)nth);
    if (standin()) {
        use_devices(setup->devices, setup->peers);
    }
    tour trip = {.stack = *setup->stack, .settings = setup->settings, .fault = setup->fault};
    fault_arm(setup->fault, part->run ? 0 : nth);
    begin_tour(&trip);
    if (part->run) {
        fault_arm(setup->fault, nth);
        part->run(&trip);
        if (!fault_fired(setup->fault)) {
            fault_arm(setup->fault, 0);
        }
    }
    end_tour(&trip);
    const char *failed = fault_fired(setup->fault);
    fault_arm(setup->fault, 0);
    if (!failed || !fault_forces_leak(failed)) {
        require_driver_holds_nothing();
    }
    return failed;
}

/* A first run without a fault lets the library make what it keeps for the process's life. */
static uint64_t sweep_chapter(const sweep *setup, const chapter *part)
{
    malloc_fail_nth(0); /* starts the counting */
    run_once(setup, part, 0);
    const malloc_holdings kept = malloc_held();
    for (uint64_t nth = 1;; nth++) {
        const char *failed = run_once(setup, part, nth);
        const malloc_holdings held = malloc_held();
        REQUIRE(held.blocks <= kept.blocks && held.mapped_bytes <= kept.mapped_bytes,
                "after failing %s, %zu blocks and %zu mapped bytes are held, not %zu and %zu",
                failed ? failed : "nothing", held.blocks, held.mapped_bytes, kept.blocks,
                kept.mapped_bytes);
        if (!failed) {
            return nth - 1;
        }
    }
}

static void sweep_chapters(sweep setup, const chapter *list, size_t count)
{
    if (stack_has_gpu(setup.stack)) {
        standin_or_skip();
    }
    uint64_t faults = 0;
    for (size_t i = 0; i < count; i++) {
        faults += sweep_chapter(&setup, &list[i]);
    }
    if (getenv("SWEEP_VERBOSE")) {
        (void)fprintf(stderr, "%s: %ju faults\n", criterion_current_test->name, (uintmax_t)faults);
    }
    cr_assert_gt(faults, count, "the faults did not reach the library");
}

static void sweep_tour(const test_stack *stack, fault_kind fault, int devices, bool peers)
{
    sweep_chapters((sweep){stack, fault, devices, peers, NULL}, chapters,
                   devices > 1 ? CROSSING_CHAPTERS : COUNT_OF(chapters));
}

static void sweep_tight_limits(const test_stack *stack, fault_kind fault)
{
    sweep_chapters((sweep){stack, fault, 1, false, SETTINGS("gpubuf.device_limit=2MiB")}, &windows,
                   1);
    sweep_chapters((sweep){stack, fault, 4, true,
                           SETTINGS("gpubuf.device_limit=2MiB", "gpubuf.host_limit=2MiB")},
                   &windows, 1);
}

TEST_ON(GPU_STACKS, sweep, every_driver_call_may_fail)
{
    sweep_tour(stack, FAULT_DRIVER, 1, false);
}

TEST_ON(ALL_STACKS, sweep, every_allocation_may_fail)
{
    sweep_tour(stack, FAULT_MALLOC, 1, false);
}

static void sweep_under(flow_id flow, test_stack stack, fault_kind fault)
{
    stack.flow = flow;
    sweep_tour(&stack, fault, 1, false);
}

TEST_ON(DEFAULT_STACK, sweep, every_driver_call_may_fail_under_sync)
{
    sweep_under(FLOW_sync, *stack, FAULT_DRIVER);
}

TEST_ON(DEFAULT_STACK, sweep, every_allocation_may_fail_under_sync)
{
    sweep_under(FLOW_sync, *stack, FAULT_MALLOC);
}

TEST_ON(DEFAULT_STACK, sweep, every_driver_call_may_fail_under_check)
{
    sweep_under(FLOW_check, *stack, FAULT_DRIVER);
}

TEST_ON(DEFAULT_STACK, sweep, every_allocation_may_fail_under_check)
{
    sweep_under(FLOW_check, *stack, FAULT_MALLOC);
}

TEST_ON(DEFAULT_STACK, sweep, anything_may_fail_with_four_peers)
{
    sweep_tour(stack, FAULT_DRIVER, 4, true);
    sweep_tour(stack, FAULT_MALLOC, 4, true);
}

TEST_ON(DEFAULT_STACK, sweep, anything_may_fail_without_peer_access)
{
    sweep_tour(stack, FAULT_DRIVER, 4, false);
    sweep_tour(stack, FAULT_MALLOC, 4, false);
}

TEST_ON(MIRRORED_STACKS, sweep, anything_may_fail_under_tight_limits)
{
    sweep_tight_limits(stack, FAULT_DRIVER);
    sweep_tight_limits(stack, FAULT_MALLOC);
}
