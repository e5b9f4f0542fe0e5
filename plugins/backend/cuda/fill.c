/*
 * Fills device memory with a pattern of any size. One of 1, 2 or 4 bytes is a memset. Any other is
 * written once and then doubled by copies, so a failure may leave part of the range overwritten.
 */
#include "common/try.h"
#include "plugins/backend/cuda/contexts.h"
#include "plugins/backend/cuda/copy.h"
#include "plugins/backend/cuda/operations.h"

#include <string.h>

enum {
    WIDEST_WORD = 4, /* cuMemsetD32 */
    /* Enough for a complex double. Past that, one staged upload takes fewer calls. */
    MOST_PATTERN_MEMSETS = 8
};

/* The length after which the pattern repeats itself, as far as halving it can find: 1 for zeros. */
static size_t period_of(const char *pattern, size_t bytes)
{
    if (memcmp(pattern, pattern + 1, bytes - 1) == 0) {
        return 1;
    }
    while (bytes % 2 == 0 && memcmp(pattern, pattern + bytes / 2, bytes / 2) == 0) {
        bytes /= 2;
    }
    return bytes;
}

/* The widest memset word that divides each of some numbers, given their bitwise or. */
static size_t word_dividing(uintptr_t bits)
{
    bits |= WIDEST_WORD;
    return bits & -bits; /* the lowest bit that is set */
}

/* Sets every row to copies of the `word` bytes at `value`. */
static CUresult set_words(const cuda_driver *driver, CUstream stream, const gpubuf_move *move,
                          const char *value, size_t word)
{
    union {
        unsigned char narrow;
        unsigned short middle;
        unsigned wide;
    } as = {.wide = 0};
    memcpy(&as, value, word);
    const CUdeviceptr to = driver_address(move->to);
    const size_t pitch = move->to_pitch;
    const size_t width = move->bytes / word;
    const size_t rows = move->rows;
    if (word == 1) {
        return rows == 1 ? driver->MemsetD8Async(to, as.narrow, width, stream)
                         : driver->MemsetD2D8Async(to, pitch, as.narrow, width, rows, stream);
    }
    if (word == 2) {
        return rows == 1 ? driver->MemsetD16Async(to, as.middle, width, stream)
                         : driver->MemsetD2D16Async(to, pitch, as.middle, width, rows, stream);
    }
    return rows == 1 ? driver->MemsetD32Async(to, as.wide, width, stream)
                     : driver->MemsetD2D32Async(to, pitch, as.wide, width, rows, stream);
}

/* Writes the pattern once. Memsets carry their value with them, so a short one needs no staging. */
static gpubuf_status write_pattern(cuda_instance *cuda, gpubuf_queue queue, char *to,
                                   const char *pattern, size_t period)
{
    const size_t word = word_dividing((uintptr_t)to | period);
    if (period / word > MOST_PATTERN_MEMSETS) {
        const gpubuf_move upload = {.to = to, .from = pattern, .bytes = period, .rows = 1};
        return staging_move(cuda->staging, queue, STAGING_UP, &upload, 1);
    }
    gpubuf_status status = GPUBUF_OK;
    for (size_t at = 0; !status && at < period; at += word) {
        const gpubuf_move one = {.to = to + at, .bytes = word, .rows = 1};
        status = cuda_check(cuda, "cuMemsetAsync",
                            set_words(&cuda->driver, queue.stream, &one, pattern + at, word));
    }
    return status;
}

static gpubuf_status fill_by_doubling(cuda_instance *cuda, gpubuf_queue queue,
                                      const gpubuf_move *move, const char *pattern, size_t period)
{
    char *start = move->to;
    gpubuf_status status = write_pattern(cuda, queue, start, pattern, period);
    for (size_t done = period; !status && done < move->bytes; done *= 2) {
        const gpubuf_move more = {start + done, start, min_size(done, move->bytes - done), 1, 0, 0};
        status = copy_queue(cuda, queue, &more, 1);
    }
    const size_t pitch = move->to_pitch;
    for (size_t done = 1; !status && done < move->rows; done *= 2) {
        const size_t rows = min_size(done, move->rows - done);
        const gpubuf_move more = {start + done * pitch, start, move->bytes, rows, pitch, pitch};
        status = copy_queue(cuda, queue, &more, 1);
    }
    return status;
}

static gpubuf_status fill_move(cuda_instance *cuda, gpubuf_queue queue, gpubuf_move move,
                               const char *pattern, size_t period)
{
    move.from_pitch = move.to_pitch;
    move = move_flattened(move);
    const size_t pitch = move.rows > 1 ? move.to_pitch : 0;
    if (word_dividing((uintptr_t)move.to | pitch | period) == period &&
        pitch <= cuda->devices[queue.device].max_pitch) {
        const CUresult result = set_words(&cuda->driver, queue.stream, &move, pattern, period);
        if (result != CUDA_ERROR_INVALID_VALUE || move.rows == 1) {
            return cuda_check(cuda, "cuMemsetAsync", result);
        }
        copy_count_refusal(cuda, queue.device, &move);
    }
    return fill_by_doubling(cuda, queue, &move, pattern, period);
}

gpubuf_status cuda_fill(void *self, gpubuf_queue queue, const gpubuf_move *moves, size_t count,
                        const void *pattern, size_t pattern_bytes)
{
    cuda_scope scope;
    TRY(cuda_enter_stream(self, queue, &scope));
    gpubuf_status status = GPUBUF_OK;
    const size_t period = period_of(pattern, pattern_bytes);
    for (size_t i = 0; !status && i < count; i++) {
        status = fill_move(self, queue, moves[i], pattern, period);
    }
    cuda_leave(self, &scope);
    return status;
}
