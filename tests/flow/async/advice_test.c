/* Learning loops by itself: finding the period, spreading what is spilled, and staying bounded. */
#include "common/compiler.h"
#include "plugins/flow/async/loops/advice.h"
#include "tests/support/support.h"

enum {
    SIZE = 100
};

static void use_once(struct advice *advice, uint32_t role, size_t room)
{
    struct loop_use use = {.role = role, .bytes = SIZE, .kind = USE_READ};
    advice_step(advice, &use, 1, room);
}

static void cycle(struct advice *advice, uint32_t first, uint32_t count, int passes, size_t room)
{
    for (uint32_t i = 0; i < count * (uint32_t)passes; i++) {
        use_once(advice, first + i % count, room);
    }
}

TEST(advice, spreads_what_is_spilled_evenly)
{
    struct advice advice = {0};
    cycle(&advice, 1, 60, 2, 47 * SIZE);
    cr_assert_eq(advice.forecast.length, 60);
    size_t leaving = 0;
    size_t run = 0;
    for (size_t at = 0; at < 60; at++) {
        const bool leaves = advice.forecast.loop[at].decision.leaves;
        leaving += leaves;
        run = leaves ? 0 : run + 1;
        cr_assert_leq(run, 4, "at %zu", at);
    }
    cr_assert(leaving >= 15 && leaving <= 17, "%zu leave", leaving);
    advice_destroy(&advice);
}

TEST(advice, looks_past_an_inner_loop_that_fits)
{
    struct advice advice = {0};
    for (int pass = 0; pass < 3; pass++) {
        cycle(&advice, 1, 5, 8, 8 * SIZE);
        cycle(&advice, 6, 5, 8, 8 * SIZE);
    }
    cr_assert_eq(advice.forecast.length, 80);
    advice_destroy(&advice);
}

TEST(advice, adds_a_new_step_and_drops_it_when_it_stays_away)
{
    struct advice advice = {0};
    cycle(&advice, 1, 20, 3, 10 * SIZE);
    use_once(&advice, 21, 10 * SIZE);
    cr_assert_eq(advice.forecast.length, 21);
    cycle(&advice, 1, 20, 10, 10 * SIZE);
    cr_assert_eq(advice.forecast.length, 20);
    advice_destroy(&advice);
}

TEST(advice, finds_a_loop_whose_passes_would_each_fit_for_the_steps_that_they_skip)
{
    struct advice advice = {0};
    for (uint32_t pass = 0; pass < 3; pass++) {
        for (uint32_t role = 1; role <= 40; role++) {
            if (role % 10 != 7 + pass) {
                use_once(&advice, role, 37 * SIZE);
            }
        }
    }
    cr_assert_eq(advice.forecast.length, 40);
    advice_destroy(&advice);
}

TEST(advice, looks_past_an_inner_loop_that_nearly_fills_the_room)
{
    struct advice advice = {0};
    for (int pass = 0; pass < 3; pass++) {
        cycle(&advice, 1, 20, 4, 21 * SIZE);
        cycle(&advice, 21, 20, 4, 21 * SIZE);
    }
    cr_assert_eq(advice.forecast.length, 160);
    advice_destroy(&advice);
}

/* A bit for each role whose copy stays. */
static uint64_t staying_roles(const struct advice *advice)
{
    uint64_t roles = 0;
    for (size_t at = 0; at < advice->forecast.length; at++) {
        const struct expected_use *const expected = &advice->forecast.loop[at];
        roles |= expected->decision.leaves ? 0 : (uint64_t)1 << expected->use.role;
    }
    return roles;
}

TEST(advice, keeps_the_same_copies_when_a_step_is_added)
{
    struct advice advice = {0};
    cycle(&advice, 1, 40, 3, 20 * SIZE);
    const uint64_t before = staying_roles(&advice);
    for (int pass = 0; pass < 3; pass++) {
        cycle(&advice, 1, 20, 1, 20 * SIZE);
        use_once(&advice, 41, 20 * SIZE);
        cycle(&advice, 21, 20, 1, 20 * SIZE);
    }
    cr_assert_eq(advice.forecast.length, 41);
    cr_assert_eq(staying_roles(&advice), before);
    advice_destroy(&advice);
}

/* Runs passes of 40 steps with room for 20, and counts the last pass's fetches of what leaves. */
static size_t fetches_in_a_pass(enum use_kind kind, uint32_t backlog)
{
    struct advice advice = {0};
    size_t fetches = 0;
    for (uint32_t i = 0; i < 4 * 40; i++) {
        struct loop_use use = {.role = 1 + i % 40, .bytes = SIZE, .kind = kind, .backlog = backlog};
        advice_step(&advice, &use, 1, 20 * SIZE);
        for (struct advised_job job; advice_take_job(&advice, &job);) {
            fetches += i >= 3 * 40 && job.slot_bytes;
        }
    }
    advice_destroy(&advice);
    return fetches;
}

