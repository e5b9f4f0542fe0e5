/* Making buffers, and copying in and out of them. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

#include <stdlib.h>

TEST_ON(ALL_STACKS, buffer, tells_what_it_is_and_allocates_nothing_until_used)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = NULL;
    ASSERT_OK(gpubuf_buffer_create(here.runtime, 10, 24, &buffer));
    cr_assert_eq(gpubuf_buffer_length(buffer), 10);
    cr_assert_eq(gpubuf_buffer_element_size(buffer), 24);
    cr_assert_eq(gpubuf_buffer_runtime(buffer), here.runtime);
    cr_assert_eq(gpubuf_buffer_memory_kind(buffer), stack->kind);
    cr_assert_not(gpubuf_buffer_is_read_only(buffer));
    REQUIRE_COUNTER(&here, "device_reserved", 0);
    REQUIRE_COUNTER(&here, "host_reserved", 0);

    gpubuf_context *const sides[] = {here.host, here.device};
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        gpubuf_operand operand = gpubuf_writes(buffer);
        gpubuf_action *action = prepare(sides[i], &operand, 1);
        cr_assert_eq((uintptr_t)operand.pointer % GPUBUF_ALIGNMENT, 0);
        ASSERT_OK(gpubuf_cancel_action(action));
    }
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(ALL_STACKS, buffer, a_label_is_copied_and_shared_with_views)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_words(here.runtime, WORDS);
    gpubuf_buffer *view = new_view(buffer, 1, 2);
    cr_assert_str_eq(gpubuf_buffer_label(buffer), "");
    char label[] = "weights";
    ASSERT_OK(gpubuf_buffer_set_label(view, label));
    label[0] = '?';
    cr_assert_str_eq(gpubuf_buffer_label(buffer), "weights");
    const char *const former = gpubuf_buffer_label(buffer);
    ASSERT_OK(gpubuf_buffer_set_label(buffer, former + 1));
    cr_assert_str_eq(gpubuf_buffer_label(view), "eights");
    cr_assert_str_eq(former, "weights", "a thread of the flow's may still be reading it");
    CLOSE_FIXTURE(&here, buffer, view);
}

TEST_ON(ALL_STACKS, buffer, views_share_bytes_and_state_and_keep_them_alive)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_numbered(&here, WORDS);
    gpubuf_buffer *tail = new_view(buffer, 100, GPUBUF_TO_END);
    gpubuf_buffer *inner = new_view(tail, 10, 20);
    cr_assert_eq(gpubuf_buffer_length(tail), WORDS - 100);
    action_touch(here.device, gpubuf_reads(inner));
    require_numbered(here.device, gpubuf_range(buffer, GPUBUF_READ, 110, 20));
    REQUIRE_MOVED(&here, 20UL * WORD, 0);

    action_fill(here.device, inner, FILLER);
    require_numbered_but(gpubuf_range(buffer, GPUBUF_READ, 110, 20), FILLER);
    ASSERT_OK(gpubuf_buffer_release(buffer));
    ASSERT_OK(gpubuf_buffer_release(tail));
    require_buffer_holds(inner, FILLER);
    CLOSE_FIXTURE(&here, inner);
}

TEST_CHECKED_ON(ALL_STACKS, buffer, references_and_open_actions_keep_it_alive)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_numbered(&here, WORDS);
    ASSERT_OK(gpubuf_buffer_retain(buffer));
    ASSERT_OK(gpubuf_buffer_release(buffer));
    gpubuf_operand operand = gpubuf_range(buffer, GPUBUF_READ, 0, WORDS);
    gpubuf_action *action = prepare(here.device, &operand, 1);
    ASSERT_OK(gpubuf_buffer_release(buffer));

    gpubuf_buffer *next = new_words(here.runtime, WORDS);
    action_fill(here.device, next, FILLER);
    require_rows_numbered(here.device, &operand);
    ASSERT_OK(gpubuf_register_action(action));
    CLOSE_FIXTURE(&here, next);
}

TEST_ON(ALL_STACKS, buffer, live_handles_keep_a_closed_runtime_working)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_words(here.runtime, WORDS);
    ASSERT_OK(gpubuf_context_release(here.host));
    ASSERT_OK(gpubuf_close(here.runtime));
    action_fill(here.device, buffer, FILLER);
    ASSERT_OK(gpubuf_context_release(here.device));
    require_buffer_holds(buffer, FILLER);
    ASSERT_OK(gpubuf_buffer_release(buffer));
    require_driver_holds_nothing();
}

static void check_stride(const fixture *here, size_t offset, size_t stride, size_t length)
{
    gpubuf_buffer *buffer = new_numbered(here, WORDS);
    action_touch(here->device, gpubuf_updates(buffer));
    uint32_t words[WORDS + 1];
    words[length] = FILLER;
    ASSERT_OK(gpubuf_get_data(buffer, words, offset, stride, length));
    cr_assert_eq(words[length], FILLER);
    for (size_t i = 0; i < length; i++) {
        REQUIRE(words[i] == offset + i * stride, "element %zu is %#x", i, words[i]);
        words[i] = FILLER;
    }
    ASSERT_OK(gpubuf_set_data(buffer, words, offset, stride, length));
    memset(words, 0, sizeof words);
    action_touch(here->device, gpubuf_updates(buffer));
    require_numbered_but(gpubuf_tile(buffer, GPUBUF_READ, offset, 1, length, stride), FILLER);
    ASSERT_OK(gpubuf_buffer_release(buffer));
}

TEST_CHECKED_ON(ALL_STACKS, buffer, strided_copies_keep_the_gaps)
{
    const fixture here = open_fixture(stack, NULL);
    check_stride(&here, 0, 1, WORDS);
    check_stride(&here, 7, 1, 9);
    check_stride(&here, 1, 2, WORDS / 2);
    check_stride(&here, 5, 33, 30);
    check_stride(&here, 0, WORDS - 1, 2);
    check_stride(&here, WORDS - 1, SIZE_MAX, 1);
    close_fixture(&here);
}

TEST_CHECKED_ON(DEFAULT_STACK, buffer, a_strided_copy_needs_no_value_in_its_gaps)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_words(here.runtime, WORDS);
    uint32_t *numbers = new_numbers(WORDS / 2);
    uint32_t seen[WORDS / 2];
    ASSERT_OK(gpubuf_set_data(buffer, numbers, 1, 2, WORDS / 2));
    ASSERT_OK(gpubuf_get_data(buffer, seen, 1, 2, WORDS / 2));
    cr_assert_arr_eq(seen, numbers, sizeof seen);
    free(numbers);
    CLOSE_FIXTURE(&here, buffer);
}

static void check_fill(const fixture *here, gpubuf_context *context, size_t element_size)
{
    enum {
        LENGTH = 37,
        MOST_BYTES = 24
    };
    static const char element[MOST_BYTES] = "abcdefghijklmnopqrstuvw";
    char seen[LENGTH * MOST_BYTES] = {0};
    gpubuf_buffer *buffer = NULL;
    ASSERT_OK(gpubuf_buffer_create(here->runtime, LENGTH, element_size, &buffer));
    ASSERT_OK(gpubuf_set_data(buffer, seen, 0, 1, LENGTH));
    gpubuf_buffer *inside = new_view(buffer, 1, LENGTH - 2);
    ASSERT_OK(gpubuf_buffer_fill(inside, context, element));
    ASSERT_OK(gpubuf_get_data(buffer, seen, 0, 1, LENGTH));
    for (size_t i = 0; i < LENGTH * element_size; i++) {
        const bool at_edge = i < element_size || i >= (LENGTH - 1) * element_size;
        REQUIRE(seen[i] == (at_edge ? 0 : element[i % element_size]), "byte %zu, size %zu", i,
                element_size);
    }
    ASSERT_OK(gpubuf_buffer_release(inside));
    ASSERT_OK(gpubuf_buffer_release(buffer));
}

TEST_CHECKED_ON(ALL_STACKS, buffer, fill_takes_elements_of_any_size_on_either_side)
{
    const fixture here = open_fixture(stack, NULL);
    static const size_t sizes[] = {1, 2, 3, 4, 8, 24};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        check_fill(&here, here.device, sizes[i]);
        check_fill(&here, here.host, sizes[i]);
    }
    close_fixture(&here);
}

static void check_copy(const fixture *here, gpubuf_context *context, size_t to, size_t from)
{
    const size_t length = 400;
    gpubuf_buffer *buffer = new_numbered(here, WORDS);
    gpubuf_buffer *target = new_view(buffer, to, length);
    gpubuf_buffer *source = new_view(buffer, from, length);
    ASSERT_OK(gpubuf_buffer_copy(target, context, source));
    uint32_t *expected = new_numbers(WORDS);
    memmove(expected + to, expected + from, length * WORD);
    uint32_t seen[WORDS];
    ASSERT_OK(gpubuf_get_data(buffer, seen, 0, 1, WORDS));
    cr_assert_arr_eq(seen, expected, sizeof seen, "to %zu from %zu", to, from);
    free(expected);
    ASSERT_OK(gpubuf_buffer_release(target));
    ASSERT_OK(gpubuf_buffer_release(source));
    ASSERT_OK(gpubuf_buffer_release(buffer));
}

TEST_CHECKED_ON(ALL_STACKS, buffer, copies_may_overlap)
{
    const fixture here = open_fixture(stack, NULL);
    static const size_t offsets[][2] = {{500, 0}, {1, 0}, {0, 1}, {300, 50}, {9, 9}};
    for (size_t i = 0; i < COUNT_OF(offsets); i++) {
        check_copy(&here, here.device, offsets[i][0], offsets[i][1]);
        check_copy(&here, here.host, offsets[i][0], offsets[i][1]);
    }
    close_fixture(&here);
}

TEST_ON(ALL_STACKS, buffer, a_copy_needs_only_the_same_size_in_bytes)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *source = new_numbered(&here, WORDS);
    gpubuf_buffer *bytes = NULL;
    ASSERT_OK(gpubuf_buffer_create(here.runtime, BYTES, 1, &bytes));
    ASSERT_OK(gpubuf_buffer_copy(bytes, here.device, source));
    REQUIRE_MOVED(&here, BYTES, 0);
    uint32_t last = 0;
    ASSERT_OK(gpubuf_get_data(bytes, &last, BYTES - WORD, 1, WORD));
    cr_assert_eq(last, WORDS - 1);
    CLOSE_FIXTURE(&here, source, bytes);
}

TEST_CHECKED_ON(ALL_STACKS, buffer, is_set_whole_from_memory_of_either_side)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_words(here.runtime, WORDS);
    void *block = NULL;
    ASSERT_OK(gpubuf_malloc(here.device, BYTES, &block));
    kernel_fill(here.device, block, FILLER, WORDS);
    ASSERT_OK(gpubuf_buffer_set(buffer, here.device, block));
    ASSERT_OK(gpubuf_free(here.device, block));
    REQUIRE_MOVED(&here, 0, 0);
    require_buffer_holds(buffer, FILLER);

    uint32_t *numbers = new_numbers(WORDS);
    ASSERT_OK(gpubuf_buffer_set(buffer, here.host, numbers));
    memset(numbers, 0, BYTES);
    require_numbered(here.device, gpubuf_reads(buffer));
    free(numbers);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(ALL_STACKS, buffer, discarded_bytes_never_move_and_the_rest_are_kept)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_numbered(&here, WORDS);
    gpubuf_buffer *half = new_view(buffer, WORDS / 2, WORDS / 2);
    ASSERT_OK(gpubuf_buffer_discard(half));
    ASSERT_OK(gpubuf_synchronize_to_device(buffer, here.device));
    REQUIRE_MOVED(&here, BYTES / 2, 0);
    action_fill(here.device, half, FILLER);
    ASSERT_OK(gpubuf_buffer_discard(half));
    ASSERT_OK(gpubuf_synchronize_to_host(buffer));
    REQUIRE_MOVED(&here, BYTES / 2, 0);
    require_numbered(here.host, gpubuf_range(buffer, GPUBUF_READ, 0, WORDS / 2));
    CLOSE_FIXTURE(&here, buffer, half);
}

TEST_ON(ALL_STACKS, buffer, offsets_past_four_gibibytes_work)
{
    skip_unless(!stack_has_gpu(stack) || standin(), "would take 5 GiB of a real GPU");
    const fixture here = open_fixture(stack, NULL);
    const size_t words = 5 * GIB / WORD;
    gpubuf_buffer *buffer = new_words(here.runtime, words);
    fill_operand(here.device, gpubuf_range(buffer, GPUBUF_WRITE, words - 1, 1), FILLER);
    fill_operand(here.device, gpubuf_range(buffer, GPUBUF_WRITE, GIB / WORD - 1, 1), 1);
    uint32_t seen[2] = {0};
    ASSERT_OK(gpubuf_get_data(buffer, seen, GIB / WORD - 1, 4 * GIB / WORD, 2));
    cr_assert(seen[0] == 1 && seen[1] == FILLER);
    REQUIRE_MOVED(&here, 0, sizeof seen);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_FLOWS_ON(MIRRORED_STACKS, fixes, repeated_ones_are_undone_one_by_one_latest_first)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.device, 1);
    const gpubuf_mode modes[] = {GPUBUF_READ, GPUBUF_READ_WRITE, GPUBUF_READ_WRITE, GPUBUF_READ};
    void *addresses[COUNT_OF(modes)];
    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        ASSERT_OK(gpubuf_buffer_fix(buffer, here.device, modes[i], &addresses[i]));
        cr_assert_eq(addresses[i], addresses[0]);
    }
    /* A second writable address is refused for as long as a first is out. */
    for (size_t left = COUNT_OF(modes); left > 1; left--) {
        ASSERT_STATUS(gpubuf_buffer_fix(buffer, here.host, GPUBUF_READ_WRITE, NULL),
                      GPUBUF_ERROR_BUSY);
        ASSERT_OK(gpubuf_buffer_unfix(buffer, here.device));
    }
    ASSERT_OK(gpubuf_buffer_fix(buffer, here.host, GPUBUF_READ_WRITE, NULL));
    ASSERT_OK(gpubuf_buffer_unfix(buffer, here.device));
    ASSERT_ERROR(gpubuf_buffer_unfix(buffer, here.device), GPUBUF_ERROR_INVALID, "not fixed");
    CLOSE_FIXTURE(&here, buffer);
}
