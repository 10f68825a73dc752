// The module: the tree of names for its weights, and the checks on a call's inputs.

#include <algorithm>
#include <set>
#include <unordered_set>

#include <wick/autocast.h>

#include "src/io/text.h"
#include "src/onnx/limits.h"
#include "src/onnx/program.h"

namespace wick::onnx {
namespace {

using NamedTensors = std::map<std::string, Tensor>;

/// The names that the module gives its weights. They are the file's own, where a tree of modules can spell those. It
/// cannot spell an empty part, nor both "a" and "a.b". Such a name gets underscores in place of its dots.
std::vector<std::string> names_in_tree(const std::vector<WeightInfo>& weights) {
  std::unordered_set<std::string_view> in_file;
  for (const WeightInfo& weight : weights) in_file.insert(weight.name);
  const auto is_awkward = [&](std::string_view name) {
    if (name.starts_with('.') || name.ends_with('.') || name.find("..") != name.npos) return true;
    if (std::ranges::count(name, '.') > max_nesting) return true;
    for (size_t dot = name.find('.'); dot != name.npos; dot = name.find('.', dot + 1)) {
      if (in_file.contains(name.substr(0, dot))) return true;
    }
    return false;
  };
  std::unordered_set<std::string> at_top;
  for (const WeightInfo& weight : weights) at_top.insert(weight.name.substr(0, weight.name.find('.')));
  std::vector<std::string> names;
  for (const WeightInfo& weight : weights) {
    std::string& name = names.emplace_back(weight.name);
    if (!is_awkward(name)) continue;
    std::ranges::replace(name, '.', '_');
    while (!at_top.insert(name).second) name += message("#", names.size());
  }
  return names;
}

/// Registers weights with a module and the branches below it, in the order of the file.
struct TreeBuilder {
  const std::vector<WeightInfo>& infos;
  const std::vector<std::string> names;
  const std::vector<Tensor>& values;
  std::vector<Tensor>& members;

  /// The first `prefix` letters of the names of `weights` are the name of `module`.
  void add(const nn::Module& module, const std::vector<size_t>& weights, size_t prefix) const {
    std::map<std::string, std::vector<size_t>> below;
    std::vector<std::string> branches;
    for (const size_t i : weights) {
      const size_t dot = names[i].find('.', prefix);
      const std::string part = names[i].substr(prefix, dot - prefix);
      if (dot == std::string::npos) {
        members[i] = infos[i].is_trained ? module.param(part, values[i])
                                         : module.buffer(part, values[i], {.persistent = infos[i].is_saved});
        continue;
      }
      if (!below.contains(part)) branches.push_back(part);
      below[part].push_back(i);
    }
    for (const std::string& branch : branches) add(module.child(branch), below[branch], prefix + branch.size() + 1);
  }
};

/// Takes a call's tensors, and checks them against what the file declares.
class Arguments {
 public:
  Arguments(const Description& description, const NamedTensors& given, const Conditions& conditions)
      : declared_(description.inputs), given_(given), conditions_(conditions) {}

  /// Absent if the call leaves it out.
  Value take(const ValueInfo& input, bool is_read_on_host) {
    if (!input.is_sequence) {
      const auto found = given_.find(input.name);
      if (found == given_.end()) return {};
      const Tensor& tensor = checked(input, *found);
      if (is_read_on_host && tensor.is_cpu() && tensor.numel() <= small_count)
        return {.tensor = tensor, .is_host = true};
      return {.tensor = placed(tensor)};
    }
    std::vector<Tensor> elements;
    for (auto found = given_.find(input.name + ".0"); found != given_.end();
         found = given_.find(message(input.name, ".", elements.size()))) {
      elements.push_back(placed(checked(input, *found)));
    }
    if (elements.empty() && input.is_optional) return {};
    return {.sequence = std::make_shared<std::vector<Tensor>>(std::move(elements))};
  }

  void check_all_taken() const {
    for (const auto& [name, tensor] : given_) {
      if (!taken_.contains(&name)) refuse_names(message("it has no input ", Quoted{name}));
    }
  }

  [[noreturn]] void refuse_names(const std::string& problem) const {
    std::string list;
    for (const ValueInfo& input : declared_) {
      if (input.is_optional && !list.empty() && declared_.size() > 20) continue;
      list += message(list.empty() ? "" : ", ", Quoted{input.name}, " (", io::escaped(to_string(input)), ")");
    }
    refuse(ErrorKind::value, problem, "; it takes ", list.empty() ? "no inputs" : list);
  }

  /// A sentence about two inputs that give one named dimension different sizes, or nothing. Many files use one name for
  /// sizes that may differ, so that is no error by itself. But it is the likely cause if a node then fails.
  std::string disagreement() const {
    std::map<std::string_view, std::pair<int64_t, std::string_view>> sizes;
    for (const ValueInfo& input : declared_) {
      const auto found = given_.find(input.name);
      if (!input.shape || input.is_sequence || found == given_.end() || !taken_.contains(&found->first)) continue;
      for (size_t dim = 0; dim < input.shape->size(); ++dim) {
        const std::string& name = (*input.shape)[dim].name;
        const int64_t size = found->second.size(dim);
        const auto [first_size, first_input] = sizes.try_emplace(name, size, input.name).first->second;
        if (name.empty() || size == first_size) continue;
        return message("the dimension ", Quoted{name}, " is ", first_size, " in the input ", Quoted{first_input},
                       " but ", size, " in ", Quoted{input.name});
      }
    }
    return "";
  }

