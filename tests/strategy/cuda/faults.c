/* Driver calls that fail, once or for good: nothing is tried twice, and nothing is lost. */
#include "tests/strategy/cuda/rig.h"

#include "common/compiler.h"

TEST(faults, a_trap_is_sticky_and_cleanup_is_silent)
{
    rig_open((rig_settings){0});
    gpubuf_block block;
    cr_assert_eq(rig_try_alloc(0, KIB, &block), GPUBUF_OK);
    stream_trap(rig.queue.stream);
    cr_assert_eq(RIG(stream_synchronize, rig.queue), GPUBUF_ERROR_DEVICE_FAULT);
    const gpubuf_move move = one_row(block.pointer, rig_noise(KIB, 1), KIB);
    cr_assert_eq(RIG(set_data, rig.queue, &move, 1, GPUBUF_MOVE_PAGEABLE),
                 GPUBUF_ERROR_DEVICE_FAULT);
    cr_assert_eq(RIG(stream_synchronize, rig.queue), GPUBUF_ERROR_DEVICE_FAULT);
    char *cause = strdup(rig_error());
    RIG(free, &block, 0, NULL, 0);
    RIG(stream_destroy, rig.queue);
    rig.ops->plugin.fini(rig.self);
    cr_assert_str_eq(rig_error(), cause);
    cr_assert_str_empty(rig_warnings());
    free(cause);
}

TEST(faults, not_ready_from_an_allocation_is_out_of_memory)
{
    const standin_controls *driver = standin_or_skip();
    const size_t granule = rig_open_for_mapping();
    gpubuf_block block;
    driver->keep_failing("cuMemAlloc", 1, CUDA_ERROR_NOT_READY);
    driver->keep_failing("cuMemHostAlloc", 1, CUDA_ERROR_NOT_READY);
    cr_assert_eq(rig_try_alloc(0, KIB, &block), GPUBUF_ERROR_OUT_OF_MEMORY);
    cr_assert_eq(rig_try_alloc(GPUBUF_HOST, KIB, &block), GPUBUF_ERROR_OUT_OF_MEMORY);
    RIG_OK(reserve, 0, granule, &block);
    const char *const calls[] = {"cuMemCreate", "cuMemMap", "cuMemSetAccess"};
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        driver->stop_failing();
        driver->keep_failing(calls[i], 1, CUDA_ERROR_NOT_READY);
        cr_assert_eq(RIG(map, 0, block.pointer, granule, granule), GPUBUF_ERROR_OUT_OF_MEMORY);
    }
    RIG(unreserve, &block);
    rig_close();
}

TEST(faults, without_page_locked_memory_the_driver_stages)
{
    const standin_controls *driver = standin_or_skip();
    rig_open((rig_settings){0});
    unsigned char *device = rig_alloc(0, 3 * MIB);
    const unsigned char *expected = rig_noise(3 * MIB, 1);
    driver->fail_allocations(true);
    rig_put(device, expected, 3 * MIB);
    rig_require_equal(device, expected, 3 * MIB);
    cr_assert_eq(rig_stat("staging_reserved"), 0);
    rig_close();
}

/* The stand-in aborts if a slot is refilled or freed while its upload is pending. */
static void require_slot_stays_out_of_use(const char *failing_call)
{
    const standin_controls *driver = standin_or_skip();
    rig_open((rig_settings){.staging_size = 64 * KIB});
    const gpubuf_queue troubled = rig_stream(0);
    const gpubuf_move up = one_row(rig_alloc(0, 4 * KIB), rig_noise(4 * KIB, 1), 4 * KIB);
    driver->keep_failing(failing_call, 1, 0);
    driver->keep_failing("cuEventQuery", 1, 0);
    (void)RIG(set_data, troubled, &up, 1, GPUBUF_MOVE_PAGEABLE);
    RIG(trim, GPUBUF_HOST);
    cr_assert_eq(rig_stat("staging_reserved"), 4 * KIB);

    driver->stop_failing();
    stall_stream(troubled.stream);
    unsigned char *other = rig_alloc(0, 64 * KIB);
    rig_put(other, rig_noise(64 * KIB, 2), 64 * KIB);
    resume_stream(troubled.stream);
    RIG_OK(stream_synchronize, troubled);
    rig_require_equal(up.to, up.from, up.bytes);
    RIG(stream_destroy, troubled);
    RIG(trim, GPUBUF_HOST);
    cr_assert_eq(rig_stat("staging_reserved"), 0);
    rig_close();
}

TEST(faults, a_slot_whose_record_failed_stays_out_of_use_until_one_works)
{
    require_slot_stays_out_of_use("cuEventRecord");
}

TEST(faults, a_slot_whose_wait_failed_stays_out_of_use_until_one_works)
{
    require_slot_stays_out_of_use("cuEventSynchronize");
}

TEST(faults, a_piece_that_could_not_be_unmapped_is_not_in_the_way_later)
{
    const standin_controls *driver = standin_or_skip();
    for (int took_effect = 0; took_effect < 2; took_effect++) {
        standin_hardware hardware = driver->hardware();
        hardware.left_over_errors = took_effect;
        driver->set_hardware(&hardware);
        const size_t granule = rig_open_for_mapping();
        gpubuf_block range;
        RIG_OK(reserve, 0, 4 * granule, &range);
        char *base = range.pointer;
        RIG_OK(map, 0, base, 2 * granule, 2 * granule);
        driver->keep_failing("cuMemUnmap", 1, 0);
        RIG(unmap, 0, base, 2 * granule);
        ASSERT_HAS(rig_warnings(), "cuMemUnmap");
        RIG_OK(map, 0, base + 2 * granule, granule, granule);
        cr_assert_eq(RIG(map, 0, base + granule, granule, granule), GPUBUF_ERROR_DRIVER);
        driver->stop_failing();
        RIG_OK(map, 0, base + granule, granule, granule);
        cr_assert_eq(driver->resources().device_bytes, 2 * granule);
        RIG(unmap, 0, base + granule, 2 * granule);
        RIG(unreserve, &range);
        rig_close();
    }
}

