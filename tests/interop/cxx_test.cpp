/* gpubuf.hpp with no CUDA header: on the GPU or the stand-in if there is one, or else on the CPU.
 */
#include "tests/interop/cxx_case.hpp"

#include <numeric>
#include <thread>

using words = gpubuf::buffer<uint32_t>;
using word_list = std::vector<uint32_t>;

static_assert(std::is_same_v<decltype(words().reads()), gpubuf::operand<const uint32_t>>);
static_assert(!std::is_convertible_v<gpubuf::span<const int>, int *>);
static_assert(!std::is_convertible_v<gpubuf::span<const int>, gpubuf::span<int>>);
static_assert(std::is_convertible_v<gpubuf::span<int>, gpubuf::span<const int>>);
static_assert(std::is_trivially_copyable_v<gpubuf::span<int>>);
static_assert(!std::is_copy_constructible_v<words> && std::is_nothrow_move_constructible_v<words>);
static_assert(!std::is_copy_constructible_v<gpubuf::context>);

static word_list numbers(size_t count)
{
    word_list made(count);
    std::iota(made.begin(), made.end(), 0);
    return made;
}

/* Its close() throws if anything was leaked, or any action left open. */
static gpubuf::runtime checked_runtime()
{
    gpubuf_set_logger([](void *, gpubuf_log_level, const char *) {}, nullptr);
    return gpubuf::runtime::open({"flow=check"});
}

TEST(cxx, a_scope_is_an_action)
{
    gpubuf::context gpu;
    const words from(gpu, numbers(100));
    words to(gpu, 100, 7);
    {
        auto [x, y] = gpubuf::action(gpu, from.reads({10, 5}), to.updates({90}));
        static_assert(std::is_same_v<decltype(x.data()), const uint32_t *>);
        cr_assert(x.size() == 5 && y.size() == 10 && y.end() - y.begin() == 10);
        kernel_copy(gpu.get(), y + 1, x, x.size());
        require_error(GPUBUF_ERROR_BUSY, "", [&] { to.resize(1); });
    }
    cr_assert(to.view(89, 8).to_vector() == word_list({7, 7, 10, 11, 12, 13, 14, 7}));
    cr_assert_eq(gpu.runtime().stat("bytes_to_device"), gpu.is_gpu() ? 20 : 0);
    cr_assert_eq(gpubuf::runtime::shared().get(), gpu.runtime().get());
}

TEST(cxx, tiles_and_boxes_are_indexed_by_their_pitches)
{
    const size_t side = 96; /* the grid is larger than the device, so they get windows */
    const gpubuf::runtime runtime = gpubuf::runtime::open({"device_limit=2MiB"});
    const gpubuf::context gpu(runtime);
    words grid(runtime, numbers(side * side * side));
    words picked(runtime, 2);
    {
        auto [tile, box, out] = gpubuf::action(
            gpu, grid.reads({5, 3, 4, side}),
            grid.reads({40 * side * side, 3, 4, side, 5, 9 * side * side}), picked.writes());
        cr_assert(tile.size() == 12 && box.size() == 60 && box.planes() == 5 && box.rows() == 4);
        kernel_copy(gpu.get(), &out[0], &tile(3, 2), 1);
        kernel_copy(gpu.get(), &out[1], &box(4, 3, 2), 1);
    }
    cr_assert(picked.to_vector() == word_list({5 + 3 * side + 2, 76 * side * side + 3 * side + 2}));
}

TEST(cxx, empty_operands_give_empty_spans)
{
    gpubuf::context gpu;
    words none(gpu, word_list());
    words some(gpu, 10, 0);
    auto [a, b, c] =
        gpubuf::action(gpu, none.updates(), some.reads({10}), some.reads({0, 2, 0, 5}));
    cr_assert(a.size() == 0 && b.begin() == b.end() && c.begin() == c.end() && !c.data());
    cr_assert(none.empty() && none.to_vector().empty() && words().empty());
    gpubuf::action(gpu).finish();
}

TEST(cxx, a_failure_is_an_exception_and_holds_nothing)
{
    gpubuf::runtime runtime = checked_runtime();
    {
        const gpubuf::context gpu(runtime);
        words small(gpu, 10, 1);
        require_error(GPUBUF_ERROR_RANGE, "", [&] {
            gpubuf::action(gpu, small.updates(), small.reads({5, 6})).finish();
        });
        require_error(GPUBUF_ERROR_RANGE, "", [&] { (void)small.at(10); });
        require_error(GPUBUF_ERROR_RANGE, "overflows", [&] { (void)small.grow(SIZE_MAX); });
        require_error(GPUBUF_ERROR_INVALID, "this type's size",
                      [&] { gpubuf::buffer<double>::adopt(small.get()); });
        require_error(GPUBUF_ERROR_CONFIG, "no_such_key",
                      [] { gpubuf::runtime::open({"no_such_key=1"}); });
        cr_assert(small.to_vector() == word_list(10, 1));
    }
    runtime.close();
}

