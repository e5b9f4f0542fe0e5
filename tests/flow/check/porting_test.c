/* The mistakes that porters make, under the `check` flow; and correct programs that come close. */
#include "tests/flow/check/bench.h"

#include <math.h>

#define WRONG_STREAM "action \"step\" wrote buffer \"grid\" from the default stream"
#define OVERREAD "action \"step\" read buffer \"grid\" outside the declared range"

/* So that a busy machine cannot make a pause run out. A correct test never waits it out. */
#define LONG_PAUSE "check.pause_ms=5000"

static gpubuf_action *begin_pair(gpubuf_context *context, gpubuf_operand *operands)
{
    gpubuf_action *action = NULL;
    ASSERT_OK(gpubuf_prepare_action_with(context, operands, 2, 0, "step", &action));
    return action;
}

static void copy_words(gpubuf_context *context, void *to, const void *from, size_t words)
{
    kernel_move(context, (gpubuf_move){.to = to, .from = from, .bytes = words * WORD, .rows = 1});
}

static void require_nan(gpubuf_buffer *buffer, size_t element)
{
    float value = 0;
    ASSERT_OK(gpubuf_get_data(buffer, &value, element, 1, 1));
    cr_assert(isnan(value), "element %zu is %g", element, (double)value);
}

static void synchronize(gpubuf_stream stream)
{
    cr_assert_eq(DRIVER_CALL(cuStreamSynchronize, (gpubuf_stream), stream), 0);
}

/* The first launch loads the kernel, which may wait for every stream. */
static const bench *open_cuda_bench(const test_stack *stack, const char *const *settings)
{
    if (stack->opencl) {
        cr_skip_test("OpenCL has no default stream");
    }
    const bench *at = open_bench(stack, settings);
    ASSERT_OK(gpubuf_context_make_current(at->here.device));
    void *block = NULL;
    ASSERT_OK(gpubuf_malloc(at->here.device, WORD, &block));
    kernel_fill(at->here.device, block, 0, 1);
    ASSERT_OK(gpubuf_context_synchronize(at->here.device));
    ASSERT_OK(gpubuf_free(at->here.device, block));
    return at;
}

/* A launch and not a memset, as on a GPU. */
static void spread_first_word(gpubuf_stream stream, uint32_t *words, size_t to)
{
    stream_move(stream, (gpubuf_move){.to = words + to, .from = words, .bytes = WORD, .rows = 1});
}

TEST_ON(GPU_STACKS, porting, a_launch_on_the_default_stream)
{
    const bench *at = open_cuda_bench(stack, SETTINGS(LONG_PAUSE));
    const gpubuf_stream defaults[] = {NULL, PER_THREAD_STREAM};
    for (size_t i = 0; i < COUNT_OF(defaults); i++) {
        gpubuf_operand operand = gpubuf_updates(at->grid);
        gpubuf_action *action = begin_step(at->here.device, &operand);
        spread_first_word(defaults[i], operand.pointer, 700 + i);
        ASSERT_FINDING(gpubuf_register_action(action), WRONG_STREAM);
    }
    close_bench(at, 2);
}

TEST_ON(DEFAULT_STACK, porting, a_launch_on_another_stream_that_the_program_waits_for)
{
    const bench *at = open_cuda_bench(stack, SETTINGS(LONG_PAUSE));
    const gpubuf_stream streams[] = {NULL, new_stream(at->here.device)};
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        gpubuf_operand operand = gpubuf_tile(at->grid, GPUBUF_READ_WRITE, 8, 16, 4, 64);
        gpubuf_action *action = begin_step(at->here.device, &operand);
        stream_fill(streams[i], (uint32_t *)operand.pointer + operand.pitch, FILLER + i, 16);
        synchronize(streams[i]);
        ASSERT_FINDING(gpubuf_register_action(action), WRONG_STREAM);
    }
    destroy_stream(streams[1]);
    close_bench(at, 2);
}

TEST_ON(DEFAULT_STACK, porting, a_launch_on_the_default_stream_before_a_device_wide_wait)
{
    standin_or_skip(); /* a GPU would need a pause that is both short and long enough */
    const bench *at = open_cuda_bench(stack, NULL);
    gpubuf_operand operand = gpubuf_writes(at->grid);
    gpubuf_action *action = begin_step(at->here.device, &operand);
    stream_fill(NULL, operand.pointer, FILLER, WORDS);
    cr_assert_eq(((int (*)(void))driver_function("cuCtxSynchronize"))(), 0);
    ASSERT_FINDING(gpubuf_register_action(action), WRONG_STREAM);
    close_bench(at, 1);
}

