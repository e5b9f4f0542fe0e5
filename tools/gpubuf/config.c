/* gpubuf config: the effective settings, as an INI file. */
#include "tools/gpubuf/commands.h"

#include <gpubuf/inspect.h>
#include <stdlib.h>
#include <string.h>

struct printer {
    bool explain;
    char section[64]; /* of the last setting printed */
};

/* Quotes whatever the reader would otherwise cut or trim. */
static const char *quote_for(const char *text)
{
    const unsigned char first = (unsigned char)text[0];
    const unsigned char last = (unsigned char)text[strlen(text) - 1];
    if (!strpbrk(text, ";#\"'") && first > ' ' && first <= '~' && last > ' ' && last <= '~') {
        return "";
    }
    return strchr(text, '"') ? "'" : "\"";
}

/* A line break in help or in a file's name must not end the comment. */
static void print_comment(const char *lead, const char *text)
{
    printf("; %s", lead);
    for (; *text; text++) {
        putchar((unsigned char)*text < ' ' ? ' ' : *text);
    }
    putchar('\n');
}

static void explain(const gpubuf_setting *setting)
{
    putchar('\n');
    print_comment("", setting->option->help);
    if (setting->option->keywords) {
        print_comment("keywords: ", setting->option->keywords);
    }
    if (strcmp(setting->value->origin, "default") != 0) {
        print_comment("default: ", setting->option->default_value);
    }
    print_comment("from: ", setting->value->origin);
}

static void print_setting(void *user, const gpubuf_setting *setting)
{
    struct printer *printer = user;
    if (strcmp(printer->section, setting->section) != 0) {
        printf("%s[%s]\n", printer->section[0] ? "\n" : "", setting->section);
        (void)snprintf(printer->section, sizeof printer->section, "%s", setting->section);
    }
    if (printer->explain) {
        explain(setting);
    }
    const char *text = setting->value->text;
    /* A relative path would name another plugin once this output is saved elsewhere. */
    const bool is_relative =
        setting->option->type == GPUBUF_OPTION_PLUGIN && text[0] != '/' && strchr(text, '/');
    char *absolute = is_relative ? realpath(text, NULL) : NULL;
    if (absolute) {
        text = absolute;
    }
    printf("%s = %s%s%s\n", setting->option->key, quote_for(text), text, quote_for(text));
    free(absolute);
}

static int run(const cli_arguments *arguments)
{
    struct printer printer = {.explain = cli_value(arguments, "explain") != NULL};
    if (gpubuf_setting_each(arguments->config, arguments->overrides, print_setting, &printer) !=
        GPUBUF_OK) {
        return cli_fail("%s", gpubuf_last_error());
    }
    return EXIT_SUCCESS;
}

const cli_command config_command = {
    .name = "config",
    .summary = "Print the effective settings as an INI file",
    .details = "Later wins: defaults, the file, GPUBUF_<SECTION>_<KEY> variables, --set.\n"
               "It needs no GPU. A bad file exits with 1, naming the line and the cause.\n",
    .takes_config = true,
    .flags = {{"explain", NULL, "add each key's help, and where its value came from"}},
    .run = run,
};
