/* Queues and events: borrowing, ids, waits and flushes. */
#include "tests/strategy/opencl/shared.h"

#include <sys/wait.h>
#include <unistd.h>

TEST_FLOWS_ON(BOTH_STACKS, queues, a_borrowed_queue_is_ordered_like_any_other)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_stream lent = new_stream(here.device);
    gpubuf_context *borrower = new_borrower(&here, lent, 0);
    cr_assert_eq(gpubuf_context_stream(borrower), lent);
    gpubuf_buffer *source = new_filled(here.host, 1);
    gpubuf_buffer *copy = new_words(here.runtime, WORDS);
    delay(borrower);
    action_fill(borrower, source, 2);
    action_copy(here.device, copy, source);
    action_fill(borrower, source, 3);
    ASSERT_OK(gpubuf_context_release(borrower));
    destroy_stream(lent);
    check_and_release(copy, 2);
    check_and_release(source, 3);
    close_fixture(&here);
}

static void assert_refused(const fixture *here, cl_context context,
                           cl_command_queue_properties properties, const char *cause)
{
    const opencl_driver *const cl = opencl_load();
    cl_command_queue queue = cl->CreateCommandQueueWithProperties(
        context, opencl_device_of(gpubuf_context_stream(here->device)),
        (const cl_queue_properties[]){CL_QUEUE_PROPERTIES, properties, 0}, NULL);
    skip_unless(queue != NULL, "the device has no such queues");
    gpubuf_context *borrower = NULL;
    ASSERT_ERROR(gpubuf_context_borrow(here->runtime, 0, (gpubuf_stream)queue, &borrower),
                 GPUBUF_ERROR_INVALID, cause);
    cl->ReleaseCommandQueue(queue);
}

TEST_ON(PLAIN_STACK, queues, those_that_cannot_be_ordered_are_refused)
{
    const fixture here = open_fixture(stack, NULL);
    for (uintptr_t special = 0; special <= (uintptr_t)PER_THREAD_STREAM; special++) {
        gpubuf_context *borrower = NULL;
        ASSERT_ERROR(gpubuf_context_borrow(here.runtime, 0, (gpubuf_stream)special, &borrower),
                     GPUBUF_ERROR_INVALID, "no default stream");
    }
    gpubuf_stream own = gpubuf_context_stream(here.device);
    cl_device_id device = opencl_device_of(own);
    cl_context foreign = opencl_load()->CreateContext(NULL, 1, &device, NULL, NULL, NULL);
    assert_refused(&here, foreign, 0, "another cl_context");
    opencl_load()->ReleaseContext(foreign);
    assert_refused(&here, opencl_context_of(own), CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE,
                   "out of order");
    close_fixture(&here);
}

static uint64_t id_of(const fixture *here, gpubuf_stream stream)
{
    uint64_t id = 0;
    ASSERT_OK(GPUBUF_STRATEGY_CALL(strategy_of(here), stream_identify,
                                   (gpubuf_queue){.stream = stream}, &id));
    return id;
}

TEST_ON(PLAIN_STACK, queues, an_id_is_steady_and_never_given_to_a_later_queue)
{
    enum {
        QUEUES = 200
    };
    const fixture here = open_fixture(stack, NULL);
    const uint64_t own_id = id_of(&here, gpubuf_context_stream(here.device));
    uint64_t ids[QUEUES];
    for (size_t i = 0; i < QUEUES; i++) {
        gpubuf_stream stream = new_stream(here.device);
        ids[i] = id_of(&here, stream);
        cr_assert_eq(id_of(&here, stream), ids[i]);
        destroy_stream(stream);
        for (size_t earlier = 0; earlier < i; earlier++) {
            REQUIRE(ids[earlier] != ids[i], "queues %zu and %zu have one id", earlier, i);
        }
    }
    cr_assert_eq(id_of(&here, gpubuf_context_stream(here.device)), own_id);
    close_fixture(&here);
}

/* Each queue holds a reference to its context, so this counts the queues that are alive. */
static cl_uint references_to(cl_context context)
{
    cl_uint count = 0;
    cr_assert_eq(opencl_load()->GetContextInfo(context, CL_CONTEXT_REFERENCE_COUNT, sizeof count,
                                               &count, NULL),
                 CL_SUCCESS);
    return count;
}

TEST_ON(PLAIN_STACK, queues, released_ones_do_not_pile_up)
{
    enum {
        QUEUES = 200
    };
    const fixture here = open_fixture(stack, NULL);
    cl_context context = opencl_context_of(gpubuf_context_stream(here.device));
    const cl_uint before = references_to(context);
    for (size_t i = 0; i < QUEUES; i++) {
        gpubuf_stream stream = new_stream(here.device);
        (void)id_of(&here, stream);
        destroy_stream(stream);
    }
    cr_assert_lt(references_to(context), before + QUEUES / 10);
    ASSERT_OK(gpubuf_trim(here.runtime));
    cr_assert_eq(references_to(context), before);
    close_fixture(&here);
}

