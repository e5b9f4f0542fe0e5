/* Counting a handle's fixes, and telling the flow of the distinct ones. */
#include "core/src/api/buffer/buffer.h"

#include <stdlib.h>

/* One fix, as the flow knows it. */
struct fixed_address {
    struct fixed_address *next;
    int place;
    const gpubuf_timeline *timeline;
    gpubuf_mode mode;
    void *token; /* the flow's; NULL for an empty buffer */
    void *pointer;
    size_t calls; /* in all of its runs */
};

/* Identical calls, one after another. */
struct fix_run {
    struct fix_run *next;
    struct fixed_address *address;
    size_t calls;
};

static struct fixed_address *find(const struct fixes *fixes, const gpubuf_lane *lane,
                                  gpubuf_mode mode)
{
    assert_locked(&fixes->lock);
    struct fixed_address *address = fixes->addresses;
    while (address && (address->place != lane->place || address->timeline != lane->timeline ||
                       address->mode != mode)) {
        address = address->next;
    }
    return address;
}

/* Takes `spare`, and frees it unless the call starts a run. */
static void count_call(struct fixes *fixes, struct fixed_address *address, struct fix_run *spare)
{
    assert_locked(&fixes->lock);
    address->calls++;
    if (fixes->runs && fixes->runs->address == address) {
        fixes->runs->calls++;
        free(spare);
    } else {
        *spare = (struct fix_run){fixes->runs, address, 1};
        fixes->runs = spare;
    }
}

static gpubuf_status fix_in_flow(const gpubuf_buffer *buffer, gpubuf_task *task, gpubuf_mode mode,
                                 struct fixed_address **out)
{
    struct fixed_address *const address = malloc(sizeof *address);
    if (!address) {
        return fail_malloc("a fixed address");
    }
    *address = (struct fixed_address){
        .place = task->lane->place, .timeline = task->lane->timeline, .mode = mode};
    if (task->count) {
        const gpubuf_status status =
            GPUBUF_FLOW_CALL(&buffer->runtime->flow, fix, task, mode, &address->token);
        if (status != GPUBUF_OK) {
            free(address);
            return status;
        }
        address->pointer = task->accesses[0].pointer;
    }
    *out = address;
    return GPUBUF_OK;
}

gpubuf_status fixes_add(gpubuf_buffer *buffer, gpubuf_task *task, gpubuf_mode mode, void **out)
{
    struct fixes *const fixes = &buffer->fixes;
    struct fix_run *const run = malloc(sizeof *run);
    if (!run) {
        return fail_malloc("a fixed address");
    }
    acquisitions_end_elsewhere(task); /* those made while the prepare waited */
    word_lock_take(&fixes->lock);
    struct fixed_address *address = find(fixes, task->lane, mode);
    if (!address) {
        /* Two threads may both get here. The flow then has two fixes, which does no harm. */
        word_lock_drop(&fixes->lock);
        const gpubuf_status status = fix_in_flow(buffer, task, mode, &address);
        if (status != GPUBUF_OK) {
            free(run);
            return status;
        }
        word_lock_take(&fixes->lock);
        address->next = fixes->addresses;
        fixes->addresses = address;
    }
    count_call(fixes, address, run);
    *out = address->pointer;
    word_lock_drop(&fixes->lock);
    return GPUBUF_OK;
}

static void unfix_in_flow(const gpubuf_buffer *buffer, struct fixed_address *address)
{
    if (address->token) {
        GPUBUF_FLOW_CALL(&buffer->runtime->flow, unfix, &buffer->storage->for_flow, address->token);
    }
    free(address);
}

/* Returns the address if that was its last call, and NULL if not. */
static struct fixed_address *uncount_call(struct fixes *fixes, struct fix_run **run_link)
{
    assert_locked(&fixes->lock);
    struct fix_run *const run = *run_link;
    struct fixed_address *const address = run->address;
    if (--run->calls == 0) {
        *run_link = run->next;
        free(run);
    }
    if (--address->calls > 0) {
        return NULL;
    }
    struct fixed_address **link = &fixes->addresses;
    while (*link != address) {
        link = &(*link)->next;
    }
    *link = address->next;
    return address;
}

bool fixes_undo_latest(gpubuf_buffer *buffer, int place)
{
    struct fixes *const fixes = &buffer->fixes;
    word_lock_take(&fixes->lock);
    struct fix_run **link = &fixes->runs;
    while (*link && (*link)->address->place != place) {
        link = &(*link)->next;
    }
    const bool found = *link != NULL;
    struct fixed_address *const unused = found ? uncount_call(fixes, link) : NULL;
    word_lock_drop(&fixes->lock);
    if (unused) {
        unfix_in_flow(buffer, unused);
    }
    return found;
}

bool fixes_exist(gpubuf_buffer *buffer)
{
    word_lock_take(&buffer->fixes.lock);
    const bool exist = buffer->fixes.addresses != NULL;
    word_lock_drop(&buffer->fixes.lock);
    return exist;
}

void fixes_undo_all(gpubuf_buffer *buffer)
{
    struct fixes *const fixes = &buffer->fixes;
    while (fixes->runs) {
        struct fix_run *const run = fixes->runs;
        fixes->runs = run->next;
        free(run);
    }
    while (fixes->addresses) {
        struct fixed_address *const address = fixes->addresses;
        fixes->addresses = address->next;
        unfix_in_flow(buffer, address);
    }
}
