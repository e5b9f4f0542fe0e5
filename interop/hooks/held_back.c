/* Where a freed block waits, and how it gets to the pool from there. */
#include "interop/hooks/held_back.h"

#include "interop/common/cuda.h"
#include "interop/hooks/pools.h"
#include "interop/hooks/streams.h"

#include <stdlib.h>

enum {
    /*
     * Once more than this awaits a device, and more than twice the request, an allocation waits for
     * the device to get it back. A program that keeps replacing its streams would otherwise fill
     * the GPU. It is half of what the pool lets be pending, so the pool stays within that bound.
     */
    MAX_AWAITING_DEVICE_BYTES = 128 << 20,
    /*
     * Freeing a block of a stream that may die records an event, which takes longer than all the
     * rest of an allocation. So a stream keeps a few for reuse: enough for the temporaries of a
     * loop whose kernels are too short to hide that time.
     */
    MAX_KEPT_BLOCKS = 32,
    MAX_KEPT_BYTES = 4 << 20,
    MAX_FREED_TOGETHER = 2 * MAX_KEPT_BLOCKS, /* It bounds two arrays on the stack. */
};

/* Read-locked while blocks are out of their stream's list, and not yet in the pool. */
static pthread_rwlock_t handing_over = PTHREAD_RWLOCK_INITIALIZER;

static void hold(struct held_blocks *list, struct block *held)
{
    assert_locked(&hooks.lock);
    held->held_back_at = ++hooks.hold_backs;
    held->next = list->first;
    list->first = held;
    list->count++;
    list->bytes += held->bytes;
}

static struct block *take_out(struct held_blocks *list, struct block **link)
{
    assert_locked(&hooks.lock);
    struct block *const taken = *link;
    *link = taken->next;
    list->count--;
    list->bytes -= taken->bytes;
    return taken;
}

static void await_device(struct block *held)
{
    hold(&hooks.devices[held->owner.stream->device].awaiting, held);
}

void await_device_instead(struct stream *stream)
{
    while (stream->awaiting.first) {
        await_device(take_out(&stream->awaiting, &stream->awaiting.first));
    }
}

void block_destroy(struct block *gone)
{
    free(gone->users);
    free(gone);
}

/* If gpubuf refused it, as it does while one of its streams captures, it awaits the device. */
static void end_free(struct block *freed, gpubuf_status status)
{
    if (status == GPUBUF_OK || status == GPUBUF_ERROR_DEVICE_FAULT) {
        block_destroy(freed);
        return;
    }
    word_lock_take(&hooks.lock);
    await_device(freed);
    word_lock_drop(&hooks.lock);
}

static gpubuf_status find_user_contexts(const struct block *freed, gpubuf_context **contexts)
{
    for (size_t i = 0; i < freed->user_count; i++) {
        struct slot *slot = NULL;
        TRY(slot_take(freed->users[i], &slot));
        contexts[i] = slot->context; /* which other threads may go on using */
        slot_give_back(slot);
    }
    return GPUBUF_OK;
}

static gpubuf_status free_behind_streams(const struct block *freed, gpubuf_context **users)
{
    struct slot *slot = NULL;
    TRY(find_user_contexts(freed, users));
    TRY(slot_take(freed->owner, &slot));
    const gpubuf_status status =
        users ? gpubuf_free_after(slot->context, freed->pointer, users, freed->user_count)
              : gpubuf_free(slot->context, freed->pointer);
    slot_give_back(slot);
    return status;
}

/* All its streams are alive. */
static void give_to_pool(struct block *freed)
{
    const size_t count = freed->user_count;
    gpubuf_context **const users = count ? malloc(count * sizeof(gpubuf_context *)) : NULL;
    const gpubuf_status status =
        count && !users ? GPUBUF_ERROR_SYSTEM : free_behind_streams(freed, users);
    end_free(freed, status);
    free(users);
}

/* False if all its streams are alive, so that it need not wait. */
static bool hold_back(struct block *freed)
{
    struct stream *const owner = freed->owner.stream;
    /* In any other thread, the per-thread handle means another stream. */
    const bool owner_is_alive =
        owner->lasts || (owner->thread ? !freed->may_stay && stream_is_this_threads(owner)
                                       : freed->streams_outlive);
    bool needs_device = freed->has_unknown_user || stream_was_replaced(freed->owner);
    struct stream *awaited = owner_is_alive ? NULL : owner;
    for (size_t i = 0; i < freed->user_count; i++) {
        struct stream *const user = freed->users[i].stream;
        needs_device |= stream_was_replaced(freed->users[i]);
        if (!user->lasts && (awaited || !freed->streams_outlive)) {
            /* A later call can vouch for only one stream, and must find the others alive. */
            needs_device |= !owner->lasts || awaited || user->device != owner->device;
            awaited = user;
        }
    }
    if (needs_device) {
        await_device(freed);
    } else if (awaited) {
        hold(&awaited->awaiting, freed);
    }
    return needs_device || awaited;
}

void free_or_hold_back(struct block *freed)
{
    word_lock_take(&hooks.lock);
    const bool is_held = hold_back(freed);
    word_lock_drop(&hooks.lock);
    if (!is_held) {
        give_to_pool(freed);
    }
}

/* Blocks that one stream alone has used. It is alive, and one event on it serves them all. */
static void give_together(struct block *const *freed, size_t count)
{
    void *pointers[MAX_FREED_TOGETHER];
    for (size_t i = 0; i < count; i++) {
        pointers[i] = freed[i]->pointer;
    }
    struct slot *slot = NULL;
    gpubuf_status status = slot_take(freed[0]->owner, &slot);
    if (status == GPUBUF_OK) {
        status = gpubuf_free_many(slot->context, pointers, count);
        slot_give_back(slot);
    }
    for (size_t i = 0; i < count; i++) {
        end_free(freed[i], pointers[i] ? status : GPUBUF_OK);
    }
}

