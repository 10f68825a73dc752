// Operators that change a tensor's dtype, or pack its elements into bytes.

#include <bit>

#include "src/onnx/operators/tensor_operators.h"

namespace wick::onnx::tensor_operators {
namespace {

DType target_dtype(Setup& node) {
  const std::optional<DType> dtype = node.dtype("to");
  require(dtype.has_value(), ErrorKind::value, "the attribute \"to\" is missing");
  return *dtype;
}

/// These concern only the 8-bit floats, which wick lacks.
void ignore_float8_settings(Setup& node) {
  node.ignore("saturate");
  node.ignore("round_mode");
}

Compute prepare_cast(Setup& node) {
  ignore_float8_settings(node);
  return [dtype = target_dtype(node)](Run& run) { run.set(0, run.input(0).to(run.dtype(dtype))); };
}

Compute prepare_cast_like(Setup& node) {
  ignore_float8_settings(node);
  return [](Run& run) { run.set(0, run.input(0).to(run.input(1).dtype())); };
}

Compute prepare_bit_cast(Setup& node) {
  return [dtype = target_dtype(node)](Run& run) {
    const Tensor& x = run.input(0);
    require(element_size(x.dtype()) == element_size(dtype), ErrorKind::dtype, "the bits of ", x.dtype(),
            " do not make ", dtype, ", which has another width");
    // Between bytes, a conversion keeps the bits. It also makes sure that a boolean is 0 or 1.
    if (element_size(dtype) == 1 || x.numel() == 0) return run.set(0, x.to(dtype));
    const Tensor copy = x.detach().clone();
    run.set(0, from_blob(copy.data<void>(), x.sizes(), dtype, {.device = x.device(), .deleter = [copy](void*) {}}));
  };
}

/// How `Pack` and `Unpack` store codes. Each group of codes is one number in the base `radix`. Those numbers follow
/// each other in a stream of bits, and everything starts at its least significant end.
class Packing {
 public:
  explicit Packing(Setup& node) : axis_(node.integer("axis", -1)) {
    if (node.has("bits")) {
      const int64_t bits = node.integer("bits");
      require(bits >= 1 && bits <= 8, ErrorKind::value, "\"bits\" is ", bits, ", but it must be from 1 to 8");
      radix_ = int64_t{1} << bits;
    } else {
      radix_ = node.integer("radix");
      group_ = node.integer("group_size");
      require(radix_ >= 2 && radix_ <= 256 && group_ >= 1, ErrorKind::value, "the radix is ", radix_,
              " and the group size ", group_, ", but they must be from 2 to 256, and positive");
    }
    int64_t numbers = 1;
    for (int64_t i = 0; i < group_; ++i) {
      require(!__builtin_mul_overflow(numbers, radix_, &numbers), ErrorKind::value, "a group needs more than 63 bits");
    }
    width_ = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(numbers - 1)));
  }

  Tensor packed(const Tensor& codes) const {
    const Tensor bits = as_digits(as_numbers(rows_of(codes), radix_, group_), 2, width_);
    return movedim(as_numbers(bits, 2, 8).to(uint8), -1, axis_);
  }

  Tensor unpacked(const Tensor& bytes, int64_t count) const {
    const Tensor bits = as_digits(rows_of(bytes), 2, 8);
    require(count >= 0 && count <= bits.size(-1), ErrorKind::value, "the count ", count, " is out of range");
    const int64_t used = runs_in(count, group_) * width_;
    require(runs_in(used, 8) == bytes.size(axis_), ErrorKind::shape, count, " codes take ", runs_in(used, 8),
            " bytes, but the input has ", bytes.size(axis_));
    const Tensor codes = as_digits(as_numbers(bits.narrow(-1, 0, used), 2, width_), radix_, group_);
    return movedim(codes.narrow(-1, 0, count).to(uint8), -1, axis_);
  }

 private:
  static int64_t runs_in(int64_t count, int64_t length) { return (count + length - 1) / length; }

  /// 1, base, base² and so on.
  static Tensor place_values(int64_t base, int64_t count, Device device) { return pow(base, arange(count, device)); }

  /// Reads each run of `length` digits along the last axis as a number.
  static Tensor as_numbers(const Tensor& digits, int64_t base, int64_t length) {
    const int64_t runs = runs_in(digits.size(-1), length);
    const Tensor whole = unflatten(pad(digits, {0, runs * length - digits.size(-1)}), -1, {runs, length});
    return sum(whole * place_values(base, length, digits.device()), -1);
  }

  /// Undoes `as_numbers`.
  static Tensor as_digits(const Tensor& numbers, int64_t base, int64_t length) {
    const Tensor digits = floor_divide(numbers.unsqueeze(-1), place_values(base, length, numbers.device())) % base;
    return digits.to(uint8).flatten(-2);
  }

  /// `x` with the packed axis last.
  Tensor rows_of(const Tensor& x) const {
    require(x.dtype() == uint8, ErrorKind::dtype, "the input is ", x.dtype(), ", but it must be uint8");
    return movedim(x, axis_in(axis_, x.dim()), -1);
  }

  int64_t axis_;
  int64_t radix_ = 2, group_ = 1;
  int64_t width_ = 0;  ///< The bits of one group.
};

Compute prepare_pack(Setup& node) {
  require(node.dtype("output_type").value_or(uint8) == uint8, ErrorKind::dtype, "the output type must be uint8");
  return [packing = Packing(node)](Run& run) { run.set(0, packing.packed(run.input(0))); };
}

Compute prepare_unpack(Setup& node) {
  return [packing = Packing(node)](Run& run) { run.set(0, packing.unpacked(run.input(0), run.integer(1))); };
}

}  // namespace

Table conversion_rows() {
  return {
      {.name = "Cast", .prepare = prepare_cast},
      {.name = "CastLike", .prepare = prepare_cast_like, .inputs = {2}},
      {.name = "BitCast", .prepare = prepare_bit_cast},
      {.name = "Pack", .prepare = prepare_pack},
      {.name = "Unpack", .prepare = prepare_unpack, .inputs = {2}, .host_inputs = {1}},
  };
}

}  // namespace wick::onnx::tensor_operators
