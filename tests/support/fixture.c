/* Opens and closes the fixture, and takes the steps that many tests share. */
#include "tests/support/fixture.h"

static fixture open_with_contexts(const test_stack *stack, const char *const *settings,
                                  size_t count)
{
    fixture self = {.stack = stack, .runtime = open_stack(stack, settings)};
    for (size_t i = 0; i < count; i++) {
        self.on[i] = new_context(self.runtime, 0);
    }
    self.host = new_context(self.runtime, GPUBUF_HOST);
    return self;
}

fixture open_fixture(const test_stack *stack, const char *const *settings)
{
    return open_with_contexts(stack, settings, 1);
}

fixture open_fixture_with_streams(const test_stack *stack, const char *const *settings)
{
    return open_with_contexts(stack, settings, STREAMS);
}

void release_fixture_contexts(const fixture *self)
{
    for (size_t i = 0; i < STREAMS && self->on[i]; i++) {
        REQUIRE_OK(gpubuf_context_release(self->on[i]));
    }
    REQUIRE_OK(gpubuf_context_release(self->host));
}

void close_fixture(const fixture *self)
{
    release_fixture_contexts(self);
    close_without_leaks(self->runtime);
}

void close_fixture_with(const fixture *self, gpubuf_buffer *const *buffers)
{
    for (; *buffers; buffers++) {
        REQUIRE_OK(gpubuf_buffer_release(*buffers));
    }
    close_fixture(self);
}

void hold_back(const fixture *self, gpubuf_context *context)
{
    if (self->stack->pooled) {
        stall(context);
    } else {
        delay(context);
    }
}

void let_go(const fixture *self, gpubuf_context *context)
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

gpubuf_buffer *new_view(gpubuf_buffer *buffer, size_t offset, size_t length)
{
    gpubuf_buffer *view = NULL;
    REQUIRE_OK(gpubuf_buffer_view(buffer, offset, length, &view));
    return view;
}

gpubuf_action *prepare(gpubuf_context *context, gpubuf_operand *operands, size_t count)
{
    gpubuf_action *action = NULL;
    REQUIRE_OK(gpubuf_prepare_action(context, operands, count, &action));
    return action;
}

gpubuf_action *open_action(gpubuf_context *context, gpubuf_operand operand)
{
    gpubuf_action *action = NULL;
    REQUIRE_OK(gpubuf_prepare_action(context, &operand, 1, &action));
    return action;
}

gpubuf_context *new_borrower(const fixture *self, gpubuf_stream stream, uint32_t flags)
{
    const gpubuf_context_options options = {
        .size = sizeof options, .flags = GPUBUF_CONTEXT_BORROW_STREAM | flags, .stream = stream};
    gpubuf_context *context = NULL;
    REQUIRE_OK(gpubuf_context_create_with(self->runtime, 0, &options, &context));
    return context;
}

gpubuf_action *begin_fill(gpubuf_context *context, gpubuf_operand operand, uint32_t value)
{
    gpubuf_action *action = NULL;
    REQUIRE_OK(gpubuf_prepare_action(context, &operand, 1, &action));
    kernel_fill(context, operand.pointer, value,
                operand.length == GPUBUF_TO_END ? gpubuf_buffer_length(operand.buffer)
                                                : operand.length);
    return action;
}

void reuse_block(gpubuf_context *context, const void *block)
{
    void *again = new_block(context, BYTES);
    REQUIRE(again == block, "the block was not reused");
    kernel_fill(context, again, UINT32_MAX, WORDS);
    require_block_holds(context, again, UINT32_MAX, WORDS);
    REQUIRE_OK(gpubuf_free(context, again));
}

void require_counter_at(const char *file, int line, const fixture *here, const char *name,
                        uint64_t expected)
{
    const uint64_t value = counter(here->runtime, name);
    if (value != expected) {
        fail_at(file, line, "%s is %ju, not %ju", name, (uintmax_t)value, (uintmax_t)expected);
    }
}

void require_moved_at(const char *file, int line, const fixture *here, size_t up, size_t down)
{
    if (here->stack->kind == GPUBUF_MEMORY_MANAGED) {
        return;
    }
    const bool mirrored = stack_is_mirrored(here->stack);
    require_counter_at(file, line, here, "bytes_to_device", mirrored ? up : 0);
    require_counter_at(file, line, here, "bytes_to_host", mirrored ? down : 0);
}
