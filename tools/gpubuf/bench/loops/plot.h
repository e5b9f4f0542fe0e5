/* A picture of one pass's kernels and copies over simulated time, under each schedule. */
#ifndef TOOLS_GPUBUF_BENCH_LOOPS_PLOT_H
#define TOOLS_GPUBUF_BENCH_LOOPS_PLOT_H

#include "common/simulated_clock.h"
#include "tools/gpubuf/bench/loops/play.h"

/* What the device did in one run. All zero is empty; free `work` afterwards. */
typedef struct loop_recording {
    const char *name;
    simulated_work *work;
    size_t count;
    loop_result result;
} loop_recording;

/* A simulated_observer, for a loop_recording. */
void loop_record(void *recording, const simulated_work *work);

/* Draws each one's last pass. Ends the command if the file cannot be written. */
void loop_plot(const char *path, const char *subject, const loop_recording *recordings,
               size_t count, double bound);

#endif
