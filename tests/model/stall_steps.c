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
        !choose_free_part(self, SHAPE_RANGE, GPUBUF_READ, &what) || what.backing->fixed ||
        what.backing->acquired_at) {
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

/* Many contexts end, some with work stalled. New ones must get idle streams while there are any. */
void step_replace_busy_context(world *self)
{
    enum {
        MOST_CONTEXTS = 80,
        MOST_BUSY = 3,
    };
    if (!host_never_waits(self->program)) {
        return;
    }
    const size_t count = random_between(&self->random, MOST_BUSY + 1, MOST_CONTEXTS);
    narrate(self, "%zu contexts end", count);
    gpubuf_context *contexts[MOST_CONTEXTS];
    gpubuf_stream busy[MOST_BUSY];
    size_t busy_count = 0;
    for (size_t i = 0; i < count; i++) {
        contexts[i] = new_context(self->runtime, 0);
        REQUIRE_OK(gpubuf_context_synchronize(contexts[i]));
    }
    for (size_t i = 0; i < count; i++) {
        if (busy_count < MOST_BUSY && random_one_in(&self->random, i + 2)) {
            stall(contexts[i]);
            busy[busy_count++] = gpubuf_context_stream(contexts[i]);
        }
        REQUIRE_OK(gpubuf_context_release(contexts[i]));
    }
    let_the_gpu_catch_up();
    gpubuf_context *successor = new_context(self->runtime, 0);
    for (size_t i = 0; i < busy_count; i++) {
        REQUIRE(gpubuf_context_stream(successor) != busy[i], "a new context got a busy stream");
        resume_stream(busy[i]);
    }
    REQUIRE_OK(gpubuf_context_release(successor));
}
