/* Contexts: their streams, scratch and error record. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

#include <pthread.h>
#include <stdio.h>

static const gpubuf_scratch KINDS[] = {GPUBUF_SCRATCH_REDUCTION, GPUBUF_SCRATCH_SCALAR,
                                       GPUBUF_SCRATCH_ALLOCATION};

static void *scratch_of(gpubuf_context *context, gpubuf_scratch kind)
{
    void *memory = NULL;
    ASSERT_OK(gpubuf_context_scratch(context, kind, &memory));
    return memory;
}

static void *new_small_block(gpubuf_context *context)
{
    void *block = NULL;
    ASSERT_OK(gpubuf_malloc(context, BYTES, &block));
    return block;
}

TEST_ON(ALL_STACKS, context, tells_its_runtime_device_and_streams)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_context *device = NULL;
    gpubuf_context *host = NULL;
    ASSERT_OK(gpubuf_context_create(here.runtime, GPUBUF_DEFAULT_DEVICE, &device));
    ASSERT_OK(gpubuf_context_host(here.runtime, &host));
    cr_assert_eq(gpubuf_has_device(here.runtime), stack_has_gpu(stack));
    cr_assert_eq(gpubuf_context_runtime(device), here.runtime);
    cr_assert_eq(gpubuf_context_device(device), 0);
    cr_assert_eq(gpubuf_context_device(host), GPUBUF_HOST);
    cr_assert_null(gpubuf_context_stream(host));
    ASSERT_OK(gpubuf_context_make_current(device));
    ASSERT_OK(gpubuf_context_make_current(host));

    gpubuf_stream special = NULL;
    gpubuf_stream again = NULL;
    ASSERT_OK(gpubuf_context_special_stream(device, &special));
    ASSERT_OK(gpubuf_context_special_stream(device, &again));
    cr_assert_eq(special, again);
    gpubuf_stream stream = gpubuf_context_stream(device);
    if (stack_has_gpu(stack)) {
        cr_assert(stream && special && stream != special);
        cr_assert_neq(stream, gpubuf_context_stream(here.device));
    } else {
        cr_assert(!stream && !special);
        gpubuf_context *borrowed = NULL;
        ASSERT_STATUS(gpubuf_context_borrow(here.runtime, 0, NULL, &borrowed),
                      GPUBUF_ERROR_NO_DEVICE);
    }
    ASSERT_OK(gpubuf_begin_transfer(device));
    ASSERT_OK(gpubuf_commit_transfer(device));
    ASSERT_OK(gpubuf_context_synchronize(host));
    ASSERT_OK(gpubuf_context_release(device));
    ASSERT_OK(gpubuf_context_release(host));
    close_fixture(&here);
}

TEST_CHECKED_ON(GPU_STACKS, context, borrows_any_stream)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_stream own = new_stream(here.device);
    const gpubuf_stream streams[] = {own, NULL, (gpubuf_stream)1, (gpubuf_stream)2};
    gpubuf_buffer *buffer = new_words(here.runtime, WORDS);
    for (uint32_t i = 0; i < COUNT_OF(streams); i++) {
        gpubuf_context *context = NULL;
        ASSERT_OK(gpubuf_context_borrow(here.runtime, 0, streams[i], &context));
        cr_assert_eq(gpubuf_context_stream(context), streams[i]);
        action_fill(context, buffer, i);
        ASSERT_OK(gpubuf_context_release(context));
        require_buffer_holds(buffer, i);
    }
    destroy_stream(own);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(GPU_STACKS, context, a_stream_recorded_at_once_may_be_destroyed_between_calls)
{
    const fixture here = open_fixture(stack, NULL);
    const gpubuf_context_options options = {.size = sizeof options,
                                            .flags = GPUBUF_CONTEXT_BORROW_STREAM |
                                                     GPUBUF_CONTEXT_RECORD_AT_ONCE,
                                            .stream = new_stream(here.device)};
    gpubuf_context *context = NULL;
    ASSERT_OK(gpubuf_context_create_with(here.runtime, 0, &options, &context));
    gpubuf_buffer *buffer = new_words(here.runtime, WORDS);
    action_fill(context, buffer, FILLER);
    destroy_stream(options.stream);
    require_buffer_holds(buffer, FILLER);
    ASSERT_OK(gpubuf_context_release(context));
    CLOSE_FIXTURE(&here, buffer);
}

static void *default_of_new_thread(void *runtime)
{
    gpubuf_context *context = NULL;
    REQUIRE_OK(gpubuf_context_default(runtime, GPUBUF_DEFAULT_DEVICE, &context));
    void *scratch = NULL;
    REQUIRE_OK(gpubuf_context_scratch(context, GPUBUF_SCRATCH_REDUCTION, &scratch));
    return context;
}

TEST_ON(ALL_STACKS, context, each_thread_has_a_default_that_ends_with_it)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_context *first = NULL;
    gpubuf_context *second = NULL;
    ASSERT_OK(gpubuf_context_default(here.runtime, 0, &first));
    ASSERT_OK(gpubuf_context_release(first));
    ASSERT_OK(gpubuf_context_default(here.runtime, GPUBUF_DEFAULT_DEVICE, &second));
    cr_assert_eq(first, second);
    ASSERT_OK(gpubuf_context_default(here.runtime, GPUBUF_HOST, &second));
    cr_assert_eq(gpubuf_context_device(second), GPUBUF_HOST);

    pthread_t thread;
    void *theirs = NULL;
    cr_assert_eq(pthread_create(&thread, NULL, default_of_new_thread, here.runtime), 0);
    pthread_join(thread, &theirs);
    cr_assert_neq(theirs, first);
    close_fixture(&here);
}

TEST_ON(ALL_STACKS, context, scratch_is_made_on_first_use_and_freed_by_reset)
{
    const fixture here = open_fixture(stack, NULL);
    cr_assert_not(gpubuf_context_is_initialized(here.device));
    for (size_t i = 0; i < COUNT_OF(KINDS); i++) {
        const bool scalar = KINDS[i] == GPUBUF_SCRATCH_SCALAR;
        uint32_t *memory = scratch_of(here.device, KINDS[i]);
        const size_t bytes = scalar ? GPUBUF_SCALAR_SCRATCH_BYTES : GPUBUF_DEVICE_SCRATCH_BYTES;
        kernel_fill(scalar ? here.host : here.device, memory + bytes / WORD - 1, FILLER, 1);
        cr_assert_eq(scratch_of(here.device, KINDS[i]), memory);
        cr_assert(gpubuf_context_owns_scratch(here.device, KINDS[i]));
        cr_assert(gpubuf_context_is_initialized(here.device));
    }
    REQUIRE_COUNTER(&here, "blocks_live", COUNT_OF(KINDS));

    gpubuf_stream stream = gpubuf_context_stream(here.device);
    ASSERT_OK(gpubuf_context_set_error(here.device, GPUBUF_ERROR_DRIVER, "refused"));
    ASSERT_OK(gpubuf_context_reset(here.device));
    REQUIRE_COUNTER(&here, "blocks_live", 0);
    cr_assert_not(gpubuf_context_is_initialized(here.device));
    cr_assert_eq(gpubuf_context_stream(here.device), stream);
    ASSERT_OK(gpubuf_context_error(here.device, NULL));
    cr_assert_not_null(scratch_of(here.device, GPUBUF_SCRATCH_SCALAR));
    close_fixture(&here);
}

TEST_ON(ALL_STACKS, context, frees_only_the_scratch_that_it_owns)
{
    const fixture here = open_fixture(stack, NULL);
    const gpubuf_scratch kind = GPUBUF_SCRATCH_REDUCTION;
    void *made = scratch_of(here.device, kind);
    ASSERT_OK(gpubuf_context_set_scratch(here.device, kind, made));
    REQUIRE_COUNTER(&here, "blocks_live", 1);
    void *given = new_small_block(here.device);
    ASSERT_OK(gpubuf_context_set_scratch(here.device, kind, given));
    REQUIRE_COUNTER(&here, "blocks_live", 1);
    cr_assert_eq(scratch_of(here.device, kind), given);
    cr_assert_not(gpubuf_context_owns_scratch(here.device, kind));
    ASSERT_OK(gpubuf_context_set_owns_scratch(here.device, kind, true));
    ASSERT_OK(gpubuf_context_set_scratch(here.device, kind, NULL));
    REQUIRE_COUNTER(&here, "blocks_live", 0);

    made = scratch_of(here.device, kind);
    ASSERT_OK(gpubuf_context_set_owns_scratch(here.device, kind, false));
    ASSERT_OK(gpubuf_context_reset(here.device));
    ASSERT_OK(gpubuf_free(here.device, made));

    uint32_t foreign[WORDS];
    ASSERT_OK(gpubuf_context_set_scratch(here.device, GPUBUF_SCRATCH_SCALAR, foreign));
    ASSERT_STATUS(gpubuf_context_set_owns_scratch(here.device, GPUBUF_SCRATCH_SCALAR, true),
                  GPUBUF_ERROR_INVALID);
    close_fixture(&here);
}

TEST_ON(ALL_STACKS, context, takes_scratch_at_creation)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_context_options options = {.size = sizeof options,
                                      .reduction_scratch = new_small_block(here.device),
                                      .scalar_scratch = new_small_block(here.host),
                                      .allocation_scratch = new_small_block(here.device)};
    void *const given[] = {options.reduction_scratch, options.scalar_scratch,
                           options.allocation_scratch};
    for (int owns = 0; owns <= 1; owns++) {
        options.flags = owns ? GPUBUF_CONTEXT_OWN_SCRATCH : 0;
        gpubuf_context *context = NULL;
        ASSERT_OK(gpubuf_context_create_with(here.runtime, 0, &options, &context));
        cr_assert(gpubuf_context_is_initialized(context));
        for (size_t i = 0; i < COUNT_OF(KINDS); i++) {
            cr_assert_eq(scratch_of(context, KINDS[i]), given[i]);
            cr_assert_eq(gpubuf_context_owns_scratch(context, KINDS[i]), owns);
        }
        ASSERT_OK(gpubuf_context_release(context));
        REQUIRE_COUNTER(&here, "blocks_live", owns ? 0 : COUNT_OF(KINDS));
    }
    close_fixture(&here);
}

TEST_ON(ALL_STACKS, context, a_copy_shares_and_never_owns)
{
    const fixture here = open_fixture(stack, NULL);
    const gpubuf_scratch kind = GPUBUF_SCRATCH_REDUCTION;
    gpubuf_context *source = new_context(here.runtime, 0);
    void *scratch = scratch_of(source, kind);
    ASSERT_OK(gpubuf_context_set_error(source, GPUBUF_ERROR_DRIVER, "the source's"));
    gpubuf_context *copy = NULL;
    ASSERT_OK(gpubuf_context_copy(source, &copy));
    cr_assert_eq(gpubuf_context_stream(copy), gpubuf_context_stream(source));
    cr_assert_eq(scratch_of(copy, kind), scratch);
    cr_assert_not(gpubuf_context_owns_scratch(copy, kind));
    ASSERT_OK(gpubuf_context_error(copy, NULL));
    ASSERT_STATUS(gpubuf_context_set_owns_scratch(copy, kind, true), GPUBUF_ERROR_INVALID);

    ASSERT_OK(gpubuf_context_release(source));
    REQUIRE_COUNTER(&here, "blocks_live", 1);
    kernel_fill(copy, scratch, FILLER, WORDS);
    require_block_holds(copy, scratch, FILLER, WORDS);
    ASSERT_OK(gpubuf_context_release(copy));
    close_fixture(&here);
}

TEST_CHECKED_ON(ALL_STACKS, context, a_move_takes_everything_and_leaves_a_new_context)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_words(here.runtime, WORDS);
    void *scratch = scratch_of(here.device, GPUBUF_SCRATCH_ALLOCATION);
    gpubuf_stream stream = gpubuf_context_stream(here.device);
    gpubuf_context *moved = NULL;
    gpubuf_operand operand = gpubuf_writes(buffer);
    gpubuf_action *action = prepare(here.device, &operand, 1);
    ASSERT_STATUS(gpubuf_context_move(here.device, &moved), GPUBUF_ERROR_BUSY);
    ASSERT_STATUS(gpubuf_context_release(here.device), GPUBUF_ERROR_BUSY);
    fill_rows(here.device, &operand, 1);
    ASSERT_OK(gpubuf_register_action(action));
    ASSERT_OK(gpubuf_context_set_error(here.device, GPUBUF_ERROR_DRIVER, "refused"));

    ASSERT_OK(gpubuf_context_move(here.device, &moved));
    cr_assert_eq(gpubuf_context_stream(moved), stream);
    cr_assert_eq(scratch_of(moved, GPUBUF_SCRATCH_ALLOCATION), scratch);
    cr_assert(gpubuf_context_owns_scratch(moved, GPUBUF_SCRATCH_ALLOCATION));
    cr_assert_eq(gpubuf_context_error(moved, NULL), GPUBUF_ERROR_DRIVER);
    cr_assert_not(gpubuf_context_is_initialized(here.device));
    ASSERT_OK(gpubuf_context_error(here.device, NULL));
    cr_assert(!stream || gpubuf_context_stream(here.device) != stream);
    action_fill(here.device, buffer, 2);
    require_buffer_holds(buffer, 2);
    ASSERT_OK(gpubuf_context_release(moved));
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(ALL_STACKS, context, the_error_record_keeps_the_first_failure_until_cleared)
{
    const fixture here = open_fixture(stack, NULL);
    const char *message = NULL;
    ASSERT_OK(gpubuf_context_error(here.device, &message));
    cr_assert_str_eq(message, "");
    void *block = NULL;
    ASSERT_STATUS(gpubuf_malloc_aligned(here.device, 1, 3, &block), GPUBUF_ERROR_INVALID);
    char first[KIB];
    (void)snprintf(first, sizeof first, "%s", gpubuf_last_error());
    cr_assert_neq(gpubuf_malloc(here.device, SIZE_MAX / 2, &block), GPUBUF_OK);
    for (int reading = 0; reading < 2; reading++) {
        cr_assert_eq(gpubuf_context_error(here.device, &message), GPUBUF_ERROR_INVALID);
        cr_assert_str_eq(message, first);
    }
    ASSERT_OK(gpubuf_context_error(here.host, NULL));

    ASSERT_OK(gpubuf_context_set_error(here.device, GPUBUF_ERROR_DRIVER, "100%s refused"));
    cr_assert_eq(gpubuf_context_error(here.device, &message), GPUBUF_ERROR_DRIVER);
    ASSERT_OK(gpubuf_context_set_error(here.device, GPUBUF_ERROR_DRIVER, message));
    cr_assert_eq(gpubuf_context_error(here.device, &message), GPUBUF_ERROR_DRIVER);
    cr_assert_str_eq(message, "100%s refused");
    ASSERT_OK(gpubuf_context_clear_error(here.device));
    ASSERT_OK(gpubuf_context_error(here.device, NULL));
    close_fixture(&here);
}

TEST_CHECKED_ON(GPU_STACKS, context, transfers_on_the_special_stream_are_ordered_both_ways)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_stream special = NULL;
    ASSERT_OK(gpubuf_context_special_stream(here.device, &special));
    gpubuf_context *on_special = NULL;
    ASSERT_OK(gpubuf_context_borrow(here.runtime, 0, special, &on_special));
    gpubuf_buffer *buffer = new_words(here.runtime, WORDS);
    void *block = new_small_block(here.device);

    gpubuf_operand operand = gpubuf_writes(buffer);
    gpubuf_action *action = prepare(here.device, &operand, 1);
    delay(here.device);
    kernel_fill(here.device, block, FILLER, WORDS);
    ASSERT_OK(gpubuf_begin_transfer(here.device));
    delay(on_special);
    kernel_copy(on_special, operand.pointer, block, WORDS);
    ASSERT_OK(gpubuf_commit_transfer(here.device));
    ASSERT_OK(gpubuf_register_action(action));
    require_buffer_holds(buffer, FILLER);

    kernel_fill(here.device, block, 1, WORDS);
    ASSERT_OK(gpubuf_context_synchronize(here.device));
    require_block_holds(on_special, block, 1, WORDS);
    ASSERT_OK(gpubuf_free(here.device, block));
    ASSERT_OK(gpubuf_context_release(on_special));
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(DEFAULT_STACK, context, a_new_one_gets_a_busy_stream_only_if_all_retired_ones_are_busy)
{
    enum {
        BUSY = 6,
        CONTEXTS = 70 /* more than are kept before any stream will do */
    };
    const fixture here = open_fixture(stack, NULL);
    gpubuf_context *contexts[CONTEXTS];
    gpubuf_stream busy[BUSY];
    for (size_t i = 0; i < CONTEXTS; i++) {
        contexts[i] = new_context(here.runtime, 0);
    }
    standin_or_skip(); /* a GPU has too few hardware queues to stall so many apart */
    for (size_t i = 0; i < CONTEXTS; i++) {
        if (i < BUSY) {
            busy[i] = gpubuf_context_stream(contexts[i]);
            stall_stream(busy[i]);
        }
        ASSERT_OK(gpubuf_context_release(contexts[i]));
    }
    let_the_gpu_catch_up();
    gpubuf_context *fresh = new_context(here.runtime, 0);
    for (size_t i = 0; i < BUSY; i++) {
        cr_assert_neq(gpubuf_context_stream(fresh), busy[i]);
        resume_stream(busy[i]);
    }
    ASSERT_OK(gpubuf_context_release(fresh));
    close_fixture(&here);
}