void free_what_awaits(struct stream *stream)
{
    assert(lowest_rank_held() > RANK_HANDING_OVER);
    pthread_rwlock_rdlock(&handing_over);
    word_lock_take(&hooks.lock);
    struct block *next = stream->awaiting.first;
    stream->awaiting = (struct held_blocks){0};
    word_lock_drop(&hooks.lock);
    struct block *its_alone[MAX_FREED_TOGETHER];
    size_t count = 0;
    while (next) {
        struct block *const freed = next;
        next = freed->next;
        if (freed->user_count) {
            give_to_pool(freed);
        } else {
            its_alone[count++] = freed;
        }
        if (count == MAX_FREED_TOGETHER || (count && !next)) {
            give_together(its_alone, count);
            count = 0;
        }
    }
    pthread_rwlock_unlock(&handing_over);
}

struct block *reuse_held_back(struct stream *stream, size_t bytes)
{
    struct held_blocks *const awaiting = &stream->awaiting;
    struct block *found = NULL;
    word_lock_take(&hooks.lock);
    struct block **link = &awaiting->first;
    for (size_t tries = 0; *link && !found && tries < MAX_KEPT_BLOCKS; tries++) {
        if ((*link)->bytes == bytes && !(*link)->user_count && !(*link)->pool) {
            found = take_out(awaiting, link);
            found->may_stay = false;
        } else {
            link = &(*link)->next;
        }
    }
    const bool keeps_too_much =
        awaiting->count > MAX_KEPT_BLOCKS || (!found && awaiting->bytes > MAX_KEPT_BYTES);
    word_lock_drop(&hooks.lock);
    if (keeps_too_much) {
        free_what_awaits(stream);
    }
    return found;
}

typedef void list_visitor(struct held_blocks *list, void *user);

static void each_list(int device, list_visitor *visit, void *user)
{
    assert_locked(&hooks.lock);
    visit(&hooks.devices[device].awaiting, user);
    for (size_t i = 0; i < STREAM_BUCKETS; i++) {
        for (struct stream *stream = hooks.other_streams[i]; stream; stream = stream->next) {
            if (stream->device == device) {
                visit(&stream->awaiting, user);
            }
        }
    }
}

struct survey {
    size_t bytes;
    bool spans_devices;
};

static void survey_list(struct held_blocks *list, void *user)
{
    struct survey *const survey = user;
    survey->bytes += list->bytes;
    for (const struct block *held = list->first; held; held = held->next) {
        survey->spans_devices |= held->spans_devices;
    }
}

size_t held_back_bytes(int device)
{
    struct survey survey = {0};
    word_lock_take(&hooks.lock);
    each_list(device, survey_list, &survey);
    word_lock_drop(&hooks.lock);
    return survey.bytes;
}

/* Those that were held back when hooks.hold_backs was `until` or less. */
struct harvest {
    uint64_t until;
    struct block *blocks;
};

static void harvest_list(struct held_blocks *list, void *user)
{
    struct harvest *const harvest = user;
    struct block **link = &list->first;
    while (*link && (*link)->held_back_at > harvest->until) {
        link = &(*link)->next;
    }
    while (*link) {
        struct block *const idle = take_out(list, link);
        idle->next = harvest->blocks;
        harvest->blocks = idle;
    }
}

static gpubuf_status wait_for_devices(int device, bool and_all_others)
{
    gpubuf_status result = GPUBUF_OK;
    for (int other = 0; other < hooks.device_count; other++) {
        const gpubuf_status status =
            other == device || and_all_others ? cuda_wait_for_device(other) : GPUBUF_OK;
        TRY(status == GPUBUF_ERROR_DEVICE_FAULT ? GPUBUF_OK : status);
        result = status == GPUBUF_OK ? result : status;
    }
    return result;
}

gpubuf_status reclaim(int device)
{
    struct survey survey = {0};
    word_lock_take(&hooks.lock);
    each_list(device, survey_list, &survey);
    const bool holds_any = survey.bytes || hooks.devices[device].released_bytes;
    /* The blocks stay in their lists meanwhile, where their streams can still reuse them. */
    struct harvest harvest = {.until = hooks.hold_backs};
    word_lock_drop(&hooks.lock);
    const gpubuf_status waited =
        holds_any ? wait_for_devices(device, survey.spans_devices) : GPUBUF_OK;
    if (waited != GPUBUF_OK && waited != GPUBUF_ERROR_DEVICE_FAULT) {
        return waited;
    }

    /* Even with nothing to take, this waits until another thread has freed what it took. */
    mutex_take(&hooks.reclaiming);
    word_lock_take(&hooks.lock);
    each_list(device, harvest_list, &harvest);
    word_lock_drop(&hooks.lock);
    while (harvest.blocks) {
        struct block *const idle = harvest.blocks;
        harvest.blocks = idle->next;
        end_free(idle, gpubuf_free(hooks.host, idle->pointer));
    }
    pools_reclaim(device, harvest.until);
    mutex_drop(&hooks.reclaiming);
    assert(lowest_rank_held() > RANK_HANDING_OVER);
    pthread_rwlock_wrlock(&handing_over); /* only to wait for those who have it */
    pthread_rwlock_unlock(&handing_over);
    return waited;
}

bool much_awaits_device(int device, size_t bytes)
{
    word_lock_take(&hooks.lock);
    const size_t awaiting =
        hooks.devices[device].awaiting.bytes + hooks.devices[device].released_bytes;
    word_lock_drop(&hooks.lock);
    return awaiting > MAX_AWAITING_DEVICE_BYTES && awaiting / 2 > bytes;
}
