/* The life of a buffer's state, and waiting for its work. */
#include "buffer.h"

#include "copies.h"
#include "fixes.h"
#include "hazards.h"
#include "publish.h"

#include <stdlib.h>

/* Frees every copy, and all that is known of them. */
static void empty(struct flow *flow, struct tracked *buffer)
{
    while (buffer->unpublished) {
        struct hold *const hold = buffer->unpublished;
        buffer->unpublished = hold->next;
        free(hold);
    }
    while (buffer->fixes) {
        struct fix *const fix = buffer->fixes;
        buffer->fixes = fix->next;
        free(fix);
    }
    while (buffer->copies) {
        copy_free(flow, buffer->last_lane, buffer->copies);
    }
    for (size_t index = 0; buffer->migrated && index < place_count(flow); index++) {
        ranges_clear(&buffer->migrated[index]);
    }
    free(buffer->migrated);
    buffer->migrated = NULL;
    ranges_clear(&buffer->written);
    for (size_t writes = 0; writes < COUNT_OF(buffer->departed); writes++) {
        flow->services->fences_clear(&buffer->departed[writes]);
    }
}

/* All or nothing. */
static gpubuf_status start_from(struct flow *flow, struct tracked *buffer,
                                const gpubuf_wrapped *wrapped)
{
    const gpubuf_region all = all_of(buffer);
    ranges written = {0};
    struct copy *copy = NULL;
    const gpubuf_status status = ranges_add(&written, &all)
                                     ? copy_of_wrapped(flow, buffer, wrapped, &copy)
                                     : fail_heap(flow);
    if (status != GPUBUF_OK) {
        ranges_clear(&written);
        return status;
    }
    empty(flow, buffer);
    buffer->written = written;
    buffer->shared = flow->info.kind == GPUBUF_MEMORY_HOST;
    return copy_adopt(flow, NULL, copy); /* the caller's memory needs no lane, and cannot fail */
}

gpubuf_status async_attach_buffer(void *self, gpubuf_storage *storage)
{
    struct flow *const flow = self;
    struct tracked *const buffer =
        calloc(1, sizeof *buffer + place_count(flow) * sizeof(struct copy *));
    if (!buffer) {
        return fail_heap(flow);
    }
    buffer->storage = storage;
    buffer->shared = flow->info.kind != GPUBUF_MEMORY_MIRRORED;
    gpubuf_status status = GPUBUF_OK;
    if (storage->wrapped.data) {
        status = start_from(flow, buffer, &storage->wrapped);
    } else if (flow->info.kind == GPUBUF_MEMORY_MANAGED && flow->strategy->ops.prefetch) {
        buffer->migrated = calloc(place_count(flow), sizeof *buffer->migrated);
        status = buffer->migrated ? GPUBUF_OK : fail_heap(flow);
    }
    if (status != GPUBUF_OK) {
        free(buffer);
        return status;
    }
    storage->state[flow->layer] = buffer;
    return GPUBUF_OK;
}

bool async_abandon_buffer(void *self, gpubuf_storage *storage)
{
    struct tracked *const buffer = tracked_of(self, storage);
    word_lock_take(&buffer->lock);
    const bool held = buffer->holds != NULL;
    buffer->abandoned = held;
    word_lock_drop(&buffer->lock);
    return !held;
}

void async_detach_buffer(void *self, gpubuf_storage *storage)
{
    struct tracked *const buffer = tracked_of(self, storage);
    word_lock_take(&buffer->lock); /* another thread may be spilling it */
    empty(self, buffer);
    word_lock_drop(&buffer->lock);
    free(buffer);
}

gpubuf_status async_replace_host(void *self, gpubuf_storage *storage, const gpubuf_wrapped *wrapped)
{
    struct flow *const flow = self;
    struct tracked *const buffer = tracked_of(flow, storage);
    word_lock_take(&buffer->lock);
    gpubuf_status status = publish_backlog(flow, buffer);
    if (status == GPUBUF_OK && (buffer->holds || buffer->fixes)) {
        status = flow->services->fail(
            GPUBUF_ERROR_BUSY, "cannot replace the host side of buffer \"%s\": it is %s",
            storage->label, buffer->holds ? "in an open action" : "fixed");
    }
    if (status == GPUBUF_OK) {
        status = start_from(flow, buffer, wrapped);
    }
    word_lock_drop(&buffer->lock);
    return status;
}

void *async_peek_host(void *self, gpubuf_storage *storage)
{
    struct tracked *const buffer = tracked_of(self, storage);
    word_lock_take(&buffer->lock);
    const struct copy *const host = buffer->whole[place_index(GPUBUF_HOST)];
    void *const base = host ? host->base : NULL;
    word_lock_drop(&buffer->lock);
    return base;
}

static gpubuf_status wait_for(const struct flow *flow, struct tracked *buffer,
                              const gpubuf_region *region, bool reads_too)
{
    gpubuf_fence_set waits = {0};
    word_lock_take(&buffer->lock);
    fixes_mark_streams(flow, buffer, region, NULL);
    for (struct copy *copy = buffer->copies; copy; copy = copy->next) {
        hazards_gather(flow, copy, region, reads_too, NULL, &waits);
    }
    for (size_t writes = !reads_too; writes < COUNT_OF(buffer->departed); writes++) {
        fences_add_all(flow, &waits, &buffer->departed[writes]);
    }
    word_lock_drop(&buffer->lock);
    const gpubuf_status status = waits_apply(flow, &waits, NULL);
    flow->services->fences_clear(&waits);
    return status;
}

gpubuf_status async_wait_till_finished(void *self, gpubuf_storage *storage,
                                       const gpubuf_region *region)
{
    return wait_for(self, tracked_of(self, storage), region, false);
}

gpubuf_status async_wait_till_released(void *self, gpubuf_storage *storage,
                                       const gpubuf_region *region)
{
    return wait_for(self, tracked_of(self, storage), region, true);
}
