/* The replaceable logger: the only way that the library prints. */
#ifndef CORE_SRC_BASE_LOG_H
#define CORE_SRC_BASE_LOG_H

#include <gpubuf/types.h>
#include <stdarg.h>

/* Sends one line, if `level` is as important as `threshold`, a runtime's log_level. */
__attribute__((format(printf, 3, 4))) void
log_message(gpubuf_log_level threshold, gpubuf_log_level level, const char *format, ...);

__attribute__((format(printf, 3, 0))) void log_message_list(gpubuf_log_level threshold,
                                                            gpubuf_log_level level,
                                                            const char *format, va_list arguments);

/* Frees the logger's lock in a new child, where its holder may no longer exist. */
void log_after_fork(void);

#endif
