/*
 * A pageable transfer as a pipeline of slots, in which the CPU's copies overlap the device's.
 *
 *            start               advance                      end
 *   up       begin packing       finish it, queue the copy    give the slot back, in flight
 *   down     queue the copy      wait, begin unpacking        finish it, give the slot back
 *
 * Rows are packed in a slot, so the device's copy does the scattering or gathering. Only the
 * calling thread calls the driver: a per-thread stream would be another stream in a worker.
 */
#include "plugins/backend/cuda/staging.h"

#include "plugins/backend/cuda/copy.h"
#include "plugins/backend/cuda/ring.h"

enum {
    WORTH_WORKERS_BYTES = 1 << 20,
    /* Slots that the CPU works on at once; the rest of a stream's share is the device's. */
    CPU_SLOTS = RING_SHARE / 2,
    PART_ALIGNMENT = 64
};

/* What is left of the moves: all but `rows` rows of the first, and `bytes` of its next row. */
typedef struct cursor {
    const gpubuf_move *move, *end;
    size_t rows, bytes;
} cursor;

typedef struct pipeline {
    cuda_instance *cuda;
    gpubuf_queue queue;
    bool up;
    cursor left;
    ring_user user;
    gpubuf_status status; /* after a failure, the pipeline only drains */
    size_t started, advanced, ended;
    ring_slot *slots[RING_SHARE];
} pipeline;

/* Cuts off the next part, of at most `room` bytes: whole rows, or a piece of one. */
static gpubuf_move cut_part(cursor *left, size_t room)
{
    const gpubuf_move whole = move_flattened(*left->move);
    gpubuf_move part = whole;
    part.to = (char *)whole.to + left->rows * whole.to_pitch + left->bytes;
    part.from = (const char *)whole.from + left->rows * whole.from_pitch + left->bytes;
    if (left->bytes == 0 && whole.bytes <= room) {
        part.rows = min_size(whole.rows - left->rows, room / whole.bytes);
        left->rows += part.rows;
    } else {
        part.rows = 1;
        part.bytes = min_size(whole.bytes - left->bytes, room);
        left->bytes = (left->bytes + part.bytes) % whole.bytes;
        left->rows += left->bytes == 0;
    }
    if (left->rows == whole.rows) {
        left->move++;
        left->rows = 0;
    }
    return part;
}

/* Deals the slot as many parts as fit, each as two moves that meet in the slot. */
static void load_slot(pipeline *line, ring_slot *slot)
{
    gpubuf_move *inward = line->up ? slot->cpu_parts : slot->device_parts;
    gpubuf_move *outward = line->up ? slot->device_parts : slot->cpu_parts;
    crew_job *job = &slot->job;
    *job = (crew_job){.moves = slot->cpu_parts};
    size_t used = 0;
    while (line->left.move < line->left.end && job->count < SLOT_PARTS &&
           used < slot->memory.bytes) {
        const gpubuf_move part = cut_part(&line->left, slot->memory.bytes - used);
        char *packed = (char *)slot->memory.pointer + used;
        inward[job->count] =
            (gpubuf_move){packed, part.from, part.bytes, part.rows, part.bytes, part.from_pitch};
        outward[job->count++] =
            (gpubuf_move){part.to, packed, part.bytes, part.rows, part.to_pitch, part.bytes};
        job->bytes += part.bytes * part.rows;
        used += (part.bytes * part.rows + PART_ALIGNMENT - 1) / PART_ALIGNMENT * PART_ALIGNMENT;
    }
}

/* The event is recorded even if queueing fails, since some of the parts may have been queued. */
static void queue_device_parts(pipeline *line, ring_slot *slot)
{
    const cuda_instance *cuda = line->cuda;
    line->status = copy_queue(cuda, line->queue, slot->device_parts, slot->job.count);
    const CUresult recorded = cuda->driver.EventRecord(slot->event, line->queue.stream);
    if (recorded == CUDA_SUCCESS) {
        slot->work = SLOT_RECORDED;
    } else if (!driver_is_lost(recorded)) {
        slot->work = SLOT_UNRECORDED;
    }
    if (!line->status) {
        line->status = cuda_check(cuda, "cuEventRecord", recorded);
    }
}

static bool start_slot(pipeline *line)
{
    const size_t most = line->up ? CPU_SLOTS : RING_SHARE;
    if (line->status || line->left.move == line->left.end || line->user.slots_held == most) {
        return false;
    }
    ring_slot *slot = ring_take(line->cuda->ring, &line->user);
    if (!slot) {
        return false;
    }
    line->slots[line->started++ % RING_SHARE] = slot;
    load_slot(line, slot);
    if (line->up) {
        crew_submit(ring_crew(line->cuda->ring), &slot->job);
    } else {
        queue_device_parts(line, slot);
    }
    return true;
}

static void advance_slot(pipeline *line)
{
    ring_slot *slot = line->slots[line->advanced++ % RING_SHARE];
    crew *team = ring_crew(line->cuda->ring);
    if (line->up) {
        crew_finish(team, &slot->job);
        if (!line->status) {
            queue_device_parts(line, slot);
        }
        return;
    }
    if (!line->status) {
        line->status = CUDA_CALL(line->cuda, EventSynchronize, slot->event);
    }
    if (line->status) {
        slot->job.bytes = 0;
    } else {
        slot->work = SLOT_NO_WORK;
        crew_submit(team, &slot->job);
    }
}

static void end_slot(pipeline *line)
{
    ring_slot *slot = line->slots[line->ended++ % RING_SHARE];
    if (!line->up) {
        crew_finish(ring_crew(line->cuda->ring), &slot->job);
    }
    ring_give(line->cuda->ring, &line->user, slot);
}

/* Returns once no slot is held and none can be started. */
static void run(pipeline *line)
{
    const size_t lag = line->up ? 1 : CPU_SLOTS;
    for (;;) {
        if (line->advanced - line->ended == lag) {
            end_slot(line);
        }
        if (start_slot(line)) {
            continue;
        }
        if (line->advanced < line->started) {
            advance_slot(line);
        } else if (line->ended < line->advanced) {
            end_slot(line);
        } else {
            return;
        }
    }
}

/* Waits even after an upload: if the memory is page-locked after all, the driver reads it late. */
static void leave_rest_to_driver(pipeline *line)
{
    gpubuf_status status = GPUBUF_OK;
    while (!status && line->left.move < line->left.end) {
        const gpubuf_move part = cut_part(&line->left, SIZE_MAX);
        status = copy_queue(line->cuda, line->queue, &part, 1);
    }
    const CUresult waited = line->cuda->driver.StreamSynchronize(line->queue.stream);
    line->status = status ? status : cuda_check(line->cuda, "cuStreamSynchronize", waited);
}

gpubuf_status staging_move(cuda_instance *cuda, gpubuf_queue queue, staging_direction direction,
                           const gpubuf_move *moves, size_t count)
{
    pipeline line = {.cuda = cuda,
                     .queue = queue,
                     .up = direction == STAGING_UP,
                     .left = {.move = moves, .end = moves + count},
                     .user = {.device = queue.device}};
    line.status = CUDA_CALL(cuda, StreamGetId, queue.stream, &line.user.stream_id);
    ring_record_missing_events(cuda->ring, queue);
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        bytes += moves[i].bytes * moves[i].rows;
    }
    if (bytes >= WORTH_WORKERS_BYTES && ring_slot_bytes(cuda->ring) > 0) {
        crew_hire(ring_crew(cuda->ring));
    }
    run(&line);
    if (!line.status && line.left.move < line.left.end) {
        leave_rest_to_driver(&line);
    }
    return line.status;
}
