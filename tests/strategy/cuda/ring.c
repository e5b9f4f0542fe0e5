/* The staging ring: its bounds, its workers, and streams that must not hold one another up. */
#include "tests/strategy/cuda/rig.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

static void round_trip(size_t bytes)
{
    const unsigned char *expected = rig_noise(bytes, bytes);
    unsigned char *source = rig_noise(bytes, bytes);
    unsigned char *device = rig_alloc(0, bytes);
    rig_put(device, source, bytes);
    memset(source, 0, bytes);
    rig_require_equal(device, expected, bytes);
}

static cpu_set_t allowed_cpus(void)
{
    cpu_set_t cpus;
    cr_assert_eq(sched_getaffinity(0, sizeof(cpus), &cpus), 0);
    return cpus;
}

TEST(ring, workers_start_only_for_a_large_transfer)
{
    rig_open((rig_settings){.copy_threads = 2});
    cr_assert_eq(rig_stat("staging_reserved"), 0);
    round_trip(64 * KIB);
    cr_assert_eq(rig_stat("copy_workers"), 0);
    round_trip(40 * MIB + 3);
    const cpu_set_t cpus = allowed_cpus();
    cr_assert_eq(rig_stat("copy_workers"), CPU_COUNT(&cpus) > 1);
    cr_assert_leq(rig_stat("staging_reserved"), 16 * MIB);
    RIG(trim, GPUBUF_HOST);
    cr_assert_eq(rig_stat("staging_reserved"), 0);
    rig_close();
}

TEST(ring, one_thread_or_one_cpu_means_no_worker)
{
    rig_open((rig_settings){.copy_threads = 1});
    round_trip(3 * MIB);
    cr_assert_eq(rig_stat("copy_workers"), 0);
    rig_close();

    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    cr_assert_eq(sched_setaffinity(getpid(), sizeof(one), &one), 0);
    rig_open((rig_settings){.copy_threads = 8});
    round_trip(3 * MIB);
    cr_assert_eq(rig_stat("copy_workers"), 0);
    rig_close();
}

TEST(ring, it_shares_the_host_limit_and_takes_at_most_an_eighth)
{
    rig_open((rig_settings){.host_limit = 8 * MIB});
    round_trip(5 * MIB);
    cr_assert_gt(rig_stat("staging_reserved"), 0);
    cr_assert_leq(rig_stat("staging_reserved"), MIB);
    gpubuf_block block;
    cr_assert_eq(rig_try_alloc(GPUBUF_HOST, 8 * MIB, &block), GPUBUF_ERROR_OUT_OF_MEMORY);
    RIG(trim, GPUBUF_HOST);
    rig_alloc(GPUBUF_HOST, 8 * MIB);
    round_trip(MIB);
    cr_assert_eq(rig_stat("staging_reserved"), 0);
    rig_close();
}

TEST(ring, memory_that_is_page_locked_after_all_is_still_read_before_the_call_returns)
{
    rig_open((rig_settings){.no_staging = true});
    unsigned char *device = rig_alloc(0, 3 * MIB);
    const unsigned char *expected = rig_noise(3 * MIB, 1);
    unsigned char *locked = memcpy(rig_alloc(GPUBUF_HOST, 3 * MIB), expected, 3 * MIB);
    delay_stream(rig.queue.stream);
    rig_put(device, locked, 3 * MIB);
    memset(locked, 0, 3 * MIB);
    rig_require_equal(device, expected, 3 * MIB);
    rig_close();
}

TEST(ring, a_slot_is_not_refilled_before_its_upload_has_run)
{
    rig_open((rig_settings){.staging_size = 64 * KIB});
    delay_stream(rig.queue.stream);
    round_trip(MIB);
    rig_close();
}