TEST_ON(DEFAULT_STACK, porting, the_default_stream_is_caught_in_wrapped_and_large_buffers)
{
    const bench *at = open_cuda_bench(stack, SETTINGS(LONG_PAUSE));
    const size_t words = 300007;
    void *block = NULL;
    gpubuf_buffer *wrapped = NULL;
    ASSERT_OK(gpubuf_malloc(at->here.device, words * WORD, &block));
    kernel_fill(at->here.device, block, 0, words);
    ASSERT_OK(gpubuf_buffer_wrap(at->here.device, block, words, WORD, NULL, &wrapped));
    gpubuf_operand operand = gpubuf_updates(wrapped);
    gpubuf_action *action = begin_step(at->here.device, &operand);
    stream_fill(NULL, (uint32_t *)block + words / 2, FILLER, words / 32);
    ASSERT_FINDING(gpubuf_register_action(action), "wrote buffer #2 from the default stream");
    ASSERT_OK(gpubuf_buffer_release(wrapped));
    ASSERT_OK(gpubuf_free(at->here.device, block));
    close_bench(at, 1);
}

TEST_ON(DEFAULT_STACK, porting, a_kernel_on_the_default_stream_reads_nans)
{
    const bench *at = open_cuda_bench(stack, SETTINGS(LONG_PAUSE));
    void *sum = NULL;
    ASSERT_OK(gpubuf_malloc(at->here.device, WORD, &sum));
    ASSERT_OK(gpubuf_context_synchronize(at->here.device));
    gpubuf_operand operand = gpubuf_reads(at->grid);
    gpubuf_action *action = begin_step(at->here.device, &operand);
    stream_move(NULL, (gpubuf_move){.to = sum, .from = operand.pointer, .bytes = WORD, .rows = 1});
    ASSERT_OK(gpubuf_register_action(action));
    require_block_holds(at->here.device, sum, UINT32_MAX, 1);
    require_numbered(at->here.host, gpubuf_reads(at->grid));
    ASSERT_OK(gpubuf_free(at->here.device, sum));
    close_bench(at, 0);
}

TEST_ON(DEFAULT_STACK, porting, other_streams_may_be_used_when_they_are_ordered)
{
    const bench *at = open_cuda_bench(stack, NULL);
    gpubuf_context *const device = at->here.device;
    gpubuf_operand operand = gpubuf_writes(at->grid);

    for (uint32_t way = 0; way < 2; way++) {
        gpubuf_action *action = begin_step(device, &operand);
        ASSERT_OK(way ? gpubuf_wait_till_ready(action) : gpubuf_context_synchronize(device));
        stream_fill(NULL, operand.pointer, way, WORDS);
        synchronize(NULL);
        ASSERT_OK(gpubuf_register_action(action));
        require_buffer_holds(at->grid, way);
    }

    gpubuf_stream special = NULL;
    ASSERT_OK(gpubuf_context_special_stream(device, &special));
    gpubuf_action *action = begin_step(device, &operand);
    ASSERT_OK(gpubuf_begin_transfer(device));
    stream_fill(special, operand.pointer, 2, WORDS);
    ASSERT_OK(gpubuf_commit_transfer(device));
    ASSERT_OK(gpubuf_register_action(action));
    require_buffer_holds(at->grid, 2);

    gpubuf_context *legacy = NULL;
    ASSERT_OK(gpubuf_context_borrow(at->here.runtime, 0, NULL, &legacy));
    action_fill(legacy, at->grid, 3);
    require_buffer_holds(at->grid, 3);
    ASSERT_OK(gpubuf_context_release(legacy));
    close_bench(at, 0);
}

TEST_ON(DEFAULT_STACK, porting, a_default_stream_that_is_busy_with_other_work_is_no_finding)
{
    const bench *at = open_cuda_bench(stack, NULL);
    stall_stream(NULL);
    action_fill(at->here.device, at->grid, FILLER);
    resume_stream(NULL);
    require_buffer_holds(at->grid, FILLER);
    close_bench(at, 0);
}

