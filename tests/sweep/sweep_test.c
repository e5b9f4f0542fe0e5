/* Fails the Nth driver call, then the Nth host allocation, for every N of a tour of every call:
   once, and then persistently. The tour is cut into chapters, each run in a new runtime, since the
   cost is quadratic. SWEEP_VERBOSE=1 prints how many faults each test planted, and SWEEP_CHAPTER
   and SWEEP_NTH choose one. */
#include "tests/support/failing_malloc.h"
#include "tests/support/support.h"
#include "tests/sweep/tour.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>

typedef struct {
    const char *name;
    tour_chapter *run; /* NULL: the faults fall in the tour's beginning and end instead */
} chapter;

typedef struct {
    test_stack stack;
    fault_kind kind;
    fault_extent extent;
    int devices;
    bool peers;
    const char *const *settings;
} sweep;

enum {
    MOST_CALLS = 4096 /* in a chapter */
};

static const chapter chapters[] = {
    {"actions", tour_actions},     {"copies", tour_copies},       {"sides", tour_sides},
    {"wrapping", tour_wrapping},   {"addresses", tour_addresses}, {"open and close", NULL},
    {"contexts", tour_contexts},   {"scratch", tour_scratch},     {"streams", tour_streams},
    {"allocator", tour_allocator}, {"runtime", tour_runtime},     {"resizing", tour_resizing},
    {"pools", tour_private_pools}, {"boxes", tour_boxes},         {"acquiring", tour_acquiring},
};

/* The first so many move bytes between the two device contexts. */
enum {
    CROSSING_CHAPTERS = 5
};

static const chapter windows[] = {{"windows", tour_windows}, {"box windows", tour_box_windows}};
static const chapter loops[] = {{"loop", tour_loop}, {"pageable loop", tour_pageable_loop}};

typedef struct {
    const char *failed; /* the first call that was failed; NULL if the chapter makes too few */
    bool may_leak;
} outcome;

static void restart_driver(const sweep *setup)
{
    if (standin()) {
        use_devices(setup->devices, setup->peers);
        /* A persistent error also comes back from the calls that free, though they take effect. */
        standin_hardware hardware = standin()->hardware();
        hardware.left_over_errors = setup->extent != FAULT_ONCE;
        standin()->set_hardware(&hardware);
    }
}

/* A chapter's fault ends with the chapter, so what it put out of use must come back by closing. */
static outcome run_once(const sweep *setup, const chapter *part, fault planted)
{
    restart_driver(setup);
    capture_log();
    tour trip = {.stack = setup->stack, .settings = setup->settings, .fault = planted};
    malloc_fail_nth(0); /* forgets the last run's failure */
    if (part->run) {
        begin_tour(&trip);
        fault_arm(planted);
        part->run(&trip);
        end_fault(&trip);
    } else {
        fault_arm(planted);
        begin_tour(&trip);
    }
    end_tour(&trip);
    outcome result = {.failed = fault_fired(planted.kind)};
    /* If the last wait fails, the memory cannot be freed: work may still be using it. */
    const bool met_at_close = !trip.fault_ended && result.failed && planted.kind == FAULT_DRIVER;
    result.may_leak =
        met_at_close && (planted.extent != FAULT_ONCE || strstr(result.failed, "Synchronize"));
    end_fault(&trip);
    const bool free_failed =
        planted.extent == FAULT_ONCE && result.failed && fault_forces_leak(result.failed);
    /* An unmap that fails has no effect, so it keeps the addresses from being freed too. */
    const bool unmap_failed = strstr(captured_log(), "cuMemUnmap failed") &&
                              strstr(captured_log(), "cuMemAddressFree failed");
    if (!result.may_leak && !free_failed && !unmap_failed) {
        require_driver_holds_nothing();
    }
    return result;
}

/* The fault that begins at the chapter's nth call. `calls` keeps the names of those up to it. */
static fault fault_at(const sweep *setup, const chapter *part, uint64_t nth, const char **calls)
{
    if (setup->extent != FAULT_ONE_FUNCTION) {
        return (fault){.kind = setup->kind, .extent = setup->extent, .nth = nth};
    }
    REQUIRE(nth < MOST_CALLS, "the chapter is too long");
    sweep once = *setup;
    once.extent = FAULT_ONCE;
    calls[nth] = run_once(&once, part, fault_at(&once, part, nth, NULL)).failed;
    fault planted = {FAULT_DRIVER, calls[nth] ? FAULT_ONE_FUNCTION : FAULT_ONCE, calls[nth], 0};
    for (uint64_t i = 1; i <= nth; i++) {
        planted.nth += !calls[nth] || strcmp(calls[i], calls[nth]) == 0;
    }
    return planted;
}

