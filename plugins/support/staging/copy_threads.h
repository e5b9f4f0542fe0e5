/*
 * Threads that share the CPU's half of pageable transfers. They never call a driver. Whoever
 * submits a job works on it too, so everything works with no thread at all.
 */
#ifndef PLUGINS_SUPPORT_STAGING_COPY_THREADS_H
#define PLUGINS_SUPPORT_STAGING_COPY_THREADS_H

#include "common/lock.h"

#include <gpubuf/strategy.h>

enum {
    /* Far more than fill any link; it only bounds the array below. */
    MOST_COPY_THREADS = 64
};

/* Moves to do with the CPU. The caller sets the first three fields. */
typedef struct copy_job {
    const gpubuf_move *moves;
    size_t count;
    size_t bytes;          /* of all rows of all moves */
    size_t taken, copied;  /* of those bytes: how many a thread has begun, and has finished */
    struct copy_job *next; /* in the list of jobs */
} copy_job;

typedef struct copy_threads {
    mutex lock; /* protects all below, and the progress of each job */
    pthread_cond_t work_came, job_ended;
    copy_job *jobs; /* those with bytes not yet taken, oldest first */
    size_t wanted;  /* threads, the caller's included */
    size_t started;
    bool start_was_tried, stopping;
    pthread_t workers[MOST_COPY_THREADS];
} copy_threads;

void copy_threads_init(copy_threads *threads, size_t wanted);
void copy_threads_fini(copy_threads *threads);

/* Starts as many as it can, the first time only. */
void copy_threads_start(copy_threads *threads);
size_t copy_threads_started(copy_threads *threads);

void copy_threads_submit(copy_threads *threads, copy_job *job);
/* Works on a submitted job, and returns when all of it is done. */
void copy_threads_finish(copy_threads *threads, copy_job *job);

#endif
