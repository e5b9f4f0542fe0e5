/* How much device memory is left free, and when the flow insists on it. */
#include "plugins/flow/async/headroom.h"

#include "plugins/flow/async/memory_queue.h"

/* Meant to cover a few libraries' handles and workspaces, and their lazily loaded kernels. */
#define MOST_AUTO_HEADROOM ((size_t)512 << 20)

/* A small or crowded device cannot spare so much: this share of what buffers could have at most. */
enum {
    AUTO_HEADROOM_DIVISOR = 8
};

enum headroom_keyword {
    HEADROOM_AUTO,
    HEADROOM_NONE
};

/* Only a copy that has a separate host side to go to can be spilled. */
static bool is_enabled(const struct flow *flow)
{
    return flow->info.kind == GPUBUF_MEMORY_MIRRORED &&
           flow->headroom_setting->keyword != HEADROOM_NONE;
}

static bool is_kept(const struct flow *flow, int device)
{
    return flow->services->headroom(flow->services, device) != 0;
}

static size_t used_bytes(const struct flow *flow, int device)
{
    return flow->devices[device].resident + flow->services->allocated(flow->services, device);
}

static bool describe(const struct flow *flow, int device, gpubuf_place_info *out)
{
    *out = (gpubuf_place_info){.size = sizeof *out};
    return GPUBUF_STRATEGY_CALL(flow->strategy, describe_place, device, out) == GPUBUF_OK;
}

static size_t wanted_bytes(const gpubuf_value *setting, size_t total_bytes, size_t usable_bytes)
{
    if (setting->keyword == HEADROOM_AUTO) {
        return min_size(MOST_AUTO_HEADROOM, usable_bytes / AUTO_HEADROOM_DIVISOR);
    }
    return setting->fraction > 0 ? (size_t)((double)total_bytes * setting->fraction)
                                 : min_size(setting->number, total_bytes);
}

size_t headroom_measure(struct flow *flow, int device)
{
    struct headroom *const headroom = &flow->devices[device].headroom;
    gpubuf_place_info info;
    if (!is_enabled(flow) || !describe(flow, device, &info)) {
        return 0;
    }
    const size_t usable = info.free_bytes + flow->devices[device].resident;
    const size_t wanted = wanted_bytes(flow->headroom_setting, info.total_bytes, usable);
    headroom->wanted = wanted;
    headroom->measure_above = usable;
    if (is_kept(flow, device)) {
        flow->services->set_headroom(flow->services, device, wanted);
    }
    return wanted - min_size(wanted, info.free_bytes);
}

void headroom_trim(const struct flow *flow, int device)
{
    if (flow->strategy->ops.trim) {
        GPUBUF_STRATEGY_CALL(flow->strategy, trim, device);
    }
}

void headroom_keep(struct flow *flow, int device)
{
    const size_t wanted = flow->devices[device].headroom.wanted;
    if (wanted && !is_kept(flow, device)) {
        flow->services->set_headroom(flow->services, device, wanted);
    }
}

/* Memory that the pool caches is no headroom, and makes the device look more crowded than it is. */
static void trim_if_short(struct flow *flow, int device, size_t least_usable_bytes)
{
    gpubuf_place_info info;
    if (describe(flow, device, &info) &&
        info.free_bytes <
            wanted_bytes(flow->headroom_setting, info.total_bytes, least_usable_bytes)) {
        headroom_trim(flow, device);
    }
    (void)headroom_measure(flow, device);
}

void headroom_before_allocating(struct flow *flow, int device, size_t bytes)
{
    if (!is_enabled(flow)) {
        return;
    }
    struct headroom *const headroom = &flow->devices[device].headroom;
    const size_t resident = flow->devices[device].resident;
    const size_t taken_at = headroom->used_when_taken;
    if (taken_at && used_bytes(flow, device) + bytes + headroom->wanted <= taken_at) {
        /* What took the headroom has gone, and left its memory in the pool. */
        headroom->used_when_taken = 0;
        trim_if_short(flow, device, taken_at);
    } else if (resident + bytes > headroom->measure_above) {
        /* Buffers are about to have more than they were thought able to. */
        if (headroom_measure(flow, device) && resident) {
            trim_if_short(flow, device, resident);
        }
        headroom->measure_above = max_size(headroom->measure_above, resident + bytes);
    }
    headroom_keep(flow, device);
}

void headroom_note_taken(struct flow *flow, int device, size_t more_bytes)
{
    struct device *const state = &flow->devices[device];
    if (state->headroom.wanted && !is_kept(flow, device)) {
        state->headroom.used_when_taken = used_bytes(flow, device) + more_bytes;
    }
}

bool headroom_give_up(struct flow *flow, struct context *context, int device)
{
    if (!is_kept(flow, device)) {
        return false;
    }
    /* As a change, since other threads that were refused must try again too. */
    memory_work_begin(&flow->devices[device]);
    flow->services->set_headroom(flow->services, device, 0);
    memory_work_end(&flow->devices[device], context);
    return true;
}
