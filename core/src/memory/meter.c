/*
 * The meter's operations as a layer of the strategy stack. Each passes its call down, charges or
 * refunds the place's account (meter_accounts.c), and tells the program's memory watchers.
 */
#include "core/src/memory/meter.h"

#include "common/try.h"
#include "core/src/base/checks.h"
#include "core/src/base/error.h"
#include "core/src/base/log.h"
#include "core/src/memory/meter_state.h"
#include "core/src/order/order.h"

#include <stdlib.h>
#include <string.h>

struct watcher {
    struct watcher *next;
    gpubuf_memory_watcher *watch;
    void *user;
};

/* A freed block whose work could not be waited for. It stays out of use, and stays counted. */
struct withheld_block {
    struct withheld_block *next;
    gpubuf_block block;
    uint32_t lane;
    size_t fence_count;
    gpubuf_fence fences[];
};

gpubuf_status meter_add_watcher(struct meter *meter, gpubuf_memory_watcher *watch, void *user)
{
    struct watcher *const added = malloc(sizeof *added);
    if (!added) {
        return fail_malloc("a memory watcher");
    }
    for (int device = 0; device < meter->device_count; device++) {
        const gpubuf_memory_change so_far = {
            .bytes = meter_reserved(meter, device), .device = device, .is_taken = true};
        if (so_far.bytes) {
            watch(user, &so_far);
        }
    }
    *added = (struct watcher){.next = meter->watchers, .watch = watch, .user = user};
    while (!atomic_compare_exchange_weak(&meter->watchers, &added->next, added)) {
    }
    return GPUBUF_OK;
}

/* Watchers hear of a release before it happens, since another thread may then get the address. */
static void tell_watchers(const struct meter *meter, gpubuf_memory_change change)
{
    if (change.device == GPUBUF_HOST || !change.bytes) {
        return;
    }
    for (const struct watcher *each = meter->watchers; each; each = each->next) {
        each->watch(each->user, &change);
    }
}

static void free_now(struct meter *meter, const gpubuf_block *block, uint32_t lane,
                     const gpubuf_fence *fences, size_t count)
{
    const gpubuf_block freed = *block; /* `block` may lie in what is freed */
    tell_watchers(meter, (gpubuf_memory_change){.address = freed.pointer,
                                                .bytes = freed.bytes,
                                                .device = freed.place});
    GPUBUF_STRATEGY_CALL(meter->below, free, block, lane, fences, count);
    account_refund(meter, freed.place, freed.bytes);
}

/* Whether no work behind the fences can touch memory any more. */
static bool work_has_ended(const gpubuf_fence *fences, size_t count, bool may_block)
{
    for (size_t i = 0; i < count; i++) {
        if (may_block ? !wait_is_over(fence_wait(fences[i])) : !fence_poll(fences[i])) {
            return false;
        }
    }
    return true;
}

static void push_withheld(struct meter *meter, struct withheld_block *withheld)
{
    withheld->next = atomic_load(&meter->withheld);
    while (!atomic_compare_exchange_weak(&meter->withheld, &withheld->next, withheld)) {
    }
}

static void withhold(struct meter *meter, const gpubuf_block *block, uint32_t lane,
                     const gpubuf_fence *fences, size_t count)
{
    struct withheld_block *const withheld = malloc(sizeof *withheld + count * sizeof *fences);
    if (!withheld) {
        log_message(meter->log_level, GPUBUF_LOG_ERROR,
                    "%zu bytes stay out of use for good, as their work cannot be waited for: %s",
                    block->bytes, gpubuf_last_error());
        return;
    }
    *withheld = (struct withheld_block){.block = *block, .lane = lane, .fence_count = count};
    memcpy(withheld->fences, fences, count * sizeof *fences);
    push_withheld(meter, withheld);
}

/* Frees the withheld blocks of a place whose work has ended since. False if it freed none. */
static bool free_withheld(struct meter *meter, int place, bool may_block)
{
    bool freed_any = false;
    struct withheld_block *next = meter->withheld ? atomic_exchange(&meter->withheld, NULL) : NULL;
    while (next) {
        struct withheld_block *const withheld = next;
        next = withheld->next;
        if (withheld->block.place == place &&
            work_has_ended(withheld->fences, withheld->fence_count, may_block)) {
            free_now(meter, &withheld->block, withheld->lane, NULL, 0);
            free(withheld);
            freed_any = true;
        } else {
            push_withheld(meter, withheld);
        }
    }
    return freed_any;
}

static gpubuf_status charge_and_allocate(struct meter *meter, const gpubuf_request *request,
                                         gpubuf_block *out, gpubuf_fence_set *pending)
{
    TRY(account_charge(meter, request->place, request->bytes));
    TRY(account_end_request(meter, request->place, request->bytes,
                            GPUBUF_STRATEGY_CALL(meter->below, alloc, request, out, pending)));
    tell_watchers(meter, (gpubuf_memory_change){.address = out->pointer,
                                                .bytes = request->bytes,
                                                .device = request->place,
                                                .is_taken = true});
    return GPUBUF_OK;
}

