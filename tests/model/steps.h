/* What a random program can do. A step that finds nothing to act on does nothing. */
#ifndef TESTS_MODEL_STEPS_H
#define TESTS_MODEL_STEPS_H

#include "tests/model/world.h"

/* action_steps.c */
void step_action(world *self);
void step_open_action(world *self);
void step_end_action(world *self);
void step_nested_action(world *self);
void end_action(world *self, open_action *open);

/* copy_steps.c */
void step_set_data(world *self);
void step_get_data(world *self);
void step_set_or_fill(world *self);
void step_copy(world *self);
void step_whole_buffer(world *self);
void step_trim(world *self);
void step_discard(world *self);
void step_make_current(world *self);
void step_free_device(world *self);
void step_poll(world *self);
void step_wait(world *self);
void get_data(world *self, const part *what, bool strided);

/* lifetime_steps.c */
void step_create(world *self);
void step_wrap(world *self);
void step_view(world *self);
void step_release(world *self);
void step_replace_host(world *self);
void step_replace_context(world *self);
void step_open_shared(world *self);
void open_context(world *self, context_slot *slot);
void close_context(world *self, context_slot *slot);
void release_handle(world *self, handle *slot);
void forget_if_unused(world *self, backing *bytes);

/* resize_steps.c */
void step_resize(world *self);

/* stall_steps.c */
void step_read_past_a_collective(world *self);
void step_replace_busy_context(world *self);

/* raw_steps.c */
void step_fix(world *self);
void step_acquire(world *self);
void step_fix_again(world *self);
void step_use_address(world *self);
void step_unfix(world *self);
void step_block(world *self);
void step_squeeze(world *self);
void step_make_room(world *self);
void unfix_handle(world *self, handle *slot);
void free_block(world *self, block *slot, const context_slot *through);

#endif
