/* A flow that passes everything to its upstream and logs notes, but for the fault in $TEST_FAULT.
 */
#include "tests/support/plugins/faulty.h"

#include <gpubuf/flow.h>

static gpubuf_status cancel_instead(void *self, gpubuf_task *task)
{
    const gpubuf_services *services = self;
    return GPUBUF_FLOW_CALL(services->flow, cancel_action, task);
}

static gpubuf_status lose_offset(void *self, gpubuf_task *task)
{
    const gpubuf_services *services = self;
    const gpubuf_status status = GPUBUF_FLOW_CALL(services->flow, prepare_action, task);
    if (status == GPUBUF_OK && task->count == 1 && task->lane->place == GPUBUF_HOST) {
        task->accesses->pointer = (char *)task->accesses->pointer - task->accesses->region.offset;
    }
    return status;
}

static gpubuf_status move_last_plane(void *self, gpubuf_task *task)
{
    const gpubuf_services *services = self;
    const gpubuf_status status = GPUBUF_FLOW_CALL(services->flow, prepare_action, task);
    if (status == GPUBUF_OK && task->count > 1) {
        task->accesses[task->count - 1].pointer = task->accesses[0].pointer;
    }
    return status;
}

static void log_note(void *self, const gpubuf_note *note)
{
    const gpubuf_services *services = self;
    if (note->kind == GPUBUF_NOTE_RESERVED) {
        services->log(services, GPUBUF_LOG_DEBUG, "%zu reserved\nat %d", note->bytes, note->place);
    }
}

const gpubuf_flow *gpubuf_flow_entry(void)
{
    static gpubuf_flow table;
    table = (gpubuf_flow){
        .plugin = {GPUBUF_ABI_MAJOR, sizeof table, .name = "faulty-flow", .help = "For tests.",
                   .upstream = has_fault("no_upstream") ? NULL : "async"},
        .prepare_action = has_fault("offset")          ? lose_offset
                          : has_fault("uneven_planes") ? move_last_plane
                                                       : NULL,
        .register_action = has_fault("forgets_writes") ? cancel_instead : NULL,
        .observe = log_note,
    };
    return &table;
}
