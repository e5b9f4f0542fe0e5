/* Opening, trimming and closing a runtime. */
#include "core/src/runtime/runtime.h"

#include "core/src/api/buffer/buffer.h"
#include "core/src/api/context/context.h"
#include "core/src/base/log.h"
#include "core/src/loader/stack.h"

#include <stdlib.h>
#include <string.h>

static gpubuf_status start(gpubuf_runtime *runtime)
{
    order_init(&runtime->order, &runtime->strategy, tell_observers, runtime);
    runtime->order.expects_collectives = runtime->records_every_action;
    TRY(strategies_start(runtime));
    TRY(order_start(&runtime->order, runtime->info.device_count));
    TRY(choose_default_device(runtime));
    TRY(block_tables_start(&runtime->block_tables, runtime->info.device_count));
    runtime->holder = (struct memory_holder){.strategy = &runtime->strategy,
                                             .flow = &runtime->flow,
                                             .info = &runtime->info,
                                             .meter = runtime->meter,
                                             .fork_generation = &runtime->fork_generation};
    stack_for_flows_init(&runtime->stack_for_flows, &runtime->holder, &runtime->block_tables);
    TRY(flows_start(runtime));
    return holder_join(&runtime->holder);
}

static void free_leaked_blocks(gpubuf_runtime *runtime)
{
    const struct block_total leaked =
        block_tables_free_leaked(&runtime->block_tables, &runtime->strategy);
    if (leaked.blocks) {
        log_message(runtime->log_level,
                    runtime->keeps_released_handles ? GPUBUF_LOG_ERROR : GPUBUF_LOG_INFO,
                    "leak at close: %zu blocks of gpubuf_malloc (%zu bytes) were never freed",
                    leaked.blocks, leaked.bytes);
    }
}

/* Also follows a failed start. */
static void destroy(gpubuf_runtime *runtime)
{
    shared_forget(runtime);
    holder_leave(&runtime->holder);
    default_contexts_close(runtime);
    free_leaked_blocks(runtime);
    handles_free_released(runtime);
    chain_stop(&runtime->setup->flows);
    const bool work_is_over = order_drain(&runtime->order);
    if (!work_is_over) {
        log_message(runtime->log_level, GPUBUF_LOG_ERROR,
                    "cannot wait for the queued work at close, so its memory is not freed: %s",
                    gpubuf_last_error());
    }
    meter_close(runtime->meter, work_is_over);
    chain_stop(&runtime->setup->strategies);
    block_tables_destroy(&runtime->block_tables);
    order_destroy(&runtime->order);
    setup_free(runtime->setup);
    *(volatile uint32_t *)&runtime->magic = 0;
    free(runtime);
}

static void announce(const gpubuf_runtime *runtime)
{
    struct setup *setup = runtime->setup;
    setup->description = (gpubuf_runtime_info){.size = sizeof setup->description,
                                               .default_device = runtime->default_device,
                                               .file = setup->config.file,
                                               .fallback_reason = setup->fallback_reason,
                                               .strategy = &runtime->info,
                                               .services = &setup->flows.layers[0]->services};
    setup_warn(setup, runtime->log_level);
    if (setup->fallback_reason) {
        log_message(runtime->log_level, GPUBUF_LOG_WARNING, "falling back to '%s': %s",
                    section_value(&setup->core, "fallback")->text, setup->fallback_reason);
    }
    log_message(runtime->log_level, GPUBUF_LOG_INFO,
                "opened with strategy '%s' and flow '%s', from %s",
                runtime->strategy.ops.plugin.name, runtime->flow.ops.plugin.name,
                setup->config.file ? setup->config.file : "no file");
}

