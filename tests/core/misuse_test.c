/* Misuse of every call is an error that names its cause, and never a crash or a loss. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

#define INVALID(call) ASSERT_STATUS(call, GPUBUF_ERROR_INVALID)
#define OUT_OF_RANGE(call) ASSERT_STATUS(call, GPUBUF_ERROR_RANGE)

/* Every output that a call can have. Failures must leave them all zero. */
static struct {
    gpubuf_buffer *buffer;
    gpubuf_context *context;
    gpubuf_action *action;
    gpubuf_events *events;
    gpubuf_stream stream;
    gpubuf_event event;
    void *pointer;
    uintptr_t address;
    uint64_t count;
    uint32_t words[WORDS];
} out;

static void finish_unharmed(const fixture *here, gpubuf_buffer *numbered)
{
    static const char zeros[sizeof out];
    cr_assert_arr_eq(&out, zeros, sizeof out, "a failed call changed an output");
    require_numbered(here->device, gpubuf_updates(numbered));
    CLOSE_FIXTURE(here, numbered);
}

/* The calls that take both; one of the two is bad, or they do not belong together. */
static void refuse_pair(gpubuf_buffer *buffer, gpubuf_context *context)
{
    gpubuf_operand operand = gpubuf_reads(buffer);
    INVALID(gpubuf_prepare_action(context, &operand, 1, &out.action));
    INVALID(gpubuf_try_prepare_action(context, &operand, 1, &out.action));
    INVALID(gpubuf_prepare_action_all_write(context, &operand, 1, &out.action));
    INVALID(gpubuf_prepare_action_with(context, &operand, 1, 0, "label", &out.action));
    INVALID(gpubuf_prefetch(context, &operand, 1));
    INVALID(gpubuf_synchronize_to_device(buffer, context));
    INVALID(gpubuf_buffer_set(buffer, context, out.words));
    INVALID(gpubuf_buffer_fill(buffer, context, out.words));
    INVALID(gpubuf_buffer_copy(buffer, context, buffer));
    INVALID(gpubuf_buffer_alloc_device(buffer, context, 0, 1, 1));
    INVALID(gpubuf_buffer_upload(buffer, context, 0, 1, 1));
    INVALID(gpubuf_buffer_upload_from(buffer, context, 0));
    INVALID(gpubuf_buffer_free_device(buffer, context, 0, 1, NULL));
    INVALID(gpubuf_buffer_fix(buffer, context, GPUBUF_READ, &out.pointer));
    INVALID(gpubuf_buffer_unfix(buffer, context));
    INVALID(gpubuf_buffer_device_pointer(buffer, context, GPUBUF_READ, &out.pointer));
    INVALID(gpubuf_buffer_device_address(buffer, context, GPUBUF_READ, &out.address));
}

static void refuse_buffer(gpubuf_buffer *bad, gpubuf_buffer *good, gpubuf_context *context)
{
    refuse_pair(bad, context);
    INVALID(gpubuf_buffer_copy(good, context, bad));
    INVALID(gpubuf_buffer_view(bad, 0, 1, &out.buffer));
    INVALID(gpubuf_buffer_retain(bad));
    INVALID(gpubuf_buffer_set_label(bad, "label"));
    INVALID(gpubuf_set_data(bad, out.words, 0, 1, 1));
    INVALID(gpubuf_get_data(bad, out.words, 0, 1, 1));
    INVALID(gpubuf_buffer_discard(bad));
    INVALID(gpubuf_buffer_peek_host(bad, &out.pointer));
    INVALID(gpubuf_buffer_replace_host(bad, out.words, NULL));
    INVALID(gpubuf_buffer_copy_to_host(bad, 0));
    INVALID(gpubuf_buffer_host_pointer(bad, GPUBUF_READ, &out.pointer));
    INVALID(gpubuf_buffer_host_address(bad, GPUBUF_READ, &out.address));
    INVALID(gpubuf_synchronize_to_host(bad));
    INVALID(gpubuf_wait_till_finished(bad));
    INVALID(gpubuf_wait_till_released(bad));
    ASSERT_STATUS(gpubuf_buffer_release(bad), bad ? GPUBUF_ERROR_INVALID : GPUBUF_OK);
    cr_assert(!gpubuf_buffer_length(bad) && !gpubuf_buffer_element_size(bad));
    cr_assert(!gpubuf_buffer_runtime(bad) && !gpubuf_buffer_memory_kind(bad));
    cr_assert(!gpubuf_buffer_is_read_only(bad) && !*gpubuf_buffer_label(bad));
}

