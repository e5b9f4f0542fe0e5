/* Runs queued work: only what the host is waiting for, in a seeded order. */
#include "queue.h"
#include "region.h"

#include <stdio.h>

enum {
    POLLS_FOR_PROGRESS = 3,
    SLEEPS_BEFORE_HINT = 5000
};

static struct lane *deep_lane;

static bool value_is_reached(const struct op *op)
{
    const uint32_t *word = region_view(&op->ranges[0], false);
    if (!word)
        return true; /* nothing could end the stall now */
    const uint32_t value = __atomic_load_n(word, __ATOMIC_ACQUIRE);
    switch (op->watch.flags) {
    case CU_STREAM_WAIT_VALUE_EQ:
        return value == op->watch.value;
    case CU_STREAM_WAIT_VALUE_AND:
        return (value & op->watch.value) != 0;
    case CU_STREAM_WAIT_VALUE_NOR:
        return ~(value | op->watch.value) != 0;
    default:
        return (int32_t)(value - op->watch.value) >= 0;
    }
}

static bool can_run(const struct lane *lane)
{
    const struct op *op = STAILQ_FIRST(&lane->ops);
    if (lane->in_host_function)
        return false;
    if (op->kind == OP_WAIT)
        return lane_at(op->wait.lane)->done >= op->wait.epoch;
    if (lane->context->fault)
        return true;
    if (op->kind == OP_STALL)
        return lane->done < lane->released;
    return op->kind != OP_WAIT_VALUE || value_is_reached(op);
}

static bool view_ranges(const struct op *op, void **data)
{
    for (size_t i = 0; i < op->range_count; i++) {
        const standin_range *range = &op->ranges[i];
        const bool overwrites = op->kind == OP_BUILT_IN && range->mode == STANDIN_WRITE;
        data[i] = op_is_pageable(op, i) ? as_pointer((uintptr_t)range->address)
                                        : region_view(range, overwrites);
        if (!data[i] && range->bytes) {
            violation("the memory at %p was gone when %s ran", range->address, op->name);
            return false;
        }
    }
    return true;
}

static void execute(struct lane *lane, struct op *op)
{
    const bool was_in_callback = in_callback;
    in_callback = true;
    if (op->kind == OP_HOST_FUNCTION) {
        lane->in_host_function = true;
        driver_call_unlocked(op->host.function, op->host.argument);
        lane->in_host_function = false;
    } else if (op->run) {
        void **data = heap_alloc(op->range_count * sizeof *data);
        if (view_ranges(op, data))
            op->run(op, data);
        heap_free(data, op->range_count * sizeof *data);
    }
    in_callback = was_in_callback;
}

static void run_first(struct lane *lane)
{
    struct op *op = STAILQ_FIRST(&lane->ops);
    if (!lane->context->fault)
        execute(lane, op);
    STAILQ_REMOVE_HEAD(&lane->ops, link);
    lane->queued_bytes -= op->bytes;
    lane->done++;
    op_destroy(op);
}

static bool is_behind(const struct clock *target, size_t index)
{
    return target->epochs[index] && lane_at(index)->done < target->epochs[index];
}

static bool has_run(const struct clock *target)
{
    for (size_t i = 0; i < target->size; i++)
        if (is_behind(target, i))
            return false;
    return true;
}

static struct lane *pick_lane(const struct clock *target)
{
    struct lane *picked = NULL;
    uint64_t candidates = 0;
    for (size_t i = 0; i < target->size; i++)
        if (is_behind(target, i) && can_run(lane_at(i)) &&
            (++candidates == 1 || random_below(candidates) == 0))
            picked = lane_at(i);
    return picked;
}

/* Callers' clocks may change or go while the lock is dropped, so each of these works on a copy. */
static struct clock copy_of(const struct clock *clock)
{
    struct clock copy = {0};
    clock_join(&copy, clock);
    return copy;
}

bool queue_advance(const struct clock *target)
{
    struct clock copy = copy_of(target);
    for (struct lane *lane = pick_lane(&copy); lane; lane = pick_lane(&copy))
        run_first(lane);
    const bool finished = has_run(&copy);
    clock_clear(&copy);
    return finished;
}

void queue_finish(const struct clock *target)
{
    struct clock copy = copy_of(target);
    for (uint64_t sleeps = 1; !queue_advance(&copy); sleeps++) {
        if (sleeps == SLEEPS_BEFORE_HINT)
            (void)fprintf(stderr, "stand-in driver: %s is still waiting for a stalled stream\n",
                          this_thread()->call);
        driver_sleep();
    }
    clock_clear(&copy);
}

static void observe(const struct clock *target)
{
    for (size_t i = 0; i < target->size; i++) {
        struct lane *lane = lane_at(i);
        if (lane && target->epochs[i] > lane->observed) {
            lane->observed = target->epochs[i];
            race_prune(lane);
        }
    }
}

void queue_wait(const struct clock *target)
{
    struct clock copy = copy_of(target);
    driver.host_waits++;
    queue_finish(&copy);
    observe(&copy);
    clock_clear(&copy);
}

bool queue_poll(const struct clock *target)
{
    if (has_run(target)) {
        observe(target);
        return true;
    }
    if (random_below(POLLS_FOR_PROGRESS) == 0)
        queue_advance(target);
    return false;
}

void queue_everything(CUcontext context, struct clock *out)
{
    for (size_t i = 0; lane_at(i); i++)
        if (!context || lane_at(i)->context == context)
            clock_join(out, &lane_at(i)->clock);
}

void queue_wait_for_context(CUcontext context)
{
    struct clock all = {0};
    queue_everything(context, &all);
    queue_wait(&all);
    clock_clear(&all);
}

void queue_mark_deep(struct lane *lane)
{
    deep_lane = lane;
}

void queue_relieve(void)
{
    const struct lane *lane = deep_lane;
    deep_lane = NULL;
    if (lane)
        queue_advance(&lane->clock);
}
