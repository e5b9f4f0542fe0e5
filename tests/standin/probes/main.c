/* Runs one probe by name, prints its answers, and ends it if the driver hangs. */
#include "tests/standin/probes/probe.h"

#include <jansson.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    TEXT_BYTES = 512,
    SECONDS_ALLOWED = 29,
    EXIT_USAGE = 2
};

static const struct {
    const char *name;
    void (*run)(void);
} probes[] = {
    {"frees_wait", probe_frees_wait},
    {"capture_survival", probe_capture_survival},
    {"copies_across_mappings", probe_copies_across_mappings},
    {"copies_between_gpus", probe_copies_between_gpus},
    {"full_device", probe_full_device},
    {"first_use", probe_first_use},
    {"reset", probe_reset},
    {"shared_queues", probe_shared_queues},
    {"pageable_upload", probe_pageable_upload},
    {"page_locking_speed", probe_page_locking_speed},
    {"staging_speed", probe_staging_speed},
    {"mapping_cost", probe_mapping_cost},
    {"many_batches", probe_many_batches},
};

static const char *const status_names[] = {[AS_ASSUMED] = "as_assumed",
                                           [DIFFERS_HARMLESSLY] = "differs",
                                           [CONTRADICTS] = "differs",
                                           [MEASURED] = "measured",
                                           [SKIPPED] = "skipped"};

static const char *probe_name;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for the two below, and the output */
static char question[TEXT_BYTES];
static int exit_status = EXIT_SUCCESS;

void ask(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    pthread_mutex_lock(&lock);
    (void)vsnprintf(question, sizeof question, format, arguments);
    pthread_mutex_unlock(&lock);
    va_end(arguments);
}

/* Returns the exit status so far. */
__attribute__((format(printf, 2, 0))) static int print_answer(outcome kind, const char *format,
                                                              va_list arguments)
{
    json_t *text = json_vsprintf(format, arguments);
    pthread_mutex_lock(&lock);
    json_t *line = json_pack("{s:s, s:s, s:o?, s:s}", "probe", probe_name, "question", question,
                             "answer", text, "status", status_names[kind]);
    if (json_dumpf(line, stdout, 0) != 0 || puts("") == EOF || fflush(stdout) != 0 ||
        kind == CONTRADICTS)
        exit_status = EXIT_FAILURE;
    const int status = exit_status;
    pthread_mutex_unlock(&lock);
    json_decref(line);
    return status;
}

void answer(outcome kind, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_answer(kind, format, arguments);
    va_end(arguments);
}

void stop(outcome kind, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const int status = print_answer(kind, format, arguments);
    va_end(arguments);
    _exit(status); /* the driver's exit handlers would wait for a stalled stream */
}

static void *end_if_hung(void *unused)
{
    (void)unused;
    sleep(SECONDS_ALLOWED);
    stop(CONTRADICTS, "no answer in %d seconds", SECONDS_ALLOWED);
}

static _Noreturn void run(size_t index)
{
    pthread_t watchdog;
    probe_name = probes[index].name;
    ask("Does the driver start?");
    if (pthread_create(&watchdog, NULL, end_if_hung, NULL) != 0)
        stop(CONTRADICTS, "cannot start a thread");
    open_device();
    ask("Can the probe be set up?");
    probes[index].run();
    pthread_mutex_lock(&lock);
    _exit(exit_status);
}

int main(int argc, char **argv)
{
    const bool listing = argc == 2 && strcmp(argv[1], "--list") == 0;
    for (size_t i = 0; argc == 2 && i < COUNT(probes); i++) {
        if (listing)
            puts(probes[i].name);
        else if (strcmp(argv[1], probes[i].name) == 0)
            run(i);
    }
    if (listing)
        return EXIT_SUCCESS;
    (void)fputs("usage: probes NAME, where `probes --list` gives the names\n", stderr);
    return EXIT_USAGE;
}
