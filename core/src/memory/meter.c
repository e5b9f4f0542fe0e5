/* The meter: a layer of the strategy stack that counts and limits memory beneath any cache. */
#include "core/src/memory/meter.h"

#include "common/size_text.h"
#include "common/try.h"
#include "core/src/base/checks.h"
#include "core/src/base/error.h"
#include "core/src/base/log.h"
#include "core/src/memory/reserved_ranges.h"
#include "core/src/order/order.h"

#include <stdlib.h>
#include <string.h>

/* What is taken from the driver at one place. */
struct account {
    const gpubuf_value *setting;    /* NULL if the place has no limit */
    atomic_size_t percentage_bytes; /* what a limit such as 90% comes to; zero until needed */
    atomic_size_t charged;          /* `reserved` and the requests under way */
    atomic_size_t reserved;
    atomic_size_t peak;
    atomic_size_t headroom;
    atomic_size_t cap; /* SIZE_MAX if there is none */
};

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

struct meter {
    gpubuf_log_level log_level;
    note_listener *listener;
    void *listener_user;
    const gpubuf_strategy_stack *below;
    bool keeps_fences;
    bool ignores_frees; /* see meter_close */
    struct withheld_block *_Atomic withheld;
    struct watcher *_Atomic watchers; /* only ever added to */
    int device_count;
    struct reserved_ranges reserved_ranges;
    struct flat_stack flat;
    struct account accounts[]; /* the host's, then each device's */
};

static struct account *account_of(struct meter *meter, int place)
{
    return &meter->accounts[place - GPUBUF_HOST];
}

static void raise_peak(struct account *account, size_t reserved)
{
    size_t peak = atomic_load(&account->peak);
    while (peak < reserved && !atomic_compare_exchange_weak(&account->peak, &peak, reserved)) {
    }
}

static bool is_place(const struct meter *meter, int place)
{
    return place >= GPUBUF_HOST && place < meter->device_count;
}

/* A percentage is worked out late, so that opening asks nothing of any device. */
static gpubuf_status find_limit(struct meter *meter, int place, size_t *out)
{
    struct account *account = account_of(meter, place);
    const gpubuf_value *setting = account->setting;
    if (!setting || setting->fraction <= 0) {
        *out = setting ? setting->number : SIZE_MAX;
        return GPUBUF_OK;
    }
    if (!atomic_load(&account->percentage_bytes)) {
        gpubuf_place_info info = {.size = sizeof info};
        TRY(GPUBUF_STRATEGY_CALL(meter->below, describe_place, place, &info));
        const double share = (double)info.total_bytes * setting->fraction;
        atomic_store(&account->percentage_bytes,
                     share < (double)info.total_bytes ? (size_t)share : info.total_bytes);
    }
    *out = atomic_load(&account->percentage_bytes);
    return GPUBUF_OK;
}

size_t meter_limit(struct meter *meter, int place)
{
    size_t limit = SIZE_MAX;
    return is_place(meter, place) && find_limit(meter, place, &limit) == GPUBUF_OK ? limit
                                                                                   : SIZE_MAX;
}

size_t meter_reserved(struct meter *meter, int place)
{
    return is_place(meter, place) ? account_of(meter, place)->reserved : 0;
}

void meter_reset_peak(struct meter *meter, int place)
{
    struct account *const account = account_of(meter, place);
    account->peak = 0;
    raise_peak(account, account->reserved);
}

static gpubuf_status refuse(const gpubuf_value *setting, int place, size_t bytes, size_t charged)
{
    if (place == GPUBUF_HOST) {
        return fail(GPUBUF_ERROR_OUT_OF_MEMORY,
                    "out of page-locked memory: %s more, with %s taken, would pass host_limit = "
                    "%s. Free some, or raise that limit (%s).",
                    size_text(bytes).text, size_text(charged).text, setting->text, setting->origin);
    }
    return fail(GPUBUF_ERROR_OUT_OF_MEMORY,
                "out of memory on device %d: %s more, with %s taken, would pass device_limit = %s. "
                "Free some, or raise that limit (%s).",
                place, size_text(bytes).text, size_text(charged).text, setting->text,
                setting->origin);
}

void meter_set_headroom(struct meter *meter, int device, size_t bytes)
{
    if (device != GPUBUF_HOST && is_place(meter, device)) {
        account_of(meter, device)->headroom = bytes;
    }
}

size_t meter_headroom(struct meter *meter, int place)
{
    return is_place(meter, place) ? account_of(meter, place)->headroom : 0;
}

void meter_set_cap(struct meter *meter, int device, size_t bytes)
{
    account_of(meter, device)->cap = bytes;
}

/* Under a cap, the layers above see a device with less free, and so make room as on a full one. */
static gpubuf_status meter_describe_place(void *self, int place, gpubuf_place_info *info)
{
    struct meter *meter = self;
    TRY(GPUBUF_STRATEGY_CALL(meter->below, describe_place, place, info));
    const size_t cap = is_place(meter, place) ? account_of(meter, place)->cap : SIZE_MAX;
    if (cap != SIZE_MAX) {
        info->free_bytes =
            min_size(info->free_bytes, cap - min_size(cap, meter_reserved(meter, place)));
    }
    return GPUBUF_OK;
}

