/* Asking whether a prepare would go ahead at once. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

static bool is_ready(gpubuf_context *context, gpubuf_operand operand)
{
    bool ready = false;
    REQUIRE_OK(gpubuf_is_ready(context, &operand, 1, &ready));
    return ready;
}

/* Then requires that the prepare does not wait. */
static void poll_until_ready(const fixture *here, gpubuf_operand operand)
{
    while (!is_ready(here->host, operand)) {
    }
    const uint64_t waits = counter(here->runtime, "host_waits");
    action_touch(here->host, operand);
    REQUIRE_COUNTER(here, "host_waits", waits);
}

static void poll_a_prefetch(const fixture *here, gpubuf_context *writer)
{
    gpubuf_buffer *buffer = new_filled(here->host, 0);
    const gpubuf_operand whole = gpubuf_reads(buffer);
    action_touch(writer, whole);
    stall(writer);
    action_fill(writer, buffer, 7);
    cr_assert_eq(is_ready(here->host, whole), !stack_has_gpu(here->stack));
    ASSERT_OK(gpubuf_prefetch(here->host, &whole, 1));
    cr_assert_eq(is_ready(here->host, whole), !stack_has_gpu(here->stack));
    cr_assert(is_ready(here->device, whole), "it is the stream that waits there");
    resume(writer);
    poll_until_ready(here, whole);
    check_and_release(buffer, 7);
}

TEST_ON(ALL_STACKS, ready, a_prefetch_to_the_host_can_be_polled)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    poll_a_prefetch(&here, here.on[1]);
    close_fixture(&here);
}

TEST_ON(GPU_STACKS, ready, so_can_the_legacy_streams_work_under_a_flow_that_predates_the_call)
{
    const fixture here =
        open_fixture(stack, SETTINGS(text_of("gpubuf.flow=%s", test_plugin("flow-old.so"))));
    gpubuf_context *legacy = new_borrower(&here, NULL, 0);
    poll_a_prefetch(&here, legacy);
    ASSERT_OK(gpubuf_context_release(legacy));
    close_fixture(&here);
}

TEST_ON(MIRRORED_STACKS, ready, goes_by_ranges_and_modes_and_moves_nothing)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_words(here.runtime, WORDS);
    const gpubuf_operand head = gpubuf_range(buffer, GPUBUF_READ, 0, 8);
    const gpubuf_operand tail = gpubuf_range(buffer, GPUBUF_READ, 8, GPUBUF_TO_END);
    cr_assert(is_ready(here.host, head) && is_ready(here.device, head));
    REQUIRE_COUNTER(&here, "device_resident", 0);
    fill_operand(here.device, gpubuf_range(buffer, GPUBUF_WRITE, 0, 8), 1);
    ASSERT_OK(gpubuf_context_synchronize(here.device));
    bool ready = true;
    ASSERT_OK(gpubuf_is_ready(here.host, (gpubuf_operand[]){tail, head}, 2, &ready));
    cr_assert(!ready && is_ready(here.host, tail) && is_ready(here.host, gpubuf_writes(buffer)));
    cr_assert(is_ready(here.host, gpubuf_box(buffer, GPUBUF_READ, 8, 2, 2, 4, 2, 64)));
    fill_operand(here.device, gpubuf_range(buffer, GPUBUF_WRITE, 20, 1), 1); /* between planes */
    cr_assert(is_ready(here.host, gpubuf_box(buffer, GPUBUF_READ, 8, 2, 2, 4, 2, 64)));
    cr_assert(!is_ready(here.host, gpubuf_box(buffer, GPUBUF_READ, 8, 2, 2, 4, 2, 12)));
    ASSERT_OK(gpubuf_is_ready(here.host, NULL, 0, &ready));
    cr_assert(ready);
    REQUIRE_MOVED(&here, 0, 0);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(GPU_STACKS, ready, the_host_may_not_write_what_the_device_still_reads)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.device, 1);
    gpubuf_buffer *copy = new_filled(here.device, 0);
    stall(here.device);
    action_touch(here.device, gpubuf_reads(buffer));
    if (stack_is_mirrored(stack)) { /* the upload has to wait for that read */
        action_fill(here.host, buffer, 2);
        action_copy(here.device, copy, buffer);
        cr_assert(is_ready(here.host, gpubuf_reads(buffer)));
    }
    cr_assert(!is_ready(here.host, gpubuf_writes(buffer)));
    resume(here.device);
    ASSERT_OK(gpubuf_prefetch(here.host, (gpubuf_operand[]){gpubuf_writes(buffer)}, 1));
    poll_until_ready(&here, gpubuf_writes(buffer));
    CLOSE_FIXTURE(&here, buffer, copy);
}

