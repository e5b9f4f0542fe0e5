/* The replaceable logger: the only way that the library prints. */
#ifndef CORE_BASE_LOG_H
#define CORE_BASE_LOG_H

#include <gpubuf/types.h>

/* Sends one line, if the runtime's log_level lets it through. */
__attribute__((format(printf, 3, 4))) void
log_message(const gpubuf_runtime *runtime, gpubuf_log_level level, const char *format, ...);

#endif
