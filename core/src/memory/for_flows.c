/* The operations that differ in the stack that flows get. */
#include "core/src/memory/for_flows.h"

#include <string.h>

static gpubuf_status alloc_for_flow(void *self, const gpubuf_request *request, gpubuf_block *out,
                                    gpubuf_fence_set *pending)
{
    const struct stack_for_flows *const stack = self;
    const gpubuf_strategy_stack *const strategy = stack->holder->strategy;
    gpubuf_request first = *request;
    first.flags &= ~(uint64_t)GPUBUF_REQUEST_LAST_TRY; /* the flow knows nothing of reclaiming */
    gpubuf_status status = GPUBUF_STRATEGY_CALL(strategy, alloc, &first, out, pending);
    if (status == GPUBUF_ERROR_OUT_OF_MEMORY) {
        status = reclaim_and_allocate(stack->holder, CALLER_IS_FLOW, &first, out, pending);
    }
    if (status == GPUBUF_ERROR_OUT_OF_MEMORY && first.flags != request->flags) {
        status = GPUBUF_STRATEGY_CALL(strategy, alloc, request, out, pending);
    }
    if (status == GPUBUF_OK) {
        usage_add_buffer(block_tables_usage(stack->tables, request->place), request->bytes);
    }
    return status;
}

static void free_for_flow(void *self, const gpubuf_block *block, uint32_t lane,
                          const gpubuf_fence *fences, size_t count)
{
    const struct stack_for_flows *const stack = self;
    usage_remove_buffer(block_tables_usage(stack->tables, block->place), block->bytes);
    GPUBUF_STRATEGY_CALL(stack->holder->strategy, free, block, lane, fences, count);
}

static bool extend_for_flow(void *self, gpubuf_block *block, size_t bytes,
                            gpubuf_fence_set *pending)
{
    const struct stack_for_flows *const stack = self;
    const size_t added = bytes - block->bytes;
    const bool is_extended =
        GPUBUF_STRATEGY_CALL(stack->holder->strategy, extend, block, bytes, pending);
    if (is_extended) {
        usage_add_buffer(block_tables_usage(stack->tables, block->place), added);
    }
    return is_extended;
}

void stack_for_flows_init(struct stack_for_flows *stack, struct memory_holder *holder,
                          struct block_tables *tables)
{
    *stack = (struct stack_for_flows){.holder = holder, .tables = tables};
    struct flat_stack *const flat = &stack->flat;
    flat->strategy = (gpubuf_strategy_stack){flat->selves, holder->strategy->ops};
    memcpy(flat->selves, holder->strategy->owners, STRATEGY_SLOTS * sizeof *flat->selves);
    flat->strategy.ops.alloc = alloc_for_flow;
    flat->strategy.ops.free = free_for_flow;
    flat->selves[GPUBUF_SLOT(gpubuf_strategy, alloc)] = stack;
    flat->selves[GPUBUF_SLOT(gpubuf_strategy, free)] = stack;
    if (flat->strategy.ops.extend) {
        flat->strategy.ops.extend = extend_for_flow;
        flat->selves[GPUBUF_SLOT(gpubuf_strategy, extend)] = stack;
    }
}
