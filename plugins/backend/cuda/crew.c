/* Cuts CPU copies into pieces, which workers and the caller take in turn. */
#include "plugins/backend/cuda/crew.h"

#include "common/compiler.h"

#include <sched.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

enum {
    PIECE_BYTES = 256 << 10
};

void crew_init(crew *team, size_t threads)
{
    *team = (crew){.lock = PTHREAD_MUTEX_INITIALIZER,
                   .work_came = PTHREAD_COND_INITIALIZER,
                   .job_ended = PTHREAD_COND_INITIALIZER,
                   .wanted = min_size(threads, CREW_MOST_THREADS)};
}

/* Inlined with a constant width, a row is one load and one store. */
static FAST_PATH void copy_rows_of(const gpubuf_move *move, size_t first, size_t end, size_t width)
{
    const gpubuf_move own = *move;
    for (size_t row = first; row < end; row++) {
        memcpy((char *)own.to + row * own.to_pitch, (const char *)own.from + row * own.from_pitch,
               width);
    }
}

static void copy_in_row(const gpubuf_move *move, size_t row, size_t first, size_t end)
{
    if (first < end) {
        memcpy((char *)move->to + row * move->to_pitch + first,
               (const char *)move->from + row * move->from_pitch + first, end - first);
    }
}

/* Copies bytes `first` to `end` of the move, counted as if its rows were packed. */
static void copy_span(const gpubuf_move *move, size_t first, size_t end)
{
    const size_t width = move->bytes;
    const size_t first_row = first / width;
    const size_t last_row = end / width;
    if (first_row == last_row) {
        copy_in_row(move, first_row, first % width, end % width);
        return;
    }
    copy_in_row(move, first_row, first % width, width);
    if (width == sizeof(float)) {
        copy_rows_of(move, first_row + 1, last_row, sizeof(float));
    } else if (width == sizeof(double)) {
        copy_rows_of(move, first_row + 1, last_row, sizeof(double));
    } else {
        copy_rows_of(move, first_row + 1, last_row, width);
    }
    copy_in_row(move, last_row, 0, end % width);
}

static void copy_piece(const crew_job *job, size_t first, size_t end)
{
    size_t start = 0;
    for (size_t i = 0; i < job->count && start < end; i++) {
        const size_t stop = start + job->moves[i].bytes * job->moves[i].rows;
        if (first < stop) {
            copy_span(&job->moves[i], max_size(first, start) - start, min_size(end, stop) - start);
        }
        start = stop;
    }
}

/* The link of the list that points at `job`; with NULL, its end. */
static crew_job **link_to(crew *team, const crew_job *job)
{
    crew_job **link = &team->jobs;
    while (*link != job) {
        link = &(*link)->next;
    }
    return link;
}

/* Copies the job's next piece. The lock is held, except while copying. */
static void work_on(crew *team, crew_job *job)
{
    const size_t first = job->taken;
    const size_t end = min_size(first + PIECE_BYTES, job->bytes);
    job->taken = end;
    if (end == job->bytes) {
        *link_to(team, job) = job->next;
    }
    pthread_mutex_unlock(&team->lock);
    copy_piece(job, first, end);
    pthread_mutex_lock(&team->lock);
    job->copied += end - first;
    if (job->copied == job->bytes) {
        pthread_cond_broadcast(&team->job_ended);
    }
}

static void *work(void *argument)
{
    crew *team = argument;
    pthread_mutex_lock(&team->lock);
    while (!team->stopping) {
        if (team->jobs) {
            work_on(team, team->jobs);
        } else {
            pthread_cond_wait(&team->work_came, &team->lock);
        }
    }
    pthread_mutex_unlock(&team->lock);
    return NULL;
}

/* Workers get the process's CPUs, not the one that the calling thread may be bound to. */
static void start_workers(crew *team)
{
    cpu_set_t cpus;
    const bool known = sched_getaffinity(getpid(), sizeof(cpus), &cpus) == 0;
    const size_t threads = known ? min_size(team->wanted, (size_t)CPU_COUNT(&cpus)) : team->wanted;
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    /* A mapped file that has shrunk raises SIGBUS in whichever thread copies it. */
    sigdelset(&all, SIGBUS);
    sigdelset(&all, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    while (team->started + 1 < threads &&
           pthread_create(&team->workers[team->started], NULL, work, team) == 0) {
        const pthread_t worker = team->workers[team->started++];
        (void)pthread_setname_np(worker, "gpubuf-copy");
        if (known) {
            (void)pthread_setaffinity_np(worker, sizeof(cpus), &cpus);
        }
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void crew_hire(crew *team)
{
    pthread_mutex_lock(&team->lock);
    if (!team->hired) {
        team->hired = true;
        start_workers(team);
    }
    pthread_mutex_unlock(&team->lock);
}

size_t crew_workers(crew *team)
{
    pthread_mutex_lock(&team->lock);
    const size_t started = team->started;
    pthread_mutex_unlock(&team->lock);
    return started;
}

void crew_submit(crew *team, crew_job *job)
{
    job->taken = 0;
    job->copied = 0;
    job->next = NULL;
    pthread_mutex_lock(&team->lock);
    *link_to(team, NULL) = job;
    pthread_mutex_unlock(&team->lock);
    if (job->bytes > PIECE_BYTES) {
        pthread_cond_broadcast(&team->work_came);
    }
}

void crew_finish(crew *team, crew_job *job)
{
    pthread_mutex_lock(&team->lock);
    while (job->copied < job->bytes) {
        if (job->taken < job->bytes) {
            work_on(team, job);
        } else {
            pthread_cond_wait(&team->job_ended, &team->lock);
        }
    }
    pthread_mutex_unlock(&team->lock);
}

void crew_fini(crew *team)
{
    pthread_mutex_lock(&team->lock);
    team->stopping = true;
    pthread_cond_broadcast(&team->work_came);
    pthread_mutex_unlock(&team->lock);
    for (size_t i = 0; i < team->started; i++) {
        pthread_join(team->workers[i], NULL);
    }
    pthread_cond_destroy(&team->work_came);
    pthread_cond_destroy(&team->job_ended);
    pthread_mutex_destroy(&team->lock);
}
