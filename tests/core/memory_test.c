/* Peaks, watchers and caps; idle memory elsewhere in the process; and buffers past the limit. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

TEST_ON(ALL_STACKS, peaks, follow_blocks_and_buffers_exactly_in_a_random_program)
{
    enum {
        SLOTS = 24,
        STEPS = 3000
    };
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.device, 1);
    const size_t of_buffer = counter(here.runtime, "device_resident");
    void *blocks[SLOTS] = {0};
    size_t sizes[SLOTS] = {0};
    size_t in_use = of_buffer;
    size_t peak = in_use;
    uint64_t state = 1;
    for (size_t step = 0; step < STEPS; step++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        const size_t slot = (state >> 40) % SLOTS;
        gpubuf_context *context = here.on[(state >> 50) % STREAMS];
        if (blocks[slot]) {
            ASSERT_OK(gpubuf_free(context, blocks[slot]));
            blocks[slot] = NULL;
            in_use -= sizes[slot];
        } else {
            sizes[slot] = 1 + (state >> 20) % 5000;
            blocks[slot] = new_block(context, sizes[slot]);
            in_use += sizes[slot];
            peak = max_size(peak, in_use);
        }
        if (step % 500 == 499) {
            ASSERT_OK(gpubuf_reset_peaks(here.runtime));
            peak = in_use;
        }
        REQUIRE_COUNTER(&here, "device_in_use", in_use);
        REQUIRE_COUNTER(&here, "device_in_use_peak", peak);
    }
    for (size_t slot = 0; slot < SLOTS; slot++) {
        ASSERT_OK(gpubuf_free(here.device, blocks[slot]));
    }
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(DEFAULT_STACK, peaks, are_reset_to_what_is_there_now)
{
    const fixture here = open_fixture(stack, NULL);
    void *kept = new_block(here.host, BYTES);
    ASSERT_OK(gpubuf_free(here.host, new_block(here.host, MIB)));
    ASSERT_OK(gpubuf_free(here.device, new_block(here.device, MIB)));
    ASSERT_OK(gpubuf_buffer_release(new_filled(here.device, 1)));
    REQUIRE_COUNTER(&here, "host_in_use_peak", MIB + BYTES);
    REQUIRE_COUNTER(&here, "device_in_use_peak", MIB);
    ASSERT_OK(gpubuf_trim(here.runtime));
    ASSERT_OK(gpubuf_reset_peaks(here.runtime));
    REQUIRE_COUNTER(&here, "host_in_use_peak", BYTES);
    REQUIRE_COUNTER(&here, "device_in_use_peak", 0);
    REQUIRE_COUNTER(&here, "device_reserved_peak", 0);
    ASSERT_OK(gpubuf_free(here.host, kept));
    close_fixture(&here);
}

/* Another runtime, which has freed 200 MiB of a device that is left with 256 MiB. */
static gpubuf_runtime *open_idle_neighbour(const test_stack *stack)
{
    standin_or_skip()->take_memory(0, standin()->settings().device_bytes - 256 * MIB);
    gpubuf_runtime *runtime = open_stack(stack, NULL);
    gpubuf_context *context = new_context(runtime, 0);
    ASSERT_OK(gpubuf_free(context, new_block(context, 200 * MIB)));
    ASSERT_OK(gpubuf_context_release(context));
    cr_assert_geq(counter(runtime, "device_reserved"), 200 * MIB);
    return runtime;
}

TEST_ON(GPU_POOL_STACKS, idle_memory, of_another_runtime_serves_a_block_a_buffer_and_a_trim)
{
    for (int use = 0; use < 3; use++) {
        gpubuf_runtime *neighbour = open_idle_neighbour(stack);
        const fixture here = open_fixture(stack, NULL);
        gpubuf_buffer *buffer = new_words(here.runtime, 100 * MIB / WORD);
        if (use == 0) {
            ASSERT_OK(gpubuf_free(here.device, new_block(here.device, 100 * MIB)));
        } else if (use == 1) {
            action_touch(here.device, gpubuf_writes(buffer));
        } else {
            ASSERT_OK(gpubuf_trim(here.runtime));
        }
        cr_assert_eq(counter(neighbour, "device_reserved"), 0);
        ASSERT_OK(gpubuf_close(neighbour));
        standin()->take_memory(0, 0);
        CLOSE_FIXTURE(&here, buffer);
    }
}

