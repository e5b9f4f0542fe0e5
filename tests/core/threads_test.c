/* Many threads and many contexts, coming and going. */
#include "common/compiler.h"
#include "tests/support/failing_malloc.h"
#include "tests/support/fixture.h"
#include "tests/support/support.h"

static void copy_nothing(gpubuf_context *context, gpubuf_buffer *empty)
{
    uint32_t word = 1;
    REQUIRE_OK(gpubuf_set_data(empty, &word, 0, 1, 0));
    REQUIRE_OK(gpubuf_get_data(empty, &word, 0, 1, 0));
    REQUIRE_OK(gpubuf_buffer_set(empty, context, &word));
    REQUIRE_OK(gpubuf_buffer_fill(empty, context, &word));
    REQUIRE_OK(gpubuf_buffer_copy(empty, context, empty));
    REQUIRE_OK(gpubuf_buffer_discard(empty));
    REQUIRE_OK(gpubuf_buffer_copy_to_host(empty, 0));
    REQUIRE_OK(gpubuf_buffer_alloc_device(empty, context, 0, 1, 0));
    REQUIRE_OK(gpubuf_buffer_upload(empty, context, 0, 1, 0));
    REQUIRE_OK(gpubuf_buffer_upload_from(empty, context, 0));
    bool freed = true;
    REQUIRE_OK(gpubuf_buffer_free_device(empty, context, 0, 0, &freed));
    REQUIRE(word == 1 && !freed, "something was done to nothing");
}

static void act_on_nothing(gpubuf_context *context, gpubuf_buffer *empty)
{
    gpubuf_operand operands[] = {gpubuf_updates(empty),
                                 gpubuf_tile(empty, GPUBUF_READ, 0, 0, 3, 0)};
    gpubuf_action *action = NULL;
    REQUIRE_OK(gpubuf_prefetch(context, operands, 2));
    REQUIRE_OK(gpubuf_prepare_action(context, operands, 2, &action));
    REQUIRE(!operands[0].pointer && !operands[1].pointer, "an empty operand has a pointer");
    REQUIRE_OK(gpubuf_wait_till_ready(action));
    REQUIRE_OK(gpubuf_register_action(action));
    REQUIRE_OK(gpubuf_prepare_action(context, NULL, 0, &action));
    REQUIRE_OK(gpubuf_cancel_action(action));
    REQUIRE_OK(gpubuf_synchronize_to_host(empty));
    REQUIRE_OK(gpubuf_synchronize_to_device(empty, context));
    REQUIRE_OK(gpubuf_wait_till_finished(empty));
    REQUIRE_OK(gpubuf_wait_till_released(empty));
}

static void address_nothing(gpubuf_context *context, gpubuf_buffer *empty)
{
    gpubuf_context *host = NULL;
    void *pointers[] = {empty, empty, empty, empty};
    REQUIRE_OK(gpubuf_context_default(gpubuf_context_runtime(context), GPUBUF_HOST, &host));
    REQUIRE_OK(gpubuf_buffer_device_pointer(empty, context, GPUBUF_READ, &pointers[0]));
    REQUIRE_OK(gpubuf_buffer_unfix(empty, context));
    REQUIRE_OK(gpubuf_buffer_host_pointer(empty, GPUBUF_READ, &pointers[1]));
    REQUIRE_OK(gpubuf_buffer_unfix(empty, host));
    REQUIRE_OK(gpubuf_malloc(context, 0, &pointers[2]));
    REQUIRE_OK(gpubuf_malloc_aligned(context, 0, 512, &pointers[3]));
    REQUIRE(!pointers[0] && !pointers[1] && !pointers[2] && !pointers[3], "nothing has an address");
    REQUIRE_OK(gpubuf_free(context, NULL));
}

/* `argument` is a buffer that is not empty, shared by all threads. */
static void *use_length_zero(void *argument)
{
    gpubuf_runtime *runtime = gpubuf_buffer_runtime(argument);
    gpubuf_context *context = new_context(runtime, 0);
    uint32_t word = 0;
    gpubuf_buffer *empties[] = {new_words(runtime, 0), new_view(argument, WORDS / 2, 0),
                                new_view(argument, WORDS, 0), NULL};
    REQUIRE_OK(gpubuf_buffer_wrap_host(runtime, &word, 0, WORD, &empties[3]));
    for (size_t i = 0; i < COUNT_OF(empties); i++) {
        copy_nothing(context, empties[i]);
        act_on_nothing(context, empties[i]);
        address_nothing(context, empties[i]);
        REQUIRE_OK(gpubuf_buffer_release(empties[i]));
    }
    REQUIRE_OK(gpubuf_context_release(context));
    return NULL;
}

TEST_FLOWS_ON(ALL_STACKS, threads, length_zero_succeeds_and_moves_nothing)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.host, 1);
    const uint64_t reserved = counter(here.runtime, "device_reserved_peak");
    run_threads(8, use_length_zero, buffer);
    cr_assert_eq(counter(here.runtime, "bytes_to_device") + counter(here.runtime, "bytes_to_host"),
                 0);
    cr_assert_eq(counter(here.runtime, "device_reserved_peak"), reserved);
    check_and_release(buffer, 1);
    close_fixture(&here);
}

