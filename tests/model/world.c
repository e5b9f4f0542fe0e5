/* What every step shares: telling the model of a use, and checking a call's status. */
#include "tests/model/world.h"

#include <stdarg.h>
#include <stdio.h>

/* A move of this many rows, with gaps no wider, may be widened to its span. */
enum {
    WIDENED_ROWS = 1024,
    WIDENED_GAP = 64,
};

void narrate(const world *self, const char *format, ...)
{
    if (!self->program->verbose) {
        return;
    }
    char line[256];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    (void)fprintf(stderr, "%5zu %s\n", self->step, line);
}

void narrate_part(const world *self, const char *call, const context_slot *where, const part *what)
{
    static const char *const modes[] = {"fix", "read", "write", "update"};
    narrate(self, "%s on context %td (place %d): %s %p+%zu, %zu bytes x %zu rows, %zu apart", call,
            where - self->contexts, where->place, modes[what->operand.mode], (void *)what->backing,
            what->region.offset, what->region.bytes, what->region.rows, what->region.stride);
    if (planes_of(what) > 1) {
        narrate(self, "  in %zu planes, %zu apart", planes_of(what),
                plane_of(what, 1).offset - what->region.offset);
    }
}

static bool parts_overlap(const part *a, const part *b)
{
    for (size_t pair = 0; pair < planes_of(a) * planes_of(b); pair++) {
        if (regions_overlap(plane_of(a, pair / planes_of(b)), plane_of(b, pair % planes_of(b)))) {
            return true;
        }
    }
    return false;
}

bool conflicts_with(const open_action *open, const part *what)
{
    for (size_t i = 0; open->action && i < open->count; i++) {
        const part *held = &open->parts[i];
        if (held->backing == what->backing &&
            ((held->operand.mode | what->operand.mode) & GPUBUF_WRITE) &&
            parts_overlap(held, what)) {
            return true;
        }
    }
    return false;
}

bool is_held(const world *self, const part *what)
{
    for (size_t i = 0; i < OPEN_ACTIONS; i++) {
        if (conflicts_with(&self->open[i], what)) {
            return true;
        }
    }
    return false;
}

/* The check flow refuses a read of bytes that were never written. */
bool may_read(const world *self, const part *what)
{
    for (size_t plane = 0; self->program->stack.flow == FLOW_check && plane < planes_of(what);
         plane++) {
        if (!shadow_is_known(&what->backing->shadow, plane_of(what, plane))) {
            return false;
        }
    }
    return true;
}

void mark_used(world *self, backing *bytes)
{
    bytes->used_since_raw = true;
    self->step_inexact |= bytes->inexact;
    self->step_may_widen |= bytes->may_widen;
}

static void note_stride(backing *bytes, gpubuf_region region)
{
    if (region.rows > 1 && region.bytes < region.stride) {
        bytes->may_widen |= bytes->first_stride && bytes->first_stride != region.stride;
        bytes->may_widen |=
            region.rows >= WIDENED_ROWS && region.stride - region.bytes <= WIDENED_GAP;
        bytes->first_stride = bytes->first_stride ? bytes->first_stride : region.stride;
    }
}

/* Planes without gaps are the rows of a tile. */
static void note_strides(const part *what)
{
    const gpubuf_region plane = what->region;
    note_stride(what->backing, plane);
    if (region_span(plane) == region_size(plane) && planes_of(what) > 1) {
        note_stride(what->backing,
                    (gpubuf_region){plane.offset, region_size(plane), planes_of(what),
                                    plane_of(what, 1).offset - plane.offset});
    }
}

void expect_read(world *self, const part *what, int place)
{
    note_strides(what);
    mark_used(self, what->backing);
    for (size_t plane = 0; plane < planes_of(what); plane++) {
        shadow_read_at(&what->backing->shadow, plane_of(what, plane), place, self->program->peers,
                       &self->expected);
    }
}

void expect_write(world *self, const part *what, int place)
{
    backing *bytes = what->backing;
    note_strides(what);
    mark_used(self, bytes);
    for (size_t plane = 0; plane < planes_of(what); plane++) {
        shadow_write_at(&bytes->shadow, plane_of(what, plane), place);
    }
    if (region_size(what->region) == bytes->shadow.bytes && !bytes->fixed && !bytes->open_uses) {
        bytes->inexact = bytes->may_widen = false;
        bytes->first_stride = 0;
    }
}

part all_of(const handle *of, gpubuf_mode mode)
{
    const size_t size = of->backing->element_size;
    return (part){.backing = of->backing,
                  .operand = gpubuf_range(of->buffer, mode, 0, of->length),
                  .region = contiguous(of->offset * size, of->length * size)};
}