/* A device that cannot say what is free is taken to have room. */
static bool has_room(struct meter *meter, int device, size_t bytes, bool whole_granules)
{
    gpubuf_place_info info = {.size = sizeof info};
    if (GPUBUF_STRATEGY_CALL(meter->below, describe_place, device, &info) != GPUBUF_OK) {
        return true;
    }
    const size_t kept = meter_headroom(meter, device) + (whole_granules ? info.granularity : 0);
    return info.free_bytes >= kept && info.free_bytes - kept >= bytes;
}

bool meter_only_limit_refuses(struct meter *meter, int place, size_t bytes)
{
    const size_t cap = is_place(meter, place) ? account_of(meter, place)->cap : SIZE_MAX;
    const size_t limit = min_size(meter_limit(meter, place), cap);
    return bytes > limit || (bytes > limit - min_size(limit, meter_reserved(meter, place)) &&
                             (place == GPUBUF_HOST || has_room(meter, place, bytes, true)));
}

static gpubuf_status check_headroom(struct meter *meter, int place, size_t bytes)
{
    const size_t headroom = meter_headroom(meter, place);
    if (!headroom || !bytes || has_room(meter, place, bytes, false)) {
        return GPUBUF_OK;
    }
    return fail(GPUBUF_ERROR_OUT_OF_MEMORY,
                "out of memory on device %d: %s more would leave less than its headroom of %s",
                place, size_text(bytes).text, size_text(headroom).text);
}

/* Comes before the request, so that threads cannot pass the limit together. */
static gpubuf_status charge(struct meter *meter, int place, size_t bytes)
{
    if (!is_place(meter, place)) {
        return fail(GPUBUF_ERROR_INVALID, "memory was asked of device %d, of %d", place,
                    meter->device_count);
    }
    TRY(check_headroom(meter, place, bytes));
    size_t limit = 0;
    TRY(find_limit(meter, place, &limit));
    struct account *account = account_of(meter, place);
    const size_t cap = account->cap;
    size_t charged = atomic_load(&account->charged);
    do {
        if (account->setting && bytes > limit - charged) {
            return refuse(account->setting, place, bytes, charged);
        }
        if (cap != SIZE_MAX && bytes > cap - min_size(cap, charged)) {
            return fail(GPUBUF_ERROR_OUT_OF_MEMORY,
                        "out of memory on device %d: %s more, with %s taken, would pass the cap of "
                        "%s that the program has set",
                        place, size_text(bytes).text, size_text(charged).text, size_text(cap).text);
        }
    } while (!atomic_compare_exchange_weak(&account->charged, &charged, charged + bytes));
    return GPUBUF_OK;
}

static void note_reserved(const struct meter *meter, int place, size_t reserved)
{
    const gpubuf_note note = {
        .kind = GPUBUF_NOTE_RESERVED, .place = place, .other_place = place, .bytes = reserved};
    meter->listener(meter->listener_user, &note);
}

/* Ends a charged request whose result is `status`. */
static gpubuf_status end_request(struct meter *meter, int place, size_t bytes, gpubuf_status status)
{
    struct account *account = account_of(meter, place);
    if (status != GPUBUF_OK) {
        atomic_fetch_sub(&account->charged, bytes);
    } else if (bytes) {
        const size_t reserved = atomic_fetch_add(&account->reserved, bytes) + bytes;
        raise_peak(account, reserved);
        note_reserved(meter, place, reserved);
    }
    return status;
}

static void refund(struct meter *meter, int place, size_t bytes)
{
    if (bytes) {
        struct account *account = account_of(meter, place);
        const size_t reserved = atomic_fetch_sub(&account->reserved, bytes) - bytes;
        atomic_fetch_sub(&account->charged, bytes);
        note_reserved(meter, place, reserved);
    }
}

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
    refund(meter, freed.place, freed.bytes);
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
    TRY(charge(meter, request->place, request->bytes));
    TRY(end_request(meter, request->place, request->bytes,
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
    TRY(charge(meter, place, bytes));
    TRY(end_request(meter, place, bytes,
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
        refund(meter, place, bytes);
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

static const gpubuf_value *unless_none(const gpubuf_value *limit)
{
    return limit->keyword < 0 ? limit : NULL;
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
    if (options->info->kind != GPUBUF_MEMORY_HOST) {
        account_of(meter, GPUBUF_HOST)->setting = unless_none(options->host_limit);
    }
    for (int device = 0; device < device_count; device++) {
        account_of(meter, device)->setting = unless_none(options->device_limit);
    }
    for (int place = GPUBUF_HOST; place < device_count; place++) {
        account_of(meter, place)->cap = SIZE_MAX;
    }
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

void meter_stats(struct meter *meter, int place, gpubuf_stat_visitor *visit, void *user)
{
    if (!is_place(meter, place)) {
        return;
    }
    const struct account *account = account_of(meter, place);
    const bool host = place == GPUBUF_HOST;
    visit(user, host ? "host_reserved" : "device_reserved", atomic_load(&account->reserved));
    visit(user, host ? "host_reserved_peak" : "device_reserved_peak", atomic_load(&account->peak));
}
