/* Buffers spill while the device still has room for others, and that room never costs a request. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

/* Another program holds the rest of the device. An eighth of this is the default headroom. */
#define USABLE (256 * MIB)
#define HEADROOM (USABLE / 8)
#define EACH (4 * MIB)
/* The unused ends of slabs cannot be had by buffers, and so lower that default a little. */
#define LEAST_HEADROOM (HEADROOM - EACH)

enum {
    BUFFERS = 80
};

typedef struct {
    fixture here;
    gpubuf_buffer *buffers[BUFFERS];
} full_device;

static void leave_usable(size_t bytes)
{
    standin_or_skip()->take_memory(0, standin()->settings().device_bytes - bytes);
}

static size_t free_of(size_t usable)
{
    return usable - standin()->resources().device_bytes;
}

/* Reading what was never written moves nothing, which keeps these tests quick. */
static size_t least_free_in_a_pass(const full_device *self, size_t usable)
{
    size_t least = SIZE_MAX;
    for (size_t i = 0; i < BUFFERS; i++) {
        action_touch(self->here.device, gpubuf_reads(self->buffers[i]));
        least = min_size(least, free_of(usable));
    }
    return least;
}

static full_device open_device(const test_stack *stack, const char *const *settings)
{
    leave_usable(USABLE);
    full_device self = {.here = open_fixture(stack, settings)};
    for (size_t i = 0; i < BUFFERS; i++) {
        self.buffers[i] = new_words(self.here.runtime, EACH / WORD);
    }
    return self;
}

static void close_device(const full_device *self)
{
    for (size_t i = 0; i < BUFFERS; i++) {
        ASSERT_OK(gpubuf_buffer_release(self->buffers[i]));
    }
    close_fixture(&self->here);
}

static void require_headroom_of(const test_stack *stack, const char *setting, size_t bytes)
{
    const full_device self = open_device(stack, SETTINGS(setting));
    const size_t least = least_free_in_a_pass(&self, USABLE);
    cr_assert(least >= bytes && least < bytes + 2 * EACH, "%s left %zu free", setting, least);
    close_device(&self);
}

TEST_ON(MIRRORED_STACKS, headroom, the_key_says_how_much_stays_free)
{
    const size_t device_bytes = standin_or_skip()->settings().device_bytes;
    require_headroom_of(stack, "async.headroom=auto", LEAST_HEADROOM);
    require_headroom_of(stack, "async.headroom=100MiB", 100 * MIB);
    require_headroom_of(stack, "async.headroom=1%", device_bytes / 100);
    require_headroom_of(stack, "async.headroom=none", 0);
}

TEST_ON(MIRRORED_STACKS, headroom, blocks_spill_buffers_for_it_and_then_take_it)
{
    const full_device self = open_device(stack, SETTINGS("async.headroom=32MiB"));
    (void)least_free_in_a_pass(&self, USABLE);
    void *blocks[(USABLE - HEADROOM) / EACH + 1];
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        blocks[i] = new_block(self.here.device, EACH);
        cr_assert(free_of(USABLE) >= HEADROOM || !counter(self.here.runtime, "device_resident"));
    }
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        ASSERT_OK(gpubuf_free(self.here.device, blocks[i]));
    }
    close_device(&self);
}

TEST_ON(MIRRORED_STACKS, headroom, an_action_may_take_it_and_the_next_ones_give_it_back)
{
    const full_device self = open_device(stack, NULL);
    gpubuf_buffer *all = new_words(self.here.runtime, USABLE / WORD);
    for (int released = 0; released < 2; released++) {
        action_touch(self.here.device, gpubuf_reads(all));
        cr_assert_eq(free_of(USABLE), 0);
        if (released) {
            ASSERT_OK(gpubuf_buffer_release(all));
        }
        cr_assert_geq(least_free_in_a_pass(&self, USABLE), LEAST_HEADROOM);
    }
    close_device(&self);
}

TEST_ON(MIRRORED_STACKS, headroom, a_block_that_took_it_does_not_leave_it_in_the_pool)
{
    const full_device self = open_device(stack, NULL);
    (void)least_free_in_a_pass(&self, USABLE);
    ASSERT_OK(gpubuf_free(self.here.device, new_block(self.here.device, USABLE - EACH)));
    cr_assert_geq(least_free_in_a_pass(&self, USABLE), LEAST_HEADROOM);
    close_device(&self);
}

TEST_ON(MIRRORED_STACKS, headroom, what_a_library_takes_of_it_is_made_up_for)
{
    const full_device self = open_device(stack, SETTINGS("async.headroom=32MiB"));
    (void)least_free_in_a_pass(&self, USABLE);
    leave_usable(USABLE - HEADROOM);
    cr_assert_geq(least_free_in_a_pass(&self, USABLE - HEADROOM), HEADROOM);
    close_device(&self);
}

TEST_ON(MIRRORED_STACKS, headroom, it_does_not_wait_for_an_open_action)
{
    const full_device self = open_device(stack, NULL);
    gpubuf_buffer *most = new_words(self.here.runtime, (USABLE - HEADROOM) / WORD);
    gpubuf_action *open = open_action(self.here.device, gpubuf_reads(most));
    action_touch(self.here.device, gpubuf_reads(self.buffers[0]));
    ASSERT_OK(gpubuf_register_action(open));
    ASSERT_OK(gpubuf_buffer_release(most));
    close_device(&self);
}

TEST(headroom, it_does_not_turn_a_buffer_that_fits_into_a_window)
{
    standin_settings small = standin_or_skip()->settings();
    small.device_bytes = USABLE;
    standin()->reset(&small);
    const test_stack stack = stack_of(STACK_pool, FLOW_async);
    skip_unless(stack_can_run(&stack), "needs the CUDA plugins");
    const full_device self = open_device(&stack, NULL);
    for (size_t i = 0; i < USABLE / 2 / EACH; i++) {
        action_touch(self.here.device, gpubuf_reads(self.buffers[i]));
    }
    gpubuf_buffer *half = new_words(self.here.runtime, USABLE / 2 / WORD);
    gpubuf_operand tile = gpubuf_tile(half, GPUBUF_READ, 0, 4, 4, WORDS);
    ASSERT_OK(gpubuf_register_action(prepare(self.here.device, &tile, 1)));
    cr_assert_eq(tile.pitch, WORDS);
    cr_assert_geq(free_of(USABLE), HEADROOM);
    ASSERT_OK(gpubuf_buffer_release(half));
    close_device(&self);
}

TEST_ON(GPU_POOL_STACKS, headroom, a_new_buffer_in_cached_memory_asks_the_driver_nothing)
{
    const full_device self = open_device(stack, NULL);
    for (int round = 0; round < 3; round++) {
        standin()->reset_counters();
        gpubuf_buffer *buffer = new_words(self.here.runtime, EACH / WORD);
        action_touch(self.here.device, gpubuf_writes(buffer));
        ASSERT_OK(gpubuf_buffer_release(buffer));
    }
    cr_assert_eq(standin()->calls(NULL), 0);
    close_device(&self);
}
