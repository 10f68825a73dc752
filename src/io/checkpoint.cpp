// A checkpoint is the state dicts of its parts in one safetensors file, each under a prefix. docs/checkpoints.md has
// the format, of which every version that was ever written must go on loading.

#include <algorithm>
#include <charconv>

#include <wick/autograd.h>
#include <wick/checkpoint.h>
#include <wick/create.h>
#include <wick/detail/loading.h>
#include <wick/detail/named_state.h>

#include "src/io/load.h"
#include "src/io/save.h"
#include "src/io/state.h"

namespace wick {

using State = std::map<std::string, Tensor>;

struct detail::CheckpointAccess {
  static bool is_set(const Stateful& part) { return part.save_ != nullptr; }
  static State save(const Stateful& part) { return part.save_(); }
  static void load(const Stateful& part, const State& state) { part.load_(state); }

  static const std::optional<nn::Module>& module(const Stateful& part) { return part.module_; }
  static const optim::Optimizer* optimizer(const Stateful& part) { return part.optimizer_; }

  /// What puts the part back as it is now.
  static std::function<void()> backup(const Stateful& part, Place place) {
    if (part.backup_) return part.backup_();
    State state = part.save_();
    std::erase_if(state, [](const auto& entry) { return is_unloaded(entry.second); });
    for (auto& [name, tensor] : state) tensor = empty(tensor.shape(), tensor.dtype()).copy_(tensor, place);
    if (!part.module_) return [&part, state] { part.load_(state); };
    std::vector<nn::NamedTensor> unloaded = part.module_->named_parameters();
    std::vector<std::pair<Tensor, bool>> are_trained;
    are_trained.reserve(unloaded.size());
    for (const auto& [name, tensor] : unloaded) are_trained.emplace_back(tensor, tensor.requires_grad());
    std::erase_if(unloaded, [](const nn::NamedTensor& parameter) { return !is_unloaded(parameter.tensor); });
    return [&part, state, unloaded, are_trained] {
      for (const auto& [parameter, is_trained] : are_trained) {
        dequantize_(parameter);  // The checkpoint may have had blocks for it.
        parameter.requires_grad_(is_trained);
      }
      part.module_->load_state_dict(state, {.strict = false});
      for (const auto& [name, tensor] : unloaded) {
        unload(tensor, io::quoted_text(name) + " has no elements, since load_checkpoint() failed; load it again");
      }
    };
  }
};

namespace {

using Access = detail::CheckpointAccess;

constexpr const char* version_key = "wick_checkpoint";
constexpr int version = 2;

/// The generator as a part. Its numbers keep their bits in int64.
struct Generator {
  static State state_dict() {
    const RngState state = get_rng_state();
    return {{"seed", tensor(static_cast<int64_t>(state.seed))}, {"draws", tensor(static_cast<int64_t>(state.draws))}};
  }

  static void load_state_dict(const State& state) {
    if (state.size() != 2 || !state.contains("seed") || !state.contains("draws")) {
      throw Error(ErrorKind::value, "it must hold just a seed and a count of draws.");
    }
    set_rng_state({static_cast<uint64_t>(state.at("seed").item<int64_t>()),
                   static_cast<uint64_t>(state.at("draws").item<int64_t>())});
  }
};

struct Part {
  std::string name;
  const Stateful* stateful;
};

/// In the order of loading. The model is last, so that its weights need no backup.
std::vector<Part> parts_of(const char* op, const Checkpoint& checkpoint, const Stateful& generator) {
  std::vector<Part> parts = {{"optimizer", &checkpoint.optimizer},
                             {"schedule", &checkpoint.schedule},
                             {"scaler", &checkpoint.scaler},
                             {"loader", &checkpoint.loader}};
  for (const auto& [name, extra] : checkpoint.extras) {
    if (name.empty() || name.find('.') != name.npos) {
      throw Error(ErrorKind::value, std::string(op) + ": an extra is named " + io::quoted_text(name) +
                                        ", but a name must not be empty or hold a dot.");
    }
    parts.push_back({"extras." + name, &extra});
  }
  if (checkpoint.rng) parts.push_back({"rng", &generator});
  parts.push_back({"model", &checkpoint.model});
  std::erase_if(parts, [](const Part& part) { return !Access::is_set(*part.stateful); });
  return parts;
}

/// The model comes first, so that its names are those that an optimizer's state is saved under.
detail::LabelledModules modules_in(const std::vector<Part>& parts) {
  detail::LabelledModules modules;
  for (const Part& part : parts) {
    const std::optional<nn::Module>& module = Access::module(*part.stateful);
    if (module) modules.emplace(part.name == "model" ? modules.begin() : modules.end(), part.name, *module);
  }
  return modules;
}

void check_version(const io::Catalog& catalog) {
  const io::InputFile& file = catalog.main_file();
  const auto found = catalog.metadata().find(version_key);
  if (found == catalog.metadata().end()) {
    file.refuse("holds tensors, but is no checkpoint; for plain weights, use load_state_dict(TensorFile(path))");
  }
  const std::string& text = found->second;
  int64_t number = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), number).ptr;
  if (number < 1 || end != text.data() + text.size()) {
    file.refuse_as_corrupt("its checkpoint version is " + io::quoted_text(text));
  }
  if (number > version) {
    file.refuse("is a checkpoint of version " + text + ", but this wick reads only up to version " +
                std::to_string(version) + "; use a newer wick");
  }
}

