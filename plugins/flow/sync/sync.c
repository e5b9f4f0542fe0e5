/* The `sync` flow: waits after every action, so that a fault shows where it happened. */
#include <gpubuf/flow.h>

/* Waits for the task's stream, unless `status` is a failure already or the task must not block. */
static gpubuf_status finish(const gpubuf_services *services, const gpubuf_task *task,
                            gpubuf_status status)
{
    const uint32_t never_waits = GPUBUF_TASK_CAPTURED | GPUBUF_TASK_PREFETCH;
    if (status != GPUBUF_OK || (task->flags & never_waits) || !task->lane->timeline) {
        return status;
    }
    status = services->fence_wait(services->timeline_advance(task->lane->timeline));
    if (status == GPUBUF_OK || !task->label) {
        return status;
    }
    return services->fail(status, "in action \"%s\": %s", task->label, services->last_error());
}

static gpubuf_status register_action(void *self, gpubuf_task *task)
{
    const gpubuf_services *services = self;
    return finish(services, task, GPUBUF_FLOW_CALL(services->flow, register_action, task));
}

static gpubuf_status cancel_action(void *self, gpubuf_task *task)
{
    const gpubuf_services *services = self;
    return finish(services, task, GPUBUF_FLOW_CALL(services->flow, cancel_action, task));
}

static gpubuf_status synchronize_to_device(void *self, gpubuf_task *task)
{
    const gpubuf_services *services = self;
    return finish(services, task, GPUBUF_FLOW_CALL(services->flow, synchronize_to_device, task));
}

const gpubuf_flow *gpubuf_flow_entry(void)
{
    static const gpubuf_flow table = {
        .plugin = {.abi_major = GPUBUF_ABI_MAJOR,
                   .size = sizeof(gpubuf_flow),
                   .name = "sync",
                   .help = "Waits after every action, so that a fault shows where it happened.",
                   .upstream = "async"},
        .register_action = register_action,
        .cancel_action = cancel_action,
        .synchronize_to_device = synchronize_to_device,
    };
    return &table;
}
