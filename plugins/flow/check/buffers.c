/* Keeps each buffer's record, through the operations that are not actions. */
#include "plugins/flow/check/buffers.h"

#include "common/try.h"
#include "plugins/flow/check/gpu_rules.h"
#include "plugins/flow/check/shadow.h"
#include "plugins/flow/check/unsaved.h"
#include "plugins/flow/check/watch.h"
#include "plugins/flow/check/wrapped.h"

#include <stdlib.h>

enum {
    MAX_LEAKS_NAMED = 20 /* a leak in a loop must not flood the log */
};

static void set_written(const checker *check, buffer_record *buffer, const gpubuf_region *region)
{
    assert_locked(&check->lock);
    (void)check;
    buffer->all_written |= !ranges_add(&buffer->written, region);
}

void buffer_mark_written(checker *check, buffer_record *buffer, const gpubuf_region *region)
{
    mutex_take(&check->lock);
    set_written(check, buffer, region);
    buffer->written_at = ++check->writes_noted;
    mutex_drop(&check->lock);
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
    mutex_take(&check->lock);
    const bool found = !buffer->all_written &&
                       !ranges_walk(&buffer->written, region, false, take_first_offset, offset);
    mutex_drop(&check->lock);
    return found;
}

unsigned buffer_raw_modes(checker *check, const buffer_record *buffer)
{
    mutex_take(&check->lock);
    const unsigned modes = (buffer->raw_addresses ? GPUBUF_READ : 0U) |
                           (buffer->writable_addresses ? GPUBUF_WRITE : 0U);
    mutex_drop(&check->lock);
    return modes;
}

gpubuf_status buffer_attach(void *self, gpubuf_storage *storage)
{
    checker *check = self;
    buffer_record *buffer =
        calloc(1, sizeof *buffer + (check->device_count + 1) * sizeof buffer->addresses_at[0]);
    if (!buffer) {
        return check->services->fail(GPUBUF_ERROR_SYSTEM, "no host memory to check a buffer");
    }
    buffer->storage = storage;
    TAILQ_INIT(&buffer->unsaved);
    buffer->number = atomic_fetch_add(&check->buffers_made, 1) + 1;
    gpubuf_status status = storage->wrapped.data
                               ? wrapped_note(check, buffer, &storage->wrapped, &buffer->wrapped)
                               : GPUBUF_OK;
    if (status == GPUBUF_OK) {
        status = GPUBUF_FLOW_CALL(check->services->flow, attach_buffer, storage);
    }
    if (status != GPUBUF_OK) {
        wrapped_forget(check, buffer->wrapped);
        free(buffer);
        return status;
    }
    storage->state[check->services->layer] = buffer;
    if (storage->wrapped.data) {
        mark_all_written(check, buffer);
    }
    mutex_take(&check->lock);
    TAILQ_INSERT_TAIL(&check->live_buffers, buffer, link);
    mutex_drop(&check->lock);
    return GPUBUF_OK;
}

void buffer_detach(void *self, gpubuf_storage *storage)
{
    checker *check = self;
    buffer_record *buffer = record_of(check, storage);
    mutex_take(&check->lock);
    TAILQ_REMOVE(&check->live_buffers, buffer, link);
    mutex_drop(&check->lock);
    unsaved_drop(check, buffer);
    shadows_stop_keeping(check, buffer);
    assert(LIST_EMPTY(&buffer->shadows));
    wrapped_forget(check, buffer->wrapped);
    ranges_clear(&buffer->written);
    free(buffer);
    GPUBUF_FLOW_CALL(check->services->flow, detach_buffer, storage);
}

/* What a writable raw address covers may be written at any time, unseen. */
static void set_raw_writes(const checker *check, buffer_record *buffer)
{
    for (const fixed_address *fix = LIST_FIRST(&buffer->addresses); fix;
         fix = LIST_NEXT(fix, link)) {
        if (fix->mode & GPUBUF_WRITE) {
            set_written(check, buffer, &fix->region);
        }
    }
}

gpubuf_status buffer_discard(void *self, gpubuf_task *task)
{
    checker *check = self;
    mutex_take(&check->lock);
    const uint64_t began_at = check->writes_noted;
    mutex_drop(&check->lock);
    const gpubuf_status status = GPUBUF_FLOW_CALL(check->services->flow, discard, task);
    mutex_take(&check->lock);
    for (size_t i = 0; i < task->count && status == GPUBUF_OK; i++) {
        buffer_record *buffer = record_of(check, task->accesses[i].storage);
        /* Another thread's write may have come after it. A missed finding is the lesser harm. */
        if (buffer->written_at <= began_at) {
            buffer->all_written |= !ranges_remove(&buffer->written, &task->accesses[i].region);
            set_raw_writes(check, buffer);
        }
    }
    mutex_drop(&check->lock);
    return status;
}

