/* A runtime's life: opening, references, forks and closing. */
#include "runtime.h"

#include "base/checks.h"
#include "base/log.h"
#include "config/sources.h"
#include "core/src/order/order.h"
#include "handles/handles.h"
#include "loader/meter.h"
#include "loader/stack.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

unsigned fork_generation;

static void after_fork_in_child(void)
{
    fork_generation++;
    log_after_fork();
}

/* Two first opens may both register the handler; counting a fork twice does no harm. */
static gpubuf_status watch_for_forks(void)
{
    static atomic_bool watching;
    if (!atomic_load(&watching)) {
        if (pthread_atfork(NULL, NULL, after_fork_in_child) != 0) {
            return fail_heap("a runtime");
        }
        atomic_store(&watching, true);
    }
    return GPUBUF_OK;
}

static bool is_live(const gpubuf_runtime *runtime)
{
    return runtime && runtime->magic == RUNTIME_MAGIC;
}

gpubuf_status runtime_check(gpubuf_runtime *runtime, const char *call)
{
    if (!is_live(runtime)) {
        return fail(GPUBUF_ERROR_INVALID, "%s: the runtime is %s", call,
                    runtime ? "closed, or is not one" : "NULL");
    }
    if (LIKELY(__atomic_load_n(&runtime->fork_generation, __ATOMIC_RELAXED) == fork_generation)) {
        return GPUBUF_OK;
    }
    if (gpubuf_has_device(runtime) || atomic_load(&runtime->used)) {
        /* Another thread of this child may have adopted and used it since the load above. */
        return __atomic_load_n(&runtime->fork_generation, __ATOMIC_SEQ_CST) == fork_generation
                   ? GPUBUF_OK
                   : fail(GPUBUF_ERROR_FORKED,
                          "%s: this runtime belongs to the process that forked this one; fork "
                          "before gpubuf_open, or exec",
                          call);
    }
    __atomic_store_n(&runtime->fork_generation, fork_generation, __ATOMIC_SEQ_CST);
    return GPUBUF_OK;
}

static gpubuf_status read_local_rank(const gpubuf_runtime *runtime, uint64_t *out)
{
    /* A batch system's variable comes last: ranks that mpirun starts inside one of its tasks all
       inherit that task's value. */
    static const char *const variables[] = {
        "LOCAL_RANK",                 /* torchrun */
        "OMPI_COMM_WORLD_LOCAL_RANK", /* Open MPI */
        "MPI_LOCALRANKID",            /* MPICH and Intel MPI */
        "MV2_COMM_WORLD_LOCAL_RANK",  /* MVAPICH */
        "PALS_LOCAL_RANKID",          /* Cray PALS */
        "PMI_LOCAL_RANK",             /* Cray PMI */
        "FLUX_TASK_LOCAL_ID",         /* Flux */
        "SLURM_LOCALID",              /* Slurm */
    };
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *text = environment(variables[i]);
        if (text && text[strspn(text, "0123456789")]) {
            return fail(GPUBUF_ERROR_CONFIG, "device = local_rank, but $%s is '%s', not a rank",
                        variables[i], text);
        }
        if (text) {
            *out = strtoull(text, NULL, 10);
            return GPUBUF_OK;
        }
    }
    if (gpubuf_has_device(runtime)) {
        log_message(runtime, GPUBUF_LOG_WARNING,
                    "device = local_rank, but no launcher has set a local rank, so every process "
                    "uses device 0; set $LOCAL_RANK, or a number for `device`");
    }
    *out = 0;
    return GPUBUF_OK;
}

static gpubuf_status choose_device(gpubuf_runtime *runtime)
{
    const gpubuf_value *setting = section_value(&runtime->plan->core, "device");
    const uint64_t count = (uint64_t)runtime->info.device_count;
    uint64_t device = setting->number;
    if (setting->keyword >= 0) {
        const gpubuf_status status = read_local_rank(runtime, &device);
        if (status != GPUBUF_OK) {
            return fail(status, "%s: %s", setting->origin, gpubuf_last_error());
        }
    } else if (device >= count && gpubuf_has_device(runtime)) {
        return fail(GPUBUF_ERROR_CONFIG, "%s: device: there is no device %s; the last is %d",
                    setting->origin, setting->text, runtime->info.device_count - 1);
    }
    runtime->default_device = (int)(device % count);
    return GPUBUF_OK;
}

static void note_wait(void *runtime, const gpubuf_note *note)
{
    runtime_note(runtime, note);
}

static gpubuf_status start(gpubuf_runtime *runtime)
{
    order_init(&runtime->order, &runtime->strategy, note_wait, runtime);
    runtime->order.expects_collectives = runtime->records_every_action;
    TRY(handles_open(runtime));
    TRY(strategies_start(runtime));
    TRY(order_start(&runtime->order, runtime->info.device_count));
    TRY(choose_device(runtime));
    return flows_start(runtime);
}

static void destroy(gpubuf_runtime *runtime)
{
    handles_close(runtime);
    chain_stop(&runtime->plan->flows);
    const bool work_is_over = order_drain(&runtime->order);
    if (!work_is_over) {
        log_message(runtime, GPUBUF_LOG_ERROR,
                    "cannot wait for the queued work at close, so its memory is not freed: %s",
                    gpubuf_last_error());
    }
    meter_close(runtime->meter, work_is_over);
    chain_stop(&runtime->plan->strategies);
    order_destroy(&runtime->order);
    plan_free(runtime->plan);
    *(volatile uint32_t *)&runtime->magic = 0;
    free(runtime);
}