TEST(cxx, a_finding_is_thrown_from_the_end_of_the_scope)
{
    gpubuf::runtime runtime = checked_runtime();
    {
        words data(runtime, 10);
        data.set_label("data");
        require_error(GPUBUF_ERROR_CHECK, "action \"half\" left element 5 of buffer \"data\"", [&] {
            auto [all] = gpubuf::action(runtime.host(), "half", data.writes());
            std::fill_n(all.begin(), 5, 0);
        });
    }
    runtime.close();
}

TEST(cxx, an_exception_registers_the_action_and_goes_on)
{
    const gpubuf::context gpu;
    words data(gpu, word_list(4, 1));
    thrown_by<std::logic_error>(
        [&] {
            auto [all] = gpubuf::action(gpu, data.updates());
            kernel_fill(gpu.get(), all, 2, 2);
            throw std::logic_error("the program's own");
        },
        "the program's own");
    /* Had it been cancelled, the host would still show the old values, and the device the new. */
    cr_assert(data.to_vector() == word_list({2, 2, 1, 1}));
}

TEST(cxx, a_second_failure_during_unwinding_is_recorded_and_not_thrown)
{
    gpubuf::runtime runtime = checked_runtime();
    {
        const gpubuf::context gpu(runtime);
        words data(gpu, 10);
        thrown_by<std::logic_error>(
            [&] {
                const gpubuf::action unwritten(gpu, data.writes());
                throw std::logic_error("first");
            },
            "first");
        cr_assert_eq(gpubuf_context_error(gpu.get(), nullptr), GPUBUF_ERROR_CHECK);
    }
    runtime.close();
}

namespace
{
/* Has a faulty action of its own while another exception is in flight. */
struct cleaner {
    words &data;
    gpubuf::context_ref host;
    bool &has_caught;

    ~cleaner()
    {
        try {
            const gpubuf::action unwritten(host, data.writes());
        } catch (const gpubuf::error &) {
            has_caught = true;
        }
    }
};
} // namespace

TEST(cxx, an_action_inside_a_destructor_ends_as_usual)
{
    const gpubuf::runtime runtime = checked_runtime();
    words data(runtime, 10);
    bool has_caught = false;
    thrown_by<std::logic_error>(
        [&] {
            const cleaner at_exit = {data, runtime.host(), has_caught};
            throw std::logic_error("first");
        },
        "first");
    cr_assert(has_caught);
}

TEST(cxx, an_action_ends_once_however_it_is_moved_or_ended)
{
    gpubuf::runtime runtime = checked_runtime();
    {
        const gpubuf::context gpu(runtime);
        words data(gpu, 4, 1);
        gpubuf::action first(gpu, {"first", GPUBUF_ACTION_TRY}, data.writes());
        gpubuf::action second(std::move(first));
        second.wait_till_ready();
        kernel_fill(gpu.get(), second.get<0>(), 2, 4);
        second.finish();
        second.finish();
        gpubuf::action(gpu, data.writes()).cancel();
        cr_assert(data.to_vector() == word_list(4, 2));
    }
    runtime.close();
}

TEST(cxx, handles_move_and_end_once)
{
    gpubuf::runtime runtime = gpubuf::runtime::open();
    runtime = checked_runtime();
    {
        gpubuf::context gpu; /* the shared runtime's, which goes with it */
        gpu = gpubuf::context(runtime);
        gpu = gpubuf::context::adopt(gpu.release());
        std::vector<words> many;
        for (uint32_t i = 0; i < 9; i++) {
            many.emplace_back(gpu, 2, i); /* NOLINT(performance-inefficient-vector-operation) */
        }
        many[0] = many[8].view(1);
        many[1] = words::adopt(many[7].release());
        many[2].copy_from(gpu, many[3]);
        many[8].reset();
        cr_assert(many[0].at(0) == 8 && many[1].at(1) == 7 && many[2].at(0) == 3 && !many[8].get());
    }
    runtime.close();

    runtime = checked_runtime();
    const words leaked(runtime, 1);
    require_error(GPUBUF_ERROR_CHECK, "leaked", [&] { runtime.close(); });
    cr_assert_null(runtime.get());
}

TEST(cxx, wrapped_memory_is_written_back_by_the_destructor)
{
    const gpubuf::context gpu;
    word_list mine(8, 1);
    const word_list constants = numbers(8);
    {
        words wrapped = words::wrap(gpu.host(), mine.data(), mine.size());
        auto fixed = gpubuf::buffer<const uint32_t>::wrap(gpu.host(), constants.data(), 8);
        cr_assert(gpubuf_buffer_is_read_only(fixed.get()));
        wrapped.copy_from(gpu, fixed);
    }
    cr_assert(mine == constants);
}