static gpubuf_status meter_alloc(void *self, const gpubuf_request *request, gpubuf_block *out,
                                 gpubuf_fence_set *pending)
{
    struct meter *meter = self;
    (void)free_withheld(meter, request->place, false);
    const gpubuf_status status = charge_and_allocate(meter, request, out, pending);
    if (status != GPUBUF_ERROR_OUT_OF_MEMORY || !meter->withheld) {
        return status;
    }
    struct saved_error cause;
    error_save(&cause);
    return free_withheld(meter, request->place, true)
               ? charge_and_allocate(meter, request, out, pending)
               : error_restore(status, &cause);
}

static void meter_free(void *self, const gpubuf_block *block, uint32_t lane,
                       const gpubuf_fence *fences, size_t count)
{
    struct meter *meter = self;
    if (meter->ignores_frees) {
        return;
    }
    if (meter->keeps_fences) {
        free_now(meter, block, lane, fences, count);
    } else if (!block->bytes || work_has_ended(fences, count, true)) {
        free_now(meter, block, lane, fences, 0);
    } else {
        withhold(meter, block, lane, fences, count);
    }
}

static void meter_trim(void *self, int place)
{
    struct meter *meter = self;
    (void)free_withheld(meter, place, true);
    if (meter->below->ops.trim) {
        GPUBUF_STRATEGY_CALL(meter->below, trim, place);
    }
}

static gpubuf_status meter_map(void *self, int place, void *address, size_t bytes,
                               size_t chunk_bytes)
{
    struct meter *meter = self;
    TRY(account_charge(meter, place, bytes));
    TRY(account_end_request(
        meter, place, bytes,
        GPUBUF_STRATEGY_CALL(meter->below, map, place, address, bytes, chunk_bytes)));
    tell_watchers(meter, (gpubuf_memory_change){.address = address,
                                                .bytes = bytes,
                                                .device = place,
                                                .is_taken = true,
                                                .is_mapped = true});
    return GPUBUF_OK;
}

static void meter_unmap(void *self, int place, void *address, size_t bytes)
{
    struct meter *meter = self;
    if (!meter->ignores_frees) {
        tell_watchers(meter,
                      (gpubuf_memory_change){
                          .address = address, .bytes = bytes, .device = place, .is_mapped = true});
        GPUBUF_STRATEGY_CALL(meter->below, unmap, place, address, bytes);
        account_refund(meter, place, bytes);
    }
}

static gpubuf_status meter_reserve(void *self, int place, size_t bytes, gpubuf_block *out)
{
    struct meter *meter = self;
    TRY(GPUBUF_STRATEGY_CALL(meter->below, reserve, place, bytes, out));
    reserved_ranges_add(&meter->reserved_ranges, out);
    return GPUBUF_OK;
}

const void *meter_reservation_of(struct meter *meter, const void *address)
{
    return reserved_ranges_find(&meter->reserved_ranges, address);
}

static void meter_unreserve(void *self, const gpubuf_block *reservation)
{
    struct meter *meter = self;
    reserved_ranges_remove(&meter->reserved_ranges, reservation);
    if (!meter->ignores_frees) {
        GPUBUF_STRATEGY_CALL(meter->below, unreserve, reservation);
    }
}

void meter_close(struct meter *meter, bool work_is_over)
{
    if (!meter) {
        return;
    }
    meter->ignores_frees = !work_is_over;
    while (meter->watchers) {
        struct watcher *const watcher = meter->watchers;
        meter->watchers = watcher->next;
        free(watcher);
    }
    while (meter->withheld) {
        struct withheld_block *const withheld = meter->withheld;
        meter->withheld = withheld->next;
        meter_free(meter, &withheld->block, withheld->lane, NULL, 0);
        free(withheld);
    }
}

#define TAKE_OVER(meter, operation)                                                                \
    ((meter)->flat.strategy.ops.operation = meter_##operation,                                     \
     (meter)->flat.selves[GPUBUF_SLOT(gpubuf_strategy, operation)] = (meter))

gpubuf_status meter_create(const struct meter_options *options, struct alloc_group *group,
                           struct meter **out)
{
    const struct flat_stack *const below = options->below;
    const int device_count = options->info->device_count;
    struct meter *meter =
        group_alloc(group, sizeof *meter + ((size_t)device_count + 1) * sizeof(struct account));
    if (!meter) {
        return GPUBUF_ERROR_SYSTEM;
    }
    meter->log_level = options->log_level;
    meter->listener = options->listener;
    meter->listener_user = options->listener_user;
    meter->below = &below->strategy;
    meter->keeps_fences = options->keeps_fences;
    meter->device_count = device_count;
    accounts_init(meter, options);
    meter->flat = *below;
    meter->flat.owners = meter->flat.selves;
    TAKE_OVER(meter, alloc);
    TAKE_OVER(meter, free);
    meter->flat.strategy.ops.extend = NULL; /* which would take memory that is not counted */
    TAKE_OVER(meter, trim);
    TAKE_OVER(meter, describe_place);
    if (below->strategy.ops.map) {
        TAKE_OVER(meter, map);
        TAKE_OVER(meter, unmap);
        TAKE_OVER(meter, reserve);
        TAKE_OVER(meter, unreserve);
    }
    *out = meter;
    return GPUBUF_OK;
}

const struct flat_stack *meter_stack(const struct meter *meter)
{
    return &meter->flat;
}