TEST_FLOWS_ON(ALL_STACKS, ready, not_while_an_action_conflicts_unless_it_would_nest)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.on[0], 1);
    const gpubuf_operand head = gpubuf_range(buffer, GPUBUF_READ_WRITE, 0, 8);
    gpubuf_action *action = open_action(here.on[0], head);
    cr_assert(is_ready(here.on[0], head));
    cr_assert(!is_ready(here.on[0], gpubuf_updates(buffer)));
    cr_assert(!is_ready(here.on[1], gpubuf_reads(buffer)) && !is_ready(here.host, head));
    cr_assert(is_ready(here.on[1], gpubuf_range(buffer, GPUBUF_WRITE, 8, 8)));
    ASSERT_OK(gpubuf_register_action(action));
    cr_assert(is_ready(here.on[1], gpubuf_reads(buffer)));
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(MIRRORED_STACKS, ready, a_device_is_not_if_it_must_spill_or_upload_pageable_memory)
{
    const fixture here = open_fixture(stack, SETTINGS("device_limit=8MiB"));
    static uint32_t pageable[WORDS];
    gpubuf_buffer *wrapped = NULL;
    ASSERT_OK(gpubuf_buffer_wrap_host(here.runtime, pageable, WORDS, WORD, &wrapped));
    cr_assert(!is_ready(here.device, gpubuf_reads(wrapped)));
    cr_assert(is_ready(here.device, gpubuf_writes(wrapped)));
    ASSERT_OK(gpubuf_synchronize_to_device(wrapped, here.device));
    cr_assert(is_ready(here.device, gpubuf_reads(wrapped)));

    gpubuf_buffer *first = new_words(here.runtime, 5 * MIB / WORD);
    gpubuf_buffer *second = new_words(here.runtime, 5 * MIB / WORD);
    bool ready = false;
    gpubuf_operand both[] = {gpubuf_writes(first), gpubuf_reads(first)};
    ASSERT_OK(gpubuf_is_ready(here.device, both, 2, &ready));
    cr_assert(ready);
    both[1] = gpubuf_writes(second);
    ASSERT_OK(gpubuf_is_ready(here.device, both, 2, &ready));
    cr_assert(!ready);
    action_touch(here.device, both[0]);
    cr_assert(is_ready(here.device, both[0]) && !is_ready(here.device, both[1]));
    CLOSE_FIXTURE(&here, wrapped, first, second);
}

TEST_ON(GPU_STACKS, ready, ends_no_acquired_address_but_a_prefetch_does)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.host, 1);
    const gpubuf_operand whole = gpubuf_reads(buffer);
    void *address = NULL;
    ASSERT_OK(gpubuf_buffer_acquire(buffer, here.device, GPUBUF_READ_WRITE, &address));
    cr_assert(!is_ready(here.host, whole));
    kernel_fill(here.device, address, 2, WORDS);
    ASSERT_OK(gpubuf_prefetch(here.host, &whole, 1));
    poll_until_ready(&here, whole);
    check_and_release(buffer, 2);
    close_fixture(&here);
}

#define ZERO_COPY_STACK(each, ...) each(zero_copy, __VA_ARGS__)

TEST_ON(ZERO_COPY_STACK, ready, a_poll_hears_of_misuse_and_of_a_fault)
{
    const fixture here = open_fixture(stack, SETTINGS("log_level=none"));
    gpubuf_buffer *buffer = new_words(here.runtime, WORDS);
    const gpubuf_operand whole = gpubuf_reads(buffer);
    const gpubuf_operand beyond = gpubuf_range(buffer, GPUBUF_READ, 1, WORDS);
    bool ready = false;
    ASSERT_STATUS(gpubuf_is_ready(here.host, &whole, 1, NULL), GPUBUF_ERROR_INVALID);
    ASSERT_STATUS(gpubuf_is_ready(NULL, &whole, 1, &ready), GPUBUF_ERROR_INVALID);
    ASSERT_STATUS(gpubuf_is_ready(here.host, &beyond, 1, &ready), GPUBUF_ERROR_RANGE);
    gpubuf_action *action = open_action(here.device, gpubuf_writes(buffer));
    kernel_trap(here.device);
    ASSERT_OK(gpubuf_register_action(action));
    gpubuf_status status = GPUBUF_OK;
    while (status == GPUBUF_OK && !ready) {
        status = gpubuf_is_ready(here.host, &whole, 1, &ready);
    }
    cr_assert_eq(status, GPUBUF_ERROR_DEVICE_FAULT);
    ASSERT_OK(gpubuf_buffer_release(buffer));
    release_fixture_contexts(&here);
    ASSERT_OK(gpubuf_close(here.runtime));
}
