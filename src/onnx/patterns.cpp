// Finds the ops that exporters write out as several nodes: linear layers, attention, GELU, log-softmax and norms.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "src/onnx/rewrites.h"

namespace wick::onnx {
namespace {

Attribute integers_attribute(const char* name, std::vector<int64_t> values) {
  return {.name = name, .kind = AttributeKind::integers, .integers = std::move(values)};
}

Attribute integer_attribute(const char* name, int64_t value) {
  return {.name = name, .kind = AttributeKind::integer, .integers = {value}};
}

int64_t integer_or(const Node& node, std::string_view name, int64_t fallback) {
  const Attribute* attribute = node.attribute(name);
  return attribute != nullptr ? attribute->integers.back() : fallback;
}

/// Whether it has the attributes and inputs that the patterns expect of its operator. Any other node is left for its
/// operator to judge.
bool is_ordinary(const Node& node) {
  struct Expected {
    std::string_view op, name;
    AttributeKind kind = AttributeKind::integer;
  };
  constexpr Expected expected[] = {{"Softmax", "axis"},
                                   {"Cast", "to"},
                                   {"Cast", "saturate"},
                                   {"Reshape", "allowzero"},
                                   {"ReduceMean", "keepdims"},
                                   {"ReduceMean", "noop_with_empty_axes"},
                                   {"ReduceMean", "axes", AttributeKind::integers},
                                   {"ReduceSum", "keepdims"},
                                   {"ReduceSum", "noop_with_empty_axes"},
                                   {"Transpose", "perm", AttributeKind::integers}};
  const auto is_expected = [&](const Attribute& attribute) {
    return std::ranges::any_of(expected, [&](const Expected& each) {
      return each.op == node.op && each.name == attribute.name && each.kind == attribute.kind;
    });
  };
  return node.domain.empty() && node.opset <= newest_opset && node.outputs.size() == 1 &&
         std::ranges::none_of(node.inputs, &std::string::empty) && std::ranges::all_of(node.attributes, is_expected);
}

class PatternFinder {
 public:
  explicit PatternFinder(const Wiring& wiring) : wiring_(wiring) {}

  /// To call for each node in order.
  void visit(Node& node) {
    for (const auto find :
         {&PatternFinder::attention, &PatternFinder::linear, &PatternFinder::gelu, &PatternFinder::row_norm,
          &PatternFinder::log_softmax, &PatternFinder::with_weight, &PatternFinder::swapped_matrices}) {
      std::optional<Node> found = is_ordinary(node) ? (this->*find)(node) : std::nullopt;
      if (!found) continue;
      found->name = std::move(node.name);
      found->outputs = std::move(node.outputs);
      node = std::move(*found);
      made_[node.outputs[0]] = &node;
      break;
    }
    for (const std::string& output : node.outputs) producers_[output] = &node;
    if (computes_host_factor(node)) host_factors_.insert(node.outputs[0]);
  }

 private:
  using Name = const std::string&;

  static bool is(const Node& node, std::string_view op, size_t inputs) {
    return node.op == op && node.inputs.size() == inputs && is_ordinary(node);
  }

  /// The node that computes a value, if it is of that kind.
  const Node* from(Name value, std::string_view op, size_t inputs) const {
    const auto found = producers_.find(value);
    return found != producers_.end() && is(*found->second, op, inputs) ? found->second : nullptr;
  }

  bool has_readers(Name value, int count) const {
    const auto found = wiring_.readers.find(value);
    return found != wiring_.readers.end() && found->second == count;
  }

  /// The same for a value that has one reader. If it had more, its work would be done twice.
  const Node* only_from(Name value, std::string_view op, size_t inputs) const {
    return has_readers(value, 1) ? from(value, op, inputs) : nullptr;
  }

  /// Whether it is an initializer of one element that is never trained.
  bool is_constant(Name value) const {
    const StoredTensor* tensor = wiring_.stored_as(value);
    if (tensor == nullptr || tensor->count != 1 || !tensor->location.empty() || wiring_.inputs.contains(value)) {
      return false;
    }
    // PyTorch's newer exporter writes its own constants as initializers too, with names such as "val_12".
    const bool is_exporters = value.starts_with("val_") && value.find_first_not_of("0123456789", 4) == value.npos;
    return tensor->is_literal || is_exporters || tensor->shape.empty() || !is_floating_point(tensor->dtype());
  }

  /// The elements of such an initializer. Empty for any other value.
  std::vector<double> constant(Name value) const {
    return is_constant(value) ? wiring_.stored_as(value)->read().to_vector<double>() : std::vector<double>();
  }

  /// The value of a constant that has no dimension, and so changes no shape.
  std::optional<double> number(Name value) const {
    const std::vector<double> elements = constant(value);
    return !elements.empty() && wiring_.stored_as(value)->shape.empty() ? std::optional(elements[0]) : std::nullopt;
  }

