/**
 * @file
 * gpubuf for C++17: owning handles, typed buffers, scoped actions, and allocators for Thrust,
 * `std::pmr` and `cuda::mr`. It is all inline, over the C API, and needs no CUDA header.
 *
 * - A failed call throws gpubuf::error, with the C call's message, and changes nothing. The
 *   allocators throw gpubuf::bad_alloc when they are out of memory.
 * - The C call named in each comment says whether it blocks, and from which threads it may be made.
 * - `get()` gives the C handle, for the calls that have no method here.
 */
#ifndef GPUBUF_GPUBUF_HPP
#define GPUBUF_GPUBUF_HPP

#include <gpubuf/gpubuf.h>
#include <gpubuf/hooks.h>

#include <array>
#include <cstdio>
#include <exception>
#include <initializer_list>
#include <memory_resource>
#include <new>
#include <stdexcept>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

/** @cond */
/* Only for cuda::mr::device_accessible. Before CCCL 3.1, a program must ask for cuda::mr. */
#if defined(LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE) && __has_include(<cuda/memory_resource>)
#include <cuda/memory_resource>
#define GPUBUF_HAS_CUDA_MR
#elif __has_include(<cuda/version>) && __has_include(<cuda_runtime_api.h>)
#include <cuda/version>
#if defined(CCCL_VERSION) && CCCL_VERSION >= 3001000
#if __has_include(<cuda/__memory_resource/properties.h>) /* a small part of the whole */
#include <cuda/__memory_resource/properties.h>
#else
#include <cuda/memory_resource>
#endif
#define GPUBUF_HAS_CUDA_MR
#endif
#endif

#ifdef __CUDACC__
#define GPUBUF_BOTH_SIDES __host__ __device__
#else
#define GPUBUF_BOTH_SIDES
#endif
/** @endcond */

/** The C++ API. */
namespace gpubuf
{

/** What a failed call throws. `what()` names the cause and the remedy. */
class error : public std::runtime_error
{
  public:
    /** An error with that status and text. */
    error(gpubuf_status status, const char *message) : std::runtime_error(message), status_(status)
    {
    }

    /** The C call's status. */
    gpubuf_status status() const noexcept
    {
        return status_;
    }

  private:
    gpubuf_status status_;
};

/** What an allocator throws when it is out of memory, since its callers expect a std::bad_alloc. */
class bad_alloc : public std::bad_alloc
{
  public:
    /** One with that text. */
    explicit bad_alloc(const char *message)
        : cause_(message) /* NOLINT(bugprone-throw-keyword-missing) */
    {
    }

    /** Says what holds the memory. */
    const char *what() const noexcept override
    {
        return cause_.what();
    }

