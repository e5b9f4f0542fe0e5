/*
 * The pool alone, between a model of the core and a model of an upstream. Addresses are never
 * touched. The rig ends the test if memory is reused or given back ahead of work on it.
 */
#ifndef TESTS_STRATEGY_POOL_RIG_H
#define TESTS_STRATEGY_POOL_RIG_H

#include "plugins/strategy/pool/pool.h"

enum {
    RIG_STREAMS = 4,
    RIG_CPU = -1, /* in place of a stream */
};

typedef struct rig_settings {
    bool slabs;
    bool no_gpu;          /* ordinary memory, of which none is ever said to be free */
    size_t limit;         /* zero: none */
    size_t device_bytes;  /* zero: 16 GiB */
    size_t address_bytes; /* the most that can be reserved in all; zero: any */
} rig_settings;

typedef struct rig_counts {
    size_t taken, peak; /* bytes */
    size_t grows, refusals, releases, reserves, polls, host_waits, stream_waits;
} rig_counts;

extern rig_counts rig;

void rig_open(rig_settings settings);

/* Ends the pool, which must give everything back. */
void rig_close(void);

/* Allocates on a stream's lane, which then waits for the fences that come with the block. */
gpubuf_status rig_try_alloc(int stream, size_t bytes, gpubuf_block *out);
gpubuf_block rig_alloc(int stream, size_t bytes);

/* New work on a stream. */
gpubuf_fence rig_work(int stream);

void rig_free_behind(gpubuf_block freed, const gpubuf_fence *fences, size_t count);

/* Frees behind new work on each stream whose bit is set in `streams`. */
void rig_free(gpubuf_block freed, unsigned streams);

/* Lets all that is queued on a stream finish, without the core's knowing until it asks. */
void rig_finish(int stream);

void rig_trim(void);

/* Another program now holds so much of the device. */
void rig_take_memory(size_t bytes);

/* Ends the test unless all the pool's lists, bitmaps and sums agree. */
void rig_walk(void);

#endif
