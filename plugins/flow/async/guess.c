/* Takes jobs from the advice, on the caller's thread or on the worker's. */
#include "plugins/flow/async/guess.h"

#include "plugins/flow/async/context.h"
#include "plugins/flow/async/guess_jobs.h"
#include "plugins/flow/async/hazards.h"
#include "plugins/flow/async/watch.h"

#include <signal.h>
#include <stdlib.h>

enum guessing {
    GUESSING_NOT,
    GUESSING_ON_CALLER,
    GUESSING_ON_WORKER
};

/* Protected by its watch's lock. The context and its lane are the guessing thread's alone. */
struct guesser {
    struct flow *flow;
    struct watch *watch;
    gpubuf_lane lane;
    struct context *context;

    enum guessing state;
    pthread_cond_t worker_wanted, job_ended;
    pthread_t worker;
    bool has_worker, is_closing;
    bool is_paused;         /* until the next action ends */
    size_t pausing_threads; /* in guess_pause(); no action undoes that meanwhile */
};

static struct device *device_of(const struct guesser *guesser)
{
    return &guesser->flow->devices[guesser->lane.place];
}

/* Whether the job is finished with. The watch's lock is dropped meanwhile. */
static bool run_job_unlocking(struct guesser *guesser, const struct advised_job *advised)
{
    struct watch *const watch = guesser->watch;
    const struct guess_job job = {guesser->flow, guesser->context,
                                  watch_lock_buffer(watch, &advised->use), advised->use,
                                  watch->advice.now};
    if (!job.buffer) {
        return true;
    }
    device_of(guesser)->guess_round++;
    mutex_drop(&watch->lock);
    bool is_finished = true;
    guesser->context->slot_bytes = advised->slot_bytes;
    if (advised->is_fetch) {
        is_finished = guess_fetch_unlocking(&job);
    } else {
        guess_write_back_unlocking(&job);
    }
    word_lock_drop(&job.buffer->lock);
    mutex_take(&watch->lock);
    device_of(guesser)->guess_round++;
    pthread_cond_broadcast(&guesser->job_ended);
    return is_finished && !guesser->context->would_block;
}

static bool may_guess(const struct guesser *guesser)
{
    return !guesser->is_closing && !guesser->is_paused && !guesser->pausing_threads &&
           !device_of(guesser)->waiter_count;
}

/* Stops at a job that cannot be done now, and whenever an action is waiting for memory. */
static void run_jobs_unlocking(struct guesser *guesser)
{
    struct advice *const advice = &guesser->watch->advice;
    guesser->context->never_blocks = guesser->state == GUESSING_ON_CALLER;
    guesser->context->would_block = false;
    struct advised_job job;
    while (may_guess(guesser) && advice_take_job(advice, &job)) {
        if (!run_job_unlocking(guesser, &job)) {
            advice_put_back(advice, &job);
            return;
        }
    }
}

/*
 * Waits for the kernels that the last job stopped at. It has let go of its buffer, so no call can
 * come to wait for them too. Whether to try the job again.
 */
static bool await_kernels_unlocking(struct guesser *guesser)
{
    if (!guesser->context->waits.count) {
        return false;
    }
    mutex_drop(&guesser->watch->lock);
    const gpubuf_status status = wait_for_fences(guesser->flow, &guesser->context->waits, NULL);
    mutex_take(&guesser->watch->lock);
    return status == GPUBUF_OK;
}

static void *work(void *argument)
{
    struct guesser *const guesser = argument;
    mutex_take(&guesser->watch->lock);
    while (!guesser->is_closing) {
        if (guesser->state == GUESSING_ON_WORKER) {
            do {
                run_jobs_unlocking(guesser);
            } while (await_kernels_unlocking(guesser));
            guesser->state = GUESSING_NOT;
        } else {
            mutex_drop_and_wait(&guesser->watch->lock, &guesser->worker_wanted);
        }
    }
    mutex_drop(&guesser->watch->lock);
    return NULL;
}

/* Whether there is one. The program's signals are not for it. */
static bool start_worker(struct guesser *guesser)
{
    if (!guesser->has_worker) {
        sigset_t all;
        sigset_t callers;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &callers);
        guesser->has_worker = pthread_create(&guesser->worker, NULL, work, guesser) == 0;
        pthread_sigmask(SIG_SETMASK, &callers, NULL);
    }
    return guesser->has_worker;
}