static void announce(const gpubuf_runtime *runtime)
{
    struct plan *plan = runtime->plan;
    plan->description = (gpubuf_runtime_info){.size = sizeof plan->description,
                                              .default_device = runtime->default_device,
                                              .file = plan->entries.file,
                                              .fallback_reason = plan->fallback_reason,
                                              .strategy = &runtime->info,
                                              .services = &plan->flows.layers[0]->services};
    plan_warn(plan, runtime);
    if (plan->fallback_reason) {
        log_message(runtime, GPUBUF_LOG_WARNING, "falling back to '%s': %s",
                    section_value(&plan->core, "fallback")->text, plan->fallback_reason);
    }
    log_message(runtime, GPUBUF_LOG_INFO, "opened with strategy '%s' and flow '%s', from %s",
                runtime->strategy.ops.plugin.name, runtime->flow.ops.plugin.name,
                plan->entries.file ? plan->entries.file : "no file");
}

gpubuf_status gpubuf_open(const char *path, const char *const *overrides, gpubuf_runtime **out)
{
    if (!out) {
        return fail(GPUBUF_ERROR_INVALID, "%s: `out` is NULL", __func__);
    }
    struct plan *plan = NULL;
    TRY(watch_for_forks());
    TRY(plan_make(path, overrides, &plan));
    gpubuf_runtime *runtime = aligned_alloc(_Alignof(gpubuf_runtime), sizeof *runtime);
    if (!runtime) {
        plan_free(plan);
        return fail_heap("a runtime");
    }
    *runtime = (gpubuf_runtime){.magic = RUNTIME_MAGIC, .events.runtime = runtime};
    runtime->fork_generation = fork_generation;
    runtime->plan = plan;
    runtime->log_level = (gpubuf_log_level)section_value(&plan->core, "log_level")->keyword;
    runtime->records_every_action = section_value(&plan->core, "record_events")->keyword == 1;
    atomic_init(&runtime->references, 1);
    const gpubuf_status status = start(runtime);
    if (status != GPUBUF_OK) {
        char cause[ERROR_BYTES];
        (void)snprintf(cause, sizeof cause, "%s", gpubuf_last_error());
        destroy(runtime);
        return fail(status, "%s", cause);
    }
    announce(runtime);
    *out = runtime;
    return GPUBUF_OK;
}

gpubuf_status gpubuf_close(gpubuf_runtime *runtime)
{
    if (!runtime) {
        return GPUBUF_OK;
    }
    TRY(runtime_check(runtime, __func__));
    if (atomic_exchange(&runtime->closed, true)) {
        return fail(GPUBUF_ERROR_INVALID, "%s: the runtime is already closed", __func__);
    }
    gpubuf_status verdict = GPUBUF_OK;
    if (runtime->flow.ops.closing) {
        const gpubuf_leftovers live = handles_leftovers(runtime);
        verdict = GPUBUF_FLOW_CALL(&runtime->flow, closing, &live);
    }
    runtime_release(runtime);
    return verdict;
}

void runtime_retain(gpubuf_runtime *runtime)
{
    atomic_fetch_add_explicit(&runtime->references, 1, memory_order_relaxed);
}

void runtime_release(gpubuf_runtime *runtime)
{
    if (atomic_fetch_sub_explicit(&runtime->references, 1, memory_order_acq_rel) == 1) {
        destroy(runtime);
    }
}

size_t runtime_limit(const gpubuf_runtime *runtime, int place)
{
    return runtime->meter ? meter_limit(runtime->meter, place) : SIZE_MAX;
}

gpubuf_status runtime_resolve_device(const gpubuf_runtime *runtime, int device, int *out)
{
    if (device == GPUBUF_DEFAULT_DEVICE) {
        device = runtime->default_device;
    }
    if (device < 0 || device >= runtime->info.device_count) {
        return fail(GPUBUF_ERROR_INVALID, "there is no device %d: this runtime has 0 to %d", device,
                    runtime->info.device_count - 1);
    }
    *out = device;
    return GPUBUF_OK;
}

bool gpubuf_has_device(const gpubuf_runtime *runtime)
{
    return is_live(runtime) && runtime->info.kind != GPUBUF_MEMORY_HOST;
}

int gpubuf_device_count(const gpubuf_runtime *runtime)
{
    return is_live(runtime) ? runtime->info.device_count : 0;
}

gpubuf_status gpubuf_trim(gpubuf_runtime *runtime)
{
    const gpubuf_status status = runtime_check(runtime, __func__);
    if (status == GPUBUF_OK && runtime->strategy.ops.trim) {
        for (int place = GPUBUF_HOST; place < runtime->info.device_count; place++) {
            GPUBUF_STRATEGY_CALL(&runtime->strategy, trim, place);
        }
    }
    return status;
}

#define TEXT_OF(number) #number
#define VERSION_TEXT(major, minor, patch) TEXT_OF(major) "." TEXT_OF(minor) "." TEXT_OF(patch)

const char *gpubuf_version(void)
{
    return VERSION_TEXT(GPUBUF_VERSION_MAJOR, GPUBUF_VERSION_MINOR, GPUBUF_VERSION_PATCH);
}
