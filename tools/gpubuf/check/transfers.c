/* The rules for a strategy's copies, streams, events and fences. */
#include "common/compiler.h"
#include "tools/gpubuf/check/rules.h"

#include <string.h>

enum {
    AREA_BYTES = 64 << 10,
    SHAPE_COUNT = 4
};

static gpubuf_timeline *timeline_or_skip(const struct subject *subject)
{
    if (subject->memory == GPUBUF_MEMORY_HOST) {
        end_rule(VERDICT_SKIPPED, "there is no device");
    }
    gpubuf_timeline *timeline = NULL;
    must_succeed("stream_create",
                 subject->services->timeline_create(subject->services, subject->device, &timeline));
    return timeline;
}

/* A contiguous move, a tile, a column and a single byte, none touching another. */
static void make_moves(void *to, const void *from, gpubuf_move moves[SHAPE_COUNT])
{
    static const struct {
        size_t to, from, bytes, rows, to_pitch, from_pitch;
    } shapes[SHAPE_COUNT] = {{12, 3, 1500, 1, 0, 0},
                             {4092, 5001, 120, 37, 204, 333},
                             {24000, 30001, 12, 500, 48, 12},
                             {60000, 61111, 12, 1, 0, 0}};
    for (size_t i = 0; i < SHAPE_COUNT; i++) {
        moves[i] = (gpubuf_move){(char *)to + shapes[i].to, (const char *)from + shapes[i].from,
                                 shapes[i].bytes,           shapes[i].rows,
                                 shapes[i].to_pitch,        shapes[i].from_pitch};
    }
}

/* What the moves should do, on plain arrays. With a pattern, it is a fill. */
static void move_on_cpu(unsigned char *to, const unsigned char *from, size_t pattern_bytes)
{
    gpubuf_move moves[SHAPE_COUNT];
    make_moves(to, from, moves);
    for (const gpubuf_move *move = moves; move < moves + SHAPE_COUNT; move++) {
        for (size_t at = 0; at < move->rows * move->bytes; at++) {
            const size_t row = at / move->bytes;
            const size_t column = at % move->bytes;
            ((unsigned char *)move->to)[row * move->to_pitch + column] =
                pattern_bytes
                    ? from[column % pattern_bytes]
                    : ((const unsigned char *)move->from)[row * move->from_pitch + column];
        }
    }
}

/* Two device blocks and a page-locked one, each with the array that it should equal. */
struct areas {
    const struct subject *subject;
    gpubuf_timeline *timeline;
    gpubuf_queue queue;
    gpubuf_block device[2];
    gpubuf_block host;
    unsigned char expected[2][AREA_BYTES];
    unsigned char pageable[AREA_BYTES];
    unsigned seed;
};

static void scramble(struct areas *areas, unsigned char *bytes)
{
    for (size_t i = 0; i < AREA_BYTES; i++) {
        bytes[i] = (unsigned char)random_below(&areas->seed, 256);
    }
}

static void expect_bytes(const char *operation, const unsigned char *found,
                         const unsigned char *expected)
{
    for (size_t i = 0; i < AREA_BYTES; i++) {
        EXPECT(found[i] == expected[i], "after %s, byte %zu is %#x and not %#x", operation, i,
               found[i], expected[i]);
    }
}

static void expect_on_device(struct areas *areas, size_t which, const char *operation)
{
    const gpubuf_move whole = {
        areas->host.pointer, areas->device[which].pointer, AREA_BYTES, 1, 0, 0};
    MUST_DO(areas->subject, copy_to_host, areas->queue, &whole, 1, 0);
    MUST_DO(areas->subject, stream_synchronize, areas->queue);
    expect_bytes(operation, areas->host.pointer, areas->expected[which]);
}

