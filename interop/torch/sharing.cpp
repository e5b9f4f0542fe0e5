/* Both ends of sharing a block with another process. It includes none of PyTorch's headers. */
#include "interop/torch/sharing.hpp"

#include <cuda.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <map>
#include <mutex>
#include <stdexcept>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <thread>
#include <unistd.h>
#include <vector>

namespace gpubuf_torch
{
namespace
{

using random_bytes = std::array<char, 16>;
using guard = std::lock_guard<std::mutex>;

/* The stock allocator takes the first byte for a version, and refuses one so high. Python's side
   knows our handles by these bytes too. */
constexpr std::array<char, 8> HANDLE_MARK = {'\x7f', 'g', 'p', 'u', 'b', 'u', 'f', '1'};

/* Long enough for a loaded machine. It bounds the wait for a process that has stopped answering. */
constexpr timeval PATIENCE = {60, 0};

struct handle_fields {
    std::array<char, 8> mark;
    random_bytes socket_name;
    random_bytes secret;
    uint64_t bytes; /* of all the pieces */
};
static_assert(sizeof(handle_fields) != sizeof(CUipcMemHandle), "that size means a legacy handle");

struct question {
    random_bytes secret;
    uint64_t piece;
};

struct piece {
    CUdeviceptr address;
    size_t bytes;
};

[[noreturn]] void refuse(const std::string &cause)
{
    throw std::runtime_error("gpubuf: cannot share a tensor between processes: " + cause);
}

void check(const char *call, CUresult result, const char *advice = "")
{
    const char *name = "an unknown error";
    if (result != CUDA_SUCCESS) {
        (void)cuGetErrorName(result, &name);
        refuse(std::string(call) + " gave " + name + advice);
    }
}

/* Makes the system call until no signal interrupts it. */
template <typename Call> auto system_call(const char *name, Call call)
{
    auto result = call();
    while (result < 0 && errno == EINTR) {
        result = call();
    }
    if (result < 0) {
        refuse(std::string(name) + ": " + std::strerror(errno));
    }
    return result;
}

#define DRIVER(function, ...) check(#function, function(__VA_ARGS__))
#define SYSTEM(function, ...) system_call(#function, [&] { return function(__VA_ARGS__); })

class descriptor
{
  public:
    explicit descriptor(int opened) : number(opened)
    {
    }
    descriptor(const descriptor &) = delete;
    descriptor &operator=(const descriptor &) = delete;
    ~descriptor()
    {
        close(number);
    }