  /// Whether the value is that number, as nearly as float32 or its own dtype can say.
  bool equals(Name value, double wanted) const {
    const std::optional<double> found = number(value);
    if (!found || !is_floating_point(wiring_.stored_as(value)->dtype())) return found == wanted;
    const DType dtype = wiring_.stored_as(value)->dtype();
    const double tolerance = wanted == std::round(2 * wanted) / 2 ? 0
                             : dtype == bfloat16                  ? 4e-3
                             : dtype == float16                   ? 5e-4
                                                                  : 2e-7;
    return std::abs(*found - wanted) <= tolerance * std::abs(wanted);
  }

  /// If the value is the sum or product of that number and something else, the name of that. Otherwise empty.
  std::string beside(Name value, std::string_view op, double wanted) const {
    const Node* node = from(value, op, 2);
    for (int side = 0; node != nullptr && side < 2; ++side) {
      if (equals(node->inputs[side], wanted)) return node->inputs[1 - side];
    }
    return {};
  }

  bool is_power(Name value, Name base, int exponent) const {
    if (exponent == 1) return value == base;
    if (const Node* power = from(value, "Pow", 2))
      return power->inputs[0] == base && equals(power->inputs[1], exponent);
    const Node* product = from(value, "Mul", 2);
    return product != nullptr && ((product->inputs[0] == base && is_power(product->inputs[1], base, exponent - 1)) ||
                                  (product->inputs[1] == base && is_power(product->inputs[0], base, exponent - 1)));
  }

  bool is_float_weight(Name value, int rank) const {
    const StoredTensor* tensor = wiring_.stored_as(value);
    return tensor != nullptr && tensor->shape.size() == rank && is_floating_point(tensor->dtype());
  }

  std::optional<Node> linear(const Node& node) const {
    if (!is(node, "MatMul", 2)) return {};
    const Node* turn = from(node.inputs[1], "Transpose", 1);
    if (!is_float_weight(turn != nullptr ? turn->inputs[0] : node.inputs[1], 2)) return {};
    return rewritten_node("Linear", node.inputs);
  }

  /// Adds a bias to a linear layer, or a weight and then a bias to a norm.
  std::optional<Node> with_weight(const Node& node) const {
    if (!is(node, "Add", 2) && !is(node, "Mul", 2)) return {};
    for (const int side : {0, 1}) {
      const auto found = made_.find(node.inputs[side]);
      if (found == made_.end() || !has_readers(found->first, 1) || !is_float_weight(node.inputs[1 - side], 1)) continue;
      Node longer = *found->second;
      const bool adds = node.op == "Add";
      if ((longer.op != "RowNorm" && !(longer.op == "Linear" && adds)) || longer.inputs.size() > (adds ? 2 : 1))
        continue;
      longer.inputs.resize(adds ? 2 : 1);
      longer.inputs.push_back(node.inputs[1 - side]);
      return longer;
    }
    return {};
  }

  /// Which GELU has `gate` as twice the share of `x` that it keeps. Null if none has.
  const char* gelu_kind(Name gate, Name x) const {
    const std::string curve = beside(gate, "Add", 1);
    if (const Node* erf = from(curve, "Erf", 1)) {
      const Node* quotient = from(erf->inputs[0], "Div", 2);
      const bool divides =
          quotient != nullptr && quotient->inputs[0] == x && equals(quotient->inputs[1], std::numbers::sqrt2);
      return divides || beside(erf->inputs[0], "Mul", 1 / std::numbers::sqrt2) == x ? "none" : nullptr;
    }
    const Node* tanh = from(curve, "Tanh", 1);
    const double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    const Node* sum = tanh != nullptr ? from(beside(tanh->inputs[0], "Mul", slope), "Add", 2) : nullptr;
    for (int side = 0; sum != nullptr && side < 2; ++side) {
      if (sum->inputs[side] == x && is_power(beside(sum->inputs[1 - side], "Mul", 0.044715), x, 3)) return "tanh";
    }
    return nullptr;
  }

  /// The product of x, a half and a gate, in any order.
  std::optional<Node> gelu(const Node& node) const {
    for (int side = 0; is(node, "Mul", 2) && side < 2; ++side) {
      const Node* pair = from(node.inputs[side], "Mul", 2);
      if (pair == nullptr) continue;
      std::string factors[] = {pair->inputs[0], pair->inputs[1], node.inputs[1 - side]};
      std::ranges::sort(factors);
      do {
        const char* kind = equals(factors[0], 0.5) ? gelu_kind(factors[1], factors[2]) : nullptr;
        if (kind == nullptr) continue;
        const Attribute approximate{.name = "approximate", .kind = AttributeKind::text, .texts = {kind}};
        return Node{.op = "Gelu", .inputs = {factors[2]}, .attributes = {approximate}, .opset = 20};
      } while (std::ranges::next_permutation(factors).found);
    }
    return {};
  }

