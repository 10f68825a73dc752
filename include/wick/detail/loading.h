#pragma once

// The hooks that modules and files use to load a tensor in its place. They are not part of the API.
//
// An *unloaded* tensor has a shape, a dtype and a device, but neither elements nor memory. Reading it throws an error
// that names it. Writing it in place does nothing, so that the code which initialises a parameter still runs.

#include <cstddef>
#include <functional>
#include <span>
#include <string>

#include <wick/tensor.h>

namespace wick::detail {

/// It is contiguous, and `shape` has elements.
WICK_API Tensor unloaded_tensor(const Shape& shape, DType dtype, Device device);
/// A new one that stands for the unloaded `tensor` in another dtype or on another device.
Tensor unloaded_like(const Tensor& tensor, DType dtype, Device device);
bool is_unloaded(const Tensor& tensor);

/// Takes the elements away from every handle to the leaf `tensor`, unless it is empty. Its earlier views keep them.
/// Reading it then throws `complaint`, which is a sentence with no full stop.
void unload(const Tensor& tensor, std::string complaint);
/// Whether `offload` has given it a home in host memory, or will once it is loaded.
bool has_home(const Tensor& tensor);
/// Memory to load a tensor into that is unloaded or has a home. For the latter it is that home, on the CPU, and the
/// tensor's old elements are lost.
Tensor room_for_elements(const Tensor& tensor);
/// Gives `tensor` what was loaded into such memory. Views that were taken while it was unloaded stay without elements.
void give_elements(const Tensor& tensor, const Tensor& elements);
/// Writes the bytes of a file's entry that start at `offset` into `piece`, or throws. Several threads call it at once.
using FileReader = std::function<void(size_t offset, std::span<std::byte> piece)>;
/// If `offload` has asked for that, makes a file the home of the contiguous `tensor`, and returns true.
bool leave_in_file(const Tensor& tensor, const FileReader& read);
/// Whether a write to `target` is to be left out because it is unloaded. It throws for a view that loading left behind.
bool ignores_writes(const Tensor& target);

/// While this is set, a large `rand` or `randn` on this thread is left pending, as a fused op is. So the numbers that
/// `param("w", randn(shape))` throws away in an unloaded module are never drawn. It changes no value.
inline constinit thread_local bool defers_draws = false;

/// The elements of a contiguous CPU tensor, all of which the caller will write before the tensor is used again. Unlike
/// `data()`, this counts as one write by wick, so the tensor's uses can still be fused and cached.
WICK_API std::byte* bytes_to_overwrite(const Tensor& tensor);

/// Writes the bytes of target `number` that start at `offset` into `piece`, which holds whole elements. It is called
/// for separate pieces from several threads at once.
using TargetReader = std::function<void(size_t number, size_t offset, std::span<std::byte> piece)>;

/// Overwrites contiguous tensors on one GPU, none empty, in one stream of copies. The unloaded ones get their memory
/// before the first call of `read`. It returns once all bytes are read. If it throws, those are still unloaded.
WICK_API void upload_into(std::span<const Tensor> targets, const TargetReader& read);

/// Converts `count` elements in host memory as `to(dtype)` does, on the calling thread.
void convert_elements(std::byte* to, DType to_dtype, const std::byte* from, DType from_dtype, size_t count);

}  // namespace wick::detail
