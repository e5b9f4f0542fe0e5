/*
 * A pageable transfer as a pipeline of slots, in which the CPU's copies overlap the device's.
 * Each slot passes through three stages, and the slots keep their order:
 *
 *            start               advance                      end
 *   up       begin packing       finish it, queue the copy    give the slot back, still in use
 *   down     queue the copy      wait, begin unpacking        finish it, give the slot back
 *
 * Rows are packed in a slot, so the device's copy does the scattering or gathering. Only the
 * calling thread calls the backend: a per-thread stream would be another stream in a worker.
 */
#include "common/try.h"
#include "plugins/support/staging/ring.h"

enum {
    /* One thread copies less than this in about the time that starting the others takes. */
    WORTH_THREADS_BYTES = 1 << 20,
    /* Slots that the CPU works on at once; the rest of a stream's share is the device's. */
    CPU_SLOTS = SLOTS_PER_STREAM / 2
};

/* What is left of the moves: all but `rows` rows of the first, and `bytes` of its next row. */
typedef struct cursor {
    const gpubuf_move *move, *end;
    size_t rows, bytes;
} cursor;

typedef struct pipeline {
    staging_ring *ring;
    gpubuf_queue queue;
    bool is_upload;
    cursor left;
    ring_user user;
    gpubuf_status status;               /* after a failure, the pipeline only drains */
    size_t started, advanced, ended;    /* how many slots have passed each stage */
    ring_slot *slots[SLOTS_PER_STREAM]; /* the nth slot is at n modulo their number */
} pipeline;

/* Cuts off the next part, of at most `room` bytes: whole rows, or a piece of one. */
static gpubuf_move cut_part(cursor *left, size_t room)
{
    assert(left->move < left->end && room > 0);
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
        left->bytes += part.bytes;
        if (left->bytes == whole.bytes) {
            left->bytes = 0;
            left->rows++;
        }
    }
    if (left->rows == whole.rows) {
        left->move++;
        left->rows = 0;
    }
    return part;
}

/*
 * Gives the slot as many parts as fit. One of a single row ends its cache line, which no two
 * threads then share. Tiles are left touching, so that the planes of a box can be one 3D copy.
 */
static void load_slot(pipeline *transfer, ring_slot *slot)
{
    slot_parts *parts = slot->parts;
    gpubuf_move *into_slot = transfer->is_upload ? parts->on_cpu : parts->on_device;
    gpubuf_move *out_of_slot = transfer->is_upload ? parts->on_device : parts->on_cpu;
    copy_job *job = &slot->job;
    *job = (copy_job){.moves = parts->on_cpu};
    size_t used = 0;
    while (transfer->left.move < transfer->left.end && job->count < PARTS_PER_SLOT &&
           used < slot->memory.bytes) {
        const gpubuf_move part = cut_part(&transfer->left, slot->memory.bytes - used);
        char *packed = (char *)slot->memory.pointer + used;
        into_slot[job->count] =
            (gpubuf_move){packed, part.from, part.bytes, part.rows, part.bytes, part.from_pitch};
        out_of_slot[job->count++] =
            (gpubuf_move){part.to, packed, part.bytes, part.rows, part.to_pitch, part.bytes};
        job->bytes += part.bytes * part.rows;
        const size_t unit = part.rows > 1 ? 1 : CACHE_LINE;
        used = (used + part.bytes * part.rows + unit - 1) / unit * unit;
    }
}

/* The event is recorded even if queueing fails, since some of the parts may have been queued. */
static gpubuf_status queue_device_parts(const pipeline *transfer, ring_slot *slot)
{
    const gpubuf_status queued =
        BACKEND(transfer->ring, copy, transfer->queue, slot->parts->on_device, slot->job.count);
    const gpubuf_status recorded =
        BACKEND(transfer->ring, event_record, transfer->queue, slot->event);
    if (recorded == GPUBUF_OK) {
        slot->work = SLOT_RECORDED;
    } else if (recorded != GPUBUF_ERROR_DEVICE_FAULT) {
        slot->work = SLOT_UNRECORDED;
    }
    return recorded ? recorded : queued;
}