static struct guesser *guesser_create(struct flow *flow, int device)
{
    struct guesser *const guesser = malloc(sizeof *guesser);
    if (!guesser) {
        return NULL;
    }
    *guesser = (struct guesser){.flow = flow,
                                .watch = watch_of(flow, device),
                                .lane.place = device,
                                .worker_wanted = PTHREAD_COND_INITIALIZER,
                                .job_ended = PTHREAD_COND_INITIALIZER};
    if (async_attach_context(flow, &guesser->lane) != GPUBUF_OK) {
        free(guesser);
        return NULL;
    }
    guesser->context = guesser->lane.state[flow->layer];
    guesser->context->guesses = true;
    return guesser;
}

void guess_after_action(struct flow *flow, const gpubuf_lane *lane)
{
    assert_no_locks_held();
    struct watch *const watch = watch_of(flow, lane->place);
    mutex_take(&watch->lock);
    watch->guesser = watch->guesser ? watch->guesser : guesser_create(flow, lane->place);
    struct guesser *const guesser = watch->guesser;
    if (guesser) {
        guesser->is_paused = false;
    }
    if (guesser && guesser->state == GUESSING_NOT) {
        guesser->lane.index = lane->index; /* so that a pool looks where the action's copies are */
        bool needs_worker = !flow->info.avoids_waits;
        if (!needs_worker) {
            guesser->state = GUESSING_ON_CALLER;
            run_jobs_unlocking(guesser);
            needs_worker = guesser->context->would_block;
        }
        guesser->state = needs_worker && start_worker(guesser) ? GUESSING_ON_WORKER : GUESSING_NOT;
        if (guesser->state == GUESSING_ON_WORKER) {
            pthread_cond_signal(&guesser->worker_wanted);
        }
    }
    mutex_drop(&watch->lock);
}

void guess_count_fetch(struct flow *flow, struct copy *copy, size_t bytes)
{
    copy->guessed_bytes += bytes;
    count_up(flow, copy->place, BYTES_FETCHED_AHEAD, bytes);
    send_note(flow, (gpubuf_note){GPUBUF_NOTE_FETCHED_AHEAD, copy->place, copy->place, bytes,
                                  copy->buffer->storage->label});
}

void guess_settle(struct flow *flow, struct copy *copy, enum counter outcome)
{
    assert(outcome == BYTES_FETCHED_AHEAD_USED || outcome == BYTES_FETCHED_AHEAD_WASTED);
    const size_t bytes = copy->guessed_bytes ? atomic_exchange(&copy->guessed_bytes, 0) : 0;
    if (bytes) {
        const gpubuf_note_kind kind =
            outcome == BYTES_FETCHED_AHEAD_USED ? GPUBUF_NOTE_FETCH_USED : GPUBUF_NOTE_FETCH_WASTED;
        count_up(flow, copy->place, outcome, bytes);
        send_note(flow, (gpubuf_note){kind, copy->place, copy->place, bytes,
                                      copy->buffer->storage->label});
    }
}

static void await_job_unlocking(const struct device *device, struct watch *watch)
{
    while (guess_round(device) % 2) {
        mutex_drop_and_wait(&watch->lock, &watch->guesser->job_ended);
    }
}

bool guess_await_since(const struct flow *flow, int device, uint64_t round)
{
    if (round % 2 == 0 && round == guess_round(&flow->devices[device])) {
        return false;
    }
    struct watch *const watch = watch_of(flow, device);
    mutex_take(&watch->lock);
    await_job_unlocking(&flow->devices[device], watch);
    mutex_drop(&watch->lock);
    return true;
}

void guess_pause(const struct flow *flow, int device)
{
    assert_no_locks_held();
    struct watch *const watch = watch_of(flow, device);
    if (!watch) {
        return;
    }
    mutex_take(&watch->lock);
    if (watch->guesser) {
        watch->guesser->pausing_threads++;
        await_job_unlocking(&flow->devices[device], watch);
        watch->guesser->pausing_threads--;
        watch->guesser->is_paused = true;
    }
    mutex_drop(&watch->lock);
}

void guesser_destroy(struct guesser *guesser)
{
    if (!guesser) {
        return;
    }
    mutex_take(&guesser->watch->lock);
    guesser->is_closing = true;
    pthread_cond_signal(&guesser->worker_wanted);
    mutex_drop(&guesser->watch->lock);
    if (guesser->has_worker) {
        pthread_join(guesser->worker, NULL);
    }
    async_detach_context(guesser->flow, &guesser->lane);
    pthread_cond_destroy(&guesser->worker_wanted);
    pthread_cond_destroy(&guesser->job_ended);
    free(guesser);
}
