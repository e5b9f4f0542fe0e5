/* The last release of wrapped memory among open actions, and threads that end with one open. */
#include "tests/support/actor.h"
#include "tests/support/boxes.h"
#include "tests/support/fixture.h"
#include "tests/support/log.h"
#include "tests/support/support.h"

#include <semaphore.h>
#include <stdatomic.h>
#include <unistd.h>

enum {
    /* Long enough for the other thread to be waiting, nearly always. The result is the same. */
    PAUSE_US = 30000
};

/* A thread that reads a buffer in an action, and ends the action when it is told to. */
typedef struct {
    gpubuf_buffer *buffer;
    gpubuf_context *context;
    gpubuf_action *action;
    bool leaves_it_open;
    sem_t opened, may_end;
    atomic_bool is_ending;
    pthread_t thread;
} reader;

static void *read_until_told(void *argument)
{
    reader *const self = argument;
    if (!self->context) {
        REQUIRE_OK(gpubuf_context_default(gpubuf_buffer_runtime(self->buffer), 0, &self->context));
    }
    self->action = open_action(self->context, gpubuf_range(self->buffer, GPUBUF_READ, 0, 1));
    sem_post(&self->opened);
    sem_wait(&self->may_end);
    usleep(PAUSE_US);
    self->is_ending = true;
    if (!self->leaves_it_open) {
        REQUIRE_OK(gpubuf_register_action(self->action));
    }
    return NULL;
}

static void start_reader(reader *self)
{
    sem_init(&self->opened, 0, 0);
    sem_init(&self->may_end, 0, 0);
    self->thread = start_thread(read_until_told, self);
    sem_wait(&self->opened);
}

static gpubuf_buffer *wrap_and_fill(const fixture *here, uint32_t *words)
{
    gpubuf_buffer *buffer = NULL;
    ASSERT_OK(gpubuf_buffer_wrap_host(here->runtime, words, WORDS, WORD, &buffer));
    action_fill(here->device, buffer, FILLER);
    return buffer;
}

/* Requires the write-back to be done, and never to happen again. */
static void take_memory_back(uint32_t *words, reader *other)
{
    cr_assert(other->is_ending);
    cr_assert_eq(words[WORDS - 1], FILLER);
    words[WORDS - 1] = 1;
    join_thread(other->thread);
    cr_assert_eq(words[WORDS - 1], 1);
}

TEST_FLOWS_ON(ALL_STACKS, lifetime, the_last_release_waits_for_another_threads_action)
{
    const fixture here = open_fixture(stack, NULL);
    uint32_t words[WORDS] = {0};
    reader other = {.buffer = wrap_and_fill(&here, words)};
    start_reader(&other);
    sem_post(&other.may_end);
    ASSERT_OK(gpubuf_buffer_release(other.buffer));
    take_memory_back(words, &other);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, lifetime, so_does_that_of_read_only_and_of_device_memory)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_context *const sides[] = {here.host, here.device};
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        const gpubuf_wrap_options options = {.size = sizeof options,
                                             .flags = GPUBUF_WRAP_READ_ONLY};
        void *block = new_block(sides[i], BYTES);
        reader other = {0};
        ASSERT_OK(gpubuf_buffer_wrap(sides[i], block, WORDS, WORD, &options, &other.buffer));
        start_reader(&other);
        sem_post(&other.may_end);
        ASSERT_OK(gpubuf_buffer_release(other.buffer));
        cr_assert(other.is_ending);
        join_thread(other.thread);
        ASSERT_OK(gpubuf_free(sides[i], block));
    }
    close_fixture(&here);
}

TEST_ON(ALL_STACKS, lifetime, a_thread_that_holds_some_other_action_is_refused)
{
    const fixture here = open_fixture(stack, NULL);
    uint32_t words[WORDS] = {0};
    reader other = {.buffer = wrap_and_fill(&here, words)};
    gpubuf_buffer *unrelated = new_filled(here.device, 1);
    start_reader(&other);
    gpubuf_action *action = open_action(here.device, gpubuf_reads(unrelated));
    ASSERT_ERROR(gpubuf_buffer_release(other.buffer), GPUBUF_ERROR_BUSY, "still live");
    ASSERT_OK(gpubuf_register_action(action));
    sem_post(&other.may_end);
    ASSERT_OK(gpubuf_buffer_release(other.buffer));
    take_memory_back(words, &other);
    CLOSE_FIXTURE(&here, unrelated);
}

