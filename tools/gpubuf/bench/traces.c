/* The rows of each trace: warm and cold speed, memory reserved, and the smallest limit. */
#include "tools/gpubuf/bench/experiments.h"
#include "tools/gpubuf/bench/inputs.h"
#include "tools/gpubuf/bench/passes.h"
#include "tools/gpubuf/progress.h"
#include "tools/gpubuf/trace/least_limit.h"

#include <math.h>

typedef struct comparison {
    bench_session *session;
    bench_allocator allocators[MAX_ALLOCATORS]; /* a peer is second */
    size_t count;
    const named_trace *input;
    double reserved_sums[MAX_ALLOCATORS];
    size_t summed;
} comparison;

typedef struct figures {
    bench_figure cold[MAX_ALLOCATORS], warm[MAX_ALLOCATORS], reserved[MAX_ALLOCATORS];
} figures;

static const char *const reserved_unit = "times peak live";

/* `limits` are times peak live, or zero. False if memory ran out for one of the allocators. */
static bool run_rounds(const comparison *self, size_t count, const double *limits, figures *out)
{
    const trace *played = &self->input->events;
    const size_t rounds = self->session->rounds;
    double cold[MAX_ALLOCATORS][MAX_ROUNDS];
    double warm[MAX_ALLOCATORS][MAX_ROUNDS];
    double reserved[MAX_ALLOCATORS][MAX_ROUNDS];
    for (size_t turn = 0; turn < rounds * count; turn++) {
        const size_t round = turn / count;
        const size_t who = (round + turn % count) % count;
        const size_t limit = limit_in_bytes(played->peak_live_bytes, limits[who]);
        const passes_result result =
            passes_run(self->session, &self->allocators[who], played, limit);
        if (!result.completed) {
            return false;
        }
        cold[who][round] = result.cold_ns;
        warm[who][round] = result.warm_ns;
        reserved[who][round] = result.reserved ? result.reserved : NAN;
    }
    for (size_t who = 0; who < count; who++) {
        out->cold[who] = bench_summarize(self->allocators[who].name, cold[who], rounds);
        out->warm[who] = bench_summarize(self->allocators[who].name, warm[who], rounds);
        out->reserved[who] = bench_summarize(self->allocators[who].name, reserved[who], rounds);
    }
    return true;
}

/* A row in which less is better, and gpubuf is meant to need no more than a peer. */
static bench_row *add_row(const comparison *self, const char *id, const char *unit,
                          const char *what, const bench_figure *found, size_t count)
{
    bench_row *row = bench_add_row(self->session, unit, "%s%s", what, self->input->name);
    row->id = id;
    for (size_t who = 0; who < count; who++) {
        row->figures[who] = found[who];
    }
    if (self->session->peer && count > 1) {
        row->verdicts[0] = bench_at_most(1, "times the peer's", bench_ratio(row, 0, 1));
    }
    return row;
}

static bool add_unlimited_rows(comparison *self)
{
    const double none[MAX_ALLOCATORS] = {0};
    figures found;
    if (!run_rounds(self, self->count, none, &found)) {
        bench_skip(add_row(self, "warm", "ns", "", NULL, 0), "the device's memory is too small");
        return false;
    }
    bench_row *row = add_row(self, "warm", "ns", "allocate or free, ", found.warm, self->count);
    for (size_t who = 1; who < self->count; who++) {
        const bench_allocator *other = &self->allocators[who];
        const char *measure =
            other->takes_limit ? "times faster than the peer" : "times faster than cudaMallocAsync";
        row->verdicts[who - 1] =
            bench_at_least(other->warm_target, measure, bench_ratio(row, who, 0));
    }
    add_row(self, "cold", "ns", "first pass, ", found.cold, self->count);
    /* The target is for the mean alone. */
    add_row(self, "reserved", reserved_unit, "no limit, ", found.reserved, self->count)
        ->verdicts[0]
        .target = 0;
    for (size_t who = 0; who < self->count; who++) {
        self->reserved_sums[who] += found.reserved[who].median;
    }
    self->summed++;
    return true;
}

typedef struct limited_replay {
    const comparison *compared;
    const bench_allocator *allocator;
} limited_replay;

static bool completes_under(void *user, uint64_t limit)
{
    const limited_replay *const replay = user;
    const comparison *const self = replay->compared;
    return passes_run(self->session, replay->allocator, &self->input->events, limit).completed;
}

static void add_limited_rows(const comparison *self)
{
    double limits[MAX_ALLOCATORS] = {0};
    bench_figure smallest[MAX_ALLOCATORS];
    size_t count = 0;
    size_t finite = 0;
    for (; count < self->count && self->allocators[count].takes_limit; count++) {
        limited_replay replay = {self, &self->allocators[count]};
        const double limit =
            least_limit(self->input->events.peak_live_bytes, 1, completes_under, &replay);
        limits[count] = limit;
        smallest[count] = (bench_figure){self->allocators[count].name, limit, limit, limit};
        finite += finite == count && isfinite(limit);
    }
    add_row(self, "limit", reserved_unit, "smallest limit, ", smallest, count)->verdicts[0] =
        bench_at_most(1.02, reserved_unit, limits[0]);
    figures found;
    const bool ran = finite && run_rounds(self, finite, limits, &found);
    bench_row *row = add_row(self, "tight", "ns", "allocate or free at that limit, ", found.warm,
                             ran ? finite : 0);
    if (!ran) {
        bench_skip(row, finite ? "the least limit did not complete every round"
                               : "no limit up to twice the peak was enough");
    }
}

void bench_traces(bench_session *session)
{
    comparison self = {.session = session};
    self.count = allocators_list(session, self.allocators);
    for (size_t i = 0; i < session->trace_count; i++) {
        self.input = &session->traces[i];
        progress_show(session->step, session->steps, self.input->name);
        if (add_unlimited_rows(&self)) {
            add_limited_rows(&self);
        }
    }
    if (self.summed) {
        static const named_trace all = {.name = "mean over the traces"};
        bench_figure means[MAX_ALLOCATORS];
        for (size_t who = 0; who < self.count; who++) {
            const double mean = self.reserved_sums[who] / (double)self.summed;
            means[who] = (bench_figure){self.allocators[who].name, mean, mean, mean};
        }
        self.input = &all;
        add_row(&self, "reserved-mean", reserved_unit, "no limit, ", means, self.count);
    }
}