  private:
    std::runtime_error cause_; /* copies its text without throwing */
};

/** Throws gpubuf::error unless a C call succeeded: `gpubuf::check(gpubuf_begin_transfer(...))`. */
inline void check(gpubuf_status status)
{
    if (status != GPUBUF_OK) {
        throw error(status, gpubuf_last_error());
    }
}

/** @cond */
namespace detail
{

inline void check_allocation(gpubuf_status status)
{
    if (status == GPUBUF_ERROR_OUT_OF_MEMORY || status == GPUBUF_ERROR_RANGE) {
        throw bad_alloc(gpubuf_last_error());
    }
    check(status);
}

/* For a failure that cannot be thrown. The check flow has logged its findings already. */
inline void complain(gpubuf_status status) noexcept
{
    if (status != GPUBUF_OK && status != GPUBUF_ERROR_CHECK && status != GPUBUF_ERROR_FORKED) {
        std::fprintf(stderr, "gpubuf: error: in a destructor: %s\n", gpubuf_last_error());
    }
}

template <class Stream> using if_stream_ref = decltype(std::declval<const Stream &>().get());

template <class Policy, class = void> constexpr bool takes_stream = false;
template <class Policy>
constexpr bool takes_stream<
    Policy, std::void_t<decltype(std::declval<Policy>().on(std::declval<gpubuf_stream>()))>> = true;

template <class T> size_t bytes_of(size_t count)
{
    if (count > SIZE_MAX / sizeof(T)) {
        throw std::bad_array_new_length();
    }
    return count * sizeof(T);
}

template <class Pointer, class T> struct rebound {
    using type = T *;
};
template <template <class> class Pointer, class Old, class T> struct rebound<Pointer<Old>, T> {
    using type = Pointer<T>;
};

} // namespace detail
/** @endcond */

/* ---- Operands ---- */

/**
 * The elements that an operand declares: `{}` is all, `{offset, length}` a range,
 * `{offset, length, rows, row_stride}` a tile, and all six a box.
 */
struct part {
    size_t offset = 0;             /**< The first element. */
    size_t length = GPUBUF_TO_END; /**< Elements in a row. */
    size_t rows = 1;               /**< Rows in a plane. */
    size_t row_stride = 0;         /**< Elements from row to row in the buffer. */
    size_t planes = 1;             /**< Planes. */
    size_t plane_stride = 0;       /**< Elements from plane to plane in the buffer. */
};

/** What buffer::reads(), buffer::writes() and buffer::updates() give. `T` is const for a read. */
template <class T> struct operand {
    gpubuf_buffer *buffer; /**< It must be live when the action is prepared. */
    gpubuf_mode mode;      /**< What is done. */
    part elements;         /**< To which elements. */

    /** The same for the C API. */
    gpubuf_operand get() const noexcept
    {
        const auto [offset, length, rows, row_stride, planes, plane_stride] = elements;
        return planes == 1 ? gpubuf_tile(buffer, mode, offset, length, rows, row_stride)
                           : gpubuf_box(buffer, mode, offset, length, rows, row_stride, planes,
                                        plane_stride);
    }
};

/**
 * An operand's elements where the action runs, until it ends. It converts to `T *`, and may be
 * passed to a kernel as it is. Index a tile or a box with `()`: its pitches are not always the
 * buffer's strides.
 */
template <class T> class span
{
  public:
    using element_type = T;                 /**< Const for a read. */
    using value_type = std::remove_cv_t<T>; /**< Never const. */

    /** An empty one. */
    span() = default;

    /** `planes` of `rows` of `length` elements. The pitches count elements. */
    GPUBUF_BOTH_SIDES span(T *data, size_t length, size_t rows = 1, size_t pitch = 0,
                           size_t planes = 1, size_t plane_pitch = 0) noexcept
        : data_(data), length_(length), rows_(rows), pitch_(pitch), planes_(planes),
          plane_pitch_(plane_pitch)
    {
    }

    /** Adds const. */
    template <class U, class = std::enable_if_t<std::is_same_v<const U, T>>>
    GPUBUF_BOTH_SIDES span(const span<U> &other) noexcept
        : span(other.data(), other.length(), other.rows(), other.pitch(), other.planes(),
               other.plane_pitch())
    {
    }

    /** The first element; null if there is none. */
    GPUBUF_BOTH_SIDES T *data() const noexcept
    {
        return data_;
    }
    /** The same, which also gives `[]` and `+`. */
    GPUBUF_BOTH_SIDES operator T *() const noexcept
    {
        return data_;
    }
    /** The start of the first row, which in a range is the only one. */
    GPUBUF_BOTH_SIDES T *begin() const noexcept
    {
        return data_;
    }
    /** The end of the first row. */
    GPUBUF_BOTH_SIDES T *end() const noexcept
    {
        return data_ + length_;
    }

    /** Elements in all. */
    GPUBUF_BOTH_SIDES size_t size() const noexcept
    {
        return length_ * rows_ * planes_;
    }
    /** Elements in a row. */
    GPUBUF_BOTH_SIDES size_t length() const noexcept
    {
        return length_;
    }
    /** Rows in a plane. */
    GPUBUF_BOTH_SIDES size_t rows() const noexcept
    {
        return rows_;
    }
    /** Planes. */
    GPUBUF_BOTH_SIDES size_t planes() const noexcept
    {
        return planes_;
    }
    /** Elements from row to row. */
    GPUBUF_BOTH_SIDES size_t pitch() const noexcept
    {
        return pitch_;
    }
    /** Elements from plane to plane. */
    GPUBUF_BOTH_SIDES size_t plane_pitch() const noexcept
    {
        return plane_pitch_;
    }

    /** An element of a tile, counted from the operand's first. */
    GPUBUF_BOTH_SIDES T &operator()(size_t row, size_t column) const noexcept
    {
        return data_[row * pitch_ + column];
    }

    /** An element of a box, likewise. */
    GPUBUF_BOTH_SIDES T &operator()(size_t plane, size_t row, size_t column) const noexcept
    {
        return data_[plane * plane_pitch_ + row * pitch_ + column];
    }

  private:
    T *data_ = nullptr;
    size_t length_ = 0, rows_ = 1, pitch_ = 0, planes_ = 1, plane_pitch_ = 0;
};

/* ---- Runtimes and contexts ---- */

class context_ref;

/** A runtime that someone else keeps open. A context converts to one. */
class runtime_ref
{
  public:
    /** Refers to a C handle. */
    runtime_ref(gpubuf_runtime *handle) noexcept : handle_(handle)
    {
    }

    /** The C handle; null after a move. */
    gpubuf_runtime *get() const noexcept
    {
        return handle_;
    }
    /** gpubuf_has_device(). */
    bool has_device() const noexcept
    {
        return gpubuf_has_device(handle_);
    }
    /** gpubuf_device_count(). */
    int device_count() const noexcept
    {
        return gpubuf_device_count(handle_);
    }
    /** gpubuf_trim(). */
    void trim() const
    {
        check(gpubuf_trim(handle_));
    }

    /** gpubuf_stat(). */
    uint64_t stat(const char *name) const
    {
        uint64_t value = 0;
        check(gpubuf_stat(handle_, name, &value));
        return value;
    }

    /** This thread's context for CPU access: gpubuf_context_default(). */
    context_ref host() const;

