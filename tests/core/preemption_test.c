/* A call is right wherever another thread's call falls within it. */
#include "tests/support/fixture.h"
#include "tests/support/preemption.h"
#include "tests/support/support.h"

#include <gpubuf/private_pool.h>

typedef struct {
    fixture here;
    gpubuf_context *borrower;
    gpubuf_buffer *buffer;
    void *block;
} scene;

static scene open_scene(const test_stack *stack)
{
    standin_or_skip(); /* a real driver has too many mutexes of its own */
    return (scene){.here = open_fixture_with_streams(stack, SETTINGS("log_level=none"))};
}

static void free_the_block(void *argument)
{
    const scene *const self = argument;
    REQUIRE_OK(gpubuf_free(self->here.on[1], self->block));
}

static void release_the_borrower(void *argument)
{
    REQUIRE_OK(gpubuf_context_release(((scene *)argument)->borrower));
}

static void trim_all_away(void *argument)
{
    const scene *const self = argument;
    REQUIRE_OK(gpubuf_trim(self->here.runtime));
    REQUIRE_COUNTER(&self->here, "device_reserved", 0);
}

static gpubuf_stream allocate_on_a_borrowed_stream(scene *self)
{
    gpubuf_stream stream = new_stream(self->here.on[0]);
    self->borrower = new_borrower(&self->here, stream, 0);
    self->block = new_block(self->borrower, 4 * MIB);
    return stream;
}

TEST_ON(DEFAULT_STACK, preemption, a_block_that_is_freed_while_its_context_ends_is_not_lost)
{
    bool came = true;
    for (size_t point = 1; came; point++) {
        scene self = open_scene(stack);
        gpubuf_stream stream = allocate_on_a_borrowed_stream(&self);
        preemption other = {.point = point, .job = free_the_block, .argument = &self};
        preemptions_begin(&other, 1);
        release_the_borrower(&self);
        came = preemptions_end();
        destroy_stream(stream);
        trim_all_away(&self);
        close_fixture(&self.here);
        cr_assert(came || point > 1);
    }
}

/* Each release may take the other for the last. Whether both points came. */
static bool release_both_and_free(const test_stack *stack, size_t first, size_t second)
{
    scene self = open_scene(stack);
    gpubuf_stream stream = allocate_on_a_borrowed_stream(&self);
    gpubuf_context *copy = NULL;
    REQUIRE_OK(gpubuf_context_copy(self.borrower, &copy));
    preemption others[] = {{.point = first, .job = release_the_borrower, .argument = &self},
                           {.point = second, .job = free_the_block, .argument = &self}};
    preemptions_begin(others, COUNT_OF(others));
    REQUIRE_OK(gpubuf_context_release(copy));
    const bool came = preemptions_end();
    destroy_stream(stream);
    trim_all_away(&self);
    close_fixture(&self.here);
    return came;
}

TEST_ON(DEFAULT_STACK, preemption, a_block_is_not_lost_when_its_context_and_a_copy_end_at_once)
{
    enum {
        EARLY_POINTS = 8 /* by then the copy has looked for other users */
    };
    for (size_t first = 1; first <= EARLY_POINTS; first++) {
        size_t second = first + 1;
        while (release_both_and_free(stack, first, second)) {
            second++;
        }
        cr_assert_gt(second, first + 1);
    }
}

TEST_ON(DEFAULT_STACK, preemption, a_trim_returns_only_when_another_has_given_its_part_back)
{
    bool came = true;
    for (size_t point = 1; came; point++) {
        scene self = open_scene(stack);
        self.block = new_block(self.here.on[1], 4 * MIB);
        free_the_block(&self);
        ASSERT_OK(gpubuf_context_synchronize(self.here.on[1]));
        preemption other = {.point = point, .job = trim_all_away, .argument = &self};
        preemptions_begin(&other, 1);
        trim_all_away(&self);
        came = preemptions_end();
        close_fixture(&self.here);
        cr_assert(came || point > 1);
    }
}

static void allocate_and_leave_the_pool(void *argument)
{
    scene *const self = argument;
    self->block = new_block(self->here.on[1], BYTES);
    REQUIRE_OK(gpubuf_context_use_pool(self->here.on[1], NULL));
}

TEST_ON(DEFAULT_STACK, preemption, a_private_pool_does_not_end_between_its_user_and_its_block)
{
    bool came = true;
    for (size_t point = 1; came; point++) {
        scene self = open_scene(stack);
        gpubuf_private_pool *pool = NULL;
        ASSERT_OK(gpubuf_private_pool_create(self.here.runtime, 0, &pool));
        ASSERT_OK(gpubuf_context_use_pool(self.here.on[1], pool));
        preemption other = {.point = point, .job = allocate_and_leave_the_pool, .argument = &self};
        preemptions_begin(&other, 1);
        const gpubuf_status status = gpubuf_private_pool_release(self.here.on[0], pool);
        came = preemptions_end();
        cr_assert_eq(status, GPUBUF_ERROR_BUSY);
        free_the_block(&self);
        ASSERT_OK(gpubuf_private_pool_release(self.here.on[0], pool));
        close_fixture(&self.here);
    }
}

