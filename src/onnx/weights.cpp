#include "src/onnx/weights.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <set>

#include <wick/detail/loading.h>

#include "src/io/file.h"
#include "src/onnx/errors.h"
#include "src/onnx/limits.h"
#include "src/ops/for_components.h"

namespace wick::onnx {
namespace {

namespace fs = std::filesystem;

struct ElementType {
  const char* name;
  std::optional<DType> dtype = {};
};

/// By the format's number.
constexpr ElementType element_types[] = {{"undefined"},
                                         {"float32", float32},
                                         {"uint8", uint8},
                                         {"int8", int8},
                                         {"uint16"},
                                         {"int16", int16},
                                         {"int32", int32},
                                         {"int64", int64},
                                         {"string"},
                                         {"boolean", boolean},
                                         {"float16", float16},
                                         {"float64", float64},
                                         {"uint32"},
                                         {"uint64"},
                                         {"complex64"},
                                         {"complex128"},
                                         {"bfloat16", bfloat16},
                                         {"float8e4m3fn"},
                                         {"float8e4m3fnuz"},
                                         {"float8e5m2"},
                                         {"float8e5m2fnuz"},
                                         {"uint4"},
                                         {"int4"},
                                         {"float4e2m1"},
                                         {"float8e8m0"},
                                         {"uint2"},
                                         {"int2"},
                                         {"float6e2m3"},
                                         {"float6e3m2"}};

bool is_known_type(int64_t element_type) { return element_type >= 0 && element_type < std::ssize(element_types); }

bool is_inside(const fs::path& file, const fs::path& folder) {
  return !folder.empty() && std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first == folder.end();
}

/// The path of an external file, with every link followed.
std::string confined_path(const io::InputFile& model, const std::string& location) {
  const auto refuse_outside = [&](const char* how) {
    model.refuse(message("keeps weights in ", Quoted{location}, ", which ", how,
                         " outside the model's folder; wick reads external data only from that folder"));
  };
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.is_absolute() || *relative.begin() == ".." || location.find('\0') != std::string::npos) {
    refuse_outside("is");
  }
  std::error_code error;
  const fs::path folder = fs::canonical(io::folder_of(model.path()) + ".", error);
  const fs::path target = error ? fs::path() : fs::canonical(folder / relative, error);
  if (error) {
    model.refuse(message("keeps weights in ", Quoted{location}, ", which cannot be opened: ", error.message(),
                         "; copy that file beside the model too"));
  }
  // In a download cache, the model and its data are both links into one other folder.
  if (!is_inside(target, folder) && !is_inside(target, fs::canonical(model.path(), error).parent_path())) {
    refuse_outside("is a link to a file");
  }
  return target;
}

/// The files that some tensors are read from. A model may have one for each weight, so only some are open at a time.
class OpenFiles {
 public:
  bool is_full() const { return files_.size() >= 64; }

  /// It throws unless the file has all of the tensor's bytes.
  const io::InputFile& file_of(const StoredTensor& stored) {
    std::shared_ptr<const io::InputFile>& file = files_[stored.location];
    if (!file && stored.location.empty()) file = stored.file;
    if (!file) file = std::make_shared<io::InputFile>("onnx::load", confined_path(*stored.file, stored.location));
    if (stored.offset <= file->size() && stored.bytes() <= file->size() - stored.offset) return *file;
    check_no_pointer(*file);
    file->refuse_as_cut_off(message("it holds ", file->size(), " bytes, but the tensor ", Quoted{stored.name},
                                    " needs ", stored.bytes(), " from byte ", std::to_string(stored.offset)));
  }

  void close_all() {
    for (const auto& [location, file] : files_) {
      if (!location.empty()) check_no_pointer(*file);
      file->check_unchanged(file->status());
    }
    files_.clear();
  }

 private:
  static void check_no_pointer(const io::InputFile& file) {
    const std::string_view start = "version https://git-lfs";
    if (file.size() < start.size() || file.read_text(0, start.size()) != start) return;
    file.refuse("is a Git LFS pointer, not the model's weights; run `git lfs pull` in its repository");
  }

