/*
 * What calls and work cost in simulated time. The figures were measured on an H200 (PCIe 5 x16,
 * driver 580, a 16-core Xeon), except where they are said to be assumed. Where only an allocation
 * and its free together were measured, each costs half.
 */
#include "tests/standin/src/memory.h"
#include "tests/standin/src/timing.h"

#include <math.h>
#include <string.h>

#define MIB 1048576.0
#define GIGABYTE 1e9

/* What the host spends on a call that queues work. */
#define LAUNCH_CALL (3.958 * MICROSECOND)
#define COPY_CALL (2.8 * MICROSECOND)
/* The least that an engine spends on a copy, as in a batch of small ones; and more for each row. */
#define COPY_SETUP (1.27 * MICROSECOND)
#define COPY_ROW (0.0025 * MICROSECOND)
/* A launch and a wait for it take 9.77 us. How much of that is the empty kernel is assumed. */
#define EMPTY_KERNEL (2 * MICROSECOND)
/* Assumed, from the bandwidth of the device's memory. */
#define DEVICE_COPY_RATE (2000 * GIGABYTE)
#define DEVICE_FILL_RATE (4000 * GIGABYTE)

static const struct engine_prices {
    double latency; /* from the call's end until the work can start */
    double locked_rate, pageable_rate, managed_rate;
} engines[SIMULATED_ENGINES] = {
    [SIMULATED_KERNELS] = {.latency = 3.81 * MICROSECOND},
    [SIMULATED_UPLOADS] = {3.35 * MICROSECOND, 53.7 * GIGABYTE, 6.1 * GIGABYTE, 46.5 * GIGABYTE},
    [SIMULATED_DOWNLOADS] = {2.65 * MICROSECOND, 54.7 * GIGABYTE, 10.3 * GIGABYTE, 5.5 * GIGABYTE},
};

#define BOTH_WAYS_RATE (86.9 * GIGABYTE)

/* Through a ring of page-locked slots, by the number of threads that copy. */
static const struct staging_rate {
    unsigned threads;
    double up, down; /* GB/s */
} staging_rates[] = {{1, 7, 7}, {4, 26, 21}, {8, 45, 33}, {12, 46, 41}};

/* Any other call is assumed to be as cheap as cuStreamIsCapturing. */
#define OTHER_CALL (0.024 * MICROSECOND)

static const struct {
    const char *name;
    double microseconds;
} calls[] = {
    {"cuCtxGetCurrent", 0.013},  {"cuCtxPopCurrent", 0.032}, {"cuCtxPushCurrent", 0.032},
    {"cuEventCreate", 0.137},    {"cuEventDestroy", 0.137},  {"cuEventQuery", 0.276},
    {"cuEventRecord", 0.263},    {"cuMemAlloc", 49.5},       {"cuMemAllocAsync", 0.6},
    {"cuMemAllocManaged", 13.5}, {"cuMemFree", 49.5},        {"cuMemFreeAsync", 0.6},
    {"cuMemGetInfo", 7.7},       {"cuStreamQuery", 0.276},   {"cuStreamWaitEvent", 0.773},
};

static void charge(double seconds)
{
    if (time_is_kept())
        this_thread()->owed += seconds;
}

void charge_call(struct function *function)
{
    if (!time_is_kept())
        return;
    if (function->price == 0) {
        function->price = OTHER_CALL;
        for (size_t i = 0; i < sizeof calls / sizeof *calls; i++)
            if (strcmp(calls[i].name, function->name) == 0)
                function->price = calls[i].microseconds * MICROSECOND;
    }
    charge(function->price);
}

void charge_timed_record(void)
{
    charge((1.464 - 0.263) * MICROSECOND);
}

void charge_page_locking(size_t bytes, bool registers)
{
    const double mebibytes = (double)bytes / MIB;
    charge((registers ? 290 * mebibytes : 825 + 540 * mebibytes) * MICROSECOND / 2);
}

/* A line through 1 GiB in 36, 9.0, 2.5 and 0.7 ms, in chunks of 2, 8, 32 and 256 MiB. */
void charge_mapping(size_t bytes)
{
    charge((68 + 0.42 * (double)bytes / MIB) * MICROSECOND / 2);
}

