/*
 * Makes marked NaNs and looks for them. These are the bits of a word, as a float and as the upper
 * half of a double:
 *
 *            31    30..23    22     21  20   19     18  17      16  15..0
 *   float    sign  exponent  quiet  payload
 *   double   sign  exponent                  quiet  payload
 *   mark     0     ones      by the type     0      0   random  1   random
 *
 * A mark is a signalling NaN. Arithmetic sets its quiet bit, so `x[i] *= 2` changes a guard.
 */
#include "plugins/flow/check/nans.h"

#include "common/region.h"
#include "plugins/flow/check/poison.h"

#include <assert.h>
#include <string.h>

enum {
    MOST_UPLOADED_BYTES = 16 << 10 /* of stack; one upload saves a fill's dozen driver calls */
};

/* Bits 18 and 16 keep marks apart from the processors' own NaNs and from small negative numbers. */
static const uint32_t FIXED_BITS = 0x7F850000U, FIXED_VALUE = 0x7F810000U;
static const uint32_t RANDOM_BITS = 0x0002FFFFU;
static const uint32_t SIGN_AND_QUIET_BITS = 0x80480000U;
static const uint32_t REST_OF_DOUBLE_EXPONENT = 0x00700000U;
static const uint32_t SECOND_FLOAT_BIT = 0x00100000U; /* so that the two words always differ */
/* The same for both halves of a word, as a half or a bfloat16. */
static const uint32_t HALF_RANDOM_BITS = 0x003E003EU, HALF_VALUE = 0x00007F81U;

nan_mark nan_mark_make(uint64_t seed, size_t element_size)
{
    const bool has_halves = element_size % sizeof(float) == sizeof(float) / 2;
    nan_mark mark = {.is_for_halves = has_halves};
    poison_fill(seed, (unsigned char *)mark.words, 0, sizeof mark.words);
    for (size_t i = 0; i < COUNT_OF(mark.words); i++) {
        mark.words[i] &= has_halves ? HALF_RANDOM_BITS : RANDOM_BITS;
        mark.words[i] |= FIXED_VALUE | (has_halves ? HALF_VALUE : 0);
    }
    const bool has_doubles = element_size % sizeof(double) == 0 || element_size % 2 == 1;
    mark.words[1] |= has_doubles ? REST_OF_DOUBLE_EXPONENT : SECOND_FLOAT_BIT;
    return mark;
}

void nan_fill(nan_mark mark, unsigned char *image, size_t offset, size_t bytes)
{
    const unsigned char *const pattern = (const unsigned char *)mark.words;
    unsigned char *const start = image + offset;
    size_t done = 0;
    for (; done < min_size(bytes, sizeof mark.words); done++) {
        start[done] = pattern[(offset + done) % sizeof mark.words];
    }
    for (; done < bytes; done *= 2) {
        memcpy(start + done, start, min_size(done, bytes - done));
    }
}

gpubuf_status nan_fill_device(const gpubuf_services *services, gpubuf_timeline *timeline,
                              nan_mark mark, unsigned char *shadow, const gpubuf_region *row)
{
    assert(row->rows == 1 && row->offset % sizeof mark.words == 0 &&
           row->bytes % sizeof mark.words == 0);
    gpubuf_move move = {.bytes = row->bytes, .rows = 1};
    move.to = shadow + row->offset;
    const gpubuf_queue queue = services->timeline_queue(timeline);
    if (row->bytes > MOST_UPLOADED_BYTES) {
        return GPUBUF_STRATEGY_CALL(services->strategy, fill, queue, &move, 1, mark.words,
                                    sizeof mark.words);
    }
    unsigned char nans[MOST_UPLOADED_BYTES];
    nan_fill(mark, nans, 0, row->bytes);
    move.from = nans;
    return GPUBUF_STRATEGY_CALL(services->strategy, set_data, queue, &move, 1,
                                GPUBUF_MOVE_PAGEABLE);
}

bool nan_fills(nan_mark mark, const unsigned char *start, size_t bytes)
{
    assert(bytes >= sizeof mark.words);
    return memcmp(start, mark.words, sizeof mark.words) == 0 &&
           memcmp(start, start + sizeof mark.words, bytes - sizeof mark.words) == 0;
}

static bool was_seen(const nans_seen *seen, uint32_t word)
{
    for (size_t i = 0; i < seen->count; i++) {
        if (((seen->words[i] ^ word) & ~SIGN_AND_QUIET_BITS) == 0) {
            return true;
        }
    }
    return false;
}

static void look_at_row(nans_seen *seen, const unsigned char *image, size_t start, size_t end)
{
    uint32_t word = 0;
    for (size_t at = (start + sizeof word - 1) / sizeof word * sizeof word;
         at + sizeof word <= end && seen->count <= MAX_NANS_SEEN; at += sizeof word) {
        memcpy(&word, image + at, sizeof word);
        if ((word & FIXED_BITS) == FIXED_VALUE && !was_seen(seen, word)) {
            if (seen->count < MAX_NANS_SEEN) {
                seen->words[seen->count] = word;
            }
            seen->count++;
        }
    }
}

void nans_look(nans_seen *seen, const unsigned char *image, const gpubuf_region *region)
{
    for (size_t start = region->offset; start < region_end(region); start += region->stride) {
        look_at_row(seen, image, start, start + region->bytes);
    }
}

int nans_of_mark(const nans_seen *seen, nan_mark mark)
{
    if (seen->count > MAX_NANS_SEEN || mark.is_for_halves) {
        return 0;
    }
    return was_seen(seen, mark.words[0]) + was_seen(seen, mark.words[1]);
}
