/* Buffers larger than the GPU, used through ranges and tiles. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define LIMIT (4 * MIB)
#define LIMITED SETTINGS("gpubuf.device_limit=4MiB")

enum {
    COLUMNS = 16 * 1024,
    ROWS = 128, /* of 64 KiB, so twice the limit */
    LARGE = ROWS * COLUMNS,
    WINDOW = LARGE / 8,
};

TEST_CHECKED_ON(MIRRORED_STACKS, window, a_range_or_tile_takes_only_its_own_bytes)
{
    const fixture here = open_fixture(stack, LIMITED);
    gpubuf_buffer *buffer = new_numbered(&here, LARGE);
    require_numbered(here.device, gpubuf_range(buffer, GPUBUF_READ, LARGE / 2 + 100, WORDS));
    cr_assert_leq(counter(here.runtime, "device_resident"), BYTES + GPUBUF_ALIGNMENT);

    const gpubuf_operand tile = gpubuf_tile(buffer, GPUBUF_READ_WRITE, 2048, 64, ROWS, COLUMNS);
    const size_t tile_bytes = (size_t)ROWS * 64 * WORD;
    require_numbered(here.device, tile);
    cr_assert_leq(counter(here.runtime, "device_resident"), BYTES + tile_bytes + KIB);
    fill_operand(here.device, tile, FILLER);
    require_numbered_but(tile, FILLER);
    REQUIRE_MOVED(&here, BYTES + tile_bytes, tile_bytes);

    gpubuf_operand whole = gpubuf_reads(buffer);
    gpubuf_action *action = NULL;
    ASSERT_ERROR(gpubuf_prepare_action(here.device, &whole, 1, &action), GPUBUF_ERROR_OUT_OF_MEMORY,
                 "device_limit");
    CLOSE_FIXTURE(&here, buffer);
}

TEST_CHECKED_ON(MIRRORED_STACKS, window, overlapping_windows_see_each_others_writes)
{
    const fixture here = open_fixture(stack, LIMITED);
    gpubuf_buffer *buffer = new_numbered(&here, LARGE);
    const gpubuf_operand changed = gpubuf_tile(buffer, GPUBUF_WRITE, 10, 20, 8, COLUMNS);
    fill_operand(here.device, changed, FILLER);
    gpubuf_operand operands[] = {gpubuf_range(buffer, GPUBUF_READ_WRITE, COLUMNS, 100),
                                 gpubuf_tile(buffer, GPUBUF_READ, 20, 30, ROWS, COLUMNS)};
    gpubuf_action *action = prepare(here.device, operands, 2);
    uint32_t *in_range = operands[0].pointer;
    require_block_holds(here.device, in_range + 10, FILLER, 20);
    cr_assert_eq(in_range + 20, (uint32_t *)operands[1].pointer + operands[1].pitch);
    ASSERT_OK(gpubuf_register_action(action));
    require_numbered_but(changed, FILLER);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(MIRRORED_STACKS, window, a_mapped_file_is_streamed_through_once)
{
    const fixture here = open_fixture(stack, LIMITED);
    FILE *file = tmpfile();
    uint32_t *numbers = new_numbers(LARGE);
    cr_assert(fwrite(numbers, WORD, LARGE, file) == LARGE && fflush(file) == 0);
    const size_t bytes = (size_t)LARGE * WORD;
    void *mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fileno(file), 0);
    gpubuf_buffer *buffer = NULL;
    ASSERT_OK(gpubuf_buffer_wrap_host(here.runtime, mapped, LARGE, WORD, &buffer));
    for (size_t offset = 0; offset < LARGE; offset += WINDOW) {
        gpubuf_operand operand = gpubuf_range(buffer, GPUBUF_READ_WRITE, offset, WINDOW);
        gpubuf_action *action = prepare(here.device, &operand, 1);
        kernel_fill(here.device, operand.pointer, FILLER, 1);
        numbers[offset] = FILLER;
        ASSERT_OK(gpubuf_register_action(action));
    }
    ASSERT_OK(gpubuf_buffer_release(buffer));
    REQUIRE_MOVED(&here, bytes, bytes);
    cr_assert_leq(counter(here.runtime, "device_reserved_peak"), LIMIT);
    cr_assert_eq(memcmp(mapped, numbers, bytes), 0);
    munmap(mapped, bytes);
    cr_assert_eq(fclose(file), 0);
    free(numbers);
    close_fixture(&here);
}

