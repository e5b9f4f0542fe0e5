/* One way to arm both kinds of fault. */
#include "tests/support/faults.h"

#include "tests/support/driver.h"
#include "tests/support/failing_malloc.h"

#include <string.h>

void fault_arm(fault planted)
{
    if (planted.kind == FAULT_MALLOC) {
        (planted.extent == FAULT_ONCE ? malloc_fail_nth : malloc_fail_from)(planted.nth);
    } else if (planted.kind == FAULT_DRIVER && planted.extent == FAULT_ONCE) {
        standin()->fail_call(planted.nth);
    } else if (planted.kind == FAULT_DRIVER) {
        standin()->keep_failing(planted.extent == FAULT_ONE_FUNCTION ? planted.function : NULL,
                                planted.nth, 0);
    }
}

void fault_stop(fault_kind kind)
{
    if (kind == FAULT_MALLOC) {
        malloc_fail_all(false);
    } else if (kind == FAULT_DRIVER) {
        standin()->stop_failing();
    }
}

const char *fault_fired(fault_kind kind)
{
    if (kind == FAULT_DRIVER) {
        return standin()->failed_call();
    }
    return kind == FAULT_MALLOC ? malloc_failed_call() : NULL;
}

bool fault_explains(fault_kind kind, gpubuf_status status)
{
    return status == GPUBUF_ERROR_OUT_OF_MEMORY ||
           status == (kind == FAULT_MALLOC ? GPUBUF_ERROR_SYSTEM : GPUBUF_ERROR_DRIVER);
}

bool fault_stopped_write_back(void)
{
    return strstr(gpubuf_last_error(), "cannot write back") != NULL;
}

bool fault_forces_leak(const char *call)
{
    return strstr(call, "Free") || strstr(call, "Destroy") || strstr(call, "Release") ||
           strstr(call, "Unmap") || strstr(call, "Unregister");
}
