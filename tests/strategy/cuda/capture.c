/* No operation spoils the program's graph capture, or is harmed by it. */
#include "tests/strategy/cuda/rig.h"

#include <pthread.h>
#include <stdatomic.h>

static void begin_capture(CUstream stream)
{
    REQUIRE(DRIVER_CALL(cuStreamBeginCapture, (CUstream, CUstreamCaptureMode), stream,
                        CU_STREAM_CAPTURE_MODE_GLOBAL) == 0,
            "cannot begin a capture");
}

static void require_capture_intact(CUstream stream)
{
    CUgraph graph = NULL;
    const int result = DRIVER_CALL(cuStreamEndCapture, (CUstream, CUgraph *), stream, &graph);
    REQUIRE(result == 0, "the capture was lost: error %d", result);
    REQUIRE(DRIVER_CALL(cuGraphDestroy, (CUgraph), graph) == 0, "cannot destroy the graph");
}

static void *do_housekeeping(void *granule)
{
    const size_t bytes = *(const size_t *)granule;
    gpubuf_block blocks[3];
    REQUIRE(!rig_try_alloc(0, MIB, &blocks[0]) && !rig_try_alloc(GPUBUF_HOST, KIB, &blocks[1]) &&
                !rig_try_alloc(GPUBUF_HOST, 2 * MIB, &blocks[2]),
            "%s", rig_error());
    const unsigned char *noise = rig_noise(MIB, 1);
    rig_put(blocks[0].pointer, noise, MIB);
    rig_require_equal(blocks[0].pointer, noise, MIB);
    for (size_t i = 0; i < 3; i++) {
        RIG(free, &blocks[i], 0, NULL, 0);
    }
    gpubuf_block range;
    RIG_OK(reserve, 0, bytes, &range);
    RIG_OK(map, 0, range.pointer, bytes, bytes);
    RIG(unmap, 0, range.pointer, bytes);
    RIG(unreserve, &range);
    RIG(stream_destroy, rig_stream(0));
    RIG_OK(describe_place, 0, &(gpubuf_place_info){.size = sizeof(gpubuf_place_info)});
    RIG(trim, GPUBUF_HOST);
    return NULL;
}

TEST(capture, housekeeping_on_any_thread_leaves_it_intact)
{
    size_t granule = rig_open_for_mapping();
    const gpubuf_queue captured = rig_stream(0);
    RIG_OK(make_current, 0);
    begin_capture(captured.stream);
    do_housekeeping(&granule);
    pthread_t thread;
    cr_assert_eq(pthread_create(&thread, NULL, do_housekeeping, &granule), 0);
    cr_assert_eq(pthread_join(thread, NULL), 0);
    require_capture_intact(captured.stream);
    RIG(stream_destroy, captured);
    rig_close();
}

/* `device` holds 4 bytes. */
static void require_all_work_refused(gpubuf_queue queue, gpubuf_event event, void *device)
{
    char bytes[4] = "new";
    const gpubuf_move up = one_row(device, bytes, sizeof(bytes));
    const gpubuf_move down = one_row(bytes, device, sizeof(bytes));
    const gpubuf_move across = one_row(device, rig_alloc(0, 4), 4);
    cr_assert_eq(RIG(event_record, queue, event), GPUBUF_ERROR_CAPTURING);
    ASSERT_HAS(rig_error(), "CUDA graph");
    cr_assert_eq(RIG(stream_wait, queue, event), GPUBUF_ERROR_CAPTURING);
    cr_assert_eq(RIG(stream_synchronize, queue), GPUBUF_ERROR_CAPTURING);
    cr_assert_eq(RIG(set_data, queue, &up, 1, GPUBUF_MOVE_PAGEABLE), GPUBUF_ERROR_CAPTURING);
    cr_assert_eq(RIG(copy_to_host, queue, &down, 1, GPUBUF_MOVE_PAGEABLE), GPUBUF_ERROR_CAPTURING);
    cr_assert_eq(RIG(copy_device, queue, 0, &across, 1), GPUBUF_ERROR_CAPTURING);
    cr_assert_eq(RIG(fill, queue, &up, 1, "a", 1), GPUBUF_ERROR_CAPTURING);
    if (rig.ops->prefetch) {
        cr_assert_eq(RIG(prefetch, queue, 0, &up, 1), GPUBUF_ERROR_CAPTURING);
    }
}

static void refuse_during_capture(rig_settings settings)
{
    rig_open(settings);
    RIG_OK(make_current, 0);
    unsigned char *device = rig_alloc(0, 4);
    rig_put(device, "old", 4);
    gpubuf_event event = NULL;
    RIG_OK(event_create, 0, &event);
    RIG_OK(event_record, rig.queue, event);
    CUstream blocking = NULL;
    cr_assert_eq(DRIVER_CALL(cuStreamCreate, (CUstream *, unsigned), &blocking, 0), 0);

    begin_capture(blocking);
    require_all_work_refused((gpubuf_queue){blocking, 0}, event, device);
    require_all_work_refused((gpubuf_queue){NULL, 0}, event, device);
    uint64_t id = 0;
    cr_assert_eq(RIG(stream_identify, (gpubuf_queue){blocking, 0}, &id), GPUBUF_ERROR_CAPTURING);
    RIG_OK(stream_identify, (gpubuf_queue){NULL, 0}, &id);
    RIG(stream_destroy, (gpubuf_queue){blocking, 0});
    RIG_OK(event_synchronize, 0, event);
    require_capture_intact(blocking);

    begin_capture(CU_STREAM_PER_THREAD);
    require_all_work_refused((gpubuf_queue){CU_STREAM_PER_THREAD, 0}, event, device);
    require_capture_intact(CU_STREAM_PER_THREAD);

    rig_require_equal(device, "old", 4);
    RIG(event_destroy, 0, event);
    destroy_stream(blocking);
    rig_close();
}

TEST(capture, work_on_its_stream_is_refused_and_leaves_it_intact)
{
    refuse_during_capture((rig_settings){0});
    refuse_during_capture((rig_settings){.plugin = "unified"});
}

static atomic_bool stop_capturing;
static atomic_size_t captures;

static void *capture_again_and_again(void *stream)
{
    RIG_OK(make_current, 0);
    while (!stop_capturing) {
        begin_capture(stream);
        require_capture_intact(stream);
        captures++;
    }
    return NULL;
}

TEST(capture, a_record_that_races_with_its_beginning_spoils_nothing)
{
    rig_open((rig_settings){0});
    gpubuf_event event = NULL;
    RIG_OK(event_create, 0, &event);
    pthread_t thread;
    cr_assert_eq(pthread_create(&thread, NULL, capture_again_and_again, rig.queue.stream), 0);
    for (size_t records = 0; records < 20000 || captures < 2000; records++) {
        bool done = false;
        gpubuf_status status = RIG(event_record, rig.queue, event);
        if (status == GPUBUF_OK) {
            status = RIG(event_query, 0, event, &done);
        }
        REQUIRE(status == GPUBUF_OK || status == GPUBUF_ERROR_CAPTURING, "%s", rig_error());
    }
    stop_capturing = true;
    cr_assert_eq(pthread_join(thread, NULL), 0);
    RIG(event_destroy, 0, event);
    rig_close();
}
