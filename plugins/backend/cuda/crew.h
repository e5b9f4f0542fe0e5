/* Worker threads that share the CPU's half of pageable transfers. They never call the driver. */
#ifndef CUDA_CREW_H
#define CUDA_CREW_H

#include <gpubuf/strategy.h>

#include <pthread.h>

enum {
    CREW_MOST_THREADS = 64
};

/* Moves to do with the CPU. The caller sets the first three fields. */
typedef struct crew_job {
    const gpubuf_move *moves;
    size_t count;
    size_t bytes; /* of all rows of all moves */
    size_t taken, copied;
    struct crew_job *next;
} crew_job;

typedef struct crew {
    pthread_mutex_t lock; /* protects all below, and the progress of each job */
    pthread_cond_t work_came, job_ended;
    crew_job *jobs; /* those with bytes not yet taken, oldest first */
    size_t wanted;  /* threads, the caller's included */
    size_t started;
    bool hired, stopping;
    pthread_t workers[CREW_MOST_THREADS];
} crew;

void crew_init(crew *team, size_t threads);
void crew_fini(crew *team);

/* Starts the workers, the first time only. If none can start, callers do all the work. */
void crew_hire(crew *team);
size_t crew_workers(crew *team);

void crew_submit(crew *team, crew_job *job);
/* Works on a submitted job, and returns when all of it is done. */
void crew_finish(crew *team, crew_job *job);

#endif
