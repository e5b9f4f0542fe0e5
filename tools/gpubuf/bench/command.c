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

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

static const struct experiment {
    const char *id;
    bench_experiment *run;
    const char *gpu_target; /* NULL if it needs no CUDA */
    bool can_be_simulated;  /* the driver's calls take its time, and not the CPU or page faults */
} experiments[] = {
    {"traces", bench_traces, NULL, false},
    {"churn", bench_churn, NULL, false},
    {"action", bench_action, NULL, false},
    {"dependency", WITH_CUDA(bench_dependency), "within 10% of a hand-written record and wait",
     true},
    {"transfer", WITH_CUDA(bench_transfer), "97% of raw page-locked copies", true},
    {"pageable", WITH_CUDA(bench_pageable), "5 times the driver's rate up, and 3 times down", true},
    {"strided", WITH_CUDA(bench_strided), "within 15% of the best valid method", false},
    {"pipeline", WITH_CUDA(bench_pipeline), "95% of three streams by hand, and twice one stream",
     true},
    {"unified", WITH_CUDA(bench_unified), "4 times managed memory that is left to fault", false},
    {"loops", WITH_CUDA(bench_loops), "1.10 to 1.15 times the bound, with no hints", true},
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
        if (session->clock && !experiment->can_be_simulated) {
            bench_skip(bench_add_row(session, NULL, "all rows"),
                       "the simulated clock leaves out what this measures");
        } else if (session->gpu || !experiment->gpu_target) {
            experiment->run(session);
        } else {
            bench_skip(bench_add_row(session, NULL, "target: %s", experiment->gpu_target), "%s",
                       lack_of_cuda(session));
        }
    }
    progress_clear();
}

static bool is_loop(const char *name)
{
#ifdef HAVE_CUDA
    return bench_has_loop(name);
#else
    return name != NULL; /* none can run, and the report says why */
#endif
}

static bool parse_number(const char *text, uint64_t *out)
{
    char *end = NULL;
    errno = 0;
    *out = strtoull(text, &end, 10);
    return isdigit((unsigned char)*text) && !*end && !errno;
}

/* Gives the exit status. */
static int read_loop_options(const cli_arguments *arguments, loop_options *out)
{
    enum {
        LEAST_PERCENT = 20, /* with less, a step's own operands would hardly fit */
        MOST_PERCENT = 95
    };
    const char *only = cli_value(arguments, "only");
    const char *seed = cli_value(arguments, "seed");
    const char *fits = cli_value(arguments, "fits");
    *out = (loop_options){cli_value(arguments, "loop"), cli_value(arguments, "plot"), .seed = 1};
    if (out->name && !is_loop(out->name)) {
        return cli_misuse(arguments->command, "there is no loop '%s'", out->name);
    }
    if ((out->name || seed || fits) && only && strcmp(only, "loops") != 0) {
        return cli_misuse(arguments->command, "--loop, --fits and --seed are for 'loops' alone");
    }
    if (out->plot && (!out->name || !fits || strcmp(out->name, "random") == 0)) {
        return cli_misuse(arguments->command, "--plot needs --fits, and a --loop that is timed");
    }
    if (seed && !parse_number(seed, &out->seed)) {
        return cli_misuse(arguments->command, "--seed takes a whole number, not '%s'", seed);
    }
    uint64_t percent = 0;
    if (fits &&
        (!parse_number(fits, &percent) || percent < LEAST_PERCENT || percent > MOST_PERCENT)) {
        return cli_misuse(arguments->command, "--fits takes a number from %d to %d, not '%s'",
                          LEAST_PERCENT, MOST_PERCENT, fits);
    }
    out->percent = (unsigned)percent;
    return EXIT_SUCCESS;
}

static int run(const cli_arguments *arguments)
{
    loop_options loops;
    const int misuse = read_loop_options(arguments, &loops);
    if (misuse) {
        return misuse;
    }
    const char *only = loops.name ? "loops" : cli_value(arguments, "only");
    const char *peer = cli_value(arguments, "peer");
    const struct experiment *first = experiments;
    while (only && strcmp(first->id, only) != 0) {
        if (++first == experiments + COUNT_OF(experiments)) {
            return cli_misuse(arguments->command, "there is no experiment '%s'", only);
        }
    }
    bench_session session = {.arguments = arguments, .steps = only ? 1 : COUNT_OF(experiments)};
    session.loops = loops;
    find_machine(&session);
    if (loops.plot && !session.clock) {
        return cli_fail("bench: --plot needs the stand-in driver's clock; on a GPU, use Nsight "
                        "Systems");
    }
    session.quick = cli_value(arguments, "quick") || session.machine == MACHINE_STANDIN;
    session.rounds = session.quick || session.clock ? 2 : MAX_ROUNDS;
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
               "pageable, strided, pipeline, unified and loops. The loops are inference,\n"
               "training, uneven, temporaries, skipped, phases, contexts, sweep, tiles, pageable,\n"
               "file and random.\n",
    .takes_config = true,
    .takes_json = true,
    .flags = {{"only", "EXPERIMENT", "run that one alone"},
              {"quick", NULL, "use small sizes, to test the code; no target is judged"},
              {"peer", "LIBRARY", "replay the traces on that allocator too"},
              {"loop", "NAME", "run that loop alone"},
              {"fits", "PERCENT", "give the loops that share of their bytes on the GPU"},
              {"seed", "NUMBER", "vary the loops that are made at random"},
              {"plot", "FILE", "draw a simulated pass of that loop, as SVG"}},
    .run = run,
};
