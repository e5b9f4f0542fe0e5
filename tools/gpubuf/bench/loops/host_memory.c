/* Maps pageable memory, and brings its pages in. */
#include "tools/gpubuf/bench/loops/host_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static int make_file(size_t bytes)
{
    const char *folder = getenv("TMPDIR");
    folder = folder && *folder ? folder : "/tmp";
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/gpubuf-XXXXXX", folder);
    const int file = mkostemp(path, O_CLOEXEC);
    if (file >= 0) {
        unlink(path);
        errno = posix_fallocate(file, 0, (off_t)bytes); /* or a full disk would be a SIGBUS */
    }
    if (errno) {
        bench_abandon("cannot make a file of %zu bytes in %s: %s", bytes, folder, strerror(errno));
    }
    return file;
}

char *host_memory_map(loop_memory kind, size_t bytes)
{
    const int file = kind == LOOP_MAPPED_FILE ? make_file(bytes) : -1;
    const int sharing = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    char *const memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, sharing | MAP_POPULATE, file, 0);
    if (memory == MAP_FAILED) {
        bench_abandon("cannot map %zu bytes: %s; try --quick", bytes, strerror(errno));
    }
    if (file >= 0) {
        close(file);
    }
    return memory;
}
