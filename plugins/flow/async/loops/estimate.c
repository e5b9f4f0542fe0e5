/* Plays a schedule on a model of a GPU: kernels, uploads and downloads, each one at a time. */
#include "plugins/flow/async/loops/estimate.h"

#include "common/compiler.h"

#include <string.h>

/*
 * The kernels' times are not known, so the model shares their time by the bytes that they use, and
 * tries a pass of them that is this many times as long as the least transfers. A schedule matters
 * most in this range: shorter kernels cannot hide the transfers, and longer ones hide them anyhow.
 */
static const double kernels_over_link[] = {1.25, 1.6, 2.5};

/* Of two schedules that both hide their transfers, the one that moves less leaves more margin. */
#define WEIGHT_OF_UPLOADS 0.02

enum {
    PASSES = 3 /* two to fill the pipeline */
};

static double later(double a, double b)
{
    return a > b ? a : b;
}

/* The time of the last pass, in bytes that the link could move meanwhile. */
static double play(const struct expected_use *loop, size_t length, double time_for_a_byte,
                   double *scratch)
{
    /* For each of the latest uses: when the memory given up before it can take an upload. */
    double *const free_at = memset(scratch, 0, length * sizeof *scratch);
    double kernels = 0;
    double uploads = 0;
    double downloads = 0;
    double drained = 0;
    double pass_start = 0;
    for (size_t point = length; point < (PASSES + 1) * length; point++) {
        const struct expected_use *const use = &loop[point % length];
        const double bytes = is_on_device(&use->use) ? (double)use->use.bytes : 0;
        pass_start = point % length ? pass_start : kernels;
        free_at[point % length] = later(kernels, drained);
        if (use->decision.arrives) {
            uploads = later(uploads, free_at[(point - use->decision.lead) % length]) + bytes;
            kernels = later(kernels, uploads);
        }
        kernels += bytes * time_for_a_byte;
        if (use->decision.leaves && (use->use.kind & USE_WRITE)) {
            drained = use->decision.arrives ? downloads : drained; /* the one before this */
            downloads = later(downloads, kernels) + bytes;
        }
    }
    return kernels - pass_start;
}

double estimate_pass(const struct expected_use *loop, size_t length, size_t least_bytes,
                     double *scratch)
{
    double used = 0;
    double uploaded = 0;
    for (const struct expected_use *use = loop; use != loop + length; use++) {
        used += is_on_device(&use->use) ? (double)use->use.bytes : 0;
        uploaded += use->decision.arrives ? (double)use->use.bytes : 0;
    }
    double cost = WEIGHT_OF_UPLOADS * uploaded / (double)least_bytes;
    for (size_t i = 0; i < COUNT_OF(kernels_over_link); i++) {
        const double kernels = kernels_over_link[i] * (double)least_bytes;
        cost += play(loop, length, kernels / used, scratch) / kernels;
    }
    return cost;
}
