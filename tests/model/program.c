/* Sets a random program up, takes its steps, checks each, and takes it down. */
#include "tests/model/steps.h"
#include "tests/support/actor.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    STEPS_FOR_A_SURPRISE = 32 /* of each kind, in a loop */
};

typedef struct {
    void (*take)(world *self);
    size_t weight;
    bool optional; /* left out of half the programs, so that the rest meet more often */
} step_kind;

static const step_kind step_kinds[] = {
    {step_action, 60, false},
    {step_create, 8, false},
    {step_release, 4, false},
    {step_end_action, 12, false},
    {step_unfix, 2, false},
    {step_use_address, 6, false},
    {step_fix_again, 3, true},
    {step_trim, 2, true},
    {step_whole_buffer, 3, true},
    {step_replace_busy_context, 1, true},
    {step_nested_action, 4, false},
    {step_open_action, 6, true},
    {step_set_data, 8, true},
    {step_get_data, 6, true},
    {step_set_or_fill, 5, true},
    {step_copy, 6, true},
    {step_discard, 2, true},
    {step_make_current, 8, true},
    {step_free_device, 3, true},
    {step_wait, 3, true},
    {step_wrap, 4, true},
    {step_view, 4, true},
    {step_resize, 8, true},
    {step_replace_host, 1, true},
    {step_replace_context, 2, true},
    {step_fix, 4, true},
    {step_block, 8, true},
    {step_squeeze, 3, false},
    {step_make_room, 2, true},
    {step_acquire, 8, true},
    {step_poll, 4, true},
    {step_read_past_a_collective, 3, true},
    {step_open_shared, 2, true},
};

/* A pool takes at least 2 MiB, which may be more than the room. A block that is held throughout,
   the ballast, then takes up the difference. */
static size_t device_limit(const program *self)
{
    return max_size(room_bytes(self), self->stack.pooled ? 2 * MIB : 0);
}

static void open_runtime(world *self)
{
    const program *setup = self->program;
    if (stack_has_gpu(&setup->stack) && standin()) {
        standin_settings settings = standin()->settings();
        settings.seed = setup->seed;
        settings.device_count = setup->devices;
        settings.peer_access = setup->peers;
        standin()->reset(&settings);
        /* A persistent error also comes back from the calls that free, though they take effect. */
        standin_hardware hardware = standin()->hardware();
        hardware.left_over_errors = setup->persistent;
        standin()->set_hardware(&hardware);
    }
    char limit[64];
    (void)snprintf(limit, sizeof limit, "gpubuf.device_limit=%zu", device_limit(setup));
    const bool limited = setup->memory == MEMORY_LIMITED;
    const bool uses_pinned = stack_is_mirrored(&setup->stack) && !setup->stack.opencl;
    const struct {
        const char *setting;
        bool applies;
    } choices[] = {
        {limit, limited},
        {"gpubuf.host_limit=64KiB", limited && random_one_in(&self->random, 3)},
        {"gpubuf.record_events=every_action", random_one_in(&self->random, 5)},
        {"pinned.batch_copies=false", uses_pinned && random_one_in(&self->random, 4)},
        {"async.headroom=25%", setup->memory == MEMORY_TAKEN && random_one_in(&self->random, 2)},
        {"gpubuf.log_level=error", setup->faults != FAULT_NONE},
    };
    const char *settings[COUNT_OF(choices) + 1] = {NULL};
    for (size_t i = 0, count = 0; i < COUNT_OF(choices); i++) {
        if (choices[i].applies) {
            narrate(self, "with %s", choices[i].setting);
            settings[count++] = choices[i].setting;
        }
    }
    self->runtime = open_stack(&setup->stack, settings);
    REQUIRE_OK(gpubuf_share(self->runtime));
    for (int device = 0; setup->memory == MEMORY_TAKEN && device < setup->devices; device++) {
        standin()->take_memory(device, standin()->settings().device_bytes - device_limit(setup));
    }
}

static void set_up(world *self, void **ballast)
{
    const program *setup = self->program;
    open_runtime(self);
    self->tape = tape_open(self->runtime);
    for (int i = 0; i < CONTEXTS; i++) {
        self->contexts[i].place = i == 0 ? GPUBUF_HOST : (i - 1) % setup->devices;
        open_context(self, &self->contexts[i]);
    }
    for (int device = 0; setup->memory != MEMORY_AMPLE && device < setup->devices; device++) {
        REQUIRE_OK(gpubuf_malloc(self->contexts[device + 1].context,
                                 device_limit(setup) - room_bytes(setup), &ballast[device]));
    }
}