  protected:
    gpubuf_runtime *handle_; /**< May be null. */
};

/** Owns a runtime. Make it before its contexts and buffers, so that it ends after them. */
class runtime : public runtime_ref
{
  public:
    /** The one that the process's libraries share: gpubuf_open_shared(). */
    static runtime shared()
    {
        gpubuf_runtime *handle = nullptr;
        check(gpubuf_open_shared(&handle));
        return adopt(handle);
    }

    /** One of the program's own: gpubuf_open(), as in `runtime::open({"device_limit=2GiB"})`. */
    static runtime open(std::initializer_list<const char *> overrides = {},
                        const char *path = nullptr)
    {
        std::vector<const char *> list(overrides);
        list.push_back(nullptr);
        gpubuf_runtime *handle = nullptr;
        check(gpubuf_open(path, list.data(), &handle));
        return adopt(handle);
    }

    /** Takes over a C handle, which may be null. */
    static runtime adopt(gpubuf_runtime *handle) noexcept
    {
        return runtime(handle);
    }

    /** Leaves `other` empty. */
    runtime(runtime &&other) noexcept : runtime_ref(other.release())
    {
    }

    /** Closes its own, and leaves `other` empty. */
    runtime &operator=(runtime &&other) noexcept
    {
        const runtime old(std::exchange(handle_, other.release()));
        return *this;
    }

    /** Prints a failure to standard error. */
    ~runtime()
    {
        detail::complain(gpubuf_close(handle_));
    }

    /** gpubuf_close(), which under `flow = check` throws for leaks. It is empty either way. */
    void close()
    {
        check(gpubuf_close(release()));
    }
    /** Makes it the one that shared() gives: gpubuf_share(). */
    void share() const
    {
        check(gpubuf_share(handle_));
    }
    /** Gives the C handle to the caller. */
    [[nodiscard]] gpubuf_runtime *release() noexcept
    {
        return std::exchange(handle_, nullptr);
    }

  private:
    explicit runtime(gpubuf_runtime *handle) noexcept : runtime_ref(handle)
    {
    }
};

/** A context that someone else keeps. Pass it by value. */
class context_ref
{
  public:
    /** Refers to a C handle. */
    context_ref(gpubuf_context *handle) noexcept : handle_(handle)
    {
    }

    /** The C handle; null after a move. */
    gpubuf_context *get() const noexcept
    {
        return handle_;
    }
    /** gpubuf_context_runtime(). */
    runtime_ref runtime() const noexcept
    {
        return gpubuf_context_runtime(handle_);
    }
    /** The same. */
    operator runtime_ref() const noexcept
    {
        return runtime();
    }
    /** This thread's context for CPU access, of the same runtime. */
    context_ref host() const
    {
        return runtime().host();
    }
    /** gpubuf_context_device(). */
    int device() const noexcept
    {
        return gpubuf_context_device(handle_);
    }
    /** False if the CPU is to do its actions' work: for a host context, and without a GPU. */
    bool is_gpu() const noexcept
    {
        return device() != GPUBUF_HOST && runtime().has_device();
    }
    /** The stream to launch on, a `cudaStream_t`: gpubuf_context_stream(). */
    gpubuf_stream stream() const noexcept
    {
        return gpubuf_context_stream(handle_);
    }
    /** gpubuf_context_make_current(). */
    void make_current() const
    {
        check(gpubuf_context_make_current(handle_));
    }
    /** gpubuf_context_synchronize(). */
    void synchronize() const
    {
        check(gpubuf_context_synchronize(handle_));
    }
    /** gpubuf_make_room(). */
    void make_room(size_t bytes) const
    {
        check(gpubuf_make_room(handle_, bytes));
    }

    /** gpubuf_prefetch(). */
    template <class... T> void prefetch(const operand<T> &...operands) const
    {
        const std::array<gpubuf_operand, sizeof...(T)> list = {operands.get()...};
        check(gpubuf_prefetch(handle_, list.data(), list.size()));
    }

    /** Whether an action with these operands would go ahead at once: gpubuf_is_ready(). */
    template <class... T> bool is_ready(const operand<T> &...operands) const
    {
        const std::array<gpubuf_operand, sizeof...(T)> list = {operands.get()...};
        bool ready = false;
        check(gpubuf_is_ready(handle_, list.data(), list.size(), &ready));
        return ready;
    }

    /**
     * A Thrust execution policy that runs on this context's stream and takes its temporary storage
     * from gpubuf. It makes the context's device current.
     *
     * @param base Such as `thrust::device` or `thrust::cuda::par_nosync`; unless is_gpu(), one for
     *             the CPU, such as `thrust::host`. The other kind throws.
     */
    template <class Policy> auto policy(const Policy &base) const;

  protected:
    gpubuf_context *handle_; /**< May be null. */
};

inline context_ref runtime_ref::host() const
{
    gpubuf_context *handle = nullptr;
    check(gpubuf_context_default(handle_, GPUBUF_HOST, &handle));
    return handle;
}

/** Owns a context. It is for one thread at a time. */
class context : public context_ref
{
  public:
    /** On the shared runtime, which it keeps open, and its configured device. */
    context() : context(gpubuf::runtime::shared(), keep_open())
    {
    }

