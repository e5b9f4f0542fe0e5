/* Power-of-two free lists over tracked mappings. */
#include "tests/standin/src/driver.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(block, bytes) ((void)(block), (void)(bytes))
#define ASAN_UNPOISON_MEMORY_REGION(block, bytes) ((void)(block), (void)(bytes))
#endif

enum {
    MIN_SHIFT = 4,
    MAX_SHIFT = 21,
    MAX_BLOCK = 1 << MAX_SHIFT
};

/* Lies in the page before the pages that it describes. */
struct mapping {
    LIST_ENTRY(mapping) link;
    size_t bytes;
};

static struct {
    LIST_HEAD(, mapping) mappings;
    struct size_class {
        void *free;
        char *fresh;
        size_t fresh_bytes;
    } classes[MAX_SHIFT + 1];
} store;

void fatal(const char *what, const char *detail)
{
    (void)fprintf(stderr, "stand-in driver: %s: %s\n", what, detail);
    abort();
}

void *private_map(size_t bytes, int protection)
{
    assert_driver_locked();
    const size_t page = (size_t)getpagesize();
    struct mapping *mapping =
        mmap(NULL, bytes + page, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED)
        return NULL;
    if (!(protection & PROT_WRITE) && mprotect(mapping, page, PROT_READ | PROT_WRITE) != 0) {
        munmap(mapping, bytes + page);
        return NULL;
    }
    mapping->bytes = bytes + page;
    LIST_INSERT_HEAD(&store.mappings, mapping, link);
    return (char *)mapping + page;
}

static void unmap(struct mapping *mapping)
{
    LIST_REMOVE(mapping, link);
    if (mapping->bytes == MAX_BLOCK + (size_t)getpagesize())
        ASAN_UNPOISON_MEMORY_REGION(mapping, mapping->bytes);
    munmap(mapping, mapping->bytes);
}

void private_unmap(void *pages)
{
    if (pages)
        unmap((void *)((char *)pages - getpagesize()));
}

static void *map_or_abort(size_t bytes)
{
    void *pages = private_map(bytes, PROT_READ | PROT_WRITE);
    if (!pages)
        fatal("mmap", "out of memory");
    return pages;
}

static unsigned shift_of(size_t bytes)
{
    return bytes <= 1U << MIN_SHIFT ? MIN_SHIFT : 64U - (unsigned)__builtin_clzll(bytes - 1);
}

void *private_alloc(size_t bytes)
{
    assert_driver_locked();
    if (bytes > MAX_BLOCK)
        return map_or_abort(bytes);
    const unsigned shift = shift_of(bytes);
    const size_t size = (size_t)1 << shift;
    struct size_class *sized = &store.classes[shift];
    void *block = sized->free;
    if (block) {
        ASAN_UNPOISON_MEMORY_REGION(block, sizeof(void *));
        sized->free = *(void **)block;
    } else {
        if (!sized->fresh_bytes) {
            sized->fresh = map_or_abort(MAX_BLOCK);
            sized->fresh_bytes = MAX_BLOCK;
        }
        block = sized->fresh;
        sized->fresh += size;
        sized->fresh_bytes -= size;
    }
    ASAN_POISON_MEMORY_REGION(block, size);
    ASAN_UNPOISON_MEMORY_REGION(block, bytes);
    return block;
}

void *private_alloc_zeroed(size_t bytes)
{
    void *block = private_alloc(bytes);
    return bytes > MAX_BLOCK ? block : memset(block, 0, bytes);
}

void private_free(void *block, size_t bytes)
{
    assert_driver_locked();
    if (!block)
        return;
    if (bytes > MAX_BLOCK) {
        private_unmap(block);
        return;
    }
    const unsigned shift = shift_of(bytes);
    ASAN_UNPOISON_MEMORY_REGION(block, sizeof(void *));
    *(void **)block = store.classes[shift].free;
    store.classes[shift].free = block;
    ASAN_POISON_MEMORY_REGION(block, (size_t)1 << shift);
}

void *private_grow(void *block, size_t old_bytes, size_t new_bytes)
{
    void *grown = private_alloc_zeroed(new_bytes);
    if (block)
        memcpy(grown, block, old_bytes);
    private_free(block, old_bytes);
    return grown;
}

void private_reset(void)
{
    while (!LIST_EMPTY(&store.mappings))
        unmap(LIST_FIRST(&store.mappings));
    memset(&store, 0, sizeof store);
}
