/* The meter: a layer of the strategy stack that counts and limits memory beneath any cache. */
#ifndef CORE_SRC_MEMORY_METER_H
#define CORE_SRC_MEMORY_METER_H

#include "core/src/base/alloc_group.h"
#include "core/src/loader/table.h"
#include "core/src/order/order.h"

#include <gpubuf/runtime.h>

struct meter;

struct meter_options {
    const struct flat_stack *below;
    const gpubuf_strategy_info *info;
    bool keeps_fences; /* the plugin that defines `free` honours them */
    const gpubuf_value *device_limit, *host_limit;
    gpubuf_log_level log_level;
    note_listener *listener;
    void *listener_user;
};

/* It lasts as long as `group`. */
gpubuf_status meter_create(const struct meter_options *options, struct alloc_group *group,
                           struct meter **out);

/* The stack of the meter and all that is below it. */
const struct flat_stack *meter_stack(const struct meter *meter);

/*
 * Comes after order_drain, and takes NULL. Frees the withheld blocks; or, if work may still run,
 * ignores every free from now on.
 */
void meter_close(struct meter *meter, bool work_is_over);

/* These two are described in gpubuf_services. */
void meter_set_headroom(struct meter *meter, int device, size_t bytes);
size_t meter_headroom(struct meter *meter, int place);

/* These two are described at gpubuf_cap_device_memory and gpubuf_add_memory_watcher. */
void meter_set_cap(struct meter *meter, int device, size_t bytes);
gpubuf_status meter_add_watcher(struct meter *meter, gpubuf_memory_watcher *watch, void *user);

/* The bytes taken from the driver; zero for a place that does not exist. */
size_t meter_reserved(struct meter *meter, int place);

/* Whether the request passes the limit while the driver has room, so that others cannot help. */
bool meter_only_limit_refuses(struct meter *meter, int place, size_t bytes);

void meter_reset_peak(struct meter *meter, int place);

/* The start of the reserved addresses that this one is among, or NULL: see reserved_ranges.h. */
const void *meter_reservation_of(struct meter *meter, const void *address);

/* SIZE_MAX if there is none. */
size_t meter_limit(struct meter *meter, int place);

void meter_stats(struct meter *meter, int place, gpubuf_stat_visitor *visit, void *user);

#endif
