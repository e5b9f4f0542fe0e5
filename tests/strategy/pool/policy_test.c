/* The pool's policies, one at a time, and then at random. The rig checks the ordering throughout.
 */
#include "tests/strategy/pool/rig.h"
#include "tests/support/random.h"
#include "tests/support/support.h"

TEST(pool, larger_sizes_never_have_lower_bins)
{
    size_t previous = 0;
    for (size_t size = GPUBUF_ALIGNMENT; size < 2 * MAX_BLOCK_BYTES;
         size += round_up(size / 200, GPUBUF_ALIGNMENT)) {
        cr_assert(bin_of(size) >= previous && bin_of(size + size / 32) > bin_of(size), "%zu", size);
        previous = bin_of(size);
    }
    cr_assert_lt(previous, (size_t)BIN_ROWS * BIN_COLUMNS);
}

TEST(pool, the_best_fit_is_taken_and_neighbours_merge)
{
    static const size_t sizes[] = {8, 2, 3, 2, 5, 2};
    gpubuf_block blocks[COUNT_OF(sizes)];
    rig_open((rig_settings){0});
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        blocks[i] = rig_alloc(A, sizes[i] * MIB);
    }
    for (size_t i = 0; i < COUNT_OF(sizes); i += 2) {
        rig_free(blocks[i], ON(A));
    }
    cr_assert_eq(rig_alloc(A, 4 * MIB).pointer, blocks[4].pointer);
    rig_free(blocks[1], ON(A));
    cr_assert_eq(rig_alloc(A, 13 * MIB).pointer, blocks[0].pointer);
    rig_close();
}

TEST(pool, growth_extends_the_free_top)
{
    rig_open((rig_settings){0});
    const gpubuf_block first = rig_alloc(A, 10 * MIB);
    rig_free(first, ON(A));
    cr_assert_eq(rig_alloc(A, 30 * MIB).pointer, first.pointer);
    cr_assert_eq(rig.peak, 30 * MIB);
    cr_assert_eq(rig.host_waits + rig.polls, 0);
    rig_close();
}

TEST(pool, zero_succeeds_and_absurd_sizes_fail)
{
    gpubuf_block refused;
    rig_open((rig_settings){0});
    cr_assert_neq(rig_alloc(A, 0).pointer, rig_alloc(A, 0).pointer);
    for (size_t bytes = SIZE_MAX; bytes > 32 * GIB; bytes /= 3) {
        cr_assert_eq(rig_try_alloc(A, bytes, &refused), GPUBUF_ERROR_OUT_OF_MEMORY);
    }
    cr_assert_eq(rig.peak, 2 * MIB);
    rig_close();
}

TEST(pool, merging_keeps_the_fences_of_every_stream)
{
    rig_open((rig_settings){.limit = 24 * MIB});
    const gpubuf_block blocks[] = {rig_alloc(A, 8 * MIB), rig_alloc(A, 8 * MIB),
                                   rig_alloc(A, 8 * MIB)};
    rig_free(blocks[1], ON(A));
    rig_free(blocks[0], ON(B));
    rig_free(blocks[2], ON(B));
    cr_assert_eq(rig_alloc(C, 24 * MIB).pointer, blocks[0].pointer);
    cr_assert_eq(rig.stream_waits, 2);
    cr_assert_eq(rig.host_waits, 0);
    rig_close();
}

TEST(pool, merging_keeps_the_later_fence_whichever_is_freed_last)
{
    /* With fresh memory above the second block, the merge takes the general path. */
    for (size_t second_bytes = 7 * MIB; second_bytes <= 8 * MIB; second_bytes += MIB) {
        rig_open((rig_settings){.limit = 16 * MIB});
        const gpubuf_block first = rig_alloc(A, 8 * MIB);
        const gpubuf_block second = rig_alloc(A, second_bytes);
        const gpubuf_fence early = rig_work(A);
        rig_free(first, ON(A));
        rig_free_behind(second, &early, 1);
        cr_assert_eq(rig_alloc(C, 10 * MIB).pointer, first.pointer);
        rig_close();
    }
}

TEST(pool, streams_do_not_wait_for_each_other_while_there_is_room)
{
    rig_open((rig_settings){0});
    for (int round = 0; round < 100; round++) {
        const int stream = round % 3;
        rig_free(rig_alloc(stream, 20 * MIB), ON(stream));
        rig_free(rig_alloc(stream, 1000), ON(stream));
    }
    cr_assert_eq(rig.stream_waits + rig.polls, 0);
    rig_close();
}

