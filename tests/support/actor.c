/* Hands jobs to a thread, and watches it through /proc. */
#include "tests/support/actor.h"

#include "tests/support/driver.h"
#include "tests/support/process.h"
#include "tests/support/require.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    POLL_MICROSECONDS = 20,
    BLOCKING_MILLISECONDS = 100,
};

static void *take_jobs(void *argument)
{
    actor *self = argument;
    self->id = (pid_t)syscall(SYS_gettid);
    for (;;) {
        self->busy = false;
        while (sem_wait(&self->go) != 0) {
        }
        if (!self->job) {
            return NULL;
        }
        self->job(self->argument);
    }
}

void actor_start(actor *self)
{
    REQUIRE(sem_init(&self->go, 0, 0) == 0, "cannot make a semaphore");
    self->busy = true;
    self->thread = start_thread(take_jobs, self);
    actor_finish(self);
}

void actor_stop(actor *self)
{
    actor_begin(self, NULL, NULL);
    join_thread(self->thread);
    sem_destroy(&self->go);
}

void actor_begin(actor *self, actor_job *job, void *argument)
{
    REQUIRE(!self->busy, "the actor is in a job");
    self->job = job;
    self->argument = argument;
    self->busy = true;
    sem_post(&self->go);
}

void actor_finish(const actor *self)
{
    while (self->busy) {
        usleep(POLL_MICROSECONDS);
    }
}

void actor_run(actor *self, actor_job *job, void *argument)
{
    actor_begin(self, job, argument);
    actor_finish(self);
}

void actors_begin_in_turn(actor *actors, actor_job *const *jobs, size_t count, void *argument)
{
    for (size_t i = 0; i < count; i++) {
        actor_start(&actors[i]);
        actor_begin(&actors[i], jobs[i], argument);
        actors_settle(&actors[i], 1);
    }
}

void actors_end(actor *actors, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        actor_finish(&actors[i]);
        actor_stop(&actors[i]);
    }
}

typedef struct {
    actor_job *job;
    void *argument;
} interlude;

static void run_on_a_new_thread(void *argument)
{
    const interlude *const self = argument;
    actor other;
    actor_start(&other);
    actor_run(&other, self->job, self->argument);
    actor_stop(&other);
}

void run_before_driver_call(const char *function, actor_job *job, void *argument)
{
    static interlude next;
    next = (interlude){job, argument};
    standin()->before_call(function, run_on_a_new_thread, &next);
}

/* Of one thread; or of several, with their sleeps added up. */
typedef struct {
    bool asleep;
    uint64_t sleeps;
} thread_status;

/* False if the thread has ended. */
static bool read_thread_file(pid_t thread, const char *name, char *text, size_t size)
{
    (void)snprintf(text, size, "/proc/self/task/%d/%s", thread, name);
    FILE *file = fopen(text, "re");
    if (!file) {
        return false;
    }
    text[fread(text, 1, size - 1, file)] = '\0';
    (void)fclose(file);
    return true;
}

/* Such a thread goes on by itself in a moment, so it is not blocked. */
static bool is_in_nanosleep(pid_t thread)
{
    char text[256];
    return read_thread_file(thread, "syscall", text, sizeof text) &&
           strtol(text, NULL, 10) == SYS_clock_nanosleep;
}

/* One that has ended counts as asleep. */
static thread_status status_of(pid_t thread)
{
    static const char sleeps_label[] = "\nvoluntary_ctxt_switches:";
    char text[8192];
    if (!read_thread_file(thread, "status", text, sizeof text)) {
        return (thread_status){.asleep = true};
    }
    const char *sleeps = strstr(text, sleeps_label);
    return (thread_status){strstr(text, "\nState:\tS") && !is_in_nanosleep(thread),
                           sleeps ? strtoull(sleeps + strlen(sleeps_label), NULL, 10) : 0};
}

static void add_thread(thread_status *all, pid_t thread)
{
    const thread_status one = status_of(thread);
    all->asleep &= one.asleep;
    all->sleeps += one.sleeps;
}

/* One look at each is not enough, since one may wake another that has just been looked at. */
static bool stayed_asleep(thread_status before, thread_status after)
{
    return before.asleep && after.asleep && before.sleeps == after.sleeps;
}

uint64_t actor_sleeps(const actor *self)
{
    return status_of(self->id).sleeps;
}

static thread_status status_of_actors(const actor *actors, size_t count)
{
    thread_status all = {.asleep = true};
    for (size_t i = 0; i < count; i++) {
        add_thread(&all, actors[i].id);
    }
    return all;
}

void actors_settle(const actor *actors, size_t count)
{
    thread_status before;
    do {
        before = status_of_actors(actors, count);
        other_threads_settle(); /* an actor may only be waiting for a lock that one of them has */
    } while (!stayed_asleep(before, status_of_actors(actors, count)));
}

void actor_await_blocking(const actor *self)
{
    for (int waited = 0, asleep = 0; waited < BLOCKING_MILLISECONDS && asleep < 3; waited++) {
        usleep(1000);
        asleep = status_of(self->id).asleep ? asleep + 1 : 0;
    }
}

static thread_status status_of_others(void)
{
    DIR *const threads = opendir("/proc/self/task");
    REQUIRE(threads, "cannot list the threads");
    thread_status all = {.asleep = true};
    for (const struct dirent *entry; all.asleep && (entry = readdir(threads));) {
        const pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);
        if (thread && thread != syscall(SYS_gettid)) {
            add_thread(&all, thread);
        }
    }
    closedir(threads);
    return all;
}

void other_threads_settle(void)
{
    const int most_looks = BLOCKING_MILLISECONDS * 1000 / POLL_MICROSECONDS;
    for (int looks = 0; looks < most_looks; looks++) {
        const thread_status before = status_of_others();
        if (before.asleep && stayed_asleep(before, status_of_others())) {
            return;
        }
        usleep(POLL_MICROSECONDS);
    }
}
