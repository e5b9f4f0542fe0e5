/* A model test for threads. Seeded random programs move five threads one call at a time, and a
   plain queue predicts each call: whether it succeeds, is busy or blocks, and when it gets its
   turn. Threads contend for ranges, with the last release of wrapped memory among them, or for
   memory.

   `turns [ranges|wrapped|memory|ended]`. STRESS_SEED and STRESS_ROUNDS may be set; STRESS_VERBOSE=1
   prints each step. It is plain C, to run under ThreadSanitizer. */
#include "tests/support/actor.h"
#include "tests/support/fixture.h"
#include "tests/support/log.h"
#include "tests/support/process.h"
#include "tests/support/random.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    THREADS = 5,
    SLOTS = 2, /* a thread's open actions, each on a context of its own */
    SHARED = 3,
    WRAPPED = 0, /* which of the shared buffers wraps memory */
    CELLS = 4,
    CELL_WORDS = 16,
    UNITS = 4,     /* of memory under the limit */
    OWN_SIZES = 3, /* each thread has buffers of 1, 2 and 3 units, for each slot */
    DEFAULT_ROUNDS = 300,
    HANG_SECONDS = 30,
    IDLE_MICROSECONDS = 120000, /* in which a waiter that polls would wake */
    MOST_WRAPPINGS = 64,
};

typedef enum {
    FOR_RANGES,
    FOR_WRAPPED, /* and ranges */
    FOR_MEMORY,
    FOR_ENDED_THREADS, /* for ranges, some of which ended threads hold */
} contention;

typedef struct {
    gpubuf_buffer *handle;
    uint32_t cells[CELLS]; /* the value of each cell's words */
    size_t units;          /* 0 in the shared ones */
} modelled_buffer;

typedef struct {
    modelled_buffer *buffer;
    size_t first, end; /* cells */
    gpubuf_mode mode;
} use;

/* A prepare, or a last release, which takes all of its buffer for a moment. */
typedef struct {
    gpubuf_context *context;
    bool is_release;
    uint32_t flags;
    size_t count;
    use uses[2];
    gpubuf_operand operands[2];
    uint32_t value; /* that it writes */
    gpubuf_status status;
    gpubuf_action *action; /* while it is open */
} request;

typedef struct {
    contention kind;
    uint64_t random;
    bool verbose;
    fixture here;
    actor actors[THREADS];
    gpubuf_context *contexts[THREADS][SLOTS + 1]; /* the last is the host's */
    request requests[THREADS][SLOTS];
    modelled_buffer shared[SHARED], own[THREADS][SLOTS][OWN_SIZES];
    request *queue[THREADS]; /* the blocked ones, in order of arrival */
    size_t waiting;
    bool wrapped_released; /* its last release has been called, and it is not written back yet */
    size_t wrappings;
    uint32_t memory[MOST_WRAPPINGS][CELLS * CELL_WORDS]; /* all but the last have been given back */
    bool sleep_checked;
    size_t waits, busy;
} model;

/* What the threads do */

static void make_request(void *argument)
{
    request *self = argument;
    self->status = self->is_release
                       ? gpubuf_buffer_release(self->uses[0].buffer->handle)
                       : gpubuf_prepare_action_with(self->context, self->operands, self->count,
                                                    self->flags, NULL, &self->action);
}

static void launch_and_register(void *argument)
{
    request *self = argument;
    for (size_t i = 0; i < self->count; i++) {
        const use *what = &self->uses[i];
        for (size_t cell = what->first; cell < what->end; cell++) {
            uint32_t *words =
                (uint32_t *)self->operands[i].pointer + (cell - what->first) * CELL_WORDS;
            if (what->mode & GPUBUF_READ) {
                require_block_holds(self->context, words, what->buffer->cells[cell], CELL_WORDS);
            }
            if (what->mode & GPUBUF_WRITE) {
                kernel_fill(self->context, words, self->value, CELL_WORDS);
                what->buffer->cells[cell] = self->value;
            }
        }
    }
    REQUIRE_OK(gpubuf_register_action(self->action));
}

/* What the promises say */

