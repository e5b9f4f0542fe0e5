/* DLPack export and import, with whichever dlpack.h the build found. */
#include "interop/dlpack/versioned.h"
#include "tests/interop/capture.h"
#include "tests/support/support.h"

#include <gpubuf/dlpack.h>

#include <pthread.h>

/* Those whose device side DLPack can describe. */
#define LENDING_STACKS(each, ...) CPU_STACKS(each, __VA_ARGS__) GPU_STACKS(each, __VA_ARGS__)

enum {
    WORDS = 24
};

static const DLDataType word = {kDLUInt, 32, 1};
static gpubuf_runtime *runtime;
static gpubuf_context *context;
static gpubuf_buffer *buffer;
static int deletions;

static void start(const test_stack *stack)
{
    runtime = open_stack(stack, NULL);
    context = new_context(runtime, 0);
    buffer = new_words(runtime, WORDS);
    action_fill(context, buffer, 7);
}

static void finish(void)
{
    ASSERT_OK(gpubuf_buffer_release(buffer));
    ASSERT_OK(gpubuf_context_release(context));
    close_without_leaks(runtime);
}

static gpubuf_dlpack_options as_words(uint32_t flags, intptr_t stream)
{
    return (gpubuf_dlpack_options){sizeof(gpubuf_dlpack_options), flags, word, .stream = stream};
}

static DLManagedTensor *exported(gpubuf_context *side, gpubuf_dlpack_options options)
{
    DLManagedTensor *tensor = NULL;
    ASSERT_OK(gpubuf_dlpack_export(buffer, side, &options, &tensor));
    return tensor;
}

static void count_deletion(DLManagedTensor *tensor)
{
    (void)tensor;
    deletions++;
}

static void *delete_tensor(void *tensor)
{
    ((DLManagedTensor *)tensor)->deleter(tensor);
    return NULL;
}

TEST_FLOWS_ON(LENDING_STACKS, export, shares_the_device_side)
{
    start(stack);
    gpubuf_dlpack_options options = as_words(0, 0);
    options.ndim = 3;
    options.shape = (const int64_t[]){2, 3, 4};
    DLManagedTensor *tensor = exported(context, options);
    const DLTensor *seen = &tensor->dl_tensor;
    cr_assert_eq(seen->device.device_type, stack_has_gpu(stack) ? kDLCUDA : kDLCPU);
    cr_assert_eq(seen->ndim, 3);
    cr_assert_arr_eq(seen->shape, options.shape, 3 * sizeof(int64_t));
    cr_assert_arr_eq(seen->strides, ((const int64_t[]){12, 4, 1}), 3 * sizeof(int64_t));
    require_block_holds(context, seen->data, 7, WORDS);
    kernel_fill(context, seen->data, 8, WORDS);
    require_buffer_holds(buffer, 8);
    tensor->deleter(tensor);
    finish();
}

TEST_ON(ALL_STACKS, export, outlives_every_handle_and_dies_on_another_thread)
{
    start(stack);
    gpubuf_context *host = new_context(runtime, GPUBUF_HOST);
    DLManagedTensor *tensor = exported(host, as_words(0, 0));
    ASSERT_OK(gpubuf_context_release(host));
    ASSERT_OK(gpubuf_context_release(context));
    ASSERT_OK(gpubuf_buffer_release(buffer));
    cr_assert_eq(tensor->dl_tensor.device.device_type, kDLCPU);
    cr_assert_eq(((uint32_t *)tensor->dl_tensor.data)[WORDS - 1], 7);
    pthread_t other;
    cr_assert_eq(pthread_create(&other, NULL, delete_tensor, tensor), 0);
    pthread_join(other, NULL);
    close_without_leaks(runtime);
}

TEST_ON(GPU_STACKS, export, makes_the_consumers_stream_wait_and_survives_its_end)
{
    start(stack);
    gpubuf_stream own = new_stream(context);
    gpubuf_stream streams[] = {(gpubuf_stream)1, (gpubuf_stream)2, own};
    for (uint32_t i = 0; i < 3; i++) {
        stall(context);
        action_fill(context, buffer, 1);
        DLManagedTensor *tensor =
            exported(context, as_words(GPUBUF_DLPACK_CONSUMER_STREAM, (intptr_t)streams[i]));
        stream_fill(streams[i], tensor->dl_tensor.data, 2 + i, WORDS);
        resume(context);
        if (streams[i] == own) {
            destroy_stream(own);
        }
        tensor->deleter(tensor);
        require_buffer_holds(buffer, 2 + i);
    }
    finish();
}

