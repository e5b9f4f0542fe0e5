/* Blocks of each kind, and the unified strategy's budget and prefetches. */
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

TEST(memory, a_shortage_is_told_in_gib)
{
    const rig_settings all[] = {{0}, {.host_limit = 3 * GIB}, {.plugin = "unified"}};
    for (size_t i = 0; i < 3; i++) {
        rig_open(all[i]);
        for (int place = GPUBUF_HOST; place <= 0; place++) {
            gpubuf_block block;
            cr_assert_eq(rig_try_alloc(place, GIB << 20, &block), GPUBUF_ERROR_OUT_OF_MEMORY);
            ASSERT_HAS(rig_error(), "1048576 GiB");
            cr_assert_lt(strlen(rig_error()), 140, "%s", rig_error());
        }
        rig_close();
    }
}

static bool is_page_locked(const void *pointer)
{
    unsigned type = 0;
    return DRIVER_CALL(cuPointerGetAttribute, (void *, CUpointer_attribute, CUdeviceptr), &type,
                       CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (uintptr_t)pointer) == CUDA_SUCCESS &&
           type == CU_MEMORYTYPE_HOST;
}

TEST(memory, host_blocks_are_page_locked_from_end_to_end)
{
    rig_open((rig_settings){0});
    RIG_OK(make_current, 0);
    const size_t sizes[] = {1000, 129 * MIB + MIB / 2};
    for (size_t i = 0; i < 2; i++) {
        const unsigned char *block = rig_alloc(GPUBUF_HOST, sizes[i]);
        cr_assert(is_page_locked(block) && is_page_locked(block + sizes[i] - 1));
    }
    rig_close();
}

TEST(memory, a_large_block_locks_only_its_size_by_either_way)
{
    const standin_controls *driver = standin_or_skip();
    rig_open((rig_settings){0});
    const size_t bytes = 129 * MIB + MIB / 2;
    rig_alloc(GPUBUF_HOST, bytes);
    cr_assert_eq(driver->calls("cuMemHostAlloc"), 0);
    driver->keep_failing("cuMemHostRegister", 1, 0);
    rig_alloc(GPUBUF_HOST, bytes);
    cr_assert_eq(driver->calls("cuMemHostAlloc"), 1);
    cr_assert_eq(driver->resources().locked_bytes, 2 * bytes);
    rig_close();
}

TEST(memory, host_blocks_wait_to_be_locked_until_one_of_several_devices_is_used)
{
    need_devices(2);
    cr_assert_eq(rig_try_open((rig_settings){0}), GPUBUF_OK);
    const size_t sizes[] = {1000, 3 * MIB};
    unsigned char *blocks[2];
    for (size_t i = 0; i < 2; i++) {
        blocks[i] = rig_alloc(GPUBUF_HOST, sizes[i]);
        memcpy(blocks[i], rig_noise(sizes[i], i), sizes[i]);
    }
    gpubuf_block short_lived;
    cr_assert_eq(rig_try_alloc(GPUBUF_HOST, 0, &short_lived), GPUBUF_OK);
    RIG(free, &short_lived, 0, NULL, 0);
    cr_assert_eq(active_contexts(), 0);

    rig.queue = rig_stream(1);
    RIG_OK(make_current, 1);
    for (size_t i = 0; i < 2; i++) {
        cr_assert(is_page_locked(blocks[i]));
        const gpubuf_move up = one_row(rig_alloc(1, sizes[i]), blocks[i], sizes[i]);
        RIG_OK(set_data, rig.queue, &up, 1, 0);
        rig_require_equal(up.to, rig_noise(sizes[i], i), sizes[i]);
    }
    cr_assert_eq(active_contexts(), 1U << 1);
    rig_close();
}

TEST_ON(GPU_POOL_STACKS, memory, gpubuf_malloc_never_gives_a_block_that_still_waits)
{
    need_devices(2);
    gpubuf_runtime *runtime = open_stack(stack, SETTINGS("gpubuf.device=1"));
    gpubuf_context *host = new_context(runtime, GPUBUF_HOST);
    gpubuf_buffer *early = new_words(runtime, KIB);
    action_fill(host, early, 1);
    ASSERT_OK(gpubuf_buffer_release(early));
    cr_assert_eq(active_contexts(), 0);
    void *block = NULL;
    ASSERT_OK(gpubuf_malloc(host, KIB, &block));
    cr_assert_eq(active_contexts(), 1U << 1);
    program_uses(0);
    cr_assert(is_page_locked(block));
    ASSERT_OK(gpubuf_free(host, block));
    ASSERT_OK(gpubuf_context_release(host));
    close_without_leaks(runtime);
}

TEST(memory, a_waiting_block_that_cannot_be_locked_still_moves)
{
    const standin_controls *driver = standin_or_skip();
    need_devices(2);
    cr_assert_eq(rig_try_open((rig_settings){0}), GPUBUF_OK);
    unsigned char *block = memcpy(rig_alloc(GPUBUF_HOST, MIB), rig_noise(MIB, 1), MIB);
    driver->keep_failing("cuMemHostRegister", 1, 0);
    rig.queue = rig_stream(1);
    ASSERT_HAS(rig_warnings(), "could not be page-locked");
    const gpubuf_move up = one_row(rig_alloc(1, MIB), block, MIB);
    RIG_OK(set_data, rig.queue, &up, 1, 0);
    rig_require_equal(up.to, block, MIB);
    rig_close();
}