static bool conflict(const request *a, const request *b)
{
    for (const use *x = a->uses; x != a->uses + a->count; x++) {
        for (const use *y = b->uses; y != b->uses + b->count; y++) {
            if (x->buffer == y->buffer && x->first < y->end && y->first < x->end &&
                ((x->mode | y->mode) & GPUBUF_WRITE)) {
                return true;
            }
        }
    }
    return false;
}

static size_t thread_of(const model *self, const request *of)
{
    return (size_t)(of - &self->requests[0][0]) / SLOTS;
}

static bool is_open(const model *self, const request *of)
{
    for (size_t i = 0; i < self->waiting; i++) {
        if (self->queue[i] == of) {
            return false;
        }
    }
    return of->action != NULL;
}

/* A bit for each thread that has an open action; with `against`, one that conflicts with it. */
static unsigned holders(const model *self, const request *against)
{
    unsigned threads = 0;
    for (size_t thread = 0; thread < THREADS; thread++) {
        for (size_t slot = 0; slot < SLOTS; slot++) {
            const request *other = &self->requests[thread][slot];
            if (is_open(self, other) && (!against || conflict(other, against))) {
                threads |= 1U << thread;
            }
        }
    }
    return threads;
}

static bool actions_are_in_the_way(const model *self, const request *asked)
{
    size_t units = asked->uses[0].buffer->units;
    for (size_t thread = 0; thread < THREADS; thread++) {
        for (size_t slot = 0; slot < SLOTS; slot++) {
            const request *other = &self->requests[thread][slot];
            units += is_open(self, other) ? other->uses[0].buffer->units : 0;
        }
    }
    return units > UNITS || holders(self, asked);
}

static bool waiters_come_first(const model *self, const request *asked, size_t waiters)
{
    for (size_t i = 0; i < waiters; i++) {
        if (self->kind == FOR_MEMORY || conflict(self->queue[i], asked)) {
            return true;
        }
    }
    return false;
}

/* The program */

static void wrap_new_memory(model *self)
{
    modelled_buffer *buffer = &self->shared[WRAPPED];
    *buffer = (modelled_buffer){0};
    REQUIRE_OK(gpubuf_buffer_wrap_host(self->here.runtime, self->memory[self->wrappings++],
                                       (size_t)CELLS * CELL_WORDS, WORD, &buffer->handle));
    self->wrapped_released = false;
}

/* The memory is the program's again: it must hold the contents, and must not change any more. */
static void take_back_wrapped(model *self)
{
    uint32_t *words = self->memory[self->wrappings - 1];
    for (size_t i = 0; i < (size_t)CELLS * CELL_WORDS; i++) {
        REQUIRE(words[i] == self->shared[WRAPPED].cells[i / CELL_WORDS],
                "word %zu of released memory was not written back", i);
        words[i] = FILLER;
    }
    wrap_new_memory(self);
}

static void await_success(model *self, request *asked)
{
    actor_finish(&self->actors[thread_of(self, asked)]);
    REQUIRE(asked->status == GPUBUF_OK, "thread %zu got %s", thread_of(self, asked),
            gpubuf_status_name(asked->status));
}

static void leave_queue(model *self, size_t position)
{
    for (self->waiting--; position < self->waiting; position++) {
        self->queue[position] = self->queue[position + 1];
    }
}

/* Lets through those whose turn has come, and requires the others to be blocked and asleep. */
static void advance_queue(model *self)
{
    for (size_t i = 0; i < self->waiting;) {
        request *asked = self->queue[i];
        if (actions_are_in_the_way(self, asked) || waiters_come_first(self, asked, i)) {
            i++;
            continue;
        }
        await_success(self, asked);
        leave_queue(self, i);
        if (asked->is_release) {
            take_back_wrapped(self);
        }
    }
    if (self->waiting) {
        actors_settle(self->actors, THREADS);
    }
    for (size_t i = 0; i < self->waiting; i++) {
        const size_t thread = thread_of(self, self->queue[i]);
        REQUIRE(self->actors[thread].busy, "thread %zu returned %s before its turn", thread,
                gpubuf_status_name(self->queue[i]->status));
    }
}

static void require_waiters_sleep(model *self)
{
    other_threads_settle(); /* a guess that is still running would wake those behind it */
    uint64_t sleeps = 0;
    for (size_t i = 0; i < THREADS; i++) {
        sleeps -= actor_sleeps(&self->actors[i]);
    }
    usleep(IDLE_MICROSECONDS);
    for (size_t i = 0; i < THREADS; i++) {
        sleeps += actor_sleeps(&self->actors[i]);
    }
    REQUIRE(sleeps == 0, "waiters woke %ju times while nothing happened", (uintmax_t)sleeps);
    self->sleep_checked = true;
}

