/* Keeps each storage's ledger, through the operations that are not actions. */
#include "plugins/flow/check/ledger.h"

#include "plugins/flow/check/shadow.h"

#include <stdlib.h>

enum {
    MAX_LEAKS_NAMED = 20
};

static void mark_locked(ledger *book, const gpubuf_region *region)
{
    book->lost_track |= !ranges_add(&book->written, region);
}

void ledger_mark_written(checker *check, ledger *book, const gpubuf_region *region)
{
    pthread_mutex_lock(&check->lock);
    mark_locked(book, region);
    pthread_mutex_unlock(&check->lock);
}

static void mark_all_written(checker *check, ledger *book)
{
    const gpubuf_region whole = region_between(0, book->storage->bytes);
    ledger_mark_written(check, book, &whole);
}

static bool take_first_offset(void *offset, const gpubuf_region *piece)
{
    *(size_t *)offset = piece->offset;
    return false;
}

bool ledger_find_unwritten(checker *check, const ledger *book, const gpubuf_region *region,
                           size_t *offset)
{
    pthread_mutex_lock(&check->lock);
    const bool found =
        !book->lost_track && !ranges_walk(&book->written, region, false, take_first_offset, offset);
    pthread_mutex_unlock(&check->lock);
    return found;
}

unsigned ledger_raw_modes(checker *check, const ledger *book)
{
    unsigned modes = 0;
    pthread_mutex_lock(&check->lock);
    for (const fixing *fix = LIST_FIRST(&book->fixings); fix; fix = LIST_NEXT(fix, link)) {
        modes |= fix->mode;
    }
    pthread_mutex_unlock(&check->lock);
    return modes;
}

gpubuf_status ledger_attach(void *self, gpubuf_storage *storage)
{
    checker *check = self;
    ledger *book = calloc(1, sizeof *book);
    if (!book) {
        return check->services->fail(GPUBUF_ERROR_SYSTEM, "no host memory to check a buffer");
    }
    const gpubuf_status status = GPUBUF_FLOW_CALL(check->services->flow, attach_buffer, storage);
    if (status != GPUBUF_OK) {
        free(book);
        return status;
    }
    book->storage = storage;
    book->number = atomic_fetch_add(&check->buffers, 1) + 1;
    storage->state[check->services->layer] = book;
    if (storage->wrapped.data) {
        mark_all_written(check, book);
    }
    pthread_mutex_lock(&check->lock);
    TAILQ_INSERT_TAIL(&check->ledgers, book, link);
    pthread_mutex_unlock(&check->lock);
    return GPUBUF_OK;
}

void ledger_detach(void *self, gpubuf_storage *storage)
{
    checker *check = self;
    ledger *book = ledger_of(check, storage);
    pthread_mutex_lock(&check->lock);
    TAILQ_REMOVE(&check->ledgers, book, link);
    pthread_mutex_unlock(&check->lock);
    shadows_let_go(check, book);
    ranges_clear(&book->written);
    free(book);
    GPUBUF_FLOW_CALL(check->services->flow, detach_buffer, storage);
}

/* What a writable raw address covers may be written at any time, unseen. */
static void mark_raw_writes_locked(ledger *book)
{
    for (const fixing *fix = LIST_FIRST(&book->fixings); fix; fix = LIST_NEXT(fix, link)) {
        if (fix->mode & GPUBUF_WRITE) {
            mark_locked(book, &fix->region);
        }
    }
}

gpubuf_status ledger_discard(void *self, gpubuf_task *task)
{
    checker *check = self;
    const gpubuf_status status = GPUBUF_FLOW_CALL(check->services->flow, discard, task);
    pthread_mutex_lock(&check->lock);
    for (size_t i = 0; i < task->count && status == GPUBUF_OK; i++) {
        ledger *book = ledger_of(check, task->accesses[i].storage);
        book->lost_track |= !ranges_remove(&book->written, &task->accesses[i].region);
        mark_raw_writes_locked(book);
    }
    pthread_mutex_unlock(&check->lock);
    return status;
}

gpubuf_status ledger_fix(void *self, gpubuf_task *task, gpubuf_mode mode, void **token)
{
    checker *check = self;
    gpubuf_access *access = &task->accesses[0];
    ledger *book = ledger_of(check, access->storage);
    fixing *fix = malloc(sizeof *fix);
    if (!fix) {
        return check->services->fail(GPUBUF_ERROR_SYSTEM, "no host memory to check an address");
    }
    *fix = (fixing){.place = task->lane->place, .mode = mode, .region = access->region};
    const gpubuf_status status =
        GPUBUF_FLOW_CALL(check->services->flow, fix, task, mode, &fix->token);
    if (status != GPUBUF_OK) {
        free(fix);
        return status;
    }
    pthread_mutex_lock(&check->lock);
    LIST_INSERT_HEAD(&book->fixings, fix, link);
    mark_raw_writes_locked(book);
    pthread_mutex_unlock(&check->lock);

    /* The address that must stay is the one that an open action has, and a graph may capture. */
    unsigned char *kept = mode == GPUBUF_FIX_ONLY ? shadow_keep(check, book, fix->place) : NULL;
    if (kept) {
        access->pointer = kept + check->margin + access->region.offset;
    }
    *token = fix;
    return GPUBUF_OK;
}

void ledger_unfix(void *self, gpubuf_storage *storage, void *token)
{
    checker *check = self;
    ledger *book = ledger_of(check, storage);
    fixing *fix = token;
    pthread_mutex_lock(&check->lock);
    LIST_REMOVE(fix, link);
    const bool was_last = LIST_EMPTY(&book->fixings);
    pthread_mutex_unlock(&check->lock);
    if (was_last) {
        shadows_let_go(check, book);
    }
    GPUBUF_FLOW_CALL(check->services->flow, unfix, storage, fix->token);
    free(fix);
}

void *ledger_peek_host(void *self, gpubuf_storage *storage)
{
    checker *check = self;
    void *host = GPUBUF_FLOW_CALL(check->services->flow, peek_host, storage);
    pthread_mutex_lock(&check->lock);
    ledger_of(check, storage)->host_is_known |= host != NULL;
    pthread_mutex_unlock(&check->lock);
    return host;
}

gpubuf_status ledger_replace_host(void *self, gpubuf_storage *storage,
                                  const gpubuf_wrapped *wrapped)
{
    checker *check = self;
    const gpubuf_status status =
        GPUBUF_FLOW_CALL(check->services->flow, replace_host, storage, wrapped);
    if (status == GPUBUF_OK) {
        shadows_let_go(check, ledger_of(check, storage));
        mark_all_written(check, ledger_of(check, storage));
    }
    return status;
}

void report_leaked_buffers(checker *check, verdict *result)
{
    size_t count = 0;
    pthread_mutex_lock(&check->lock);
    for (const ledger *book = TAILQ_FIRST(&check->ledgers); book; book = TAILQ_NEXT(book, link)) {
        if (++count <= MAX_LEAKS_NAMED) {
            report(check, result, "%s (%zu bytes) was leaked: it is still live at gpubuf_close()",
                   buffer_name(book).text, book->storage->bytes);
        }
    }
    pthread_mutex_unlock(&check->lock);
    if (count > MAX_LEAKS_NAMED) {
        report(check, result, "%zu more buffers were leaked", count - MAX_LEAKS_NAMED);
    }
}
