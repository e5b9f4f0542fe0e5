/* Takes one action from prepare to its end: a claim for each access, and the checks in order. */
#include "plugins/flow/check/audit.h"

#include "plugins/flow/check/judge.h"
#include "plugins/flow/check/ledger.h"

#include <stdlib.h>

typedef struct audit {
    TAILQ_ENTRY(audit) link;
    name action;
    const gpubuf_task *task;
    size_t count; /* of claims: none for a task that the GPU must not be asked about */
    claim claims[];
} audit;

/* The checker's copies are complete before a call returns, so nothing else need order them. */
static gpubuf_status wait_for_lane(const checker *check, const gpubuf_lane *lane)
{
    return check->services->fence_wait(check->services->timeline_advance(lane->timeline));
}

static gpubuf_status first_failure(gpubuf_status earlier, gpubuf_status later)
{
    return earlier != GPUBUF_OK ? earlier : later;
}

static void report_unwritten_reads(checker *check, const audit *record, verdict *result)
{
    for (size_t i = 0; i < record->task->count && check->checks_unwritten_reads; i++) {
        const gpubuf_access *access = &record->task->accesses[i];
        ledger *book = ledger_of(check, access->storage);
        size_t offset = 0;
        if ((access->mode & GPUBUF_READ) &&
            ledger_find_unwritten(check, book, &access->region, &offset)) {
            report(check, result,
                   "%s reads element %zu of %s, which was never written or has been discarded; "
                   "fill it first, or declare GPUBUF_WRITE",
                   record->action.text, offset / access->storage->element_size,
                   buffer_name(book).text);
        }
    }
}

/* GPUBUF_WRITE accesses come last, so that bytes which another operand reads are not poisoned. */
static gpubuf_status open_claims(checker *check, gpubuf_task *task, audit *record)
{
    gpubuf_status status = GPUBUF_OK;
    for (int overwriting = 0; overwriting <= 1; overwriting++) {
        for (size_t i = 0; i < task->count && status == GPUBUF_OK; i++) {
            if ((task->accesses[i].mode == GPUBUF_WRITE) == overwriting) {
                claim *entry = &record->claims[record->count];
                status = claim_open(check, task->lane, &task->accesses[i], entry);
                record->count += entry->watch ? 1 : 0;
            }
        }
    }
    return status == GPUBUF_OK && record->count > 0 ? wait_for_lane(check, task->lane) : status;
}

static void mark_cancelled(audit *record)
{
    for (size_t i = 0; i < record->count; i++) {
        record->claims[i].cancelled = true;
    }
}

static gpubuf_status settle_claims(checker *check, const audit *record)
{
    gpubuf_status status = GPUBUF_OK;
    for (size_t i = 0; i < record->count; i++) {
        const claim *entry = &record->claims[i];
        if (entry->cancelled) {
            status = first_failure(status, claim_restore(entry));
        } else if (entry->mode != GPUBUF_READ) {
            status = first_failure(status, claim_publish(entry));
        }
    }
    return record->count > 0 ? first_failure(status, wait_for_lane(check, record->task->lane))
                             : status;
}

static void close_claims(audit *record)
{
    for (size_t i = 0; i < record->count; i++) {
        claim_close(&record->claims[i], &record->action);
    }
}

/* A captured task is nested in one that is watched; the graph keeps the pointers that it gets. */
static void join_outer_action(checker *check, gpubuf_task *task)
{
    for (size_t i = 0; i < task->count; i++) {
        const watch *post = watch_find(check, task->lane, task->accesses[i].storage);
        if (post) {
            watch_redirect(post, &task->accesses[i]);
            shadow_keep(check, post->book, task->lane->place);
        }
    }
}

static gpubuf_status begin(checker *check, gpubuf_task *task, audit *record)
{
    if (task->flags & GPUBUF_TASK_FIXES) {
        return GPUBUF_OK;
    }
    if (task->flags & GPUBUF_TASK_CAPTURED) {
        join_outer_action(check, task);
        return GPUBUF_OK;
    }
    verdict result = {0};
    report_unwritten_reads(check, record, &result);
    const gpubuf_status status = verdict_status(check, &result);
    return status == GPUBUF_OK ? open_claims(check, task, record) : status;
}

