/* Carries out a copy: when its host memory is touched, and whether the host waits. */
#include "tests/standin/src/transfer.h"

#include "tests/standin/src/memory.h"

#include <string.h>

/* A pageable upload up to this size is staged and returns at once. */
enum {
    STAGING_BYTES = 1 << 20
};
enum {
    TO,
    FROM
};

static standin_range range_of(const struct copy *copy, int side)
{
    const struct copy_side *end = side == TO ? &copy->to : &copy->from;
    return (standin_range){.address = as_pointer(end->address),
                           .bytes = copy->bytes,
                           .mode = side == TO ? STANDIN_WRITE : STANDIN_READ,
                           .rows = copy->rows,
                           .pitch = end->pitch};
}

static bool is_pageable(const struct copy_side *side)
{
    return side->address && !is_device_address(side->address) && !allocation_at(side->address);
}

static bool is_host(const struct copy_side *side)
{
    const struct allocation *allocation = allocation_at(side->address);
    return !allocation || allocation_is_host(allocation);
}

CUresult copy_check(const struct copy *copy, CUcontext context)
{
    if (!copy->bytes || !copy->rows)
        return CUDA_SUCCESS;
    for (int side = TO; side <= FROM; side++) {
        const struct copy_side *end = side == TO ? &copy->to : &copy->from;
        const standin_range range = range_of(copy, side);
        REQUIRE(copy->rows == 1 || (end->pitch >= copy->bytes && end->pitch <= INT32_MAX),
                INVALID_VALUE);
        REQUIRE(is_pageable(end) ? !end->device_only
                                 : range_is_reachable(&range, context, REACH_BY_COPY),
                INVALID_VALUE);
    }
    return CUDA_SUCCESS;
}

static void copy_rows(uint8_t *to, size_t to_pitch, const uint8_t *from, size_t from_pitch,
                      const standin_range *shape)
{
    for (size_t row = 0; row < shape->rows; row++)
        memmove(to + row * to_pitch, from + row * from_pitch, shape->bytes);
}

static void run_copy(struct op *op, void *const *data)
{
    copy_rows(data[TO], op->ranges[TO].pitch, data[FROM], op->ranges[FROM].pitch, &op->ranges[TO]);
}

static void run_staged(struct op *op, void *const *data)
{
    const standin_range *to = &op->ranges[TO];
    copy_rows(data[TO], to->pitch, op_payload(op), to->bytes, to);
}

static uint64_t *traffic_counter(const struct copy *copy)
{
    if (is_host(&copy->to))
        return is_host(&copy->from) ? NULL : &driver.traffic.to_host;
    if (is_host(&copy->from))
        return &driver.traffic.to_device;
    return allocation_at(copy->to.address)->context == allocation_at(copy->from.address)->context
               ? &driver.traffic.within_device
               : &driver.traffic.between_devices;
}

static struct op *create_op(const struct copy *copy, bool staged)
{
    const standin_range ranges[] = {range_of(copy, TO), range_of(copy, FROM)};
    struct op *op =
        op_create(OP_BUILT_IN, ranges, staged ? 1 : 2, staged ? copy->bytes * copy->rows : 0);
    op->run = staged ? run_staged : run_copy;
    op->pageable = (unsigned)is_pageable(&copy->to) << TO | (unsigned)is_pageable(&copy->from)
                                                                << FROM;
    op->traffic = traffic_counter(copy);
    op->batch_position = copy->batch_position;
    if (staged) {
        race_check(NULL, &ranges[FROM], "reads");
        const void *from =
            is_pageable(&copy->from) ? ranges[FROM].address : allocation_view(&ranges[FROM], false);
        copy_rows(op_payload(op), copy->bytes, from, copy->from.pitch, &ranges[FROM]);
    }
    return op;
}

/* The host waits for earlier work, and until the source has been read. The bytes may still be on
   their way when the call returns, so it is not ordered after the copy itself. */
static CUresult upload_pageable(const struct copy *copy, struct stream *stream, bool staged)
{
    struct clock before = {0};
    struct fifo *fifo = stream->fifo;
    CUcontext context = stream->context;
    TRY(stream_order(stream));
    clock_join(&before, &fifo->clock);
    fifo_push(fifo, create_op(copy, staged));
    if (!staged)
        work_finish(&fifo->clock);
    work_wait(&before);
    clock_clear(&before);
    return context->fault;
}

static CUresult copy_and_wait(const struct copy *copy, struct stream *stream)
{
    CUcontext context = stream->context;
    TRY(stream_submit(stream, create_op(copy, false)));
    work_wait(&stream->fifo->clock);
    return context->fault;
}

CUresult copy_submit(const struct copy *copy, CUstream handle)
{
    struct stream *stream = NULL;
    TRY(stream_find(handle, &stream));
    TRY(copy_check(copy, stream->context));
    if (!copy->bytes || !copy->rows)
        return CUDA_SUCCESS;
    if (stream->capture)
        return stream_submit(stream, create_op(copy, false));
    if (is_pageable(&copy->to))
        return copy_and_wait(copy, stream);
    const bool small = copy->bytes * copy->rows <= STAGING_BYTES;
    if (is_pageable(&copy->from) && (copy->synchronous || !small))
        return upload_pageable(copy, stream, small);
    if (copy->synchronous &&
        (!is_device_address(copy->to.address) || !is_device_address(copy->from.address)))
        return copy_and_wait(copy, stream);
    /* A real copy between two host blocks may block; here it counts so, yet still runs late. */
    if (is_host(&copy->to) && is_host(&copy->from))
        driver.host_waits++;
    return stream_submit(stream, create_op(copy, is_pageable(&copy->from) || copy->reads_at_once));
}
