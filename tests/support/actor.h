/* Threads that a test moves one call at a time, so that a program with blocking calls follows one
   schedule. Linux's /proc tells when a thread has gone to sleep. */
#ifndef TESTS_SUPPORT_ACTOR_H
#define TESTS_SUPPORT_ACTOR_H

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

typedef void actor_job(void *argument);

typedef struct {
    pthread_t thread;
    pid_t id;
    sem_t go;
    actor_job *job; /* NULL ends the thread */
    void *argument;
    atomic_bool busy; /* from actor_begin() until the job has returned */
} actor;

void actor_start(actor *self);
/* Ends the thread, which must not be busy, and joins it. */
void actor_stop(actor *self);

/* Begins a job and returns; waits for it to return; does both. */
void actor_begin(actor *self, actor_job *job, void *argument);
void actor_finish(const actor *self);
void actor_run(actor *self, actor_job *job, void *argument);

/* Starts an actor for each job, which has blocked or returned before the next begins. */
void actors_begin_in_turn(actor *actors, actor_job *const *jobs, size_t count, void *argument);
/* Waits for their jobs, and ends their threads. */
void actors_end(actor *actors, size_t count);

/* At the stand-in's next call of `function`, runs the job on a new thread. The call goes on once
   the job has ended, so choose one that is made without any lock that the job needs. */
void run_before_driver_call(const char *function, actor_job *job, void *argument);

/* Waits until all of them are asleep at once, be it for want of a job or blocked in one. */
void actors_settle(const actor *actors, size_t count);
/* The same for one whose job waits for the GPU. A real driver may spin instead of sleeping, so this
   gives up after a time in which the job has surely got that far. */
void actor_await_blocking(const actor *self);
/* Waits until the process's other threads, the library's own among them, are all asleep. It gives
   up likewise. */
void other_threads_settle(void);
/* How often it has gone to sleep. The count of a thread that polls keeps rising. */
uint64_t actor_sleeps(const actor *self);

#endif
