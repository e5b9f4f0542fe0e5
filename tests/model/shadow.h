/* What the promises say of one buffer, in plain arrays: each byte's value, and where it is current.
 */
#ifndef TESTS_MODEL_SHADOW_H
#define TESTS_MODEL_SHADOW_H

#include <gpubuf/flow.h>

typedef struct {
    size_t bytes;
    uint8_t *value;
    uint8_t *known;   /* 0xFF where the value is specified, else 0 */
    uint8_t *current; /* a bit for the host, then one for each device; 0 if never written */
} shadow;

typedef struct {
    uint64_t to_device, to_host, between_devices;
} traffic;

void shadow_init(shadow *self, size_t bytes);
/* New bytes were never written. */
void shadow_resize(shadow *self, size_t bytes);
void shadow_free(shadow *self);

/* Values. `packed` holds the region's rows with no gaps. */
void shadow_store(shadow *self, gpubuf_region region, const uint8_t *packed);
void shadow_load(const shadow *self, gpubuf_region region, uint8_t *packed, uint8_t *known);
void shadow_require(const shadow *self, gpubuf_region region, const uint8_t *packed);
bool shadow_is_known(const shadow *self, gpubuf_region region);
void shadow_discard(shadow *self, gpubuf_region region);

/* Validity. A `place` is a device or GPUBUF_HOST; what must move is added to `moved`. */
void shadow_read_at(shadow *self, gpubuf_region region, int place, bool peers, traffic *moved);
void shadow_write_at(shadow *self, gpubuf_region region, int place);
bool shadow_has_current(const shadow *self, int place);
void shadow_evict(shadow *self, int device, traffic *moved);

bool regions_overlap(gpubuf_region a, gpubuf_region b);

static inline gpubuf_region contiguous(size_t offset, size_t bytes)
{
    return (gpubuf_region){.offset = offset, .bytes = bytes, .rows = 1, .stride = bytes};
}

static inline size_t region_size(gpubuf_region region)
{
    return region.bytes * region.rows;
}

static inline size_t region_span(gpubuf_region region)
{
    return (region.rows - 1) * region.stride + region.bytes;
}

#endif
