/* The loop that replays a trace, the same for every allocator. */
#include "tools/gpubuf/bench/passes.h"

#include "tools/gpubuf/bench/overlap.h"

#include <stdlib.h>

enum {
    CHECKS_IN_A_PASS = 32 /* each sorts the live blocks, which is too slow for every event */
};

typedef struct replay {
    const bench_allocator *allocator;
    const trace *played;
    allocator_run run;
    live_block *blocks;     /* by slot */
    uint16_t *slot_streams; /* likewise; where blocks left at the end of a pass are freed */
} replay;

static bool play(const replay *self, size_t first, size_t end)
{
    const bench_allocator allocator = *self->allocator;
    void *const *streams = self->run.streams;
    const trace_event *events = self->played->events;
    for (const trace_event *event = events + first; event < events + end; event++) {
        live_block *block = &self->blocks[event->slot];
        if (event->is_free && block->pointer) {
            allocator.free(&self->run, streams[event->stream], *block);
            block->pointer = NULL;
        } else if (!event->is_free && event->bytes) {
            block->bytes = event->bytes;
            block->pointer = allocator.alloc(&self->run, streams[event->stream], event->bytes);
            if (UNLIKELY(!block->pointer)) {
                return false;
            }
        }
    }
    return true;
}

static void free_the_rest(const replay *self)
{
    for (size_t slot = 0; slot < self->played->slot_count; slot++) {
        if (self->blocks[slot].pointer) {
            self->allocator->free(&self->run, self->run.streams[self->slot_streams[slot]],
                                  self->blocks[slot]);
            self->blocks[slot].pointer = NULL;
        }
    }
}

static bool timed_pass(const replay *self, double *ns)
{
    const size_t events = self->played->event_count;
    const double start = bench_seconds();
    const bool completed = play(self, 0, events);
    *ns = 1e9 * (bench_seconds() - start) / (double)events;
    free_the_rest(self);
    return completed;
}

static bool verified_pass(const replay *self)
{
    const size_t events = self->played->event_count;
    bool completed = true;
    for (size_t i = 0; completed && i < CHECKS_IN_A_PASS; i++) {
        completed = play(self, events * i / CHECKS_IN_A_PASS, events * (i + 1) / CHECKS_IN_A_PASS);
        verify_no_overlap(self->blocks, self->played->slot_count);
    }
    free_the_rest(self);
    return completed;
}

passes_result passes_run(const bench_session *session, const bench_allocator *allocator,
                         const trace *played, size_t limit)
{
    replay self = {.allocator = allocator,
                   .played = played,
                   .run = {.session = session,
                           .limit = limit,
                           .stream_count = played->stream_count,
                           .streams = bench_calloc(played->stream_count, sizeof(void *))},
                   .blocks = bench_calloc(played->slot_count, sizeof(*self.blocks)),
                   .slot_streams = bench_calloc(played->slot_count, sizeof(*self.slot_streams))};
    for (size_t i = 0; i < played->event_count; i++) {
        self.slot_streams[played->events[i].slot] = played->events[i].stream;
    }
    passes_result result = {.completed = false};
    allocator->begin(&self.run);
    result.completed = timed_pass(&self, &result.cold_ns) && verified_pass(&self) &&
                       timed_pass(&self, &result.warm_ns);
    result.reserved = (double)allocator->end(&self.run) / (double)played->peak_live_bytes;
    free(self.run.streams);
    free(self.blocks);
    free(self.slot_streams);
    return result;
}
