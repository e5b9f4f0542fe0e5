/* Private pools: allocating and freeing in a capture. tests/model/graphs_test.c mixes these at
   random. The stand-in aborts if a launch races with anything, or uses memory that is gone. */
#include "tests/support/fixture.h"
#include "tests/support/graphs.h"
#include "tests/support/support.h"

static gpubuf_private_pool *new_pool(const fixture *here, size_t contexts)
{
    gpubuf_private_pool *pool = NULL;
    ASSERT_OK(gpubuf_private_pool_create(here->runtime, GPUBUF_DEFAULT_DEVICE, &pool));
    for (size_t i = 0; i < contexts; i++) {
        ASSERT_OK(gpubuf_context_use_pool(here->on[i], pool));
    }
    return pool;
}

static void release_and_close(const fixture *here, gpubuf_private_pool *pool)
{
    for (size_t i = 1; i < STREAMS && here->on[i]; i++) {
        ASSERT_OK(gpubuf_context_use_pool(here->on[i], NULL));
    }
    ASSERT_OK(gpubuf_private_pool_release(here->device, pool));
    REQUIRE_COUNTER(here, "device_in_use", 0);
    close_fixture(here);
}

static void begin(gpubuf_context *context)
{
    ASSERT_OK(gpubuf_context_make_current(context));
    ASSERT_OK(gpubuf_context_begin_capture(context));
    graph_begin(gpubuf_context_stream(context));
}

static executable_graph end(gpubuf_context *context)
{
    executable_graph graph = graph_end(gpubuf_context_stream(context));
    ASSERT_OK(gpubuf_context_end_capture(context));
    return graph;
}

/* Allocates and frees, and gives the address. */
static char *borrow(gpubuf_context *context, size_t bytes)
{
    char *const block = new_block(context, bytes);
    ASSERT_OK(gpubuf_free(context, block));
    return block;
}

static void add_up(void *total, void *address, size_t bytes)
{
    (void)address;
    *(size_t *)total += bytes;
}

static size_t slab_bytes(gpubuf_private_pool *pool)
{
    size_t total = 0;
    ASSERT_OK(gpubuf_private_pool_each_slab(pool, add_up, &total));
    return total;
}

TEST_CHECKED_ON(GPU_STACKS, private_pools, a_graph_keeps_what_its_capture_freed)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    void *input = new_block(here.device, BYTES);
    kernel_fill(here.device, input, 0, WORDS);
    gpubuf_private_pool *pool = new_pool(&here, 1);
    begin(here.device);
    void *temporary = new_block(here.device, BYTES);
    void *output = new_block(here.device, BYTES);
    kernel_copy(here.device, temporary, input, WORDS);
    kernel_copy(here.device, output, temporary, WORDS);
    ASSERT_OK(gpubuf_free(here.device, temporary));
    executable_graph graph = end(here.device);
    ASSERT_OK(gpubuf_context_use_pool(here.device, NULL));

    for (uint32_t round = 1; round <= 3; round++) {
        ASSERT_OK(gpubuf_trim(here.runtime));
        void *bystander = new_block(here.on[1], BYTES);
        kernel_fill(here.on[1], bystander, FILLER, WORDS);
        kernel_fill(here.device, input, round, WORDS);
        graph_launch(graph, gpubuf_context_stream(here.device));
        require_block_holds(here.device, output, round, WORDS);
        require_block_holds(here.on[1], bystander, FILLER, WORDS);
        ASSERT_OK(gpubuf_free(here.on[1], bystander));
    }
    graph_destroy(graph);
    ASSERT_OK(gpubuf_free(here.device, input));
    ASSERT_OK(gpubuf_free(here.device, output));
    release_and_close(&here, pool);
}

TEST_ON(ALL_STACKS, private_pools, a_context_reuses_its_own_blocks_with_no_driver_call)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_private_pool *pool = new_pool(&here, 1);
    ASSERT_OK(gpubuf_context_begin_capture(here.device));
    const char *first = borrow(here.device, MIB);
    const uint64_t calls = standin() ? standin()->calls(NULL) : 0;
    void *halves[] = {new_block(here.device, MIB / 2), new_block(here.device, MIB / 2)};
    REQUIRE_COUNTER(&here, "blocks_live", 2);
    REQUIRE_COUNTER(&here, "private_pool_used", MIB);
    REQUIRE_COUNTER(&here, "private_pool_free", MIB);
    ASSERT_OK(gpubuf_free(here.device, halves[0]));
    ASSERT_OK(gpubuf_free(here.device, halves[1]));
    cr_assert_eq(borrow(here.device, 2 * MIB), first);
    cr_assert(!standin() || standin()->calls(NULL) == calls);
    ASSERT_OK(gpubuf_context_end_capture(here.device));
    release_and_close(&here, pool);
}

