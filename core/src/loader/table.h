/* A plugin's table: copying it at the size that we know, checking it, and flattening stacks. */
#ifndef CORE_SRC_LOADER_TABLE_H
#define CORE_SRC_LOADER_TABLE_H

#include <gpubuf/inspect.h>

typedef void operation(void);

enum {
    STRATEGY_SLOTS = (sizeof(gpubuf_strategy) - sizeof(gpubuf_plugin)) / sizeof(operation *),
    FLOW_SLOTS = (sizeof(gpubuf_flow) - sizeof(gpubuf_plugin)) / sizeof(operation *),
    MAX_SLOTS = STRATEGY_SLOTS > FLOW_SLOTS ? STRATEGY_SLOTS : FLOW_SLOTS
};

/* Either kind of table, by name or by slot. */
union table {
    struct {
        gpubuf_plugin plugin;
        operation *slots[MAX_SLOTS];
    };
    gpubuf_strategy strategy;
    gpubuf_flow flow;
};

/* Either kind of stack. It points into itself, so it must not move. */
struct flat_stack {
    union {
        struct {
            void *const *owners;
            union table ops;
        };
        gpubuf_strategy_stack strategy;
        gpubuf_flow_stack flow;
    };
    void *selves[MAX_SLOTS];
};

/* "strategy" or "flow". */
const char *kind_name(gpubuf_plugin_kind kind);

/* Checks what a plugin's entry returned, and copies it. Errors do not name the plugin. */
gpubuf_status table_adopt(gpubuf_plugin_kind kind, const gpubuf_plugin *theirs, union table *out);

/* Lays `table`, whose instance is `self`, over `below`, which may be NULL. */
void table_flatten(gpubuf_plugin_kind kind, const union table *table, void *self,
                   const struct flat_stack *below, struct flat_stack *out);

/* The first operation that a whole stack needs and `ops` lacks, or NULL. */
const char *table_missing(gpubuf_plugin_kind kind, const union table *ops, bool has_device);

#endif