static double staging_rate(simulated_engine direction)
{
    const size_t last = sizeof staging_rates / sizeof *staging_rates - 1;
    const double threads = fmax(1, fmin(driver.hardware.copy_threads, staging_rates[last].threads));
    const struct staging_rate *low = staging_rates;
    while (low[1].threads < threads)
        low++;
    const double part = (threads - low->threads) / (low[1].threads - low->threads);
    return GIGABYTE * (direction == SIMULATED_UPLOADS
                           ? low->up + part * (low[1].up - low->up)
                           : low->down + part * (low[1].down - low->down));
}

/* All transfers share the threads that copy, so they take turns. */
void charge_staging(simulated_engine direction, size_t bytes)
{
    if (!time_is_kept() || !bytes)
        return;
    struct thread *thread = this_thread();
    driver.time.staging_until = fmax(driver.time.staging_until, driver.time.now + thread->owed) +
                                (double)bytes / staging_rate(direction);
    thread->owed = driver.time.staging_until - driver.time.now;
}

double duplex_share(void)
{
    return BOTH_WAYS_RATE /
           (engines[SIMULATED_UPLOADS].locked_rate + engines[SIMULATED_DOWNLOADS].locked_rate);
}

static size_t bytes_of(const struct op *op)
{
    return op->ranges[0].bytes * op->ranges[0].rows;
}

static struct cost copy_cost(const struct op *op, simulated_engine engine, double rate)
{
    const double rows = (double)op->ranges[0].rows;
    return (struct cost){.engine = engine,
                         .left = COPY_SETUP + COPY_ROW * rows + (double)bytes_of(op) / rate};
}

/* A copy between devices is assumed to cost what an upload does. */
static struct cost cost_of_traffic(const struct op *op)
{
    if (op->traffic == &driver.traffic.within_device)
        return copy_cost(op, SIMULATED_KERNELS, DEVICE_COPY_RATE);
    const bool is_managed = op->traffic == &driver.traffic.prefetched;
    const simulated_engine engine =
        op->traffic == &driver.traffic.to_host || (is_managed && op->prefetches_to_host)
            ? SIMULATED_DOWNLOADS
            : SIMULATED_UPLOADS;
    if (is_managed)
        return copy_cost(op, engine, engines[engine].managed_rate);
    return copy_cost(op, engine,
                     op->pageable ? engines[engine].pageable_rate : engines[engine].locked_rate);
}

static bool is_staging_slot(const struct op *op, size_t range)
{
    const struct allocation *allocation =
        range < op->range_count ? allocation_at((uintptr_t)op->ranges[range].address) : NULL;
    return allocation && allocation->is_staging_slot;
}

/* Waits, records and the like need no engine, and have no time `left`. */
static struct cost cost_of(const struct op *op)
{
    if (op->kernel_seconds > 0 || op->kind == OP_KERNEL || op->kind == OP_COLLECTIVE)
        return (struct cost){SIMULATED_KERNELS, .left = fmax(op->kernel_seconds, EMPTY_KERNEL)};
    if (op->traffic)
        return cost_of_traffic(op);
    if (op->kind == OP_BUILT_IN && op->run && op->range_count == 1) /* a memset */
        return copy_cost(op, SIMULATED_KERNELS, DEVICE_FILL_RATE);
    return (struct cost){0};
}

void charge_op(struct fifo *fifo, struct op *op)
{
    if (!time_is_kept())
        return;
    struct thread *thread = this_thread();
    op->cost = cost_of(op);
    const bool needs_engine = op->cost.left > 0;
    if (op->cost.engine == SIMULATED_UPLOADS && is_staging_slot(op, 1))
        charge_staging(SIMULATED_UPLOADS, bytes_of(op));
    if (op->cost.engine == SIMULATED_DOWNLOADS && is_staging_slot(op, 0))
        fifo->bytes_to_unpack += bytes_of(op);
    /* A batch or a graph is one call, however many ops it makes. */
    if (needs_engine && !thread->call_has_queued) {
        charge(op->cost.engine == SIMULATED_KERNELS ? LAUNCH_CALL : COPY_CALL);
        thread->call_has_queued = true;
    }
    op->cost.ready_at =
        driver.time.now + thread->owed + (needs_engine ? engines[op->cost.engine].latency : 0);
    op->cost.order = fifo->last_push;
}