TEST_ON(DEFAULT_STACK, porting, pauses_that_run_out_become_rare)
{
    const standin_controls *driver = standin_or_skip();
    const bench *at = open_cuda_bench(stack, SETTINGS("check.pause_ms=10"));
    gpubuf_operand operand = gpubuf_updates(at->grid);
    for (int round = 0; round < 200; round++) {
        gpubuf_action *action = begin_step(at->here.device, &operand);
        ASSERT_OK(gpubuf_context_synchronize(at->here.device));
        ASSERT_OK(gpubuf_register_action(action));
    }
    cr_assert(driver->calls("cuLaunchHostFunc") >= 25 && driver->calls("cuLaunchHostFunc") < 150);
    close_bench(at, 0);
    gpubuf_runtime *runtime = NULL;
    ASSERT_ERROR(try_open_stack(&at->stack, SETTINGS("check.pause_ms=99999999"), &runtime),
                 GPUBUF_ERROR_CONFIG, "check.pause_ms");
}

static uint32_t *old_pointer(const bench *at, gpubuf_buffer *buffer)
{
    gpubuf_operand operand = gpubuf_updates(buffer);
    ASSERT_OK(gpubuf_register_action(begin_step(at->here.device, &operand)));
    return operand.pointer;
}

TEST_ON(GPU_STACKS, porting, a_device_pointer_written_after_its_action)
{
    const bench *at = open_bench(stack, NULL);
    uint32_t *old = old_pointer(at, at->grid);
    gpubuf_operand operand = gpubuf_updates(at->grid);
    gpubuf_action *action = begin_step(at->here.device, &operand);
    kernel_fill(at->here.device, old + 5, FILLER, 1);
    ASSERT_FINDING(gpubuf_register_action(action), STALE);

    /* Outside any action, and then the result is asked for. */
    kernel_fill(at->here.device, old_pointer(at, at->grid), FILLER, WORDS);
    uint32_t word = 0;
    ASSERT_FINDING(gpubuf_get_data(at->grid, &word, 0, 1, 1), STALE);
    require_numbered(at->here.host, gpubuf_reads(at->grid));
    close_bench(at, 2);
}

TEST_ON(GPU_STACKS, porting, a_device_pointer_read_after_its_action)
{
    const bench *at = open_bench(stack, NULL);
    gpubuf_buffer *result = new_words(at->here.runtime, 2);
    const uint32_t *old = old_pointer(at, at->grid);
    gpubuf_operand operand = gpubuf_writes(result);
    gpubuf_action *action = begin_step(at->here.device, &operand);
    copy_words(at->here.device, operand.pointer, old + 40, 2);
    ASSERT_FINDING(gpubuf_register_action(action), STALE);
    require_nan(result, 0);
    require_nan(result, 1);
    ASSERT_OK(gpubuf_buffer_release(result));
    close_bench(at, 1);
}

TEST_ON(DEFAULT_STACK, porting, a_device_pointer_written_much_later_is_found_in_turn_or_at_close)
{
    const bench *at = open_bench(stack, NULL);
    uint32_t *older = old_pointer(at, at->grid);
    uint32_t *old = old_pointer(at, at->grid);
    for (int round = 0; round < 20; round++) {
        action_touch(at->here.device, gpubuf_reads(at->grid));
    }
    kernel_fill(at->here.device, old, FILLER, 1);
    for (int round = 0; round < 50; round++) {
        (void)step(at->here.device, gpubuf_updates(at->grid), 0, 1);
    }
    REQUIRE_COUNTER(&at->here, "check_findings", 1);
    kernel_fill(at->here.device, older, FILLER, 1);
    ASSERT_OK(gpubuf_buffer_release(at->grid));
    ASSERT_OK(gpubuf_context_release(at->here.device));
    ASSERT_OK(gpubuf_context_release(at->here.host));
    ASSERT_FINDING(gpubuf_close(at->here.runtime), STALE);
    require_driver_holds_nothing();
}

TEST_ON(MIRRORED_STACKS, porting, old_shadows_give_way_to_the_program)
{
    const bench *at =
        open_bench(stack, SETTINGS("gpubuf.device_limit=8MiB", "check.shadow_limit=8MiB"));
    gpubuf_buffer *medium = new_words(at->here.runtime, MIB / WORD);
    gpubuf_buffer *large = new_words(at->here.runtime, 6 * MIB / WORD);
    for (int round = 0; round < 2; round++) {
        for (uint32_t i = 0; i < 8; i++) {
            action_fill(at->here.device, medium, i);
        }
        REQUIRE_COUNTER(&at->here, "check_unguarded", 0);
        void *block = NULL;
        if (round == 0) {
            ASSERT_OK(gpubuf_malloc(at->here.device, 6 * MIB, &block));
            ASSERT_OK(gpubuf_free(at->here.device, block));
        } else {
            action_fill(at->here.device, large, 1);
        }
    }
    ASSERT_OK(gpubuf_buffer_release(medium));
    ASSERT_OK(gpubuf_buffer_release(large));
    close_bench(at, 0);
}