    /** With a stream of its own: gpubuf_context_create(). `device` may be GPUBUF_HOST. */
    explicit context(runtime_ref owner, int device = GPUBUF_DEFAULT_DEVICE) : context_ref(nullptr)
    {
        check(gpubuf_context_create_with(owner.get(), device, nullptr, &handle_));
    }

    /** On the caller's stream, which must outlive it: gpubuf_context_borrow(). */
    static context borrow(runtime_ref owner, gpubuf_stream stream,
                          int device = GPUBUF_DEFAULT_DEVICE)
    {
        gpubuf_context *handle = nullptr;
        check(gpubuf_context_borrow(owner.get(), device, stream, &handle));
        return adopt(handle);
    }

    /** Takes over a C handle, which may be null. */
    static context adopt(gpubuf_context *handle) noexcept
    {
        return context(handle);
    }

    /** Leaves `other` empty. */
    context(context &&other) noexcept
        : context_ref(other.release()), opened_(std::move(other.opened_))
    {
    }

    /** Releases its own, and leaves `other` empty. */
    context &operator=(context &&other) noexcept
    {
        context old(std::move(other));
        std::swap(handle_, old.handle_);
        std::swap(opened_, old.opened_);
        return *this;
    }

    /** Prints a failure to standard error. Its work may still be in flight. */
    ~context()
    {
        detail::complain(gpubuf_context_release(handle_));
    }

    /** Gives the C handle to the caller. */
    [[nodiscard]] gpubuf_context *release() noexcept
    {
        return std::exchange(handle_, nullptr);
    }

  private:
    struct keep_open {
    };

    explicit context(gpubuf_context *handle) noexcept : context_ref(handle)
    {
    }

    context(gpubuf::runtime opened, keep_open /*tag*/) : context(opened)
    {
        opened_ = std::move(opened);
    }

