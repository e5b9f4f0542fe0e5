/* Keeping a storage's acquired addresses, and ending them. */
#include "core/src/api/buffer/buffer.h"

#include <stdlib.h>

struct acquisition {
    struct region_node node;
    gpubuf_buffer *buffer;
    int place;
    bool writes;
    void *token; /* the flow's */
    void *pointer;
};

/* Where a lane's work runs, as a set of the index: its stream, or else its side. Never zero. */
static uintptr_t set_of(const gpubuf_lane *lane)
{
    return lane->timeline ? (uintptr_t)lane->timeline : (uintptr_t)(lane->place - GPUBUF_HOST) + 1;
}

static struct storage *storage_of(const gpubuf_access *access)
{
    return CONTAINER_OF(access->storage, struct storage, for_flow);
}

static bool has_any(const struct storage *storage)
{
    return !storage->acquisitions.runtime_if_none;
}

static void drop_lock(struct storage *storage)
{
    struct acquisitions *const all = &storage->acquisitions;
    all->runtime_if_none = all->index.root ? NULL : storage->runtime;
    mutex_drop(&all->lock);
}

static void end(struct storage *storage, struct acquisition *acquisition)
{
    assert_locked(&storage->acquisitions.lock);
    region_index_remove(&storage->acquisitions.index, &acquisition->node);
    acquisition->buffer->acquisition = NULL;
    GPUBUF_FLOW_CALL(&storage->runtime->flow, unfix, &storage->for_flow, acquisition->token);
    free(acquisition);
}

static struct acquisition *find_next(const struct storage *storage, struct region_search *search)
{
    struct region_node *const node = region_index_next(&storage->acquisitions.index, search);
    return node ? CONTAINER_OF(node, struct acquisition, node) : NULL;
}

static void end_found(struct storage *storage, struct region_search search)
{
    for (struct acquisition *found; (found = find_next(storage, &search));) {
        end(storage, found);
    }
}

static void end_elsewhere(const gpubuf_access *access, const gpubuf_lane *lane)
{
    const uintptr_t here = set_of(lane);
    end_found(storage_of(access), region_search_of(&access->region, 0, here - 1));
    end_found(storage_of(access), region_search_of(&access->region, here + 1, UINTPTR_MAX));
}

/* Takes the place of the handle's acquisition, if it has one. A failure leaves that as it is. */
static gpubuf_status fix_in_flow(gpubuf_buffer *buffer, gpubuf_task *task, gpubuf_mode mode)
{
    struct storage *const storage = buffer->storage;
    struct acquisition *const added = malloc(sizeof *added);
    if (!added) {
        return fail_malloc("an acquired address");
    }
    *added = (struct acquisition){
        .buffer = buffer, .place = task->lane->place, .writes = mode & GPUBUF_WRITE};
    const gpubuf_status status =
        GPUBUF_FLOW_CALL(&buffer->runtime->flow, fix, task, mode, &added->token);
    if (status != GPUBUF_OK) {
        free(added);
        return status;
    }
    if (buffer->acquisition) {
        end(storage, buffer->acquisition);
    }
    added->pointer = task->accesses[0].pointer;
    region_index_add(&storage->acquisitions.index, &added->node, set_of(task->lane),
                     &task->accesses[0].region);
    buffer->acquisition = added;
    return GPUBUF_OK;
}

gpubuf_status acquisitions_add(gpubuf_buffer *buffer, gpubuf_task *task, gpubuf_mode mode,
                               void **out)
{
    if (!task->count) {
        *out = NULL;
        return GPUBUF_OK;
    }
    mutex_take(&buffer->storage->acquisitions.lock);
    end_elsewhere(&task->accesses[0], task->lane); /* those made while the prepare waited */
    const struct acquisition *const former = buffer->acquisition;
    const bool serves = former && (former->writes || !(mode & GPUBUF_WRITE));
    const gpubuf_status status = serves ? GPUBUF_OK : fix_in_flow(buffer, task, mode);
    if (status == GPUBUF_OK) {
        *out = buffer->acquisition->pointer;
    }
    drop_lock(buffer->storage);
    buffer->storage->acquisitions.calls++;
    return status;
}

void acquisitions_end_elsewhere(const gpubuf_task *task)
{
    for (size_t i = 0; i < task->count; i++) {
        struct storage *const storage = storage_of(&task->accesses[i]);
        if (has_any(storage)) {
            mutex_take(&storage->acquisitions.lock);
            end_elsewhere(&task->accesses[i], task->lane);
            drop_lock(storage);
        }
    }
}

void acquisitions_end_at(const gpubuf_access *access, int place)
{
    struct storage *const storage = storage_of(access);
    if (!has_any(storage)) {
        return;
    }
    mutex_take(&storage->acquisitions.lock);
    struct region_search search = region_search_of(&access->region, 0, UINTPTR_MAX);
    for (struct acquisition *found; (found = find_next(storage, &search));) {
        if (found->place == place) {
            end(storage, found);
        }
    }
    drop_lock(storage);
}

void acquisitions_end_of(gpubuf_buffer *buffer)
{
    if (!has_any(buffer->storage)) {
        return;
    }
    mutex_take(&buffer->storage->acquisitions.lock);
    if (buffer->acquisition) {
        end(buffer->storage, buffer->acquisition);
    }
    drop_lock(buffer->storage);
}

void acquisitions_end_all(struct storage *storage)
{
    if (!has_any(storage)) {
        return;
    }
    const gpubuf_region all = region_between(0, storage->for_flow.bytes);
    mutex_take(&storage->acquisitions.lock);
    end_found(storage, region_search_of(&all, 0, UINTPTR_MAX));
    drop_lock(storage);
}
