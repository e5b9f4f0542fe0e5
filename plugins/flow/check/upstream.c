/* Prepares and synchronizes in the upstream flow, after saving bytes and making room. */
#include "plugins/flow/check/upstream.h"

#include "common/try.h"
#include "plugins/flow/check/device_quarantine.h"
#include "plugins/flow/check/pause.h"
#include "plugins/flow/check/unsaved.h"

#include <stdlib.h>
#include <string.h>

/* Tells whether other threads have freed shadows since a call began. */
typedef struct earlier_frees {
    uint64_t count;
    bool is_spent; /* they are a reason to try again only once, since others may never stop */
} earlier_frees;

/* The quarantine must never be the reason why a call runs out of memory. */
static bool made_room(checker *check, const gpubuf_task *task, gpubuf_status status,
                      earlier_frees *frees)
{
    if (status != GPUBUF_ERROR_OUT_OF_MEMORY) {
        return false;
    }
    const bool was_spent = frees->is_spent;
    frees->is_spent = true;
    return device_quarantine_free_all(check, task->lane->place) ||
           (!was_spent && check->retired_frees_ended != frees->count);
}

/* Nests the task, for a moment, in one that also reads. The task's own modes stay as declared. */
static gpubuf_status prepare_and_upload(const checker *check, gpubuf_task *task,
                                        const bool *upload_first)
{
    const gpubuf_flow_stack *upstream = check->services->flow;
    gpubuf_task outer = {.lane = task->lane,
                         .accesses = malloc(task->count * sizeof *task->accesses),
                         .count = task->count,
                         .label = task->label,
                         .flags = task->flags};
    if (!outer.accesses) {
        return fail_malloc_for(check, record_of(check, task->accesses[0].storage));
    }
    for (size_t i = 0; i < task->count; i++) {
        outer.accesses[i] = task->accesses[i];
        outer.accesses[i].mode = upload_first[i] ? GPUBUF_READ_WRITE : task->accesses[i].mode;
    }
    gpubuf_status status = GPUBUF_FLOW_CALL(upstream, prepare_action, &outer);
    if (status == GPUBUF_OK) {
        status = GPUBUF_FLOW_CALL(upstream, prepare_action, task);
        (void)GPUBUF_FLOW_CALL(upstream, cancel_action, &outer); /* it ends whatever the status */
    }
    free(outer.accesses);
    return status;
}

/* An action that this one waits for may leave bytes unsaved too, hence the second look. */
gpubuf_status upstream_prepare(checker *check, gpubuf_task *task, const bool *upload_first)
{
    const gpubuf_flow_stack *upstream = check->services->flow;
    if (task->flags & GPUBUF_TASK_CAPTURED) {
        return GPUBUF_FLOW_CALL(upstream, prepare_action, task);
    }
    pause_resume(check, task->lane);
    earlier_frees frees = {.count = check->retired_frees_ended};
    for (;;) {
        TRY(unsaved_save(check, task));
        const gpubuf_status status = memchr(upload_first, true, task->count)
                                         ? prepare_and_upload(check, task, upload_first)
                                         : GPUBUF_FLOW_CALL(upstream, prepare_action, task);
        if (made_room(check, task, status, &frees)) {
            continue;
        }
        TRY(status);
        if (!unsaved_concerns(check, task)) {
            return GPUBUF_OK;
        }
        TRY(GPUBUF_FLOW_CALL(upstream, cancel_action, task));
    }
}

static gpubuf_status synchronize_upstream(checker *check, gpubuf_task *task, bool to_host)
{
    const gpubuf_flow_stack *upstream = check->services->flow;
    if (to_host) {
        return GPUBUF_FLOW_CALL(upstream, synchronize_to_host, task);
    }
    earlier_frees frees = {.count = check->retired_frees_ended};
    const gpubuf_status status = GPUBUF_FLOW_CALL(upstream, synchronize_to_device, task);
    return made_room(check, task, status, &frees)
               ? GPUBUF_FLOW_CALL(upstream, synchronize_to_device, task)
               : status;
}

/* As in upstream_prepare. A prefetch promises nothing, and must not wait. */
static gpubuf_status synchronize(checker *check, gpubuf_task *task, bool to_host)
{
    const bool saves = !(task->flags & (GPUBUF_TASK_PREFETCH | GPUBUF_TASK_CAPTURED));
    do {
        TRY(saves ? unsaved_save(check, task) : GPUBUF_OK);
        TRY(synchronize_upstream(check, task, to_host));
    } while (saves && unsaved_concerns(check, task));
    return GPUBUF_OK;
}

gpubuf_status upstream_synchronize_to_host(void *self, gpubuf_task *task)
{
    return synchronize(self, task, true);
}

gpubuf_status upstream_synchronize_to_device(void *self, gpubuf_task *task)
{
    return synchronize(self, task, false);
}
