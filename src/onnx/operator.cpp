#include "src/onnx/operator.h"

#include <algorithm>
#include <unordered_map>

#include "src/onnx/rewrites.h"

namespace wick::onnx {
namespace {

const char* in_words(AttributeKind kind) {
  switch (kind) {
    case AttributeKind::real:
      return "a float";
    case AttributeKind::integer:
      return "an integer";
    case AttributeKind::text:
      return "a string";
    case AttributeKind::tensor:
      return "a tensor";
    case AttributeKind::graph:
      return "a graph";
    case AttributeKind::reals:
      return "a list of floats";
    case AttributeKind::integers:
      return "a list of integers";
    case AttributeKind::texts:
      return "a list of strings";
    case AttributeKind::type:
      return "a type";
    default:
      return "of a kind that wick does not read";
  }
}

std::unordered_multimap<std::string_view, Operator> gather_operators() {
  std::vector<Operator> table;
  add_control_operators(table);
  add_tensor_operators(table);
  add_network_operators(table);
  add_rewritten_operators(table);
  std::unordered_multimap<std::string_view, Operator> by_name;
  for (const Operator& row : table) by_name.emplace(row.name, row);
  return by_name;
}

const std::unordered_multimap<std::string_view, Operator>& all_operators() {
  static const auto operators = gather_operators();
  return operators;
}

}  // namespace

const Operator* find_operator(const Node& node) {
  const auto [first, last] = all_operators().equal_range(node.full_op());
  for (auto row = first; row != last; ++row) {
    if (row->second.since <= node.opset && node.opset <= row->second.until) return &row->second;
  }
  return nullptr;
}

const Operator& operator_for(const Node& node) {
  if (const Operator* row = find_operator(node)) return *row;
  require(all_operators().contains(node.full_op()), ErrorKind::value, "wick does not support this operator");
  refuse(ErrorKind::value, "wick does not support this operator in opset ", node.opset);
}

Setup::Setup(const Node& node, std::vector<Tensor> constants, std::vector<bool> is_buffer,
             std::vector<std::shared_ptr<const Block>> bodies)
    : node_(node),
      constants_(std::move(constants)),
      is_buffer_(std::move(is_buffer)),
      bodies_(std::move(bodies)),
      is_read_(node.attributes.size()) {}

const Attribute* Setup::read(std::string_view name, AttributeKind kind, bool is_required) {
  const Attribute* attribute = node_.attribute(name);
  require(attribute != nullptr || !is_required, ErrorKind::value, "the attribute ", Quoted{name}, " is missing");
  if (attribute == nullptr) return nullptr;
  require(attribute->kind == kind, ErrorKind::value, "the attribute ", Quoted{name}, " is ", in_words(attribute->kind),
          ", but it must be ", in_words(kind));
  ignore(name);
  return attribute;
}

void Setup::ignore(std::string_view name) {
  if (const Attribute* attribute = node_.attribute(name)) is_read_[attribute - node_.attributes.data()] = true;
}

void Setup::check_all_read() const {
  for (size_t i = 0; i < is_read_.size(); ++i) {
    require(is_read_[i], ErrorKind::value, "wick does not support its attribute ", Quoted{node_.attributes[i].name});
  }
}

int64_t Setup::integer(std::string_view name, std::optional<int64_t> fallback) {
  const Attribute* attribute = read(name, AttributeKind::integer, !fallback);
  return attribute != nullptr ? attribute->integers.back() : *fallback;
}

double Setup::real(std::string_view name, std::optional<double> fallback) {
  const Attribute* attribute = read(name, AttributeKind::real, !fallback);
  return attribute != nullptr ? attribute->reals.back() : *fallback;
}

std::string Setup::text(std::string_view name, const char* fallback) {
  const Attribute* attribute = read(name, AttributeKind::text, fallback == nullptr);
  return attribute != nullptr ? attribute->texts.back() : std::string(fallback != nullptr ? fallback : "");
}

int Setup::choice(std::string_view name, std::initializer_list<std::string_view> choices) {
  if (!has(name)) return 0;
  const std::string chosen = text(name);
  const auto* const found = std::ranges::find(choices, chosen);
  if (found != choices.end()) return static_cast<int>(found - choices.begin());
  std::string known;
  for (const std::string_view choice : choices) known += message(known.empty() ? "" : ", ", Quoted{choice});
  refuse(ErrorKind::value, "the attribute ", Quoted{name}, " is ", Quoted{chosen},
         ", which wick does not support; it takes ", known);
}

std::optional<DType> Setup::dtype(std::string_view name) {
  const int64_t element_type = integer(name, 0);
  const std::optional<DType> dtype = dtype_for(element_type);
  require(dtype || element_type == 0, ErrorKind::dtype, "the attribute ", Quoted{name}, " names ",
          element_type_name(element_type), ", a dtype that wick does not support");
  return dtype;
}

Tensor Setup::tensor(std::string_view name) {
  const Attribute* attribute = read(name, AttributeKind::tensor, false);
  return attribute != nullptr ? attribute->tensors.back().read() : Tensor();
}

std::shared_ptr<const Block> Setup::graph(std::string_view name) {
  return bodies_[read(name, AttributeKind::graph, true) - node_.attributes.data()];
}

std::vector<int64_t> Setup::integers(std::string_view name) {
  const Attribute* attribute = read(name, AttributeKind::integers, false);
  return attribute != nullptr ? attribute->integers : std::vector<int64_t>();
}

std::vector<float> Setup::reals(std::string_view name) {
  const Attribute* attribute = read(name, AttributeKind::reals, false);
  return attribute != nullptr ? attribute->reals : std::vector<float>();
}

std::vector<std::string> Setup::texts(std::string_view name) {
  const Attribute* attribute = read(name, AttributeKind::texts, false);
  return attribute != nullptr ? attribute->texts : std::vector<std::string>();
}

void Run::refuse_input(int i, const char* wanted) const {
  const char* found = !has_input(i) ? "missing" : inputs_[i].sequence ? "a sequence" : "a tensor";
  refuse(ErrorKind::value, "input ", i, " is ", found, ", but it must be ", wanted);
}

std::vector<Tensor> Run::inputs(int first) const {
  std::vector<Tensor> tensors;
  tensors.reserve(inputs_.size());
  for (int i = first; i < input_count(); ++i) tensors.push_back(input(i));
  return tensors;
}

const std::vector<Tensor>& Run::sequence(int i) const {
  if (i >= input_count() || !inputs_[i].sequence) refuse_input(i, "a sequence");
  return *inputs_[i].sequence;
}

std::vector<Tensor> Run::take_sequence(int i) {
  const std::vector<Tensor>& tensors = sequence(i);
  if (inputs_[i].sequence.use_count() > 1) return tensors;
  return std::move(*inputs_[i].sequence);
}

const Value& Run::value(int i) const {
  static const Value absent;
  return i < input_count() ? inputs_[i] : absent;
}

std::vector<int64_t> Run::integers(int i) const {
  const Tensor& numbers = input(i);
  require(!numbers.is_floating_point(), ErrorKind::dtype, "input ", i, " is ", numbers.dtype(),
          ", but it must hold integers");
  return numbers.to_vector<int64_t>();
}

std::vector<double> Run::reals(int i) const { return input(i).to_vector<double>(); }

int64_t Run::integer(int i) const {
  const Tensor& number = input(i);
  require(number.numel() == 1 && !number.is_floating_point(), ErrorKind::value, "input ", i, " is ", number.dtype(),
          " ", number.sizes(), ", but it must be one integer");
  return number.item<int64_t>();
}

double Run::real(int i) const {
  const Tensor& number = input(i);
  require(number.numel() == 1, ErrorKind::shape, "input ", i, " has the shape ", number.sizes(),
          ", but it must be one number");
  return number.item<double>();
}

void Run::set(int i, std::vector<Tensor> sequence) {
  set(i, Value{.sequence = std::make_shared<std::vector<Tensor>>(std::move(sequence))});
}

}  // namespace wick::onnx
