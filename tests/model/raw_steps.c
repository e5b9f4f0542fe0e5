/* Steps that use memory outside actions: fixed addresses, and blocks of the bare allocator. */
#include "tests/model/steps.h"
#include "tests/support/actor.h"
#include "tests/support/kernels.h"

void step_fix(world *self)
{
    handle *of = choose_handle(self);
    if (!of || of->backing->fixed || of->backing->open_uses) {
        return;
    }
    const gpubuf_mode mode =
        (gpubuf_mode)random_below(&self->random, of->backing->read_only ? 2 : 4);
    const part what = all_of(of, mode);
    context_slot *where = choose_context(self);
    if (what.region.bytes > MAX_PART_BYTES || !may_read(self, &what)) {
        return;
    }
    narrate_part(self, "fix", where, &what);
    if (where->at_once && mode != GPUBUF_FIX_ONLY) {
        REQUIRE_STATUS(gpubuf_buffer_fix(of->buffer, where->context, mode, NULL),
                       GPUBUF_ERROR_UNSUPPORTED);
    } else if (ATTEMPT(self,
                       gpubuf_buffer_fix(of->buffer, where->context, mode, &of->fixed_address))) {
        of->fixed_at = where;
        of->fixed_mode = mode;
        of->backing->host_address_given |= where->place == GPUBUF_HOST;
        of->backing->fixed = of->backing->inexact = self->step_inexact = true;
        of->backing->used_since_raw = false;
        if (mode == GPUBUF_WRITE) {
            tape_write(self->tape, where->context,
                       (placed_region){&of->backing->shadow, what.region, of->fixed_address,
                                       what.region.bytes},
                       &self->noise);
        }
    }
}

static handle *choose_fixed(world *self)
{
    const size_t first = random_below(&self->random, HANDLES);
    for (size_t i = 0; i < HANDLES; i++) {
        handle *slot = &self->handles[(first + i) % HANDLES];
        if (slot->fixed_at) {
            self->step_inexact = true;
            return slot;
        }
    }
    return NULL;
}

/* Exactly what gpubuf_buffer_fix() asks for after an action elsewhere. */
static bool wait_for_address(world *self, const handle *of)
{
    if (of->fixed_at->place != GPUBUF_HOST) {
        return ATTEMPT(self, gpubuf_synchronize_to_device(of->buffer, of->fixed_at->context));
    }
    return ATTEMPT(self, gpubuf_synchronize_to_host(of->buffer));
}

static void require_same_address(world *self, const handle *of)
{
    part what = all_of(of, GPUBUF_READ);
    gpubuf_action *action = NULL;
    if (ATTEMPT(self, gpubuf_prepare_action(of->fixed_at->context, &what.operand, 1, &action))) {
        REQUIRE(what.operand.pointer == of->fixed_address, "a fixed copy has moved");
        REQUIRE_OK(gpubuf_register_action(action));
    }
}

/* Asking again gives the same address, and takes one more unfix. */
void step_fix_again(world *self)
{
    handle *of = choose_fixed(self);
    void *address = NULL;
    if (!of || of->backing->open_uses || of->fixed_mode == GPUBUF_WRITE) {
        return;
    }
    narrate(self, "fix %p again", (void *)of->backing);
    if (ATTEMPT(self,
                gpubuf_buffer_fix(of->buffer, of->fixed_at->context, of->fixed_mode, &address))) {
        REQUIRE(address == of->fixed_address, "a fixed copy has moved");
        of->repeated_fixes++;
    }
}

void step_use_address(world *self)
{
    handle *of = choose_fixed(self);
    if (!of || of->backing->open_uses) {
        return;
    }
    const part what = all_of(of, of->fixed_mode & choose_mode(self));
    const bool writes = what.operand.mode & GPUBUF_WRITE;
    narrate_part(self, "use the address", of->fixed_at, &what);
    if (!what.operand.mode) {
        require_same_address(self, of);
        return;
    }
    if (of->backing->used_since_raw && !wait_for_address(self, of)) {
        return;
    }
    of->backing->used_since_raw &= !writes;
    const placed_region raw = {&of->backing->shadow, what.region, of->fixed_address,
                               what.region.bytes};
    if (what.operand.mode & GPUBUF_READ) {
        tape_read(self->tape, of->fixed_at->context, raw);
    }
    if (writes) {
        tape_write(self->tape, of->fixed_at->context, raw, &self->noise);
    }
}

void unfix_handle(world *self, handle *slot)
{
    narrate(self, "unfix %p", (void *)slot->backing);
    for (; slot->repeated_fixes > 0; slot->repeated_fixes--) {
        INSIST(self, gpubuf_buffer_unfix(slot->buffer, slot->fixed_at->context));
    }
    INSIST(self, gpubuf_buffer_unfix(slot->buffer, slot->fixed_at->context));
    slot->fixed_at = NULL;
    slot->backing->fixed = false;
    self->step_inexact = true;
}

void step_unfix(world *self)
{
    handle *of = choose_fixed(self);
    if (of && of->repeated_fixes > 0 && random_one_in(&self->random, 2)) {
        narrate(self, "unfix %p once", (void *)of->backing);
        INSIST(self, gpubuf_buffer_unfix(of->buffer, of->fixed_at->context));
        of->repeated_fixes--;
    } else if (of) {
        unfix_handle(self, of);
    }
}

