/* Steps in which the library itself copies, fills, moves or waits. */
#include "tests/model/steps.h"

#include <string.h>

static void expect_store(world *self, const part *what, int place, const uint8_t *packed)
{
    expect_write(self, what, place);
    shadow_store(&what->backing->shadow, what->region, packed);
    self->totals->actions++;
}

void step_set_data(world *self)
{
    part what;
    const bool strided = random_one_in(&self->random, 2);
    if (!choose_free_part(self, strided ? SHAPE_STRIDED : SHAPE_RANGE, GPUBUF_WRITE, &what)) {
        return;
    }
    narrate_part(self, "set_data", &self->contexts[0], &what);
    const gpubuf_operand *at = &what.operand;
    uint8_t packed[MAX_PART_BYTES];
    random_fill(&self->random, packed, region_size(what.region));
    if (ATTEMPT(self, gpubuf_set_data(at->buffer, packed, at->offset, strided ? at->row_stride : 1,
                                      at->length * at->rows))) {
        expect_store(self, &what, GPUBUF_HOST, packed);
    }
}

void get_data(world *self, const part *what, bool strided)
{
    narrate_part(self, "get_data", &self->contexts[0], what);
    const gpubuf_operand *at = &what->operand;
    uint8_t packed[MAX_PART_BYTES];
    if (ATTEMPT(self, gpubuf_get_data(at->buffer, packed, at->offset, strided ? at->row_stride : 1,
                                      at->length * at->rows))) {
        expect_read(self, what, GPUBUF_HOST);
        shadow_require(&what->backing->shadow, what->region, packed);
        self->totals->actions++;
    }
}

void step_get_data(world *self)
{
    part what;
    const bool strided = random_one_in(&self->random, 2);
    if (choose_free_part(self, strided ? SHAPE_STRIDED : SHAPE_RANGE, GPUBUF_READ, &what)) {
        get_data(self, &what, strided);
    }
}

void step_set_or_fill(world *self)
{
    part what;
    if (!choose_free_part(self, SHAPE_RANGE, GPUBUF_WRITE, &what)) {
        return;
    }
    const context_slot *where = choose_context(self);
    const bool fill = random_one_in(&self->random, 2);
    narrate_part(self, fill ? "fill" : "set", where, &what);
    const size_t period = fill ? what.backing->element_size : what.region.bytes;
    const uint8_t *noise = tape_noise(self->tape, &self->random, period);
    uint8_t packed[MAX_PART_BYTES];
    for (size_t at = 0; at < what.region.bytes; at += period) {
        memcpy(packed + at, noise, period);
    }
    gpubuf_buffer *view = view_of(&what);
    if (fill ? ATTEMPT(self, gpubuf_buffer_fill(view, where->context, packed))
             : ATTEMPT(self, gpubuf_buffer_set(view, where->context, noise))) {
        expect_store(self, &what, where->place, packed);
    }
    REQUIRE_OK(gpubuf_buffer_release(view));
}

static void cut_to(part *what, size_t bytes)
{
    what->operand.length = bytes / what->backing->element_size;
    what->region = contiguous(what->region.offset, bytes);
}

void step_copy(world *self)
{
    part to;
    part from;
    if (!choose_free_part(self, SHAPE_RANGE, GPUBUF_WRITE, &to) ||
        !choose_free_part(self, SHAPE_RANGE, GPUBUF_READ, &from)) {
        return;
    }
    const size_t unit = to.backing->element_size * from.backing->element_size;
    const size_t bytes = min_size(to.region.bytes, from.region.bytes) / unit * unit;
    if (bytes == 0) {
        return;
    }
    cut_to(&to, bytes);
    cut_to(&from, bytes);
    const context_slot *where = choose_context(self);
    narrate_part(self, "copy", where, &to);
    narrate_part(self, "copy", where, &from);
    gpubuf_buffer *views[] = {view_of(&to), view_of(&from)};
    if (ATTEMPT(self, gpubuf_buffer_copy(views[0], where->context, views[1]))) {
        expect_read(self, &from, where->place);
        expect_write(self, &to, where->place);
        shadow *target = &to.backing->shadow;
        const shadow *source = &from.backing->shadow;
        memmove(target->value + to.region.offset, source->value + from.region.offset, bytes);
        memmove(target->known + to.region.offset, source->known + from.region.offset, bytes);
        self->totals->actions++;
    }
    REQUIRE_OK(gpubuf_buffer_release(views[0]));
    REQUIRE_OK(gpubuf_buffer_release(views[1]));
}

