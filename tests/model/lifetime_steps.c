/* Steps that make and release buffers, views, wrapped memory and contexts, with work in flight. */
#include "tests/model/steps.h"

#include <stdlib.h>
#include <string.h>

static handle *free_slot(world *self)
{
    handle *slot = &self->handles[random_below(&self->random, HANDLES)];
    return slot->buffer ? NULL : slot;
}

/* Under a tight limit, some buffers fill most of the room and some exceed it. */
static size_t choose_bytes(world *self)
{
    const size_t room = room_bytes(self->program);
    const bool mostly_small = self->program->memory == MEMORY_AMPLE && !self->program->fine_strides;
    const size_t kind = random_below(&self->random, mostly_small ? 24 : 6 - self->program->loops);
    if (kind == 0) {
        return random_between(&self->random, room + 64, room + room / 2);
    }
    if (kind < 4) {
        return random_between(&self->random, MAX_PART_BYTES, room / 2);
    }
    return random_between(&self->random, 1, random_one_in(&self->random, 2) ? 64 : MAX_PART_BYTES);
}

static handle new_handle(world *self, size_t most_bytes)
{
    static const size_t sizes[] = {1, 2, 3, 4, 4, 8, 12};
    backing *bytes = calloc(1, sizeof *bytes);
    REQUIRE(bytes, "no memory for the model");
    bytes->element_size = sizes[random_below(&self->random, COUNT_OF(sizes))];
    const size_t length =
        max_size(1, min_size(choose_bytes(self), most_bytes) / bytes->element_size);
    bytes->row_stride = random_between(&self->random, 2, length / 16 + 2);
    bytes->handles = 1;
    bytes->next = self->backings;
    self->backings = bytes;
    shadow_init(&bytes->shadow, length * bytes->element_size);
    narrate(self, "new buffer %p: %zu elements of %zu bytes", (void *)bytes, length,
            bytes->element_size);
    return (handle){.backing = bytes, .length = length};
}

void step_create(world *self)
{
    handle *slot = free_slot(self);
    if (slot) {
        *slot = new_handle(self, SIZE_MAX);
        REQUIRE_OK(gpubuf_buffer_create(self->runtime, slot->length, slot->backing->element_size,
                                        &slot->buffer));
    }
}

static part whole(backing *bytes)
{
    return (part){.backing = bytes, .region = contiguous(0, bytes->shadow.bytes)};
}

static uint8_t *new_host_memory(world *self, size_t bytes)
{
    uint8_t *memory = malloc(bytes);
    REQUIRE(memory, "no memory to wrap");
    random_fill(&self->noise, memory, bytes);
    return memory;
}

static void expect_wrapped(backing *bytes, uint8_t *memory, context_slot *where)
{
    bytes->wrapped = memory;
    bytes->wrapped_at = where;
    shadow_write_at(&bytes->shadow, whole(bytes).region, where->place);
    if (where->place == GPUBUF_HOST) {
        shadow_store(&bytes->shadow, whole(bytes).region, memory);
    }
}

static placed_region wrapped_region(backing *bytes)
{
    return (placed_region){&bytes->shadow, whole(bytes).region, bytes->wrapped,
                           bytes->shadow.bytes};
}

void step_wrap(world *self)
{
    handle *slot = free_slot(self);
    context_slot *where =
        random_one_in(&self->random, 3) ? choose_device_context(self) : &self->contexts[0];
    const bool on_host = where->place == GPUBUF_HOST;
    void *memory = NULL;
    if (!slot ||
        (!on_host && !ATTEMPT(self, gpubuf_malloc(where->context, MAX_PART_BYTES, &memory)))) {
        return;
    }
    *slot = new_handle(self, on_host ? MAX_WRAPPED_BYTES : MAX_PART_BYTES);
    backing *bytes = slot->backing;
    bytes->read_only = random_one_in(&self->random, 6);
    narrate(self, "  wraps memory of place %d%s", where->place,
            bytes->read_only ? ", read-only" : "");
    expect_wrapped(bytes, on_host ? new_host_memory(self, bytes->shadow.bytes) : memory, where);
    if (!on_host) {
        tape_write(self->tape, where->context, wrapped_region(bytes), &self->noise);
    }
    const gpubuf_wrap_options options = {.size = sizeof options,
                                         .flags = bytes->read_only ? GPUBUF_WRAP_READ_ONLY : 0};
    REQUIRE_OK(gpubuf_buffer_wrap(where->context, bytes->wrapped, slot->length, bytes->element_size,
                                  &options, &slot->buffer));
}

/* The library has let wrapped memory go: it must hold the contents, and be ours to free. */
static void take_back_wrapped(world *self, backing *bytes)
{
    const part all = whole(bytes);
    const context_slot *where = bytes->wrapped_at;
    expect_read(self, &all, where->place);
    if (where->place == GPUBUF_HOST) {
        shadow_require(&bytes->shadow, all.region, bytes->wrapped);
        memset(bytes->wrapped, 0, bytes->shadow.bytes);
        free(bytes->wrapped);
    } else {
        tape_read(self->tape, where->context, wrapped_region(bytes));
        REQUIRE_OK(gpubuf_free(where->context, bytes->wrapped));
    }
}

void forget_if_unused(world *self, backing *bytes)
{
    if (bytes->handles == 0 && bytes->open_uses == 0) {
        if (bytes->wrapped) {
            take_back_wrapped(self, bytes);
        }
        backing **link = &self->backings;
        while (*link != bytes) {
            link = &(*link)->next;
        }
        *link = bytes->next;
        shadow_free(&bytes->shadow);
        free(bytes);
    }
}

