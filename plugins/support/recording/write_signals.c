/* Blocks the signals of a failed write, and takes them before the program can. */
#include "plugins/support/recording/write_signals.h"

#include "common/compiler.h"

#include <errno.h>

static const int write_signals[] = {SIGPIPE, SIGXFSZ};

void write_signals_block(blocked_signals *out)
{
    sigemptyset(&out->ours);
    for (size_t i = 0; i < COUNT_OF(write_signals); i++) {
        sigaddset(&out->ours, write_signals[i]);
    }
    pthread_sigmask(SIG_BLOCK, &out->ours, &out->old_mask);
    for (size_t i = 0; i < COUNT_OF(write_signals); i++) {
        /* Only a signal that the program has blocked can be pending. */
        sigset_t pending;
        if (sigismember(&out->old_mask, write_signals[i]) && sigpending(&pending) == 0 &&
            sigismember(&pending, write_signals[i])) {
            sigdelset(&out->ours, write_signals[i]);
        }
    }
}

void write_signals_restore(const blocked_signals *blocked, bool may_have_failed)
{
    const struct timespec no_wait = {0};
    while (may_have_failed &&
           (sigtimedwait(&blocked->ours, NULL, &no_wait) > 0 || errno == EINTR)) {
    }
    pthread_sigmask(SIG_SETMASK, &blocked->old_mask, NULL);
}
