/*
 * NaNs for the bytes that a kernel must not read. They spread into its results, and their random
 * payload, the mark, then says where they came from.
 */
#ifndef PLUGINS_FLOW_CHECK_NANS_H
#define PLUGINS_FLOW_CHECK_NANS_H

#include <gpubuf/flow.h>

typedef struct nan_mark {
    uint32_t words[2];  /* they repeat from the start of an image */
    bool is_for_halves; /* it then has too few random bits to be known again */
} nan_mark;

/* A new mark, which is a NaN for the floating-point types that fit elements of that size. */
nan_mark nan_mark_make(uint64_t seed, size_t element_size);

void nan_fill(nan_mark mark, unsigned char *image, size_t offset, size_t bytes);

/* Queues the same for one row of a shadow on the timeline's device, in whole marks. */
gpubuf_status nan_fill_device(const gpubuf_services *services, gpubuf_timeline *timeline,
                              nan_mark mark, unsigned char *shadow, const gpubuf_region *row);

/* Whether so many bytes, from the start of a mark on, hold nothing else. */
bool nan_fills(nan_mark mark, const unsigned char *start, size_t bytes);

enum {
    /* The marks of two buffers. Data with more is not made of floats, and may match by chance. */
    MAX_NANS_SEEN = 4
};

/* The different words in an action's results that could be part of a mark. All zero is none. */
typedef struct nans_seen {
    size_t count; /* above MAX_NANS_SEEN once there are too many */
    uint32_t words[MAX_NANS_SEEN];
} nans_seen;

void nans_look(nans_seen *seen, const unsigned char *image, const gpubuf_region *region);

/* How many of the mark's two words were seen. Each has 17 random bits, so two are proof. */
int nans_of_mark(const nans_seen *seen, nan_mark mark);

#endif
