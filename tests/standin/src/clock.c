/* Vector clocks that grow with the number of lanes. */
#include "queue.h"

#include <string.h>

uint64_t clock_at(const struct clock *clock, size_t lane)
{
    return lane < clock->size ? clock->epochs[lane] : 0;
}

void clock_raise(struct clock *clock, size_t lane, uint64_t epoch)
{
    if (epoch <= clock_at(clock, lane))
        return;
    if (lane >= clock->size) {
        const size_t size = (lane | 7) + 1;
        clock->epochs =
            heap_grow(clock->epochs, clock->size * sizeof(uint64_t), size * sizeof(uint64_t));
        clock->size = size;
    }
    clock->epochs[lane] = epoch;
}

void clock_join(struct clock *clock, const struct clock *other)
{
    for (size_t lane = other->size; lane-- > 0;)
        clock_raise(clock, lane, other->epochs[lane]);
}

void clock_clear(struct clock *clock)
{
    heap_free(clock->epochs, clock->size * sizeof(uint64_t));
    *clock = (struct clock){0};
}

void mark_set(struct mark *mark, size_t lane, const struct clock *clock)
{
    mark->lane = lane;
    clock_clear(&mark->clock);
    clock_join(&mark->clock, clock);
}
