/* What a library exports so that turns.c can time its tasks beside gpubuf's actions, with
 * gpubuf_peer_name. */
#ifndef TESTS_BENCH_PEERS_TASKS_H
#define TESTS_BENCH_PEERS_TASKS_H

#include <gpubuf/types.h>

/* Makes `buffers` buffers, all current. False if it cannot. */
GPUBUF_API bool peer_tasks_begin(size_t buffers);

/*
 * Runs empty tasks. Task i updates buffer i and reads the two after it, wrapping around. False
 * unless all of them ran.
 */
GPUBUF_API bool peer_tasks_run(size_t count);

GPUBUF_API void peer_tasks_end(void);

#endif
