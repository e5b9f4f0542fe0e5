/* Allocates on a framework's streams, and holds freed blocks back until they are safe to reuse. */
#include "interop/hooks/allocator.hpp"

#include "common/try.h"
#include "interop/common/cuda.h"
#include "interop/common/error.h"

#include <algorithm>
#include <atomic>
#include <cassert>

/*
 * Once more than this awaits a device, and more than twice the request, an allocation waits for the
 * device to get it back. A program that keeps replacing its streams would otherwise fill the GPU.
 * It is half of what the pool lets be pending, so that the pool's size stays within the same bound.
 */
static constexpr size_t MAX_AWAITING_DEVICE_BYTES = size_t{128} << 20;

static bool is_legacy(gpubuf_stream handle)
{
    return reinterpret_cast<uintptr_t>(handle) <= STREAM_LEGACY;
}

static bool is_per_thread(gpubuf_stream handle)
{
    return reinterpret_cast<uintptr_t>(handle) == STREAM_PER_THREAD;
}

/* No two threads ever have the same value. Only live ones are sure to have different addresses. */
static const uint64_t &this_thread()
{
    static std::atomic<uint64_t> threads;
    static thread_local const uint64_t serial = ++threads;
    return serial;
}

/* The legacy stream is never replaced, so it needs no id and no driver call. */
static gpubuf_status identify(int device, gpubuf_stream handle, uint64_t *id)
{
    *id = 0;
    return is_legacy(handle) ? GPUBUF_OK : cuda_identify_stream(device, handle, id);
}

bool stream_allocator::stream_ref::was_replaced() const
{
    return state->id != id;
}

void stream_allocator::await_stream([[maybe_unused]] const guard &lock, block_list &freed) noexcept
{
    assert(lock.owns_lock() && freed.size() == 1);
    freed.front().held_back_at = ++hold_back_count_;
    block_list &awaiting = freed.front().owner.state->awaiting_stream;
    awaiting.splice(awaiting.end(), freed);
}

void stream_allocator::await_device([[maybe_unused]] const guard &lock, block_list &freed) noexcept
{
    assert(lock.owns_lock());
    while (!freed.empty()) {
        block &first = freed.front();
        device_state &device = *first.owner.state->device;
        first.held_back_at = ++hold_back_count_;
        device.awaiting_device_bytes += first.bytes;
        device.awaiting_device.splice(device.awaiting_device.end(), freed, freed.begin());
    }
}

/* Leaves in the list those that gpubuf refused, as it does while one of their streams captures. */
void stream_allocator::give_to_pool(gpubuf_context *context, block_list &freed) noexcept
{
    for (auto each = freed.begin(); each != freed.end();) {
        const std::vector<gpubuf_context *> &users = each->user_contexts;
        const gpubuf_status status =
            users.empty() ? gpubuf_free(context, each->pointer)
                          : gpubuf_free_after(context, each->pointer, users.data(), users.size());
        const bool is_gone = status == GPUBUF_OK || status == GPUBUF_ERROR_DEVICE_FAULT;
        each = is_gone ? freed.erase(each) : std::next(each);
    }
}

/* The stream with this id must be alive. */
stream_allocator::stream_state &stream_allocator::find_stream_dropping_lock(guard &lock, int device,
                                                                            gpubuf_stream handle,
                                                                            uint64_t id)
{
    assert(lock.owns_lock());
    handle = is_legacy(handle) ? nullptr : handle;
    device_state &on = devices_[device];
    on.number = device;
    stream_state &stream = on.streams[{handle, is_per_thread(handle) ? &this_thread() : nullptr}];
    if (stream.device && stream.id == id) {
        return stream;
    }
    /* Any earlier stream with this handle is dead. Its work may still run, unordered with ours. */
    std::list<context_slot> dead;
    dead.swap(stream.contexts);
    await_device(lock, stream.awaiting_stream);
    stream.device = &on;
    stream.handle = handle;
    stream.id = id;
    stream.thread = is_per_thread(handle) ? this_thread() : 0;
    lock.unlock();
    for (const context_slot &slot : dead) {
        (void)gpubuf_context_release(slot.context); /* It records at once: no stream is used. */
    }
    lock.lock();
    return stream;
}

