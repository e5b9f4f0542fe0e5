/* Keeps unsaved bytes, and writes them to their buffer in an action of the checker's own. */
#include "plugins/flow/check/unsaved.h"

#include "common/try.h"

#include <stdlib.h>
#include <string.h>

typedef struct unsaved {
    TAILQ_ENTRY(unsaved) link;
    uint64_t number;          /* no other ever has it */
    gpubuf_region region;     /* in the buffer */
    shadow *shadow;           /* has a write to save; NULL if poison has to be undone */
    gpubuf_fence written;     /* the work that wrote the shadow */
    unsigned char contents[]; /* from before the poison; the region is one row */
} unsaved;

/* `region` is in the images. */
static unsaved *make(const watch *watched, const gpubuf_region *region, size_t content_bytes)
{
    const gpubuf_services *services = watched->check->services;
    unsaved *const made = calloc(1, sizeof *made + content_bytes);
    if (!made) {
        services->log(services, GPUBUF_LOG_ERROR,
                      "part of %s is lost: both the driver and malloc failed while it was checked",
                      buffer_name(watched->buffer).text);
        return NULL;
    }
    made->region = *region;
    made->region.offset -= watched->check->margin;
    return made;
}

static void keep(checker *check, buffer_record *buffer, unsaved *kept)
{
    mutex_take(&check->lock);
    kept->number = ++check->unsaved_made;
    TAILQ_INSERT_TAIL(&buffer->unsaved, kept, link);
    atomic_fetch_add(&check->unsaved_count, 1);
    mutex_drop(&check->lock);
}

void unsaved_keep_write(const checked_operand *operand)
{
    const watch *watched = operand->declaration->watch;
    assert(watched->shadow && watched->shadow->on_device);
    unsaved *const kept = make(watched, &operand->region, 0);
    if (kept) {
        kept->shadow = watched->shadow;
        kept->written = watched->check->services->timeline_advance(watched->lane->timeline);
        shadow_retain(watched->check, kept->shadow);
        keep(watched->check, watched->buffer, kept);
    }
}

static void keep_run(void *user, size_t offset, size_t bytes)
{
    const watch *watched = user;
    const gpubuf_region run = region_between(offset, offset + bytes);
    unsaved *const kept = make(watched, &run, bytes);
    if (kept) {
        memcpy(kept->contents, watched->expected + offset, bytes);
        keep(watched->check, watched->buffer, kept);
    }
}

/* Bytes that another open action has declared are left to that one. */
void unsaved_keep_contents(const checked_operand *operand)
{
    watch *const watched = operand->declaration->watch;
    assert(operand->is_poisoned && !watched->shadow);
    declaration_visit_restorable(operand->declaration, &operand->region, DECLARED, keep_run,
                                 watched);
}

/* Copies the head of the oldest, if there is one. Another thread may save and free the original. */
static bool peek_oldest(checker *check, const buffer_record *buffer, unsaved *out)
{
    mutex_take(&check->lock);
    const unsaved *oldest = TAILQ_FIRST(&buffer->unsaved);
    if (oldest) {
        *out = *oldest;
    }
    mutex_drop(&check->lock);
    return oldest != NULL;
}

bool unsaved_concerns(checker *check, const gpubuf_task *task)
{
    unsaved oldest;
    for (size_t i = 0; i < task->count && atomic_load(&check->unsaved_count); i++) {
        if (peek_oldest(check, record_of(check, task->accesses[i].storage), &oldest)) {
            return true;
        }
    }
    return false;
}

/* Copies between rows on some side, `pitch` apart, and the same rows packed on the host. */
static gpubuf_status copy_rows(copy_batch batch, const gpubuf_region *region, unsigned char *side,
                               size_t pitch, unsigned char *packed)
{
    for (size_t row = 0; row < region->rows; row++) {
        unsigned char *const there = side + row * pitch;
        unsigned char *const here = packed + row * region->bytes;
        batch_add(&batch, batch.uploads ? there : here, batch.uploads ? here : there,
                  region->bytes);
    }
    return batch_finish(&batch);
}

