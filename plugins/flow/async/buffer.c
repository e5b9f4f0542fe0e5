/* The life of a buffer's state, and waiting for its work. */
#include "plugins/flow/async/buffer.h"

#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/fetch.h"
#include "plugins/flow/async/fixes.h"
#include "plugins/flow/async/hazards.h"
#include "plugins/flow/async/host_copies.h"
#include "plugins/flow/async/publish.h"
#include "plugins/flow/async/unlocking.h"
#include "plugins/flow/async/watch.h"

#include <stdlib.h>

/* Another thread may be spilling one of its copies, without the lock. */
static void await_unlocked_users_unlocking(struct buffer *buffer)
{
    while (buffer->unlocked_users) {
        buffer_sleep_unlocking(buffer);
    }
}

/* Forgets the contents, and moves every copy to `removed`, to be freed once the lock is dropped. */
static void remove_contents(struct flow *flow, struct buffer *buffer, struct copy_list *removed)
{
    assert_locked(&buffer->lock);
    assert(!buffer->unlocked_users && !buffer->fix_count);
    while (buffer->unpublished) {
        struct hold *const hold = buffer->unpublished;
        buffer->unpublished = hold->next;
        free(hold);
    }
    while (buffer->undone_fixes) {
        struct fix *const fix = buffer->undone_fixes;
        buffer->undone_fixes = fix->next_undone;
        free(fix);
    }
    const gpubuf_region all = all_of(buffer);
    struct copy_search search = copies_overlapping(buffer, &all);
    for (struct copy *copy; (copy = copies_next(&search));) {
        copy_remove_from_buffer(flow, copy);
        TAILQ_INSERT_TAIL(removed, copy, link);
    }
    for (size_t index = 0; buffer->migrated && index < buffer->place_count; index++) {
        ranges_clear(&buffer->migrated[index]);
    }
    free(buffer->migrated);
    buffer->migrated = NULL;
    ranges_clear(&buffer->written);
    flow->services->fences_clear(&buffer->reads_of_freed_copies);
    flow->services->fences_clear(&buffer->writes_of_freed_copies);
}

/* All or nothing. */
static gpubuf_status start_from_wrapped(struct flow *flow, struct buffer *buffer,
                                        const gpubuf_wrapped *wrapped, struct copy_list *removed)
{
    const gpubuf_region all = all_of(buffer);
    ranges written = {0};
    struct copy *copy = NULL;
    const gpubuf_status status = ranges_add(&written, &all)
                                     ? copy_of_wrapped(flow, buffer, wrapped, &copy)
                                     : fail_malloc(flow);
    if (status != GPUBUF_OK) {
        ranges_clear(&written);
        return status;
    }
    remove_contents(flow, buffer, removed);
    buffer->written = written;
    buffer->shared = flow->info.kind == GPUBUF_MEMORY_HOST;
    (void)copy_add_to_buffer(flow, NULL, copy); /* cannot fail for the caller's memory */
    return GPUBUF_OK;
}

gpubuf_status async_attach_buffer(void *self, gpubuf_storage *storage)
{
    struct flow *const flow = self;
    const size_t place_count = place_index(flow->info.device_count);
    const size_t for_each_place =
        sizeof(struct copy *) + sizeof(struct device_windows) + sizeof(uint32_t);
    struct buffer *const buffer = calloc(1, sizeof *buffer + place_count * for_each_place);
    if (!buffer) {
        return fail_malloc(flow);
    }
    buffer->lock = (word_lock)WORD_LOCK_INITIALIZER(RANK_BUFFER);
    buffer->storage = storage;
    buffer->place_count = place_count;
    buffer->device_windows = (struct device_windows *)&buffer->whole[place_count];
    buffer->roles = (uint32_t *)&buffer->device_windows[place_count];
    buffer->shared = flow->info.kind != GPUBUF_MEMORY_MIRRORED;
    TAILQ_INIT(&buffer->idle_windows);
    gpubuf_status status = GPUBUF_OK;
    if (storage->wrapped.data) {
        struct copy_list none = TAILQ_HEAD_INITIALIZER(none);
        word_lock_take(&buffer->lock);
        status = start_from_wrapped(flow, buffer, &storage->wrapped, &none);
        word_lock_drop(&buffer->lock);
    } else if (flow->info.kind == GPUBUF_MEMORY_MANAGED && flow->strategy->ops.prefetch) {
        buffer->migrated = calloc(place_count, sizeof *buffer->migrated);
        status = buffer->migrated ? GPUBUF_OK : fail_malloc(flow);
    }
    if (status != GPUBUF_OK) {
        free(buffer);
        return status;
    }
    storage->state[flow->layer] = buffer;
    return GPUBUF_OK;
}

