/* A shortage costs no more than it must: how much is spilled, and how long and how large windows
   stay. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

enum {
    SMALL_BUFFERS = 480
};

/* Fills the device with buffers whose order of use is not that of their addresses. */
static void scatter(const fixture *here, gpubuf_buffer **small, size_t bytes)
{
    for (size_t i = 0; i < (size_t)2 * SMALL_BUFFERS; i++) {
        const size_t index = i < SMALL_BUFFERS ? i : i * 127 % SMALL_BUFFERS;
        small[index] = i < SMALL_BUFFERS ? new_words(here->runtime, bytes / WORD) : small[index];
        fill_operand(here->device, gpubuf_range(small[index], GPUBUF_WRITE, 0, 1), (uint32_t)index);
    }
}

static void release_scattered(gpubuf_buffer **small)
{
    for (size_t i = 0; i < SMALL_BUFFERS; i++) {
        uint32_t word = 0;
        ASSERT_OK(gpubuf_get_data(small[i], &word, 0, 1, 1));
        cr_assert_eq(word, i);
        ASSERT_OK(gpubuf_buffer_release(small[i]));
    }
}

TEST_ON(MIRRORED_STACKS, room, a_large_request_among_small_buffers_spills_about_its_size)
{
    const size_t bytes = 64 * KIB;
    const size_t wanted = 4 * MIB;
    for (int is_block = 0; is_block <= 1; is_block++) {
        const fixture here = open_fixture(stack, SETTINGS("gpubuf.device_limit=32MiB"));
        gpubuf_buffer *small[SMALL_BUFFERS];
        gpubuf_buffer *const large = new_words(here.runtime, wanted / WORD);
        scatter(&here, small, bytes);
        if (is_block) {
            ASSERT_OK(gpubuf_free(here.device, new_block(here.device, wanted)));
        } else {
            action_touch(here.device, gpubuf_reads(large));
        }
        const uint64_t spilled = counter(here.runtime, "spills") * bytes;
        cr_assert(spilled > 0 && spilled <= 3 * wanted, "%ju bytes", (uintmax_t)spilled);
        release_scattered(small);
        CLOSE_FIXTURE(&here, large);
    }
}

#define LIMITED SETTINGS("gpubuf.device_limit=4MiB")

enum {
    PART = 256,
    PARTS = 1024, /* in 1 MiB */
};

static gpubuf_operand nth_part(gpubuf_buffer *buffer, gpubuf_mode mode, size_t n)
{
    return gpubuf_range(buffer, mode, n * PART, PART);
}

