/* The rules for a strategy's allocator. */
#include "common/compiler.h"
#include "tools/gpubuf/check/rules.h"

#include <string.h>

static const size_t odd_sizes[] = {1, 255, 256, 257, 1000, 4097, 65537, MIB + 1, 3 * MIB - 8};

enum {
    SIZE_COUNT = COUNT_OF(odd_sizes),
    PLACE_COUNT = 2
};

static int place_at(const struct subject *subject, size_t index)
{
    return index % PLACE_COUNT ? subject->device : GPUBUF_HOST;
}

static gpubuf_place_info describe_place(const struct subject *subject, int place)
{
    gpubuf_place_info info = {.size = sizeof info};
    MUST_DO(subject, describe_place, place, &info);
    return info;
}

static void check_description(const struct subject *subject)
{
    for (size_t i = 0; i < PLACE_COUNT; i++) {
        const gpubuf_place_info info = describe_place(subject, place_at(subject, i));
        EXPECT(memchr(info.name, '\0', sizeof info.name), "`name` has no end");
        EXPECT(info.total_bytes > 0 && info.free_bytes <= info.total_bytes,
               "`free_bytes` is %zu, of a `total_bytes` of %zu", info.free_bytes, info.total_bytes);
        EXPECT((info.granularity & (info.granularity - 1)) == 0,
               "the granularity, %zu, is no power of two", info.granularity);
    }
}

static void check_alignment(const struct subject *subject)
{
    gpubuf_block blocks[SIZE_COUNT * PLACE_COUNT];
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        blocks[i] = subject_alloc(subject, place_at(subject, i), odd_sizes[i / PLACE_COUNT]);
        EXPECT(blocks[i].pointer && (uintptr_t)blocks[i].pointer % GPUBUF_ALIGNMENT == 0,
               "%zu bytes were given at %p", odd_sizes[i / PLACE_COUNT], blocks[i].pointer);
    }
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        subject_free(subject, &blocks[i]);
    }
}

static void check_fields(const struct subject *subject)
{
    const uint32_t known = GPUBUF_BLOCK_HOST | GPUBUF_BLOCK_DEVICE | GPUBUF_BLOCK_PAGEABLE;
    for (size_t i = 0; i < (size_t)SIZE_COUNT * PLACE_COUNT; i++) {
        const int place = place_at(subject, i);
        const size_t bytes = odd_sizes[i / PLACE_COUNT];
        const gpubuf_block block = subject_alloc(subject, place, bytes);
        EXPECT(block.bytes == bytes, "`bytes` is %zu for a request of %zu", block.bytes, bytes);
        EXPECT(block.place == place, "`place` is %d for a request at %d", block.place, place);
        const uint32_t needed = place == GPUBUF_HOST ? GPUBUF_BLOCK_HOST : GPUBUF_BLOCK_DEVICE;
        EXPECT(block.access & needed && !(block.access & ~known), "`access` is %#x at place %d",
               block.access, place);
        subject_free(subject, &block);
    }
}

static void check_zero(const struct subject *subject)
{
    for (size_t i = 0; i < PLACE_COUNT; i++) {
        const gpubuf_block first = subject_alloc(subject, place_at(subject, i), 0);
        const gpubuf_block second = subject_alloc(subject, place_at(subject, i), 0);
        EXPECT(first.bytes == 0, "`bytes` is %zu for a request of none", first.bytes);
        subject_free(subject, &first);
        subject_free(subject, &second);
    }
}