TEST(cxx, a_write_back_that_fails_can_be_repeated)
{
    if (!standin()) {
        cr_skip_test("needs the stand-in driver");
    }
    const gpubuf::context gpu;
    word_list mine(8, 1);
    words wrapped = words::wrap(gpu.host(), mine.data(), mine.size());
    wrapped.fill(gpu, 2);
    standin()->keep_failing(nullptr, 1, 0);
    require_error(GPUBUF_ERROR_DRIVER, "cannot write back", [&] { wrapped.reset(); });
    standin()->stop_failing();
    wrapped.reset();
    cr_assert(mine == word_list(8, 2));
}

TEST(cxx, growing_polling_and_addresses)
{
    const gpubuf::context gpu;
    words data(gpu, 2, 1);
    {
        auto [added] = gpubuf::action(gpu, data.grow(3));
        kernel_fill(gpu.get(), added, 2, added.size());
    }
    gpu.host().prefetch(data.reads());
    while (!gpu.host().is_ready(data.reads())) {
        std::this_thread::yield();
    }
    cr_assert(data.to_vector() == word_list({1, 1, 2, 2, 2}));

    data.acquire(gpu.host(), GPUBUF_READ_WRITE)[0] = 3;
    require_block_holds(gpu.get(), data.fix(gpu, GPUBUF_READ), 3, 1);
    require_error(GPUBUF_ERROR_BUSY, "", [&] { data.resize(9); });
    data.unfix(gpu);
    gpu.make_room(1);
    data.resize(1);
    cr_assert(data.to_vector() == word_list({3}));
}

TEST(cxx, allocators_are_aligned_and_throw_bad_alloc)
{
    struct alignas(1024) page {
        char bytes[1024];
    };
    const gpubuf::runtime runtime = gpubuf::runtime::open({"device_limit=4MiB"});
    const gpubuf::context gpu(runtime);
    const gpubuf::allocator<page> pages = gpubuf::allocator<char>(gpu);
    page *const block = pages.allocate(3);
    cr_assert_eq(reinterpret_cast<uintptr_t>(block) % alignof(page), 0);
    pages.deallocate(block, 3);
    thrown_by<std::bad_alloc>([&] { (void)pages.allocate(5000); }, "device_limit");
    thrown_by<std::bad_alloc>([&] { (void)pages.allocate(SIZE_MAX / 2); }, "");
    cr_assert(pages == gpubuf::allocator<int>(gpu) && pages != gpubuf::allocator<int>(gpu.host()));

    const std::vector<uint32_t, gpubuf::allocator<uint32_t>> on_host(100, 5, gpu.host());
    cr_assert_eq(on_host[99], 5);
}

TEST(cxx, pinned_memory_is_not_reused_while_its_stream_copies_it)
{
    gpubuf::runtime runtime = gpubuf::runtime::open();
    const gpubuf::context gpu(runtime);
    gpubuf::pinned_resource pinned(gpu);
    words target(gpu, 1000);
    for (uint32_t round = 0; round < 2; round++) {
        const std::pmr::vector<uint32_t> staged(500, round, &pinned);
        auto [half] = gpubuf::action(gpu, target.writes({size_t{500} * round, 500}));
        delay(gpu.get());
        /* On the stand-in, this aborts unless the memory is page-locked. */
        kernel_move(gpu.get(), {half, staged.data(), 500 * sizeof(uint32_t), 1, 0, 0});
    }
    cr_assert(target.at(499) == 0 && target.at(500) == 1);

    std::thread([&] {
        void *const nothing = pinned.allocate(0, 4096);
        cr_expect(nothing && reinterpret_cast<uintptr_t>(nothing) % 4096 == 0);
        pinned.deallocate(nothing, 0, 4096);
    }).join();
}

namespace
{
/* The part of Thrust's CUDA policy that gpubuf uses. The real one needs nvcc. */
struct gpu_policy {
    gpubuf_stream stream = nullptr;
    bool has_allocator = false;

    gpu_policy operator()(gpubuf::allocator<char> /*temporary*/) const
    {
        return {stream, true};
    }
    gpu_policy on(gpubuf_stream other) const
    {
        return {other, has_allocator};
    }
};
struct cpu_policy {
};
} // namespace

TEST(cxx, a_policy_gets_the_stream_and_must_suit_the_context)
{
    gpu_or_skip();
    const gpubuf::context gpu;
    const gpu_policy made = gpu.policy(gpu_policy());
    cr_assert(made.has_allocator && made.stream && made.stream == gpu.stream());
    require_error(GPUBUF_ERROR_INVALID, "runs on the CPU", [&] { gpu.policy(cpu_policy()); });
    require_error(GPUBUF_ERROR_NO_DEVICE, "thrust::host", [&] { gpu.host().policy(gpu_policy()); });
}