void check_was_saved(const io::Catalog& catalog, const Part& part) {
  const std::string prefix = part.name + ".";
  const auto is_in_part = [&](const io::Entry& entry) { return entry.name.starts_with(prefix); };
  if (std::ranges::any_of(catalog.entries(), is_in_part) || Access::save(*part.stateful).empty()) return;
  catalog.main_file().refuse("was saved with no " + io::quoted_text(part.name) + "; leave that part out");
}

/// Whether the part is a module that has no weights to lose if reading fails, and so can be read in place.
bool has_no_weights_yet(const Part& part) {
  const std::optional<nn::Module>& module = Access::module(*part.stateful);
  if (!module || Access::save(*part.stateful).empty()) return false;
  const std::vector<Tensor> parameters = module->parameters();
  return !parameters.empty() && std::ranges::all_of(parameters, detail::is_unloaded);
}

/// The state of a part that is one tensor or number.
constexpr const char* value_key = "value";

const Tensor& value_in(const State& state) {
  if (state.size() == 1 && state.contains(value_key)) return state.at(value_key);
  throw Error(ErrorKind::value, "it was not saved as one tensor or number.");
}

template <class T>
T number_in(const State& state) {
  const Tensor& value = value_in(state);
  if (value.dim() == 0 && value.dtype() == dtype_of<T>) return value.item<T>();
  throw Error(ErrorKind::value, "it was saved as " + to_string(value.dtype()) + " " + to_string(value.shape()) +
                                    ", not as one " + to_string(dtype_of<T>) + ".");
}

}  // namespace

Stateful::Stateful(const nn::Module& module) : module_(module) {
  const auto checked = [module, was_reassigned = detail::watch_for_reassignment(module)]() -> const nn::Module& {
    if (!was_reassigned()) return module;
    throw Error(ErrorKind::value,
                "Checkpoint: a module's variable was assigned another module after this Checkpoint was made, which "
                "still refers to the old one. Make the Checkpoint after the assignment.");
  };
  save_ = [checked] { return checked().state_dict(); };
  load_ = [checked](const State& state) { checked().load_state_dict(state); };
}

Stateful::Stateful(int64_t* number) {
  if (number == nullptr) return;
  save_ = [number] { return State{{value_key, tensor(*number)}}; };
  load_ = [number](const State& state) { *number = number_in<int64_t>(state); };
}

Stateful::Stateful(double* number) {
  if (number == nullptr) return;
  save_ = [number] { return State{{value_key, tensor(*number)}}; };
  load_ = [number](const State& state) { *number = number_in<double>(state); };
}

Stateful::Stateful(Tensor* tensor) {
  if (tensor == nullptr) return;
  save_ = [tensor] { return tensor->defined() ? State{{value_key, *tensor}} : State{}; };
  load_ = [tensor](const State& state) {
    if (state.empty()) return;
    const Tensor& value = value_in(state);
    if (tensor->defined() && tensor->shape() == value.shape() && tensor->dtype() == value.dtype()) {
      tensor->copy_(value);
    } else {
      *tensor = value.to(tensor->defined() ? tensor->device() : cpu);
    }
  };
  backup_ = [tensor] {
    return [tensor, handle = *tensor, values = tensor->defined() ? tensor->clone() : Tensor()] {
      *tensor = handle;
      if (handle.defined()) handle.copy_(values);
    };
  };
}

void Stateful::back_up_by_copy(DataLoaderBase* loader) {
  backup_ = [loader] { return [loader, copy = *loader] { *loader = copy; }; };
}

void save_checkpoint(const std::string& path, const Checkpoint& checkpoint, Place place) {
  Generator generator;
  const Stateful rng(&generator);
  State tensors;
  const std::vector<Part> parts = parts_of("save_checkpoint", checkpoint, rng);
  for (const Part& part : parts) {
    State state = Access::save(*part.stateful);
    if (const optim::Optimizer* optimizer = Access::optimizer(*part.stateful)) {
      state = detail::keyed_by_name(state, *optimizer, modules_in(parts));
    }
    for (const auto& [name, tensor] : state) tensors.emplace(part.name + "." + name, tensor);
  }
  io::save_safetensors("save_checkpoint", path, tensors, {{version_key, std::to_string(version)}}, place);
}

void load_checkpoint(const std::string& path, const Checkpoint& checkpoint, Place place) {
  const NoGrad no_grad;
  Generator generator;
  const Stateful rng(&generator);
  const std::vector<Part> parts = parts_of("load_checkpoint", checkpoint, rng);
  const io::Catalog catalog("load_checkpoint", path);
  check_version(catalog);

  // Each part loads wholly or not at all, so after a failure only those before it are put back.
  std::vector<std::function<void()>> backups;
  size_t loaded = 0;
  try {
    for (const Part& part : parts) {
      check_was_saved(catalog, part);
      const bool is_in_place = has_no_weights_yet(part);
      State state = is_in_place ? State() : io::load_entries(catalog, cpu, part.name + ".");
      if (const optim::Optimizer* optimizer = Access::optimizer(*part.stateful)) {
        state = detail::keyed_by_position(state, *optimizer, modules_in(parts));  // Version 1 has positions already.
      }
      if (&part != &parts.back()) backups.push_back(Access::backup(*part.stateful, place));
      try {
        if (is_in_place) {
          io::load_module(*Access::module(*part.stateful), catalog, {}, place, part.name + ".");
        } else {
          Access::load(*part.stateful, state);
        }
      } catch (const Error& error) {
        throw Error(error.kind(), "load_checkpoint: " + io::quoted_text(part.name) + " cannot be loaded from " +
                                      io::quoted_path(path) + ": " + error.what());
      }
      ++loaded;
    }
  } catch (...) {
    while (loaded > 0) backups[--loaded]();
    throw;
  }
}

}  // namespace wick
