/* Region geometry and sets of ranges, against one flag for each byte. */
#include "plugins/support/ranges/ranges.h"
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
    static const size_t strides[] = {2, 7, 16, 16, 16, 32, 50};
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
    for (const struct stretch *stretch = ranges_stretch_after(set, 0); stretch;
         stretch = ranges_stretch_after(set, stretch->end)) {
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
        }
        ranges_clear(&set);
    }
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
    cr_assert_null(set.root->pattern);
    cr_assert_eq(set.root->end, rows * tiles * width);
    ranges_clear(&set);
}
