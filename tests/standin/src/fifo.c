/* Makes operations and fifos, and queues the one on the other. */
#include "tests/standin/src/timing.h"

#include <stdalign.h>
#include <string.h>

/* A fifo deeper than either of these runs by itself, so that a program that never waits, as on a
   real GPU it need not, does not fill the host's memory. */
enum {
    DEEP_OPS = 4096,
    DEEP_BYTES = 32 << 20
};

static struct {
    struct fifo **at;
    size_t count;
    uint64_t pushes;
} fifos;

static size_t payload_offset(size_t range_count)
{
    const size_t end = sizeof(struct op) + range_count * sizeof(standin_range);
    return (end + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
}

struct op *op_create(enum op_kind kind, const standin_range *ranges, size_t count, size_t payload)
{
    const size_t bytes = payload_offset(count) + payload;
    struct op *op = private_alloc(bytes);
    *op = (struct op){
        .kind = kind, .name = this_thread()->call, .bytes = bytes, .range_count = count};
    for (size_t i = 0; i < count; i++) {
        op->ranges[i] = ranges[i];
        if (!ranges[i].rows)
            op->ranges[i].rows = 1;
    }
    if (kind == OP_KERNEL || (kind == OP_BUILT_IN && count)) {
        op->kernel_seconds = this_thread()->next_kernel_seconds;
        this_thread()->next_kernel_seconds = 0;
    }
    return op;
}

struct op *op_clone(const struct op *op)
{
    return memcpy(private_alloc(op->bytes), op, op->bytes);
}

void *op_payload(struct op *op)
{
    return (char *)op + payload_offset(op->range_count);
}

void op_destroy(struct op *op)
{
    private_free(op, op->bytes);
}

struct fifo *fifo_at(size_t index)
{
    return index < fifos.count ? fifos.at[index] : NULL;
}

/* A reused fifo goes on counting, so that old clocks stay true. */
static struct fifo *find_spent_fifo(void)
{
    for (size_t i = 0; i < fifos.count; i++) {
        struct fifo *fifo = fifos.at[i];
        if (fifo->retired && fifo->done == fifo->issued && fifo->observed >= fifo->last_access)
            return fifo;
    }
    return NULL;
}

static struct fifo *add_fifo(void)
{
    struct fifo *fifo = private_alloc_zeroed(sizeof *fifo);
    STAILQ_INIT(&fifo->ops);
    TAILQ_INIT(&fifo->reads.by_age);
    TAILQ_INIT(&fifo->writes.by_age);
    const size_t bytes = fifos.count * sizeof(struct fifo *);
    fifos.at = private_grow(fifos.at, bytes, bytes + sizeof(struct fifo *));
    fifo->index = fifos.count++;
    fifos.at[fifo->index] = fifo;
    return fifo;
}

struct fifo *fifo_open(CUcontext context, CUstream handle)
{
    assert_driver_locked();
    struct fifo *fifo = find_spent_fifo();
    if (!fifo)
        fifo = add_fifo();
    clock_clear(&fifo->clock);
    fifo->retired = false;
    fifo->blocking = false;
    fifo->context = context;
    fifo->handle = handle;
    fifo->hardware_queue =
        driver.hardware.queues ? 1 + context->next_queue++ % driver.hardware.queues : 0;
    return fifo;
}

static struct position last_in_hardware_queue(const struct fifo *fifo)
{
    const struct fifo *last = fifo;
    for (size_t i = 0; i < fifos.count; i++) {
        const struct fifo *other = fifos.at[i];
        if (other->context == fifo->context && other->hardware_queue == fifo->hardware_queue &&
            other->last_push > last->last_push)
            last = other;
    }
    return (struct position){last->index, last->issued};
}

void fifo_push(struct fifo *fifo, struct op *op)
{
    assert_driver_locked();
    if (fifo->hardware_queue)
        op->ahead = last_in_hardware_queue(fifo);
    fifo->last_push = ++fifos.pushes;
    clock_raise(&fifo->clock, fifo->index, ++fifo->issued);
    if (op->kind == OP_HOST_FUNCTION)
        fifo->last_host_function = fifo->issued;
    race_record(fifo, op);
    charge_op(fifo, op);
    if (op->traffic)
        *op->traffic += op->ranges[0].bytes * op->ranges[0].rows;
    STAILQ_INSERT_TAIL(&fifo->ops, op, link);
    fifo->queued_bytes += op->bytes;
    if (fifo->issued - fifo->done > DEEP_OPS || fifo->queued_bytes > DEEP_BYTES)
        work_note_deep_fifo(fifo);
}

void fifo_wait(struct fifo *fifo, size_t other, const struct clock *clock)
{
    const uint64_t epoch = clock_at(clock, other);
    if (epoch > clock_at(&fifo->clock, other) && epoch > fifos.at[other]->done) {
        struct op *op = op_create(OP_WAIT, NULL, 0, 0);
        op->wait.fifo = other;
        op->wait.epoch = epoch;
        fifo_push(fifo, op);
    }
    clock_join(&fifo->clock, clock);
}

void work_reset(void)
{
    memset(&fifos, 0, sizeof fifos);
    work_note_deep_fifo(NULL);
}