TEST_FLOWS_ON(DEFAULT_STACK, lifetime, the_last_of_the_callers_own_actions_waits_and_writes_back)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    uint32_t words[WORDS] = {0};
    reader other = {.buffer = wrap_and_fill(&here, words)};
    start_reader(&other);
    gpubuf_action *first = open_action(here.on[0], gpubuf_reads(other.buffer));
    gpubuf_action *second = open_action(here.on[1], gpubuf_reads(other.buffer));
    ASSERT_OK(gpubuf_buffer_release(other.buffer));
    ASSERT_OK(gpubuf_register_action(second));
    sem_post(&other.may_end);
    ASSERT_OK(gpubuf_cancel_action(first));
    take_memory_back(words, &other);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, lifetime, an_end_that_may_not_wait_says_that_it_has_not_written_back)
{
    const fixture here = open_fixture(stack, NULL);
    uint32_t words[WORDS] = {0};
    reader other = {.buffer = wrap_and_fill(&here, words)};
    start_reader(&other);
    gpubuf_action *unrelated = prepare(here.host, NULL, 0);
    gpubuf_action *own = open_action(here.device, gpubuf_reads(other.buffer));
    ASSERT_OK(gpubuf_buffer_release(other.buffer));
    ASSERT_ERROR(gpubuf_register_action(own), GPUBUF_ERROR_BUSY, "the action has ended");
    ASSERT_OK(gpubuf_register_action(unrelated));
    sem_post(&other.may_end);
    join_thread(other.thread);
    cr_assert_eq(words[WORDS - 1], FILLER);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, lifetime, a_write_back_that_fails_at_an_actions_end_loses_nothing)
{
    standin_or_skip();
    const fixture here = open_fixture(stack, SETTINGS("log_level=none"));
    uint32_t words[2][WORDS] = {{0}};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        gpubuf_buffer *buffer = wrap_and_fill(&here, words[i]);
        gpubuf_action *own = open_action(here.device, gpubuf_reads(buffer));
        ASSERT_OK(gpubuf_buffer_release(buffer));
        standin()->keep_failing("cuMemcpyAsync", 1, 0);
        ASSERT_ERROR(gpubuf_register_action(own), GPUBUF_ERROR_DRIVER, "until gpubuf_trim");
        ASSERT_STATUS(gpubuf_trim(here.runtime), GPUBUF_ERROR_DRIVER);
        standin()->stop_failing();
        if (i == 0) {
            ASSERT_OK(gpubuf_trim(here.runtime));
        } else {
            close_fixture(&here);
        }
        cr_assert_eq(words[i][WORDS - 1], FILLER);
    }
}

TEST_FLOWS_ON(DEFAULT_STACK, lifetime, nobody_waits_for_an_action_whose_thread_has_ended)
{
    capture_log();
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_context *const contexts[] = {NULL /* its default one */, here.on[1]};
    for (size_t i = 0; i < COUNT_OF(contexts); i++) {
        reader other = {
            .buffer = new_filled(here.device, 1), .context = contexts[i], .leaves_it_open = true};
        start_reader(&other);
        sem_post(&other.may_end);
        join_thread(other.thread);
        cr_assert_not_null(strstr(captured_log(), "a thread ended with 1 action(s) open"));
        const uint32_t word = 2;
        ASSERT_STATUS(gpubuf_buffer_fill(other.buffer, here.device, &word), GPUBUF_ERROR_BUSY);
        ASSERT_OK(gpubuf_register_action(other.action));
        ASSERT_OK(gpubuf_buffer_fill(other.buffer, here.device, &word));
        check_and_release(other.buffer, word);
    }
    close_fixture(&here);
}

typedef struct {
    actor thread;
    gpubuf_context *context;
    gpubuf_operand operand;
    gpubuf_action *action;
    gpubuf_status status;
    bool blames_ended_thread;
} attempt;

