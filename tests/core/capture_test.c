/* Capturing actions in a CUDA graph. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

typedef struct CUgraph_st *graph;
typedef struct CUgraphExec_st *graph_exec;

static void begin_graph(gpubuf_context *context)
{
    ASSERT_OK(gpubuf_context_make_current(context));
    ASSERT_OK(gpubuf_context_begin_capture(context));
    cr_assert_eq(
        DRIVER_CALL(cuStreamBeginCapture, (gpubuf_stream, int), gpubuf_context_stream(context), 0),
        0);
}

static graph_exec end_graph(gpubuf_context *context)
{
    graph captured = NULL;
    graph_exec ready = NULL;
    cr_assert_eq(DRIVER_CALL(cuStreamEndCapture, (gpubuf_stream, graph *),
                             gpubuf_context_stream(context), &captured),
                 0);
    ASSERT_OK(gpubuf_context_end_capture(context));
    cr_assert_eq(DRIVER_CALL(cuGraphInstantiateWithFlags, (graph_exec *, graph, unsigned long long),
                             &ready, captured, 0),
                 0);
    cr_assert_eq(DRIVER_CALL(cuGraphDestroy, (graph), captured), 0);
    return ready;
}

static void launch_graph(gpubuf_context *context, graph_exec ready)
{
    cr_assert_eq(DRIVER_CALL(cuGraphLaunch, (graph_exec, gpubuf_stream), ready,
                             gpubuf_context_stream(context)),
                 0);
}

typedef enum {
    FIX_BEFORE_THE_OUTER_ACTION,
    FIX_INSIDE_IT,
    FIX_AFTER_IT,
    FIX_TIMES
} fix_time;

static void fix_if(bool now, gpubuf_context *context, const gpubuf_operand operands[2])
{
    for (size_t i = 0; now && i < 2; i++) {
        ASSERT_OK(gpubuf_buffer_fix(operands[i].buffer, context, GPUBUF_FIX_ONLY, NULL));
    }
}

static void capture_and_replay(const fixture *here, fix_time when)
{
    gpubuf_buffer *to = new_words(here->runtime, WORDS);
    action_fill(here->device, to, 0);
    gpubuf_buffer *from = new_numbered(here, WORDS);
    gpubuf_operand operands[] = {gpubuf_updates(to), gpubuf_reads(from)};
    fix_if(when == FIX_BEFORE_THE_OUTER_ACTION, here->device, operands);
    gpubuf_action *outer = prepare(here->device, operands, 2);
    fix_if(when == FIX_INSIDE_IT, here->device, operands);
    begin_graph(here->device);
    const uint64_t calls = standin() ? standin()->calls(NULL) : 0;
    action_touch(here->device, gpubuf_reads(from));
    cr_assert(!standin() || standin()->calls(NULL) == calls);
    action_copy(here->device, to, from);
    graph_exec ready = end_graph(here->device);
    launch_graph(here->device, ready);
    ASSERT_OK(gpubuf_register_action(outer));
    fix_if(when == FIX_AFTER_IT, here->device, operands);
    require_numbered(here->host, gpubuf_reads(to));

    for (uint32_t round = 1; round <= 3; round++) {
        action_fill(here->host, from, round);
        gpubuf_action *later = prepare(here->device, operands, 2);
        launch_graph(here->device, ready);
        ASSERT_OK(gpubuf_register_action(later));
        require_buffer_holds(to, round);
    }
    cr_assert_eq(DRIVER_CALL(cuGraphExecDestroy, (graph_exec), ready), 0);
    ASSERT_OK(gpubuf_buffer_release(to));
    ASSERT_OK(gpubuf_buffer_release(from));
}

TEST_CHECKED_ON(GPU_STACKS, capture, a_graph_is_replayed_in_later_actions)
{
    const fixture here = open_fixture(stack, NULL);
    for (int when = 0; when < FIX_TIMES; when++) {
        capture_and_replay(&here, (fix_time)when);
    }
    close_fixture(&here);
}

TEST_CHECKED_ON(GPU_STACKS, capture, whatever_else_needs_the_stream_is_refused)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *inside = new_numbered(&here, WORDS);
    gpubuf_buffer *outside = new_numbered(&here, WORDS);
    gpubuf_operand operand = gpubuf_updates(inside);
    gpubuf_operand stranger = gpubuf_reads(outside);
    gpubuf_action *outer = prepare(here.device, &operand, 1);
    gpubuf_action *action = NULL;
    void *block = NULL;
    ASSERT_STATUS(gpubuf_context_end_capture(here.device), GPUBUF_ERROR_INVALID);
    begin_graph(here.device);
#define REFUSED(call) ASSERT_STATUS(call, GPUBUF_ERROR_CAPTURING)
    REFUSED(gpubuf_prepare_action(here.device, &stranger, 1, &action));
    REFUSED(gpubuf_prefetch(here.device, &stranger, 1));
    REFUSED(gpubuf_synchronize_to_device(outside, here.device));
    REFUSED(gpubuf_buffer_fix(outside, here.device, GPUBUF_READ, &block));
    REFUSED(gpubuf_buffer_upload_from(outside, here.device, 0));
    REFUSED(gpubuf_malloc(here.device, BYTES, &block));
    REFUSED(gpubuf_context_synchronize(here.device));
    REFUSED(gpubuf_commit_transfer(here.device));
    REFUSED(gpubuf_wait_till_ready(outer));
    REFUSED(gpubuf_register_action(outer));
    REFUSED(gpubuf_cancel_action(outer));
#undef REFUSED
    action = prepare(here.device, &operand, 1);
    fill_rows(here.device, &operand, FILLER);
    ASSERT_STATUS(gpubuf_context_end_capture(here.device), GPUBUF_ERROR_BUSY);
    ASSERT_OK(gpubuf_register_action(action));
    cr_assert_eq(DRIVER_CALL(cuGraphExecDestroy, (graph_exec), end_graph(here.device)), 0);
    ASSERT_OK(gpubuf_cancel_action(outer));
    require_numbered(here.host, gpubuf_reads(inside));
    CLOSE_FIXTURE(&here, inside, outside);
}

/* Captures that the stream's owner begins without telling gpubuf, as PyTorch does. */

