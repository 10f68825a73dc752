#include "src/cuda/diagnosis/facts.h"

#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdlib>
#include <fstream>
#include <string_view>

#include "src/core/check.h"
#include "src/cuda/diagnosis/cuda_error.h"
#include "src/cuda/platform/environment.h"
#include "src/cuda/platform/library.h"

namespace wick::detail {
namespace {

/// Calls a function that returns a status. An old library may lack it, and then the outputs stay as they were.
template <class... Arguments>
int call(const SharedLibrary& library, const char* name, Arguments... arguments) {
  auto* function = library.find<int(Arguments...)>(name);
  return function == nullptr ? cuda_error::symbol_not_found : function(arguments...);
}

bool is_on(const char* variable) { return environment(variable) == "1"; }

CardFacts ask_about_card(const SharedLibrary& driver, int index) {
  // Values of CUdevice_attribute and CUcomputemode.
  constexpr int multiprocessor_count = 16, compute_mode = 20, capability_major = 75, capability_minor = 76;
  constexpr int mode_prohibited = 2;

  int device = index;
  call(driver, "cuDeviceGet", &device, index);
  const auto attribute = [&](int which) {
    int value = 0;
    call(driver, "cuDeviceGetAttribute", &value, which, device);
    return value;
  };
  char name[256] = "NVIDIA GPU";
  call(driver, "cuDeviceGetName", name, int{sizeof name - 1}, device);
  size_t memory = 0;
  call(driver, "cuDeviceTotalMem_v2", &memory, device);
  return {.name = name,
          .capability = 10 * attribute(capability_major) + attribute(capability_minor),
          .memory = memory,
          .multiprocessors = attribute(multiprocessor_count),
          .prohibited = attribute(compute_mode) == mode_prohibited};
}

void ask_nvml(const Sources& sources, MachineFacts& facts) {
  const SharedLibrary nvml(sources.nvml);
  if (!nvml) return;
  facts.nvml_error = call(nvml, "nvmlInit_v2");
  if (facts.nvml_error != 0) return;
  char release[96] = "";
  call(nvml, "nvmlSystemGetDriverVersion", release, unsigned{sizeof release - 1});
  if (facts.module_release.empty()) facts.module_release = release;
  unsigned count = 0;
  call(nvml, "nvmlDeviceGetCount_v2", &count);
  for (unsigned index = 0; index < count; ++index) {
    void* device = nullptr;
    if (const int error = call(nvml, "nvmlDeviceGetHandleByIndex_v2", index, &device); error != 0) {
      facts.nvml_error = error;
      continue;
    }
    char name[96] = "NVIDIA GPU";
    call(nvml, "nvmlDeviceGetName", device, name, unsigned{sizeof name - 1});
    int major = 0, minor = 0;
    call(nvml, "nvmlDeviceGetCudaComputeCapability", device, &major, &minor);
    struct {
      unsigned long long total, free, used;
    } memory{};
    call(nvml, "nvmlDeviceGetMemoryInfo", device, static_cast<void*>(&memory));
    facts.listed.push_back({.name = name, .capability = 10 * major + minor, .memory = memory.total});
  }
  call(nvml, "nvmlShutdown");
}

bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/')); }
std::string name_of(const std::string& path) { return path.substr(path.rfind('/') + 1); }

/// Empty if there is no such file.
std::string real_path(const std::string& path) {
  char resolved[PATH_MAX];
  return realpath(path.c_str(), resolved) != nullptr ? resolved : "";
}

/// What follows `label` on the first line that starts with it.
std::string field_of(const std::string& path, std::string_view label = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(label)) continue;
    const size_t start = line.find_first_not_of(" \t", label.size());
    return start == line.npos ? "" : line.substr(start);
  }
  return "";
}

/// The first word such as "580.65.06" or "384.130".
std::string release_in(const std::string& text) {
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find(' ', start), text.size());
    std::string word = text.substr(start, end - start);
    const size_t dot = word.find('.');
    if (dot != word.npos && dot >= 3 && word.find_first_not_of("0123456789.") == word.npos) return word;
    start = end + 1;
  }
  return "";
}

std::string library_release(const DriverFacts& driver) {
  const std::string name = name_of(real_path(driver.path));
  constexpr std::string_view prefix = "libcuda.so.";
  return name.starts_with(prefix) ? release_in(name.substr(prefix.size())) : "";
}

std::string module_release(const Sources& sources) {
  const std::string release = release_in(field_of(sources.root + "/proc/driver/nvidia/version"));
  return release.empty() ? release_in(field_of(sources.root + "/sys/module/nvidia/version")) : release;
}

std::string entry_that_chose(const std::string& library) {
  for (const char* variable : {"LD_PRELOAD", "LD_LIBRARY_PATH"}) {
    const std::string list = environment(variable).value_or("");
    for (size_t start = 0; start < list.size();) {
      const size_t end = std::min(list.find(':', start), list.size());
      const std::string entry = list.substr(start, end - start);
      const std::string real = real_path(entry);
      if (!real.empty() && (real == real_path(library) || real == real_path(folder_of(library)))) {
        return message(entry, " from ", variable);
      }
      start = end + 1;
    }
  }
  return "";
}