TEST_CHECKED_ON(MIRRORED_STACKS, room, a_buffer_leaves_its_windows_once_it_fits_again)
{
    const fixture here = open_fixture(stack, LIMITED);
    gpubuf_buffer *const buffer = new_numbered(&here, (size_t)PART * PARTS);
    const gpubuf_operand changed = nth_part(buffer, GPUBUF_WRITE, 7);
    void *const block = new_block(here.device, 3 * MIB + MIB / 2);
    for (size_t i = 0; i < 7; i++) {
        require_numbered(here.device, nth_part(buffer, GPUBUF_READ, i));
    }
    fill_operand(here.device, changed, FILLER);
    REQUIRE_COUNTER(&here, "device_resident", 8 * PART * WORD);
    ASSERT_OK(gpubuf_free(here.device, block));

    for (size_t i = 0; i < 40; i++) { /* though its windows would do */
        require_numbered(here.device, nth_part(buffer, GPUBUF_READ, i % 7));
    }
    REQUIRE_COUNTER(&here, "device_resident", MIB);
    if (stack->flow != FLOW_check) {
        REQUIRE_MOVED(&here, 7 * PART * WORD, 0);
    }
    require_numbered_but(changed, FILLER);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(DEFAULT_STACK, room, a_shortage_that_keeps_coming_back_seldom_meets_a_whole_copy)
{
    const fixture here = open_fixture(stack, LIMITED);
    gpubuf_buffer *const buffer = new_numbered(&here, (size_t)PART * PARTS);
    for (int round = 0; round < 100; round++) {
        void *const block = new_block(here.device, 3 * MIB + MIB / 2);
        action_touch(here.device, nth_part(buffer, GPUBUF_READ, 0));
        ASSERT_OK(gpubuf_free(here.device, block));
        for (int i = 0; i < 10; i++) {
            action_touch(here.device, nth_part(buffer, GPUBUF_READ, 0));
        }
    }
    cr_assert_leq(counter(here.runtime, "spills"), 12);
    CLOSE_FIXTURE(&here, buffer);
}

/* The device stays full, but of copies that are no longer used. */
TEST_ON(DEFAULT_STACK, room, overlapping_windows_give_way_to_a_whole_copy_that_is_smaller)
{
    const fixture here = open_fixture(stack, LIMITED);
    gpubuf_buffer *const buffer = new_numbered(&here, (size_t)PART * PARTS);
    gpubuf_buffer *idle[32];
    for (size_t i = 0; i < COUNT_OF(idle); i++) {
        idle[i] = new_words(here.runtime, 128 * KIB / WORD);
        action_touch(here.device, gpubuf_reads(idle[i]));
    }
    for (size_t first = 0; first + 32 <= PARTS; first += 16) {
        action_touch(here.device,
                     gpubuf_range(buffer, GPUBUF_READ, first * PART, (size_t)32 * PART));
    }
    for (size_t i = 0; i < COUNT_OF(idle); i++) {
        ASSERT_OK(gpubuf_buffer_release(idle[i]));
    }
    REQUIRE_COUNTER(&here, "device_resident", MIB);
    require_numbered(here.device, gpubuf_reads(buffer));
    cr_assert_leq(counter(here.runtime, "bytes_to_device"), MIB + MIB / 4);
    CLOSE_FIXTURE(&here, buffer);
}

enum {
    STEPS = 300,
    STEP = 16,               /* words, or rows */
    STRIDE = 128 << 10,      /* words */
    HUGE_WORDS = 16 * STRIDE /* twice the limit */
};

typedef gpubuf_operand shape_at(gpubuf_buffer *buffer, size_t step);

static gpubuf_operand growing_up(gpubuf_buffer *buffer, size_t step)
{
    return gpubuf_range(buffer, GPUBUF_READ, 5, step * STEP);
}

static gpubuf_operand growing_down(gpubuf_buffer *buffer, size_t step)
{
    return gpubuf_range(buffer, GPUBUF_READ, (STEPS - step) * STEP, step * STEP);
}

static gpubuf_operand growing_to_the_end(gpubuf_buffer *buffer, size_t step)
{
    return gpubuf_range(buffer, GPUBUF_READ, HUGE_WORDS - STEPS * STEP, step * STEP);
}

static gpubuf_operand sliding(gpubuf_buffer *buffer, size_t step)
{
    return gpubuf_range(buffer, GPUBUF_READ, step * STEP, (size_t)STEPS * STEP);
}

static gpubuf_operand longer_rows(gpubuf_buffer *buffer, size_t step)
{
    return gpubuf_tile(buffer, GPUBUF_READ, STRIDE - STEPS * 3, step * 3, 16, STRIDE);
}

static gpubuf_operand more_rows(gpubuf_buffer *buffer, size_t step)
{
    return gpubuf_tile(buffer, GPUBUF_READ, 1, STEP, step + 1, HUGE_WORDS / (STEPS + 1));
}

static gpubuf_operand growing_square(gpubuf_buffer *buffer, size_t step)
{
    return gpubuf_tile(buffer, GPUBUF_READ, 0, step / 3 + 2, step / 3 + 2, 1024);
}

static gpubuf_operand growing_planes(gpubuf_buffer *buffer, size_t step)
{
    return gpubuf_box(buffer, GPUBUF_READ, 0, step, 4, 1024, 4, STRIDE);
}

TEST_ON(DEFAULT_STACK, room, an_operand_that_grows_or_slides_is_copied_only_a_few_times)
{
    const standin_controls *const driver = standin_or_skip();
    shape_at *const shapes[] = {growing_up,  growing_down, growing_to_the_end, sliding,
                                longer_rows, more_rows,    growing_square,     growing_planes};
    const fixture here = open_fixture(stack, LIMITED);
    gpubuf_buffer *const buffer = new_numbered(&here, HUGE_WORDS);
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        driver->reset_counters();
        for (size_t step = 1; step <= STEPS; step++) {
            action_touch(here.device, shapes[i](buffer, step));
        }
        const gpubuf_operand last = shapes[i](buffer, STEPS);
        const size_t bytes = gpubuf_operand_planes(&last) * last.rows * last.length * WORD;
        const uint64_t copied = driver->traffic().within_device;
        cr_assert_leq(copied, 8 * bytes, "shape %zu: %ju for %zu", i, (uintmax_t)copied, bytes);
        cr_assert_leq(counter(here.runtime, "device_resident"), 8 * bytes, "shape %zu", i);
        require_numbered(here.device, last);
        ASSERT_OK(gpubuf_buffer_free_device(buffer, here.device, 0, GPUBUF_TO_END, NULL));
    }
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(MIRRORED_STACKS, room, a_range_may_grow_until_it_fills_the_device)
{
    const fixture here = open_fixture(stack, SETTINGS("gpubuf.device_limit=256KiB"));
    gpubuf_buffer *const buffer = new_words(here.runtime, HUGE_WORDS);
    const size_t parts = 248 * KIB / WORD / PART; /* a pool rounds its slabs up */
    for (size_t i = 0; i < parts; i++) {
        gpubuf_operand operands[] = {gpubuf_range(buffer, GPUBUF_READ, 0, i * PART),
                                     nth_part(buffer, GPUBUF_WRITE, i)};
        gpubuf_action *const action = prepare(here.device, operands, 2);
        fill_rows(here.device, &operands[1], FILLER);
        ASSERT_OK(gpubuf_register_action(action));
    }
    cr_assert_leq(counter(here.runtime, "bytes_to_device"), 16 * 256 * KIB);
    check_and_release(new_view(buffer, 0, parts * PART), FILLER);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(DEFAULT_STACK, room, any_number_of_windows_stay_unless_they_overlap)
{
    const fixture here = open_fixture(stack, LIMITED);
    gpubuf_buffer *const buffer = new_numbered(&here, HUGE_WORDS);
    for (size_t i = 0; i < (size_t)2 * PARTS; i++) {
        action_touch(here.device, nth_part(buffer, GPUBUF_READ, i % PARTS));
    }
    REQUIRE_MOVED(&here, MIB, 0);
    REQUIRE_COUNTER(&here, "spills", 0);

    /* Each has the same first word, and no other holds it. */
    for (size_t i = 0; i < 300; i++) {
        action_touch(here.device, gpubuf_tile(buffer, GPUBUF_READ, HUGE_WORDS / 2, 1, 2, i + 2));
    }
    REQUIRE_COUNTER(&here, "spills", 300 - 256);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(DEFAULT_STACK, room, tiny_windows_do_not_pile_up)
{
    const fixture here = open_fixture(stack, SETTINGS("gpubuf.device_limit=16MiB"));
    gpubuf_buffer *const buffer = new_words(here.runtime, 32 * MIB / WORD);
    for (size_t i = 0; i < 16400; i++) {
        action_touch(here.device, gpubuf_range(buffer, GPUBUF_READ, i * 64, 1));
    }
    REQUIRE_COUNTER(&here, "spills", 16400 - 16384);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(DEFAULT_STACK, room, a_sweep_over_hundreds_of_windows_keeps_a_resident_set)
{
    enum {
        WINDOWS = 800,
        FITTING = 600
    };
    const fixture here = open_fixture(stack, SETTINGS("gpubuf.device_limit=600KiB"));
    gpubuf_buffer *const buffer = new_numbered(&here, (size_t)WINDOWS * PART);
    uint64_t before = 0;
    for (int pass = 0; pass < 5; pass++) {
        before = counter(here.runtime, "bytes_to_device");
        for (size_t i = 0; i < WINDOWS; i++) {
            action_touch(here.device, nth_part(buffer, GPUBUF_READ, i));
        }
    }
    const uint64_t uploaded = (counter(here.runtime, "bytes_to_device") - before) / PART / WORD;
    cr_assert_leq(uploaded, (WINDOWS - FITTING) * 5 / 4, "%ju windows", (uintmax_t)uploaded);
    CLOSE_FIXTURE(&here, buffer);
}
