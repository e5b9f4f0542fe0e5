/* Takes one action from prepare to its end, with the checks in order. */
#include "plugins/flow/check/actions.h"

#include "common/try.h"
#include "plugins/flow/check/buffers.h"
#include "plugins/flow/check/compare.h"
#include "plugins/flow/check/device_quarantine.h"
#include "plugins/flow/check/pause.h"
#include "plugins/flow/check/unsaved.h"
#include "plugins/flow/check/upstream.h"

#include <stdlib.h>

typedef struct action_record {
    TAILQ_ENTRY(action_record) link;
    name name;
    const gpubuf_task *task;
    stream_pause *pause; /* NULL if it has none */
    /* Both are zero for an action that is not compared: one in a capture, or one that fixes. */
    size_t declaration_count, operand_count;
    /* These two are in the same allocation, after the operands. */
    declaration *declarations;
    bool *upload_first; /* for each access; see operand_needs_upload() */
    checked_operand operands[];
} action_record;

/* NULL if malloc fails. */
static action_record *make_record(checker *check, const gpubuf_task *task)
{
    const size_t each = sizeof(checked_operand) + sizeof(declaration) + sizeof(bool);
    action_record *const record = calloc(1, sizeof *record + task->count * each);
    if (record) {
        record->name =
            name_of("action", task->label, atomic_fetch_add(&check->actions_made, 1) + 1);
        record->task = task;
        record->declarations = (declaration *)(void *)&record->operands[task->count];
        record->upload_first = (bool *)&record->declarations[task->count];
    }
    return record;
}

static void close_declarations(action_record *record)
{
    for (size_t i = 0; i < record->declaration_count; i++) {
        declaration_close(&record->declarations[i], &record->name);
    }
    record->declaration_count = 0;
}

static void free_record(action_record *record)
{
    close_declarations(record);
    free(record);
}

static void report_unwritten_reads(checker *check, const action_record *record, finding *first)
{
    for (size_t i = 0; i < record->task->count && check->checks_unwritten_reads; i++) {
        const gpubuf_access *access = &record->task->accesses[i];
        const buffer_record *buffer = record_of(check, access->storage);
        size_t offset = 0;
        if ((access->mode & GPUBUF_READ) &&
            buffer_find_unwritten(check, buffer, &access->region, &offset)) {
            report(check, first,
                   "%s reads element %zu of %s, which was never written or has been discarded; "
                   "fill it first, or declare GPUBUF_WRITE",
                   record->name.text, offset / access->storage->element_size,
                   buffer_name(buffer).text);
        }
    }
}

/* The action's declaration on the access's buffer, or NULL if it has none yet. */
static declaration *declaration_for(const checker *check, const action_record *record,
                                    const gpubuf_access *access)
{
    const watch *watched = watch_find(check, record->task->lane, access->storage);
    declaration *const newest = watched ? LIST_FIRST(&watched->declarations) : NULL;
    return newest && newest->action == record ? newest : NULL;
}

static gpubuf_status open_declarations(checker *check, action_record *record)
{
    for (size_t i = 0; i < record->task->count; i++) {
        const gpubuf_access *access = &record->task->accesses[i];
        if (!declaration_for(check, record, access)) {
            buffer_record *const buffer = record_of(check, access->storage);
            if (!declaration_open(&record->declarations[record->declaration_count], check,
                                  record->task->lane, buffer, record)) {
                return fail_malloc_for(check, buffer);
            }
            record->declaration_count++;
        }
    }
    return GPUBUF_OK;
}

/* Marks the accesses that should have been uploaded first, and says whether it found any. */
static bool ask_for_uploads(const checker *check, action_record *record)
{
    bool asked = false;
    for (size_t i = 0; i < record->task->count; i++) {
        const gpubuf_access *access = &record->task->accesses[i];
        if (!record->upload_first[i] &&
            operand_needs_upload(declaration_for(check, record, access), access)) {
            record->upload_first[i] = asked = true;
        }
    }
    return asked;
}

static gpubuf_status open_operand(checker *check, action_record *record, gpubuf_task *task,
                                  size_t index)
{
    gpubuf_access *const access = &task->accesses[index];
    declaration *const declared = declaration_for(check, record, access);
    const gpubuf_status status = operand_open(&record->operands[record->operand_count++], declared,
                                              access, record->upload_first[index]);
    declared->watch->lost_track |= status != GPUBUF_OK;
    return status;
}

