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

static void empty_slot(quarantine *ward, retired_pages *slot)
{
    if (slot->start) {
        munmap(slot->start, slot->bytes);
        ward->bytes -= slot->bytes;
        slot->start = NULL;
    }
}

static void inspect(quarantine *ward, size_t count)
{
    retired_pages *slot = &ward->slots[count % QUARANTINE_SLOTS];
    if (!ward->has_finding && slot->start && any_page_is_present(slot->start, slot->bytes)) {
        ward->has_finding = true;
        ward->finding = slot->user;
        empty_slot(ward, slot);
    }
}

void quarantine_admit(quarantine *ward, void *start, size_t bytes, const culprit *user)
{
    /* Locked pages cannot be emptied, and some sandboxes call every page present. */
    if (madvise(start, bytes, MADV_DONTNEED) != 0 || any_page_is_present(start, bytes)) {
        munmap(start, bytes);
        return;
    }
    pthread_mutex_lock(&ward->lock);
    while (ward->admitted - ward->oldest == QUARANTINE_SLOTS || ward->bytes > MAX_BYTES) {
        inspect(ward, ward->oldest);
        empty_slot(ward, &ward->slots[ward->oldest++ % QUARANTINE_SLOTS]);
    }
    ward->slots[ward->admitted++ % QUARANTINE_SLOTS] = (retired_pages){start, bytes, *user};
    ward->bytes += bytes;
    pthread_mutex_unlock(&ward->lock);
}

bool quarantine_find(quarantine *ward, bool thorough, culprit *out)
{
    pthread_mutex_lock(&ward->lock);
    const size_t kept = ward->admitted - ward->oldest;
    const size_t recent = thorough ? kept : min_size(kept, RECENT_SLOTS);
    for (size_t count = ward->admitted - recent; count < ward->admitted; count++) {
        inspect(ward, count);
    }
    if (kept > recent) {
        inspect(ward, ward->oldest + ward->cursor++ % (kept - recent));
    }
    const bool found = ward->has_finding;
    if (found) {
        *out = ward->finding;
        ward->has_finding = false;
    }
    pthread_mutex_unlock(&ward->lock);
    return found;
}

void quarantine_clear(quarantine *ward)
{
    for (size_t i = 0; i < QUARANTINE_SLOTS; i++) {
        empty_slot(ward, &ward->slots[i]);
    }
}
