/* Threads use the stand-in at once while another waits on a stalled stream. It is a plain program
   so that it also runs under ThreadSanitizer, and it links the exported symbols by name. */
#include "tests/standin/standin.h"

#include <cuda.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    WORKERS = 4,
    ROUNDS = 2000,
    SKIPPED = 77
};

#define CHECK(condition) check(condition, #condition)
#define OK(call) check((call) == CUDA_SUCCESS, #call)

static CUcontext context;

static void check(bool passed, const char *what)
{
    if (!passed) {
        (void)fprintf(stderr, "failed: %s\n", what);
        abort();
    }
}

static void count_call(void *calls)
{
    ++*(unsigned *)calls;
}

static void *work(void *unused)
{
    CUstream stream = NULL;
    CUevent event = NULL;
    void *word = NULL;
    unsigned calls = 0;
    OK(cuCtxSetCurrent(context));
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    OK(cuMemHostAlloc(&word, 4, 0));
    for (unsigned round = 1; round <= ROUNDS; round++) {
        CUdeviceptr address = 0;
        OK(cuMemAllocAsync(&address, 4, stream));
        OK(cuMemsetD32Async(address, round, 1, stream));
        OK(cuLaunchHostFunc(stream, count_call, &calls));
        OK(cuEventRecord(event, stream));
        OK(cuStreamWaitEvent(CU_STREAM_PER_THREAD, event, 0));
        OK(cuMemcpyDtoHAsync(word, address, 4, CU_STREAM_PER_THREAD));
        OK(cuMemFreeAsync(address, CU_STREAM_PER_THREAD));
        if (round % 2)
            standin_find()->run_pending(); /* runs the other threads' work too */
        OK(cuStreamSynchronize(CU_STREAM_PER_THREAD));
        CHECK(*(unsigned *)word == round && calls == round);
    }
    return unused;
}

static void *wait_for(void *stream)
{
    OK(cuStreamSynchronize(stream));
    return NULL;
}

int main(void)
{
    const standin_controls *standin = standin_find();
    if (!standin)
        return SKIPPED;
    CUstream stalled = NULL;
    pthread_t waiter;
    pthread_t workers[WORKERS];
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    OK(cuStreamCreate(&stalled, CU_STREAM_NON_BLOCKING));
    OK(standin->stall(stalled));
    CHECK(pthread_create(&waiter, NULL, wait_for, stalled) == 0);
    for (size_t i = 0; i < WORKERS; i++)
        CHECK(pthread_create(&workers[i], NULL, work, NULL) == 0);
    for (size_t i = 0; i < WORKERS; i++)
        pthread_join(workers[i], NULL);
    CHECK(standin->pending() == 1 && standin->resources().device_bytes == 0);
    OK(standin->release(stalled));
    pthread_join(waiter, NULL);
    return 0;
}
