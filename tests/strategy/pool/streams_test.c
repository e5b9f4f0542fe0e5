/* When reuse makes a stream wait, and what becomes of work that cannot be waited for. */
#include "tests/strategy/pool/rig.h"
#include "tests/support/random.h"
#include "tests/support/support.h"

static const rig_settings layouts[] = {
    {0}, {.one_heap = true}, {.slabs = true}, {.slabs = true, .one_heap = true}};

static size_t waits(void)
{
    return rig.stream_waits + rig.host_waits;
}

TEST(streams, a_block_that_another_stream_uses_is_reused_only_once_that_is_done)
{
    for (unsigned users = ON(B); users <= (ON(A) | ON(B)); users++) {
        for (size_t layout = 0; layout < COUNT_OF(layouts); layout++) {
            rig_open(layouts[layout]);
            const gpubuf_block first = rig_alloc(A, 8 * MIB);
            rig_free(first, users);
            cr_assert_neq(rig_alloc(A, 8 * MIB).pointer, first.pointer);
            rig_finish(B);
            cr_assert_eq(rig_alloc(A, 8 * MIB).pointer, first.pointer);
            cr_assert_eq(waits(), 0);
            rig_close();
        }
    }
}

TEST(streams, a_little_pending_work_in_a_huge_free_block_makes_no_one_wait)
{
    rig_open((rig_settings){0});
    rig_free(rig_alloc(A, 8 * GIB), 0);
    rig_free(rig_alloc(A, 2 * MIB), ON(A));
    for (int i = 0; i < 10; i++) {
        rig_alloc(B, 100 * MIB);
    }
    rig_alloc(A, 8 * GIB);
    cr_assert_eq(waits(), 0);
    cr_assert_leq(rig.peak, 9 * GIB + 128 * MIB);
    rig_close();
}

TEST(streams, stalled_streams_never_hold_up_a_busy_one)
{
    for (size_t layout = 0; layout < COUNT_OF(layouts); layout++) {
        rig_open(layouts[layout]);
        for (int stalled = C; stalled < RIG_STREAMS; stalled++) {
            rig_free(rig_alloc(stalled, 4 * MIB), ON(stalled));
            for (int i = 0; i < 20; i++) {
                rig_free(rig_alloc(A, 4096), ON(A) | ON(stalled));
            }
        }
        gpubuf_block live[20] = {0};
        uint64_t random = 1;
        for (int step = 0; step < 4000; step++) {
            gpubuf_block *slot = &live[random_below(&random, COUNT_OF(live))];
            if (slot->pointer) {
                rig_free(*slot, (unsigned)random_below(&random, ON(C)));
                rig_finish(B);
            }
            *slot = rig_alloc(A, 1 + random_below(&random, 64 * MIB >> random_below(&random, 12)));
        }
        cr_assert_eq(waits(), 0);
        cr_assert_leq(rig.peak, GIB);
        rig_close();
    }
}

TEST(streams, only_what_a_stream_has_freed_counts_as_pending)
{
    for (uint64_t seed = 1; seed <= 900; seed += 7) {
        uint64_t random = seed;
        rig_open((rig_settings){.one_heap = true, .slabs = seed % 2});
        for (size_t step = 0, freed_by_b = 0; step < 400; step++) {
            const size_t bytes = (size_t)256 << random_below(&random, 15);
            if (freed_by_b + bytes < 250 * MIB) {
                freed_by_b += bytes;
                rig_free(rig_alloc(B, bytes), ON(B));
            }
            const gpubuf_block own = rig_alloc(A, (size_t)256 << random_below(&random, 18));
            if (!random_one_in(&random, 4)) {
                rig_free(own, ON(A));
            }
            rig_finish(A);
        }
        cr_assert_eq(waits(), 0, "seed %d", (int)seed);
        cr_assert_leq(rig_unused_bytes(), 512 * MIB, "seed %d", (int)seed);
        rig_close();
    }
}

TEST(streams, pending_memory_is_bounded_however_it_is_freed)
{
    for (unsigned users = ON(B); users <= (ON(A) | ON(B)); users++) {
        for (size_t layout = 0; layout < COUNT_OF(layouts); layout++) {
            rig_open(layouts[layout]);
            for (int i = 0; i < 1000; i++) {
                rig_free(rig_alloc(A, 8 * MIB), users);
                cr_assert(i >= 32 || waits() == 0, "a wait with %d blocks pending", i);
            }
            cr_assert_leq(rig.peak, 416 * MIB);
            cr_assert_eq(rig.host_waits, 0);
            rig_close();
        }
    }
}

