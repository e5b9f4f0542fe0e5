/* Copies and fills of every shape agree with plain arrays, in few driver calls. */
#include "tests/strategy/cuda/rig.h"

#include "common/compiler.h"
#include "plugins/backend/cuda/driver.h"

enum {
    MOST_MOVES = 1024
};

static void copy_on_cpu(const gpubuf_move *move)
{
    for (size_t row = 0; row < move->rows; row++) {
        memcpy((char *)move->to + row * move->to_pitch,
               (const char *)move->from + row * move->from_pitch, move->bytes);
    }
}

/* A shape of at most `room` bytes on either side, at offset zero. */
static gpubuf_move random_shape(uint64_t *seed, size_t room)
{
    const size_t widths[] = {1, 4, 8, random_between(seed, 1, room / 16),
                             random_between(seed, 1, room / 2)};
    gpubuf_move shape = {.bytes = widths[random_below(seed, 5)]};
    shape.to_pitch = shape.bytes + random_below(seed, 3) * random_below(seed, 40);
    shape.from_pitch = shape.bytes + random_below(seed, 3) * random_below(seed, 40);
    const size_t pitch = shape.to_pitch > shape.from_pitch ? shape.to_pitch : shape.from_pitch;
    const size_t most = room / pitch < 2000 ? room / pitch : 2000;
    shape.rows = random_one_in(seed, 3) ? 1 : random_between(seed, 1, most);
    return shape;
}

/* Random moves from `from` to `to`, each in a stretch of its own, and the same on the models. */
static size_t random_moves(uint64_t *seed, gpubuf_move *moves, gpubuf_move real, gpubuf_move model)
{
    const size_t count = random_one_in(seed, 4) ? 300 : random_between(seed, 1, 5);
    const size_t room = real.bytes / count;
    for (size_t i = 0; i < count; i++) {
        const size_t at = i * room + random_below(seed, 8);
        moves[i] = random_shape(seed, room - 8);
        moves[i].to = (char *)model.to + at;
        moves[i].from = (const char *)model.from + at;
        copy_on_cpu(&moves[i]);
        moves[i].to = (char *)real.to + at;
        moves[i].from = (const char *)real.from + at;
    }
    return count;
}

static void agree_with_model(rig_settings settings, uint32_t flags, size_t bytes)
{
    rig_open(settings);
    static gpubuf_move moves[MOST_MOVES];
    unsigned char *host_model = rig_noise(bytes, 1);
    unsigned char *device_model = rig_noise(bytes, 2);
    unsigned char *host = flags ? rig_noise(bytes, 0) : rig_alloc(GPUBUF_HOST, bytes);
    unsigned char *device = rig_alloc(0, bytes);
    memcpy(host, host_model, bytes);
    rig_put(device, device_model, bytes);
    for (uint64_t round = 0, seed = 7; round < 8; round++) {
        size_t count = random_moves(&seed, moves, one_row(device, host, bytes),
                                    one_row(device_model, host_model, bytes));
        RIG_OK(set_data, rig.queue, moves, count, flags);
        rig_require_equal(device, device_model, bytes);
        count = random_moves(&seed, moves, one_row(host, device, bytes),
                             one_row(host_model, device_model, bytes));
        RIG_OK(copy_to_host, rig.queue, moves, count, flags);
        if (!flags) {
            RIG_OK(stream_synchronize, rig.queue);
        }
        cr_assert_eq(memcmp(host, host_model, bytes), 0, "round %d", (int)round);
    }
    rig_close();
}

TEST(moves, page_locked_moves_agree_with_plain_arrays)
{
    agree_with_model((rig_settings){0}, 0, MIB);
    agree_with_model((rig_settings){.no_batches = true}, 0, MIB / 4);
}

TEST(moves, pageable_moves_agree_with_plain_arrays)
{
    agree_with_model((rig_settings){0}, GPUBUF_MOVE_PAGEABLE, 6 * MIB);
    agree_with_model((rig_settings){.staging_size = 64 * KIB}, GPUBUF_MOVE_PAGEABLE, MIB / 2);
    agree_with_model((rig_settings){.no_staging = true}, GPUBUF_MOVE_PAGEABLE, MIB / 2);
}

TEST(moves, shared_memory_takes_pageable_moves_too)
{
    agree_with_model((rig_settings){.zero_copy = true}, GPUBUF_MOVE_PAGEABLE, MIB / 2);
    agree_with_model((rig_settings){.plugin = "unified"}, GPUBUF_MOVE_PAGEABLE, MIB / 2);
}

static void use_driver_12_0(void)
{
    standin_settings settings = standin_or_skip()->settings();
    settings.driver_version = 12000;
    standin()->reset(&settings);
}

TEST(moves, a_12_0_driver_is_enough)
{
    use_driver_12_0();
    agree_with_model((rig_settings){0}, 0, MIB / 2);
    agree_with_model((rig_settings){.plugin = "unified"}, GPUBUF_MOVE_PAGEABLE, MIB / 2);
}