TEST_ON(ALL_STACKS, private_pools, branches_share_memory_only_from_one_capture_to_the_next)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_private_pool *pool = new_pool(&here, 2);
    ASSERT_OK(gpubuf_context_begin_capture(here.on[0]));
    ASSERT_OK(gpubuf_context_begin_capture(here.on[1]));
    const char *first = borrow(here.on[0], 2 * MIB);
    cr_assert_neq(borrow(here.on[1], 2 * MIB), first);
    ASSERT_OK(gpubuf_free_after(here.on[0], new_block(here.on[0], 2 * MIB), &here.on[1], 1));
    cr_assert_eq(slab_bytes(pool), 4 * MIB);
    ASSERT_OK(gpubuf_free(here.on[1], new_block(here.on[0], 2 * MIB)));
    cr_assert_eq(slab_bytes(pool), 6 * MIB);
    ASSERT_OK(gpubuf_context_end_capture(here.on[1]));
    (void)borrow(here.on[0], 2 * MIB);
    cr_assert_eq(slab_bytes(pool), 8 * MIB);
    ASSERT_OK(gpubuf_context_end_capture(here.on[0]));

    ASSERT_OK(gpubuf_context_synchronize(here.on[0]));
    ASSERT_OK(gpubuf_context_synchronize(here.on[1]));
    ASSERT_OK(gpubuf_context_begin_capture(here.on[1]));
    void *blocks[4];
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        blocks[i] = new_block(here.on[1], 2 * MIB);
    }
    cr_assert_eq(slab_bytes(pool), 8 * MIB);
    ASSERT_OK(gpubuf_context_end_capture(here.on[1]));
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        ASSERT_OK(gpubuf_free(here.host, blocks[i]));
    }
    release_and_close(&here, pool);
}

TEST_ON(DEFAULT_STACK, private_pools, ever_larger_blocks_need_only_the_largest)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_private_pool *pool = new_pool(&here, 1);
    begin(here.device);
    for (size_t bytes = MIB; bytes <= 40 * MIB; bytes += 3 * MIB) {
        char *block = new_block(here.device, bytes);
        kernel_copy(here.device, block + bytes - BYTES, block, WORDS);
        ASSERT_OK(gpubuf_free(here.device, block));
    }
    executable_graph graph = end(here.device);
    cr_assert_eq(slab_bytes(pool), 40 * MIB);
    graph_launch(graph, gpubuf_context_stream(here.device));
    graph_destroy(graph);
    release_and_close(&here, pool);
}

TEST_ON(GPU_STACKS, private_pools, an_ordinary_block_freed_in_a_capture_keeps_its_bytes)
{
    const fixture here = open_fixture(stack, NULL);
    void *constant = new_block(here.device, BYTES);
    kernel_fill(here.device, constant, 7, WORDS);
    gpubuf_private_pool *pool = new_pool(&here, 1);
    begin(here.device);
    void *output = new_block(here.device, BYTES);
    kernel_copy(here.device, output, constant, WORDS);
    ASSERT_OK(gpubuf_free(here.device, constant));
    ASSERT_ERROR(gpubuf_free(here.device, constant), GPUBUF_ERROR_INVALID, "not a live block");
    executable_graph graph = end(here.device);
    ASSERT_OK(gpubuf_context_use_pool(here.device, NULL));
    REQUIRE_COUNTER(&here, "blocks_live", 1);

    void *later = new_block(here.device, BYTES);
    kernel_fill(here.device, later, FILLER, WORDS);
    graph_launch(graph, gpubuf_context_stream(here.device));
    require_block_holds(here.device, output, 7, WORDS);
    graph_destroy(graph);
    ASSERT_OK(gpubuf_free(here.device, later));
    ASSERT_OK(gpubuf_free(here.device, output));
    release_and_close(&here, pool);
}

