/*
 * The fences of a block. A fence is dropped once it is done, and is never exchanged for a later one
 * of another stream: the next user would then wait for work that has nothing to do with the block.
 */
#include "plugins/strategy/pool/block.h"

static bool has_several_fences(const block *self)
{
    return (const void *)self->fence.timeline == &self->several;
}

fence_list block_fences(const block *self)
{
    if (has_several_fences(self)) {
        return (fence_list){gpubuf_fences(&self->several), self->several.count};
    }
    return (fence_list){&self->fence, self->fence.timeline ? 1 : 0};
}

static void add_fence(const gpubuf_services *services, block *self, gpubuf_fence fence)
{
    if (fence.timeline == self->fence.timeline) {
        self->fence.ticket = fence.ticket > self->fence.ticket ? fence.ticket : self->fence.ticket;
    } else if (has_several_fences(self)) {
        services->fences_add(&self->several, fence);
    } else if (!self->fence.timeline || services->fence_is_done(self->fence)) {
        self->fence = fence;
    } else {
        services->fences_add(&self->several, self->fence);
        services->fences_add(&self->several, fence);
        self->fence = (gpubuf_fence){.timeline = (gpubuf_timeline *)(void *)&self->several};
    }
}

void block_add_fences(const gpubuf_services *services, block *self, fence_list added)
{
    for (size_t i = 0; i < added.count; i++) {
        if (!services->fence_is_done(added.items[i])) {
            add_fence(services, self, added.items[i]);
        }
    }
}

void block_move_fences(const gpubuf_services *services, block *self, block *neighbour)
{
    if (!self->fence.timeline) {
        self->last_freed_bytes = block_pending_bytes(neighbour);
    }
    block_add_fences(services, self, block_fences(neighbour));
    block_clear_fences(services, neighbour);
}

void block_export_fences(const gpubuf_services *services, const block *self, gpubuf_fence_set *set)
{
    const fence_list fences = block_fences(self);
    for (size_t i = 0; i < fences.count; i++) {
        services->fences_add(set, fences.items[i]);
    }
}

void block_clear_fences(const gpubuf_services *services, block *self)
{
    if (has_several_fences(self)) {
        services->fences_clear(&self->several);
    }
    self->fence = (gpubuf_fence){0};
}

void block_forget_done(const gpubuf_services *services, block *self)
{
    const fence_list fences = block_fences(self);
    gpubuf_fence last_pending = {0};
    size_t pending = 0;
    for (size_t i = 0; i < fences.count; i++) {
        if (!services->fence_is_done(fences.items[i])) {
            last_pending = fences.items[i];
            pending++;
        }
    }
    /* A set that has to stay drops its done fences whenever one is added. */
    if (pending <= 1) {
        block_clear_fences(services, self);
        self->fence = last_pending;
    }
}
