/*
 * A request under pressure goes in rounds. Each round looks at every heap, under all their locks,
 * and chooses one step; the step is then taken with no lock held.
 */
#include "plugins/strategy/pool/pressure.h"

#include "common/size_text.h"
#include "plugins/strategy/pool/deferred.h"
#include "plugins/strategy/pool/growth.h"
#include "plugins/strategy/pool/release.h"
#include "plugins/strategy/pool/reservations.h"
#include "plugins/strategy/pool/reuse.h"

#include <stdio.h>

enum {
    /*
     * The host first waits for blocks without claiming them. Their work may depend on another
     * thread's next launch, and that thread may need these very blocks, which its stream can wait
     * for. But other threads could take them for ever, so after so many waits they are claimed.
     */
    MOST_UNCLAIMED_WAITS = 4,
    ERROR_BYTES = 256, /* room for a sentence or two */
};

typedef enum step {
    STEP_DONE,
    STEP_RESERVE,
    STEP_WAIT_FOR_GPU,
    STEP_WAIT_FOR_THREADS,
    STEP_GROW,
    STEP_REFUSE,
    STEP_MALLOC_FAILED,
} step;

/* One request under pressure. */
typedef struct demand {
    arena *arena;
    heap *target;
    allocation *wanted;
    bool needs_slab; /* reservations cannot serve it */
    /* The upstream had less than it said. It is asked again once all free memory is given back. */
    bool site_was_refused, slab_was_refused;
    char upstream_error[ERROR_BYTES];
    unsigned waits;

    /* Of the present round. */
    uint64_t transits_seen;
    size_t upstream_room;
    size_t used_bytes;
    bool unused_would_serve;  /* if only all its work could be waited for */
    gpubuf_fence_set awaited; /* for STEP_WAIT_FOR_GPU */
    release release;          /* for STEP_GROW, with `growth` */
    growth growth;
} demand;

static void flush_deferred(const arena *self, block_filter filter)
{
    for (size_t i = 0; i < self->heap_count; i++) {
        deferred_flush(self->heaps[i], filter);
    }
}

static block *best_of_any_heap(const arena *self, block_filter filter, size_t size)
{
    block *best = NULL;
    for (size_t i = 0; i < self->heap_count; i++) {
        block *const found = reuse_find(self->heaps[i], filter, size, SIZE_MAX).found;
        best = found && (!best || found->size < best->size) ? found : best;
    }
    return best;
}

/* Contexts' own heaps, which are newer than the shared ones, give first. */
static void claim_from_all(const arena *self, release *claims, block_filter filter, size_t wanted)
{
    for (size_t i = self->heap_count; i-- > 0;) {
        release_claim(claims, self->heaps[i], filter, wanted);
    }
}

static bool may_block(const demand *asked)
{
    return !(asked->wanted->flags & GPUBUF_REQUEST_NO_WAIT);
}

static size_t room_left(const demand *asked)
{
    return min_size(supply_room(&asked->arena->supply), asked->upstream_room);
}

/* Claims enough free memory, idle memory first, to make room for `asked->growth`. */
static step choose_release(demand *asked)
{
    supply *const from = &asked->arena->supply;
    growth *const grown = &asked->growth;
    release *const claims = &asked->release;
    const size_t missing = excess_over(grown->bytes, room_left(asked));
    const bool was_refused = grown->site.first ? asked->site_was_refused : asked->slab_was_refused;
    const size_t wanted = was_refused ? SIZE_MAX : missing;
    block_filter filter = {.answers = &asked->wanted->answers};
    claims->keeps_slabs = from->free_waits_for_gpu && !may_block(asked);
    claim_from_all(asked->arena, claims, filter, wanted);
    const size_t idle_bytes = claims->bytes;
    if (may_block(asked)) {
        filter.may_wait = true;
        claim_from_all(asked->arena, claims, filter, wanted);
    }

    const bool is_enough = claims->bytes >= missing && (claims->bytes || !was_refused);
    const bool must_wait = claims->bytes > idle_bytes;
    if (is_enough && (!must_wait || asked->waits >= MOST_UNCLAIMED_WAITS)) {
        atomic_fetch_add(&from->host_waits, must_wait);
        /* The rest is committed out of the release, so that no other thread takes that room. */
        grown->committed = min_size(grown->bytes, supply_room(from));
        atomic_fetch_add(&from->committed, grown->committed);
        release_begin(claims, from);
        growth_begin(grown);
        return STEP_GROW;
    }
    if (is_enough) {
        release_export_fences(claims, &asked->awaited);
    }
    release_cancel(claims);
    site_unclaim(asked->target, &grown->site);
    return is_enough ? STEP_WAIT_FOR_GPU : STEP_REFUSE;
}