/* GPUBUF_WRITE operands come last, so that bytes which another operand reads are not poisoned. */
static gpubuf_status open_operands(checker *check, action_record *record, gpubuf_task *task)
{
    for (size_t i = 0; i < task->count; i++) {
        if (task->accesses[i].mode != GPUBUF_WRITE) {
            TRY(open_operand(check, record, task, i));
        }
    }
    for (size_t i = 0; i < task->count; i++) {
        if (task->accesses[i].mode == GPUBUF_WRITE) {
            TRY(open_operand(check, record, task, i));
        }
    }
    /* The checker's copies are complete before a call returns, so nothing else need order them. */
    return task->count ? wait_for_context(check, task->lane) : GPUBUF_OK;
}

/* A captured task is nested in one that is watched; the graph keeps the pointers that it gets. */
static void join_outer_action(checker *check, gpubuf_task *task)
{
    for (size_t i = 0; i < task->count; i++) {
        const watch *watched = watch_find(check, task->lane, task->accesses[i].storage);
        if (watched) {
            watch_redirect(watched, &task->accesses[i]);
            shadow_keep(check, watched->buffer, task->lane->place, watched->shadow);
        }
    }
}

/* Sets `*again`, and opens no operand, if the task must be prepared once more. */
static gpubuf_status begin(checker *check, action_record *record, gpubuf_task *task, bool *again)
{
    if (task->flags & GPUBUF_TASK_FIXES) {
        return GPUBUF_OK;
    }
    if (task->flags & GPUBUF_TASK_CAPTURED) {
        join_outer_action(check, task);
        return GPUBUF_OK;
    }
    finding first = {0};
    report_unwritten_reads(check, record, &first);
    device_quarantine_check_buffers(check, task, &first);
    TRY(finding_status(check, &first));
    TRY(open_declarations(check, record));
    /* A kept shadow may have come with a write that another thread has just failed to save. */
    *again = ask_for_uploads(check, record) || unsaved_concerns(check, task);
    if (*again) {
        return GPUBUF_OK;
    }
    TRY(open_operands(check, record, task));
    return pause_begin(check, task->lane, record->operands, record->operand_count, &record->pause);
}

/* Takes out the poison, and waits for that. */
static gpubuf_status restore_operands(const checker *check, const action_record *record)
{
    gpubuf_status status = GPUBUF_OK;
    for (size_t i = 0; i < record->operand_count; i++) {
        const checked_operand *operand = &record->operands[i];
        const gpubuf_status restored = operand_restore(operand);
        watch *const watched = operand->declaration->watch;
        watched->lost_track |= restored != GPUBUF_OK;
        if (restored != GPUBUF_OK && restored != GPUBUF_ERROR_DEVICE_FAULT && !watched->shadow) {
            unsaved_keep_contents(operand);
        }
        status = first_failure(status, restored);
    }
    const gpubuf_status awaited =
        record->operand_count ? wait_for_context(check, record->task->lane) : GPUBUF_OK;
    /* After a fault nothing more runs, and the other sides' copies had better stay current. */
    const bool may_yet_run = awaited != GPUBUF_OK && awaited != GPUBUF_ERROR_DEVICE_FAULT;
    for (size_t i = 0; i < record->operand_count && may_yet_run; i++) {
        if (!operand_register_restore(&record->operands[i])) {
            unsaved_keep_contents(&record->operands[i]);
        }
    }
    return first_failure(status, awaited);
}

/* `fetched` is the status of the fetch. Without one, the writes are in the shadows alone. */
static gpubuf_status publish_operands(const action_record *record, gpubuf_status fetched)
{
    gpubuf_status status = fetched;
    for (size_t i = 0; i < record->operand_count; i++) {
        const checked_operand *operand = &record->operands[i];
        if (operand->mode & GPUBUF_WRITE) {
            status = status == GPUBUF_OK ? operand_publish(operand) : status;
            watch *const watched = operand->declaration->watch;
            watched->lost_track |= status != GPUBUF_OK;
            if (status != GPUBUF_OK) {
                declaration_tell_of_unseen_write(operand->declaration, &operand->region);
            }
            if (status != GPUBUF_OK && watched->shadow) {
                unsaved_keep_write(operand);
            }
        }
    }
    return status;
}

