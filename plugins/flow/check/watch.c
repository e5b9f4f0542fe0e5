/* Moves bytes between the real copy, the shadow and the images, as claims open and close. */
#include "plugins/flow/check/watch.h"

#include "plugins/flow/check/batch.h"
#include "plugins/flow/check/buffers.h"
#include "plugins/flow/check/poison.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* Far enough apart that no two watches share a word of poison. */
static const uint64_t SEED_STEP = 0x9E3779B97F4A7C15U;

watch *watch_find(const checker *check, const gpubuf_lane *lane, const gpubuf_storage *storage)
{
    watch *watched = lane->state[check->services->layer];
    while (watched && watched->buffer->storage != storage) {
        watched = watched->next;
    }
    return watched;
}

static watch *watch_start(checker *check, gpubuf_lane *lane, buffer_record *buffer)
{
    const bool addressable = buffer->storage->bytes < SIZE_MAX / 4;
    const size_t bytes = shadow_bytes(check, buffer);
    watch *watched = addressable ? malloc(sizeof *watched) : NULL;
    unsigned char *images = watched ? map_sparse(2 * bytes) : NULL;
    if (!images) {
        free(watched);
        return NULL;
    }
    void **first = &lane->state[check->services->layer];
    *watched = (watch){.next = *first,
                       .check = check,
                       .buffer = buffer,
                       .lane = lane,
                       .copy = shadow_acquire(check, buffer, lane),
                       .expected = images,
                       .found = images + bytes,
                       .seed = atomic_fetch_add(&check->seeds, SEED_STEP)};
    *first = watched;
    return watched;
}

static void watch_end(watch *watched, const name *action)
{
    checker *check = watched->check;
    void **first = &watched->lane->state[check->services->layer];
    watch *earlier = *first;
    if (earlier == watched) {
        *first = watched->next;
    } else {
        while (earlier->next != watched) {
            earlier = earlier->next;
        }
        earlier->next = watched->next;
    }
    if (watched->copy) {
        const pointer_owner user = {.action = *action, .buffer = buffer_name(watched->buffer)};
        watched->copy->last_use = check->services->timeline_advance(watched->lane->timeline);
        shadow_release(check, watched->copy, &watched->used, &user);
    }
    munmap(watched->expected, 2 * shadow_bytes(check, watched->buffer));
    free(watched);
}

void watch_redirect(const watch *watched, gpubuf_access *access)
{
    if (watched->copy) {
        access->pointer = watched->copy->memory + watched->check->margin + access->region.offset;
        access->pitch = access->region.rows > 1 ? access->region.stride : access->pitch;
    }
}

static copy_batch batch_for(const watch *watched, bool uploads)
{
    return (copy_batch){.services = watched->check->services,
                        .timeline = watched->lane->timeline,
                        .uploads = uploads};
}

/* Where the action finds a byte of the claim's zone. */
static unsigned char *working_address(const claim *operand, size_t offset)
{
    const shadow *copy = operand->watch->copy;
    return copy ? copy->memory + offset : claim_address(operand, offset);
}

/* In place, poison would show through a raw address. */
static bool may_poison(const watch *watched)
{
    return watched->copy || buffer_raw_modes(watched->check, watched->buffer) == 0;
}

/* Bytes that an earlier claim holds are in the shadow already, and may have been written there. */
static gpubuf_status load_contents(const claim *operand)
{
    const watch *watched = operand->watch;
    copy_batch down = batch_for(watched, false);
    for (piece each = pieces_of(operand->next, &operand->region); piece_next(&each);) {
        if (!(each.bits & BYTE_HELD)) {
            batch_add(&down, watched->expected + each.offset, claim_address(operand, each.offset),
                      each.bytes);
        }
    }
    return batch_finish(&down);
}