TEST(ring, a_slot_whose_record_failed_comes_back_with_the_next_event_of_its_stream)
{
    const standin_controls *driver = standin_or_skip();
    rig_open((rig_settings){0});
    const gpubuf_move up = one_row(rig_alloc(0, KIB), rig_noise(KIB, 1), KIB);
    gpubuf_event event = NULL;
    RIG_OK(event_create, 0, &event);
    driver->keep_failing("cuEventRecord", 1, 0);
    cr_assert_neq(RIG(set_data, rig.queue, &up, 1, GPUBUF_MOVE_PAGEABLE), GPUBUF_OK);
    driver->stop_failing();
    RIG(trim, GPUBUF_HOST);
    cr_assert_gt(rig_stat("staging_reserved"), 0);

    RIG_OK(event_record, rig.queue, event);
    RIG(trim, GPUBUF_HOST);
    cr_assert_eq(rig_stat("staging_reserved"), 0);
    RIG(event_destroy, 0, event);
    rig_close();
}

typedef struct errand {
    pthread_t thread;
    gpubuf_queue queue;
    gpubuf_move up;
    unsigned char *back;
} errand;

static void *run_errand(void *argument)
{
    const errand *task = argument;
    const gpubuf_move down = one_row(task->back, task->up.to, task->up.bytes);
    for (int round = 0; round < 3; round++) {
        RIG_OK(set_data, task->queue, &task->up, 1, GPUBUF_MOVE_PAGEABLE);
        memset(task->back, round, down.bytes);
        RIG_OK(copy_to_host, task->queue, &down, 1, GPUBUF_MOVE_PAGEABLE);
        REQUIRE(memcmp(task->back, task->up.from, down.bytes) == 0, "other bytes came back");
    }
    return NULL;
}

static void start_errand(errand *task, gpubuf_queue queue, size_t bytes)
{
    task->queue = queue;
    task->up = one_row(rig_alloc(queue.device, bytes), rig_noise(bytes, (uintptr_t)bytes), bytes);
    task->back = rig_noise(bytes, 0);
    cr_assert_eq(pthread_create(&task->thread, NULL, run_errand, task), 0);
}

static void finish_errand(errand *task)
{
    cr_assert_eq(pthread_join(task->thread, NULL), 0);
    RIG(stream_destroy, task->queue);
}

TEST(ring, threads_and_devices_share_it)
{
    const int devices = use_devices(2, true) ? 2 : 1;
    rig_open((rig_settings){.staging_size = 8 * MIB});
    errand errands[4];
    for (int i = 0; i < 4; i++) {
        start_errand(&errands[i], rig_stream(i % devices), 5 * MIB + (size_t)i);
    }
    for (int i = 0; i < 4; i++) {
        finish_errand(&errands[i]);
    }
    cr_assert_leq(rig_stat("staging_reserved"), 8 * MIB);
    rig_close();
}

/* An upload of half the ring, which returns at once and keeps its slots. */
static gpubuf_move upload_behind_stall(gpubuf_queue queue, uint64_t seed)
{
    const gpubuf_move up = one_row(rig_alloc(0, MIB / 2), rig_noise(MIB / 2, seed), MIB / 2);
    stall_stream(queue.stream);
    RIG_OK(set_data, queue, &up, 1, GPUBUF_MOVE_PAGEABLE);
    return up;
}

TEST(ring, stalled_streams_hold_up_no_other)
{
    rig_open((rig_settings){.staging_size = MIB});
    const gpubuf_queue stalled[] = {rig_stream(0), rig_stream(0)};
    gpubuf_move uploads[2];
    /* The first leaves half of the ring; after the second, the driver stages. */
    for (size_t i = 0; i < 2; i++) {
        uploads[i] = upload_behind_stall(stalled[i], i);
        round_trip(MIB + i);
        cr_assert_gt(rig_stat("staging_reserved"), MIB / 2);
    }
    for (size_t i = 0; i < 2; i++) {
        resume_stream(stalled[i].stream);
        RIG_OK(stream_synchronize, stalled[i]);
        rig_require_equal(uploads[i].to, uploads[i].from, MIB / 2);
        RIG(stream_destroy, stalled[i]);
    }
    rig_close();
}
