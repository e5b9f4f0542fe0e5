/* Asks Linux whether the process's threads are asleep. It avoids opendir, which calls malloc. */
#include "tests/standin/src/timing.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A thread counts as running from the moment that another wakes it. One that has ended is asleep.
 */
static bool is_asleep(int tasks, pid_t thread)
{
    char text[128];
    (void)snprintf(text, sizeof text, "%d/stat", thread);
    const int file = openat(tasks, text, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return true;
    const ssize_t length = read(file, text, sizeof text - 1);
    close(file);
    text[length > 0 ? length : 0] = '\0';
    const char *name_end = strrchr(text, ')'); /* "id (name) state ..." */
    return !name_end || (name_end[2] != 'R' && name_end[2] != 'D');
}

/* False if one is running. Otherwise `*count` is how many were looked at. */
static bool look_at_each(bool (*excused)(pid_t thread), size_t *count)
{
    const int tasks = open("/proc/self/task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (tasks < 0)
        fatal("GPUBUF_STANDIN_CLOCK", "cannot open /proc/self/task");
    alignas(struct dirent64) char entries[4096];
    bool all = true;
    *count = 0;
    for (ssize_t length; all && (length = getdents64(tasks, entries, sizeof entries)) > 0;) {
        for (ssize_t at = 0; all && at < length;) {
            const struct dirent64 *entry = (const void *)(entries + at);
            const pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);
            if (thread && !excused(thread)) {
                all = is_asleep(tasks, thread);
                ++*count;
            }
            at += entry->d_reclen;
        }
    }
    close(tasks);
    return all;
}

bool other_threads_are_asleep(bool (*excused)(pid_t thread))
{
    /* One thread may wake another that has been looked at, and then go to sleep itself. */
    size_t count = 0;
    return look_at_each(excused, &count) && (count < 2 || look_at_each(excused, &count));
}
