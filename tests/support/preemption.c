/* Stands between the whole process and the C library's mutexes. */
#include "tests/support/preemption.h"

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

enum {
    /* After this the job is taken to be blocked. A wrong guess only tries another schedule. */
    MOST_LOOKS = 50,
    LOOK_MICROSECONDS = 50
};

typedef int mutex_function(pthread_mutex_t *);

typedef struct {
    preemption *list;
    size_t count, points;
} plan;

static _Thread_local plan planned;

static void begin_job(preemption *self)
{
    self->has_begun = true;
    actor_begin(&self->thread, self->job, self->argument);
    for (int looks = 0; self->thread.busy && looks < MOST_LOOKS; looks++) {
        usleep(LOOK_MICROSECONDS);
    }
}

static void pass_point(void)
{
    planned.points++;
    for (size_t i = 0; i < planned.count; i++) {
        if (planned.list[i].point == planned.points) {
            begin_job(&planned.list[i]);
        }
    }
}

void preemptions_begin(preemption *list, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        actor_start(&list[i].thread);
    }
    planned = (plan){.list = list, .count = count};
}

bool preemptions_end(void)
{
    const plan ended = planned;
    planned = (plan){0};
    bool all_came = true;
    for (preemption *each = ended.list; each != ended.list + ended.count; each++) {
        if (!each->has_begun) {
            all_came = false;
            begin_job(each);
        }
        actor_finish(&each->thread);
        actor_stop(&each->thread);
    }
    return all_came;
}

static mutex_function *find_next(mutex_function *_Atomic *known, const char *name)
{
    mutex_function *function = *known;
    if (!function) {
        const void *const symbol = dlsym(RTLD_NEXT, name);
        memcpy((void *)&function, (const void *)&symbol, sizeof symbol);
        *known = function;
    }
    return function;
}

__attribute__((visibility("default"))) int pthread_mutex_lock(pthread_mutex_t *mutex)
{
    static mutex_function *_Atomic next;
    pass_point();
    return find_next(&next, __func__)(mutex);
}

__attribute__((visibility("default"))) int pthread_mutex_unlock(pthread_mutex_t *mutex)
{
    static mutex_function *_Atomic next;
    const int result = find_next(&next, __func__)(mutex);
    pass_point();
    return result;
}
