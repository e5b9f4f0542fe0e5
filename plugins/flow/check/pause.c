/* Pauses a stream in a host function, and samples the operands before and after the pause. */
#include "plugins/flow/check/pause.h"

#include "common/try.h"
#include "plugins/flow/check/buffers.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    /* A sample is evenly spaced runs of an operand, and all of one that has up to 16 KiB. */
    SAMPLE_RUNS = 64,
    RUN_BYTES = 256,
    MAX_SAMPLES = 16, /* of one action; a kernel that has more operands writes one of these */
    DEADLINES = 251,  /* a prime, to spread the streams */
    POLL_NS = 50000,  /* about the shortest sleep that Linux gives */
    NS_PER_MS = 1000000,
    NS_PER_SECOND = 1000000000,
    /* Pauses that run out may cost this many, and then a tenth of the run. Others are free. */
    FREE_TIMEOUTS = 25,
    TIME_SHARE_DIVISOR = 10,
};

typedef struct sample {
    const checked_operand *operand;
    gpubuf_move take; /* from the operand to its place among the first samples */
} sample;

struct stream_pause {
    checker *check;
    const gpubuf_lane *lane;
    gpubuf_block block; /* the first samples, and then the second ones */
    size_t bytes;       /* of each half */
    size_t count;
    sample samples[MAX_SAMPLES];
};

/*
 * When each stream's pause ends; zero if it has none. They are static, since the driver may call
 * the host function after a failure has ended everything else. Streams may share one harmlessly.
 */
static atomic_uint_fast64_t deadlines[DEADLINES];

static atomic_uint_fast64_t *deadline_of(const gpubuf_lane *lane)
{
    return &deadlines[(uintptr_t)lane->timeline % DEADLINES];
}

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

static uint64_t pause_ns(const checker *check)
{
    return check->pause_ms * NS_PER_MS;
}

static void sleep_briefly(void)
{
    nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
}

static void wait_for_deadline(void *deadline)
{
    while (now_ns() < atomic_load((atomic_uint_fast64_t *)deadline)) {
        sleep_briefly();
    }
}

static gpubuf_status query_default_streams(const checker *check, const gpubuf_lane *lane,
                                           bool *idle)
{
    const gpubuf_services *services = check->services;
    return GPUBUF_STRATEGY_CALL(services->strategy, query_default_streams,
                                services->timeline_queue(lane->timeline), idle);
}

static bool is_affordable(checker *check)
{
    uint_fast64_t first = 0;
    (void)atomic_compare_exchange_strong(&check->first_pause_ns, &first, now_ns());
    const uint64_t earned = first ? (now_ns() - first) / TIME_SHARE_DIVISOR / pause_ns(check) : 0;
    return atomic_load(&check->pause_timeouts) < FREE_TIMEOUTS + earned;
}

static bool can_pause(checker *check, const gpubuf_lane *lane)
{
    const gpubuf_strategy *ops = &check->services->strategy->ops;
    bool idle = false;
    return lane->timeline && check->pause_ms && ops->stream_call && ops->query_default_streams &&
           is_affordable(check) && query_default_streams(check, lane, &idle) == GPUBUF_OK;
}

/* The move that samples an operand. Its destination is left to the caller. */
static gpubuf_move sample_of(const checked_operand *operand)
{
    const gpubuf_region *region = &operand->region;
    const shadow *copy = operand->declaration->watch->shadow;
    gpubuf_move move = {.from = copy ? copy->memory + region->offset : operand->pointer,
                        .bytes = min_size(region->bytes, RUN_BYTES)};
    if (region->rows > 1) {
        move.rows = min_size(region->rows, SAMPLE_RUNS);
        move.from_pitch = region->rows / move.rows * (copy ? region->stride : operand->pitch);
    } else if (region->bytes > (size_t)SAMPLE_RUNS * RUN_BYTES) {
        move.rows = SAMPLE_RUNS;
        move.from_pitch = region->bytes / RUN_BYTES / SAMPLE_RUNS * RUN_BYTES;
    } else {
        move.rows = 1;
        move.bytes = move.from_pitch = region->bytes;
    }
    move.to_pitch = move.bytes;
    return move;
}

static bool is_output(const checked_operand *operand)
{
    return (operand->mode & GPUBUF_WRITE) != 0;
}

static bool can_sample(const checked_operand *operand)
{
    const declaration *declared = operand->declaration;
    const watch *watched = declared->watch;
    if (is_output(operand)) {
        return watched->shadow || !buffer_raw_modes(watched->check, watched->buffer);
    }
    /* An input is overwritten for a while, which nothing else may notice. */
    return watched->shadow && declaration_is_alone(declared) && !declared->bytes[WRITABLE].root;
}

static void choose_samples(stream_pause *self, const checked_operand *operands, size_t count,
                           bool outputs)
{
    for (size_t i = 0; i < count && self->count < MAX_SAMPLES; i++) {
        if (is_output(&operands[i]) == outputs && can_sample(&operands[i])) {
            const gpubuf_move take = sample_of(&operands[i]);
            self->samples[self->count++] = (sample){&operands[i], take};
            self->bytes += take.rows * take.bytes;
        }
    }
}

static gpubuf_status copy(const stream_pause *self, gpubuf_move move)
{
    const gpubuf_services *services = self->check->services;
    const gpubuf_queue queue = services->timeline_queue(self->lane->timeline);
    return GPUBUF_STRATEGY_CALL(services->strategy, copy_device, queue, queue.device, &move, 1);
}

