/* gpubuf tune: plays an allocation log under several settings, and prints the best. */
#include "common/compiler.h"
#include "tools/gpubuf/commands.h"
#include "tools/gpubuf/ini.h"
#include "tools/gpubuf/json.h"
#include "tools/gpubuf/progress.h"
#include "tools/gpubuf/text.h"
#include "tools/gpubuf/trace/measure.h"

#include <gpubuf/inspect.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    PASSES = 4,
    LIMIT_PASSES = 2,
    MAX_SETTINGS = 8,
    SETTING_BYTES = PATH_MAX + 32,
};

/* Timings are noisy and footprints are not, so only a large difference in speed counts. */
#define SAME_SPEED 3.0
#define SAME_SPEED_NS 500.0
#define SAME_FOOTPRINT 1.005

typedef struct candidate {
    const char *name;
    const char *change; /* to a pool with its defaults; NULL for no pool */
} candidate;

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

/* The values of device_limit to try, as multiples of the fullest device's peak of live bytes. */
static const double limit_factors[] = {1.02, 1.05, 1.10, 1.25};

typedef struct outcome {
    measurement measured;
    double least_limit; /* the first of `limit_factors` that completes, or INFINITY */
} outcome;

typedef struct tuning {
    const cli_arguments *arguments;
    trace_input input;
    char strategy[SETTING_BYTES]; /* these two name what is beneath the pool */
    char upstream[SETTING_BYTES];
    outcome outcomes[COUNT_OF(candidates)];
} tuning;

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

/* Returns how many it wrote, before the NULL. */
static size_t settings_of(const tuning *self, const candidate *tried,
                          const char *settings[MAX_SETTINGS])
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

