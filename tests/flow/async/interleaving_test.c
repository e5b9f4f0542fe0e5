/* Another thread acts on a buffer while the flow is in the driver, without that buffer's lock. */
#include "tests/support/actor.h"
#include "tests/support/fixture.h"
#include "tests/support/support.h"

enum {
    CUDA_OUT_OF_MEMORY = 2
};

typedef struct {
    fixture here;
    gpubuf_buffer *buffer;
    gpubuf_context *far; /* on a second device */
    bool has_acted;
} scene;

/* With no pool, each allocation and each free is a call of the driver. */
static scene open_scene(void)
{
    static test_stack pinned;
    pinned = stack_of(STACK_pinned, FLOW_async);
    standin_or_skip();
    cr_assert(use_devices(2, true));
    scene self = {.here = open_fixture_with_streams(&pinned, NULL)};
    self.buffer = new_words(self.here.runtime, WORDS);
    self.far = new_context(self.here.runtime, 1);
    return self;
}

static void close_scene(const scene *self, uint32_t value)
{
    cr_assert(self->has_acted);
    check_and_release(self->buffer, value);
    ASSERT_OK(gpubuf_context_release(self->far));
    close_fixture(&self->here);
}

static void write_twos_through_an_address(void *argument)
{
    scene *const self = argument;
    gpubuf_context *const context = self->here.on[1];
    void *address = NULL;
    REQUIRE_OK(gpubuf_buffer_acquire(self->buffer, context, GPUBUF_WRITE, &address));
    REQUIRE_OK(gpubuf_begin_transfer(context)); /* so that no event follows the kernel */
    kernel_fill(context, address, 2, WORDS);
    self->has_acted = true;
}

TEST(interleaving, a_spill_does_not_read_behind_an_address_that_has_just_gone_out)
{
    scene self = open_scene();
    action_fill(self.here.on[0], self.buffer, 1);
    run_before_driver_call("cuMemHostAlloc", write_twos_through_an_address, &self);
    ASSERT_ERROR(gpubuf_buffer_free_device(self.buffer, self.here.on[0], 0, GPUBUF_TO_END, NULL),
                 GPUBUF_ERROR_BUSY, "acquired");
    cr_assert_eq(standin()->traffic().to_host, 0);
    close_scene(&self, 2);
}

static void move_the_address_to_the_first_device(void *argument)
{
    scene *const self = argument;
    REQUIRE_OK(gpubuf_buffer_unfix(self->buffer, self->far));
    write_twos_through_an_address(self);
}

TEST(interleaving, a_write_through_does_not_read_behind_an_address_that_has_just_gone_out)
{
    scene self = open_scene();
    ASSERT_OK(gpubuf_buffer_fix(self.buffer, self.far, GPUBUF_READ_WRITE, NULL));
    gpubuf_action *const action = begin_fill(self.here.on[0], gpubuf_writes(self.buffer), 1);
    run_before_driver_call("cuDeviceCanAccessPeer", move_the_address_to_the_first_device, &self);
    ASSERT_OK(gpubuf_register_action(action));
    close_scene(&self, 2);
}

typedef struct {
    scene *scene;
    gpubuf_buffer *view; /* since a handle that is being resized is for one thread */
    actor thread;
} spiller;

static void spill(void *argument)
{
    const spiller *const self = argument;
    REQUIRE_OK(
        gpubuf_buffer_free_device(self->view, self->scene->here.on[1], 0, GPUBUF_TO_END, NULL));
    self->scene->has_acted = true;
}

static void recover_and_begin_to_spill(void *argument)
{
    spiller *const self = argument;
    standin()->stop_failing();
    actor_begin(&self->thread, spill, self);
    actors_settle(&self->thread, 1);
}

TEST(interleaving, a_copy_that_could_not_be_moved_is_not_freed_under_its_resize)
{
    scene self = open_scene();
    action_fill(self.here.on[0], self.buffer, 1);
    spiller other = {.scene = &self, .view = new_view(self.buffer, 0, WORDS)};
    actor_start(&other.thread);
    standin()->keep_failing("cuStreamCreate", 1, CUDA_OUT_OF_MEMORY);
    standin()->before_call("cuMemFree", recover_and_begin_to_spill, &other);
    ASSERT_OK(gpubuf_buffer_resize(self.buffer, MIB));
    actor_finish(&other.thread);
    actor_stop(&other.thread);
    ASSERT_OK(gpubuf_buffer_release(other.view));
    ASSERT_OK(gpubuf_buffer_resize(self.buffer, WORDS));
    close_scene(&self, 1);
}
