/*
 * This thread's last error. A call that fails returns a gpubuf_status. Whoever first knows the
 * cause words it with fail(), and callers pass the status on, adding to the text only what it
 * lacks.
 */
#ifndef CORE_SRC_BASE_ERROR_H
#define CORE_SRC_BASE_ERROR_H

#include <gpubuf/types.h>

enum {
    /* Room for two paths and a cause; a longer text loses its middle. */
    ERROR_BYTES = 1024
};

/* Sets the text and returns `status`. The arguments may point into the text that it replaces. */
__attribute__((cold, format(printf, 2, 3))) gpubuf_status fail(gpubuf_status status,
                                                               const char *format, ...);

/* Keeps the cause of a failure across cleanup that may word failures of its own. */
struct saved_error {
    char text[ERROR_BYTES];
};

void error_save(struct saved_error *out);

/* Makes it the last error again, and returns `status`. */
gpubuf_status error_restore(gpubuf_status status, const struct saved_error *saved);

#endif