static gpubuf_move reversed(gpubuf_move move)
{
    return (gpubuf_move){.to = (void *)(uintptr_t)move.from,
                         .from = move.to,
                         .bytes = move.bytes,
                         .rows = move.rows,
                         .to_pitch = move.from_pitch,
                         .from_pitch = move.to_pitch};
}

static gpubuf_status queue_before_pause(stream_pause *self, gpubuf_queue queue)
{
    unsigned char *to = self->block.pointer;
    for (size_t i = 0; i < self->count; i++) {
        gpubuf_move *const take = &self->samples[i].take;
        take->to = to;
        to += take->rows * take->bytes;
        TRY(copy(self, *take));
    }
    /* Only now, since inputs may overlap. All ones is a NaN of every type, at any offset. */
    const unsigned char all_ones = UINT8_MAX;
    for (size_t i = 0; i < self->count; i++) {
        if (!is_output(self->samples[i].operand)) {
            const gpubuf_move input = reversed(self->samples[i].take);
            TRY(GPUBUF_STRATEGY_CALL(self->check->services->strategy, fill, queue, &input, 1,
                                     &all_ones, 1));
        }
    }
    return wait_for_context(self->check, self->lane);
}

static gpubuf_status queue_all(stream_pause *self)
{
    const gpubuf_services *services = self->check->services;
    const gpubuf_queue queue = services->timeline_queue(self->lane->timeline);
    TRY(queue_before_pause(self, queue));
    atomic_uint_fast64_t *const deadline = deadline_of(self->lane);
    atomic_store(deadline, now_ns() + pause_ns(self->check));
    TRY(GPUBUF_STRATEGY_CALL(services->strategy, stream_call, queue, wait_for_deadline, deadline));
    for (size_t i = 0; i < self->count; i++) {
        gpubuf_move again = self->samples[i].take;
        again.to = (unsigned char *)again.to + self->bytes;
        TRY(copy(self,
                 is_output(self->samples[i].operand) ? again : reversed(self->samples[i].take)));
    }
    return GPUBUF_OK;
}

static void free_pause(stream_pause *self)
{
    const gpubuf_fence last_use = self->check->services->timeline_advance(self->lane->timeline);
    shadow_room_free(self->check, &self->block, &last_use, 1);
    free(self);
}

gpubuf_status pause_begin(checker *check, const gpubuf_lane *lane, const checked_operand *operands,
                          size_t count, stream_pause **out)
{
    stream_pause *const self = count && can_pause(check, lane) ? malloc(sizeof *self) : NULL;
    if (!self) {
        return GPUBUF_OK;
    }
    *self = (stream_pause){.check = check, .lane = lane};
    choose_samples(self, operands, count, true);
    choose_samples(self, operands, count, false);
    if (self->count == 0 || !shadow_room_allocate(check, lane, 2 * self->bytes, &self->block)) {
        free(self);
        return GPUBUF_OK;
    }
    const gpubuf_status status = queue_all(self);
    if (status != GPUBUF_OK) {
        atomic_store(deadline_of(lane), 0);
        free_pause(self);
        return status;
    }
    *out = self;
    return GPUBUF_OK;
}

void pause_resume(checker *check, const gpubuf_lane *lane)
{
    atomic_uint_fast64_t *const deadline = deadline_of(lane);
    if (!lane->timeline || !check->services->strategy->ops.query_default_streams ||
        atomic_load(deadline) == 0) {
        return;
    }
    const uint64_t start = now_ns();
    const uint64_t limit = start + pause_ns(check);
    const bool had_run_out = atomic_exchange(deadline, limit) < start;
    bool idle = false;
    while (query_default_streams(check, lane, &idle) == GPUBUF_OK && !idle && now_ns() < limit) {
        sleep_briefly();
    }
    atomic_store(deadline, 0);
    atomic_fetch_add(&check->pause_timeouts, had_run_out || !idle ? 1 : 0);
}

/* The first output that changed during the pause, or NULL. */
static const checked_operand *find_changed(const stream_pause *self, const unsigned char *fetched)
{
    for (size_t i = 0; i < self->count && is_output(self->samples[i].operand); i++) {
        const size_t bytes = self->samples[i].take.rows * self->samples[i].take.bytes;
        if (memcmp(fetched, fetched + self->bytes, bytes) != 0) {
            return self->samples[i].operand;
        }
        fetched += bytes;
    }
    return NULL;
}

/* If the download fails it finds nothing. The action's own copies report a broken driver. */
static const checked_operand *fetch_and_compare(const stream_pause *self)
{
    unsigned char *const fetched =
        is_output(self->samples[0].operand) ? malloc(self->block.bytes) : NULL;
    if (!fetched) {
        return NULL;
    }
    copy_batch down = {.services = self->check->services, .timeline = self->lane->timeline};
    batch_add(&down, fetched, self->block.pointer, self->block.bytes);
    const checked_operand *changed =
        batch_finish(&down) == GPUBUF_OK ? find_changed(self, fetched) : NULL;
    free(fetched);
    return changed;
}

void pause_end(stream_pause *self, const name *action, finding *first)
{
    if (!self) {
        return;
    }
    const checked_operand *const changed = fetch_and_compare(self);
    if (changed) {
        report(self->check, first,
               "%s wrote %s from the default stream, or from another that does not wait for the "
               "context's; launch on gpubuf_context_stream()",
               action->text, buffer_name(changed->declaration->watch->buffer).text);
    }
    free_pause(self);
}
