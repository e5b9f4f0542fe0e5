/* Tables of open handles. A handle packs its kind, its slot and the slot's generation. */
#include "tests/standin/src/driver.h"

#include <string.h>

enum {
    INDEX_SHIFT = 4,
    INDEX_MASK = 0xffffff,
    GENERATION_SHIFT = 28,
    KIND_SHIFT = 44
};

struct slot {
    void *object;
    size_t next_free; /* index + 1 */
    uint16_t generation;
};

static struct table {
    struct slot *slots;
    size_t count, capacity, first_free;
} tables[HANDLE_KINDS];

static void *handle_at(enum handle_kind kind, size_t index)
{
    const uintptr_t generation = tables[kind].slots[index].generation;
    return as_pointer(((uintptr_t)kind + 1) << KIND_SHIFT | generation << GENERATION_SHIFT |
                      index << INDEX_SHIFT);
}

static size_t index_of(const void *handle)
{
    return (uintptr_t)handle >> INDEX_SHIFT & INDEX_MASK;
}

void *handle_open(enum handle_kind kind, void *object)
{
    assert_driver_locked();
    struct table *table = &tables[kind];
    size_t index = 0;
    if (table->first_free) {
        index = table->first_free - 1;
        table->first_free = table->slots[index].next_free;
    } else {
        if (table->count == table->capacity) {
            table->capacity = table->capacity ? 2 * table->capacity : 16;
            table->slots = private_grow(table->slots, table->count * sizeof(struct slot),
                                        table->capacity * sizeof(struct slot));
        }
        index = table->count++;
    }
    table->slots[index].object = object;
    return handle_at(kind, index);
}

void *handle_find(enum handle_kind kind, const void *handle)
{
    assert_driver_locked();
    const size_t index = index_of(handle);
    if (index >= tables[kind].count || handle_at(kind, index) != handle)
        return NULL;
    return tables[kind].slots[index].object;
}

void *handle_use(enum handle_kind kind, const void *handle)
{
    static const char *const names[HANDLE_KINDS] = {"stream", "event", "graph", "executable graph",
                                                    "memory handle"};
    void *object = handle_find(kind, handle);
    if (!object && handle)
        violation("%s %p was destroyed or never made", names[kind], handle);
    return object;
}

void handle_close(enum handle_kind kind, const void *handle)
{
    assert_driver_locked();
    struct table *table = &tables[kind];
    struct slot *slot = &table->slots[index_of(handle)];
    slot->object = NULL;
    /* As in the real driver, the next stream gets the very same handle. */
    if (kind != HANDLE_STREAM)
        slot->generation++;
    slot->next_free = table->first_free;
    table->first_free = index_of(handle) + 1;
}

void handle_retire(enum handle_kind kind, const void *handle)
{
    handle_close(kind, handle);
    tables[kind].slots[index_of(handle)].generation++;
}

void *handle_next(enum handle_kind kind, size_t *cursor)
{
    while (*cursor < tables[kind].count) {
        void *object = tables[kind].slots[(*cursor)++].object;
        if (object)
            return object;
    }
    return NULL;
}

void handles_reset(void)
{
    memset(tables, 0, sizeof tables);
}
