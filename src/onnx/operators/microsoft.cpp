// The operators of the domain com.microsoft that onnxruntime's optimizer and quantiser put into published models. Those
// for attention and for products of 8-bit integers are beside their standard relatives.

#include <algorithm>

#include "src/onnx/operators/quantization.h"
#include "src/onnx/operators/sliding.h"

namespace wick::onnx::network {
namespace {

Tensor with_bias(const Tensor& input, const Tensor& bias) { return bias.defined() ? input + bias : input; }

Compute prepare_biased_gelu(Setup& node) {
  return [form = node.op() == "FastGelu" ? Approximate::tanh : Approximate::none](Run& run) {
    run.set(0, gelu(with_bias(run.input(0), run.optional_input(1)), form));
  };
}

Compute prepare_quick_gelu(Setup& node) {
  return [alpha = node.real("alpha", 1.702)](Run& run) {
    const Tensor& input = run.input(0);
    run.set(0, alpha == 1 ? silu(input) : input * sigmoid(input * alpha));
  };
}

Compute prepare_fused_matmul(Setup& node) {
  const auto reader = [&](const char* turn, const char* turn_batch) {
    return [turns = node.flag(turn), rows_come_first = node.flag(turn_batch)](const Tensor& given) {
      const Tensor operand = rows_come_first ? movedim(given, 0, -2) : given;
      return turns && operand.dim() > 1 ? operand.mT() : operand;
    };
  };
  return [a = reader("transA", "transBatchA"), b = reader("transB", "transBatchB"),
          alpha = node.real("alpha", 1)](Run& run) {
    const Tensor product = matmul(a(run.input(0)), b(run.input(1)));
    run.set(0, alpha == 1 ? product : product * alpha);
  };
}

Compute prepare_skip_norm(Setup& node) {
  require(!node.has_output(1) && !node.has_output(2), ErrorKind::value, "wick does not give its mean or inv_std_var");
  const bool is_centred = node.op() == "SkipLayerNormalization";
  return [is_centred, epsilon = node.real("epsilon", 1e-12)](Run& run) {
    const Tensor total = with_bias(run.input(0) + run.input(1), run.optional_input(is_centred ? 4 : 3));
    const Tensor weight = suited_to(total, run.input(2));
    run.set(0, is_centred ? layer_norm(total, total.size(-1), weight, suited_to(total, run.optional_input(3)), epsilon)
                          : rms_norm(total, total.size(-1), weight, epsilon));
    run.set(3, total);
  };
}

/// BERT's first layer.
Compute prepare_embed_norm(Setup& node) {
  node.ignore("mask_index_type");
  return [epsilon = node.real("epsilon", 1e-12)](Run& run) {
    const Tensor& words = run.input(0);
    require_rank(words, 2, "input_ids", "[batch, length]");
    const Tensor positions = run.has_input(8) ? run.input(8) : positions_up_to(words.size(1), words);
    Tensor total = embedding(words, run.input(2)) + embedding(positions, run.input(3));
    if (run.has_input(1)) total = total + embedding(run.input(1), run.input(4));
    run.set(0, layer_norm(total, total.size(-1), run.input(5), run.optional_input(6), epsilon));
    run.set(1, run.has_input(7) ? sum(run.input(7) == 1, 1).to(int32)
                                : zeros(words.size(0), {.dtype = int32, .device = words.device()}));
    run.set(2, total);
  };
}

// Each QLinear operator dequantises its inputs, computes in float32, and quantises the result. A tensor is followed by
// its scale and its zero point.

Tensor real_input(const Run& run, int first) {
  return dequantized(run.input(first), single_value(run.input(first + 1)), single_value(run.optional_input(first + 2)));
}

void set_quantized(Run& run, const Tensor& values, int scale_at, DType dtype) {
  run.set(0,
          quantized(values / single_value(run.input(scale_at)), single_value(run.optional_input(scale_at + 1)), dtype));
}

template <class Function>
Compute on_real_values(const Function& function) {
  return [function](Run& run) { set_quantized(run, function(real_input(run, 0)), 3, run.input(0).dtype()); };
}

Compute prepare_qlinear_arithmetic(Setup& node) {
  return [adds = node.op() == "QLinearAdd"](Run& run) {
    const Tensor a = real_input(run, 0), b = real_input(run, 3);
    set_quantized(run, adds ? a + b : a * b, 6, run.input(0).dtype());
  };
}

Compute prepare_qlinear_sigmoid(Setup& /*node*/) {
  return on_real_values([](const Tensor& x) { return sigmoid(x); });
}

Compute prepare_qlinear_leaky_relu(Setup& node) {
  return on_real_values([alpha = node.real("alpha", 0.01)](const Tensor& x) { return leaky_relu(x, alpha); });
}

Compute prepare_qlinear_softmax(Setup& node) {
  return on_real_values([axis = node.integer("axis", -1), is_old = node.integer("opset") < 13](const Tensor& x) {
    return is_old ? softmax(x.flatten(dim_for(axis, x)), -1).reshape(x.shape()) : softmax(x, axis);
  });
}

Compute prepare_qlinear_pool(Setup& node) {
  std::optional<AveragePooling> pool;
  if (node.op() == "QLinearAveragePool") pool.emplace(node);
  return on_real_values([pool, channels_last = node.flag("channels_last")](const Tensor& given) {
    const Tensor x = channels_last ? movedim(given, -1, 1) : given;
    const Tensor result = pool ? (*pool)(x) : mean(x, dims_of_sides(x), /*keepdim=*/true);
    return channels_last ? movedim(result, 1, -1) : result;
  });
}

Compute prepare_qlinear_concat(Setup& node) {
  return [axis = node.integer("axis")](Run& run) {
    std::vector<Tensor> parts;
    for (int first = 2; first < run.input_count(); first += 3) parts.push_back(real_input(run, first));
    set_quantized(run, cat(parts, axis), 0, run.input(2).dtype());
  };
}

/// A linear layer whose weight has a few bits for each element, and a scale for each block of a row.
struct PackedLinear {
  explicit PackedLinear(Setup& node)
      : rows(read_count(node, "N")),
        length(read_count(node, "K")),
        block(read_count(node, "block_size")),
        bits(read_count(node, "bits", 4)) {
    node.ignore("accuracy_level");  // It allows a less exact product.
    require(bits == 2 || bits == 4 || bits == 8, ErrorKind::value, "bits is ", bits, ", but it must be 2, 4 or 8");
    require(block % 8 == 0, ErrorKind::value, "block_size is ", block, ", but it must be a multiple of 8");
    require(node.integer("weight_prepacked", 0) == 0, ErrorKind::value, "its weight is packed for one kind of GPU");
    require(!node.has_input(4), ErrorKind::value, "wick does not support its input g_idx");
  }

