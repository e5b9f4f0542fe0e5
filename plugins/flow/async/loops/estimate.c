/*
 * Plays a schedule on a model of a GPU: kernels, uploads and downloads, each one at a time. As on
 * the real one, a copy that arrives gets the memory that was given up first, and must wait until
 * the kernel or the write-back that last used it has ended. Times are in bytes that the link could
 * move.
 */
#include "plugins/flow/async/loops/estimate.h"

#include "common/compiler.h"

/*
 * The kernels' times are not known, so the model shares their time by the bytes that they use, and
 * tries a pass of them that is this many times as long as the least transfers. A schedule matters
 * most in this range: shorter kernels cannot hide the transfers, and longer ones hide them anyhow.
 */
static const double kernels_over_link[] = {1.25, 1.6, 2.5};

/* Of two schedules that both hide their transfers, the one that moves less leaves more margin. */
#define WEIGHT_OF_TRANSFERS 0.02

/* Both directions at once moved this many times as much as one, on PCIe 5. */
#define BOTH_WAYS_OVER_ONE 1.6

enum {
    PASSES = 3 /* two to fill the pipeline */
};

struct model {
    const struct expected_use *loop;
    size_t length;
    struct use_estimate *uses;
    double kernels, uploads, downloads; /* when each has done all that it was given */
    double upload_slowdown, download_slowdown;
    double never_used; /* bytes */
    size_t first_freed, freed_count;
    size_t next_arrival; /* the point of the first use that may still have to be given memory */
};

static double later(double a, double b)
{
    return a > b ? a : b;
}

static double memory_of(const struct expected_use *use)
{
    return (double)max_size(use->use.bytes, use->decision.slot_bytes);
}

static bool is_uploaded(const struct expected_use *use)
{
    return use->decision.arrives && (use->use.kind & USE_READ);
}

/* When that much memory is free. If the schedule has not left enough, all work must end first. */
static double take_memory(struct model *model, double bytes)
{
    const double unused = bytes < model->never_used ? bytes : model->never_used;
    model->never_used -= unused;
    bytes -= unused;
    double free_at = 0;
    while (bytes > 0 && model->freed_count) {
        struct freed *const oldest = &model->uses[model->first_freed].freed;
        const double taken = bytes < oldest->bytes ? bytes : oldest->bytes;
        free_at = later(free_at, oldest->at);
        bytes -= taken;
        oldest->bytes -= taken;
        if (oldest->bytes <= 0) {
            model->first_freed = (model->first_freed + 1) % model->length;
            model->freed_count--;
        }
    }
    return bytes > 0 ? later(model->kernels, model->downloads) : free_at;
}

static void give_memory(struct model *model, double bytes, double at)
{
    if (model->freed_count == model->length) { /* the oldest is a whole pass old */
        model->never_used += model->uses[model->first_freed].freed.bytes;
        model->first_freed = (model->first_freed + 1) % model->length;
        model->freed_count--;
    }
    model->uses[(model->first_freed + model->freed_count++) % model->length].freed =
        (struct freed){bytes, at};
}

static void start_arrivals(struct model *model, size_t point)
{
    for (; model->next_arrival < point + model->length; model->next_arrival++) {
        const size_t index = model->next_arrival % model->length;
        const struct expected_use *const use = &model->loop[index];
        if (!use->decision.arrives) {
            continue;
        }
        if (model->next_arrival > point + max_size(use->decision.lead, use->use.index)) {
            return;
        }
        double arrives_at = take_memory(model, memory_of(use));
        if (is_uploaded(use)) {
            arrives_at = model->uploads =
                later(model->uploads, arrives_at) + (double)use->use.bytes * model->upload_slowdown;
        }
        model->uses[index].arrives_at = arrives_at;
    }
}

static void play_step(struct model *model, size_t first, double time_for_a_byte)
{
    const struct expected_use *const begin = &model->loop[first];
    const struct expected_use *const end = begin + begin->use.step_length;
    double bytes = 0;
    for (const struct expected_use *use = begin; use != end; use++) {
        if (use->decision.arrives) {
            model->kernels = later(model->kernels, model->uses[use - model->loop].arrives_at);
        } else if (use->decision.is_first) {
            model->kernels = later(model->kernels, take_memory(model, memory_of(use)));
        }
        bytes += is_on_device(&use->use) ? (double)use->use.bytes : 0;
    }
    model->kernels += bytes * time_for_a_byte;
    for (const struct expected_use *use = begin; use != end; use++) {
        if (use->decision.is_saved) {
            model->downloads = later(model->downloads, model->kernels) +
                               (double)use->use.bytes * model->download_slowdown;
        }
        if (use->decision.leaves || use->decision.is_last) {
            give_memory(model, memory_of(use),
                        use->decision.is_saved ? model->downloads : model->kernels);
        }
    }
}

/* What stays on the device from one pass into the next. */
static double bytes_carried_over(const struct expected_use *loop, size_t length)
{
    double bytes = 0;
    for (size_t at = 0; at < length; at++) {
        const struct decision *const decision = &loop[at].decision;
        const bool stays = is_on_device(&loop[at].use) && !decision->leaves && !decision->is_last;
        bytes += stays && at + decision->until_next >= length ? (double)loop[at].use.bytes : 0;
    }
    return bytes;
}

/* The time of the last pass. */
static double play(struct model model, double time_for_a_byte)
{
    double pass_start = 0;
    for (size_t point = 0; point < PASSES * model.length;) {
        const size_t first = point % model.length;
        pass_start = first ? pass_start : model.kernels;
        start_arrivals(&model, point);
        play_step(&model, first, time_for_a_byte);
        point += model.loop[first].use.step_length;
    }
    return model.kernels - pass_start;
}

struct traffic {
    double up, down;
};

static struct traffic traffic_of(const struct expected_use *loop, size_t length)
{
    struct traffic traffic = {0};
    for (const struct expected_use *use = loop; use != loop + length; use++) {
        traffic.up += is_uploaded(use) ? (double)use->use.bytes : 0;
        traffic.down += use->decision.is_saved ? (double)use->use.bytes : 0;
    }
    return traffic;
}

/* Of a direction that moves `own` bytes. As many of them as can are taken to meet the other's. */
static double slowdown(double own, double other)
{
    return 1 + (2 / BOTH_WAYS_OVER_ONE - 1) * (other < own ? other / own : 1);
}

double estimate_link_time(const struct expected_use *loop, size_t length)
{
    const struct traffic bytes = traffic_of(loop, length);
    return later(bytes.up * slowdown(bytes.up, bytes.down),
                 bytes.down * slowdown(bytes.down, bytes.up));
}

double estimate_pass(const struct expected_use *loop, size_t length, size_t room,
                     double least_link_time, struct use_estimate *scratch)
{
    double used = 0;
    for (const struct expected_use *use = loop; use != loop + length; use++) {
        used += is_on_device(&use->use) ? (double)use->use.bytes : 0;
    }
    const struct traffic bytes = traffic_of(loop, length);
    const struct model start = {loop,
                                length,
                                scratch,
                                .upload_slowdown = slowdown(bytes.up, bytes.down),
                                .download_slowdown = slowdown(bytes.down, bytes.up),
                                .never_used =
                                    later(0, (double)room - bytes_carried_over(loop, length))};
    const double link_time = estimate_link_time(loop, length);
    double cost = WEIGHT_OF_TRANSFERS * link_time / least_link_time;
    for (size_t i = 0; i < COUNT_OF(kernels_over_link); i++) {
        const double kernels = kernels_over_link[i] * least_link_time;
        cost += later(play(start, kernels / used), link_time) / kernels;
    }
    return cost;
}
