/* One line of progress on standard error. */
#include "tools/gpubuf/progress.h"

#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

#define WIPE_LINE "\r\033[K"

static bool bar_is_showing;

void progress_show(size_t done, size_t total, const char *label)
{
    static const char bar[] = "####################";
    const int width = sizeof bar - 1;
    if (!isatty(STDERR_FILENO)) {
        fprintf(stderr, "[%zu/%zu] %s\n", done + 1, total, label);
        return;
    }
    const int filled = done < total ? (int)(done * (size_t)width / total) : width;
    fprintf(stderr, WIPE_LINE "[%-*.*s] %zu/%zu %.48s", width, filled, bar, done + 1, total, label);
    bar_is_showing = true;
}

void progress_clear(void)
{
    if (bar_is_showing) {
        fputs(WIPE_LINE, stderr);
        bar_is_showing = false;
    }
}