static void narrate(const model *self, const request *asked, const char *what)
{
    static const char *const modes[] = {"", "read", "write", "update"};
    for (size_t i = 0; self->verbose && i < asked->count; i++) {
        const use *one = &asked->uses[i];
        (void)fprintf(stderr, "thread %zu %s%s%s: %s %p (%zu units), cells %zu to %zu\n",
                      thread_of(self, asked), what, asked->is_release ? " to release" : "",
                      asked->flags ? " as a try" : "", modes[one->mode], (void *)one->buffer,
                      one->buffer->units, one->first, one->end - 1);
    }
}

static void ask(model *self, request *asked)
{
    const size_t thread = thread_of(self, asked);
    const bool holds = holders(self, NULL) >> thread & 1U;
    const bool must_wait = actions_are_in_the_way(self, asked) ||
                           (!holds && waiters_come_first(self, asked, self->waiting));
    narrate(self, asked, must_wait ? "has to wait" : "asks");
    if (must_wait && (holds || asked->flags)) {
        actor_run(&self->actors[thread], make_request, asked);
        /* A thread's own action may leave no room, whatever the others do. */
        REQUIRE(asked->status == GPUBUF_ERROR_BUSY || (holds && self->kind == FOR_MEMORY &&
                                                       asked->status == GPUBUF_ERROR_OUT_OF_MEMORY),
                "thread %zu got %s, not BUSY", thread, gpubuf_status_name(asked->status));
        self->busy++;
        return;
    }
    self->wrapped_released |= asked->is_release;
    actor_begin(&self->actors[thread], make_request, asked);
    if (must_wait) {
        self->queue[self->waiting++] = asked;
        self->waits++;
        return;
    }
    await_success(self, asked);
    if (asked->is_release) {
        take_back_wrapped(self);
    }
}

static void add_use(request *asked, use added)
{
    asked->uses[asked->count] = added;
    asked->operands[asked->count++] =
        gpubuf_range(added.buffer->handle, added.mode, added.first * CELL_WORDS,
                     added.buffer->units ? GPUBUF_TO_END : (added.end - added.first) * CELL_WORDS);
}

static void prepare_at_random(model *self, size_t thread, size_t slot)
{
    static const gpubuf_mode modes[] = {GPUBUF_READ, GPUBUF_READ, GPUBUF_WRITE, GPUBUF_READ_WRITE};
    uint64_t *random = &self->random;
    request *asked = &self->requests[thread][slot];
    const bool on_host = self->kind != FOR_MEMORY && slot == 0 && random_one_in(random, 4);
    *asked = (request){.context = self->contexts[thread][on_host ? SLOTS : slot],
                       .flags = random_one_in(random, 6) ? GPUBUF_ACTION_TRY : 0,
                       .value = (uint32_t)random_next(random)};
    if (self->kind == FOR_MEMORY) {
        add_use(asked, (use){&self->own[thread][slot][random_below(random, OWN_SIZES)], 0, 1,
                             GPUBUF_READ_WRITE});
    }
    const size_t start = random_below(random, SHARED);
    const size_t wanted = self->kind == FOR_MEMORY ? 0 : random_between(random, 1, 2);
    for (size_t i = start; asked->count < wanted; i++) {
        const size_t first = random_below(random, CELLS);
        if (i % SHARED != WRAPPED || !self->wrapped_released) {
            add_use(asked, (use){&self->shared[i % SHARED], first,
                                 random_between(random, first + 1, CELLS),
                                 modes[random_below(random, COUNT_OF(modes))]});
        }
    }
    ask(self, asked);
}

static request release_of_wrapped(model *self)
{
    return (request){
        .is_release = true, .count = 1, .uses = {{&self->shared[WRAPPED], 0, CELLS, GPUBUF_WRITE}}};
}

