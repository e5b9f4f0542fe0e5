/* gpubuf info: the driver, the devices, the stacks in effect and the plugins found. */
#include "tools/gpubuf/commands.h"
#include "tools/gpubuf/json.h"
#include "tools/gpubuf/scratch.h"
#include "tools/gpubuf/text.h"

#include <gpubuf/inspect.h>
#include <stdlib.h>
#include <string.h>

static const char *kind_of(const gpubuf_plugin_info *plugin)
{
    return plugin->kind == GPUBUF_PLUGIN_STRATEGY ? "strategy" : "flow";
}

static const char *memory_of(const gpubuf_runtime_info *info)
{
    static const char *const names[] = {[GPUBUF_MEMORY_HOST] = "host",
                                        [GPUBUF_MEMORY_MIRRORED] = "mirrored",
                                        [GPUBUF_MEMORY_MAPPED] = "mapped",
                                        [GPUBUF_MEMORY_MANAGED] = "managed"};
    return names[info->strategy->kind];
}

/* What the strategy says of one device. */
typedef struct device_facts {
    gpubuf_place_info place;
    size_t limit;        /* SIZE_MAX if there is none */
    const char *problem; /* NULL, or why it cannot be used; valid until the next gpubuf call */
} device_facts;

static device_facts ask_about_device(const gpubuf_runtime_info *info, int device)
{
    const gpubuf_services *services = info->services;
    device_facts facts = {.place = {.size = sizeof facts.place}, .limit = SIZE_MAX};
    if (GPUBUF_STRATEGY_CALL(services->strategy, describe_place, device, &facts.place) ==
        GPUBUF_OK) {
        facts.limit = services->limit(services, device);
    } else {
        facts.problem = gpubuf_last_error();
    }
    return facts;
}

static json_t *device_as_json(const gpubuf_runtime_info *info, int device)
{
    const device_facts facts = ask_about_device(info, device);
    return JSON_OBJECT_OF(
        {"number", json_integer(device)},
        {"name", json_of_text(facts.problem ? NULL : facts.place.name)},
        {"total_bytes", json_of_count(facts.place.total_bytes)},
        {"free_bytes", json_of_count(facts.place.free_bytes)},
        {"limit_bytes", facts.limit == SIZE_MAX ? json_null() : json_of_count(facts.limit)},
        {"problem", json_of_text(facts.problem)});
}

static void append_plugin(void *array, const gpubuf_plugin_info *info)
{
    json_append(array, JSON_OBJECT_OF(
                           {"kind", json_string(kind_of(info))}, {"name", json_of_text(info->name)},
                           {"path", json_of_text(info->path)},
                           {"help", json_of_text(info->plugin ? info->plugin->help : NULL)},
                           {info->origin ? "origin" : "problem",
                            json_of_text(info->origin ? info->origin : info->problem)}));
}

static void add_runtime(json_t **report, gpubuf_runtime *runtime, const gpubuf_runtime_info *info)
{
    json_t *devices = json_array();
    json_t *stack = json_array();
    for (int device = 0; device < info->strategy->device_count; device++) {
        json_append(&devices, device_as_json(info, device));
    }
    (void)gpubuf_layer_each(runtime, append_plugin, &stack);
    JSON_ADD(report, {"config_file", json_of_text(info->file)},
             {"has_device", json_boolean(gpubuf_has_device(runtime))},
             {"driver_version", json_integer(info->strategy->driver_version)},
             {"memory", json_string(memory_of(info))},
             {"fallback_reason", json_of_text(info->fallback_reason)},
             {"default_device", json_integer(info->default_device)}, {"devices", devices},
             {"stack", stack});
}

/* `info` is NULL if the runtime did not open. */
static int print_json(gpubuf_runtime *runtime, const gpubuf_runtime_info *info)
{
    json_t *report = JSON_OBJECT_OF({"version", json_string(gpubuf_version())},
                                    {"error", json_of_text(info ? NULL : gpubuf_last_error())});
    if (info) {
        add_runtime(&report, runtime, info);
    }
    json_t *plugins = json_array();
    (void)gpubuf_plugin_each(append_plugin, &plugins);
    JSON_ADD(&report, {"plugins", plugins});
    return json_print(report);
}

