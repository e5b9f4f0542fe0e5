/* Preloaded in place of Criterion's main: runs only the tests that MUTANT_TESTS lists, as
   " suite/name suite/name ". Criterion's own filter takes seconds over a list of ten. */
#include <criterion/criterion.h>
#include <criterion/internal/ordered-set.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void disable_unlisted(const struct criterion_suite_set *suite, const char *list)
{
    FOREACH_SET(struct criterion_test * test, suite->tests)
    {
        char word[512];
        (void)snprintf(word, sizeof word, " %s/%s ", test->category, test->name);
        test->data->disabled = test->data->disabled || !strstr(list, word);
    }
}

int main(int argc, char **argv)
{
    const char *const list = getenv("MUTANT_TESTS");
    struct criterion_test_set *const tests = criterion_initialize();
    FOREACH_SET(const struct criterion_suite_set *suite, tests->suites)
    {
        if (list && suite->tests) {
            disable_unlisted(suite, list);
        }
    }
    const bool passed = !criterion_handle_args(argc, argv, true) || criterion_run_all_tests(tests);
    criterion_finalize(tests);
    return !passed;
}
