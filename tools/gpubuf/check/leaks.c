/* The rule that a plugin gives back all that it takes. */
#include "common/compiler.h"
#include "tools/gpubuf/check/rules.h"

#include <dirent.h>
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

/* A sanitizer replaces the heap, and maps memory as it pleases. */
static size_t (*sanitizer_malloc_bytes(void))(void)
{
    const union {
        void *symbol;
        size_t (*function)(void);
    } found = {dlsym(RTLD_DEFAULT, "__sanitizer_get_current_allocated_bytes")};
    return found.function;
}

static size_t malloc_bytes(const struct subject *subject)
{
    (void)subject;
    size_t (*const sanitized)(void) = sanitizer_malloc_bytes();
    if (sanitized) {
        return sanitized();
    }
#if __GLIBC_PREREQ(2, 33)
    const struct mallinfo2 heap = mallinfo2();
#else
    const struct mallinfo heap = mallinfo();
#endif
    return (size_t)heap.uordblks + (size_t)heap.hblkhd;
}

static size_t mapped_bytes(const struct subject *subject)
{
    (void)subject;
    char pages[32] = "";
    FILE *file = sanitizer_malloc_bytes() ? NULL : fopen("/proc/self/statm", "re");
    if (file) {
        EXPECT(fgets(pages, sizeof pages, file), "/proc/self/statm cannot be read");
        (void)fclose(file);
    }
    return strtoull(pages, NULL, 10) * (size_t)sysconf(_SC_PAGESIZE);
}

static size_t open_files(const struct subject *subject)
{
    (void)subject;
    size_t count = 0;
    DIR *folder = opendir("/proc/self/fd");
    if (folder) {
        while (readdir(folder)) {
            count++;
        }
        closedir(folder);
    }
    return count;
}

static size_t device_bytes(const struct subject *subject)
{
    gpubuf_place_info info = {.size = sizeof info};
    if (subject->memory != GPUBUF_MEMORY_HOST) {
        MUST_DO(subject, describe_place, subject->device, &info);
    }
    return info.total_bytes - info.free_bytes;
}

static const struct {
    const char *what;
    size_t (*read)(const struct subject *subject);
    size_t noise; /* growth in one round that proves nothing */
} gauges[] = {{"bytes of the heap", malloc_bytes, 512},
              {"bytes of mappings", mapped_bytes, 0},
              {"open files", open_files, 0},
              {"bytes of device memory", device_bytes, 0}};

static void *use_and_close(void *unused)
{
    const struct subject subject = subject_open(NULL);
    for (size_t i = 0; i < 128; i++) {
        const gpubuf_block block =
            subject_alloc(&subject, i % 2 ? subject.device : GPUBUF_HOST, (size_t)64 << i / 2 % 17);
        subject_free(&subject, &block);
    }
    run_program(&subject, 100);
    MUST(gpubuf_close(subject.runtime));
    return unused;
}

/*
 * Libraries keep what they set up once, so only growth in every round is a leak. Other processes
 * take device memory too, so the rounds go on for as long as anything has grown in each.
 */
static void check_leaks(const struct subject *subject)
{
    enum {
        MOST_ROUNDS = 24
    };
    size_t last[COUNT_OF(gauges)] = {0};
    size_t least_growth[COUNT_OF(gauges)] = {0};
    bool keeps_growing = true;
    for (int round = 0; keeps_growing && round < MOST_ROUNDS; round++) {
        /* What a thread frees counts as in use while it sits in that thread's cache. */
        pthread_t thread;
        EXPECT(pthread_create(&thread, NULL, use_and_close, NULL) == 0,
               "a thread could not be started");
        pthread_join(thread, NULL);
        keeps_growing = false;
        for (size_t i = 0; i < COUNT_OF(gauges); i++) {
            const size_t now = gauges[i].read(subject);
            const size_t growth = now > last[i] ? now - last[i] : 0;
            least_growth[i] = round ? min_size(least_growth[i], growth) : SIZE_MAX;
            last[i] = now;
            keeps_growing |= least_growth[i] > gauges[i].noise;
        }
    }
    for (size_t i = 0; i < COUNT_OF(gauges); i++) {
        EXPECT(least_growth[i] <= gauges[i].noise,
               "each runtime that was opened, used and closed left at least %zu %s",
               least_growth[i], gauges[i].what);
    }
}

const struct rule leak_rules[] = {
    {"leaks", "closing gives back all memory and files", check_leaks, NULL},
    {0},
};
