/* A buffer takes only as much page-locked memory as its use calls for, and gives it back. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

#define LARGE_WORDS (16 * MIB / WORD)
#define UNIT (64 * KIB)

static size_t page_locked(const fixture *here)
{
    return counter(here->runtime, here->stack->pooled ? "pool_host_used" : "host_reserved");
}

static uint32_t word_at(gpubuf_buffer *buffer, size_t offset)
{
    uint32_t word = 0;
    ASSERT_OK(gpubuf_get_data(buffer, &word, offset, 1, 1));
    return word;
}

static void set_word(gpubuf_buffer *buffer, size_t offset, uint32_t word)
{
    ASSERT_OK(gpubuf_set_data(buffer, &word, offset, 1, 1));
}

TEST_ON(MIRRORED_STACKS, host_copies, a_small_read_write_column_or_spill_takes_a_window)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_words(here.runtime, LARGE_WORDS);
    fill_operand(here.device, gpubuf_range(buffer, GPUBUF_WRITE, 0, WORDS), 1);
    cr_assert_eq(word_at(buffer, 5), 1);
    cr_assert_eq(word_at(buffer, 6), 1);
    cr_assert_eq(page_locked(&here), UNIT);

    set_word(buffer, LARGE_WORDS - 1, 2);
    fill_operand(here.host, gpubuf_tile(buffer, GPUBUF_WRITE, WORDS, 1, 16, LARGE_WORDS / 16), 3);
    fill_operand(here.device, gpubuf_range(buffer, GPUBUF_WRITE, WORDS + 1, 1), 4);
    ASSERT_OK(gpubuf_buffer_free_device(buffer, here.device, 0, GPUBUF_TO_END, NULL));
    cr_assert_leq(page_locked(&here), 3 * UNIT);
    cr_assert_eq(word_at(buffer, LARGE_WORDS - 1), 2);
    cr_assert_eq(word_at(buffer, WORDS + LARGE_WORDS / 2), 3);
    cr_assert_eq(word_at(buffer, WORDS + 1), 4);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(MIRRORED_STACKS, host_copies, windows_give_way_to_a_whole_side_and_lose_nothing)
{
    enum {
        PLACES = 40
    };
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_words(here.runtime, LARGE_WORDS);
    uint32_t expected[PLACES] = {0};
    uint64_t random = 1;
    for (uint32_t step = 1; step <= 400; step++) {
        const size_t i = random_below(&random, 1 + step * (PLACES - 1) / 400);
        const gpubuf_operand word =
            gpubuf_range(buffer, GPUBUF_WRITE, i * (LARGE_WORDS / PLACES), 1);
        cr_assert(!expected[i] || random_one_in(&random, 2) ||
                  word_at(buffer, word.offset) == expected[i]);
        fill_operand(random_one_in(&random, 2) ? here.host : here.device, word, step);
        expected[i] = step;
    }
    cr_assert_geq(page_locked(&here), LARGE_WORDS * WORD);
    cr_assert_leq(page_locked(&here), LARGE_WORDS * WORD / 16 * 17);
    ASSERT_OK(gpubuf_buffer_free_device(buffer, here.device, 0, GPUBUF_TO_END, NULL));
    for (size_t i = 0; i < PLACES; i++) {
        cr_assert(!expected[i] || word_at(buffer, i * (LARGE_WORDS / PLACES)) == expected[i]);
    }
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(DEFAULT_STACK, host_copies, an_address_or_a_peek_finds_the_bytes_of_windows)
{
    const fixture here = open_fixture(stack, NULL);
    for (int peeks = 0; peeks < 2; peeks++) {
        gpubuf_buffer *buffer = new_words(here.runtime, LARGE_WORDS);
        gpubuf_buffer *tail = new_view(buffer, LARGE_WORDS - 1, 1);
        set_word(tail, 0, 7);
        void *view_address = NULL;
        void *address = NULL;
        ASSERT_OK(peeks ? gpubuf_buffer_peek_host(tail, &view_address)
                        : gpubuf_buffer_host_pointer(tail, GPUBUF_READ, &view_address));
        cr_assert_eq(*(uint32_t *)view_address, 7);
        ASSERT_OK(gpubuf_buffer_peek_host(buffer, &address));
        cr_assert_eq((uint32_t *)address + LARGE_WORDS - 1, view_address);
        ASSERT_OK(gpubuf_buffer_release(tail));
        ASSERT_OK(gpubuf_buffer_release(buffer));
    }
    close_fixture(&here);
}

TEST_ON(MIRRORED_STACKS, host_copies, a_trim_frees_what_is_stale_and_was_never_handed_out)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *stale = new_filled(here.host, 1);
    gpubuf_buffer *discarded = new_filled(here.host, 1);
    gpubuf_buffer *partly_current = new_filled(here.host, 1);
    gpubuf_buffer *peeked = new_filled(here.host, 1);
    gpubuf_buffer *once_fixed = new_filled(here.host, 1);
    void *address = NULL;
    ASSERT_OK(gpubuf_buffer_peek_host(peeked, &address));
    ASSERT_OK(gpubuf_buffer_fix(once_fixed, here.host, GPUBUF_READ, NULL));
    ASSERT_OK(gpubuf_buffer_unfix(once_fixed, here.host));
    ASSERT_OK(gpubuf_trim(here.runtime));
    cr_assert_eq(page_locked(&here), 5 * BYTES);

    action_fill(here.device, stale, 2);
    action_fill(here.device, peeked, 2);
    action_fill(here.device, once_fixed, 2);
    ASSERT_OK(gpubuf_buffer_discard(discarded));
    fill_operand(here.device, gpubuf_range(partly_current, GPUBUF_WRITE, 1, WORDS - 1), 1);
    ASSERT_OK(gpubuf_trim(here.runtime));
    cr_assert_eq(page_locked(&here), 3 * BYTES);
    check_and_release(stale, 2);
    check_and_release(partly_current, 1);
    CLOSE_FIXTURE(&here, discarded, peeked, once_fixed);
}

TEST_ON(DEFAULT_STACK, host_copies, a_trim_leaves_what_an_action_holds_for_a_later_one)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.device, 1);
    gpubuf_action *action = open_action(here.host, gpubuf_writes(buffer));
    ASSERT_OK(gpubuf_trim(here.runtime));
    cr_assert_eq(page_locked(&here), BYTES);
    ASSERT_OK(gpubuf_cancel_action(action));
    ASSERT_OK(gpubuf_trim(here.runtime));
    cr_assert_eq(page_locked(&here), 0);
    check_and_release(buffer, 1);
    close_fixture(&here);
}

TEST_ON(MIRRORED_STACKS, host_copies, a_stale_copy_gives_way_to_a_block_and_to_another_copy)
{
    const fixture here = open_fixture(stack, SETTINGS("gpubuf.host_limit=4MiB"));
    gpubuf_buffer *buffers[2];
    for (uint32_t i = 0; i < COUNT_OF(buffers); i++) {
        buffers[i] = new_words(here.runtime, 3 * MIB / WORD);
        action_touch(here.host, gpubuf_writes(buffers[i]));
        action_fill(here.device, buffers[i], i);
    }
    ASSERT_OK(gpubuf_free(here.host, new_block(here.host, 3 * MIB)));
    require_buffer_holds(buffers[0], 0);
    action_fill(here.device, buffers[0], 0);
    require_buffer_holds(buffers[1], 1);
    action_touch(here.device, gpubuf_reads(buffers[1]));
    ASSERT_OK(gpubuf_trim(here.runtime)); /* which would free the first, had the second not */
    cr_assert_eq(page_locked(&here), 3 * MIB);
    CLOSE_FIXTURE(&here, buffers[0], buffers[1]);
}
