/* Makes operations and lanes, and queues the one on the other. */
#include "queue.h"

#include <stdalign.h>
#include <string.h>

enum {
    DEEP_OPS = 4096,
    DEEP_BYTES = 32 << 20
};

static struct {
    struct lane **at;
    size_t count;
    uint64_t pushes;
} lanes;

static size_t payload_offset(size_t range_count)
{
    const size_t end = sizeof(struct op) + range_count * sizeof(standin_range);
    return (end + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
}

struct op *op_create(enum op_kind kind, const standin_range *ranges, size_t count, size_t payload)
{
    const size_t bytes = payload_offset(count) + payload;
    struct op *op = heap_alloc(bytes);
    *op = (struct op){
        .kind = kind, .name = this_thread()->call, .bytes = bytes, .range_count = count};
    for (size_t i = 0; i < count; i++) {
        op->ranges[i] = ranges[i];
        if (!ranges[i].rows)
            op->ranges[i].rows = 1;
    }
    return op;
}

struct op *op_clone(const struct op *op)
{
    return memcpy(heap_alloc(op->bytes), op, op->bytes);
}

void *op_payload(struct op *op)
{
    return (char *)op + payload_offset(op->range_count);
}

void op_destroy(struct op *op)
{
    heap_free(op, op->bytes);
}

struct lane *lane_at(size_t index)
{
    return index < lanes.count ? lanes.at[index] : NULL;
}

/* A reused lane goes on counting, so that old clocks stay true. */
static struct lane *find_spent_lane(void)
{
    for (size_t i = 0; i < lanes.count; i++) {
        struct lane *lane = lanes.at[i];
        if (lane->retired && lane->done == lane->issued && lane->observed >= lane->last_access)
            return lane;
    }
    return NULL;
}

static struct lane *add_lane(void)
{
    struct lane *lane = heap_alloc_zeroed(sizeof *lane);
    STAILQ_INIT(&lane->ops);
    TAILQ_INIT(&lane->reads.by_age);
    TAILQ_INIT(&lane->writes.by_age);
    const size_t bytes = lanes.count * sizeof(struct lane *);
    lanes.at = heap_grow(lanes.at, bytes, bytes + sizeof(struct lane *));
    lane->index = lanes.count++;
    lanes.at[lane->index] = lane;
    return lane;
}

struct lane *lane_open(CUcontext context, CUstream handle)
{
    struct lane *lane = find_spent_lane();
    if (!lane)
        lane = add_lane();
    clock_clear(&lane->clock);
    lane->retired = false;
    lane->blocking = false;
    lane->context = context;
    lane->handle = handle;
    lane->hardware_queue =
        driver.hardware.queues ? 1 + context->next_queue++ % driver.hardware.queues : 0;
    return lane;
}

static struct position last_in_hardware_queue(const struct lane *lane)
{
    const struct lane *last = lane;
    for (size_t i = 0; i < lanes.count; i++) {
        const struct lane *other = lanes.at[i];
        if (other->context == lane->context && other->hardware_queue == lane->hardware_queue &&
            other->last_push > last->last_push)
            last = other;
    }
    return (struct position){last->index, last->issued};
}

void lane_push(struct lane *lane, struct op *op)
{
    if (lane->hardware_queue)
        op->ahead = last_in_hardware_queue(lane);
    lane->last_push = ++lanes.pushes;
    clock_raise(&lane->clock, lane->index, ++lane->issued);
    race_record(lane, op);
    if (op->traffic)
        *op->traffic += op->ranges[0].bytes * op->ranges[0].rows;
    STAILQ_INSERT_TAIL(&lane->ops, op, link);
    lane->queued_bytes += op->bytes;
    if (lane->issued - lane->done > DEEP_OPS || lane->queued_bytes > DEEP_BYTES)
        queue_mark_deep(lane);
}

void lane_wait(struct lane *lane, size_t other, const struct clock *clock)
{
    const uint64_t epoch = clock_at(clock, other);
    if (epoch > clock_at(&lane->clock, other) && epoch > lanes.at[other]->done) {
        struct op *op = op_create(OP_WAIT, NULL, 0, 0);
        op->wait.lane = other;
        op->wait.epoch = epoch;
        lane_push(lane, op);
    }
    clock_join(&lane->clock, clock);
}

void queue_reset(void)
{
    memset(&lanes, 0, sizeof lanes);
    queue_mark_deep(NULL);
}