    gpubuf::runtime opened_ = gpubuf::runtime::adopt(nullptr);
};

/* ---- Buffers ---- */

/**
 * Owns a reference to a buffer of `T`, which is copied as bytes and never constructed. A
 * `buffer<const T>` wraps read-only memory. It moves, and does not copy: see view() and
 * copy_from().
 */
template <class T> class buffer
{
    static_assert(std::is_trivially_copyable_v<T> ||
                      (std::is_trivially_destructible_v<T> && std::is_standard_layout_v<T>),
                  "a buffer's elements are copied as bytes");
    static_assert(alignof(T) <= GPUBUF_ALIGNMENT, "a buffer is not aligned enough for this type");

  public:
    using value_type = std::remove_const_t<T>; /**< The type of its elements. */

    /** An empty handle, to assign to. */
    buffer() = default;

    /** `length` elements with no values yet: gpubuf_buffer_create(). */
    buffer(runtime_ref owner, size_t length)
    {
        check(gpubuf_buffer_create(owner.get(), length, sizeof(T), &handle_));
    }

    /** `length` copies of `value`, written on the context's side. */
    buffer(context_ref where, size_t length, const value_type &value)
        : buffer(where.runtime(), length)
    {
        fill(where, value);
    }

    /** A copy of host memory, such as a `std::vector` or a `thrust::host_vector`. */
    template <class Container,
              class = std::enable_if_t<std::is_convertible_v<
                  decltype(std::data(std::declval<const Container &>())), const T *>>>
    buffer(runtime_ref owner, const Container &values) : buffer(owner, std::size(values))
    {
        set(std::data(values), std::size(values));
    }

    /**
     * Makes the caller's memory, of the context's side, a buffer: gpubuf_buffer_wrap(). The memory
     * must outlive it and its views. The last of those to end writes the contents back.
     */
    static buffer wrap(context_ref side, T *data, size_t length)
    {
        gpubuf_wrap_options options = {};
        options.size = sizeof options;
        options.flags = std::is_const_v<T> ? GPUBUF_WRAP_READ_ONLY : 0;
        buffer made;
        check(gpubuf_buffer_wrap(side.get(), const_cast<value_type *>(data), length, sizeof(T),
                                 &options, &made.handle_));
        return made;
    }

    /** Takes over one reference to a C handle. If its elements have another size, it throws. */
    static buffer adopt(gpubuf_buffer *handle)
    {
        if (handle && gpubuf_buffer_element_size(handle) != sizeof(T)) {
            throw error(GPUBUF_ERROR_INVALID, "gpubuf::buffer::adopt: that is not a live buffer "
                                              "with elements of this type's size");
        }
        buffer made;
        made.handle_ = handle;
        return made;
    }

    /** Leaves `other` empty. */
    buffer(buffer &&other) noexcept : handle_(other.release())
    {
    }

    /** Releases its own, and leaves `other` empty. */
    buffer &operator=(buffer &&other) noexcept
    {
        buffer old(std::move(other));
        std::swap(handle_, old.handle_);
        return *this;
    }

    /**
     * If wrapped memory cannot be written back, it prints why to standard error and gives up those
     * contents, since the memory is about to go. Call reset() to get an exception instead.
     */
    ~buffer()
    {
        const gpubuf_status status = gpubuf_buffer_release(handle_);
        detail::complain(status);
        if (is_still_live(status) && gpubuf_buffer_discard(handle_) == GPUBUF_OK) {
            (void)gpubuf_buffer_release(handle_);
        }
    }

    /** gpubuf_buffer_release(). If that throws, the buffer is kept while there is more to save. */
    void reset()
    {
        const gpubuf_status status = gpubuf_buffer_release(handle_);
        handle_ = is_still_live(status) ? handle_ : nullptr;
        check(status);
    }

    /** The C handle; null if it is empty. */
    gpubuf_buffer *get() const noexcept
    {
        return handle_;
    }
    /** Gives the C handle to the caller. */
    [[nodiscard]] gpubuf_buffer *release() noexcept
    {
        return std::exchange(handle_, nullptr);
    }
    /** Its number of elements. */
    size_t size() const noexcept
    {
        return handle_ ? gpubuf_buffer_length(handle_) : 0;
    }
    /** Whether it has none. */
    bool empty() const noexcept
    {
        return size() == 0;
    }
    /** gpubuf_buffer_set_label(). */
    void set_label(const char *label)
    {
        check(gpubuf_buffer_set_label(handle_, label));
    }
    /** gpubuf_buffer_resize(): new elements have no values yet. */
    void resize(size_t length)
    {
        check(gpubuf_buffer_resize(handle_, length));
    }
    /** gpubuf_buffer_discard(). */
    void discard()
    {
        check(gpubuf_buffer_discard(writable()));
    }

    /** Another buffer that shares these elements, by default all: gpubuf_buffer_view(). */
    buffer view(size_t offset = 0, size_t length = GPUBUF_TO_END)
    {
        buffer made;
        check(gpubuf_buffer_view(handle_, offset, length, &made.handle_));
        return made;
    }

    /** An operand that reads those elements. */
    operand<const T> reads(part elements = {}) const noexcept
    {
        return {handle_, GPUBUF_READ, elements};
    }

    /** An operand that overwrites all those elements without reading them. */
    operand<T> writes(part elements = {}) noexcept
    {
        return {writable(), GPUBUF_WRITE, elements};
    }

    /** An operand that reads and writes those elements. */
    operand<T> updates(part elements = {}) noexcept
    {
        return {writable(), GPUBUF_READ_WRITE, elements};
    }

    /** Adds `count` elements at the end, and gives an operand that overwrites them. */
    [[nodiscard]] operand<T> grow(size_t count)
    {
        const size_t old_size = size();
        if (count > SIZE_MAX - old_size) {
            throw error(GPUBUF_ERROR_RANGE, "gpubuf::buffer::grow: the length overflows");
        }
        resize(old_size + count);
        return writes({old_size, count});
    }

    /** gpubuf_buffer_fill(). */
    void fill(context_ref where, const value_type &value)
    {
        check(gpubuf_buffer_fill(writable(), where.get(), &value));
    }

    /** gpubuf_buffer_copy(), from a buffer of the same size. */
    template <class U, class = std::enable_if_t<std::is_same_v<const U, const T>>>
    void copy_from(context_ref where, const buffer<U> &from)
    {
        check(gpubuf_buffer_copy(writable(), where.get(), from.get()));
    }

    /** Writes `length` elements from host memory, starting at `offset`: gpubuf_set_data(). */
    void set(const value_type *from, size_t length, size_t offset = 0)
    {
        check(gpubuf_set_data(writable(), from, offset, 1, length));
    }

    /** The reverse: gpubuf_get_data(). */
    void copy_to(value_type *to, size_t length, size_t offset = 0) const
    {
        check(gpubuf_get_data(handle_, to, offset, 1, length));
    }

    /** One element. It is a host action, so do not loop over it. */
    value_type at(size_t index) const
    {
        value_type value;
        copy_to(&value, 1, index);
        return value;
    }

    /** A copy of all the elements. */
    std::vector<value_type> to_vector() const
    {
        std::vector<value_type> values(size());
        copy_to(values.data(), values.size());
        return values;
    }

    /** An address that lasts until unfix(): gpubuf_buffer_fix(). */
    T *fix(context_ref side, gpubuf_mode mode)
    {
        void *address = nullptr;
        check(gpubuf_buffer_fix(handle_, side.get(), mode, &address));
        return static_cast<T *>(address);
    }

    /** gpubuf_buffer_unfix(). */
    void unfix(context_ref side)
    {
        check(gpubuf_buffer_unfix(handle_, side.get()));
    }

    /** An address that lasts until the buffer is next used elsewhere: gpubuf_buffer_acquire(). */
    T *acquire(context_ref side, gpubuf_mode mode)
    {
        void *address = nullptr;
        check(gpubuf_buffer_acquire(handle_, side.get(), mode, &address));
        return static_cast<T *>(address);
    }

  private:
    static bool is_still_live(gpubuf_status of_release) noexcept
    {
        return of_release != GPUBUF_OK && of_release != GPUBUF_ERROR_DEVICE_FAULT &&
               of_release != GPUBUF_ERROR_INVALID && of_release != GPUBUF_ERROR_FORKED;
    }

    gpubuf_buffer *writable() const noexcept
    {
        static_assert(!std::is_const_v<T>, "a buffer of const elements cannot be written");
        return handle_;
    }

    gpubuf_buffer *handle_ = nullptr;
};

/* ---- Actions ---- */

/** The rarer choices for an action. A string converts to one: `action(gpu, "relax", ...)`. */
struct action_options {
    /** See gpubuf_prepare_action_with(). */
    action_options(const char *name, uint32_t action_flags = 0) noexcept
        : label(name), flags(action_flags)
    {
    }

