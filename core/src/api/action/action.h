/*
 * An action: the operands of one kernel, library call or CPU access, from prepare to register.
 *
 * The core turns each operand that is not empty into an *access*, in bytes, and gives the flow a
 * *task* that lists them. An action that has ended is kept as its context's *spare*, and the next
 * prepare fills that in. A prefetch or a discard borrows the spare's task without opening it.
 */
#ifndef CORE_SRC_API_ACTION_ACTION_H
#define CORE_SRC_API_ACTION_ACTION_H

#include "core/src/api/context/open_actions.h"

/* gpubuf_prepare_action_with, with any task flags, on behalf of `call`. */
gpubuf_status action_prepare(gpubuf_context *context, gpubuf_operand *operands, size_t count,
                             uint32_t flags, const char *label, const char *call,
                             gpubuf_action **out);

/* The same, but a failure is left out of the context's error record. */
gpubuf_status action_prepare_quietly(gpubuf_context *context, gpubuf_operand *operands,
                                     size_t count, uint32_t flags, const char *label,
                                     const char *call, gpubuf_action **out);

enum task_kind {
    TASK_SYNCHRONIZE,
    TASK_PREFETCH,
    TASK_ALLOCATE, /* a prefetch of READ operands as if for writing, which moves nothing */
    TASK_DISCARD
};

/* Gives the flow a task that is never open. */
gpubuf_status task_run(gpubuf_context *context, const gpubuf_operand *operands, size_t count,
                       enum task_kind kind, const char *call);

#endif
