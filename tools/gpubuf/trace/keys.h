/* A hash table from a trace's pointers, or streams, to small numbers. */
#ifndef TOOLS_TRACE_KEYS_H
#define TOOLS_TRACE_KEYS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct key_entry {
    uint64_t key;
    uint32_t value;
    bool is_taken;
} key_entry;

/* All zero is empty; free `entries` to end it. */
typedef struct key_table {
    key_entry *entries;
    size_t capacity; /* zero or a power of two */
    size_t count;
} key_table;

/* NULL if there is none. The entry lasts until the table changes. */
key_entry *keys_find(const key_table *self, uint64_t key);

/* Adds a key that is not there. False if memory ran out. */
bool keys_add(key_table *self, uint64_t key, uint32_t value);

void keys_remove(key_table *self, key_entry *entry);

#endif