  /// If the value is the mean of each row of something, as a column, the name of that. Otherwise empty.
  std::string averaged(Name value) const {
    const Node* listed = from(value, "ReduceMean", 1);
    const Node* mean = listed != nullptr ? listed : from(value, "ReduceMean", 2);
    if (mean == nullptr || integer_or(*mean, "keepdims", 1) != 1) return {};
    const Attribute* axes = mean->attribute("axes");
    const bool is_last = listed != nullptr ? axes != nullptr && axes->integers == std::vector<int64_t>{-1}
                                           : axes == nullptr && constant(mean->inputs[1]) == std::vector{-1.0};
    return is_last ? mean->inputs[0] : std::string();
  }

  /// The name of what the value is one over. Otherwise empty.
  std::string inverted(Name value) const {
    if (const Node* reciprocal = from(value, "Reciprocal", 1)) return reciprocal->inputs[0];
    const Node* quotient = from(value, "Div", 2);
    return quotient != nullptr && equals(quotient->inputs[0], 1) ? quotient->inputs[1] : std::string();
  }

  /// `x / sqrt(mean(x^2) + eps)`, which is a layer norm if x is a value less its mean.
  std::optional<Node> norm_of(Name x, Name divisor) const {
    const Node* root = from(divisor, "Sqrt", 1);
    const Node* sum = root != nullptr ? from(root->inputs[0], "Add", 2) : nullptr;
    for (int side = 0; sum != nullptr && side < 2; ++side) {
      const std::optional<double> eps = number(sum->inputs[side]);
      if (!eps || !(*eps >= 0) || !is_power(averaged(sum->inputs[1 - side]), x, 2)) continue;
      const Node* difference = from(x, "Sub", 2);
      const bool is_centred = difference != nullptr && averaged(difference->inputs[1]) == difference->inputs[0];
      const Attribute epsilon{.name = "epsilon", .kind = AttributeKind::real, .reals = {static_cast<float>(*eps)}};
      return rewritten_node("RowNorm", {is_centred ? difference->inputs[0] : x},
                            {epsilon, integer_attribute("centred", is_centred ? 1 : 0)});
    }
    return {};
  }

  std::optional<Node> row_norm(const Node& node) const {
    if (is(node, "Div", 2)) return norm_of(node.inputs[0], node.inputs[1]);
    if (!is(node, "Mul", 2)) return {};
    const std::optional<Node> found = norm_of(node.inputs[0], inverted(node.inputs[1]));
    return found ? found : norm_of(node.inputs[1], inverted(node.inputs[0]));
  }

  /// `x - log(sum(exp(x)))`, which is how the format defines `LogSoftmax`. The one op keeps the digits of a result near
  /// 0.
  std::optional<Node> log_softmax(const Node& node) const {
    const Node* log = is(node, "Sub", 2) ? only_from(node.inputs[1], "Log", 1) : nullptr;
    const Node* sum = log != nullptr ? only_from(log->inputs[0], "ReduceSum", 2) : nullptr;
    const Node* exp = sum != nullptr ? only_from(sum->inputs[0], "Exp", 1) : nullptr;
    if (exp == nullptr || exp->inputs[0] != node.inputs[0] || integer_or(*sum, "keepdims", 1) != 1) return {};
    const std::vector<double> axes = constant(sum->inputs[1]);
    if (axes.empty() || !(std::abs(axes[0]) <= max_rank)) return {};
    const Attribute axis = integer_attribute("axis", static_cast<int64_t>(axes[0]));
    return Node{.op = "LogSoftmax", .inputs = {node.inputs[0]}, .attributes = {axis}, .opset = 13};
  }

  /// One exporter transposes the keys as a batch of one dimension, and that reshape would copy them.
  std::optional<Node> swapped_matrices(const Node& node) const {
    const Node* turn = is(node, "Reshape", 2) ? only_from(node.inputs[0], "Transpose", 1) : nullptr;
    const Attribute* order = turn != nullptr ? turn->attribute("perm") : nullptr;
    if (order == nullptr || order->integers != std::vector<int64_t>{0, 2, 1}) return {};
    const Node* batch = only_from(turn->inputs[0], "Reshape", 2);
    if (batch == nullptr || integer_or(node, "allowzero", 0) != 0 || integer_or(*batch, "allowzero", 0) != 0) return {};
    return rewritten_node("SwapMatrices", {batch->inputs[0], batch->inputs[1], node.inputs[1]});
  }

