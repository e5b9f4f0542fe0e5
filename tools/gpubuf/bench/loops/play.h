/* Runs a program through the public API. */
#ifndef TOOLS_GPUBUF_BENCH_LOOPS_PLAY_H
#define TOOLS_GPUBUF_BENCH_LOOPS_PLAY_H

#include "tools/gpubuf/bench/loops/program.h"

typedef enum loop_schedule {
    SCHEDULE_LEARNED,
    SCHEDULE_LRU,
    SCHEDULE_BY_HAND,
    SCHEDULES
} loop_schedule;

typedef struct loop_setup {
    const bench_session *session;
    const loop_program *program;
    double seconds_of_work; /* how long kernels run for a `work` of 1 */
    char *wrapped;          /* for the loaded buffers, unless they are page-locked */
} loop_setup;

typedef struct loop_result {
    double seconds, bytes_moved; /* the means over the timed passes */
    double last_start, last_end; /* of the last pass, by bench_seconds */
} loop_result;

/* Ends the command if any kernel, or the host, reads a word other than the last one written. */
loop_result loop_play(const loop_setup *setup, loop_schedule schedule);

#endif
