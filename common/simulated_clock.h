/*
 * How a program reads the clock of a driver that simulates a GPU's timing. The tests' stand-in has
 * one when GPUBUF_STANDIN_CLOCK=1. Whoever shows a time from it must label it as simulated.
 */
#ifndef COMMON_SIMULATED_CLOCK_H
#define COMMON_SIMULATED_CLOCK_H

#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>

/* Each device has one of each, which does one thing at a time. */
typedef enum simulated_engine {
    SIMULATED_KERNELS, /* also memsets, and copies within the device */
    SIMULATED_UPLOADS,
    SIMULATED_DOWNLOADS,
    SIMULATED_ENGINES
} simulated_engine;

/* One kernel or copy that has ended. */
typedef struct simulated_work {
    int device;
    simulated_engine engine;
    double start, end; /* seconds */
} simulated_work;

/* May not call the driver or the clock. */
typedef void simulated_observer(void *user, const simulated_work *work);

typedef struct simulated_clock {
    bool (*is_on)(void);
    /* The calling thread's time. It passes in driver calls and in `spend`, and nowhere else. */
    double (*seconds)(void);
    /* The calling thread computes for that long. */
    void (*spend)(double seconds);
    /* The next kernel, copy or memset that this thread queues counts as a kernel of that length. */
    void (*next_is_kernel)(double seconds);
    /* From now on the observer is told of all work as it ends. NULL stops that. */
    void (*observe)(simulated_observer *observer, void *user);
    /* Later copies take their full time but move only their first `bytes`, so that gigabytes cost
       little to simulate. With zero they move everything again. */
    void (*shorten_copies)(size_t bytes);
} simulated_clock;

/* NULL unless libcuda.so.1 has been loaded, has a clock, and that is on. */
static inline const simulated_clock *simulated_clock_find(void)
{
    void *const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
    if (!driver) {
        return NULL;
    }
    const simulated_clock *const clock =
        (const simulated_clock *)dlsym(driver, "gpubuf_simulated_clock");
    dlclose(driver);
    return clock && clock->is_on() ? clock : NULL;
}

#endif
