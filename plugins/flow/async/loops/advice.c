/* Turns the forecast and the schedule into what to spill and what to fetch next. */
#include "plugins/flow/async/loops/advice.h"

#include "common/compiler.h"
#include "common/region.h"

#include <assert.h>
#include <stdlib.h>

enum {
    /* Scheduling reads the whole loop, so it is done at most this often in a pass. */
    MOST_SCHEDULES_IN_A_PASS = 16
};

static struct leaving *leaving_at(const struct advice *advice, size_t index)
{
    return &advice->leaving[(advice->first_leaving + index) % advice->leaving_capacity];
}

/* Whether its window should be exchanged for the larger one that the next use reads. */
static bool is_too_narrow(const struct expected_use *expected)
{
    return expected->use.bytes < region_size(&expected->decision.wider);
}

/* `behind` is the use's distance behind the cursor. */
static void note_if_leaving(struct advice *advice, size_t behind)
{
    const struct expected_use *const used = forecast_behind(&advice->forecast, behind);
    /* A copy that is in an earlier schedule's slot, or is too narrow, comes back at the right size.
     */
    const bool leaves = used->decision.leaves || used->use.is_in_slot || is_too_narrow(used);
    if ((!leaves && !used->decision.is_saved) || used->decision.until_next < behind) {
        return;
    }
    if (advice->leaving_count == advice->leaving_capacity) { /* the oldest is a whole pass old */
        advice->first_leaving = (advice->first_leaving + 1) % advice->leaving_capacity;
        advice->leaving_count--;
    }
    *leaving_at(advice, advice->leaving_count++) =
        (struct leaving){used->use, advice->now + used->decision.until_next - behind, !leaves};
    advice->unsaved++;
}

static bool may_reconsider(const struct advice *advice)
{
    return advice->now - advice->chosen_at >= advice->forecast.length;
}

/* One step more or less hardly changes the best choice, which takes long to find. */
static enum schedule_effort effort_for(const struct advice *advice, size_t room)
{
    if (advice->scheduled_room != room || advice->choice.spare == 0) {
        return SCHEDULE_AFRESH;
    }
    return may_reconsider(advice) ? SCHEDULE_RECONSIDER : SCHEDULE_AMEND;
}

static void schedule(struct advice *advice, size_t room)
{
    struct forecast *const forecast = &advice->forecast;
    free(advice->leaving);
    advice->leaving = malloc(forecast->length * sizeof *advice->leaving);
    advice->leaving_capacity = forecast->length;
    advice->first_leaving = advice->leaving_count = advice->fetched = 0;
    advice->scheduled_version = forecast->version;
    advice->scheduled_at = advice->now;
    const enum schedule_effort effort = effort_for(advice, room);
    advice->is_amended = effort == SCHEDULE_AMEND;
    advice->chosen_at = advice->is_amended ? advice->chosen_at : advice->now;
    const bool made = advice->leaving && schedule_loop(forecast->loop, forecast->length, room,
                                                       effort, &advice->choice);
    advice->scheduled_room = made ? room : 0;
    for (size_t behind = forecast->length; made && behind > 0; behind--) {
        note_if_leaving(advice, behind);
    }
}

static bool needs_schedule(const struct advice *advice, size_t room)
{
    const struct forecast *const forecast = &advice->forecast;
    if (!advice_has_schedule(advice) || (advice->is_amended && may_reconsider(advice))) {
        return true;
    }
    return (advice->scheduled_version != forecast->version || advice->scheduled_room != room) &&
           advice->now - advice->scheduled_at > forecast->length / MOST_SCHEDULES_IN_A_PASS;
}

void advice_step(struct advice *advice, struct loop_use *uses, size_t count, size_t room)
{
    const size_t moved = forecast_step(&advice->forecast, uses, count, room);
    advice->now += moved ? moved : count;
    if (advice->forecast.length == 0) {
        advice->scheduled_room = 0;
    } else if (needs_schedule(advice, room)) {
        schedule(advice, room);
    } else {
        advice->fetched -= min_size(moved, advice->fetched);
        for (size_t behind = moved; behind > 0; behind--) {
            note_if_leaving(advice, behind);
        }
    }
}

