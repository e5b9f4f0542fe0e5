/* Controlling each side of a buffer by hand, and raw addresses. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

TEST_ON(ALL_STACKS, sides, peeking_at_the_host_side_moves_nothing)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_words(here.runtime, WORDS);
    gpubuf_buffer *view = new_view(buffer, 5, 1);
    uint32_t *host = (uint32_t[]){0};
    ASSERT_OK(gpubuf_buffer_peek_host(view, (void **)&host));
    cr_assert_null(host);

    action_fill(here.host, buffer, 1);
    action_fill(here.device, buffer, 2);
    ASSERT_OK(gpubuf_context_synchronize(here.device));
    uint32_t *in_view = NULL;
    ASSERT_OK(gpubuf_buffer_peek_host(buffer, (void **)&host));
    ASSERT_OK(gpubuf_buffer_peek_host(view, (void **)&in_view));
    cr_assert_eq(in_view, host + 5);
    cr_assert_eq(host[0], stack_is_mirrored(stack) ? 1 : 2);
    REQUIRE_MOVED(&here, 0, 0);

    ASSERT_OK(gpubuf_buffer_copy_to_host(buffer, 24));
    REQUIRE_MOVED(&here, 0, BYTES - 24UL * WORD);
    require_block_holds(here.host, host + 24, 2, WORDS - 24);
    ASSERT_OK(gpubuf_synchronize_to_host(buffer));
    REQUIRE_MOVED(&here, 0, BYTES);
    require_block_holds(here.host, host, 2, WORDS);
    CLOSE_FIXTURE(&here, buffer, view);
}

TEST_ON(ALL_STACKS, sides, the_device_side_is_allocated_and_uploaded_in_steps)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_numbered(&here, WORDS);
    ASSERT_OK(gpubuf_buffer_alloc_device(buffer, here.device, 3, 256, 4));
    REQUIRE_MOVED(&here, 0, 0);
    cr_assert(!stack_is_mirrored(stack) || counter(here.runtime, "device_resident") > 0);

    ASSERT_OK(gpubuf_buffer_upload(buffer, here.device, 3, 256, 4));
    REQUIRE_MOVED(&here, 4UL * WORD, 0);
    require_numbered(here.device, gpubuf_tile(buffer, GPUBUF_READ, 3, 1, 4, 256));
    REQUIRE_MOVED(&here, 4UL * WORD, 0);
    ASSERT_OK(gpubuf_buffer_upload_from(buffer, here.device, 1000));
    REQUIRE_MOVED(&here, 28UL * WORD, 0);
    ASSERT_OK(gpubuf_synchronize_to_device(buffer, here.device));
    REQUIRE_MOVED(&here, BYTES, 0);
    require_numbered(here.device, gpubuf_reads(buffer));
    REQUIRE_MOVED(&here, BYTES, 0);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_CHECKED_ON(ALL_STACKS, sides, freeing_the_device_side_first_saves_what_only_it_holds)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_numbered(&here, WORDS);
    bool freed = true;
    ASSERT_OK(gpubuf_buffer_free_device(buffer, here.device, 0, GPUBUF_TO_END, &freed));
    cr_assert_not(freed);

    const gpubuf_operand changed = gpubuf_range(buffer, GPUBUF_WRITE, 10, 20);
    action_touch(here.device, gpubuf_reads(buffer));
    fill_operand(here.device, changed, FILLER);
    ASSERT_OK(gpubuf_buffer_free_device(buffer, here.device, 500, 1, &freed));
    cr_assert_eq(freed, stack_is_mirrored(stack));
    REQUIRE_MOVED(&here, BYTES, 20UL * WORD);
    cr_assert(!stack_is_mirrored(stack) || counter(here.runtime, "device_resident") == 0);
    ASSERT_OK(gpubuf_buffer_free_device(buffer, here.device, 0, GPUBUF_TO_END, NULL));
    require_numbered_but(changed, FILLER);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(MIRRORED_STACKS, sides, a_held_or_fixed_copy_is_not_freed)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_numbered(&here, WORDS);
    gpubuf_operand operand = gpubuf_reads(buffer);
    gpubuf_action *action = prepare(here.device, &operand, 1);
    ASSERT_STATUS(gpubuf_buffer_free_device(buffer, here.device, 0, 1, NULL), GPUBUF_ERROR_BUSY);
    ASSERT_OK(gpubuf_register_action(action));

    for (int fixes = 0; fixes < 2; fixes++) {
        void *address = NULL;
        ASSERT_OK(gpubuf_buffer_fix(buffer, here.device, GPUBUF_FIX_ONLY, &address));
        cr_assert_eq(address, operand.pointer);
    }
    for (int fixes = 2; fixes > 0; fixes--) {
        ASSERT_STATUS(gpubuf_buffer_free_device(buffer, here.device, 0, 1, NULL),
                      GPUBUF_ERROR_BUSY);
        ASSERT_OK(gpubuf_buffer_unfix(buffer, here.device));
    }
    ASSERT_STATUS(gpubuf_buffer_unfix(buffer, here.device), GPUBUF_ERROR_INVALID);

    gpubuf_buffer *view = new_view(buffer, 1, 1);
    ASSERT_OK(gpubuf_buffer_fix(view, here.device, GPUBUF_READ, NULL));
    ASSERT_STATUS(gpubuf_buffer_unfix(buffer, here.device), GPUBUF_ERROR_INVALID);
    ASSERT_OK(gpubuf_buffer_release(view));
    ASSERT_OK(gpubuf_buffer_free_device(buffer, here.device, 0, 1, NULL));
    CLOSE_FIXTURE(&here, buffer);
}

TEST_CHECKED_ON(ALL_STACKS, sides, each_address_call_makes_its_side_current)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_words(here.runtime, WORDS);
    void *pointer = NULL;
    uintptr_t address = 0;
    action_fill(here.device, buffer, 1);
    ASSERT_OK(gpubuf_buffer_host_pointer(buffer, GPUBUF_READ, &pointer));
    require_block_holds(here.host, pointer, 1, WORDS);
    ASSERT_OK(gpubuf_buffer_host_address(buffer, GPUBUF_READ, &address));
    cr_assert_eq(address, (uintptr_t)pointer);
    ASSERT_OK(gpubuf_buffer_unfix(buffer, here.host));
    ASSERT_OK(gpubuf_buffer_unfix(buffer, here.host));

    action_fill(here.host, buffer, 2);
    ASSERT_OK(gpubuf_buffer_device_pointer(buffer, here.device, GPUBUF_READ, &pointer));
    require_block_holds(here.device, pointer, 2, WORDS);
    ASSERT_OK(gpubuf_buffer_device_address(buffer, here.device, GPUBUF_READ, &address));
    cr_assert_eq(address, (uintptr_t)pointer);
    REQUIRE_MOVED(&here, BYTES, BYTES);
    ASSERT_STATUS(gpubuf_buffer_device_pointer(buffer, here.host, GPUBUF_READ, &pointer),
                  GPUBUF_ERROR_INVALID);
    CLOSE_FIXTURE(&here, buffer);
}

static void catch_up(const fixture *here, gpubuf_context *side, gpubuf_buffer *buffer)
{
    if (side == here->host) {
        ASSERT_OK(gpubuf_synchronize_to_host(buffer));
        ASSERT_OK(gpubuf_wait_till_released(buffer));
    } else {
        ASSERT_OK(gpubuf_synchronize_to_device(buffer, side));
    }
}

static void check_writable_address(const fixture *here, gpubuf_context *side, gpubuf_context *other)
{
    gpubuf_buffer *buffer = new_words(here->runtime, WORDS);
    gpubuf_buffer *seen = new_words(here->runtime, WORDS);
    void *raw = NULL;
    ASSERT_OK(gpubuf_buffer_fix(buffer, side, GPUBUF_READ_WRITE, &raw));
    for (uint32_t round = 1; round <= 3; round++) {
        kernel_fill(side, raw, round, WORDS);
        action_copy(other, seen, buffer);
        catch_up(here, side, buffer);
        require_buffer_holds(seen, round);
    }
    fill_operand(other, gpubuf_range(buffer, GPUBUF_WRITE, 0, WORDS / 2), FILLER);
    catch_up(here, side, buffer);
    require_block_holds(side, raw, FILLER, WORDS / 2);
    require_block_holds(side, (uint32_t *)raw + WORDS / 2, 3, WORDS / 2);

    kernel_fill(side, raw, 4, WORDS);
    ASSERT_OK(gpubuf_buffer_unfix(buffer, side));
    action_copy(other, seen, buffer);
    require_buffer_holds(seen, 4);
    ASSERT_OK(gpubuf_buffer_release(buffer));
    ASSERT_OK(gpubuf_buffer_release(seen));
}

TEST_CHECKED_ON(ALL_STACKS, sides, a_writable_address_counts_as_written_at_every_use)
{
    const fixture here = open_fixture(stack, NULL);
    check_writable_address(&here, here.host, here.device);
    check_writable_address(&here, here.device, here.host);
    close_fixture(&here);
}

TEST_ON(MIRRORED_STACKS, sides, only_one_side_has_a_writable_address)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_numbered(&here, WORDS);
    void *pointer = NULL;
    ASSERT_OK(gpubuf_buffer_fix(buffer, here.device, GPUBUF_READ_WRITE, NULL));
    ASSERT_STATUS(gpubuf_buffer_host_pointer(buffer, GPUBUF_WRITE, &pointer), GPUBUF_ERROR_BUSY);
    cr_assert_null(pointer);
    ASSERT_OK(gpubuf_buffer_host_pointer(buffer, GPUBUF_READ, &pointer));
    ASSERT_OK(gpubuf_buffer_unfix(buffer, here.device));
    ASSERT_OK(gpubuf_buffer_host_pointer(buffer, GPUBUF_READ_WRITE, &pointer));
    require_numbered(here.device, gpubuf_reads(buffer));
    CLOSE_FIXTURE(&here, buffer);
}
