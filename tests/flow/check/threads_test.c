/* The check flow keeps a right program right, whatever its other threads do meanwhile. */
#include "tests/support/fixture.h"
#include "tests/support/preemption.h"
#include "tests/support/support.h"

enum {
    PART = 16 /* the words that a graph writes */
};

typedef struct {
    fixture here;
    gpubuf_buffer *buffer, *view; /* of its first PART words */
    gpubuf_action *other;         /* open on here.on[1] */
    void *captured;
} scene;

static scene open_scene(const char *const *settings)
{
    static test_stack checked;
    checked = stack_of(STACK_pinned, FLOW_check);
    standin_or_skip();
    scene self = {.here = open_fixture_with_streams(&checked, settings)};
    self.buffer = new_filled(self.here.on[0], 1);
    self.view = new_view(self.buffer, 0, PART);
    return self;
}

/* A pause would only make each of the many runs longer. */
#define NO_PAUSE "check.pause_ms=0"

static void close_scene(const scene *self, uint32_t in_view)
{
    check_and_release(self->view, in_view);
    REQUIRE_COUNTER(&self->here, "check_findings", 0);
    CLOSE_FIXTURE(&self->here, self->buffer);
}

static void on_another_thread(actor_job *job, scene *self, actor *thread)
{
    actor_start(thread);
    actor_run(thread, job, self);
}

static void read_elsewhere_in_the_buffer(void *argument)
{
    scene *const self = argument;
    self->other = open_action(self->here.on[1], gpubuf_range(self->buffer, GPUBUF_READ, PART, 1));
}

static void end_the_other_action(void *argument)
{
    REQUIRE_OK(gpubuf_register_action(((scene *)argument)->other));
}

/* Within an open action on the view. */
static void capture(scene *self, gpubuf_context *context)
{
    gpubuf_operand operand = gpubuf_updates(self->view);
    REQUIRE_OK(gpubuf_context_begin_capture(context));
    REQUIRE_OK(gpubuf_register_action(prepare(context, &operand, 1)));
    REQUIRE_OK(gpubuf_context_end_capture(context));
    self->captured = operand.pointer;
}

/* As a graph would: through the address that it knows. */
static void launch(const scene *self, gpubuf_context *context, uint32_t value)
{
    gpubuf_action *const action = open_action(context, gpubuf_updates(self->view));
    kernel_fill(context, self->captured, value, PART);
    REQUIRE_OK(gpubuf_register_action(action));
}

TEST(check_threads, a_capture_keeps_its_own_shadow_and_not_a_newer_one)
{
    scene self = open_scene(SETTINGS(NO_PAUSE));
    gpubuf_context *const context = self.here.on[0];
    gpubuf_action *const outer = open_action(context, gpubuf_updates(self.view));
    actor other;
    on_another_thread(read_elsewhere_in_the_buffer, &self, &other);
    capture(&self, context);
    ASSERT_OK(gpubuf_buffer_fix(self.view, context, GPUBUF_FIX_ONLY, NULL));
    ASSERT_OK(gpubuf_register_action(outer));
    actor_run(&other, end_the_other_action, &self);
    actor_stop(&other);
    launch(&self, context, 2);
    close_scene(&self, 2);
}

TEST(check_threads, each_of_two_contexts_gets_back_the_shadow_that_it_kept)
{
    scene self = open_scene(SETTINGS(NO_PAUSE));
    gpubuf_buffer *const views[] = {self.view, new_view(self.buffer, PART, PART)};
    gpubuf_action *actions[COUNT_OF(views)];
    void *addresses[COUNT_OF(views)];
    for (size_t i = 0; i < COUNT_OF(views); i++) {
        actions[i] = open_action(self.here.on[i], gpubuf_updates(views[i]));
    }
    for (size_t i = 0; i < COUNT_OF(views); i++) {
        ASSERT_OK(gpubuf_buffer_fix(views[i], self.here.on[i], GPUBUF_FIX_ONLY, &addresses[i]));
        ASSERT_OK(gpubuf_register_action(actions[i]));
    }
    for (size_t i = 0; i < COUNT_OF(views); i++) {
        gpubuf_action *const action = open_action(self.here.on[i], gpubuf_updates(views[i]));
        kernel_fill(self.here.on[i], addresses[i], 2, PART);
        ASSERT_OK(gpubuf_register_action(action));
    }
    check_and_release(views[1], 2);
    close_scene(&self, 2);
}

