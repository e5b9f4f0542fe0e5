/* An NCCL collective as an action: sums a buffer over all the GPUs of this machine. */
#include "examples/common/launch.h"
#include "examples/common/options.h"

#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    LENGTH = 1 << 20,
    EXIT_SKIPPED = 77
};

typedef struct {
    gpubuf_context *context;
    gpubuf_buffer *buffer;
    gpubuf_operand operand;
    gpubuf_action *action;
} member;

static void must_nccl(ncclResult_t result)
{
    if (result != ncclSuccess) {
        die("NCCL: %s", ncclGetErrorString(result));
    }
}

static void all_reduce(member *members, const ncclComm_t *comms, int count)
{
    for (member *m = members; m < members + count; m++) {
        m->operand = gpubuf_updates(m->buffer);
        /* The kernel waits for the other GPUs, so no wait for earlier work may include it. */
        must(gpubuf_prepare_action_with(m->context, &m->operand, 1, GPUBUF_ACTION_COLLECTIVE,
                                        "all-reduce", &m->action));
    }
    must_nccl(ncclGroupStart());
    for (int i = 0; i < count; i++) {
        void *data = members[i].operand.pointer;
        must_nccl(ncclAllReduce(data, data, LENGTH, ncclFloat, ncclSum, comms[i],
                                gpubuf_context_stream(members[i].context)));
    }
    must_nccl(ncclGroupEnd()); /* Only now is the work on the streams, so register after it. */
    for (member *m = members; m < members + count; m++) {
        must(gpubuf_register_action(m->action));
    }
}

static void check(gpubuf_buffer *buffer, int device, float expected)
{
    float *sums = allocate(LENGTH, sizeof(float));
    must(gpubuf_get_data(buffer, sums, 0, 1, LENGTH));
    for (size_t i = 0; i < LENGTH; i++) {
        if (sums[i] != expected) {
            die("check FAILED: device %d has %g at %zu, not %g", device, sums[i], i, expected);
        }
    }
    free(sums);
}

int main(int argc, char **argv)
{
    parse_options(argc, argv,
                  "Sums a buffer over every GPU with NCCL. Exits with 77 if there is none.", NULL,
                  (const example_option[]){{0}});
    const session s = session_open(KERNELS_FOR_CUDA, NULL);
    if (s.processor != PROCESSOR_CUDA) {
        puts("skipped: NCCL needs a GPU");
        session_close(&s);
        return EXIT_SKIPPED;
    }
    const int count = gpubuf_device_count(s.runtime);
    member *members = allocate(count, sizeof(member));
    ncclComm_t *comms = allocate(count, sizeof(ncclComm_t));
    must_nccl(ncclCommInitAll(comms, count, NULL));
    float expected = 0;
    for (int i = 0; i < count; i++) {
        const float share = (float)(i + 1);
        expected += share;
        must(gpubuf_context_create(s.runtime, i, &members[i].context));
        members[i].buffer = new_buffer(&s, "share", LENGTH, sizeof(float));
        must(gpubuf_buffer_fill(members[i].buffer, s.host, &share));
    }

    all_reduce(members, comms, count);

    for (int i = 0; i < count; i++) {
        check(members[i].buffer, i, expected);
    }
    printf("check passed: %d GPUs hold the sum\n", count);
    for (int i = 0; i < count; i++) {
        must_nccl(ncclCommDestroy(comms[i]));
        must(gpubuf_buffer_release(members[i].buffer));
        must(gpubuf_context_release(members[i].context));
    }
    free(comms);
    free(members);
    session_close(&s);
    return 0;
}
