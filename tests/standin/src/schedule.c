/* Runs queued work: only what the host is waiting for, in a seeded order. */
#include "tests/standin/src/memory.h"
#include "tests/standin/src/timing.h"

#include <stdio.h>

enum {
    /* One query in this many runs the work: a polling loop ends, and one query proves nothing. */
    POLLS_FOR_PROGRESS = 3,
    /* About five seconds, after which a test has probably forgotten to release a stall. */
    SLEEPS_BEFORE_HINT = 5000
};

static struct fifo *deep_fifo;

static bool value_is_reached(const struct op *op)
{
    const uint32_t *word = allocation_view(&op->ranges[0], false);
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
    return fifo_at(position.fifo)->done >= position.epoch;
}

static bool is_part_of(const struct op *op, uint64_t collective)
{
    return op && op->kind == OP_COLLECTIVE && op->collective.id == collective;
}

/* Once they all have, each may end, though the others then leave their queues. */
static bool all_ranks_have_started(const struct op *op)
{
    unsigned started = 0;
    for (size_t i = 0; fifo_at(i); i++) {
        const struct op *first = STAILQ_FIRST(&fifo_at(i)->ops);
        started += is_part_of(first, op->collective.id) && is_done(first->ahead);
    }
    for (size_t i = 0; fifo_at(i) && started >= op->collective.ranks; i++) {
        struct op *first = STAILQ_FIRST(&fifo_at(i)->ops);
        if (is_part_of(first, op->collective.id))
            first->collective.all_started = true;
    }
    return op->collective.all_started;
}

bool work_can_run(const struct fifo *fifo)
{
    const struct op *op = STAILQ_FIRST(&fifo->ops);
    if (fifo->in_host_function || !is_done(op->ahead))
        return false;
    if (op->kind == OP_WAIT)
        return is_done(op->wait);
    if (fifo->context->fault)
        return true;
    if (op->kind == OP_COLLECTIVE)
        return all_ranks_have_started(op);
    if (op->kind == OP_STALL)
        return fifo->done < fifo->released;
    return op->kind != OP_WAIT_VALUE || value_is_reached(op);
}

static bool view_ranges(const struct op *op, void **data)
{
    for (size_t i = 0; i < op->range_count; i++) {
        const standin_range *range = &op->ranges[i];
        const bool overwrites = op->kind == OP_BUILT_IN && range->mode == STANDIN_WRITE;
        data[i] = op_is_pageable(op, i) ? as_pointer((uintptr_t)range->address)
                                        : allocation_view(range, overwrites);
        if (!data[i] && range->bytes) {
            violation("the memory at %p was gone when %s ran", range->address, op->name);
            return false;
        }
    }
    return true;
}

/* A copy has been counted, timed and checked for races at its full size by now. */
static void shorten_if_asked(struct op *op)
{
    const size_t most = driver.time.copied_bytes;
    for (size_t i = 0; most && op->traffic && i < op->range_count; i++) {
        op->ranges[i].rows = 1;
        op->ranges[i].bytes = op->ranges[i].bytes < most ? op->ranges[i].bytes : most;
    }
}

static void execute(struct fifo *fifo, struct op *op)
{
    const bool was_in_callback = in_callback;
    in_callback = true;
    if (op->kind == OP_HOST_FUNCTION) {
        fifo->in_host_function = true;
        driver_drop_lock_and_call(op->host.function, op->host.argument);
        fifo->in_host_function = false;
    } else if (op->run) {
        shorten_if_asked(op);
        void **data = private_alloc(op->range_count * sizeof *data);
        if (view_ranges(op, data))
            op->run(op, data);
        private_free(data, op->range_count * sizeof *data);
    }
    in_callback = was_in_callback;
}

void work_run_first(struct fifo *fifo)
{
    assert_driver_locked();
    struct op *op = STAILQ_FIRST(&fifo->ops);
    assert(op && fifo->done < fifo->issued);
    if (!fifo->context->fault)
        execute(fifo, op);
    STAILQ_REMOVE_HEAD(&fifo->ops, link);
    fifo->queued_bytes -= op->bytes;
    fifo->done++;
    op_destroy(op);
}

static bool is_behind(const struct clock *target, size_t index)
{
    return target->epochs[index] && fifo_at(index)->done < target->epochs[index];
}