gpubuf_status gpubuf_open(const char *path, const char *const *overrides, gpubuf_runtime **out)
{
    if (!out) {
        return fail(GPUBUF_ERROR_INVALID, "%s: `out` is NULL", __func__);
    }
    struct setup *setup = NULL;
    TRY(watch_for_forks());
    TRY(setup_make(path, overrides, &setup));
    gpubuf_runtime *runtime = aligned_alloc(_Alignof(gpubuf_runtime), sizeof *runtime);
    if (!runtime) {
        setup_free(setup);
        return fail_malloc("a runtime");
    }
    const gpubuf_value *const record_events = section_value(&setup->core, "record_events");
    *runtime = (gpubuf_runtime){
        .magic = RUNTIME_MAGIC,
        .fork_generation = fork_generation,
        .log_level = (gpubuf_log_level)section_value(&setup->core, "log_level")->keyword,
        .records_every_action = strcmp(record_events->text, "every_action") == 0,
        .openers = 1,
        .references = 1,
        .destroy = destroy,
        .setup = setup,
        .events.runtime = runtime,
        .private_pools.lock = MUTEX_INITIALIZER(RANK_PRIVATE_POOLS),
        .handles.lock = MUTEX_INITIALIZER(RANK_HANDLES)};
    const gpubuf_status status = start(runtime);
    if (status != GPUBUF_OK) {
        struct saved_error cause;
        error_save(&cause);
        destroy(runtime);
        return error_restore(status, &cause);
    }
    announce(runtime);
    *out = runtime;
    return GPUBUF_OK;
}

static gpubuf_status tell_flow_of_close(gpubuf_runtime *runtime)
{
    const gpubuf_leftovers live = runtime_leftovers(runtime);
    return GPUBUF_FLOW_CALL(&runtime->flow, closing, &live);
}

static gpubuf_status close_for_last_opener(gpubuf_runtime *runtime)
{
    const gpubuf_status status = storage_end_unwritten(runtime);
    if (runtime->flow.ops.closing) {
        /* What a library makes that has just opened the shared runtime is not left over. */
        TRY(shared_call_if_closed(runtime, tell_flow_of_close));
    }
    return status;
}

gpubuf_status gpubuf_close(gpubuf_runtime *runtime)
{
    if (!runtime) {
        return GPUBUF_OK;
    }
    TRY(runtime_check(runtime, __func__));
    if (runtime->openers && runtime->references == 1 &&
        order_check_may_drain(&runtime->order) != GPUBUF_OK) {
        return fail(GPUBUF_ERROR_CAPTURING,
                    "%s: the runtime is still open, so close it again after the capture: %s",
                    __func__, gpubuf_last_error());
    }
    size_t openers = runtime->openers;
    while (openers && !atomic_compare_exchange_weak(&runtime->openers, &openers, openers - 1)) {
    }
    if (!openers) {
        return fail(GPUBUF_ERROR_INVALID, "%s: the runtime is already closed", __func__);
    }
    const gpubuf_status status = openers == 1 ? close_for_last_opener(runtime) : GPUBUF_OK;
    struct saved_error cause;
    error_save(&cause);
    runtime_release(runtime);
    return error_restore(status, &cause);
}

gpubuf_status gpubuf_trim(gpubuf_runtime *runtime)
{
    TRY(runtime_check(runtime, __func__));
    const gpubuf_status status = storage_end_unwritten(runtime);
    struct saved_error cause;
    error_save(&cause);
    reclaim_everything();
    return error_restore(status, &cause);
}

gpubuf_status gpubuf_add_reclaimer(gpubuf_runtime *runtime, gpubuf_reclaimer *reclaim, void *user)
{
    TRY(runtime_check(runtime, __func__));
    if (!reclaim) {
        return fail(GPUBUF_ERROR_INVALID, "%s: `reclaim` is NULL", __func__);
    }
    return holder_add_reclaimer(&runtime->holder, reclaim, user);
}

gpubuf_status gpubuf_cap_device_memory(gpubuf_runtime *runtime, int device, size_t bytes)
{
    TRY(runtime_check(runtime, __func__));
    if (device < 0 || device >= runtime->info.device_count) {
        return fail(GPUBUF_ERROR_INVALID, "%s: there is no device %d, of %d", __func__, device,
                    runtime->info.device_count);
    }
    meter_set_cap(runtime->meter, device, bytes);
    return GPUBUF_OK;
}

gpubuf_status gpubuf_add_memory_watcher(gpubuf_runtime *runtime, gpubuf_memory_watcher *watch,
                                        void *user)
{
    TRY(runtime_check(runtime, __func__));
    if (!watch) {
        return fail(GPUBUF_ERROR_INVALID, "%s: `watch` is NULL", __func__);
    }
    return meter_add_watcher(runtime->meter, watch, user);
}

#define TEXT_OF(number) #number
#define VERSION_TEXT(major, minor, patch) TEXT_OF(major) "." TEXT_OF(minor) "." TEXT_OF(patch)

const char *gpubuf_version(void)
{
    return VERSION_TEXT(GPUBUF_VERSION_MAJOR, GPUBUF_VERSION_MINOR, GPUBUF_VERSION_PATCH);
}