/* A first run without a fault lets the library make what it keeps for the process's life. */
static uint64_t sweep_chapter(const sweep *setup, const chapter *part)
{
    static const char *calls[MOST_CALLS];
    const uint64_t only = number_from_environment("SWEEP_NTH", 0);
    run_once(setup, part, (fault){0});
    for (uint64_t nth = 1;; nth++) {
        tell_on_failure("to repeat: SWEEP_CHAPTER='%s' SWEEP_NTH=%ju tests/sweep/sweep_test "
                        "--filter sweep/%s",
                        part->name, (uintmax_t)nth, criterion_current_test->name);
        const fault planted = fault_at(setup, part, nth, calls);
        if (nth < only) {
            continue;
        }
        const malloc_holdings kept = malloc_held();
        const outcome result = run_once(setup, part, planted);
        const malloc_holdings held = malloc_held();
        /* Pages that the driver may still count as locked are never unmapped. */
        const bool keeps_pages =
            result.failed && planted.kind == FAULT_DRIVER &&
            (planted.extent == FAULT_EVERY_CALL || strstr(result.failed, "Unregister"));
        REQUIRE(result.may_leak || (held.blocks <= kept.blocks &&
                                    (keeps_pages || held.mapped_bytes <= kept.mapped_bytes)),
                "after failing %s, %zu blocks and %zu mapped bytes are held, not %zu and %zu",
                result.failed ? result.failed : "nothing", held.blocks, held.mapped_bytes,
                kept.blocks, kept.mapped_bytes);
        if (!result.failed || only) {
            return nth - 1;
        }
    }
}

static void sweep_chapters(sweep setup, const chapter *list, size_t count)
{
    if (stack_has_gpu(&setup.stack)) {
        standin_or_skip();
    }
    /* Every run touches a few bytes of fresh mappings, and would clear a huge page for each. */
    (void)prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    const char *only = getenv("SWEEP_CHAPTER");
    uint64_t faults = 0;
    for (size_t i = 0; i < count; i++) {
        faults += !only || strcmp(only, list[i].name) == 0 ? sweep_chapter(&setup, &list[i]) : 0;
    }
    if (getenv("SWEEP_VERBOSE")) {
        (void)fprintf(stderr, "%s: %ju faults\n", criterion_current_test->name, (uintmax_t)faults);
    }
    cr_assert(only || faults > count, "the faults did not reach the library");
}

static void sweep_tour(const test_stack *stack, fault_kind kind, fault_extent extent)
{
    sweep_chapters((sweep){*stack, kind, extent, 1, false, NULL}, chapters, COUNT_OF(chapters));
}

static void sweep_under_sync(test_stack stack, fault_kind kind, fault_extent extent)
{
    stack.flow = FLOW_sync;
    sweep_tour(&stack, kind, extent);
}

/*
 * The check flow makes dozens of copies for each action, and each has its faults. So the whole tour
 * runs with the cheapest copies and memory, and only its beginning and end with the usual ones.
 */
static void sweep_under_check(test_stack stack, fault_kind kind, fault_extent extent)
{
    static const chapter ends = {"open and close", NULL};
    stack.flow = FLOW_check;
    sweep_chapters((sweep){stack, kind, extent, 1, false,
                           SETTINGS("check.margin=256", "pinned.staging_size=0", "pool.vmm=false")},
                   chapters, COUNT_OF(chapters));
    sweep_chapters((sweep){stack, kind, extent, 1, false, NULL}, &ends, 1);
}

static void sweep_four_devices(const test_stack *stack, fault_extent extent, bool peers)
{
    for (fault_kind kind = FAULT_DRIVER; kind <= FAULT_MALLOC; kind++) {
        sweep_chapters((sweep){*stack, kind, extent, 4, peers, NULL}, chapters, CROSSING_CHAPTERS);
    }
}

static void sweep_tight_limits(const test_stack *stack, fault_kind kind, fault_extent extent)
{
    sweep_chapters((sweep){*stack, kind, extent, 1, false, SETTINGS("gpubuf.device_limit=2MiB")},
                   windows, COUNT_OF(windows));
    sweep_chapters((sweep){*stack, kind, extent, 4, true,
                           SETTINGS("gpubuf.device_limit=2MiB", "gpubuf.host_limit=2MiB")},
                   windows, COUNT_OF(windows));
}

TEST_ON(GPU_STACKS, sweep, every_driver_call_may_fail)
{
    sweep_tour(stack, FAULT_DRIVER, FAULT_ONCE);
}

TEST_ON(ALL_STACKS, sweep, every_allocation_may_fail)
{
    sweep_tour(stack, FAULT_MALLOC, FAULT_ONCE);
}

TEST_ON(DEFAULT_STACK, sweep, every_driver_call_may_fail_under_sync)
{
    sweep_under_sync(*stack, FAULT_DRIVER, FAULT_ONCE);
}

TEST_ON(DEFAULT_STACK, sweep, every_allocation_may_fail_under_sync)
{
    sweep_under_sync(*stack, FAULT_MALLOC, FAULT_ONCE);
}

TEST_ON(DEFAULT_STACK, sweep, every_driver_call_may_fail_under_check)
{
    sweep_under_check(*stack, FAULT_DRIVER, FAULT_ONCE);
}