TEST(pool, every_stream_has_a_whole_cache_of_large_blocks)
{
    rig_open((rig_settings){0});
    for (int round = 0; round < 400; round++) {
        const int stream = round % 4;
        rig_free(rig_alloc(stream, 60 * MIB), ON(stream));
    }
    cr_assert_eq(rig.stream_waits, 0);
    rig_close();
}

TEST(pool, heaps_that_streams_have_left_still_count_against_the_others)
{
    rig_open((rig_settings){0});
    rig_free(rig_alloc(A, 8 * GIB), ON(A));
    for (int stream = B; stream < RIG_STREAMS; stream++) {
        rig_finish(stream - 1);
        rig_free(rig_alloc(stream, GIB / 2), ON(stream));
        for (int round = 0; round < 100; round++) {
            rig_free(rig_alloc(stream, GIB), ON(stream));
        }
    }
    cr_assert_eq(rig.peak, 8 * GIB + GIB / 2);
    rig_close();
}

TEST(pool, streams_share_what_is_too_large_to_keep_apart)
{
    rig_open((rig_settings){0});
    for (int round = 0; round < 300; round++) {
        rig_free(rig_alloc(round % RIG_STREAMS, GIB), ON(round % RIG_STREAMS));
    }
    cr_assert_leq(rig.peak, 4 * GIB);
    cr_assert_eq(rig.host_waits, 0);
    rig_close();
}

TEST(pool, a_free_forgets_the_fence_that_the_block_was_taken_behind)
{
    rig_open((rig_settings){.limit = 8 * MIB});
    rig_free(rig_alloc(A, 8 * MIB), ON(B));
    rig_free(rig_alloc(A, 8 * MIB), ON(A) | ON(C));
    rig_alloc(C, 8 * MIB);
    cr_assert_eq(rig.stream_waits, 2); /* A for B, then C for A alone */
    rig_close();
}

TEST(pool, a_lane_gives_up_its_memory_under_pressure)
{
    rig_open((rig_settings){.limit = 1024 * MIB});
    for (int stream = A; stream <= C; stream++) {
        rig_free(rig_alloc(stream, 6 * MIB), ON(stream));
        rig_free(rig_alloc(stream, 100), ON(stream));
    }
    rig_alloc(A, 1024 * MIB);
    rig_close();
}

/* Fills the limit with 16 blocks, and frees every other one behind stream A. */
static void fragment(bool slabs, gpubuf_block blocks[16])
{
    rig_open((rig_settings){.slabs = slabs, .limit = 256 * MIB});
    for (size_t i = 0; i < 16; i++) {
        blocks[i] = rig_alloc(A, 16 * MIB);
    }
    for (size_t i = 0; i < 16; i += 2) {
        rig_free(blocks[i], ON(A));
    }
}

TEST(pool, scattered_free_memory_is_traded_for_one_block_and_no_more)
{
    for (int slabs = 0; slabs < 2; slabs++) {
        gpubuf_block blocks[16];
        fragment(slabs, blocks);
        rig_alloc(A, 48 * MIB);
        cr_assert_eq(rig.releases, 3);
        cr_assert_eq(rig.host_waits, 1);
        rig_alloc(A, 80 * MIB);
        rig_close();
    }
}

TEST(pool, a_live_block_keeps_only_the_granules_that_it_touches)
{
    gpubuf_block blocks[640];
    rig_open((rig_settings){0});
    rig_free(rig_alloc(A, 8 * GIB), ON(A)); /* half of them are cut from one large mapping */
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        blocks[i] = rig_alloc(A, 24 * MIB);
    }
    for (size_t i = 0; i < COUNT_OF(blocks); i += 2) {
        rig_free(blocks[i], ON(A));
    }
    const size_t live = COUNT_OF(blocks) / 2 * 24 * MIB;
    rig_free(rig_alloc(A, 16 * GIB - live), ON(A));
    rig_trim();
    cr_assert_eq(rig.taken, live);
    rig_close();
}

TEST(pool, under_a_limit_middling_blocks_fill_the_ends_of_granules)
{
    rig_open((rig_settings){.limit = 256 * MIB});
    const char *const large = rig_alloc(A, 3 * MIB).pointer;
    cr_assert_eq(rig_alloc(A, MIB / 2).pointer, large + 3 * MIB);
    rig_close();
}

