/* Makes the names of recordings from the setting, the launcher's rank and the process id. */
#include "plugins/support/recording/names.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* This process's rank among all that a launcher started, or -1. */
static long launcher_rank(void)
{
    static const char *const names[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK",
                                        "SLURM_PROCID"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const char *text = secure_getenv(names[i]);
        if (text && *text && !text[strspn(text, "0123456789")]) {
            return strtol(text, NULL, 10);
        }
    }
    return -1;
}

bool is_forked_child(void)
{
    enum {
        FLAGS_FIELD = 9,    /* of /proc/self/stat; the second ends with a parenthesis */
        FORKED_NO_EXEC = 64 /* the kernel's PF_FORKNOEXEC */
    };
    char text[256] = "";
    const int status = open("/proc/self/stat", O_RDONLY | O_CLOEXEC);
    if (status < 0) {
        return false;
    }
    const char *field = read(status, text, sizeof text - 1) > 0 ? strrchr(text, ')') : NULL;
    close(status);
    for (int number = 2; field && number < FLAGS_FIELD; number++) {
        field = strchr(field + 1, ' ');
    }
    return field && (strtoul(field, NULL, 10) & FORKED_NO_EXEC);
}

__attribute__((format(printf, 2, 3))) static void append(record_name *name, const char *format, ...)
{
    const size_t used = strlen(name->text);
    va_list values;
    va_start(values, format);
    (void)vsnprintf(name->text + used, sizeof name->text - used, format, values);
    va_end(values);
}

bool name_has_pid(record_naming naming, const char *path)
{
    return naming == NAMING_EXPANDS_PID && strstr(path, "%p");
}

static record_name expand_pid(const char *path, unsigned attempt)
{
    record_name name = {""};
    for (const char *mark = strstr(path, "%p"); mark; mark = strstr(path, "%p")) {
        append(&name, "%.*s%d", (int)(mark - path), path, (int)getpid());
        if (attempt) {
            append(&name, "-%u", attempt + 1);
        }
        path = mark + strlen("%p");
    }
    append(&name, "%s", path);
    return name;
}

record_name name_for_attempt(record_naming naming, const char *path, unsigned attempt)
{
    if (name_has_pid(naming, path)) {
        return expand_pid(path, attempt);
    }
    const char *dot = strrchr(basename(path), '.');
    const char *extension = dot ? dot : path + strlen(path);
    const long rank = naming == NAMING_ADDS_RANK ? launcher_rank() : -1;
    record_name name = {""};
    append(&name, "%.*s", (int)(extension - path), path);
    if (rank >= 0) {
        append(&name, ".rank%ld", rank);
    }
    if (attempt) {
        append(&name, ".%d-%u", (int)getpid(), attempt);
    }
    append(&name, "%s", extension);
    return name;
}
