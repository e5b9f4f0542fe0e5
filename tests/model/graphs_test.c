/*
 * Random programs that capture graphs with private pools, launch them, and allocate beside them.
 *
 * Every block is filled with a number of its own. Just before it is freed, a kernel copies its last
 * word to a *witness*, which must then hold that number, after every launch. The stand-in also
 * aborts if any two users of the same memory are not ordered.
 */
#include "tests/support/fixture.h"
#include "tests/support/graphs.h"
#include "tests/support/support.h"

enum {
    BRANCHES = 3, /* the fourth context allocates beside them, with no pool */
    SLOTS = 8,
    WITNESSES = 48,
    GRAPHS = 4
};

typedef struct {
    char *pointer; /* NULL in a free slot */
    size_t bytes;
    uint32_t number;
    size_t owner;
} block;

/* What one capture, or one stretch of work outside any, must leave in its witnesses. */
typedef struct {
    executable_graph graph;
    uint32_t *witnesses;
    uint32_t expected[WITNESSES];
    size_t count;
} episode;

typedef struct {
    fixture here;
    uint64_t random;
    gpubuf_private_pool *pool;
    uint32_t numbers;
    block blocks[SLOTS];
} world;

static gpubuf_stream stream_of(const world *self, size_t index)
{
    return gpubuf_context_stream(self->here.on[index]);
}

static void allocate(world *self, block *slot, size_t owner)
{
    const size_t most = random_one_in(&self->random, 8) ? 3 * MIB : 64 * KIB;
    const size_t alignment = (size_t)1 << random_between(&self->random, 0, 14);
    void *pointer = NULL;
    const size_t bytes = WORD * random_between(&self->random, 1, most / WORD);
    ASSERT_OK(gpubuf_malloc_aligned(self->here.on[owner], bytes, alignment, &pointer));
    cr_assert_eq((uintptr_t)pointer % alignment, 0);
    *slot = (block){pointer, bytes, ++self->numbers, owner};
    kernel_fill(self->here.on[owner], pointer, slot->number, bytes / WORD);
}

/* Any context of the same kind may be the last to read it, and either may free it. */
static void witness_and_free(world *self, block *slot, episode *now)
{
    const bool changes_hands = slot->owner < BRANCHES && random_one_in(&self->random, 3);
    const size_t reader =
        changes_hands ? random_between(&self->random, 0, BRANCHES - 1) : slot->owner;
    gpubuf_context *const *const on = self->here.on;
    if (reader != slot->owner) {
        stream_follow(stream_of(self, reader), stream_of(self, slot->owner));
    }
    kernel_copy(on[reader], now->witnesses + now->count, slot->pointer + slot->bytes - WORD, 1);
    now->expected[now->count++] = slot->number;
    ASSERT_OK(random_one_in(&self->random, 2)
                  ? gpubuf_free(on[reader], slot->pointer)
                  : gpubuf_free_after(on[slot->owner], slot->pointer, &on[reader], 1));
    slot->pointer = NULL;
}

/* Forks from the first stream, allocates and frees on `contexts` streams, and joins again. */
static void work(world *self, episode *now, size_t contexts)
{
    for (size_t i = 1; i < contexts; i++) {
        stream_follow(stream_of(self, i), stream_of(self, 0));
    }
    while (now->count < WITNESSES - SLOTS) {
        block *const slot = &self->blocks[random_between(&self->random, 0, SLOTS - 1)];
        if (slot->pointer) {
            witness_and_free(self, slot, now);
        } else {
            allocate(self, slot, random_between(&self->random, 0, contexts - 1));
        }
    }
    for (size_t i = 0; i < SLOTS; i++) {
        if (self->blocks[i].pointer) {
            witness_and_free(self, &self->blocks[i], now);
        }
    }
    for (size_t i = 1; i < contexts; i++) {
        stream_follow(stream_of(self, 0), stream_of(self, i));
    }
}

