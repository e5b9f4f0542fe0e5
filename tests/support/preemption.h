/* Preempts a thread at a chosen *point*, which is just before it takes a mutex or just after it
   drops one, while another thread does a job. A test tries each point of a call in turn. */
#ifndef TESTS_SUPPORT_PREEMPTION_H
#define TESTS_SUPPORT_PREEMPTION_H

#include "tests/support/actor.h"

typedef struct {
    size_t point; /* the first is 1 */
    actor_job *job;
    void *argument;

    actor thread;
    bool has_begun;
} preemption;

/* Counts this thread's points from now. A job that blocks is left running, and the call goes on. */
void preemptions_begin(preemption *list, size_t count);

/* Does the jobs whose points never came, and waits for all. Whether every point came. */
bool preemptions_end(void);

#endif
