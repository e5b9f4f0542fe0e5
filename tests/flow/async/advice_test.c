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
                cr_assert(is_on_device(&job.use) && (!job.is_fetch || (job.use.kind & USE_READ)));
                cr_assert_leq(++jobs, 2 * advice.leaving_capacity + 2 * advice.forecast.length);
            }
            struct loop_use leaving;
            cr_assert(!advice_take_leaving(&advice, &leaving) || is_on_device(&leaving));
        }
        advice_destroy(&advice);
    }
    cr_assert_gt(all_jobs, 1000);
}