TEST_ON(GPU_STACKS, private_pools, released_memory_is_reused_behind_the_last_launch)
{
    const fixture here = open_fixture_with_streams(stack, SETTINGS("gpubuf.device_limit=2MiB"));
    delay(here.device); /* loads the tests' kernel, which a capture would forbid */
    gpubuf_private_pool *pool = new_pool(&here, 1);
    begin(here.device);
    void *block = new_block(here.device, 2 * MIB);
    kernel_fill(here.device, block, FILLER, WORDS);
    ASSERT_OK(gpubuf_free(here.device, block));
    executable_graph graph = end(here.device);
    ASSERT_STATUS(gpubuf_malloc(here.on[1], MIB, &block), GPUBUF_ERROR_OUT_OF_MEMORY);

    delay(here.device);
    graph_launch(graph, gpubuf_context_stream(here.device));
    ASSERT_OK(gpubuf_private_pool_release(here.device, pool));
    block = new_block(here.on[1], 2 * MIB);
    kernel_fill(here.on[1], block, 5, WORDS);
    ASSERT_OK(gpubuf_context_synchronize(here.device));
    require_block_holds(here.on[1], block, 5, WORDS);
    graph_destroy(graph);
    ASSERT_OK(gpubuf_free(here.on[1], block));
    close_fixture(&here);
}

TEST_ON(GPU_POOL_STACKS, private_pools, running_short_spills_and_spoils_no_capture)
{
    const fixture here = open_fixture_with_streams(stack, SETTINGS("gpubuf.device_limit=16MiB"));
    gpubuf_buffer *buffer = new_words(here.runtime, 6 * MIB / WORD);
    action_fill(here.device, buffer, 9);
    void *busy = new_block(here.on[1], 6 * MIB);
    delay(here.on[1]);
    kernel_fill(here.on[1], busy, FILLER, WORDS);
    ASSERT_OK(gpubuf_free(here.on[1], busy));

    gpubuf_private_pool *pool = new_pool(&here, 1);
    begin(here.device);
    void *block = new_block(here.device, 14 * MIB);
    kernel_fill(here.device, block, 3, 14 * MIB / WORD);
    ASSERT_ERROR(gpubuf_malloc(here.device, 4 * MIB, &busy), GPUBUF_ERROR_OUT_OF_MEMORY,
                 "device_limit");
    executable_graph graph = end(here.device);
    graph_launch(graph, gpubuf_context_stream(here.device));
    require_block_holds(here.device, block, 3, WORDS);
    cr_assert_leq(counter(here.runtime, "device_reserved_peak"), 16 * MIB);
    check_and_release(buffer, 9);
    graph_destroy(graph);
    ASSERT_OK(gpubuf_free(here.device, block));
    release_and_close(&here, pool);
}

TEST_ON(GPU_POOL_STACKS, private_pools, outside_a_capture_a_stream_waits_only_when_memory_is_short)
{
    const fixture here = open_fixture_with_streams(stack, SETTINGS("gpubuf.device_limit=4MiB"));
    gpubuf_private_pool *pool = new_pool(&here, 2);
    void *first = new_block(here.on[0], 2 * MIB);
    stall(here.on[0]);
    kernel_fill(here.on[0], first, FILLER, WORDS);
    ASSERT_OK(gpubuf_free(here.on[0], first));
    cr_assert_eq(borrow(here.on[0], 2 * MIB), first);
    void *second = new_block(here.on[1], 2 * MIB);
    cr_assert_neq(second, first);
    cr_assert_eq(new_block(here.on[1], 2 * MIB), first);
    kernel_fill(here.on[1], first, 4, WORDS);
    resume(here.on[0]);
    require_block_holds(here.on[1], first, 4, WORDS);
    ASSERT_OK(gpubuf_free(here.on[1], first));
    ASSERT_OK(gpubuf_free(here.on[1], second));
    release_and_close(&here, pool);
}

