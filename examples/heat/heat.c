/* Heat diffusion, in which the host edits cells and takes snapshots while the GPU goes on. */
#include "examples/common/options.h"
#include "examples/heat/picture.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    SNAPSHOTS = 4
};

/* The steps done at each snapshot. They are closer at first, when the plate changes fastest. */
static size_t steps_at(size_t snapshot, size_t steps)
{
    return steps * (snapshot + 1) * (snapshot + 1) / SNAPSHOTS / SNAPSHOTS;
}

static void take_step(const session *s, const plate *p, gpubuf_buffer *const *grids, size_t step)
{
    gpubuf_buffer *from = grids[step % 2];
    gpubuf_buffer *to = grids[(step + 1) % 2];

    /* Only these cells will be uploaded, and nothing is downloaded to edit them. */
    const float flame = FLAME;
    for (size_t torch = 0; torch < TORCHES; torch++) {
        must(gpubuf_set_data(from, &flame, plate_torch(p, torch, step), 1, 1));
    }

    gpubuf_operand operands[] = {
        gpubuf_tile(from, GPUBUF_READ, 0, p->width, p->height, p->width),
        gpubuf_tile(to, GPUBUF_WRITE, 0, p->width, p->height, p->width),
    };
    gpubuf_action *action = NULL;
    must(gpubuf_prepare_action(s->worker, operands, 2, &action));
    launch(s, DIFFUSE, operands, 2);
    must(gpubuf_register_action(action));
}

/* Copies the grid on the device and starts its download, which later steps do not wait for. */
static gpubuf_buffer *start_snapshot(const session *s, gpubuf_buffer *grid)
{
    gpubuf_buffer *snapshot = new_buffer(s, "snapshot", gpubuf_buffer_length(grid), sizeof(float));
    must(gpubuf_buffer_copy(snapshot, s->worker, grid));
    const gpubuf_operand whole = gpubuf_reads(snapshot);
    must(gpubuf_prefetch(s->host, &whole, 1));
    return snapshot;
}

static plate finish_snapshot(const plate *shape, gpubuf_buffer *snapshot)
{
    const size_t count = gpubuf_buffer_length(snapshot);
    const plate p = {shape->width, shape->height, allocate(count, sizeof(float))};
    must(gpubuf_get_data(snapshot, p.cells, 0, 1, count));
    must(gpubuf_buffer_release(snapshot));
    return p;
}

static void simulate(const session *s, const plate *start, size_t steps, plate *snapshots)
{
    const size_t count = start->width * start->height;
    gpubuf_buffer *const grids[] = {new_buffer(s, "even grid", count, sizeof(float)),
                                    new_buffer(s, "odd grid", count, sizeof(float))};
    must(gpubuf_set_data(grids[0], start->cells, 0, 1, count));

    gpubuf_buffer *arriving = NULL;
    size_t step = 0;
    for (size_t i = 0; i < SNAPSHOTS; i++) {
        for (; step < steps_at(i, steps); step++) {
            take_step(s, start, grids, step);
        }
        if (arriving) {
            snapshots[i - 1] = finish_snapshot(start, arriving);
        }
        arriving = start_snapshot(s, grids[step % 2]);
    }
    snapshots[SNAPSHOTS - 1] = finish_snapshot(start, arriving);
    must(gpubuf_buffer_release(grids[0]));
    must(gpubuf_buffer_release(grids[1]));
}

static void report_traffic(const session *s, const plate *p, size_t steps)
{
    /* Without ranges, editing a cell costs a download and an upload of the grid. */
    const uint64_t whole = (uint64_t)steps * p->width * p->height * sizeof(float);
    printf("%-22s%16s%16s\n", "bytes moved", "to the device", "to the host");
    printf("%-22s%16" PRIu64 "%16" PRIu64 "\n", "  by gpubuf", session_stat(s, "bytes_to_device"),
           session_stat(s, "bytes_to_host"));
    printf("%-22s%16" PRIu64 "%16" PRIu64 "\n", "  by whole copies", whole, whole);
    if (s->processor == PROCESSOR_CPU) {
        puts("  (the CPU works on the host's own bytes, so none need to move)");
    }
}

static void check(plate *plain, size_t steps, const plate *snapshots)
{
    for (size_t i = 0; i < SNAPSHOTS; i++) {
        plate_run_plainly(plain, i ? steps_at(i - 1, steps) : 0, steps_at(i, steps));
        const size_t bytes = plain->width * plain->height * sizeof(float);
        if (memcmp(plain->cells, snapshots[i].cells, bytes) != 0) {
            die("check FAILED: step %zu differs from a plain CPU run", steps_at(i, steps));
        }
    }
    printf("check passed: %d snapshots equal a plain CPU run, bit for bit\n", SNAPSHOTS);
}

int main(int argc, char **argv)
{
    size_t size = 384;
    size_t steps = 400;
    const char *output = "heat.png";
    const example_option options[] = {
        {"size", "cells along a side, without an image (384)", .number = &size, .most = MAX_SIDE},
        {"steps", "time steps (400)", .number = &steps, .most = MAX_STEPS},
        {"output", "the PNG picture to write (heat.png)", .text = &output},
        {0},
    };
    const char *image = parse_options(
        argc, argv, "Diffuses heat over a plate, or over an image in which white is hot.",
        "[IMAGE.pgm]", options);
    plate start = image ? read_pgm(image) : plate_generate(size, size);

    const session s = session_open(KERNELS_FOR_CUDA_AND_OPENCL, NULL);
    printf("%zu x %zu cells, %zu steps, on the %s\n", start.width, start.height, steps,
           session_processor_name(&s));
    plate snapshots[SNAPSHOTS];
    simulate(&s, &start, steps, snapshots);
    report_traffic(&s, &start, steps);
    session_close(&s);

    check(&start, steps, snapshots);
    write_png(output, snapshots, SNAPSHOTS);
    printf("wrote %s\n", output);
    for (size_t i = 0; i < SNAPSHOTS; i++) {
        free(snapshots[i].cells);
    }
    free(start.cells);
    return 0;
}
