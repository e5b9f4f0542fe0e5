/* The `check` flow draws its seeds at random, so what it promises must hold for every one. */
#include "common/region.h"
#include "plugins/flow/check/nans.h"
#include "plugins/flow/check/poison.h"
#include "tests/support/support.h"

#include <criterion/criterion.h>
#include <math.h>

enum {
    SEEDS = 1 << 17 /* as many as a mark's word has values */
};

/* How many words of its own mark are known again in the bytes from `start` to `end`. */
static int words_traced(uint64_t seed, size_t element_size, size_t start, size_t end)
{
    unsigned char image[16];
    const nan_mark mark = nan_mark_make(seed, element_size);
    nan_fill(mark, image, 0, sizeof image);
    const gpubuf_region read = region_between(start, end);
    nans_seen seen = {0};
    nans_look(&seen, image, &read);
    return nans_of_mark(&seen, mark);
}

Test(marks, every_mark_of_floats_or_doubles_is_traced_and_none_of_halves)
{
    size_t wrong = 0;
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        wrong += words_traced(seed, sizeof(float), 0, 4) != 1;
        wrong += words_traced(seed, sizeof(float), 4, 8) != 1;
        wrong += words_traced(seed, sizeof(float), 4, 12) != 2;
        wrong += words_traced(seed, sizeof(double), 8, 16) != 2;
        wrong += words_traced(seed, sizeof(uint16_t), 0, 16) != 0;
    }
    cr_assert_eq(wrong, 0, "%zu reads were traced wrongly", wrong);
}

Test(marks, every_mark_is_a_nan_of_its_type)
{
    size_t numbers = 0;
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        float floats[2];
        double wide = 0;
        uint16_t halves[4];
        nan_fill(nan_mark_make(seed, sizeof *floats), (unsigned char *)floats, 0, sizeof floats);
        nan_fill(nan_mark_make(seed, sizeof wide), (unsigned char *)&wide, 0, sizeof wide);
        nan_fill(nan_mark_make(seed, sizeof *halves), (unsigned char *)halves, 0, sizeof halves);
        numbers += !isnan(floats[0]) + !isnan(floats[1]) + !isnan(wide);
        for (size_t i = 0; i < COUNT_OF(halves); i++) {
            numbers += (halves[i] & 0x7FFFU) <= 0x7F80U; /* a bfloat16's infinity */
        }
    }
    cr_assert_eq(numbers, 0, "%zu elements were numbers", numbers);
}

Test(marks, a_word_of_poison_at_either_end_is_always_found_and_written_bytes_never_are)
{
    const gpubuf_region operand = region_between(0, 64);
    size_t wrong = 0;
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        unsigned char image[64] = {0};
        size_t at = 0;
        wrong += poison_find(seed, image, &operand, &at) != POISON_GONE;
        poison_fill(seed, image, seed % 2 ? 0 : sizeof image - WORD, WORD);
        wrong += poison_find(seed, image, &operand, &at) != POISON_LEFT;
    }
    cr_assert_eq(wrong, 0, "%zu operands were judged wrongly", wrong);
}
