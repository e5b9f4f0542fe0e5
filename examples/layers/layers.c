/*
 * Inference with a network that may be larger than the GPU. The loop in forward() has no prefetch
 * and no hint. After a few passes gpubuf has learned it: some layers stay on the GPU, and the
 * others arrive while earlier ones are computed.
 */
#include "examples/bigmul/gemm.h"
#include "examples/common/options.h"
#include "examples/layers/network.h"
#include "examples/layers/relu.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    /* With CUDA a layer takes 64 MiB, and computing it takes about as long as uploading it. */
    CUDA_WIDTH = 4096,
    CUDA_BATCH = 2048,
    /* Under a second on a CPU, which an OpenCL device may also be. */
    SMALL_WIDTH = 512,
    SMALL_BATCH = 16,
    USUAL_LAYERS = 32,
    MAX_SIZE = 1 << 16 /* Of a width, a batch, a network or a run. */
};

static gpubuf_operand rows_of(const network *net, gpubuf_buffer *values, gpubuf_mode mode)
{
    return gpubuf_tile(values, mode, 0, net->width, gpubuf_buffer_length(values) / net->width,
                       net->width);
}

/* Takes the input, and gives the output in a new buffer. */
static gpubuf_buffer *forward(const session *s, const network *net, gpubuf_buffer *input)
{
    for (size_t layer = 0; layer < net->layers; layer++) {
        gpubuf_buffer *output = new_buffer(s, "values", gpubuf_buffer_length(input), sizeof(float));
        gpubuf_operand operands[] = {rows_of(net, input, GPUBUF_READ), network_layer(net, layer),
                                     rows_of(net, output, GPUBUF_WRITE)};
        gpubuf_action *action = NULL;
        must(gpubuf_prepare_action(s->worker, operands, 3, &action));
        launch(s, GEMM, operands, 3);
        launch(s, RELU, &operands[2], 1);
        must(gpubuf_register_action(action));
        must(gpubuf_buffer_release(input));
        input = output;
    }
    return input;
}

/* Keeps its first row in `sample`. */
static gpubuf_buffer *random_input(const session *s, size_t batch, size_t width, uint64_t seed,
                                   float *sample)
{
    gpubuf_buffer *input = new_buffer(s, "input", batch * width, sizeof(float));
    gpubuf_operand whole = gpubuf_writes(input);
    gpubuf_action *action = NULL;
    must(gpubuf_prepare_action(s->host, &whole, 1, &action));
    for (size_t i = 0; i < batch * width; i++) {
        ((float *)whole.pointer)[i] = random_unit(&seed);
    }
    memcpy(sample, whole.pointer, width * sizeof(float));
    must(gpubuf_register_action(action));
    return input;
}

/* `inputs` and `outputs` get the first row of the batch. */
static void run_pass(const session *s, const network *net, size_t batch, size_t pass, float *inputs,
                     float *outputs)
{
    gpubuf_buffer *input = random_input(s, batch, net->width, pass, inputs);
    const uint64_t uploaded = session_stat(s, "bytes_to_device");
    const uint64_t ahead = session_stat(s, "bytes_fetched_ahead");
    const double start = seconds();
    gpubuf_buffer *output = forward(s, net, input);
    must(gpubuf_get_data(output, outputs, 0, 1, net->width));
    must(gpubuf_buffer_release(output));
    printf("pass %zu: %.1f ms", pass, 1e3 * (seconds() - start));
    if (s->processor != PROCESSOR_CPU) {
        printf(", uploaded %" PRIu64 " bytes, %" PRIu64 " of them ahead of time",
               session_stat(s, "bytes_to_device") - uploaded,
               session_stat(s, "bytes_fetched_ahead") - ahead);
    }
    putchar('\n');
}

static void run(const session *s, const network *net, size_t batch, size_t passes)
{
    const size_t width = net->width;
    printf("%zu layers of width %zu, %zu bytes in all, batches of %zu, on the %s\n", net->layers,
           width, net->layers * width * width * sizeof(float), batch, session_processor_name(s));
    float *inputs = allocate(passes * width, sizeof(float));
    float *outputs = allocate(passes * width, sizeof(float));
    for (size_t i = 0; i < passes; i++) {
        run_pass(s, net, batch, i + 1, inputs + i * width, outputs + i * width);
    }
    for (size_t i = 0; i < passes; i++) {
        network_check(s, net, inputs + i * width, outputs + i * width);
    }
    puts("check passed: the first row of each batch is as the CPU computes it in doubles");
    free(outputs);
    free(inputs);
}

int main(int argc, char **argv)
{
    size_t layers = 0;
    size_t width = 0;
    size_t batch = 0;
    size_t passes = 8;
    const example_option options[] = {
        {"layers", "how many random layers to make, if there is no WEIGHTS (32)", .number = &layers,
         .most = MAX_SIZE},
        {"width", "a layer's inputs and outputs (4096 with CUDA, else 512)", .number = &width,
         .most = MAX_SIZE},
        {"batch", "rows of input in a pass (2048 with CUDA, else 16)", .number = &batch,
         .most = MAX_SIZE},
        {"passes", "batches to run (8)", .number = &passes, .most = MAX_SIZE},
        {0},
    };
    const char *path =
        parse_options(argc, argv,
                      "Runs batches through a network whose weights are in a mapped file.\n"
                      "WEIGHTS has each layer's square matrix in turn, as raw floats by rows.\n"
                      "Try --set gpubuf.device_limit=1GiB to make it larger than the GPU.",
                      "WEIGHTS", options);
    if (path && (layers || !width)) {
        die_of_misuse("WEIGHTS needs --width, and its size gives the number of layers");
    }
    const session s = session_open(KERNELS_FOR_CUDA_AND_OPENCL, NULL);
    const bool is_cuda = s.processor == PROCESSOR_CUDA;
    if (width == 0) {
        width = is_cuda ? CUDA_WIDTH : SMALL_WIDTH;
    }
    if (batch == 0) {
        batch = is_cuda ? CUDA_BATCH : SMALL_BATCH;
    }
    const network net = network_open(&s, path, path || layers ? layers : USUAL_LAYERS, width);
    run(&s, &net, batch, passes);
    must(gpubuf_buffer_release(net.weights));
    session_close(&s);
    return 0;
}