/* Undoes a prepare that the upstream flow had granted, and keeps the error that stopped it. */
static gpubuf_status abandon(checker *check, action_record *record, gpubuf_task *task,
                             gpubuf_status status)
{
    char cause[FINDING_BYTES];
    (void)snprintf(cause, sizeof cause, "%s", check->services->last_error());
    (void)restore_operands(check, record);
    free_record(record);
    GPUBUF_FLOW_CALL(check->services->flow, cancel_action, task);
    return check->services->fail(status, "%s", cause);
}

/*
 * Frees the record if it fails. Which operands get no shadow is known only after the upstream flow
 * has prepared them, so it may prepare again.
 */
static gpubuf_status prepare_and_begin(checker *check, action_record *record, gpubuf_task *task)
{
    gpubuf_status status = upstream_prepare(check, task, record->upload_first);
    while (status == GPUBUF_OK) {
        bool again = false;
        status = begin(check, record, task, &again);
        if (!again) {
            return status == GPUBUF_OK ? status : abandon(check, record, task, status);
        }
        close_declarations(record);
        status = GPUBUF_FLOW_CALL(check->services->flow, cancel_action, task);
        status = status == GPUBUF_OK ? upstream_prepare(check, task, record->upload_first) : status;
    }
    free_record(record);
    return status;
}

gpubuf_status action_prepare(void *self, gpubuf_task *task)
{
    checker *check = self;
    finding first = {0};
    report_stale_pointers(check, &first, false);
    TRY(finding_status(check, &first));
    action_record *const record = make_record(check, task);
    if (!record) {
        return check->services->fail(GPUBUF_ERROR_SYSTEM, "no host memory to check an action");
    }
    TRY(prepare_and_begin(check, record, task));
    task->state[check->services->layer] = record;
    mutex_take(&check->lock);
    TAILQ_INSERT_TAIL(&check->open_actions, record, link);
    mutex_drop(&check->lock);
    return GPUBUF_OK;
}

static gpubuf_status fetch(const action_record *record)
{
    for (size_t i = 0; i < record->declaration_count; i++) {
        if (record->declarations[i].watch->shadow) {
            TRY(declaration_fetch(&record->declarations[i]));
        }
    }
    for (size_t i = 0; i < record->operand_count; i++) {
        if (!record->operands[i].declaration->watch->shadow) {
            TRY(operand_fetch(&record->operands[i]));
        }
    }
    return GPUBUF_OK;
}

/* Looks in the outputs for NaNs that came from where the action had no right to read. */
static void trace_nans(checker *check, const action_record *record, finding *first)
{
    nans_seen seen = {0};
    bool has_output = false;
    for (size_t i = 0; i < record->operand_count; i++) {
        const checked_operand *operand = &record->operands[i];
        if (operand->mode & GPUBUF_WRITE) {
            nans_look(&seen, operand->declaration->watch->found, &operand->region);
            has_output = true;
        }
    }
    for (size_t i = 0; i < record->declaration_count && has_output; i++) {
        compare_with_mark(&record->declarations[i], &seen, &record->name, first);
    }
    device_quarantine_trace(check, &seen, first);
}