TEST_ON(DEFAULT_STACK, export, orders_nothing_for_minus_one_and_refuses_zero)
{
    const standin_controls *driver = standin_or_skip();
    start(stack);
    driver->reset_counters();
    DLManagedTensor *tensor = exported(context, as_words(GPUBUF_DLPACK_CONSUMER_STREAM, -1));
    cr_assert_eq(driver->calls("cuStreamWaitEvent") + driver->host_waits(), 0);
    tensor->deleter(tensor);
    const gpubuf_dlpack_options zero = as_words(GPUBUF_DLPACK_CONSUMER_STREAM, 0);
    ASSERT_ERROR(gpubuf_dlpack_export(buffer, context, &zero, &tensor), GPUBUF_ERROR_INVALID,
                 "legacy stream is 1");
    finish();
}

/* A lasting failure gets no handle: if no event can be recorded on one before the export returns,
   the stream may die, and the buffer's memory rightly stays out of use for good. */
static void sweep_failures(const test_stack *stack, bool persistent)
{
    const standin_controls *driver = standin_or_skip();
    bool failed = true;
    for (uint64_t nth = 1; failed; nth++) {
        driver->reset(NULL);
        driver->set_hardware(&(standin_hardware){.left_over_errors = true});
        start(stack);
        gpubuf_stream own = new_stream(context);
        const gpubuf_dlpack_options options =
            as_words(GPUBUF_DLPACK_CONSUMER_STREAM, persistent ? -1 : (intptr_t)own);
        DLManagedTensor *tensor = NULL;
        if (persistent) {
            ASSERT_OK(gpubuf_context_synchronize(context));
            driver->keep_failing(NULL, nth, 0);
        } else {
            driver->fail_call(nth);
        }
        if (gpubuf_dlpack_export(buffer, context, &options, &tensor) == GPUBUF_OK) {
            const standin_range read = {tensor->dl_tensor.data, 4, STANDIN_READ, 0, 0};
            cr_assert_eq(driver->launch(own, NULL, NULL, 0, &read, 1), 0);
            tensor->deleter(tensor);
        } else {
            cr_assert(driver->failed_call() && !tensor);
        }
        failed = driver->failed_call();
        driver->stop_failing();
        require_buffer_holds(buffer, 7);
        delete_tensor(exported(context, as_words(0, 0))); /* ends the loan that could not end */
        destroy_stream(own);
        finish();
        cr_assert(failed || nth > 3);
    }
}

TEST_ON(DEFAULT_STACK, export, survives_the_failure_of_each_driver_call)
{
    sweep_failures(stack, false);
}

TEST_ON(DEFAULT_STACK, export, survives_a_lasting_failure_from_each_driver_call_on)
{
    sweep_failures(stack, true);
}

TEST_ON(DEFAULT_STACK, export, keeps_its_memory_out_of_use_if_the_deleter_cannot_wait)
{
    const standin_controls *driver = standin_or_skip();
    start(stack);
    gpubuf_stream own = new_stream(context);
    DLManagedTensor *tensor =
        exported(context, as_words(GPUBUF_DLPACK_CONSUMER_STREAM, (intptr_t)own));
    stream_fill(own, tensor->dl_tensor.data, 1, WORDS);
    ASSERT_OK(gpubuf_buffer_release(buffer));
    driver->set_hardware(&(standin_hardware){.left_over_errors = true});
    driver->keep_failing("cuMemFree", 1, 0);
    tensor->deleter(tensor);
    cr_assert_eq(driver->failed_calls(), 1);
    driver->stop_failing();
    cr_assert_gt(counter(runtime, "pool_device_used"), 0);

    buffer = new_words(runtime, WORDS);
    action_fill(context, buffer, 2);
    delete_tensor(exported(context, as_words(0, 0)));
    require_buffer_holds(buffer, 2);
    destroy_stream(own);
    finish();
}

