/*
 * The pool alone, between a model of the core and a model of an upstream. Addresses are never
 * touched. The rig ends the test if memory is reused or given back ahead of work on it.
 */
#ifndef TESTS_STRATEGY_POOL_RIG_H
#define TESTS_STRATEGY_POOL_RIG_H

#include "plugins/strategy/pool/arena.h"

enum {
    RIG_STREAMS = 12, /* more than a heap has queues of deferred blocks */
    RIG_CPU = -1,     /* in place of a stream */
};

/* Names for streams, and a stream's bit in a set of them. */
enum {
    A,
    B,
    C
};
#define ON(stream) (1U << (unsigned)(stream))

typedef struct rig_settings {
    bool slabs;
    bool busy_slabs;     /* each comes with work of stream C still pending on it */
    bool no_gpu;         /* ordinary memory, of which none is ever said to be free */
    bool one_heap;       /* pool.context_cache = 0 */
    size_t chunk;        /* pool.chunk; zero: auto */
    size_t limit;        /* zero: none */
    size_t device_bytes; /* zero: 16 GiB */
    size_t headroom;
    size_t address_bytes; /* the most that can be reserved in all; zero: any */
} rig_settings;

typedef struct rig_counts {
    size_t taken, peak; /* bytes */
    size_t grows, refusals, releases, reserves, polls, host_waits, stream_waits, failed_waits;
} rig_counts;

extern rig_counts rig;

void rig_open(rig_settings settings);

/* Ends the pool, which must give everything back. */
void rig_close(void);

/* Allocates on a stream's lane, which then waits for the fences that come with the block. */
gpubuf_status rig_try_alloc(int stream, size_t bytes, gpubuf_block *out);
gpubuf_status rig_try_alloc_with(int stream, size_t bytes, uint64_t flags, gpubuf_block *out);
gpubuf_block rig_alloc(int stream, size_t bytes);

/* New work on a stream. */
gpubuf_fence rig_work(int stream);

void rig_free_behind(gpubuf_block freed, const gpubuf_fence *fences, size_t count);

/* Frees behind new work on each stream whose bit is set in `streams`. */
void rig_free(gpubuf_block freed, unsigned streams);

/* Lets all that is queued on a stream finish, without the core's knowing until it asks. */
void rig_finish(int stream);

typedef enum rig_trouble {
    RIG_HEALTHY,
    RIG_CAPTURING,       /* its fences can be neither recorded nor waited for */
    RIG_HOST_WAITS_FAIL, /* and no poll says that it is done */
} rig_trouble;

void rig_set_trouble(int stream, rig_trouble trouble);

typedef enum rig_call {
    RIG_GROWTH,  /* the upstream maps or allocates */
    RIG_RELEASE, /* it unmaps or frees */
    RIG_HOST_WAIT,
} rig_call;

/* Runs `other_thread` inside each such call, where the pool must hold no lock. NULL stops that. */
void rig_during(rig_call call, void (*other_thread)(void));

/* While on, the pool gets no host memory for more records of blocks. */
void rig_refuse_records(bool on);

void rig_trim(void);

/* What the pool has free or deferred, and what its limit still allows. */
size_t rig_unused_bytes(void);
size_t rig_room(void);

/* Another program now holds so much of the device. */
void rig_take_memory(size_t bytes);

/* Ends the test unless all the pool's lists, bitmaps and sums agree. */
void rig_walk(void);

#endif