TEST_ON(ALL_STACKS, private_pools, a_restored_block_is_avoided)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_private_pool *pool = new_pool(&here, 1);
    char *start = borrow(here.device, 2 * MIB);
    ASSERT_OK(gpubuf_private_pool_restore(pool, start + MIB / 2, MIB));
    ASSERT_ERROR(gpubuf_private_pool_restore(pool, start, MIB), GPUBUF_ERROR_BUSY, "live block");
    ASSERT_ERROR(gpubuf_private_pool_restore(pool, start + 3 * MIB / 2, MIB), GPUBUF_ERROR_RANGE,
                 "not all the private pool's");
    ASSERT_STATUS(gpubuf_private_pool_restore(pool, NULL, MIB), GPUBUF_ERROR_RANGE);
    ASSERT_STATUS(gpubuf_private_pool_restore(pool, start + 1, 1), GPUBUF_ERROR_INVALID);
    ASSERT_STATUS(gpubuf_private_pool_restore(pool, start, SIZE_MAX), GPUBUF_ERROR_INVALID);
    const char *other = borrow(here.device, MIB);
    cr_assert(other >= start + 3 * MIB / 2 || other + MIB <= start);

    ASSERT_OK(gpubuf_private_pool_trim(here.device, pool));
    cr_assert_eq(slab_bytes(pool), 2 * MIB);
    ASSERT_OK(gpubuf_free(here.device, start + MIB / 2));
    ASSERT_OK(gpubuf_private_pool_trim(here.device, pool));
    cr_assert_eq(slab_bytes(pool), 0);
    release_and_close(&here, pool);
}

TEST_ON(ALL_STACKS, private_pools, blocks_are_aligned_as_asked)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_private_pool *pool = new_pool(&here, 1);
    void *odd = new_block(here.device, 1);
    for (size_t alignment = 1; alignment <= 16 * MIB; alignment *= 4) {
        void *block = NULL;
        ASSERT_OK(gpubuf_malloc_aligned(here.device, 3 * MIB / 2, alignment, &block));
        cr_assert_eq((uintptr_t)block % max_size(alignment, GPUBUF_ALIGNMENT), 0);
        ASSERT_OK(gpubuf_free(here.device, block));
    }
    ASSERT_OK(gpubuf_free(here.device, odd));
    release_and_close(&here, pool);
}

TEST_ON(DEFAULT_STACK, private_pools, misuse_is_refused_with_its_remedy)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_private_pool *pool = new_pool(&here, 2);
    gpubuf_private_pool *other = new_pool(&here, 1);
    void *block = NULL;
    ASSERT_STATUS(gpubuf_private_pool_create(here.runtime, GPUBUF_HOST, &pool),
                  GPUBUF_ERROR_INVALID);
    ASSERT_STATUS(gpubuf_private_pool_create(here.runtime, 99, &pool), GPUBUF_ERROR_INVALID);
    ASSERT_ERROR(gpubuf_context_use_pool(here.host, pool), GPUBUF_ERROR_INVALID, "of device 0");
    ASSERT_ERROR(gpubuf_malloc(here.on[1], PTRDIFF_MAX / 2, &block), GPUBUF_ERROR_OUT_OF_MEMORY,
                 "out of memory");

    ASSERT_OK(gpubuf_context_begin_capture(here.on[2]));
    ASSERT_ERROR(gpubuf_malloc(here.on[2], 1, &block), GPUBUF_ERROR_CAPTURING, "use_pool");
    ASSERT_STATUS(gpubuf_context_use_pool(here.on[2], pool), GPUBUF_ERROR_CAPTURING);
    ASSERT_OK(gpubuf_context_end_capture(here.on[2]));

    block = new_block(here.on[1], 1);
    ASSERT_OK(gpubuf_context_begin_capture(here.on[0]));
    ASSERT_ERROR(gpubuf_free(here.on[0], block), GPUBUF_ERROR_CAPTURING, "another private pool");
    ASSERT_ERROR(gpubuf_private_pool_trim(here.host, other), GPUBUF_ERROR_CAPTURING, "end_capture");
    ASSERT_STATUS(gpubuf_private_pool_restore(other, block, 1), GPUBUF_ERROR_CAPTURING);
    ASSERT_OK(gpubuf_context_end_capture(here.on[0]));

    ASSERT_ERROR(gpubuf_private_pool_release(here.on[1], pool), GPUBUF_ERROR_BUSY, "1 live block");
    ASSERT_OK(gpubuf_free(here.host, block));
    ASSERT_ERROR(gpubuf_free(here.host, block), GPUBUF_ERROR_INVALID, "not a live block");
    ASSERT_ERROR(gpubuf_private_pool_release(here.host, pool), GPUBUF_ERROR_BUSY, "1 other");
    ASSERT_OK(gpubuf_private_pool_release(here.on[1], pool));
    ASSERT_ERROR(gpubuf_private_pool_release(here.host, pool), GPUBUF_ERROR_INVALID, "released");
    ASSERT_ERROR(gpubuf_context_use_pool(here.on[1], pool), GPUBUF_ERROR_INVALID, "released");
    ASSERT_OK(gpubuf_private_pool_release(here.host, NULL));
    release_and_close(&here, other);
}