typedef struct {
    scene scene;
    gpubuf_private_pool *pool;
} pooled_scene;

static void join_the_pool_and_free(void *argument)
{
    pooled_scene *const self = argument;
    REQUIRE_OK(gpubuf_context_use_pool(self->scene.here.on[1], self->pool));
    free_the_block(&self->scene);
}

TEST_ON(DEFAULT_STACK, preemption, a_private_pool_does_not_end_between_its_block_and_its_user)
{
    bool came = true;
    for (size_t point = 1; came; point++) {
        pooled_scene self = {.scene = open_scene(stack)};
        const fixture *const here = &self.scene.here;
        ASSERT_OK(gpubuf_private_pool_create(here->runtime, 0, &self.pool));
        ASSERT_OK(gpubuf_context_use_pool(here->on[1], self.pool));
        allocate_and_leave_the_pool(&self.scene);
        preemption other = {.point = point, .job = join_the_pool_and_free, .argument = &self};
        preemptions_begin(&other, 1);
        const gpubuf_status status = gpubuf_private_pool_release(here->on[0], self.pool);
        came = preemptions_end();
        cr_assert_eq(status, GPUBUF_ERROR_BUSY);
        ASSERT_OK(gpubuf_private_pool_release(here->on[1], self.pool));
        close_fixture(here);
    }
}

static void fill_on_the_borrower(void *argument)
{
    const scene *const self = argument;
    standin()->stop_failing();
    action_fill(self->borrower, self->buffer, 2);
}

TEST_ON(DEFAULT_STACK, preemption, a_wait_for_the_per_thread_stream_ends_no_work_of_another_thread)
{
    bool came = true;
    for (size_t point = 1; came; point++) {
        scene self = open_scene(stack);
        self.borrower = new_borrower(&self.here, PER_THREAD_STREAM, 0);
        self.buffer = new_filled(self.here.on[0], 1);
        void *const block = new_block(self.here.on[0], BYTES);
        require_buffer_holds(self.buffer, 1);
        standin()->fail_named_call("cuEventRecord", 1);
        preemption other = {.point = point, .job = fill_on_the_borrower, .argument = &self};
        preemptions_begin(&other, 1);
        REQUIRE_OK(gpubuf_free_after(self.here.on[0], block, &self.borrower, 1));
        came = preemptions_end();
        check_and_release(self.buffer, 2);
        release_the_borrower(&self);
        close_fixture(&self.here);
        cr_assert(came || point > 1);
    }
}

/* A prepare that two open actions are in the way of. */
typedef struct {
    scene scene;
    actor leaver, stayer, waiter;
    gpubuf_action *left, *stayed;
    size_t point;
    atomic_bool has_left;
} queue;

static gpubuf_operand word_of(const queue *self, size_t index)
{
    return gpubuf_range(self->scene.buffer, GPUBUF_WRITE, index, 1);
}

static void open_first_word(void *argument)
{
    queue *const self = argument;
    self->left = open_action(self->scene.here.on[0], word_of(self, 0));
}

static void open_second_word(void *argument)
{
    queue *const self = argument;
    self->stayed = open_action(self->scene.here.on[1], word_of(self, 1));
}

static void end_the_leaver(void *argument)
{
    queue *const self = argument;
    if (!atomic_exchange(&self->has_left, true)) {
        actor_stop(&self->leaver);
    }
}

static void be_refused(void *argument)
{
    queue *const self = argument;
    gpubuf_operand all = gpubuf_writes(self->scene.buffer);
    gpubuf_action *action = NULL;
    preemption other = {.point = self->point, .job = end_the_leaver, .argument = self};
    preemptions_begin(&other, 1);
    REQUIRE_STATUS(gpubuf_prepare_action(self->scene.here.on[2], &all, 1, &action),
                   GPUBUF_ERROR_BUSY);
    (void)preemptions_end();
}

TEST_ON(DEFAULT_STACK, preemption, a_waiter_hears_of_an_ended_thread_before_its_live_blocker_ends)
{
    bool came = true;
    for (size_t point = 1; came; point++) {
        queue self = {.scene = open_scene(stack), .point = point};
        self.scene.buffer = new_filled(self.scene.here.on[0], 1);
        actor_start(&self.leaver);
        actor_start(&self.stayer);
        actor_start(&self.waiter);
        actor_run(&self.leaver, open_first_word, &self);
        actor_run(&self.stayer, open_second_word, &self);
        actor_begin(&self.waiter, be_refused, &self);
        actors_settle(&self.waiter, 1);
        came = self.has_left;
        end_the_leaver(&self);
        actor_finish(&self.waiter);
        actor_stop(&self.waiter);
        actor_stop(&self.stayer);
        ASSERT_OK(gpubuf_cancel_action(self.left));
        ASSERT_OK(gpubuf_cancel_action(self.stayed));
        CLOSE_FIXTURE(&self.scene.here, self.scene.buffer);
        cr_assert(came || point > 1);
    }
}
