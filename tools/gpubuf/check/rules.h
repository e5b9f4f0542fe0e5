/*
 * `gpubuf check` tests a plugin against the ABI's contract, one *rule* at a time.
 *
 *     check.c ── fork ──> opens the *subject*, a runtime with the plugin on top ──> rule->check
 *        ^                                                                              │
 *        └──────────── the *verdict*, in a `struct checking` that both map ─────────────┘
 *
 * Each rule has a process of its own, so a crash or a hang breaks only that rule. A rule need not
 * clean up after a failure: EXPECT and MUST end its process. This header is what rules are written
 * with.
 */
#ifndef TOOLS_GPUBUF_CHECK_RULES_H
#define TOOLS_GPUBUF_CHECK_RULES_H

#include "common/lock.h"
#include "tools/gpubuf/scratch.h"

#include <gpubuf/gpubuf.h>
#include <gpubuf/inspect.h>

#define MIB ((size_t)1 << 20)

/* Higher ranks are taken first: a rule may end while it holds its own lock. */
enum check_lock_rank {
    RANK_VERDICT = 1,
    RANK_LIVE_BLOCKS = 2
};

enum verdict {
    VERDICT_NONE, /* the process ended before it gave one */
    VERDICT_KEPT,
    VERDICT_BROKEN,
    VERDICT_SKIPPED
};

/* Shared between the command and its children. */
struct checking {
    const cli_arguments *arguments;
    scratch_folder folder;
    gpubuf_plugin_kind kind; /* of the plugin being checked; the first child finds it */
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

/* In a child: makes `checking` the one that the calls below report to. */
void rule_begin(struct checking *checking);

/* Reports, and ends the process. Any thread may call it. */
__attribute__((noreturn, format(printf, 2, 3))) void end_rule(enum verdict verdict,
                                                              const char *format, ...);

#define EXPECT(condition, ...) ((condition) ? (void)0 : end_rule(VERDICT_BROKEN, __VA_ARGS__))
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
    RULE_THREADS = 4
};

/* Runs `work` on RULE_THREADS threads that start together, and waits for them. */
void run_threads(void (*work)(void *shared, unsigned thread), void *shared);

/* A seeded program of buffer calls, whose reads must match plain arrays. */
void run_program(const struct subject *subject, size_t steps);

/* A seeded number below `bound`. */
size_t random_below(unsigned *seed, size_t bound);

#endif
