/* The reference model: byte by byte, and sharing no code with the library. */
#include "tests/model/shadow.h"

#include "tests/support/require.h"

#include <stdlib.h>
#include <string.h>

enum {
    ON_HOST = 1
};

static uint8_t bit_of(int place)
{
    return (uint8_t)(1U << (unsigned)(place + 1));
}

static size_t row_start(gpubuf_region region, size_t row)
{
    return region.offset + row * region.stride;
}

static void set_region(uint8_t *array, gpubuf_region region, uint8_t value)
{
    for (size_t row = 0; row < region.rows; row++) {
        memset(array + row_start(region, row), value, region.bytes);
    }
}

void shadow_init(shadow *self, size_t bytes)
{
    uint8_t *arrays = calloc(3, bytes);
    REQUIRE(arrays, "no memory for the model");
    *self = (shadow){bytes, arrays, arrays + bytes, arrays + 2 * bytes};
}

void shadow_resize(shadow *self, size_t bytes)
{
    shadow old = *self;
    const size_t kept = old.bytes < bytes ? old.bytes : bytes;
    shadow_init(self, bytes);
    memcpy(self->value, old.value, kept);
    memcpy(self->known, old.known, kept);
    memcpy(self->current, old.current, kept);
    shadow_free(&old);
}

void shadow_free(shadow *self)
{
    free(self->value);
}

void shadow_store(shadow *self, gpubuf_region region, const uint8_t *packed)
{
    for (size_t row = 0; row < region.rows; row++) {
        memcpy(self->value + row_start(region, row), packed + row * region.bytes, region.bytes);
    }
    set_region(self->known, region, UINT8_MAX);
}

void shadow_load(const shadow *self, gpubuf_region region, uint8_t *packed, uint8_t *known)
{
    for (size_t row = 0; row < region.rows; row++) {
        memcpy(packed + row * region.bytes, self->value + row_start(region, row), region.bytes);
        memcpy(known + row * region.bytes, self->known + row_start(region, row), region.bytes);
    }
}

void shadow_require(const shadow *self, gpubuf_region region, const uint8_t *packed)
{
    for (size_t row = 0; row < region.rows; row++) {
        const size_t start = row_start(region, row);
        const uint8_t *const end = self->known + start + region.bytes;
        for (const uint8_t *known = self->known + start;
             (known = memchr(known, UINT8_MAX, (size_t)(end - known))); known++) {
            const size_t at = (size_t)(known - self->known);
            const uint8_t seen = packed[row * region.bytes + at - start];
            REQUIRE(seen == self->value[at], "byte %zu is %#x, not %#x", at, seen, self->value[at]);
        }
    }
}

bool shadow_is_known(const shadow *self, gpubuf_region region)
{
    for (size_t row = 0; row < region.rows; row++) {
        if (memchr(self->known + row_start(region, row), 0, region.bytes)) {
            return false;
        }
    }
    return true;
}

void shadow_discard(shadow *self, gpubuf_region region)
{
    set_region(self->known, region, 0);
    set_region(self->current, region, 0);
}

/* Where a stale byte is current once it has been brought to `place`. */
static uint8_t fetch(uint8_t current, int place, bool peers, traffic *moved)
{
    if (place != GPUBUF_HOST && !(current & ON_HOST) && peers) {
        moved->between_devices++;
        return current | bit_of(place);
    }
    moved->to_host += !(current & ON_HOST);
    moved->to_device += place != GPUBUF_HOST;
    return (uint8_t)(current | ON_HOST | bit_of(place));
}

void shadow_read_at(shadow *self, gpubuf_region region, int place, bool peers, traffic *moved)
{
    for (size_t row = 0; row < region.rows; row++) {
        uint8_t *current = self->current + row_start(region, row);
        for (size_t i = 0; i < region.bytes; i++) {
            if (current[i] && !(current[i] & bit_of(place))) {
                current[i] = fetch(current[i], place, peers, moved);
            }
        }
    }
}

void shadow_write_at(shadow *self, gpubuf_region region, int place)
{
    set_region(self->current, region, bit_of(place));
}

bool shadow_has_current(const shadow *self, int place)
{
    for (size_t at = 0; at < self->bytes; at++) {
        if (self->current[at] & bit_of(place)) {
            return true;
        }
    }
    return false;
}

void shadow_evict(shadow *self, int device, traffic *moved)
{
    for (size_t at = 0; at < self->bytes; at++) {
        if (self->current[at] == bit_of(device)) {
            self->current[at] = fetch(self->current[at], GPUBUF_HOST, false, moved);
        }
        self->current[at] &= (uint8_t)~bit_of(device);
    }
}

bool regions_overlap(gpubuf_region a, gpubuf_region b)
{
    size_t row_a = 0;
    size_t row_b = 0;
    while (row_a < a.rows && row_b < b.rows) {
        if (row_start(a, row_a) + a.bytes <= row_start(b, row_b)) {
            row_a++;
        } else if (row_start(b, row_b) + b.bytes <= row_start(a, row_a)) {
            row_b++;
        } else {
            return true;
        }
    }
    return false;
}