  /// The numbers in each row of bytes, of which the lowest bits come first.
  Tensor unpacked(const Tensor& bytes) const {
    if (bits == 8) return bytes;
    const Tensor shifts = arange(0, 8, bits, {.dtype = uint8, .device = bytes.device()});
    return ((bytes.unsqueeze(2) >> shifts) & ((1 << bits) - 1)).flatten(1);
  }

  void operator()(Run& run) const {
    const Tensor& input = run.input(0);
    require(run.input(1).dtype() == uint8, ErrorKind::dtype, "B is ", run.input(1).dtype(), ", but it must be uint8");
    const int64_t blocks = (length + block - 1) / block;
    const Tensor bytes = run.input(1).reshape({rows, blocks * block / 8 * bits});
    const Tensor scales = run.input(2).reshape({rows, blocks, 1});
    Tensor zero_points = run.optional_input(3);
    if (zero_points.defined()) {
      zero_points = zero_points.reshape({rows, -1});
      if (zero_points.dtype() == uint8) zero_points = unpacked(zero_points);
      zero_points = zero_points.narrow(1, 0, blocks).unsqueeze(2);
    }
    // Only a few rows are floats at any time.
    const int64_t step = std::max<int64_t>((input.is_cpu() ? 1 << 19 : 1 << 24) / length, 1);
    std::vector<Tensor> parts;
    for (int64_t first = 0; first < rows; first += step) {
      const auto some = [&](const Tensor& all) { return all.slice(0, first, first + step); };
      const Tensor numbers = unflatten(unpacked(some(bytes)), 1, {blocks, block}).to(float32);
      const Tensor steps = zero_points.defined() ? numbers - some(zero_points) : numbers - (1 << (bits - 1));
      parts.push_back(linear(input, (steps * some(scales)).to(input.dtype()).flatten(1).narrow(1, 0, length)));
    }
    run.set(0, with_bias(parts.size() == 1 ? parts[0] : cat(parts, -1), run.optional_input(5)));
  }

