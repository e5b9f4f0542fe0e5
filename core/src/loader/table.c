/* A plugin's table: copying it at the size that we know, checking it, and flattening stacks. */
#include "core/src/loader/table.h"

#include "common/compiler.h"
#include "core/src/base/error.h"
#include "core/src/base/text.h"
#include "core/src/config/sources.h"

#include <string.h>

struct named_slot {
    size_t slot;
    const char *name;
};

#define STRATEGY_OP(name)                                                                          \
    {                                                                                              \
        GPUBUF_SLOT(gpubuf_strategy, name), #name                                                  \
    }
#define FLOW_OP(name)                                                                              \
    {                                                                                              \
        GPUBUF_SLOT(gpubuf_flow, name), #name                                                      \
    }

static const struct named_slot needed_by_strategies[] = {
    STRATEGY_OP(alloc), STRATEGY_OP(free), STRATEGY_OP(describe), STRATEGY_OP(describe_place)};

static const struct named_slot needed_by_devices[] = {
    STRATEGY_OP(set_data),         STRATEGY_OP(copy_to_host),
    STRATEGY_OP(copy_device),      STRATEGY_OP(fill),
    STRATEGY_OP(make_current),     STRATEGY_OP(stream_create),
    STRATEGY_OP(stream_destroy),   STRATEGY_OP(stream_identify),
    STRATEGY_OP(stream_wait),      STRATEGY_OP(stream_synchronize),
    STRATEGY_OP(event_create),     STRATEGY_OP(event_destroy),
    STRATEGY_OP(event_record),     STRATEGY_OP(event_query),
    STRATEGY_OP(event_synchronize)};

static const struct named_slot virtual_memory[] = {STRATEGY_OP(reserve), STRATEGY_OP(unreserve),
                                                   STRATEGY_OP(map), STRATEGY_OP(unmap)};

static const struct named_slot needed_by_flows[] = {FLOW_OP(attach_context),
                                                    FLOW_OP(detach_context),
                                                    FLOW_OP(attach_buffer),
                                                    FLOW_OP(abandon_buffer),
                                                    FLOW_OP(detach_buffer),
                                                    FLOW_OP(prepare_action),
                                                    FLOW_OP(register_action),
                                                    FLOW_OP(cancel_action),
                                                    FLOW_OP(wait_till_ready),
                                                    FLOW_OP(synchronize_to_host),
                                                    FLOW_OP(synchronize_to_device),
                                                    FLOW_OP(discard),
                                                    FLOW_OP(wait_till_finished),
                                                    FLOW_OP(wait_till_released),
                                                    FLOW_OP(commit_transfer),
                                                    FLOW_OP(events_provider),
                                                    FLOW_OP(fix),
                                                    FLOW_OP(unfix),
                                                    FLOW_OP(make_room),
                                                    FLOW_OP(free_device),
                                                    FLOW_OP(peek_host),
                                                    FLOW_OP(replace_host)};

const char *kind_name(gpubuf_plugin_kind kind)
{
    return kind == GPUBUF_PLUGIN_STRATEGY ? "strategy" : "flow";
}

static size_t known_size(gpubuf_plugin_kind kind)
{
    return kind == GPUBUF_PLUGIN_STRATEGY ? sizeof(gpubuf_strategy) : sizeof(gpubuf_flow);
}

static const char *first_missing(const union table *table, const struct named_slot *list,
                                 size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!table->slots[list[i].slot]) {
            return list[i].name;
        }
    }
    return NULL;
}

const char *table_missing(gpubuf_plugin_kind kind, const union table *ops, bool has_device)
{
    if (kind == GPUBUF_PLUGIN_FLOW) {
        return first_missing(ops, needed_by_flows, COUNT_OF(needed_by_flows));
    }
    const char *missing = first_missing(ops, needed_by_strategies, COUNT_OF(needed_by_strategies));
    return missing || !has_device
               ? missing
               : first_missing(ops, needed_by_devices, COUNT_OF(needed_by_devices));
}

static const char *option_problem(const gpubuf_plugin *plugin, const gpubuf_option *option)
{
    if (!is_name(option->key)) {
        return "is not a short name in lower case";
    }
    if (option->type < GPUBUF_OPTION_BOOL || option->type > GPUBUF_OPTION_OUTPUT) {
        return "has an unknown type";
    }
    if (!option->default_value || !*option->default_value || !option->help || !*option->help) {
        return "lacks its default value or its help";
    }
    bool repeated = plugin->upstream && strcmp(option->key, "upstream") == 0;
    for (const gpubuf_option *earlier = plugin->options; earlier < option; earlier++) {
        repeated |= strcmp(earlier->key, option->key) == 0;
    }
    return repeated ? "is declared twice" : NULL;
}

