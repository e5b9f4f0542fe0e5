/*
 * The count of what each place has taken from the driver, and the three bounds on it:
 *
 *   limit      the setting device_limit or host_limit
 *   cap        a bound that the program sets while it runs, with gpubuf_cap_device_memory
 *   headroom   bytes that the flow wants the driver to keep free
 */
#include "common/size_text.h"
#include "common/try.h"
#include "core/src/base/checks.h"
#include "core/src/base/error.h"
#include "core/src/memory/meter_state.h"

static struct account *account_of(struct meter *meter, int place)
{
    return &meter->accounts[place - GPUBUF_HOST];
}

static const gpubuf_value *unless_none(const gpubuf_value *limit)
{
    return limit->keyword < 0 ? limit : NULL;
}

void accounts_init(struct meter *meter, const struct meter_options *options)
{
    if (options->info->kind != GPUBUF_MEMORY_HOST) {
        account_of(meter, GPUBUF_HOST)->setting = unless_none(options->host_limit);
    }
    for (int device = 0; device < meter->device_count; device++) {
        account_of(meter, device)->setting = unless_none(options->device_limit);
    }
    for (int place = GPUBUF_HOST; place < meter->device_count; place++) {
        account_of(meter, place)->cap = SIZE_MAX;
    }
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

gpubuf_status meter_describe_place(void *self, int place, gpubuf_place_info *info)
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

gpubuf_status account_charge(struct meter *meter, int place, size_t bytes)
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

gpubuf_status account_end_request(struct meter *meter, int place, size_t bytes,
                                  gpubuf_status status)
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

void account_refund(struct meter *meter, int place, size_t bytes)
{
    if (bytes) {
        struct account *account = account_of(meter, place);
        const size_t reserved = atomic_fetch_sub(&account->reserved, bytes) - bytes;
        atomic_fetch_sub(&account->charged, bytes);
        note_reserved(meter, place, reserved);
    }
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
