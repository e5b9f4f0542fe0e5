/* A runtime as a handle: checking it, counting its references, and what it can be asked. */
#include "core/src/api/api.h"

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
    if (LIKELY(runtime->fork_generation == fork_generation)) {
        return GPUBUF_OK;
    }
    /* A child may adopt a runtime that has no GPU and has never been used. */
    if (!gpubuf_has_device(runtime) && !runtime->used) {
        runtime->fork_generation = fork_generation;
    }
    /* Read again, since it may be another thread of this child that adopted and used it. */
    if (runtime->fork_generation != fork_generation) {
        return fail(GPUBUF_ERROR_FORKED,
                    "%s: this runtime belongs to the process that forked this one; fork before "
                    "gpubuf_open, or exec",
                    call);
    }
    return GPUBUF_OK;
}

void runtime_retain(gpubuf_runtime *runtime)
{
    atomic_fetch_add_explicit(&runtime->references, 1, memory_order_relaxed);
}

bool runtime_retain_if_in_use(gpubuf_runtime *runtime)
{
    size_t references = runtime->references;
    while (references &&
           !atomic_compare_exchange_weak(&runtime->references, &references, references + 1)) {
    }
    return references != 0;
}

void runtime_release(gpubuf_runtime *runtime)
{
    if (atomic_fetch_sub_explicit(&runtime->references, 1, memory_order_acq_rel) == 1) {
        assert_no_locks_held();
        runtime->destroy(runtime);
    }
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