TEST(check_threads, a_captured_shadow_is_not_used_once_its_buffer_has_grown)
{
    scene self = open_scene(SETTINGS(NO_PAUSE));
    gpubuf_action *const outer = open_action(self.here.on[0], gpubuf_updates(self.view));
    capture(&self, self.here.on[0]);
    ASSERT_OK(gpubuf_register_action(outer));
    ASSERT_OK(gpubuf_buffer_resize(self.buffer, (size_t)64 * WORDS));
    action_fill(self.here.on[0], self.buffer, 2);
    require_buffer_holds(self.buffer, 2);
    close_scene(&self, 2);
}

static void fix_within_an_action(void *argument)
{
    scene *const self = argument;
    gpubuf_context *const context = self->here.on[1];
    gpubuf_action *const action = open_action(context, gpubuf_updates(self->view));
    REQUIRE_OK(gpubuf_buffer_fix(self->view, context, GPUBUF_FIX_ONLY, &self->captured));
    REQUIRE_OK(gpubuf_register_action(action));
}

TEST(check_threads, an_unfix_leaves_the_shadow_that_another_thread_has_just_fixed)
{
    bool came = true;
    for (size_t point = 1; came; point++) {
        scene self = open_scene(SETTINGS(NO_PAUSE));
        ASSERT_OK(gpubuf_buffer_fix(self.buffer, self.here.host, GPUBUF_FIX_ONLY, NULL));
        preemption other = {.point = point, .job = fix_within_an_action, .argument = &self};
        preemptions_begin(&other, 1);
        REQUIRE_OK(gpubuf_buffer_unfix(self.buffer, self.here.host));
        came = preemptions_end();
        launch(&self, self.here.on[1], 2);
        close_scene(&self, 2);
        cr_assert(came || point > 1);
    }
}

static void read_and_launch_the_second_rank(void *argument)
{
    const scene *const self = argument;
    require_buffer_holds(self->view, 1);
    REQUIRE(standin()->collective(gpubuf_context_stream(self->here.on[1]), 1, 2) == 0, "no launch");
}

static void read_beside_a_collective(const char *const *settings, uint32_t flags)
{
    scene self = open_scene(settings);
    gpubuf_buffer *const result = new_words(self.here.runtime, PART);
    gpubuf_operand operand = gpubuf_writes(result);
    gpubuf_action *action = NULL;
    ASSERT_OK(gpubuf_prepare_action_with(self.here.on[0], &operand, 1, flags, NULL, &action));
    cr_assert_eq(standin()->collective(gpubuf_context_stream(self.here.on[0]), 1, 2), 0);
    kernel_fill(self.here.on[0], operand.pointer, 2, PART);
    actor other;
    on_another_thread(read_and_launch_the_second_rank, &self, &other);
    actor_stop(&other);
    ASSERT_OK(gpubuf_register_action(action));
    check_and_release(result, 2);
    close_scene(&self, 1);
}

TEST(check_threads, a_host_read_does_not_wait_for_another_threads_collective)
{
    read_beside_a_collective(SETTINGS(NO_PAUSE), GPUBUF_ACTION_COLLECTIVE);
}

TEST(check_threads, a_host_read_does_not_wait_for_an_undeclared_collective)
{
    read_beside_a_collective(SETTINGS(NO_PAUSE, "gpubuf.record_events=every_action"), 0);
}

static void begin_to_write(void *argument)
{
    scene *const self = argument;
    self->other = begin_fill(self->here.on[1], gpubuf_writes(self->view), 2);
}