TEST(pool, memory_between_two_holes_is_traded_before_smaller_blocks)
{
    static const size_t sizes[] = {8, 16, 8, 2, 4, 2, 4, 2};
    gpubuf_block blocks[COUNT_OF(sizes)];
    rig_open((rig_settings){.limit = 256 * MIB});
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        blocks[i] = rig_alloc(A, sizes[i] * MIB);
    }
    rig_free(blocks[0], ON(A));
    rig_free(blocks[2], ON(A));
    rig_trim();
    rig_alloc(A, rig_room());
    rig_free_behind(blocks[1], NULL, 0);
    rig_free_behind(blocks[4], NULL, 0);
    rig_free_behind(blocks[6], NULL, 0);
    rig_alloc(RIG_CPU, 18 * MIB); /* in another heap, so that much must be unmapped in this one */

    const void *const kept = rig_alloc(A, 4 * MIB).pointer;
    cr_assert(kept == blocks[4].pointer || kept == blocks[6].pointer);
    rig_close();
}

TEST(pool, idle_memory_is_traded_before_busy_memory)
{
    gpubuf_block blocks[16];
    fragment(false, blocks);
    rig_finish(A);
    rig_free(blocks[15], ON(B));
    rig_alloc(A, 100 * MIB);
    cr_assert_eq(rig.host_waits, 0);
    rig_close();
}

TEST(pool, a_hopeless_request_costs_nothing_and_a_freed_block_is_reused_behind_its_work)
{
    for (int slabs = 0; slabs < 2; slabs++) {
        gpubuf_block blocks[16];
        gpubuf_block refused;
        fragment(slabs, blocks);
        const size_t grows = rig.grows;
        cr_assert_eq(rig_try_alloc(B, 129 * MIB, &refused), GPUBUF_ERROR_OUT_OF_MEMORY);
        for (int i = 0; i < 8; i++) {
            rig_alloc(B, 16 * MIB);
        }
        cr_assert_eq(rig_try_alloc(B, 16 * MIB, &refused), GPUBUF_ERROR_OUT_OF_MEMORY);
        rig_free(blocks[1], ON(C));
        cr_assert_eq(rig_alloc(B, 16 * MIB).pointer, blocks[1].pointer);
        cr_assert_eq(rig.host_waits + rig.releases + rig.grows - grows, 0);
        rig_close();
    }
}

TEST(pool, memory_that_another_program_took_is_made_up_for)
{
    rig_open((rig_settings){.device_bytes = 1024 * MIB});
    const gpubuf_block first = rig_alloc(A, 200 * MIB);
    rig_alloc(A, 100 * MIB);
    rig_free(first, ON(A));
    rig_take_memory(600 * MIB);
    gpubuf_block refused;
    cr_assert_eq(rig_try_alloc(A, 400 * MIB, &refused), GPUBUF_ERROR_OUT_OF_MEMORY);
    cr_assert_eq(rig.releases + rig.host_waits, 0);
    rig_alloc(A, 300 * MIB);
    rig_close();
}

TEST(pool, cached_memory_is_remapped_rather_than_take_the_headroom)
{
    for (int slabs = 0; slabs < 2; slabs++) {
        gpubuf_block refused;
        rig_open((rig_settings){.slabs = slabs, .device_bytes = GIB, .headroom = 256 * MIB});
        const gpubuf_block first = rig_alloc(A, 300 * MIB);
        rig_alloc(A, 300 * MIB);
        rig_free(first, ON(A));
        cr_assert_eq(rig_try_alloc(A, 500 * MIB, &refused), GPUBUF_ERROR_OUT_OF_MEMORY);
        cr_assert_eq(rig.releases + rig.host_waits, 0);
        rig_alloc(A, 400 * MIB);
        cr_assert_leq(rig.peak, 768 * MIB);
        rig_close();
    }
}

TEST(pool, a_full_device_is_not_asked_again_and_again)
{
    gpubuf_block refused;
    rig_open((rig_settings){.device_bytes = 1024 * MIB});
    cr_assert_eq(rig_try_alloc(A, 1026 * MIB, &refused), GPUBUF_ERROR_OUT_OF_MEMORY);
    cr_assert_eq(rig.refusals, 0);
    rig_take_memory(600 * MIB);
    for (int i = 0; i < 10; i++) {
        cr_assert_eq(rig_try_alloc(A, 500 * MIB, &refused), GPUBUF_ERROR_OUT_OF_MEMORY);
    }
    cr_assert_eq(rig.refusals, 1);
    rig_take_memory(0);
    rig_alloc(A, 1024 * MIB);
    rig_close();
}

