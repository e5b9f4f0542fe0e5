/* Keeps each storage's buffer_record, through the operations that are not actions. */
#include "plugins/flow/check/buffers.h"

#include "plugins/flow/check/shadow.h"

#include <stdlib.h>

enum {
    MAX_LEAKS_NAMED = 20
};

static void mark_locked(buffer_record *buffer, const gpubuf_region *region)
{
    buffer->all_written |= !ranges_add(&buffer->written, region);
}

void buffer_mark_written(checker *check, buffer_record *buffer, const gpubuf_region *region)
{
    pthread_mutex_lock(&check->lock);
    mark_locked(buffer, region);
    pthread_mutex_unlock(&check->lock);
}

static void mark_all_written(checker *check, buffer_record *buffer)
{
    const gpubuf_region whole = region_between(0, buffer->storage->bytes);
    buffer_mark_written(check, buffer, &whole);
}

static bool take_first_offset(void *offset, const gpubuf_region *piece)
{
    *(size_t *)offset = piece->offset;
    return false;
}

bool buffer_find_unwritten(checker *check, const buffer_record *buffer, const gpubuf_region *region,
                           size_t *offset)
{
    pthread_mutex_lock(&check->lock);
    const bool found = !buffer->all_written &&
                       !ranges_walk(&buffer->written, region, false, take_first_offset, offset);
    pthread_mutex_unlock(&check->lock);
    return found;
}

unsigned buffer_raw_modes(checker *check, const buffer_record *buffer)
{
    unsigned modes = 0;
    pthread_mutex_lock(&check->lock);
    for (const fixed_address *fix = LIST_FIRST(&buffer->addresses); fix;
         fix = LIST_NEXT(fix, link)) {
        modes |= fix->mode;
    }
    pthread_mutex_unlock(&check->lock);
    return modes;
}

gpubuf_status buffer_attach(void *self, gpubuf_storage *storage)
{
    checker *check = self;
    buffer_record *buffer = calloc(1, sizeof *buffer);
    if (!buffer) {
        return check->services->fail(GPUBUF_ERROR_SYSTEM, "no host memory to check a buffer");
    }
    const gpubuf_status status = GPUBUF_FLOW_CALL(check->services->flow, attach_buffer, storage);
    if (status != GPUBUF_OK) {
        free(buffer);
        return status;
    }
    buffer->storage = storage;
    buffer->number = atomic_fetch_add(&check->buffers, 1) + 1;
    storage->state[check->services->layer] = buffer;
    if (storage->wrapped.data) {
        mark_all_written(check, buffer);
    }
    pthread_mutex_lock(&check->lock);
    TAILQ_INSERT_TAIL(&check->live_buffers, buffer, link);
    pthread_mutex_unlock(&check->lock);
    return GPUBUF_OK;
}

void buffer_detach(void *self, gpubuf_storage *storage)
{
    checker *check = self;
    buffer_record *buffer = record_of(check, storage);
    pthread_mutex_lock(&check->lock);
    TAILQ_REMOVE(&check->live_buffers, buffer, link);
    pthread_mutex_unlock(&check->lock);
    shadows_let_go(check, buffer);
    ranges_clear(&buffer->written);
    free(buffer);
    GPUBUF_FLOW_CALL(check->services->flow, detach_buffer, storage);
}

/* What a writable raw address covers may be written at any time, unseen. */
static void mark_raw_writes_locked(buffer_record *buffer)
{
    for (const fixed_address *fix = LIST_FIRST(&buffer->addresses); fix;
         fix = LIST_NEXT(fix, link)) {
        if (fix->mode & GPUBUF_WRITE) {
            mark_locked(buffer, &fix->region);
        }
    }
}

