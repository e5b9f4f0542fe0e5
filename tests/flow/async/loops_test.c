/* Loops larger than the GPU: what is moved, that the results are right, and that nothing blocks. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

#include <stdlib.h>

/* Half of the layers fit, beside the small buffers. */
#define LAYER (2 * MIB)
#define LIMIT "gpubuf.device_limit=26MiB"

enum {
    LAYERS = 24,
    FITTING = 12,
    /* Only these words of a layer are ever written, which keeps the copies cheap. */
    USED_WORDS = 64,
    USED_BYTES = USED_WORDS * WORD,
    WARM_PASSES = 4,
    COUNTED_PASSES = 4,
    /* The room that the schedule may leave for transfers, in layers. */
    MOST_SPARE = 4,
    MOST_UPLOADED = COUNTED_PASSES * (LAYERS - FITTING + MOST_SPARE) * USED_BYTES
};

typedef struct {
    fixture here;
    gpubuf_buffer *layers[LAYERS];
    uint32_t values[LAYERS];
    gpubuf_buffer *seen;  /* word i is what the last kernel on layer i read there */
    gpubuf_buffer *table; /* in one test: as a language model's embeddings, which dwarf a layer */
    uint64_t random;
} network;

static gpubuf_operand used_part(gpubuf_buffer *layer, gpubuf_mode mode)
{
    return gpubuf_range(layer, mode, 0, USED_WORDS);
}

static void write_on(network *net, gpubuf_context *context, size_t index)
{
    fill_operand(context, used_part(net->layers[index], GPUBUF_WRITE), ++net->values[index]);
}

static network open_network(const test_stack *stack, const char *const *settings)
{
    network net = {.here = open_fixture_with_streams(stack, settings), .random = 1};
    net.seen = new_filled(net.here.device, 0);
    for (size_t i = 0; i < LAYERS; i++) {
        net.layers[i] = new_words(net.here.runtime, LAYER / WORD);
        net.values[i] = (uint32_t)(1000 * i);
        write_on(&net, net.here.host, i);
    }
    return net;
}

static void close_network(const network *net)
{
    for (size_t i = 0; i < LAYERS; i++) {
        uint32_t last = 0;
        ASSERT_OK(gpubuf_get_data(net->layers[i], &last, USED_WORDS - 1, 1, 1));
        cr_assert_eq(last, net->values[i]);
        ASSERT_OK(gpubuf_buffer_release(net->layers[i]));
    }
    ASSERT_OK(gpubuf_buffer_release(net->seen));
    gpubuf_runtime *const runtime = net->here.runtime;
    cr_assert_eq(counter(runtime, "bytes_fetched_ahead"),
                 counter(runtime, "bytes_fetched_ahead_used") +
                     counter(runtime, "bytes_fetched_ahead_wasted"));
    close_fixture(&net->here);
}

static void run_kernel(const network *net, gpubuf_context *context, gpubuf_buffer *layer,
                       size_t index)
{
    gpubuf_operand operands[] = {used_part(layer, GPUBUF_READ),
                                 gpubuf_range(net->seen, GPUBUF_WRITE, index, 1)};
    gpubuf_action *const action = prepare(context, operands, 2);
    kernel_copy(context, operands[1].pointer, operands[0].pointer, 1);
    ASSERT_OK(gpubuf_register_action(action));
}

static void read_layer(const network *net, size_t index)
{
    run_kernel(net, net->here.device, net->layers[index], index);
}

static void require_seen(const network *net)
{
    uint32_t seen[LAYERS];
    ASSERT_OK(gpubuf_get_data(net->seen, seen, 0, 1, LAYERS));
    cr_assert_arr_eq(seen, net->values, sizeof seen);
}

typedef void pass_function(network *net);

