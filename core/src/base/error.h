/* This thread's last error. */
#ifndef CORE_BASE_ERROR_H
#define CORE_BASE_ERROR_H

#include <gpubuf/types.h>

enum {
    ERROR_BYTES = 1024
};

/* Sets the text and returns `status`. The arguments may point into the text that it replaces. */
__attribute__((cold, format(printf, 2, 3))) gpubuf_status fail(gpubuf_status status,
                                                               const char *format, ...);

#endif