  std::map<std::string, std::shared_ptr<const io::InputFile>> files_;
};

void check_sources(std::span<const StoredTensor> stored) {
  OpenFiles files;
  std::set<std::pair<dev_t, ino_t>> counted;
  uint64_t available = 0, needed = 0;
  for (const StoredTensor& tensor : stored) {
    if (files.is_full()) files.close_all();
    if (tensor.decoded.defined() && !tensor.is_repeat) continue;
    const io::InputFile& file = tensor.decoded.defined() ? *tensor.file : files.file_of(tensor);
    if (counted.emplace(file.status().st_dev, file.status().st_ino).second) available += file.size();
    needed += tensor.bytes();
    if (needed <= available + max_repeated_bytes) continue;
    tensor.file->refuse(
        "has weights that share their bytes, and would take over 1 GiB more memory than its files do, "
        "which is wick's limit");
  }
  files.close_all();
}

/// Where the bytes of a tensor with elements come from.
struct WeightSource {
  const StoredTensor* stored;
  const io::InputFile* file;  ///< Null if they are at `decoded`.
  const std::byte* decoded;

  void read(size_t offset, std::span<std::byte> piece) const {
    if (file == nullptr) {
      std::memcpy(piece.data(), decoded + offset, piece.size());
      return;
    }
    file->read(stored->offset + offset, piece);
    if (stored->dtype() != boolean) return;
    for (std::byte& byte : piece) byte = byte != std::byte{0} ? std::byte{1} : std::byte{0};
  }
};

/// One thread copies from the page cache at only a fraction of the memory's speed, so all threads share the pieces.
void read_on_host(std::span<const WeightSource> sources, std::span<const Tensor> targets) {
  constexpr size_t piece_bytes = 2 << 20;  // A huge page, so that no two threads fault on the same one.
  struct Piece {
    const WeightSource* source;
    size_t offset;
    std::span<std::byte> bytes;
  };
  std::vector<Piece> pieces;
  for (size_t i = 0; i < sources.size(); ++i) {
    std::byte* const start = detail::bytes_to_overwrite(targets[i]);
    const size_t bytes = sources[i].stored->bytes();
    for (size_t offset = 0; offset < bytes; offset += piece_bytes) {
      pieces.push_back({&sources[i], offset, {start + offset, std::min(piece_bytes, bytes - offset)}});
    }
  }
  detail::share_work(std::ssize(pieces), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) pieces[i].source->read(pieces[i].offset, pieces[i].bytes);
  });
}

}  // namespace

std::optional<DType> dtype_for(int64_t element_type) {
  return is_known_type(element_type) ? element_types[element_type].dtype : std::nullopt;
}

std::string element_type_name(int64_t element_type) {
  return is_known_type(element_type) ? element_types[element_type].name : message("number ", element_type);
}

Tensor StoredTensor::read() const {
  require(problem.empty(), ErrorKind::dtype, problem);
  return decoded.defined() ? decoded : read_weights({this, 1}, cpu)[0];
}

std::vector<Tensor> read_weights(std::span<const StoredTensor> stored, Device device) {
  check_sources(stored);
  std::vector<Tensor> weights;
  weights.reserve(stored.size());
  while (weights.size() < stored.size()) {
    OpenFiles files;
    std::vector<WeightSource> sources;
    std::vector<Tensor> targets;
    while (weights.size() < stored.size() && !files.is_full()) {
      const StoredTensor& next = stored[weights.size()];
      weights.push_back(device.is_cuda() && next.count != 0
                            ? detail::unloaded_tensor(next.shape, next.dtype(), device)
                            : empty(next.shape, {.dtype = next.dtype(), .device = device}));
      if (next.count == 0) continue;
      targets.push_back(weights.back());
      if (next.decoded.defined()) {
        sources.push_back({&next, nullptr, static_cast<const std::byte*>(next.decoded.data<const void>())});
      } else {
        sources.push_back({&next, &files.file_of(next), nullptr});
      }
    }
    if (device.is_cuda()) {
      detail::upload_into(targets, [&](size_t number, size_t offset, std::span<std::byte> piece) {
        sources[number].read(offset, piece);
      });
    } else {
      read_on_host(sources, targets);
    }
    files.close_all();
  }
  return weights;
}

}  // namespace wick::onnx
