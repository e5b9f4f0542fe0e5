/* Steps that prepare, run and end actions. */
#include "tests/model/steps.h"

static placed_region placed(const part *what, size_t plane)
{
    uint8_t *const pointer = what->operand.pointer;
    const size_t pitch = what->operand.pitch * what->backing->element_size;
    return (placed_region){&what->backing->shadow, plane_of(what, plane),
                           pointer + plane * what->plane_pitch * what->backing->element_size,
                           what->region.rows > 1 ? pitch : what->region.bytes};
}

/* The first elements of the first rows of the first planes. */
static void shrink(world *self, part *what)
{
    what->operand.length = random_between(&self->random, 1, what->operand.length);
    what->operand.rows = what->region.rows = random_between(&self->random, 1, what->region.rows);
    what->region.bytes = what->operand.length * what->backing->element_size;
    if (planes_of(what) > 1) {
        what->operand.reserved[0] = random_between(&self->random, 1, planes_of(what));
    }
}

/* Operand by operand, so a later one that overlaps an earlier one must see its writes. An update
   changes only some bytes, and must keep the rest. */
static void run_kernel(world *self, const open_action *open)
{
    gpubuf_context *context = open->on->context;
    for (size_t i = 0; i < open->count; i++) {
        part what = open->parts[i];
        if (what.operand.mode & GPUBUF_READ) {
            for (size_t plane = 0; plane < planes_of(&what); plane++) {
                tape_read(self->tape, context, placed(&what, plane));
            }
            shrink(self, &what);
        }
        const bool writes = (what.operand.mode & GPUBUF_WRITE) && !open->will_cancel;
        for (size_t plane = 0; writes && plane < planes_of(&what); plane++) {
            tape_write(self->tape, context, placed(&what, plane), &self->noise);
        }
    }
}

static void expect_action(world *self, const open_action *open)
{
    const int place = open->on->place;
    for (size_t i = 0; i < open->count; i++) {
        const part *what = &open->parts[i];
        mark_used(self, what->backing);
        if (what->operand.mode & GPUBUF_READ) {
            expect_read(self, what, place);
        }
        self->totals->windows += self->program->memory != MEMORY_AMPLE && place != GPUBUF_HOST &&
                                 what->backing->shadow.bytes > room_bytes(self->program);
    }
    for (size_t i = 0; i < open->count; i++) {
        if ((open->parts[i].operand.mode & GPUBUF_WRITE) && !open->will_cancel) {
            expect_write(self, &open->parts[i], place);
        }
    }
}

static gpubuf_status prepare(world *self, open_action *open)
{
    gpubuf_operand operands[MAX_OPERANDS];
    for (size_t i = 0; i < open->count; i++) {
        narrate_part(self, open->will_cancel ? "prepare to cancel" : "prepare", open->on,
                     &open->parts[i]);
        operands[i] = open->parts[i].operand;
    }
    const uint32_t flags = (random_one_in(&self->random, 8) ? GPUBUF_ACTION_TRY : 0) |
                           (random_one_in(&self->random, 12) ? GPUBUF_ACTION_COLLECTIVE : 0);
    const gpubuf_status status = gpubuf_prepare_action_with(
        open->on->context, operands, open->count, flags, NULL, &open->action);
    for (size_t i = 0; i < open->count; i++) {
        open->parts[i].operand = operands[i];
        open->parts[i].plane_pitch = gpubuf_action_plane_pitch(open->action, i);
    }
    return status;
}

static bool begin_action(world *self, open_action *open)
{
    if (!ATTEMPT(self, prepare(self, open))) {
        return false;
    }
    expect_action(self, open);
    run_kernel(self, open);
    for (size_t i = 0; i < open->count; i++) {
        open->parts[i].backing->open_uses++;
    }
    self->totals->actions++;
    return true;
}

void end_action(world *self, open_action *open)
{
    arm_fault(self);
    const gpubuf_status status = open->will_cancel ? gpubuf_cancel_action(open->action)
                                                   : gpubuf_register_action(open->action);
    const bool failed = release_was_refused(self, "ending an action", status);
    /* It has ended all the same. */
    self->may_have_unsaved_writes |= failed && self->program->stack.flow == FLOW_check;
    open->action = NULL;
    for (size_t i = 0; i < open->count; i++) {
        backing *bytes = open->parts[i].backing;
        mark_used(self, bytes);
        bytes->open_uses--;
        forget_if_unused(self, bytes);
    }
}

static size_t span_of(const part *what)
{
    return plane_of(what, planes_of(what) - 1).offset - what->region.offset +
           region_span(what->region);
}

/* Operands that alias share one window, which may have to be their whole span. */
static bool needs_wide_window(const open_action *open, const part *added)
{
    for (size_t i = 0; i < open->count; i++) {
        const part *other = &open->parts[i];
        if (other->backing == added->backing &&
            max_size(span_of(other), span_of(added)) > MAX_PART_BYTES) {
            return true;
        }
    }
    return false;
}

/* Whether it meets an action of its own context, and so might count as nested. */
static bool may_nest(const world *self, const context_slot *where, const part *what)
{
    for (size_t i = 0; i < OPEN_ACTIONS; i++) {
        if (self->open[i].on == where && conflicts_with(&self->open[i], what)) {
            return true;
        }
    }
    return false;
}

static bool begin_random_action(world *self, open_action *slot)
{
    open_action open = {.on = choose_context(self),
                        .will_cancel = random_one_in(&self->random, 10)};
    bool held = false;
    const size_t most = random_one_in(&self->random, 16) ? MAX_OPERANDS : USUAL_OPERANDS;
    for (size_t wanted = random_between(&self->random, 1, most); wanted > 0; wanted--) {
        part what;
        if (choose_part(self, NULL, SHAPE_ANY, choose_mode(self), &what) &&
            !may_nest(self, open.on, &what)) {
            held |= is_held(self, &what);
            self->step_may_not_fit |=
                needs_wide_window(&open, &what) || open.count >= USUAL_OPERANDS;
            open.parts[open.count++] = what;
        }
    }
    if (held) {
        REQUIRE_STATUS(prepare(self, &open), GPUBUF_ERROR_BUSY);
        return false;
    }
    if (!begin_action(self, &open)) {
        return false;
    }
    *slot = open;
    return true;
}

void step_action(world *self)
{
    open_action open;
    if (begin_random_action(self, &open)) {
        end_action(self, &open);
    }
}

static open_action *choose_slot(world *self)
{
    return &self->open[random_below(&self->random, OPEN_ACTIONS)];
}

void step_open_action(world *self)
{
    open_action *slot = choose_slot(self);
    if (!slot->action && begin_random_action(self, slot)) {
        narrate(self, "  stays open as action %td", slot - self->open);
    }
}

void step_end_action(world *self)
{
    open_action *slot = choose_slot(self);
    if (slot->action) {
        narrate(self, "end action %td", slot - self->open);
        end_action(self, slot);
    }
}

void step_nested_action(world *self)
{
    const open_action *outer = choose_slot(self);
    if (!outer->action || outer->count == 0) {
        return;
    }
    open_action inner = {.on = outer->on, .will_cancel = outer->will_cancel, .count = 1};
    part *what = &inner.parts[0];
    *what = outer->parts[random_below(&self->random, outer->count)];
    what->operand.mode &= choose_mode(self);
    shrink(self, what);
    if (what->operand.mode && what->operand.buffer && begin_action(self, &inner)) {
        narrate(self, "  was nested in action %td", outer - self->open);
        end_action(self, &inner);
    }
}
