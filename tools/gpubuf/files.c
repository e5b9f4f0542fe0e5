/* Compares files, and replaces one by renaming a finished copy over it. */
#include "tools/gpubuf/files.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

bool is_same_file(const char *one, const char *other)
{
    struct stat a;
    struct stat b;
    return stat(one, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

static mode_t mode_of_new_file(void)
{
    const mode_t mask = umask(0);
    umask(mask);
    return DEFFILEMODE & ~mask;
}

static bool write_in_place(const char *path, const char *text)
{
    FILE *const file = fopen(path, "we");
    const bool was_written = file && fputs(text, file) != EOF;
    return file && fclose(file) == 0 && was_written;
}

static bool write_and_rename(const char *path, mode_t mode, const char *text)
{
    char draft[PATH_MAX + sizeof ".XXXXXX"];
    (void)snprintf(draft, sizeof draft, "%s.XXXXXX", path);
    const int descriptor = mkstemp(draft);
    if (descriptor < 0) {
        return false;
    }
    const bool was_replaced = fchmod(descriptor, mode) == 0 &&
                              dprintf(descriptor, "%s", text) >= 0 && fsync(descriptor) == 0 &&
                              rename(draft, path) == 0;
    const int cause = errno;
    close(descriptor);
    if (!was_replaced) {
        (void)unlink(draft);
    }
    errno = cause;
    return was_replaced;
}

bool replace_file(const char *path, const char *text)
{
    (void)signal(SIGXFSZ, SIG_IGN); /* a limit on the size of files is an error like any other */
    struct stat old;
    if (stat(path, &old) != 0) {
        return errno == ENOENT && write_and_rename(path, mode_of_new_file(), text);
    }
    if (!S_ISREG(old.st_mode)) {
        return write_in_place(path, text);
    }
    char target[PATH_MAX];
    return access(path, W_OK) == 0 && realpath(path, target) &&
           write_and_rename(target, old.st_mode & ACCESSPERMS, text);
}