bool work_has_run(const struct clock *target)
{
    for (size_t i = 0; i < target->size; i++)
        if (is_behind(target, i))
            return false;
    return true;
}

static bool starts_with_host_function(const struct fifo *fifo)
{
    return STAILQ_FIRST(&fifo->ops)->kind == OP_HOST_FUNCTION;
}

static struct fifo *pick_among(const struct clock *target, bool host_functions)
{
    struct fifo *picked = NULL;
    uint64_t candidates = 0;
    for (size_t i = 0; i < target->size; i++)
        if (is_behind(target, i) && work_can_run(fifo_at(i)) &&
            starts_with_host_function(fifo_at(i)) == host_functions &&
            (++candidates == 1 || random_below(candidates) == 0))
            picked = fifo_at(i);
    return picked;
}

/* Host functions come last: on a GPU, other streams would go on while one blocks. */
static struct fifo *pick_fifo(const struct clock *target)
{
    struct fifo *picked = pick_among(target, false);
    return picked ? picked : pick_among(target, true);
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
    if (is_done(position) || position.epoch <= clock_at(wanted, position.fifo))
        return false;
    clock_raise(wanted, position.fifo, position.epoch);
    return true;
}

static bool want_other_ranks(struct clock *wanted, uint64_t collective)
{
    bool added = false;
    for (size_t i = 0; fifo_at(i); i++) {
        uint64_t epoch = fifo_at(i)->done + 1;
        for (const struct op *op = STAILQ_FIRST(&fifo_at(i)->ops); op;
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
        const struct op *op = STAILQ_FIRST(&fifo_at(i)->ops);
        added |= want(wanted, op->ahead);
        if (op->kind == OP_WAIT)
            added |= want(wanted, op->wait);
        if (op->kind == OP_COLLECTIVE)
            added |= want_other_ranks(wanted, op->collective.id);
    }
    return added;
}

static bool run_in_seeded_order(const struct clock *target)
{
    struct clock wanted = copy_of(target);
    do {
        for (struct fifo *fifo = pick_fifo(&wanted); fifo; fifo = pick_fifo(&wanted))
            work_run_first(fifo);
    } while (want_what_is_in_the_way(&wanted));
    clock_clear(&wanted);
    return work_has_run(target);
}

bool work_advance(const struct clock *target)
{
    assert_driver_locked();
    struct clock copy = copy_of(target);
    const bool finished = time_is_kept() ? time_wait_for(&copy) : run_in_seeded_order(&copy);
    clock_clear(&copy);
    return finished;
}

void work_finish(const struct clock *target)
{
    struct clock copy = copy_of(target);
    for (uint64_t sleeps = 1; !work_advance(&copy); sleeps++) {
        if (sleeps == SLEEPS_BEFORE_HINT)
            (void)fprintf(stderr, "stand-in driver: %s is still waiting for a stalled stream\n",
                          this_thread()->call);
        driver_drop_lock_and_sleep();
    }
    clock_clear(&copy);
}

static void observe(const struct clock *target)
{
    for (size_t i = 0; i < target->size; i++) {
        struct fifo *fifo = fifo_at(i);
        if (fifo && target->epochs[i] > fifo->observed) {
            fifo->observed = target->epochs[i];
            race_prune(fifo);
        }
    }
}

void work_wait(const struct clock *target)
{
    struct clock copy = copy_of(target);
    driver.host_waits++;
    work_finish(&copy);
    observe(&copy);
    clock_clear(&copy);
}

bool work_poll(const struct clock *target)
{
    if (work_has_run(target)) {
        observe(target);
        return true;
    }
    if (!time_is_kept() && random_below(POLLS_FOR_PROGRESS) == 0)
        work_advance(target);
    return false;
}

void work_everything(CUcontext context, struct clock *out)
{
    for (size_t i = 0; fifo_at(i); i++)
        if (!context || fifo_at(i)->context == context)
            clock_join(out, &fifo_at(i)->clock);
}

void work_wait_for_context(CUcontext context)
{
    struct clock all = {0};
    work_everything(context, &all);
    work_wait(&all);
    clock_clear(&all);
}

void work_note_deep_fifo(struct fifo *fifo)
{
    deep_fifo = fifo;
}

void work_drain_deep_fifo(void)
{
    const struct fifo *fifo = deep_fifo;
    deep_fifo = NULL;
    if (fifo)
        work_advance(&fifo->clock);
}