static void make_attempt(void *argument)
{
    attempt *const self = argument;
    self->status = gpubuf_prepare_action(self->context, &self->operand, 1, &self->action);
    self->blames_ended_thread = strstr(gpubuf_last_error(), "thread has ended") != NULL;
}

/* Returns when it has been made, or waits. */
static void begin_attempt(attempt *self, gpubuf_context *context, gpubuf_operand operand)
{
    *self = (attempt){.context = context, .operand = operand};
    actor_start(&self->thread);
    actor_begin(&self->thread, make_attempt, self);
    actors_settle(&self->thread, 1);
}

static void end_action(void *argument)
{
    REQUIRE_OK(gpubuf_register_action(((attempt *)argument)->action));
}

/* The waiter needs what the leaver has: its range, or else its memory. */
static void wait_for_leaver_and_stayer(const test_stack *stack, bool for_memory)
{
    const fixture here =
        open_fixture_with_streams(stack, SETTINGS("device_limit=16MiB", "log_level=none"));
    gpubuf_buffer *left = new_words(here.runtime, 4 * MIB / WORD);
    gpubuf_buffer *stayed = new_words(here.runtime, 8 * MIB / WORD);
    gpubuf_buffer *large = new_words(here.runtime, 14 * MIB / WORD);
    gpubuf_buffer *medium = new_words(here.runtime, 8 * MIB / WORD);
    attempt leaver;
    attempt stayer;
    attempt waiter;
    begin_attempt(&leaver, here.on[0], gpubuf_writes(left));
    begin_attempt(&stayer, here.on[1], gpubuf_writes(stayed));
    begin_attempt(&waiter, here.on[2], gpubuf_writes(for_memory ? large : left));
    cr_assert(waiter.thread.busy);
    actor_stop(&leaver.thread);
    actor_finish(&waiter.thread);
    cr_assert(waiter.status == GPUBUF_ERROR_BUSY && waiter.blames_ended_thread);
    actor_stop(&waiter.thread);

    begin_attempt(&waiter, here.on[2], gpubuf_writes(for_memory ? medium : stayed));
    cr_assert(waiter.thread.busy, "an action whose thread lives is still waited for");
    actor_run(&stayer.thread, end_action, &stayer);
    actor_finish(&waiter.thread);
    ASSERT_OK(waiter.status);
    actor_run(&waiter.thread, end_action, &waiter);
    actor_stop(&waiter.thread);
    actor_stop(&stayer.thread);
    ASSERT_OK(gpubuf_register_action(leaver.action));
    action_touch(here.device, gpubuf_writes(large));
    CLOSE_FIXTURE(&here, left, stayed, large, medium);
}

TEST_ON(DEFAULT_STACK, lifetime, the_end_of_a_thread_wakes_those_who_wait_for_its_range)
{
    wait_for_leaver_and_stayer(stack, false);
}

TEST_ON(DEFAULT_STACK, lifetime, and_those_who_wait_for_its_memory)
{
    wait_for_leaver_and_stayer(stack, true);
}

TEST_ON(DEFAULT_STACK, lifetime, the_box_of_an_ended_thread_does_not_refuse_the_one_beside_it)
{
    enum {
        SIDE = 8
    };
    const triple size = {SIDE / 2, SIDE / 2, SIDE / 2};
    const fixture here = open_fixture_with_streams(stack, SETTINGS("log_level=none"));
    gpubuf_buffer *cube = new_words(here.runtime, (size_t)SIDE * SIDE * SIDE);
    attempt leaver;
    begin_attempt(&leaver, here.on[0],
                  box_in_cube(cube, SIDE, GPUBUF_WRITE, (triple){0, 0, 0}, size));
    actor_finish(&leaver.thread);
    actor_stop(&leaver.thread);
    action_touch(here.on[1], box_in_cube(cube, SIDE, GPUBUF_WRITE, (triple){SIDE / 2, 0, 0}, size));
    ASSERT_OK(gpubuf_register_action(leaver.action));
    CLOSE_FIXTURE(&here, cube);
}