static void begin_own_capture(gpubuf_stream stream)
{
    cr_assert_eq(DRIVER_CALL(cuStreamBeginCapture, (gpubuf_stream, int), stream, 0), 0);
}

static void end_own_capture(gpubuf_stream stream)
{
    graph captured = NULL;
    cr_assert_eq(DRIVER_CALL(cuStreamEndCapture, (gpubuf_stream, graph *), stream, &captured), 0,
                 "the capture was spoilt");
    cr_assert_eq(DRIVER_CALL(cuGraphDestroy, (graph), captured), 0);
}

TEST_ON(GPU_STACKS, undeclared_capture, a_block_freed_during_one_comes_back_after_it)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_stream stream = new_stream(here.device);
    gpubuf_context *borrower = new_borrower(&here, stream, 0);
    void *block = new_block(borrower, BYTES);
    kernel_fill(borrower, block, 1, WORDS);
    begin_own_capture(stream);
    ASSERT_OK(gpubuf_free(here.device, block));
    ASSERT_OK(gpubuf_trim(here.runtime));
    void *other = new_block(here.device, BYTES);
    cr_assert_neq(other, block);
    end_own_capture(stream);
    ASSERT_OK(gpubuf_free(here.device, other));
    ASSERT_OK(gpubuf_trim(here.runtime));
    REQUIRE_COUNTER(&here, "device_reserved", 0);
    ASSERT_OK(gpubuf_context_release(borrower));
    destroy_stream(stream);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, undeclared_capture, a_call_that_needs_the_stream_is_refused_until_it_ends)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_stream stream = new_stream(here.device);
    gpubuf_context *borrower = new_borrower(&here, stream, 0);
    gpubuf_context *brief = new_borrower(&here, stream, GPUBUF_CONTEXT_RECORD_AT_ONCE);
    void *blocks[] = {new_block(brief, BYTES), new_block(here.device, BYTES)};
    gpubuf_buffer *buffer = new_filled(borrower, 1);
    uint32_t word = 0;
    begin_own_capture(stream);
    ASSERT_STATUS(gpubuf_get_data(buffer, &word, 0, 1, 1), GPUBUF_ERROR_CAPTURING);
    ASSERT_STATUS(gpubuf_context_synchronize(borrower), GPUBUF_ERROR_CAPTURING);
    ASSERT_ERROR(gpubuf_context_release(borrower), GPUBUF_ERROR_CAPTURING, "still live");
    ASSERT_ERROR(gpubuf_free(brief, blocks[0]), GPUBUF_ERROR_CAPTURING, "still live");
    ASSERT_STATUS(gpubuf_free_after(here.device, blocks[1], &brief, 1), GPUBUF_ERROR_CAPTURING);
    end_own_capture(stream);
    ASSERT_OK(gpubuf_free(brief, blocks[0]));
    ASSERT_OK(gpubuf_free_after(here.device, blocks[1], &brief, 1));
    check_and_release(buffer, 1);
    ASSERT_OK(gpubuf_context_release(borrower));
    ASSERT_OK(gpubuf_context_release(brief));
    destroy_stream(stream);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, undeclared_capture, a_copy_and_an_owner_of_a_stream_are_released_during_one)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_stream stream = new_stream(here.device);
    gpubuf_context *borrower = new_borrower(&here, stream, 0);
    gpubuf_context *owner = new_context(here.runtime, 0);
    gpubuf_stream owned = gpubuf_context_stream(owner);
    gpubuf_context *copy = NULL;
    ASSERT_OK(gpubuf_context_copy(borrower, &copy));
    gpubuf_buffer *buffers[] = {new_filled(copy, 1), new_filled(owner, 2)};
    begin_own_capture(stream);
    ASSERT_OK(gpubuf_context_release(copy));
    end_own_capture(stream);
    begin_own_capture(owned);
    ASSERT_OK(gpubuf_context_release(owner));
    end_own_capture(owned);
    ASSERT_OK(gpubuf_context_release(borrower));
    destroy_stream(stream);
    check_and_release(buffers[0], 1);
    check_and_release(buffers[1], 2);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, undeclared_capture, closing_frees_everything_or_is_refused)
{
    for (int finished = 0; finished <= 1; finished++) {
        const fixture here = open_fixture(stack, NULL);
        void *primary = NULL; /* keeps the program's stream alive past the close */
        cr_assert_eq(DRIVER_CALL(cuDevicePrimaryCtxRetain, (void **, int), &primary, 0), 0);
        gpubuf_stream blocking = NULL;
        ASSERT_OK(gpubuf_context_make_current(here.device));
        cr_assert_eq(DRIVER_CALL(cuStreamCreate, (gpubuf_stream *, unsigned), &blocking, 0), 0);
        gpubuf_context *legacy = new_borrower(&here, NULL, 0);
        gpubuf_buffer *buffer = new_filled(legacy, 1);
        if (finished) {
            ASSERT_OK(gpubuf_context_synchronize(legacy));
        }
        ASSERT_OK(gpubuf_buffer_release(buffer));
        release_fixture_contexts(&here);
        begin_own_capture(blocking); /* which puts the legacy stream out of reach */
        ASSERT_OK(gpubuf_context_release(legacy));
        ASSERT_STATUS(gpubuf_close(here.runtime), finished ? GPUBUF_OK : GPUBUF_ERROR_CAPTURING);
        end_own_capture(blocking);
        ASSERT_OK(gpubuf_close(finished ? NULL : here.runtime));
        cr_assert(!standin() || standin()->resources().device_bytes == 0);
    }
}

