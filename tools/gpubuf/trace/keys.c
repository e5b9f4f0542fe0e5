/* A hash table with linear probing. */
#include "tools/gpubuf/trace/keys.h"

#include <stdlib.h>

enum {
    FIRST_CAPACITY = 64
};

/* Pointers differ in their middle bits, so both halves are folded in and mixed. */
static size_t home_of(const key_table *self, uint64_t key)
{
    const uint64_t golden_ratio = UINT64_C(0x9E3779B97F4A7C15);
    const uint64_t mixed = (key ^ key >> 32) * golden_ratio;
    return (size_t)((mixed ^ mixed >> 32) * golden_ratio >> 32) & (self->capacity - 1);
}

/* The key's entry, or the empty one where it belongs. */
static key_entry *probe(const key_table *self, uint64_t key)
{
    size_t at = home_of(self, key);
    while (self->entries[at].is_taken && self->entries[at].key != key) {
        at = (at + 1) & (self->capacity - 1);
    }
    return &self->entries[at];
}

key_entry *keys_find(const key_table *self, uint64_t key)
{
    key_entry *const entry = self->capacity ? probe(self, key) : NULL;
    return entry && entry->is_taken ? entry : NULL;
}

static bool grow(key_table *self)
{
    key_table grown = {.capacity = self->capacity ? 2 * self->capacity : FIRST_CAPACITY,
                       .count = self->count};
    grown.entries = calloc(grown.capacity, sizeof *grown.entries);
    if (!grown.entries) {
        return false;
    }
    for (size_t i = 0; i < self->capacity; i++) {
        if (self->entries[i].is_taken) {
            *probe(&grown, self->entries[i].key) = self->entries[i];
        }
    }
    free(self->entries);
    *self = grown;
    return true;
}

bool keys_add(key_table *self, uint64_t key, uint32_t value)
{
    if (2 * self->count >= self->capacity && !grow(self)) {
        return false;
    }
    *probe(self, key) = (key_entry){key, value, true};
    self->count++;
    return true;
}

void keys_remove(key_table *self, key_entry *entry)
{
    const size_t mask = self->capacity - 1;
    size_t gap = (size_t)(entry - self->entries);
    for (size_t at = (gap + 1) & mask; self->entries[at].is_taken; at = (at + 1) & mask) {
        const size_t displacement = (at - home_of(self, self->entries[at].key)) & mask;
        if (displacement >= ((at - gap) & mask)) {
            self->entries[gap] = self->entries[at];
            gap = at;
        }
    }
    self->entries[gap].is_taken = false;
    self->count--;
}