/*
 * A program that runs far ahead of the device reaches the step before there is room for its copy.
 * The action's own fetch is then as early as a guess, and is never wasted on a skipped step. That
 * holds for copies of one size that take turns. An action gets no slot, and of the memory that
 * releases have freed meanwhile it may get the newest, whose kernel ends last.
 */
static bool program_asks_in_time(const struct expected_use *next)
{
    const struct decision *const decision = &next->decision;
    return next->use.backlog > decision->lead && decision->leaves &&
           decision->slot_bytes <= next->use.bytes;
}

/*
 * This decides that an upload starts early. It moves `fetched` on to the next use that needs a
 * fetch, and gives it if its time has come: the program is within the use's `lead`, so there is
 * room for the copy, and is past the copy's previous use. Fetches never overtake each other.
 */
static const struct expected_use *next_fetch(struct advice *advice)
{
    for (; advice->fetched < advice->forecast.length; advice->fetched++) {
        const size_t distance = advice->fetched;
        const struct expected_use *const next = forecast_ahead(&advice->forecast, distance);
        const struct decision *const decision = &next->decision;
        const bool host_writes_first =
            decision->since_host_write && decision->since_host_write <= distance;
        const bool needs_copy =
            is_on_device(&next->use) &&
            ((next->use.kind & USE_READ) || decision->arrives || is_too_narrow(next));
        if (!needs_copy || !is_likely(next) || host_writes_first) {
            continue;
        }
        if (decision->arrives && !decision->since_host_write &&
            (distance > decision->lead || program_asks_in_time(next))) {
            return NULL;
        }
        /* One that should have stayed is fetched too: it may be missing, or the host changed it. */
        if (decision->since_last > distance) {
            return next;
        }
    }
    return NULL;
}

bool advice_take_job(struct advice *advice, struct advised_job *out)
{
    if (!advice_has_schedule(advice)) {
        return false;
    }
    advice->unsaved = min_size(advice->unsaved, advice->leaving_count);
    if (advice->unsaved) {
        *out = (struct advised_job){
            .use = leaving_at(advice, advice->leaving_count - advice->unsaved)->use};
        advice->unsaved--;
        return true;
    }
    const struct expected_use *const next = next_fetch(advice);
    if (next) {
        *out = (struct advised_job){true, next->use, next->decision.slot_bytes,
                                    advice->now + advice->fetched};
        out->use.region = is_too_narrow(next) ? next->decision.wider : next->use.region;
        advice->fetched++;
    }
    return next != NULL;
}

void advice_put_back(struct advice *advice, const struct advised_job *job)
{
    if (!job->is_fetch) {
        advice->unsaved++;
    } else if (job->due >= advice->now) {
        advice->fetched = min_size(advice->fetched, job->due - advice->now);
    }
}

bool advice_take_leaving(struct advice *advice, struct loop_use *out)
{
    while (advice_has_schedule(advice) && advice->leaving_count) {
        const struct leaving *const oldest = leaving_at(advice, 0);
        advice->first_leaving = (advice->first_leaving + 1) % advice->leaving_capacity;
        advice->leaving_count--;
        if (!oldest->stays && oldest->due >= advice->now + advice->fetched) {
            *out = oldest->use;
            return true;
        }
    }
    return false;
}

void advice_each_copy(const struct advice *advice,
                      void (*consider)(void *user, const struct loop_use *use, size_t distance),
                      void *user)
{
    assert(advice_has_schedule(advice));
    for (size_t behind = 1; behind <= advice->forecast.length; behind++) {
        const struct expected_use *const used = forecast_behind(&advice->forecast, behind);
        if (is_on_device(&used->use) && used->decision.until_next >= behind) {
            consider(user, &used->use, used->decision.until_next - behind);
        }
    }
}

void advice_forget(struct advice *advice)
{
    forecast_clear(&advice->forecast);
    free(advice->leaving);
    *advice =
        (struct advice){.forecast = advice->forecast, .roles = advice->roles, .now = advice->now};
}

void advice_destroy(struct advice *advice)
{
    advice_forget(advice);
    free(advice->roles.items);
}
