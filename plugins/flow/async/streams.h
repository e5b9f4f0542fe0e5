/*
 * The streams that transfers run on.
 *
 * The hardware has eight queues, so a device's transfer streams are shared by all contexts. A
 * context keeps a stream for one route while its transfers there may be pending; once the stream
 * is idle, any context may take it for any route. A transfer therefore queues only behind earlier
 * ones of its own context and route.
 */
#ifndef PLUGINS_FLOW_ASYNC_STREAMS_H
#define PLUGINS_FLOW_ASYNC_STREAMS_H

#include "plugins/flow/async/async.h"

/* Protected by its device's `streams_lock`. */
struct transfer_stream {
    gpubuf_timeline *timeline;
    int device;
    bool in_use;                    /* between stream_begin and stream_end */
    gpubuf_fence last_work;         /* the stream is idle once this is done */
    struct transfer_stream **owner; /* the context's slot that points here, or NULL */
    struct transfer_stream *next;   /* in the device's ring */
};

/* A stream on which the context alone may queue work, until stream_end. */
gpubuf_status stream_begin(struct flow *flow, struct context *context, int device, enum route route,
                           struct transfer_stream **out);

/* `last_work` is a fence for all that is queued on the stream, waits included. */
void stream_end(struct flow *flow, struct transfer_stream *stream, gpubuf_fence last_work);

/* Leaves the streams of an ending context to whoever finds them idle. */
void streams_forget_context(struct flow *flow, struct context *context);

void streams_destroy(struct flow *flow, struct device *device);

#endif
