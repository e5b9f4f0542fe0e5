/* A flow with the table of release 0.1.0. It keeps each buffer's size, as one may that knows of no
   resize, and refuses a task that finds the size changed. */
#include <gpubuf/flow.h>
#include <stdlib.h>

static gpubuf_status attach(void *self, gpubuf_storage *storage)
{
    const gpubuf_services *services = self;
    size_t *bytes = malloc(sizeof *bytes);
    const gpubuf_status status = bytes ? GPUBUF_FLOW_CALL(services->flow, attach_buffer, storage)
                                       : services->fail(GPUBUF_ERROR_SYSTEM, "no host memory");
    if (!bytes || status != GPUBUF_OK) {
        free(bytes);
        return status;
    }
    *bytes = storage->bytes;
    storage->state[services->layer] = bytes;
    return GPUBUF_OK;
}

static void detach(void *self, gpubuf_storage *storage)
{
    const gpubuf_services *services = self;
    free(storage->state[services->layer]);
    GPUBUF_FLOW_CALL(services->flow, detach_buffer, storage);
}

static gpubuf_status prepare(void *self, gpubuf_task *task)
{
    const gpubuf_services *services = self;
    for (const gpubuf_access *access = task->accesses; access < task->accesses + task->count;
         access++) {
        if (*(const size_t *)access->storage->state[services->layer] != access->storage->bytes) {
            return services->fail(GPUBUF_ERROR_PLUGIN, "a buffer's size changed unseen");
        }
    }
    return GPUBUF_FLOW_CALL(services->flow, prepare_action, task);
}

const gpubuf_flow *gpubuf_flow_entry(void)
{
    static const gpubuf_flow table = {
        .plugin = {GPUBUF_ABI_MAJOR, offsetof(gpubuf_flow, trim), .name = "old",
                   .help = "For tests.", .upstream = "async"},
        .attach_buffer = attach,
        .detach_buffer = detach,
        .prepare_action = prepare,
    };
    return &table;
}
