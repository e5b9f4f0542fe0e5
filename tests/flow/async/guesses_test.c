/* What a guess must never do to the program: block it, fail it, or spoil its capture or fork. */
#include "tests/support/actor.h"
#include "tests/support/fixture.h"
#include "tests/support/support.h"

#include <sys/wait.h>
#include <unistd.h>

#define LIMIT_BYTES MIB
#define LIMIT "gpubuf.device_limit=1MiB"
/* Every host side is then pageable, so the worker thread does the guessing. */
#define PAGEABLE SETTINGS(LIMIT, "gpubuf.host_limit=0")

enum {
    LAYERS = 12,
    LAYER_WORDS = 128 * KIB / WORD,
    USED_WORDS = 16,
    LEARNING_PASSES = 5
};

typedef struct {
    fixture here;
    gpubuf_buffer *layers[LAYERS];
    uint32_t pass;
} network;

/* Every other layer is smaller by that factor. */
static network open_network(const test_stack *stack, const char *const *settings, size_t factor)
{
    network net = {.here = open_fixture_with_streams(stack, settings)};
    for (size_t i = 0; i < LAYERS; i++) {
        const size_t words = factor == 1 ? LAYER_WORDS : 2 * LAYER_WORDS / (i % 2 ? factor : 1);
        net.layers[i] = new_words(net.here.runtime, words);
        fill_operand(net.here.host, gpubuf_range(net.layers[i], GPUBUF_WRITE, 0, USED_WORDS), 0);
    }
    return net;
}

static gpubuf_action *prepare_update(const network *net, size_t index, gpubuf_operand *operand)
{
    *operand = gpubuf_updates(net->layers[index]);
    return prepare(net->here.device, operand, 1);
}

/* With `stalled`, the stream stays so, and the worker has gone as far as it can. */
static void update(const network *net, size_t index, bool stalled)
{
    gpubuf_operand operand;
    gpubuf_action *const action = prepare_update(net, index, &operand);
    if (stalled) {
        stall(net->here.device);
    }
    kernel_fill(net->here.device, operand.pointer, net->pass, USED_WORDS);
    ASSERT_OK(gpubuf_register_action(action));
    other_threads_settle();
}

static void learn(network *net)
{
    for (int i = 0; i < LEARNING_PASSES; i++) {
        net->pass++;
        for (size_t index = 0; index < LAYERS; index++) {
            update(net, index, false);
        }
    }
    cr_assert_gt(counter(net->here.runtime, "bytes_fetched_ahead_used"), 0);
}

static void close_network(const network *net)
{
    for (size_t i = 0; i < LAYERS; i++) {
        uint32_t last = 0;
        ASSERT_OK(gpubuf_get_data(net->layers[i], &last, USED_WORDS - 1, 1, 1));
        cr_assert_eq(last, net->pass);
        ASSERT_OK(gpubuf_buffer_release(net->layers[i]));
    }
    close_fixture(&net->here);
}

TEST_ON(DEFAULT_STACK, guesses, a_write_back_behind_a_slow_kernel_keeps_no_writer_waiting)
{
    network net = open_network(stack, PAGEABLE, 1);
    learn(&net);
    for (size_t index = 0; index < LAYERS; index++) {
        gpubuf_operand operand;
        update(&net, index, true);
        ASSERT_OK(gpubuf_cancel_action(prepare_update(&net, index, &operand)));
        resume(net.here.device);
        other_threads_settle();
    }
    close_network(&net);
}

TEST_ON(DEFAULT_STACK, guesses, a_write_back_behind_a_slow_kernel_keeps_no_release_waiting)
{
    network net = open_network(stack, PAGEABLE, 1);
    for (size_t released = 0; released < LAYERS; released += 3) {
        learn(&net);
        for (size_t index = 0; index <= released; index++) {
            update(&net, index, index == released);
        }
        ASSERT_OK(gpubuf_buffer_release(net.layers[released]));
        resume(net.here.device);
        net.layers[released] = new_words(net.here.runtime, LAYER_WORDS);
    }
    learn(&net);
    close_network(&net);
}