    const char *label; /**< Null, or a name that lasts until the action ends. */
    uint32_t flags;    /**< GPUBUF_ACTION_ flags. */
};

/**
 * An action that is prepared when it is made, and registered when its scope ends. It unpacks into
 * one span for each operand, and those names keep it open:
 *
 *     auto [x, y] = gpubuf::action(gpu, xs.reads(), ys.updates());
 *     saxpy<<<blocks, threads, 0, gpu.stream()>>>(y.size(), 2.0f, x, y);
 */
template <class... T> class [[nodiscard]] action
{
  public:
    /** gpubuf_prepare_action(). */
    explicit action(context_ref where, const operand<T> &...operands)
        : action(where, nullptr, operands...)
    {
    }

    /** gpubuf_prepare_action_with(). */
    action(context_ref where, action_options options, const operand<T> &...operands)
    {
        std::array<gpubuf_operand, sizeof...(T)> list = {operands.get()...};
        check(gpubuf_prepare_action_with(where.get(), list.data(), list.size(), options.flags,
                                         options.label, &handle_));
        set_spans(list, std::index_sequence_for<T...>(), operands...);
    }

    /** Leaves `other` ended. */
    action(action &&other) noexcept
        : handle_(std::exchange(other.handle_, nullptr)), spans_(std::move(other.spans_))
    {
    }

    action &operator=(action &&) = delete;

    /**
     * Registers the action, unless it has ended, and throws if that fails.
     *
     * When an exception leaves the scope it is registered too, since its kernel may have been
     * launched: what it declared for writing holds whatever was left there, the same on every side.
     * That exception then goes on, and a failure to register is only in gpubuf_context_error().
     */
    ~action() noexcept(false) /* NOLINT(bugprone-exception-escape): or findings would go unseen */
    {
        /* NOLINTNEXTLINE(clang-analyzer-core.*): it misreads structured bindings */
        if (std::uncaught_exceptions() <= exceptions_at_start_) {
            finish();
        } else if (handle_) {
            (void)gpubuf_register_action(handle_);
        }
    }

    /** The span of one operand, counting from 0. */
    template <size_t Index> auto get() const noexcept
    {
        return std::get<Index>(spans_);
    }
    /** The C handle; null once it has ended. */
    gpubuf_action *get() const noexcept
    {
        return handle_;
    }

    /** Ends it now: gpubuf_register_action(). Nothing if it has ended. */
    void finish()
    {
        end(gpubuf_register_action);
    }
    /** Ends it, if it has written nothing: gpubuf_cancel_action(). Nothing if it has ended. */
    void cancel()
    {
        end(gpubuf_cancel_action);
    }
    /** gpubuf_wait_till_ready(). */
    void wait_till_ready() const
    {
        check(gpubuf_wait_till_ready(handle_));
    }

  private:
    void end(gpubuf_status (*call)(gpubuf_action *))
    {
        const gpubuf_status status = handle_ ? call(handle_) : GPUBUF_OK;
        handle_ = status == GPUBUF_ERROR_CAPTURING ? handle_ : nullptr;
        check(status);
    }

    template <class U>
    span<U> span_of(const operand<U> &declared, const gpubuf_operand &prepared,
                    size_t index) const noexcept
    {
        const part &shape = declared.elements;
        const size_t length = shape.length == GPUBUF_TO_END
                                  ? gpubuf_buffer_length(declared.buffer) - shape.offset
                                  : shape.length;
        return {static_cast<U *>(prepared.pointer),
                prepared.pointer ? length : 0,
                shape.rows,
                prepared.pitch,
                shape.planes,
                shape.planes > 1 ? gpubuf_action_plane_pitch(handle_, index) : 0};
    }

    template <size_t... Index>
    void set_spans([[maybe_unused]] const std::array<gpubuf_operand, sizeof...(T)> &list,
                   std::index_sequence<Index...> /*indices*/,
                   const operand<T> &...operands) noexcept
    {
        spans_ = std::make_tuple(span_of(operands, list[Index], Index)...);
    }

    gpubuf_action *handle_ = nullptr;
    int exceptions_at_start_ = std::uncaught_exceptions();
    std::tuple<span<T>...> spans_;
};

/* ---- Allocators ---- */

/**
 * A standard allocator over gpubuf_malloc() on one context, which must outlive it and is for one
 * thread at a time. As `allocator<char>` it gives Thrust its temporary storage: see
 * context_ref::policy(). With Thrust's pointer type it serves Thrust's containers:
 *
 *     thrust::device_vector<int, gpubuf::allocator<int, thrust::device_ptr<int>>> keys(n, gpu);
 */
template <class T, class Pointer = T *> class allocator
{
  public:
    using value_type = T;    /**< What it allocates. */
    using pointer = Pointer; /**< `T *`, or a class such as `thrust::device_ptr<T>`. */
    /** @cond */
    using const_pointer = typename detail::rebound<Pointer, const T>::type;
    using propagate_on_container_move_assignment = std::true_type;
    using propagate_on_container_swap = std::true_type;
    template <class U> struct rebind {
        using other = allocator<U, typename detail::rebound<Pointer, U>::type>;
    };
    /** @endcond */

    /** Memory of the context's side. A context converts to an allocator. */
    template <class Context, class = std::enable_if_t<std::is_base_of_v<context_ref, Context>>>
    allocator(const Context &where) noexcept : context_(where.get())
    {
    }

    /** The same context, for another type. */
    template <class U, class P>
    GPUBUF_BOTH_SIDES allocator(const allocator<U, P> &other) noexcept : context_(other.context_)
    {
    }

    /**
     * gpubuf_malloc_aligned(). A plain pointer is for use on the context's stream. For any other
     * kind it waits for that stream, since Thrust's containers work on the default one.
     */
    [[nodiscard]] pointer allocate(size_t count) const
    {
        void *block = nullptr;
        detail::check_allocation(
            gpubuf_malloc_aligned(context_, detail::bytes_of<T>(count), alignof(T), &block));
        if constexpr (!std::is_pointer_v<Pointer>) {
            try {
                check(gpubuf_context_synchronize(context_));
            } catch (...) {
                (void)gpubuf_free(context_, block);
                throw;
            }
        }
        return pointer(static_cast<T *>(block));
    }

    /** gpubuf_free(). It prints a failure to standard error. */
    void deallocate(pointer block, size_t /*count*/) const noexcept
    {
        if constexpr (std::is_pointer_v<Pointer>) {
            detail::complain(gpubuf_free(context_, block));
        } else {
            detail::complain(gpubuf_free(context_, block.get()));
        }
    }

    /** Whether they have the same context. */
    template <class U, class P>
    GPUBUF_BOTH_SIDES bool operator==(const allocator<U, P> &other) const noexcept
    {
        return context_ == other.context_;
    }

    /** The opposite. */
    template <class U, class P>
    GPUBUF_BOTH_SIDES bool operator!=(const allocator<U, P> &other) const noexcept
    {
        return !(*this == other);
    }

  private:
    template <class, class> friend class allocator;

    gpubuf_context *context_;
};

template <class Policy> auto context_ref::policy(const Policy &base) const
{
    constexpr bool is_for_gpu = detail::takes_stream<Policy>;
    if (is_for_gpu != is_gpu()) {
        throw error(is_for_gpu ? GPUBUF_ERROR_NO_DEVICE : GPUBUF_ERROR_INVALID,
                    is_for_gpu
                        ? "gpubuf::context::policy: that policy runs on a GPU, and this context "
                          "has none; use thrust::host where is_gpu() is false"
                        : "gpubuf::context::policy: that policy runs on the CPU, which cannot use "
                          "this context's memory; use a host context, or thrust::cuda::par");
    }
    if constexpr (is_for_gpu) {
        make_current();
        return base(allocator<char>(*this)).on(stream());
    } else {
        return base; /* the CPU's temporary storage needs no ordering */
    }
}

/**
 * Page-locked host memory from the pool, for `std::pmr` containers. Any thread may use it. Without
 * a GPU it is ordinary memory.
 */
class pinned_resource : public std::pmr::memory_resource
{
  public:
    /** A freed block is reused at once, so wait for the copies that use it first. */
    explicit pinned_resource(runtime_ref owner) noexcept : runtime_(owner)
    {
    }

