/* A program for timeline_test.py to record: `timeline_program close|exit|kill`. */
#include "tests/support/fixture.h"
#include "tests/support/opencl.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum {
    BUFFERS = 3
};

int main(int argc, char **argv)
{
    REQUIRE(argc == 2, "say how to end");
    const char *const strategy = getenv("GPUBUF_STRATEGY");
    if (strategy && strcmp(strategy, "opencl") == 0) {
        REQUIRE(opencl_start(OPENCL_PLAIN), "OpenCL cannot start");
    }
    fixture here = {0};
    REQUIRE_OK(gpubuf_open(NULL, SETTINGS("gpubuf.flow=timeline"), &here.runtime));
    here.device = new_context(here.runtime, 0);
    here.host = new_context(here.runtime, GPUBUF_HOST);
    gpubuf_buffer *buffers[BUFFERS];
    for (size_t i = 0; i < BUFFERS; i++) {
        buffers[i] = new_numbered(&here, 2 * MIB / WORD);
        REQUIRE_OK(gpubuf_buffer_set_label(buffers[i], "gr\xC3\xA9\"d\\\n\xFF"));
        gpubuf_operand operand = gpubuf_updates(buffers[i]);
        gpubuf_action *action = NULL;
        REQUIRE_OK(gpubuf_prepare_action_with(here.device, &operand, 1, 0, "step %s\t", &action));
        kernel_fill(here.device, operand.pointer, FILLER, 1);
        REQUIRE_OK(gpubuf_register_action(action));
    }
    REQUIRE_OK(gpubuf_synchronize_to_host(buffers[BUFFERS - 1]));

    static char long_label[64 * KIB];
    memset(long_label, '\1', sizeof long_label - 1);
    gpubuf_action *first = NULL;
    REQUIRE_OK(gpubuf_prepare_action_with(here.device, NULL, 0, 0, long_label, &first));
    gpubuf_action *second = prepare(here.device, NULL, 0);
    REQUIRE_OK(gpubuf_cancel_action(first));
    REQUIRE_OK(gpubuf_register_action(second));

    if (strcmp(argv[1], "kill") == 0) {
        return raise(SIGKILL);
    }
    if (strcmp(argv[1], "exit") == 0) {
        _Exit(EXIT_SUCCESS);
    }
    CLOSE_FIXTURE(&here, buffers[0], buffers[1], buffers[2]);
    return EXIT_SUCCESS;
}
