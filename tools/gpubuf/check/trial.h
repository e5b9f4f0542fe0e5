/* What the rules of `gpubuf check` are written with. Each runs in a process of its own. */
#ifndef TOOLS_CHECK_TRIAL_H
#define TOOLS_CHECK_TRIAL_H

#include "tools/gpubuf/scratch.h"

#include <gpubuf/gpubuf.h>
#include <gpubuf/inspect.h>

#define MIB ((size_t)1 << 20)

enum verdict {
    VERDICT_NONE, /* the process ended before it gave one */
    VERDICT_KEPT,
    VERDICT_BROKEN,
    VERDICT_SKIPPED
};

/* Shared between the command and its children. */
struct trial {
    const cli_arguments *arguments;
    scratch_folder folder;
    gpubuf_plugin_kind kind; /* of the plugin on trial; the first child finds it */
    char name[64];
    enum verdict verdict;
    char detail[1024];
};

/* An open runtime with the plugin on top of its stack. */
struct subject {
    gpubuf_runtime *runtime;
    const gpubuf_services *services;
    const gpubuf_strategy_stack *strategy;
    gpubuf_memory_kind memory;
    int device;
};

struct rule {
    const char *name;
    const char *text;
    void (*check)(const struct subject *subject);
    const char *setting; /* NULL, or one more override for its runtime */
};

extern const struct rule memory_rules[];   /* for strategies */
extern const struct rule transfer_rules[]; /* for strategies */
extern const struct rule buffer_rules[];   /* for both kinds */
extern const struct rule leak_rules[];     /* for both kinds */

/* In a child: makes `trial` the one that the calls below report to. */
void trial_begin(struct trial *trial);

/* Reports, and ends the process. Any thread may call it. */
__attribute__((noreturn, format(printf, 2, 3))) void conclude(enum verdict verdict,
                                                              const char *format, ...);

#define EXPECT(condition, ...) ((condition) ? (void)0 : conclude(VERDICT_BROKEN, __VA_ARGS__))
#define MUST(call) must_succeed(#call, call)
void must_succeed(const char *call, gpubuf_status status);

/* Calls a strategy's operation, which must succeed. */
#define MUST_DO(subject, operation, ...)                                                           \
    must_succeed(#operation, GPUBUF_STRATEGY_CALL((subject)->strategy, operation, __VA_ARGS__))

struct subject subject_open(const char *setting);

/* A block with nothing pending on it. */
gpubuf_block subject_alloc(const struct subject *subject, int place, size_t bytes);
void subject_free(const struct subject *subject, const gpubuf_block *block);

enum {
    TRIAL_THREADS = 4
};

/* Runs `work` on TRIAL_THREADS threads that start together, and waits for them. */
void run_threads(void (*work)(void *shared, unsigned thread), void *shared);

/* A seeded program of buffer calls, whose reads must match plain arrays. */
void run_program(const struct subject *subject, size_t steps);

/* A seeded number below `bound`. */
size_t draw(unsigned *seed, size_t bound);

#endif
