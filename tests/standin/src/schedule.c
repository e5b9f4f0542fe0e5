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

static bool is_done(struct position position)
{
    return lane_at(position.lane)->done >= position.epoch;
}

static bool is_part_of(const struct op *op, uint64_t collective)
{
    return op && op->kind == OP_COLLECTIVE && op->collective.id == collective;
}

/* Once they all have, each may end, though the others then leave their queues. */
static bool all_ranks_have_started(const struct op *op)
{
    unsigned started = 0;
    for (size_t i = 0; lane_at(i); i++) {
        const struct op *first = STAILQ_FIRST(&lane_at(i)->ops);
        started += is_part_of(first, op->collective.id) && is_done(first->ahead);
    }
    for (size_t i = 0; lane_at(i) && started >= op->collective.ranks; i++) {
        struct op *first = STAILQ_FIRST(&lane_at(i)->ops);
        if (is_part_of(first, op->collective.id))
            first->collective.all_started = true;
    }
    return op->collective.all_started;
}

static bool can_run(const struct lane *lane)
{
    const struct op *op = STAILQ_FIRST(&lane->ops);
    if (lane->in_host_function || !is_done(op->ahead))
        return false;
    if (op->kind == OP_WAIT)
        return is_done(op->wait);
    if (lane->context->fault)
        return true;
    if (op->kind == OP_COLLECTIVE)
        return all_ranks_have_started(op);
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

static bool want(struct clock *wanted, struct position position)
{
    if (is_done(position) || position.epoch <= clock_at(wanted, position.lane))
        return false;
    clock_raise(wanted, position.lane, position.epoch);
    return true;
}

static bool want_other_ranks(struct clock *wanted, uint64_t collective)
{
    bool added = false;
    for (size_t i = 0; lane_at(i); i++) {
        uint64_t epoch = lane_at(i)->done + 1;
        for (const struct op *op = STAILQ_FIRST(&lane_at(i)->ops); op;
             op = STAILQ_NEXT(op, link), epoch++)
            if (is_part_of(op, collective))
                added |= want(wanted, (struct position){i, epoch});
    }
    return added;
}

/* A shared hardware queue or a collective makes work wait for work that is not ordered before it.
   Adds that to `wanted`; false if there is none. */
static bool want_what_is_in_the_way(struct clock *wanted)
{
    bool added = false;
    for (size_t i = 0; i < wanted->size; i++) {
        if (!is_behind(wanted, i))
            continue;
        const struct op *op = STAILQ_FIRST(&lane_at(i)->ops);
        added |= want(wanted, op->ahead);
        if (op->kind == OP_WAIT)
            added |= want(wanted, op->wait);
        if (op->kind == OP_COLLECTIVE)
            added |= want_other_ranks(wanted, op->collective.id);
    }
    return added;
}

bool queue_advance(const struct clock *target)
{
    struct clock copy = copy_of(target);
    struct clock wanted = copy_of(target);
    do {
        for (struct lane *lane = pick_lane(&wanted); lane; lane = pick_lane(&wanted))
            run_first(lane);
    } while (want_what_is_in_the_way(&wanted));
    const bool finished = has_run(&copy);
    clock_clear(&wanted);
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
