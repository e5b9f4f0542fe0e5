/* gpubuf bench: finds what there is to run on, and runs the chosen experiments. */
#include "tools/gpubuf/backend.h"
#include "tools/gpubuf/bench/allocators.h"
#include "tools/gpubuf/bench/experiments.h"
#include "tools/gpubuf/bench/inputs.h"
#include "tools/gpubuf/bench/report.h"
#include "tools/gpubuf/commands.h"
#include "tools/gpubuf/progress.h"

#ifdef HAVE_CUDA
#include "tools/gpubuf/bench/gpu.h"
#define WITH_CUDA(experiment) experiment
#else
#define WITH_CUDA(experiment) NULL
#endif

#include <stdlib.h>
#include <string.h>

static const struct experiment {
    const char *id;
    bench_experiment *run;
    const char *gpu_target; /* NULL if it needs no CUDA */
} experiments[] = {
    {"traces", bench_traces, NULL},
    {"churn", bench_churn, NULL},
    {"action", bench_action, NULL},
    {"dependency", WITH_CUDA(bench_dependency), "within 10% of a hand-written record and wait"},
    {"transfer", WITH_CUDA(bench_transfer), "97% of raw page-locked copies"},
    {"pageable", WITH_CUDA(bench_pageable), "5 times the driver's rate up, and 3 times down"},
    {"strided", WITH_CUDA(bench_strided), "within 15% of the best valid method"},
    {"pipeline", WITH_CUDA(bench_pipeline), "95% of three streams by hand, and twice one stream"},
    {"unified", WITH_CUDA(bench_unified), "4 times managed memory that is left to fault"},
};

static void name_device(bench_session *session, gpubuf_runtime *runtime)
{
    const gpubuf_runtime_info *info = NULL;
    gpubuf_place_info place = {.size = sizeof place};
    MUST(gpubuf_describe(runtime, &info));
    MUST(GPUBUF_STRATEGY_CALL(info->services->strategy, describe_place, session->device, &place));
    (void)snprintf(session->device_name, sizeof session->device_name, "%s", place.name);
}

static void find_machine(bench_session *session)
{
    gpubuf_runtime *runtime = NULL;
    gpubuf_context *context = NULL;
    MUST(bench_open(session, NULL, &runtime));
    gpubuf_set_logger(cli_log_errors_only, NULL);
    MUST(gpubuf_context_create(runtime, GPUBUF_DEFAULT_DEVICE, &context));
    session->device = gpubuf_context_device(context);
    const backend_kind backend = backend_of(runtime);
    if (backend != BACKEND_NONE) {
        name_device(session, runtime);
    }
    session->machine = backend == BACKEND_OPENCL ? MACHINE_OPENCL : MACHINE_CPU;
#ifdef HAVE_CUDA
    if (backend == BACKEND_CUDA) {
        gpu_open(session);
    }
#endif
    MUST(gpubuf_context_release(context));
    MUST(gpubuf_close(runtime));
}

/* Why what calls CUDA directly cannot run. */
static const char *lack_of_cuda(const bench_session *session)
{
    return session->machine == MACHINE_OPENCL ? "needs CUDA, and this is OpenCL" : "needs a GPU";
}

static void run_experiments(bench_session *session, const struct experiment *first)
{
    for (; session->step < session->steps; session->step++) {
        const struct experiment *experiment = first + session->step;
        session->id = experiment->id;
        if (session->gpu || !experiment->gpu_target) {
            experiment->run(session);
        } else {
            bench_skip(bench_add_row(session, NULL, "target: %s", experiment->gpu_target), "%s",
                       lack_of_cuda(session));
        }
    }
    progress_clear();
}

static int run(const cli_arguments *arguments)
{
    const char *only = cli_value(arguments, "only");
    const char *peer = cli_value(arguments, "peer");
    const struct experiment *first = experiments;
    while (only && strcmp(first->id, only) != 0) {
        if (++first == experiments + COUNT_OF(experiments)) {
            return cli_misuse(arguments->command, "there is no experiment '%s'", only);
        }
    }
    bench_session session = {.arguments = arguments, .steps = only ? 1 : COUNT_OF(experiments)};
    find_machine(&session);
    session.quick = cli_value(arguments, "quick") || session.machine == MACHINE_STANDIN;
    session.rounds = session.quick ? 2 : MAX_ROUNDS;
    if (peer && !session.gpu) {
        return cli_fail("bench: --peer %s", lack_of_cuda(&session));
    }
    session.peer = peer ? allocators_load_peer(peer) : NULL;
    inputs_load(&session);
    run_experiments(&session, first);
    const int status = (arguments->json ? report_json : report_text)(&session);
    inputs_free(&session);
    free(session.rows);
#ifdef HAVE_CUDA
    if (session.gpu) {
        gpu_close(session.gpu);
    }
#endif
    return status;
}

const cli_command bench_command = {
    .name = "bench",
    .operand = "[TRACE]...",
    .operand_repeats = true,
    .summary = "Measure gpubuf beside its baselines on this machine",
    .details = "Each row is timed in interleaved rounds and verified. With no GPU, only the rows\n"
               "that need none run. With no TRACE, it replays the installed samples, or else a\n"
               "generated trace. The experiments are traces, churn, action, dependency, transfer,\n"
               "pageable, strided, pipeline and unified.\n",
    .takes_config = true,
    .takes_json = true,
    .flags = {{"only", "EXPERIMENT", "run that one alone"},
              {"quick", NULL, "use small sizes, to test the code; no target is judged"},
              {"peer", "LIBRARY", "replay the traces on that allocator too"}},
    .run = run,
};
