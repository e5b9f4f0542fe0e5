/* Recording the other streams that use a block. */
#include "interop/common/cuda.h"
#include "interop/hooks/held_back.h"
#include "interop/hooks/streams.h"
#include "interop/hooks/table.h"

#include <stdlib.h>

static bool is_same(struct stream_ref a, struct stream_ref b)
{
    return a.stream == b.stream && a.id == b.id;
}

/* False if malloc fails. */
static bool add_user(struct block *used, struct stream_ref user, uint32_t flags)
{
    assert_locked(&hooks.lock);
    bool is_known = is_same(used->owner, user);
    for (size_t i = 0; i < used->user_count; i++) {
        is_known |= is_same(used->users[i], user);
    }
    if (is_known) {
        return true;
    }
    struct stream_ref *const users = realloc(used->users, (used->user_count + 1) * sizeof user);
    if (!users) {
        return false;
    }
    users[used->user_count++] = user;
    used->users = users;
    used->slot = NULL;
    used->streams_outlive |= (flags & GPUBUF_HOOKS_STREAMS_OUTLIVE_BLOCK) && !user.stream->lasts;
    return true;
}

/* False if a free will not be able to wait for that stream alone. */
static bool identify_user(int device, gpubuf_stream handle, uint32_t flags, struct stream_ref *out)
{
    struct stream *stream = NULL;
    if (stream_find(device, handle, flags, &stream) != GPUBUF_OK || stream->thread ||
        stream_identify(stream, out) != GPUBUF_OK) {
        return false;
    }
    if (!stream->lasts) {
        free_what_awaits(stream); /* A stream that is only ever recorded has no other chance. */
    }
    return true;
}

/* For a stream that came with no device. If it is not `likely`'s, that shows in is_of_its_device.
 */
static int guess_device(int likely, gpubuf_stream handle)
{
    for (int device = 0; (uintptr_t)handle > STREAM_PER_THREAD && device < hooks.device_count;
         device++) {
        if (stream_if_lasting(device, handle)) {
            return device;
        }
    }
    return likely;
}

static bool is_of_its_device(struct stream_ref user)
{
    struct slot *slot = NULL;
    if (user.stream->lasts) {
        return true;
    }
    if (slot_take(user, &slot) != GPUBUF_OK) {
        return false;
    }
    slot_give_back(slot);
    return true;
}

gpubuf_status gpubuf_hooks_record_stream(void *pointer, int device, gpubuf_stream stream,
                                         uint32_t flags)
{
    TRY(device == GPUBUF_DEFAULT_DEVICE ? hooks_enter() : hooks_enter_device(device));
    if (flags & ~(uint32_t)(GPUBUF_HOOKS_STREAM_LASTS | GPUBUF_HOOKS_STREAMS_OUTLIVE_BLOCK)) {
        return fail(GPUBUF_ERROR_INVALID, "unknown flags 0x%x", flags);
    }
    word_lock_take(&hooks.lock);
    struct block *const used = *table_find(pointer); /* The caller's tensor keeps it live. */
    word_lock_drop(&hooks.lock);
    if (!used) {
        return fail_not_live(pointer);
    }
    const int own_device = used->owner.stream->device;
    const bool is_guess = device == GPUBUF_DEFAULT_DEVICE;
    device = is_guess ? guess_device(own_device, stream) : device;
    struct stream_ref user;
    const bool is_identified =
        identify_user(device, stream, flags, &user) && (!is_guess || is_of_its_device(user));
    word_lock_take(&hooks.lock);
    used->spans_devices |= device != own_device || (is_guess && !is_identified);
    if (!is_identified || !add_user(used, user, flags)) {
        used->has_unknown_user = true;
        used->slot = NULL;
    }
    word_lock_drop(&hooks.lock);
    return GPUBUF_OK;
}
