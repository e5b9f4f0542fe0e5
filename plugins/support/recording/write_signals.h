/*
 * Keeps the signals of a failed write, SIGPIPE and SIGXFSZ, from the program. Either would end it.
 * They are blocked in this thread alone, so the program's own handlers and writes are as before.
 */
#ifndef PLUGINS_SUPPORT_RECORDING_WRITE_SIGNALS_H
#define PLUGINS_SUPPORT_RECORDING_WRITE_SIGNALS_H

#include <signal.h>
#include <stdbool.h>

typedef struct blocked_signals {
    sigset_t old_mask;
    sigset_t ours; /* those of the two that were not pending already */
} blocked_signals;

void write_signals_block(blocked_signals *out);

/* If a write may have failed meanwhile, first discards what it raised. */
void write_signals_restore(const blocked_signals *blocked, bool may_have_failed);

#endif
