/* gpubuf tune: plays an allocation log under several settings, and prints or saves the best. */
#include "tools/gpubuf/commands.h"
#include "tools/gpubuf/files.h"
#include "tools/gpubuf/ini.h"
#include "tools/gpubuf/progress.h"
#include "tools/gpubuf/tune/tuning.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static int save_and_print(const tuning *self, const char *output, const char *ini)
{
    char *const text = tuning_as_text(self, ini);
    int status = EXIT_SUCCESS;
    if (!text) {
        status = cli_fail("out of memory");
    } else if (output && !replace_file(output, text)) {
        status = cli_fail("cannot write %s: %s", output, strerror(errno));
    } else if (self->arguments->json) {
        status = json_print(tuning_as_json(self, ini));
    } else {
        fputs(text, stdout);
    }
    free(text);
    return status;
}

static int report(const tuning *self, const char *output)
{
    if (!self->best) {
        return cli_fail("%s: no candidate completes; %s", self->input.name,
                        self->outcomes[0].measured.failure);
    }
    const char *settings[CANDIDATE_MAX_SETTINGS];
    tuning_settings(self, self->best->tried, settings);
    /* The file to be replaced is usually the one that was read, and must not lose its other keys.
     */
    char *const ini = ini_as_text(self->arguments, settings, output != NULL);
    const int status = ini ? save_and_print(self, output, ini) : EXIT_FAILURE;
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
    const char *output = cli_value(arguments, "output");
    if (output && is_same_file(output, arguments->operand)) {
        return cli_misuse(arguments->command, "--output would overwrite the trace");
    }
    tuning self = {.arguments = arguments};
    if (tuning_find_upstream(&self) != GPUBUF_OK) {
        return cli_fail("%s", gpubuf_last_error());
    }
    if (!input_read(arguments, arguments->operand, &self.input)) {
        return EXIT_FAILURE;
    }
    bool has_logged = false;
    gpubuf_set_logger(log_first, &has_logged);
    tuning_search(&self);
    gpubuf_set_logger(cli_log_errors_only, NULL);
    const int status = report(&self, output);
    input_free(&self.input);
    return status;
}

const cli_command tune_command = {
    .name = "tune",
    .operand = "TRACE",
    .summary = "Play an allocation log under several settings, and print the best",
    .details = "TRACE is as for replay. The candidates keep your other settings, limits included.\n"
               "The comparison is printed as comments, so the output is itself a gpubuf.ini.\n"
               "Save it with --output: the shell's > would empty gpubuf.ini before it is read.\n",
    .takes_config = true,
    .takes_json = true,
    .flags = {{"output", "FILE", "on success, also replace FILE with the result"}},
    .run = run,
};
