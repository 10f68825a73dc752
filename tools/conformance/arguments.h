#pragma once

#include <set>

#include <wick/create.h>
#include <wick/ops/conv.h>

#include "tools/conformance/corpus.h"

namespace wick::conformance {

/// A fresh copy of `values` on `device`. In the strided layout, the gaps hold values that would spoil a result.
Tensor lay_out(const Tensor& values, Layout layout, Device device);

/// A case's arguments, ready for one call. Asking for one that is missing, or of another type, throws `BadCase`.
class Arguments {
 public:
  Arguments(const Case& source, Device device);

  Device device() const { return device_; }

  /// `name` may be that of a list's item, as in "tensors.1".
  Tensor tensor(const std::string& name) const;
  Tensor input() const { return tensor("input"); }
  std::vector<Tensor> tensors(const std::string& name) const;
  Operand operand(const std::string& name) const;
  Scalar scalar(const std::string& name) const;
  int64_t integer(const std::string& name) const;
  int64_t dim() const { return integer("dim"); }
  double real(const std::string& name) const { return scalar(name).as<double>(); }
  bool flag(const std::string& name) const { return scalar(name).as<bool>(); }
  std::vector<int64_t> integers(const std::string& name) const;
  std::vector<double> reals(const std::string& name) const;
  Size2d pair(const std::string& name) const;
  std::string text(const std::string& name) const;
  /// The position of the argument's text among `choices`.
  int choice(const std::string& name, std::initializer_list<const char*> choices) const;

  // These take `null` too.

  Tensor optional_tensor(const std::string& name) const { return is_null(name) ? Tensor() : tensor(name); }
  std::optional<Operand> optional_operand(const std::string& name) const;
  std::optional<int64_t> optional_integer(const std::string& name) const;
  std::optional<double> optional_real(const std::string& name) const;
  /// "dim", whether it is one integer or a list.
  Dims dims() const;
  /// "dtype", and the device.
  Options options() const;

  /// Throws `BadCase` if there is an argument that nobody has asked for, since the call has then ignored it.
  void check_all_read() const;

 private:
  const Value& find(const std::string& name) const;
  const std::vector<Value>& list(const std::string& name) const;
  bool is_null(const std::string& name) const;

  std::map<std::string, Value> values_;
  mutable std::set<std::string> read_;
  Device device_;
};

}  // namespace wick::conformance