static traffic traffic_so_far(gpubuf_runtime *runtime)
{
    return (traffic){counter(runtime, "bytes_to_device"), counter(runtime, "bytes_to_host"),
                     counter(runtime, "bytes_between_devices")};
}

static bool checks_traffic(const program *self)
{
    return stack_is_mirrored(&self->stack) && self->stack.flow != FLOW_check &&
           self->memory == MEMORY_AMPLE && self->faults == FAULT_NONE;
}

static bool is_more(traffic moved, traffic stale)
{
    return moved.to_device >= stale.to_device && moved.to_host >= stale.to_host &&
           moved.between_devices >= stale.between_devices &&
           moved.to_device + moved.to_host + moved.between_devices >
               stale.to_device + stale.to_host + stale.between_devices;
}

/* Which bytes come along with the stale ones is not promised, and they are current afterwards. */
static void doubt_widened(world *self)
{
    for (backing *each = self->backings; each; each = each->next) {
        each->inexact |= each->may_widen;
    }
}

static void check_traffic(world *self, traffic before)
{
    const traffic now = traffic_so_far(self->runtime);
    const traffic moved = {now.to_device - before.to_device, now.to_host - before.to_host,
                           now.between_devices - before.between_devices};
    const traffic stale = self->expected;
    if (self->step_may_widen && is_more(moved, stale)) {
        doubt_widened(self);
        self->totals->widened_steps++;
        return;
    }
    REQUIRE(moved.to_device == stale.to_device && moved.to_host == stale.to_host &&
                moved.between_devices == stale.between_devices,
            "moved %ju bytes up, %ju down and %ju across, but %ju, %ju and %ju were stale",
            (uintmax_t)moved.to_device, (uintmax_t)moved.to_host, (uintmax_t)moved.between_devices,
            (uintmax_t)stale.to_device, (uintmax_t)stale.to_host, (uintmax_t)stale.between_devices);
    self->totals->exact_bytes += moved.to_device + moved.to_host + moved.between_devices;
}

static void take_step(world *self, void (*take)(world *))
{
    tape_begin_step(self->tape, self->step);
    self->expected = (traffic){0};
    self->step_inexact = !checks_traffic(self->program);
    self->step_may_not_fit = false;
    self->step_may_widen = false;
    const traffic before = self->step_inexact ? self->expected : traffic_so_far(self->runtime);
    take(self);
    if (!self->step_inexact) {
        check_traffic(self, before);
    } else if (self->step_may_widen) {
        doubt_widened(self);
    }
    self->step++;
    self->totals->steps++;
}

/* How likely each kind of step is in one program: the running sum of the weights. */
typedef struct {
    size_t bounds[COUNT_OF(step_kinds)];
} step_odds;

static step_odds choose_odds(world *self)
{
    step_odds odds;
    for (size_t i = 0, total = 0; i < COUNT_OF(step_kinds); i++) {
        total +=
            step_kinds[i].optional && random_one_in(&self->random, 2) ? 0 : step_kinds[i].weight;
        odds.bounds[i] = total;
    }
    return odds;
}

static void take_random_step(world *self, const step_odds *odds)
{
    const size_t drawn = random_below(&self->random, odds->bounds[COUNT_OF(step_kinds) - 1]);
    size_t kind = 0;
    while (drawn >= odds->bounds[kind]) {
        kind++;
    }
    take_step(self, step_kinds[kind].take);
}

/*
 * A step that starts from the same seed makes the same choices, while the handles are the same. Now
 * and then one is skipped, or any other comes first.
 */
static void take_pass(world *self, const step_odds *odds, uint64_t body, size_t length)
{
    for (size_t i = 0; i < length && self->step < self->program->steps; i++) {
        if (random_one_in(&self->noise, STEPS_FOR_A_SURPRISE)) {
            self->random = random_next(&self->noise);
            take_random_step(self, odds);
        }
        self->random = random_next(&body);
        if (random_one_in(&self->noise, STEPS_FOR_A_SURPRISE)) {
            continue;
        }
        if (random_one_in(&self->random, 3)) {
            take_random_step(self, odds);
        } else {
            take_step(self, step_action);
        }
        /* Otherwise the next step races with the worker's guesses. */
        if (random_one_in(&self->noise, 4)) {
            other_threads_settle();
        }
    }
}

