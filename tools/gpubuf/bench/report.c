/* The rows as text or JSON. Each says what it ran on, so that none can be quoted without that. */
#include "tools/gpubuf/bench/report.h"

#include "tools/gpubuf/json.h"

#include <math.h>
#include <stdlib.h>

static const char *const machine_names[] = {[MACHINE_CPU] = "cpu",
                                            [MACHINE_OPENCL] = "opencl",
                                            [MACHINE_STANDIN] = "stand-in",
                                            [MACHINE_SIMULATED] = "simulated",
                                            [MACHINE_GPU] = "gpu"};

static const char *const notices[] = {
    [MACHINE_CPU] = "No GPU: only the rows that need none ran, over host memory.",
    [MACHINE_OPENCL] = "OpenCL: only the rows that need no CUDA ran.",
    [MACHINE_STANDIN] = "STAND-IN DRIVER, NOT A GPU: this run tests the benchmark's code, and its "
                        "figures mean nothing.",
    [MACHINE_SIMULATED] =
        "SIMULATED, NOT A GPU: these times come from the stand-in driver's clock, "
        "and leave out the CPU's own instructions.",
    [MACHINE_GPU] = NULL};

typedef struct cpu_model {
    char text[128];
} cpu_model;

static cpu_model find_cpu_model(void)
{
    cpu_model model = {"unknown CPU"};
    char line[256];
    FILE *file = fopen("/proc/cpuinfo", "re");
    while (file && fgets(line, sizeof(line), file) &&
           sscanf(line, "model name : %127[^\n]", model.text) != 1) {
    }
    if (file) {
        (void)fclose(file);
    }
    return model;
}

/* Targets are for the full sizes, on real or simulated hardware. */
static const char *outcome(const bench_session *session, const bench_verdict *verdict)
{
    if (session->quick || verdict->target == 0) {
        return "not judged";
    }
    const bool met =
        verdict->at_most ? verdict->value <= verdict->target : verdict->value >= verdict->target;
    return met ? "met" : "missed";
}

static size_t figure_count(const bench_row *row)
{
    size_t count = 0;
    while (count < COUNT_OF(row->figures) && row->figures[count].name) {
        count++;
    }
    return count;
}

static size_t verdict_count(const bench_row *row)
{
    size_t count = 0;
    while (!row->not_run[0] && count < COUNT_OF(row->verdicts) && row->verdicts[count].measure) {
        count++;
    }
    return count;
}

static void print_row(const bench_session *session, const bench_row *row)
{
    if (row->not_run[0]) {
        printf("\n%s: %s\n  not run: %s\n", row->id, row->subject, row->not_run);
        return;
    }
    printf("\n%s: %s [%s]\n", row->id, row->subject, machine_names[session->machine]);
    for (size_t i = 0; i < figure_count(row); i++) {
        const bench_figure *figure = &row->figures[i];
        if (!isfinite(figure->median)) {
            printf("  %-32s %10s\n", figure->name, "none");
            continue;
        }
        printf("  %-32s %10.4g %s", figure->name, figure->median, row->unit);
        if (figure->low < figure->high) {
            printf("  (%.4g to %.4g)", figure->low, figure->high);
        }
        printf("\n");
    }
    for (size_t i = 0; i < verdict_count(row); i++) {
        const bench_verdict *verdict = &row->verdicts[i];
        printf("  => %.3g %s", verdict->value, verdict->measure);
        if (verdict->target != 0) {
            printf("; target at %s %.3g: %s", verdict->at_most ? "most" : "least", verdict->target,
                   outcome(session, verdict));
        }
        printf("\n");
    }
}

int report_text(const bench_session *session)
{
    printf("gpubuf %s on %s, %zu CPUs%s%s\n", gpubuf_version(), find_cpu_model().text, bench_cpus(),
           *session->device_name ? ", " : "", session->device_name);
    printf("Medians of %zu interleaved rounds (lowest to highest), all verified.\n",
           session->rounds);
    if (notices[session->machine]) {
        printf("%s\n", notices[session->machine]);
    }
    for (size_t i = 0; i < session->row_count; i++) {
        print_row(session, &session->rows[i]);
    }
    return EXIT_SUCCESS;
}

static json_t *verdict_as_json(const bench_session *session, const bench_verdict *verdict)
{
    json_t *object = JSON_OBJECT_OF({"measure", json_of_text(verdict->measure)},
                                    {"value", json_of_number(verdict->value)});
    if (verdict->target != 0) {
        JSON_ADD(&object,
                 {verdict->at_most ? "at_most" : "at_least", json_of_number(verdict->target)});
    }
    JSON_ADD(&object, {"outcome", json_string(outcome(session, verdict))});
    return object;
}

static json_t *figure_as_json(const bench_figure *figure)
{
    return JSON_OBJECT_OF(
        {"name", json_of_text(figure->name)}, {"median", json_of_number(figure->median)},
        {"low", json_of_number(figure->low)}, {"high", json_of_number(figure->high)});
}

static json_t *row_as_json(const bench_session *session, const bench_row *row)
{
    json_t *figures = json_array();
    json_t *targets = json_array();
    for (size_t i = 0; i < figure_count(row); i++) {
        json_append(&figures, figure_as_json(&row->figures[i]));
    }
    for (size_t i = 0; i < verdict_count(row); i++) {
        json_append(&targets, verdict_as_json(session, &row->verdicts[i]));
    }
    const bool ran = !row->not_run[0];
    return JSON_OBJECT_OF({"id", json_string(row->id)}, {"subject", json_of_text(row->subject)},
                          {"ran_on", json_of_text(ran ? machine_names[session->machine] : NULL)},
                          {"not_run", json_of_text(ran ? NULL : row->not_run)},
                          {"unit", json_of_text(row->unit)}, {"figures", figures},
                          {"targets", targets});
}

int report_json(const bench_session *session)
{
    json_t *rows = json_array();
    for (size_t i = 0; i < session->row_count; i++) {
        json_append(&rows, row_as_json(session, &session->rows[i]));
    }
    return json_print(JSON_OBJECT_OF(
        {"version", json_string(gpubuf_version())},
        {"ran_on", json_string(machine_names[session->machine])},
        {"notice", json_of_text(notices[session->machine])},
        {"gpu", json_of_text(*session->device_name ? session->device_name : NULL)},
        {"cpu", json_of_text(find_cpu_model().text)}, {"cpus", json_of_count(bench_cpus())},
        {"quick", json_boolean(session->quick)}, {"rounds", json_of_count(session->rounds)},
        {"rows", rows}));
}
