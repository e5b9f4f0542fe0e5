/* Parses a subcommand's words, prints its help, and words the command's errors. */
#include "tools/gpubuf/cli.h"

#include "common/compiler.h"
#include "tools/gpubuf/progress.h"

#include <assert.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static const cli_flag config_flag = {"config", "FILE",
                                     "read FILE instead of searching for gpubuf.ini"};
static const cli_flag set_flag = {"set", "SECTION.KEY=VALUE",
                                  "override one setting; may be repeated"};
static const cli_flag json_flag = {"json", NULL, "print one JSON object"};
static const cli_flag help_flag = {"help", NULL, "print this help"};

enum {
    SHARED_FLAGS = 4
};

/* Every flag that a command accepts. */
typedef struct flag_list {
    const cli_flag *flags[CLI_MAX_FLAGS + SHARED_FLAGS];
    size_t count;
} flag_list;

static flag_list flags_of(const cli_command *command)
{
    flag_list list = {0};
    for (size_t i = 0; i < CLI_MAX_FLAGS && command->flags[i].name; i++) {
        list.flags[list.count++] = &command->flags[i];
    }
    if (command->takes_config) {
        list.flags[list.count++] = &config_flag;
        list.flags[list.count++] = &set_flag;
    }
    if (command->takes_json) {
        list.flags[list.count++] = &json_flag;
    }
    list.flags[list.count++] = &help_flag;
    return list;
}

__attribute__((format(printf, 2, 0))) static void complain(const char *lead, const char *format,
                                                           va_list values)
{
    progress_clear();
    fprintf(stderr, "gpubuf: %s", lead);
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
}

int cli_fail(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    complain("", format, values);
    va_end(values);
    return EXIT_FAILURE;
}

int cli_misuse(const cli_command *command, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    complain("", format, values);
    va_end(values);
    fprintf(stderr, "Try 'gpubuf %s%s--help'.\n", command ? command->name : "", command ? " " : "");
    return EXIT_USAGE;
}

void cli_warn(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    complain("warning: ", format, values);
    va_end(values);
}

void cli_log_errors_only(void *user, gpubuf_log_level level, const char *message)
{
    (void)user;
    if (level == GPUBUF_LOG_ERROR) {
        (void)cli_fail("%s", message);
    }
}