static void release_wrapped(model *self, size_t thread, size_t slot)
{
    request *asked = &self->requests[thread][slot];
    *asked = release_of_wrapped(self);
    const unsigned holding = holders(self, asked);
    const bool holds_it = holding >> thread & 1U;
    /* A waiter is still using the handle, so this would not be the last release. */
    if (self->wrapped_released || self->wrappings == MOST_WRAPPINGS ||
        waiters_come_first(self, asked, self->waiting) || (holds_it && holding != 1U << thread)) {
        return;
    }
    if (!holds_it) {
        ask(self, asked);
        return;
    }
    narrate(self, asked, "uses its own action");
    actor_begin(&self->actors[thread], make_request, asked);
    await_success(self, asked);
    self->wrapped_released = true;
}

static void end(model *self, request *open)
{
    narrate(self, open, "ends");
    actor_run(&self->actors[thread_of(self, open)], launch_and_register, open);
    open->action = NULL;
    const request release = release_of_wrapped(self);
    if (self->wrapped_released && !waiters_come_first(self, &release, self->waiting) &&
        !holders(self, &release)) {
        take_back_wrapped(self); /* its releaser's own action has ended */
    }
}

/* The thread ends with its actions open. Whoever waits for one of them, or would, is told BUSY,
   until the thread's successor has ended them. */
static void end_thread(model *self, size_t thread)
{
    request *left_open = &self->requests[thread][0];
    narrate(self, left_open, "is left open by its thread");
    actor_stop(&self->actors[thread]);
    actor_start(&self->actors[thread]);
    for (size_t i = self->waiting; i-- > 0;) {
        request *waiter = self->queue[i];
        if (holders(self, waiter) >> thread & 1U) {
            actor_finish(&self->actors[thread_of(self, waiter)]);
            REQUIRE(waiter->status == GPUBUF_ERROR_BUSY, "a waiter got %s, not BUSY",
                    gpubuf_status_name(waiter->status));
            leave_queue(self, i);
        }
    }
    advance_queue(self);
    gpubuf_operand conflicting = left_open->operands[0];
    gpubuf_action *action = NULL;
    conflicting.mode = GPUBUF_WRITE;
    REQUIRE_STATUS(gpubuf_prepare_action(self->here.device, &conflicting, 1, &action),
                   GPUBUF_ERROR_BUSY);
    for (request *open = left_open; open != left_open + SLOTS; open++) {
        if (open->action) {
            end(self, open);
        }
    }
}

static void take_step(model *self)
{
    const size_t thread = random_below(&self->random, THREADS);
    const size_t slot = random_one_in(&self->random, 4);
    request *chosen = &self->requests[thread][slot];
    if (self->actors[thread].busy) {
        return;
    }
    if (chosen->action && slot == 0 && self->kind == FOR_ENDED_THREADS &&
        random_one_in(&self->random, 4)) {
        end_thread(self, thread);
    } else if (chosen->action) {
        end(self, chosen);
    } else if (self->kind == FOR_WRAPPED && random_one_in(&self->random, 4)) {
        release_wrapped(self, thread, slot);
    } else {
        prepare_at_random(self, thread, slot);
    }
    advance_queue(self);
    if (self->waiting >= 2 && !self->sleep_checked) {
        require_waiters_sleep(self);
    }
}

static void make_buffer(model *self, modelled_buffer *buffer, size_t units, size_t unit_bytes)
{
    buffer->units = units;
    buffer->handle = new_words(self->here.runtime,
                               units ? units * unit_bytes / WORD : (size_t)CELLS * CELL_WORDS);
    /* Only the cells are looked at, but the check flow refuses to read what was never written. */
    const size_t words =
        self->here.stack->flow == FLOW_check ? GPUBUF_TO_END : (size_t)CELLS * CELL_WORDS;
    gpubuf_buffer *const written = new_view(buffer->handle, 0, words);
    action_fill(self->here.host, written, 0);
    REQUIRE_OK(gpubuf_buffer_release(written));
}