/* The bytes that the warm passes upload. */
static uint64_t run_passes(network *net, pass_function *pass)
{
    uint64_t before = 0;
    for (int i = 0; i < WARM_PASSES + COUNTED_PASSES; i++) {
        before = i == WARM_PASSES ? counter(net->here.runtime, "bytes_to_device") : before;
        pass(net);
    }
    return counter(net->here.runtime, "bytes_to_device") - before;
}

static void forward(network *net)
{
    for (size_t i = 0; i < LAYERS; i++) {
        read_layer(net, i);
    }
    require_seen(net);
}

TEST_FLOWS_ON(MIRRORED_STACKS, loops, give_the_right_results)
{
    network net = open_network(stack, SETTINGS(LIMIT));
    run_passes(&net, forward);
    close_network(&net);
}

TEST_ON(DEFAULT_STACK, loops, upload_only_what_cannot_stay_and_do_so_ahead)
{
    network net = open_network(stack, SETTINGS(LIMIT));
    cr_assert_leq(run_passes(&net, forward), MOST_UPLOADED);
    const uint64_t uploaded = counter(net.here.runtime, "bytes_to_device");
    const uint64_t guessed = counter(net.here.runtime, "bytes_fetched_ahead");
    forward(&net);
    cr_assert_gt(counter(net.here.runtime, "bytes_to_device"), uploaded);
    cr_assert_eq(counter(net.here.runtime, "bytes_to_device") - uploaded,
                 counter(net.here.runtime, "bytes_fetched_ahead") - guessed);
    close_network(&net);
}

TEST_ON(DEFAULT_STACK, loops, are_left_to_lru_by_one_key)
{
    network net = open_network(stack, SETTINGS(LIMIT, "async.learn_loops=false"));
    cr_assert_eq(run_passes(&net, forward), COUNTED_PASSES * LAYERS * USED_BYTES);
    REQUIRE_COUNTER(&net.here, "bytes_fetched_ahead", 0);
    close_network(&net);
}

TEST_ON(DEFAULT_STACK, loops, that_fit_are_not_watched)
{
    network net = open_network(stack, NULL);
    for (int i = 0; i < WARM_PASSES; i++) {
        write_on(&net, net.here.host, 0);
        for (size_t layer = 0; layer < LAYERS; layer++) {
            read_layer(&net, layer);
        }
    }
    const uint64_t recorded = counter(net.here.runtime, "events_recorded");
    for (size_t layer = 1; layer < LAYERS; layer++) {
        read_layer(&net, layer);
    }
    REQUIRE_COUNTER(&net.here, "events_recorded", recorded);
    REQUIRE_COUNTER(&net.here, "bytes_fetched_ahead", 0);
    close_network(&net);
}

static void skipping_some(network *net)
{
    for (size_t i = 0; i < LAYERS; i++) {
        if (random_below(&net->random, 12) != 0) {
            read_layer(net, i);
        }
    }
}

static void on_two_streams(network *net)
{
    for (size_t i = 0; i < LAYERS; i++) {
        run_kernel(net, net->here.on[i % 2], net->layers[i], i);
    }
    require_seen(net);
}

static void shuffled(network *net)
{
    for (size_t i = 0; i < LAYERS; i++) {
        read_layer(net, i * 7 % LAYERS);
    }
    require_seen(net);
}

static void with_temporaries(network *net)
{
    for (size_t i = 0; i < LAYERS; i++) {
        gpubuf_buffer *const temporary = new_words(net->here.runtime, USED_WORDS);
        gpubuf_operand operands[] = {used_part(net->layers[i], GPUBUF_READ),
                                     gpubuf_writes(temporary)};
        gpubuf_action *const action = prepare(net->here.device, operands, 2);
        kernel_copy(net->here.device, operands[1].pointer, operands[0].pointer, USED_WORDS);
        ASSERT_OK(gpubuf_register_action(action));
        run_kernel(net, net->here.device, temporary, i);
        ASSERT_OK(gpubuf_buffer_release(temporary));
    }
    require_seen(net);
}

