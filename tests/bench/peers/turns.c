/*
 * Times gpubuf and its peers in one process, taking turns, and prints JSON for peer_figures.py.
 *
 *     turns TRACE PEER_LIBRARY...      one allocate or free of a warm replay
 *     turns --tasks PEER_LIBRARY       one action, or task, of three current operands
 *
 * gpubuf has its default stack, on the stand-in driver. A warm turn must make no driver call, so
 * none of the stand-in's own time is in a figure. The clock is the calling thread's CPU time.
 */
#include "common/compiler.h"
#include "tests/bench/peers/tasks.h"
#include "tests/bench/workloads.h"
#include "tests/support/driver.h"
#include "tests/support/require.h"
#include "tests/support/stacks.h"
#include "tools/gpubuf/bench/peer.h"
#include "tools/gpubuf/json.h"
#include "tools/gpubuf/trace/trace.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    WARM_UP_ROUNDS = 2,
    ROUNDS = 21,
    MAX_CONTENDERS = 4,
    ACTIONS_IN_A_TURN = 20000
};

typedef struct contender {
    const char *name;
    double (*take_turn)(void *state); /* gives nanoseconds for each operation */
    void *state;
} contender;

/* A trace on one allocator. All go through the same loop and the same kind of call. */
typedef struct replay {
    const trace *played;
    void *(*alloc)(size_t bytes, gpubuf_stream stream);
    void (*free)(void *pointer, gpubuf_stream stream);
    void (*free_sized)(void *pointer, size_t bytes, gpubuf_stream stream); /* or NULL */
    gpubuf_stream *streams;
    void **blocks; /* by slot */
} replay;

static double cpu_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return 1e9 * (double)now.tv_sec + (double)now.tv_nsec;
}

static json_t *take_turns(const contender *contenders, size_t count)
{
    json_t *times[MAX_CONTENDERS];
    for (size_t who = 0; who < count; who++) {
        times[who] = json_array();
    }
    for (size_t round = 0; round < WARM_UP_ROUNDS + ROUNDS; round++) {
        for (size_t turn = 0; turn < count; turn++) {
            const size_t who = (round + turn) % count;
            standin()->reset_counters();
            const double ns = contenders[who].take_turn(contenders[who].state);
            if (round >= WARM_UP_ROUNDS) {
                REQUIRE(cost_so_far().calls == 0, "a warm turn called the driver");
                json_append(&times[who], json_of_number(ns));
            }
        }
    }
    json_t *report = json_object();
    for (size_t who = 0; who < count; who++) {
        JSON_ADD(&report, {contenders[who].name, times[who]});
    }
    return report;
}

static FAST_PATH void free_block(const replay *self, const trace_event *event)
{
    void *const pointer = self->blocks[event->slot];
    if (self->free_sized) {
        self->free_sized(pointer, event->bytes, self->streams[event->stream]);
    } else {
        self->free(pointer, self->streams[event->stream]);
    }
    self->blocks[event->slot] = NULL;
}

static double replay_once(void *state)
{
    const replay self = *(replay *)state;
    const trace_event *const first = self.played->events;
    const trace_event *const end = first + self.played->event_count;
    const double start = cpu_nanoseconds();
    for (const trace_event *event = first; event < end; event++) {
        if (!event->is_free && event->bytes) {
            self.blocks[event->slot] = self.alloc(event->bytes, self.streams[event->stream]);
            REQUIRE(self.blocks[event->slot], "out of memory at row %u", event->row);
        } else if (self.blocks[event->slot]) {
            free_block(&self, event);
        }
    }
    const double ns = cpu_nanoseconds() - start;
    /* Going backwards, a slot's first event is the allocation of the block left in it, if any. */
    for (const trace_event *event = end; event-- > first;) {
        if (self.blocks[event->slot]) {
            free_block(&self, event);
        }
    }
    return ns / (double)self.played->event_count;
}

/* gpubuf's "streams" are its contexts. */
static void *own_alloc(size_t bytes, gpubuf_stream context)
{
    void *pointer = NULL;
    (void)gpubuf_malloc((gpubuf_context *)context, bytes, &pointer);
    return pointer;
}