/* Copies the declared words of the grid to `result`, each from `shift` words further on. */
static gpubuf_status shift_copy(gpubuf_context *context, gpubuf_operand from, gpubuf_buffer *result,
                                ptrdiff_t shift)
{
    gpubuf_operand operands[] = {from, gpubuf_range(result, GPUBUF_WRITE, 0, from.length)};
    gpubuf_action *action = begin_pair(context, operands);
    copy_words(context, operands[1].pointer, (uint32_t *)operands[0].pointer + shift, from.length);
    return gpubuf_register_action(action);
}

TEST_ON(ALL_STACKS, porting, a_forgotten_halo)
{
    const bench *at = open_bench(stack, NULL);
    gpubuf_buffer *result = new_words(at->here.runtime, WORDS);
    const gpubuf_operand middle = gpubuf_range(at->grid, GPUBUF_READ, 100, 50);
    ASSERT_OK(shift_copy(at->here.device, middle, result, 0));
    ASSERT_FINDING(shift_copy(at->here.device, middle, result, 2), OVERREAD);
    require_nan(result, 48);
    require_nan(result, 49);
    ASSERT_FINDING(
        shift_copy(at->here.host, gpubuf_range(at->grid, GPUBUF_READ, 0, WORDS), result, -2),
        OVERREAD);

    /* One word could be chance, but not twice running. */
    ASSERT_OK(shift_copy(at->here.device, middle, result, 0));
    ASSERT_OK(shift_copy(at->here.device, middle, result, -1));
    require_nan(result, 0);
    ASSERT_FINDING(shift_copy(at->here.device, middle, result, -1), OVERREAD);
    ASSERT_OK(gpubuf_buffer_release(result));
    close_bench(at, 3);
}

TEST_ON(ALL_STACKS, porting, a_forgotten_plane_of_a_wrapped_grid)
{
    enum {
        PLANE = 64 * 64, /* four times the margin */
        PLANES = 8
    };
    static float cells[PLANES * PLANE];
    const bench *at = open_bench(stack, NULL);
    gpubuf_buffer *grid = NULL;
    gpubuf_buffer *result = new_words(at->here.runtime, PLANE);
    ASSERT_OK(gpubuf_buffer_wrap_host(at->here.runtime, cells, COUNT_OF(cells), WORD, &grid));
    ASSERT_OK(gpubuf_buffer_set_label(grid, "grid"));
    const gpubuf_operand plane = gpubuf_range(grid, GPUBUF_READ, (size_t)4 * PLANE, PLANE);
    for (ptrdiff_t planes = -4; planes <= 3; planes += 7) {
        ASSERT_FINDING(shift_copy(at->here.device, plane, result, planes * PLANE), OVERREAD);
        require_nan(result, 0);
        require_nan(result, PLANE - 1);
    }
    ASSERT_OK(gpubuf_buffer_release(grid));
    ASSERT_OK(gpubuf_buffer_release(result));
    close_bench(at, 2);
}

TEST_ON(ALL_STACKS, porting, a_box_without_its_halo)
{
    const size_t side = 64;
    const size_t plane = side * side;
    const bench *at = open_bench(stack, NULL);
    gpubuf_buffer *cube = new_numbered(&at->here, 8 * plane);
    const ptrdiff_t neighbours[] = {-2, -(ptrdiff_t)side, -(ptrdiff_t)plane, 4 * (ptrdiff_t)plane};
    for (size_t i = 0; i < COUNT_OF(neighbours); i++) {
        gpubuf_operand operands[] = {
            gpubuf_box(cube, GPUBUF_READ, 2 * plane + 2 * side + 2, 4, 4, side, 4, plane),
            gpubuf_range(at->grid, GPUBUF_WRITE, 0, 2)};
        gpubuf_action *action = begin_pair(at->here.device, operands);
        copy_words(at->here.device, operands[1].pointer,
                   (uint32_t *)operands[0].pointer + neighbours[i], 2);
        ASSERT_FINDING(gpubuf_register_action(action), "read buffer #2 outside the declared range");
    }
    ASSERT_OK(gpubuf_buffer_release(cube));
    close_bench(at, COUNT_OF(neighbours));
}

