/* Workloads with a long past: many stale ranges, live blocks, actions or address calls. */
#include "tests/scaling/workload.h"
#include "tests/support/random.h"

#include <stdlib.h>

enum {
    BUFFERS = 4,
    CROSSING_ODDS = 256,
};

static void refresh_and_spoil_ranges(scene *self)
{
    for (size_t round = 0; round < ROUNDS; round++) {
        const size_t index = random_below(&self->random, self->size);
        action_touch(self->here.device, nth_range(self->buffer, GPUBUF_READ, index));
        action_touch(self->here.host, nth_range(self->buffer, GPUBUF_WRITE, index));
    }
}

void stale_ranges(scene *self)
{
    self->buffer = new_words(self->here.runtime, 2 * self->size * RANGE_WORDS);
    action_touch(self->here.host, gpubuf_writes(self->buffer));
    action_touch(self->here.device, gpubuf_reads(self->buffer));
    for (size_t index = 0; index < self->size; index++) {
        action_touch(self->here.host, nth_range(self->buffer, GPUBUF_WRITE, index));
    }
    measure(self, refresh_and_spoil_ranges, (size_t)2 * ROUNDS);
}

static void *new_small_block(scene *self)
{
    return new_block(self->here.device, random_between(&self->random, 1, 2 * KIB));
}

static void replace_blocks(scene *self)
{
    void **blocks = self->data;
    for (size_t round = 0; round < ROUNDS; round++) {
        void **slot = &blocks[random_below(&self->random, self->size)];
        REQUIRE_OK(gpubuf_free(self->here.device, *slot));
        *slot = new_small_block(self);
    }
}

void live_blocks(scene *self)
{
    void **blocks = self->data = new_array(self->size, sizeof *blocks);
    for (size_t i = 0; i < self->size; i++) {
        blocks[i] = new_small_block(self);
    }
    measure(self, replace_blocks, (size_t)2 * ROUNDS);
    for (size_t i = 0; i < self->size; i++) {
        REQUIRE_OK(gpubuf_free(self->here.device, blocks[i]));
    }
    free(self->data);
}

/* Most actions stay on one stream, as in a real program; a few cross to another, or the host. */
static void act_at_random(scene *self)
{
    gpubuf_buffer *const *buffers = self->data;
    for (size_t done = 0; done < self->size; done++) {
        const size_t draw = random_below(&self->random, CROSSING_ODDS);
        gpubuf_context *context = draw == 0 ? self->here.host : self->here.on[draw == 1];
        const gpubuf_mode mode =
            (gpubuf_mode)random_between(&self->random, GPUBUF_READ, GPUBUF_READ_WRITE);
        gpubuf_buffer *buffer = buffers[random_below(&self->random, BUFFERS)];
        const size_t index = random_below(&self->random, WORDS / RANGE_WORDS / 2);
        action_touch(context, random_one_in(&self->random, 2)
                                  ? gpubuf_range(buffer, mode, 0, GPUBUF_TO_END)
                                  : nth_range(buffer, mode, index));
        sample_bookkeeping();
    }
}

void long_run(scene *self)
{
    gpubuf_buffer *buffers[BUFFERS];
    watch_bookkeeping();
    for (size_t i = 0; i < BUFFERS; i++) {
        buffers[i] = new_words(self->here.runtime, WORDS);
    }
    self->data = buffers;
    measure(self, act_at_random, self->size);
    self->data = NULL;
    for (size_t i = 0; i < BUFFERS; i++) {
        REQUIRE_OK(gpubuf_buffer_release(buffers[i]));
    }
}

static void ask_for_the_address(const scene *self)
{
    void *address = NULL;
    REQUIRE_OK(
        gpubuf_buffer_device_pointer(self->buffer, self->here.device, GPUBUF_READ_WRITE, &address));
}

static void ask_again_and_read(scene *self)
{
    for (size_t round = 0; round < ROUNDS; round++) {
        uint32_t word = 0;
        ask_for_the_address(self);
        REQUIRE_OK(gpubuf_get_data(self->buffer, &word, 0, 1, 1));
    }
}

void repeated_address(scene *self)
{
    self->buffer = new_filled(self->here.device, 1);
    require_buffer_holds(self->buffer, 1);
    watch_bookkeeping();
    for (size_t i = 0; i < self->size; i++) {
        ask_for_the_address(self);
    }
    measure(self, ask_again_and_read, ROUNDS);
}
