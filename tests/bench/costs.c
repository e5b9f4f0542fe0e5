/* The speed targets that can be stated as counts of driver calls. */
#include "tests/bench/workloads.h"
#include "tests/support/support.h"

#include <cuda.h>

#define ASSERT_COUNT(found, expected)                                                              \
    cr_assert_eq(found, expected, #found " is %llu", (unsigned long long)(found))

static void need_standin(void)
{
    standin_or_skip();
}

TestSuite(costs, .init = need_standin);

TEST(costs, an_action_on_current_operands_makes_no_call)
{
    current_action action;
    current_action_open(&action);
    current_action_repeat(&action, 1000);
    ASSERT_COUNT(cost_so_far().calls, 0);
    current_action_close(&action);
}

TEST(costs, a_dependency_is_one_record_and_one_wait)
{
    const driver_cost cost = cost_of_dependencies();
    ASSERT_COUNT(cost.records, WORKLOAD_DEPENDENCIES);
    ASSERT_COUNT(cost.waits, WORKLOAD_DEPENDENCIES);
    /* Each first asks whether the device was reset and the stream captures; a record asks again. */
    ASSERT_COUNT(cost.calls, 4 * cost.records + 3 * cost.waits);
}

TEST(costs, a_large_transfer_is_one_copy)
{
    const driver_cost up = cost_of_upload();
    ASSERT_COUNT(up.copies, 1);
    ASSERT_COUNT(up.bytes, 16 * MIB);
    ASSERT_COUNT(up.host_waits, 0);
    const driver_cost down = cost_of_download();
    ASSERT_COUNT(down.copies, 1);
    ASSERT_COUNT(down.bytes, 16 * MIB);
}

TEST(costs, a_tile_or_a_column_is_one_copy_of_its_rows)
{
    const driver_cost tile = cost_of_tile();
    ASSERT_COUNT(tile.copies, 1);
    ASSERT_COUNT(tile.bytes, 256 * KIB);
    const driver_cost column = cost_of_column();
    ASSERT_COUNT(column.copies, 1);
    ASSERT_COUNT(column.bytes, 4 * KIB);
}

TEST(costs, small_ranges_go_in_batches)
{
    skip_unless(CUDA_VERSION >= 12080, "batched copies need a toolkit of 12.8 or later");
    const driver_cost cost = cost_of_ranges();
    cr_assert_leq(cost.copies, WORKLOAD_RANGES / 64, "%d copies", (int)cost.copies);
    ASSERT_COUNT(cost.bytes, 4 * KIB * WORKLOAD_RANGES);
}

TEST(costs, the_host_does_not_wait_between_the_stages_of_a_pipeline)
{
    const driver_cost cost = cost_of_pipeline();
    ASSERT_COUNT(cost.host_waits, 0);
    ASSERT_COUNT(cost.copies, 2 * (uint64_t)WORKLOAD_CHUNKS);
}

TEST(costs, unified_prefetches_each_stale_range_once)
{
    const driver_cost cost = cost_of_unified();
    ASSERT_COUNT(cost.prefetches, WORKLOAD_STALE_RANGES);
    ASSERT_COUNT(cost.bytes, 256 * KIB * WORKLOAD_STALE_RANGES);
    ASSERT_COUNT(cost.copies, 0);
}
