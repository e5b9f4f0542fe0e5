/* Starting the driver, contexts, forks, faults, captures and injected failures. */
#include "tests/strategy/cuda/rig.h"

#include <cuda.h>
#include <sys/wait.h>
#include <unistd.h>

static CUcontext current_context(void)
{
    CUcontext context = NULL;
    cr_assert_eq(DRIVER_CALL(cuCtxGetCurrent, (CUcontext *), &context), 0);
    return context;
}

TEST(startup, no_gpu_is_named)
{
    standin_or_skip();
    use_devices(0, true);
    cr_assert_eq(rig_try_open((rig_settings){0}), GPUBUF_ERROR_NO_DEVICE);
    cr_assert(strstr(rig_error(), "no GPU"), "%s", rig_error());
}

TEST(startup, a_driver_before_12_is_named)
{
    standin_settings settings = standin_or_skip()->settings();
    settings.driver_version = 11080;
    standin()->reset(&settings);
    cr_assert_eq(rig_try_open((rig_settings){0}), GPUBUF_ERROR_NO_DEVICE);
    cr_assert(strstr(rig_error(), "11.8"), "%s", rig_error());
}

TEST(startup, only_devices_in_use_get_a_context)
{
    const standin_controls *driver = standin_or_skip();
    use_devices(4, true);
    cr_assert_eq(rig_try_open((rig_settings){0}), GPUBUF_OK);
    cr_assert_eq(driver->resources().context_retains, 0);
    rig_alloc(2, KIB);
    rig_alloc(GPUBUF_HOST, KIB);
    cr_assert_eq(driver->resources().context_retains, 1);
    rig_close();
    cr_assert_eq(driver->resources().context_retains, 0);
}

TEST(startup, the_callers_context_stays_current)
{
    skip_unless(use_devices(2, true), "needs two devices");
    rig_open((rig_settings){0});
    cr_assert_null(current_context());
    RIG_OK(make_current, 1);
    CUcontext before = current_context();
    cr_assert_not_null(before);
    const unsigned char *bytes = rig_noise(KIB, 1);
    unsigned char *device = rig_alloc(0, KIB);
    rig_put(device, bytes, KIB);
    rig_require_equal(device, bytes, KIB);
    cr_assert_eq(current_context(), before);
    rig_close();
}

TEST(startup, streams_are_identified)
{
    skip_unless(use_devices(2, true), "needs two devices");
    rig_open((rig_settings){0});
    uint64_t own = 0;
    uint64_t legacy = 0;
    uint64_t other = 0;
    RIG_OK(stream_identify, rig.queue, &own);
    RIG_OK(stream_identify, (gpubuf_queue){NULL, 0}, &legacy);
    cr_assert_neq(own, legacy);
    RIG_OK(stream_identify, (gpubuf_queue){CU_STREAM_LEGACY, 0}, &other);
    cr_assert_eq(other, legacy);
    RIG_OK(stream_identify, (gpubuf_queue){CU_STREAM_PER_THREAD, 0}, &other);
    cr_assert_eq(other, GPUBUF_STREAM_ID_PER_THREAD);
    cr_assert_eq(RIG(stream_identify, (gpubuf_queue){rig.queue.stream, 1}, &other),
                 GPUBUF_ERROR_INVALID);
    rig_close();
}

TEST(startup, special_streams_work_with_no_current_context)
{
    rig_open((rig_settings){0});
    const gpubuf_stream streams[] = {NULL, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD};
    unsigned char *device = rig_alloc(0, 3 * MIB);
    gpubuf_event event = NULL;
    RIG_OK(event_create, 0, &event);
    for (size_t i = 0; i < 3; i++) {
        const gpubuf_queue queue = {streams[i], 0};
        const gpubuf_move move = one_row(device, rig_noise(3 * MIB, i), 3 * MIB);
        RIG_OK(set_data, queue, &move, 1, GPUBUF_MOVE_PAGEABLE);
        RIG_OK(event_record, queue, event);
        RIG_OK(stream_wait, rig.queue, event);
        rig_require_equal(device, move.from, move.bytes);
    }
    RIG(event_destroy, 0, event);
    rig_close();
}

