/*
 * A fountain of particles, in C++ with Thrust. At every step the CPU appends new particles to one
 * buffer, and the GPU moves them all and removes those that have expired. The buffer grows and
 * shrinks where it is, so each particle goes to the GPU once, and only the last ones come back.
 */
#include "examples/particles/particles.hpp"

#include "examples/common/example.h"
#include "examples/common/options.h"

#include <algorithm>
#include <cinttypes>
#include <cstdlib>
#include <random>

static size_t step_count = 200;
static size_t rate = 2000;

/* The same particles for the same step, so that the check can make them again. */
static void emit(particle *first, size_t step)
{
    std::minstd_rand random(step + 1);
    std::uniform_real_distribution<float> sideways(-0.25F, 0.25F);
    std::uniform_real_distribution<float> upwards(0.25F, 1.0F);
    std::uniform_int_distribution<uint32_t> lifetime(1, step_count);
    std::generate_n(first, rate, [&] {
        return particle{0, 0, sideways(random), upwards(random), lifetime(random)};
    });
}

static void append(gpubuf::context_ref host, gpubuf::buffer<particle> &particles, size_t step)
{
    auto [added] = gpubuf::action(host, "emit", particles.grow(rate));
    emit(added, step);
}

static size_t advance_all(gpubuf::context_ref worker, gpubuf::buffer<particle> &particles)
{
    auto [all] = gpubuf::action(worker, "step", particles.updates());
    return worker.is_gpu() ? step_on_gpu(worker, all) : step_on_cpu(worker, all);
}

/* The same fountain, with neither gpubuf nor Thrust. */
static std::vector<particle> expected_particles()
{
    std::vector<particle> survivors;
    std::vector<particle> emitted(rate);
    for (size_t step = 0; step < step_count; step++) {
        emit(emitted.data(), step);
        for (particle &p : emitted) {
            if (p.steps_left > step_count - step) {
                for (size_t later = step; later < step_count; later++) {
                    advance(p);
                }
                survivors.push_back(p);
            }
        }
    }
    return survivors;
}

static bool are_equal(const particle &a, const particle &b)
{
    return std::tie(a.x, a.y, a.speed_x, a.speed_y, a.steps_left) ==
           std::tie(b.x, b.y, b.speed_x, b.speed_y, b.steps_left);
}

static bool run(const session &s)
{
    const gpubuf::runtime_ref runtime = s.runtime;
    gpubuf::buffer<particle> particles(runtime, 0);
    particles.set_label("particles");
    for (size_t step = 0; step < step_count; step++) {
        append(s.host, particles, step);
        particles.resize(advance_all(s.worker, particles));
    }

    const std::vector<particle> expected = expected_particles();
    auto [found] = gpubuf::action(s.host, "check", particles.reads());
    std::printf("particles left: %zu, of %zu bytes each\n", found.size(), sizeof(particle));
    std::printf("bytes to the GPU: %" PRIu64 "; from it: %" PRIu64 "\n",
                runtime.stat("bytes_to_device"), runtime.stat("bytes_to_host"));
    return std::equal(found.begin(), found.end(), expected.begin(), expected.end(), are_equal);
}

int main(int argc, char **argv)
try {
    const example_option options[] = {
        {"steps", "steps to take", nullptr, nullptr, &step_count, 1000000},
        {"rate", "new particles at each step", nullptr, nullptr, &rate, 100000000},
        {},
    };
    parse_options(argc, argv, "A fountain of particles in a buffer that grows, moved by Thrust.",
                  nullptr, options);
    const session s = session_open(KERNELS_FOR_CUDA, nullptr);
    std::printf("%zu steps of %zu new particles, on the %s\n", step_count, rate,
                session_processor_name(&s));
    const bool is_right = run(s);
    session_close(&s);
    if (!is_right) {
        die("check FAILED: the particles differ from those of a plain loop");
    }
    std::puts("check passed: every particle is where a plain loop puts it");
    return EXIT_SUCCESS;
} catch (const std::exception &failure) {
    die("%s", failure.what());
}
