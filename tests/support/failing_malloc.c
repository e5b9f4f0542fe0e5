/* Replaces the allocation functions for the whole process, and tells callers apart by address. */
#include "tests/support/failing_malloc.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

/* The loader allocates before a sanitizer has started, so nothing here may be instrumented, and
   the real functions are reached by their second names rather than looked up. */
#define EARLY __attribute__((no_sanitize("address", "thread", "undefined")))
#define REPLACES EARLY __attribute__((visibility("default"), noinline))
#define CALLER __builtin_return_address(0)
#define REAL(name) (sanitizer_##name ? sanitizer_##name : libc_##name)
#define DECLARE_REAL(name, libc_symbol)                                                            \
    extern __typeof__(name) libc_##name __asm__(libc_symbol);                                      \
    extern __typeof__(name) sanitizer_##name __asm__("__interceptor_" #name) __attribute__((weak))

DECLARE_REAL(malloc, "__libc_malloc");
DECLARE_REAL(calloc, "__libc_calloc");
DECLARE_REAL(realloc, "__libc_realloc");
DECLARE_REAL(free, "__libc_free");
DECLARE_REAL(aligned_alloc, "__libc_memalign");
DECLARE_REAL(mmap, "__mmap");
DECLARE_REAL(munmap, "__munmap");
extern void sanitizer_ignore(const void *block) __asm__("__lsan_ignore_object")
    __attribute__((weak));

enum {
    MAX_BLOCKS = 8192,
    CALL_SITES = 1021,
};

static atomic_bool watching; /* from the first arming on */
static atomic_bool exhausted;
static atomic_bool persistent; /* the countdown ends in exhaustion */
static atomic_uint_fast64_t countdown;
static _Atomic pthread_t starved_thread; /* zero: none */
static const char *_Atomic failed;
static atomic_size_t mapped_bytes;

/* The lock guards the list of blocks. */
static atomic_flag lock = ATOMIC_FLAG_INIT;
static struct {
    const void *address;
    size_t bytes;
} blocks[MAX_BLOCKS];
static size_t block_count;
static atomic_size_t blocks_held, bytes_held; /* a block that the list cannot hold stays counted */

void malloc_fail_nth(uint64_t nth)
{
    watching = true;
    failed = NULL;
    persistent = false;
    countdown = nth;
}

void malloc_fail_from(uint64_t nth)
{
    malloc_fail_nth(nth);
    persistent = true;
}

void malloc_fail_all(bool on)
{
    watching = true;
    countdown = 0;
    exhausted = on;
    starved_thread = 0;
}

void malloc_fail_thread(pthread_t thread)
{
    malloc_fail_nth(0);
    starved_thread = thread;
}

const char *malloc_failed_call(void)
{
    return failed;
}

malloc_holdings malloc_held(void)
{
    return (malloc_holdings){blocks_held, bytes_held, mapped_bytes};
}

EARLY static bool lies_in_gpubuf(const void *caller)
{
    Dl_info object;
    if (!dladdr(caller, &object)) {
        return false;
    }
    const char *slash = strrchr(object.dli_fname, '/');
    const char *name = slash ? slash + 1 : object.dli_fname;
    return strstr(name, "libgpubuf") == name || strstr(name, "strategy-") == name ||
           strstr(name, "flow-") == name;
}

/* Looking an address up is slow, so the answers are kept: the address doubled, plus one if yes. */
EARLY static bool is_gpubuf(const void *caller)
{
    static atomic_uintptr_t answers[CALL_SITES];
    if (!watching) {
        return false;
    }
    atomic_uintptr_t *slot = &answers[(uintptr_t)caller % CALL_SITES];
    uintptr_t answer = *slot;
    if (answer / 2 != (uintptr_t)caller) {
        *slot = answer = 2 * (uintptr_t)caller + lies_in_gpubuf(caller);
    }
    return answer % 2;
}

EARLY static bool must_fail(bool ours, const char *function)
{
    if (!ours) {
        return false;
    }
    const bool is_starved = exhausted || starved_thread == pthread_self();
    if (!is_starved && (countdown == 0 || --countdown > 0)) {
        return false;
    }
    exhausted = exhausted || persistent;
    failed = function;
    errno = ENOMEM;
    return true;
}

/* Takes `gone` off the list and puts `made` on it; either may be NULL. */
EARLY static void swap_block(const void *gone, const void *made, size_t bytes)
{
    if (!watching) {
        return;
    }
    while (atomic_flag_test_and_set(&lock)) {
    }
    for (size_t i = block_count; gone && i-- > 0;) {
        if (blocks[i].address == gone) {
            blocks_held--;
            bytes_held -= blocks[i].bytes;
            blocks[i] = blocks[--block_count];
            break;
        }
    }
    if (made) {
        blocks_held++;
        bytes_held += bytes;
    }
    if (made && block_count < MAX_BLOCKS) {
        blocks[block_count].address = made;
        blocks[block_count++].bytes = bytes;
    }
    atomic_flag_clear(&lock);
}