/* Undoes a prepare that the upstream flow had granted, and keeps the error that stopped it. */
static gpubuf_status abandon(checker *check, gpubuf_task *task, audit *record, gpubuf_status status)
{
    verdict cause;
    (void)snprintf(cause.text, sizeof cause.text, "%s", check->services->last_error());
    mark_cancelled(record);
    settle_claims(check, record);
    close_claims(record);
    free(record);
    GPUBUF_FLOW_CALL(check->services->flow, cancel_action, task);
    return check->services->fail(status, "%s", cause.text);
}

gpubuf_status audit_prepare(void *self, gpubuf_task *task)
{
    checker *check = self;
    verdict result = {0};
    report_stale_pointers(check, &result, false);
    if (result.text[0]) {
        return verdict_status(check, &result);
    }
    audit *record = calloc(1, sizeof *record + task->count * sizeof(claim));
    if (!record) {
        return check->services->fail(GPUBUF_ERROR_SYSTEM, "no host memory to check an action");
    }
    record->task = task;
    record->action = name_of("action", task->label, atomic_fetch_add(&check->actions, 1) + 1);
    gpubuf_status status = GPUBUF_FLOW_CALL(check->services->flow, prepare_action, task);
    if (status != GPUBUF_OK) {
        free(record);
        return status;
    }
    status = begin(check, task, record);
    if (status != GPUBUF_OK) {
        return abandon(check, task, record, status);
    }
    task->state[check->services->layer] = record;
    pthread_mutex_lock(&check->lock);
    TAILQ_INSERT_TAIL(&check->audits, record, link);
    pthread_mutex_unlock(&check->lock);
    return GPUBUF_OK;
}

static gpubuf_status examine_claims(const audit *record, verdict *result)
{
    gpubuf_status status = GPUBUF_OK;
    for (size_t i = 0; i < record->count && status == GPUBUF_OK; i++) {
        status = claim_fetch(&record->claims[i]);
    }
    for (size_t i = 0; i < record->count && status == GPUBUF_OK; i++) {
        const claim *entry = &record->claims[i];
        judge_changes(entry, &record->action, result);
        if (entry->mode == GPUBUF_WRITE && !entry->cancelled) {
            judge_overwrite(entry, &record->action, result);
        }
    }
    return status;
}

static void note_writes(checker *check, const gpubuf_task *task)
{
    for (size_t i = 0; i < task->count && !(task->flags & GPUBUF_TASK_CAPTURED); i++) {
        const gpubuf_access *access = &task->accesses[i];
        if (access->mode & GPUBUF_WRITE) {
            ledger_mark_written(check, ledger_of(check, access->storage), &access->region);
        }
    }
}

/* All is done before the upstream flow lets go, since the storage may end at that moment. */
static gpubuf_status end(checker *check, gpubuf_task *task, bool publishes)
{
    const gpubuf_services *services = check->services;
    audit *record = task->state[services->layer];
    pthread_mutex_lock(&check->lock);
    TAILQ_REMOVE(&check->audits, record, link);
    pthread_mutex_unlock(&check->lock);

    verdict result = {0};
    if (!publishes) {
        mark_cancelled(record);
    }
    gpubuf_status status = examine_claims(record, &result);
    if (status != GPUBUF_OK) {
        return abandon(
            check, task, record,
            services->fail(status, "in %s: %s", record->action.text, services->last_error()));
    }
    status = settle_claims(check, record);
    close_claims(record);
    free(record);
    if (publishes) {
        note_writes(check, task);
    }
    status =
        first_failure(status, publishes ? GPUBUF_FLOW_CALL(services->flow, register_action, task)
                                        : GPUBUF_FLOW_CALL(services->flow, cancel_action, task));
    return status == GPUBUF_OK ? verdict_status(check, &result) : status;
}

gpubuf_status audit_register(void *self, gpubuf_task *task)
{
    return end(self, task, true);
}

gpubuf_status audit_cancel(void *self, gpubuf_task *task)
{
    return end(self, task, false);
}

void report_open_actions(checker *check, verdict *result)
{
    pthread_mutex_lock(&check->lock);
    for (const audit *open = TAILQ_FIRST(&check->audits); open; open = TAILQ_NEXT(open, link)) {
        const gpubuf_task *task = open->task;
        const name buffer = task->count ? buffer_name(ledger_of(check, task->accesses[0].storage))
                                        : (name){"no buffer"};
        report(check, result, "%s, which holds %s%s, was never registered or cancelled",
               open->action.text, buffer.text, task->count > 1 ? " and more" : "");
    }
    pthread_mutex_unlock(&check->lock);
}
