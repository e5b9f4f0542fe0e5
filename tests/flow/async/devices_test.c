/* One buffer on several GPUs. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

enum {
    DEVICES = 4
};

typedef struct {
    fixture here;
    gpubuf_context *on[DEVICES];
} machine;

static machine open_machine(const test_stack *stack, bool peers, const char *const *settings)
{
    skip_unless(use_devices(DEVICES, peers), "needs four GPUs");
    machine all = {.here = open_fixture(stack, settings)};
    cr_assert_geq(gpubuf_device_count(all.here.runtime), DEVICES);
    for (int device = 0; device < DEVICES; device++) {
        all.on[device] = new_context(all.here.runtime, device);
        cr_assert_eq(gpubuf_context_device(all.on[device]), device);
    }
    return all;
}

static void release_contexts(const machine *all)
{
    for (int device = 0; device < DEVICES; device++) {
        ASSERT_OK(gpubuf_context_release(all->on[device]));
    }
}

/* Memory that the devices share has no replicas to count. */
static void require_brought(const machine *all, int device, size_t bytes)
{
    const uint64_t brought = device_counter(all->here.runtime, "bytes_to_device", device) +
                             device_counter(all->here.runtime, "bytes_between_devices", device);
    REQUIRE(brought == bytes || !stack_is_mirrored(all->here.stack), "device %d got %ju bytes",
            device, (uintmax_t)brought);
}

TEST_CHECKED_ON(GPU_STACKS, devices, reads_are_replicated_and_a_write_invalidates_only_its_range)
{
    for (int peers = 0; peers <= 1; peers++) {
        const machine all = open_machine(stack, peers, NULL);
        gpubuf_buffer *buffer = new_numbered(&all.here, WORDS);
        for (int turn = 0; turn < 2 * DEVICES; turn++) {
            require_numbered(all.on[turn % DEVICES], gpubuf_reads(buffer));
            require_brought(&all, turn % DEVICES, BYTES);
        }
        fill_operand(all.on[0], gpubuf_range(buffer, GPUBUF_WRITE, 0, 10), FILLER);
        for (int device = 1; device < DEVICES; device++) {
            gpubuf_operand operand = gpubuf_reads(buffer);
            gpubuf_action *action = prepare(all.on[device], &operand, 1);
            require_block_holds(all.on[device], operand.pointer, FILLER, 10);
            ASSERT_OK(gpubuf_register_action(action));
            require_brought(&all, device, BYTES + 10 * WORD);
        }
        release_contexts(&all);
        CLOSE_FIXTURE(&all.here, buffer);
    }
}

TEST_ON(MIRRORED_STACKS, devices, bytes_go_peer_to_peer_or_else_through_the_host)
{
    standin_or_skip();
    for (int peers = 0; peers <= 1; peers++) {
        const machine all = open_machine(stack, peers, NULL);
        gpubuf_buffer *buffer = new_words(all.here.runtime, WORDS);
        gpubuf_buffer *copy = new_words(all.here.runtime, WORDS);
        action_fill(all.on[1], buffer, FILLER);
        standin()->reset_counters();
        action_copy(all.on[3], copy, buffer);
        cr_assert_eq(standin()->host_waits(), 0);

        const size_t direct = peers ? BYTES : 0;
        const standin_traffic traffic = standin()->traffic();
        cr_assert(traffic.between_devices == direct && traffic.to_host == BYTES - direct);
        REQUIRE_COUNTER(&all.here, "bytes_between_devices", direct);
        REQUIRE_COUNTER(&all.here, "bytes_to_host.1", BYTES - direct);
        REQUIRE_COUNTER(&all.here, "bytes_to_device.3", BYTES - direct);
        REQUIRE_MOVED(&all.here, BYTES - direct, BYTES - direct);
        require_buffer_holds(copy, FILLER);
        release_contexts(&all);
        CLOSE_FIXTURE(&all.here, buffer, copy);
    }
}

TEST_ON(MIRRORED_STACKS, devices, each_has_its_own_limit_and_counters)
{
    const machine all = open_machine(stack, true, SETTINGS("gpubuf.device_limit=6MiB"));
    gpubuf_runtime *runtime = all.here.runtime;
    gpubuf_buffer *shared = new_words(runtime, 4 * MIB / WORD);
    gpubuf_buffer *extra = new_words(runtime, 4 * MIB / WORD);
    for (int device = 0; device < DEVICES - 1; device++) {
        action_touch(all.on[device], gpubuf_reads(shared));
    }
    action_touch(all.on[2], gpubuf_writes(extra));
    for (int device = 0; device < DEVICES; device++) {
        const bool used = device < DEVICES - 1;
        cr_assert_eq(device_counter(runtime, "spills", device), device == 2);
        cr_assert_eq(device_counter(runtime, "device_resident", device), used ? 4 * MIB : 0);
        cr_assert_leq(device_counter(runtime, "device_reserved_peak", device), used ? 6 * MIB : 0);
    }
    REQUIRE_COUNTER(&all.here, "device_resident", 12 * MIB);
    release_contexts(&all);
    CLOSE_FIXTURE(&all.here, shared, extra);
}
