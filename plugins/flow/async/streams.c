/* Sharing each device's transfer streams among the contexts. */
#include "plugins/flow/async/streams.h"

#include <stdlib.h>

/*
 * How many streams are asked whether they are idle before a new one is made: as many as the
 * hardware has queues. Asking all would make a transfer's cost grow with the busy contexts.
 */
enum {
    MOST_STREAMS_ASKED = 8
};

/* Goes on round the ring from where the last search ended. NULL if it finds none. */
static struct transfer_stream *find_idle(const struct flow *flow, struct device *device)
{
    assert_locked(&device->streams_lock);
    const struct transfer_stream *const start = device->streams;
    for (int asked = 0; start && asked < MOST_STREAMS_ASKED; asked++) {
        struct transfer_stream *const stream = device->streams->next;
        device->streams = stream;
        if (!stream->in_use && flow->services->fence_poll(stream->last_work)) {
            return stream;
        }
        if (stream == start) {
            break;
        }
    }
    return NULL;
}

static void assign(struct transfer_stream *stream, struct transfer_stream **slot)
{
    if (stream->owner) {
        *stream->owner = NULL;
    }
    stream->owner = slot;
    stream->in_use = true;
    *slot = stream;
}

static gpubuf_status add_stream(struct flow *flow, int number, struct transfer_stream **slot,
                                struct transfer_stream **out)
{
    struct transfer_stream *const stream = calloc(1, sizeof *stream);
    if (!stream) {
        return fail_malloc(flow);
    }
    const gpubuf_status status =
        flow->services->timeline_create(flow->services, number, &stream->timeline);
    if (status != GPUBUF_OK) {
        free(stream);
        return status;
    }
    stream->device = number;

    struct device *const device = &flow->devices[number];
    mutex_take(&device->streams_lock);
    struct transfer_stream *const previous = device->streams ? device->streams : stream;
    stream->next = previous->next;
    previous->next = stream;
    device->streams = stream;
    assign(stream, slot);
    mutex_drop(&device->streams_lock);
    *out = stream;
    return GPUBUF_OK;
}

gpubuf_status stream_begin(struct flow *flow, struct context *context, int device, enum route route,
                           struct transfer_stream **out)
{
    struct transfer_stream **const slot = &context->streams[(size_t)device * ROUTES + route];
    mutex_take(&flow->devices[device].streams_lock);
    struct transfer_stream *const stream = *slot ? *slot : find_idle(flow, &flow->devices[device]);
    if (stream) {
        assign(stream, slot);
    }
    mutex_drop(&flow->devices[device].streams_lock);
    if (!stream) {
        return add_stream(flow, device, slot, out);
    }
    *out = stream;
    return GPUBUF_OK;
}

void stream_end(struct flow *flow, struct transfer_stream *stream, gpubuf_fence last_work)
{
    mutex_take(&flow->devices[stream->device].streams_lock);
    assert(stream->in_use);
    stream->last_work = last_work;
    stream->in_use = false;
    mutex_drop(&flow->devices[stream->device].streams_lock);
}

void streams_forget_context(struct flow *flow, struct context *context)
{
    for (size_t slot = 0; slot < (size_t)flow->info.device_count * ROUTES; slot++) {
        struct device *const device = &flow->devices[slot / ROUTES];
        mutex_take(&device->streams_lock);
        if (context->streams[slot]) {
            context->streams[slot]->owner = NULL;
        }
        mutex_drop(&device->streams_lock);
    }
}

void streams_destroy(struct flow *flow, struct device *device)
{
    while (device->streams) {
        struct transfer_stream *const stream = device->streams->next;
        if (stream == device->streams) {
            device->streams = NULL;
        } else {
            device->streams->next = stream->next;
        }
        flow->services->timeline_retire(stream->timeline);
        free(stream);
    }
}