static void refuse_context(gpubuf_context *bad, gpubuf_buffer *good)
{
    const gpubuf_scratch kind = GPUBUF_SCRATCH_SCALAR;
    refuse_pair(good, bad);
    INVALID(gpubuf_buffer_wrap(bad, out.words, WORDS, WORD, NULL, &out.buffer));
    INVALID(gpubuf_context_copy(bad, &out.context));
    INVALID(gpubuf_context_move(bad, &out.context));
    INVALID(gpubuf_context_reset(bad));
    INVALID(gpubuf_context_make_current(bad));
    INVALID(gpubuf_context_special_stream(bad, &out.stream));
    INVALID(gpubuf_begin_transfer(bad));
    INVALID(gpubuf_commit_transfer(bad));
    INVALID(gpubuf_context_synchronize(bad));
    INVALID(gpubuf_context_begin_capture(bad));
    INVALID(gpubuf_context_end_capture(bad));
    INVALID(gpubuf_context_scratch(bad, kind, &out.pointer));
    INVALID(gpubuf_context_set_scratch(bad, kind, NULL));
    INVALID(gpubuf_context_set_owns_scratch(bad, kind, false));
    INVALID(gpubuf_context_error(bad, NULL));
    INVALID(gpubuf_context_set_error(bad, GPUBUF_ERROR_DRIVER, "text"));
    INVALID(gpubuf_context_clear_error(bad));
    INVALID(gpubuf_malloc(bad, 1, &out.pointer));
    INVALID(gpubuf_malloc_aligned(bad, 1, 1, &out.pointer));
    INVALID(gpubuf_free(bad, out.words));
    INVALID(gpubuf_free_after(bad, out.words, NULL, 0));
    INVALID(gpubuf_free_many(bad, &out.pointer, 1));
    ASSERT_STATUS(gpubuf_context_release(bad), bad ? GPUBUF_ERROR_INVALID : GPUBUF_OK);
    cr_assert(!gpubuf_context_runtime(bad) && !gpubuf_context_stream(bad));
    cr_assert(!gpubuf_context_is_initialized(bad) && !gpubuf_context_owns_scratch(bad, kind));
    cr_assert_eq(gpubuf_context_device(bad), GPUBUF_HOST);
}

static void refuse_action(gpubuf_action *bad)
{
    INVALID(gpubuf_wait_till_ready(bad));
    INVALID(gpubuf_register_action(bad));
    INVALID(gpubuf_register_action_all_write(bad));
    INVALID(gpubuf_cancel_action(bad));
}

static void refuse_runtime(gpubuf_runtime *bad)
{
    INVALID(gpubuf_buffer_create(bad, 1, 1, &out.buffer));
    INVALID(gpubuf_buffer_wrap_host(bad, out.words, 1, 1, &out.buffer));
    INVALID(gpubuf_context_create(bad, 0, &out.context));
    INVALID(gpubuf_context_borrow(bad, 0, NULL, &out.context));
    INVALID(gpubuf_context_host(bad, &out.context));
    INVALID(gpubuf_context_create_with(bad, 0, NULL, &out.context));
    INVALID(gpubuf_context_default(bad, 0, &out.context));
    INVALID(gpubuf_events_provider(bad, &out.events));
    INVALID(gpubuf_stat(bad, "spills", &out.count));
    INVALID(gpubuf_trim(bad));
    ASSERT_STATUS(gpubuf_close(bad), bad ? GPUBUF_ERROR_INVALID : GPUBUF_OK);
    cr_assert(!gpubuf_has_device(bad) && !gpubuf_device_count(bad));
}

