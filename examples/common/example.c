/* What every example needs: options, a runtime with its contexts, and giving up with a reason. */
#include "examples/common/example.h"

#include "examples/common/gpu.h"
#include "plugins/backend/opencl/detect.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_SETTINGS = 64,
    EXIT_USAGE = 2
};

static const char *config_path;
static const char *settings[MAX_SETTINGS + 2]; /* Room for session_open's own, and the NULL. */
static size_t setting_count;

__attribute__((noreturn, format(printf, 2, 0))) static void quit(int status, const char *format,
                                                                 va_list arguments)
{
    fflush(stdout);
    fprintf(stderr, "%s: ", program_invocation_short_name);
    vfprintf(stderr, format, arguments);
    fputs(status == EXIT_USAGE ? " (try --help)\n" : "\n", stderr);
    _Exit(status); /* Work may be in flight, so run no library's exit handler under it. */
}

void die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    quit(EXIT_FAILURE, format, arguments);
}

__attribute__((noreturn, format(printf, 1, 2))) static void misused(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    quit(EXIT_USAGE, format, arguments);
}

void must(gpubuf_status status)
{
    if (status != GPUBUF_OK) {
        die("%s", gpubuf_last_error());
    }
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory) {
        die("no memory for %zu items of %zu bytes", count, size);
    }
    return memory;
}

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

static bool is_named(const char *argument, const char *name)
{
    const size_t length = strcspn(argument + 2, "=");
    return argument[1] == '-' && length == strlen(name) && !strncmp(argument + 2, name, length);
}

/* The value of the option at argv[*at], after its '=' or in the next argument. */
static const char *take_value(char **argv, int *at)
{
    const char *equals = strchr(argv[*at], '=');
    if (equals) {
        return equals + 1;
    }
    if (!argv[*at + 1]) {
        misused("%s needs a value", argv[*at]);
    }
    return argv[++*at];
}

static size_t parse_number(const example_option *option, const char *text)
{
    char *end = NULL;
    const unsigned long long number = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || number < 1 || number > option->most) {
        misused("--%s takes a whole number from 1 to %zu, not '%s'", option->name, option->most,
                text);
    }
    return number;
}

static void take_option(char **argv, int *at, const example_option *option)
{
    while (option->name && !is_named(argv[*at], option->name)) {
        option++;
    }
    if (!option->name || (option->flag && strchr(argv[*at], '='))) {
        misused("unknown option '%s'", argv[*at]);
    }
    if (option->flag) {
        *option->flag = true;
    } else if (option->text) {
        *option->text = take_value(argv, at);
    } else {
        *option->number = parse_number(option, take_value(argv, at));
    }
}

const char *parse_options(int argc, char **argv, const char *about, const char *file,
                          const example_option *options)
{
    const char *path = NULL;
    for (int at = 1; at < argc; at++) {
        const char *argument = argv[at];
        if (argument[0] != '-' || !argument[1]) {
            if (!file || path) {
                misused("unexpected argument '%s'", argument);
            }
            path = argument;
        } else if (is_named(argument, "help") || !strcmp(argument, "-h")) {
            print_help(about, file, options);
            exit(EXIT_SUCCESS);
        } else if (is_named(argument, "config")) {
            config_path = take_value(argv, &at);
        } else if (!is_named(argument, "set")) {
            take_option(argv, &at, options);
        } else if (setting_count < MAX_SETTINGS) {
            settings[setting_count++] = take_value(argv, &at);
        } else {
            misused("--set can be given %d times at most", MAX_SETTINGS);
        }
    }
    return path;
}

/* Sets `s->processor` to the runtime's device. NULL, or why kernels cannot be launched there. */
static const char *start_device(session *s, kernel_choice kernels)
{
    if (runtime_uses_opencl(s->runtime)) {
        s->processor = PROCESSOR_OPENCL;
        return kernels == KERNELS_FOR_CUDA ? "this needs CUDA, and the device is OpenCL's" : NULL;
    }
    s->processor = PROCESSOR_CUDA;
    return gpu_start(s->worker);
}

session session_open(kernel_choice kernels, const char *setting)
{
    session s = {.processor = PROCESSOR_CPU};
    settings[setting_count] = setting;
    must(gpubuf_open(config_path, settings, &s.runtime));
    must(gpubuf_context_host(s.runtime, &s.host));
    must(gpubuf_context_create(s.runtime, GPUBUF_DEFAULT_DEVICE, &s.worker));
    const char *obstacle = gpubuf_has_device(s.runtime) ? start_device(&s, kernels) : NULL;
    if (obstacle) {
        s.processor = PROCESSOR_CPU;
        fprintf(stderr, "%s: cannot launch kernels (%s), so the CPU does the work\n",
                program_invocation_short_name, obstacle);
        must(gpubuf_context_release(s.worker));
        must(gpubuf_context_host(s.runtime, &s.worker));
    }
    return s;
}

void session_close(const session *s)
{
    must(gpubuf_context_release(s->worker));
    must(gpubuf_context_release(s->host));
    must(gpubuf_close(s->runtime));
}

uint64_t session_stat(const session *s, const char *name)
{
    uint64_t value = 0;
    must(gpubuf_stat(s->runtime, name, &value));
    return value;
}

const char *session_processor_name(const session *s)
{
    static const char *const names[] = {
        [PROCESSOR_CPU] = "CPU", [PROCESSOR_CUDA] = "GPU", [PROCESSOR_OPENCL] = "OpenCL device"};
    return names[s->processor];
}

gpubuf_buffer *new_buffer(const session *s, const char *label, size_t length, size_t element_size)
{
    gpubuf_buffer *buffer = NULL;
    must(gpubuf_buffer_create(s->runtime, length, element_size, &buffer));
    must(gpubuf_buffer_set_label(buffer, label));
    return buffer;
}