TEST(streams, the_wait_is_for_the_stream_that_holds_the_most)
{
    rig_open((rig_settings){0});
    const gpubuf_block stalled = rig_alloc(A, 8 * MIB);
    rig_free(stalled, ON(A) | ON(C));
    for (int i = 0; i < 200; i++) {
        const gpubuf_block next = rig_alloc(A, 8 * MIB);
        cr_assert_neq(next.pointer, stalled.pointer);
        rig_free(next, ON(A) | ON(B));
    }
    cr_assert_gt(rig.stream_waits, 0);
    rig_close();
}

TEST(streams, a_wait_is_better_than_filling_the_device)
{
    for (size_t layout = 0; layout < COUNT_OF(layouts); layout++) {
        rig_open(layouts[layout]);
        const gpubuf_block first = rig_alloc(A, 100 * MIB);
        rig_free(first, ON(A) | ON(B));
        rig_take_memory(15 * GIB);
        cr_assert_eq(rig_alloc(A, 100 * MIB).pointer, first.pointer);
        cr_assert_eq(rig.peak, 100 * MIB);
        rig_close();
    }
}

/* An upload into the block would otherwise wait for every kernel that A has been given since. */
TEST(streams, a_fence_is_never_exchanged_for_a_later_one)
{
    rig_open((rig_settings){.limit = 40 * MIB});
    const gpubuf_fence fences[] = {rig_work(A), rig_work(B)};
    rig_free_behind(rig_alloc(A, 40 * MIB), fences, COUNT_OF(fences));
    for (int i = 0; i < 3; i++) {
        rig_work(A);
        const block *used = rig_alloc(A, 10 * MIB).cookie;
        const fence_list left = block_fences(used->above);
        cr_assert_eq(left.count, 2);
        cr_assert(left.items[0].ticket == 1 && left.items[1].ticket == 1);
    }
    rig_close();
}

TEST(streams, a_block_returns_to_the_fast_path_once_the_other_stream_is_done)
{
    rig_open((rig_settings){.limit = 40 * MIB});
    rig_free(rig_alloc(A, 40 * MIB), ON(A) | ON(B));
    const block *used = rig_alloc(A, MIB).cookie;
    rig_finish(B);
    for (int i = 0; i < 20; i++) {
        used = rig_alloc(A, MIB).cookie;
    }
    cr_assert_eq(block_fences(used->above).count, 1);
    rig_close();
}

TEST(streams, ever_larger_slabs_are_not_freed_while_there_is_room)
{
    for (int user = RIG_CPU; user <= A; user++) {
        rig_open((rig_settings){.slabs = true});
        for (size_t bytes = MIB; bytes <= 500 * MIB; bytes += MIB) {
            rig_free(rig_alloc(user, bytes), 0);
        }
        cr_assert_eq(rig.releases, 0);
        cr_assert_leq(rig.peak, 4 * (500 * MIB));
        rig_close();
    }
}

TEST(streams, a_trail_of_slabs_does_not_fill_the_device)
{
    rig_open((rig_settings){.slabs = true});
    for (size_t bytes = GIB; bytes <= 2 * GIB; bytes += 16 * MIB) {
        rig_free(rig_alloc(A, bytes), 0);
    }
    cr_assert_leq(rig.peak, 15 * GIB);
    rig_close();
}

TEST(streams, slabs_are_freed_early_where_that_waits_for_nothing)
{
    rig_open((rig_settings){.slabs = true, .no_gpu = true});
    for (size_t bytes = MIB; bytes <= 500 * MIB; bytes += MIB) {
        rig_free(rig_alloc(RIG_CPU, bytes), 0);
    }
    cr_assert_leq(rig.peak, 1024 * MIB);
    rig_close();
}

/* Fills the limit with four blocks, and frees the middle two: behind `troubled`, and behind C. */
static void free_two_of_four(rig_settings layout, unsigned troubled, gpubuf_block blocks[4])
{
    layout.limit = 256 * MIB;
    rig_open(layout);
    for (size_t i = 0; i < 4; i++) {
        blocks[i] = rig_alloc(A, 64 * MIB);
    }
    rig_free(blocks[1], troubled);
    rig_free(blocks[2], ON(C));
}