static bool is_held(const struct buffer *buffer)
{
    assert_locked(&buffer->lock);
    return buffer->holds || !use_index_is_empty(&buffer->indexed_holds) ||
           !use_index_is_empty(&buffer->queued_holds);
}

bool async_abandon_buffer(void *self, gpubuf_storage *storage)
{
    struct buffer *const buffer = buffer_of(self, storage);
    word_lock_take(&buffer->lock);
    const bool held = is_held(buffer);
    buffer->abandoned = held;
    choose_path(buffer);
    word_lock_drop(&buffer->lock);
    return !held;
}

void async_detach_buffer(void *self, gpubuf_storage *storage)
{
    struct buffer *const buffer = buffer_of(self, storage);
    struct copy_list removed = TAILQ_HEAD_INITIALIZER(removed);
    watch_release(self, buffer);
    word_lock_take(&buffer->lock);
    await_unlocked_users_unlocking(buffer);
    remove_contents(self, buffer, &removed);
    word_lock_drop(&buffer->lock);
    copies_free(self, &removed);
    free(buffer);
}

gpubuf_status async_replace_host(void *self, gpubuf_storage *storage, const gpubuf_wrapped *wrapped)
{
    struct flow *const flow = self;
    struct buffer *const buffer = buffer_of(flow, storage);
    struct copy_list removed = TAILQ_HEAD_INITIALIZER(removed);
    word_lock_take(&buffer->lock);
    await_unlocked_users_unlocking(buffer);
    const gpubuf_status status =
        is_held(buffer) || buffer->fix_count
            ? flow->services->fail(GPUBUF_ERROR_BUSY,
                                   "cannot replace the host side of buffer \"%s\": it is %s",
                                   storage->label, is_held(buffer) ? "in an open action" : "fixed")
            : start_from_wrapped(flow, buffer, wrapped, &removed);
    word_lock_drop(&buffer->lock);
    copies_free(flow, &removed);
    return status;
}

void *async_peek_host(void *self, gpubuf_storage *storage)
{
    struct flow *const flow = self;
    struct buffer *const buffer = buffer_of(flow, storage);
    word_lock_take(&buffer->lock);
    struct copy *host = buffer->whole[place_index(GPUBUF_HOST)];
    /* The program knows of one host side, so what is in host windows must be found there. */
    const gpubuf_region all = all_of(buffer);
    if (!host && buffer->host_window_bytes) {
        (void)host_copy_make_unlocking(flow, NULL, buffer, &all, &host);
    }
    if (host) {
        host->address_given_out = true;
    }
    if (host && buffer->host_window_bytes) {
        (void)fetch_within_host_unlocking(flow, host); /* or else those bytes stay stale */
    }
    void *const base = host ? host->base : NULL;
    word_lock_drop(&buffer->lock);
    return base;
}

static gpubuf_status wait_for(const struct flow *flow, struct buffer *buffer,
                              const gpubuf_region *region, bool reads_too)
{
    gpubuf_fence_set waits = {0};
    word_lock_take(&buffer->lock);
    fixes_mark_streams(flow, buffer, region, reads_too);
    struct copy_search search = copies_overlapping(buffer, region);
    for (struct copy *copy; (copy = copies_next(&search));) {
        hazards_gather(flow, copy, region, reads_too, NULL, &waits);
    }
    fences_add_all(flow, &waits, &buffer->writes_of_freed_copies);
    if (reads_too) {
        fences_add_all(flow, &waits, &buffer->reads_of_freed_copies);
    }
    word_lock_drop(&buffer->lock);
    const gpubuf_status status = wait_for_fences(flow, &waits, NULL);
    flow->services->fences_clear(&waits);
    return status;
}

gpubuf_status async_wait_till_finished(void *self, gpubuf_storage *storage,
                                       const gpubuf_region *region)
{
    return wait_for(self, buffer_of(self, storage), region, false);
}

gpubuf_status async_wait_till_released(void *self, gpubuf_storage *storage,
                                       const gpubuf_region *region)
{
    return wait_for(self, buffer_of(self, storage), region, true);
}