/* The deleter drops the buffer's last reference, and the next buffer may get the same memory. */
static void delete_during_capture(gpubuf_dlpack_options options, gpubuf_stream consumer,
                                  gpubuf_stream capturing)
{
    DLManagedTensor *tensor = exported(context, options);
    if (options.stream == -1) {
        ASSERT_OK(gpubuf_context_synchronize(context));
    }
    stream_fill(consumer, tensor->dl_tensor.data, 1, WORDS);
    ASSERT_OK(gpubuf_buffer_release(buffer));
    begin_raw_capture(capturing);
    tensor->deleter(tensor);
    end_raw_capture(capturing);
    buffer = new_words(runtime, WORDS);
    action_fill(context, buffer, 2);
    require_buffer_holds(buffer, 2);
}

TEST_ON(GPU_STACKS, export, may_be_deleted_while_any_stream_captures)
{
    start(stack);
    gpubuf_stream ours = gpubuf_context_stream(context);
    gpubuf_stream theirs = new_stream(context);
    gpubuf_stream blocking = new_blocking_stream();
    const gpubuf_stream capturing[] = {ours, theirs, blocking};
    const intptr_t consumers[] = {1, 2, (intptr_t)theirs};
    for (size_t i = 0; i < 3; i++) {
        delete_during_capture(as_words(0, 0), ours, capturing[i]);
        delete_during_capture(as_words(GPUBUF_DLPACK_CONSUMER_STREAM, -1), theirs, capturing[i]);
        for (size_t j = 0; j < 3; j++) {
            delete_during_capture(as_words(GPUBUF_DLPACK_CONSUMER_STREAM, consumers[j]),
                                  (gpubuf_stream)consumers[j], capturing[i]);
        }
    }
    destroy_stream(theirs);
    destroy_stream(blocking);
    finish();
}

TEST_ON(DEFAULT_STACK, export, may_be_deleted_during_a_capture_that_gpubuf_knows_of)
{
    start(stack);
    DLManagedTensor *tensor = exported(context, as_words(0, 0));
    kernel_fill(context, tensor->dl_tensor.data, 8, WORDS);
    ASSERT_OK(gpubuf_context_begin_capture(context));
    begin_raw_capture(gpubuf_context_stream(context));
    tensor->deleter(tensor);
    end_raw_capture(gpubuf_context_stream(context));
    ASSERT_OK(gpubuf_context_end_capture(context));
    require_buffer_holds(buffer, 8);
    finish();
}

TEST_ON(DEFAULT_STACK, export, to_a_capturing_stream_is_refused_harmlessly)
{
    start(stack);
    gpubuf_stream own = new_stream(context);
    const gpubuf_dlpack_options options = as_words(GPUBUF_DLPACK_CONSUMER_STREAM, (intptr_t)own);
    begin_raw_capture(own);
    ASSERT_ERROR(gpubuf_dlpack_export(buffer, context, &options, &(DLManagedTensor *){NULL}),
                 GPUBUF_ERROR_CAPTURING, "capturing");
    end_raw_capture(own);
    destroy_stream(own);
    finish();
}

TEST_ON(DEFAULT_STACK, export, may_be_deleted_after_the_program_resets_the_device)
{
    start(stack);
    DLManagedTensor *tensor =
        exported(context, as_words(GPUBUF_DLPACK_CONSUMER_STREAM, (intptr_t)new_stream(context)));
    cr_assert_eq(DRIVER_CALL(cuDevicePrimaryCtxReset, (int), 0), 0);
    tensor->deleter(tensor);
    int active = -1;
    cr_assert_eq(DRIVER_CALL(cuDevicePrimaryCtxGetState, (int, unsigned *, int *), 0,
                             &(unsigned){0}, &active),
                 0);
    cr_assert_eq(active, 0);
    finish();
}

