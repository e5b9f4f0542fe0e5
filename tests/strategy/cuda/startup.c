/* Starting the driver, which devices get a context, and what forks and resets leave. */
#include "tests/strategy/cuda/rig.h"

#include "tests/support/fixture.h"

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

static void ask_about_every_device(void)
{
    gpubuf_strategy_info strategy = {.size = sizeof(strategy)};
    RIG_OK(describe, &strategy);
    for (int device = 0; device < strategy.device_count; device++) {
        gpubuf_place_info info = {.size = sizeof(info)};
        RIG_OK(describe_place, device, &info);
        cr_assert(info.name[0] && info.total_bytes > 0 && info.free_bytes <= info.total_bytes);
        RIG(trim, device);
        cr_assert_eq(rig_stat_at(device, "copies_2d_refused"), 0);
        (void)RIG(can_peer, 0, device);
        (void)RIG(can_peer, device, 0);
    }
    RIG(trim, GPUBUF_HOST);
}

TEST(startup, asking_and_trimming_make_no_context)
{
    need_devices(1);
    cr_assert_eq(rig_try_open((rig_settings){0}), GPUBUF_OK);
    ask_about_every_device();
    cr_assert_eq(active_contexts(), 0);
    rig_close();
}

TEST(startup, only_devices_in_use_get_a_context)
{
    need_devices(2);
    cr_assert_eq(rig_try_open((rig_settings){0}), GPUBUF_OK);
    rig_alloc(1, KIB);
    rig_alloc(GPUBUF_HOST, KIB);
    ask_about_every_device();
    cr_assert_eq(active_contexts(), 1U << 1);
    rig_close();
}

TEST(startup, host_memory_is_locked_through_the_programs_own_device)
{
    need_devices(2);
    program_uses(1);
    cr_assert_eq(DRIVER_CALL(cuCtxSetCurrent, (CUcontext), NULL), 0);
    cr_assert_eq(rig_try_open((rig_settings){.zero_copy = true}), GPUBUF_OK);
    rig_alloc(GPUBUF_HOST, KIB);
    cr_assert_eq(active_contexts(), 1U << 1);
    rig_close();
}

TEST(startup, zero_copy_buffers_wait_for_a_device_which_starts_only_if_they_can_be_locked)
{
    need_devices(2);
    const test_stack stack = stack_of(STACK_zero_copy, FLOW_async);
    gpubuf_runtime *runtime = open_stack(&stack, NULL);
    gpubuf_context *host = new_context(runtime, GPUBUF_HOST);
    gpubuf_buffer *buffers[] = {new_words(runtime, KIB), new_words(runtime, KIB)};
    action_fill(host, buffers[0], 1);
    action_fill(host, buffers[1], 2);
    cr_assert_eq(active_contexts(), 0);
    gpubuf_context *device = NULL;
    if (standin()) {
        standin()->fail_named_call("cuMemHostRegister", 2);
        ASSERT_ERROR(gpubuf_context_create(runtime, 1, &device), GPUBUF_ERROR_OUT_OF_MEMORY,
                     "zero_copy");
    }
    device = new_context(runtime, 1);
    action_copy(device, buffers[1], buffers[0]);
    require_buffer_holds(buffers[1], 1);
    cr_assert_eq(active_contexts(), 1U << 1);
    ASSERT_OK(gpubuf_buffer_release(buffers[0]));
    ASSERT_OK(gpubuf_buffer_release(buffers[1]));
    ASSERT_OK(gpubuf_context_release(device));
    ASSERT_OK(gpubuf_context_release(host));
    close_without_leaks(runtime);
}

TEST(startup, free_bytes_are_exact_once_anyone_has_a_context)
{
    need_devices(1);
    program_uses(0);
    CUdeviceptr taken = 0;
    cr_assert_eq(DRIVER_CALL(cuMemAlloc, (CUdeviceptr *, size_t), &taken, 64 * MIB), 0);
    cr_assert_eq(rig_try_open((rig_settings){0}), GPUBUF_OK);
    gpubuf_place_info info = {.size = sizeof(info)};
    RIG_OK(describe_place, 0, &info);
    cr_assert_leq(info.free_bytes, info.total_bytes - 64 * MIB);
    cr_assert_eq(DRIVER_CALL(cuMemFree, (CUdeviceptr), taken), 0);
    rig_close();
}

