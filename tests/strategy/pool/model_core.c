/* A model of the core's timelines and fences, with vector clocks. */
#include "tests/strategy/pool/model_core.h"

#include "tests/support/require.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_TICKETS = 1 << 13,
    MAX_USES = 1 << 16,
};

/* The latest ticket of each stream that something is ordered after. */
typedef struct order {
    uint64_t after[RIG_STREAMS];
} order;

struct gpubuf_timeline {
    size_t index;
    order now;
    order at[MAX_TICKETS];
    uint64_t finished;
    rig_trouble trouble;
};

typedef struct use {
    uintptr_t begin, end;
    gpubuf_fence fence;
} use;

static gpubuf_timeline timelines[RIG_STREAMS];
static order host;
static use uses[MAX_USES];
static size_t use_count;

static bool covers(const order *self, gpubuf_fence fence)
{
    return !fence.timeline || self->after[fence.timeline->index] >= fence.ticket;
}

static void join(order *self, gpubuf_fence fence)
{
    for (size_t i = 0; i < RIG_STREAMS; i++) {
        self->after[i] = max_size(self->after[i], fence.timeline->at[fence.ticket].after[i]);
    }
}

static gpubuf_fence advance(gpubuf_timeline *timeline)
{
    const uint64_t ticket = ++timeline->now.after[timeline->index];
    REQUIRE(ticket < MAX_TICKETS, "the model has no more tickets");
    timeline->at[ticket] = timeline->now;
    return (gpubuf_fence){timeline, ticket};
}

static bool is_done(gpubuf_fence fence)
{
    return covers(&host, fence);
}

static bool follows(const gpubuf_timeline *timeline, gpubuf_fence fence)
{
    return is_done(fence) || (timeline && covers(&timeline->now, fence));
}

static bool poll_fence(gpubuf_fence fence)
{
    if (!is_done(fence)) {
        rig.polls++;
        if (fence.timeline->finished >= fence.ticket && !fence.timeline->trouble) {
            join(&host, fence);
        }
    }
    return is_done(fence);
}

static gpubuf_status record(gpubuf_fence fence)
{
    return !is_done(fence) && fence.timeline->trouble == RIG_CAPTURING ? GPUBUF_ERROR_CAPTURING
                                                                       : GPUBUF_OK;
}

static gpubuf_status stream_wait(gpubuf_timeline *timeline, gpubuf_fence fence)
{
    if (!follows(timeline, fence)) {
        REQUIRE(record(fence) == GPUBUF_OK, "a wait for a stream that is being captured");
        ++*(timeline ? &rig.stream_waits : &rig.host_waits);
        join(timeline ? &timeline->now : &host, fence);
    }
    return GPUBUF_OK;
}

static gpubuf_status host_wait(gpubuf_fence fence)
{
    rig_interrupt(RIG_HOST_WAIT);
    if (!is_done(fence) && fence.timeline->trouble == RIG_HOST_WAITS_FAIL) {
        rig.failed_waits++;
        return GPUBUF_ERROR_DRIVER;
    }
    return stream_wait(NULL, fence);
}

/* It always allocates, so that a set that is dropped without being cleared shows as a leak. */
static void add_to_set(gpubuf_fence_set *set, gpubuf_fence fence)
{
    if (is_done(fence)) {
        return;
    }
    if (!set->capacity) {
        set->many = calloc(RIG_STREAMS, sizeof *set->many);
        REQUIRE(set->many, "out of memory");
        set->many[0] = set->one;
        set->capacity = RIG_STREAMS;
    }
    uint32_t at = 0;
    while (at < set->count && set->many[at].timeline != fence.timeline) {
        at++;
    }
    if (at == set->count || set->many[at].ticket < fence.ticket) {
        set->many[at] = fence;
    }
    set->count += at == set->count;
}

static void clear_set(gpubuf_fence_set *set)
{
    if (set->capacity) {
        free(set->many);
    }
    *set = (gpubuf_fence_set){0};
}

void model_core_reset(gpubuf_services *services)
{
    for (size_t i = 0; i < RIG_STREAMS; i++) {
        timelines[i].index = i;
        timelines[i].now = (order){0};
        timelines[i].finished = 0;
        timelines[i].trouble = RIG_HEALTHY;
    }
    host = (order){0};
    use_count = 0;
    services->timeline_advance = advance;
    services->timeline_wait = stream_wait;
    services->timeline_follows = follows;
    services->fence_record = record;
    services->fence_is_done = is_done;
    services->fence_poll = poll_fence;
    services->fence_wait = host_wait;
    services->fences_add = add_to_set;
    services->fences_clear = clear_set;
}

gpubuf_timeline *model_timeline(int stream)
{
    return stream == RIG_CPU ? NULL : &timelines[stream];
}

void rig_finish(int stream)
{
    timelines[stream].finished = timelines[stream].now.after[stream];
}

void rig_set_trouble(int stream, rig_trouble trouble)
{
    timelines[stream].trouble = trouble;
}

void model_note_use(const void *address, size_t bytes, gpubuf_fence fence)
{
    REQUIRE(use_count < MAX_USES, "the model has no room for more pending work");
    uses[use_count++] = (use){(uintptr_t)address, (uintptr_t)address + bytes, fence};
}

void model_require_ordered(const void *address, size_t bytes, const gpubuf_timeline *user)
{
    for (size_t i = 0; i < use_count;) {
        const use *earlier = &uses[i];
        if (is_done(earlier->fence)) {
            uses[i] = uses[--use_count];
            continue;
        }
        const bool overlaps =
            earlier->begin < (uintptr_t)address + bytes && (uintptr_t)address < earlier->end;
        REQUIRE(!overlaps || follows(user, earlier->fence),
                "%p is used ahead of stream %zu's work on it", address,
                earlier->fence.timeline->index);
        i++;
    }
}