/* False if there is nothing left to start, or no slot to start it in. */
static bool start_slot(pipeline *transfer)
{
    const size_t most = transfer->is_upload ? CPU_SLOTS : SLOTS_PER_STREAM;
    if (transfer->status || transfer->left.move == transfer->left.end ||
        transfer->user.slots_held == most) {
        return false;
    }
    ring_slot *slot = ring_take(transfer->ring, &transfer->user);
    if (!slot) {
        return false;
    }
    transfer->slots[transfer->started++ % SLOTS_PER_STREAM] = slot;
    load_slot(transfer, slot);
    if (transfer->is_upload) {
        copy_threads_submit(&transfer->ring->threads, &slot->job);
    } else {
        transfer->status = queue_device_parts(transfer, slot);
    }
    return true;
}

static void advance_upload(pipeline *transfer, ring_slot *slot)
{
    copy_threads_finish(&transfer->ring->threads, &slot->job);
    if (!transfer->status) {
        transfer->status = queue_device_parts(transfer, slot);
    }
}

static void advance_download(pipeline *transfer, ring_slot *slot)
{
    if (!transfer->status) {
        transfer->status = BACKEND(transfer->ring, event_synchronize, slot->event);
    }
    if (transfer->status) {
        slot->job.bytes = 0; /* nothing arrived, so there is nothing to unpack */
    } else {
        slot->work = SLOT_NO_WORK;
        copy_threads_submit(&transfer->ring->threads, &slot->job);
    }
}

static void advance_slot(pipeline *transfer)
{
    assert(transfer->advanced < transfer->started);
    ring_slot *slot = transfer->slots[transfer->advanced++ % SLOTS_PER_STREAM];
    if (transfer->is_upload) {
        advance_upload(transfer, slot);
    } else {
        advance_download(transfer, slot);
    }
}

static void end_slot(pipeline *transfer)
{
    assert(transfer->ended < transfer->advanced);
    ring_slot *slot = transfer->slots[transfer->ended++ % SLOTS_PER_STREAM];
    if (!transfer->is_upload) {
        copy_threads_finish(&transfer->ring->threads, &slot->job);
    }
    ring_give(transfer->ring, &transfer->user, slot);
}

/* Returns once no slot is held and none can be started. Starting comes first, to keep all busy. */
static void run(pipeline *transfer)
{
    /* An upload's slot can end at once. Several of a download's are unpacked side by side. */
    const size_t most_awaiting_end = transfer->is_upload ? 1 : CPU_SLOTS;
    for (;;) {
        if (transfer->advanced - transfer->ended == most_awaiting_end) {
            end_slot(transfer);
        }
        if (start_slot(transfer)) {
            continue;
        }
        if (transfer->advanced < transfer->started) {
            advance_slot(transfer);
        } else if (transfer->ended < transfer->advanced) {
            end_slot(transfer);
        } else {
            return;
        }
    }
}

/* Waits even after an upload: if the memory is page-locked after all, the driver reads it late. */
static gpubuf_status leave_rest_to_driver(pipeline *transfer)
{
    gpubuf_status queued = GPUBUF_OK;
    while (!queued && transfer->left.move < transfer->left.end) {
        const gpubuf_move part = cut_part(&transfer->left, SIZE_MAX);
        queued = BACKEND(transfer->ring, copy, transfer->queue, &part, 1);
    }
    TRY(BACKEND(transfer->ring, stream_synchronize, transfer->queue));
    return queued;
}

gpubuf_status staging_move(staging_ring *ring, gpubuf_queue queue, staging_direction direction,
                           const gpubuf_move *moves, size_t count)
{
    assert_no_locks_held();
    pipeline transfer = {.ring = ring,
                         .queue = queue,
                         .is_upload = direction == STAGING_UP,
                         .left = {.move = moves, .end = moves + count},
                         .user = {.device = queue.device}};
    TRY(BACKEND(ring, stream_id, queue, &transfer.user.stream_id));
    staging_recover_slots(ring, queue, ring->backend->event_record);
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        bytes += moves[i].bytes * moves[i].rows;
    }
    if (bytes >= WORTH_THREADS_BYTES && ring_slot_bytes(ring) > 0) {
        copy_threads_start(&ring->threads);
    }
    run(&transfer);
    assert(transfer.user.slots_held == 0);
    TRY(transfer.status);
    return transfer.left.move < transfer.left.end ? leave_rest_to_driver(&transfer) : GPUBUF_OK;
}
