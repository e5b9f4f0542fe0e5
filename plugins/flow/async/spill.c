/* Spilling. */
#include "spill.h"

#include "copies.h"
#include "hazards.h"
#include "headroom.h"
#include "holds.h"
#include "lru.h"
#include "publish.h"
#include "transfer.h"

#include <stdio.h>

enum {
    MOST_WINDOWS = 256,           /* every write looks at each copy of its buffer */
    MOST_FRUITLESS_ROUNDS = 2048, /* of back_off: about a tenth of a second */
};

/* A write-back must not land on host bytes that the CPU is overwriting. */
static bool host_is_overwriting(const struct copy *copy)
{
    for (const struct hold *hold = copy->buffer->holds; hold; hold = hold->next) {
        if (hold->started && hold_writes(hold) && hold->copy->place == GPUBUF_HOST &&
            region_overlaps(&hold->region, &copy->extent) &&
            ranges_intersect(&hold->copy->stale, &hold->region)) {
            return true;
        }
    }
    return false;
}

static bool may_go(const struct copy *copy)
{
    return !copy_is_fixed(copy) && !copy_is_held(copy, NULL) && !host_is_overwriting(copy);
}

static bool tally(void *user, const struct copy *copy)
{
    struct shortage *const shortage = user;
    if (copy_is_fixed(copy)) {
        shortage->fixed_bytes += copy->block.bytes;
    } else if (copy_is_held(copy, shortage->task) || host_is_overwriting(copy)) {
        shortage->held_bytes += copy->block.bytes;
    }
    return false;
}

static bool accept_or_tally(void *user, const struct copy *copy)
{
    struct shortage *const shortage = user;
    if (!may_go(copy)) {
        return tally(shortage, copy);
    }
    const bool captured = copy->captured_at >= shortage->search;
    shortage->captured_bytes += captured ? copy->block.bytes : 0;
    return !captured;
}

static gpubuf_status write_back(struct flow *flow, struct lane *lane, struct copy *copy,
                                struct pieces *dirty)
{
    TRY(publish_backlog(flow, copy->buffer));
    if (!plan_only_here(copy, dirty)) {
        return fail_heap(flow);
    }
    if (!dirty->count) {
        return GPUBUF_OK;
    }
    struct mover mover = {.flow = flow, .lane = lane, .ahead = true};
    struct copy *host = NULL;
    TRY(copy_on_host(flow, lane, copy->buffer, &host));
    return transfer_pieces(&mover, copy, host, dirty, &copy->extent);
}

/* With the buffer's lock held. */
static gpubuf_status spill(struct flow *flow, struct lane *lane, struct copy *copy)
{
    struct pieces dirty = {0};
    const gpubuf_status status = write_back(flow, lane, copy, &dirty);
    if (status == GPUBUF_OK) {
        count_up(flow, copy->place, SPILLS, 1);
        count_up(flow, copy->place, BYTES_SPILLED, pieces_size(&dirty));
        tell(flow, (gpubuf_note){GPUBUF_NOTE_SPILL, copy->place, GPUBUF_HOST, copy->block.bytes,
                                 copy->buffer->storage->label});
        fences_add_all(flow, &copy->buffer->departed[true], &copy->hazards.unlisted);
        for (uint32_t i = 0; i < copy->hazards.count; i++) {
            const struct hazard *const hazard = &copy->hazards.items[i];
            flow->services->fences_add(&copy->buffer->departed[hazard->writes], hazard->fence);
        }
        copy_free(flow, lane->shown->index, copy);
    }
    pieces_free(&dirty);
    return status;
}

/* Whoever gets the copy's memory next must be able to wait for the work that is pending on it. */
static gpubuf_status record_pending(const struct flow *flow, const struct lane *lane,
                                    const struct copy *copy)
{
    gpubuf_fence_set pending = {0};
    hazards_collect(flow, &copy->hazards, &pending);
    gpubuf_status status = GPUBUF_OK;
    for (uint32_t i = 0; i < pending.count && status == GPUBUF_OK; i++) {
        const gpubuf_fence fence = gpubuf_fences(&pending)[i];
        if (fence.timeline != lane->shown->timeline) {
            status = flow->services->fence_record(fence);
        }
    }
    flow->services->fences_clear(&pending);
    return status;
}