static void fail_to_end_the_other_action(void *argument)
{
    standin()->fail_named_call("cuMemcpyAsync", 1);
    (void)gpubuf_register_action(((scene *)argument)->other); /* the failure may fall elsewhere */
    standin()->stop_failing();
}

TEST(check_threads, a_kept_shadow_is_not_lent_with_an_unsaved_write_in_it)
{
    bool came = true;
    for (size_t point = 1; came; point++) {
        scene self = open_scene(SETTINGS(NO_PAUSE, "log_level=none"));
        fix_within_an_action(&self);
        actor writer;
        on_another_thread(begin_to_write, &self, &writer);
        gpubuf_operand operand = gpubuf_range(self.buffer, GPUBUF_READ, PART, 1);
        gpubuf_action *action = NULL;
        preemption other = {.point = point, .job = fail_to_end_the_other_action, .argument = &self};
        preemptions_begin(&other, 1);
        (void)gpubuf_prepare_action(self.here.on[0], &operand, 1, &action);
        came = preemptions_end();
        actor_stop(&writer);
        if (action) {
            ASSERT_OK(gpubuf_register_action(action));
        }
        close_scene(&self, 2);
        cr_assert(came || point > 1);
    }
}

static void trim(void *argument)
{
    REQUIRE_OK(gpubuf_trim(((scene *)argument)->here.runtime));
}

TEST(check_threads, a_prepare_gets_the_room_that_another_thread_frees_from_the_quarantine)
{
    bool came = true;
    for (size_t point = 1; came; point++) {
        scene self = open_scene(
            SETTINGS(NO_PAUSE, "gpubuf.device_limit=256KiB", "check.shadow_limit=128KiB"));
        gpubuf_buffer *const retired = new_words(self.here.runtime, 96 * KIB / WORD);
        action_fill(self.here.on[0], retired, 1);
        ASSERT_OK(gpubuf_buffer_release(retired));
        gpubuf_operand large = gpubuf_writes(new_words(self.here.runtime, 192 * KIB / WORD));
        preemption other = {.point = point, .job = trim, .argument = &self};
        preemptions_begin(&other, 1);
        gpubuf_action *const action = prepare(self.here.on[1], &large, 1);
        came = preemptions_end();
        ASSERT_OK(gpubuf_cancel_action(action));
        ASSERT_OK(gpubuf_buffer_release(large.buffer));
        close_scene(&self, 1);
        cr_assert(came || point > 1);
    }
}

/* A discard, and a write that waits behind it. */
typedef struct {
    scene scene;
    size_t point;
    bool came;
    sem_t written;
} queue;

static void await_the_write(void *argument)
{
    REQUIRE(sem_wait(&((queue *)argument)->written) == 0, "cannot wait");
}

static void discard(void *argument)
{
    queue *const self = argument;
    preemption other = {.point = self->point, .job = await_the_write, .argument = self};
    preemptions_begin(&other, 1);
    REQUIRE_OK(gpubuf_buffer_discard(self->scene.view));
    self->came = preemptions_end();
}

static void write_twos(void *argument)
{
    queue *const self = argument;
    action_fill(self->scene.here.on[1], self->scene.view, 2);
    sem_post(&self->written);
}

TEST(check_threads, a_discard_does_not_make_a_later_write_count_as_never_written)
{
    bool came = true;
    for (size_t point = 1; came; point++) {
        queue self = {.scene = open_scene(SETTINGS(NO_PAUSE)), .point = point};
        cr_assert_eq(sem_init(&self.written, 0, 0), 0);
        actor_job *const jobs[] = {discard, write_twos};
        actor waiters[COUNT_OF(jobs)];
        gpubuf_action *const in_the_way =
            open_action(self.scene.here.on[0], gpubuf_reads(self.scene.view));
        actors_begin_in_turn(waiters, jobs, COUNT_OF(jobs), &self);
        ASSERT_OK(gpubuf_register_action(in_the_way));
        actors_end(waiters, COUNT_OF(jobs));
        sem_destroy(&self.written);
        close_scene(&self.scene, 2);
        came = self.came;
        cr_assert(came || point > 1);
    }
}
