/* Blocks, virtual memory, peers, and the unified strategy's budget and prefetches. */
#include "tests/strategy/cuda/rig.h"

static void require_blocks(rig_settings settings, uint32_t host_access, uint32_t device_access)
{
    rig_open(settings);
    const size_t sizes[] = {0, 1, 1000, 2 * MIB + 1};
    for (size_t i = 0; i < 4; i++) {
        for (int place = GPUBUF_HOST; place <= 0; place++) {
            gpubuf_block block;
            cr_assert_eq(rig_try_alloc(place, sizes[i], &block), GPUBUF_OK, "%s", rig_error());
            cr_assert_eq((uintptr_t)block.pointer % GPUBUF_ALIGNMENT, 0);
            cr_assert_eq(block.bytes, sizes[i]);
            cr_assert_eq(block.access, place == GPUBUF_HOST ? host_access : device_access);
            RIG(free, &block, 0, NULL, 0);
            cr_assert_eq(rig_try_alloc(place, SIZE_MAX / 2, &block), GPUBUF_ERROR_OUT_OF_MEMORY);
        }
    }
    rig_close();
}

TEST(memory, blocks_say_who_can_address_them)
{
    const uint32_t both = GPUBUF_BLOCK_HOST | GPUBUF_BLOCK_DEVICE;
    require_blocks((rig_settings){0}, GPUBUF_BLOCK_HOST, GPUBUF_BLOCK_DEVICE);
    require_blocks((rig_settings){.zero_copy = true}, both, both);
    require_blocks((rig_settings){.plugin = "unified"}, both, both);
}

TEST(memory, a_large_block_locks_only_its_size_by_either_way)
{
    const standin_controls *driver = standin_or_skip();
    rig_open((rig_settings){0});
    const size_t bytes = 129 * MIB + MIB / 2;
    rig_alloc(GPUBUF_HOST, bytes);
    cr_assert_eq(driver->calls("cuMemHostAlloc"), 0);
    driver->fail_named_call("cuMemHostRegister", 1);
    rig_alloc(GPUBUF_HOST, bytes);
    cr_assert_eq(driver->calls("cuMemHostAlloc"), 1);
    cr_assert_eq(driver->resources().locked_bytes, 2 * bytes);
    rig_close();
}

static size_t granularity_of(int place)
{
    gpubuf_place_info info = {.size = sizeof(info)};
    RIG_OK(describe_place, place, &info);
    cr_assert(info.total_bytes > 0 && info.free_bytes <= info.total_bytes && info.name[0]);
    return info.granularity;
}

TEST(memory, only_plain_device_memory_grows_in_place)
{
    standin_settings settings = standin_or_skip()->settings();
    rig_open((rig_settings){0});
    cr_assert_eq(granularity_of(0), 2 * MIB);
    cr_assert_eq(granularity_of(GPUBUF_HOST), 0);
    rig_close();
    rig_open((rig_settings){.zero_copy = true});
    cr_assert_eq(granularity_of(0), 0);
    rig_close();
    settings.vmm = false;
    standin()->reset(&settings);
    rig_open((rig_settings){0});
    gpubuf_block range;
    cr_assert_eq(granularity_of(0), 0);
    cr_assert_eq(RIG(reserve, 0, 2 * MIB, &range), GPUBUF_ERROR_UNSUPPORTED);
    rig_close();
}

TEST(memory, pieces_of_mixed_sizes_map_and_unmap)
{
    const standin_controls *driver = standin_or_skip();
    rig_open((rig_settings){0});
    gpubuf_block range;
    RIG_OK(reserve, 0, 64 * GIB, &range);
    char *base = range.pointer;
    RIG_OK(map, 0, base, 4 * MIB, 2 * MIB);
    RIG_OK(map, 0, base + 4 * MIB, 8 * MIB, 4 * MIB);
    cr_assert_eq(RIG(map, 0, base + GIB, 32 * GIB, GIB), GPUBUF_ERROR_OUT_OF_MEMORY);
    cr_assert_eq(driver->resources().device_bytes, 12 * MIB);
    RIG(unmap, 0, base + 2 * MIB, 6 * MIB);
    cr_assert_eq(driver->resources().device_bytes, 6 * MIB);
    RIG(unmap, 0, base, 2 * MIB);
    RIG(unmap, 0, base + 8 * MIB, 4 * MIB);
    RIG(unreserve, &range);
    rig_close();
}

