/* Work larger than the GPU: spilling, and the limit on page-locked memory. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

#include <stdlib.h>

/* Three buffers fit under the limit, however a pool rounds; a fourth does not. */
#define LIMIT (14 * MIB)
#define LIMITED SETTINGS("gpubuf.device_limit=14MiB")
#define EACH (4 * MIB)

enum {
    FITTING = 3,
    BUFFERS = 4,
    TOUCHED = 16 /* words at the start of each; the rest are never written */
};

typedef struct {
    fixture here;
    gpubuf_buffer *buffers[BUFFERS];
} crowd;

static gpubuf_operand head_of(gpubuf_buffer *buffer, gpubuf_mode mode)
{
    return gpubuf_range(buffer, mode, 0, TOUCHED);
}

static void bring_in(const crowd *all, size_t index)
{
    action_touch(all->here.device, gpubuf_reads(all->buffers[index]));
}

/* The first three buffers are on the device, clean, with the first the least recently used. */
static crowd open_crowd(const test_stack *stack, const char *const *settings)
{
    crowd all = {.here = open_fixture(stack, settings)};
    uint32_t *numbers = new_numbers(TOUCHED);
    for (size_t i = 0; i < BUFFERS; i++) {
        all.buffers[i] = new_words(all.here.runtime, EACH / WORD);
        ASSERT_OK(gpubuf_set_data(all.buffers[i], numbers, 0, 1, TOUCHED));
    }
    free(numbers);
    for (size_t i = 0; i < FITTING; i++) {
        bring_in(&all, i);
    }
    ASSERT_OK(gpubuf_context_synchronize(all.here.device));
    REQUIRE_COUNTER(&all.here, "device_resident", FITTING * EACH);
    REQUIRE_COUNTER(&all.here, "spills", 0);
    return all;
}

static void close_crowd(const crowd *all)
{
    cr_assert_leq(counter(all->here.runtime, "device_reserved_peak"), LIMIT);
    cr_assert(!standin() || standin()->resources().device_peak <= LIMIT);
    CLOSE_FIXTURE(&all->here, all->buffers[0], all->buffers[1], all->buffers[2], all->buffers[3]);
}

/* Asking frees the copy, so ask last. */
static bool was_on_device(const crowd *all, size_t index)
{
    bool freed = false;
    ASSERT_OK(
        gpubuf_buffer_free_device(all->buffers[index], all->here.device, 0, GPUBUF_TO_END, &freed));
    return freed;
}

static void require_only_evicted(const crowd *all, size_t victim)
{
    REQUIRE_COUNTER(&all->here, "spills", 1);
    for (size_t i = 0; i < FITTING; i++) {
        cr_assert_eq(was_on_device(all, i), i != victim, "buffer %zu", i);
    }
}

TEST_ON(MIRRORED_STACKS, spill, the_least_recently_used_clean_copy_is_dropped)
{
    const crowd all = open_crowd(stack, LIMITED);
    bring_in(&all, 0);
    bring_in(&all, 3);
    REQUIRE_COUNTER(&all.here, "bytes_to_host", 0);
    REQUIRE_COUNTER(&all.here, "device_resident", FITTING * EACH);
    require_only_evicted(&all, 1);
    require_numbered(all.here.device, head_of(all.buffers[1], GPUBUF_READ));
    close_crowd(&all);
}

TEST_ON(MIRRORED_STACKS, spill, only_dirty_ranges_are_written_back)
{
    const crowd all = open_crowd(stack, LIMITED);
    gpubuf_buffer *head = new_view(all.buffers[0], 0, TOUCHED);
    const gpubuf_operand changed = gpubuf_tile(head, GPUBUF_WRITE, 1, 2, 3, 5);
    fill_operand(all.here.device, changed, FILLER);
    for (size_t i = 1; i < BUFFERS; i++) {
        bring_in(&all, i);
    }
    REQUIRE_COUNTER(&all.here, "bytes_to_host", 6UL * WORD);
    require_only_evicted(&all, 0);
    require_numbered_but(changed, FILLER);
    ASSERT_OK(gpubuf_buffer_release(head));
    close_crowd(&all);
}

TEST_ON(MIRRORED_STACKS, spill, discarded_buffers_cost_nothing)
{
    const crowd all = open_crowd(stack, LIMITED);
    for (size_t i = 0; i < FITTING; i++) {
        action_touch(all.here.device, gpubuf_writes(all.buffers[i]));
        ASSERT_OK(gpubuf_buffer_discard(all.buffers[i]));
    }
    void *block = NULL;
    ASSERT_OK(gpubuf_malloc(all.here.device, FITTING * EACH, &block));
    REQUIRE_COUNTER(&all.here, "bytes_to_host", 0);
    ASSERT_OK(gpubuf_free(all.here.device, block));
    close_crowd(&all);
}

TEST_ON(MIRRORED_STACKS, spill, held_and_fixed_copies_stay)
{
    const crowd all = open_crowd(stack, LIMITED);
    gpubuf_operand held = head_of(all.buffers[0], GPUBUF_READ);
    gpubuf_action *action = prepare(all.here.device, &held, 1);
    ASSERT_OK(gpubuf_buffer_fix(all.buffers[1], all.here.device, GPUBUF_FIX_ONLY, NULL));
    bring_in(&all, 2);
    bring_in(&all, 3);
    require_rows_numbered(all.here.device, &held);
    ASSERT_OK(gpubuf_register_action(action));
    ASSERT_OK(gpubuf_buffer_unfix(all.buffers[1], all.here.device));
    require_only_evicted(&all, 2);
    close_crowd(&all);
}

