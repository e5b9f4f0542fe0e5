/* Asks a runtime about its driver, devices, settings and plugins. */
#include "tools/gpubuf/backend.h"
#include "tools/gpubuf/info/nvml.h"
#include "tools/gpubuf/info/report.h"

#include <gpubuf/inspect.h>
#include <string.h>

static const char *memory_of(const gpubuf_runtime_info *info)
{
    static const char *const names[] = {[GPUBUF_MEMORY_HOST] = "host",
                                        [GPUBUF_MEMORY_MIRRORED] = "mirrored",
                                        [GPUBUF_MEMORY_MAPPED] = "mapped",
                                        [GPUBUF_MEMORY_MANAGED] = "managed"};
    return names[info->strategy->kind];
}

/*
 * CUDA tells a device's free memory only to a context there, and a context takes hundreds of MiB
 * from whoever is using that device. So only the default device gets one, and NVML is asked about
 * the others. OpenCL never tells.
 */
static json_t *device_as_json(const gpubuf_runtime_info *info, backend_kind backend, int device)
{
    const gpubuf_services *services = info->services;
    const bool gets_context = backend == BACKEND_CUDA && device == info->default_device;
    gpubuf_place_info place = {.size = sizeof place};
    const bool is_usable =
        (!gets_context ||
         GPUBUF_STRATEGY_CALL(services->strategy, make_current, device) == GPUBUF_OK) &&
        GPUBUF_STRATEGY_CALL(services->strategy, describe_place, device, &place) == GPUBUF_OK;
    const bool knows_free = gets_context || backend == BACKEND_NONE ||
                            (backend == BACKEND_CUDA && nvml_free_bytes(device, &place.free_bytes));
    const size_t limit = is_usable ? services->limit(services, device) : SIZE_MAX;
    return JSON_OBJECT_OF(
        {"number", json_integer(device)}, {"name", json_of_text(is_usable ? place.name : NULL)},
        {"total_bytes", json_of_count(place.total_bytes)},
        {"free_bytes", knows_free ? json_of_count(place.free_bytes) : json_null()},
        {"limit_bytes", limit == SIZE_MAX ? json_null() : json_of_count(limit)},
        {"problem", json_of_text(is_usable ? NULL : gpubuf_last_error())});
}

static void append_plugin(void *array, const gpubuf_plugin_info *info)
{
    const char *kind = info->kind == GPUBUF_PLUGIN_STRATEGY ? "strategy" : "flow";
    json_append(array,
                JSON_OBJECT_OF({"kind", json_string(kind)}, {"name", json_of_text(info->name)},
                               {"path", json_of_text(info->path)},
                               {"help", json_of_text(info->plugin ? info->plugin->help : NULL)},
                               {info->origin ? "origin" : "problem",
                                json_of_text(info->origin ? info->origin : info->problem)}));
}

static void add_setting(void *object, const gpubuf_setting *setting)
{
    char name[256];
    (void)snprintf(name, sizeof name, "%s.%s", setting->section, setting->option->key);
    JSON_ADD((json_t **)object,
             {name, JSON_OBJECT_OF({"value", json_of_text(setting->value->text)},
                                   {"origin", json_of_text(setting->value->origin)})});
}

/* Without this, `host` would seem to be the default strategy whenever it stands in for a GPU. */
static void credit_fallback(json_t *stack, const json_t *settings)
{
    const json_t *const fallback = json_object_get(settings, "gpubuf.fallback");
    const json_t *const origin = json_object_get(fallback, "origin");
    for (size_t i = 0; i < json_array_size(stack); i++) {
        json_t *const layer = json_array_get(stack, i);
        if (json_equal(json_object_get(layer, "name"), json_object_get(fallback, "value")) &&
            json_equal(json_object_get(layer, "origin"), origin)) {
            (void)json_object_set_new(layer, "origin",
                                      json_sprintf("fallback, %s", json_string_value(origin)));
        }
    }
}

static void add_runtime(json_t **report, const cli_arguments *arguments, gpubuf_runtime *runtime)
{
    const gpubuf_runtime_info *info = NULL;
    (void)gpubuf_describe(runtime, &info);
    const backend_kind backend = backend_of(runtime);
    json_t *devices = json_array();
    json_t *stack = json_array();
    json_t *settings = json_object();
    for (int device = 0; device < info->strategy->device_count; device++) {
        json_append(&devices, device_as_json(info, backend, device));
    }
    (void)gpubuf_layer_each(runtime, append_plugin, &stack);
    (void)cli_setting_each(arguments, NULL, add_setting, &settings);
    if (info->fallback_reason) {
        credit_fallback(stack, settings);
    }
    JSON_ADD(report, {"config_file", json_of_text(info->file)},
             {"has_device", json_boolean(gpubuf_has_device(runtime))},
             {"driver", json_string(backend_name(backend))},
             {"driver_version", json_integer(info->strategy->driver_version)},
             {"memory", json_string(memory_of(info))},
             {"fallback_reason", json_of_text(info->fallback_reason)},
             {"default_device", json_integer(info->default_device)}, {"devices", devices},
             {"stack", stack}, {"settings", settings});
    uint64_t version = 0;
    if (backend == BACKEND_OPENCL &&
        gpubuf_stat(runtime, "opencl_version", &version) == GPUBUF_OK) {
        JSON_ADD(report, {"opencl_version", json_of_count(version)});
    }
}

json_t *info_gather(const cli_arguments *arguments, gpubuf_runtime *runtime)
{
    json_t *report = JSON_OBJECT_OF({"version", json_string(gpubuf_version())},
                                    {"error", json_of_text(runtime ? NULL : gpubuf_last_error())});
    if (runtime) {
        add_runtime(&report, arguments, runtime);
    }
    /* Even if the runtime did not open: that is when they matter most. */
    json_t *plugins = json_array();
    (void)gpubuf_plugin_each(append_plugin, &plugins);
    JSON_ADD(&report, {"plugins", plugins});
    return report;
}
