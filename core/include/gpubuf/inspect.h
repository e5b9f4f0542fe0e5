/**
 * @file
 * For tools: the effective settings, the plugins that are installed, and a runtime's stacks.
 *
 * The structures are the library's and only ever grow at their end. One that a visitor is shown,
 * and its texts, are valid during that call only.
 */
#ifndef GPUBUF_INSPECT_H
#define GPUBUF_INSPECT_H

#include <gpubuf/flow.h>
#include <gpubuf/runtime.h>

/** One key and its effective value. */
typedef struct gpubuf_setting {
    const char *section;         /**< "gpubuf", or a plugin's name. */
    const gpubuf_option *option; /**< Its key, type, default and help. */
    const gpubuf_value *value;   /**< Its value, and where that came from. */
} gpubuf_setting;

/** Receives one setting. */
typedef void gpubuf_setting_visitor(void *user, const gpubuf_setting *setting);

/**
 * Shows `visit` every setting that gpubuf_open() would use with the same `path` and `overrides`,
 * section by section, or fails as it would. It loads plugins but starts none, so it needs no GPU.
 */
GPUBUF_API gpubuf_status gpubuf_setting_each(const char *path, const char *const *overrides,
                                             gpubuf_setting_visitor *visit, void *user);

/** Which of the two ABIs a plugin has. */
typedef enum gpubuf_plugin_kind {
    GPUBUF_PLUGIN_STRATEGY = 1,
    GPUBUF_PLUGIN_FLOW = 2,
} gpubuf_plugin_kind;

/** One plugin's file. */
typedef struct gpubuf_plugin_info {
    gpubuf_plugin_kind kind;     /**< Its ABI. */
    const char *name;            /**< Its name. */
    const char *path;            /**< Its file. */
    const gpubuf_plugin *plugin; /**< The head of its table; NULL if it cannot be loaded. */
    const char *problem;         /**< Why it cannot be loaded, or NULL. */
    const char *origin;          /**< In a runtime, the setting that named it; otherwise NULL. */
} gpubuf_plugin_info;

/** Receives one plugin. */
typedef void gpubuf_plugin_visitor(void *user, const gpubuf_plugin_info *info);

/** Loads every plugin that a name would find, and shows it to `visit`, by kind and then name. */
GPUBUF_API gpubuf_status gpubuf_plugin_each(gpubuf_plugin_visitor *visit, void *user);

/** Loads the one plugin, of either kind, that a name or a path stands for, and shows it. */
GPUBUF_API gpubuf_status gpubuf_plugin_find(const char *name, gpubuf_plugin_visitor *visit,
                                            void *user);

/** Shows `visit` the runtime's strategies and then its flows, each from the top down. */
GPUBUF_API gpubuf_status gpubuf_layer_each(gpubuf_runtime *runtime, gpubuf_plugin_visitor *visit,
                                           void *user);

/** How a runtime came to be as it is. */
typedef struct gpubuf_runtime_info {
    uint32_t size;                        /**< Of the structure that the library knows. */
    int default_device;                   /**< What GPUBUF_DEFAULT_DEVICE stands for. */
    const char *file;                     /**< The configuration file, or NULL. */
    const char *fallback_reason;          /**< Why the fallback is in use, or NULL. */
    const gpubuf_strategy_info *strategy; /**< What its strategies say of themselves. */
    /** Its top flow's, for testing plugins: `strategy` there is the whole stack. */
    const gpubuf_services *services;
} gpubuf_runtime_info;

/** Points `*out` at facts that last as long as the runtime. */
GPUBUF_API gpubuf_status gpubuf_describe(gpubuf_runtime *runtime, const gpubuf_runtime_info **out);

#endif