TEST_ON(MIRRORED_STACKS, window, prefetches_overlap_the_kernel)
{
    const standin_controls *driver = standin_or_skip();
    const fixture here = open_fixture(stack, LIMITED);
    gpubuf_buffer *buffer = new_numbered(&here, LARGE);
    const gpubuf_operand last = gpubuf_range(buffer, GPUBUF_READ, 0, WINDOW);
    const gpubuf_operand next = gpubuf_range(buffer, GPUBUF_READ, 2UL * WINDOW, WINDOW);
    fill_operand(here.device, gpubuf_range(buffer, GPUBUF_WRITE, 0, WINDOW), FILLER);
    ASSERT_OK(gpubuf_prefetch(here.host, &last, 1));

    driver->reset_counters();
    gpubuf_operand current = gpubuf_range(buffer, GPUBUF_READ_WRITE, WINDOW, WINDOW);
    gpubuf_action *action = prepare(here.device, &current, 1);
    stall(here.device);
    ASSERT_OK(gpubuf_prefetch(here.device, &next, 1));
    ASSERT_OK(gpubuf_register_action(action));
    cr_assert_eq(driver->host_waits(), 0);
    REQUIRE_MOVED(&here, 2UL * WINDOW * WORD, (size_t)WINDOW * WORD);

    /* Both transfers finish while the kernel is still held back. */
    gpubuf_context *other = new_context(here.runtime, 0);
    require_numbered(other, gpubuf_range(buffer, GPUBUF_READ, next.offset, WORDS));
    uint32_t word = 0;
    ASSERT_OK(gpubuf_get_data(buffer, &word, WINDOW - 1, 1, 1));
    cr_assert_eq(word, FILLER);
    REQUIRE_MOVED(&here, 2UL * WINDOW * WORD, (size_t)WINDOW * WORD);
    resume(here.device);
    ASSERT_OK(gpubuf_context_release(other));
    CLOSE_FIXTURE(&here, buffer);
}

/* Uploads would queue behind the move, and so behind the other stream's kernel. */
TEST_ON(DEFAULT_STACK, window, is_not_merged_while_another_stream_writes_it)
{
    const fixture here = open_fixture_with_streams(stack, LIMITED);
    gpubuf_buffer *buffer = new_words(here.runtime, 3 * MIB / WORD);
    gpubuf_buffer *other = new_words(here.runtime, 3 * MIB / WORD);
    /* The two do not fit together, so each gets a window. */
    gpubuf_operand parts[] = {gpubuf_range(buffer, GPUBUF_WRITE, 0, WORDS),
                              gpubuf_range(other, GPUBUF_WRITE, 0, WORDS)};
    gpubuf_action *action = prepare(here.on[0], parts, COUNT_OF(parts));
    stall(here.on[0]);
    kernel_fill(here.on[0], parts[0].pointer, FILLER, WORDS);
    ASSERT_OK(gpubuf_register_action(action));
    ASSERT_OK(gpubuf_buffer_release(other));

    action_touch(here.on[1], gpubuf_range(buffer, GPUBUF_WRITE, WORDS, WORDS));
    REQUIRE_COUNTER(&here, "device_resident", 3 * MIB + BYTES);
    resume(here.on[0]);
    check_and_release(new_view(buffer, 0, WORDS), FILLER);
    CLOSE_FIXTURE(&here, buffer);
}
