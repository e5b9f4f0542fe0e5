/* Region geometry and sets of ranges, against one flag for each byte. */
#include "plugins/support/ranges/layers.h"
#include "plugins/support/ranges/tree.h"
#include "tests/support/random.h"
#include "tests/support/support.h"

enum {
    UNIVERSE = 600
};

typedef struct {
    uint8_t at[UNIVERSE];
} flags;

/* Strides come from a short list, so that equal and unequal periods both meet often. */
static gpubuf_region random_region(uint64_t *seed)
{
    static const size_t strides[] = {2, 3, 7, 12, 16, 16, 16, 32, 50, 96, 101};
    const size_t offset = random_below(seed, UNIVERSE);
    const size_t stride = strides[random_below(seed, COUNT_OF(strides))];
    const size_t bytes = random_between(seed, 1, min_size(stride, UNIVERSE - offset));
    if (random_one_in(seed, 4)) {
        return region_between(offset, random_between(seed, offset + 1, UNIVERSE));
    }
    const size_t most_rows = (UNIVERSE - offset - bytes) / stride + 1;
    return region_of_rows(offset, bytes, random_between(seed, 1, most_rows), stride);
}

static bool count_bytes(void *user, const gpubuf_region *region)
{
    flags *const counts = user;
    if (region->bytes == 0 || region_end(region) > UNIVERSE) {
        cr_assert_fail("a region is empty or out of bounds");
    }
    for (size_t row = 0; row < region->rows; row++) {
        for (size_t column = 0; column < region->bytes; column++) {
            counts->at[region->offset + row * region->stride + column]++;
        }
    }
    return true;
}

static flags flags_of(const gpubuf_region *region)
{
    flags result = {{0}};
    count_bytes(&result, region);
    return result;
}

static size_t stretch_count(const ranges *set)
{
    size_t count = 0;
    for (const struct stretch *stretch = tree_first_after(set, 0); stretch;
         stretch = tree_first_after(set, stretch->end)) {
        count++;
    }
    return count;
}

TEST(ranges, geometry_is_exact)
{
    uint64_t seed = 1;
    for (int round = 0; round < 30000; round++) {
        const gpubuf_region a = random_region(&seed);
        const gpubuf_region b = random_region(&seed);
        const gpubuf_region both = region_around(&a, &b, UNIVERSE);
        const flags in_a = flags_of(&a);
        const flags in_b = flags_of(&b);
        const flags in_both = flags_of(&both);
        bool overlaps = false;
        bool contains = true;
        bool surrounds = true;
        for (size_t i = 0; i < UNIVERSE; i++) {
            overlaps = overlaps || (in_a.at[i] && in_b.at[i]);
            contains = contains && in_a.at[i] >= in_b.at[i];
            surrounds = surrounds && in_both.at[i] >= (in_a.at[i] | in_b.at[i]);
        }
        if (region_overlaps(&a, &b) != overlaps || region_contains(&a, &b) != contains ||
            !surrounds) {
            cr_assert_fail("round %d", round);
        }
    }
}

static bool agrees(const ranges *set, const flags *model, const gpubuf_region *asked, bool member)
{
    const flags in_asked = flags_of(asked);
    flags shown = {{0}};
    bool any = false;
    bool same = ranges_walk(set, asked, member, count_bytes, &shown);
    for (size_t i = 0; i < UNIVERSE; i++) {
        same = same && shown.at[i] == (in_asked.at[i] && model->at[i] == member);
        any = any || shown.at[i];
    }
    flags roughly = {{0}};
    same = same && ranges_walk_roughly(set, asked, member, count_bytes, &roughly);
    for (size_t i = 0; i < UNIVERSE; i++) {
        same = same && (roughly.at[i] ? in_asked.at[i] : !shown.at[i]);
    }
    return same && any == (member ? ranges_intersect(set, asked) : !ranges_cover(set, asked));
}

TEST(ranges, a_set_agrees_with_one_flag_a_byte)
{
    for (uint64_t program = 0; program < 400; program++) {
        uint64_t seed = program;
        ranges set = {0};
        flags model = {{0}};
        for (int step = 0; step < 30; step++) {
            const gpubuf_region changed = random_region(&seed);
            const gpubuf_region asked = random_region(&seed);
            const bool member = random_one_in(&seed, 2);
            const flags in_changed = flags_of(&changed);
            for (size_t i = 0; i < UNIVERSE; i++) {
                model.at[i] = in_changed.at[i] ? member : model.at[i];
            }
            if (!(member ? ranges_add(&set, &changed) : ranges_remove(&set, &changed)) ||
                !agrees(&set, &model, &asked, true) || !agrees(&set, &model, &asked, false)) {
                cr_assert_fail("program %d, step %d", (int)program, step);
            }
            cr_assert_eq(set.root != NULL, memchr(model.at, 1, UNIVERSE) != NULL);
        }
        ranges_clear(&set);
    }
}

static flags members_of(const ranges *set)
{
    const gpubuf_region all = region_between(0, UNIVERSE);
    flags members = {{0}};
    (void)ranges_walk(set, &all, true, count_bytes, &members);
    return members;
}