/* With the buffer's lock held: spills a copy that the flow chose, and so can do without. */
static gpubuf_status spill_victim(struct flow *flow, struct lane *lane, struct copy *victim)
{
    gpubuf_status status = record_pending(flow, lane, victim);
    if (status == GPUBUF_OK) {
        status = spill(flow, lane, victim);
    }
    if (status == GPUBUF_ERROR_CAPTURING) {
        victim->captured_at = flow->devices[victim->place].searches;
    }
    return status;
}

/* Sets `freed` to the size of the copy that it spilled, or to zero if none can go. */
static gpubuf_status spill_oldest(struct flow *flow, struct lane *lane, int device,
                                  struct shortage *shortage, bool *contended, size_t *freed)
{
    const uint64_t search = ++flow->devices[device].searches;
    gpubuf_status status = GPUBUF_ERROR_CAPTURING;
    size_t bytes = 0;
    while (status == GPUBUF_ERROR_CAPTURING) {
        *shortage = (struct shortage){.task = shortage->task, .search = search};
        struct copy *const victim = lru_choose(&flow->devices[device], lru_tick(flow, lane),
                                               accept_or_tally, shortage, contended);
        if (!victim) {
            *freed = 0;
            return GPUBUF_OK;
        }
        struct tracked *const buffer = victim->buffer;
        bytes = victim->block.bytes;
        status = spill_victim(flow, lane, victim);
        word_lock_drop(&buffer->lock);
    }
    TRY(status);
    *freed = bytes;
    return GPUBUF_OK;
}

bool spill_for_headroom(struct flow *flow, struct lane *lane, int device)
{
    const size_t missing = headroom_measure(flow, device);
    size_t total = 0;
    struct shortage shortage = {0};
    bool contended = false;
    for (size_t freed = 0; total < missing; total += freed) {
        if (spill_oldest(flow, lane, device, &shortage, &contended, &freed) != GPUBUF_OK ||
            !freed) {
            break;
        }
    }
    if (total) {
        headroom_trim(flow, device);
        headroom_keep(flow, device);
    }
    return total != 0;
}

gpubuf_status spill_one(struct flow *flow, struct lane *lane, int device, struct shortage *shortage)
{
    struct device *const books = &flow->devices[device];
    bool contended = false;
    size_t freed = 0;
    const gpubuf_status status = spill_oldest(flow, lane, device, shortage, &contended, &freed);
    if (freed) {
        lane->fruitless_rounds = 0;
        headroom_keep(flow, device);
        return GPUBUF_OK;
    }
    if (status != GPUBUF_ERROR_DEVICE_FAULT && !contended && headroom_give_up(flow, device)) {
        return GPUBUF_OK;
    }
    TRY(status);
    /* Memory that another thread was just freeing, or has taken but not listed, may yet serve. */
    const bool in_transit = books->in_transit != 0;
    const uint64_t turnover = books->turnover;
    const bool unsettled = in_transit || turnover != lane->seen_turnover;
    lane->seen_turnover = turnover;
    if (contended || (unsettled && lane->fruitless_rounds < MOST_FRUITLESS_ROUNDS)) {
        back_off(lane->fruitless_rounds++);
        return GPUBUF_OK;
    }
    lane->fruitless_rounds = 0;
    shortage->exhausted = true;
    return GPUBUF_ERROR_OUT_OF_MEMORY;
}

gpubuf_status spill_excess_window(struct flow *flow, struct lane *lane, struct tracked *buffer)
{
    struct copy *oldest = NULL;
    for (struct copy *copy = buffer->window_count > MOST_WINDOWS ? buffer->copies : NULL; copy;
         copy = copy->next) {
        if (!copy_is_whole(copy) && (!oldest || copy->last_use < oldest->last_use) &&
            may_go(copy)) {
            oldest = copy;
        }
    }
    const gpubuf_status status = oldest ? spill_victim(flow, lane, oldest) : GPUBUF_OK;
    return status == GPUBUF_ERROR_CAPTURING ? GPUBUF_OK : status;
}