/* The context that wrote the shadow may be gone, or in another thread's use. */
static gpubuf_status download_shadow(const checker *check, const unsaved *kept,
                                     unsigned char *packed)
{
    const gpubuf_services *services = check->services;
    copy_batch down = {.services = services};
    TRY(services->timeline_create(services, kept->shadow->place, &down.timeline));
    gpubuf_status status = services->timeline_wait(down.timeline, kept->written);
    if (status == GPUBUF_OK) {
        status = shadow_follow_failed_download(check, kept->shadow, down.timeline);
    }
    if (status == GPUBUF_OK) {
        status = copy_rows(down, &kept->region,
                           kept->shadow->memory + check->margin + kept->region.offset,
                           kept->region.stride, packed);
        shadow_note_download(check, kept->shadow, down.timeline, status);
    }
    services->timeline_retire(down.timeline);
    return status;
}

/* Sets `*has_written` once it has begun to change the buffer. */
static gpubuf_status write_to(const checker *check, unsaved *kept, const gpubuf_task *task,
                              bool *has_written)
{
    const gpubuf_access *access = &task->accesses[0];
    const copy_batch up = {
        .services = check->services, .timeline = task->lane->timeline, .uploads = true};
    if (!kept->shadow) {
        *has_written = true;
        return copy_rows(up, &kept->region, access->pointer, access->pitch, kept->contents);
    }
    unsigned char *const packed = malloc(region_size(&kept->region));
    if (!packed) {
        return fail_malloc_for(check, record_of(check, access->storage));
    }
    gpubuf_status status = download_shadow(check, kept, packed);
    if (status == GPUBUF_OK) {
        *has_written = true;
        status = copy_rows(up, &kept->region, access->pointer, access->pitch, packed);
    }
    free(packed);
    return status;
}

static void forget(checker *check, buffer_record *buffer, unsaved *kept)
{
    mutex_take(&check->lock);
    TAILQ_REMOVE(&buffer->unsaved, kept, link);
    assert(TAILQ_FIRST(&buffer->unsaved) != kept);
    atomic_fetch_sub(&check->unsaved_count, 1);
    mutex_drop(&check->lock);
    if (kept->shadow) {
        shadow_unretain(check, kept->shadow);
    }
    free(kept);
}

/* The oldest, if it still has that number. Only a thread that holds its region may then use it. */
static unsaved *oldest_if_numbered(checker *check, const buffer_record *buffer, uint64_t number)
{
    mutex_take(&check->lock);
    unsaved *oldest = TAILQ_FIRST(&buffer->unsaved);
    oldest = oldest && oldest->number == number ? oldest : NULL;
    mutex_drop(&check->lock);
    return oldest;
}

static gpubuf_status save_one(checker *check, const gpubuf_task *waiting, buffer_record *buffer,
                              const unsaved *peeked)
{
    const gpubuf_flow_stack *upstream = check->services->flow;
    gpubuf_access access = {
        .storage = buffer->storage, .region = peeked->region, .mode = GPUBUF_WRITE};
    /* This plugin is built with the core, so unlike others it knows all of a task. */
    gpubuf_task task = {.lane = waiting->lane,
                        .accesses = &access,
                        .count = 1,
                        .flags = waiting->flags & GPUBUF_ACTION_TRY};
    TRY(GPUBUF_FLOW_CALL(upstream, prepare_action, &task));
    unsaved *const kept = oldest_if_numbered(check, buffer, peeked->number);
    bool has_written = false;
    const gpubuf_status status = kept ? write_to(check, kept, &task, &has_written) : GPUBUF_OK;
    if (!has_written) {
        return first_failure(status, GPUBUF_FLOW_CALL(upstream, cancel_action, &task));
    }
    if (status == GPUBUF_OK) {
        forget(check, buffer, kept);
    }
    /* Even after a failure, since part of the upload may be pending. The next save replaces it. */
    return first_failure(status, GPUBUF_FLOW_CALL(upstream, register_action, &task));
}

gpubuf_status unsaved_save(checker *check, const gpubuf_task *task)
{
    for (size_t i = 0; i < task->count && atomic_load(&check->unsaved_count); i++) {
        buffer_record *const buffer = record_of(check, task->accesses[i].storage);
        unsaved oldest;
        while (peek_oldest(check, buffer, &oldest)) {
            TRY(save_one(check, task, buffer, &oldest));
        }
    }
    return GPUBUF_OK;
}

void unsaved_drop(checker *check, buffer_record *buffer)
{
    unsaved *next = NULL;
    for (unsaved *kept = TAILQ_FIRST(&buffer->unsaved); kept; kept = next) {
        next = TAILQ_NEXT(kept, link);
        forget(check, buffer, kept);
    }
}