static void print_help(const cli_command *command)
{
    enum {
        HELP_COLUMN = 27
    };
    printf("Usage: gpubuf %s [OPTION]...%s%s\n%s.\n\n", command->name, command->operand ? " " : "",
           command->operand ? command->operand : "", command->summary);
    if (command->details) {
        printf("%s\n", command->details);
    }
    const flag_list list = flags_of(command);
    for (size_t i = 0; i < list.count; i++) {
        const cli_flag *flag = list.flags[i];
        const int width = printf("  --%s %s", flag->name, flag->value ? flag->value : "");
        printf("%*s%s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 1, "", flag->help);
    }
    printf("\nExit status: 0 on success, 1 on failure, 2 for a wrong command line.\n");
}

static size_t length_of(const char *const *list)
{
    size_t length = 0;
    while (list && list[length]) {
        length++;
    }
    return length;
}

static void store_flag(cli_arguments *arguments, const cli_flag *flag, const char *value)
{
    if (flag == &config_flag) {
        arguments->config = value;
    } else if (flag == &set_flag) {
        arguments->overrides[length_of(arguments->overrides)] = value;
    } else if (flag == &json_flag) {
        arguments->json = true;
    } else {
        arguments->values[flag - arguments->command->flags] = value;
    }
}

enum {
    KEEP_GOING = -1, /* in place of an exit status */
    OPERAND = 1,     /* what getopt_long returns for a word that is no option */
    FIRST_FLAG = 256 /* plus its position in the flag_list; above every short option */
};

static int take_operand(cli_arguments *arguments, const char *word)
{
    const cli_command *command = arguments->command;
    const size_t most = command->operand_repeats ? CLI_MAX_OPERANDS : 1;
    if (!command->operand || arguments->operand_count == most) {
        return cli_misuse(command, "%s did not expect '%s'", command->name, word);
    }
    arguments->operands[arguments->operand_count++] = word;
    arguments->operand = arguments->operands[0];
    return KEEP_GOING;
}

/*
 * The flag that getopt_long found in `word`, or NULL. An abbreviation is not accepted, since a
 * flag added in a later release could make it ambiguous.
 */
static const cli_flag *found_flag(const flag_list *list, int found, const char *word)
{
    if (strcmp(word, "-h") == 0) {
        return &help_flag;
    }
    const int code = found == '?' || found == ':' ? optopt : found;
    const cli_flag *flag = code >= FIRST_FLAG ? list->flags[code - FIRST_FLAG] : NULL;
    return flag && strcspn(word, "=") == strlen("--") + strlen(flag->name) ? flag : NULL;
}

static int take_flag(cli_arguments *arguments, const flag_list *list, int found, const char *word)
{
    const cli_command *command = arguments->command;
    const cli_flag *flag = found_flag(list, found, word);
    if (!flag) {
        return cli_misuse(command, "%s has no option '%s'", command->name, word);
    }
    if (flag == &help_flag) {
        print_help(command);
        return EXIT_SUCCESS;
    }
    if (found == '?') {
        return cli_misuse(command, "--%s takes no value", flag->name);
    }
    if (found == ':' || (flag->value && !*optarg)) {
        return cli_misuse(command, "--%s needs %s", flag->name, flag->value);
    }
    if (flag == &set_flag && arguments->overrides[CLI_MAX_OVERRIDES - 1]) {
        return cli_misuse(command, "--set may be given at most %d times", CLI_MAX_OVERRIDES);
    }
    store_flag(arguments, flag, flag->value ? optarg : "");
    return KEEP_GOING;
}

static int parse(cli_arguments *arguments, int count, char *const *words)
{
    const cli_command *command = arguments->command;
    const flag_list list = flags_of(command);
    struct option options[COUNT_OF(list.flags) + 1] = {{0}};
    for (size_t i = 0; i < list.count; i++) {
        options[i] = (struct option){list.flags[i]->name,
                                     list.flags[i]->value ? required_argument : no_argument, NULL,
                                     FIRST_FLAG + (int)i};
    }
    int status = KEEP_GOING;
    while (status == KEEP_GOING) {
        const char *word = words[optind];
        /* "-": operands come in their order, among the options. ":": we word the errors. */
        const int found = getopt_long(count, words, "-:h", options, NULL);
        if (found == -1) {
            break;
        }
        status = found == OPERAND ? take_operand(arguments, word)
                                  : take_flag(arguments, &list, found, word);
    }
    /* The words after "--". */
    for (; status == KEEP_GOING && optind < count; optind++) {
        status = take_operand(arguments, words[optind]);
    }
    if (status == KEEP_GOING && command->operand && !command->operand_repeats &&
        !arguments->operand) {
        return cli_misuse(command, "%s needs %s", command->name, command->operand);
    }
    return status;
}

int cli_run(const cli_command *command, int count, char *const *words)
{
    cli_arguments arguments = {.command = command};
    const int status = parse(&arguments, count, words);
    return status == KEEP_GOING ? command->run(&arguments) : status;
}

const char *cli_value(const cli_arguments *arguments, const char *name)
{
    const cli_flag *flags = arguments->command->flags;
    for (size_t i = 0; i < CLI_MAX_FLAGS && flags[i].name; i++) {
        if (strcmp(flags[i].name, name) == 0) {
            return arguments->values[i];
        }
    }
    assert(!"the command declares no such flag");
    return NULL;
}

typedef struct override_list {
    const char *list[2 * CLI_MAX_OVERRIDES + 1];
} override_list;

static override_list all_overrides(const cli_arguments *arguments, const char *const *extra)
{
    const size_t given = length_of(arguments->overrides);
    const size_t added = length_of(extra);
    assert(added <= CLI_MAX_OVERRIDES);
    override_list all = {0};
    for (size_t i = 0; i < given + added; i++) {
        all.list[i] = i < given ? arguments->overrides[i] : extra[i - given];
    }
    return all;
}

gpubuf_status cli_open(const cli_arguments *arguments, const char *const *extra,
                       gpubuf_runtime **out)
{
    return gpubuf_open(arguments->config, all_overrides(arguments, extra).list, out);
}

gpubuf_status cli_setting_each(const cli_arguments *arguments, const char *const *extra,
                               gpubuf_setting_visitor *visit, void *user)
{
    return gpubuf_setting_each(arguments->config, all_overrides(arguments, extra).list, visit,
                               user);
}
