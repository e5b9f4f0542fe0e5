/*
 * Notices reads and writes of retired pages without a signal handler: the pages stay mapped but
 * are given back to the kernel, so any that is present again has been touched. The program cannot
 * crash on them, its own handlers are left alone, and system calls on them are noticed too.
 */
#include "plugins/flow/check/quarantine.h"

#include "common/compiler.h"

#include <sys/mman.h>
#include <unistd.h>

enum {
    RECENT_SLOTS = 8,
    PAGES_PER_QUERY = 4096,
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

static void inspect(quarantine *self, size_t count)
{
    retired_pages *slot = &self->slots[count % QUARANTINE_SLOTS];
    if (!self->has_finding && slot->start && any_page_is_present(slot->start, slot->bytes)) {
        self->has_finding = true;
        self->finding = slot->user;
        empty_slot(self, slot);
    }
}

void quarantine_admit(quarantine *self, void *start, size_t bytes, const pointer_owner *user)
{
    /* Locked pages cannot be emptied, and some sandboxes call every page present. */
    if (madvise(start, bytes, MADV_DONTNEED) != 0 || any_page_is_present(start, bytes)) {
        munmap(start, bytes);
        return;
    }
    pthread_mutex_lock(&self->lock);
    while (self->admitted - self->oldest == QUARANTINE_SLOTS || self->bytes > MAX_BYTES) {
        inspect(self, self->oldest);
        empty_slot(self, &self->slots[self->oldest++ % QUARANTINE_SLOTS]);
    }
    self->slots[self->admitted++ % QUARANTINE_SLOTS] = (retired_pages){start, bytes, *user};
    self->bytes += bytes;
    pthread_mutex_unlock(&self->lock);
}

bool quarantine_find(quarantine *self, bool thorough, pointer_owner *out)
{
    pthread_mutex_lock(&self->lock);
    const size_t kept = self->admitted - self->oldest;
    const size_t recent = thorough ? kept : min_size(kept, RECENT_SLOTS);
    for (size_t count = self->admitted - recent; count < self->admitted; count++) {
        inspect(self, count);
    }
    if (kept > recent) {
        inspect(self, self->oldest + self->cursor++ % (kept - recent));
    }
    const bool found = self->has_finding;
    if (found) {
        *out = self->finding;
        self->has_finding = false;
    }
    pthread_mutex_unlock(&self->lock);
    return found;
}

void quarantine_clear(quarantine *self)
{
    for (size_t i = 0; i < QUARANTINE_SLOTS; i++) {
        empty_slot(self, &self->slots[i]);
    }
}
