/* Making the matrices, and checking their product. */
#include "examples/bigmul/product.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* From 0 to 7, by Knuth's linear congruential generator. */
static int small_random(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (int)(*state >> 61);
}

static void fill(const session *s, gpubuf_buffer *matrix, uint64_t seed)
{
    gpubuf_operand whole = gpubuf_writes(matrix);
    gpubuf_action *action = NULL;
    must(gpubuf_prepare_action(s->host, &whole, 1, &action));
    const size_t count = gpubuf_buffer_length(matrix);
    for (size_t i = 0; i < count; i++) {
        ((float *)whole.pointer)[i] = (float)(small_random(&seed) - 3);
    }
    must(gpubuf_register_action(action));
}

/* gpubuf calls this once it has written everything back. */
static void unmap(void *user, void *data)
{
    size_t *bytes = user;
    if (msync(data, *bytes, MS_SYNC) != 0) {
        die("cannot write the mapped file: %s", strerror(errno));
    }
    munmap(data, *bytes);
    free(bytes);
}

static gpubuf_buffer *map_new_file(const session *s, const char *path, size_t length)
{
    const size_t bytes = length * sizeof(float);
    const int file = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file < 0) {
        die("cannot create %s: %s", path, strerror(errno));
    }
    /* Claim the disk now, or a full one would be a SIGBUS later. */
    errno = posix_fallocate(file, 0, (off_t)bytes);
    void *data =
        errno ? MAP_FAILED : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (data == MAP_FAILED) {
        const int cause = errno;
        unlink(path);
        die("cannot map %zu bytes of %s: %s", bytes, path, strerror(cause));
    }
    close(file);

    size_t *mapped_bytes = allocate(1, sizeof bytes);
    *mapped_bytes = bytes;
    const gpubuf_wrap_options options = {sizeof options, .release = unmap, .user = mapped_bytes};
    gpubuf_buffer *buffer = NULL;
    must(gpubuf_buffer_wrap(s->host, data, length, sizeof(float), &options, &buffer));
    must(gpubuf_buffer_set_label(buffer, path));
    return buffer;
}

product product_create(const session *s, size_t order, size_t tile, const char *file)
{
    const size_t count = order * order;
    product p = {.order = order, .tile = tile ? tile : (order + 3) / 4};
    if (file) {
        gpubuf_buffer *all = map_new_file(s, file, 3 * count);
        must(gpubuf_buffer_view(all, 0, count, &p.a));
        must(gpubuf_buffer_view(all, count, count, &p.b));
        must(gpubuf_buffer_view(all, 2 * count, count, &p.c));
        must(gpubuf_buffer_release(all));
    } else {
        p.a = new_buffer(s, "A", count, sizeof(float));
        p.b = new_buffer(s, "B", count, sizeof(float));
        p.c = new_buffer(s, "C", count, sizeof(float));
    }
    fill(s, p.a, 1);
    fill(s, p.b, 2);
    return p;
}

void product_release(const product *p)
{
    must(gpubuf_buffer_release(p->a));
    must(gpubuf_buffer_release(p->b));
    must(gpubuf_buffer_release(p->c));
}

double *times_vector(const session *s, gpubuf_buffer *matrix, const double *vector, size_t order)
{
    double *result = allocate(order, sizeof(double));
    gpubuf_operand whole = gpubuf_tile(matrix, GPUBUF_READ, 0, order, order, order);
    gpubuf_action *action = NULL;
    must(gpubuf_prepare_action(s->host, &whole, 1, &action));
    for (size_t i = 0; i < order; i++) {
        const float *row = (const float *)whole.pointer + i * whole.pitch;
        double sum = 0;
        for (size_t j = 0; j < order; j++) {
            sum += row[j] * vector[j];
        }
        result[i] = sum;
    }
    must(gpubuf_register_action(action));
    return result;
}

/* Freivalds's test: C v = A (B v) for a random v with no zero in it. */
void product_check(const session *s, const product *p)
{
    uint64_t seed = 3;
    double *v = allocate(p->order, sizeof(double));
    for (size_t i = 0; i < p->order; i++) {
        v[i] = 1 + small_random(&seed);
    }
    double *bv = times_vector(s, p->b, v, p->order);
    double *abv = times_vector(s, p->a, bv, p->order);
    double *cv = times_vector(s, p->c, v, p->order);
    for (size_t i = 0; i < p->order; i++) {
        if (cv[i] != abv[i]) {
            die("check FAILED: row %zu of the product is wrong", i);
        }
    }
    free(cv);
    free(abv);
    free(bv);
    free(v);
}