TEST(advice, leaves_a_fetch_to_its_action_if_the_program_gets_there_in_time)
{
    cr_assert_geq(fetches_in_a_pass(USE_READ, 1), 20);
    cr_assert_eq(fetches_in_a_pass(USE_READ, 30), 0);
}

TEST(advice, finds_memory_ahead_for_what_is_only_written)
{
    cr_assert_geq(fetches_in_a_pass(USE_WRITE, 0), 20);
}

/* How often role 21, which is updated in every step and so stays, is written back in a pass. */
static size_t saves_of_what_stays(int passes_between_host_reads)
{
    struct advice advice = {0};
    const gpubuf_region all = {0, SIZE, 1, SIZE};
    size_t saves = 0;
    for (int pass = 0; pass < 10; pass++) {
        for (uint32_t role = 1; role <= 20; role++) {
            struct loop_use uses[] = {{all, .bytes = SIZE, .role = role, .kind = USE_READ},
                                      {all, .bytes = SIZE, .role = 21, .kind = USE_READ_WRITE}};
            advice_step(&advice, uses, 2, 10 * SIZE);
            for (struct advised_job job; advice_take_job(&advice, &job);) {
                saves += pass >= 6 && !job.is_fetch && job.use.role == 21;
            }
        }
        if (pass % passes_between_host_reads == 0) {
            forecast_host_read(&advice.forecast, 21, &all);
        }
    }
    advice_destroy(&advice);
    return saves / 4;
}

TEST(advice, writes_back_early_what_the_host_reads_in_every_pass_but_not_a_checkpoint)
{
    cr_assert_eq(saves_of_what_stays(1), 1);
    cr_assert_eq(saves_of_what_stays(3), 0);
}

TEST(advice, has_bounded_memory_however_long_the_program_runs)
{
    struct advice advice = {0};
    uint64_t random = 1;
    for (int i = 0; i < 5 * MOST_LOOP_USES; i++) {
        use_once(&advice, (uint32_t)random_between(&random, 1, 5000), 10 * SIZE);
    }
    cr_assert_not(advice_has_schedule(&advice));
    cr_assert_leq(advice.forecast.history_capacity, 3 * MOST_LOOP_USES);
    cycle(&advice, 1, 2000, 2, 10 * SIZE);
    cr_assert_eq(advice.forecast.length, 2000);
    advice_destroy(&advice);
}

/* The same step for the same number: one to three uses, of any kind and size. */
static size_t make_step(uint64_t number, struct loop_use *uses)
{
    const size_t count = random_between(&number, 1, 3);
    for (size_t i = 0; i < count; i++) {
        const size_t bytes = random_between(&number, 1, SIZE);
        uses[i] =
            (struct loop_use){.region = {random_below(&number, 3), bytes, 1, bytes},
                              .bytes = bytes,
                              .backlog = (uint32_t)random_below(&number, 4),
                              .role = (uint32_t)random_between(&number, 1, 12),
                              .kind = (enum use_kind)random_between(
                                  &number, USE_READ, count > 1 ? USE_READ_WRITE : USE_RELEASE),
                              .is_window = random_one_in(&number, 3)};
    }
    return count;
}

TEST(advice, gives_a_bounded_number_of_jobs_for_any_loop_however_badly_it_is_kept)
{
    size_t all_jobs = 0;
    for (uint64_t seed = 1; seed <= 60; seed++) {
        struct advice advice = {0};
        uint64_t random = seed;
        const size_t steps = random_between(&random, 1, 30);
        const size_t room = random_between(&random, 1, 6 * SIZE);
        for (size_t i = 0; i < 12 * steps; i++) {
            struct loop_use uses[3];
            i += random_one_in(&random, 20);
            const uint64_t number = random_one_in(&random, 30) ? random_next(&random) : i % steps;
            advice_step(&advice, uses, make_step(seed * 1000 + number, uses), room);
            size_t jobs = 0;
            for (struct advised_job job; advice_take_job(&advice, &job); all_jobs++) {
                cr_assert(is_on_device(&job.use));
                cr_assert_leq(++jobs, 2 * advice.leaving_capacity + 2 * advice.forecast.length);
            }
            struct loop_use leaving;
            cr_assert(!advice_take_leaving(&advice, &leaving) || is_on_device(&leaving));
        }
        advice_destroy(&advice);
    }
    cr_assert_gt(all_jobs, 1000);
}
