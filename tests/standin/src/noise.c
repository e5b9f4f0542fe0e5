/* Fills fresh memory with noise, without paying for pages that nobody touches. */
#include "tests/standin/src/memory.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    PAGE = 4096,
    SMALL_BLOCK = 256 << 10, /* up to this, filling is cheaper than mapping the noise file */
    /* A large block repeats one tile of the file. Linux allows a process about 65,000 mappings. */
    MIN_TILE = 4 << 20,
    MAX_TILES = 1024
};

static struct {
    uint64_t words[2 * PAGE / sizeof(uint64_t)];
    uint64_t draws;
    int file; /* large host blocks are private mappings of this file, over and over */
    size_t file_bytes;
} noise;

/* A page of noise. It does not use random_below, so that sizes do not change the schedule. */
static const uint8_t *draw(void)
{
    if (!noise.draws)
        for (size_t i = 0; i < sizeof noise.words / sizeof *noise.words; i++)
            noise.words[i] = scramble(scramble(driver.settings.seed) + i + 1);
    return (const uint8_t *)noise.words + scramble(++noise.draws) % PAGE;
}

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

static size_t bitmap_bytes(const struct used_pages *used_pages)
{
    return used_pages->bytes / PAGE / 8 + 1;
}

void noise_on_first_use(struct used_pages *used_pages, uint8_t *base, size_t offset, size_t bytes,
                        bool overwrites)
{
    if (!used_pages->bits)
        used_pages->bits = private_alloc_zeroed(bitmap_bytes(used_pages));
    for (size_t page = offset / PAGE; page * PAGE < offset + bytes; page++) {
        const uint8_t bit = (uint8_t)(1U << page % 8);
        if (used_pages->bits[page / 8] & bit)
            continue;
        used_pages->bits[page / 8] |= bit;
        const size_t start = page * PAGE;
        const size_t size = smaller(PAGE, used_pages->bytes - start);
        if (!overwrites || start < offset || start + size > offset + bytes)
            memcpy(base + start, draw(), size);
    }
}

void used_pages_fill(struct used_pages *used_pages)
{
    if (!used_pages->bits)
        used_pages->bits = private_alloc(bitmap_bytes(used_pages));
    memset(used_pages->bits, 0xff, bitmap_bytes(used_pages));
}

void used_pages_clear(struct used_pages *used_pages)
{
    private_free(used_pages->bits, bitmap_bytes(used_pages));
    used_pages->bits = NULL;
}

static void extend_file(size_t bytes)
{
    if (!noise.file_bytes)
        noise.file = memfd_create("standin-noise", MFD_CLOEXEC);
    for (; noise.file_bytes < bytes; noise.file_bytes += PAGE)
        if (write(noise.file, draw(), PAGE) != PAGE)
            fatal("memfd", "cannot write the noise file");
}

static void *alloc_large(size_t bytes)
{
    size_t tile = MIN_TILE;
    while (bytes / tile > MAX_TILES)
        tile *= 2;
    extend_file(smaller(tile, bytes));
    uint8_t *block = private_map(bytes, PROT_NONE);
    for (size_t at = 0; block && at < bytes; at += tile) {
        if (mmap(block + at, smaller(tile, bytes - at), PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, noise.file, 0) == MAP_FAILED) {
            private_unmap(block);
            return NULL;
        }
    }
    return block;
}

static size_t padded(size_t bytes)
{
    return bytes < ALLOCATION_ALIGNMENT ? ALLOCATION_ALIGNMENT : bytes;
}

void *noise_alloc(size_t bytes)
{
    if (bytes > SMALL_BLOCK)
        return alloc_large(bytes);
    uint8_t *block = private_alloc(padded(bytes));
    for (size_t at = 0; at < bytes; at += PAGE)
        memcpy(block + at, draw(), smaller(PAGE, bytes - at));
    return block;
}

void noise_free(void *block, size_t bytes)
{
    if (bytes > SMALL_BLOCK)
        private_unmap(block);
    else
        private_free(block, padded(bytes));
}

/* The file stays, since writing it again would be most of the cost of a short run. */
void noise_reset(void)
{
    noise.draws = 0;
}