static void updating(network *net)
{
    for (size_t i = 0; i < LAYERS; i++) {
        read_layer(net, i);
    }
    require_seen(net);
    write_on(net, net->here.host, 0);
    write_on(net, net->here.device, LAYERS / 2);
}

/* Each phase is learned after the last, with no restart. */
TEST_ON(DEFAULT_STACK, loops, of_other_shapes_are_learned_one_after_another)
{
    pass_function *const phases[] = {forward,        shuffled, with_temporaries,
                                     on_two_streams, updating, skipping_some};
    network net = open_network(stack, SETTINGS(LIMIT));
    for (size_t i = 0; i < COUNT_OF(phases); i++) {
        const uint64_t uploaded = run_passes(&net, phases[i]);
        cr_assert_leq(uploaded, MOST_UPLOADED + COUNTED_PASSES * 2 * USED_BYTES,
                      "phase %zu: %ju layers", i, (uintmax_t)uploaded / USED_BYTES);
    }
    close_network(&net);
}

static void through_the_table(network *net)
{
    gpubuf_operand whole = gpubuf_reads(net->table);
    ASSERT_OK(gpubuf_register_action(prepare(net->here.device, &whole, 1)));
    forward(net);
}

TEST_ON(DEFAULT_STACK, loops, keep_an_outsized_copy_rather_than_room_for_it)
{
    network net = open_network(stack, SETTINGS("gpubuf.device_limit=36MiB"));
    net.table = new_words(net.here.runtime, 10 * LAYER / WORD);
    fill_operand(net.here.host, used_part(net.table, GPUBUF_WRITE), 1);
    const size_t fitting = FITTING - 5; /* the table takes ten, and the limit has five more */
    cr_assert_leq(run_passes(&net, through_the_table),
                  COUNTED_PASSES * (LAYERS - fitting + MOST_SPARE) * USED_BYTES);
    ASSERT_OK(gpubuf_buffer_release(net.table));
    close_network(&net);
}

static void training(network *net)
{
    for (size_t i = 0; i < LAYERS; i++) {
        ASSERT_OK(gpubuf_buffer_release(net->layers[i]));
        net->layers[i] = new_words(net->here.runtime, LAYER / WORD);
        write_on(net, net->here.device, i);
    }
    for (size_t i = LAYERS; i-- > 0;) {
        read_layer(net, i);
    }
    require_seen(net);
}

TEST_ON(DEFAULT_STACK, loops, know_buffers_that_are_made_anew_in_each_pass)
{
    network net = open_network(stack, SETTINGS(LIMIT));
    cr_assert_leq(run_passes(&net, training), MOST_UPLOADED);
    cr_assert_geq(counter(net.here.runtime, "bytes_fetched_ahead_used"),
                  COUNTED_PASSES * (LAYERS - FITTING) * USED_BYTES);
    close_network(&net);
}

static void at_random(network *net, size_t among)
{
    for (int i = 0; i < 600; i++) {
        /* The least of two draws favours the first layers, which is when LRU does well. */
        read_layer(net,
                   min_size(random_below(&net->random, among), random_below(&net->random, among)));
    }
}

TEST_ON(DEFAULT_STACK, loops, that_are_not_there_cost_little_more_than_lru)
{
    for (size_t among = FITTING + 2; among <= LAYERS; among += 10) {
        uint64_t uploaded[2];
        for (int learns = 0; learns <= 1; learns++) {
            network net = open_network(
                stack, SETTINGS(LIMIT, learns ? "async.learn_loops=on" : "async.learn_loops=off"));
            at_random(&net, among);
            uploaded[learns] = counter(net.here.runtime, "bytes_to_device");
            close_network(&net);
        }
        cr_assert_leq(uploaded[1] * 10, uploaded[0] * 11);
    }
}

