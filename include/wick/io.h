#pragma once

// Loading and saving tensors as safetensors (in one file or in shards), npy and npz, and loading them from GGUF and IDX
// files and from PyTorch's own files (.pt, .pth and .bin), whose code is never run.
//
//     save_tensors("net.safetensors", net.state_dict());
//     auto state = load_tensors("net.safetensors", cuda);
//
// A save chooses the format by the path's extension, and a load recognises it by the file's content. A bad file throws
// an `Error` of kind `io` that gives the path and the cause. docs/files.md has the details.
//
// A load returns once the file has been read, and does not wait for a GPU's kernels. A save waits until the elements
// have been computed.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <wick/metadata.h>
#include <wick/tensor.h>

namespace WICK_API wick {

namespace detail {
struct TensorCatalog;
}
namespace nn {
class Module;
}

/// Every tensor in a file, in the shards of an index, or in a model's folder. They are contiguous and alias neither the
/// file nor each other. For a GPU the bytes stream through pinned memory, so the file is never in RAM as a whole.
[[nodiscard]] std::map<std::string, Tensor> load_tensors(const std::string& path, Device device = cpu);

/// The same for a file that holds just one tensor, as npy and IDX files do.
[[nodiscard]] Tensor load_tensor(const std::string& path, Device device = cpu);

/// What a file says about one of its tensors.
struct TensorInfo {
  std::string name;  ///< "arr_0" if the file holds no name. Nested keys in a PyTorch file are joined by dots.
  Shape shape;
  std::optional<DType> dtype;  ///< What it loads as. Empty if no dtype holds its elements exactly; loading then throws.
  std::string stored_dtype;    ///< What the file holds, such as "float32", "complex64" or the blocks "Q4_0".
};

/// An open tensor file, for listing its tensors or loading only some. It accepts any path that `load_tensors` does, and
/// opening it reads only the headers. If a save replaces the file, this object goes on reading the old one. If another
/// program writes into the file, loading throws. Copies share the open file, and several threads may load at once.
class TensorFile {
 public:
  explicit TensorFile(const std::string& path);

  /// In the order of their names.
  const std::vector<TensorInfo>& tensors() const;
  bool contains(const std::string& name) const;
  /// The metadata of a safetensors file, or that of a GGUF file as text and without its arrays.
  const std::map<std::string, std::string>& metadata() const;
  /// All metadata of a GGUF file, with its types. It is empty for other formats.
  const std::map<std::string, MetadataField>& fields() const;
  /// Throws if there is none.
  const MetadataField& field(const std::string& key) const;
  /// The same file with only the tensors whose names start with `key` and a dot, under the rest of their names. So
  /// `under("ema")` has "fc.weight" for "ema.fc.weight". Throws if there are none.
  [[nodiscard]] TensorFile under(const std::string& key) const;

  /// Each call reads the elements anew, as `load_tensors` does. Quantised blocks become float32.
  [[nodiscard]] Tensor load(const std::string& name, Device device = cpu) const;
  [[nodiscard]] std::map<std::string, Tensor> load_all(Device device = cpu) const;
  /// The bytes of a quantised tensor as they are in the file: uint8 [..., blocks in a row, bytes of a block].
  [[nodiscard]] Tensor load_blocks(const std::string& name, Device device = cpu) const;

  /// Calls `visit` with new one-dimensional CPU tensors of a few megabytes, which hold the elements in the order of the
  /// file, or row by row for a strided view. So the tensor may be larger than memory, however it is stored.
  void for_each_piece(const std::string& name, const std::function<void(const Tensor& piece)>& visit) const;

  /// A CPU tensor that aliases the file, whose pages are read at first use; so it may be larger than memory. Writes to
  /// it stay its own. A tensor that is small, misaligned or in need of any conversion is loaded instead. While it
  /// lives, no program may write into the file: shortening it ends this process with SIGBUS. wick's saves are safe.
  [[nodiscard]] Tensor map(const std::string& name) const;

 private:
  friend class nn::Module;

  std::shared_ptr<const detail::TensorCatalog> catalog_;
};

struct SaveOptions {
  std::map<std::string, std::string> metadata = {};  ///< UTF-8 text. Only safetensors has a place for it.
  /// For a path that ends in `.safetensors.index.json`; 5 GB by default. A larger tensor gets a shard to itself.
  std::optional<Integer> max_shard_bytes = {};
};

/// Writes a `.safetensors` or `.npz` file, or a `.safetensors.index.json` with its shards beside it. The tensors may be
/// on any device and in any layout, and it waits for their elements. NumPy has no bfloat16, so its formats get float32.
/// After a failure or a kill, the old content or the new is there, whole. The new files get the old ones' permissions.
void save_tensors(const std::string& path, const std::map<std::string, Tensor>& tensors,
                  const SaveOptions& options = {}, Place place = Place::here());

/// The same for one tensor, which may also go into a `.npy` file. In the other formats it is named "arr_0".
void save_tensor(const std::string& path, const Tensor& tensor, Place place = Place::here());

}  // namespace wick