static gpubuf_status hand_over_contents(const claim *operand)
{
    watch *watched = operand->watch;
    const bool poisons = operand->mode == GPUBUF_WRITE && may_poison(watched);
    if (!poisons && !watched->copy) {
        return GPUBUF_OK;
    }
    watched->has_poison |= poisons;
    const unsigned char *image = poisons ? watched->found : watched->expected;
    copy_batch up = batch_for(watched, true);
    for (piece each = pieces_of(operand->next, &operand->region); piece_next(&each);) {
        if (each.bits & BYTE_HELD) {
            continue;
        }
        if (poisons) {
            poison_fill(watched->seed, watched->found, each.offset, each.bytes);
        }
        batch_add(&up, working_address(operand, each.offset), image + each.offset, each.bytes);
    }
    return batch_finish(&up);
}

static gpubuf_status write_guards(claim *operand)
{
    watch *watched = operand->watch;
    const gpubuf_region zone =
        zone_around(&operand->region, watched->copy ? watched->check->margin : 0);
    copy_batch up = batch_for(watched, true);
    for (piece each = pieces_of(watched->claims, &zone); piece_next(&each);) {
        if (each.bits == 0) {
            poison_fill(watched->seed, watched->expected, each.offset, each.bytes);
            batch_add(&up, working_address(operand, each.offset), watched->expected + each.offset,
                      each.bytes);
        }
    }
    operand->zone = zone;
    watched->used = region_span_of_both(watched->used.rows ? &watched->used : &zone, &zone);
    return batch_finish(&up);
}

gpubuf_status claim_open(checker *check, gpubuf_lane *lane, gpubuf_access *access, claim *operand)
{
    buffer_record *buffer = record_of(check, access->storage);
    watch *watched = watch_find(check, lane, access->storage);
    watched = watched ? watched : watch_start(check, lane, buffer);
    if (!watched) {
        return check->services->fail(GPUBUF_ERROR_SYSTEM, "no host memory to check %s",
                                     buffer_name(buffer).text);
    }
    *operand = (claim){.next = watched->claims,
                       .watch = watched,
                       .region = access->region,
                       .mode = access->mode,
                       .pointer = access->pointer,
                       .pitch = access->pitch};
    operand->region.offset += check->margin;
    watched->claims = operand;
    atomic_fetch_add(&check->unguarded, watched->copy ? 0 : 1);

    gpubuf_status status = load_contents(operand);
    operand->loaded = status == GPUBUF_OK;
    status = status == GPUBUF_OK ? hand_over_contents(operand) : status;
    status = status == GPUBUF_OK ? write_guards(operand) : status;
    watch_redirect(watched, access);
    return status;
}

gpubuf_status claim_fetch(const claim *operand)
{
    const watch *watched = operand->watch;
    copy_batch down = batch_for(watched, false);
    for (piece row = pieces_of(NULL, &operand->zone); piece_next(&row);) {
        batch_add(&down, watched->found + row.offset, working_address(operand, row.offset),
                  row.bytes);
    }
    return batch_finish(&down);
}

gpubuf_status claim_publish(const claim *operand)
{
    const watch *watched = operand->watch;
    copy_batch up = batch_for(watched, true);
    for (piece row = pieces_of(NULL, &operand->region); piece_next(&row);) {
        memcpy(watched->expected + row.offset, watched->found + row.offset, row.bytes);
        if (watched->copy) {
            batch_add(&up, claim_address(operand, row.offset), watched->found + row.offset,
                      row.bytes);
        }
    }
    return batch_finish(&up);
}

gpubuf_status claim_restore(const claim *operand)
{
    const watch *watched = operand->watch;
    if (operand->mode != GPUBUF_WRITE || !operand->loaded || !watched->has_poison) {
        return GPUBUF_OK;
    }
    copy_batch up = batch_for(watched, true);
    for (piece each = pieces_of(watched->claims, &operand->region); piece_next(&each);) {
        if (!(each.bits & BYTE_WRITABLE)) {
            batch_add(&up, working_address(operand, each.offset), watched->expected + each.offset,
                      each.bytes);
        }
    }
    return batch_finish(&up);
}

void claim_close(claim *operand, const name *action)
{
    watch *watched = operand->watch;
    claim **link = &watched->claims;
    while (*link != operand) {
        link = &(*link)->next;
    }
    *link = operand->next;
    if (!watched->claims) {
        watch_end(watched, action);
    }
}
