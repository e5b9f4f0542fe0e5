/* Opens a rule's subject, reports its verdict, and runs its threads. */
#include "tools/gpubuf/check/rules.h"

#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct checking *current;

void rule_begin(struct checking *checking)
{
    current = checking;
    gpubuf_set_logger(cli_log_errors_only, NULL);
}

void end_rule(enum verdict verdict, const char *format, ...)
{
    static mutex first_verdict = MUTEX_INITIALIZER(RANK_VERDICT); /* never dropped */
    assert(current && verdict != VERDICT_NONE);
    mutex_take(&first_verdict);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(current->detail, sizeof current->detail, format, arguments);
    va_end(arguments);
    current->verdict = verdict;
    (void)fflush(NULL);
    _exit(EXIT_SUCCESS);
}

void must_succeed(const char *call, gpubuf_status status)
{
    EXPECT(status == GPUBUF_OK, "%.*s gave %s: %s", (int)strcspn(call, "("), call,
           gpubuf_status_name(status), gpubuf_last_error());
}

struct subject subject_open(const char *setting)
{
    const bool is_flow = current->kind == GPUBUF_PLUGIN_FLOW;
    char choice[PATH_MAX + sizeof "strategy="];
    (void)snprintf(choice, sizeof choice, "%s=%s", is_flow ? "flow" : "strategy",
                   current->arguments->operand);
    const char *const settings[] = {is_flow ? choice : "flow=async",
                                    choice,
                                    "device_limit=none",
                                    "host_limit=none",
                                    setting,
                                    NULL};
    struct subject subject = {0};
    const gpubuf_runtime_info *info = NULL;
    must_succeed("gpubuf_open",
                 scratch_open(&current->folder, current->arguments, settings, &subject.runtime));
    MUST(gpubuf_describe(subject.runtime, &info));
    subject.services = info->services;
    subject.strategy = info->services->strategy;
    subject.memory = info->strategy->kind;
    subject.device = info->default_device;
    EXPECT(is_flow || strcmp(subject.strategy->ops.plugin.name, current->name) == 0,
           "it cannot be checked on this machine: %s",
           info->fallback_reason ? info->fallback_reason : "another strategy took its place");
    return subject;
}

gpubuf_block subject_alloc(const struct subject *subject, int place, size_t bytes)
{
    const gpubuf_request request = {.bytes = bytes, .place = place};
    gpubuf_fence_set pending = {0};
    gpubuf_block block;
    memset(&block, 0x5B, sizeof block); /* so that a field left unset shows */
    MUST_DO(subject, alloc, &request, &block, &pending);
    for (uint32_t i = 0; i < pending.count; i++) {
        must_succeed("fence_wait", subject->services->fence_wait(gpubuf_fences(&pending)[i]));
    }
    subject->services->fences_clear(&pending);
    return block;
}

void subject_free(const struct subject *subject, const gpubuf_block *block)
{
    GPUBUF_STRATEGY_CALL(subject->strategy, free, block, 0, NULL, 0);
}

struct worker {
    pthread_t thread;
    pthread_barrier_t *start;
    void (*work)(void *shared, unsigned thread);
    void *shared;
    unsigned number;
};

static void *run_worker(void *user)
{
    const struct worker *worker = user;
    pthread_barrier_wait(worker->start);
    worker->work(worker->shared, worker->number);
    return NULL;
}

void run_threads(void (*work)(void *shared, unsigned thread), void *shared)
{
    struct worker workers[RULE_THREADS];
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, RULE_THREADS);
    for (unsigned i = 0; i < RULE_THREADS; i++) {
        workers[i] = (struct worker){.start = &start, .work = work, .shared = shared, .number = i};
        EXPECT(pthread_create(&workers[i].thread, NULL, run_worker, &workers[i]) == 0,
               "a thread could not be started");
    }
    for (unsigned i = 0; i < RULE_THREADS; i++) {
        pthread_join(workers[i].thread, NULL);
    }
    pthread_barrier_destroy(&start);
}

size_t random_below(unsigned *seed, size_t bound)
{
    return (size_t)rand_r(seed) % bound;
}