static outcome try_candidate(const tuning *self, const candidate *tried)
{
    const char *settings[MAX_SETTINGS] = {0};
    const size_t count = settings_of(self, tried, settings);
    measure_request request = {.arguments = self->arguments,
                               .settings = settings,
                               .input = &self->input,
                               .passes = tried->change ? PASSES : LIMIT_PASSES};
    outcome result = {.measured = measure(&request), .least_limit = INFINITY};
    const double peak = (double)input_highest_peak(&self->input);
    request.passes = LIMIT_PASSES;
    for (size_t i = 0; i < COUNT_OF(limit_factors) && result.measured.status == GPUBUF_OK; i++) {
        const uint64_t limit = (uint64_t)(peak * limit_factors[i]);
        char limit_setting[64];
        snprintf(limit_setting, sizeof limit_setting, "gpubuf.device_limit=%" PRIu64, limit);
        settings[count] = limit_setting;
        /* Without a pool nothing adapts to a limit, so the peak already tells. */
        if (tried->change ? measure(&request).status == GPUBUF_OK
                          : result.measured.highest_reserved_peak <= limit) {
            result.least_limit = limit_factors[i];
            break;
        }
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
    return reserved <= other_reserved * SAME_FOOTPRINT && one->least_limit < other->least_limit;
}

/* NULL if none completed. A GPU is far slower without a pool than the host is, so that is a last
 * resort. */
static const candidate *pick_best(const tuning *self)
{
    double fastest = INFINITY;
    for (size_t i = 0; i < COUNT_OF(candidates); i++) {
        const measurement *measured = &self->outcomes[i].measured;
        fastest = measured->status == GPUBUF_OK ? fmin(fastest, measured->ns_per_op) : fastest;
    }
    const outcome *best = NULL;
    for (size_t i = 0; i < COUNT_OF(candidates); i++) {
        const outcome *tried = &self->outcomes[i];
        const bool is_eligible =
            tried->measured.status == GPUBUF_OK && (candidates[i].change || !best) &&
            (tried->measured.ns_per_op <= fmax(fastest * SAME_SPEED, SAME_SPEED_NS) || !best);
        best = is_eligible && (!best || is_better(tried, best)) ? tried : best;
    }
    return best ? &candidates[best - self->outcomes] : NULL;
}

/* As comments, so that all of the output is a gpubuf.ini. */
static int print_text(const tuning *self, const candidate *best, const char *ini)
{
    const char *note = measure_timing_note(&self->outcomes[best - candidates].measured);
    printf("; %zu events, peak live %s%s%s\n;\n", self->input.totals.event_count,
           text_of_size(self->input.totals.peak_live_bytes).text, *note ? "; timed " : "", note);
    printf(";   %-24s %13s %7s %12s %11s %11s\n", "candidate", "peak reserved", "x live",
           "least limit", "warm ns/op", "cold ns/op");
    for (size_t i = 0; i < COUNT_OF(candidates); i++) {
        const outcome *tried = &self->outcomes[i];
        printf("; %c %-24s ", &candidates[i] == best ? '*' : ' ', candidates[i].name);
        if (tried->measured.status != GPUBUF_OK) {
            printf("%s\n", gpubuf_status_name(tried->measured.status));
            continue;
        }
        char limit[16] = "higher";
        if (isfinite(tried->least_limit)) {
            snprintf(limit, sizeof limit, "%.2f x live", tried->least_limit);
        }
        printf("%13s %7.3f %12s %11.1f %11.1f\n",
               text_of_size(tried->measured.peak_reserved_bytes).text,
               measure_overhead(&tried->measured, &self->input), limit, tried->measured.ns_per_op,
               tried->measured.cold_ns_per_op);
    }
    printf(";\n; The best (*) as a gpubuf.ini:\n\n%s", ini);
    return EXIT_SUCCESS;
}

static json_t *outcome_as_json(const candidate *tried, const outcome *result)
{
    const measurement *measured = &result->measured;
    const bool completed = measured->status == GPUBUF_OK;
    json_t *object = JSON_OBJECT_OF({"name", json_string(tried->name)},
                                    {"error", json_of_text(completed ? NULL : measured->failure)});
    if (completed) {
        JSON_ADD(&object, {"peak_reserved_bytes", json_of_count(measured->peak_reserved_bytes)},
                 {"least_limit_over_live", json_of_number(result->least_limit)},
                 {"ns_per_op", json_of_number(measured->ns_per_op)},
                 {"cold_ns_per_op", json_of_number(measured->cold_ns_per_op)});
    }
    return object;
}

static int print_json(const tuning *self, const candidate *best, const char *ini)
{
    const backend_kind backend = self->outcomes[best - candidates].measured.backend;
    json_t *outcomes = json_array();
    for (size_t i = 0; i < COUNT_OF(candidates); i++) {
        json_append(&outcomes, outcome_as_json(&candidates[i], &self->outcomes[i]));
    }
    return json_print(JSON_OBJECT_OF(
        {"trace", json_of_text(self->input.name)},
        {"has_device", json_boolean(backend != BACKEND_NONE)},
        {"driver", json_string(backend_name(backend))},
        {"events", json_of_count(self->input.totals.event_count)},
        {"peak_live_bytes", json_of_count(self->input.totals.peak_live_bytes)},
        {"candidates", outcomes}, {"best", json_string(best->name)}, {"ini", json_of_text(ini)}));
}

static int report(const tuning *self)
{
    const candidate *best = pick_best(self);
    if (!best) {
        return cli_fail("%s: no candidate completes; %s", self->input.name,
                        self->outcomes[0].measured.failure);
    }
    const char *settings[MAX_SETTINGS];
    settings_of(self, best, settings);
    char *const ini = ini_as_text(self->arguments, settings);
    if (!ini) {
        return EXIT_FAILURE;
    }
    const int status = (self->arguments->json ? print_json : print_text)(self, best, ini);
    free(ini);
    return status;
}

/* Each of the many runtimes would give the same warning about the fallback. */
static void log_first(void *has_logged, gpubuf_log_level level, const char *message)
{
    if (level == GPUBUF_LOG_ERROR || !*(bool *)has_logged) {
        progress_clear();
        fprintf(stderr, "gpubuf: %s\n", message);
    }
    *(bool *)has_logged |= level == GPUBUF_LOG_WARNING;
}

static int run(const cli_arguments *arguments)
{
    tuning self = {.arguments = arguments};
    if (cli_setting_each(arguments, NULL, find_bottom, &self) != GPUBUF_OK) {
        return cli_fail("%s", gpubuf_last_error());
    }
    if (!input_read(arguments, arguments->operand, &self.input)) {
        return EXIT_FAILURE;
    }
    bool has_logged = false;
    gpubuf_set_logger(log_first, &has_logged);
    for (size_t i = 0; i < COUNT_OF(candidates); i++) {
        progress_show(i, COUNT_OF(candidates), candidates[i].name);
        self.outcomes[i] = try_candidate(&self, &candidates[i]);
    }
    gpubuf_set_logger(NULL, NULL);
    progress_clear();
    const int status = report(&self);
    input_free(&self.input);
    return status;
}

const cli_command tune_command = {
    .name = "tune",
    .operand = "TRACE",
    .summary = "Play an allocation log under several settings, and print the best",
    .details = "TRACE is as for replay. The candidates keep your other settings, limits included.\n"
               "The comparison is printed as comments, so the output is itself a gpubuf.ini.\n",
    .takes_config = true,
    .takes_json = true,
    .run = run,
};