    /**
     * A freed block is reused only behind the work then queued on the context's stream, so it may
     * be freed while that stream copies it. The context must outlive the resource.
     */
    explicit pinned_resource(context_ref copier) noexcept : runtime_(copier), copier_(copier.get())
    {
    }

  private:
    void *do_allocate(size_t bytes, size_t alignment) override
    {
        void *block = nullptr; /* it must not be null, even for no bytes */
        detail::check_allocation(
            gpubuf_malloc_aligned(runtime_.host().get(), bytes ? bytes : 1, alignment, &block));
        return block;
    }

    void do_deallocate(void *block, size_t /*bytes*/, size_t /*alignment*/) noexcept override
    {
        gpubuf_context *host = nullptr;
        const gpubuf_status status = gpubuf_context_default(runtime_.get(), GPUBUF_HOST, &host);
        detail::complain(status != GPUBUF_OK
                             ? status
                             : gpubuf_free_after(host, block, &copier_, copier_ ? 1 : 0));
    }

    bool do_is_equal(const std::pmr::memory_resource &other) const noexcept override
    {
        return this == &other;
    }

    runtime_ref runtime_;
    gpubuf_context *copier_ = nullptr;
};

/**
 * Stream-ordered device memory from the shared runtime, as a `cuda::mr` resource: what RMM, RAPIDS
 * and CCCL take. It has the functions of both concepts, before CCCL 3.1 and since.
 *
 * It needs a CUDA GPU, and linking with `gpubuf-hooks`. Any thread may use it, and it is cheap to
 * copy. A stream may be destroyed while its blocks live.
 */
class device_resource
{
  public:
    /** Memory of that device. */
    explicit device_resource(int device = 0) noexcept : device_(device)
    {
    }