static void upload_small_ranges(gpubuf_queue queue)
{
    static gpubuf_move moves[MOST_MOVES];
    unsigned char *host = rig_alloc(GPUBUF_HOST, MOST_MOVES * KIB);
    unsigned char *device = rig_alloc(0, MOST_MOVES * KIB);
    for (size_t i = 0; i < MOST_MOVES; i++) {
        moves[i] = one_row(device + i * KIB, host + i * KIB, 100);
    }
    standin()->reset_counters();
    RIG_OK(set_data, queue, moves, MOST_MOVES, 0);
    cr_assert_eq(standin()->traffic().to_device, 100 * (size_t)MOST_MOVES);
    cr_assert_eq(standin()->host_waits(), 0);
    RIG_OK(stream_synchronize, queue);
}

TEST(moves, small_ranges_are_batched_but_not_on_the_legacy_stream)
{
    const standin_controls *driver = standin_or_skip();
    rig_open((rig_settings){0});
    upload_small_ranges(rig.queue);
    if (DRIVER_HAS_BATCH_TYPES) {
        cr_assert_eq(driver->calls("cuMemcpyAsync"), 0);
        cr_assert_leq(driver->calls("cuMemcpyBatchAsync"), 4);
    }
    upload_small_ranges((gpubuf_queue){NULL, 0});
    cr_assert_eq(driver->calls("cuMemcpyAsync"), MOST_MOVES);
    rig_close();
}

TEST(moves, batches_can_be_switched_off)
{
    const standin_controls *driver = standin_or_skip();
    rig_open((rig_settings){.no_batches = true});
    upload_small_ranges(rig.queue);
    cr_assert_eq(driver->calls("cuMemcpyAsync"), MOST_MOVES);
    rig_close();
}

TEST(moves, a_refused_2d_copy_or_memset_goes_row_by_row_and_is_counted)
{
    const standin_controls *driver = standin_or_skip();
    rig_open((rig_settings){0});
    driver->keep_failing("cuMemcpy2DAsync", 1, CUDA_ERROR_INVALID_VALUE);
    driver->keep_failing("cuMemsetD2D32Async", 1, CUDA_ERROR_INVALID_VALUE);
    unsigned char *device = rig_alloc(0, 24);
    rig_put(device, "........................", 24);
    const gpubuf_move move = {device, "aaaabbbbcccc", 4, 3, 8, 4};
    RIG_OK(set_data, rig.queue, &move, 1, GPUBUF_MOVE_PAGEABLE);
    rig_require_equal(device, "aaaa....bbbb....cccc....", 24);
    cr_assert_eq(rig_stat_at(0, "copies_2d_refused"), 1);
    ASSERT_HAS(rig_warnings(), "3 rows of 4 bytes");
    const size_t one_warning = strlen(rig_warnings());
    RIG_OK(fill, rig.queue, &move, 1, "wxyz", 4);
    rig_require_equal(device, "wxyz....wxyz....wxyz....", 24);
    cr_assert_eq(rig_stat_at(0, "copies_2d_refused"), 2);
    cr_assert_eq(strlen(rig_warnings()), one_warning);
    rig_close();
}

enum {
    SIDE = 20, /* of a grid of bytes */
    PLANE = SIDE * SIDE,
    GRID = SIDE * PLANE
};

/* Some columns of the grid's inside, as a move for each plane or for each row of a plane. */
static void upload_box(size_t columns, bool by_planes, uint32_t flags)
{
    static gpubuf_move moves[MOST_MOVES];
    unsigned char *model = rig_noise(GRID, 1);
    unsigned char *host = memcpy(rig_alloc(GPUBUF_HOST, GRID), rig_noise(GRID, 2), GRID);
    unsigned char *device = rig_alloc(0, GRID);
    rig_put(device, model, GRID);
    const size_t pitch = by_planes ? SIDE : PLANE;
    size_t count = 0;
    for (size_t step = 1; step < SIDE - 1; step++) {
        for (size_t column = 0; column < columns; column++) {
            const size_t at = step * (SIDE + PLANE - pitch) + pitch + column * (column + 3);
            copy_on_cpu(&(gpubuf_move){model + at, host + at, 2, SIDE - 2, pitch, pitch});
            moves[count++] = (gpubuf_move){device + at, host + at, 2, SIDE - 2, pitch, pitch};
        }
    }
    RIG_OK(set_data, rig.queue, moves, count, flags);
    rig_require_equal(device, model, GRID);
}

TEST(moves, boxes_agree_with_plain_arrays)
{
    rig_open((rig_settings){0});
    for (size_t columns = 1; columns <= 3; columns++) {
        for (int by_planes = 0; by_planes < 2; by_planes++) {
            upload_box(columns, by_planes, 0);
            upload_box(columns, by_planes, GPUBUF_MOVE_PAGEABLE);
        }
    }
    rig_close();
}

