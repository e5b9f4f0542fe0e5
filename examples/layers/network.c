/* Mapping the weights, and checking a result against them. */
#include "examples/layers/network.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Of the largest output. Floats lose about a millionth in each layer. */
#define TOLERANCE 1e-3

static int make_random_file(size_t layers, size_t width)
{
    const char *folder = getenv("TMPDIR");
    folder = folder && *folder ? folder : "/tmp";
    char *path = NULL;
    const int file = asprintf(&path, "%s/layers-XXXXXX", folder) < 0 ? -1 : mkstemp(path);
    FILE *stream = file < 0 || unlink(path) != 0 ? NULL : fdopen(dup(file), "w");
    if (!stream) {
        die("cannot create a file in %s: %s", folder, strerror(errno));
    }
    const float scale = sqrtf(6.0F / (float)width); /* So that values neither grow nor fade. */
    float *row = allocate(width, sizeof(float));
    uint64_t seed = 1;
    bool is_written = true;
    for (size_t rows = 0; is_written && rows < layers * width; rows++) {
        for (size_t i = 0; i < width; i++) {
            row[i] = scale * random_unit(&seed);
        }
        is_written = fwrite(row, sizeof(float), width, stream) == width;
    }
    if (!is_written || fclose(stream) != 0) {
        die("cannot write the weights in %s: %s", folder, strerror(errno));
    }
    free(row);
    free(path);
    return file;
}

/* gpubuf calls this when it has finished with the mapping. */
static void unmap(void *user, void *data)
{
    size_t *bytes = user;
    munmap(data, *bytes);
    free(bytes);
}

network network_open(const session *s, const char *path, size_t layers, size_t width)
{
    const int file = path ? open(path, O_RDONLY | O_CLOEXEC) : make_random_file(layers, width);
    const char *name = path ? path : "random weights";
    struct stat status;
    if (file < 0 || fstat(file, &status) != 0) {
        die("cannot open %s: %s", name, strerror(errno));
    }
    if (!S_ISREG(status.st_mode)) {
        die("%s is not a regular file", name);
    }
    size_t *bytes = allocate(1, sizeof *bytes);
    *bytes = (size_t)status.st_size;
    const size_t layer_bytes = width * width * sizeof(float);
    if (*bytes == 0 || *bytes % layer_bytes != 0) {
        die("%s has %zu bytes, but each layer of --width %zu takes %zu", name, *bytes, width,
            layer_bytes);
    }
    void *data = mmap(NULL, *bytes, PROT_READ, MAP_SHARED, file, 0);
    if (data == MAP_FAILED) {
        die("cannot map %s: %s", name, strerror(errno));
    }
    close(file);

    network net = {.layers = *bytes / layer_bytes, .width = width};
    const gpubuf_wrap_options options = {sizeof options, .flags = GPUBUF_WRAP_READ_ONLY,
                                         .release = unmap, .user = bytes};
    must(gpubuf_buffer_wrap(s->host, data, *bytes / sizeof(float), sizeof(float), &options,
                            &net.weights));
    must(gpubuf_buffer_set_label(net.weights, name));
    return net;
}

static void apply_in_doubles(const session *s, const network *net, size_t layer, double *row)
{
    double *sums = allocate(net->width, sizeof(double));
    gpubuf_operand weights = network_layer(net, layer);
    gpubuf_action *action = NULL;
    must(gpubuf_prepare_action(s->host, &weights, 1, &action));
    for (size_t k = 0; k < net->width; k++) {
        const float *of_input = (const float *)weights.pointer + k * weights.pitch;
        for (size_t j = 0; j < net->width; j++) {
            sums[j] += row[k] * of_input[j];
        }
    }
    must(gpubuf_register_action(action));
    for (size_t j = 0; j < net->width; j++) {
        if (!isfinite((float)sums[j])) {
            die("layer %zu gives a value that is not a finite float", layer);
        }
        row[j] = fmax(sums[j], 0);
    }
    free(sums);
}

void network_check(const session *s, const network *net, const float *input, const float *output)
{
    double *row = allocate(net->width, sizeof(double));
    for (size_t j = 0; j < net->width; j++) {
        row[j] = input[j];
    }
    for (size_t layer = 0; layer < net->layers; layer++) {
        apply_in_doubles(s, net, layer, row);
    }
    double largest = 0;
    for (size_t j = 0; j < net->width; j++) {
        largest = fmax(largest, row[j]);
    }
    for (size_t j = 0; j < net->width; j++) {
        if (!(fabs(output[j] - row[j]) <= TOLERANCE * largest)) {
            die("check FAILED: output %zu is %g, and should be %g", j, output[j], row[j]);
        }
    }
    free(row);
}
