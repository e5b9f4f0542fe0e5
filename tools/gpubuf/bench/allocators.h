/* The allocators that replay traces, behind one interface so that one loop times them all. */
#ifndef TOOLS_GPUBUF_BENCH_ALLOCATORS_H
#define TOOLS_GPUBUF_BENCH_ALLOCATORS_H

#include "tools/gpubuf/bench/overlap.h"
#include "tools/gpubuf/bench/session.h"

/* An allocator from its cold start to its end. */
typedef struct allocator_run {
    const bench_session *session;
    size_t limit; /* of reserved bytes; zero is none */
    size_t stream_count;
    void **streams; /* for each of the trace's: a gpubuf_context, or a CUstream */
    gpubuf_runtime *runtime;
} allocator_run;

typedef struct bench_allocator {
    const char *name;
    bool takes_limit;
    double warm_target; /* how many times faster gpubuf is meant to be */
    void (*begin)(allocator_run *run);
    void *(*alloc)(const allocator_run *run, void *stream, size_t bytes); /* NULL: out of memory */
    void (*free)(const allocator_run *run, void *stream, live_block block);
    size_t (*end)(allocator_run *run); /* gives the most bytes reserved, or zero if unknown */
} bench_allocator;

enum {
    MAX_ALLOCATORS = 3
};

/* gpubuf, then the peer and the driver's pool where there are such. Gives how many. */
size_t allocators_list(const bench_session *session, bench_allocator out[MAX_ALLOCATORS]);

/* Loads the library of --peer, which stays loaded. */
struct bench_peer *allocators_load_peer(const char *path);

#endif
