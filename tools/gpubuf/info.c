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

/* Each writer prints text for people if `json` is NULL. */
static void write_device(json_writer *json, const gpubuf_runtime_info *info, int device)
{
    const gpubuf_services *services = info->services;
    gpubuf_place_info place = {.size = sizeof place};
    const bool known =
        GPUBUF_STRATEGY_CALL(services->strategy, describe_place, device, &place) == GPUBUF_OK;
    const size_t limit = known ? services->limit(services, device) : SIZE_MAX;
    if (json) {
        json_begin_object(json, NULL);
        json_count(json, "number", (uint64_t)device);
        json_string(json, "name", known ? place.name : NULL);
        json_count(json, "total_bytes", place.total_bytes);
        json_count(json, "free_bytes", place.free_bytes);
        if (limit == SIZE_MAX) {
            json_string(json, "limit_bytes", NULL);
        } else {
            json_count(json, "limit_bytes", limit);
        }
        json_string(json, "problem", known ? NULL : gpubuf_last_error());
        json_end_object(json);
    } else if (known) {
        printf("Device %-3d %s: %s, %s free, limit %s%s\n", device, place.name,
               text_of_size(place.total_bytes).text, text_of_size(place.free_bytes).text,
               limit == SIZE_MAX ? "none" : text_of_size(limit).text,
               device == info->default_device ? " (default)" : "");
    } else {
        printf("Device %-3d unusable: %s\n", device, gpubuf_last_error());
    }
}

static void write_plugin(void *user, const gpubuf_plugin_info *info)
{
    json_writer *json = user;
    const char *help = info->plugin ? info->plugin->help : NULL;
    if (json) {
        json_begin_object(json, NULL);
        json_string(json, "kind", kind_of(info));
        json_string(json, "name", info->name);
        json_string(json, "path", info->path);
        json_string(json, "help", help);
        json_string(json, info->origin ? "origin" : "problem",
                    info->origin ? info->origin : info->problem);
        json_end_object(json);
    } else if (info->origin) {
        printf("  %-8s %-9s %s (from: %s)\n", kind_of(info), info->name, info->path, info->origin);
    } else if (info->problem) {
        printf("  %-8s %-9s unusable: %s\n", kind_of(info), info->name, info->problem);
    } else {
        printf("  %-8s %-9s %s\n", kind_of(info), info->name, help ? help : info->path);
    }
}

static void write_runtime_json(json_writer *json, gpubuf_runtime *runtime,
                               const gpubuf_runtime_info *info)
{
    json_string(json, "config_file", info->file);
    json_bool(json, "has_device", gpubuf_has_device(runtime));
    json_count(json, "driver_version", (uint64_t)info->strategy->driver_version);
    json_string(json, "memory", memory_of(info));
    json_string(json, "fallback_reason", info->fallback_reason);
    json_count(json, "default_device", (uint64_t)info->default_device);
    json_begin_array(json, "devices");
    for (int device = 0; device < info->strategy->device_count; device++) {
        write_device(json, info, device);
    }
    json_end_array(json);
    json_begin_array(json, "stack");
    (void)gpubuf_layer_each(runtime, write_plugin, json);
    json_end_array(json);
}

static void write_runtime_text(gpubuf_runtime *runtime, const gpubuf_runtime_info *info)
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
        write_device(NULL, info, device);
    }
    printf("\nIn effect, from the top down:\n");
    (void)gpubuf_layer_each(runtime, write_plugin, NULL);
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
    json_writer writer = {.file = stdout};
    json_writer *json = arguments->json ? &writer : NULL;
    gpubuf_runtime *runtime = NULL;
    const gpubuf_runtime_info *info = NULL;
    gpubuf_set_logger(log_all_but_fallback, NULL);
    scratch_folder folder;
    scratch_make(&folder);
    const bool opened = scratch_open(&folder, arguments, NULL, &runtime) == GPUBUF_OK &&
                        gpubuf_describe(runtime, &info) == GPUBUF_OK;
    const int status = opened ? EXIT_SUCCESS : cli_fail("%s", gpubuf_last_error());
    if (json) {
        json_begin_object(json, NULL);
        json_string(json, "version", gpubuf_version());
        json_string(json, "error", opened ? NULL : gpubuf_last_error());
        if (opened) {
            write_runtime_json(json, runtime, info);
        }
        json_begin_array(json, "plugins");
        (void)gpubuf_plugin_each(write_plugin, json);
        json_end_array(json);
        json_end_object(json);
    } else {
        printf("gpubuf     %s\n", gpubuf_version());
        if (opened) {
            write_runtime_text(runtime, info);
        }
        printf("\nPlugins found:\n");
        (void)gpubuf_plugin_each(write_plugin, NULL);
    }
    if (runtime) {
        (void)gpubuf_close(runtime);
    }
    scratch_remove(&folder);
    return status;
}

const cli_command info_command = {
    .name = "info",
    .summary = "Show the driver, the devices, the stack in effect and the plugins",
    .details = "If the runtime cannot be opened it says why, lists the plugins and exits with 1.\n",
    .takes_config = true,
    .takes_json = true,
    .run = run,
};
