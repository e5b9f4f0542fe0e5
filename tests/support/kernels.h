/* Kernels and whole actions on 32-bit words, for any context. They always run late: a GPU runs the
   slow kernel of gpu_kernel.h, and the stand-in puts work off. With no device, or in a host
   context, the CPU does the work at once. All abort on failure. */
#ifndef TESTS_SUPPORT_KERNELS_H
#define TESTS_SUPPORT_KERNELS_H

#include <gpubuf/gpubuf.h>
#include <gpubuf/strategy.h>

/* On pointers of the context's side, from an action or gpubuf_malloc(). On the stand-in they are
   a memset and a copy, and count as one driver call each. */
void kernel_fill(gpubuf_context *context, void *to, uint32_t value, size_t words);
void kernel_copy(gpubuf_context *context, void *to, const void *from, size_t words);

/* Copies rows of any bytes. On the stand-in it is a launch, which is never counted or failed as a
   driver call, and which checks that the context's device can reach both sides. */
void kernel_move(gpubuf_context *context, gpubuf_move move);

/* Once it has run, the device answers GPUBUF_ERROR_DEVICE_FAULT for the rest of the process. */
void kernel_trap(gpubuf_context *context);

/* The same on any CUDA stream. A special stream is that of the thread's current context. */
void stream_fill(gpubuf_stream stream, void *to, uint32_t value, size_t words);
void stream_move(gpubuf_stream stream, gpubuf_move move);
void stream_trap(gpubuf_stream stream);

/* Waits for the context's stream, then fetches words from a pointer of its side. */
void fetch_words(gpubuf_context *context, uint32_t *to, const void *from, size_t words);

/* Requires every one of those words to be `value`. */
void require_block_holds(gpubuf_context *context, const void *block, uint32_t value, size_t words);

/* A new buffer of 32-bit elements. */
gpubuf_buffer *new_words(gpubuf_runtime *runtime, size_t words);

/* One action each, on whole buffers of equal size; use views for parts. */
void action_fill(gpubuf_context *context, gpubuf_buffer *buffer, uint32_t value);
void action_copy(gpubuf_context *context, gpubuf_buffer *to, gpubuf_buffer *from);

/* Prepares and registers one operand, and launches nothing. */
void action_touch(gpubuf_context *context, gpubuf_operand operand);

/* Requires every word to be `value`, reading with gpubuf_get_data(). */
void require_buffer_holds(gpubuf_buffer *buffer, uint32_t value);

#endif