TEST(streams, memory_behind_a_capture_stays_out_of_use_until_it_ends)
{
    for (unsigned users = ON(B); users <= (ON(A) | ON(B)); users++) {
        for (size_t layout = 0; layout < COUNT_OF(layouts); layout++) {
            gpubuf_block blocks[4];
            gpubuf_block refused;
            free_two_of_four(layouts[layout], users, blocks);
            rig_set_trouble(B, RIG_CAPTURING);
            cr_assert_eq(rig_try_alloc(A, 128 * MIB, &refused), GPUBUF_ERROR_OUT_OF_MEMORY);
            cr_assert_eq(rig_alloc(A, 64 * MIB).pointer, blocks[2].pointer);
            cr_assert_eq(rig_try_alloc(RIG_CPU, MIB, &refused), GPUBUF_ERROR_OUT_OF_MEMORY);
            cr_assert_eq(rig_try_alloc_with(A, 64 * MIB, GPUBUF_REQUEST_LAST_TRY, &refused),
                         GPUBUF_ERROR_CAPTURING);
            cr_assert_eq(rig_try_alloc_with(A, 65 * MIB, GPUBUF_REQUEST_LAST_TRY, &refused),
                         GPUBUF_ERROR_OUT_OF_MEMORY);
            rig_trim();
            cr_assert_eq(rig.taken, 256 * MIB);
            rig_set_trouble(B, RIG_HEALTHY);
            cr_assert_eq(rig_alloc(A, 64 * MIB).pointer, blocks[1].pointer);
            rig_close();
        }
    }
}

TEST(streams, a_heap_grows_past_any_amount_that_is_behind_a_capture)
{
    rig_open((rig_settings){0});
    rig_set_trouble(B, RIG_CAPTURING);
    for (int i = 0; i < 100; i++) {
        rig_free(rig_alloc(A, 8 * MIB), ON(A) | ON(B));
    }
    rig_set_trouble(B, RIG_HEALTHY);
    rig_trim();
    cr_assert_eq(rig.taken, 0);
    rig_close();
}

TEST(streams, a_trim_gives_back_the_neighbours_of_what_it_cannot_wait_for)
{
    for (rig_trouble trouble = RIG_CAPTURING; trouble <= RIG_HOST_WAITS_FAIL; trouble++) {
        for (size_t layout = 0; layout < COUNT_OF(layouts); layout++) {
            gpubuf_block blocks[4];
            free_two_of_four(layouts[layout], ON(A) | ON(B), blocks);
            rig_set_trouble(B, trouble);
            if (trouble == RIG_HOST_WAITS_FAIL) {
                rig_finish(C); /* or the two are merged before the failure is known */
            }
            rig_trim();
            cr_assert_eq(rig.taken, 192 * MIB);
            cr_assert_leq(rig.failed_waits, 1);
            rig_set_trouble(B, RIG_HEALTHY);
            rig_trim();
            cr_assert_eq(rig.taken, 128 * MIB);
            rig_close();
        }
    }
}

TEST(streams, after_a_failed_wait_other_memory_makes_the_room)
{
    size_t failed_waits = 0;
    for (int variant = 0; variant < 4; variant++) {
        gpubuf_block blocks[8];
        rig_open((rig_settings){.slabs = variant % 2, .limit = 256 * MIB});
        for (size_t i = 0; i < COUNT_OF(blocks); i++) {
            blocks[i] = rig_alloc(A, 32 * MIB);
        }
        rig_free(blocks[0], ON(C));
        rig_free(blocks[2], ON(C));
        rig_free(blocks[4], ON(B));
        rig_free(blocks[6], ON(B));
        rig_set_trouble(variant / 2 ? B : C, RIG_HOST_WAITS_FAIL);
        rig_alloc(A, 64 * MIB);
        cr_assert_leq(rig.failed_waits, 1);
        failed_waits += rig.failed_waits;
        rig_close();
    }
    cr_assert_gt(failed_waits, 0);
}

TEST(streams, a_block_does_not_keep_the_fence_of_an_earlier_use)
{
    rig_open((rig_settings){.one_heap = true, .limit = 8 * MIB});
    const gpubuf_block other = rig_alloc(A, 4 * MIB);
    rig_free(rig_alloc(A, 4 * MIB), ON(A));
    const gpubuf_block reused = rig_alloc(A, 4 * MIB);
    rig_free(other, ON(A));
    rig_alloc(B, 4 * MIB); /* so B follows A, and may use `reused` */
    cr_assert_eq(waits(), 1);

    rig_free(reused, ON(B) | ON(C));
    cr_assert_eq(rig_alloc(C, 4 * MIB).pointer, reused.pointer);
    cr_assert_eq(waits(), 2); /* for B alone */
    rig_close();
}
