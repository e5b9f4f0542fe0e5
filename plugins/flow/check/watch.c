/* Moves bytes between the real copy, the shadow and the images, as claims open and close. */
#include "plugins/flow/check/watch.h"

#include "plugins/flow/check/ledger.h"
#include "plugins/flow/check/mover.h"
#include "plugins/flow/check/poison.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* Far enough apart that no two watches share a word of poison. */
static const uint64_t SEED_STEP = 0x9E3779B97F4A7C15U;

watch *watch_find(const checker *check, const gpubuf_lane *lane, const gpubuf_storage *storage)
{
    watch *post = lane->state[check->services->layer];
    while (post && post->book->storage != storage) {
        post = post->next;
    }
    return post;
}

static watch *watch_start(checker *check, gpubuf_lane *lane, ledger *book)
{
    const bool addressable = book->storage->bytes < SIZE_MAX / 4;
    const size_t bytes = shadow_bytes(check, book);
    watch *post = addressable ? malloc(sizeof *post) : NULL;
    unsigned char *images = post ? map_sparse(2 * bytes) : NULL;
    if (!images) {
        free(post);
        return NULL;
    }
    void **first = &lane->state[check->services->layer];
    *post = (watch){.next = *first,
                    .check = check,
                    .book = book,
                    .lane = lane,
                    .copy = shadow_acquire(check, book, lane),
                    .expected = images,
                    .found = images + bytes,
                    .seed = atomic_fetch_add(&check->seeds, SEED_STEP)};
    *first = post;
    return post;
}

static void watch_end(watch *post, const name *action)
{
    checker *check = post->check;
    void **first = &post->lane->state[check->services->layer];
    watch *earlier = *first;
    if (earlier == post) {
        *first = post->next;
    } else {
        while (earlier->next != post) {
            earlier = earlier->next;
        }
        earlier->next = post->next;
    }
    if (post->copy) {
        const culprit user = {.action = *action, .buffer = buffer_name(post->book)};
        post->copy->last_use = check->services->timeline_advance(post->lane->timeline);
        shadow_release(check, post->copy, &post->used, &user);
    }
    munmap(post->expected, 2 * shadow_bytes(check, post->book));
    free(post);
}

void watch_redirect(const watch *post, gpubuf_access *access)
{
    if (post->copy) {
        access->pointer = post->copy->memory + post->check->margin + access->region.offset;
        access->pitch = access->region.rows > 1 ? access->region.stride : access->pitch;
    }
}

static mover mover_for(const watch *post, bool uploads)
{
    return (mover){
        .services = post->check->services, .timeline = post->lane->timeline, .uploads = uploads};
}

/* Where the action finds a byte of the claim's zone. */
static unsigned char *working_address(const claim *entry, size_t offset)
{
    const shadow *copy = entry->watch->copy;
    return copy ? copy->memory + offset : claim_address(entry, offset);
}

/* In place, poison would show through a raw address. */
static bool may_poison(const watch *post)
{
    return post->copy || ledger_raw_modes(post->check, post->book) == 0;
}

/* Bytes that an earlier claim holds are in the shadow already, and may have been written there. */
static gpubuf_status load_contents(const claim *entry)
{
    const watch *post = entry->watch;
    mover down = mover_for(post, false);
    for (piece each = pieces_of(entry->next, &entry->region); piece_next(&each);) {
        if (!(each.bits & BYTE_HELD)) {
            mover_add(&down, post->expected + each.offset, claim_address(entry, each.offset),
                      each.bytes);
        }
    }
    return mover_finish(&down);
}