TEST_ON(ALL_STACKS, misuse, handles_that_are_null_or_of_another_kind)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_numbered(&here, WORDS);
    refuse_buffer(NULL, buffer, here.device);
    refuse_buffer((gpubuf_buffer *)here.host, buffer, here.device);
    refuse_context(NULL, buffer);
    refuse_context((gpubuf_context *)buffer, buffer);
    refuse_action(NULL);
    refuse_action((gpubuf_action *)buffer);
    refuse_runtime(NULL);
    refuse_runtime((gpubuf_runtime *)buffer);
    INVALID(gpubuf_events_acquire(NULL, 0, &out.event));
    INVALID(gpubuf_events_release(NULL, out.event));
    INVALID(gpubuf_events_counts(NULL, &out.count, &out.count));
    finish_unharmed(&here, buffer);
}

TEST_CHECKED_ON(ALL_STACKS, misuse, handles_that_have_ended)
{
    capture_log();
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_numbered(&here, WORDS);
    gpubuf_buffer *released = new_words(here.runtime, WORDS);
    gpubuf_context *context = new_context(here.runtime, 0);
    gpubuf_action *action = prepare(here.device, NULL, 0);
    ASSERT_OK(gpubuf_register_action(action));
    ASSERT_OK(gpubuf_buffer_release(released));
    ASSERT_OK(gpubuf_context_release(context));
    refuse_action(action);
    refuse_buffer(released, buffer, here.device);
    refuse_context(context, buffer);
    finish_unharmed(&here, buffer);
}

TEST_ON(ALL_STACKS, misuse, what_belongs_to_another_runtime)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_numbered(&here, WORDS);
    gpubuf_runtime *other = open_stack(stack, NULL);
    gpubuf_context *context = new_context(other, 0);
    gpubuf_buffer *foreign = new_words(other, WORDS);
    void *block = NULL;
    ASSERT_OK(gpubuf_malloc(here.device, 1, &block));
    refuse_pair(foreign, here.device);
    ASSERT_ERROR(gpubuf_buffer_copy(buffer, here.device, foreign), GPUBUF_ERROR_INVALID, "runtime");
    INVALID(gpubuf_free(context, block));
    INVALID(gpubuf_free_after(here.device, block, &context, 1));
    ASSERT_OK(gpubuf_free(here.device, block));
    ASSERT_OK(gpubuf_buffer_release(foreign));
    ASSERT_OK(gpubuf_context_release(context));
    ASSERT_OK(gpubuf_close(other));
    finish_unharmed(&here, buffer);
}

TEST_ON(ALL_STACKS, misuse, null_outputs_and_inputs)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_numbered(&here, WORDS);
    gpubuf_operand operand = gpubuf_writes(buffer);
    INVALID(gpubuf_buffer_create(here.runtime, 1, 1, NULL));
    INVALID(gpubuf_buffer_wrap_host(here.runtime, out.words, 1, 1, NULL));
    INVALID(gpubuf_buffer_wrap_host(here.runtime, NULL, 1, 1, &out.buffer));
    INVALID(gpubuf_buffer_wrap(here.device, NULL, 1, 1, NULL, &out.buffer));
    INVALID(gpubuf_buffer_view(buffer, 0, 1, NULL));
    INVALID(gpubuf_set_data(buffer, NULL, 0, 1, 1));
    INVALID(gpubuf_get_data(buffer, NULL, 0, 1, 1));
    INVALID(gpubuf_buffer_set(buffer, here.device, NULL));
    INVALID(gpubuf_buffer_fill(buffer, here.device, NULL));
    INVALID(gpubuf_buffer_peek_host(buffer, NULL));
    INVALID(gpubuf_buffer_replace_host(buffer, NULL, NULL));
    INVALID(gpubuf_buffer_host_pointer(buffer, GPUBUF_READ, NULL));
    INVALID(gpubuf_buffer_host_address(buffer, GPUBUF_READ, NULL));
    INVALID(gpubuf_buffer_device_pointer(buffer, here.device, GPUBUF_READ, NULL));
    INVALID(gpubuf_buffer_device_address(buffer, here.device, GPUBUF_READ, NULL));
    INVALID(gpubuf_prepare_action(here.device, &operand, 1, NULL));
    INVALID(gpubuf_prepare_action(here.device, NULL, 1, &out.action));
    INVALID(gpubuf_prefetch(here.device, NULL, 1));
    INVALID(gpubuf_context_create(here.runtime, 0, NULL));
    INVALID(gpubuf_context_host(here.runtime, NULL));
    INVALID(gpubuf_context_default(here.runtime, 0, NULL));
    INVALID(gpubuf_context_copy(here.device, NULL));
    INVALID(gpubuf_context_move(here.device, NULL));
    INVALID(gpubuf_context_special_stream(here.device, NULL));
    INVALID(gpubuf_context_scratch(here.device, GPUBUF_SCRATCH_SCALAR, NULL));
    INVALID(gpubuf_malloc(here.device, 1, NULL));
    INVALID(gpubuf_events_provider(here.runtime, NULL));
    INVALID(gpubuf_stat(here.runtime, NULL, &out.count));
    INVALID(gpubuf_stat(here.runtime, "spills", NULL));
    INVALID(gpubuf_stat_each(here.runtime, NULL, NULL));
    finish_unharmed(&here, buffer);
}

