/*
 * Catches work on the wrong stream. The context's stream is paused from prepare to register, so
 * whatever touches an operand during the pause is not ordered after that stream:
 *
 *   context's stream   sample, NaNs over inputs | pause | sample, inputs back | the right kernel
 *   default stream                               a wrong kernel
 *
 * A wrong kernel's writes make the two samples differ, and its reads get the NaNs. A pause ends by
 * itself after a few milliseconds, since the program may wait for the stream inside its action.
 * Timing thus decides whether a mistake is seen, but never makes a finding of a correct program.
 */
#ifndef PLUGINS_FLOW_CHECK_PAUSE_H
#define PLUGINS_FLOW_CHECK_PAUSE_H

#include "plugins/flow/check/findings.h"
#include "plugins/flow/check/operand.h"

typedef struct stream_pause stream_pause;

/* For an action whose operands are all open. `*out` stays NULL where it is not possible. */
gpubuf_status pause_begin(checker *check, const gpubuf_lane *lane, const checked_operand *operands,
                          size_t count, stream_pause **out);

/* Gives the default streams a moment to finish, then lets the context's stream run, if paused. */
void pause_resume(checker *check, const gpubuf_lane *lane);

/* After pause_resume(): compares the samples and frees them. Blocks. NULL is allowed. */
void pause_end(stream_pause *self, const name *action, finding *first);

#endif
