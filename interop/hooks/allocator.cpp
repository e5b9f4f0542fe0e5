/* gpubuf_malloc() for streams that a framework owns, and may destroy at any time. */
#include "interop/hooks/allocator.hpp"

#include "interop/common/cuda.h"
#include "interop/common/error.h"

#include <algorithm>

static bool is_legacy(gpubuf_stream stream)
{
    return reinterpret_cast<uintptr_t>(stream) <= STREAM_LEGACY;
}

static bool is_per_thread(gpubuf_stream stream)
{
    return reinterpret_cast<uintptr_t>(stream) == STREAM_PER_THREAD;
}

/* Locks the lane of a stream that the caller has just named, and which is therefore alive. */
gpubuf_status stream_allocator::enter(int device, gpubuf_stream stream, lane *&entered,
                                      std::unique_lock<std::mutex> &hold)
{
    uint64_t id = 0;
    if (is_legacy(stream)) {
        stream = nullptr;
    } else if (const gpubuf_status status = driver_identify_stream(device, stream, &id)) {
        return status;
    }
    {
        const std::lock_guard<std::mutex> tables(lock_);
        const auto [at, added] =
            lanes_.try_emplace({device, stream, is_per_thread(stream) ? id : 0});
        entered = &at->second;
        if (added) {
            entered->device = device;
            entered->stream = stream;
        }
    }
    hold = std::unique_lock<std::mutex>(entered->lock);

    gpubuf_status status = GPUBUF_OK;
    if (!entered->context) {
        gpubuf_context_options options = {};
        options.size = sizeof options;
        options.flags = GPUBUF_CONTEXT_BORROW_STREAM | (stream ? GPUBUF_CONTEXT_RECORD_AT_ONCE : 0);
        options.stream = stream;
        status = gpubuf_context_create_with(runtime_, device, &options, &entered->context);
    } else if (entered->stream_id != id) {
        /* A new stream has the handle. It can pass for the old one once that one's work is over. */
        status = driver_wait_for_device(device);
    }
    if (status == GPUBUF_OK) {
        entered->stream_id = id;
    }
    return status;
}

void stream_allocator::free_all(gpubuf_context *context, blocks &freed)
{
    for (const block &b : freed) {
        /* Only a lost device makes this fail, and the framework's next call will hear of that. */
        (void)gpubuf_free_after(context, b.pointer, b.users.data(), b.users.size());
    }
    freed.clear();
}

gpubuf_status stream_allocator::try_allocate(size_t bytes, int device, gpubuf_stream stream,
                                             block &made)
{
    std::unique_lock<std::mutex> hold;
    if (const gpubuf_status status = enter(device, stream, made.owner, hold)) {
        return status;
    }
    free_all(made.owner->context, made.owner->parked);
    return gpubuf_malloc(made.owner->context, bytes, &made.pointer);
}

gpubuf_status stream_allocator::allocate(size_t bytes, int device, gpubuf_stream stream, void **out)
{
    blocks node(1);
    block &made = node.front();
    gpubuf_status status = try_allocate(bytes, device, stream, made);
    if (status == GPUBUF_ERROR_OUT_OF_MEMORY && (status = reclaim(device)) == GPUBUF_OK) {
        status = try_allocate(bytes, device, stream, made);
    }
    if (status != GPUBUF_OK) {
        return status;
    }
    void *const pointer = made.pointer;
    try {
        const std::lock_guard<std::mutex> tables(lock_);
        live_[pointer].swap(node);
    } catch (const std::bad_alloc &) {
        const std::lock_guard<std::mutex> hold(made.owner->lock);
        free_all(made.owner->context, node);
        throw;
    }
    *out = pointer;
    return GPUBUF_OK;
}

gpubuf_status stream_allocator::free(void *pointer)
{
    blocks node;
    {
        const std::lock_guard<std::mutex> tables(lock_);
        const auto found = live_.find(pointer);
        if (found == live_.end()) {
            return fail(GPUBUF_ERROR_INVALID, "%p is not a live block of the hooks", pointer);
        }
        node.swap(found->second);
        live_.erase(found);
    }
    const block &b = node.front();
    lane &owner = *b.owner;
    const std::lock_guard<std::mutex> hold(owner.lock);
    if (b.needs_device_wait || (b.has_mortal_user && is_per_thread(owner.stream))) {
        owner.unordered.splice(owner.unordered.end(), node);
    } else if (!owner.stream || b.has_mortal_user) {
        free_all(owner.context, node); /* Recorded streams are promised until now, no longer. */
    } else {
        owner.parked.splice(owner.parked.end(), node);
    }
    return GPUBUF_OK;
}

/* False if the stream cannot be named at the free: it is a thread's own, or something failed. */
bool stream_allocator::add_user(block &b, gpubuf_stream stream) noexcept
try {
    lane *user = nullptr;
    std::unique_lock<std::mutex> hold;
    if (is_per_thread(stream) || enter(b.owner->device, stream, user, hold) != GPUBUF_OK) {
        return false;
    }
    const std::lock_guard<std::mutex> tables(lock_);
    if (user != b.owner && std::count(b.users.begin(), b.users.end(), user->context) == 0) {
        b.users.push_back(user->context);
        b.has_mortal_user = b.has_mortal_user || user->stream;
    }
    return true;
} catch (const std::bad_alloc &) {
    return false;
}

void stream_allocator::record_stream(void *pointer, gpubuf_stream stream)
{
    std::unique_lock<std::mutex> tables(lock_);
    const auto found = live_.find(pointer);
    if (found == live_.end()) {
        return;
    }
    block &b = found->second.front(); /* The caller holds its tensor, so it stays live. */
    tables.unlock();
    if (!add_user(b, stream)) {
        tables.lock();
        b.needs_device_wait = true;
    }
}

/* Frees the device's parked blocks without naming their streams. */
gpubuf_status stream_allocator::reclaim(int device)
{
    std::vector<lane *> lanes;
    {
        const std::lock_guard<std::mutex> tables(lock_);
        for (auto &entry : lanes_) {
            if (entry.second.device == device) {
                lanes.push_back(&entry.second);
            }
        }
    }
    lane *legacy = nullptr;
    std::unique_lock<std::mutex> hold;
    if (const gpubuf_status status = enter(device, nullptr, legacy, hold)) {
        return status;
    }
    /* The legacy lane stays locked, so that others who are short of memory wait for the result. */
    blocks &freed = legacy->unordered;
    for (lane *other : lanes) {
        if (other != legacy) {
            const std::lock_guard<std::mutex> hold_other(other->lock);
            freed.splice(freed.end(), other->parked);
            freed.splice(freed.end(), other->unordered);
        }
    }
    if (const gpubuf_status status = freed.empty() ? GPUBUF_OK : driver_wait_for_device(device)) {
        return status;
    }
    for (block &b : freed) {
        b.users.clear();
    }
    free_all(legacy->context, freed);
    return GPUBUF_OK;
}

gpubuf_status stream_allocator::empty_cache()
{
    for (int device = 0; device < gpubuf_device_count(runtime_); device++) {
        std::unique_lock<std::mutex> tables(lock_);
        const bool in_use = std::any_of(lanes_.begin(), lanes_.end(), [device](const auto &entry) {
            return entry.second.device == device;
        });
        tables.unlock();
        if (const gpubuf_status status = in_use ? reclaim(device) : GPUBUF_OK) {
            return status;
        }
    }
    return gpubuf_trim(runtime_);
}
