/*
 * Makes poison and looks for it. Any fixed pattern is somebody's data, so poison is new noise each
 * time, and what is left of it is weighed against the odds of a program writing the same bytes.
 */
#include "plugins/flow/check/poison.h"

#include "common/region.h"

#include <limits.h>

enum {
    PROOF_BITS = 32, /* odds of one in 2^32 count as proof */
    WORD_BYTES = 4,
    CHANCE_DIVISOR = 64, /* four times as many lone bytes as match by chance */
};

/* A hash of the position, so that poison can be made again for any byte and need not be kept. */
static uint64_t poison_word(uint64_t seed, size_t offset)
{
    uint64_t noise = (seed + offset / sizeof noise) * 0x9E3779B97F4A7C15U;
    noise = (noise ^ (noise >> 32U)) * 0xD6E8FEB86659FD93U;
    noise = (noise ^ (noise >> 32U)) * 0xD6E8FEB86659FD93U;
    return noise ^ (noise >> 32U);
}

static unsigned char byte_of(uint64_t word, size_t offset)
{
    return (unsigned char)(word >> (offset % sizeof word * CHAR_BIT));
}

unsigned char poison_at(uint64_t seed, size_t offset)
{
    return byte_of(poison_word(seed, offset), offset);
}

void poison_fill(uint64_t seed, unsigned char *image, size_t offset, size_t bytes)
{
    uint64_t word = poison_word(seed, offset);
    for (size_t at = offset; at < offset + bytes; at++) {
        word = at % sizeof word ? word : poison_word(seed, at);
        image[at] = byte_of(word, at);
    }
}

/* What the runs of bytes that equal the poison add up to. */
typedef struct evidence {
    size_t first, end;     /* of the region */
    size_t position_bits;  /* log2 of the places where a run could start */
    size_t matches;        /* bytes */
    size_t proof_bits;     /* -log2 of the odds that the runs are chance */
    size_t example_length; /* of the first run that is a word long, or else the longest */
    size_t example_offset;
} evidence;

static void weigh_run(evidence *found, size_t end, size_t length)
{
    if (length == 0) {
        return;
    }
    /* A run at either end had no other place to be. */
    const bool at_edge = end - length == found->first || end == found->end;
    const size_t chance_bits = at_edge && length >= WORD_BYTES ? 0 : found->position_bits;
    found->matches += length;
    found->proof_bits += max_size(length * CHAR_BIT, chance_bits) - chance_bits;
    if (found->example_length < min_size(length, WORD_BYTES)) {
        found->example_length = length;
        found->example_offset = end - length;
    }
}

static void weigh_row(evidence *found, uint64_t seed, const unsigned char *image, size_t offset,
                      size_t end)
{
    uint64_t word = poison_word(seed, offset);
    size_t length = 0;
    for (size_t at = offset; at < end; at++) {
        word = at % sizeof word ? word : poison_word(seed, at);
        if (image[at] == byte_of(word, at)) {
            length++;
        } else {
            weigh_run(found, at, length);
            length = 0;
        }
    }
    weigh_run(found, end, length);
}

poison_result poison_find(uint64_t seed, const unsigned char *image, const gpubuf_region *region,
                          size_t *offset)
{
    const size_t total = region_size(region);
    evidence found = {
        .first = region->offset,
        .end = region_end(region),
        .position_bits = sizeof(long long) * CHAR_BIT - (size_t)__builtin_clzll(total),
    };
    for (size_t start = found.first; start < found.end; start += region->stride) {
        weigh_row(&found, seed, image, start, start + region->bytes);
    }
    *offset = found.example_offset;
    if (found.proof_bits >= PROOF_BITS || found.matches > total / CHANCE_DIVISOR + PROOF_BITS) {
        return POISON_LEFT;
    }
    return found.example_length >= WORD_BYTES ? POISON_MAYBE : POISON_GONE;
}
