/* Writes the effective settings as an INI file. */
#include "tools/gpubuf/ini.h"

#include <ctype.h>
#include <gpubuf/inspect.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

struct printer {
    FILE *file;
    bool explain;     /* only on standard output */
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
        fprintf(printer->file, "%s[%s]\n", printer->section[0] ? "\n" : "", setting->section);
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
    fprintf(printer->file, "%s = %s%s%s\n", setting->option->key, quote_for(text), text,
            quote_for(text));
    free(absolute);
}

static void print_unless_default(void *printer, const gpubuf_setting *setting)
{
    if (strcmp(setting->value->origin, "default") != 0) {
        print_setting(printer, setting);
    }
}

/* Printing the section of one installed plugin that is not in effect. */
struct idle_section {
    struct printer *printer;
    const cli_arguments *arguments;
    const char *const *extra;
    const char *name;
    bool is_in_effect;
};

static void note_if_in_effect(void *user, const gpubuf_setting *setting)
{
    struct idle_section *idle = user;
    idle->is_in_effect |= strcmp(setting->section, idle->name) == 0;
}

static void print_if_from_file(void *user, const gpubuf_setting *setting)
{
    const struct idle_section *idle = user;
    const char *origin = setting->value->origin;
    /* Such as "gpubuf.ini:12". A variable has no colon, and an override ends with a quote. */
    const bool is_from_file =
        isdigit((unsigned char)origin[strlen(origin) - 1]) && strchr(origin, ':');
    if (is_from_file && strcmp(setting->section, idle->name) == 0) {
        print_setting(idle->printer, setting);
    }
}

/* The library shows a plugin's keys only while it is in effect, so this asks as if it were. */
static void print_idle_section(void *user, const gpubuf_plugin_info *plugin)
{
    struct idle_section *idle = user;
    idle->name = plugin->name;
    idle->is_in_effect = false;
    (void)cli_setting_each(idle->arguments, idle->extra, note_if_in_effect, idle);
    if (idle->is_in_effect || !plugin->plugin) {
        return;
    }
    char choice[sizeof "strategy=" + NAME_MAX];
    (void)snprintf(choice, sizeof choice, "%s=%s",
                   plugin->kind == GPUBUF_PLUGIN_FLOW ? "flow" : "strategy", plugin->name);
    if (cli_setting_each(idle->arguments, (const char *const[]){choice, NULL}, print_if_from_file,
                         idle) != GPUBUF_OK) {
        cli_warn("any keys of [%s] are not kept: %s", plugin->name, gpubuf_last_error());
    }
}

char *ini_as_text(const cli_arguments *arguments, const char *const *extra,
                  bool keeps_idle_sections)
{
    char *text = NULL;
    size_t length = 0;
    struct printer printer = {.file = open_memstream(&text, &length)};
    gpubuf_status status = printer.file
                               ? cli_setting_each(arguments, extra, print_unless_default, &printer)
                               : GPUBUF_OK;
    if (printer.file && status == GPUBUF_OK && keeps_idle_sections) {
        struct idle_section idle = {.printer = &printer, .arguments = arguments, .extra = extra};
        status = gpubuf_plugin_each(print_idle_section, &idle);
    }
    if (!printer.file || fclose(printer.file) != 0 || status != GPUBUF_OK) {
        cli_fail("%s", status == GPUBUF_OK ? "out of memory" : gpubuf_last_error());
        free(text);
        return NULL;
    }
    return text;
}

int ini_print(const cli_arguments *arguments, bool with_help)
{
    struct printer printer = {.file = stdout, .explain = with_help};
    if (cli_setting_each(arguments, NULL, print_setting, &printer) != GPUBUF_OK) {
        return cli_fail("%s", gpubuf_last_error());
    }
    return EXIT_SUCCESS;
}