gpubuf_status buffer_discard(void *self, gpubuf_task *task)
{
    checker *check = self;
    const gpubuf_status status = GPUBUF_FLOW_CALL(check->services->flow, discard, task);
    pthread_mutex_lock(&check->lock);
    for (size_t i = 0; i < task->count && status == GPUBUF_OK; i++) {
        buffer_record *buffer = record_of(check, task->accesses[i].storage);
        buffer->all_written |= !ranges_remove(&buffer->written, &task->accesses[i].region);
        mark_raw_writes_locked(buffer);
    }
    pthread_mutex_unlock(&check->lock);
    return status;
}

gpubuf_status buffer_fix(void *self, gpubuf_task *task, gpubuf_mode mode, void **token)
{
    checker *check = self;
    gpubuf_access *access = &task->accesses[0];
    buffer_record *buffer = record_of(check, access->storage);
    fixed_address *fix = malloc(sizeof *fix);
    if (!fix) {
        return check->services->fail(GPUBUF_ERROR_SYSTEM, "no host memory to check an address");
    }
    *fix = (fixed_address){.place = task->lane->place, .mode = mode, .region = access->region};
    const gpubuf_status status =
        GPUBUF_FLOW_CALL(check->services->flow, fix, task, mode, &fix->token);
    if (status != GPUBUF_OK) {
        free(fix);
        return status;
    }
    pthread_mutex_lock(&check->lock);
    LIST_INSERT_HEAD(&buffer->addresses, fix, link);
    mark_raw_writes_locked(buffer);
    pthread_mutex_unlock(&check->lock);

    /* The address that must stay is the one that an open action has, and a graph may capture. */
    unsigned char *kept = mode == GPUBUF_FIX_ONLY ? shadow_keep(check, buffer, fix->place) : NULL;
    if (kept) {
        access->pointer = kept + check->margin + access->region.offset;
    }
    *token = fix;
    return GPUBUF_OK;
}

void buffer_unfix(void *self, gpubuf_storage *storage, void *token)
{
    checker *check = self;
    buffer_record *buffer = record_of(check, storage);
    fixed_address *fix = token;
    pthread_mutex_lock(&check->lock);
    LIST_REMOVE(fix, link);
    const bool was_last = LIST_EMPTY(&buffer->addresses);
    pthread_mutex_unlock(&check->lock);
    if (was_last) {
        shadows_let_go(check, buffer);
    }
    GPUBUF_FLOW_CALL(check->services->flow, unfix, storage, fix->token);
    free(fix);
}

void *buffer_peek_host(void *self, gpubuf_storage *storage)
{
    checker *check = self;
    void *host = GPUBUF_FLOW_CALL(check->services->flow, peek_host, storage);
    pthread_mutex_lock(&check->lock);
    record_of(check, storage)->host_is_known |= host != NULL;
    pthread_mutex_unlock(&check->lock);
    return host;
}

gpubuf_status buffer_replace_host(void *self, gpubuf_storage *storage,
                                  const gpubuf_wrapped *wrapped)
{
    checker *check = self;
    const gpubuf_status status =
        GPUBUF_FLOW_CALL(check->services->flow, replace_host, storage, wrapped);
    if (status == GPUBUF_OK) {
        shadows_let_go(check, record_of(check, storage));
        mark_all_written(check, record_of(check, storage));
    }
    return status;
}

void report_leaked_buffers(checker *check, finding *result)
{
    size_t count = 0;
    pthread_mutex_lock(&check->lock);
    for (const buffer_record *buffer = TAILQ_FIRST(&check->live_buffers); buffer;
         buffer = TAILQ_NEXT(buffer, link)) {
        if (++count <= MAX_LEAKS_NAMED) {
            report(check, result, "%s (%zu bytes) was leaked: it is still live at gpubuf_close()",
                   buffer_name(buffer).text, buffer->storage->bytes);
        }
    }
    pthread_mutex_unlock(&check->lock);
    if (count > MAX_LEAKS_NAMED) {
        report(check, result, "%zu more buffers were leaked", count - MAX_LEAKS_NAMED);
    }
}