static void own_free(void *pointer, gpubuf_stream context)
{
    (void)gpubuf_free((gpubuf_context *)context, pointer); /* a failure shows as a leak at close */
}

static void *open_peer(const char *path)
{
    void *const library = dlopen(path, RTLD_NOW);
    REQUIRE(library, "%s", dlerror());
    return library;
}

#define FIND(library, name) (__extension__(__typeof__(name) *) dlsym(library, #name))

static int compare_allocators(const char *path, char *const *peers, size_t peer_count)
{
    trace played;
    trace_error error;
    REQUIRE(trace_read(path, &played, &error), "%s: %s", path, error.text);
    REQUIRE(peer_count < MAX_CONTENDERS, "too many peers");
    const test_stack stack = stack_of(STACK_pool, FLOW_async);
    gpubuf_runtime *const runtime = open_stack(&stack, NULL);
    gpubuf_stream *const contexts = calloc(played.stream_count, sizeof(gpubuf_stream));
    gpubuf_stream *const streams = calloc(played.stream_count, sizeof(gpubuf_stream));
    void **const blocks = calloc(played.slot_count, sizeof *blocks);
    REQUIRE(contexts && streams && blocks, "out of host memory");
    for (size_t i = 0; i < played.stream_count; i++) {
        gpubuf_context *const context = new_context(runtime, 0);
        contexts[i] = (gpubuf_stream)context;
        streams[i] = gpubuf_context_stream(context);
    }

    replay replays[MAX_CONTENDERS] = {{&played, own_alloc, own_free, NULL, contexts, blocks}};
    contender contenders[MAX_CONTENDERS] = {{"gpubuf", replay_once, &replays[0]}};
    for (size_t who = 1; who <= peer_count; who++) {
        void *const peer = open_peer(peers[who - 1]);
        replays[who] = (replay){&played,
                                FIND(peer, gpubuf_peer_alloc),
                                FIND(peer, gpubuf_peer_free),
                                FIND(peer, gpubuf_peer_free_sized),
                                streams,
                                blocks};
        contenders[who] = (contender){FIND(peer, gpubuf_peer_name)(), replay_once, &replays[who]};
        FIND(peer, gpubuf_peer_begin)(0, 0);
    }
    json_t *const report = take_turns(contenders, peer_count + 1);

    for (size_t i = 0; i < played.stream_count; i++) {
        REQUIRE_OK(gpubuf_context_release((gpubuf_context *)contexts[i]));
    }
    close_without_leaks(runtime);
    free(contexts);
    free(streams);
    free(blocks);
    trace_free(&played);
    return json_print(report);
}

static double repeat_actions(void *action)
{
    const double start = cpu_nanoseconds();
    current_action_repeat(action, ACTIONS_IN_A_TURN);
    return (cpu_nanoseconds() - start) / ACTIONS_IN_A_TURN;
}

static double repeat_tasks(void *peer)
{
    const double start = cpu_nanoseconds();
    REQUIRE(FIND(peer, peer_tasks_run)(ACTIONS_IN_A_TURN), "not all of the peer's tasks ran");
    return (cpu_nanoseconds() - start) / ACTIONS_IN_A_TURN;
}

static int compare_tasks(const char *path)
{
    void *const peer = open_peer(path);
    REQUIRE(FIND(peer, peer_tasks_begin)(ROTATING_BUFFERS), "the peer did not start");
    current_action action;
    current_action_open(&action);
    const contender contenders[] = {{"gpubuf", repeat_actions, &action},
                                    {FIND(peer, gpubuf_peer_name)(), repeat_tasks, peer}};
    json_t *const report = take_turns(contenders, COUNT_OF(contenders));
    current_action_close(&action);
    FIND(peer, peer_tasks_end)();
    return json_print(report);
}

int main(int argc, char **argv)
{
    REQUIRE(argc > 2, "usage: turns TRACE PEER_LIBRARY... | turns --tasks PEER_LIBRARY");
    REQUIRE(standin(), "put the stand-in driver in LD_LIBRARY_PATH");
    return strcmp(argv[1], "--tasks") == 0
               ? compare_tasks(argv[2])
               : compare_allocators(argv[1], argv + 2, (size_t)argc - 2);
}
