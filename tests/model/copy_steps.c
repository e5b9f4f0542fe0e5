/* Steps in which the library itself copies, fills, moves or waits. */
#include "tests/model/steps.h"
#include "tests/support/actor.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void expect_store(world *self, const part *what, int place, const uint8_t *packed)
{
    expect_write(self, what, place);
    shadow_store(&what->backing->shadow, what->region, packed);
    self->totals->actions++;
}

/* Whether the call that has just failed says so. */
static bool may_have_written(void)
{
    return strstr(gpubuf_last_error(), "may have been filled") ||
           strstr(gpubuf_last_error(), "its writes still count");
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
    random_fill(&self->noise, packed, region_size(what.region));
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

static void set_or_fill(world *self, const part *what, bool fill)
{
    const context_slot *where = choose_context(self);
    narrate_part(self, fill ? "fill" : "set", where, what);
    const size_t bytes = what->region.bytes;
    const size_t period = fill ? what->backing->element_size : bytes;
    const uint8_t *noise = tape_noise(self->tape, &self->noise, period);
    uint8_t *packed = malloc(bytes);
    REQUIRE(packed, "no memory for the model");
    memcpy(packed, noise, period);
    for (size_t done = period; done < bytes; done *= 2) {
        memcpy(packed + done, packed, min_size(done, bytes - done));
    }
    gpubuf_buffer *view = view_of(what);
    if (fill ? ATTEMPT(self, gpubuf_buffer_fill(view, where->context, packed))
             : ATTEMPT(self, gpubuf_buffer_set(view, where->context, noise))) {
        expect_store(self, what, where->place, packed);
    } else if (may_have_written()) {
        shadow_discard(&what->backing->shadow, what->region);
    }
    REQUIRE_OK(gpubuf_buffer_release(view));
    free(packed);
}

void step_set_or_fill(world *self)
{
    part what;
    if (choose_free_part(self, SHAPE_RANGE, GPUBUF_WRITE, &what)) {
        set_or_fill(self, &what, random_one_in(&self->random, 2));
    }
}

static void cut_to(part *what, size_t bytes)
{
    what->operand.length = bytes / what->backing->element_size;
    what->region = contiguous(what->region.offset, bytes);
}

static void copy_part(world *self, part to, part from)
{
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
    } else if (may_have_written()) {
        shadow_discard(&to.backing->shadow, to.region);
    }
    REQUIRE_OK(gpubuf_buffer_release(views[0]));
    REQUIRE_OK(gpubuf_buffer_release(views[1]));
}

void step_copy(world *self)
{
    part to;
    part from;
    if (choose_free_part(self, SHAPE_RANGE, GPUBUF_WRITE, &to) &&
        choose_free_part(self, SHAPE_RANGE, GPUBUF_READ, &from)) {
        copy_part(self, to, from);
    }
}