TEST(pool, the_system_is_asked_even_when_it_calls_nothing_free)
{
    rig_open((rig_settings){.no_gpu = true, .limit = 301 * MIB});
    rig_alloc(A, 301 * MIB);
    rig_close();
}

TEST(pool, a_limit_that_is_no_multiple_of_the_granule_can_be_filled)
{
    static const size_t limits[] = {1000 * (size_t)GPUBUF_ALIGNMENT, 3 * MIB, 33 * MIB, 301 * MIB};
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        rig_open((rig_settings){.limit = limits[i]});
        rig_free(rig_alloc(A, 1), ON(A));
        rig_free(rig_alloc(B, limits[i]), ON(B));
        rig_alloc(C, 1);
        rig_close();
    }
}

TEST(pool, the_last_of_a_limit_is_one_slab_that_can_be_given_back)
{
    gpubuf_block blocks[256];
    rig_open((rig_settings){.limit = 301 * MIB});
    rig_alloc(A, 300 * MIB);
    const size_t grows = rig.grows;
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        blocks[i] = rig_alloc(A, MIB / COUNT_OF(blocks));
    }
    cr_assert_eq(rig.grows, grows + 1);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        rig_free(blocks[i], ON(A));
    }
    rig_trim();
    cr_assert_eq(rig.taken, 300 * MIB);
    rig_close();
}

TEST(pool, running_out_of_addresses_is_not_fatal)
{
    rig_open((rig_settings){.address_bytes = 100 * MIB});
    for (int i = 0; i < 20; i++) {
        rig_alloc(A, 30 * MIB);
    }
    cr_assert_gt(rig.reserves, 0);
    cr_assert_leq(rig.peak, 640 * MIB);
    rig_close();
}

TEST(pool, the_cpu_gets_idle_memory_until_much_is_pending)
{
    rig_open((rig_settings){.slabs = true});
    for (int i = 0; i < 500; i++) {
        rig_free(rig_alloc(RIG_CPU, 4096), ON(A));
    }
    cr_assert_eq(rig.peak, 2 * MIB);
    for (int i = 0; i < 8; i++) {
        rig_free(rig_alloc(RIG_CPU, 8 * MIB), ON(A));
    }
    cr_assert_eq(rig.host_waits, 0);
    for (int i = 0; i < 100; i++) {
        rig_free(rig_alloc(RIG_CPU, 8 * MIB), ON(A));
    }
    cr_assert_leq(rig.peak, 352 * MIB);
    const rig_counts before = rig;
    for (int i = 0; i < 100; i++) {
        rig_finish(A);
        rig_free(rig_alloc(RIG_CPU, 8 * MIB), ON(A));
    }
    cr_assert(rig.host_waits == before.host_waits && rig.grows == before.grows);
    rig_close();
}

TEST(pool, a_slab_is_barely_larger_than_its_block)
{
    rig_open((rig_settings){.slabs = true});
    rig_alloc(RIG_CPU, 129 * MIB + MIB / 2);
    cr_assert_eq(rig.peak, 130 * MIB);
    rig_close();
}

TEST(pool, a_lasting_block_does_not_keep_a_huge_slab)
{
    rig_open((rig_settings){.slabs = true, .limit = 6 * GIB});
    rig_free(rig_alloc(A, 5 * GIB), ON(A));
    rig_alloc(A, 2 * MIB);
    rig_alloc(A, 50 * MIB);
    rig_free(rig_alloc(A, 5 * GIB), ON(A));
    rig_alloc(A, 5 * GIB + GIB / 2);
    rig_close();
}

TEST(pool, pending_memory_stays_bounded_beside_a_huge_idle_slab)
{
    rig_open((rig_settings){.slabs = true});
    rig_free(rig_alloc(RIG_CPU, 2 * GIB), 0);
    for (int i = 0; i < 200; i++) {
        rig_free(rig_alloc(RIG_CPU, 8 * MIB), ON(A));
    }
    cr_assert_leq(rig.peak, 2 * GIB + 384 * MIB);
    rig_close();
}