static gpubuf_status hand_over_contents(const claim *entry)
{
    watch *post = entry->watch;
    const bool poisons = entry->mode == GPUBUF_WRITE && may_poison(post);
    if (!poisons && !post->copy) {
        return GPUBUF_OK;
    }
    post->has_poison |= poisons;
    const unsigned char *image = poisons ? post->found : post->expected;
    mover up = mover_for(post, true);
    for (piece each = pieces_of(entry->next, &entry->region); piece_next(&each);) {
        if (each.bits & BYTE_HELD) {
            continue;
        }
        if (poisons) {
            poison_fill(post->seed, post->found, each.offset, each.bytes);
        }
        mover_add(&up, working_address(entry, each.offset), image + each.offset, each.bytes);
    }
    return mover_finish(&up);
}

static gpubuf_status post_guards(claim *entry)
{
    watch *post = entry->watch;
    const gpubuf_region zone = zone_around(&entry->region, post->copy ? post->check->margin : 0);
    mover up = mover_for(post, true);
    for (piece each = pieces_of(post->claims, &zone); piece_next(&each);) {
        if (each.bits == 0) {
            poison_fill(post->seed, post->expected, each.offset, each.bytes);
            mover_add(&up, working_address(entry, each.offset), post->expected + each.offset,
                      each.bytes);
        }
    }
    entry->zone = zone;
    post->used = region_span_of_both(post->used.rows ? &post->used : &zone, &zone);
    return mover_finish(&up);
}

gpubuf_status claim_open(checker *check, gpubuf_lane *lane, gpubuf_access *access, claim *entry)
{
    ledger *book = ledger_of(check, access->storage);
    watch *post = watch_find(check, lane, access->storage);
    post = post ? post : watch_start(check, lane, book);
    if (!post) {
        return check->services->fail(GPUBUF_ERROR_SYSTEM, "no host memory to check %s",
                                     buffer_name(book).text);
    }
    *entry = (claim){.next = post->claims,
                     .watch = post,
                     .region = access->region,
                     .mode = access->mode,
                     .pointer = access->pointer,
                     .pitch = access->pitch};
    entry->region.offset += check->margin;
    post->claims = entry;
    atomic_fetch_add(&check->unguarded, post->copy ? 0 : 1);

    gpubuf_status status = load_contents(entry);
    entry->loaded = status == GPUBUF_OK;
    status = status == GPUBUF_OK ? hand_over_contents(entry) : status;
    status = status == GPUBUF_OK ? post_guards(entry) : status;
    watch_redirect(post, access);
    return status;
}

gpubuf_status claim_fetch(const claim *entry)
{
    const watch *post = entry->watch;
    mover down = mover_for(post, false);
    for (piece row = pieces_of(NULL, &entry->zone); piece_next(&row);) {
        mover_add(&down, post->found + row.offset, working_address(entry, row.offset), row.bytes);
    }
    return mover_finish(&down);
}

gpubuf_status claim_publish(const claim *entry)
{
    const watch *post = entry->watch;
    mover up = mover_for(post, true);
    for (piece row = pieces_of(NULL, &entry->region); piece_next(&row);) {
        memcpy(post->expected + row.offset, post->found + row.offset, row.bytes);
        if (post->copy) {
            mover_add(&up, claim_address(entry, row.offset), post->found + row.offset, row.bytes);
        }
    }
    return mover_finish(&up);
}

gpubuf_status claim_restore(const claim *entry)
{
    const watch *post = entry->watch;
    if (entry->mode != GPUBUF_WRITE || !entry->loaded || !post->has_poison) {
        return GPUBUF_OK;
    }
    mover up = mover_for(post, true);
    for (piece each = pieces_of(post->claims, &entry->region); piece_next(&each);) {
        if (!(each.bits & BYTE_WRITABLE)) {
            mover_add(&up, working_address(entry, each.offset), post->expected + each.offset,
                      each.bytes);
        }
    }
    return mover_finish(&up);
}

void claim_close(claim *entry, const name *action)
{
    watch *post = entry->watch;
    claim **link = &post->claims;
    while (*link != entry) {
        link = &(*link)->next;
    }
    *link = entry->next;
    if (!post->claims) {
        watch_end(post, action);
    }
}
