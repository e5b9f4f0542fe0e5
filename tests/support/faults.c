/* One way to arm both kinds of fault. */
#include "tests/support/faults.h"

#include "tests/support/driver.h"
#include "tests/support/failing_malloc.h"

#include <string.h>

void fault_arm(fault_kind kind, uint64_t nth)
{
    if (kind == FAULT_MALLOC) {
        malloc_fail_nth(nth);
    } else if (kind == FAULT_DRIVER) {
        standin()->fail_call(nth);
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

bool fault_forces_leak(const char *call)
{
    return strstr(call, "Free") || strstr(call, "Destroy") || strstr(call, "Release") ||
           strstr(call, "Unmap") || strstr(call, "Unregister");
}
