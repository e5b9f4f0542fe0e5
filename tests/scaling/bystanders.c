/* Workloads in which the same few actions run beside ever more things that they do not conflict
   with. The actions use the buffer's first ranges, and bystander i has range FIRST_BYSTANDER + i.
 */
#include "tests/scaling/workload.h"

#include <stdlib.h>

enum {
    FIRST_BYSTANDER = 2
};

/* Changing streams keeps the actions off the fast path, which looks at nothing else anyway. */
static void act_in_turns(scene *self)
{
    for (size_t round = 0; round < ROUNDS; round++) {
        action_touch(self->here.on[round % 2],
                     nth_range(self->buffer, GPUBUF_READ_WRITE, round / 2 % FIRST_BYSTANDER));
    }
}

static void measure_warm(scene *self, workload *part)
{
    part(self);
    measure(self, part, ROUNDS);
}

static void make_small_buffer(scene *self)
{
    self->buffer = new_words(self->here.runtime, 2 * (FIRST_BYSTANDER + self->size) * RANGE_WORDS);
    action_touch(self->here.device, gpubuf_writes(self->buffer));
}

/* Larger than the limit that these workloads run under. */
static void make_huge_buffer(scene *self)
{
    self->buffer = new_words(self->here.runtime, 512 * MIB / WORD);
}

static gpubuf_operand bystander(const scene *self, size_t index)
{
    return nth_range(self->buffer, index % 2 ? GPUBUF_READ : GPUBUF_READ_WRITE,
                     FIRST_BYSTANDER + index);
}

/* Each has unfinished work on its own range of the buffer. */
void other_contexts(scene *self)
{
    gpubuf_context **contexts = new_array(self->size, sizeof(gpubuf_context *));
    make_small_buffer(self);
    for (size_t i = 0; i < self->size; i++) {
        contexts[i] = new_context(self->here.runtime, 0);
        stall(contexts[i]);
        action_touch(contexts[i], bystander(self, i));
    }
    measure_warm(self, act_in_turns);
    for (size_t i = 0; i < self->size; i++) {
        resume(contexts[i]);
        REQUIRE_OK(gpubuf_context_release(contexts[i]));
    }
    free(contexts);
}

/* Half of them are on a context that the measured actions use too. */
static void measure_beside_open_actions(scene *self)
{
    gpubuf_action **actions = new_array(self->size, sizeof(gpubuf_action *));
    for (size_t i = 0; i < self->size; i++) {
        actions[i] = open_action(self->here.on[1 + i / 2 % 2], bystander(self, i));
    }
    measure_warm(self, act_in_turns);
    for (size_t i = 0; i < self->size; i++) {
        REQUIRE_OK(gpubuf_register_action(actions[i]));
    }
    free(actions);
}

void open_actions(scene *self)
{
    make_small_buffer(self);
    measure_beside_open_actions(self);
}

void held_windows(scene *self)
{
    make_huge_buffer(self);
    measure_beside_open_actions(self);
}

void idle_windows(scene *self)
{
    make_huge_buffer(self);
    for (size_t i = 0; i < self->size; i++) {
        action_touch(self->here.device, bystander(self, i));
    }
    measure_warm(self, act_in_turns);
}

static void measure_beside_fixed(scene *self, workload *part, bool views)
{
    gpubuf_buffer **fixed = new_array(self->size, sizeof(gpubuf_buffer *));
    for (size_t i = 0; i < self->size; i++) {
        fixed[i] = views ? new_view(self->buffer, bystander(self, i).offset, RANGE_WORDS)
                         : new_words(self->here.runtime, RANGE_WORDS);
        REQUIRE_OK(gpubuf_buffer_fix(fixed[i], self->here.device, bystander(self, i).mode, NULL));
    }
    measure_warm(self, part);
    for (size_t i = 0; i < self->size; i++) {
        REQUIRE_OK(gpubuf_buffer_release(fixed[i]));
    }
    free(fixed);
}

void fixed_buffers(scene *self)
{
    make_small_buffer(self);
    measure_beside_fixed(self, act_in_turns, false);
}

void fixed_views(scene *self)
{
    make_small_buffer(self);
    measure_beside_fixed(self, act_in_turns, true);
}

/* Each action must look for addresses to end, and finds none. */
void acquired_views(scene *self)
{
    make_small_buffer(self);
    gpubuf_buffer **views = new_array(self->size, sizeof(gpubuf_buffer *));
    for (size_t i = 0; i < self->size; i++) {
        const gpubuf_operand range = bystander(self, i);
        void *address = NULL;
        views[i] = new_view(self->buffer, range.offset, range.length);
        REQUIRE_OK(gpubuf_buffer_acquire(views[i], self->here.device, GPUBUF_READ_WRITE, &address));
    }
    measure_warm(self, act_in_turns);
    for (size_t i = 0; i < self->size; i++) {
        REQUIRE_OK(gpubuf_buffer_release(views[i]));
    }
    free(views);
}

static void evict_each_other(scene *self)
{
    gpubuf_buffer *const pair[] = {self->buffer, self->data};
    const uint64_t spills = counter(self->here.runtime, "spills");
    for (size_t round = 0; round < ROUNDS; round++) {
        action_touch(self->here.device, gpubuf_reads(pair[round % 2]));
    }
    REQUIRE(counter(self->here.runtime, "spills") >= spills + ROUNDS - 1, "too few spills");
}

/* Under a limit of 32 MiB. The search for a victim must not step over each fixed copy. */
void spills_beside_fixed_buffers(scene *self)
{
    self->buffer = new_words(self->here.runtime, 20 * MIB / WORD);
    self->data = new_words(self->here.runtime, 20 * MIB / WORD);
    measure_beside_fixed(self, evict_each_other, false);
    REQUIRE_OK(gpubuf_buffer_release(self->data));
}