TEST_ON(MIRRORED_STACKS, loops, sweep_the_windows_of_one_buffer_both_ways)
{
    enum {
        WINDOW = 64 * KIB / WORD,
        WINDOWS = 32
    };
    const fixture here = open_fixture(stack, SETTINGS("gpubuf.device_limit=1MiB"));
    gpubuf_buffer *const buffer = new_words(here.runtime, (size_t)WINDOWS * WINDOW);
    action_fill(here.host, buffer, 0);
    for (uint32_t pass = 0; pass < WARM_PASSES + COUNTED_PASSES; pass++) {
        for (size_t i = 0; i < WINDOWS; i++) {
            gpubuf_operand window = gpubuf_range(buffer, GPUBUF_READ_WRITE, i * WINDOW, WINDOW);
            gpubuf_action *const action = prepare(here.device, &window, 1);
            require_block_holds(here.device, window.pointer, pass, WINDOW);
            fill_rows(here.device, &window, pass + 1);
            ASSERT_OK(gpubuf_register_action(action));
        }
    }
    /* Without a pool the worker guesses, and the loop may keep ahead of it. */
    cr_assert(!stack->pooled || counter(here.runtime, "bytes_fetched_ahead_used") > 0);
    check_and_release(buffer, WARM_PASSES + COUNTED_PASSES);
    close_fixture(&here);
}

/* Under LRU these prepares would not block either: the pool hands memory on behind its fences. */
TEST_ON(DEFAULT_STACK, loops, never_block_behind_a_stalled_stream)
{
    network net = open_network(stack, SETTINGS(LIMIT));
    run_passes(&net, forward);
    stall(net.here.device);
    for (size_t i = 0; i < (size_t)2 * LAYERS; i++) {
        read_layer(&net, i % LAYERS);
    }
    resume(net.here.device);
    require_seen(&net);
    close_network(&net);
}

static bool has_guessed_more(const network *net, uint64_t than)
{
    return counter(net->here.runtime, "bytes_fetched_ahead") > than;
}

/* Each register is followed by guesses that wait for its stalled kernel, on the worker. */
TEST_ON(DEFAULT_STACK, loops, guess_from_pageable_memory_without_blocking_the_caller)
{
    network net = open_network(stack, SETTINGS(LIMIT, "gpubuf.host_limit=0"));
    run_passes(&net, forward);
    const uint64_t before = counter(net.here.runtime, "bytes_fetched_ahead");
    for (int pass = 0; pass < 1000 && !has_guessed_more(&net, before); pass++) {
        for (size_t i = 0; i < LAYERS; i++) {
            gpubuf_operand operands[] = {used_part(net.layers[i], GPUBUF_READ),
                                         gpubuf_range(net.seen, GPUBUF_WRITE, i, 1)};
            gpubuf_action *const action = prepare(net.here.device, operands, 2);
            stall(net.here.device);
            kernel_copy(net.here.device, operands[1].pointer, operands[0].pointer, 1);
            ASSERT_OK(gpubuf_register_action(action));
            resume(net.here.device);
        }
        require_seen(&net);
    }
    cr_assert(has_guessed_more(&net, before));
    close_network(&net);
}

TEST_ON(MIRRORED_STACKS, loops, leave_all_the_room_to_whoever_asks)
{
    network net = open_network(stack, SETTINGS(LIMIT));
    for (int round = 0; round < 3; round++) {
        run_passes(&net, forward);
        gpubuf_buffer *const large = new_words(net.here.runtime, 22 * MIB / WORD);
        gpubuf_operand operand = gpubuf_writes(large);
        gpubuf_action *action = NULL;
        ASSERT_OK(gpubuf_try_prepare_action(net.here.device, &operand, 1, &action));
        ASSERT_OK(gpubuf_cancel_action(action));
        ASSERT_OK(gpubuf_buffer_release(large));
        forward(&net);
        ASSERT_OK(gpubuf_free(net.here.device, new_block(net.here.device, 22 * MIB)));
    }
    close_network(&net);
}