static void areas_open(struct areas *areas, const struct subject *subject)
{
    areas->subject = subject;
    areas->timeline = timeline_or_skip(subject);
    areas->queue = subject->services->timeline_queue(areas->timeline);
    areas->host = subject_alloc(subject, GPUBUF_HOST, AREA_BYTES);
    for (size_t i = 0; i < COUNT_OF(areas->device); i++) {
        areas->device[i] = subject_alloc(subject, subject->device, AREA_BYTES);
        scramble(areas, areas->expected[i]);
        memcpy(areas->host.pointer, areas->expected[i], AREA_BYTES);
        const gpubuf_move whole = {
            areas->device[i].pointer, areas->host.pointer, AREA_BYTES, 1, 0, 0};
        MUST_DO(subject, set_data, areas->queue, &whole, 1, 0);
        MUST_DO(subject, stream_synchronize, areas->queue);
        memset(areas->host.pointer, 0, AREA_BYTES);
        expect_on_device(areas, i, "a contiguous set_data and copy_to_host");
    }
}

static void areas_close(struct areas *areas)
{
    subject_free(areas->subject, &areas->host);
    subject_free(areas->subject, &areas->device[0]);
    subject_free(areas->subject, &areas->device[1]);
    areas->subject->services->timeline_retire(areas->timeline);
}

static void move_both_ways(struct areas *areas, unsigned char *host, uint32_t flags)
{
    static unsigned char expected[AREA_BYTES];
    gpubuf_move moves[SHAPE_COUNT];
    scramble(areas, host);
    make_moves(areas->device[0].pointer, host, moves);
    move_on_cpu(areas->expected[0], host, 0);
    MUST_DO(areas->subject, set_data, areas->queue, moves, SHAPE_COUNT, flags);
    if (flags & GPUBUF_MOVE_PAGEABLE) {
        scramble(areas, host); /* it has been read by now */
    }
    expect_on_device(areas, 0, "set_data");

    scramble(areas, host);
    memcpy(expected, host, AREA_BYTES);
    make_moves(host, areas->device[1].pointer, moves);
    move_on_cpu(expected, areas->expected[1], 0);
    MUST_DO(areas->subject, copy_to_host, areas->queue, moves, SHAPE_COUNT, flags);
    if (!(flags & GPUBUF_MOVE_PAGEABLE)) {
        MUST_DO(areas->subject, stream_synchronize, areas->queue);
    }
    expect_bytes("copy_to_host", host, expected);
}

static void check_strided(const struct subject *subject)
{
    static struct areas areas;
    areas_open(&areas, subject);
    move_both_ways(&areas, areas.host.pointer, 0);
    gpubuf_move moves[SHAPE_COUNT];
    make_moves(areas.device[1].pointer, areas.device[0].pointer, moves);
    move_on_cpu(areas.expected[1], areas.expected[0], 0);
    MUST_DO(subject, copy_device, areas.queue, subject->device, moves, SHAPE_COUNT);
    expect_on_device(&areas, 1, "copy_device");
    areas_close(&areas);
}

static void check_pageable(const struct subject *subject)
{
    static struct areas areas;
    areas_open(&areas, subject);
    move_both_ways(&areas, areas.pageable, GPUBUF_MOVE_PAGEABLE);
    areas_close(&areas);
}

static void check_fill(const struct subject *subject)
{
    static const size_t pattern_sizes[] = {1, 2, 3, 4, 12};
    static struct areas areas;
    areas_open(&areas, subject);
    gpubuf_move moves[SHAPE_COUNT];
    make_moves(areas.device[0].pointer, areas.pageable, moves);
    scramble(&areas, areas.pageable);
    for (size_t i = 0; i < COUNT_OF(pattern_sizes); i++) {
        move_on_cpu(areas.expected[0], areas.pageable, pattern_sizes[i]);
        MUST_DO(subject, fill, areas.queue, moves, SHAPE_COUNT, areas.pageable, pattern_sizes[i]);
        scramble(&areas, areas.pageable); /* the pattern has been read by now */
        expect_on_device(&areas, 0, "fill");
    }
    areas_close(&areas);
}