static void print_device(const gpubuf_runtime_info *info, int device)
{
    const device_facts facts = ask_about_device(info, device);
    if (facts.problem) {
        printf("Device %-3d unusable: %s\n", device, facts.problem);
        return;
    }
    printf("Device %-3d %s: %s, %s free, limit %s%s\n", device, facts.place.name,
           text_of_size(facts.place.total_bytes).text, text_of_size(facts.place.free_bytes).text,
           facts.limit == SIZE_MAX ? "none" : text_of_size(facts.limit).text,
           device == info->default_device ? " (default)" : "");
}

static void print_plugin(void *user, const gpubuf_plugin_info *info)
{
    (void)user;
    const char *help = info->plugin ? info->plugin->help : NULL;
    printf("  %-8s %-9s ", kind_of(info), info->name);
    if (info->origin) {
        printf("%s (from: %s)\n", info->path, info->origin);
    } else if (info->problem) {
        printf("unusable: %s\n", info->problem);
    } else {
        printf("%s\n", help ? help : info->path);
    }
}

static void print_runtime(gpubuf_runtime *runtime, const gpubuf_runtime_info *info)
{
    const int driver = info->strategy->driver_version;
    printf("File       %s\n", info->file ? info->file : "none found: the defaults apply");
    if (driver) {
        printf("Driver     CUDA %d.%d\n", driver / 1000, driver % 1000 / 10);
    } else {
        printf("Driver     none in use: the CPU does the work\n");
    }
    if (info->fallback_reason) {
        printf("Fallback   in use, since %s\n", info->fallback_reason);
    }
    printf("Memory     %s\n", memory_of(info));
    for (int device = 0; device < info->strategy->device_count; device++) {
        print_device(info, device);
    }
    printf("\nIn effect, from the top down:\n");
    (void)gpubuf_layer_each(runtime, print_plugin, NULL);
}

/* `info` is NULL if the runtime did not open. */
static int print_text(gpubuf_runtime *runtime, const gpubuf_runtime_info *info)
{
    printf("gpubuf     %s\n", gpubuf_version());
    if (info) {
        print_runtime(runtime, info);
    }
    printf("\nPlugins found:\n");
    (void)gpubuf_plugin_each(print_plugin, NULL);
    return EXIT_SUCCESS;
}

/* The report gives the fallback's reason itself. */
static void log_all_but_fallback(void *user, gpubuf_log_level level, const char *message)
{
    (void)user, (void)level;
    if (strncmp(message, "falling back", strlen("falling back")) != 0) {
        (void)cli_fail("%s", message);
    }
}

/* The plugins are listed even if the runtime does not open: that is when they matter most. */
static int run(const cli_arguments *arguments)
{
    gpubuf_runtime *runtime = NULL;
    const gpubuf_runtime_info *info = NULL;
    gpubuf_set_logger(log_all_but_fallback, NULL);
    scratch_folder folder;
    scratch_make(&folder);
    const bool opened = scratch_open(&folder, arguments, NULL, &runtime) == GPUBUF_OK &&
                        gpubuf_describe(runtime, &info) == GPUBUF_OK;
    if (!opened) {
        (void)cli_fail("%s", gpubuf_last_error());
    }
    const int status = (arguments->json ? print_json : print_text)(runtime, info);
    if (runtime) {
        (void)gpubuf_close(runtime);
    }
    scratch_remove(&folder);
    return opened ? status : EXIT_FAILURE;
}

const cli_command info_command = {
    .name = "info",
    .summary = "Show the driver, the devices, the stack in effect and the plugins",
    .details = "If the runtime cannot be opened it says why, lists the plugins and exits with 1.\n",
    .takes_config = true,
    .takes_json = true,
    .run = run,
};
