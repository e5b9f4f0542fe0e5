/* Hands jobs to a thread, and watches it through /proc. */
#include "tests/support/actor.h"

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

typedef struct {
    bool asleep;
    uint64_t sleeps;
} thread_status;

/* One that has ended counts as asleep. */
static thread_status status_of(pid_t thread)
{
    static const char sleeps_label[] = "\nvoluntary_ctxt_switches:";
    char text[8192];
    (void)snprintf(text, sizeof text, "/proc/self/task/%d/status", thread);
    FILE *file = fopen(text, "re");
    if (!file) {
        return (thread_status){.asleep = true};
    }
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    (void)fclose(file);
    const char *sleeps = strstr(text, sleeps_label);
    return (thread_status){strstr(text, "\nState:\tS") != NULL,
                           sleeps ? strtoull(sleeps + strlen(sleeps_label), NULL, 10) : 0};
}

uint64_t actor_sleeps(const actor *self)
{
    return status_of(self->id).sleeps;
}

/* One look at each is not enough, since one may wake another that has just been looked at. */
void actors_settle(const actor *actors, size_t count)
{
    uint64_t before = UINT64_MAX;
    for (;;) {
        bool asleep = true;
        uint64_t sleeps = 0;
        for (size_t i = 0; i < count; i++) {
            const thread_status status = status_of(actors[i].id);
            asleep &= status.asleep;
            sleeps += status.sleeps;
        }
        if (asleep && sleeps == before) {
            return;
        }
        before = asleep ? sleeps : UINT64_MAX;
        usleep(POLL_MICROSECONDS);
    }
}

void actor_await_blocking(const actor *self)
{
    for (int waited = 0, asleep = 0; waited < BLOCKING_MILLISECONDS && asleep < 3; waited++) {
        usleep(1000);
        asleep = status_of(self->id).asleep ? asleep + 1 : 0;
    }
}

static bool others_are_asleep(void)
{
    DIR *const threads = opendir("/proc/self/task");
    REQUIRE(threads, "cannot list the threads");
    bool asleep = true;
    for (const struct dirent *entry; asleep && (entry = readdir(threads));) {
        const pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);
        asleep = !thread || thread == syscall(SYS_gettid) || status_of(thread).asleep;
    }
    closedir(threads);
    return asleep;
}

void other_threads_settle(void)
{
    const int most_looks = BLOCKING_MILLISECONDS * 1000 / POLL_MICROSECONDS;
    for (int looks = 0; looks < most_looks && !others_are_asleep(); looks++) {
        usleep(POLL_MICROSECONDS);
    }
}
