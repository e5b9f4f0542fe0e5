/* Sets a scene up and takes it down. */
#include "tests/scenario/scene.h"

scene open_scene(const test_stack *stack, const char *const *settings)
{
    scene self = {.stack = stack, .runtime = open_stack(stack, settings)};
    self.host = new_context(self.runtime, GPUBUF_HOST);
    for (size_t i = 0; i < STREAMS; i++) {
        self.on[i] = new_context(self.runtime, 0);
    }
    return self;
}

void release_contexts(const scene *self)
{
    REQUIRE_OK(gpubuf_context_release(self->host));
    for (size_t i = 0; i < STREAMS; i++) {
        REQUIRE_OK(gpubuf_context_release(self->on[i]));
    }
}

void close_scene(const scene *self)
{
    release_contexts(self);
    close_without_leaks(self->runtime);
}

void hold_back(const scene *self, gpubuf_context *context)
{
    if (self->stack->pooled) {
        stall(context);
    } else {
        delay(context);
    }
}

void let_go(const scene *self, gpubuf_context *context)
{
    if (self->stack->pooled) {
        resume(context);
    }
}

void *new_block(gpubuf_context *context, size_t bytes)
{
    void *block = NULL;
    REQUIRE_OK(gpubuf_malloc(context, bytes, &block));
    return block;
}

gpubuf_buffer *new_view(gpubuf_buffer *buffer, size_t offset, size_t length)
{
    gpubuf_buffer *view = NULL;
    REQUIRE_OK(gpubuf_buffer_view(buffer, offset, length, &view));
    return view;
}

gpubuf_buffer *new_filled(gpubuf_context *context, uint32_t value)
{
    gpubuf_buffer *buffer = new_words(gpubuf_context_runtime(context), WORDS);
    action_fill(context, buffer, value);
    return buffer;
}

void check_and_release(gpubuf_buffer *buffer, uint32_t value)
{
    require_buffer_holds(buffer, value);
    REQUIRE_OK(gpubuf_buffer_release(buffer));
}
