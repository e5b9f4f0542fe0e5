/*
 * Notices reads and writes of retired pages without a signal handler: the pages stay mapped but
 * are given back to the kernel, so any that is present again has been touched. The program cannot
 * crash on them, its own handlers are left alone, and system calls on them are noticed too.
 */
#include "plugins/flow/check/quarantine.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    SLOTS = 1024,     /* each is a mapping, of which a process may have about 65,000 */
    RECENT_SLOTS = 8, /* a stale pointer is usually used soon, so every prepare looks at these */
    /* So often all of a shadow is looked at. Later looks take one query each, in turn, or one large
       action would slow every small one after it. */
    FULL_LOOKS = 8,
    PAGES_PER_QUERY = 4096, /* a byte of stack for each */
};

typedef struct retired_pages {
    unsigned char *start; /* NULL in an empty slot */
    size_t bytes;
    size_t looks;
    pointer_owner owner; /* the last one */
} retired_pages;

struct quarantine {
    mutex lock;      /* protects all the rest */
    size_t admitted; /* ever; the latest are in `slots`, by that count */
    size_t oldest;   /* the count of the first that may still be there */
    size_t bytes;    /* in all the slots */
    size_t cursor;   /* goes round the older slots, one for each look */
    bool has_finding;
    pointer_owner finding;
    retired_pages slots[SLOTS];
};

/* Address space only: empty pages take no memory. */
static const size_t MAX_BYTES = (size_t)1 << 40U;

static bool any_page_is_present(unsigned char *start, size_t bytes)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    unsigned char present[PAGES_PER_QUERY];
    for (size_t done = 0; done < bytes; done += PAGES_PER_QUERY * page) {
        const size_t part = min_size(bytes - done, PAGES_PER_QUERY * page);
        if (mincore(start + done, part, present) != 0) {
            return false;
        }
        for (size_t i = 0; i < part / page; i++) {
            if (present[i] & 1U) {
                return true;
            }
        }
    }
    return false;
}

static void empty_slot(quarantine *self, retired_pages *slot)
{
    if (slot->start) {
        munmap(slot->start, slot->bytes);
        self->bytes -= slot->bytes;
        slot->start = NULL;
    }
}

static bool is_touched(retired_pages *slot, bool thorough)
{
    if (thorough || slot->looks++ < FULL_LOOKS) {
        return any_page_is_present(slot->start, slot->bytes);
    }
    const size_t part = PAGES_PER_QUERY * (size_t)sysconf(_SC_PAGESIZE);
    const size_t offset = slot->looks % ((slot->bytes + part - 1) / part) * part;
    return any_page_is_present(slot->start + offset, min_size(part, slot->bytes - offset));
}

static void inspect(quarantine *self, size_t count, bool thorough)
{
    assert_locked(&self->lock);
    retired_pages *slot = &self->slots[count % SLOTS];
    if (!self->has_finding && slot->start && is_touched(slot, thorough)) {
        self->has_finding = true;
        self->finding = slot->owner;
        empty_slot(self, slot);
    }
}

quarantine *quarantine_create(void)
{
    quarantine *const self = calloc(1, sizeof *self);
    if (self) {
        self->lock = (mutex)MUTEX_INITIALIZER(RANK_QUARANTINE);
    }
    return self;
}

void quarantine_destroy(quarantine *self)
{
    for (size_t i = 0; self && i < SLOTS; i++) {
        empty_slot(self, &self->slots[i]);
    }
    free(self);
}

void quarantine_admit(quarantine *self, void *start, size_t bytes, const pointer_owner *owner)
{
    /* Locked pages cannot be emptied, and some sandboxes call every page present. */
    if (madvise(start, bytes, MADV_DONTNEED) != 0 || any_page_is_present(start, bytes)) {
        munmap(start, bytes);
        return;
    }
    mutex_take(&self->lock);
    while (self->admitted - self->oldest == SLOTS || self->bytes > MAX_BYTES) {
        inspect(self, self->oldest, true);
        empty_slot(self, &self->slots[self->oldest++ % SLOTS]);
    }
    self->slots[self->admitted++ % SLOTS] = (retired_pages){start, bytes, 0, *owner};
    self->bytes += bytes;
    mutex_drop(&self->lock);
}

bool quarantine_find(quarantine *self, bool thorough, pointer_owner *out)
{
    mutex_take(&self->lock);
    const size_t kept = self->admitted - self->oldest;
    const size_t recent = thorough ? kept : min_size(kept, RECENT_SLOTS);
    for (size_t count = self->admitted - recent; count < self->admitted; count++) {
        inspect(self, count, thorough);
    }
    if (kept > recent) {
        inspect(self, self->oldest + self->cursor++ % (kept - recent), false);
    }
    const bool found = self->has_finding;
    if (found) {
        *out = self->finding;
        self->has_finding = false;
    }
    mutex_drop(&self->lock);
    return found;
}