/* The same on all of a buffer, which may be larger than the limit. That is no reason to refuse. */
void step_whole_buffer(world *self)
{
    const handle *target = choose_handle(self);
    if (!target || target->backing->read_only) {
        return;
    }
    const part to = all_of(target, GPUBUF_WRITE);
    const part from = all_of(choose_handle(self), GPUBUF_READ);
    if (is_held(self, &to)) {
        return;
    }
    if (random_one_in(&self->random, 2)) {
        set_or_fill(self, &to,
                    to.region.bytes > MAX_WRAPPED_BYTES || random_one_in(&self->random, 2));
    } else if (!is_held(self, &from) && may_read(self, &from)) {
        copy_part(self, to, from);
    }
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
        /* An address on the host outlasts it, and may still write. */
        what.backing->inexact |= what.backing->acquired_at & place_bit(GPUBUF_HOST);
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

static bool is_ready(world *self, const context_slot *where, const part *what)
{
    bool ready = false;
    return ATTEMPT(self, gpubuf_is_ready(where->context, &what->operand, 1, &ready)) && ready;
}

/* A yes on the host means that nothing is downloaded, and a finished prefetch means yes. */
void step_poll(world *self)
{
    part what;
    const context_slot *where = choose_context(self);
    if (!choose_part(self, NULL, SHAPE_RANGE, GPUBUF_READ, &what) || !may_read(self, &what)) {
        return;
    }
    narrate_part(self, "poll", where, &what);
    const bool ready = is_ready(self, where, &what);
    if (is_held(self, &what)) {
        bool may_nest = false;
        for (size_t i = 0; i < OPEN_ACTIONS; i++) {
            may_nest |= self->open[i].action && self->open[i].on == where;
        }
        REQUIRE(!ready || may_nest, "held bytes are ready");
    } else if (ready && where->place == GPUBUF_HOST) {
        if (self->program->loops) {
            other_threads_settle(); /* the worker's write-backs would be counted too */
        }
        const uint64_t downloaded = counter(self->runtime, "bytes_to_host");
        get_data(self, &what, false);
        /* The check flow may yet have to save a write that the driver failed. */
        REQUIRE(
            counter(self->runtime, "bytes_to_host") == downloaded ||
                (self->program->stack.flow == FLOW_check && self->program->faults != FAULT_NONE),
            "stale bytes were ready");
    } else if (make_current(self, where, &what, SHAPE_ANY)) {
        expect_read(self, &what, where->place);
        /* In a loop the prefetch may have given way to a guess that was moving the same bytes. */
        const bool is_sure = self->program->faults == FAULT_NONE && !what.backing->fixed &&
                             !self->program->loops &&
                             (where->place == GPUBUF_HOST || self->program->memory == MEMORY_AMPLE);
        if (is_sure) {
            REQUIRE_OK(gpubuf_wait_till_released(what.operand.buffer));
            REQUIRE(is_ready(self, where, &what), "a finished prefetch is not ready");
        }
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
    const bool is_whole = of->length * bytes->element_size == bytes->shadow.bytes;
    if (!is_whole && (bytes->acquired_at & place_bit(where->place))) {
        return; /* an address of the other bytes would be in the way */
    }
    bytes->acquired_at &= ~place_bit(where->place);
    narrate(self, "free_device %p on place %d", (void *)bytes, where->place);
    const bool stays = bytes->wrapped && bytes->wrapped_at->place == where->place;
    if (ATTEMPT(self,
                gpubuf_buffer_free_device(of->buffer, where->context, 0, GPUBUF_TO_END, NULL)) &&
        !stays && !self->step_inexact) {
        shadow_evict(&bytes->shadow, where->place, &self->expected);
    }
    self->step_inexact |= bytes->inexact;
    self->step_may_widen |= bytes->may_widen;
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

/* The most host memory that a buffer may keep through a trim: none if its host side is all stale.
 */
static size_t host_bytes_kept(const backing *bytes)
{
    const size_t page = (size_t)getpagesize();
    const bool may_keep = bytes->inexact || bytes->open_uses || bytes->host_address_given ||
                          shadow_has_current(&bytes->shadow, GPUBUF_HOST);
    return may_keep ? (bytes->shadow.bytes + bytes->most_spare + page - 1) / page * page : 0;
}

/* A pool may keep a slab for one live block, so the count is checked only without one. */
void step_trim(world *self)
{
    narrate(self, "trim");
    if (!ATTEMPT(self, gpubuf_trim(self->runtime)) || self->step_inexact ||
        self->program->stack.pooled || self->program->stack.opencl) {
        return;
    }
    size_t most = 0;
    for (const backing *bytes = self->backings; bytes; bytes = bytes->next) {
        most += host_bytes_kept(bytes);
    }
    for (const block *held = self->blocks; held != self->blocks + BLOCKS; held++) {
        most += held->pointer ? MAX_PART_BYTES : 0;
    }
    const uint64_t kept = counter(self->runtime, "host_reserved");
    REQUIRE(kept <= most, "a trim kept %ju page-locked bytes, of which %zu are in use",
            (uintmax_t)kept, most);
}
