/* Counting forks. */
#include "core/src/base/process.h"

#include "core/src/base/checks.h"
#include "core/src/base/log.h"

#include <pthread.h>
#include <stdatomic.h>

unsigned fork_generation;

static void after_fork_in_child(void)
{
    fork_generation++;
    log_after_fork();
}

/* Two first opens may both register the handler; counting a fork twice does no harm. */
gpubuf_status watch_for_forks(void)
{
    static atomic_bool watching;
    if (!atomic_load(&watching)) {
        if (pthread_atfork(NULL, NULL, after_fork_in_child) != 0) {
            return fail_malloc("a runtime");
        }
        atomic_store(&watching, true);
    }
    return GPUBUF_OK;
}
