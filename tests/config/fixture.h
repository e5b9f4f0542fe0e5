/* What the tests of settings and loading share: a scratch folder, files, settings and the log. */
#ifndef TESTS_CONFIG_FIXTURE_H
#define TESTS_CONFIG_FIXTURE_H

#include "tests/support/support.h"

#include <gpubuf/inspect.h>
#include <stdlib.h>

/* Holds strategy-faulty.so and flow-faulty-flow.so. */
#define FAULTY_FOLDER TOP_BUILDDIR "/tests/config/.libs"

/* A test in an empty folder, which is also its home, with the faulty plugins in reach. */
#define TEST_AT_HOME(suite, name)                                                                  \
    Test(suite, name, .init = enter_home, .fini = leave_home, .timeout = TEST_TIMEOUT)
void enter_home(void);
void leave_home(void);

/* Each returns `path`. */
const char *write_bytes(const char *path, const void *bytes, size_t size);
const char *write_text(const char *path, const char *text);

/* Sets the text that `described` returns: a line "section.key=value (origin)" for each setting. */
gpubuf_status describe_settings(const char *path, const char *const *overrides);
const char *described(void);

/* The effective value of "section.key", which must exist. Valid until the next call. */
const char *value_of(const char *name, const char *path, const char *const *overrides);

/* Everything logged so far, a line a message. */
const char *logged(void);

#define ASSERT_HAS(text, part) cr_assert(strstr(text, part), "no \"%s\" in \"%s\"", part, text)

#endif