TEST_ON(DEFAULT_STACK, idle_memory, of_another_runtime_stays_when_a_limit_is_what_refuses)
{
    gpubuf_runtime *neighbour = open_idle_neighbour(stack);
    const fixture here = open_fixture(stack, SETTINGS("device_limit=8MiB"));
    void *block = new_block(here.device, 6 * MIB);
    void *refused = NULL;
    ASSERT_STATUS(gpubuf_malloc(here.device, 6 * MIB, &refused), GPUBUF_ERROR_OUT_OF_MEMORY);
    cr_assert_geq(counter(neighbour, "device_reserved"), 200 * MIB);
    ASSERT_OK(gpubuf_free(here.device, block));
    ASSERT_OK(gpubuf_close(neighbour));
    standin()->take_memory(0, 0);
    close_fixture(&here);
}

typedef struct {
    gpubuf_context *context;
    void *block;
} cache;

static void empty_cache(void *user, int device)
{
    cache *const self = user;
    if (device == 0) {
        REQUIRE_OK(gpubuf_free(self->context, self->block));
        self->block = NULL;
    }
}

TEST_ON(MIRRORED_STACKS, idle_memory, of_a_library_is_reclaimed_before_a_spill_and_at_a_trim)
{
    const fixture here = open_fixture_with_streams(stack, SETTINGS("device_limit=8MiB"));
    gpubuf_buffer *buffer = new_filled(here.device, 1);
    cache library = {here.on[1], new_block(here.on[1], 4 * MIB)};
    ASSERT_STATUS(gpubuf_add_reclaimer(here.runtime, NULL, NULL), GPUBUF_ERROR_INVALID);
    ASSERT_OK(gpubuf_add_reclaimer(here.runtime, empty_cache, &library));
    void *block = new_block(here.device, 4 * MIB);
    cr_assert_null(library.block);
    REQUIRE_COUNTER(&here, "spills", 0);
    library.block = block;
    ASSERT_OK(gpubuf_trim(here.runtime));
    cr_assert_null(library.block);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_FLOWS_ON(MIRRORED_STACKS, past_the_limit, fill_and_copy_work_and_leave_no_error)
{
    const fixture here = open_fixture(stack, SETTINGS("device_limit=2MiB"));
    const size_t words = 3 * MIB / WORD;
    const uint32_t value = 7;
    gpubuf_buffer *first = new_words(here.runtime, words);
    gpubuf_buffer *second = new_words(here.runtime, words);
    gpubuf_buffer *window = new_view(first, WORDS, WORDS);
    action_fill(here.device, window, 1);
    ASSERT_OK(gpubuf_buffer_fill(first, here.device, &value));
    action_touch(here.device, gpubuf_updates(window));
    ASSERT_OK(gpubuf_buffer_copy(second, here.device, first));
    require_buffer_holds(second, value);
    ASSERT_OK(gpubuf_context_error(here.device, NULL));
    CLOSE_FIXTURE(&here, first, second, window);
}

TEST_ON(MIRRORED_STACKS, past_the_limit, set_reads_device_memory_behind_the_streams_work)
{
    const fixture here = open_fixture(stack, SETTINGS("device_limit=4MiB"));
    const size_t words = 3 * MIB / WORD;
    gpubuf_buffer *buffer = new_words(here.runtime, words);
    void *block = new_block(here.device, words * WORD);
    kernel_fill(here.device, block, 7, words);
    ASSERT_OK(gpubuf_buffer_set(buffer, here.device, block));
    check_and_release(buffer, 7);
    ASSERT_OK(gpubuf_free(here.device, block));
    close_fixture(&here);
}

TEST_ON(MIRRORED_STACKS, past_the_limit, views_that_overlap_are_copied_with_no_room_to_stage)
{
    const fixture here = open_fixture(stack, SETTINGS("device_limit=4MiB"));
    const size_t words = 3 * MIB / WORD;
    gpubuf_buffer *buffer = new_numbered(&here, words);
    gpubuf_buffer *low = new_view(buffer, 0, words - 1);
    gpubuf_buffer *high = new_view(buffer, 1, words - 1);
    ASSERT_OK(gpubuf_buffer_copy(high, here.device, low));
    uint32_t last = 0;
    ASSERT_OK(gpubuf_get_data(buffer, &last, words - 1, 1, 1));
    cr_assert_eq(last, words - 2);
    CLOSE_FIXTURE(&here, buffer, low, high);
}

static void add_up_changes(void *user, const gpubuf_memory_change *change)
{
    size_t *const total = user;
    cr_assert(change->bytes > 0 && change->device == 0);
    cr_assert(change->address || (*total == 0 && change->is_taken));
    *total = change->is_taken ? *total + change->bytes : *total - change->bytes;
}

TEST_ON(ALL_STACKS, watchers, hear_of_all_the_device_memory_that_comes_and_goes)
{
    const fixture here = open_fixture(stack, NULL);
    size_t total = 0;
    void *before = new_block(here.device, 3 * MIB);
    ASSERT_STATUS(gpubuf_add_memory_watcher(here.runtime, NULL, NULL), GPUBUF_ERROR_INVALID);
    ASSERT_OK(gpubuf_add_memory_watcher(here.runtime, add_up_changes, &total));
    REQUIRE_COUNTER(&here, "device_reserved", total);
    void *after = new_block(here.device, 100 * MIB);
    ASSERT_OK(gpubuf_free(here.host, new_block(here.host, MIB)));
    cr_assert(total >= 103 * MIB);
    REQUIRE_COUNTER(&here, "device_reserved", total);
    ASSERT_OK(gpubuf_free(here.device, before));
    ASSERT_OK(gpubuf_free(here.device, after));
    ASSERT_OK(gpubuf_trim(here.runtime));
    cr_assert(total == 0);
    close_fixture(&here);
}

TEST_ON(ALL_STACKS, caps, bound_what_is_taken_until_they_are_lifted)
{
    const fixture here = open_fixture(stack, NULL);
    void *refused = NULL;
    ASSERT_STATUS(gpubuf_cap_device_memory(here.runtime, GPUBUF_HOST, 0), GPUBUF_ERROR_INVALID);
    ASSERT_STATUS(gpubuf_cap_device_memory(here.runtime, 99, 0), GPUBUF_ERROR_INVALID);
    ASSERT_OK(gpubuf_cap_device_memory(here.runtime, 0, 64 * MIB));
    void *first = new_block(here.device, 30 * MIB);
    void *second = new_block(here.device, 10 * MIB);
    ASSERT_STATUS(gpubuf_malloc(here.device, 40 * MIB, &refused), GPUBUF_ERROR_OUT_OF_MEMORY);
    ASSERT_OK(gpubuf_free(here.device, first));
    first = new_block(here.device, 50 * MIB); /* only by giving the first block's memory back */
    cr_assert(counter(here.runtime, "device_reserved_peak") <= 64 * MIB);

    ASSERT_OK(gpubuf_cap_device_memory(here.runtime, 0, MIB));
    ASSERT_STATUS(gpubuf_malloc(here.device, 8 * MIB, &refused), GPUBUF_ERROR_OUT_OF_MEMORY);
    ASSERT_OK(gpubuf_cap_device_memory(here.runtime, 0, SIZE_MAX));
    ASSERT_OK(gpubuf_free(here.device, new_block(here.device, 40 * MIB)));
    ASSERT_OK(gpubuf_free(here.device, first));
    ASSERT_OK(gpubuf_free(here.device, second));
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, caps, make_buffers_spill)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffers[4];
    ASSERT_OK(gpubuf_cap_device_memory(here.runtime, 0, 16 * MIB));
    for (uint32_t i = 0; i < 4; i++) {
        buffers[i] = new_words(here.runtime, 6 * MIB / WORD);
        action_fill(here.device, buffers[i], i);
    }
    cr_assert(counter(here.runtime, "device_reserved_peak") <= 16 * MIB);
    for (uint32_t i = 0; i < 4; i++) {
        check_and_release(buffers[i], i);
    }
    close_fixture(&here);
}
