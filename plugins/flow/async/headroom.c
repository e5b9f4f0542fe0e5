/* How much device memory is left free, and when the flow insists on it. */
#include "plugins/flow/async/headroom.h"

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
    headroom->measure_above = max_size(headroom->measure_above, usable);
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

void headroom_before_allocating(struct flow *flow, int device, size_t bytes)
{
    if (!is_enabled(flow)) {
        return;
    }
    struct headroom *const headroom = &flow->devices[device].headroom;
    const size_t resident = flow->devices[device].resident + bytes;

    /* The copies that took the headroom have gone, and left their memory in the pool. */
    if (resident + headroom->wanted <= headroom->resident_when_taken) {
        headroom->resident_when_taken = 0;
        gpubuf_place_info info;
        if (describe(flow, device, &info) && info.free_bytes < headroom->wanted) {
            headroom_trim(flow, device);
        }
    }
    if (resident > headroom->measure_above) {
        headroom->measure_above = resident;
        (void)headroom_measure(flow, device);
    }
    headroom_keep(flow, device);
}

void headroom_after_allocating(struct flow *flow, int device)
{
    struct device *const state = &flow->devices[device];
    if (state->headroom.wanted && !is_kept(flow, device)) {
        state->headroom.resident_when_taken = state->resident;
    }
}

bool headroom_give_up(struct flow *flow, int device)
{
    if (!is_kept(flow, device)) {
        return false;
    }
    flow->devices[device].memory_changes++; /* other threads that were refused must try again too */
    flow->services->set_headroom(flow->services, device, 0);
    return true;
}
