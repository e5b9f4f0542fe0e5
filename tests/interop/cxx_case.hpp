/* What the tests of gpubuf.hpp share. */
#ifndef TESTS_INTEROP_CXX_CASE_HPP
#define TESTS_INTEROP_CXX_CASE_HPP

#include <gpubuf/gpubuf.hpp>

extern "C" {
#include "tests/support/driver.h"
#include "tests/support/kernels.h"
}

#include <criterion/criterion.h>
#include <cstring>

/* With the timeout of every other test: see tests/support/support.h. */
#define TEST(suite, name) Test(suite, name, .timeout = 120)

inline void gpu_or_skip()
{
    if (!gpu_is_available()) {
        cr_skip_test("needs a GPU or the stand-in driver");
    }
}

/* Requires an exception of that type, whose message contains `text`. */
template <class Exception, class Work> Exception thrown_by(Work work, const char *text)
{
    try {
        work();
    } catch (const Exception &failure) {
        cr_assert(std::strstr(failure.what(), text), "no \"%s\" in \"%s\"", text, failure.what());
        return failure;
    }
    cr_assert_fail("nothing was thrown, where \"%s\" was due", text);
    std::abort();
}

template <class Work> void require_error(gpubuf_status status, const char *text, Work work)
{
    cr_assert_eq(thrown_by<gpubuf::error>(work, text).status(), status);
}

#endif
