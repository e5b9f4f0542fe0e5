/* The bare allocator, and the pool of events. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

TEST_ON(ALL_STACKS, malloc, gives_aligned_separate_blocks_on_either_side)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_context *const sides[] = {here.host, here.device};
    for (size_t side = 0; side < COUNT_OF(sides); side++) {
        void *blocks[6] = {blocks};
        ASSERT_OK(gpubuf_malloc(sides[side], 0, &blocks[0]));
        cr_assert_null(blocks[0]);
        for (uint32_t i = 1; i < COUNT_OF(blocks); i++) {
            const size_t alignment = (size_t)1 << (4 * i);
            ASSERT_OK(gpubuf_malloc_aligned(sides[side], BYTES, alignment, &blocks[i]));
            cr_assert_eq((uintptr_t)blocks[i] % max_size(alignment, GPUBUF_ALIGNMENT), 0);
            kernel_fill(sides[side], blocks[i], i, WORDS);
        }
        for (uint32_t i = 0; i < COUNT_OF(blocks); i++) {
            if (blocks[i]) {
                require_block_holds(sides[side], blocks[i], i, WORDS);
            }
            ASSERT_OK(gpubuf_free(sides[side], blocks[i]));
        }
    }
    ASSERT_OK(gpubuf_trim(here.runtime));
    REQUIRE_COUNTER(&here, "device_reserved", 0);
    REQUIRE_COUNTER(&here, "host_reserved", 0);
    close_fixture(&here);
}

/* Were the freed block handed out too early, the two fills would race. */
static void fill_a_new_block(gpubuf_context *context)
{
    void *block = NULL;
    ASSERT_OK(gpubuf_malloc(context, BYTES, &block));
    kernel_fill(context, block, FILLER, WORDS);
    require_block_holds(context, block, FILLER, WORDS);
    ASSERT_OK(gpubuf_free(context, block));
}

TEST_ON(ALL_STACKS, malloc, a_block_outlives_its_context_and_is_reused_behind_its_work)
{
    const fixture here = open_fixture(stack, NULL);
    for (int released = 0; released <= 1; released++) {
        gpubuf_context *maker = new_context(here.runtime, 0);
        void *block = NULL;
        ASSERT_OK(gpubuf_malloc(maker, BYTES, &block));
        delay(maker);
        kernel_fill(maker, block, 1, WORDS);
        ASSERT_OK(released ? gpubuf_context_release(maker) : GPUBUF_OK);
        ASSERT_OK(gpubuf_free(here.device, block));
        fill_a_new_block(here.device);
        ASSERT_OK(released ? GPUBUF_OK : gpubuf_context_release(maker));
    }
    close_fixture(&here);
}

TEST_ON(ALL_STACKS, malloc, free_after_waits_for_every_user)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_context *users[] = {new_context(here.runtime, 0), new_context(here.runtime, 0)};
    uint32_t *block = NULL;
    ASSERT_OK(gpubuf_malloc(here.device, BYTES, (void **)&block));
    for (size_t i = 0; i < COUNT_OF(users); i++) {
        delay(users[i]);
        kernel_fill(users[i], block + i * WORDS / 2, 1, WORDS / 2);
    }
    ASSERT_OK(gpubuf_free_after(here.device, block, users, COUNT_OF(users)));
    fill_a_new_block(here.device);
    ASSERT_OK(gpubuf_context_release(users[0]));
    ASSERT_OK(gpubuf_context_release(users[1]));
    close_fixture(&here);
}

