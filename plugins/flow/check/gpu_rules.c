/* Reports, without a GPU, what would be GPUBUF_ERROR_BUSY with one. */
#include "plugins/flow/check/gpu_rules.h"

#include "common/try.h"
#include "plugins/flow/check/actions.h"

static bool is_writable_on_other_side(const buffer_record *buffer, const fixed_address *fix)
{
    const int other_side = fix->place == GPUBUF_HOST ? 0 : GPUBUF_HOST;
    if (!buffer->addresses_at[other_side - GPUBUF_HOST]) {
        return false;
    }
    const fixed_address *each = LIST_FIRST(&buffer->addresses);
    while (each && !(each->place == other_side && (each->mode & GPUBUF_WRITE) &&
                     region_overlaps(&each->region, &fix->region))) {
        each = LIST_NEXT(each, link);
    }
    return each != NULL;
}

gpubuf_status gpu_rules_check_fix(checker *check, const buffer_record *buffer,
                                  const fixed_address *fix)
{
    if (check->has_device || !(fix->mode & GPUBUF_WRITE)) {
        return GPUBUF_OK;
    }
    mutex_take(&check->lock);
    const bool is_second = is_writable_on_other_side(buffer, fix);
    mutex_drop(&check->lock);
    finding first = {0};
    if (is_second) {
        report(check, &first,
               "%s has a writable address fixed on its other side, so on a GPU a second one is "
               "GPUBUF_ERROR_BUSY; unfix that first, or take both with gpubuf_buffer_acquire()",
               buffer_name(buffer).text);
    }
    return finding_status(check, &first);
}

gpubuf_status gpu_rules_free_device(void *self, gpubuf_lane *lane, gpubuf_storage *storage,
                                    const gpubuf_region *region, bool *freed)
{
    checker *check = self;
    const buffer_record *buffer = record_of(check, storage);
    const bool is_callers = storage->wrapped.data && storage->wrapped.place == lane->place;
    finding first = {0};
    if (!check->has_device && !is_callers) {
        mutex_take(&check->lock);
        const bool is_fixed = buffer->addresses_at[lane->place - GPUBUF_HOST] != 0;
        mutex_drop(&check->lock);
        if (is_fixed || action_is_open_on(check, storage, lane->place)) {
            report(check, &first,
                   "the device side of %s %s, so on a GPU freeing it is GPUBUF_ERROR_BUSY",
                   buffer_name(buffer).text,
                   is_fixed ? "has an address out" : "is in an open action");
        }
    }
    TRY(finding_status(check, &first));
    return GPUBUF_FLOW_CALL(check->services->flow, free_device, lane, storage, region, freed);
}