TEST_ON(DEFAULT_STACK, sweep, every_allocation_may_fail_under_check)
{
    sweep_under_check(*stack, FAULT_MALLOC, FAULT_ONCE);
}

static void sweep_with_other_keys(const test_stack *stack, fault_kind kind, fault_extent extent)
{
    sweep_chapters(
        (sweep){*stack, kind, extent, 1, false,
                SETTINGS("gpubuf.record_events=every_action", "pinned.batch_copies=false")},
        chapters, COUNT_OF(chapters));
}

TEST_ON(DEFAULT_STACK, sweep, anything_may_fail_with_other_keys)
{
    sweep_with_other_keys(stack, FAULT_DRIVER, FAULT_ONCE);
    sweep_with_other_keys(stack, FAULT_MALLOC, FAULT_ONCE);
}

TEST_ON(DEFAULT_STACK, sweep, anything_may_fail_with_four_peers)
{
    sweep_four_devices(stack, FAULT_ONCE, true);
}

TEST_ON(DEFAULT_STACK, sweep, anything_may_fail_without_peer_access)
{
    sweep_four_devices(stack, FAULT_ONCE, false);
}

TEST_ON(MIRRORED_STACKS, sweep, anything_may_fail_under_tight_limits)
{
    sweep_tight_limits(stack, FAULT_DRIVER, FAULT_ONCE);
    sweep_tight_limits(stack, FAULT_MALLOC, FAULT_ONCE);
}

TEST_ON(ALL_STACKS, sweep, allocations_may_keep_failing)
{
    sweep_tour(stack, FAULT_MALLOC, FAULT_EVERY_CALL);
}

TEST_ON(GPU_STACKS, sweep, the_whole_driver_may_keep_failing)
{
    sweep_tour(stack, FAULT_DRIVER, FAULT_EVERY_CALL);
}

TEST_ON(MIRRORED_STACKS, sweep, any_one_function_may_keep_failing)
{
    sweep_tour(stack, FAULT_DRIVER, FAULT_ONE_FUNCTION);
}

TEST_ON(DEFAULT_STACK, sweep, anything_may_keep_failing_under_sync)
{
    sweep_under_sync(*stack, FAULT_DRIVER, FAULT_EVERY_CALL);
    sweep_under_sync(*stack, FAULT_MALLOC, FAULT_EVERY_CALL);
}

TEST_ON(DEFAULT_STACK, sweep, anything_may_keep_failing_with_four_peers)
{
    sweep_four_devices(stack, FAULT_EVERY_CALL, true);
}

TEST_ON(MIRRORED_STACKS, sweep, anything_may_keep_failing_under_tight_limits)
{
    sweep_tight_limits(stack, FAULT_DRIVER, FAULT_EVERY_CALL);
    sweep_tight_limits(stack, FAULT_DRIVER, FAULT_ONE_FUNCTION);
    sweep_tight_limits(stack, FAULT_MALLOC, FAULT_EVERY_CALL);
}

TEST_ON(DEFAULT_STACK, sweep, the_whole_driver_may_keep_failing_under_check)
{
    sweep_under_check(*stack, FAULT_DRIVER, FAULT_EVERY_CALL);
}

TEST_ON(DEFAULT_STACK, sweep, allocations_may_keep_failing_under_check)
{
    sweep_under_check(*stack, FAULT_MALLOC, FAULT_EVERY_CALL);
}

TEST_ON(ALL_STACKS, sweep, anything_may_fail_while_a_resize_is_short_of_room)
{
    static const chapter part = {"resizing tightly", tour_resizing_tightly};
    const bool is_on_host = !stack_has_gpu(stack) || stack->kind == GPUBUF_MEMORY_MAPPED;
    const char *const *limit =
        SETTINGS(is_on_host ? "gpubuf.host_limit=2MiB" : "gpubuf.device_limit=2MiB");
    for (fault_kind kind = stack_has_gpu(stack) ? FAULT_DRIVER : FAULT_MALLOC; kind <= FAULT_MALLOC;
         kind++) {
        sweep_chapters((sweep){*stack, kind, FAULT_ONCE, 1, false, limit}, &part, 1);
        sweep_chapters((sweep){*stack, kind, FAULT_EVERY_CALL, 1, false, limit}, &part, 1);
    }
}

static void sweep_loops(const test_stack *stack, fault_kind kind)
{
    for (fault_extent extent = FAULT_ONCE; extent <= FAULT_EVERY_CALL; extent++) {
        sweep_chapters((sweep){*stack, kind, extent, 1, false, SETTINGS(LOOP_LIMIT)}, loops,
                       COUNT_OF(loops));
    }
}

TEST_ON(DEFAULT_STACK, sweep, any_driver_call_may_fail_in_a_loop)
{
    sweep_loops(stack, FAULT_DRIVER);
}

TEST_ON(DEFAULT_STACK, sweep, any_allocation_may_fail_in_a_loop)
{
    sweep_loops(stack, FAULT_MALLOC);
}