TEST_ON(ALL_STACKS, misuse, ranges_outside_the_buffer_or_that_overflow)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *parent = new_numbered(&here, 2UL * WORDS);
    gpubuf_buffer *buffer = new_view(parent, 0, WORDS);
    /* Offset, stride and length; those that wrap round would land inside. */
    static const size_t runs[][3] = {
        {WORDS + 1, 1, 0},       {WORDS, 1, 1},        {1, 1, WORDS},
        {SIZE_MAX, 1, 2},        {2, 1, SIZE_MAX - 1}, {SIZE_MAX / WORD + 1, 1, 1},
        {0, WORDS, 2},           {1, SIZE_MAX, 2},     {0, SIZE_MAX / 2 + 1, 3},
        {0, 2, SIZE_MAX / 2 + 2}};
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        const size_t offset = runs[i][0];
        const size_t stride = runs[i][1];
        const size_t length = runs[i][2];
        gpubuf_operand operands[] = {
            gpubuf_writes(buffer),
            stride == 1 ? gpubuf_range(buffer, GPUBUF_READ, offset, length)
                        : gpubuf_tile(buffer, GPUBUF_READ, offset, 1, length, stride)};
        OUT_OF_RANGE(gpubuf_prepare_action(here.device, operands, 2, &out.action));
        cr_assert_null(operands[0].pointer);
        OUT_OF_RANGE(gpubuf_prefetch(here.device, operands, 2));
        OUT_OF_RANGE(gpubuf_set_data(buffer, out.words, offset, stride, length));
        OUT_OF_RANGE(gpubuf_get_data(buffer, out.words, offset, stride, length));
        OUT_OF_RANGE(gpubuf_buffer_alloc_device(buffer, here.device, offset, stride, length));
        OUT_OF_RANGE(gpubuf_buffer_upload(buffer, here.device, offset, stride, length));
        if (stride == 1) {
            OUT_OF_RANGE(gpubuf_buffer_view(buffer, offset, length, &out.buffer));
            OUT_OF_RANGE(gpubuf_buffer_free_device(buffer, here.device, offset, length, NULL));
        }
    }
    OUT_OF_RANGE(gpubuf_buffer_copy_to_host(buffer, WORDS + 1));
    OUT_OF_RANGE(gpubuf_buffer_upload_from(buffer, here.device, WORDS + 1));
    OUT_OF_RANGE(gpubuf_buffer_copy(buffer, here.device, parent));
    OUT_OF_RANGE(gpubuf_buffer_create(here.runtime, SIZE_MAX / 2 + 2, 2, &out.buffer));
    OUT_OF_RANGE(gpubuf_buffer_wrap_host(here.runtime, out.words, SIZE_MAX, 1, &out.buffer));
    cr_assert_neq(gpubuf_malloc(here.device, SIZE_MAX, &out.pointer), GPUBUF_OK);
    cr_assert_neq(gpubuf_malloc(here.host, SIZE_MAX - 1, &out.pointer), GPUBUF_OK);
    cr_assert_neq(gpubuf_malloc_aligned(here.device, SIZE_MAX - KIB, MIB, &out.pointer), GPUBUF_OK);
    cr_assert_neq(gpubuf_malloc_aligned(here.device, 1, SIZE_MAX / 2 + 1, &out.pointer), GPUBUF_OK);
    ASSERT_OK(gpubuf_buffer_release(buffer));
    finish_unharmed(&here, parent);
}

