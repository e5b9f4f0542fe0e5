/* A C program that takes data through the device side, and says which strategies carried it. */
#include "must.h"

#include <gpubuf/inspect.h>

#include <string.h>

enum {
    LENGTH = 1000
};

static void print_strategy(void *user, const gpubuf_plugin_info *info)
{
    (void)user;
    if (info->kind == GPUBUF_PLUGIN_STRATEGY) {
        printf(" %s", info->name);
    }
}

int main(void)
{
    int sent[LENGTH];
    int received[LENGTH] = {0};
    for (int i = 0; i < LENGTH; i++) {
        sent[i] = i * i;
    }

    gpubuf_runtime *runtime;
    gpubuf_context *context;
    gpubuf_buffer *from;
    gpubuf_buffer *to;
    must(gpubuf_open(NULL, NULL, &runtime));
    must(gpubuf_context_create(runtime, GPUBUF_DEFAULT_DEVICE, &context));
    must(gpubuf_buffer_create(runtime, LENGTH, sizeof(int), &from));
    must(gpubuf_buffer_create(runtime, LENGTH, sizeof(int), &to));
    must(gpubuf_set_data(from, sent, 0, 1, LENGTH));
    must(gpubuf_buffer_copy(to, context, from));
    must(gpubuf_get_data(to, received, 0, 1, LENGTH));

    printf("headers %d.%d.%d, library %s\nstrategies:", GPUBUF_VERSION_MAJOR, GPUBUF_VERSION_MINOR,
           GPUBUF_VERSION_PATCH, gpubuf_version());
    must(gpubuf_layer_each(runtime, print_strategy, NULL));
    putchar('\n');

    must(gpubuf_buffer_release(from));
    must(gpubuf_buffer_release(to));
    must(gpubuf_context_release(context));
    must(gpubuf_close(runtime));
    return memcmp(sent, received, sizeof sent) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
