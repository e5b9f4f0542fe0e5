/* Runs queued work in simulated time: one kernel, one upload and one download on each device. */
#include "tests/standin/src/timing.h"

#include <math.h>

static struct cost *first_cost(const struct fifo *fifo)
{
    return &STAILQ_FIRST(&fifo->ops)->cost;
}

static struct fifo **engines_of(const struct fifo *fifo)
{
    return driver.time.running[device_of(fifo->context)];
}

static bool is_waiting_to_start(const struct fifo *fifo)
{
    return fifo->done < fifo->issued && !first_cost(fifo)->has_started && work_can_run(fifo);
}

static bool can_start_now(const struct fifo *fifo)
{
    return is_waiting_to_start(fifo) && first_cost(fifo)->ready_at <= driver.time.now;
}

/* Each may let work in any other fifo go on. */
static void run_ops_that_need_no_engine(void)
{
    for (bool any_ran = true; any_ran;) {
        any_ran = false;
        for (size_t i = 0; fifo_at(i); i++) {
            for (; can_start_now(fifo_at(i)) && first_cost(fifo_at(i))->left == 0; any_ran = true)
                work_run_first(fifo_at(i));
        }
    }
}

/* The fifo whose op was queued first, of those that an idle engine could start; or NULL. */
static struct fifo *next_to_start(void)
{
    struct fifo *oldest = NULL;
    for (size_t i = 0; fifo_at(i); i++) {
        struct fifo *fifo = fifo_at(i);
        if (can_start_now(fifo) && !engines_of(fifo)[first_cost(fifo)->engine] &&
            (!oldest || first_cost(fifo)->order < first_cost(oldest)->order))
            oldest = fifo;
    }
    return oldest;
}

static double speed_of(const struct fifo *fifo)
{
    struct fifo **engines = engines_of(fifo);
    const bool shares_link = first_cost(fifo)->engine != SIMULATED_KERNELS &&
                             engines[SIMULATED_UPLOADS] && engines[SIMULATED_DOWNLOADS];
    return shares_link ? duplex_share() : 1;
}

static bool is_running(const struct fifo *fifo)
{
    return fifo->done < fifo->issued && first_cost(fifo)->has_started;
}

double engines_next_event(void)
{
    run_ops_that_need_no_engine();
    for (struct fifo *fifo; (fifo = next_to_start());) {
        struct cost *cost = first_cost(fifo);
        cost->has_started = true;
        cost->started_at = driver.time.now;
        engines_of(fifo)[cost->engine] = fifo;
    }
    double next = INFINITY;
    for (size_t i = 0; fifo_at(i); i++) {
        const struct fifo *fifo = fifo_at(i);
        if (is_running(fifo)) {
            struct cost *cost = first_cost(fifo);
            cost->ends_at = driver.time.now + cost->left / speed_of(fifo);
            next = fmin(next, cost->ends_at);
        } else if (is_waiting_to_start(fifo) && first_cost(fifo)->ready_at > driver.time.now) {
            next = fmin(next, first_cost(fifo)->ready_at);
        }
    }
    return next;
}

static void finish(struct fifo *fifo)
{
    const struct cost *cost = first_cost(fifo);
    engines_of(fifo)[cost->engine] = NULL;
    if (driver.time.observer)
        driver.time.observer(driver.time.observer_user,
                             &(simulated_work){device_of(fifo->context), cost->engine,
                                               cost->started_at, driver.time.now});
    work_run_first(fifo);
}

void engines_advance(double until)
{
    for (size_t i = 0; fifo_at(i); i++)
        if (is_running(fifo_at(i)))
            first_cost(fifo_at(i))->left =
                (first_cost(fifo_at(i))->ends_at - until) * speed_of(fifo_at(i));
    driver.time.now = until;
    for (size_t i = 0; fifo_at(i); i++)
        if (is_running(fifo_at(i)) && first_cost(fifo_at(i))->ends_at <= until)
            finish(fifo_at(i));
    run_ops_that_need_no_engine();
}
