/* For the tests that each go red when one wait, fence or invalidation is removed. Most leave the
   verdict to the stand-in's race detector, and all need its controls. */
#ifndef TESTS_MUTATION_GUARDS_H
#define TESTS_MUTATION_GUARDS_H

#include "common/compiler.h"
#include "tests/scenario/scene.h"

enum {
    BYTES = WORDS * WORD
};

/* open_scene(), or skips the test without the stand-in. */
scene open_guarded(const test_stack *stack, const char *const *settings);

/* A context on the caller's stream, with more GPUBUF_CONTEXT_ flags. */
gpubuf_context *new_borrower(const scene *self, gpubuf_stream stream, uint32_t flags);

/* Prepares one contiguous operand and fills it. */
gpubuf_action *begin_fill(gpubuf_context *context, gpubuf_operand operand, uint32_t value);

/* Requires the host to have waited for all that was queued. */
void require_nothing_pending(void);

/* Requires the context to be given `block` again, and overwrites and frees it. */
void reuse_block(gpubuf_context *context, const void *block);

#endif
