// A CUDA program: one kernel as an action, or its CPU twin where there is no GPU.
#include "must.h"

#include <vector>

constexpr int length = 256;

__host__ __device__ static void saxpy_at(int i, const float *x, float *y)
{
    y[i] += 2 * x[i];
}

__global__ static void saxpy(const float *x, float *y)
{
    saxpy_at(threadIdx.x, x, y);
}

int main()
{
    std::vector<float> xs(length, 3), ys(length, 1);
    gpubuf_runtime *runtime;
    gpubuf_context *context;
    gpubuf_buffer *x, *y;
    must(gpubuf_open(nullptr, nullptr, &runtime));
    must(gpubuf_context_create(runtime, GPUBUF_DEFAULT_DEVICE, &context));
    must(gpubuf_context_make_current(context));
    must(gpubuf_buffer_wrap_host(runtime, xs.data(), length, sizeof(float), &x));
    must(gpubuf_buffer_wrap_host(runtime, ys.data(), length, sizeof(float), &y));

    gpubuf_operand operands[] = {gpubuf_reads(x), gpubuf_updates(y)};
    gpubuf_action *action;
    must(gpubuf_prepare_action(context, operands, 2, &action));
    const auto *from = static_cast<const float *>(operands[0].pointer);
    auto *to = static_cast<float *>(operands[1].pointer);
    const bool on_gpu = gpubuf_has_device(runtime);
    if (on_gpu) {
        saxpy<<<1, length, 0, gpubuf_context_stream(context)>>>(from, to);
    } else {
        for (int i = 0; i < length; i++) {
            saxpy_at(i, from, to);
        }
    }
    must(gpubuf_register_action(action));

    must(gpubuf_buffer_release(x));
    must(gpubuf_buffer_release(y));
    must(gpubuf_context_release(context));
    must(gpubuf_close(runtime));
    const bool right = ys == std::vector<float>(length, 7);
    printf("saxpy is %s on the %s\n", right ? "right" : "wrong", on_gpu ? "GPU" : "CPU");
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