/* The loop gives a small layer the room of a large one, so that they can follow each other. */
TEST_ON(MIRRORED_STACKS, guesses, leave_all_the_room_to_an_action_that_uses_what_they_fetched)
{
    network net = open_network(stack, SETTINGS(LIMIT), 4);
    for (size_t next = 1; next < LAYERS; next += 2) {
        learn(&net);
        for (size_t index = 0; index < next; index++) {
            update(&net, index, false);
        }
        const size_t rest = LIMIT_BYTES / WORD - gpubuf_buffer_length(net.layers[next]);
        gpubuf_buffer *const large = new_words(net.here.runtime, rest - 32 * KIB / WORD);
        gpubuf_operand operands[] = {gpubuf_reads(net.layers[next]), gpubuf_writes(large)};
        ASSERT_OK(gpubuf_cancel_action(prepare(net.here.device, operands, 2)));
        ASSERT_OK(gpubuf_buffer_release(large));
    }
    close_network(&net);
}

TEST_ON(DEFAULT_STACK, guesses, go_on_beside_a_capture_and_leave_it_whole)
{
    enum {
        CAPTURE_MODE_GLOBAL = 0
    };
    network net = open_network(stack, PAGEABLE, 1);
    learn(&net);
    gpubuf_context *const capturing = net.here.on[1];
    const gpubuf_stream stream = gpubuf_context_stream(capturing);
    ASSERT_OK(gpubuf_context_make_current(capturing));
    for (size_t index = 0; index < LAYERS; index++) {
        void *graph = NULL;
        update(&net, index, true);
        cr_assert_eq(
            DRIVER_CALL(cuStreamBeginCapture, (gpubuf_stream, int), stream, CAPTURE_MODE_GLOBAL),
            0);
        resume(net.here.device);
        other_threads_settle();
        cr_assert_eq(DRIVER_CALL(cuStreamEndCapture, (gpubuf_stream, void **), stream, &graph), 0);
        cr_assert_eq(DRIVER_CALL(cuGraphDestroy, (void *), graph), 0);
    }
    close_network(&net);
}

TEST_ON(DEFAULT_STACK, guesses, leave_a_forked_child_nothing_to_wait_for)
{
    network net = open_network(stack, PAGEABLE, 1);
    learn(&net);
    for (size_t index = 0; index < LAYERS; index++) {
        update(&net, index, true);
        const pid_t child = fork();
        if (child == 0) {
            _exit(gpubuf_buffer_release(net.layers[index]) != GPUBUF_ERROR_FORKED ||
                  gpubuf_close(net.here.runtime) != GPUBUF_ERROR_FORKED);
        }
        int status = -1;
        cr_assert(waitpid(child, &status, 0) == child && status == 0);
        resume(net.here.device);
    }
    close_network(&net);
}

static void trim_runtime(void *runtime)
{
    REQUIRE_OK(gpubuf_trim(runtime));
}

/* gpubuf_make_room() trims too, and its caller is about to take what is free. */
TEST_ON(DEFAULT_STACK, guesses, take_no_memory_after_a_trim_until_the_next_action)
{
    network net = open_network(stack, PAGEABLE, 1);
    learn(&net);
    actor trimmer;
    actor_start(&trimmer);
    for (size_t index = 0; index < LAYERS; index++) {
        update(&net, index, true);
        actor_begin(&trimmer, trim_runtime, net.here.runtime);
        actor_await_blocking(&trimmer);
        resume(net.here.device);
        actor_finish(&trimmer);
        const uint64_t when_trimmed = counter(net.here.runtime, "bytes_fetched_ahead");
        other_threads_settle();
        REQUIRE_COUNTER(&net.here, "bytes_fetched_ahead", when_trimmed);
    }
    actor_stop(&trimmer);
    const uint64_t before = counter(net.here.runtime, "bytes_fetched_ahead");
    learn(&net);
    cr_assert_gt(counter(net.here.runtime, "bytes_fetched_ahead"), before);
    close_network(&net);
}
