/* The replaceable logger. */
#include "core/src/base/log.h"

#include "common/lock.h"
#include "core/src/base/error.h"
#include "core/src/base/text.h"

#include <gpubuf/runtime.h>
#include <stdio.h>

struct sink {
    gpubuf_logger *logger; /* NULL: standard error */
    void *user;
};

static word_lock sink_lock; /* protects `sink` */
static struct sink sink;

void gpubuf_set_logger(gpubuf_logger *logger, void *user)
{
    word_lock_take(&sink_lock);
    sink = (struct sink){logger, user};
    word_lock_drop(&sink_lock);
}

void log_after_fork(void)
{
    sink_lock = (word_lock)WORD_LOCK_INITIALIZER(0); /* its holder did not survive the fork */
}

static const char *level_name(gpubuf_log_level level)
{
    switch (level) {
    case GPUBUF_LOG_WARNING:
        return "warning";
    case GPUBUF_LOG_INFO:
        return "info";
    case GPUBUF_LOG_DEBUG:
        return "debug";
    default:
        return "error";
    }
}

/* Labels and paths are users' text: they must not forge a line or steer a terminal. */
static void escape_controls(const char *text, char *out)
{
    for (; *text; text++) {
        if (is_control(*text)) {
            out += snprintf(out, sizeof "\\x00", "\\x%02x", (unsigned char)*text);
        } else {
            *out++ = *text;
        }
    }
    *out = '\0';
}

void log_message_list(gpubuf_log_level threshold, gpubuf_log_level level, const char *format,
                      va_list arguments)
{
    if (level > threshold) {
        return;
    }
    char text[ERROR_BYTES];
    char line[sizeof text * (sizeof "\\x00" - 1)];
    format_to_fit(text, sizeof text, format, arguments);
    escape_controls(text, line);

    word_lock_take(&sink_lock);
    const struct sink current = sink;
    word_lock_drop(&sink_lock);
    if (current.logger) {
        current.logger(current.user, level, line);
    } else {
        (void)fprintf(stderr, "gpubuf: %s: %s\n", level_name(level), line);
    }
}

void log_message(gpubuf_log_level threshold, gpubuf_log_level level, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    log_message_list(threshold, level, format, arguments);
    va_end(arguments);
}
