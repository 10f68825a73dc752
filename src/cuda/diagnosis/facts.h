#pragma once

// What can be learned about a machine's GPUs, as plain values. The code that gathers these facts draws no conclusions
// from them. explain.h does that.

#include <optional>
#include <string>
#include <vector>

#include "src/cuda/platform/probe.h"

namespace wick::detail {

struct CardFacts {
  std::string name;
  int capability = 0;  ///< 0 where the source cannot tell, as is `memory`.
  size_t memory = 0;
  int multiprocessors = 0;
  bool prohibited = false;  ///< Its compute mode lets no process use it.
};

/// From libcuda, the runtime and the variables that they read. A healthy machine is asked nothing else.
struct DriverFacts {
  std::string path;        ///< Empty if libcuda did not load.
  std::string load_error;  ///< The loader's words, if there is a libcuda and it will not load.
  int cuda_version = 0;    ///< The newest that it supports.
  int error = 0;           ///< The driver's refusal to start or, if it started, the runtime's.
  std::string error_text;
  bool started = false;
  std::vector<CardFacts> cards;
  std::optional<std::string> visible_devices;  ///< CUDA_VISIBLE_DEVICES.
  bool forces_ptx = false;                     ///< CUDA_FORCE_PTX_JIT.
  bool forbids_ptx = false;                    ///< CUDA_DISABLE_PTX_JIT.
};

struct PciCard {
  CardFacts card;
  bool before_maxwell = false;  ///< Known from its id, even where its name and capability are not.
  std::string kernel_driver;    ///< "nvidia", "nouveau", "vfio-pci", or empty for none.
};

/// From NVML, /proc, /sys and /dev, which are slower, and are asked once the driver has refused.
struct MachineFacts {
  int nvml_error = 0;
  std::vector<CardFacts> listed;  ///< By NVML, else the kernel module. CUDA_VISIBLE_DEVICES hides none of these.
  std::vector<PciCard> pci;
  std::string library_release;  ///< libcuda's, as in "580.65.06"; empty if unknown.
  std::string module_release;   ///< The kernel module's; empty if it is not loaded.
  std::string library_entry;    ///< The setting that made the loader choose this libcuda, if a variable did.
  bool has_device_files = false;
  bool has_uvm_file = false;
  std::string forbidden_file;  ///< A device file that this user may not open.
  bool in_container = false;
  bool in_wsl = false;
};

struct Facts {
  BuildFacts build;
  DriverFacts driver;
  MachineFacts machine;
};

/// Where facts come from. Tests put stand-ins here.
struct Sources {
  BuildFacts build = build_facts();
  std::string driver = "libcuda.so.1";
  std::string nvml = "libnvidia-ml.so.1";
  std::string root;  ///< Put before /proc, /sys, /dev and /usr.
  int (*start_runtime)() = detail::start_runtime;
};

/// Loads and starts the driver, and the runtime if there is a GPU for it. Starts no context.
DriverFacts ask_driver(const Sources& sources);

MachineFacts ask_machine(const Sources& sources, const DriverFacts& driver);

/// The driver's release, from its library's real name or else the kernel module; empty if unknown.
std::string driver_release(const Sources& sources, const DriverFacts& driver);

/// The driver's compile cache, without its present size, which takes a walk over the folder.
gpu::CompileCache compile_cache_settings();

}  // namespace wick::detail