TEST(pool, ever_larger_requests_leave_it_bounded)
{
    for (int slabs = 0; slabs < 2; slabs++) {
        rig_open((rig_settings){.slabs = slabs});
        for (size_t step = 1; step <= 1000; step++) {
            rig_free(rig_alloc(A, step * MIB / 2), ON(A));
            rig_finish(A);
        }
        cr_assert_leq(rig.peak, slabs ? 2000 * MIB : 512 * MIB);
        rig_close();
    }
}

static size_t random_size(uint64_t *random, size_t most)
{
    return random_below(random, 1 + (most >> random_below(random, 16)));
}

TEST(pool, a_program_that_repeats_itself_stops_growing)
{
    rig_open((rig_settings){0});
    size_t grows = 0;
    for (int pass = 0; pass < 3; pass++) {
        gpubuf_block live[200] = {0};
        uint64_t random = 1;
        for (size_t step = 0; step < 5000 + COUNT_OF(live); step++) {
            gpubuf_block *slot =
                &live[step < 5000 ? random_below(&random, COUNT_OF(live)) : step - 5000];
            if (slot->pointer) {
                rig_free(*slot, 0);
            }
            *slot = step < 5000 ? rig_alloc(A, random_size(&random, 200 * MIB)) : (gpubuf_block){0};
        }
        grows = pass ? grows : rig.grows;
    }
    cr_assert_eq(rig.grows, grows);
    rig_close();
}

static void require_apart(const gpubuf_block *live, size_t count, const gpubuf_block *added)
{
    const uintptr_t begin = (uintptr_t)added->pointer;
    for (const gpubuf_block *other = live; other < live + count; other++) {
        REQUIRE(other == added || !other->pointer ||
                    (uintptr_t)other->pointer >= begin + max_size(added->bytes, 1) ||
                    begin >= (uintptr_t)other->pointer + other->bytes,
                "two live blocks overlap");
    }
}

static void random_step(uint64_t *random, gpubuf_block *live, size_t count, size_t most)
{
    gpubuf_block *slot = &live[random_below(random, count)];
    /* Each slot has its stream, since a block is freed behind the one that allocated it. */
    const int stream = (int)((slot - live) % RIG_STREAMS);
    if (random_one_in(random, 300)) {
        rig_trim();
    } else if (random_one_in(random, 20)) {
        rig_finish(stream);
    } else if (random_one_in(random, 50)) {
        rig_set_trouble(stream, random_one_in(random, 4) ? RIG_CAPTURING : RIG_HEALTHY);
    } else if (slot->pointer) {
        rig_free(*slot, ON(stream) | (random_one_in(random, 4)
                                          ? (unsigned)random_below(random, ON(RIG_STREAMS))
                                          : 0));
        *slot = (gpubuf_block){0};
    } else if (rig_try_alloc(random_one_in(random, 4) ? RIG_CPU : stream, random_size(random, most),
                             slot) == GPUBUF_OK) {
        require_apart(live, count, slot);
    }
}

TEST(pool, random_programs_keep_every_invariant)
{
    for (uint64_t seed = 1; seed <= 120; seed++) {
        uint64_t random = seed;
        const size_t room = random_between(&random, 1, 5) * MIB << random_below(&random, 11);
        const bool is_limit = !random_one_in(&random, 3);
        rig_open((rig_settings){
            .slabs = random_one_in(&random, 4),
            .one_heap = random_one_in(&random, 3),
            .chunk = random_one_in(&random, 3) ? 8 * MIB : 0,
            .limit = is_limit ? room : 0,
            .device_bytes = is_limit ? 0 : room,
            .address_bytes = random_one_in(&random, 4) ? room : 0,
        });
        gpubuf_block live[100] = {0};
        for (int step = 0; step < 2000; step++) {
            random_step(&random, live, COUNT_OF(live), room / 3);
            if (step % 100 == 0) {
                rig_walk();
            }
        }
        for (size_t i = 0; i < COUNT_OF(live); i++) {
            if (live[i].pointer) {
                rig_free(live[i], ON(i % RIG_STREAMS));
            }
        }
        for (int stream = 0; stream < RIG_STREAMS; stream++) {
            rig_set_trouble(stream, RIG_HEALTHY);
        }
        rig_free(rig_alloc(B, room), ON(B));
        rig_trim();
        cr_assert_eq(rig.taken, 0, "seed %d", (int)seed);
        rig_close();
    }
}
