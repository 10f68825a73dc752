#include "src/cuda/diagnosis/code.h"

#include "src/core/check.h"
#include "src/cuda/platform/probe.h"

namespace wick::detail {
namespace {

/// The GPUs of Jetson boards. 10.1 is Thor, which CUDA 13 calls 11.0.
bool is_tegra(int capability) {
  return capability == 53 || capability == 62 || capability == 72 || capability == 87 || capability == 101;
}

/// Desktop GPUs of one major version share native code. A Tegra shares it with no other, in either direction.
bool are_of_one_family(int first, int second) {
  return first == second || (first / 10 == second / 10 && !is_tegra(first) && !is_tegra(second));
}

std::optional<gpu::Architecture> newest_fit(const std::vector<gpu::Architecture>& list, int capability,
                                            bool crosses_families) {
  std::optional<gpu::Architecture> best;
  for (const gpu::Architecture entry : list) {
    const bool same_family = are_of_one_family(entry.capability, capability);
    const bool reaches =
        entry.suffix == 'a' ? entry.capability == capability : same_family || (crosses_families && entry.suffix != 'f');
    if (entry.capability <= capability && reaches) best = entry;
  }
  return best;
}

std::string architecture_text(gpu::Architecture architecture) {
  std::string text = capability_text(architecture.capability);
  if (architecture.suffix != '\0') text += architecture.suffix;
  return text;
}

std::string list_text(const char* kind, const std::vector<gpu::Architecture>& list) {
  if (list.empty()) return message("no ", kind);
  std::string entries;
  for (const gpu::Architecture entry : list) entries += message(entries.empty() ? "" : ", ", architecture_text(entry));
  return message(kind, " for {", entries, "}");
}

}  // namespace

std::optional<gpu::Architecture> best_sass(const gpu::Code& code, int capability) {
  return newest_fit(code.sass, capability, /*crosses_families=*/false);
}

std::optional<gpu::Architecture> best_ptx(const gpu::Code& code, int capability) {
  return newest_fit(code.ptx, capability, /*crosses_families=*/true);
}

std::string capability_text(int capability) { return message(capability / 10, ".", capability % 10); }

std::string cuda_version_text(int version) { return message(version / 1000, ".", version % 1000 / 10); }

std::string code_text(const gpu::Code& code) {
  return message(list_text("native code", code.sass), " and ", list_text("PTX", code.ptx));
}

}  // namespace wick::detail

namespace wick::gpu {

using detail::message;

std::string to_string(Architecture architecture) {
  std::string text = std::to_string(architecture.capability);
  if (architecture.suffix != '\0') text += architecture.suffix;
  return text;
}

std::string to_string(Support support) {
  if (support == Support::native) return "native";
  return support == Support::compiles_ptx ? "will compile PTX" : "cannot run";
}

Code built_code() { return detail::build_facts().code; }

Prediction predict(const Binary& binary, int capability, int driver_cuda_version) {
  const detail::Call call("predict");
  WICK_CHECK(capability >= 10, value, "the capability is ", capability, "; write 86 for 8.6");
  if (binary.modules.empty()) return {Support::cannot_run, "It holds no GPU code."};

  size_t native = 0;
  size_t compiled = 0;
  int needed_driver = 0;
  for (const Code& module : binary.modules) {
    if (detail::best_sass(module, capability)) {
      ++native;
    } else if (detail::best_ptx(module, capability)) {
      ++compiled;
      needed_driver = std::max(needed_driver, module.ptx_cuda_version);
    }
  }
  const std::string card = detail::capability_text(capability);
  if (native + compiled == 0) {
    return {Support::cannot_run, message("It has ", detail::code_text(binary.code), "; none runs on ", card, ".")};
  }

  // Vendor libraries hold modules for one generation each, and leave the others alone.
  const size_t total = binary.modules.size();
  const size_t unfit = total - native - compiled;
  const std::string rest = unfit == 0 ? ""
                                      : message(" ", unfit, " of its ", total, " modules have no code for ", card,
                                                ", and fail if they are used on it.");
  if (compiled == 0) return {Support::native, message("It has native code that runs on ", card, ".", rest)};

  const std::string which = compiled == total
                                ? message("It has no native code for ", card)
                                : message(compiled, " of its ", total, " modules have only PTX for ", card);
  if (driver_cuda_version != 0 && driver_cuda_version < needed_driver) {
    return {Support::cannot_run,
            message(which, ", and the PTX needs a driver for CUDA ", detail::cuda_version_text(needed_driver),
                    ", while this one supports ", detail::cuda_version_text(driver_cuda_version), ".", rest)};
  }
  return {Support::compiles_ptx,
          message(which, ", so the driver compiles each module at its first use, which can take minutes.", rest)};
}

}  // namespace wick::gpu
