/* The pool of reusable events. */
#ifndef CORE_ORDER_EVENTS_H
#define CORE_ORDER_EVENTS_H

#include <gpubuf/plugin.h>
#include <stdatomic.h>

struct event {
    gpubuf_event handle;
    int device;
    atomic_uint users; /* it is not recorded again until the last has let go */
    struct event *next;
};

/* NULL if the heap is full. */
gpubuf_events *events_create(gpubuf_runtime *runtime);

/* Destroys every event that is idle or lent to the application. */
void events_drain(gpubuf_events *events);

/* Comes before the first event or count, once the devices are known. */
gpubuf_status events_prepare(gpubuf_events *events);

/* An event with one user. */
gpubuf_status event_take(gpubuf_events *events, int device, struct event **out);

void event_let_go(gpubuf_events *events, struct event *event);

/* The counters of `order_stats`, which timelines share. */
enum order_counter {
    EVENTS_CREATED,
    EVENTS_REUSED,
    EVENTS_RECORDED,
    STREAM_WAITS,
    HOST_WAITS,
    ORDER_COUNTERS
};

void events_count(gpubuf_events *events, int device, enum order_counter counter);

uint64_t events_counted(gpubuf_events *events, int device, enum order_counter counter);

#endif
