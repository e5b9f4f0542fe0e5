/* How far a device's work is behind the program that queues it. The watch's lock protects it. */
#ifndef PLUGINS_FLOW_ASYNC_BACKLOG_H
#define PLUGINS_FLOW_ASYNC_BACKLOG_H

#include <gpubuf/flow.h>

enum {
    /* A longer backlog counts as this long, and hardly any fetch starts further ahead. */
    MOST_BACKLOG_STEPS = 256
};

/* All zero is empty. Times are the advice's. */
struct backlog {
    struct queued_step {
        gpubuf_fence fence;
        uint64_t time;
    } steps[MOST_BACKLOG_STEPS]; /* a ring, oldest first */
    size_t first, count;
};

/* The fence must have been recorded, so that asking about it costs one query. */
void backlog_add(struct backlog *backlog, gpubuf_fence fence, uint64_t time);

/* The time since the oldest step that has not ended was queued; zero if all have. Never blocks. */
uint64_t backlog_measure(struct backlog *backlog, const gpubuf_services *services, uint64_t now);

#endif