/* Runs `out[i] = in[i - 1] - 2 * in[i] + in[i + 1]` with no halo, on new buffers of that type. */
#define REQUIRE_STENCIL_IS_CAUGHT(at, type)                                                        \
    do {                                                                                           \
        gpubuf_buffer *in = NULL;                                                                  \
        gpubuf_buffer *out = NULL;                                                                 \
        ASSERT_OK(gpubuf_buffer_create((at)->here.runtime, 64, sizeof(type), &in));                \
        ASSERT_OK(gpubuf_buffer_create((at)->here.runtime, 10, sizeof(type), &out));               \
        ASSERT_OK(gpubuf_buffer_fill(in, (at)->here.host, &(type){1}));                            \
        gpubuf_operand operands[] = {gpubuf_range(in, GPUBUF_READ, 8, 10), gpubuf_writes(out)};    \
        gpubuf_action *action = begin_pair((at)->here.device, operands);                           \
        const type *x = operands[0].pointer;                                                       \
        for (int i = 0; i < 10; i++) {                                                             \
            ((type *)operands[1].pointer)[i] = x[i - 1] - 2 * x[i] + x[i + 1];                     \
        }                                                                                          \
        ASSERT_FINDING(gpubuf_register_action(action), "its results hold the NaNs");               \
        ASSERT_OK(gpubuf_buffer_release(in));                                                      \
        ASSERT_OK(gpubuf_buffer_release(out));                                                     \
    } while (0)

TEST_ON(CPU_STACKS, porting, nans_are_traced_through_arithmetic)
{
    const bench *at = open_bench(stack, NULL);
    REQUIRE_STENCIL_IS_CAUGHT(at, float);
    REQUIRE_STENCIL_IS_CAUGHT(at, double);
    close_bench(at, 2);
}

TEST_ON(CPU_STACKS, porting, guards_are_nans_for_halves_too)
{
    const bench *at = open_bench(stack, NULL);
    gpubuf_buffer *halves = NULL;
    ASSERT_OK(gpubuf_buffer_create(at->here.runtime, 3, sizeof(uint16_t), &halves));
    gpubuf_operand operand = gpubuf_writes(halves);
    gpubuf_action *action = begin_step(at->here.device, &operand);
    for (size_t i = 3; i < 7; i++) {
        /* That is a NaN as a bfloat16, and so as a half. */
        cr_assert_gt(((uint16_t *)operand.pointer)[i] & 0x7FFF, 0x7F80);
    }
    ASSERT_OK(gpubuf_cancel_action(action));
    ASSERT_OK(gpubuf_buffer_release(halves));
    close_bench(at, 0);
}

TEST_ON(CPU_STACKS, porting, arithmetic_on_a_guard_is_a_stray_write)
{
    const bench *at = open_bench(stack, NULL);
    gpubuf_operand operand = gpubuf_range(at->grid, GPUBUF_READ_WRITE, 0, 10);
    for (size_t past = 10; past < 12; past++) {
        gpubuf_action *action = begin_step(at->here.device, &operand);
        ((volatile float *)operand.pointer)[past] *= 2;
        ASSERT_FINDING(gpubuf_register_action(action), "outside the declared range");
    }
    close_bench(at, 2);
}

TEST_ON(CPU_STACKS, porting, the_programs_own_nans_are_no_finding)
{
    const bench *at = open_bench(stack, NULL);
    gpubuf_operand operand = gpubuf_updates(at->grid);
    /* Between them, the rounds write every word that a mark can have. */
    for (uint32_t round = 0; round < 2 * 2 * 65536 / WORDS; round++) {
        gpubuf_action *action = begin_step(at->here.device, &operand);
        for (uint32_t i = 0; i < WORDS; i++) {
            const uint32_t n = round * WORDS + i;
            ((uint32_t *)operand.pointer)[i] =
                0x7F810000U | (n & 1U) << 20U | (n & 2U) << 16U | n >> 2U;
        }
        ASSERT_OK(gpubuf_register_action(action));
    }
    const uint32_t common[] = {0x7FC00000U, 0xFFC00000U, 0x7FFFFFFFU, UINT32_MAX, 0x7FF80000U};
    for (size_t i = 0; i < 2 * COUNT_OF(common); i++) {
        action_fill(at->here.device, at->grid, common[i / 2]);
    }
    close_bench(at, 0);
}

