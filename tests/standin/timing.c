/* The stand-in's clock gives the times that were measured on an H200. None here is a real time. */
#include "common/simulated_clock.h"
#include "tests/standin/fixture.h"

#include <math.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>

#define US 1e-6
#define MS 1e-3

static const simulated_clock *simulated;
static double lap_start;

static void start_clock(void)
{
    open_standin();
    standin_hardware hardware = standin->hardware();
    hardware.clock = true;
    standin->set_hardware(&hardware);
    simulated = simulated_clock_find();
    simulated->shorten_copies(64);
}

SUITE(timing, start_clock);
SUITE(untimed, open_standin);

/* The time since the last call. */
static double lap(void)
{
    const double before = lap_start;
    lap_start = simulated->seconds();
    return lap_start - before;
}

/* Within 4%. */
#define ABOUT(value, wanted)                                                                       \
    do {                                                                                           \
        const double got = (value);                                                                \
        cr_assert(fabs(got / (wanted)-1) < 0.04, "%g is not about %g", got, (double)(wanted));     \
    } while (0)

static void kernel(CUstream stream, double seconds)
{
    simulated->next_is_kernel(seconds);
    OK(standin->launch(stream, NULL, NULL, 0, NULL, 0));
}

static double time_copy(CUdeviceptr to, CUdeviceptr from, size_t bytes)
{
    lap();
    OK(cu.MemcpyAsync(to, from, bytes, s));
    OK(cu.StreamSynchronize(s));
    return lap();
}

static double gigabytes_a_second(CUdeviceptr to, CUdeviceptr from, size_t bytes)
{
    return (double)bytes / time_copy(to, from, bytes) / 1e9;
}

Test(untimed, the_clock_is_off_unless_asked_for)
{
    cr_assert_null(simulated_clock_find());
}

Test(timing, copies_run_at_the_rate_of_their_memory_and_direction)
{
    const CUdeviceptr device = device_memory(512 * MIB);
    const CUdeviceptr locked = (uintptr_t)locked_memory(512 * MIB);
    void *pageable = calloc(64, MIB);
    ABOUT(gigabytes_a_second(device, locked, 512 * MIB), 53.7);
    ABOUT(gigabytes_a_second(locked, device, 512 * MIB), 54.7);
    ABOUT(gigabytes_a_second(device, locked, MIB), 38);
    ABOUT(gigabytes_a_second(locked, device, MIB), 41);
    ABOUT(time_copy(device, locked, 4 * KIB), 7.5 * US);
    ABOUT(time_copy(locked, device, 4 * KIB), 6.8 * US);
    ABOUT(gigabytes_a_second(device, (uintptr_t)pageable, 64 * MIB), 6.1);
    ABOUT(gigabytes_a_second((uintptr_t)pageable, device, 64 * MIB), 10.3);
    free(pageable);
}

Test(timing, the_two_directions_slow_each_other_and_one_direction_takes_turns)
{
    const size_t half = 256 * MIB;
    const CUdeviceptr device = device_memory(2 * half);
    const CUdeviceptr locked = (uintptr_t)locked_memory(2 * half);
    lap();
    OK(cu.MemcpyAsync(device, locked, half, s));
    OK(cu.MemcpyAsync(locked + half, device + half, half, s2));
    OK(cu.CtxSynchronize());
    ABOUT((double)(2 * half) / lap(), 86.9e9);
    OK(cu.MemcpyAsync(device, locked, half, s));
    OK(cu.MemcpyAsync(device + half, locked + half, half, s2));
    OK(cu.CtxSynchronize());
    ABOUT((double)(2 * half) / lap(), 53.7e9);
}

Test(timing, a_copy_overlaps_a_kernel_unless_it_waits_for_it)
{
    const size_t bytes = 53700000; /* a millisecond's worth */
    const CUdeviceptr device = device_memory(bytes);
    void *locked = locked_memory(bytes);
    lap();
    kernel(s, MS);
    OK(cu.MemcpyHtoDAsync(device, locked, bytes, s2));
    ABOUT(lap(), (3.958 + 2.8) * US);
    OK(cu.CtxSynchronize());
    ABOUT(lap(), MS);
    kernel(s, MS);
    OK(cu.StreamWaitEvent(s2, recorded_on(s), 0));
    OK(cu.MemcpyHtoDAsync(device, locked, bytes, s2));
    OK(cu.StreamSynchronize(s2));
    ABOUT(lap(), 2 * MS);
}

