/* The setting of most scenarios: a runtime, a host context and four contexts on one device. */
#ifndef TESTS_SCENARIO_SCENE_H
#define TESTS_SCENARIO_SCENE_H

#include "tests/support/support.h"

#define PER_THREAD_STREAM ((gpubuf_stream)0x2)

enum {
    WORDS = 1024, /* in a small buffer */
    STREAMS = 4,
};

typedef struct {
    const test_stack *stack;
    gpubuf_runtime *runtime;
    gpubuf_context *host;
    gpubuf_context *on[STREAMS];
} scene;

scene open_scene(const test_stack *stack, const char *const *settings);
void release_contexts(const scene *self);
/* Releases the contexts, closes the runtime and checks for leaks. */
void close_scene(const scene *self);

/* stall() and resume() for a stream whose memory is freed meanwhile. Without a pool a free
   blocks, so there the work is only late. */
void hold_back(const scene *self, gpubuf_context *context);
void let_go(const scene *self, gpubuf_context *context);

void *new_block(gpubuf_context *context, size_t bytes);
gpubuf_buffer *new_view(gpubuf_buffer *buffer, size_t offset, size_t length);
/* A small buffer that the context has filled. */
gpubuf_buffer *new_filled(gpubuf_context *context, uint32_t value);
void check_and_release(gpubuf_buffer *buffer, uint32_t value);

#endif