TEST_ON(ALL_STACKS, porting, wrapped_memory_may_be_guarded_on_its_own_side)
{
    const bench *at = open_bench(stack, SETTINGS("check.shadow_wrapped=true"));
    void *block = NULL;
    gpubuf_buffer *wrapped = NULL;
    gpubuf_buffer *result = new_words(at->here.runtime, WORDS);
    ASSERT_OK(gpubuf_malloc(at->here.device, BYTES, &block));
    kernel_fill(at->here.device, block, 0, WORDS);
    ASSERT_OK(gpubuf_buffer_wrap(at->here.device, block, WORDS, WORD, NULL, &wrapped));
    ASSERT_FINDING(shift_copy(at->here.device, gpubuf_range(wrapped, GPUBUF_READ, 9, 9), result, 2),
                   "read buffer #3 outside the declared range");
    action_fill(at->here.device, wrapped, FILLER);
    ASSERT_OK(gpubuf_buffer_release(wrapped));
    require_block_holds(at->here.device, block, FILLER, WORDS);
    ASSERT_OK(gpubuf_free(at->here.device, block));
    ASSERT_OK(gpubuf_buffer_release(result));
    close_bench(at, 1);
}

TEST_ON(CPU_STACKS, porting, a_kernel_that_is_given_the_wrapped_host_array)
{
    const bench *at = open_bench(stack, NULL);
    uint32_t words[WORDS] = {0};
    gpubuf_buffer *wrapped = NULL;
    ASSERT_OK(gpubuf_buffer_wrap_host(at->here.runtime, words, WORDS, WORD, &wrapped));
    gpubuf_operand operand = gpubuf_updates(wrapped);
    gpubuf_action *action = begin_step(at->here.host, &operand);
    words[3] = 1;
    ASSERT_OK(gpubuf_register_action(action));
    action = begin_step(at->here.device, &operand);
    words[4] = 2;
    ASSERT_FINDING(gpubuf_register_action(action), "through the program's own pointer");
    ASSERT_OK(gpubuf_buffer_release(wrapped));
    cr_assert(words[3] == 1 && words[4] == 2);
    close_bench(at, 1);
}

static gpubuf_status wrap(const bench *at, uint32_t *words, size_t length, uint32_t flags,
                          gpubuf_buffer **out)
{
    const gpubuf_wrap_options options = {.size = sizeof options, .flags = flags};
    return gpubuf_buffer_wrap(at->here.host, words, length, WORD, &options, out);
}

TEST_ON(ALL_STACKS, porting, an_array_wrapped_twice)
{
    const bench *at = open_bench(stack, NULL);
    static uint32_t words[3 * WORDS];
    gpubuf_buffer *first = NULL;
    gpubuf_buffer *second = NULL;
    ASSERT_OK(wrap(at, words + 100, 100, 0, &first));
    ASSERT_OK(gpubuf_buffer_set_label(first, "first"));
    ASSERT_FINDING(wrap(at, words + 100, 100, 0, &second),
                   "wrapped twice: buffer \"first\" wraps 400 of its 400 bytes");
    ASSERT_FINDING(wrap(at, words + 199, 10, 0, &second), "wraps 4 of its 40 bytes");
    ASSERT_FINDING(wrap(at, words, 300, GPUBUF_WRAP_READ_ONLY, &second), "400 of its 1200 bytes");
    ASSERT_FINDING(gpubuf_buffer_replace_host(at->grid, words, NULL), "400 of its 4096 bytes");
    cr_assert_null(second);
    require_numbered(at->here.host, gpubuf_reads(at->grid));

    /* Neighbours; a buffer's own memory; and what another has let go of. */
    ASSERT_OK(wrap(at, words + 200, 100, 0, &second));
    ASSERT_OK(gpubuf_buffer_replace_host(first, words + 50, NULL));
    ASSERT_OK(gpubuf_buffer_release(second));
    ASSERT_OK(wrap(at, words + 150, 150, 0, &second));
    ASSERT_OK(gpubuf_buffer_release(second));
    ASSERT_OK(gpubuf_buffer_release(first));

    ASSERT_OK(wrap(at, words, 100, GPUBUF_WRAP_READ_ONLY, &first));
    ASSERT_OK(wrap(at, words, 100, GPUBUF_WRAP_READ_ONLY, &second));
    ASSERT_OK(gpubuf_buffer_release(first));
    ASSERT_FINDING(wrap(at, words + 99, 1, 0, &first), "wrapped twice");
    ASSERT_OK(gpubuf_buffer_release(second));
    close_bench(at, 5);
}
