/* For LD_PRELOAD: makes threads yield or nap at random around each mutex, so that a run meets
   schedules that would otherwise be rare. That happens once in JITTER_ONE_IN times. */
#include "tests/support/random.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    DEFAULT_ONE_IN = 32,
    NAP_ONE_IN = 3,
    LONG_NAP_ONE_IN = 50,  /* of the naps */
    LONG_NAP_NS = 2000000, /* in which other threads get through whole actions */
};

typedef int mutex_function(pthread_mutex_t *);

static pthread_once_t once = PTHREAD_ONCE_INIT;
static mutex_function *next_lock, *next_unlock;
static uint64_t one_in;
/* This model never allocates, which would take a mutex in some allocators. */
static _Thread_local uint64_t state __attribute__((tls_model("initial-exec")));

static mutex_function *find_next(const char *name)
{
    const void *const symbol = dlsym(RTLD_NEXT, name);
    mutex_function *function = NULL;
    memcpy((void *)&function, (const void *)&symbol, sizeof symbol);
    return function;
}

static void start(void)
{
    const char *const text = getenv("JITTER_ONE_IN");
    one_in = text ? strtoull(text, NULL, 10) : DEFAULT_ONE_IN;
    next_lock = find_next("pthread_mutex_lock");
    next_unlock = find_next("pthread_mutex_unlock");
}

static void maybe_give_way(void)
{
    state = state ? state : (uintptr_t)&state; /* which differs between threads, and between runs */
    if (!one_in || !random_one_in(&state, one_in)) {
        return;
    }
    const int callers_errno = errno;
    if (random_one_in(&state, NAP_ONE_IN)) {
        const long nanoseconds = random_one_in(&state, LONG_NAP_ONE_IN) ? LONG_NAP_NS : 1;
        nanosleep(&(struct timespec){.tv_nsec = nanoseconds}, NULL);
    } else {
        sched_yield();
    }
    errno = callers_errno;
}

__attribute__((visibility("default"))) int pthread_mutex_lock(pthread_mutex_t *mutex)
{
    pthread_once(&once, start);
    maybe_give_way();
    return next_lock(mutex);
}

__attribute__((visibility("default"))) int pthread_mutex_unlock(pthread_mutex_t *mutex)
{
    pthread_once(&once, start);
    const int result = next_unlock(mutex);
    maybe_give_way();
    return result;
}
