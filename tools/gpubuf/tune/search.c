/* Measures each candidate, and picks the best. */
#include "common/compiler.h"
#include "tools/gpubuf/progress.h"
#include "tools/gpubuf/trace/least_limit.h"
#include "tools/gpubuf/tune/tuning.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum {
    PASSES = 4, /* a cold one, and three to take the median of */
    /* The second starts from what the first left, and may fail where it did not. */
    LIMIT_PASSES = 2,
    LIMIT_THOUSANDTHS = 5, /* a finer difference would not decide anything */
};

/*
 * Timings are noisy and footprints are not, so only a large difference in speed counts: a call
 * must take three times the fastest's, and over 500 ns, which is small beside a kernel's launch.
 */
#define SAME_SPEED 3.0
#define SAME_SPEED_NS 500.0
/* Half a percent of memory is not worth leaving the defaults for. */
#define SAME_FOOTPRINT 1.005

/* Of two that do equally well, the earlier wins. */
static const candidate candidates[] = {
    {"pool", "pool.vmm=true"},
    {"pool, chunk = 32MiB", "pool.chunk=32MiB"},
    {"pool, chunk = 8MiB", "pool.chunk=8MiB"},
    {"pool, chunk = 2MiB", "pool.chunk=2MiB"},
    {"pool, context_cache = 0", "pool.context_cache=0"},
    {"pool, vmm = false", "pool.vmm=false"},
    {"no pool", NULL},
};
_Static_assert(COUNT_OF(candidates) == CANDIDATE_COUNT, "one outcome each");

/* Settings come from the top of the stack down, so the last one named is the strategy to pool. */
static void find_bottom(void *user, const gpubuf_setting *setting)
{
    tuning *const self = user;
    const char *key = setting->option->key;
    const char *current = self->strategy + strcspn(self->strategy, "=") + 1;
    const bool is_top = strcmp(setting->section, "gpubuf") == 0 && strcmp(key, "strategy") == 0;
    const bool is_looked_through = strcmp(current, "pool") == 0 || strcmp(current, "trace") == 0;
    if (is_top || (is_looked_through && strcmp(setting->section, current) == 0 &&
                   strcmp(key, "upstream") == 0)) {
        snprintf(self->strategy, sizeof self->strategy, "gpubuf.strategy=%s", setting->value->text);
        snprintf(self->upstream, sizeof self->upstream, "pool.upstream=%s", setting->value->text);
    }
}

gpubuf_status tuning_find_upstream(tuning *self)
{
    return cli_setting_each(self->arguments, NULL, find_bottom, self);
}

size_t tuning_settings(const tuning *self, const candidate *tried,
                       const char *settings[CANDIDATE_MAX_SETTINGS])
{
    size_t count = 0;
    if (tried->change) {
        settings[count++] = "gpubuf.strategy=pool";
        settings[count++] = self->upstream;
        settings[count++] = "pool.vmm=true";
        settings[count++] = "pool.chunk=auto";
        settings[count++] = tried->change;
    } else {
        settings[count++] = self->strategy;
    }
    settings[count] = NULL;
    return count;
}

typedef struct limited_replay {
    measure_request request;
    const char **limit_setting; /* the request's last setting */
} limited_replay;

static bool completes_under(void *user, uint64_t limit)
{
    const limited_replay *const replay = user;
    char setting[64];
    snprintf(setting, sizeof setting, "gpubuf.device_limit=%" PRIu64 "B", limit);
    *replay->limit_setting = setting;
    const bool completed = measure(&replay->request).status == GPUBUF_OK;
    *replay->limit_setting = NULL;
    return completed;
}

/* Without a pool nothing adapts to a limit, so the peak already tells. */
static bool peak_is_under(void *measured, uint64_t limit)
{
    return ((const measurement *)measured)->highest_reserved_peak <= limit;
}

static outcome try_candidate(const tuning *self, const candidate *tried)
{
    const char *settings[CANDIDATE_MAX_SETTINGS] = {0};
    const size_t count = tuning_settings(self, tried, settings);
    measure_request request = {.arguments = self->arguments,
                               .settings = settings,
                               .input = &self->input,
                               .passes = tried->change ? PASSES : LIMIT_PASSES};
    outcome result = {.tried = tried, .measured = measure(&request), .least_limit = INFINITY};
    const uint64_t peak = input_highest_peak(&self->input);
    request.passes = LIMIT_PASSES;
    limited_replay replay = {request, &settings[count]};
    if (result.measured.status == GPUBUF_OK) {
        result.least_limit =
            tried->change ? least_limit(peak, LIMIT_THOUSANDTHS, completes_under, &replay)
                          : least_limit(peak, LIMIT_THOUSANDTHS, peak_is_under, &result.measured);
    }
    return result;
}

static bool is_better(const outcome *one, const outcome *other)
{
    const double reserved = (double)one->measured.peak_reserved_bytes;
    const double other_reserved = (double)other->measured.peak_reserved_bytes;
    if (reserved * SAME_FOOTPRINT < other_reserved) {
        return true;
    }
    return reserved <= other_reserved * SAME_FOOTPRINT &&
           one->least_limit * SAME_FOOTPRINT < other->least_limit;
}

/* A GPU is far slower without a pool than the host is, so "no pool" is only a last resort. */
static const outcome *pick_best(const tuning *self)
{
    const outcome *const end = self->outcomes + CANDIDATE_COUNT;
    double fastest = INFINITY;
    for (const outcome *each = self->outcomes; each < end; each++) {
        if (each->measured.status == GPUBUF_OK) {
            fastest = fmin(fastest, each->measured.ns_per_op);
        }
    }
    const outcome *best = NULL;
    for (const outcome *each = self->outcomes; each < end; each++) {
        const bool is_fast = each->measured.ns_per_op <= fmax(fastest * SAME_SPEED, SAME_SPEED_NS);
        if (each->measured.status == GPUBUF_OK &&
            (!best || (each->tried->change && is_fast && is_better(each, best)))) {
            best = each;
        }
    }
    return best;
}

void tuning_search(tuning *self)
{
    for (size_t i = 0; i < CANDIDATE_COUNT; i++) {
        progress_show(i, CANDIDATE_COUNT, candidates[i].name);
        self->outcomes[i] = try_candidate(self, &candidates[i]);
    }
    progress_clear();
    self->best = pick_best(self);
}