static void count(size_t *counter, bool is_added)
{
    *counter = is_added ? *counter + 1 : *counter - 1;
}

static void count_address(buffer_record *buffer, const fixed_address *fix, bool is_added)
{
    count(&buffer->addresses_at[fix->place - GPUBUF_HOST], is_added);
    if (fix->mode != GPUBUF_FIX_ONLY) {
        count(&buffer->raw_addresses, is_added);
    }
    if (fix->mode & GPUBUF_WRITE) {
        count(&buffer->writable_addresses, is_added);
    }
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
    gpubuf_status status = gpu_rules_check_fix(check, buffer, fix);
    if (status == GPUBUF_OK) {
        status = GPUBUF_FLOW_CALL(check->services->flow, fix, task, mode, &fix->token);
    }
    if (status != GPUBUF_OK) {
        free(fix);
        return status;
    }
    mutex_take(&check->lock);
    LIST_INSERT_HEAD(&buffer->addresses, fix, link);
    count_address(buffer, fix, true);
    if (mode & GPUBUF_WRITE) {
        set_written(check, buffer, &fix->region);
    }
    mutex_drop(&check->lock);

    /* The address that must stay is the one that an open action has, and a graph may capture. */
    const watch *const watched = watch_find(check, task->lane, access->storage);
    shadow *const own = watched ? watched->shadow : NULL;
    unsigned char *kept =
        mode == GPUBUF_FIX_ONLY ? shadow_keep(check, buffer, fix->place, own) : NULL;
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
    mutex_take(&check->lock);
    LIST_REMOVE(fix, link);
    count_address(buffer, fix, false);
    if (fix->mode & GPUBUF_WRITE) {
        buffer->written_at = ++check->writes_noted;
    }
    mutex_drop(&check->lock);
    shadows_stop_keeping(check, buffer);
    GPUBUF_FLOW_CALL(check->services->flow, unfix, storage, fix->token);
    free(fix);
}

void *buffer_peek_host(void *self, gpubuf_storage *storage)
{
    checker *check = self;
    void *host = GPUBUF_FLOW_CALL(check->services->flow, peek_host, storage);
    mutex_take(&check->lock);
    record_of(check, storage)->host_is_known |= host != NULL;
    mutex_drop(&check->lock);
    return host;
}

gpubuf_status buffer_replace_host(void *self, gpubuf_storage *storage,
                                  const gpubuf_wrapped *wrapped)
{
    checker *check = self;
    buffer_record *const buffer = record_of(check, storage);
    struct wrapped_range *replacement = NULL;
    TRY(wrapped_note(check, buffer, wrapped, &replacement));
    const gpubuf_status status =
        GPUBUF_FLOW_CALL(check->services->flow, replace_host, storage, wrapped);
    wrapped_forget(check, status == GPUBUF_OK ? buffer->wrapped : replacement);
    if (status == GPUBUF_OK) {
        buffer->wrapped = replacement;
        unsaved_drop(check, buffer);
        shadows_stop_keeping(check, buffer);
        mark_all_written(check, buffer);
    }
    return status;
}

gpubuf_status buffer_resize(void *self, gpubuf_task *task, size_t bytes)
{
    checker *check = self;
    const gpubuf_flow_stack *upstream = check->services->flow;
    const gpubuf_storage *storage = task->accesses[0].storage;
    const size_t old_bytes = storage->bytes;
    /* The first call only waits for other threads' actions, which may leave bytes unsaved. */
    TRY(GPUBUF_FLOW_CALL(upstream, resize, task, old_bytes));
    TRY(unsaved_save(check, task));
    TRY(GPUBUF_FLOW_CALL(upstream, resize, task, bytes));
    if (bytes != old_bytes) {
        shadows_stop_keeping(check, record_of(check, storage));
    }
    if (bytes < old_bytes) {
        buffer_record *buffer = record_of(check, storage);
        const gpubuf_region tail = region_between(bytes, old_bytes);
        mutex_take(&check->lock);
        buffer->all_written |= !ranges_remove(&buffer->written, &tail);
        mutex_drop(&check->lock);
    }
    return GPUBUF_OK;
}

void report_leaked_buffers(checker *check, finding *first)
{
    size_t leaks = 0;
    mutex_take(&check->lock);
    for (const buffer_record *buffer = TAILQ_FIRST(&check->live_buffers); buffer;
         buffer = TAILQ_NEXT(buffer, link)) {
        if (++leaks <= MAX_LEAKS_NAMED) {
            report(check, first, "%s (%zu bytes) was leaked: it is still live at gpubuf_close()",
                   buffer_name(buffer).text, buffer->storage->bytes);
        }
    }
    mutex_drop(&check->lock);
    if (leaks > MAX_LEAKS_NAMED) {
        report(check, first, "%zu more buffers were leaked", leaks - MAX_LEAKS_NAMED);
    }
}