typedef struct {
    gpubuf_buffer *buffer;
    pthread_barrier_t *together; /* or NULL */
} visit;

static void *use_the_default_context(void *argument)
{
    const visit *plan = argument;
    gpubuf_context *context = NULL;
    REQUIRE_OK(gpubuf_context_default(gpubuf_buffer_runtime(plan->buffer), GPUBUF_DEFAULT_DEVICE,
                                      &context));
    if (plan->together) {
        pthread_barrier_wait(plan->together);
    }
    action_fill(context, plan->buffer, 8);
    REQUIRE_OK(gpubuf_free(context, new_block(context, KIB)));
    return NULL;
}

static void *visit_briefly(void *buffer)
{
    run_threads(1, use_the_default_context, &(visit){.buffer = buffer});
    return NULL;
}

static void *create_copy_move_release(void *buffer)
{
    gpubuf_context *made = new_context(gpubuf_buffer_runtime(buffer), 0);
    gpubuf_context *copy = NULL;
    gpubuf_context *moved = NULL;
    void *scratch = NULL;
    REQUIRE_OK(gpubuf_context_scratch(made, GPUBUF_SCRATCH_SCALAR, &scratch));
    REQUIRE_OK(gpubuf_context_copy(made, &copy));
    REQUIRE_OK(gpubuf_context_move(made, &moved));
    REQUIRE_OK(gpubuf_context_release(made));
    REQUIRE_OK(gpubuf_context_release(moved));
    action_fill(copy, buffer, 8);
    REQUIRE_OK(gpubuf_context_release(copy));
    return NULL;
}

/* The first half warms the caches. The second may not allocate 16 bytes more a round. Only
   gpubuf's allocations count, not the driver's. Each round lets its work finish, since the number
   of streams that are kept follows how far the GPU lags. */
static void assert_memory_stays_flat(gpubuf_buffer *buffer, thread_body *round, size_t rounds)
{
    gpubuf_runtime *runtime = gpubuf_buffer_runtime(buffer);
    size_t allocated[2];
    uint64_t held[2];
    malloc_fail_nth(0);              /* starts the counting */
    require_buffer_holds(buffer, 0); /* which makes this thread's host context */
    for (size_t half = 0; half < 2; half++) {
        for (size_t i = 0; i < rounds / 2; i++) {
            round(buffer);
            let_the_gpu_catch_up();
        }
        require_buffer_holds(buffer, 8);
        allocated[half] = malloc_held().bytes + malloc_held().mapped_bytes;
        held[half] = counter(runtime, "device_reserved") + counter(runtime, "host_reserved") +
                     counter(runtime, "contexts_live");
    }
    cr_assert_lt(allocated[1], allocated[0] + rounds / 2 * 16,
                 "host allocations grew from %zu to %zu", allocated[0], allocated[1]);
    cr_assert_leq(held[1], held[0], "memory held grew from %ju to %ju", (uintmax_t)held[0],
                  (uintmax_t)held[1]);
}

TEST_ON(ALL_STACKS, threads, default_contexts_end_with_their_threads)
{
    enum {
        CROWD = 64
    };
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.host, 0);
    assert_memory_stays_flat(buffer, visit_briefly, 1000);

    const uint64_t contexts = counter(here.runtime, "contexts_live");
    pthread_barrier_t together;
    pthread_barrier_init(&together, NULL, CROWD);
    run_threads(CROWD, use_the_default_context, &(visit){buffer, &together});
    pthread_barrier_destroy(&together);
    cr_assert_eq(counter(here.runtime, "contexts_live"), contexts);
    check_and_release(buffer, 8);
    close_fixture(&here);
}

TEST_ON(ALL_STACKS, threads, contexts_made_copied_moved_and_released_leave_nothing)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.host, 0);
    assert_memory_stays_flat(buffer, create_copy_move_release, 10000);
    check_and_release(buffer, 8);
    close_fixture(&here);
}

TEST_ON(GPU_POOL_STACKS, threads, contexts_that_outrun_the_gpu_do_not_pile_up_streams)
{
    enum {
        CONTEXTS = 1000
    };
    const standin_controls *driver = standin_or_skip();
    const fixture here = open_fixture_with_streams(stack, NULL);
    stall(here.on[0]);
    gpubuf_buffer *buffer = new_filled(here.on[0], 0);
    for (uint32_t i = 1; i <= CONTEXTS; i++) {
        gpubuf_context *context = new_context(here.runtime, 0);
        action_fill(context, buffer, i);
        ASSERT_OK(gpubuf_context_release(context));
    }
    cr_assert_lt(driver->resources().streams, CONTEXTS / 10);
    resume(here.on[0]);
    check_and_release(buffer, CONTEXTS);
    close_fixture(&here);
}
