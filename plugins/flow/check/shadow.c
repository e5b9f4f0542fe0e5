/* Decides when an action may be given a shadow, and allocates and frees them. */
#include "plugins/flow/check/shadow.h"

#include "plugins/flow/check/device_quarantine.h"
#include "plugins/flow/check/quarantine.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static size_t page_below(size_t offset)
{
    return offset - offset % (size_t)sysconf(_SC_PAGESIZE);
}

static size_t page_above(size_t offset)
{
    return page_below(offset + (size_t)sysconf(_SC_PAGESIZE) - 1);
}

unsigned char *map_sparse(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) {
        return NULL;
    }
    /* A huge page would make its neighbours look touched. */
    (void)madvise(memory, bytes, MADV_NOHUGEPAGE);
    return memory;
}

size_t shadow_bytes(const checker *check, const buffer_record *buffer)
{
    return page_above(buffer->storage->bytes + 2 * check->margin);
}

/* A program that knows the real address may use it in an action, beside the operand's pointer. */
static bool address_is_known(const checker *check, const buffer_record *buffer, int place)
{
    assert_locked(&check->lock);
    const gpubuf_wrapped *wrapped = &buffer->storage->wrapped;
    if (wrapped->data && wrapped->place == place && !check->shadows_wrapped) {
        return true;
    }
    if (!check->mirrored) {
        return buffer->host_is_known || !LIST_EMPTY(&buffer->addresses);
    }
    return (place == GPUBUF_HOST && buffer->host_is_known) ||
           buffer->addresses_at[place - GPUBUF_HOST];
}

static bool take_room(checker *check, int device, size_t bytes)
{
    mutex_take(&check->lock);
    const bool fits = bytes <= check->shadow_room[device];
    check->shadow_room[device] -= fits ? bytes : 0;
    mutex_drop(&check->lock);
    return fits;
}

static void return_room(checker *check, int device, size_t bytes)
{
    mutex_take(&check->lock);
    check->shadow_room[device] += bytes;
    mutex_drop(&check->lock);
}

static gpubuf_status allocate(checker *check, const gpubuf_lane *lane, size_t bytes,
                              gpubuf_block *out)
{
    if (!take_room(check, lane->place, bytes)) {
        return GPUBUF_ERROR_OUT_OF_MEMORY;
    }
    const gpubuf_services *services = check->services;
    const gpubuf_request request = {.bytes = bytes, .place = lane->place, .lane = lane->index};
    gpubuf_fence_set pending = {0};
    gpubuf_status status = GPUBUF_STRATEGY_CALL(services->strategy, alloc, &request, out, &pending);
    for (uint32_t i = 0; status == GPUBUF_OK && i < pending.count; i++) {
        status = services->timeline_wait(lane->timeline, gpubuf_fences(&pending)[i]);
        if (status != GPUBUF_OK) {
            GPUBUF_STRATEGY_CALL(services->strategy, free, out, lane->index,
                                 gpubuf_fences(&pending), pending.count);
        }
    }
    services->fences_clear(&pending);
    if (status != GPUBUF_OK) {
        return_room(check, lane->place, bytes);
    }
    return status;
}

bool shadow_room_allocate(checker *check, const gpubuf_lane *lane, size_t bytes, gpubuf_block *out)
{
    gpubuf_status status = allocate(check, lane, bytes, out);
    while (status == GPUBUF_ERROR_OUT_OF_MEMORY &&
           device_quarantine_free_oldest(check, lane->place)) {
        status = allocate(check, lane, bytes, out);
    }
    return status == GPUBUF_OK;
}

void shadow_room_free(checker *check, const gpubuf_block *block, const gpubuf_fence *uses,
                      size_t count)
{
    GPUBUF_STRATEGY_CALL(check->services->strategy, free, block, 0, uses, count);
    return_room(check, block->place, block->bytes);
}

static shadow *make(checker *check, buffer_record *buffer, const gpubuf_lane *lane)
{
    shadow *copy = malloc(sizeof *copy);
    if (!copy) {
        return NULL;
    }
    *copy = (shadow){.bytes = shadow_bytes(check, buffer),
                     .place = lane->place,
                     .made_for = lane->index,
                     .on_device = lane->timeline != NULL,
                     .in_use = true};
    if (!copy->on_device) {
        copy->memory = map_sparse(copy->bytes);
    } else if (shadow_room_allocate(check, lane, copy->bytes, &copy->block)) {
        copy->memory = copy->block.pointer;
    }
    if (!copy->memory) {
        free(copy);
        return NULL;
    }
    mutex_take(&check->lock);
    LIST_INSERT_HEAD(&buffer->shadows, copy, link);
    mutex_drop(&check->lock);
    return copy;
}

/* An idle one, and if there are several, the one that this context's graph knows. Or NULL. */
static shadow *find_kept(const checker *check, const buffer_record *buffer, const gpubuf_lane *lane)
{
    assert_locked(&check->lock);
    const size_t bytes = shadow_bytes(check, buffer); /* one may be from before a resize */
    shadow *found = NULL;
    for (shadow *copy = LIST_FIRST(&buffer->shadows); copy; copy = LIST_NEXT(copy, link)) {
        if (copy->kept && !copy->in_use && copy->place == lane->place && copy->bytes == bytes &&
            (!found || found->made_for != lane->index)) {
            found = copy;
        }
    }
    return found;
}