TEST_ON(ALL_STACKS, misuse, values_that_mean_nothing)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_numbered(&here, WORDS);
    gpubuf_operand bad[] = {gpubuf_range(buffer, (gpubuf_mode)0, 0, 1),
                            gpubuf_range(buffer, (gpubuf_mode)4, 0, 1),
                            gpubuf_tile(buffer, GPUBUF_READ, 0, 4, 2, 3),
                            gpubuf_tile(buffer, GPUBUF_READ, 0, GPUBUF_TO_END, 2, 3),
                            {.buffer = buffer, .mode = GPUBUF_READ, .length = 1, .flags = 1},
                            {.buffer = buffer, .mode = GPUBUF_READ, .length = 1, .reserved[1] = 1}};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        const gpubuf_status status = gpubuf_prepare_action(here.device, &bad[i], 1, &out.action);
        cr_assert(status == GPUBUF_ERROR_INVALID || status == GPUBUF_ERROR_RANGE, "operand %zu", i);
    }
    INVALID(gpubuf_prepare_action_with(here.device, NULL, 0, 1U << 17U, NULL, &out.action));
    INVALID(gpubuf_buffer_create(here.runtime, 1, 0, &out.buffer));
    INVALID(gpubuf_set_data(buffer, out.words, 0, 0, 2));
    INVALID(gpubuf_buffer_fix(buffer, here.device, (gpubuf_mode)4, &out.pointer));
    INVALID(gpubuf_malloc_aligned(here.device, 1, 0, &out.pointer));
    INVALID(gpubuf_context_create(here.runtime, gpubuf_device_count(here.runtime), &out.context));
    INVALID(gpubuf_context_default(here.runtime, -3, &out.context));
    INVALID(gpubuf_context_scratch(here.device, (gpubuf_scratch)3, &out.pointer));
    INVALID(gpubuf_context_set_scratch(here.device, (gpubuf_scratch)-1, NULL));
    INVALID(gpubuf_context_set_owns_scratch(here.device, (gpubuf_scratch)3, true));
    cr_assert_not(gpubuf_context_owns_scratch(here.device, (gpubuf_scratch)3));
    INVALID(gpubuf_stat(here.runtime, "bytes_to_devise", &out.count));

    /* A size of zero, then a flag from some later release. */
    for (uint32_t sized = 0; sized <= 1; sized++) {
        const gpubuf_wrap_options wrap = {.size = sized * sizeof wrap, .flags = sized << 9U};
        const gpubuf_context_options with = {.size = sized * sizeof with, .flags = sized << 9U};
        INVALID(gpubuf_buffer_wrap(here.host, out.words, WORDS, WORD, &wrap, &out.buffer));
        INVALID(gpubuf_buffer_replace_host(buffer, out.words, &wrap));
        INVALID(gpubuf_context_create_with(here.runtime, 0, &with, &out.context));
    }
    finish_unharmed(&here, buffer);
}

TEST_ON(ALL_STACKS, misuse, freeing_twice_or_what_is_not_a_block)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_numbered(&here, WORDS);
    gpubuf_context *const sides[] = {here.host, here.device};
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        char *block = NULL;
        void *of_buffer = NULL;
        ASSERT_OK(gpubuf_malloc(sides[i], BYTES, (void **)&block));
        ASSERT_OK(gpubuf_buffer_fix(buffer, sides[i], GPUBUF_READ, &of_buffer));
        INVALID(gpubuf_free(sides[i], block + GPUBUF_ALIGNMENT));
        INVALID(gpubuf_free(sides[i], block + 1));
        INVALID(gpubuf_free(sides[i], out.words));
        INVALID(gpubuf_free(sides[i], of_buffer));
        INVALID(gpubuf_free_after(sides[i], block, NULL, 1));
        INVALID(gpubuf_free_after(sides[i], block, &out.context, 1));
        ASSERT_OK(gpubuf_free(sides[1 - i], block));
        INVALID(gpubuf_free(sides[i], block));
        INVALID(gpubuf_free_after(sides[1 - i], block, sides, 2));
    }
    finish_unharmed(&here, buffer);
}