TEST_ON(ALL_STACKS, free_many, is_ordered_as_free_is_and_stops_at_a_failure)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_context *other = new_context(here.runtime, 0);
    void *blocks[] = {new_block(here.device, BYTES), NULL, new_block(other, BYTES), &other,
                      new_block(here.device, BYTES)};
    delay(here.device);
    delay(other);
    kernel_fill(here.device, blocks[0], 1, WORDS);
    kernel_fill(other, blocks[2], 1, WORDS);
    ASSERT_ERROR(gpubuf_free_many(here.device, blocks, COUNT_OF(blocks)), GPUBUF_ERROR_INVALID,
                 "not a live block");
    cr_assert(!blocks[0] && !blocks[2] && blocks[3] && blocks[4]);
    fill_a_new_block(other);
    fill_a_new_block(here.device);
    blocks[3] = NULL;
    ASSERT_OK(gpubuf_free_many(here.device, blocks, COUNT_OF(blocks)));
    REQUIRE_COUNTER(&here, "blocks_live", 0);
    ASSERT_OK(gpubuf_free_many(here.device, NULL, 0));
    ASSERT_STATUS(gpubuf_free_many(here.device, NULL, 1), GPUBUF_ERROR_INVALID);
    ASSERT_OK(gpubuf_context_release(other));
    close_fixture(&here);
}

TEST_ON(ALL_STACKS, events, are_lent_taken_back_and_counted)
{
    cuda_or_skip();
    const fixture here = open_fixture(stack, NULL);
    gpubuf_events *events = NULL;
    gpubuf_event event = NULL;
    ASSERT_OK(gpubuf_events_provider(here.runtime, &events));
    for (int round = 0; round < 3; round++) {
        if (!stack_has_gpu(stack)) {
            ASSERT_STATUS(gpubuf_events_acquire(events, 0, &event), GPUBUF_ERROR_NO_DEVICE);
            continue;
        }
        ASSERT_OK(gpubuf_events_acquire(events, GPUBUF_DEFAULT_DEVICE, &event));
        cr_assert_eq(DRIVER_CALL(cuEventRecord, (gpubuf_event, gpubuf_stream), event,
                                 gpubuf_context_stream(here.device)),
                     0);
        ASSERT_OK(gpubuf_events_release(events, event));
        ASSERT_STATUS(gpubuf_events_release(events, event), GPUBUF_ERROR_INVALID);
    }
    uint64_t created = 0;
    uint64_t reused = 0;
    ASSERT_OK(gpubuf_events_counts(events, &created, &reused));
    cr_assert_eq(created, stack_has_gpu(stack) ? 1 : 0);
    cr_assert_eq(reused, stack_has_gpu(stack) ? 2 : 0);
    close_fixture(&here);
}

TEST_ON(GPU_POOL_STACKS, try_malloc, fails_where_malloc_would_wait_or_spill)
{
    const fixture here = open_fixture_with_streams(stack, SETTINGS("gpubuf.device_limit=8MiB"));
    gpubuf_buffer *buffer = new_words(here.runtime, 6 * MIB / WORD);
    void *block = NULL;
    action_fill(here.on[1], buffer, 1);
    stall(here.on[1]);
    action_fill(here.on[1], buffer, 2);
    for (int is_warm = 0; is_warm < 2; is_warm++) {
        ASSERT_STATUS(gpubuf_try_malloc(here.device, 4 * MIB, &block), GPUBUF_ERROR_OUT_OF_MEMORY);
        ASSERT_OK(gpubuf_try_malloc(here.device, MIB, &block));
        ASSERT_OK(gpubuf_free(here.device, block));
    }
    ASSERT_OK(gpubuf_context_error(here.device, NULL));
    resume(here.on[1]);
    ASSERT_OK(gpubuf_free(here.device, new_block(here.device, 4 * MIB)));
    ASSERT_STATUS(gpubuf_try_malloc(here.host, 1, &block), GPUBUF_ERROR_UNSUPPORTED);
    ASSERT_STATUS(gpubuf_try_malloc(here.device, 1, NULL), GPUBUF_ERROR_INVALID);
    ASSERT_STATUS(gpubuf_try_malloc(NULL, 1, &block), GPUBUF_ERROR_INVALID);
    check_and_release(buffer, 2);
    close_fixture(&here);
}