  int64_t rows, length, block, bits;
};

}  // namespace

void add_microsoft_operators(std::vector<Operator>& table) {
  table.insert(table.end(),
               {
                   {.name = "com.microsoft.Gelu", .prepare = prepare_biased_gelu},
                   {.name = "com.microsoft.BiasGelu", .prepare = prepare_biased_gelu, .inputs = {2}},
                   {.name = "com.microsoft.FastGelu", .prepare = prepare_biased_gelu, .inputs = {1, 2}},
                   {.name = "com.microsoft.QuickGelu", .prepare = prepare_quick_gelu},
                   {.name = "com.microsoft.FusedMatMul", .prepare = prepare_fused_matmul, .inputs = {2}},
                   {.name = "com.microsoft.SkipLayerNormalization",
                    .prepare = prepare_skip_norm,
                    .inputs = {3, 5},
                    .outputs = {1, 4}},
                   {.name = "com.microsoft.SkipSimplifiedLayerNormalization",
                    .prepare = prepare_skip_norm,
                    .inputs = {3, 4},
                    .outputs = {1, 4}},
                   {.name = "com.microsoft.EmbedLayerNormalization",
                    .prepare = prepare_embed_norm,
                    .inputs = {1, 9},
                    .outputs = {1, 3}},
                   {.name = "com.microsoft.QLinearAdd",
                    .prepare = prepare_qlinear_arithmetic,
                    .inputs = {2, 8},
                    .untrained_inputs = {1, 4, 6}},
                   {.name = "com.microsoft.QLinearMul",
                    .prepare = prepare_qlinear_arithmetic,
                    .inputs = {2, 8},
                    .untrained_inputs = {1, 4, 6}},
                   {.name = "com.microsoft.QLinearConcat", .prepare = prepare_qlinear_concat, .inputs = {5, unlimited}},
                   {.name = "com.microsoft.MatMulNBits",
                    .prepare = [](Setup& node) -> Compute { return PackedLinear(node); },
                    .inputs = {3, 6},
                    .untrained_inputs = {2, 3}},
               });
  const std::pair<const char*, Compute (*)(Setup&)> of_one_input[] = {
      {"com.microsoft.QLinearSigmoid", prepare_qlinear_sigmoid},
      {"com.microsoft.QLinearLeakyRelu", prepare_qlinear_leaky_relu},
      {"com.microsoft.QLinearSoftmax", prepare_qlinear_softmax},
      {"com.microsoft.QLinearAveragePool", prepare_qlinear_pool},
      {"com.microsoft.QLinearGlobalAveragePool", prepare_qlinear_pool}};
  for (const auto& [name, prepare] : of_one_input) {
    table.push_back({.name = name, .prepare = prepare, .inputs = {2, 5}, .untrained_inputs = {1, 3}});
  }
}

}  // namespace wick::onnx::network