/* One loop, on buffers that have contents. */
static void take_phase(world *self, const step_odds *odds)
{
    self->random = random_next(&self->noise);
    for (size_t i = 0; i < HANDLES; i++) {
        take_step(self, random_one_in(&self->random, 3) ? step_wrap : step_create);
        take_step(self, step_whole_buffer);
    }
    const uint64_t body = random_next(&self->random);
    const size_t length = random_between(&self->random, 12, 36);
    for (size_t passes = random_between(&self->random, 4, 12); passes > 0; passes--) {
        take_pass(self, odds, body, length);
    }
}

static void take_random_steps(world *self)
{
    const step_odds odds = choose_odds(self);
    take_step(self, step_create);
    while (self->step < self->program->steps) {
        (self->program->loops ? take_phase : take_random_step)(self, &odds);
    }
}

static void check_contents(world *self, handle *of)
{
    const size_t size = of->backing->element_size;
    const part all = {.backing = of->backing,
                      .region = contiguous(of->offset * size, of->length * size)};
    if (may_read(self, &all)) {
        uint8_t *contents = malloc(all.region.bytes);
        REQUIRE(contents, "no memory for the contents");
        narrate(self, "read all of %p", (void *)of->backing);
        REQUIRE_OK(gpubuf_get_data(of->buffer, contents, 0, 1, of->length));
        shadow_require(&of->backing->shadow, all.region, contents);
        free(contents);
    }
}

static void release_everything(world *self)
{
    for (size_t i = 0; i < OPEN_ACTIONS; i++) {
        if (self->open[i].action) {
            end_action(self, &self->open[i]);
        }
    }
    for (size_t i = 0; i < HANDLES; i++) {
        if (self->handles[i].buffer) {
            check_contents(self, &self->handles[i]);
            release_handle(self, &self->handles[i]);
        }
    }
    for (size_t i = 0; i < BLOCKS; i++) {
        if (self->blocks[i].pointer) {
            free_block(self, &self->blocks[i], choose_context(self));
        }
    }
    self->step_inexact = true;
}

static void check_limit(const world *self)
{
    const program *setup = self->program;
    for (int device = 0; device < setup->devices; device++) {
        const uint64_t peak = device_counter(self->runtime, "device_reserved_peak", device);
        REQUIRE(peak <= device_limit(setup), "device %d reserved %ju bytes", device,
                (uintmax_t)peak);
    }
    const size_t peak = standin() ? standin()->resources().device_peak : 0;
    REQUIRE(self->leak_forced || peak <= device_limit(setup) * (size_t)setup->devices,
            "the driver gave out %zu bytes", peak);
}

static void take_down(world *self, void *const *ballast)
{
    take_step(self, release_everything);
    for (int device = 0; device < self->program->devices; device++) {
        REQUIRE_OK(gpubuf_free(self->contexts[1].context, ballast[device]));
    }
    for (size_t i = 0; i < CONTEXTS; i++) {
        close_context(self, &self->contexts[i]);
    }
    tape_close(self->tape);
    if (self->program->memory == MEMORY_LIMITED) {
        check_limit(self);
    }
    self->totals->driver_calls +=
        stack_has_gpu(&self->program->stack) && standin() ? standin()->calls(NULL) : 0;
    self->totals->spills += counter(self->runtime, "spills");
    const uint64_t guessed = counter(self->runtime, "bytes_fetched_ahead");
    const uint64_t used = counter(self->runtime, "bytes_fetched_ahead_used");
    REQUIRE(guessed == used + counter(self->runtime, "bytes_fetched_ahead_wasted"),
            "of %ju bytes fetched ahead, some were neither used nor wasted", (uintmax_t)guessed);
    self->totals->guessed_bytes += guessed;
    self->totals->guessed_bytes_used += used;
    if (self->leak_forced) {
        REQUIRE_OK(gpubuf_close(self->runtime));
    } else {
        close_without_leaks(self->runtime);
    }
}

void run_program(const program *self, program_totals *totals)
{
    /* Each stack and flow gets other programs from the same seeds. */
    uint64_t mixer = self->seed;
    for (const char *letter = self->stack.name; *letter; letter++) {
        mixer = random_next(&mixer) + (uint64_t)*letter + (uint64_t)self->stack.flow;
    }
    world state = {.program = self, .totals = totals, .random = mixer, .noise = ~mixer};
    void *ballast[CONTEXTS] = {NULL};
    set_up(&state, ballast);
    take_random_steps(&state);
    take_down(&state, ballast);
}
