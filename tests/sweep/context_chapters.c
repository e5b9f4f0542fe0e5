/* The chapters of the tour that use contexts, the bare allocator and the runtime. */
#include "tests/sweep/tour.h"

#include <string.h>

/* An action on the context that depends on the last one of this kind. */
static void use(tour *self, gpubuf_context *context)
{
    const size_t to = ++self->next_value % TRACKED;
    const size_t from = (to + TRACKED - 1) % TRACKED;
    copy_operand(self, context, gpubuf_range(self->buffers[to].buffer, GPUBUF_WRITE, 1, WORDS / 2),
                 gpubuf_range(self->buffers[from].buffer, GPUBUF_READ, 0, WORDS / 2));
}

static void use_and_release(tour *self, gpubuf_context *context)
{
    use(self, context);
    RELEASE(self, gpubuf_context_release(context));
}

void tour_contexts(tour *self)
{
    gpubuf_context *made = NULL;
    const gpubuf_context_options options = {.size = sizeof options};
    STEP_INTO(self, &made, 1, gpubuf_context_create_with(self->runtime, 0, &options, &made));
    use_and_release(self, made);
    STEP_INTO(self, &made, 1, gpubuf_context_default(self->runtime, GPUBUF_DEFAULT_DEVICE, &made));
    use_and_release(self, made);
    STEP_INTO(self, &made, 1, gpubuf_context_copy(self->first, &made));
    use_and_release(self, made);
    STEP_INTO(self, &made, 1, gpubuf_context_move(self->first, &made));
    use_and_release(self, made);
    use(self, self->first);
    if (gpubuf_has_device(self->runtime)) {
        STEP_INTO(
            self, &made, 1,
            gpubuf_context_borrow(self->runtime, 0, gpubuf_context_stream(self->first), &made));
        use_and_release(self, made);
    }

    const char *message = NULL;
    STEP(self, gpubuf_context_set_error(self->first, GPUBUF_ERROR_RANGE, "the caller's own"));
    REQUIRE(gpubuf_context_error(self->first, &message) == GPUBUF_ERROR_RANGE && *message,
            "the error record is lost");
    STEP(self, gpubuf_context_clear_error(self->first));
}

void tour_scratch(tour *self)
{
    void *scratch = NULL;
    STEP_INTO(self, &scratch, 1,
              gpubuf_context_scratch(self->first, GPUBUF_SCRATCH_SCALAR, &scratch));
    STEP_INTO(self, &scratch, 1,
              gpubuf_context_scratch(self->first, GPUBUF_SCRATCH_REDUCTION, &scratch));
    REQUIRE(gpubuf_context_is_initialized(self->first), "the context has no scratch");
    STEP(self, gpubuf_context_set_owns_scratch(self->first, GPUBUF_SCRATCH_REDUCTION, false));
    STEP(self, gpubuf_context_reset(self->first));
    STEP(self, gpubuf_context_set_scratch(self->first, GPUBUF_SCRATCH_ALLOCATION, scratch));
    STEP(self, gpubuf_context_set_owns_scratch(self->first, GPUBUF_SCRATCH_ALLOCATION, true));
    REQUIRE(gpubuf_context_owns_scratch(self->first, GPUBUF_SCRATCH_ALLOCATION),
            "the context does not own it");
}

void tour_streams(tour *self)
{
    gpubuf_stream special = NULL;
    STEP(self, gpubuf_context_make_current(self->first));
    STEP_INTO(self, &special, 1, gpubuf_context_special_stream(self->first, &special));
    STEP(self, gpubuf_begin_transfer(self->first));
    STEP(self, gpubuf_commit_transfer(self->first));

    gpubuf_operand operands[] = {gpubuf_updates(self->buffers[2].buffer),
                                 gpubuf_reads(self->buffers[0].buffer)};
    gpubuf_action *outer = open_action(self, self->first, operands, 2);
    STEP(self, gpubuf_context_begin_capture(self->first));
    copy_operand(self, self->first, operands[0], operands[1]);
    STEP(self, gpubuf_context_end_capture(self->first));
    END(self, gpubuf_register_action(outer));
    STEP(self, gpubuf_context_synchronize(self->first));
}

/* Passes the contents of x to z through a block. */
static void relay_through(tour *self, gpubuf_context *context, void *block)
{
    const tracked *x = &self->buffers[0];
    tracked *z = &self->buffers[2];
    gpubuf_operand operands[] = {{.pointer = block, .length = WORDS, .rows = 1},
                                 gpubuf_reads(x->buffer)};
    gpubuf_action *action = open_action(self, context, &operands[1], 1);
    launch_copy(self, context, operands);
    END(self, gpubuf_register_action(action));
    WRITE_STEP(self, z, gpubuf_buffer_set(z->buffer, context, block));
    memcpy(z->words, x->words, sizeof z->words);
}