TEST_ON(DEFAULT_STACK, undeclared_capture, the_legacy_stream_is_borrowed_during_one_unasked)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_stream blocking = NULL;
    ASSERT_OK(gpubuf_context_make_current(here.device));
    cr_assert_eq(DRIVER_CALL(cuStreamCreate, (gpubuf_stream *, unsigned), &blocking, 0), 0);
    begin_own_capture(blocking);
    const uint64_t asked = standin() ? standin()->calls("cuStreamGetId") : 0;
    gpubuf_context *legacy = new_borrower(&here, NULL, 0);
    cr_assert(!standin() || standin()->calls("cuStreamGetId") == asked);
    end_own_capture(blocking);
    ASSERT_OK(gpubuf_context_release(legacy));
    destroy_stream(blocking);
    close_fixture(&here);
}

TEST_ON(GPU_POOL_STACKS, undeclared_capture, memory_that_only_it_keeps_back_is_no_lack_of_memory)
{
    const fixture here = open_fixture(stack, SETTINGS("device_limit=8MiB"));
    gpubuf_stream stream = new_stream(here.device);
    gpubuf_context *borrower = new_borrower(&here, stream, 0);
    gpubuf_buffer *buffer = new_words(here.runtime, 6 * MIB / WORD);
    gpubuf_operand whole = gpubuf_writes(buffer);
    gpubuf_action *action = NULL;
    void *block = NULL;
    ASSERT_OK(gpubuf_free(borrower, new_block(borrower, 8 * MIB)));
    begin_own_capture(stream);
    ASSERT_STATUS(gpubuf_malloc(here.device, 6 * MIB, &block), GPUBUF_ERROR_CAPTURING);
    ASSERT_ERROR(gpubuf_prepare_action(here.device, &whole, 1, &action), GPUBUF_ERROR_CAPTURING,
                 "until a graph capture ends");
    ASSERT_STATUS(gpubuf_malloc(here.device, 9 * MIB, &block), GPUBUF_ERROR_OUT_OF_MEMORY);
    end_own_capture(stream);
    action_touch(here.device, whole);
    ASSERT_OK(gpubuf_context_release(borrower));
    destroy_stream(stream);
    CLOSE_FIXTURE(&here, buffer);
}