Test(timing, calls_cost_what_was_measured)
{
    lap();
    kernel(s, 0);
    OK(cu.StreamSynchronize(s));
    ABOUT(lap(), 9.771 * US);
    OK(cu.MemFree(device_memory(MIB)));
    ABOUT(lap(), 99 * US);
    OK(cu.MemFreeHost(locked_memory(MIB)));
    ABOUT(lap(), 1365 * US);

    const CUdeviceptr range = reserve(GIB);
    const struct {
        size_t chunk;
        double seconds;
    } measured[] = {{2 * MIB, 36 * MS}, {8 * MIB, 9 * MS}, {256 * MIB, 0.7 * MS}};
    for (size_t i = 0; i < sizeof measured / sizeof *measured; i++) {
        lap();
        for (size_t at = 0; at < GIB; at += measured[i].chunk)
            map_new(range + at, measured[i].chunk);
        OK(cu.MemUnmap(range, GIB));
        ABOUT(lap(), measured[i].seconds);
    }
}

Test(timing, queries_and_events_follow_the_clock)
{
    CUevent start = NULL;
    CUevent end = NULL;
    OK(cu.EventCreate(&start, 0));
    OK(cu.EventCreate(&end, 0));
    OK(cu.EventRecord(start, s));
    kernel(s, MS);
    OK(cu.EventRecord(end, s));
    simulated->spend(0.9 * MS);
    ANSWERS(cu.EventQuery(end), NOT_READY);
    while (cu.EventQuery(end) == CUDA_ERROR_NOT_READY) {
    }
    ABOUT(lap(), MS);
    float milliseconds = 0;
    OK(cu.EventElapsedTime(&milliseconds, start, end));
    ABOUT(milliseconds, 1);
}

Test(timing, a_staging_slot_costs_the_thread_that_fills_or_empties_it)
{
    const size_t bytes = 4 * MIB;
    const CUdeviceptr device = device_memory(bytes);
    void *slot = NULL;
    OK(cu.MemHostAlloc(&slot, bytes, CU_MEMHOSTALLOC_PORTABLE));
    standin_hardware hardware = standin->hardware();
    hardware.copy_threads = 4;
    standin->set_hardware(&hardware);
    lap();
    OK(cu.MemcpyHtoDAsync(device, slot, bytes, s));
    ABOUT((double)bytes / lap(), 26e9);
    OK(cu.MemcpyDtoHAsync(slot, device, bytes, s));
    CUevent arrived = recorded_on(s);
    OK(cu.StreamSynchronize(s));
    lap();
    OK(cu.EventSynchronize(arrived));
    ABOUT((double)bytes / lap(), 21e9);
}

static sem_t go;

static void *compute_when_told(void *ended_at)
{
    sem_wait(&go);
    simulated->spend(3 * MS);
    *(double *)ended_at = simulated->seconds();
    return NULL;
}

Test(timing, threads_run_side_by_side_and_wake_each_other)
{
    double ended_at = 0;
    pthread_t worker;
    sem_init(&go, 0, 0);
    cr_assert_eq(pthread_create(&worker, NULL, compute_when_told, &ended_at), 0);
    simulated->spend(MS);
    sem_post(&go);
    simulated->spend(2 * MS);
    ABOUT(simulated->seconds(), 3 * MS);
    pthread_join(worker, NULL);
    ABOUT(ended_at, 4 * MS);
    ABOUT(simulated->seconds(), 4 * MS);
}

static void add_up(void *busy, const simulated_work *work)
{
    ((double *)busy)[work->engine] += work->end - work->start;
}

Test(timing, an_observer_sees_each_engine_and_shortened_copies_keep_their_first_bytes)
{
    const size_t bytes = 53700000;
    const CUdeviceptr device = device_memory(bytes);
    uint32_t *locked = locked_memory(bytes);
    locked[0] = 42;
    double busy[SIMULATED_ENGINES] = {0};
    simulated->observe(add_up, busy);
    OK(cu.MemcpyHtoDAsync(device, locked, bytes, s));
    kernel(s, 2 * MS);
    OK(cu.StreamSynchronize(s));
    simulated->observe(NULL, NULL);
    ABOUT(busy[SIMULATED_UPLOADS], MS);
    ABOUT(busy[SIMULATED_KERNELS], 2 * MS);
    cr_assert(busy[SIMULATED_DOWNLOADS] == 0);
    cr_assert_eq(word_at(device), 42);
}

Test(timing, races_and_stalls_are_still_seen)
{
    const CUdeviceptr device = device_memory(64);
    OK(cu.MemsetD8Async(device, 1, 64, s));
    simulated->spend(MS);
    OK(cu.MemsetD8Async(device, 2, 64, s2));
    cr_assert_eq(standin->violations(), 1);
    OK(standin->stall(s));
    kernel(s, MS);
    standin->run_pending();
    ANSWERS(cu.StreamQuery(s), NOT_READY);
    OK(standin->release(s));
    lap();
    OK(cu.StreamSynchronize(s));
    ABOUT(lap(), MS);
}