static gpubuf_status check_head(const gpubuf_plugin *plugin)
{
    if (!plugin->name || !is_name(plugin->name) || strcmp(plugin->name, CORE_SECTION) == 0) {
        return fail(GPUBUF_ERROR_PLUGIN,
                    "its `name` must be 1 to %d of a-z, 0-9, _ and -, and not '" CORE_SECTION "'",
                    MAX_NAME_BYTES);
    }
    for (const gpubuf_option *option = plugin->options; option && option->key; option++) {
        const char *problem = option_problem(plugin, option);
        if (problem) {
            return fail(GPUBUF_ERROR_PLUGIN, "its option '%s' %s", option->key, problem);
        }
    }
    return GPUBUF_OK;
}

static gpubuf_status check_strategy(const union table *table)
{
    const gpubuf_strategy *ops = &table->strategy;
    if (ops->alloc && !ops->free) {
        return fail(GPUBUF_ERROR_PLUGIN, "it defines `alloc` but the operation `free` is missing");
    }
    const char *missing = first_missing(table, virtual_memory, COUNT_OF(virtual_memory));
    if (missing && (ops->reserve || ops->unreserve || ops->map || ops->unmap) &&
        (ops->alloc || !ops->plugin.upstream)) {
        return fail(GPUBUF_ERROR_PLUGIN,
                    "reserve, unreserve, map and unmap go together, but `%s` is missing", missing);
    }
    if (ops->plugin.flags & GPUBUF_STRATEGY_RELAYS && !ops->plugin.upstream) {
        return fail(GPUBUF_ERROR_PLUGIN, "it has GPUBUF_STRATEGY_RELAYS but no `upstream`");
    }
    return GPUBUF_OK;
}

gpubuf_status table_adopt(gpubuf_plugin_kind kind, const gpubuf_plugin *theirs, union table *out)
{
    if (!theirs) {
        return fail(GPUBUF_ERROR_PLUGIN, "its entry returned no table");
    }
    if (theirs->abi_major != GPUBUF_ABI_MAJOR) {
        return fail(GPUBUF_ERROR_PLUGIN,
                    "it was built for ABI major %u and this library has %d; rebuild it",
                    theirs->abi_major, GPUBUF_ABI_MAJOR);
    }
    if (theirs->size < sizeof(gpubuf_plugin) || theirs->size % sizeof(operation *)) {
        return fail(GPUBUF_ERROR_PLUGIN, "its table's `size` is %u; set it to sizeof(gpubuf_%s)",
                    theirs->size, kind_name(kind));
    }
    memset(out, 0, sizeof *out);
    memcpy(out, theirs, min_size(theirs->size, known_size(kind)));
    const gpubuf_status status = check_head(&out->plugin);
    return status == GPUBUF_OK && kind == GPUBUF_PLUGIN_STRATEGY ? check_strategy(out) : status;
}

void table_flatten(gpubuf_plugin_kind kind, const union table *table, void *self,
                   const struct flat_stack *below, struct flat_stack *out)
{
    if (below) {
        *out = *below;
    } else {
        memset(out, 0, sizeof *out);
    }
    if (kind == GPUBUF_PLUGIN_STRATEGY && table->strategy.alloc) {
        /* Or a pool above would go around this plugin's allocator. */
        for (size_t i = 0; i < COUNT_OF(virtual_memory); i++) {
            out->ops.slots[virtual_memory[i].slot] = NULL;
        }
    }
    if (kind == GPUBUF_PLUGIN_STRATEGY && (table->strategy.alloc || table->strategy.free)) {
        out->ops.strategy.extend = NULL; /* or it would be given back a longer block than it gave */
    }
    for (size_t slot = 0; slot < MAX_SLOTS; slot++) {
        if (table->slots[slot]) {
            out->ops.slots[slot] = table->slots[slot];
            out->selves[slot] = self;
        }
    }
    out->owners = out->selves;
    out->ops.plugin = (gpubuf_plugin){.abi_major = GPUBUF_ABI_MAJOR,
                                      .size = (uint32_t)known_size(kind),
                                      .flags = table->plugin.flags,
                                      .name = table->plugin.name,
                                      .help = table->plugin.help};
}