TEST_ON(OPENCL_STACKS, opencl, is_neither_cuda_nor_the_cpu)
{
    start(stack);
    DLDevice device;
    ASSERT_OK(gpubuf_dlpack_device(context, &device));
    cr_assert_eq(device.device_type, kDLOpenCL);
    const gpubuf_dlpack_options options = as_words(0, 0);
    ASSERT_ERROR(gpubuf_dlpack_export(buffer, context, &options, &(DLManagedTensor *){NULL}),
                 GPUBUF_ERROR_UNSUPPORTED, "export on a host context");
    const DLDeviceType refused[] = {kDLCUDA, kDLCUDAManaged, kDLOpenCL};
    for (size_t i = 0; i < 3; i++) {
        DLManagedTensor tensor = {.dl_tensor = {&device, {refused[i], 0}, 0, word, NULL, NULL, 0}};
        ASSERT_STATUS(gpubuf_dlpack_import(context, &tensor, &(gpubuf_buffer *){NULL}),
                      GPUBUF_ERROR_UNSUPPORTED);
    }
    finish();
}

TEST_ON(CPU_STACKS, export, refuses_what_it_cannot_describe)
{
    start(stack);
    const uint32_t size = sizeof(gpubuf_dlpack_options);
    const struct {
        gpubuf_dlpack_options options;
        gpubuf_status status;
    } cases[] = {
        {{0, .dtype = word}, GPUBUF_ERROR_INVALID},
        {as_words(64, 0), GPUBUF_ERROR_INVALID},
        {as_words(GPUBUF_DLPACK_CONSUMER_STREAM, 1), GPUBUF_ERROR_INVALID},
        {as_words(GPUBUF_DLPACK_READ_ONLY, 0), GPUBUF_ERROR_UNSUPPORTED},
        {{size, .dtype = {kDLInt, 4, 1}}, GPUBUF_ERROR_UNSUPPORTED},
        {{size, .dtype = {kDLFloat, 64, 1}}, GPUBUF_ERROR_RANGE},
        {{size, 0, word, 1, (const int64_t[]){WORDS + 1}, 0}, GPUBUF_ERROR_RANGE},
        {{size, 0, word, 2, (const int64_t[]){-4, -6}, 0}, GPUBUF_ERROR_RANGE},
        {{size, 0, word, 2, (const int64_t[]){INT64_MAX, 2}, 0}, GPUBUF_ERROR_RANGE},
        {{size, 0, word, -1, (const int64_t[]){WORDS}, 0}, GPUBUF_ERROR_INVALID},
    };
    DLManagedTensor *tensor = NULL;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        ASSERT_STATUS(gpubuf_dlpack_export(buffer, context, &cases[i].options, &tensor),
                      cases[i].status);
    }
    const gpubuf_dlpack_options good = as_words(0, 0);
    ASSERT_STATUS(gpubuf_dlpack_export(NULL, context, &good, &tensor), GPUBUF_ERROR_INVALID);
    ASSERT_STATUS(gpubuf_dlpack_export(buffer, NULL, &good, &tensor), GPUBUF_ERROR_INVALID);
    ASSERT_STATUS(gpubuf_dlpack_export(buffer, context, NULL, &tensor), GPUBUF_ERROR_INVALID);
    ASSERT_STATUS(gpubuf_dlpack_export(buffer, context, &good, NULL), GPUBUF_ERROR_INVALID);
    cr_assert_null(tensor);
    finish();
}

TEST_FLOWS_ON(ALL_STACKS, import, writes_back_to_a_cpu_tensor_then_deletes_it)
{
    start(stack);
    uint32_t memory[1 + WORDS] = {0};
    DLManagedTensor tensor = {
        {memory, {kDLCPU, 0}, 3, word, (int64_t[]){4, 1, 6}, (int64_t[]){6, 99, 1}, sizeof *memory},
        .deleter = count_deletion};
    gpubuf_buffer *imported = NULL;
    ASSERT_OK(gpubuf_dlpack_import(context, &tensor, &imported));
    action_copy(context, imported, buffer);
    cr_assert_eq(deletions, 0);
    ASSERT_OK(gpubuf_buffer_release(imported));
    cr_assert_eq(deletions, 1);
    cr_assert(memory[0] == 0 && memory[1] == 7 && memory[WORDS] == 7);
    finish();
}