void step_view(world *self)
{
    handle *slot = free_slot(self);
    part what;
    if (slot && choose_part(self, NULL, SHAPE_RANGE, GPUBUF_READ, &what)) {
        *slot = (handle){.buffer = view_of(&what),
                         .backing = what.backing,
                         .offset = what.region.offset / what.backing->element_size,
                         .length = what.operand.length,
                         .is_view = true};
        what.backing->handles++;
    }
}

static void hide_from_open_actions(world *self, const gpubuf_buffer *released)
{
    for (size_t i = 0; i < OPEN_ACTIONS; i++) {
        for (size_t j = 0; j < self->open[i].count; j++) {
            gpubuf_operand *operand = &self->open[i].parts[j].operand;
            operand->buffer = operand->buffer == released ? NULL : operand->buffer;
        }
    }
}

void release_handle(world *self, handle *slot)
{
    backing *bytes = slot->backing;
    narrate(self, "release a handle of %p, one of %d", (void *)bytes, bytes->handles);
    INSIST(self, gpubuf_buffer_release(slot->buffer));
    hide_from_open_actions(self, slot->buffer);
    self->step_inexact |= bytes->inexact;
    self->step_may_widen |= bytes->may_widen;
    bytes->fixed &= !slot->fixed_at;
    *slot = (handle){0};
    bytes->handles--;
    forget_if_unused(self, bytes);
}

/* Inside the program's own action, wrapped memory is written back when that action ends. No call is
   then left to repeat, so planted faults are kept away from that. */
void step_release(world *self)
{
    handle *slot = choose_handle(self);
    if (slot && !(slot->backing->wrapped && slot->backing->open_uses &&
                  self->program->faults != FAULT_NONE)) {
        release_handle(self, slot);
    }
}

void step_replace_host(world *self)
{
    const handle *of = choose_handle(self);
    backing *bytes = of ? of->backing : NULL;
    if (!bytes || of->length * bytes->element_size != bytes->shadow.bytes || bytes->open_uses ||
        bytes->fixed || bytes->shadow.bytes > MAX_WRAPPED_BYTES) {
        return;
    }
    narrate(self, "replace_host %p", (void *)bytes);
    uint8_t *memory = new_host_memory(self, bytes->shadow.bytes);
    if (!ATTEMPT(self, gpubuf_buffer_replace_host(of->buffer, memory, NULL))) {
        free(memory);
        return;
    }
    if (bytes->wrapped) {
        take_back_wrapped(self, bytes);
    }
    expect_wrapped(bytes, memory, &self->contexts[0]);
    bytes->read_only = false;
}

void open_context(world *self, context_slot *slot)
{
    gpubuf_context_options options = {.size = sizeof options};
    const bool on_gpu = slot->place != GPUBUF_HOST && gpubuf_has_device(self->runtime);
    const size_t kind = on_gpu ? random_below(&self->random, 8) : SIZE_MAX;
    if (kind <= 2) {
        options.flags =
            GPUBUF_CONTEXT_BORROW_STREAM | (kind == 1 ? GPUBUF_CONTEXT_RECORD_AT_ONCE : 0);
    }
    /* Kind 2 borrows the legacy stream, where there is one. */
    if (kind <= 1 || (kind == 2 && testing_opencl())) {
        gpubuf_context *maker = new_context(self->runtime, slot->place);
        options.stream = new_stream(maker);
        REQUIRE_OK(gpubuf_context_release(maker));
    }
    slot->borrowed = options.stream;
    slot->at_once = options.flags & GPUBUF_CONTEXT_RECORD_AT_ONCE;
    narrate(self, "context %td: flags %u, stream %p", slot - self->contexts, options.flags,
            (void *)options.stream);
    REQUIRE_OK(gpubuf_context_create_with(self->runtime, slot->place, &options, &slot->context));
}

void close_context(world *self, context_slot *slot)
{
    slot->at_once = false;
    /* The check flow stages its copies on the context's stream. A staging slot whose event was
       never recorded is given up for good if the driver also fails while that stream ends. */
    if (self->program->stack.flow == FLOW_check && self->program->faults != FAULT_NONE) {
        REQUIRE_OK(gpubuf_context_synchronize(slot->context));
    }
    INSIST(self, gpubuf_context_release(slot->context));
    if (slot->borrowed) {
        destroy_stream(slot->borrowed);
    }
}

void step_replace_context(world *self)
{
    context_slot *slot = choose_context(self);
    for (size_t i = 0; i < OPEN_ACTIONS; i++) {
        if (self->open[i].action && self->open[i].on == slot) {
            return;
        }
    }
    for (size_t i = 0; i < HANDLES; i++) {
        if (self->handles[i].fixed_at == slot) {
            unfix_handle(self, &self->handles[i]);
        }
    }
    for (block *held = self->blocks; held != self->blocks + BLOCKS; held++) {
        if (held->on == slot && slot->at_once) {
            free_block(self, held, slot);
        } else if (held->on == slot) {
            held->on = NULL; /* it stays valid, but the new stream does not follow the old */
        }
    }
    close_context(self, slot);
    open_context(self, slot);
}

/* A library comes, makes a call, and goes. Then the last opener does, and one takes its place. */
void step_open_shared(world *self)
{
    gpubuf_runtime *library = NULL;
    narrate(self, "open the shared runtime");
    if (!ATTEMPT(self, gpubuf_open_shared(&library))) {
        return;
    }
    REQUIRE(library == self->runtime, "a library was given another runtime");
    step_action(self);
    INSIST(self, gpubuf_close(library));
    if (self->program->stack.flow != FLOW_check) { /* which would call what is live a leak */
        REQUIRE_OK(gpubuf_close(self->runtime));
        REQUIRE_OK(gpubuf_open_shared(&library));
        REQUIRE(library == self->runtime, "the live contexts did not keep the runtime shared");
    }
}