TEST(faults, a_reservation_that_could_not_be_emptied_is_freed_by_a_later_trim)
{
    const standin_controls *driver = standin_or_skip();
    const size_t granule = rig_open_for_mapping();
    gpubuf_block range;
    RIG_OK(reserve, 0, granule, &range);
    RIG_OK(map, 0, range.pointer, granule, granule);
    driver->keep_failing("cuMemUnmap", 1, 0);
    RIG(unmap, 0, range.pointer, granule);
    RIG(unreserve, &range);
    RIG(trim, 0);
    cr_assert_eq(driver->resources().device_bytes, granule);
    driver->stop_failing();
    RIG(trim, 0);
    cr_assert_eq(driver->resources().device_bytes, 0);
    rig_close();
}

TEST(faults, pages_that_could_not_be_unregistered_stay_mapped_and_counted)
{
    const standin_controls *driver = standin_or_skip();
    rig_open((rig_settings){.host_limit = 3 * MIB});
    gpubuf_block block;
    cr_assert_eq(rig_try_alloc(GPUBUF_HOST, 2 * MIB, &block), GPUBUF_OK);
    driver->keep_failing("cuMemHostUnregister", 1, 0);
    RIG(free, &block, 0, NULL, 0);
    cr_assert_eq(driver->calls("cuMemHostUnregister"), 1);
    ASSERT_HAS(rig_warnings(), "cuMemHostUnregister");
    memset(block.pointer, 1, block.bytes);
    gpubuf_block next;
    cr_assert_eq(rig_try_alloc(GPUBUF_HOST, 2 * MIB, &next), GPUBUF_ERROR_OUT_OF_MEMORY);
    driver->stop_failing();
    RIG_OK(make_current, 0);
    cr_assert_eq(DRIVER_CALL(cuMemHostUnregister, (void *), block.pointer), 0);
    rig_close();
}

TEST(faults, a_fill_that_fails_midway_says_so_at_once)
{
    const standin_controls *driver = standin_or_skip();
    rig_open((rig_settings){0});
    const gpubuf_move move = one_row(rig_alloc(0, 12), NULL, 12);
    driver->keep_failing("cuMemcpyAsync", 2, 0);
    cr_assert_eq(RIG(fill, rig.queue, &move, 1, "abc", 3), GPUBUF_ERROR_DRIVER);
    cr_assert_eq(driver->failed_calls(), 1);
    rig_close();
}

/* Each step either works or fails with words. What succeeds must give the right bytes. */
static void round_trip_through(char *device, size_t bytes)
{
    gpubuf_queue queue = {.device = 0};
    if (RIG(stream_create, 0, &queue.stream)) {
        return;
    }
    unsigned char *back = rig_noise(bytes, 2);
    const gpubuf_move up = one_row(device, rig_noise(bytes, 1), bytes);
    const gpubuf_move down = one_row(back, device, bytes);
    if (!RIG(set_data, queue, &up, 1, GPUBUF_MOVE_PAGEABLE) &&
        !RIG(copy_to_host, queue, &down, 1, GPUBUF_MOVE_PAGEABLE)) {
        cr_assert_eq(memcmp(back, up.from, bytes), 0);
    }
    if (RIG(stream_synchronize, queue)) {
        RIG_OK(stream_synchronize, queue); /* the test's own doing: the fault happens once */
    }
    RIG(stream_destroy, queue);
}

static void use_everything(const char *plugin)
{
    if (rig_try_open((rig_settings){.plugin = plugin, .staging_size = 64 * KIB})) {
        return;
    }
    gpubuf_block block;
    if (!rig_try_alloc(GPUBUF_HOST, 2 * MIB, &block)) {
        RIG(free, &block, 0, NULL, 0);
    }
    if (!rig_try_alloc(0, 48 * KIB, &block)) {
        round_trip_through(block.pointer, block.bytes);
        RIG(free, &block, 0, NULL, 0);
    }
    if (rig.ops->reserve && !RIG(reserve, 0, 8 * MIB, &block)) {
        if (!RIG(map, 0, block.pointer, 4 * MIB, 2 * MIB)) {
            RIG(unmap, 0, block.pointer, 4 * MIB);
        }
        RIG(unreserve, &block);
    }
    rig_close();
}

/* A failed release takes effect here, so that the stand-in catches a second one. */
TEST(faults, any_one_failed_call_leaks_nothing_and_releases_nothing_twice)
{
    const standin_controls *driver = standin_or_skip();
    const char *const plugins[] = {"pinned", "unified"};
    for (size_t i = 0; i < 2; i++) {
        uint64_t nth = 0;
        do {
            driver->reset(NULL);
            standin_hardware hardware = driver->hardware();
            hardware.left_over_errors = true;
            driver->set_hardware(&hardware);
            driver->fail_call(++nth);
            use_everything(plugins[i]);
            require_driver_holds_nothing();
            cr_assert_eq(driver->resources().context_retains, 0, "call %d", (int)nth);
        } while (driver->failed_call());
        cr_assert_gt(nth, 100);
    }
}
