#pragma once

// Opens NVIDIA's libraries at run time, when each is first needed. So a program pays for and depends on only the
// libraries that it uses.

#include <string>
#include <vector>

namespace wick::detail {

/// A handle from `dlopen`. It stays open unless closed by hand: NVIDIA's libraries run threads and exit handlers.
class SharedLibrary {
 public:
  SharedLibrary() = default;
  /// `file` is a path, or a soname for the loader to search for. On failure `error()` says why.
  explicit SharedLibrary(const std::string& file);

  explicit operator bool() const { return handle_ != nullptr; }
  const std::string& error() const { return error_; }
  /// The file that the loader chose.
  const std::string& path() const { return path_; }

  /// Null if there is no such function. Use as `find<decltype(cublasLtCreate)>("cublasLtCreate")`.
  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(address_of(name));
  }
  /// The same, but a missing function throws.
  template <class Function>
  Function* symbol(const char* name) const {
    return reinterpret_cast<Function*>(required_address_of(name));
  }

  void close();

 private:
  void* address_of(const char* name) const;
  void* required_address_of(const char* name) const;

  void* handle_ = nullptr;
  std::string path_;
  std::string error_;
};

enum class Vendor { cublas_lt, cudnn, nccl, nvjpeg, cusolver, cufft };

struct Version {
  int major = 0;
  int minor = 0;
  int patch = 0;

  std::string text() const;
  bool is_before(int other_major, int other_minor) const {
    return major < other_major || (major == other_major && minor < other_minor);
  }
};

struct VendorLibrary {
  std::string name;    ///< As NVIDIA spells it.
  SharedLibrary file;  ///< Not open if there is a problem.
  Version version;
  std::string problem;  ///< What is missing or wrong, and the fix; empty if the library is usable.

  bool usable() const { return problem.empty(); }
};

/// Opens the library at the first call, from any thread, and gives the same answer ever after. Does not throw.
const VendorLibrary& vendor_library(Vendor vendor);

/// The same, but throws an `Error` with the problem if there is one.
const SharedLibrary& require_library(Vendor vendor);

/// Why that cuDNN cannot serve a card of that capability, with the fix; empty if it can.
std::string cudnn_problem_on_card(Version cudnn, int capability);

/// Where to look, in order: the loader's own search as "", then toolkit, conda and pip folders. If the library's
/// variable, such as `WICK_CUDNN_PATH`, is set, only the file or folder that it names.
std::vector<std::string> library_search_places(Vendor vendor, int cuda_major);

/// The search behind `vendor_library`, for a build on that major version of CUDA. Remembers nothing.
VendorLibrary open_vendor_library(Vendor vendor, int cuda_major);

}  // namespace wick::detail
