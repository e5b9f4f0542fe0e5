/* Threads that share too little memory. tests/stress/turns checks the order of their turns. */
#include "tests/support/actor.h"
#include "tests/support/fixture.h"
#include "tests/support/support.h"

#include <stdatomic.h>
#include <unistd.h>

#define LIMITED SETTINGS("gpubuf.device_limit=16MiB")

typedef struct {
    fixture here;
    gpubuf_buffer *large;
    atomic_bool done;
    atomic_uint next_thread;
} scene;

static void *use_large(void *argument)
{
    scene *self = argument;
    action_touch(self->here.on[1], gpubuf_reads(self->large));
    self->done = true;
    return NULL;
}

static void *try_large(void *argument)
{
    const scene *self = argument;
    gpubuf_operand operand = gpubuf_reads(self->large);
    gpubuf_action *action = NULL;
    REQUIRE_STATUS(gpubuf_try_prepare_action(self->here.on[1], &operand, 1, &action),
                   GPUBUF_ERROR_BUSY);
    REQUIRE_OK(gpubuf_context_error(self->here.on[1], NULL));
    return NULL;
}

TEST_ON(MIRRORED_STACKS, turns, a_try_that_an_action_keeps_out_of_memory_is_busy)
{
    scene self = {.here = open_fixture_with_streams(stack, LIMITED)};
    self.large = new_words(self.here.runtime, 10 * MIB / WORD);
    gpubuf_buffer *held = new_words(self.here.runtime, 10 * MIB / WORD);
    gpubuf_action *open = open_action(self.here.on[0], gpubuf_reads(held));
    run_threads(1, try_large, &self);
    ASSERT_OK(gpubuf_register_action(open));

    void *block = new_block(self.here.on[0], 10 * MIB);
    gpubuf_operand operand = gpubuf_reads(self.large);
    ASSERT_STATUS(gpubuf_try_prepare_action(self.here.on[1], &operand, 1, &open),
                  GPUBUF_ERROR_OUT_OF_MEMORY);
    cr_assert_str_eq(
        gpubuf_last_error(),
        "out of memory on device 0: 10 MiB needed, with 10 MiB in use and 0 MiB fixed. "
        "Use smaller ranges, or raise device_limit from 16 MiB.");
    ASSERT_OK(gpubuf_free(self.here.on[0], block));
    CLOSE_FIXTURE(&self.here, self.large, held);
}

static void use_large_as_actor(void *argument)
{
    use_large(argument);
}

TEST_ON(DEFAULT_STACK, turns, a_waiter_sleeps_until_any_context_frees_a_block)
{
    enum {
        IDLE_MICROSECONDS = 250000 /* in which a waiter that polls would wake */
    };
    for (size_t freeing = 0; freeing <= 2; freeing += 2) {
        scene self = {.here = open_fixture_with_streams(stack, LIMITED)};
        self.large = new_words(self.here.runtime, 8 * MIB / WORD);
        gpubuf_buffer *held = new_words(self.here.runtime, 4 * MIB / WORD);
        gpubuf_action *open = open_action(self.here.on[0], gpubuf_reads(held));
        void *block = new_block(self.here.on[0], 6 * MIB);
        actor waiter;
        actor_start(&waiter);
        actor_begin(&waiter, use_large_as_actor, &self);
        actors_settle(&waiter, 1);
        const uint64_t sleeps = actor_sleeps(&waiter);
        usleep(IDLE_MICROSECONDS);
        cr_assert(!self.done && actor_sleeps(&waiter) == sleeps);
        ASSERT_OK(gpubuf_free(self.here.on[freeing], block));
        actor_finish(&waiter);
        actor_stop(&waiter);
        ASSERT_OK(gpubuf_register_action(open));
        CLOSE_FIXTURE(&self.here, self.large, held);
    }
}

/* Some operand of this thread is nearly always held, and half of them need new memory. */
static void *use_small_ones(void *argument)
{
    scene *self = argument;
    gpubuf_context *context = new_context(self->here.runtime, 0);
    gpubuf_buffer *resident = new_words(self->here.runtime, MIB / WORD);
    self->next_thread++;
    while (!self->done) {
        gpubuf_buffer *fresh = new_words(self->here.runtime, MIB / WORD);
        action_touch(context, gpubuf_reads(fresh));
        for (int i = 0; i < 100; i++) {
            action_touch(context, gpubuf_reads(resident));
        }
        REQUIRE_OK(gpubuf_buffer_release(fresh));
    }
    REQUIRE_OK(gpubuf_buffer_release(resident));
    REQUIRE_OK(gpubuf_context_release(context));
    return NULL;
}

TEST_ON(MIRRORED_STACKS, turns, a_request_for_all_the_memory_is_served_among_small_ones)
{
    scene self = {.here = open_fixture_with_streams(stack, LIMITED)};
    self.large = new_words(self.here.runtime, 16 * MIB / WORD);
    pthread_t threads[3];
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        threads[i] = start_thread(use_small_ones, &self);
    }
    for (int served = 0; served < 20;) {
        const uint64_t spills = counter(self.here.runtime, "spills");
        action_touch(self.here.on[1], gpubuf_reads(self.large));
        served += counter(self.here.runtime, "spills") != spills;
    }
    self.done = true;
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        join_thread(threads[i]);
    }
    CLOSE_FIXTURE(&self.here, self.large);
}

enum {
    THREADS = 4,
    PART_WORDS = 64 << 10
};

/* Each thread has its own part of one pageable buffer, and spills the others' windows. */
static void *update_own_part(void *argument)
{
    scene *self = argument;
    const uint32_t thread = self->next_thread++;
    gpubuf_context *contexts[] = {new_context(self->here.runtime, 0),
                                  new_context(self->here.runtime, GPUBUF_HOST)};
    uint32_t expected[2] = {0};
    uint64_t random = thread;
    for (uint32_t step = 1; step <= 200; step++) {
        const size_t half = random_below(&random, 2);
        gpubuf_context *context = contexts[random_one_in(&random, 3)];
        gpubuf_operand part =
            gpubuf_range(self->large, random_one_in(&random, 3) ? GPUBUF_WRITE : GPUBUF_READ_WRITE,
                         ((size_t)2 * thread + half) * PART_WORDS, PART_WORDS);
        gpubuf_action *action = prepare(context, &part, 1);
        if (part.mode & GPUBUF_READ) {
            require_block_holds(context, (uint32_t *)part.pointer + PART_WORDS - 8, expected[half],
                                8);
        }
        kernel_fill(context, part.pointer, step, PART_WORDS);
        expected[half] = step;
        REQUIRE_OK(gpubuf_register_action(action));
    }
    REQUIRE_OK(gpubuf_context_release(contexts[0]));
    REQUIRE_OK(gpubuf_context_release(contexts[1]));
    return NULL;
}

TEST_ON(MIRRORED_STACKS, turns, a_spill_never_undoes_a_write_made_while_it_moves_bytes)
{
    static uint32_t pageable[2 * THREADS * PART_WORDS];
    scene self = {.here = open_fixture(stack, SETTINGS("gpubuf.device_limit=768KiB"))};
    ASSERT_OK(gpubuf_buffer_wrap_host(self.here.runtime, pageable, COUNT_OF(pageable), WORD,
                                      &self.large));
    run_threads(THREADS, update_own_part, &self);
    cr_assert_gt(counter(self.here.runtime, "bytes_spilled"), 0);
    CLOSE_FIXTURE(&self.here, self.large);
}
