/* The fences of a block, where more than one stream is involved. */
#include "plugins/strategy/pool/block.h"

static void add_fence(const gpubuf_services *services, block *self, gpubuf_fence fence)
{
    if (!fence.timeline) {
        return;
    }
    if (fence.timeline == self->fence.timeline) {
        self->fence.ticket = fence.ticket > self->fence.ticket ? fence.ticket : self->fence.ticket;
    } else if (!self->fence.timeline || services->fence_is_done(self->fence)) {
        self->fence = fence;
    } else {
        services->fences_add(&self->other_fences, fence);
    }
}

void block_add_fences(const gpubuf_services *services, block *self, const gpubuf_fence *fences,
                      size_t count)
{
    for (size_t i = 0; i < count; i++) {
        add_fence(services, self, fences[i]);
    }
}

void block_inherit_fences(const gpubuf_services *services, block *self, const block *from)
{
    add_fence(services, self, from->fence);
    block_add_fences(services, self, gpubuf_fences(&from->other_fences), from->other_fences.count);
}

void block_export_fences(const gpubuf_services *services, const block *self, gpubuf_fence_set *set)
{
    if (self->fence.timeline) {
        services->fences_add(set, self->fence);
    }
    for (uint32_t i = 0; i < self->other_fences.count; i++) {
        services->fences_add(set, gpubuf_fences(&self->other_fences)[i]);
    }
}

void block_clear_fences(const gpubuf_services *services, block *self)
{
    self->fence = (gpubuf_fence){0};
    services->fences_clear(&self->other_fences);
}

/* The fences of a block, as a list that starts with `fence`. */
static gpubuf_fence fence_at(const block *self, uint32_t index)
{
    return index ? gpubuf_fences(&self->other_fences)[index - 1] : self->fence;
}

static bool has_fence_of(const block *self, const gpubuf_timeline *timeline)
{
    for (uint32_t i = 0; i <= self->other_fences.count; i++) {
        if (fence_at(self, i).timeline == timeline) {
            return true;
        }
    }
    return false;
}

/*
 * Nothing may ever ask the driver about a fence, so without the second rule one free on another
 * stream would keep a block, and all that it later merges with, off the fast path for good.
 */
void block_simplify_fences(const gpubuf_services *services, block *self, gpubuf_timeline *user)
{
    const bool user_is_awaited = user && has_fence_of(self, user);
    block old = *self;
    self->fence = (gpubuf_fence){0};
    self->other_fences = (gpubuf_fence_set){0};
    for (uint32_t i = 0; i <= old.other_fences.count; i++) {
        const gpubuf_fence fence = fence_at(&old, i);
        if (!fence.timeline || services->fence_is_done(fence)) {
            continue;
        }
        const bool is_behind_user =
            user_is_awaited && fence.timeline != user && services->timeline_follows(user, fence);
        add_fence(services, self, is_behind_user ? services->timeline_advance(user) : fence);
    }
    services->fences_clear(&old.other_fences);
}

bool block_poll_fences(const gpubuf_services *services, block *self)
{
    for (uint32_t i = 0; i <= self->other_fences.count; i++) {
        const gpubuf_fence fence = fence_at(self, i);
        if (fence.timeline && !services->fence_poll(fence)) {
            return false;
        }
    }
    block_clear_fences(services, self);
    return true;
}