static placed_region block_region(block *slot)
{
    return (placed_region){&slot->shadow, contiguous(0, slot->shadow.bytes), slot->pointer,
                           slot->shadow.bytes};
}

void free_block(world *self, block *slot, const context_slot *through)
{
    narrate(self, "free %p through context %td", slot->pointer, through - self->contexts);
    if (slot->on) {
        tape_read(self->tape, slot->on->context, block_region(slot));
    }
    if (slot->on && slot->on->at_once) {
        INSIST(self, gpubuf_free_after(through->context, slot->pointer, &slot->on->context, 1));
    } else {
        INSIST(self, gpubuf_free(through->context, slot->pointer));
    }
    shadow_free(&slot->shadow);
    *slot = (block){0};
}

void step_block(world *self)
{
    block *slot = &self->blocks[random_below(&self->random, BLOCKS)];
    context_slot *where = choose_context(self);
    if (slot->pointer) {
        free_block(self, slot, slot->on && random_one_in(&self->random, 2) ? slot->on : where);
        return;
    }
    const size_t bytes = random_between(&self->random, 1, MAX_PART_BYTES);
    /* Page-locked blocks are refused at host_limit. */
    self->step_may_not_fit = where->place == GPUBUF_HOST;
    if (ATTEMPT(self, gpubuf_malloc(where->context, bytes, &slot->pointer))) {
        narrate(self, "malloc %p, %zu bytes, on context %td", slot->pointer, bytes,
                where - self->contexts);
        slot->on = where;
        shadow_init(&slot->shadow, bytes);
        tape_write(self->tape, where->context, block_region(slot), &self->noise);
    }
}

/* Takes much of the room for a moment, and writes its last byte. */
void step_squeeze(world *self)
{
    const size_t room = room_bytes(self->program);
    const size_t bytes = random_between(&self->random, room / 2, room);
    const context_slot *where = choose_device_context(self);
    void *taken = NULL;
    narrate(self, "squeeze %zu bytes onto place %d", bytes, where->place);
    if (ATTEMPT(self, gpubuf_malloc(where->context, bytes, &taken))) {
        const uint8_t *noise = tape_noise(self->tape, &self->noise, 1);
        kernel_move(where->context, (gpubuf_move){(char *)taken + bytes - 1, noise, 1, 1, 1, 1});
        INSIST(self, gpubuf_free(where->context, taken));
    }
}

/* Asks for memory that buffers have. With ample memory it asks for what is free, and none moves. */
void step_make_room(world *self)
{
    const program *setup = self->program;
    const context_slot *where = choose_context(self);
    const bool is_measured = where->place != GPUBUF_HOST && stack_is_mirrored(&setup->stack) &&
                             !gpu_is_real() && setup->memory != MEMORY_AMPLE;
    size_t bytes = random_between(&self->random, 0, MAX_PART_BYTES);
    if (is_measured && setup->loops && !setup->stack.pooled) {
        other_threads_settle(); /* or what the worker spills could count as resident and as free */
    }
    if (is_measured) {
        const size_t resident = device_counter(self->runtime, "device_resident", where->place);
        bytes = free_on_device(self->runtime, where->place) +
                random_between(&self->random, 0, resident);
    }
    narrate(self, "make room for %zu bytes on place %d", bytes, where->place);
    self->step_may_not_fit = setup->stack.pooled; /* the ballast keeps its piece */
    if (ATTEMPT(self, gpubuf_make_room(where->context, bytes)) && is_measured) {
        REQUIRE(free_on_device(self->runtime, where->place) >= bytes, "no room was made");
    }
}

/* Nothing ends the address until a later step, so it must outlast a shortage and a trim. */
void step_acquire(world *self)
{
    const handle *of = choose_handle(self);
    if (!of || of->backing->fixed || of->backing->open_uses) {
        return;
    }
    backing *bytes = of->backing;
    const part what = all_of(of, bytes->read_only ? GPUBUF_READ : choose_mode(self));
    const context_slot *where = choose_context(self);
    if (what.region.bytes > MAX_PART_BYTES || !may_read(self, &what) || where->at_once) {
        return;
    }
    narrate_part(self, "acquire", where, &what);
    void *address = NULL;
    if (!ATTEMPT(self,
                 gpubuf_buffer_acquire(of->buffer, where->context, what.operand.mode, &address))) {
        return;
    }
    bytes->acquired_at |= place_bit(where->place);
    bytes->host_address_given |= where->place == GPUBUF_HOST;
    expect_read(self, &what, where->place);
    if (random_one_in(&self->random, 3)) {
        step_squeeze(self);
        (void)ATTEMPT(self, gpubuf_trim(self->runtime));
    }
    const placed_region raw = {&bytes->shadow, what.region, address, what.region.bytes};
    if (what.operand.mode & GPUBUF_READ) {
        tape_read(self->tape, where->context, raw);
    }
    if (what.operand.mode & GPUBUF_WRITE) {
        tape_write(self->tape, where->context, raw, &self->random);
        expect_write(self, &what, where->place);
    }
}
