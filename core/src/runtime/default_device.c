/* Choosing the device that GPUBUF_DEFAULT_DEVICE stands for. */
#include "core/src/base/log.h"
#include "core/src/config/sources.h"
#include "core/src/runtime/runtime.h"

#include <stdlib.h>
#include <string.h>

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
        log_message(runtime->log_level, GPUBUF_LOG_WARNING,
                    "device = local_rank, but no launcher has set a local rank, so every process "
                    "uses device 0; set $LOCAL_RANK, or a number for `device`");
    }
    *out = 0;
    return GPUBUF_OK;
}

gpubuf_status choose_default_device(gpubuf_runtime *runtime)
{
    const gpubuf_value *setting = section_value(&runtime->setup->core, "device");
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
