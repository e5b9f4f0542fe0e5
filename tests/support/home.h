/* An empty home folder for a test, files in it, and the settings that gpubuf finds there. */
#ifndef TESTS_SUPPORT_HOME_H
#define TESTS_SUPPORT_HOME_H

#include <gpubuf/inspect.h>

/* Enters a new folder and makes it $HOME, puts the test plugins in reach, and captures the log.
   TEST_AT_HOME calls both. */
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

#endif
