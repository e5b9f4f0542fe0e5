/* Reports a failed check and aborts. */
#include "tests/support/require.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char last_words[512];
static struct sigaction earlier_actions[NSIG];

void fail_at(const char *file, int line, const char *format, ...)
{
    char cause[2048];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    (void)fprintf(stderr, "%s:%d: FAILED: %s\n", file, line, cause);
    abort();
}

void require_status_at(const char *file, int line, const char *call, gpubuf_status status,
                       gpubuf_status expected)
{
    if (status != expected) {
        fail_at(file, line, "%s gave %s, not %s: %s", call, gpubuf_status_name(status),
                gpubuf_status_name(expected), status == GPUBUF_OK ? "" : gpubuf_last_error());
    }
}

static void say_last_words(int signal_number)
{
    const bool said = write(STDERR_FILENO, last_words, strlen(last_words)) >= 0 &&
                      write(STDERR_FILENO, "\n", 1) >= 0;
    sigaction(signal_number, &earlier_actions[signal_number], NULL);
    /* A bad access happens again on return, where a sanitizer can describe it. */
    if (signal_number != SIGSEGV || !said) {
        (void)raise(signal_number);
    }
}

void tell_on_failure(const char *format, ...)
{
    static const int signals[] = {SIGABRT, SIGSEGV, SIGALRM};
    const struct sigaction action = {.sa_handler = say_last_words};
    for (size_t i = 0; !last_words[0] && i < sizeof signals / sizeof signals[0]; i++) {
        sigaction(signals[i], &action, &earlier_actions[signals[i]]);
    }
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(last_words, sizeof last_words, format, arguments);
    va_end(arguments);
}
