#pragma once

// Everything that `wick doctor` and `wick inspect` print, as values that a program can read. wick.h does not include
// this header.
//
// Versions are integers: compute capability 8.6 is written 86, and CUDA 12.9 is written 12090, as CUDA itself does.
// Only `doctor()` starts a GPU or waits for one.

#include <cstddef>
#include <string>
#include <vector>

#include <wick/device.h>
#include <wick/diagnosis.h>

namespace WICK_API wick {
namespace gpu {

/// What a piece of GPU code was compiled for.
struct Architecture {
  int capability = 0;
  char suffix = '\0';  ///< 'a' ties the code to that one capability, and 'f' to its major version.

  friend bool operator==(Architecture, Architecture) = default;
};

/// As in "86" or "90a".
std::string to_string(Architecture architecture);

/// The GPU code in a binary or a part of one. Both lists ascend.
struct Code {
  std::vector<Architecture> sass;  ///< Native code.
  std::vector<Architecture> ptx;   ///< Code that the driver compiles for the card at first use.
  int ptx_cuda_version = 0;        ///< The CUDA version that a driver must support to compile all of the PTX.
};

/// The code in this build of wick; empty in one without CUDA.
Code built_code();

struct Binary {
  Code code;                  ///< All of it.
  std::vector<Code> modules;  ///< As a rule one per source file. The driver chooses code for each by itself.
};

/// Reads the GPU code's headers in an ELF executable, shared library or object file, a static archive or a `.fatbin`.
/// Needs no toolkit or driver. Any other file, or one that is cut off, throws.
Binary inspect_binary(const std::string& path);

enum class Support { native, compiles_ptx, cannot_run };

/// "native", "will compile PTX" or "cannot run".
std::string to_string(Support support);

struct Prediction {
  Support support = Support::cannot_run;
  std::string reason;
};

/// What will happen when `binary` runs on a GPU of that capability. With a `driver_cuda_version` of 0, the driver is
/// taken to be new enough.
Prediction predict(const Binary& binary, int capability, int driver_cuda_version = 0);

/// The newest CUDA version that the installed driver supports; 0 if there is none. Loads the driver.
int driver_cuda_version();

/// An NVIDIA GPU, whether or not wick can use it.
struct Card {
  int index = -1;  ///< As in `cuda(index)`; -1 if CUDA does not show it to this process.
  std::string name;
  int capability = 0;                     ///< 0 if no driver could tell, as is `memory`.
  size_t memory = 0;                      ///< Total bytes.
  Support support = Support::cannot_run;  ///< How this build would run on it.
};

/// The GPUs that CUDA shows this process or, if it shows none, those that the system knows of. Starts no context.
std::vector<Card> list_cards();

/// The driver, the runtime or a vendor library.
struct Component {
  std::string name;
  std::string version;  ///< Empty if it was not found, as is `path`.
  std::string path;
  std::string problem;  ///< Why it cannot be used, with the fix; empty if it can.
};

/// The driver, the CUDA runtime, cuBLASLt, cuDNN, NCCL, cuSOLVER and cuFFT, in that order. Opens each, which can take
/// a second.
std::vector<Component> list_components();

/// Where the driver keeps the PTX that it has compiled.
struct CompileCache {
  std::string path;
  size_t bytes = 0;
  size_t limit = 0;
  std::string problem;  ///< Why it will keep nothing; empty if it works.
};

CompileCache compile_cache();

/// One timed step of starting and using a GPU. A step that this process has already taken costs next to nothing.
struct Stage {
  std::string name;
  double milliseconds = 0;
  std::string error;  ///< Empty if it passed.
};

struct Report {
  Device device = cuda;  ///< The GPU that was tested: the first usable one, else `cuda`.
  Diagnosis diagnosis;   ///< For that GPU, after the self-test.
  Code code;
  std::vector<Component> components;
  std::vector<Card> cards;
  CompileCache compile_cache;
  std::vector<Stage> self_test;  ///< Ends at the first stage that fails.
};

/// Gathers all of the above, starts a GPU to test it, and waits. What is wrong goes into the report and is not thrown.
Report doctor();

}  // namespace gpu
}  // namespace wick