/* The causes come before their effects: an output may be unwritten because of an old pointer. */
static void compare(checker *check, const action_record *record, bool is_cancelled, finding *first)
{
    if (record->operand_count) {
        device_quarantine_check_stream(check, record->task->lane, first);
    }
    for (size_t i = 0; i < record->operand_count && !is_cancelled; i++) {
        if (record->operands[i].mode & GPUBUF_WRITE) {
            compare_with_wrapped(&record->operands[i], &record->name, first);
        }
    }
    for (size_t i = 0; i < record->declaration_count; i++) {
        compare_with_expected(&record->declarations[i], is_cancelled, &record->name, first);
    }
    for (size_t i = 0; i < record->operand_count && !is_cancelled; i++) {
        if (record->operands[i].mode == GPUBUF_WRITE) {
            compare_with_poison(&record->operands[i], &record->name, first);
        }
    }
    if (!is_cancelled) {
        trace_nans(check, record, first);
    }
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

/* `checked` is how the checker's own copies went. Its cause is kept, whatever else fails. */
static gpubuf_status register_upstream(checker *check, gpubuf_task *task, gpubuf_status checked)
{
    const gpubuf_services *services = check->services;
    note_writes(check, task);
    if (checked == GPUBUF_OK) {
        return GPUBUF_FLOW_CALL(services->flow, register_action, task);
    }
    char cause[FINDING_BYTES];
    (void)snprintf(cause, sizeof cause, "%s", services->last_error());
    (void)GPUBUF_FLOW_CALL(services->flow, register_action, task);
    return services->fail(checked, "%s; its writes still count", cause);
}

/* All is done before the upstream flow ends the task, since the buffer may end at that moment. */
static gpubuf_status end(checker *check, gpubuf_task *task, bool is_cancelled)
{
    const gpubuf_services *services = check->services;
    action_record *const record = task->state[services->layer];
    finding first = {0};
    if (record->operand_count) {
        pause_resume(check, task->lane); /* it may be another action's */
    }
    pause_end(record->pause, &record->name, &first);
    gpubuf_status status = fetch(record);
    /* Only now, since until then a collective's kernel may be waiting on its stream. */
    mutex_take(&check->lock);
    TAILQ_REMOVE(&check->open_actions, record, link);
    mutex_drop(&check->lock);
    if (status == GPUBUF_OK) {
        compare(check, record, is_cancelled, &first);
    } else {
        services->fail(status, "in %s: %s", record->name.text, services->last_error());
    }
    if (status == GPUBUF_ERROR_DEVICE_FAULT) {
        return abandon(check, record, task, status);
    }
    status = is_cancelled ? first_failure(status, restore_operands(check, record))
                          : publish_operands(record, status);
    if (status == GPUBUF_OK && record->operand_count && !is_cancelled) {
        status = wait_for_context(check, task->lane);
    }
    free_record(record);
    if (is_cancelled) {
        TRY(first_failure(status, GPUBUF_FLOW_CALL(services->flow, cancel_action, task)));
    } else {
        TRY(register_upstream(check, task, status));
    }
    return finding_status(check, &first);
}

gpubuf_status action_register(void *self, gpubuf_task *task)
{
    return end(self, task, false);
}

gpubuf_status action_cancel(void *self, gpubuf_task *task)
{
    return end(self, task, true);
}

/* The program may use other streams from now on, so the second samples must have been taken. */
gpubuf_status action_wait_till_ready(void *self, gpubuf_task *task)
{
    checker *check = self;
    const action_record *record = task->state[check->services->layer];
    if (record->pause) {
        pause_resume(check, task->lane);
    }
    TRY(GPUBUF_FLOW_CALL(check->services->flow, wait_till_ready, task));
    return record->pause ? wait_for_context(check, task->lane) : GPUBUF_OK;
}

bool action_is_open_on(checker *check, const gpubuf_storage *storage, int place)
{
    bool found = false;
    mutex_take(&check->lock);
    for (const action_record *open = TAILQ_FIRST(&check->open_actions); open && !found;
         open = TAILQ_NEXT(open, link)) {
        for (size_t i = 0; i < open->task->count && open->task->lane->place == place; i++) {
            found |= open->task->accesses[i].storage == storage;
        }
    }
    mutex_drop(&check->lock);
    return found;
}

bool action_is_open_on_stream(checker *check, const gpubuf_timeline *timeline)
{
    mutex_take(&check->lock);
    const action_record *open = TAILQ_FIRST(&check->open_actions);
    while (open && open->task->lane->timeline != timeline) {
        open = TAILQ_NEXT(open, link);
    }
    mutex_drop(&check->lock);
    return open != NULL;
}

void report_open_actions(checker *check, finding *first)
{
    mutex_take(&check->lock);
    for (const action_record *open = TAILQ_FIRST(&check->open_actions); open;
         open = TAILQ_NEXT(open, link)) {
        const gpubuf_task *task = open->task;
        const name buffer = task->count ? buffer_name(record_of(check, task->accesses[0].storage))
                                        : (name){"no buffer"};
        report(check, first, "%s, which holds %s%s, was never registered or cancelled",
               open->name.text, buffer.text, task->count > 1 ? " and more" : "");
    }
    mutex_drop(&check->lock);
}
