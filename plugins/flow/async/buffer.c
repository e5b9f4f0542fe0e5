/* The life of a buffer's state, and waiting for its work. */
#include "plugins/flow/async/buffer.h"

#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/fixes.h"
#include "plugins/flow/async/hazards.h"
#include "plugins/flow/async/publish.h"

#include <stdlib.h>

/* Frees every copy, and all that is known of them. */
static void free_contents(struct flow *flow, struct buffer *buffer)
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
        copy_free(flow, buffer->last_context_index, buffer->copies);
    }
    for (size_t index = 0; buffer->migrated && index < place_count(flow); index++) {
        ranges_clear(&buffer->migrated[index]);
    }
    free(buffer->migrated);
    buffer->migrated = NULL;
    ranges_clear(&buffer->written);
    for (size_t writes = 0; writes < COUNT_OF(buffer->work_on_freed_copies); writes++) {
        flow->services->fences_clear(&buffer->work_on_freed_copies[writes]);
    }
}

/* All or nothing. */
static gpubuf_status start_from_wrapped(struct flow *flow, struct buffer *buffer,
                                        const gpubuf_wrapped *wrapped)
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
    free_contents(flow, buffer);
    buffer->written = written;
    buffer->shared = flow->info.kind == GPUBUF_MEMORY_HOST;
    return copy_add_to_buffer(flow, NULL,
                              copy); /* the caller's memory needs no context, and cannot fail */
}

gpubuf_status async_attach_buffer(void *self, gpubuf_storage *storage)
{
    struct flow *const flow = self;
    struct buffer *const buffer =
        calloc(1, sizeof *buffer + place_count(flow) * sizeof(struct copy *));
    if (!buffer) {
        return fail_malloc(flow);
    }
    buffer->lock = (word_lock)WORD_LOCK_INITIALIZER(RANK_BUFFER);
    buffer->storage = storage;
    buffer->shared = flow->info.kind != GPUBUF_MEMORY_MIRRORED;
    gpubuf_status status = GPUBUF_OK;
    if (storage->wrapped.data) {
        word_lock_take(&buffer->lock);
        status = start_from_wrapped(flow, buffer, &storage->wrapped);
        word_lock_drop(&buffer->lock);
    } else if (flow->info.kind == GPUBUF_MEMORY_MANAGED && flow->strategy->ops.prefetch) {
        buffer->migrated = calloc(place_count(flow), sizeof *buffer->migrated);
        status = buffer->migrated ? GPUBUF_OK : fail_malloc(flow);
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
    struct buffer *const buffer = buffer_of(self, storage);
    word_lock_take(&buffer->lock);
    const bool held = buffer->holds != NULL;
    buffer->abandoned = held;
    word_lock_drop(&buffer->lock);
    return !held;
}

void async_detach_buffer(void *self, gpubuf_storage *storage)
{
    struct buffer *const buffer = buffer_of(self, storage);
    word_lock_take(&buffer->lock); /* another thread may be spilling it */
    free_contents(self, buffer);
    word_lock_drop(&buffer->lock);
    free(buffer);
}

gpubuf_status async_replace_host(void *self, gpubuf_storage *storage, const gpubuf_wrapped *wrapped)
{
    struct flow *const flow = self;
    struct buffer *const buffer = buffer_of(flow, storage);
    word_lock_take(&buffer->lock);
    gpubuf_status status = publish_postponed(flow, buffer);
    if (status == GPUBUF_OK && (buffer->holds || buffer->fixes)) {
        status = flow->services->fail(
            GPUBUF_ERROR_BUSY, "cannot replace the host side of buffer \"%s\": it is %s",
            storage->label, buffer->holds ? "in an open action" : "fixed");
    }
    if (status == GPUBUF_OK) {
        status = start_from_wrapped(flow, buffer, wrapped);
    }
    word_lock_drop(&buffer->lock);
    return status;
}

void *async_peek_host(void *self, gpubuf_storage *storage)
{
    struct buffer *const buffer = buffer_of(self, storage);
    word_lock_take(&buffer->lock);
    const struct copy *const host = buffer->whole[place_index(GPUBUF_HOST)];
    void *const base = host ? host->base : NULL;
    word_lock_drop(&buffer->lock);
    return base;
}

static gpubuf_status wait_for(const struct flow *flow, struct buffer *buffer,
                              const gpubuf_region *region, bool reads_too)
{
    gpubuf_fence_set waits = {0};
    word_lock_take(&buffer->lock);
    fixes_mark_streams(flow, buffer, region, NULL);
    for (struct copy *copy = buffer->copies; copy; copy = copy->next) {
        hazards_gather(flow, copy, region, reads_too, NULL, &waits);
    }
    for (size_t writes = !reads_too; writes < COUNT_OF(buffer->work_on_freed_copies); writes++) {
        fences_add_all(flow, &waits, &buffer->work_on_freed_copies[writes]);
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
