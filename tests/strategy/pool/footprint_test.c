/* How much memory is taken, under which limit, and at which addresses. */
#include "common/compiler.h"
#include "tests/support/fixture.h"
#include "tests/support/support.h"

enum {
    SIZES = 1000
};

static const size_t size_step = 16 * KIB + 256;

static void cycle_through_sizes(const fixture *here)
{
    for (size_t i = 1; i <= SIZES; i++) {
        gpubuf_context *context = here->on[i % STREAMS];
        ASSERT_OK(gpubuf_free(context, new_block(context, i * size_step)));
    }
}

TEST_ON(POOL_STACKS, footprint, a_pool_stays_bounded_over_a_thousand_sizes)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    cycle_through_sizes(&here);
    /* Keeping every size would take 8 GB. Each context may cache 64 MiB. */
    const uint64_t peak = counter(here.runtime, "device_reserved_peak");
    cr_assert_leq(peak, STREAMS * 64 * MIB, "it reserved %ju bytes", (uintmax_t)peak);
    close_fixture(&here);
}

TEST_ON(POOL_STACKS, footprint, a_pool_trims_before_it_fails)
{
    const fixture here = open_fixture_with_streams(stack, SETTINGS("gpubuf.device_limit=32MiB"));
    cycle_through_sizes(&here);
    void *all = new_block(here.on[0], 32 * MIB);
    void *more = NULL;
    ASSERT_ERROR(gpubuf_malloc(here.on[0], 1, &more), GPUBUF_ERROR_OUT_OF_MEMORY, "device_limit");
    cr_assert_eq(counter(here.runtime, "device_reserved_peak"), 32 * MIB);
    ASSERT_OK(gpubuf_free(here.on[0], all));
    close_fixture(&here);
}

static void assert_locked_peak_within(const fixture *here, size_t least, size_t most)
{
    const uint64_t counted = counter(here->runtime, "host_reserved_peak");
    const uint64_t locked = standin() ? standin()->resources().locked_peak : counted;
    cr_assert(counted >= least && counted <= most, "%ju bytes were counted", (uintmax_t)counted);
    cr_assert(locked >= least && locked <= most, "%ju bytes were locked", (uintmax_t)locked);
}

TEST_ON(MIRRORED_STACKS, footprint, host_limit_does_not_bind_the_device)
{
    const fixture here = open_fixture_with_streams(
        stack, SETTINGS("gpubuf.host_limit=4MiB", "gpubuf.device_limit=32MiB"));
    gpubuf_buffer *buffer = new_words(here.runtime, 8 * MIB / WORD);
    action_fill(here.on[0], buffer, 3);
    check_and_release(buffer, 3);
    cr_assert_geq(counter(here.runtime, "device_reserved_peak"), 8 * MIB);
    assert_locked_peak_within(&here, 0, 4 * MIB);
    close_fixture(&here);
}

TEST_ON(MIRRORED_STACKS, footprint, device_limit_does_not_bind_the_host)
{
    const fixture here = open_fixture_with_streams(
        stack, SETTINGS("gpubuf.host_limit=32MiB", "gpubuf.device_limit=4MiB"));
    gpubuf_buffer *buffer = new_words(here.runtime, 8 * MIB / WORD);
    action_fill(here.host, buffer, 3);
    ASSERT_ERROR(gpubuf_synchronize_to_device(buffer, here.on[0]), GPUBUF_ERROR_OUT_OF_MEMORY,
                 "device_limit");
    check_and_release(buffer, 3);
    cr_assert_leq(counter(here.runtime, "device_reserved_peak"), 4 * MIB);
    assert_locked_peak_within(&here, 8 * MIB, 32 * MIB);
    close_fixture(&here);
}

TEST_ON(MIRRORED_STACKS, footprint, page_locked_memory_is_not_rounded_to_a_power_of_two)
{
    const size_t asked = 129 * MIB + MIB / 2;
    const fixture here = open_fixture_with_streams(stack, NULL);
    ASSERT_OK(gpubuf_free(here.host, new_block(here.host, asked)));
    gpubuf_buffer *buffer = new_words(here.runtime, asked / WORD);
    action_touch(here.host, gpubuf_writes(buffer));
    assert_locked_peak_within(&here, asked, 132 * MIB);
    ASSERT_OK(gpubuf_buffer_release(buffer));
    close_fixture(&here);
}

static void check_alignments(gpubuf_context *context)
{
    static const size_t alignments[] = {512, 4096, 2 * MIB};
    void *blocks[COUNT_OF(alignments)] = {NULL};
    void *one_byte = new_block(context, 1);
    for (size_t i = 0; i < COUNT_OF(alignments); i++) {
        ASSERT_OK(gpubuf_malloc_aligned(context, WORDS * WORD, alignments[i], &blocks[i]));
        cr_assert_eq((uintptr_t)blocks[i] % alignments[i], 0);
        kernel_fill(context, blocks[i], (uint32_t)i, WORDS);
    }
    void *refused = NULL;
    ASSERT_ERROR(gpubuf_malloc_aligned(context, 1, 3, &refused), GPUBUF_ERROR_INVALID,
                 "power of two");
    cr_assert_null(refused);
    for (size_t i = 0; i < COUNT_OF(alignments); i++) {
        require_block_holds(context, blocks[i], (uint32_t)i, WORDS);
        ASSERT_OK(gpubuf_free(context, blocks[i]));
    }
    ASSERT_OK(gpubuf_free(context, one_byte));
}

TEST_ON(ALL_STACKS, footprint, alignments_hold_after_an_odd_block)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    check_alignments(here.on[0]);
    check_alignments(here.host);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, footprint, a_refusal_gives_readable_sizes_and_the_remedy)
{
    const fixture here = open_fixture(stack, SETTINGS("gpubuf.host_limit=32MiB"));
    void *kept = new_block(here.host, 20 * MIB);
    void *refused = NULL;
    ASSERT_ERROR(gpubuf_malloc(here.host, 24 * MIB + MIB / 2, &refused), GPUBUF_ERROR_OUT_OF_MEMORY,
                 "the host has no room for 24.5 MiB, with 20 MiB in use. Free something, or raise "
                 "host_limit from 32 MiB.");
    ASSERT_OK(gpubuf_free(here.host, kept));
    close_fixture(&here);
}
