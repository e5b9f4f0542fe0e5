/* Counters by name, gathered from the core's parts and from every plugin. */
#include "core/src/api/context/context.h"
#include "core/src/loader/stack.h"
#include "core/src/runtime/runtime.h"

#include <stdlib.h>
#include <string.h>

static const char device_limit[] = "device_limit";

/* Working out a percentage asks the driver, so the limit is left out unless it is wanted. */
static void visit_place(gpubuf_runtime *runtime, int place, bool with_limit,
                        gpubuf_stat_visitor *visit, void *user)
{
    if (with_limit && place != GPUBUF_HOST) {
        visit(user, device_limit, meter_limit(runtime->meter, place));
    }
    meter_stats(runtime->meter, place, visit, user);
    struct usage *const usage = block_tables_usage(&runtime->block_tables, place);
    visit(user, place == GPUBUF_HOST ? "host_in_use" : "device_in_use", usage_now(usage));
    visit(user, place == GPUBUF_HOST ? "host_in_use_peak" : "device_in_use_peak", usage->peak);
    chain_stats(&runtime->setup->flows, place, visit, user);
    chain_stats(&runtime->setup->strategies, place, visit, user);
    order_stats(&runtime->order, place, visit, user);
    visit(user, "contexts_live", contexts_at(runtime, place));
    const struct private_totals pools = private_pools_totals(&runtime->private_pools, place);
    const size_t in_tables = block_tables_count(&runtime->block_tables, place);
    visit(user, "blocks_live", in_tables - min_size(in_tables, pools.table_entries) + pools.blocks);
    if (place != GPUBUF_HOST) {
        visit(user, "private_pool_used", pools.used_bytes);
        visit(user, "private_pool_free", pools.free_bytes);
    }
    if (place == GPUBUF_HOST) {
        visit(user, "buffers_live", runtime->handles.live_buffers);
    }
}

static void visit_all_places(gpubuf_runtime *runtime, bool with_limit, gpubuf_stat_visitor *visit,
                             void *user)
{
    for (int device = 0; device < runtime->info.device_count; device++) {
        visit_place(runtime, device, with_limit, visit, user);
    }
    visit_place(runtime, GPUBUF_HOST, with_limit, visit, user);
}

/* Saturates, so that "no limit" on two devices is still no limit. */
static uint64_t sum(uint64_t a, uint64_t b)
{
    return a > UINT64_MAX - b ? UINT64_MAX : a + b;
}

struct query {
    const char *name;
    size_t length; /* of the name without its device */
    bool found;
    uint64_t value;
};

static void add_if_wanted(void *user, const char *name, uint64_t value)
{
    struct query *query = user;
    if (strncmp(name, query->name, query->length) == 0 && !name[query->length]) {
        query->found = true;
        query->value = sum(query->value, value);
    }
}

static void suggest_counter(void *user, const char *name, uint64_t value)
{
    (void)value;
    suggestion_consider(user, name);
}

/* The number after the last dot, or NULL. */
static const char *device_suffix(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot && dot[1] && !dot[1 + strspn(dot + 1, "0123456789")] ? dot + 1 : NULL;
}

gpubuf_status gpubuf_stat(gpubuf_runtime *runtime, const char *name, uint64_t *out)
{
    TRY(runtime_check(runtime, __func__));
    if (!name || !out) {
        return fail(GPUBUF_ERROR_INVALID, "%s: `name` or `out` is NULL", __func__);
    }
    const char *suffix = device_suffix(name);
    struct query query = {name, suffix ? (size_t)(suffix - 1 - name) : strlen(name), false, 0};
    const bool with_limit = starts_with(name, device_limit);
    if (suffix) {
        const long device = strtol(suffix, NULL, 10);
        if (device >= runtime->info.device_count) {
            return fail(GPUBUF_ERROR_INVALID, "%s: '%s' names a device past the last, %d", __func__,
                        name, runtime->info.device_count - 1);
        }
        visit_place(runtime, (int)device, with_limit, add_if_wanted, &query);
    } else {
        visit_all_places(runtime, with_limit, add_if_wanted, &query);
    }
    if (!query.found) {
        struct suggestion suggestion = {.wrong = name};
        suggestion_consider(&suggestion, device_limit);
        visit_all_places(runtime, false, suggest_counter, &suggestion);
        return fail(GPUBUF_ERROR_INVALID, "%s: no counter is named '%s'%s", __func__, name,
                    suggestion.text);
    }
    *out = query.value;
    return GPUBUF_OK;
}

struct total {
    struct total *next;
    uint64_t value;
    char name[];
};

struct totals {
    struct alloc_group group;
    struct total *first;
    bool incomplete;
};

static void add_to_totals(void *user, const char *name, uint64_t value)
{
    struct totals *totals = user;
    struct total **link = &totals->first;
    while (*link && strcmp((*link)->name, name) != 0) {
        link = &(*link)->next;
    }
    if (!*link) {
        const size_t size = strlen(name) + 1;
        *link = group_alloc(&totals->group, sizeof(struct total) + size);
        if (!*link) {
            totals->incomplete = true;
            return;
        }
        memcpy((*link)->name, name, size);
    }
    (*link)->value = sum((*link)->value, value);
}

gpubuf_status gpubuf_stat_each(gpubuf_runtime *runtime, gpubuf_stat_visitor *visit, void *user)
{
    TRY(runtime_check(runtime, __func__));
    if (!visit) {
        return fail(GPUBUF_ERROR_INVALID, "%s: `visit` is NULL", __func__);
    }
    struct totals totals = {0};
    visit_all_places(runtime, true, add_to_totals, &totals);
    for (const struct total *at = totals.first; at && !totals.incomplete; at = at->next) {
        visit(user, at->name, at->value);
    }
    group_free(&totals.group);
    return totals.incomplete ? fail_malloc("the counters") : GPUBUF_OK;
}

gpubuf_status gpubuf_reset_peaks(gpubuf_runtime *runtime)
{
    TRY(runtime_check(runtime, __func__));
    for (int place = GPUBUF_HOST; place < runtime->info.device_count; place++) {
        meter_reset_peak(runtime->meter, place);
        usage_reset_peak(block_tables_usage(&runtime->block_tables, place));
    }
    return GPUBUF_OK;
}
