/* gpubuf info: the driver, the devices, the stacks in effect and the plugins found. */
#include "tools/gpubuf/commands.h"
#include "tools/gpubuf/info/report.h"
#include "tools/gpubuf/scratch.h"

#include <stdlib.h>
#include <string.h>

/* The report gives the fallback's reason itself. */
static void log_all_but_fallback(void *user, gpubuf_log_level level, const char *message)
{
    (void)user, (void)level;
    if (strncmp(message, "falling back", strlen("falling back")) != 0) {
        (void)cli_fail("%s", message);
    }
}

static int print_report(const cli_arguments *arguments, json_t *report)
{
    if (arguments->json || !report) {
        return json_print(report);
    }
    info_print_text(report);
    json_decref(report);
    return EXIT_SUCCESS;
}

static int run(const cli_arguments *arguments)
{
    gpubuf_runtime *runtime = NULL;
    scratch_folder folder;
    gpubuf_set_logger(log_all_but_fallback, NULL);
    scratch_make(&folder);
    if (scratch_open(&folder, arguments, NULL, &runtime) != GPUBUF_OK) {
        (void)cli_fail("%s", gpubuf_last_error());
    }
    /* Reading the settings again would repeat their warnings. */
    gpubuf_set_logger(cli_log_errors_only, NULL);
    const int status = print_report(arguments, info_gather(arguments, runtime));
    if (runtime) {
        (void)gpubuf_close(runtime);
    }
    scratch_remove(&folder);
    return runtime ? status : EXIT_FAILURE;
}

const cli_command info_command = {
    .name = "info",
    .summary = "Show the driver, the devices, the stack in effect and the plugins",
    .details = "If the runtime cannot be opened it says why, lists the plugins and exits with 1.\n",
    .takes_config = true,
    .takes_json = true,
    .run = run,
};
