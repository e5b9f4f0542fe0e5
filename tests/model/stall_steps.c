/* Steps that stall a stream, and then make calls that promise not to wait for it. One that waits
   hangs the program on the stand-in, and makes the stall time out on a GPU. */
#include "tests/model/steps.h"

/* Short of memory, without a pool, or under a debugging flow, any call may wait for the device. */
static bool host_never_waits(const program *setup)
{
    return setup->memory == MEMORY_AMPLE && setup->faults == FAULT_NONE && setup->stack.pooled &&
           setup->stack.flow == FLOW_async && stack_has_gpu(&setup->stack) && !setup->stack.opencl;
}

/* The stall stands for a kernel that waits for another rank. Its action has no operands, so all
   that the host then reads is earlier work. */
void step_read_past_a_collective(world *self)
{
    const context_slot *where = choose_device_context(self);
    part what;
    if (!host_never_waits(self->program) ||
        !choose_free_part(self, SHAPE_RANGE, GPUBUF_READ, &what) || what.backing->fixed) {
        return;
    }
    narrate(self, "a collective on context %td", where - self->contexts);
    gpubuf_action *collective = NULL;
    REQUIRE_OK(gpubuf_prepare_action_with(where->context, NULL, 0, GPUBUF_ACTION_COLLECTIVE, NULL,
                                          &collective));
    stall(where->context);
    REQUIRE_OK(gpubuf_register_action(collective));
    get_data(self, &what, false);
    resume(where->context);
}
