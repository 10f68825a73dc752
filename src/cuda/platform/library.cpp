#include "src/cuda/platform/library.h"

#include <dlfcn.h>
#include <elf.h>
#include <link.h>
#include <sys/stat.h>

#include <cstdio>
#include <cstring>

#include "src/core/check.h"
#include "src/cuda/platform/environment.h"
#include "src/cuda/platform/probe.h"

namespace wick::detail {
namespace {

struct Product {
  const char* name;
  const char* variable;
  const char* package;  ///< Its folder in pip's `nvidia` package.
  std::string soname;
  std::string install;
};

/// How far the major version of a library of the toolkit is behind the toolkit's own.
int versions_behind_cuda(Vendor vendor) { return vendor == Vendor::cusolver || vendor == Vendor::cufft ? 1 : 0; }

Product product_of(Vendor vendor, int cuda_major) {
  const auto commands = [&](const std::string& conda, const std::string& pip) {
    return message("`conda install -c conda-forge ", conda, " cuda-version=", cuda_major, "` or `pip install ", pip,
                   "`");
  };
  const auto from_toolkit = [&](const char* name, const char* variable, const char* package, const char* file) {
    const int major = cuda_major - versions_behind_cuda(vendor);
    const std::string pip = message("nvidia-", package, cuda_major == 12 ? "-cu12" : message("~=", major, ".0"));
    return Product{name, variable, package, message(file, ".so.", major), commands(message("lib", package), pip)};
  };
  switch (vendor) {
    case Vendor::cublas_lt:
      return from_toolkit("cuBLASLt", "WICK_CUBLAS_PATH", "cublas", "libcublasLt");
    case Vendor::nvjpeg:
      return from_toolkit("nvJPEG", "WICK_NVJPEG_PATH", "nvjpeg", "libnvjpeg");
    case Vendor::cusolver:
      return from_toolkit("cuSOLVER", "WICK_CUSOLVER_PATH", "cusolver", "libcusolver");
    case Vendor::cufft:
      return from_toolkit("cuFFT", "WICK_CUFFT_PATH", "cufft", "libcufft");
    case Vendor::cudnn:
      return {"cuDNN", "WICK_CUDNN_PATH", "cudnn", "libcudnn.so.9",
              commands("cudnn", message("nvidia-cudnn-cu", cuda_major))};
    case Vendor::nccl:
      break;
  }
  return {"NCCL", "WICK_NCCL_PATH", "nccl", "libnccl.so.2", commands("nccl", message("nvidia-nccl-cu", cuda_major))};
}

bool is_file(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

/// The loader maps a half-downloaded library without complaint and then dies of SIGBUS. The section table comes last.
bool is_cut_off(const std::string& path) {
  std::FILE* file = std::fopen(path.c_str(), "rbe");
  if (file == nullptr) return false;
  Elf64_Ehdr header{};
  const bool is_elf = std::fread(&header, sizeof header, 1, file) == 1 && std::memcmp(&header, ELFMAG, SELFMAG) == 0 &&
                      header.e_ident[EI_CLASS] == ELFCLASS64;
  std::fseek(file, 0, SEEK_END);
  const auto size = static_cast<uint64_t>(std::ftell(file));
  std::fclose(file);
  return is_elf && header.e_shoff + uint64_t{header.e_shnum} * header.e_shentsize > size;
}

/// libcudnn is only a dispatcher, and aborts the process if its first call cannot load the part behind it.
std::string missing_cudnn_part(const SharedLibrary& cudnn, std::vector<SharedLibrary>& opened) {
  const std::string folder = cudnn.path().substr(0, cudnn.path().rfind('/') + 1);
  const auto path_of = [&](const char* part) { return message(folder, "libcudnn_", part, ".so.9"); };
  for (const char* part : {"graph", "ops", "cnn", "heuristic", "engines_precompiled", "engines_runtime_compiled"}) {
    if (!is_file(path_of(part))) return message("its part ", path_of(part), " is missing");
    if (is_cut_off(path_of(part))) return message("its part ", path_of(part), " is cut off");
  }
  // cuDNN opens the engines itself, when it needs them, and reports a failure there as an error.
  for (const char* part : {"graph", "ops", "cnn"}) {
    const SharedLibrary& library = opened.emplace_back(path_of(part));
    if (!library) return message("a part will not load (", library.error(), ")");
  }
  return {};
}

/// Reads the version, and says why the library does not fit if it does not.
std::string examine(Vendor vendor, int cuda_major, const SharedLibrary& file, std::vector<SharedLibrary>& parts,
                    Version& version) {
  const auto other_cuda = [&](size_t cuda) {
    if (static_cast<int>(cuda / 1000) == cuda_major) return std::string();
    return message("it is for CUDA ", cuda / 1000, ", and this build is for CUDA ", cuda_major);
  };
  const auto unpack = [&](size_t code) {
    version = {static_cast<int>(code / 10000), static_cast<int>(code / 100 % 100), static_cast<int>(code % 100)};
  };
  if (vendor == Vendor::nccl) {
    auto* get_version = file.find<int(int*)>("ncclGetVersion");
    int code = 0;
    if (get_version == nullptr || get_version(&code) != 0) return "it has no working ncclGetVersion";
    // Before 2.9 the minor version had one digit.
    unpack(code < 10000 ? code / 1000 * 10000 + code % 1000 : code);
    return version.is_before(2, 14) ? message("it is ", version.text(), ", and timeouts need 2.14") : "";
  }
  if (vendor != Vendor::cudnn && vendor != Vendor::cublas_lt) {
    const std::string name = message(product_of(vendor, cuda_major).package, "GetProperty");
    auto* get_property = file.find<int(int, int*)>(name.c_str());
    const bool answers = get_property != nullptr && get_property(0, &version.major) == 0 &&
                         get_property(1, &version.minor) == 0 && get_property(2, &version.patch) == 0;
    if (!answers) return "it has no working " + name;
    return other_cuda(static_cast<size_t>(version.major + versions_behind_cuda(vendor)) * 1000);
  }
  const std::string prefix = vendor == Vendor::cudnn ? "cudnn" : "cublasLt";
  auto* get_version = file.find<size_t()>((prefix + "GetVersion").c_str());
  auto* get_cuda_version = file.find<size_t()>((prefix + "GetCudartVersion").c_str());
  if (get_version == nullptr || get_cuda_version == nullptr) return message("it has no ", prefix, "GetVersion");
  if (vendor == Vendor::cudnn) {
    if (std::string missing = missing_cudnn_part(file, parts); !missing.empty()) return missing;
  }
  unpack(get_version());
  return other_cuda(get_cuda_version());
}

template <Vendor vendor>
const VendorLibrary& opened_once() {
  // A build without CUDA only ever reports on the libraries, and looks for the newest.
  static const auto* library =
      new VendorLibrary(open_vendor_library(vendor, build_facts().toolkit == 0 ? 13 : build_facts().toolkit / 1000));
  return *library;
}

}  // namespace

SharedLibrary::SharedLibrary(const std::string& file) {
  if (file.find('/') != std::string::npos && is_cut_off(file)) {
    error_ = file + ": the file is cut off";
    return;
  }
  handle_ = dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (handle_ == nullptr) {
    const char* reason = dlerror();
    error_ = reason != nullptr ? reason : file + ": cannot be loaded";
    return;
  }
  const link_map* map = nullptr;
  path_ = dlinfo(handle_, RTLD_DI_LINKMAP, &map) == 0 ? map->l_name : file;
}

void SharedLibrary::close() {
  if (handle_ != nullptr) dlclose(handle_);
  *this = {};
}

void* SharedLibrary::address_of(const char* name) const { return handle_ == nullptr ? nullptr : dlsym(handle_, name); }

void* SharedLibrary::required_address_of(const char* name) const {
  void* address = address_of(name);
  WICK_CHECK(address != nullptr, gpu, path_, " has no function ", name, "; install a newer version of that library");
  return address;
}

std::string Version::text() const { return message(major, ".", minor, ".", patch); }

std::vector<std::string> library_search_places(Vendor vendor, int cuda_major) {
  const Product product = product_of(vendor, cuda_major);
  const auto value_of = [](const char* variable) { return environment(variable).value_or(""); };
  if (std::string chosen = value_of(product.variable); !chosen.empty()) return {chosen};

  std::vector<std::string> places{""};
  const auto add = [&](const std::string& prefix, const std::string& pattern) {
    if (prefix.empty()) return;
    for (std::string& path : find_paths(prefix, pattern)) places.push_back(std::move(path));
  };
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) add(value_of(variable), "lib*");
  if (!build_facts().toolkit_libraries.empty()) places.push_back(build_facts().toolkit_libraries);
  add("/usr/local", "cuda*/lib64");
  add("/opt", "cuda/lib64");
  add(value_of("CONDA_PREFIX"), "lib");
  const std::string home = value_of("HOME");
  for (const std::string& prefix :
       {value_of("VIRTUAL_ENV"), value_of("CONDA_PREFIX"), home.empty() ? home : home + "/.local",
        std::string("/usr/local"), std::string("/usr")}) {
    add(prefix, message("lib*/python3*/*-packages/nvidia/", product.package, "/lib"));
    add(prefix, message("lib*/python3*/*-packages/nvidia/cu", cuda_major, "/lib"));
  }
  return places;
}

VendorLibrary open_vendor_library(Vendor vendor, int cuda_major) {
  const Product product = product_of(vendor, cuda_major);
  VendorLibrary library{.name = product.name, .file = {}, .version = {}, .problem = {}};
  const std::vector<std::string> places = library_search_places(vendor, cuda_major);
  std::string first_refusal;
  for (const std::string& place : places) {
    std::string path = product.soname;
    if (!place.empty()) {
      path = is_file(place) ? place : message(place, "/", product.soname);
      if (!is_file(path)) continue;
      if (path.find('/') == std::string::npos) path.insert(0, "./");
    }
    SharedLibrary file(path);
    if (!file) {
      const bool absent = file.error().starts_with(product.soname + ": cannot open");
      if (!absent && first_refusal.empty()) first_refusal = message("will not load (", file.error(), ")");
      continue;
    }
    std::vector<SharedLibrary> parts;
    Version version;
    const std::string refusal = examine(vendor, cuda_major, file, parts, version);
    if (refusal.empty()) return {product.name, file, version, {}};
    if (first_refusal.empty()) first_refusal = message("at ", file.path(), " cannot be used: ", refusal);
    // Left open, these would answer to the sonames that the next candidate asks for.
    file.close();
    for (; !parts.empty(); parts.pop_back()) parts.back().close();
  }
  if (first_refusal.empty()) {
    first_refusal = message("(", product.soname, ") was not found ",
                            places[0].empty() ? "in the system, toolkit, conda or pip folders"
                                              : message("at ", product.variable, "=", places[0]));
  }
  library.problem = message(product.name, " ", first_refusal, ". Install it with ", product.install, ", or set ",
                            product.variable, " to the folder that holds it.");
  return library;
}

const VendorLibrary& vendor_library(Vendor vendor) {
  if (vendor == Vendor::cublas_lt) return opened_once<Vendor::cublas_lt>();
  if (vendor == Vendor::nvjpeg) return opened_once<Vendor::nvjpeg>();
  if (vendor == Vendor::cusolver) return opened_once<Vendor::cusolver>();
  if (vendor == Vendor::cufft) return opened_once<Vendor::cufft>();
  return vendor == Vendor::cudnn ? opened_once<Vendor::cudnn>() : opened_once<Vendor::nccl>();
}

const SharedLibrary& require_library(Vendor vendor) {
  const VendorLibrary& library = vendor_library(vendor);
  WICK_CHECK(library.usable(), gpu, library.problem);
  return library.file;
}

std::string cudnn_problem_on_card(Version cudnn, int capability) {
  if (capability >= 75 || cudnn.is_before(9, 11)) return {};
  return message("cuDNN ", cudnn.text(), " is too new for a card of capability ", capability / 10, ".", capability % 10,
                 ". Install 9.10.2, the last for 5.0 to 7.0, with `conda install -c conda-forge cudnn=9.10.2 "
                 "cuda-version=12`, or set WICK_CUDNN_PATH to the folder that holds it.");
}

}  // namespace wick::detail
