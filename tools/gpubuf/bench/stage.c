/* Opens an experiment's runtime, and writes and checks its words. */
#include "tools/gpubuf/bench/stage.h"

gpubuf_status stage_open(bench_stage *stage, const bench_session *session, const char *setting)
{
    *stage = (bench_stage){.gpu = session->gpu};
    const gpubuf_status status = bench_open(session, setting, &stage->runtime);
    if (status == GPUBUF_OK) {
        MUST(gpubuf_context_create(stage->runtime, GPUBUF_DEFAULT_DEVICE, &stage->device));
        MUST(gpubuf_context_host(stage->runtime, &stage->host));
        stage->stream = gpubuf_context_stream(stage->device);
    }
    return status;
}

void stage_close(const bench_stage *stage)
{
    MUST(gpubuf_context_release(stage->device));
    MUST(gpubuf_context_release(stage->host));
    MUST(gpubuf_close(stage->runtime));
}

gpubuf_buffer *stage_buffer(const bench_stage *stage, size_t words)
{
    gpubuf_buffer *buffer = NULL;
    MUST(gpubuf_buffer_create(stage->runtime, words, sizeof(uint32_t), &buffer));
    return buffer;
}

uint32_t *stage_prepare(gpubuf_context *context, gpubuf_operand *operand, gpubuf_action **action)
{
    MUST(gpubuf_prepare_action(context, operand, 1, action));
    return operand->pointer;
}

static uint32_t word_at(uint32_t stamp, size_t position)
{
    return (uint32_t)position * 2654435761U + stamp;
}

void stage_write(const bench_stage *stage, uint32_t *words, size_t first, size_t count)
{
    const uint32_t stamp = stage->stamp;
    for (size_t i = first; i < first + count; i++) {
        words[i] = word_at(stamp, i);
    }
}

void stage_verify(const bench_stage *stage, const uint32_t *words, size_t count, const char *what)
{
    uint32_t differences = 0;
    for (size_t i = 0; i < count; i++) {
        differences |= words[i] ^ word_at(stage->stamp, i);
    }
    bench_verify(differences == 0, what);
}

void stage_write_buffer(const bench_stage *stage, gpubuf_buffer *buffer)
{
    gpubuf_operand operand = gpubuf_writes(buffer);
    gpubuf_action *action = NULL;
    stage_write(stage, stage_prepare(stage->host, &operand, &action), 0,
                gpubuf_buffer_length(buffer));
    MUST(gpubuf_register_action(action));
}

void stage_verify_buffer(const bench_stage *stage, gpubuf_buffer *buffer, const char *what)
{
    gpubuf_operand operand = gpubuf_reads(buffer);
    gpubuf_action *action = NULL;
    stage_verify(stage, stage_prepare(stage->host, &operand, &action), gpubuf_buffer_length(buffer),
                 what);
    MUST(gpubuf_register_action(action));
}