/* The stream must be alive. The caller clears `in_use` afterwards. */
gpubuf_status stream_allocator::take_context_dropping_lock(guard &lock, stream_state &stream,
                                                           context_slot *&out) noexcept
{
    assert(lock.owns_lock());
    auto idle = std::find_if(stream.contexts.begin(), stream.contexts.end(),
                             [](const context_slot &slot) { return !slot.in_use; });
    if (idle == stream.contexts.end()) {
        gpubuf_context_options options = {};
        options.size = sizeof options;
        options.stream = stream.handle;
        /* Recording at once keeps gpubuf from using the handle between our calls. */
        options.flags =
            GPUBUF_CONTEXT_BORROW_STREAM | (stream.handle ? GPUBUF_CONTEXT_RECORD_AT_ONCE : 0);
        const int device = stream.device->number;
        std::list<context_slot> made;
        try {
            idle = made.emplace(made.end());
        } catch (const std::bad_alloc &) {
            return fail(GPUBUF_ERROR_SYSTEM, "no host memory for the hooks' own records");
        }
        lock.unlock();
        const gpubuf_status status =
            gpubuf_context_create_with(runtime_, device, &options, &idle->context);
        lock.lock();
        TRY(status);
        stream.contexts.splice(stream.contexts.end(), made);
    }
    idle->in_use = true;
    out = &*idle;
    return GPUBUF_OK;
}

gpubuf_status stream_allocator::allocate_block_dropping_lock(guard &lock, stream_state &stream,
                                                             block &made)
{
    context_slot *slot = nullptr;
    TRY(take_context_dropping_lock(lock, stream, slot));
    block_list freed;
    freed.swap(stream.awaiting_stream);
    lock.unlock();
    give_to_pool(slot->context, freed);
    if (!freed.empty()) {
        lock.lock();
        await_device(lock, freed);
        lock.unlock();
    }
    /* If memory is short, this calls reclaim(). */
    const gpubuf_status status = gpubuf_malloc(slot->context, made.bytes, &made.pointer);
    lock.lock();
    slot->in_use = false;
    return status;
}

gpubuf_status stream_allocator::allocate(size_t bytes, int device, gpubuf_stream handle, void **out)
{
    block_list node(1);
    block &made = node.front();
    made.bytes = bytes;
    TRY(identify(device, handle, &made.owner.id));

    guard lock(lock_);
    stream_state &stream = find_stream_dropping_lock(lock, device, handle, made.owner.id);
    made.owner.state = &stream;
    const size_t awaiting = stream.device->awaiting_device_bytes;
    if (awaiting > MAX_AWAITING_DEVICE_BYTES && awaiting / 2 > bytes) {
        lock.unlock();
        reclaim(device);
        lock.lock();
    }
    TRY(allocate_block_dropping_lock(lock, stream, made));
    try {
        live_[made.pointer].swap(node);
    } catch (const std::bad_alloc &) {
        await_stream(lock, node);
        throw;
    }
    *out = made.pointer;
    return GPUBUF_OK;
}

gpubuf_status stream_allocator::free(void *pointer)
{
    guard lock(lock_);
    const auto found = live_.find(pointer);
    if (found == live_.end()) {
        lock.unlock();
        return fail(GPUBUF_ERROR_INVALID, "%p is not a live block of the hooks", pointer);
    }
    block_list node;
    node.swap(found->second);
    live_.erase(found);

    const block &freed = node.front();
    stream_state &owner = *freed.owner.state;
    bool a_stream_is_unknown = freed.has_unknown_user || freed.owner.was_replaced();
    bool a_user_may_die = false;
    for (const stream_ref &user : freed.users) {
        a_stream_is_unknown = a_stream_is_unknown || user.was_replaced();
        a_user_may_die = a_user_may_die || user.state->handle;
    }
    /* In any other thread, the per-thread handle means another stream. */
    const bool is_ours = owner.thread && owner.thread == this_thread();
    const bool owner_is_alive = !owner.handle || is_ours;
    if (!a_stream_is_unknown && !a_user_may_die && !owner_is_alive) {
        await_stream(lock, node);
        return GPUBUF_OK;
    }
    /* Otherwise it goes now, while its streams are promised to last, or after a device wait. */
    context_slot *slot = nullptr;
    if (!a_stream_is_unknown && (is_ours || !owner.thread) &&
        take_context_dropping_lock(lock, owner, slot) == GPUBUF_OK) {
        lock.unlock();
        give_to_pool(slot->context, node);
        lock.lock();
        slot->in_use = false;
    }
    await_device(lock, node);
    return GPUBUF_OK;
}