/// As in "GF108M [GeForce GT 630M]", from the list that lspci uses.
std::string pci_name(const std::string& root, const std::string& id) {
  for (const char* list : {"/usr/share/misc/pci.ids", "/usr/share/hwdata/pci.ids"}) {
    std::ifstream file(root + list);
    bool under_nvidia = false;
    for (std::string line; std::getline(file, line);) {
      if (line.empty() || line[0] == '#') continue;
      if (line[0] != '\t') under_nvidia = line.starts_with("10de ");
      if (under_nvidia && line.size() > 7 && line.compare(1, 4, id) == 0) return line.substr(7);
    }
  }
  return "NVIDIA GPU 10de:" + id;
}

/// Only for the chips that some toolkit has dropped, whose owners should hear so before they install a driver.
int capability_of_chip(std::string_view name) {
  constexpr std::pair<std::string_view, int> chips[] = {{"GF100", 20}, {"GF110", 20}, {"GF1", 21},  {"GK10", 30},
                                                        {"GK210", 37}, {"GK", 35},    {"GM1", 50},  {"GM2", 52},
                                                        {"GP100", 60}, {"GP1", 61},   {"GV100", 70}};
  for (const auto& [prefix, capability] : chips) {
    if (name.starts_with(prefix)) return capability;
  }
  return 0;
}

std::vector<PciCard> pci_cards(const std::string& root) {
  constexpr unsigned long first_maxwell_id = 0x1340;
  std::vector<PciCard> cards;
  for (const std::string& folder : find_paths(root + "/sys/bus/pci/devices", "*")) {
    if (field_of(folder + "/vendor") != "0x10de" || !field_of(folder + "/class").starts_with("0x03")) continue;
    const std::string id = field_of(folder + "/device", "0x");
    PciCard& found = cards.emplace_back();
    found.card.name = pci_name(root, id);
    found.card.capability = capability_of_chip(found.card.name);
    found.before_maxwell = !id.empty() && std::strtoul(id.c_str(), nullptr, 16) < first_maxwell_id;
    found.kernel_driver = name_of(real_path(folder + "/driver"));
  }
  return cards;
}

void look_at_device_files(const std::string& root, MachineFacts& facts) {
  const auto is_forbidden = [](const std::string& path) {
    return access(path.c_str(), R_OK | W_OK) != 0 && (errno == EACCES || errno == EPERM);
  };
  const std::vector<std::string> cards = find_paths(root + "/dev", "nvidia[0-9]*");
  facts.has_device_files = !cards.empty();
  facts.has_uvm_file = exists(root + "/dev/nvidia-uvm");
  // A shared machine may well forbid some of its cards; only all of them is a cause.
  size_t forbidden = 0;
  for (const std::string& card : cards) forbidden += is_forbidden(card);
  if (forbidden != 0 && forbidden == cards.size()) facts.forbidden_file = cards[0];
  for (const char* shared : {"/dev/nvidia-uvm", "/dev/nvidiactl"}) {
    if (is_forbidden(root + shared)) facts.forbidden_file = root + shared;
  }
}

bool is_container(const std::string& root) {
  for (const char* marker : {"/.dockerenv", "/run/.containerenv", "/.singularity.d", "/run/systemd/container",
                             "/run/secrets/kubernetes.io"}) {
    if (exists(root + marker)) return true;
  }
  return false;
}

}  // namespace

DriverFacts ask_driver(const Sources& sources) {
  DriverFacts facts;
  facts.visible_devices = environment("CUDA_VISIBLE_DEVICES");
  facts.forces_ptx = is_on("CUDA_FORCE_PTX_JIT");
  facts.forbids_ptx = is_on("CUDA_DISABLE_PTX_JIT");

  const SharedLibrary driver(sources.driver);
  if (!driver) {
    if (!driver.error().starts_with(sources.driver + ": cannot open")) facts.load_error = driver.error();
    return facts;
  }
  facts.path = driver.path();
  call(driver, "cuDriverGetVersion", &facts.cuda_version);
  facts.error = call(driver, "cuInit", 0U);
  facts.started = facts.error == 0;
  int count = 0;
  if (facts.started) facts.error = call(driver, "cuDeviceGetCount", &count);
  for (int index = 0; index < count; ++index) facts.cards.push_back(ask_about_card(driver, index));
  if (facts.error == 0) facts.error = count == 0 ? cuda_error::no_device : sources.start_runtime();
  if (facts.error != 0) facts.error_text = runtime_error_text(facts.error);
  return facts;
}

MachineFacts ask_machine(const Sources& sources, const DriverFacts& driver) {
  MachineFacts facts;
  facts.module_release = module_release(sources);
  facts.library_release = library_release(driver);
  if (!driver.path.empty()) facts.library_entry = entry_that_chose(driver.path);
  ask_nvml(sources, facts);
  if (facts.listed.empty()) {
    for (const std::string& path : find_paths(sources.root + "/proc/driver/nvidia/gpus", "*/information")) {
      const std::string model = field_of(path, "Model:");
      facts.listed.push_back({.name = model.empty() || model == "Unknown" ? "NVIDIA GPU" : model});
    }
  }
  facts.pci = pci_cards(sources.root);
  look_at_device_files(sources.root, facts);
  facts.in_container = is_container(sources.root);
  facts.in_wsl = exists(sources.root + "/dev/dxg");
  return facts;
}

std::string driver_release(const Sources& sources, const DriverFacts& driver) {
  const std::string release = library_release(driver);
  return release.empty() ? module_release(sources) : release;
}

}  // namespace wick::detail
