/* Opens an experiment's runtime, and writes and checks its words. */
#include "tools/gpubuf/bench/fixture.h"

gpubuf_status fixture_open(bench_fixture *fixture, const bench_session *session,
                           const char *setting)
{
    return fixture_open_with(fixture, session, (const char *const[]){setting, NULL});
}

gpubuf_status fixture_open_with(bench_fixture *fixture, const bench_session *session,
                                const char *const *settings)
{
    *fixture = (bench_fixture){.gpu = session->gpu};
    const gpubuf_status status = cli_open(session->arguments, settings, &fixture->runtime);
    if (status == GPUBUF_OK) {
        MUST(gpubuf_context_create(fixture->runtime, GPUBUF_DEFAULT_DEVICE, &fixture->device));
        MUST(gpubuf_context_host(fixture->runtime, &fixture->host));
        fixture->stream = gpubuf_context_stream(fixture->device);
    }
    return status;
}

void fixture_close(const bench_fixture *fixture)
{
    MUST(gpubuf_context_release(fixture->device));
    MUST(gpubuf_context_release(fixture->host));
    MUST(gpubuf_close(fixture->runtime));
}

gpubuf_buffer *fixture_buffer(const bench_fixture *fixture, size_t words)
{
    gpubuf_buffer *buffer = NULL;
    MUST(gpubuf_buffer_create(fixture->runtime, words, sizeof(uint32_t), &buffer));
    return buffer;
}

uint32_t *fixture_prepare(gpubuf_context *context, gpubuf_operand *operand, gpubuf_action **action)
{
    MUST(gpubuf_prepare_action(context, operand, 1, action));
    return operand->pointer;
}

/* The odd multiplier gives every position another word. */
static uint32_t word_at(uint32_t stamp, size_t position)
{
    return (uint32_t)position * 2654435761U + stamp;
}

void fixture_write(const bench_fixture *fixture, uint32_t *words, size_t first, size_t count)
{
    const uint32_t stamp = fixture->stamp;
    for (size_t i = first; i < first + count; i++) {
        words[i] = word_at(stamp, i);
    }
}

void fixture_verify(const bench_fixture *fixture, const uint32_t *words, size_t count,
                    const char *what)
{
    uint32_t differences = 0;
    for (size_t i = 0; i < count; i++) {
        differences |= words[i] ^ word_at(fixture->stamp, i);
    }
    bench_verify(differences == 0, what);
}

void fixture_write_buffer(const bench_fixture *fixture, gpubuf_buffer *buffer)
{
    gpubuf_operand operand = gpubuf_writes(buffer);
    gpubuf_action *action = NULL;
    fixture_write(fixture, fixture_prepare(fixture->host, &operand, &action), 0,
                  gpubuf_buffer_length(buffer));
    MUST(gpubuf_register_action(action));
}

void fixture_verify_buffer(const bench_fixture *fixture, gpubuf_buffer *buffer, const char *what)
{
    gpubuf_operand operand = gpubuf_reads(buffer);
    gpubuf_action *action = NULL;
    fixture_verify(fixture, fixture_prepare(fixture->host, &operand, &action),
                   gpubuf_buffer_length(buffer), what);
    MUST(gpubuf_register_action(action));
}
