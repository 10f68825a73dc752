#include "tools/conformance/arguments.h"

#include <cmath>

namespace wick::conformance {
namespace {

Tensor reverse_dims(const Tensor& tensor) {
  Dims order;
  for (int dim = tensor.dim() - 1; dim >= 0; --dim) order.push_back(dim);
  return tensor.permute(order);
}

void lay_out_all(Value& value, Layout layout, Device device) {
  if (value.tensor.defined()) value.tensor = lay_out(value.tensor, layout, device);
  if (!value.list) return;
  for (Value& item : *value.list) lay_out_all(item, layout, device);
}

[[noreturn]] void refuse(const std::string& name, const char* type) {
  throw BadCase("the argument " + name + " is not " + type);
}

std::string item_name(const std::string& name, size_t position) { return name + "." + std::to_string(position); }

}  // namespace

Tensor lay_out(const Tensor& values, Layout layout, Device device) {
  if (layout == Layout::contiguous) return values.clone().to(device);
  if (layout == Layout::transposed) return reverse_dims(reverse_dims(values).contiguous().clone().to(device));
  // Flat at first, since the values may have as many dimensions as a tensor can.
  const Scalar filler = is_floating_point(values.dtype()) ? Scalar(NAN) : Scalar(values.dtype() == boolean ? 1 : 113);
  const Tensor pairs = full({values.numel(), 2}, filler, values.dtype());
  pairs.select(1, 1).copy_(values.flatten());
  return pairs.to(device).select(1, 1).view(values.shape()).detach();
}

Arguments::Arguments(const Case& source, Device device) : values_(source.arguments), device_(device) {
  for (auto& entry : values_) lay_out_all(entry.second, source.layout, device);
}

const Value& Arguments::find(const std::string& name) const {
  if (const size_t dot = name.find('.'); dot != std::string::npos) {
    const std::vector<Value>& items = list(name.substr(0, dot));
    const size_t position = std::stoul(name.substr(dot + 1));
    if (position < items.size()) return items[position];
  } else if (const auto found = values_.find(name); found != values_.end()) {
    read_.insert(name);
    return found->second;
  }
  refuse(name, "given");
}

void Arguments::check_all_read() const {
  for (const auto& entry : values_) {
    if (!read_.contains(entry.first)) refuse(entry.first, "one that this op's call reads");
  }
}

const std::vector<Value>& Arguments::list(const std::string& name) const {
  const Value& value = find(name);
  if (!value.list) refuse(name, "a list");
  return *value.list;
}

bool Arguments::is_null(const std::string& name) const {
  const Value& value = find(name);
  return !value.tensor.defined() && !value.number && !value.text && !value.list;
}

Tensor Arguments::tensor(const std::string& name) const {
  const Value& value = find(name);
  if (!value.tensor.defined()) refuse(name, "a tensor");
  return value.tensor;
}

std::vector<Tensor> Arguments::tensors(const std::string& name) const {
  std::vector<Tensor> items(list(name).size());
  for (size_t i = 0; i < items.size(); ++i) items[i] = tensor(item_name(name, i));
  return items;
}

Operand Arguments::operand(const std::string& name) const {
  const Value& value = find(name);
  return value.tensor.defined() ? Operand(value.tensor) : Operand(scalar(name));
}

Scalar Arguments::scalar(const std::string& name) const {
  const Value& value = find(name);
  if (!value.number) refuse(name, "a number");
  return *value.number;
}

int64_t Arguments::integer(const std::string& name) const {
  if (scalar(name).dtype() != int64) refuse(name, "an integer");
  return scalar(name).as<int64_t>();
}

std::vector<int64_t> Arguments::integers(const std::string& name) const {
  std::vector<int64_t> items(list(name).size());
  for (size_t i = 0; i < items.size(); ++i) items[i] = integer(item_name(name, i));
  return items;
}

std::vector<double> Arguments::reals(const std::string& name) const {
  std::vector<double> result(list(name).size());
  for (size_t i = 0; i < result.size(); ++i) result[i] = real(name + "." + std::to_string(i));
  return result;
}

Size2d Arguments::pair(const std::string& name) const {
  const std::vector<int64_t> items = integers(name);
  if (items.size() != 2) refuse(name, "a pair");
  return {items[0], items[1]};
}

std::string Arguments::text(const std::string& name) const {
  const Value& value = find(name);
  if (!value.text) refuse(name, "a string");
  return *value.text;
}

int Arguments::choice(const std::string& name, std::initializer_list<const char*> choices) const {
  int position = 0;
  for (const char* candidate : choices) {
    if (find(name).text == candidate) return position;
    ++position;
  }
  refuse(name, "a name that wick knows");
}

std::optional<Operand> Arguments::optional_operand(const std::string& name) const {
  return is_null(name) ? std::nullopt : std::optional(operand(name));
}

std::optional<int64_t> Arguments::optional_integer(const std::string& name) const {
  return is_null(name) ? std::nullopt : std::optional(integer(name));
}

std::optional<double> Arguments::optional_real(const std::string& name) const {
  return is_null(name) ? std::nullopt : std::optional(real(name));
}

Dims Arguments::dims() const {
  if (is_null("dim")) return {};
  return find("dim").list ? Dims(integers("dim")) : Dims(dim());
}

Options Arguments::options() const {
  if (is_null("dtype")) return {.device = device_};
  const int dtype = choice(
      "dtype", {"bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"});
  return {.dtype = static_cast<DType>(dtype), .device = device_};
}

}  // namespace wick::conformance