gpubuf_buffer *view_of(const part *what)
{
    gpubuf_buffer *view = NULL;
    REQUIRE_OK(gpubuf_buffer_view(what->operand.buffer, what->operand.offset, what->operand.length,
                                  &view));
    return view;
}

static fault choose_fault(world *self)
{
    static const char *const functions[] = {
        "cuEventRecord",     "cuEventSynchronize", "cuStreamSynchronize",
        "cuStreamWaitEvent", "cuEventQuery",       "cuEventCreate",
        "cuStreamCreate",    "cuMemcpyAsync",      "cuMemcpy2DAsync",
        "cuMemHostRegister", "cuMemMap",           "cuMemUnmap",
        "cuMemAlloc"};
    const program *setup = self->program;
    const size_t rarity =
        setup->loops ? 8 : 1; /* or so many calls would fail that none is learned */
    if (setup->persistent && setup->faults == FAULT_DRIVER && random_one_in(&self->noise, 2)) {
        return (fault){FAULT_DRIVER, FAULT_ONE_FUNCTION,
                       functions[random_below(&self->noise, COUNT_OF(functions))],
                       random_between(&self->noise, 1, 2 * rarity)};
    }
    return (fault){setup->faults, setup->persistent ? FAULT_EVERY_CALL : FAULT_ONCE, NULL,
                   random_between(&self->noise, 1, 16 * rarity)};
}

void arm_fault(world *self)
{
    if (self->program->faults != FAULT_NONE) {
        fault_arm(choose_fault(self));
    }
}

static bool disarm_fault(world *self)
{
    fault_stop(self->program->faults); /* first, since the library's threads may yet meet it */
    const char *failed = fault_fired(self->program->faults);
    if (failed) {
        narrate(self, "  %s was made to fail", failed);
        self->leak_forced |= !self->program->persistent && fault_forces_leak(failed);
    }
    /* Only its own user may record on such a stream, so after a failure gpubuf asks for this. */
    for (size_t i = 0; failed && self->program->persistent && i < CONTEXTS; i++) {
        if (self->contexts[i].at_once) {
            REQUIRE_OK(gpubuf_context_synchronize(self->contexts[i].context));
        }
    }
    return failed != NULL;
}

bool release_was_refused(world *self, const char *call, gpubuf_status status)
{
    const program *setup = self->program;
    const bool planted = disarm_fault(self);
    if (status == GPUBUF_OK) {
        return false;
    }
    REQUIRE(planted && fault_explains(setup->faults, status) &&
                (setup->faults == FAULT_DRIVER || fault_stopped_write_back()),
            "%s gave %s: %s", call, gpubuf_status_name(status), gpubuf_last_error());
    narrate(self, "  refused: %s", gpubuf_last_error());
    return true;
}

/* Then a want of memory may be BUSY, since ending the action could cure it. */
static bool has_open_action(const world *self)
{
    bool any = false;
    for (size_t i = 0; i < OPEN_ACTIONS; i++) {
        any |= self->open[i].action != NULL;
    }
    return any;
}

static bool holds_device_memory(const world *self)
{
    bool holds = has_open_action(self);
    for (size_t i = 0; i < BLOCKS; i++) {
        holds |= self->blocks[i].pointer != NULL;
    }
    for (size_t i = 0; i < HANDLES; i++) {
        const handle *slot = &self->handles[i];
        holds |= slot->buffer &&
                 (slot->fixed_at || slot->backing->acquired_at > place_bit(GPUBUF_HOST) ||
                  (slot->backing->wrapped && slot->backing->wrapped_at->place != GPUBUF_HOST));
    }
    return holds;
}

bool call_succeeded(world *self, const char *call, gpubuf_status status)
{
    const bool planted = disarm_fault(self);
    self->may_have_unsaved_writes &= has_open_action(self);
    if (status == GPUBUF_OK) {
        return true;
    }
    const bool crowded = self->program->memory != MEMORY_AMPLE &&
                         (self->step_may_not_fit || self->leak_forced || holds_device_memory(self));
    const bool excused =
        (planted && fault_explains(self->program->faults, status)) ||
        ((planted || self->may_have_unsaved_writes) && status == GPUBUF_ERROR_BUSY &&
         has_open_action(self)) ||
        (crowded && (status == GPUBUF_ERROR_OUT_OF_MEMORY || status == GPUBUF_ERROR_BUSY));
    REQUIRE(excused && *gpubuf_last_error(), "%s gave %s: %s", call, gpubuf_status_name(status),
            gpubuf_last_error());
    narrate(self, "  refused: %s", gpubuf_last_error());
    self->totals->refusals++;
    for (size_t i = 0; i < HANDLES; i++) {
        if (self->handles[i].fixed_at) {
            mark_used(self, self->handles[i].backing); /* it may have begun to move bytes */
        }
    }
    return false;
}