    const int number;
};

random_bytes draw_random_bytes()
{
    random_bytes drawn;
    SYSTEM(getrandom, drawn.data(), drawn.size(), 0);
    return drawn;
}

/* The socket */

int open_socket()
{
    return SYSTEM(socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
}

/* A name that begins with a zero is in no folder, and ends with its process. */
sockaddr_un address_of(const random_bytes &name)
{
    sockaddr_un address = {AF_UNIX, {}};
    std::memcpy(address.sun_path + 1, name.data(), name.size());
    return address;
}

void begin_conversation(int connection)
{
    ucred peer = {};
    socklen_t size = sizeof peer;
    SYSTEM(getsockopt, connection, SOL_SOCKET, SO_PEERCRED, &peer, &size);
    if (peer.uid != geteuid()) {
        refuse("the other process belongs to another user");
    }
    SYSTEM(setsockopt, connection, SOL_SOCKET, SO_RCVTIMEO, &PATIENCE, sizeof PATIENCE);
    SYSTEM(setsockopt, connection, SOL_SOCKET, SO_SNDTIMEO, &PATIENCE, sizeof PATIENCE);
}

/* A piece's size, with room for its descriptor. */
struct answer {
    uint64_t bytes = 0;
    iovec data = {&bytes, sizeof bytes};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
    msghdr message = {nullptr, 0, &data, 1, control, sizeof control, 0};
};

void send_piece(int connection, size_t bytes, const descriptor &memory)
{
    answer sent;
    sent.bytes = bytes;
    cmsghdr *const header = CMSG_FIRSTHDR(&sent.message);
    header->cmsg_len = CMSG_LEN(sizeof memory.number);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(header), &memory.number, sizeof memory.number);
    SYSTEM(sendmsg, connection, &sent.message, MSG_NOSIGNAL);
}

descriptor receive_piece(int connection, size_t *bytes)
{
    answer received;
    const ssize_t size = SYSTEM(recvmsg, connection, &received.message, MSG_CMSG_CLOEXEC);
    const cmsghdr *const header = CMSG_FIRSTHDR(&received.message);
    if (size != sizeof received.bytes) {
        refuse("the sender has freed it, or has ended");
    }
    if (!header) {
        refuse("this process has too many open files");
    }
    int number = -1;
    std::memcpy(&number, CMSG_DATA(header), sizeof number);
    *bytes = received.bytes;
    return descriptor(number);
}

/* The sender */

descriptor export_piece(const piece &exported)
{
    CUmemGenericAllocationHandle memory = 0;
    int number = -1;
    DRIVER(cuMemRetainAllocationHandle, &memory, reinterpret_cast<void *>(exported.address));
    const CUresult result =
        cuMemExportToShareableHandle(&number, memory, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    (void)cuMemRelease(memory);
    check("cuMemExportToShareableHandle", result, "; try vmm = false in gpubuf.ini's [pool]");
    return descriptor(number);
}

piece piece_at(CUdeviceptr address)
{
    piece found = {};
    DRIVER(cuMemGetAddressRange, &found.address, &found.bytes, address);
    return found;
}

class sender
{
  public:
    sender()
    {
        const sockaddr_un address = address_of(socket_name_);
        SYSTEM(bind, listener_.number, reinterpret_cast<const sockaddr *>(&address),
               sizeof address);
        SYSTEM(listen, listener_.number, SOMAXCONN);
        std::thread([this] { serve(); }).detach();
    }

    shared_block share(CUdeviceptr start, size_t bytes)
    {
        offer made = {nullptr, {piece_at(start)}};
        DRIVER(cuCtxGetCurrent, &made.context);
        while (end_of(made) < start + bytes) {
            made.pieces.push_back(piece_at(end_of(made)));
        }
        (void)export_piece(made.pieces.front()); /* so that a refusal shows in this process */
        const CUdeviceptr base = made.pieces.front().address;
        handle_fields fields = {HANDLE_MARK, socket_name_, draw_random_bytes(),
                                end_of(made) - base};

        const guard hold(lock_);
        fields.secret = secrets_.emplace(start, fields.secret).first->second;
        offers_.emplace(fields.secret, std::move(made));
        return {static_cast<ptrdiff_t>(start - base),
                std::string(reinterpret_cast<const char *>(&fields), sizeof fields)};
    }

    void withdraw(CUdeviceptr start)
    {
        const guard hold(lock_);
        if (const auto secret = secrets_.extract(start)) {
            offers_.erase(secret.mapped());
        }
    }

  private:
    struct offer {
        CUcontext context;
        std::vector<piece> pieces;
    };

    static CUdeviceptr end_of(const offer &offered)
    {
        return offered.pieces.back().address + offered.pieces.back().bytes;
    }

    /* One receiver at a time. A failure ends its connection, and the receiver reports that. */
    void serve()
    {
        CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        (void)cuThreadExchangeStreamCaptureMode(&mode);
        for (;;) {
            try {
                const descriptor connection(
                    SYSTEM(accept4, listener_.number, nullptr, nullptr, SOCK_CLOEXEC));
                begin_conversation(connection.number);
                question asked = {};
                while (SYSTEM(recv, connection.number, &asked, sizeof asked, 0) == sizeof asked) {
                    reply(connection.number, asked);
                }
            } catch (const std::exception &) {
                /* accept4 fails at once for as long as the process has no descriptor to spare. */
                std::this_thread::sleep_for(std::chrono::milliseconds(10));
            }
        }
    }

    /* The lock keeps the block from being freed while it is exported. */
    void reply(int connection, const question &asked)
    {
        std::unique_lock<std::mutex> hold(lock_);
        const offer &offered = offers_.at(asked.secret);
        const piece wanted = offered.pieces.at(asked.piece);
        DRIVER(cuCtxSetCurrent, offered.context);
        const descriptor memory = export_piece(wanted);
        hold.unlock();
        send_piece(connection, wanted.bytes, memory);
    }

    const random_bytes socket_name_ = draw_random_bytes();
    const descriptor listener_{open_socket()};
    std::mutex lock_; /* for the rest */
    std::map<CUdeviceptr, random_bytes> secrets_;
    std::map<random_bytes, offer> offers_;
};

/* Made by the first share of mapped memory, and never destroyed, since its thread never ends. */
std::mutex sender_lock;
sender *the_sender;

/* The receiver */

class mapping
{
  public:
    explicit mapping(size_t bytes) : bytes_(bytes)
    {
        DRIVER(cuCtxGetCurrent, &context_);
        DRIVER(cuMemAddressReserve, &base_, bytes, 0, 0, 0);
    }
    mapping(const mapping &) = delete;
    mapping &operator=(const mapping &) = delete;

    /* Unmapping does not wait for the kernels that use the memory. If the wait fails, it stays. */
    ~mapping()
    {
        if (cuCtxPushCurrent(context_) != CUDA_SUCCESS) {
            return;
        }
        if (cuCtxSynchronize() == CUDA_SUCCESS) {
            for (const piece &each : pieces_) {
                (void)cuMemUnmap(each.address, each.bytes);
            }
            (void)cuMemAddressFree(base_, bytes_);
        }
        (void)cuCtxPopCurrent(&context_);
    }

    void fetch(const handle_fields &handle)
    {
        const descriptor connection(open_socket());
        const sockaddr_un address = address_of(handle.socket_name);
        system_call("the sender has ended, or is in another network namespace", [&] {
            return connect(connection.number, reinterpret_cast<const sockaddr *>(&address),
                           sizeof address);
        });
        begin_conversation(connection.number);
        for (CUdeviceptr at = base_; at < base_ + bytes_; at += pieces_.back().bytes) {
            const question asked = {handle.secret, pieces_.size()};
            SYSTEM(send, connection.number, &asked, sizeof asked, MSG_NOSIGNAL);
            piece next = {at, 0};
            const descriptor memory = receive_piece(connection.number, &next.bytes);
            map(next, memory);
        }
        open_to_devices();
    }

    void *base() const
    {
        return reinterpret_cast<void *>(base_);
    }

  private:
    void map(const piece &where, const descriptor &exported)
    {
        CUmemGenericAllocationHandle memory = 0;
        DRIVER(cuMemImportFromShareableHandle, &memory,
               reinterpret_cast<void *>(intptr_t{exported.number}),
               CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
        const CUresult result = cuMemMap(where.address, where.bytes, 0, memory, 0);
        (void)cuMemRelease(memory); /* the mapping keeps it */
        check("cuMemMap", result);
        pieces_.push_back(where);
    }

    /* A device that is no peer refuses, and then reaches the memory by copies, as it does ours. */
    void open_to_devices() const
    {
        CUdevice current = 0;
        int count = 0;
        DRIVER(cuCtxGetDevice, &current);
        DRIVER(cuDeviceGetCount, &count);
        for (int device = 0; device < count; device++) {
            CUmemAccessDesc access = {};
            access.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
            access.location.id = device;
            access.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
            const CUresult result = cuMemSetAccess(base_, bytes_, &access, 1);
            check("cuMemSetAccess", device == current ? result : CUDA_SUCCESS);
        }
    }

    const size_t bytes_;
    CUcontext context_ = nullptr;
    CUdeviceptr base_ = 0;
    std::vector<piece> pieces_;
};

bool is_mapped(void *pointer)
{
    CUmemGenericAllocationHandle memory = 0;
    return cuMemRetainAllocationHandle(&memory, pointer) == CUDA_SUCCESS &&
           cuMemRelease(memory) == CUDA_SUCCESS;
}

} // namespace

shared_block share(void *pointer, size_t bytes)
{
    const auto start = reinterpret_cast<CUdeviceptr>(pointer);
    if (is_mapped(pointer)) {
        const guard hold(sender_lock);
        the_sender = the_sender ? the_sender : new sender;
        return the_sender->share(start, bytes);
    }
    const piece slab = piece_at(start);
    CUipcMemHandle handle;
    check("cuIpcGetMemHandle", cuIpcGetMemHandle(&handle, slab.address),
          "; the unified strategy's memory cannot be shared");
    return {static_cast<ptrdiff_t>(start - slab.address),
            std::string(handle.reserved, sizeof handle.reserved)};
}

void stop_sharing(void *pointer)
{
    const guard hold(sender_lock);
    if (the_sender) {
        the_sender->withdraw(reinterpret_cast<CUdeviceptr>(pointer));
    }
}

bool is_our_handle(const std::string &handle)
{
    return handle.size() == sizeof(handle_fields) &&
           std::memcmp(handle.data(), HANDLE_MARK.data(), HANDLE_MARK.size()) == 0;
}

/* PyTorch itself opens a handle only once while it has a storage in that memory. */
std::shared_ptr<void> open_shared(const std::string &handle)
{
    handle_fields fields = {};
    std::memcpy(&fields, handle.data(), sizeof fields);
    const auto opened = std::make_shared<mapping>(fields.bytes);
    opened->fetch(fields);
    return {opened, opened->base()};
}

} // namespace gpubuf_torch
