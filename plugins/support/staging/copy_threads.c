/* Cuts CPU copies into pieces, which workers and the caller take in turn. */
#include "plugins/support/staging/copy_threads.h"

#include "plugins/support/staging/staging.h"

#include <sched.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

enum {
    /* An eighth of the usual slot, and long enough that taking the lock for it costs nothing. */
    PIECE_BYTES = 256 << 10
};

void copy_threads_init(copy_threads *threads, size_t wanted)
{
    *threads = (copy_threads){.lock = MUTEX_INITIALIZER(RANK_STAGING),
                              .work_came = PTHREAD_COND_INITIALIZER,
                              .job_ended = PTHREAD_COND_INITIALIZER,
                              .wanted = min_size(wanted, MOST_COPY_THREADS)};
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

/* The same across all the moves of a job. */
static void copy_piece(const copy_job *job, size_t first, size_t end)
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
static copy_job **link_to(copy_threads *threads, const copy_job *job)
{
    assert_locked(&threads->lock);
    copy_job **link = &threads->jobs;
    while (*link != job) {
        link = &(*link)->next;
    }
    return link;
}

/* Copies the job's next piece, and has the lock again when it returns. */
static void drop_lock_and_copy_piece(copy_threads *threads, copy_job *job)
{
    assert_locked(&threads->lock);
    assert(job->taken < job->bytes);
    const size_t first = job->taken;
    const size_t end = min_size(first + PIECE_BYTES, job->bytes);
    job->taken = end;
    if (end == job->bytes) {
        *link_to(threads, job) = job->next;
    }
    mutex_drop(&threads->lock);
    copy_piece(job, first, end);
    mutex_take(&threads->lock);
    job->copied += end - first;
    if (job->copied == job->bytes) {
        pthread_cond_broadcast(&threads->job_ended);
    }
}

static void *work(void *argument)
{
    copy_threads *threads = argument;
    mutex_take(&threads->lock);
    while (!threads->stopping) {
        if (threads->jobs) {
            drop_lock_and_copy_piece(threads, threads->jobs);
        } else {
            mutex_drop_and_wait(&threads->lock, &threads->work_came);
        }
    }
    mutex_drop(&threads->lock);
    return NULL;
}

/* Workers get the process's CPUs, not the one that the calling thread may be bound to. */
static void start_workers(copy_threads *threads)
{
    assert_locked(&threads->lock);
    cpu_set_t cpus;
    const bool known = sched_getaffinity(getpid(), sizeof(cpus), &cpus) == 0;
    const size_t most =
        known ? min_size(threads->wanted, (size_t)CPU_COUNT(&cpus)) : threads->wanted;
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    /* A mapped file that has shrunk raises SIGBUS in whichever thread copies it. */
    sigdelset(&all, SIGBUS);
    sigdelset(&all, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    while (threads->started + 1 < most &&
           pthread_create(&threads->workers[threads->started], NULL, work, threads) == 0) {
        const pthread_t worker = threads->workers[threads->started++];
        (void)pthread_setname_np(worker, "gpubuf-copy");
        if (known) {
            (void)pthread_setaffinity_np(worker, sizeof(cpus), &cpus);
        }
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void copy_threads_start(copy_threads *threads)
{
    mutex_take(&threads->lock);
    if (!threads->start_was_tried) {
        threads->start_was_tried = true;
        start_workers(threads);
    }
    mutex_drop(&threads->lock);
}

size_t copy_threads_started(copy_threads *threads)
{
    mutex_take(&threads->lock);
    const size_t started = threads->started;
    mutex_drop(&threads->lock);
    return started;
}

void copy_threads_submit(copy_threads *threads, copy_job *job)
{
    job->taken = 0;
    job->copied = 0;
    job->next = NULL;
    mutex_take(&threads->lock);
    *link_to(threads, NULL) = job;
    mutex_drop(&threads->lock);
    if (job->bytes > PIECE_BYTES) {
        pthread_cond_broadcast(&threads->work_came);
    }
}

void copy_threads_finish(copy_threads *threads, copy_job *job)
{
    mutex_take(&threads->lock);
    while (job->copied < job->bytes) {
        if (job->taken < job->bytes) {
            drop_lock_and_copy_piece(threads, job);
        } else {
            mutex_drop_and_wait(&threads->lock, &threads->job_ended);
        }
    }
    mutex_drop(&threads->lock);
}

void copy_threads_fini(copy_threads *threads)
{
    mutex_take(&threads->lock);
    threads->stopping = true;
    pthread_cond_broadcast(&threads->work_came);
    mutex_drop(&threads->lock);
    for (size_t i = 0; i < threads->started; i++) {
        pthread_join(threads->workers[i], NULL);
    }
    pthread_cond_destroy(&threads->work_came);
    pthread_cond_destroy(&threads->job_ended);
}