 private:
  const Tensor& checked(const ValueInfo& input, const NamedTensors::value_type& entry) {
    const auto& [name, tensor] = entry;
    require(tensor.defined(), ErrorKind::value, "the input ", Quoted{name}, " is an undefined tensor");
    const DType dtype = tensor.dtype();
    const bool is_narrowed =
        input.dtype && is_floating_point(*input.dtype) && (dtype == conditions_.dtype || dtype == get_autocast_dtype());
    const bool has_dtype = !input.dtype || dtype == *input.dtype || is_narrowed;
    const auto fits = [](const Dimension& wanted, int64_t size) { return wanted.size < 0 || wanted.size == size; };
    if (!has_dtype || (input.shape && !std::ranges::equal(*input.shape, tensor.sizes(), fits))) {
      refuse(has_dtype ? ErrorKind::shape : ErrorKind::dtype, "the input ", Quoted{name}, " is ", dtype, " ",
             tensor.sizes(), ", but the model takes ", io::escaped(to_string(input)));
    }
    require(tensor.is_cpu() || tensor.device() == conditions_.device, ErrorKind::device, "the input ", Quoted{name},
            " is on ", tensor.device(), ", but the model is on ", conditions_.device, "; move one of them with to()");
    taken_.insert(&entry.first);
    return entry.second;
  }

  Tensor placed(const Tensor& tensor) const {
    return tensor.to(conditions_.device, conditions_.dtype_for(tensor.dtype()));
  }

  const std::vector<ValueInfo>& declared_;
  const NamedTensors& given_;
  const Conditions& conditions_;
  std::set<const std::string*> taken_;
};

/// These operators give sums of many 8-bit products, which the graph then casts to floating point and scales down.
void check_dtype(const Description& description, const Conditions& conditions) {
  if (conditions.dtype != float16) return;
  for (const char* op : {"MatMulInteger", "ConvInteger"}) {
    require(!description.operators.contains(op), ErrorKind::dtype,
            "the model has been converted to float16, in which the sums of its ", op,
            " nodes would overflow; load it again, and leave a quantised model in its own dtypes");
  }
}

std::vector<Value> values_of_inputs(const Program& program, Arguments& arguments, Frame& frame) {
  const std::vector<ValueInfo>& declared = program.description.inputs;
  std::vector<Value> values;
  values.reserve(declared.size());
  for (size_t i = 0; i < declared.size(); ++i)
    values.push_back(arguments.take(declared[i], program.inputs[i].is_read_on_host));
  arguments.check_all_taken();
  for (size_t i = 0; i < declared.size(); ++i) {
    if (!values[i].is_absent()) continue;
    if (!declared[i].is_optional)
      arguments.refuse_names(message("the input ", Quoted{declared[i].name}, " is missing"));
    values[i] = frame.fetch(program.inputs[i].fallback);
  }
  return values;
}

NamedTensors named_outputs(const Program& program, std::vector<Value> values, const Frame& frame) {
  NamedTensors outputs;
  for (size_t i = 0; i < values.size(); ++i) {
    const ValueInfo& declared = program.description.outputs[i];
    const bool needs_copy = values[i].is_host || program.needs_copy[i];
    const auto result = [&](const Tensor& tensor) { return needs_copy ? tensor.clone() : tensor.contiguous(); };
    require(!values[i].is_absent() || declared.is_optional || declared.type.empty(), ErrorKind::value,
            "no node gave the output ", Quoted{declared.name}, " a value");
    frame.place(values[i]);
    if (values[i].tensor.defined()) outputs[declared.name] = result(values[i].tensor);
    for (size_t position = 0; values[i].sequence && position < values[i].sequence->size(); ++position) {
      outputs[message(declared.name, ".", position)] = result((*values[i].sequence)[position]);
    }
  }
  return outputs;
}

}  // namespace

std::string to_string(const ValueInfo& value) {
  std::string text = value.type.empty() ? "any dtype" : value.type;
  if (!value.shape) return text;
  text += " [";
  for (const Dimension& dimension : *value.shape) {
    if (&dimension != value.shape->data()) text += ", ";
    text += dimension.size >= 0 ? std::to_string(dimension.size) : dimension.name.empty() ? "?" : dimension.name;
  }
  return text + "]";
}

Model::Model(std::shared_ptr<const Program> program, const std::vector<Tensor>& weights, Device device)
    : nn::Module(nn::root(device)), program_(std::move(program)), weights_(weights.size()) {
  nn::Module::describe("onnx::Model");
  std::vector<size_t> all(weights.size());
  for (size_t i = 0; i < all.size(); ++i) all[i] = i;
  TreeBuilder{program_->weights, names_in_tree(program_->weights), weights, weights_}.add(*this, all, 0);
}

const Description& Model::description() const {
  require(program_ != nullptr, ErrorKind::value, "onnx::Model: the model has been moved from.");
  return program_->description;
}

NamedTensors Model::operator()(const NamedTensors& inputs) const {
  const nn::Placement where = placement();
  const Conditions conditions{.device = where.device, .dtype = where.dtype, .is_training = is_training()};
  Arguments arguments(description(), inputs, conditions);
  Frame frame(*program_, weights_, conditions);
  bool has_started = false;
  try {
    check_dtype(program_->description, conditions);
    std::vector<Value> values = values_of_inputs(*program_, arguments, frame);
    has_started = true;
    return named_outputs(*program_, frame.run(program_->main, std::move(values)), frame);
  } catch (const Error& error) {
    const std::string cause = has_started && error.kind() == ErrorKind::shape ? arguments.disagreement() : "";
    rethrow_in(cause.empty() ? "onnx::Model" : "onnx::Model: " + cause + ", and so", error);
  }
}

}  // namespace wick::onnx
