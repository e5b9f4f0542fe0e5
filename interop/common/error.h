/* Wording a failure as this thread's last error. */
#ifndef INTEROP_COMMON_ERROR_H
#define INTEROP_COMMON_ERROR_H

#include <gpubuf/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Sets this thread's last error, and returns `status`. */
__attribute__((format(printf, 2, 3))) gpubuf_status fail(gpubuf_status status, const char *format,
                                                         ...);

#ifdef __cplusplus
}
#endif

#endif
