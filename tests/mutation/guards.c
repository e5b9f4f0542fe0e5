/* Steps that the guard tests share. */
#include "tests/mutation/guards.h"

scene open_guarded(const test_stack *stack, const char *const *settings)
{
    standin_or_skip();
    return open_scene(stack, settings);
}

gpubuf_context *new_borrower(const scene *self, gpubuf_stream stream, uint32_t flags)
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

void require_nothing_pending(void)
{
    REQUIRE(standin()->pending() == 0, "%zu operations are pending", standin()->pending());
}

void reuse_block(gpubuf_context *context, const void *block)
{
    void *again = new_block(context, BYTES);
    REQUIRE(again == block, "the block was not reused");
    kernel_fill(context, again, UINT32_MAX, WORDS);
    require_block_holds(context, again, UINT32_MAX, WORDS);
    REQUIRE_OK(gpubuf_free(context, again));
}