/* The program is linked with --wrap=malloc. A sanitizer's library must see the wrapper too. */
static uint64_t mallocs_until_failure;
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
void *__real_malloc(size_t bytes);
__attribute__((visibility("default"))) void *__wrap_malloc(size_t bytes);
void *__wrap_malloc(size_t bytes)
{
    return mallocs_until_failure && --mallocs_until_failure == 0 ? NULL : __real_malloc(bytes);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* Fails each allocation of the change in turn, until there is none left, and gives how many failed.
 */
static uint64_t change_despite_failures(ranges *set, const gpubuf_region *region, bool member)
{
    const flags in_region = flags_of(region);
    for (uint64_t nth = 1;; nth++) {
        const flags before = members_of(set);
        mallocs_until_failure = nth;
        const bool ok = ranges_set(set, region, member);
        mallocs_until_failure = 0;
        const flags after = members_of(set);
        for (size_t i = 0; i < UNIVERSE; i++) {
            const bool as_asked = in_region.at[i] && after.at[i] == member;
            REQUIRE(as_asked || (after.at[i] == before.at[i] && !(ok && in_region.at[i])),
                    "byte %zu is wrong after fault %ju", i, (uintmax_t)nth);
        }
        if (ok) {
            return nth - 1;
        }
    }
}

TEST(ranges, a_failed_change_leaves_each_byte_as_it_was_or_as_asked)
{
    uint64_t failures = 0;
    for (uint64_t program = 0; program < 40; program++) {
        uint64_t seed = program;
        ranges set = {0};
        for (int step = 0; step < 20; step++) {
            const gpubuf_region changed = random_region(&seed);
            failures += change_despite_failures(&set, &changed, random_one_in(&seed, 2));
        }
        ranges_clear(&set);
    }
    cr_assert_gt(failures, 1000);
}

static size_t layer_count(const ranges *set)
{
    size_t count = 0;
    for (const struct stretch *stretch = tree_first_after(set, 0); stretch;
         stretch = tree_first_after(set, stretch->end)) {
        for (const struct layer *layer = stretch->layers; layer; layer = layer->below) {
            count++;
        }
    }
    return count;
}

static bool count_piece(void *count, const gpubuf_region *piece)
{
    (void)piece;
    ++*(size_t *)count;
    return true;
}

/* Puts the regions in, takes them out of the whole, and both again, as a halo exchange does. */
static void require_small(const gpubuf_region *regions, size_t count, size_t bytes)
{
    const gpubuf_region all = region_between(0, bytes);
    ranges set = {0};
    for (size_t round = 0; round < 6; round++) {
        const bool member = round % 2 == 0;
        cr_assert(round >= 4 || ranges_set(&set, &all, !member));
        for (size_t i = 0; i < count; i++) {
            cr_assert(ranges_set(&set, &regions[(i + round) % count], member));
        }
        for (size_t i = 0; i < count; i++) {
            cr_assert_not(ranges_any(&set, &regions[i], !member));
        }
        cr_assert_leq(stretch_count(&set), 2 * count + 1);
        cr_assert_leq(layer_count(&set), (2 * count + 1) * count);
        size_t pieces = 0;
        cr_assert(ranges_walk_roughly(&set, &all, member, count_piece, &pieces));
        cr_assert_leq(pieces, 3 * count * count);
    }
    ranges_clear(&set);
}

TEST(ranges, mixed_strides_cost_the_same_whatever_their_rows)
{
    for (size_t n = 10; n <= 1000; n *= 10) {
        const gpubuf_region faces[] = {region_of_rows(0, 1, n * n, n),
                                       region_of_rows(0, n, n, n * n),
                                       region_between(0, n * n),
                                       region_of_rows(n - 1, 1, n * n, n),
                                       region_of_rows(n * (n - 1), n, n, n * n),
                                       region_between(n * n * (n - 1), n * n * n)};
        require_small(faces, COUNT_OF(faces), n * n * n);
        const size_t rows = 10 * n;
        const gpubuf_region primes[] = {region_of_rows(0, 1, rows, 97),
                                        region_of_rows(5, 2, rows, 101),
                                        region_of_rows(9, 1, rows, 103)};
        require_small(primes, COUNT_OF(primes), 104 * rows);
    }
}

TEST(ranges, any_number_of_strides_stays_exact)
{
    enum {
        BYTES = 3000
    };
    static uint8_t model[BYTES];
    ranges set = {0};
    for (size_t stride = 200; stride < 500; stride++) {
        const size_t rows = (BYTES - 1) / stride + 1;
        const gpubuf_region region = region_of_rows(0, 1 + stride % 3, rows, stride);
        const bool member = stride % 4 != 3;
        cr_assert(ranges_set(&set, &region, member));
        for (size_t i = 0; i < BYTES; i++) {
            model[i] = i % stride < region.bytes ? member : model[i];
        }
        cr_assert_leq(layers_count(tree_first_after(&set, 0)->layers), 128);
    }
    for (size_t i = 0; i < BYTES; i++) {
        const gpubuf_region one = region_between(i, i + 1);
        cr_assert_eq(ranges_intersect(&set, &one), model[i], "byte %d", (int)i);
    }
    ranges_clear(&set);
}

TEST(ranges, tiles_cost_the_same_whatever_their_rows)
{
    const size_t rows = 1000000;
    const size_t width = 64;
    const size_t tiles = 8;
    ranges set = {0};
    for (size_t tile = 0; tile < tiles; tile++) {
        const gpubuf_region region = region_of_rows(tile * width, width, rows, tiles * width);
        cr_assert(ranges_add(&set, &region));
        cr_assert_leq(stretch_count(&set), 3);
    }
    cr_assert_eq(stretch_count(&set), 1);
    cr_assert_null(set.root->layers);
    cr_assert_eq(set.root->end, rows * tiles * width);
    ranges_clear(&set);
}