gpubuf_status spill_capacity(struct flow *flow, int device, size_t *out)
{
    *out = flow->devices[device].capacity;
    if (!*out) {
        gpubuf_place_info info = {.size = sizeof info};
        TRY(GPUBUF_STRATEGY_CALL(flow->strategy, describe_place, device, &info));
        /* The CPU's "device" is address space, of which there is more than memory. */
        const size_t total = flow->info.kind == GPUBUF_MEMORY_HOST ? SIZE_MAX : info.total_bytes;
        *out = min_size(total, flow->services->limit(flow->services, device));
        flow->devices[device].capacity = *out;
    }
    return GPUBUF_OK;
}

gpubuf_status spill_refuse(struct flow *flow, int device, size_t needed,
                           const struct shortage *shortage)
{
    const gpubuf_services *const services = flow->services;
    if (shortage->captured_bytes) {
        return services->fail(GPUBUF_ERROR_CAPTURING,
                              "device %d has no room until a graph capture ends: the buffers that "
                              "could be spilled were last used on the capturing stream",
                              device);
    }
    struct shortage obstacles = {0};
    bool contended = false; /* the figures then fall short, which does a message little harm */
    (void)lru_choose(&flow->devices[device], 0, tally, &obstacles, &contended);
    const size_t limit = services->limit(services, device);
    char advice[128];
    if (limit == SIZE_MAX) {
        (void)snprintf(advice, sizeof advice,
                       "device_limit is not set, so the device itself is full");
    } else {
        (void)snprintf(advice, sizeof advice, "raise device_limit from %zu", limit);
    }
    return services->fail(
        GPUBUF_ERROR_OUT_OF_MEMORY,
        "out of memory on device %d: %zu bytes are needed at once, while %zu are fixed, %zu are in "
        "use by open actions and %zu are in gpubuf_malloc blocks; use smaller ranges, or free "
        "those; %s (%s)",
        device, needed, obstacles.fixed_bytes, obstacles.held_bytes,
        services->allocated(services, device), advice, services->last_error());
}

gpubuf_status async_make_room(void *self, gpubuf_lane *shown, size_t bytes)
{
    struct flow *const flow = self;
    const int device = shown->place;
    size_t capacity = 0;
    TRY(spill_capacity(flow, device, &capacity));
    struct shortage shortage = {0};
    /* Nothing is spilled for a request that could never be met. */
    if (bytes > capacity || flow->services->allocated(flow->services, device) > capacity - bytes) {
        return spill_refuse(flow, device, bytes, &shortage);
    }
    struct lane *const lane = shown->state[flow->layer];
    if (spill_for_headroom(flow, lane, device)) {
        return GPUBUF_OK;
    }
    const gpubuf_status status = spill_one(flow, lane, device, &shortage);
    return shortage.exhausted ? spill_refuse(flow, device, bytes, &shortage) : status;
}

static bool is_named(const struct copy *copy, int device, const gpubuf_region *region)
{
    return copy->place == device && copy_is_spillable(copy) &&
           region_overlaps(&copy->extent, region);
}

static gpubuf_status free_overlapping(struct flow *flow, struct lane *lane, struct tracked *buffer,
                                      const gpubuf_region *region, bool *freed)
{
    const int device = lane->shown->place;
    for (const struct copy *copy = buffer->copies; copy; copy = copy->next) {
        if (is_named(copy, device, region) && !may_go(copy)) {
            return flow->services->fail(GPUBUF_ERROR_BUSY,
                                        "cannot free buffer \"%s\" on device %d: it is %s",
                                        buffer->storage->label, device,
                                        copy_is_fixed(copy) ? "fixed" : "in an open action");
        }
    }
    for (struct copy *copy = buffer->copies, *next; copy; copy = next) {
        next = copy->next;
        if (is_named(copy, device, region)) {
            TRY(spill(flow, lane, copy));
            *freed = true;
        }
    }
    return GPUBUF_OK;
}

gpubuf_status async_free_device(void *self, gpubuf_lane *shown, gpubuf_storage *storage,
                                const gpubuf_region *region, bool *freed)
{
    struct flow *const flow = self;
    struct tracked *const buffer = tracked_of(flow, storage);
    *freed = false;
    word_lock_take(&buffer->lock);
    const gpubuf_status status =
        free_overlapping(flow, shown->state[flow->layer], buffer, region, freed);
    word_lock_drop(&buffer->lock);
    return status;
}