/* Often enough that real hardware is still busy when the next stream starts. */
static void fill_slowly(const struct subject *subject, gpubuf_queue queue, void *to,
                        unsigned char value)
{
    const gpubuf_move whole = {.to = to, .bytes = AREA_BYTES, .rows = 1};
    for (unsigned char left = 200; left-- > 0;) {
        const unsigned char passing = value ^ left;
        MUST_DO(subject, fill, queue, &whole, 1, &passing, 1);
    }
}

static void check_events(const struct subject *subject)
{
    static struct areas areas;
    areas_open(&areas, subject);
    gpubuf_queue other = {.device = subject->device};
    gpubuf_event event = NULL;
    uint64_t identities[2] = {0};
    bool done = false;
    MUST_DO(subject, stream_create, other.device, &other.stream);
    MUST_DO(subject, stream_identify, other, &identities[0]);
    MUST_DO(subject, stream_identify, areas.queue, &identities[1]);
    EXPECT(identities[0] != identities[1], "two streams have one identity");
    MUST_DO(subject, event_create, other.device, &event);
    fill_slowly(subject, other, areas.device[0].pointer, 0xAA);
    MUST_DO(subject, event_record, other, event);
    MUST_DO(subject, stream_wait, areas.queue, event);
    memset(areas.expected[0], 0xAA, AREA_BYTES);
    expect_on_device(&areas, 0, "stream_wait");
    MUST_DO(subject, event_synchronize, other.device, event);
    MUST_DO(subject, event_query, other.device, event, &done);
    EXPECT(done, "event_query says no after event_synchronize");
    GPUBUF_STRATEGY_CALL(subject->strategy, event_destroy, other.device, event);
    GPUBUF_STRATEGY_CALL(subject->strategy, stream_destroy, other);
    areas_close(&areas);
}

static void check_fences(const struct subject *subject)
{
    static struct areas areas;
    const gpubuf_services *services = subject->services;
    areas_open(&areas, subject);
    gpubuf_timeline *earlier = timeline_or_skip(subject);
    for (uint32_t lane = 0; lane < 8; lane++) {
        fill_slowly(subject, services->timeline_queue(earlier), areas.device[0].pointer, 0xAA);
        const gpubuf_fence fence = services->timeline_advance(earlier);
        GPUBUF_STRATEGY_CALL(subject->strategy, free, &areas.device[0], lane / 2, &fence, 1);

        const gpubuf_request request = {.bytes = AREA_BYTES,
                                        .place = subject->device,
                                        .lane = (lane + 1) / 2,
                                        .timeline = areas.timeline};
        gpubuf_fence_set pending = {0};
        MUST_DO(subject, alloc, &request, &areas.device[0], &pending);
        for (uint32_t i = 0; i < pending.count; i++) {
            must_succeed("timeline_wait",
                         services->timeline_wait(areas.timeline, gpubuf_fences(&pending)[i]));
        }
        services->fences_clear(&pending);
        const gpubuf_move whole = {.to = areas.device[0].pointer, .bytes = AREA_BYTES, .rows = 1};
        memset(areas.expected[0], 0xCC, AREA_BYTES);
        MUST_DO(subject, fill, areas.queue, &whole, 1, areas.expected[0], 1);
        MUST_DO(subject, stream_synchronize, areas.queue);
        must_succeed("fence_wait", services->fence_wait(fence));
        expect_on_device(&areas, 0, "reusing a block that was freed with work pending");
    }
    services->timeline_retire(earlier);
    areas_close(&areas);
}

const struct rule transfer_rules[] = {
    {"strided", "strided copies move their rows, and leave the gaps", check_strided, NULL},
    {"pageable", "pageable memory is touched only inside the call", check_pageable, NULL},
    {"fill", "a fill repeats any pattern, and leaves the gaps", check_fill, NULL},
    {"events", "an event orders one stream after another", check_events, NULL},
    {"fences", "freed memory is reused only behind its fences", check_fences, NULL},
    {0},
};