static void set_up(model *self, const test_stack *stack)
{
    const size_t unit = stack->pooled ? 4 * MIB : 64 * KIB; /* a pool maps whole granules */
    const char *limit = text_of("gpubuf.device_limit=%zu", UNITS * unit);
    alarm(HANG_SECONDS);
    self->here = open_fixture(stack, self->kind == FOR_MEMORY ? SETTINGS(limit) : NULL);
    wrap_new_memory(self);
    for (size_t i = WRAPPED + 1; i < SHARED; i++) {
        make_buffer(self, &self->shared[i], 0, 0);
    }
    for (size_t thread = 0; thread < THREADS; thread++) {
        actor_start(&self->actors[thread]);
        for (size_t slot = 0; slot <= SLOTS; slot++) {
            self->contexts[thread][slot] =
                new_context(self->here.runtime, slot == SLOTS ? GPUBUF_HOST : 0);
        }
        for (size_t i = 0; self->kind == FOR_MEMORY && i < (size_t)SLOTS * OWN_SIZES; i++) {
            make_buffer(self, &self->own[thread][i % SLOTS][i / SLOTS], i / SLOTS + 1, unit);
        }
    }
}

static void take_down(model *self)
{
    for (size_t i = 0; holders(self, NULL); i++) {
        request *open = &self->requests[i % THREADS][i % SLOTS];
        if (is_open(self, open)) {
            end(self, open);
            advance_queue(self);
        }
    }
    for (size_t thread = 0; thread < THREADS; thread++) {
        actor_stop(&self->actors[thread]);
        for (size_t slot = 0; slot <= SLOTS; slot++) {
            REQUIRE_OK(gpubuf_context_release(self->contexts[thread][slot]));
        }
        for (size_t i = 0; i < (size_t)SLOTS * OWN_SIZES; i++) {
            REQUIRE_OK(gpubuf_buffer_release(self->own[thread][i % SLOTS][i / SLOTS].handle));
        }
    }
    for (size_t i = 0; i < SHARED; i++) {
        REQUIRE_OK(gpubuf_buffer_release(self->shared[i].handle));
    }
    close_fixture(&self->here);
    for (size_t i = 0; i + 1 < self->wrappings; i++) {
        for (size_t j = 0; j < (size_t)CELLS * CELL_WORDS; j++) {
            REQUIRE(self->memory[i][j] == FILLER, "memory was written after its last release");
        }
    }
}

static void run(const char *name, contention kind, test_stack stack)
{
    const uint64_t seed = number_from_environment("STRESS_SEED", 1);
    const uint64_t rounds = number_from_environment("STRESS_ROUNDS", DEFAULT_ROUNDS);
    if (!stack_can_run(&stack) || (kind == FOR_MEMORY && !stack_is_mirrored(&stack))) {
        return;
    }
    model *self = calloc(1, sizeof *self);
    REQUIRE(self, "no memory for the model");
    self->kind = kind;
    self->random = seed * 1000 + (uint64_t)stack.name[1] * 4 + stack.flow;
    capture_log(); /* a thread that ends with an action open is warned of */
    self->verbose = number_from_environment("STRESS_VERBOSE", 0);
    set_up(self, &stack);
    for (uint64_t round = 0; round < rounds; round++) {
        tell_on_failure("on %s, %s, step %ju; to repeat: STRESS_SEED=%ju STRESS_VERBOSE=1 "
                        "tests/stress/turns %s",
                        stack.name, flow_name(stack.flow), (uintmax_t)round, (uintmax_t)seed, name);
        alarm(HANG_SECONDS);
        take_step(self);
    }
    take_down(self);
    (void)fprintf(stderr, "%s on %s, %s: %zu waits, %zu busy, %zu wrappings\n", name, stack.name,
                  flow_name(stack.flow), self->waits, self->busy, self->wrappings);
    REQUIRE(self->waits > 0 && self->busy > 0 && (kind != FOR_WRAPPED || self->wrappings > 1),
            "the threads did not meet");
    free(self);
}

int main(int argc, char **argv)
{
    static const char *const names[] = {"ranges", "wrapped", "memory", "ended"};
    const test_stack stacks[] = {
        stack_of(STACK_host, FLOW_async), stack_of(STACK_pinned, FLOW_async),
        stack_of(STACK_pool, FLOW_async), stack_of(STACK_pinned, FLOW_check)};
    bool known = false;
    for (contention kind = 0; kind < COUNT_OF(names); kind++) {
        for (size_t i = 0; i < COUNT_OF(stacks) && (argc < 2 || strcmp(argv[1], names[kind]) == 0);
             i++) {
            run(names[kind], kind, stacks[i]);
            known = true;
        }
    }
    REQUIRE(known, "usage: turns [ranges|wrapped|memory|ended]");
    return 0;
}