    /** A block for use on the stream, a `cuda::stream_ref`: gpubuf_hooks_malloc(). */
    template <class Stream, class = detail::if_stream_ref<Stream>>
    [[nodiscard]] void *allocate(const Stream &stream, size_t bytes,
                                 size_t alignment = GPUBUF_ALIGNMENT) const
    {
        return allocate_on(stream.get(), bytes, alignment);
    }

    /** Frees it behind the work now queued on this stream and on the one that allocated it. */
    template <class Stream, class = detail::if_stream_ref<Stream>>
    void deallocate(const Stream &stream, void *block, size_t bytes,
                    size_t alignment = GPUBUF_ALIGNMENT) const noexcept
    {
        if (block) { /* If it is not live, the free says so. */
            (void)gpubuf_hooks_record_stream(block, device_, stream.get(), 0);
        }
        deallocate_sync(block, bytes, alignment);
    }

    /** A block for use on any stream. It waits for the default stream. */
    [[nodiscard]] void *allocate_sync(size_t bytes, size_t alignment = GPUBUF_ALIGNMENT) const
    {
        void *const block = allocate_on(nullptr, bytes, alignment);
        try {
            context::borrow(runtime(), nullptr, device_).synchronize();
        } catch (...) {
            deallocate_sync(block, bytes, alignment);
            throw;
        }
        return block;
    }

    /** Frees a block that no other stream than the allocating one is still using. */
    void deallocate_sync(void *block, size_t /*bytes*/,
                         size_t /*alignment*/ = GPUBUF_ALIGNMENT) const noexcept
    {
        detail::complain(gpubuf_hooks_free(block));
    }

    /** allocate_sync(), by its name before CCCL 3.1. */
    [[nodiscard]] void *allocate(size_t bytes, size_t alignment = GPUBUF_ALIGNMENT) const
    {
        return allocate_sync(bytes, alignment);
    }

    /** deallocate_sync(), likewise. */
    void deallocate(void *block, size_t bytes, size_t alignment = GPUBUF_ALIGNMENT) const noexcept
    {
        deallocate_sync(block, bytes, alignment);
    }

    /** The allocate() that takes a stream, likewise. */
    template <class Stream, class = detail::if_stream_ref<Stream>>
    [[nodiscard]] void *allocate_async(size_t bytes, size_t alignment, const Stream &stream) const
    {
        return allocate(stream, bytes, alignment);
    }

    /** The deallocate() that takes a stream, likewise. */
    template <class Stream, class = detail::if_stream_ref<Stream>>
    void deallocate_async(void *block, size_t bytes, size_t alignment,
                          const Stream &stream) const noexcept
    {
        deallocate(stream, block, bytes, alignment);
    }

    /** The runtime behind it, for its counters: gpubuf_hooks_runtime(). */
    static runtime_ref runtime()
    {
        gpubuf_runtime *handle = nullptr;
        check(gpubuf_hooks_runtime(&handle));
        return handle;
    }

    /** Whether they are of one device. */
    bool operator==(const device_resource &other) const noexcept
    {
        return device_ == other.device_;
    }
    /** The opposite. */
    bool operator!=(const device_resource &other) const noexcept
    {
        return !(*this == other);
    }

#ifdef GPUBUF_HAS_CUDA_MR
    friend constexpr void get_property(const device_resource & /*resource*/,
                                       cuda::mr::device_accessible /*property*/) noexcept
    {
    }
#endif

  private:
    void *allocate_on(gpubuf_stream stream, size_t bytes, size_t alignment) const
    {
        if (alignment == 0 || GPUBUF_HOOKS_ALIGNMENT % alignment != 0) {
            throw bad_alloc(
                "gpubuf::device_resource: the alignment must be a power of two, up to 512");
        }
        void *block = nullptr;
        detail::check_allocation(gpubuf_hooks_malloc(bytes, device_, stream, &block));
        return block;
    }

    int device_;
};

} // namespace gpubuf

/** @cond */
template <class... T>
struct std::tuple_size<gpubuf::action<T...>> : std::integral_constant<size_t, sizeof...(T)> {
};

template <size_t Index, class... T> struct std::tuple_element<Index, gpubuf::action<T...>> {
    using type = gpubuf::span<std::tuple_element_t<Index, std::tuple<T...>>>;
};
/** @endcond */

#endif