/* False if a free will not be able to wait for that stream alone. */
bool stream_allocator::add_user(block &used, int device, gpubuf_stream handle) noexcept
try {
    stream_ref user;
    if (is_per_thread(handle) || identify(device, handle, &user.id) != GPUBUF_OK) {
        return false;
    }
    guard lock(lock_);
    user.state = &find_stream_dropping_lock(lock, device, handle, user.id);
    if (user.state->contexts.empty()) {
        context_slot *slot = nullptr;
        if (take_context_dropping_lock(lock, *user.state, slot) != GPUBUF_OK) {
            return false;
        }
        slot->in_use = false;
    }
    const auto is_user = [&user](const stream_ref &known) { return known.state == user.state; };
    if (!is_user(used.owner) && std::none_of(used.users.begin(), used.users.end(), is_user)) {
        used.users.push_back(user);
        used.user_contexts.push_back(user.state->contexts.front().context);
    }
    return true;
} catch (const std::bad_alloc &) {
    return false;
}

void stream_allocator::record_stream(void *pointer, gpubuf_stream handle)
{
    guard lock(lock_);
    const auto found = live_.find(pointer);
    if (found == live_.end()) {
        return;
    }
    block &used = found->second.front(); /* The caller holds its tensor, so it stays live. */
    const int device = used.owner.state->device->number;
    lock.unlock();
    if (!add_user(used, device, handle)) {
        lock.lock();
        used.has_unknown_user = true;
    }
}

/* Those that were held back when `hold_back_count_` was `until` or less. */
stream_allocator::block_list stream_allocator::take_held_back([[maybe_unused]] const guard &lock,
                                                              device_state &device,
                                                              uint64_t until) noexcept
{
    assert(lock.owns_lock());
    block_list taken;
    const auto take_from = [&taken, until](block_list &oldest_first) {
        size_t bytes = 0;
        while (!oldest_first.empty() && oldest_first.front().held_back_at <= until) {
            bytes += oldest_first.front().bytes;
            taken.splice(taken.end(), oldest_first, oldest_first.begin());
        }
        return bytes;
    };
    device.awaiting_device_bytes -= take_from(device.awaiting_device);
    for (auto &[key, stream] : device.streams) {
        take_from(stream.awaiting_stream);
    }
    return taken;
}

void stream_allocator::reclaim(int device) noexcept
{
    guard lock(lock_);
    const auto found = devices_.find(device);
    if (found == devices_.end()) {
        return;
    }
    device_state &on = found->second;
    const bool holds_any = !on.awaiting_device.empty() ||
                           std::any_of(on.streams.begin(), on.streams.end(), [](const auto &each) {
                               return !each.second.awaiting_stream.empty();
                           });
    /* The blocks stay in their lists meanwhile, where their streams can still reuse them. */
    const uint64_t covered_by_the_wait = hold_back_count_;
    lock.unlock();
    const gpubuf_status waited = holds_any ? cuda_wait_for_device(device) : GPUBUF_OK;
    if (waited != GPUBUF_OK && waited != GPUBUF_ERROR_DEVICE_FAULT) {
        return; /* The blocks stay held back, for a later call. */
    }

    /* Even with nothing to take, this waits until another thread has freed what it took. */
    const std::lock_guard<std::mutex> one_at_a_time(reclaiming_);
    lock.lock();
    block_list idle = take_held_back(lock, on, covered_by_the_wait);
    lock.unlock();
    for (block &each : idle) {
        each.user_contexts.clear();
    }
    give_to_pool(host_, idle);
    lock.lock();
    await_device(lock, idle);
}
