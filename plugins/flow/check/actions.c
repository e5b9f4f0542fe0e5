/* Takes one action from prepare to its end: a claim for each access, and the checks in order. */
#include "plugins/flow/check/actions.h"

#include "plugins/flow/check/buffers.h"
#include "plugins/flow/check/compare.h"

#include <stdlib.h>

typedef struct action_record {
    TAILQ_ENTRY(action_record) link;
    name action;
    const gpubuf_task *task;
    size_t count; /* of claims: none for a task that the GPU must not be asked about */
    claim claims[];
} action_record;

/* The checker's copies are complete before a call returns, so nothing else need order them. */
static gpubuf_status wait_for_lane(const checker *check, const gpubuf_lane *lane)
{
    return check->services->fence_wait(check->services->timeline_advance(lane->timeline));
}

static gpubuf_status first_failure(gpubuf_status earlier, gpubuf_status later)
{
    return earlier != GPUBUF_OK ? earlier : later;
}

static void report_unwritten_reads(checker *check, const action_record *record, finding *result)
{
    for (size_t i = 0; i < record->task->count && check->checks_unwritten_reads; i++) {
        const gpubuf_access *access = &record->task->accesses[i];
        buffer_record *buffer = record_of(check, access->storage);
        size_t offset = 0;
        if ((access->mode & GPUBUF_READ) &&
            buffer_find_unwritten(check, buffer, &access->region, &offset)) {
            report(check, result,
                   "%s reads element %zu of %s, which was never written or has been discarded; "
                   "fill it first, or declare GPUBUF_WRITE",
                   record->action.text, offset / access->storage->element_size,
                   buffer_name(buffer).text);
        }
    }
}

/* GPUBUF_WRITE accesses come last, so that bytes which another operand reads are not poisoned. */
static gpubuf_status open_claims(checker *check, gpubuf_task *task, action_record *record)
{
    gpubuf_status status = GPUBUF_OK;
    for (int overwriting = 0; overwriting <= 1; overwriting++) {
        for (size_t i = 0; i < task->count && status == GPUBUF_OK; i++) {
            if ((task->accesses[i].mode == GPUBUF_WRITE) == overwriting) {
                claim *operand = &record->claims[record->count];
                status = claim_open(check, task->lane, &task->accesses[i], operand);
                record->count += operand->watch ? 1 : 0;
            }
        }
    }
    return status == GPUBUF_OK && record->count > 0 ? wait_for_lane(check, task->lane) : status;
}

static void mark_cancelled(action_record *record)
{
    for (size_t i = 0; i < record->count; i++) {
        record->claims[i].cancelled = true;
    }
}

static gpubuf_status settle_claims(checker *check, const action_record *record)
{
    gpubuf_status status = GPUBUF_OK;
    for (size_t i = 0; i < record->count; i++) {
        const claim *operand = &record->claims[i];
        if (operand->cancelled) {
            status = first_failure(status, claim_restore(operand));
        } else if (operand->mode != GPUBUF_READ) {
            status = first_failure(status, claim_publish(operand));
        }
    }
    return record->count > 0 ? first_failure(status, wait_for_lane(check, record->task->lane))
                             : status;
}

static void close_claims(action_record *record)
{
    for (size_t i = 0; i < record->count; i++) {
        claim_close(&record->claims[i], &record->action);
    }
}

/* A captured task is nested in one that is watched; the graph keeps the pointers that it gets. */
static void join_outer_action(checker *check, gpubuf_task *task)
{
    for (size_t i = 0; i < task->count; i++) {
        const watch *watched = watch_find(check, task->lane, task->accesses[i].storage);
        if (watched) {
            watch_redirect(watched, &task->accesses[i]);
            shadow_keep(check, watched->buffer, task->lane->place);
        }
    }
}

static gpubuf_status begin(checker *check, gpubuf_task *task, action_record *record)
{
    if (task->flags & GPUBUF_TASK_FIXES) {
        return GPUBUF_OK;
    }
    if (task->flags & GPUBUF_TASK_CAPTURED) {
        join_outer_action(check, task);
        return GPUBUF_OK;
    }
    finding result = {0};
    report_unwritten_reads(check, record, &result);
    const gpubuf_status status = finding_status(check, &result);
    return status == GPUBUF_OK ? open_claims(check, task, record) : status;
}

/* Undoes a prepare that the upstream flow had granted, and keeps the error that stopped it. */
static gpubuf_status abandon(checker *check, gpubuf_task *task, action_record *record,
                             gpubuf_status status)
{
    finding cause;
    (void)snprintf(cause.text, sizeof cause.text, "%s", check->services->last_error());
    mark_cancelled(record);
    settle_claims(check, record);
    close_claims(record);
    free(record);
    GPUBUF_FLOW_CALL(check->services->flow, cancel_action, task);
    return check->services->fail(status, "%s", cause.text);
}

gpubuf_status action_prepare(void *self, gpubuf_task *task)
{
    checker *check = self;
    finding result = {0};
    report_stale_pointers(check, &result, false);
    if (result.text[0]) {
        return finding_status(check, &result);
    }
    action_record *record = calloc(1, sizeof *record + task->count * sizeof(claim));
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
    TAILQ_INSERT_TAIL(&check->open_actions, record, link);
    pthread_mutex_unlock(&check->lock);
    return GPUBUF_OK;
}

static gpubuf_status examine_claims(const action_record *record, finding *result)
{
    gpubuf_status status = GPUBUF_OK;
    for (size_t i = 0; i < record->count && status == GPUBUF_OK; i++) {
        status = claim_fetch(&record->claims[i]);
    }
    for (size_t i = 0; i < record->count && status == GPUBUF_OK; i++) {
        const claim *operand = &record->claims[i];
        compare_with_expected(operand, &record->action, result);
        if (operand->mode == GPUBUF_WRITE && !operand->cancelled) {
            compare_with_poison(operand, &record->action, result);
        }
    }
    return status;
}

static void note_writes(checker *check, const gpubuf_task *task)
{
    for (size_t i = 0; i < task->count && !(task->flags & GPUBUF_TASK_CAPTURED); i++) {
        const gpubuf_access *access = &task->accesses[i];
        if (access->mode & GPUBUF_WRITE) {
            buffer_mark_written(check, record_of(check, access->storage), &access->region);
        }
    }
}

/* All is done before the upstream flow lets go, since the storage may end at that moment. */
static gpubuf_status end(checker *check, gpubuf_task *task, bool publishes)
{
    const gpubuf_services *services = check->services;
    action_record *record = task->state[services->layer];
    pthread_mutex_lock(&check->lock);
    TAILQ_REMOVE(&check->open_actions, record, link);
    pthread_mutex_unlock(&check->lock);

    finding result = {0};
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
    return status == GPUBUF_OK ? finding_status(check, &result) : status;
}

gpubuf_status action_register(void *self, gpubuf_task *task)
{
    return end(self, task, true);
}

gpubuf_status action_cancel(void *self, gpubuf_task *task)
{
    return end(self, task, false);
}

void report_open_actions(checker *check, finding *result)
{
    pthread_mutex_lock(&check->lock);
    for (const action_record *open = TAILQ_FIRST(&check->open_actions); open;
         open = TAILQ_NEXT(open, link)) {
        const gpubuf_task *task = open->task;
        const name label = task->count ? buffer_name(record_of(check, task->accesses[0].storage))
                                       : (name){"no buffer"};
        report(check, result, "%s, which holds %s%s, was never registered or cancelled",
               open->action.text, label.text, task->count > 1 ? " and more" : "");
    }
    pthread_mutex_unlock(&check->lock);
}
