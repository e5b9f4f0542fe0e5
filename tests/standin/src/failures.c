/* Injected failures: which calls fail, and with what result. */
#include "tests/standin/src/driver.h"

void failure_arm_once(const char *name, uint64_t nth)
{
    driver.one_shot =
        (struct failure){.function = name ? function_named(name) : NULL, .countdown = nth};
    if (nth)
        driver.failed_call = NULL;
}

void failure_arm_persistent(const char *name, uint64_t nth, CUresult result)
{
    if (!nth)
        fatal("keep_failing", "calls are counted from 1");
    if (driver.persistent_count == MAX_PERSISTENT_FAILURES)
        fatal("keep_failing", "too many failures are armed at once");
    driver.persistent[driver.persistent_count++] = (struct failure){
        .function = name ? function_named(name) : NULL, .countdown = nth, .result = result};
    driver.failed_call = NULL;
}

void failures_disarm(void)
{
    driver.one_shot.countdown = 0;
    driver.persistent_count = 0;
}

static bool applies(const struct failure *failure, const struct function *function, unsigned traits)
{
    if (!failure->countdown)
        return false;
    return failure->function ? failure->function == function : !(traits & THREAD_STATE);
}

static CUresult inject(const struct failure *failure, const struct function *function,
                       unsigned traits)
{
    if (!driver.failed_call)
        driver.failed_call = function->name;
    driver.failed_calls++;
    if (failure->result != CUDA_SUCCESS)
        return failure->result;
    return traits & ALLOCATES ? shortage_result() : CUDA_ERROR_UNKNOWN;
}

CUresult failure_for_call(const struct function *function, unsigned traits)
{
    const struct failure *due = NULL;
    if (applies(&driver.one_shot, function, traits) && --driver.one_shot.countdown == 0)
        due = &driver.one_shot;
    for (size_t i = 0; i < driver.persistent_count; i++) {
        struct failure *failure = &driver.persistent[i];
        if (!applies(failure, function, traits))
            continue;
        if (failure->countdown > 1)
            failure->countdown--;
        else if (!due)
            due = failure;
    }
    return due ? inject(due, function, traits) : CUDA_SUCCESS;
}