/* False if it was refused, as it must be: with a cause, and with the outputs left alone. */
static bool try_alloc(const struct subject *subject, int place, size_t bytes, gpubuf_block *out)
{
    static const char stale[] = "an earlier error";
    const gpubuf_request request = {.bytes = bytes, .place = place};
    gpubuf_fence_set pending = {0};
    memset(out, 0x5B, sizeof *out);
    const gpubuf_block before = *out;
    subject->services->fail(GPUBUF_OK, stale);
    const gpubuf_status status =
        GPUBUF_STRATEGY_CALL(subject->strategy, alloc, &request, out, &pending);
    if (status != GPUBUF_OK) {
        EXPECT(status == GPUBUF_ERROR_OUT_OF_MEMORY,
               "%zu bytes gave %s, and a flow makes room only for GPUBUF_ERROR_OUT_OF_MEMORY",
               bytes, gpubuf_status_name(status));
        EXPECT(strcmp(gpubuf_last_error(), stale) != 0, "it failed without calling `fail`");
        EXPECT(memcmp(out, &before, sizeof before) == 0 && pending.count == 0,
               "it failed, but changed its outputs");
    }
    subject->services->fences_clear(&pending);
    return status == GPUBUF_OK;
}

static void check_huge(const struct subject *subject)
{
    static const size_t sizes[] = {SIZE_MAX,       SIZE_MAX - 100,   SIZE_MAX - 5000,
                                   SIZE_MAX - MIB, SIZE_MAX / 2 + 1, SIZE_MAX / 16};
    for (size_t i = 0; i < COUNT_OF(sizes) * PLACE_COUNT; i++) {
        gpubuf_block block;
        EXPECT(!try_alloc(subject, place_at(subject, i), sizes[i / PLACE_COUNT], &block),
               "a request for %zu bytes succeeded: does a size overflow?", sizes[i / PLACE_COUNT]);
    }
    const gpubuf_block block = subject_alloc(subject, subject->device, MIB);
    subject_free(subject, &block);
}

static void check_failure(const struct subject *subject)
{
    gpubuf_block blocks[64];
    for (int round = 0; round < 3; round++) {
        size_t count = 0;
        while (try_alloc(subject, subject->device, 4 * MIB, &blocks[count])) {
            EXPECT(++count < COUNT_OF(blocks), "%zu MiB were given under a limit of 128",
                   4 * count);
        }
        EXPECT(count > 0, "nothing could be had in round %d: %s", round + 1, gpubuf_last_error());
        while (count > 0) {
            subject_free(subject, &blocks[--count]);
        }
    }
}

enum {
    BLOCKS_EACH = 16,
    CHURN_STEPS = 2000,
    STAMPED_BYTES = 512
};

struct churn {
    const struct subject *subject;
    mutex lock; /* protects `live` */
    gpubuf_block live[RULE_THREADS * BLOCKS_EACH];
};

static void note_live_block(struct churn *churn, size_t slot, gpubuf_block block)
{
    const uintptr_t start = (uintptr_t)block.pointer;
    mutex_take(&churn->lock);
    for (size_t i = 0; block.bytes && i < COUNT_OF(churn->live); i++) {
        const uintptr_t other = (uintptr_t)churn->live[i].pointer;
        EXPECT(start >= other + churn->live[i].bytes || other >= start + block.bytes,
               "%zu bytes at %p overlap the live block at %p", block.bytes, block.pointer,
               churn->live[i].pointer);
    }
    churn->live[slot] = block;
    mutex_drop(&churn->lock);
}

/* The first and last bytes, where an allocator's own slips land. */
static void stamp_ends(const gpubuf_block *block, unsigned char stamp, bool verify)
{
    unsigned char *bytes = block->pointer;
    const size_t count =
        block->access & GPUBUF_BLOCK_HOST ? min_size(block->bytes, STAMPED_BYTES) : 0;
    for (size_t i = 0; i < count; i++) {
        EXPECT(!verify || (bytes[i] == stamp && bytes[block->bytes - 1 - i] == stamp),
               "the live block at %p was overwritten", block->pointer);
        bytes[i] = bytes[block->bytes - 1 - i] = stamp;
    }
}