static void capture(world *self, episode *now)
{
    for (size_t i = 0; i < BRANCHES; i++) {
        ASSERT_OK(gpubuf_context_begin_capture(self->here.on[i]));
    }
    graph_begin(stream_of(self, 0));
    work(self, now, BRANCHES);
    now->graph = graph_end(stream_of(self, 0));
    for (size_t i = 0; i < BRANCHES; i++) {
        ASSERT_OK(gpubuf_context_end_capture(self->here.on[i]));
    }
}

static void check(const world *self, const episode *now)
{
    uint32_t found[WITNESSES];
    fetch_words(self->here.device, found, now->witnesses, now->count);
    cr_assert_arr_eq(found, now->expected, now->count * WORD);
    kernel_fill(self->here.device, now->witnesses, 0, WITNESSES);
}

/* The bystander's stream is not ordered with the launch. */
static void launch_beside_other_work(world *self, const episode *launched)
{
    gpubuf_context *const bystander = self->here.on[BRANCHES];
    block beside;
    graph_launch(launched->graph, stream_of(self, 0));
    if (random_one_in(&self->random, 2)) {
        ASSERT_OK(gpubuf_trim(self->here.runtime));
    }
    allocate(self, &beside, BRANCHES);
    check(self, launched);
    require_block_holds(bystander, beside.pointer, beside.number, 1);
    ASSERT_OK(gpubuf_free(bystander, beside.pointer));
}

static void run_program(const test_stack *stack, uint64_t seed)
{
    world self = {.here = open_fixture_with_streams(stack, NULL), .random = seed};
    episode episodes[GRAPHS + 1] = {0};
    ASSERT_OK(gpubuf_context_make_current(self.here.device));
    for (size_t i = 0; i <= GRAPHS; i++) {
        episodes[i].witnesses = new_block(self.here.device, WITNESSES * WORD);
        kernel_fill(self.here.device, episodes[i].witnesses, 0, WITNESSES);
    }
    ASSERT_OK(gpubuf_private_pool_create(self.here.runtime, 0, &self.pool));
    for (size_t i = 0; i < BRANCHES; i++) {
        ASSERT_OK(gpubuf_context_use_pool(self.here.on[i], self.pool));
    }
    for (size_t made = 0; made < GRAPHS; made++) {
        episode *const uncaptured = &episodes[GRAPHS];
        uncaptured->count = 0;
        work(&self, uncaptured, STREAMS); /* which is still pending during the capture */
        capture(&self, &episodes[made]);
        launch_beside_other_work(&self, &episodes[made]);
        check(&self, uncaptured);
        launch_beside_other_work(&self, &episodes[random_between(&self.random, 0, made)]);
    }
    cr_assert_eq(counter(self.here.runtime, "private_pool_used"), 0);

    graph_launch(episodes[0].graph, stream_of(&self, 0));
    for (size_t i = 1; i < BRANCHES; i++) {
        ASSERT_OK(gpubuf_context_use_pool(self.here.on[i], NULL));
    }
    ASSERT_OK(gpubuf_private_pool_release(self.here.device, self.pool));
    ASSERT_OK(gpubuf_trim(self.here.runtime));
    check(&self, &episodes[0]);
    for (size_t i = 0; i <= GRAPHS; i++) {
        ASSERT_OK(gpubuf_free(self.here.device, episodes[i].witnesses));
        if (episodes[i].graph) {
            graph_destroy(episodes[i].graph);
        }
    }
    close_fixture(&self.here);
}

TEST_ON(GPU_STACKS, graphs, random_captures_keep_their_bytes)
{
    const char *const seed = getenv("MODEL_SEED");
    const char *const programs = getenv("MODEL_PROGRAMS");
    const uint64_t first = seed ? strtoull(seed, NULL, 10) : 1;
    for (uint64_t i = 0; i < (programs ? strtoull(programs, NULL, 10) : 1); i++) {
        run_program(stack, first + i);
    }
}
