/* gpubuf check: runs each rule of the ABI's contract against a plugin, in a process of its own. */
#include "common/compiler.h"
#include "tools/gpubuf/check/rules.h"
#include "tools/gpubuf/commands.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    DEFAULT_TIMEOUT_SECONDS = 60, /* a rule takes seconds, even with a GPU to start */
    MAX_TIMEOUT_SECONDS = 86400
};

/* It comes first, and tells the others which kind of plugin this is. */
static const struct rule loading = {"load", "it loads, starts and stops", NULL, NULL};

static void remember_plugin(void *user, const gpubuf_plugin_info *info)
{
    struct checking *checking = user;
    checking->kind = info->kind;
    (void)snprintf(checking->name, sizeof checking->name, "%s", info->name);
}

__attribute__((noreturn)) static void run_in_child(struct checking *checking,
                                                   const struct rule *rule, unsigned timeout)
{
    alarm(timeout);
    rule_begin(checking);
    if (rule == &loading) {
        MUST(gpubuf_plugin_find(checking->arguments->operand, remember_plugin, checking));
    }
    const struct subject subject = subject_open(rule->setting);
    if (rule->check) {
        rule->check(&subject);
    }
    const bool on_cpu = !gpubuf_has_device(subject.runtime);
    MUST(gpubuf_close(subject.runtime));
    end_rule(VERDICT_KEPT, "%s", rule == &loading && on_cpu ? "on the CPU, with no device" : "");
}

/* Words the cause if the child died without a verdict. */
static void await_child(struct checking *checking, pid_t child, unsigned timeout)
{
    char *detail = checking->detail;
    int status = 0;
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0) {
        (void)snprintf(detail, sizeof checking->detail, "cannot run it: %s", strerror(errno));
    } else if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM) {
        (void)snprintf(detail, sizeof checking->detail, "it hung for %u s", timeout);
    } else if (WIFSIGNALED(status)) {
        (void)snprintf(detail, sizeof checking->detail, "it crashed: %s",
                       strsignal(WTERMSIG(status)));
    } else if (checking->verdict == VERDICT_NONE || WEXITSTATUS(status) != EXIT_SUCCESS) {
        (void)snprintf(detail, sizeof checking->detail, "the process exited with status %d",
                       WEXITSTATUS(status));
    } else {
        return;
    }
    checking->verdict = VERDICT_BROKEN;
}

static enum verdict run_rule(struct checking *checking, const struct rule *rule, unsigned timeout)
{
    static const char *const marks[] = {
        [VERDICT_KEPT] = "ok", [VERDICT_BROKEN] = "FAIL", [VERDICT_SKIPPED] = "skip"};
    checking->verdict = VERDICT_NONE;
    (void)fflush(NULL);
    const pid_t child = fork();
    if (child == 0) {
        run_in_child(checking, rule, timeout);
    }
    await_child(checking, child, timeout);
    printf("%-4s  %-10s %s\n", marks[checking->verdict], rule->name, rule->text);
    if (checking->detail[0]) {
        printf("%17s%s\n", "", checking->detail);
    }
    return checking->verdict;
}

static int run_rules(struct checking *checking, unsigned timeout)
{
    if (run_rule(checking, &loading, timeout) != VERDICT_KEPT) {
        (void)fflush(stdout);
        return cli_fail("'%s' does not load, so nothing else was checked",
                        checking->arguments->operand);
    }
    const bool is_flow = checking->kind == GPUBUF_PLUGIN_FLOW;
    const struct rule *const groups[] = {is_flow ? NULL : memory_rules,
                                         is_flow ? NULL : transfer_rules, buffer_rules, leak_rules};
    unsigned counts[VERDICT_SKIPPED + 1] = {[VERDICT_KEPT] = 1};
    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        for (const struct rule *rule = groups[i]; rule && rule->name; rule++) {
            counts[run_rule(checking, rule, timeout)]++;
        }
    }
    printf("\n%s '%s': %u kept, %u broken, %u skipped\n", is_flow ? "flow" : "strategy",
           checking->name, counts[VERDICT_KEPT], counts[VERDICT_BROKEN], counts[VERDICT_SKIPPED]);
    return counts[VERDICT_BROKEN] ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int run(const cli_arguments *arguments)
{
    const char *text = cli_value(arguments, "timeout");
    char *end = NULL;
    const long timeout = text ? strtol(text, &end, 10) : DEFAULT_TIMEOUT_SECONDS;
    if (text && (*end || timeout < 1 || timeout > MAX_TIMEOUT_SECONDS)) {
        return cli_misuse(arguments->command, "--timeout takes 1 to %d seconds, not '%s'",
                          MAX_TIMEOUT_SECONDS, text);
    }
    struct checking *checking =
        mmap(NULL, sizeof *checking, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (checking == MAP_FAILED) {
        return cli_fail("cannot map memory: %s", strerror(errno));
    }
    checking->arguments = arguments;
    (void)signal(SIGCHLD, SIG_DFL); /* if it was left ignored, waitpid would tell nothing */
    scratch_make(&checking->folder);
    const int status = run_rules(checking, (unsigned)timeout);
    scratch_remove(&checking->folder);
    munmap(checking, sizeof *checking);
    return status;
}

const cli_command check_command = {
    .name = "check",
    .operand = "NAME|PATH",
    .summary = "Test a strategy or a flow against the ABI's contract",
    .details = "Each rule runs in a process of its own, and a broken one makes the exit status 1.\n"
               "The plugin's keys, its upstream and a flow's strategy come from the settings.\n"
               "A path has a slash in it, as in ./strategy-mine.so.\n",
    .takes_config = true,
    .flags = {{"timeout", "SECONDS", "how long one rule may take (default 60)"}},
    .run = run,
};