/* What a reader on one queue sees of a write that is held back on another. */
static uint32_t read_behind_a_stalled_write(const test_stack *stack, bool waits_are_dropped)
{
    test_stack chosen = *stack;
    if (waits_are_dropped) {
        chosen.settings[0] = text_of("gpubuf.strategy=%s", test_plugin("strategy-no-waits.so"));
    }
    const fixture here = open_fixture_with_streams(&chosen, NULL);
    gpubuf_buffer *source = new_filled(here.on[0], 1);
    gpubuf_buffer *copy = new_filled(here.on[1], 0);
    ASSERT_OK(gpubuf_context_synchronize(here.on[0]));
    stall(here.on[0]);
    action_fill(here.on[0], source, 2);
    action_copy(here.on[1], copy, source);
    if (waits_are_dropped) {
        ASSERT_OK(gpubuf_context_synchronize(here.on[1])); /* with the wait, this would hang */
    } else {
        opencl_load()->Flush(opencl_queue_of(gpubuf_context_stream(here.on[1])));
        let_the_gpu_catch_up();
    }
    resume(here.on[0]);
    uint32_t seen = 0;
    ASSERT_OK(gpubuf_get_data(copy, &seen, 0, 1, 1));
    CLOSE_FIXTURE(&here, source, copy);
    return seen;
}

TEST_ON(DISCRETE_STACK, queues, only_the_wait_keeps_a_reader_behind_a_writer)
{
    cr_assert_eq(read_behind_a_stalled_write(stack, false), 2);
    cr_assert_eq(read_behind_a_stalled_write(stack, true), 1);
}

static bool is_reached(const fixture *here, gpubuf_event event)
{
    bool done = false;
    ASSERT_OK(GPUBUF_STRATEGY_CALL(strategy_of(here), event_query, 0, event, &done));
    return done;
}

TEST_ON(DISCRETE_STACK, events, stand_for_their_latest_record_and_complete_unasked)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    const gpubuf_strategy_stack *const strategy = strategy_of(&here);
    gpubuf_event event = NULL;
    ASSERT_OK(GPUBUF_STRATEGY_CALL(strategy, event_create, 0, &event));
    cr_assert(is_reached(&here, event));
    ASSERT_OK(GPUBUF_STRATEGY_CALL(strategy, stream_wait, queue_of(here.on[0]), event));
    ASSERT_OK(GPUBUF_STRATEGY_CALL(strategy, event_synchronize, 0, event));

    stall(here.on[0]);
    ASSERT_OK(GPUBUF_STRATEGY_CALL(strategy, event_record, queue_of(here.on[0]), event));
    cr_assert_not(is_reached(&here, event));
    delay(here.on[1]);
    ASSERT_OK(GPUBUF_STRATEGY_CALL(strategy, event_record, queue_of(here.on[1]), event));
    while (!is_reached(&here, event)) { /* for ever, unless the record has flushed its queue */
        usleep(1000);
    }
    resume(here.on[0]);
    GPUBUF_STRATEGY_CALL(strategy, event_destroy, 0, event);
    close_fixture(&here);
}

TEST_ON(DISCRETE_STACK, events, a_record_or_a_wait_that_fails_loses_nothing)
{
    static const char *const calls[] = {"clEnqueueMarkerWithWaitList",
                                        "clEnqueueBarrierWithWaitList"};
    const fixture here = open_fixture_with_streams(stack, NULL);
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        delay(here.on[0]);
        gpubuf_buffer *buffer = new_filled(here.on[0], 5);
        gpubuf_operand read = gpubuf_reads(buffer);
        gpubuf_action *action = NULL;
        keep_failing(calls[i]);
        ASSERT_ERROR(gpubuf_prepare_action(here.on[1], &read, 1, &action), GPUBUF_ERROR_DRIVER,
                     calls[i]);
        keep_failing("");
        action = prepare(here.on[1], &read, 1);
        require_block_holds(here.on[1], read.pointer, 5, WORDS);
        ASSERT_OK(gpubuf_register_action(action));
        check_and_release(buffer, 5);
    }
    close_fixture(&here);
}

TEST_ON(DISCRETE_STACK, events, a_command_that_ends_abnormally_is_a_device_fault)
{
    const fixture here = open_fixture(stack, NULL);
    keep_failing("clWaitForEvents");
    ASSERT_ERROR(gpubuf_context_synchronize(here.device), GPUBUF_ERROR_DEVICE_FAULT, "abnormally");
    ASSERT_STATUS(
        GPUBUF_STRATEGY_CALL(strategy_of(&here), stream_synchronize, queue_of(here.device)),
        GPUBUF_ERROR_DEVICE_FAULT);
    keep_failing("");
    close_fixture(&here);
}

TEST_ON(PLAIN_STACK, queues, a_forked_child_is_refused_instead_of_hanging)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.device, 4);
    const pid_t child = fork();
    if (child == 0) {
        uint32_t word = 0;
        gpubuf_runtime *another = NULL;
        REQUIRE_STATUS(gpubuf_get_data(buffer, &word, 0, 1, 1), GPUBUF_ERROR_FORKED);
        REQUIRE_STATUS(try_open_stack(stack, NULL, &another), GPUBUF_ERROR_FORKED);
        _exit(0);
    }
    int status = -1;
    cr_assert(child > 0 && waitpid(child, &status, 0) == child);
    cr_assert_eq(status, 0);
    check_and_release(buffer, 4);
    close_fixture(&here);
}