static step choose_site(demand *asked)
{
    heap *const target = asked->target;
    const site found = site_find(target, filter_with_wait(asked->wanted), asked->wanted->size);
    if (!found.first) {
        return STEP_RESERVE;
    }
    if (!heap_stock_records(target)) {
        return STEP_MALLOC_FAILED;
    }
    asked->growth =
        (growth){.owner = target, .site = site_claim(target, &found, 0), .bytes = found.cost};
    return choose_release(asked);
}

/* A slab needs no addresses of ours, and can fill the part of a limit that is under a granule. */
static step choose_slab(demand *asked)
{
    const supply *from = &asked->arena->supply;
    const size_t room = supply_room(from);
    const size_t last_of_limit = room < from->granule ? round_down(room, GPUBUF_ALIGNMENT) : 0;
    asked->growth =
        (growth){.owner = asked->target, .bytes = max_size(asked->wanted->size, last_of_limit)};
    return choose_release(asked);
}

static step choose_step(demand *asked)
{
    const supply *from = &asked->arena->supply;
    const size_t size = asked->wanted->size;
    flush_deferred(asked->arena, filter_with_wait(asked->wanted));
    block *const found = best_of_any_heap(asked->arena, filter_with_wait(asked->wanted), size);
    if (found) {
        if (!heap_stock_records(found->heap)) {
            return STEP_MALLOC_FAILED;
        }
        reuse_take(found, asked->wanted);
        return STEP_DONE;
    }
    const size_t missing = excess_over(size, room_left(asked));
    const size_t unused = arena_unused_bytes(asked->arena);
    asked->used_bytes = atomic_load(&from->taken) - unused;
    asked->unused_would_serve = missing <= unused;
    step chosen = STEP_REFUSE;
    if (missing <= unused && !asked->needs_slab) {
        chosen = choose_site(asked);
    }
    if (missing <= unused && chosen == STEP_REFUSE) {
        chosen = choose_slab(asked);
    }
    /* What other threads are mapping or unmapping may yet serve, and so may what they just did. */
    const size_t in_transit = atomic_load(&from->in_transit);
    const bool is_unsettled = (in_transit && missing <= unused + in_transit) ||
                              atomic_load(&from->transits_ended) != asked->transits_seen;
    return chosen == STEP_REFUSE && is_unsettled && may_block(asked) ? STEP_WAIT_FOR_THREADS
                                                                     : chosen;
}

static step lock_and_choose_step(demand *asked)
{
    const supply *from = &asked->arena->supply;
    asked->transits_seen = atomic_load(&from->transits_ended);
    /* At the limit, the question would only slow each spill down. */
    asked->upstream_room =
        asked->wanted->size > supply_room(from) ? SIZE_MAX : supply_upstream_room(from);
    arena_lock_all(asked->arena);
    const step chosen = choose_step(asked);
    arena_unlock_all(asked->arena);
    return chosen;
}

static void wait_for_gpu(supply *from, driver_answers *answers, gpubuf_fence_set *awaited)
{
    atomic_fetch_add(&from->host_waits, 1);
    (void)answers_wait_for(answers, (fence_list){gpubuf_fences(awaited), awaited->count});
    from->services->fences_clear(awaited);
}

/* What the user can do about it, or else the upstream's own reason. */
static void word_cause(const demand *asked, char *text, size_t capacity)
{
    const supply *from = &asked->arena->supply;
    if (asked->unused_would_serve && asked->wanted->answers.unwaitable.count) {
        (void)snprintf(text, capacity, "Free memory is behind work that cannot be waited for now.");
    } else if (asked->upstream_error[0]) {
        (void)snprintf(text, capacity, "Cause: %s", asked->upstream_error);
    } else if (asked->wanted->size > supply_room(from)) {
        (void)snprintf(text, capacity, "Free something, or raise %s from %s.",
                       from->place == GPUBUF_HOST ? "host_limit" : "device_limit",
                       size_text(from->limit).text);
    } else {
        (void)snprintf(text, capacity, "The device has only %s to spare.",
                       size_text(asked->upstream_room).text);
    }
}

static gpubuf_status refuse(const demand *asked)
{
    const supply *from = &asked->arena->supply;
    if (asked->wanted->answers.device_faulted) {
        return from->services->fail(GPUBUF_ERROR_DEVICE_FAULT,
                                    "the pool's free memory is behind work on a faulted device");
    }
    if ((asked->wanted->flags & GPUBUF_REQUEST_LAST_TRY) && asked->unused_would_serve &&
        asked->wanted->answers.met_capture) {
        return from->services->fail(GPUBUF_ERROR_CAPTURING,
                                    "the only memory left for %s was freed on a stream that is "
                                    "being captured. Allocate after the capture ends.",
                                    size_text(asked->wanted->size).text);
    }
    char place[sizeof "device -2147483648"] = "the host";
    if (from->place != GPUBUF_HOST) {
        (void)snprintf(place, sizeof place, "device %d", from->place);
    }
    char cause[sizeof asked->upstream_error + sizeof "Cause: "];
    word_cause(asked, cause, sizeof cause);
    return from->services->fail(
        GPUBUF_ERROR_OUT_OF_MEMORY, "%s has no room for %s, with %s in use. %s", place,
        size_text(asked->wanted->size).text, size_text(asked->used_bytes).text, cause);
}

