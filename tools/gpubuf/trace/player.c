/* The loop that turns a trace's events into calls, and times them. */
#include "tools/gpubuf/trace/player.h"

#include <assert.h>
#include <gpubuf/runtime.h>
#include <stdlib.h>
#include <time.h>

static double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static void release_all(player *self)
{
    for (size_t i = 0; self->contexts && self->contexts[i]; i++) {
        (void)gpubuf_context_release(self->contexts[i]);
    }
    free(self->contexts);
    free(self->blocks);
}

gpubuf_status player_open(player *self, gpubuf_runtime *runtime, int device, const trace *played)
{
    *self = (player){
        .trace = played,
        .contexts = calloc(played->stream_count + 1, sizeof(gpubuf_context *)),
        .blocks = calloc(played->slot_count + 1, sizeof *self->blocks),
    };
    gpubuf_status status = self->contexts && self->blocks
                               ? GPUBUF_OK
                               : gpubuf_set_last_error(GPUBUF_ERROR_SYSTEM, "out of memory");
    for (size_t i = 0; i < played->stream_count && status == GPUBUF_OK; i++) {
        status = gpubuf_context_create(runtime, device, &self->contexts[i]);
    }
    if (status != GPUBUF_OK) {
        release_all(self);
    }
    return status;
}

gpubuf_status player_advance(player *self, size_t end)
{
    assert(self->position <= end && end <= self->trace->event_count);
    gpubuf_context *const *const contexts = self->contexts;
    void **const blocks = self->blocks;
    const trace_event *event = self->trace->events + self->position;
    const trace_event *const last = self->trace->events + end;
    gpubuf_status status = GPUBUF_OK;
    const double start = seconds_now();
    for (; event < last; event++) {
        status = event->is_free
                     ? gpubuf_free(contexts[event->stream], blocks[event->slot])
                     : gpubuf_malloc(contexts[event->stream], event->bytes, &blocks[event->slot]);
        if (status != GPUBUF_OK) {
            break;
        }
    }
    self->seconds += seconds_now() - start;
    self->position = (size_t)(event - self->trace->events);
    return status;
}

/* Going backwards, the first event of each slot says whether it is live, and on which stream. */
void player_rewind(player *self)
{
    while (self->position) {
        const trace_event *event = &self->trace->events[--self->position];
        if (!event->is_free && self->blocks[event->slot]) {
            (void)gpubuf_free(self->contexts[event->stream], self->blocks[event->slot]);
        }
        self->blocks[event->slot] = NULL;
    }
    self->seconds = 0;
}

void player_close(player *self)
{
    player_rewind(self);
    release_all(self);
}
