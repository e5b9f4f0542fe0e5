/*
 * Copies and fills.
 *
 * SVM has no 2D copy, so each row is a command. A cl_mem laid over the memory would have one, but
 * OpenCL leaves it undefined to write one cl_mem from two queues at once, as a pool's users do.
 */
#include "plugins/strategy/opencl/opencl.h"

#include <string.h>

enum {
    /* clEnqueueSVMMemFill repeats a word: a power of two up to this, at an address it divides. */
    WIDEST_WORD = 128
};

static void count_command(opencl_instance *opencl)
{
    atomic_fetch_add_explicit(&opencl->commands, 1, memory_order_relaxed);
}

static gpubuf_status queue_copy(opencl_instance *opencl, cl_command_queue queue, void *to,
                                const void *from, size_t bytes)
{
    count_command(opencl);
    return OPENCL_CALL(opencl, EnqueueSVMMemcpy, queue, CL_FALSE, to, from, bytes, 0, NULL, NULL);
}

/* Rows with no gaps between them are one long row. */
static gpubuf_move with_rows_joined(gpubuf_move move)
{
    if (move.to_pitch == move.bytes && move.from_pitch == move.bytes) {
        move.bytes *= move.rows;
        move.rows = 1;
    }
    return move;
}

static gpubuf_status queue_moves(opencl_instance *opencl, cl_command_queue queue,
                                 const gpubuf_move *moves, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const gpubuf_move move = with_rows_joined(moves[i]);
        for (size_t row = 0; row < move.rows; row++) {
            TRY(queue_copy(opencl, queue, (char *)move.to + row * move.to_pitch,
                           (const char *)move.from + row * move.from_pitch, move.bytes));
        }
    }
    return OPENCL_CALL(opencl, Flush, queue);
}

/* Both directions: OpenCL tells them apart by the pointers. */
gpubuf_status opencl_transfer(void *self, gpubuf_queue queue, const gpubuf_move *moves,
                              size_t count, uint32_t flags)
{
    const gpubuf_status status = queue_moves(self, opencl_queue_of(queue.stream), moves, count);
    if (flags & GPUBUF_MOVE_PAGEABLE) {
        /* After a failure too: the rows queued before it must not outlive this call. */
        TRY(opencl_stream_synchronize(self, queue));
    }
    return status;
}

gpubuf_status opencl_copy_device(void *self, gpubuf_queue queue, int from_device,
                                 const gpubuf_move *moves, size_t count)
{
    assert(from_device == queue.device);
    (void)from_device;
    return queue_moves(self, opencl_queue_of(queue.stream), moves, count);
}

/* The driver has read `word` when this returns. */
static gpubuf_status queue_fill(opencl_instance *opencl, cl_command_queue queue, char *to,
                                size_t bytes, const char *word, size_t word_bytes)
{
    assert((uintptr_t)to % word_bytes == 0 && bytes % word_bytes == 0);
    _Alignas(WIDEST_WORD) char aligned[WIDEST_WORD];
    memcpy(aligned, word, word_bytes);
    count_command(opencl);
    return OPENCL_CALL(opencl, EnqueueSVMMemFill, queue, to, aligned, word_bytes, bytes, 0, NULL,
                       NULL);
}

/* The widest word that may be written at `to`, and is no longer than `most_bytes`. */
static size_t widest_word_at(const char *to, size_t most_bytes)
{
    size_t word_bytes = WIDEST_WORD;
    while (word_bytes > most_bytes || (uintptr_t)to % word_bytes) {
        word_bytes /= 2;
    }
    return word_bytes;
}

/*
 * For a pattern that is no word. Writes it once, word by word, since an upload of the caller's
 * memory would have to be waited for. Then copies double what is written until the row is full.
 */
static gpubuf_status fill_by_doubling(opencl_instance *opencl, cl_command_queue queue, char *row,
                                      size_t bytes, const char *pattern, size_t pattern_bytes)
{
    size_t done = 0;
    while (done < pattern_bytes) {
        const size_t word_bytes = widest_word_at(row + done, pattern_bytes - done);
        TRY(queue_fill(opencl, queue, row + done, word_bytes, pattern + done, word_bytes));
        done += word_bytes;
    }
    for (; done < bytes; done *= 2) {
        TRY(queue_copy(opencl, queue, row + done, row, min_size(done, bytes - done)));
    }
    return GPUBUF_OK;
}

static gpubuf_status fill_rows(opencl_instance *opencl, cl_command_queue queue, gpubuf_move move,
                               const char *pattern, size_t pattern_bytes)
{
    move.from_pitch = move.to_pitch;
    move = with_rows_joined(move);
    char *const first_row = move.to;
    if (widest_word_at(first_row, pattern_bytes) == pattern_bytes) {
        TRY(queue_fill(opencl, queue, first_row, move.bytes, pattern, pattern_bytes));
    } else {
        TRY(fill_by_doubling(opencl, queue, first_row, move.bytes, pattern, pattern_bytes));
    }
    for (size_t row = 1; row < move.rows; row++) {
        TRY(queue_copy(opencl, queue, first_row + row * move.to_pitch, first_row, move.bytes));
    }
    return GPUBUF_OK;
}

gpubuf_status opencl_fill(void *self, gpubuf_queue queue, const gpubuf_move *moves, size_t count,
                          const void *pattern, size_t pattern_bytes)
{
    opencl_instance *const opencl = self;
    /* Zeros are the usual pattern, and one byte repeated is a word at any address. */
    if (memcmp(pattern, (const char *)pattern + 1, pattern_bytes - 1) == 0) {
        pattern_bytes = 1;
    }
    for (size_t i = 0; i < count; i++) {
        TRY(fill_rows(opencl, opencl_queue_of(queue.stream), moves[i], pattern, pattern_bytes));
    }
    return OPENCL_CALL(opencl, Flush, opencl_queue_of(queue.stream));
}