/* Each of the next two returns true if the request has ended, with `*status`. */
static bool reserve_addresses(demand *asked, gpubuf_status *status)
{
    *status = reservations_add(asked->target, asked->wanted->size);
    asked->needs_slab = *status == GPUBUF_ERROR_OUT_OF_MEMORY;
    return *status != GPUBUF_OK && !asked->needs_slab;
}

static bool release_and_grow(demand *asked, gpubuf_status *status)
{
    growth *const grown = &asked->growth;
    grown->committed +=
        release_perform(&asked->release, &asked->wanted->answers, grown->bytes - grown->committed);
    if (grown->committed < grown->bytes) {
        growth_abandon(grown); /* a wait failed, and the next round passes that memory over */
        return false;
    }
    *status = growth_perform(grown, asked->wanted, filter_with_wait(asked->wanted));
    if (*status != GPUBUF_ERROR_OUT_OF_MEMORY) {
        return true;
    }
    (void)snprintf(asked->upstream_error, sizeof asked->upstream_error, "%s",
                   asked->arena->supply.services->last_error());
    if (grown->site.first) {
        asked->needs_slab = asked->site_was_refused;
        asked->site_was_refused = true;
        return false;
    }
    if (asked->slab_was_refused) {
        *status = refuse(asked);
        return true;
    }
    asked->needs_slab = asked->slab_was_refused = true;
    return false;
}

gpubuf_status pressure_alloc(arena *self, heap *target, allocation *wanted)
{
    supply *const from = &self->supply;
    demand asked = {
        .arena = self, .target = target, .wanted = wanted, .needs_slab = !from->granule};
    atomic_fetch_add(&from->pressure_requests, 1);
    gpubuf_status status = GPUBUF_OK;
    for (bool has_ended = false; !has_ended;) {
        switch (lock_and_choose_step(&asked)) {
        case STEP_DONE:
            return GPUBUF_OK;
        case STEP_RESERVE:
            has_ended = reserve_addresses(&asked, &status);
            break;
        case STEP_WAIT_FOR_GPU:
            asked.waits++;
            wait_for_gpu(from, &wanted->answers, &asked.awaited);
            break;
        case STEP_WAIT_FOR_THREADS:
            supply_sleep(from, asked.transits_seen);
            break;
        case STEP_GROW:
            has_ended = release_and_grow(&asked, &status);
            break;
        case STEP_REFUSE:
            return refuse(&asked);
        case STEP_MALLOC_FAILED:
            return fail_malloc(from->services);
        }
    }
    return status;
}

/* Gives back all idle memory, and notes the work on the rest in `awaited`. */
static void release_idle(arena *self, driver_answers *answers, gpubuf_fence_set *awaited)
{
    const block_filter only_idle = {.answers = answers};
    const block_filter waitable = {.answers = answers, .may_wait = true};
    release idle = {0};
    release busy = {0};
    arena_lock_all(self);
    /* Idle blocks go before they can be merged with busy ones, whose wait might fail. */
    flush_deferred(self, only_idle);
    claim_from_all(self, &idle, only_idle, SIZE_MAX);
    flush_deferred(self, waitable);
    claim_from_all(self, &busy, waitable, SIZE_MAX);
    release_export_fences(&busy, awaited);
    if (awaited->count) {
        release_cancel(&busy);
    }
    release_begin(&idle, &self->supply);
    release_begin(&busy, &self->supply);
    arena_unlock_all(self);
    release_perform(&idle, answers, 0);
    release_perform(&busy, answers, 0); /* its work finished just now, or it is empty */
}

void pressure_trim(arena *self)
{
    driver_answers answers = {.services = self->supply.services};
    gpubuf_fence_set awaited = {0};
    release_idle(self, &answers, &awaited);
    /* Other threads may go on freeing, and a trim does not chase them. */
    for (unsigned waits = 0; awaited.count && waits < MOST_UNCLAIMED_WAITS; waits++) {
        wait_for_gpu(&self->supply, &answers, &awaited);
        release_idle(self, &answers, &awaited);
    }
    answers.services->fences_clear(&awaited);
    release_await_others(&self->supply); /* the caller may need what they have claimed */
}
