/*
 * Bytes that an action's end could not copy to the real buffer, because the driver failed. An
 * action ends whatever happens, so they are kept, and saved before anything next uses the buffer.
 */
#ifndef PLUGINS_FLOW_CHECK_UNSAVED_H
#define PLUGINS_FLOW_CHECK_UNSAVED_H

#include "plugins/flow/check/operand.h"

/* Keeps what a registered operand wrote in its shadow. */
void unsaved_keep_write(const checked_operand *operand);

/* Keeps the contents of an operand that was poisoned in place and then cancelled. */
void unsaved_keep_contents(const checked_operand *operand);

/* Whether any of the task's buffers has such bytes. */
bool unsaved_concerns(checker *check, const gpubuf_task *task);

/*
 * Saves those of the task's buffers, by actions on its context. The task is not open. It saves even
 * bytes that the task does not use, since its guards might overwrite them in their shadow.
 */
gpubuf_status unsaved_save(checker *check, const gpubuf_task *task);

/* For a buffer whose contents no longer matter, and which no other thread is using. */
void unsaved_drop(checker *check, buffer_record *buffer);

#endif
