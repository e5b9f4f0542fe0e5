/* What most experiments start from: a runtime with its contexts, and words that can be verified. */
#ifndef TOOLS_GPUBUF_BENCH_FIXTURE_H
#define TOOLS_GPUBUF_BENCH_FIXTURE_H

#include "tools/gpubuf/bench/session.h"

typedef struct bench_fixture {
    const struct bench_gpu *gpu;
    gpubuf_runtime *runtime;
    gpubuf_context *device, *host;
    gpubuf_stream stream; /* the device context's, which baselines use too */
    uint32_t stamp;       /* changes with each run, so that stale words never pass */
} bench_fixture;

/* `setting` may be NULL. It fails only if the runtime does not open. */
gpubuf_status fixture_open(bench_fixture *fixture, const bench_session *session,
                           const char *setting);
/* The same with a list of settings, which ends with NULL. */
gpubuf_status fixture_open_with(bench_fixture *fixture, const bench_session *session,
                                const char *const *settings);
void fixture_close(const bench_fixture *fixture);

gpubuf_buffer *fixture_buffer(const bench_fixture *fixture, size_t words);
/* Prepares one operand, whose pointer it gives. */
uint32_t *fixture_prepare(gpubuf_context *context, gpubuf_operand *operand, gpubuf_action **action);

/* Words that depend on their position and the fixture's stamp: in memory, or by a host action. */
void fixture_write(const bench_fixture *fixture, uint32_t *words, size_t first, size_t count);
void fixture_verify(const bench_fixture *fixture, const uint32_t *words, size_t count,
                    const char *what);
void fixture_write_buffer(const bench_fixture *fixture, gpubuf_buffer *buffer);
void fixture_verify_buffer(const bench_fixture *fixture, gpubuf_buffer *buffer, const char *what);

#endif