  /// Whether the host knows the value with no help from the device, as it does the root of a size.
  bool is_host_factor(Name value) const { return is_constant(value) || host_factors_.contains(value); }

  bool computes_host_factor(const Node& node) const {
    if (!node.domain.empty() || node.outputs.size() != 1 || node.outputs[0].empty()) return false;
    constexpr std::string_view steps[] = {"Sqrt", "Div", "Reciprocal", "Pow", "Cast", "Gather", "Slice", "Squeeze"};
    return node.op == "Shape" || (std::ranges::count(steps, node.op) != 0 &&
                                  std::ranges::all_of(node.inputs, [&](Name input) { return is_host_factor(input); }));
  }

  /// A value as something that is multiplied or divided by a factor. The factor is empty if there is none.
  struct Scaled {
    std::string value, factor = {};
    int64_t divides = 0;
  };

  Scaled unscaled(Name value) const {
    if (const Node* quotient = only_from(value, "Div", 2); quotient != nullptr && is_host_factor(quotient->inputs[1])) {
      return {quotient->inputs[0], quotient->inputs[1], 1};
    }
    const Node* product = only_from(value, "Mul", 2);
    for (int side = 0; product != nullptr && side < 2; ++side) {
      if (is_host_factor(product->inputs[1 - side])) return {product->inputs[side], product->inputs[1 - side]};
    }
    return {value};
  }

  /// Attention computes its softmax in float32 whatever the dtype, so it needs no cast around that.
  std::string uncast(Name value) const {
    const Node* cast = only_from(value, "Cast", 1);
    const std::optional<DType> dtype = cast != nullptr ? dtype_for(integer_or(*cast, "to", 0)) : std::nullopt;
    return dtype && is_floating_point(*dtype) ? cast->inputs[0] : value;
  }

  /// The softmax that the value is, if it is one in which each NaN has become 0.
  const Node* guarded_softmax(Name value) const {
    const Node* choice = only_from(value, "Where", 3);
    const Node* test = choice != nullptr ? only_from(choice->inputs[0], "IsNaN", 1) : nullptr;
    const bool guards = test != nullptr && test->inputs[0] == choice->inputs[2] && has_readers(test->inputs[0], 2) &&
                        constant(choice->inputs[1]) == std::vector{0.0} &&
                        wiring_.stored_as(choice->inputs[1])->shape.size() <= 1;
    return guards ? from(test->inputs[0], "Softmax", 1) : nullptr;
  }

  /// `softmax(q k + mask) v`. The queries, the keys and their product may each be scaled.
  std::optional<Node> attention(const Node& node) const {
    if (!is(node, "MatMul", 2)) return {};
    const std::string weights = uncast(node.inputs[0]);
    const Node* guarded = guarded_softmax(weights);
    const Node* softmax = guarded != nullptr ? guarded : only_from(weights, "Softmax", 1);
    if (softmax == nullptr) return {};

    const std::string scores = uncast(softmax->inputs[0]);
    std::vector<std::pair<std::string, std::string>> readings = {{scores, ""}};  // The products and the mask.
    if (const Node* sum = only_from(scores, "Add", 2)) {
      readings = {{sum->inputs[0], sum->inputs[1]}, {sum->inputs[1], sum->inputs[0]}};
    } else if (const Node* fill = only_from(scores, "Where", 3);
               fill != nullptr && number(fill->inputs[1]) == -INFINITY) {
      readings = {{fill->inputs[2], fill->inputs[0]}};
    }
    for (const auto& [products, mask] : readings) {
      const Scaled scaled = unscaled(products);
      const Node* product = only_from(scaled.value, "MatMul", 2);
      if (product == nullptr) continue;
      const Scaled query = unscaled(product->inputs[0]), key = unscaled(product->inputs[1]);
      const bool flattens = softmax->opset < 13;
      return rewritten_node(
          "Attention", {query.value, key.value, node.inputs[1], mask, query.factor, key.factor, scaled.factor},
          {integers_attribute("divides", {query.divides, key.divides, scaled.divides}),
           integer_attribute("axis", integer_or(*softmax, "axis", flattens ? 1 : -1)),
           integer_attribute("flattens", flattens ? 1 : 0), integer_attribute("guards", guarded != nullptr ? 1 : 0)});
    }
    return {};
  }

  const Wiring& wiring_;
  std::unordered_map<std::string, const Node*> producers_;
  std::unordered_map<std::string, const Node*> made_;  ///< The producers that stand for a pattern.
  std::unordered_set<std::string> host_factors_;
};

}  // namespace

void replace_patterns(Graph& graph, const Wiring& wiring) {
  PatternFinder finder(wiring);
  for (Node& node : graph.nodes) finder.visit(node);
}

}  // namespace wick::onnx