TEST(startup, the_callers_context_stays_current)
{
    need_devices(2);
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
    const bool has_two = use_devices(2, true);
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
    ASSERT_HAS(rig_error(), has_two ? "primary context" : "no device 1");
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

static void reset_device(int device)
{
    cr_assert_eq(DRIVER_CALL(cuDevicePrimaryCtxReset, (CUdevice), device), 0);
}

static void use_after_reset(bool program_goes_on)
{
    const size_t granule = rig_open_for_mapping();
    gpubuf_block range;
    gpubuf_event event = NULL;
    RIG_OK(reserve, 0, granule, &range);
    RIG_OK(map, 0, range.pointer, granule, granule);
    RIG_OK(event_create, 0, &event);
    rig_alloc(GPUBUF_HOST, 2 * MIB);
    const gpubuf_move move = one_row(rig_alloc(0, KIB), rig_alloc(GPUBUF_HOST, KIB), KIB);
    rig_put(move.to, rig_noise(KIB, 1), KIB);
    reset_device(0);
    if (program_goes_on) {
        program_uses(0);
    }
    bool done = false;
    cr_assert_eq(RIG(event_record, rig.queue, event), GPUBUF_ERROR_DEVICE_FAULT);
    ASSERT_HAS(rig_error(), "device 0 was reset");
    cr_assert_eq(RIG(stream_wait, rig.queue, event), GPUBUF_ERROR_DEVICE_FAULT);
    cr_assert_eq(RIG(event_query, 0, event, &done), GPUBUF_ERROR_DEVICE_FAULT);
    cr_assert_eq(RIG(event_synchronize, 0, event), GPUBUF_ERROR_DEVICE_FAULT);
    cr_assert_eq(RIG(stream_synchronize, rig.queue), GPUBUF_ERROR_DEVICE_FAULT);
    cr_assert_eq(RIG(set_data, rig.queue, &move, 1, 0), GPUBUF_ERROR_DEVICE_FAULT);
    cr_assert_eq(RIG(fill, rig.queue, &move, 1, "a", 1), GPUBUF_ERROR_DEVICE_FAULT);
    RIG(event_destroy, 0, event);
    RIG(unmap, 0, range.pointer, granule);
    RIG(stream_destroy, rig.queue);
    rig.queue.stream = NULL;
    RIG(unreserve, &range);
    rig_close();
    cr_assert_str_empty(rig_warnings());
}

TEST(startup, after_a_reset_no_dead_handle_reaches_the_driver)
{
    use_after_reset(false);
}

TEST(startup, a_reset_is_noticed_though_the_context_is_active_again)
{
    use_after_reset(true);
}

TEST(startup, the_reset_of_one_device_leaves_another_working)
{
    need_devices(2);
    rig_open((rig_settings){0});
    const unsigned char *bytes = rig_noise(KIB, 1);
    const gpubuf_move from_dead = one_row(rig_alloc(1, KIB), rig_alloc(0, KIB), KIB);
    const gpubuf_move from_locked = one_row(from_dead.to, rig_alloc(GPUBUF_HOST, KIB), KIB);
    rig_put((void *)(uintptr_t)from_dead.from, bytes, KIB);
    gpubuf_event events[2];
    RIG_OK(event_create, 0, &events[0]);
    RIG_OK(event_create, 1, &events[1]);
    reset_device(0);
    RIG(stream_destroy, rig.queue);
    rig.queue = rig_stream(1);
    cr_assert_eq(RIG(stream_wait, rig.queue, events[0]), GPUBUF_ERROR_DEVICE_FAULT);
    cr_assert_eq(RIG(copy_device, rig.queue, 0, &from_dead, 1), GPUBUF_ERROR_DEVICE_FAULT);
    cr_assert_eq(RIG(set_data, rig.queue, &from_locked, 1, 0), GPUBUF_ERROR_DEVICE_FAULT);
    RIG_OK(stream_wait, rig.queue, events[1]);
    rig_put(from_dead.to, bytes, KIB);
    rig_require_equal(from_dead.to, bytes, KIB);
    RIG(event_destroy, 0, events[0]);
    RIG(event_destroy, 1, events[1]);
    rig_close();
}

/* A release may report the lost device, but it ends the handle all the same. */
static void require_ended(gpubuf_status status)
{
    cr_assert(status == GPUBUF_OK || status == GPUBUF_ERROR_DEVICE_FAULT, "%s",
              gpubuf_last_error());
}

TEST_FLOWS_ON(GPU_STACKS, startup, a_program_closes_after_its_own_reset)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *released_before = new_filled(here.on[0], 1);
    gpubuf_buffer *on_both_sides = new_numbered(&here, WORDS);
    action_copy(here.on[1], released_before, on_both_sides);
    ASSERT_OK(gpubuf_buffer_release(released_before));
    void *block = new_block(here.on[2], BYTES);
    kernel_fill(here.on[2], block, 2, WORDS);
    reset_device(0);
    require_ended(gpubuf_free(here.on[2], block));
    require_ended(gpubuf_buffer_release(on_both_sides));
    require_ended(gpubuf_trim(here.runtime));
    for (size_t i = 0; i < STREAMS; i++) {
        require_ended(gpubuf_context_release(here.on[i]));
    }
    require_ended(gpubuf_context_release(here.host));
    require_ended(gpubuf_close(here.runtime));
    require_driver_holds_nothing();
}