static void churn_blocks(void *shared, unsigned thread)
{
    struct churn *churn = shared;
    gpubuf_block mine[BLOCKS_EACH] = {{0}};
    unsigned seed = thread + 1;
    for (size_t step = 0; step < CHURN_STEPS + BLOCKS_EACH; step++) {
        const size_t index =
            step < CHURN_STEPS ? random_below(&seed, BLOCKS_EACH) : step - CHURN_STEPS;
        const size_t slot = (size_t)thread * BLOCKS_EACH + index;
        if (mine[index].bytes) {
            stamp_ends(&mine[index], (unsigned char)slot, true);
            note_live_block(churn, slot, (gpubuf_block){0});
            subject_free(churn->subject, &mine[index]);
            mine[index].bytes = 0;
        } else if (step < CHURN_STEPS) {
            const size_t bytes = 1 + random_below(&seed, (size_t)64 << random_below(&seed, 15));
            mine[index] = subject_alloc(churn->subject, place_at(churn->subject, index), bytes);
            mine[index].bytes = bytes;
            note_live_block(churn, slot, mine[index]);
            stamp_ends(&mine[index], (unsigned char)slot, false);
        }
    }
}

static void check_overlap(const struct subject *subject)
{
    churn_blocks(&(struct churn){.subject = subject, .lock = MUTEX_INITIALIZER(RANK_LIVE_BLOCKS)},
                 0);
}

static void check_threads(const struct subject *subject)
{
    run_threads(churn_blocks,
                &(struct churn){.subject = subject, .lock = MUTEX_INITIALIZER(RANK_LIVE_BLOCKS)});
}

static void map_and_unmap(const struct subject *subject, int place, size_t chunk)
{
    gpubuf_block reservation;
    MUST_DO(subject, reserve, place, 4 * chunk, &reservation);
    EXPECT((uintptr_t)reservation.pointer % chunk == 0 && reservation.bytes == 4 * chunk,
           "the reservation is %zu bytes at %p, with a granularity of %zu", reservation.bytes,
           reservation.pointer, chunk);
    char *second = (char *)reservation.pointer + chunk;
    const gpubuf_block third = {
        .pointer = second + chunk, .bytes = chunk, .access = reservation.access};
    MUST_DO(subject, map, place, second, 2 * chunk, chunk);
    stamp_ends(&third, 1, false);
    GPUBUF_STRATEGY_CALL(subject->strategy, unmap, place, second, chunk);
    MUST_DO(subject, map, place, second, chunk, chunk);
    stamp_ends(&third, 1, true);
    GPUBUF_STRATEGY_CALL(subject->strategy, unmap, place, second, 2 * chunk);
    GPUBUF_STRATEGY_CALL(subject->strategy, unreserve, &reservation);
}

static void check_mapping(const struct subject *subject)
{
    bool tried = false;
    for (size_t i = 0; subject->strategy->ops.reserve && i < PLACE_COUNT; i++) {
        const size_t chunk = describe_place(subject, place_at(subject, i)).granularity;
        if (chunk) {
            map_and_unmap(subject, place_at(subject, i), chunk);
            tried = true;
        }
    }
    if (!tried) {
        end_rule(VERDICT_SKIPPED, "it has no virtual memory");
    }
}

const struct rule memory_rules[] = {
    {"describe", "it tells of the host and of the device", check_description, NULL},
    {"alignment", "every block starts at a multiple of 256", check_alignment, NULL},
    {"fields", "alloc fills in the whole block, as requested", check_fields, NULL},
    {"zero", "a request for no bytes succeeds, and can be freed", check_zero, NULL},
    {"huge", "an impossible size fails as out of memory, with a cause", check_huge, NULL},
    {"failure", "at the limit it fails cleanly, and recovers", check_failure,
     "device_limit=128MiB"},
    {"overlap", "live blocks never overlap, and keep their bytes", check_overlap, NULL},
    {"threads", "alloc and free work from many threads at once", check_threads, NULL},
    {"mapping", "reserved addresses are mapped and unmapped by the piece", check_mapping, NULL},
    {0},
};
