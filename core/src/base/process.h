/* Telling this process from the one that forked it. */
#ifndef CORE_SRC_BASE_PROCESS_H
#define CORE_SRC_BASE_PROCESS_H

#include <gpubuf/types.h>

/* Counts the forks that led to this process. Hidden, so that the fast paths read it directly. */
extern __attribute__((visibility("hidden"))) unsigned fork_generation;

/* Comes before anything that remembers fork_generation. */
gpubuf_status watch_for_forks(void);

#endif
