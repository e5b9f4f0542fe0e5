/* What other threads may do while one is in the driver. The rig runs their calls at that moment. */
#include "tests/strategy/pool/rig.h"
#include "tests/support/support.h"

static size_t interruptions;

static void allocate_and_free(void)
{
    rig_free(rig_alloc(A, 6 * MIB), ON(A));
    interruptions++;
}

TEST(threads, a_heap_serves_others_while_it_grows_and_shrinks)
{
    for (int slabs = 0; slabs < 2; slabs++) {
        for (rig_call call = RIG_GROWTH; call <= RIG_HOST_WAIT; call++) {
            interruptions = 0;
            rig_open((rig_settings){.slabs = slabs});
            rig_during(call, allocate_and_free);
            rig_free(rig_alloc(A, 100 * MIB), ON(A));
            rig_alloc(A, 200 * MIB);
            rig_free(rig_alloc(A, 300 * MIB), ON(A));
            rig_trim();
            cr_assert_gt(interruptions, 0);
            rig_close();
        }
    }
}

/* Fills the limit with blocks of 16 MiB, and frees every other one behind A. */
static void fragment(bool slabs)
{
    gpubuf_block blocks[16];
    rig_open((rig_settings){.slabs = slabs, .limit = 256 * MIB});
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        blocks[i] = rig_alloc(A, 16 * MIB);
    }
    for (size_t i = 0; i < COUNT_OF(blocks); i += 2) {
        rig_free(blocks[i], ON(A));
    }
}

/* New work on every free block, but only while there is one, so that it need not sleep. */
static void use_all_free_blocks(void)
{
    gpubuf_block blocks[8];
    const size_t count = rig_unused_bytes() / (16 * MIB);
    for (size_t i = 0; i < count; i++) {
        blocks[i] = rig_alloc(A, 16 * MIB);
    }
    for (size_t i = 0; i < count; i++) {
        rig_free(blocks[i], ON(A));
    }
    interruptions += count == COUNT_OF(blocks);
}

TEST(threads, awaited_memory_serves_others_at_first_but_the_waiter_gets_its_turn)
{
    for (int slabs = 0; slabs < 2; slabs++) {
        interruptions = 0;
        fragment(slabs);
        rig_during(RIG_HOST_WAIT, use_all_free_blocks);
        rig_alloc(B, 128 * MIB);
        cr_assert_gt(interruptions, 0);
        cr_assert_leq(interruptions, 4);
        rig_close();
    }
}

static void require_no_room(void)
{
    gpubuf_block refused;
    REQUIRE(rig_try_alloc(C, 130 * MIB, &refused) == GPUBUF_ERROR_OUT_OF_MEMORY, "it fitted");
    REQUIRE(rig_room() == 0, "room that was made for one request is open to others");
}

TEST(threads, the_room_that_a_request_makes_is_its_own)
{
    fragment(true);
    rig_finish(A);
    rig_during(RIG_GROWTH, require_no_room);
    rig_alloc(B, 64 * MIB);
    rig_close();
}

static gpubuf_status alloc_without_blocking(size_t bytes)
{
    gpubuf_block result;
    return rig_try_alloc_with(B, bytes, GPUBUF_REQUEST_NO_WAIT, &result);
}

TEST(threads, a_request_that_must_not_block_gets_only_what_needs_no_host_wait)
{
    for (int slabs = 0; slabs < 2; slabs++) {
        fragment(slabs);
        cr_assert_eq(alloc_without_blocking(16 * MIB), GPUBUF_OK);
        cr_assert_eq(alloc_without_blocking(32 * MIB), GPUBUF_ERROR_OUT_OF_MEMORY);
        rig_finish(A);
        cr_assert_eq(alloc_without_blocking(32 * MIB),
                     slabs ? GPUBUF_ERROR_OUT_OF_MEMORY : GPUBUF_OK);
        cr_assert_eq(rig.host_waits, 0);
        rig_close();
    }
}

static void require_refusal_at_once(void)
{
    REQUIRE(alloc_without_blocking(MIB) == GPUBUF_ERROR_OUT_OF_MEMORY, "it fitted");
    interruptions++;
}

TEST(threads, a_request_that_must_not_block_does_not_sleep_while_another_unmaps)
{
    rig_open((rig_settings){.limit = 256 * MIB});
    rig_free(rig_alloc(A, 256 * MIB), 0);
    rig_during(RIG_RELEASE, require_refusal_at_once);
    rig_trim();
    cr_assert_eq(interruptions, 1);
    rig_close();
}

static void use_up_the_records(void)
{
    gpubuf_block got;
    rig_refuse_records(true);
    while (rig_try_alloc(A, 2 * MIB, &got) == GPUBUF_OK) {
        interruptions++;
    }
}

TEST(threads, a_slab_that_finds_no_record_goes_back_behind_its_work)
{
    rig_open((rig_settings){.slabs = true, .busy_slabs = true, .one_heap = true});
    rig_free(rig_alloc(A, 1024 * MIB), ON(A));
    rig_alloc(A, 128 * MIB);
    rig_during(RIG_GROWTH, use_up_the_records);
    gpubuf_block got;
    cr_assert_eq(rig_try_alloc(A, 2048 * MIB, &got), GPUBUF_ERROR_SYSTEM);
    cr_assert(interruptions > 0 && rig.releases == 1);
    rig_refuse_records(false);
    rig_close();
}