TEST_ON(MIRRORED_STACKS, spill, malloc_makes_room_the_same_way)
{
    const crowd all = open_crowd(stack, LIMITED);
    void *block = NULL;
    ASSERT_OK(gpubuf_malloc(all.here.device, EACH, &block));
    require_only_evicted(&all, 0);
    void *too_much = NULL;
    ASSERT_ERROR(gpubuf_malloc(all.here.device, LIMIT, &too_much), GPUBUF_ERROR_OUT_OF_MEMORY,
                 "device_limit");
    ASSERT_OK(gpubuf_free(all.here.device, block));
    close_crowd(&all);
}

TEST_ON(GPU_POOL_STACKS, spill, caches_are_trimmed_before_anything_is_evicted)
{
    const fixture here = open_fixture(stack, LIMITED);
    gpubuf_buffer *resident = new_words(here.runtime, EACH / WORD);
    action_touch(here.device, gpubuf_writes(resident));
    gpubuf_context *other = new_context(here.runtime, 0);
    void *blocks[8];
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        ASSERT_OK(gpubuf_malloc(other, MIB / 2, &blocks[i]));
    }
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        ASSERT_OK(gpubuf_free(other, blocks[i]));
    }
    gpubuf_buffer *large = new_words(here.runtime, 2 * EACH / WORD);
    action_touch(here.device, gpubuf_writes(large));
    REQUIRE_COUNTER(&here, "spills", 0);
    ASSERT_OK(gpubuf_context_release(other));
    CLOSE_FIXTURE(&here, resident, large);
}

TEST_ON(MIRRORED_STACKS, spill, it_goes_on_when_another_program_takes_the_memory)
{
    const standin_controls *driver = standin_or_skip();
    driver->take_memory(0, driver->settings().device_bytes - LIMIT);
    const crowd all = open_crowd(stack, NULL);
    bring_in(&all, 3);
    require_only_evicted(&all, 0);
    require_numbered(all.here.device, head_of(all.buffers[3], GPUBUF_READ));
    driver->take_memory(0, 0);
    close_crowd(&all);
}

TEST_ON(MIRRORED_STACKS, spill, an_action_that_cannot_fit_fails_at_once_and_says_why)
{
    const crowd all = open_crowd(stack, LIMITED);
    gpubuf_operand operands[BUFFERS];
    for (size_t i = 0; i < BUFFERS; i++) {
        operands[i] = gpubuf_updates(all.buffers[i]);
    }
    gpubuf_action *action = NULL;
    ASSERT_STATUS(gpubuf_prepare_action(all.here.device, operands, BUFFERS, &action),
                  GPUBUF_ERROR_OUT_OF_MEMORY);
    static const char *const told[] = {"16", "fixed", "in use", "device_limit"};
    for (size_t i = 0; i < COUNT_OF(told); i++) {
        cr_assert(strstr(gpubuf_last_error(), told[i]), "no '%s' in: %s", told[i],
                  gpubuf_last_error());
    }
    cr_assert(!action && !operands[0].pointer);
    REQUIRE_COUNTER(&all.here, "spills", 0);
    for (size_t i = 0; i < BUFFERS; i++) {
        require_numbered(all.here.host, head_of(all.buffers[i], GPUBUF_READ_WRITE));
    }
    ASSERT_OK(gpubuf_register_action(prepare(all.here.device, operands + 1, FITTING)));
    close_crowd(&all);
}

static void round_trip(const fixture *here, size_t count)
{
    gpubuf_buffer *buffers[BUFFERS];
    for (size_t i = 0; i < count; i++) {
        buffers[i] = new_numbered(here, MIB / WORD);
    }
    for (size_t i = 0; i < count; i++) {
        const gpubuf_operand changed = gpubuf_range(buffers[i], GPUBUF_WRITE, 5, 7);
        require_numbered(here->device, gpubuf_range(buffers[i], GPUBUF_READ, 0, WORDS));
        fill_operand(here->device, changed, FILLER);
        require_numbered_but(changed, FILLER);
        ASSERT_OK(gpubuf_buffer_release(buffers[i]));
    }
}

TEST_ON(MIRRORED_STACKS, spill, past_the_host_limit_the_host_side_is_pageable)
{
    const fixture here = open_fixture(stack, SETTINGS("gpubuf.host_limit=2MiB"));
    round_trip(&here, BUFFERS);
    cr_assert_leq(counter(here.runtime, "host_reserved_peak"), 2 * MIB);
    cr_assert(!standin() || standin()->resources().locked_peak <= 2 * MIB, "%zu bytes were locked",
              standin()->resources().locked_peak);
    close_fixture(&here);
}

TEST_ON(MIRRORED_STACKS, spill, when_locking_fails_the_host_side_is_pageable)
{
    const standin_controls *driver = standin_or_skip();
    const fixture here = open_fixture(stack, NULL);
    driver->fail_allocations(true);
    gpubuf_buffer *buffer = new_numbered(&here, WORDS);
    cr_assert_eq(driver->resources().locked_bytes, 0);
    driver->fail_allocations(false);
    require_numbered(here.device, gpubuf_updates(buffer));
    require_numbered(here.host, gpubuf_reads(buffer));
    CLOSE_FIXTURE(&here, buffer);
}
