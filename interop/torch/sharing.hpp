/*
 * Blocks in other processes. Every call needs a current context, and throws std::runtime_error.
 *
 * A block in a slab has one of CUDA's legacy handles, which the stock allocator opens. Mapped
 * memory has none: each *piece* that the driver mapped is exported as a file descriptor instead.
 * Our handle names a socket on which the sender hands those out, and a secret that says which block
 * is meant.
 *
 *   receiver ── secret, number of a piece ──> sender's thread
 *            <── its size and descriptor ───
 *
 * PyTorch's expandable segments take descriptors with pidfd_getfd. That needs the right to trace
 * the sender, which a child lacks on Ubuntu and in most containers, and an open file for every
 * piece.
 */
#ifndef INTEROP_TORCH_SHARING_HPP
#define INTEROP_TORCH_SHARING_HPP

#include <cstddef>
#include <memory>
#include <string>

namespace gpubuf_torch
{

struct shared_block {
    ptrdiff_t offset; /* of the block, in the memory that the handle opens */
    std::string handle;
};

/* Until stop_sharing(), a block always gets the same handle. */
shared_block share(void *pointer, size_t bytes);

/* Before the block is freed. It needs no context, and does not throw. */
void stop_sharing(void *pointer);

bool is_our_handle(const std::string &handle);

/* Maps the memory for the current device and its peers. The last release waits for the device. */
std::shared_ptr<void> open_shared(const std::string &handle);

} // namespace gpubuf_torch

#endif