EARLY static bool lies_in_loader(const void *caller)
{
    const char *const base = (const char *)getauxval(AT_BASE);
    const ElfW(Ehdr) *const file = (const void *)base;
    const ElfW(Phdr) *const segments = (const void *)(base + file->e_phoff);
    for (size_t i = 0; i < file->e_phnum; i++) {
        if ((uintptr_t)caller - (uintptr_t)base - segments[i].p_vaddr < segments[i].p_memsz) {
            return true;
        }
    }
    return false;
}

/* LeakSanitizer excuses the loader's blocks by their caller, which these functions hide from it. */
EARLY static void *excused_if_loaders(const void *caller, void *block)
{
    if (sanitizer_ignore && block && lies_in_loader(caller)) {
        sanitizer_ignore(block);
    }
    return block;
}

EARLY static void *counted(const void *caller, size_t bytes, void *block)
{
    if (is_gpubuf(caller)) {
        swap_block(NULL, block, bytes);
    }
    return excused_if_loaders(caller, block);
}

EARLY static void *allocate(const void *caller, const char *function, size_t bytes)
{
    const bool ours = is_gpubuf(caller);
    return must_fail(ours, function) ? NULL : counted(caller, bytes, REAL(malloc)(bytes));
}

EARLY static void *allocate_aligned(const void *caller, size_t alignment, size_t bytes)
{
    const bool ours = is_gpubuf(caller);
    const size_t rounded = (bytes + alignment - 1) / alignment * alignment;
    return must_fail(ours, "aligned_alloc")
               ? NULL
               : counted(caller, bytes, REAL(aligned_alloc)(alignment, rounded));
}

EARLY static void *reallocate(const void *caller, void *block, size_t bytes)
{
    const bool ours = is_gpubuf(caller);
    void *moved = must_fail(ours, "realloc") ? NULL : REAL(realloc)(block, bytes);
    if (moved) {
        swap_block(block, ours ? moved : NULL, bytes);
    }
    return excused_if_loaders(caller, moved);
}

EARLY static char *duplicate(const void *caller, const char *text, size_t most)
{
    size_t length = 0;
    while (length < most && text[length]) {
        length++;
    }
    char *copy = allocate(caller, "strdup", length + 1);
    if (copy) {
        memcpy(copy, text, length);
        copy[length] = '\0';
    }
    return copy;
}

EARLY static size_t whole_pages(size_t bytes)
{
    const size_t page = (size_t)getpagesize();
    return (bytes + page - 1) / page * page;
}

/* The C library's own declarations use reserved names for these parameters. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

REPLACES void *malloc(size_t bytes)
{
    return allocate(CALLER, "malloc", bytes);
}

REPLACES void *calloc(size_t count, size_t size)
{
    const bool ours = is_gpubuf(CALLER);
    return must_fail(ours, "calloc") ? NULL
                                     : counted(CALLER, count * size, REAL(calloc)(count, size));
}

REPLACES void *realloc(void *block, size_t bytes)
{
    return reallocate(CALLER, block, bytes);
}

REPLACES void *reallocarray(void *block, size_t count, size_t size)
{
    size_t bytes = 0;
    return __builtin_mul_overflow(count, size, &bytes) ? NULL : reallocate(CALLER, block, bytes);
}

REPLACES void *aligned_alloc(size_t alignment, size_t bytes)
{
    return allocate_aligned(CALLER, alignment, bytes);
}

REPLACES int posix_memalign(void **out, size_t alignment, size_t bytes)
{
    void *block = allocate_aligned(CALLER, alignment, bytes);
    if (!block) {
        return ENOMEM;
    }
    *out = block;
    return 0;
}

REPLACES char *strdup(const char *text)
{
    return duplicate(CALLER, text, SIZE_MAX);
}

REPLACES char *strndup(const char *text, size_t most)
{
    return duplicate(CALLER, text, most);
}

REPLACES void free(void *block)
{
    swap_block(block, NULL, 0);
    REAL(free)(block);
}

/* A fixed mapping replaces addresses that are counted already. */
REPLACES void *mmap(void *address, size_t bytes, int protection, int flags, int file, off_t offset)
{
    const bool ours = is_gpubuf(CALLER);
    void *mapping = must_fail(ours, "mmap")
                        ? MAP_FAILED
                        : REAL(mmap)(address, bytes, protection, flags, file, offset);
    if (ours && mapping != MAP_FAILED && !(flags & MAP_FIXED)) {
        mapped_bytes += whole_pages(bytes);
    }
    return mapping;
}

REPLACES int munmap(void *address, size_t bytes)
{
    if (is_gpubuf(CALLER)) {
        mapped_bytes -= whole_pages(bytes);
    }
    return REAL(munmap)(address, bytes);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