static size_t free_bytes(void)
{
    gpubuf_place_info info = {.size = sizeof(info)};
    RIG_OK(describe_place, 0, &info);
    return info.free_bytes;
}

/* These two take most of the device, or more, which could hang a real GPU that others share. */
TEST(memory, unified_stays_within_free_memory_though_nothing_is_touched)
{
    standin_or_skip();
    rig_open((rig_settings){.plugin = "unified"});
    const size_t most = free_bytes() / 5 * 3;
    gpubuf_block first;
    gpubuf_block second;
    cr_assert_eq(rig_try_alloc(0, most, &first), GPUBUF_OK, "%s", rig_error());
    cr_assert_eq(rig_try_alloc(GPUBUF_HOST, most, &second), GPUBUF_ERROR_OUT_OF_MEMORY);
    ASSERT_HAS(rig_error(), "unified.oversubscribe");
    RIG(free, &first, 0, NULL, 0);
    rig_alloc(0, most);
    rig_close();

    rig_open((rig_settings){.plugin = "unified", .oversubscribe = true});
    rig_alloc(0, most);
    rig_alloc(0, most);
    rig_close();
}

TEST(memory, unified_uses_memory_that_someone_else_has_given_back)
{
    standin_or_skip();
    rig_open((rig_settings){.plugin = "unified"});
    RIG_OK(make_current, 0);
    const size_t fifth = free_bytes() / 5;
    CUdeviceptr taken = 0;
    cr_assert_eq(DRIVER_CALL(cuMemAlloc, (CUdeviceptr *, size_t), &taken, 2 * fifth), 0);
    rig_alloc(0, 2 * fifth);
    gpubuf_block refused;
    cr_assert_eq(rig_try_alloc(0, 2 * fifth, &refused), GPUBUF_ERROR_OUT_OF_MEMORY);
    cr_assert_eq(DRIVER_CALL(cuMemFree, (CUdeviceptr), taken), 0);
    rig_alloc(0, 2 * fifth);
    rig_close();
}

TEST(memory, prefetching_any_shape_keeps_the_bytes)
{
    rig_open((rig_settings){.plugin = "unified"});
    const unsigned char *expected = rig_noise(4 * MIB, 1);
    unsigned char *managed = memcpy(rig_alloc(0, 4 * MIB), expected, 4 * MIB);
    unsigned char *neighbour = rig_alloc(0, 100);
    const gpubuf_move shapes[] = {{managed + 3, NULL, 8, 1000, 64, 0},
                                  {managed, NULL, 4, 32, 128 * KIB, 0},
                                  {managed + MIB - 5, NULL, 5, 4, MIB, 0},
                                  one_row(neighbour, NULL, 100),
                                  one_row(rig_alloc(0, 100), NULL, 100)};
    RIG_OK(prefetch, rig.queue, 0, shapes, 5);
    rig_require_equal(managed, expected, 4 * MIB);
    RIG_OK(prefetch, rig.queue, GPUBUF_HOST, shapes, 5);
    RIG_OK(stream_synchronize, rig.queue);
    cr_assert_eq(memcmp(managed, expected, 4 * MIB), 0);
    rig_close();
}

static void require_prefetch(const gpubuf_move *moves, size_t count, size_t calls, size_t bytes)
{
    standin()->reset_counters();
    RIG_OK(prefetch, rig.queue, 0, moves, count);
    cr_assert_eq(standin()->calls("cuMemPrefetchAsync"), calls);
    cr_assert_eq(standin()->traffic().prefetched, bytes);
}

TEST(memory, a_prefetch_takes_calls_by_runs_of_pages_and_not_by_rows)
{
    standin_or_skip();
    rig_open((rig_settings){.plugin = "unified"});
    unsigned char *managed = rig_alloc(0, GIB);
    /* A column of a narrow matrix, and one of a wide matrix, which is left to fault. */
    require_prefetch(&(gpubuf_move){managed, NULL, 4, 4096, 16 * KIB, 0}, 1, 1,
                     4095 * (16 * KIB) + 4);
    require_prefetch(&(gpubuf_move){managed, NULL, 4, 1024, MIB, 0}, 1, 0, 0);
    /* Rows that are few, or long. */
    require_prefetch(&(gpubuf_move){managed, NULL, 64 * KIB, 4, MIB, 0}, 1, 4, 256 * KIB);
    require_prefetch(&(gpubuf_move){managed, NULL, MIB, 64, 16 * MIB, 0}, 1, 64, 64 * MIB);
    static gpubuf_move scattered[1000];
    for (size_t i = 0; i < 1000; i++) {
        scattered[i] = one_row(managed + i * 100, NULL, 10);
    }
    require_prefetch(scattered, 1000, 1, 999 * 100 + 10);
    rig_close();
}
