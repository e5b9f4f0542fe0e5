/* Records what kernels saw, and compares it with the model. */
#include "tests/model/tape.h"

#include "tests/support/driver.h"
#include "tests/support/kernels.h"
#include "tests/support/random.h"
#include "tests/support/require.h"
#include "tests/support/stacks.h"

#include <stdlib.h>

enum {
    PORTABLE_AND_MAPPED = 3,
    STEP_BYTES = TAPE_BYTES / 4, /* more than any one step uses */
    STEP_READINGS = 256,
};

static void enter_device(gpubuf_runtime *runtime, int device)
{
    gpubuf_context *context = new_context(runtime, device);
    REQUIRE_OK(gpubuf_context_make_current(context));
    REQUIRE_OK(gpubuf_context_release(context));
}

/* The library must not come to depend on a context that the test left current. */
static void leave_device(void)
{
    REQUIRE(DRIVER_CALL(cuCtxSetCurrent, (void *), NULL) == 0, "cuCtxSetCurrent failed");
}

tape *tape_open(gpubuf_runtime *runtime)
{
    tape *self = malloc(sizeof *self);
    REQUIRE(self, "no memory for the tape");
    self->runtime = runtime;
    self->used = self->step = self->reading_count = 0;
    void *bytes = NULL;
    if (testing_opencl()) {
        bytes = opencl_allocate_host(TAPE_BYTES);
    } else if (gpubuf_has_device(runtime)) {
        enter_device(runtime, 0);
        (void)DRIVER_CALL(cuMemHostAlloc, (void **, size_t, unsigned), &bytes, TAPE_BYTES,
                          PORTABLE_AND_MAPPED);
        leave_device();
    } else {
        bytes = malloc(TAPE_BYTES);
    }
    REQUIRE(bytes, "no memory for the tape");
    self->bytes = bytes;
    return self;
}

static void check_reading(const tape *self, const tape_reading *reading)
{
    for (size_t at = reading->start; at < reading->start + reading->bytes; at++) {
        REQUIRE(((self->bytes[at] ^ self->expected[at]) & self->known[at]) == 0,
                "step %zu read %#x, not %#x, at byte %zu of its %zu", reading->step,
                self->bytes[at], self->expected[at], at - reading->start, reading->bytes);
    }
}

static void wait_for_all_kernels(const tape *self)
{
    if (testing_opencl()) {
        opencl_jobs_finish();
        return;
    }
    const int gpus = gpubuf_has_device(self->runtime) ? gpubuf_device_count(self->runtime) : 0;
    for (int device = 0; device < gpus; device++) {
        enter_device(self->runtime, device);
        REQUIRE(((int (*)(void))driver_function("cuCtxSynchronize"))() == 0,
                "cuCtxSynchronize failed");
        leave_device();
    }
}

static void check_and_rewind(tape *self)
{
    wait_for_all_kernels(self);
    for (size_t i = 0; i < self->reading_count; i++) {
        check_reading(self, &self->readings[i]);
    }
    self->used = self->reading_count = 0;
}

void tape_close(tape *self)
{
    check_and_rewind(self);
    if (testing_opencl()) {
        opencl_free_host(self->bytes);
    } else if (gpubuf_has_device(self->runtime)) {
        enter_device(self->runtime, 0);
        REQUIRE(DRIVER_CALL(cuMemFreeHost, (void *), self->bytes) == 0, "cuMemFreeHost failed");
        leave_device();
    } else {
        free(self->bytes);
    }
    free(self);
}

void tape_begin_step(tape *self, size_t step)
{
    self->step = step;
    if (self->used + STEP_BYTES > TAPE_BYTES ||
        self->reading_count + STEP_READINGS > TAPE_READINGS) {
        check_and_rewind(self);
    }
}

static size_t take(tape *self, size_t bytes)
{
    REQUIRE(bytes <= TAPE_BYTES - self->used, "one step used too much tape");
    self->used += bytes;
    return self->used - bytes;
}

const uint8_t *tape_noise(tape *self, uint64_t *random, size_t bytes)
{
    uint8_t *noise = self->bytes + take(self, bytes);
    random_fill(random, noise, bytes);
    return noise;
}

void tape_read(tape *self, gpubuf_context *context, placed_region from)
{
    const gpubuf_region region = from.region;
    const size_t start = take(self, region_size(region));
    REQUIRE(self->reading_count < TAPE_READINGS, "one step made too many readings");
    self->readings[self->reading_count++] = (tape_reading){start, region_size(region), self->step};
    shadow_load(from.shadow, region, self->expected + start, self->known + start);
    kernel_move(context, (gpubuf_move){self->bytes + start, from.pointer, region.bytes, region.rows,
                                       region.bytes, from.pitch});
}

void tape_write(tape *self, gpubuf_context *context, placed_region to, uint64_t *random)
{
    const gpubuf_region region = to.region;
    const uint8_t *noise = tape_noise(self, random, region_size(region));
    shadow_store(to.shadow, region, noise);
    kernel_move(context, (gpubuf_move){to.pointer, noise, region.bytes, region.rows, to.pitch,
                                       region.bytes});
}
