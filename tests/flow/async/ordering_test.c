/* Actions see each other's writes in program order, across streams, threads and graphs. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

typedef struct {
    fixture fixture;
    gpubuf_buffer *buffer;
} shared_buffer;

static void *write_slowly(void *argument)
{
    const shared_buffer *shared = argument;
    gpubuf_context *context = NULL;
    REQUIRE_OK(gpubuf_context_default(shared->fixture.runtime, 0, &context));
    delay(context);
    action_fill(context, shared->buffer, 6);
    return NULL;
}

TEST_FLOWS_ON(ALL_STACKS, ordering, a_thread_sees_the_slow_write_of_another)
{
    shared_buffer shared = {.fixture = open_fixture_with_streams(stack, NULL)};
    shared.buffer = new_filled(shared.fixture.on[0], 0);
    gpubuf_buffer *seen = new_words(shared.fixture.runtime, WORDS);
    run_threads(1, write_slowly, &shared);
    action_copy(shared.fixture.on[1], seen, shared.buffer);

    check_and_release(seen, 6);
    check_and_release(shared.buffer, 6);
    close_fixture(&shared.fixture);
}

TEST_FLOWS_ON(ALL_STACKS, ordering, the_host_sees_the_write_of_a_slow_kernel)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.host, 0);
    delay(here.on[0]);
    action_fill(here.on[0], buffer, 7);

    gpubuf_operand read = gpubuf_reads(buffer);
    gpubuf_action *action = NULL;
    ASSERT_OK(gpubuf_prepare_action(here.host, &read, 1, &action));
    require_block_holds(here.host, read.pointer, 7, WORDS);
    ASSERT_OK(gpubuf_register_action(action));
    ASSERT_OK(gpubuf_buffer_release(buffer));
    close_fixture(&here);
}

TEST_ON(ALL_STACKS, ordering, a_write_waits_for_every_reader)
{
    enum {
        READERS = STREAMS - 1
    };
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.host, 1);
    gpubuf_buffer *seen[READERS];
    for (size_t i = 0; i < READERS; i++) {
        seen[i] = new_words(here.runtime, WORDS);
        stall(here.on[i]);
        action_copy(here.on[i], seen[i], buffer);
    }
    action_fill(here.on[READERS], buffer, 2);
    for (size_t i = 0; i < READERS; i++) {
        let_the_gpu_catch_up();
        resume(here.on[i]);
    }

    check_and_release(buffer, 2);
    for (size_t i = 0; i < READERS; i++) {
        check_and_release(seen[i], 1);
    }
    close_fixture(&here);
}

/* It also reads what the capturing stream wrote before, which needs an event of that stream. */
static void *allocate_act_and_release(void *argument)
{
    const shared_buffer *shared = argument;
    gpubuf_context *context = new_context(shared->fixture.runtime, 0);
    gpubuf_buffer *large = new_words(shared->fixture.runtime, 2 * MIB);
    gpubuf_buffer *seen = new_view(large, 0, WORDS);
    action_copy(context, seen, shared->buffer);
    check_and_release(seen, 5);
    REQUIRE_OK(gpubuf_buffer_release(large));
    REQUIRE_OK(gpubuf_free(context, new_block(context, 32 * MIB)));
    REQUIRE_OK(gpubuf_trim(shared->fixture.runtime));
    REQUIRE_OK(gpubuf_context_release(context));
    return NULL;
}

/* Captures a copy, in global mode, and gives the executable graph. */
static void *capture_copy_beside_a_thread(shared_buffer *shared, gpubuf_buffer *to,
                                          gpubuf_buffer *from)
{
    gpubuf_context *context = shared->fixture.on[0];
    gpubuf_stream stream = gpubuf_context_stream(context);
    gpubuf_operand operands[] = {gpubuf_writes(to), gpubuf_reads(from)};
    gpubuf_action *outer = NULL;
    void *graph = NULL;
    void *executable = NULL;
    ASSERT_OK(gpubuf_context_make_current(context));
    ASSERT_OK(gpubuf_prepare_action(context, operands, 2, &outer));
    ASSERT_OK(gpubuf_context_begin_capture(context));
    cr_assert_eq(DRIVER_CALL(cuStreamBeginCapture, (gpubuf_stream, int), stream, 0), 0);
    action_copy(context, to, from);
    run_threads(1, allocate_act_and_release, shared);
    cr_assert_eq(DRIVER_CALL(cuStreamEndCapture, (gpubuf_stream, void **), stream, &graph), 0,
                 "the capture was lost");
    ASSERT_OK(gpubuf_context_end_capture(context));
    ASSERT_OK(gpubuf_cancel_action(outer));
    cr_assert_eq(DRIVER_CALL(cuGraphInstantiateWithFlags, (void **, void *, unsigned long long),
                             &executable, graph, 0),
                 0);
    cr_assert_eq(DRIVER_CALL(cuGraphDestroy, (void *), graph), 0);
    return executable;
}

TEST_ON(GPU_STACKS, ordering, a_capture_survives_the_work_of_another_thread)
{
    shared_buffer shared = {.fixture = open_fixture_with_streams(stack, NULL)};
    const fixture *here = &shared.fixture;
    gpubuf_buffer *to = new_filled(here->on[0], 0);
    gpubuf_buffer *from = new_filled(here->on[0], 0);
    ASSERT_OK(gpubuf_buffer_fix(to, here->on[0], GPUBUF_FIX_ONLY, NULL));
    ASSERT_OK(gpubuf_buffer_fix(from, here->on[0], GPUBUF_FIX_ONLY, NULL));
    shared.buffer = new_filled(here->on[0], 5);
    void *executable = capture_copy_beside_a_thread(&shared, to, from);

    for (uint32_t replay = 1; replay <= 3; replay++) {
        gpubuf_operand operands[] = {gpubuf_writes(to), gpubuf_reads(from)};
        gpubuf_action *action = NULL;
        action_fill(here->host, from, replay);
        ASSERT_OK(gpubuf_prepare_action(here->on[0], operands, 2, &action));
        cr_assert_eq(DRIVER_CALL(cuGraphLaunch, (void *, gpubuf_stream), executable,
                                 gpubuf_context_stream(here->on[0])),
                     0);
        ASSERT_OK(gpubuf_register_action(action));
        require_buffer_holds(to, replay);
    }
    cr_assert_eq(DRIVER_CALL(cuGraphExecDestroy, (void *), executable), 0);
    ASSERT_OK(gpubuf_buffer_release(to));
    ASSERT_OK(gpubuf_buffer_release(from));
    check_and_release(shared.buffer, 5);
    close_fixture(here);
}