void tour_allocator(tour *self)
{
    gpubuf_context *const contexts[] = {self->first, self->second, self->host};
    for (size_t i = 0; i < COUNT_OF(contexts); i++) {
        void *large = NULL;
        void *aligned = NULL;
        STEP_INTO(self, &large, 1, gpubuf_malloc(contexts[i], 3 * MIB, &large));
        STEP_INTO(self, &aligned, 1, gpubuf_malloc_aligned(contexts[i], KIB, 4 * KIB, &aligned));
        relay_through(self, contexts[i], large);
        RELEASE(self,
                i ? gpubuf_free(contexts[i], large) : gpubuf_free_many(contexts[i], &large, 1));
        RELEASE(self, gpubuf_free_after(contexts[i], aligned, contexts, 2));
    }
    STEP(self, gpubuf_make_room(self->first, MIB));
    STEP(self, gpubuf_make_room(self->host, MIB));
    STEP(self, gpubuf_trim(self->runtime));
}

static void add_slab(void *total, void *address, size_t bytes)
{
    (void)address;
    *(size_t *)total += bytes;
}

void tour_private_pools(tour *self)
{
    gpubuf_private_pool *pool = NULL;
    void *ordinary = NULL;
    void *small = NULL;
    void *large = NULL;
    size_t slab_bytes = 0;
    STEP_INTO(self, &ordinary, 1, gpubuf_try_malloc(self->first, KIB, &ordinary));
    STEP_INTO(self, &pool, 1, gpubuf_private_pool_create(self->runtime, 0, &pool));
    STEP(self, gpubuf_context_use_pool(self->first, pool));
    STEP(self, gpubuf_context_begin_capture(self->first));
    STEP_INTO(self, &small, 1, gpubuf_malloc(self->first, KIB, &small));
    STEP_INTO(self, &large, 1, gpubuf_malloc_aligned(self->first, 3 * MIB, 4 * KIB, &large));
    RELEASE(self, gpubuf_free(self->first, small));
    STEP(self, gpubuf_free(self->first, ordinary));
    STEP(self, gpubuf_context_end_capture(self->first));

    relay_through(self, self->first, large);
    RELEASE(self, gpubuf_free_after(self->first, large, &self->second, 1));
    STEP(self, gpubuf_private_pool_restore(pool, large, KIB));
    STEP_INTO(self, &small, 1, gpubuf_malloc(self->first, MIB, &small));
    relay_through(self, self->first, small);
    STEP(self, gpubuf_private_pool_each_slab(pool, add_slab, &slab_bytes));
    REQUIRE(slab_bytes > 3 * MIB, "the pool has lost memory");
    RELEASE(self, gpubuf_free(self->first, small));
    RELEASE(self, gpubuf_private_pool_trim(self->first, pool));
    RELEASE(self, gpubuf_free(self->first, large));
    RELEASE(self, gpubuf_private_pool_release(self->first, pool));
}

static void count_counter(void *user, const char *name, uint64_t value)
{
    (void)name;
    (void)value;
    ++*(size_t *)user;
}

static void check_getters(const tour *self)
{
    const gpubuf_buffer *x = self->buffers[0].buffer;
    REQUIRE(gpubuf_buffer_length(x) == WORDS && gpubuf_buffer_element_size(x) == WORD &&
                gpubuf_buffer_runtime(x) == gpubuf_context_runtime(self->first) &&
                gpubuf_buffer_memory_kind(x) == self->stack.kind &&
                !gpubuf_buffer_is_read_only(x) &&
                gpubuf_context_device(self->host) == GPUBUF_HOST && *gpubuf_version(),
            "a getter is wrong");
    REQUIRE(gpubuf_set_last_error(GPUBUF_ERROR_BUSY, "ours") == GPUBUF_ERROR_BUSY &&
                strcmp(gpubuf_last_error(), "ours") == 0,
            "the last error was not set");
}

static void reclaim_nothing(void *user, int device)
{
    (void)user;
    (void)device;
}

static void watch_nothing(void *user, const gpubuf_memory_change *change)
{
    (void)user;
    (void)change;
}

void tour_runtime(tour *self)
{
    size_t counters = 0;
    gpubuf_set_logger(NULL, NULL);
    STEP(self, gpubuf_stat_each(self->runtime, count_counter, &counters));
    REQUIRE(counters > 0, "no counter was shown");
    check_getters(self);
    STEP(self, gpubuf_reset_peaks(self->runtime));
    STEP(self, gpubuf_add_reclaimer(self->runtime, reclaim_nothing, NULL));
    STEP(self, gpubuf_add_memory_watcher(self->runtime, watch_nothing, NULL));
    STEP(self, gpubuf_cap_device_memory(self->runtime, 0, SIZE_MAX));
    gpubuf_runtime *shared = NULL;
    STEP(self, gpubuf_share(self->runtime));
    STEP_INTO(self, &shared, 1, gpubuf_open_shared(&shared));
    REQUIRE(shared == self->runtime, "another runtime is shared");
    RELEASE(self, gpubuf_close(shared));

    gpubuf_events *events = NULL;
    gpubuf_event event = NULL;
    uint64_t made[2] = {0};
    STEP_INTO(self, &events, 1, gpubuf_events_provider(self->runtime, &events));
    if (gpubuf_has_device(self->runtime)) {
        STEP_INTO(self, &event, 1, gpubuf_events_acquire(events, 0, &event));
        RELEASE(self, gpubuf_events_release(events, event));
    }
    STEP_INTO(self, made, 2, gpubuf_events_counts(events, &made[0], &made[1]));
}
