/* How much memory is taken, under which limit, and at which addresses. */
#include "common/compiler.h"
#include "tests/scenario/scene.h"

enum {
    SIZES = 1000
};

static const size_t size_step = 16 * KIB + 256;

static void cycle_through_sizes(const scene *s)
{
    for (size_t i = 1; i <= SIZES; i++) {
        gpubuf_context *context = s->on[i % STREAMS];
        ASSERT_OK(gpubuf_free(context, new_block(context, i * size_step)));
    }
}

TEST_ON(POOL_STACKS, footprint, a_pool_stays_bounded_over_a_thousand_sizes)
{
    const scene s = open_scene(stack, NULL);
    cycle_through_sizes(&s);
    /* Keeping every size would take 8 GB. Each context may cache 64 MiB. */
    const uint64_t peak = counter(s.runtime, "device_reserved_peak");
    cr_assert_leq(peak, STREAMS * 64 * MIB, "it reserved %ju bytes", (uintmax_t)peak);
    close_scene(&s);
}

TEST_ON(POOL_STACKS, footprint, a_pool_trims_before_it_fails)
{
    const scene s = open_scene(stack, SETTINGS("gpubuf.device_limit=32MiB"));
    cycle_through_sizes(&s);
    void *all = new_block(s.on[0], 32 * MIB);
    void *more = NULL;
    ASSERT_ERROR(gpubuf_malloc(s.on[0], 1, &more), GPUBUF_ERROR_OUT_OF_MEMORY, "device_limit");
    cr_assert_eq(counter(s.runtime, "device_reserved_peak"), 32 * MIB);
    ASSERT_OK(gpubuf_free(s.on[0], all));
    close_scene(&s);
}

static void assert_locked_peak_within(const scene *s, size_t least, size_t most)
{
    const uint64_t counted = counter(s->runtime, "host_reserved_peak");
    const uint64_t locked = standin() ? standin()->resources().locked_peak : counted;
    cr_assert(counted >= least && counted <= most, "%ju bytes were counted", (uintmax_t)counted);
    cr_assert(locked >= least && locked <= most, "%ju bytes were locked", (uintmax_t)locked);
}

TEST_ON(MIRRORED_STACKS, footprint, host_limit_does_not_bind_the_device)
{
    const scene s =
        open_scene(stack, SETTINGS("gpubuf.host_limit=4MiB", "gpubuf.device_limit=32MiB"));
    gpubuf_buffer *buffer = new_words(s.runtime, 8 * MIB / WORD);
    action_fill(s.on[0], buffer, 3);
    check_and_release(buffer, 3);
    cr_assert_geq(counter(s.runtime, "device_reserved_peak"), 8 * MIB);
    assert_locked_peak_within(&s, 0, 4 * MIB);
    close_scene(&s);
}

TEST_ON(MIRRORED_STACKS, footprint, device_limit_does_not_bind_the_host)
{
    const scene s =
        open_scene(stack, SETTINGS("gpubuf.host_limit=32MiB", "gpubuf.device_limit=4MiB"));
    gpubuf_buffer *buffer = new_words(s.runtime, 8 * MIB / WORD);
    action_fill(s.host, buffer, 3);
    ASSERT_ERROR(gpubuf_synchronize_to_device(buffer, s.on[0]), GPUBUF_ERROR_OUT_OF_MEMORY,
                 "device_limit");
    check_and_release(buffer, 3);
    cr_assert_leq(counter(s.runtime, "device_reserved_peak"), 4 * MIB);
    assert_locked_peak_within(&s, 8 * MIB, 32 * MIB);
    close_scene(&s);
}

TEST_ON(MIRRORED_STACKS, footprint, page_locked_memory_is_not_rounded_to_a_power_of_two)
{
    const size_t asked = 129 * MIB + MIB / 2;
    const scene s = open_scene(stack, NULL);
    ASSERT_OK(gpubuf_free(s.host, new_block(s.host, asked)));
    gpubuf_buffer *buffer = new_words(s.runtime, asked / WORD);
    action_touch(s.host, gpubuf_writes(buffer));
    assert_locked_peak_within(&s, asked, 132 * MIB);
    ASSERT_OK(gpubuf_buffer_release(buffer));
    close_scene(&s);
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
    const scene s = open_scene(stack, NULL);
    check_alignments(s.on[0]);
    check_alignments(s.host);
    close_scene(&s);
}