void step_discard(world *self)
{
    part what;
    if (!choose_free_part(self, SHAPE_RANGE, GPUBUF_WRITE, &what) || what.backing->fixed) {
        return;
    }
    narrate_part(self, "discard", &self->contexts[0], &what);
    gpubuf_buffer *view = view_of(&what);
    if (ATTEMPT(self, gpubuf_buffer_discard(view))) {
        shadow_discard(&what.backing->shadow, what.region);
    }
    REQUIRE_OK(gpubuf_buffer_release(view));
}

static bool make_current(world *self, const context_slot *where, const part *what, part_shape shape)
{
    const gpubuf_operand *at = &what->operand;
    const bool on_host = where->place == GPUBUF_HOST;
    if (shape == SHAPE_ANY || (shape == SHAPE_STRIDED && on_host)) {
        narrate_part(self, "prefetch", where, what);
        return ATTEMPT(self, gpubuf_prefetch(where->context, at, 1));
    }
    narrate_part(self, "synchronize", where, what);
    if (shape == SHAPE_STRIDED) {
        return ATTEMPT(self, gpubuf_buffer_upload(at->buffer, where->context, at->offset,
                                                  at->row_stride, at->rows));
    }
    gpubuf_buffer *view = view_of(what);
    const bool done = ATTEMPT(self, on_host ? gpubuf_synchronize_to_host(view)
                                            : gpubuf_synchronize_to_device(view, where->context));
    REQUIRE_OK(gpubuf_buffer_release(view));
    return done;
}

void step_make_current(world *self)
{
    part what;
    const part_shape shape = (part_shape)random_between(&self->random, SHAPE_RANGE, SHAPE_ANY);
    const context_slot *where = choose_context(self);
    if (choose_free_part(self, shape, GPUBUF_READ, &what) &&
        make_current(self, where, &what, shape)) {
        expect_read(self, &what, where->place);
    }
}

void step_free_device(world *self)
{
    const handle *of = choose_handle(self);
    if (!of || of->backing->open_uses || of->backing->fixed) {
        return;
    }
    backing *bytes = of->backing;
    const context_slot *where = choose_device_context(self);
    narrate(self, "free_device %p on place %d", (void *)bytes, where->place);
    const bool stays = bytes->wrapped && bytes->wrapped_at->place == where->place;
    if (ATTEMPT(self,
                gpubuf_buffer_free_device(of->buffer, where->context, 0, GPUBUF_TO_END, NULL)) &&
        !stays && !self->step_inexact) {
        shadow_evict(&bytes->shadow, where->place, &self->expected);
    }
    self->step_inexact |= bytes->inexact;
}

void step_wait(world *self)
{
    const handle *of = choose_handle(self);
    const size_t kind = random_below(&self->random, 5);
    narrate(self, "wait of kind %zu", kind);
    if (kind == 0 && of) {
        (void)ATTEMPT(self, gpubuf_wait_till_finished(of->buffer));
    } else if (kind == 1 && of) {
        (void)ATTEMPT(self, gpubuf_wait_till_released(of->buffer));
    } else if (kind == 2) {
        (void)ATTEMPT(self, gpubuf_trim(self->runtime));
    } else if (kind == 3) {
        let_the_gpu_catch_up();
    } else {
        const context_slot *where = choose_context(self);
        (void)ATTEMPT(self, gpubuf_context_synchronize(where->context));
    }
}
