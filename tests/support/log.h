/* Keeps gpubuf's log for a test to read. */
#ifndef TESTS_SUPPORT_LOG_H
#define TESTS_SUPPORT_LOG_H

/* From now on, keeps what is logged instead of printing it. */
void capture_log(void);
/* A line "LEVEL message" for each message so far. The level is its number. */
const char *captured_log(void);

#endif