TEST(moves, a_box_is_one_copy_unless_the_driver_refuses_it)
{
    const standin_controls *driver = standin_or_skip();
    rig_open((rig_settings){0});
    upload_box(1, true, 0);
    upload_box(1, false, 0);
    upload_box(3, false, 0);
    cr_assert_eq(driver->calls("cuMemcpy3DAsync"), 1 + 1 + 3);
    cr_assert_eq(driver->calls("cuMemcpy2DAsync"), 0);
    driver->keep_failing("cuMemcpy3DAsync", 2, CUDA_ERROR_INVALID_VALUE);
    upload_box(2, true, 0);
    cr_assert_eq(driver->calls("cuMemcpy2DAsync"), SIDE - 2);
    rig_close();
}

TEST(moves, a_pitch_above_the_drivers_most_goes_row_by_row)
{
    rig_open((rig_settings){0});
    const size_t pitch = ((size_t)device_attribute(0, CU_DEVICE_ATTRIBUTE_MAX_PITCH) + 4) / 4 * 4;
    gpubuf_place_info info = {.size = sizeof(info)};
    RIG_OK(describe_place, 0, &info);
    skip_unless(info.free_bytes > 3 * pitch, "needs more device memory");
    unsigned char *device = rig_alloc(0, 2 * pitch + 8);
    const unsigned char *rows = rig_noise(24, 1);
    const gpubuf_move move = {device, rows, 8, 3, pitch, 8};
    RIG_OK(set_data, rig.queue, &move, 1, GPUBUF_MOVE_PAGEABLE);
    rig_require_equal(device + 2 * pitch, rows + 16, 8);
    RIG_OK(fill, rig.queue, &move, 1, "abcd", 4);
    rig_require_equal(device + 2 * pitch, "abcdabcd", 8);
    cr_assert_eq(rig_stat_at(0, "copies_2d_refused"), 1);
    rig_close();
}

TEST(moves, fills_of_any_pattern_and_alignment_agree_with_plain_arrays)
{
    rig_open((rig_settings){.staging_size = 64 * KIB});
    const size_t bytes = 256 * KIB;
    const size_t sizes[] = {1, 2, 3, 4, 6, 8, 12, 16, 33, 100, 5000};
    unsigned char *model = rig_noise(bytes, 1);
    unsigned char *device = rig_alloc(0, bytes);
    unsigned char *pattern = rig_noise(5000, 2);
    rig_put(device, model, bytes);
    for (uint64_t round = 0, seed = 3; round < 200; round++) {
        const size_t size = sizes[round % COUNT_OF(sizes)];
        const size_t period = random_between(&seed, 1, 2 * size);
        for (size_t i = 0; i < size; i++) {
            pattern[i] = i < period ? (unsigned char)random_next(&seed) : pattern[i - period];
        }
        const size_t at = random_below(&seed, 9);
        gpubuf_move move = one_row(device + at, NULL, size * random_between(&seed, 1, 7));
        move.rows = random_between(&seed, 1, 6);
        move.to_pitch = move.bytes + random_below(&seed, 5);
        for (size_t i = 0; i < move.rows * move.bytes; i++) {
            model[at + i / move.bytes * move.to_pitch + i % move.bytes] = pattern[i % size];
        }
        RIG_OK(fill, rig.queue, &move, 1, pattern, size);
        memset(pattern, 0, size);
        rig_require_equal(device, model, move.rows * move.to_pitch + 16);
    }
    rig_close();
}

TEST(moves, copies_and_fills_return_while_their_stream_is_stalled)
{
    rig_open((rig_settings){0});
    unsigned char *device = rig_alloc(0, MIB);
    unsigned char *locked = rig_alloc(GPUBUF_HOST, MIB);
    static gpubuf_move small_ranges[100];
    for (size_t i = 0; i < COUNT_OF(small_ranges); i++) {
        small_ranges[i] = one_row(locked + i * KIB, device + i * KIB, 96);
    }
    const gpubuf_move whole = one_row(device, NULL, MIB);
    stall_stream(rig.queue.stream);
    RIG_OK(fill, rig.queue, &whole, 1, &(double){1.5}, sizeof(double));
    RIG_OK(copy_to_host, rig.queue, small_ranges, COUNT_OF(small_ranges), 0);
    resume_stream(rig.queue.stream);
    RIG_OK(stream_synchronize, rig.queue);
    double last = 0;
    memcpy(&last, locked + 99 * KIB + 88, sizeof(last));
    cr_assert_eq(last, 1.5);
    cr_assert_eq(rig_stat("staging_reserved"), 0);
    rig_close();
}

TEST(moves, a_repeating_pattern_is_one_memset_and_any_other_doubles)
{
    const standin_controls *driver = standin_or_skip();
    rig_open((rig_settings){0});
    const gpubuf_move move = one_row(rig_alloc(0, MIB), NULL, MIB);
    RIG_OK(fill, rig.queue, &move, 1, &(double){0}, sizeof(double));
    cr_assert_eq(driver->pending(), 1);
    RIG_OK(fill, rig.queue, &move, 1, &(double){1.5}, sizeof(double));
    cr_assert_leq(driver->pending(), 1 + 2 + 17);
    rig_close();
}
