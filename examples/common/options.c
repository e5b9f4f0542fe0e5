/* The command line: an example's own options, and those that all of them have. */
#include "examples/common/options.h"

#include "examples/common/example.h"

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_OWN_OPTIONS = 8
};

/* What getopt_long() returns. */
enum {
    FOUND_OPERAND = 1,
    FOUND_NO_VALUE = ':',
    FOUND_UNKNOWN = '?',
    FOUND_HELP = 'h',
    FOUND_CONFIG = 256, /* Past every character. */
    FOUND_SET,
    FOUND_OWN, /* Plus the option's position among the example's own. */
};

runtime_options chosen_runtime;

static void print_help(const char *about, const char *file, const example_option *options)
{
    printf("Usage: %s [OPTION]... %s\n%s\n\n", program_invocation_short_name, file ? file : "",
           about);
    for (const example_option *option = options; option->name; option++) {
        const char *value = option->number ? "N" : "FILE";
        printf("  --%s %-*s%s\n", option->name, 20 - (int)strlen(option->name),
               option->flag ? "" : value, option->help);
    }
    puts("  --config FILE          the gpubuf.ini to use\n"
         "  --set SECTION.KEY=V    override one of its settings, such as gpubuf.strategy=unified\n"
         "  --help                 show this");
}

static size_t parse_number(const example_option *option, const char *text)
{
    char *end = NULL;
    const unsigned long long number = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || number < 1 || number > option->most) {
        die_of_misuse("--%s takes a whole number from 1 to %zu, not '%s'", option->name,
                      option->most, text);
    }
    return number;
}

static void take_own_option(const example_option *option, const char *value)
{
    assert(!!option->flag + !!option->text + !!option->number == 1);
    if (option->flag) {
        *option->flag = true;
    } else if (option->text) {
        *option->text = value;
    } else {
        *option->number = parse_number(option, value);
    }
}

static void take_setting(const char *setting)
{
    if (chosen_runtime.setting_count == MAX_SETTINGS) {
        die_of_misuse("--set can be given %d times at most", MAX_SETTINGS);
    }
    chosen_runtime.settings[chosen_runtime.setting_count++] = setting;
}

static void take_path(const char *word, bool is_allowed, const char **path)
{
    if (!is_allowed || *path) {
        die_of_misuse("unexpected argument '%s'", word);
    }
    *path = word;
}

/* getopt_long() takes abbreviations too, whose meaning would change when an option is added. */
static bool is_spelt_out(const struct option *option, const char *word)
{
    assert(option->name);
    return strcspn(word + strlen("--"), "=") == strlen(option->name);
}

const char *parse_options(int argc, char **argv, const char *about, const char *file,
                          const example_option *options)
{
    enum {
        SHARED_OPTIONS = 3
    };
    struct option known[SHARED_OPTIONS + MAX_OWN_OPTIONS + 1] = {
        {"help", optional_argument, NULL, FOUND_HELP},
        {"config", required_argument, NULL, FOUND_CONFIG},
        {"set", required_argument, NULL, FOUND_SET},
    };
    for (int i = 0; options[i].name; i++) {
        assert(i < MAX_OWN_OPTIONS);
        known[SHARED_OPTIONS + i] =
            (struct option){options[i].name, options[i].flag ? no_argument : required_argument,
                            NULL, FOUND_OWN + i};
    }

    const char *path = NULL;
    while (optind < argc) {
        const char *const word = argv[optind];
        int row = -1;
        /* '-' gives operands in their place, and ':' leaves the messages to us. */
        const int found = getopt_long(argc, argv, "-:h", known, &row);
        const bool is_abbreviated = row >= 0 && !is_spelt_out(&known[row], word);
        if (found == FOUND_UNKNOWN || is_abbreviated) {
            die_of_misuse("unknown option '%s'", word);
        } else if (found == FOUND_NO_VALUE) {
            die_of_misuse("%s needs a value", word);
        } else if (found == FOUND_HELP) {
            print_help(about, file, options);
            exit(EXIT_SUCCESS);
        } else if (found == FOUND_CONFIG) {
            chosen_runtime.config_path = optarg;
        } else if (found == FOUND_SET) {
            take_setting(optarg);
        } else if (found == FOUND_OPERAND) {
            take_path(optarg, file != NULL, &path);
        } else if (found >= FOUND_OWN) {
            take_own_option(&options[found - FOUND_OWN], optarg);
        } else { /* After "--", all the rest are operands. */
            while (optind < argc) {
                take_path(argv[optind++], file != NULL, &path);
            }
        }
    }
    return path;
}
