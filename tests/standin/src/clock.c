/* Vector clocks that grow with the number of fifos. */
#include "tests/standin/src/work.h"

#include <string.h>

uint64_t clock_at(const struct clock *clock, size_t fifo)
{
    return fifo < clock->size ? clock->epochs[fifo] : 0;
}

void clock_raise(struct clock *clock, size_t fifo, uint64_t epoch)
{
    if (epoch <= clock_at(clock, fifo))
        return;
    if (fifo >= clock->size) {
        const size_t size = (fifo | 7) + 1;
        clock->epochs =
            private_grow(clock->epochs, clock->size * sizeof(uint64_t), size * sizeof(uint64_t));
        clock->size = size;
    }
    clock->epochs[fifo] = epoch;
}

void clock_join(struct clock *clock, const struct clock *other)
{
    for (size_t fifo = other->size; fifo-- > 0;)
        clock_raise(clock, fifo, other->epochs[fifo]);
}

void clock_clear(struct clock *clock)
{
    private_free(clock->epochs, clock->size * sizeof(uint64_t));
    *clock = (struct clock){0};
}

void mark_set(struct mark *mark, size_t fifo, const struct clock *clock)
{
    mark->fifo = fifo;
    clock_clear(&mark->clock);
    clock_join(&mark->clock, clock);
}