shadow *shadow_acquire(checker *check, buffer_record *buffer, const gpubuf_lane *lane)
{
    mutex_take(&check->lock);
    shadow *const copy = buffer->kept_shadows ? find_kept(check, buffer, lane) : NULL;
    if (copy) {
        copy->in_use = true;
    }
    const bool known = address_is_known(check, buffer, lane->place);
    mutex_drop(&check->lock);
    return copy || known ? copy : make(check, buffer, lane);
}

void shadow_destroy(checker *check, shadow *copy)
{
    if (copy->on_device) {
        gpubuf_fence_set uses = {0};
        check->services->fences_add(&uses, copy->failed_download);
        check->services->fences_add(&uses, copy->last_use);
        shadow_room_free(check, &copy->block, gpubuf_fences(&uses), uses.count);
        check->services->fences_clear(&uses);
    } else {
        munmap(copy->memory, copy->bytes);
    }
    free(copy);
}

static void retire_to_quarantine(checker *check, shadow *copy, const gpubuf_region *used,
                                 const pointer_owner *owner)
{
    const size_t start = page_below(used->offset);
    const size_t end = page_above(used->offset + used->bytes);
    if (start > 0) {
        munmap(copy->memory, start);
    }
    if (end < copy->bytes) {
        munmap(copy->memory + end, copy->bytes - end);
    }
    quarantine_admit(check->quarantine, copy->memory + start, end - start, owner);
    free(copy);
}

static bool unlist_if_unneeded(const checker *check, shadow *copy)
{
    assert_locked(&check->lock);
    (void)check;
    const bool is_needed = copy->in_use || copy->kept || copy->retained;
    if (!is_needed) {
        LIST_REMOVE(copy, link);
    }
    return !is_needed;
}

void shadow_release(checker *check, shadow *copy, const gpubuf_region *used,
                    const pointer_owner *owner)
{
    mutex_take(&check->lock);
    assert(copy->in_use);
    copy->in_use = false;
    const bool is_unneeded = unlist_if_unneeded(check, copy);
    mutex_drop(&check->lock);
    if (!is_unneeded) {
        return;
    }
    if (used->bytes == 0) {
        shadow_destroy(check, copy);
    } else if (copy->on_device) {
        device_quarantine_admit(check, copy, used, owner);
    } else {
        retire_to_quarantine(check, copy, used, owner);
    }
}

unsigned char *shadow_keep(checker *check, buffer_record *buffer, int place, shadow *own)
{
    mutex_take(&check->lock);
    shadow *chosen = own;
    for (shadow *copy = LIST_FIRST(&buffer->shadows); copy && !chosen;
         copy = LIST_NEXT(copy, link)) {
        chosen = copy->place == place && copy->kept ? copy : NULL;
    }
    unsigned char *memory = NULL;
    if (chosen) {
        buffer->kept_shadows += !chosen->kept;
        chosen->kept = true;
        memory = chosen->memory;
    }
    mutex_drop(&check->lock);
    return memory;
}

void shadows_stop_keeping(checker *check, buffer_record *buffer)
{
    LIST_HEAD(, shadow) idle = LIST_HEAD_INITIALIZER(idle);
    shadow *next = NULL;
    mutex_take(&check->lock);
    if (!LIST_EMPTY(&buffer->addresses)) {
        mutex_drop(&check->lock);
        return;
    }
    buffer->kept_shadows = 0;
    for (shadow *copy = LIST_FIRST(&buffer->shadows); copy; copy = next) {
        next = LIST_NEXT(copy, link);
        copy->kept = false;
        if (unlist_if_unneeded(check, copy)) {
            LIST_INSERT_HEAD(&idle, copy, link);
        }
    }
    mutex_drop(&check->lock);
    for (shadow *copy = LIST_FIRST(&idle); copy; copy = next) {
        next = LIST_NEXT(copy, link);
        shadow_destroy(check, copy);
    }
}

void shadow_retain(checker *check, shadow *copy)
{
    mutex_take(&check->lock);
    assert(copy->in_use);
    copy->retained++;
    mutex_drop(&check->lock);
}

void shadow_unretain(checker *check, shadow *copy)
{
    mutex_take(&check->lock);
    copy->retained--;
    const bool is_unneeded = unlist_if_unneeded(check, copy);
    mutex_drop(&check->lock);
    if (is_unneeded) {
        shadow_destroy(check, copy);
    }
}

gpubuf_status shadow_follow_failed_download(const checker *check, const shadow *copy,
                                            gpubuf_timeline *timeline)
{
    return check->services->timeline_wait(timeline, copy->failed_download);
}

void shadow_note_download(const checker *check, shadow *copy, gpubuf_timeline *timeline,
                          gpubuf_status status)
{
    copy->failed_download =
        status == GPUBUF_OK ? (gpubuf_fence){0} : check->services->timeline_advance(timeline);
}
