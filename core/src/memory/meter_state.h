/* What the meter's two files share: meter.c is the layer, and meter_accounts.c keeps its counts. */
#ifndef CORE_SRC_MEMORY_METER_STATE_H
#define CORE_SRC_MEMORY_METER_STATE_H

#include "core/src/memory/meter.h"
#include "core/src/memory/reserved_ranges.h"

/* What is taken from the driver at one place. */
struct account {
    const gpubuf_value *setting;    /* NULL if the place has no limit */
    atomic_size_t percentage_bytes; /* what a limit such as 90% comes to; zero until needed */
    atomic_size_t charged;          /* `reserved` and the requests under way */
    atomic_size_t reserved;
    atomic_size_t peak;
    atomic_size_t headroom;
    atomic_size_t cap; /* SIZE_MAX if there is none */
};

struct meter {
    gpubuf_log_level log_level;
    note_listener *listener;
    void *listener_user;
    const gpubuf_strategy_stack *below;
    bool keeps_fences;
    bool ignores_frees; /* see meter_close */
    struct withheld_block *_Atomic withheld;
    struct watcher *_Atomic watchers; /* only ever added to */
    int device_count;
    struct reserved_ranges reserved_ranges;
    struct flat_stack flat;
    struct account accounts[]; /* the host's, then each device's */
};

/* Gives each place its limit. The meter must have its `device_count`. */
void accounts_init(struct meter *meter, const struct meter_options *options);

/* Comes before the request, so that threads cannot pass the limit together. */
gpubuf_status account_charge(struct meter *meter, int place, size_t bytes);

/* Ends a charged request whose result is `status`, and returns that. */
gpubuf_status account_end_request(struct meter *meter, int place, size_t bytes,
                                  gpubuf_status status);

/* For memory that has gone back to the driver. */
void account_refund(struct meter *meter, int place, size_t bytes);

/* Under a cap, the layers above see a device with less free, and so make room as on a full one. */
gpubuf_status meter_describe_place(void *self, int place, gpubuf_place_info *info);

#endif