TEST(memory, a_peer_reaches_what_was_mapped_before_and_after_it_asked)
{
    const standin_controls *driver = standin_or_skip();
    use_devices(2, true);
    rig_open((rig_settings){0});
    gpubuf_block range;
    RIG_OK(reserve, 1, 4 * MIB, &range);
    RIG_OK(map, 1, range.pointer, 2 * MIB, 2 * MIB);
    cr_assert(RIG(can_peer, 0, 1));
    RIG_OK(map, 1, (char *)range.pointer + 2 * MIB, 2 * MIB, 2 * MIB);
    const standin_range all = {range.pointer, 4 * MIB, STANDIN_READ, 0, 0};
    cr_assert_eq(driver->launch(rig.queue.stream, NULL, NULL, 0, &all, 1), 0);

    const unsigned char *bytes = rig_noise(4 * MIB, 1);
    rig_put(range.pointer, bytes, 4 * MIB);
    const gpubuf_move tile = {rig_alloc(0, 400), range.pointer, 100, 4, 100, MIB};
    RIG_OK(copy_device, rig.queue, 1, &tile, 1);
    for (size_t row = 0; row < tile.rows; row++) {
        rig_require_equal((char *)tile.to + row * 100, bytes + row * MIB, 100);
    }
    cr_assert_eq(driver->traffic().between_devices, 400);
    RIG(unmap, 1, range.pointer, 4 * MIB);
    RIG(unreserve, &range);
    rig_close();
}

TEST(memory, devices_without_a_link_are_not_peers)
{
    standin_or_skip();
    use_devices(2, false);
    rig_open((rig_settings){0});
    cr_assert_not(RIG(can_peer, 0, 1));
    rig_close();
}

TEST(memory, unified_stays_within_free_memory_though_nothing_is_touched)
{
    const standin_controls *driver = standin_or_skip();
    rig_open((rig_settings){.plugin = "unified"});
    driver->take_memory(0, driver->settings().device_bytes - 100 * MIB);
    gpubuf_block first;
    gpubuf_block second;
    cr_assert_eq(rig_try_alloc(0, 60 * MIB, &first), GPUBUF_OK);
    cr_assert_eq(rig_try_alloc(GPUBUF_HOST, 60 * MIB, &second), GPUBUF_ERROR_OUT_OF_MEMORY);
    cr_assert(strstr(rig_error(), "unified.oversubscribe"), "%s", rig_error());
    RIG(free, &first, 0, NULL, 0);
    rig_alloc(0, 60 * MIB);
    driver->take_memory(0, 0);
    rig_alloc(0, 60 * MIB);
    rig_close();

    rig_open((rig_settings){.plugin = "unified", .oversubscribe = true});
    driver->take_memory(0, driver->settings().device_bytes - 100 * MIB);
    rig_alloc(0, 200 * MIB);
    driver->take_memory(0, 0);
    rig_close();
}

TEST(memory, a_prefetch_skips_only_gaps_that_hold_pages)
{
    const standin_controls *driver = standin_or_skip();
    rig_open((rig_settings){.plugin = "unified"});
    unsigned char *managed = rig_alloc(0, 4 * MIB);
    const gpubuf_move close_rows = {managed, managed, 8, 1000, 64, 64};
    RIG_OK(prefetch, rig.queue, 0, &close_rows, 1);
    cr_assert_eq(driver->calls("cuMemPrefetchAsync"), 1);
    driver->reset_counters();
    const gpubuf_move far_rows = {managed, managed, 64 * KIB, 4, MIB, MIB};
    RIG_OK(prefetch, rig.queue, GPUBUF_HOST, &far_rows, 1);
    cr_assert_eq(driver->traffic().prefetched, 256 * KIB);
    rig_close();
}