TEST_ON(GPU_STACKS, import, uses_a_gpu_tensor_in_place_behind_its_producer)
{
    start(stack);
    DLManagedTensor *tensor = exported(context, as_words(0, 0));
    kernel_fill(context, tensor->dl_tensor.data, 9, WORDS);
    gpubuf_buffer *imported = NULL;
    ASSERT_OK(gpubuf_dlpack_import(context, tensor, &imported));
    require_buffer_holds(imported, 9);
    void *address = NULL;
    ASSERT_OK(gpubuf_buffer_device_pointer(imported, context, GPUBUF_READ, &address));
    cr_assert_eq(address, tensor->dl_tensor.data);
    ASSERT_OK(gpubuf_buffer_release(imported));
    finish();
}

TEST_ON(CPU_STACKS, import, leaves_a_refused_tensor_to_the_caller)
{
    start(stack);
    uint32_t memory[6];
    int64_t shape[] = {2, 3};
    const struct {
        DLTensor tensor;
        const char *cause;
    } cases[] = {
        {{memory, {kDLCPU, 0}, 2, word, shape, (int64_t[]){1, 2}, 0}, "not dense"},
        {{memory, {kDLCUDA, 0}, 2, word, shape, NULL, 0}, "on GPU 0"},
        {{memory, {kDLVulkan, 0}, 2, word, shape, NULL, 0}, "neither the CPU nor CUDA"},
        {{memory, {kDLCPU, 0}, 2, word, NULL, NULL, 0}, "no shape"},
        {{NULL, {kDLCPU, 0}, 2, word, shape, NULL, 0}, "NULL"},
    };
    gpubuf_buffer *imported = NULL;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        DLManagedTensor tensor = {cases[i].tensor, .deleter = count_deletion};
        cr_assert_neq(gpubuf_dlpack_import(context, &tensor, &imported), GPUBUF_OK);
        cr_assert(strstr(gpubuf_last_error(), cases[i].cause), "%s", gpubuf_last_error());
    }
    ASSERT_STATUS(gpubuf_dlpack_import(context, NULL, &imported), GPUBUF_ERROR_INVALID);
    cr_assert(deletions == 0 && !imported);
    finish();
}

TEST_ON(LENDING_STACKS, versions, carry_read_only)
{
    start(stack);
    const gpubuf_dlpack_options options = as_words(GPUBUF_DLPACK_READ_ONLY, 0);
    struct DLManagedTensorVersioned *tensor = NULL;
    cr_assert(gpubuf_dlpack_has_versions());
    ASSERT_OK(gpubuf_dlpack_export_versioned(buffer, context, &options, &tensor));
    cr_assert_eq(tensor->version.major, 1);
    cr_assert_eq(tensor->flags, DLPACK_FLAG_BITMASK_READ_ONLY);

    gpubuf_buffer *imported = NULL;
    tensor->version.major = 2;
    ASSERT_ERROR(gpubuf_dlpack_import_versioned(context, tensor, &imported),
                 GPUBUF_ERROR_UNSUPPORTED, "DLPack 2");
    tensor->version.major = 1;
    ASSERT_OK(gpubuf_dlpack_import_versioned(context, tensor, &imported));
    cr_assert(gpubuf_buffer_is_read_only(imported));
    require_buffer_holds(imported, 7);
    ASSERT_OK(gpubuf_buffer_release(imported));
    finish();
}

TEST_ON(LENDING_STACKS, versions, a_copy_is_marked_and_has_bytes_of_its_own)
{
    start(stack);
    const gpubuf_dlpack_options options = as_words(GPUBUF_DLPACK_COPY, 0);
    DLManagedTensorVersioned *tensor = NULL;
    ASSERT_OK(gpubuf_dlpack_export_versioned(buffer, context, &options, &tensor));
    cr_assert_eq(tensor->flags, DLPACK_FLAG_BITMASK_IS_COPIED);
    action_fill(context, buffer, 8);

    gpubuf_buffer *imported = NULL;
    ASSERT_OK(gpubuf_dlpack_import_versioned(context, tensor, &imported));
    require_buffer_holds(imported, 7);
    action_fill(context, imported, 9);
    ASSERT_OK(gpubuf_buffer_release(imported));
    require_buffer_holds(buffer, 8);
    finish();
}
