/* A logger that appends to one text. */
#include "tests/support/log.h"

#include <gpubuf/gpubuf.h>

#include <pthread.h>
#include <stdio.h>
#include <string.h>

static char log_text[32768];

static void keep_line(void *lock, gpubuf_log_level level, const char *message)
{
    pthread_mutex_lock(lock);
    const size_t used = strlen(log_text);
    (void)snprintf(log_text + used, sizeof log_text - used, "%d %s\n", level, message);
    pthread_mutex_unlock(lock);
}

void capture_log(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    log_text[0] = '\0';
    gpubuf_set_logger(keep_line, &lock);
}

const char *captured_log(void)
{
    return log_text;
}
