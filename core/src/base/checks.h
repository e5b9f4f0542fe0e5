/* The failures that most calls share. */
#ifndef CORE_SRC_BASE_CHECKS_H
#define CORE_SRC_BASE_CHECKS_H

#include "common/try.h"
#include "core/src/base/error.h"

static inline gpubuf_status fail_malloc(const char *purpose)
{
    (void)fail(GPUBUF_ERROR_SYSTEM, "out of host memory for %s", purpose);
    return GPUBUF_ERROR_SYSTEM;
}

static inline gpubuf_status check_given(const void *pointer, const char *name, const char *call)
{
    if (UNLIKELY(!pointer)) {
        (void)fail(GPUBUF_ERROR_INVALID, "%s: `%s` is NULL", call, name);
        return GPUBUF_ERROR_INVALID;
    }
    return GPUBUF_OK;
}

#endif
