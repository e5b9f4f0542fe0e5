/* Prints the report of `gpubuf info` for people. */
#include "tools/gpubuf/info/report.h"
#include "tools/gpubuf/text.h"

#include <string.h>

/* NULL if the member is null or absent. */
static const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static int number_at(const json_t *object, const char *key)
{
    return (int)json_integer_value(json_object_get(object, key));
}

static const char *origin_of(const json_t *report, const char *setting)
{
    const char *origin =
        text_at(json_object_get(json_object_get(report, "settings"), setting), "origin");
    return origin ? origin : "unknown";
}

static size_text size_of(const json_t *bytes)
{
    return text_of_size((uint64_t)json_number_value(bytes));
}

static void print_driver(const json_t *report)
{
    const int cuda = number_at(report, "driver_version");
    const int opencl = number_at(report, "opencl_version");
    if (opencl) {
        printf("Driver     OpenCL %d.%d\n", opencl / 100, opencl % 100 / 10);
    } else if (cuda) {
        printf("Driver     CUDA %d.%d\n", cuda / 1000, cuda % 1000 / 10);
    } else if (json_is_true(json_object_get(report, "has_device"))) {
        printf("Driver     the strategy's own, which gives no version\n");
    } else {
        printf("Driver     none in use: the CPU does the work\n");
    }
}

static void print_device(const json_t *report, const json_t *device)
{
    printf("Device %-3d ", number_at(device, "number"));
    if (text_at(device, "problem")) {
        printf("unusable: %s\n", text_at(device, "problem"));
        return;
    }
    const json_t *const free_bytes = json_object_get(device, "free_bytes");
    const json_t *const limit = json_object_get(device, "limit_bytes");
    printf("%s: %s", text_at(device, "name"), size_of(json_object_get(device, "total_bytes")).text);
    if (!json_is_null(free_bytes)) {
        printf(", %s free", size_of(free_bytes).text);
    }
    printf(", limit %s (from: %s)\n", json_is_null(limit) ? "none" : size_of(limit).text,
           origin_of(report, "gpubuf.device_limit"));
}

static void print_plugins(const char *heading, const json_t *plugins)
{
    printf("\n%s:\n", heading);
    for (size_t i = 0; i < json_array_size(plugins); i++) {
        const json_t *const plugin = json_array_get(plugins, i);
        printf("  %-8s %-9s ", text_at(plugin, "kind"), text_at(plugin, "name"));
        if (text_at(plugin, "origin")) {
            printf("%s (from: %s)\n", text_at(plugin, "path"), text_at(plugin, "origin"));
        } else if (text_at(plugin, "problem")) {
            printf("unusable: %s\n", text_at(plugin, "problem"));
        } else {
            printf("%s\n", text_at(plugin, text_at(plugin, "help") ? "help" : "path"));
        }
    }
}

static void print_settings(json_t *settings)
{
    const char *heading = "\nKeys that are set:\n";
    const char *name = NULL;
    const json_t *setting = NULL;
    json_object_foreach(settings, name, setting)
    {
        const char *origin = text_at(setting, "origin");
        if (strcmp(origin, "default") != 0) {
            printf("%s  %s = %s (from: %s)\n", heading, name, text_at(setting, "value"), origin);
            heading = "";
        }
    }
}

static void print_runtime(const json_t *report)
{
    const char *file = text_at(report, "config_file");
    printf("File       %s\n", file ? file : "none found");
    print_driver(report);
    if (text_at(report, "fallback_reason")) {
        printf("Fallback   in use, since %s\n", text_at(report, "fallback_reason"));
    }
    printf("Memory     %s\n", text_at(report, "memory"));
    const json_t *const devices = json_object_get(report, "devices");
    for (size_t i = 0; i < json_array_size(devices); i++) {
        print_device(report, json_array_get(devices, i));
    }
    printf("Default    device %d (from: %s)\n", number_at(report, "default_device"),
           origin_of(report, "gpubuf.device"));
    print_settings(json_object_get(report, "settings"));
    print_plugins("In effect, from the top down", json_object_get(report, "stack"));
}

void info_print_text(const json_t *report)
{
    printf("gpubuf     %s\n", text_at(report, "version"));
    if (!text_at(report, "error")) {
        print_runtime(report);
    }
    print_plugins("Plugins found", json_object_get(report, "plugins"));
}