TEST(startup, a_forked_child_is_refused)
{
    rig_open((rig_settings){0});
    rig_put(rig_alloc(0, 2 * MIB), rig_noise(2 * MIB, 1), 2 * MIB);
    gpubuf_event event = NULL;
    RIG_OK(event_create, 0, &event);
    const pid_t child = fork();
    if (child == 0) {
        bool done = false;
        gpubuf_block block;
        REQUIRE_STATUS(RIG(event_query, 0, event, &done), GPUBUF_ERROR_FORKED);
        REQUIRE_STATUS(RIG(event_record, rig.queue, event), GPUBUF_ERROR_FORKED);
        REQUIRE_STATUS(rig_try_alloc(GPUBUF_HOST, KIB, &block), GPUBUF_ERROR_FORKED);
        rig.ops->plugin.fini(rig.self);
        REQUIRE_STATUS(rig_try_open((rig_settings){0}), GPUBUF_ERROR_FORKED);
        _exit(0);
    }
    int status = -1;
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert_eq(status, 0);
    RIG(event_destroy, 0, event);
    rig_close();
}

TEST(startup, a_fault_is_sticky_and_cleanup_is_silent)
{
    const standin_controls *driver = standin_or_skip();
    rig_open((rig_settings){0});
    gpubuf_block block;
    cr_assert_eq(rig_try_alloc(0, KIB, &block), GPUBUF_OK);
    cr_assert_eq(driver->fault(rig.queue.stream), 0);
    cr_assert_eq(RIG(stream_synchronize, rig.queue), GPUBUF_ERROR_DEVICE_FAULT);
    const gpubuf_move move = one_row(block.pointer, rig_noise(KIB, 1), KIB);
    cr_assert_eq(RIG(set_data, rig.queue, &move, 1, GPUBUF_MOVE_PAGEABLE),
                 GPUBUF_ERROR_DEVICE_FAULT);
    cr_assert_eq(RIG(stream_synchronize, rig.queue), GPUBUF_ERROR_DEVICE_FAULT);
    RIG(free, &block, 0, NULL, 0);
    RIG(stream_destroy, rig.queue);
    rig.ops->plugin.fini(rig.self);
    cr_assert(strstr(rig_error(), "cuStreamSynchronize"), "%s", rig_error());
}

TEST(startup, housekeeping_leaves_a_global_capture_intact)
{
    rig_open((rig_settings){0});
    const gpubuf_queue captured = rig_stream(0);
    RIG_OK(make_current, 0);
    cr_assert_eq(DRIVER_CALL(cuStreamBeginCapture, (CUstream, CUstreamCaptureMode), captured.stream,
                             CU_STREAM_CAPTURE_MODE_GLOBAL),
                 0);
    gpubuf_block block;
    cr_assert_eq(rig_try_alloc(0, MIB, &block), GPUBUF_OK, "%s", rig_error());
    const unsigned char *bytes = rig_noise(MIB, 1);
    rig_put(block.pointer, bytes, MIB);
    rig_require_equal(block.pointer, bytes, MIB);
    RIG(free, &block, 0, NULL, 0);
    RIG(trim, GPUBUF_HOST);
    CUgraph graph = NULL;
    cr_assert_eq(DRIVER_CALL(cuStreamEndCapture, (CUstream, CUgraph *), captured.stream, &graph),
                 0);
    cr_assert_eq(DRIVER_CALL(cuGraphDestroy, (CUgraph), graph), 0);
    RIG(stream_destroy, captured);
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
    while (RIG(stream_synchronize, queue)) {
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

TEST(startup, any_one_failed_call_leaks_nothing)
{
    const standin_controls *driver = standin_or_skip();
    const char *const plugins[] = {"pinned", "unified"};
    for (size_t i = 0; i < 2; i++) {
        uint64_t nth = 0;
        do {
            driver->reset(NULL);
            driver->fail_call(++nth);
            use_everything(plugins[i]);
            require_driver_holds_nothing();
            cr_assert_eq(driver->resources().context_retains, 0, "call %d", (int)nth);
        } while (driver->failed_call());
        cr_assert_gt(nth, 100);
    }
}
