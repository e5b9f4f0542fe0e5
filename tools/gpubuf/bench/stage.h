/* What most experiments start from: a runtime with its contexts, and words that can be verified. */
#ifndef BENCH_STAGE_H
#define BENCH_STAGE_H

#include "tools/gpubuf/bench/session.h"

typedef struct bench_stage {
    const struct bench_gpu *gpu;
    gpubuf_runtime *runtime;
    gpubuf_context *device, *host;
    gpubuf_stream stream; /* the device context's, which baselines use too */
    uint32_t stamp;       /* changes with each run, so that stale words never pass */
} bench_stage;

/* `setting` may be NULL. It fails only if the runtime does not open. */
gpubuf_status stage_open(bench_stage *stage, const bench_session *session, const char *setting);
void stage_close(const bench_stage *stage);

gpubuf_buffer *stage_buffer(const bench_stage *stage, size_t words);
/* Prepares one operand, whose pointer it gives. */
uint32_t *stage_prepare(gpubuf_context *context, gpubuf_operand *operand, gpubuf_action **action);

/* Words that depend on their position and the stage's stamp: in memory, or by a host action. */
void stage_write(const bench_stage *stage, uint32_t *words, size_t first, size_t count);
void stage_verify(const bench_stage *stage, const uint32_t *words, size_t count, const char *what);
void stage_write_buffer(const bench_stage *stage, gpubuf_buffer *buffer);
void stage_verify_buffer(const bench_stage *stage, gpubuf_buffer *buffer, const char *what);

#endif
