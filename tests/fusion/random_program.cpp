#include "tests/fusion/random_program.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <future>

#include "src/core/check.h"
#include "src/core/layout.h"
#include "tests/support/paging.h"

namespace wick::test {
namespace {

using detail::message;
using detail::product;
using In = const Tensor&;
using Any = const Operand&;

template <class Function>
struct Named {
  const char* name;
  Function* function;
};

const Named<Tensor(In)> unary_ops[] = {
    {"neg", neg},
    {"abs", abs},
    {"sign", sign},
    {"square", square},
    {"floor", floor},
    {"ceil", ceil},
    {"trunc", trunc},
    {"round", round},
    {"exp", exp},
    {"expm1", expm1},
    {"sin", sin},
    {"cos", cos},
    {"erf", erf},
    {"tanh", tanh},
    {"sigmoid", sigmoid},
    {"relu", relu},
    {"silu", silu},
    {"isnan", isnan},
    {"isinf", isinf},
    {"isfinite", isfinite},
    {"logical_not", logical_not},
    {"leaky_relu", [](In x) { return leaky_relu(x, 0.1); }},
    {"softplus", [](In x) { return softplus(x, 2, 3); }},
    {"gelu", [](In x) { return gelu(x); }},
    {"gelu_tanh", [](In x) { return gelu(x, Approximate::tanh); }},
    {"cube", [](In x) { return pow(x, 3); }},
    {"relu6", [](In x) { return clamp(x, 0, 6); }},
    {"dropout", [](In x) { return dropout(x, 0.25); }},
};

/// These give NaN or an infinity for some ordinary numbers.
const Named<Tensor(In)> ops_for_positives[] = {{"log", log},     {"log1p", log1p},   {"log2", log2},
                                               {"sqrt", sqrt},   {"rsqrt", rsqrt},   {"reciprocal", reciprocal},
                                               {"log10", log10}, {"lgamma", lgamma}, {"asinh", asinh},
                                               {"mish", mish}};

const Named<Tensor(Any, Any)> arithmetic[] = {{"add", add}, {"add", add}, {"sub", sub},         {"mul", mul},
                                              {"mul", mul}, {"div", div}, {"maximum", maximum}, {"minimum", minimum}};
const Named<Tensor(Any, Any)> comparisons[] = {{"eq", eq}, {"ne", ne}, {"lt", lt}, {"le", le}, {"gt", gt}, {"ge", ge}};

/// The first operand is of floats.
const Named<Tensor(In, In, In)> rarer_ops[] = {
    {"floor_divide", [](In x, In y, In) { return floor_divide(x, y); }},
    {"remainder", [](In x, In y, In) { return remainder(x, y); }},
    {"pow", [](In x, In y, In) { return pow(abs(x), y); }},
    {"atan2", [](In x, In y, In) { return atan2(x, y); }},
    {"fmod", [](In x, In y, In) { return fmod(x, y); }},
    {"hypot", [](In x, In y, In) { return hypot(x, tan(y)); }},
    {"masks", [](In x, In y, In z) { return ((x > 0) & ~(y > 0)) ^ (z < 1); }},
    {"logical_and", [](In x, In y, In) { return logical_and(x > 0, y); }},
    {"logical_or", [](In x, In y, In) { return logical_or(x, y < 0); }},
    {"isclose", [](In x, In y, In) { return isclose(x, y.to(x.dtype()), 0.5, 0.5); }},
    {"clamp", [](In x, In y, In z) { return clamp(x, y, z); }},
    {"lerp", [](In x, In y, In z) { return lerp(x, y.to(x.dtype()), z.to(x.dtype())); }},
    {"masked_fill", [](In x, In y, In) { return masked_fill(x, y > 0, -2.5); }},
};

const Named<Tensor(In, const Dims&, Flag)> reductions[] = {
    {"sum", sum}, {"mean", mean}, {"amax", amax}, {"amin", amin}};

const Named<void(In, In, In)> writes[] = {
    {"add_", [](In x, In y, In) { x.add_(y); }},
    {"sub_", [](In x, In y, In) { x.sub_(y); }},
    {"mul_", [](In x, In y, In) { x.mul_(y); }},
    {"mul_ by a number", [](In x, In, In) { x.mul_(0.9); }},
    {"div_", [](In x, In y, In) { x.div_(y); }},
    {"copy_", [](In x, In y, In) { x.copy_(y); }},
    {"copy_ of a formula", [](In x, In y, In z) { x.copy_(y * 2 + z); }},
    {"fill_", [](In x, In, In) { x.fill_(1); }},
    {"relu_", [](In x, In, In) { x.relu_(); }},
    {"tanh_", [](In x, In, In) { x.tanh_(); }},
    {"clamp_", [](In x, In, In) { x.clamp_(-1, 1); }},
    {"uniform_", [](In x, In, In) { x.uniform_(-1, 2); }},
    {"masked_fill_", [](In x, In y, In) { x.masked_fill_(y > 0, 3); }},
    {"lerp_", [](In x, In y, In) { x.lerp_(y.to(x.dtype()), 0.1); }},
    {"addcmul_", [](In x, In y, In z) { x.addcmul_(y, z, 0.5); }},
    {"addcdiv_", [](In x, In y, In z) { x.addcdiv_(y, z, -0.25); }},
};

constexpr double special_numbers[] = {0.0, -0.0, inf, -inf, nan, 1, -1, 0.5, -0.5, 70000, 1e-6, 1e-40, 3e38, 1.0 / 3};

/// It keeps a pool of tensors. Each step takes some from there or makes new ones, and puts its result back.
class RandomProgram {
 public:
  RandomProgram(uint64_t seed, Device device, bool fuses, bool pages)
      : dice_(seed), device_(device), fuses_(fuses), pages_(pages) {
    dtype_ = one_of({float32, float32, float32, float32, float16, bfloat16, bfloat16});
    if (one_in(device.is_cpu() ? 8 : 30)) dtype_ = float64;
    has_special_values_ = one_in(4);
    is_large_ = one_in(8);
    favors_reductions_ = is_large_ || one_in(3);
  }

  Outcome run(int steps) {
    for (int i = 0; i < steps; ++i) any_step();
    while (!pool_.empty()) {
      const auto place = pool_.begin() + dice_.below(std::ssize(pool_));
      read(*place);
      pool_.erase(place);
    }
    return std::move(outcome_);
  }

 private:
  using Step = void (RandomProgram::*)();
  using Self = RandomProgram;

  // Drawing.

  bool one_in(int count) { return dice_.below(count) == 0; }
  template <class T, size_t Count>
  T one_of(const T (&choices)[Count]) {
    return choices[dice_.below(Count)];
  }
  template <class Function, size_t Count>
  Function* one_op_of(const Named<Function> (&choices)[Count]) {
    const Named<Function> op = one_of(choices);
    note(op.name);
    return op.function;
  }

  int64_t most_elements() const {
    const bool is_emulated = device_.is_cuda() && gpu_is_fake();
    return is_large_ ? (is_emulated ? 20000 : 300000) : (is_emulated ? 1200 : 8000);
  }

  Shape any_shape() {
    if (is_large_ && !one_in(4)) {
      const int64_t few = one_of({1, 2, 3, 4, 8, 12, 64});
      const int64_t many = most_elements() / few / 8 * 8 - one_of({0, 0, 0, 4, 3});
      return one_of({Shape{few, many}, Shape{many, few}, Shape{2, many / 2, few}});
    }
    Shape shape;
    for (int rank = one_of({0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4}); rank > 0; --rank) {
      const int64_t size = shape.empty() ? one_of({4, 8, 8, 16, 16, 24, 32, 64, 264, 1024, 1, 3, 6, 12, 33, 100})
                                         : one_of({1, 2, 2, 3, 4, 4, 5, 8, 16, 37});
      shape.insert(0, product(shape) * size <= most_elements() ? size : 1);
    }
    return shape;
  }

  DType any_dtype() {
    return one_in(6) ? one_of({float32, float32, float16, bfloat16, float64, boolean, uint8, int8, int16, int32, int64})
                     : dtype_;
  }
  Scalar any_number() {
    if (has_special_values_ && one_in(4)) return one_of(special_numbers);
    return one_in(4) ? Scalar(1 + dice_.below(3)) : Scalar(dice_.between(-2, 2));
  }
  int any_dim(In x) { return one_in(2) ? x.dim() - 1 : dice_.below(x.dim()); }

  /// New elements, which are not pending.
  Tensor input(const Shape& shape, DType dtype) {
    const bool is_float = is_floating_point(dtype);
    const double high = is_float || dtype == boolean ? 2 : dtype == uint8 || one_in(2) ? 9 : 3e7;
    const double low = dtype == uint8 || dtype == boolean ? 0 : -high;
    Tensor elements = drawn({product(shape)}, cpu, dice_.below(1 << 30), low, high);
    if (!is_float) elements = trunc(elements);
    for (int i = 0; is_float && has_special_values_ && i < 3; ++i) {
      const double special = one_of(special_numbers);
      elements[dice_.below(elements.numel())] = special;
    }
    Tensor result = elements.view(shape).to(dtype).to(device_);
    if (pages_) offload({&result, 1}, device_);
    evaluate({result});
    return result;
  }

  /// The same, now and then transposed or with gaps.
  Tensor strided_input(Shape shape, DType dtype) {
    if (shape.empty() || !one_in(4)) return input(shape, dtype);
    const int dim = dice_.below(shape.size()), last = shape.size() - 1;
    if (one_in(2)) {
      std::swap(shape[dim], shape[last]);
      return input(shape, dtype).transpose(dim, last);
    }
    const int64_t start = one_of({0, 1, 4, 8}), step = one_of({1, 1, 2});
    shape[dim] = start + shape[dim] * step;
    return input(shape, dtype).slice(dim, start, {}, step);
  }

  /// Mostly the newest tensor, which then often leaves the pool as a temporary would.
  Tensor take() {
    if (pool_.empty() || one_in(pool_.back().numel() < 4 ? 2 : 12)) {
      const Shape shape = any_shape();
      keep(strided_input(shape, any_dtype()));
    }
    const auto place = one_in(4) ? pool_.begin() + dice_.below(std::ssize(pool_)) : pool_.end() - 1;
    Tensor taken = *place;
    note(message("take ", place - pool_.begin()));
    if (!one_in(3)) pool_.erase(place);
    return taken;
  }
  Tensor take_floats() {
    const Tensor x = take();
    return is_floating_point(x.dtype()) ? x : x.to(dtype_);
  }
  static Tensor with_a_dim(In x) { return x.dim() == 0 ? x.unsqueeze(0) : x; }

  /// A tensor that broadcasts to the shape of `x`.
  Tensor partner_of(In x) {
    std::vector<Tensor> fitting;
    for (const Tensor& each : pool_) {
      if (detail::broadcasts_to(each.shape(), x.shape())) fitting.push_back(each);
    }
    if (!fitting.empty() && !one_in(3)) return fitting[dice_.below(std::ssize(fitting))];
    if (x.dim() > 0 && is_floating_point(x.dtype()) && one_in(3)) {
      if (one_in(2)) return one_op_of(reductions)(x, any_dim(x), true);
      const int dim = any_dim(x), other = any_dim(x);
      note("a view of itself");
      return x.size(dim) == x.size(other) && dim != other ? x.transpose(dim, other)
                                                          : x.narrow(dim, dice_.below(x.size(dim)), 1);
    }
    Shape shape = x.shape();
    if (one_in(2)) {
      for (int64_t& size : shape) size = one_in(2) ? 1 : size;
      while (!shape.empty() && shape[0] == 1) shape.erase(0);
    }
    const Tensor fresh = strided_input(shape, any_dtype());
    note(message("with ", describe(fresh)));
    return one_in(4) ? one_op_of(unary_ops)(fresh.to(dtype_)) : fresh;
  }

  Tensor any_view(In x) {
    if (x.dim() == 0) return x.unsqueeze(0);
    const int dim = any_dim(x);
    const int64_t size = x.size(dim);
    Shape shape = x.shape();
    switch (dice_.below(8)) {
      case 0:
        return x.transpose(dim, dice_.below(x.dim()));
      case 1:
        return x.select(dim, dice_.below(size));
      case 2:
        return size > 1 ? x.narrow(dim, one_in(2) ? 0 : size / 2, size / 2) : x.squeeze(dim);
      case 3:
        return x.slice(dim, dice_.below(std::min<int64_t>(size, 3)), {}, one_of({1, 2, 3}));
      case 4:
        return x.flatten(dice_.below(dim + 1), dim);
      case 5: {
        const int64_t factor = one_of({2, 3, 4, 8});
        if (size % factor != 0 || x.dim() > 4) return x.flatten();
        shape[dim] /= factor;
        shape.insert(dim + dice_.below(2), factor);
        return x.reshape(shape);
      }
      case 6: {
        const int added = dice_.below(x.dim() + 1);
        shape.insert(added, one_of({2, 3, 4}));
        return x.dim() > 4 || product(shape) > most_elements() ? x : x.unsqueeze(added).expand(shape);
      }
      default:
        std::reverse(shape.begin(), shape.end());
        return x.reshape(shape);
    }
  }

  // Recording.

  static std::string describe(In x) { return message(x.dtype(), x.shape(), " by ", x.strides()); }
  void note(std::string line) {
    if (pages_) page_all_out();
    outcome_.lines.push_back(std::move(line));
  }

  void keep(In x) {
    constexpr int most_kept = 8;
    note(message("  gives ", describe(x)));
    if (pool_.size() >= most_kept) pool_.erase(pool_.begin() + dice_.below(most_kept));
    pool_.push_back(x);
  }

  void read(In x) {
    note(message("read ", describe(x)));
    outcome_.readings.push_back({outcome_.lines.size() - 1, x.to_vector<double>()});
  }

  /// A call that is refused must be refused in the same words with fusion and without it.
  void attempt(Step step) {
    try {
      (this->*step)();
    } catch (const Error& error) {
      const ErrorKind kind = error.kind();
      if (kind != ErrorKind::dtype && kind != ErrorKind::value && kind != ErrorKind::autograd) throw;
      note(message("  throws ", error.what()));
    }
  }

  // The steps that compute a new tensor.

  void apply_unary() {
    const Tensor x = one_in(8) ? take() : take_floats();
    if (!one_in(5)) return keep(one_op_of(unary_ops)(x));
    const Tensor operand = has_special_values_ ? x : abs(x) + 0.25;
    keep(one_op_of(ops_for_positives)(operand));
  }

  void apply_binary() {
    const Tensor x = take();
    const Tensor y = one_in(4) ? Tensor() : partner_of(x);
    const Operand other = y.defined() ? Operand(y) : Operand(any_number());
    auto* op = one_in(10) ? one_op_of(comparisons) : one_op_of(arithmetic);
    keep(one_in(3) ? op(other, x) : op(x, other));
  }

  void apply_rarer() {
    const Tensor x = take_floats(), y = partner_of(x), z = partner_of(x);
    keep(one_op_of(rarer_ops)(x, y, z));
  }

  void choose() {
    const Tensor x = take(), y = partner_of(x), z = partner_of(x);
    const Tensor mask = z.dtype() == boolean ? z : one_op_of(comparisons)(z, 0.25);
    note("where");
    keep(one_in(3) ? where(mask, any_number(), x) : where(mask, x, y));
  }

  void convert() {
    const Tensor x = take();
    note("convert or copy");
    if (one_in(4)) return keep(one_in(2) ? x.clone() : x.contiguous());
    keep(x.to(one_of({float32, float32, float16, bfloat16, dtype_, dtype_, dtype_, float64, boolean})));
  }

  void view() {
    const Tensor x = take();
    note("view");
    keep(any_view(x));
  }

  void join() {
    const Tensor x = with_a_dim(take());
    const int dim = any_dim(x);
    const int64_t cut = one_in(2) ? x.size(dim) / 2 : dice_.below(x.size(dim));
    note("cat");
    if (one_in(2) || x.numel() > most_elements() / 2) {
      return keep(cat({x.slice(dim, cut) * 2, x.slice(dim, 0, cut)}, dim));
    }
    std::vector<Tensor> parts{x, partner_of(x).expand(x.shape())};
    if (x.dim() < 4 && one_in(4)) return keep(stack(parts, dice_.below(x.dim() + 1)));
    for (int more = one_of({0, 0, 1, 2, 3}); more > 0; --more) parts.push_back(x.narrow(dim, cut, 1) + more);
    keep(cat(parts, dim));
  }

  void add_border() {
    const Tensor x = with_a_dim(take());
    Shape amounts;
    for (int dim = x.dim() - 1; dim >= 0 && dim >= x.dim() - 2; --dim) {
      const bool grows = x.numel() / x.size(dim) < most_elements() / 8;
      for (int side = 0; side < 2; ++side) {
        const int amount = one_of({0, 0, 1, 1, 2, 4, -1});
        amounts.push_back((amount < 0 ? x.size(dim) > 2 : grows) ? amount : 0);
      }
    }
    note(message("pad ", amounts));
    keep(pad(x, std::vector<int64_t>(amounts.begin(), amounts.end()), one_of({0.0, -0.0, 1.5})));
  }

  void reduce() {
    Tensor x = with_a_dim(take_floats());
    if (one_in(3)) keep(x);
    if (one_in(2)) x = x * partner_of(x);
    Dims dims;
    if (!one_in(4)) dims.push_back(any_dim(x));
    if (!dims.empty() && dims[0] > 0 && one_in(4)) dims.push_back(dice_.below(dims[0]));
    note(message("along ", dims));
    auto* reduction = one_op_of(reductions);
    keep(reduction(x, dims, one_in(2)));
  }

  void normalize() {
    const Tensor x = with_a_dim(take_floats());
    const Shape row = x.size(-1);
    const Tensor weight = one_in(3) ? Tensor() : input(row, x.dtype());
    const Tensor bias = one_in(2) ? Tensor() : input(row, x.dtype());
    const int which = dice_.below(6);
    note(message("norm ", which));
    if (which == 0) return keep(layer_norm(x, row, weight, bias));
    if (which == 1) return keep(rms_norm(x, row, weight));
    if (which == 2) {
      const auto [total, normalized] = add_layer_norm(x, input(x.shape(), x.dtype()), row, weight, bias);
      keep(total);
      return keep(normalized);
    }
    const int dim = any_dim(x);
    if (which == 3) {
      const Tensor wide = x.to(float32);
      return keep((wide * rsqrt(mean(wide * wide, dim, true) + 1e-5)).to(x.dtype()));
    }
    const Tensor shifted = x - (which == 4 ? amax(x, dim, true) : mean(x, dim, true));
    if (which == 5) return keep(shifted / sqrt(mean(square(shifted), dim, true) + 1e-3));
    const Tensor powers = exp(shifted);
    keep(powers / sum(powers, dim, true));
  }

  /// Each of the ops that a product's kernel can take on may follow it.
  void finish_product(Tensor y, int channel_dim) {
    const auto per_channel = [&](DType dtype) { return input(y.size(channel_dim), dtype); };
    if (one_in(8)) keep(y);
    if (channel_dim == 1 && one_in(2)) {
      note("batch_norm");
      const DType dtype = one_in(2) ? y.dtype() : detail::wide_dtype(y.dtype());
      const Tensor centre = per_channel(dtype), spread = abs(per_channel(dtype)), weight = per_channel(dtype);
      y = batch_norm(y, centre, spread, weight, per_channel(dtype));
    } else if (channel_dim == y.dim() - 1 && one_in(3)) {
      y = y + per_channel(y.dtype());
    }
    if (one_in(2)) {
      note("residual");
      Tensor residual = one_in(4) ? partner_of(y) : input(y.shape(), y.dtype());
      if (y.dim() == 4 && residual.dim() == 4 && !y.is_contiguous()) residual = to_channels_last(residual);
      y = one_in(2) ? y + residual : residual + y;
    }
    switch (dice_.below(6)) {
      case 0:
        return keep(y.relu_());
      case 1:
        return keep(relu(y));
      case 2:
        return keep(one_in(2) ? gelu(y) : clamp(y, 0, 6));
      case 3:
        return keep(one_op_of(unary_ops)(y));
      default:
        return keep(y);
    }
  }

  void multiply() {
    Tensor x = with_a_dim(take_floats());
    if (x.dim() == 1) x = x.unsqueeze(0);
    if (x.size(-1) > 264) x = x.slice(-1, 0, 264);
    const int64_t rows = x.numel() / x.size(-1), wanted = one_of({1, 5, 8, 16, 32, 64});
    const int64_t columns = rows * wanted <= most_elements() ? wanted : 1;
    const Tensor weight = input({columns, x.size(-1)}, x.dtype()) * 0.25;
    const Tensor bias = one_in(2) ? Tensor() : input(columns, x.dtype());
    const Activation activation = one_of({Activation::none, Activation::none, Activation::relu, Activation::gelu});
    const bool is_linear = !one_in(3);
    note(is_linear ? "linear" : "matmul");
    Tensor y = is_linear ? linear(x, weight, bias, activation) : matmul(x, weight.t());
    finish_product(std::move(y), x.dim() - 1);
  }

  void convolve() {
    const int64_t channels = one_of({3, 8, 16}), side = one_of({1, 3}), groups = one_in(3) ? channels : 1;
    const int64_t filters = groups > 1 ? channels : one_of({5, 8, 16}), batch = one_of({1, 2});
    Tensor x = input({batch, channels, 5, one_of({4, 7})}, dtype_);
    if (one_in(2)) x = to_channels_last(x);
    if (one_in(2)) x = x * 0.5;
    const Tensor weight = input({filters, channels / groups, side, side}, dtype_);
    const Tensor bias = one_in(2) ? Tensor() : input(filters, dtype_);
    note("conv2d");
    Tensor y = conv2d(x, weight, bias, {.stride = one_of({1, 1, 2}), .padding = side / 2, .groups = groups});
    finish_product(std::move(y), 1);
  }

  /// Attention looks for the keys behind a pending copy.
  void attend() {
    const int64_t rows = one_of({1, 5, 16}), width = one_of({16, 64});
    const Tensor query = input({1, 4, rows, width}, dtype_);
    const Tensor distinct = input({1, 2, 1, 16, width}, dtype_).requires_grad_(one_in(2));
    const Tensor repeated = distinct.expand({1, 2, 2, 16, width}).reshape({1, 4, 16, width});
    note("attention");
    const Tensor result = scaled_dot_product_attention(query, repeated, repeated, {.is_causal = one_in(2)});
    keep(result.detach());
    if (distinct.requires_grad()) keep(grad({sum(square(result))}, {distinct})[0]);
  }

  /// The loss looks for the 16-bit logits behind a pending cast.
  void classify() {
    const Tensor x = with_a_dim(take_floats()).detach();
    const Tensor logits = x.reshape({-1, x.size(-1)}).detach().requires_grad_();
    const Tensor labels = randint(logits.size(1), {logits.size(0)}, device_);
    note("cross_entropy");
    const Tensor loss = cross_entropy(logits.to(float32), labels);
    keep(loss.detach());
    keep(grad({loss}, {logits})[0]);
  }

  /// Longer than one kernel can hold.
  void run_long_chain() {
    Tensor x = take_floats();
    const Tensor first = x, y = partner_of(x);
    const bool is_in_place = one_in(3);
    note(is_in_place ? "a long chain in place" : "a long chain");
    if (x.numel() > 1200) x = x.flatten().slice(0, 0, 1024);
    const Tensor term = x.shape() == first.shape() ? y : x;
    if (is_in_place) x = x.clone();
    for (int i = dice_.below(60); i >= 0; --i) x = is_in_place ? x.mul_(0.5).add_(term) : x * 0.5 + (term + i);
    keep(x);
  }

  void compute() {
    if (favors_reductions_ && one_in(3)) return attempt(one_of({&Self::reduce, &Self::reduce, &Self::normalize}));
    attempt(one_of({&Self::apply_unary, &Self::apply_unary, &Self::apply_unary, &Self::apply_binary,
                    &Self::apply_binary, &Self::apply_binary, &Self::apply_binary, &Self::apply_binary,
                    &Self::apply_rarer, &Self::choose, &Self::convert, &Self::view, &Self::view, &Self::view,
                    &Self::join, &Self::add_border, &Self::reduce, &Self::normalize, &Self::multiply}));
  }

  // The steps that write.

  void write() {
    const Tensor whole = take_floats();
    keep(whole);
    const Tensor target = one_in(3) ? any_view(whole) : whole;
    note(message("into ", describe(target)));
    for (int count = one_of({1, 1, 2, 3}); count > 0; --count) {
      const Tensor y = partner_of(target), z = partner_of(target);
      one_op_of(writes)(target, y, z);
    }
  }

  void write_over_neighbours() {
    const Tensor x = with_a_dim(take_floats());
    keep(x);
    const int dim = any_dim(x);
    const int64_t size = x.size(dim);
    if (size < 3) return;
    const int64_t length = one_in(3) ? size / 3 : size - 2, spacing = (size - length) / 2;
    const auto part = [&](int which) { return x.narrow(dim, which * spacing, length); };
    note("a stencil");
    one_op_of(writes)(part(1), part(0), part(2));
  }

  void compute_or_write() {
    one_in(5) ? attempt(one_of({&Self::write, &Self::write, &Self::write_over_neighbours})) : compute();
  }

  /// Puts the gradients of a few steps into the pool.
  void differentiate() {
    const Tensor first = take_floats().detach(), second = partner_of(first).to(first.dtype()).detach();
    const std::vector<Tensor> leaves{second.requires_grad_(), first.requires_grad_()};
    std::vector<Tensor> outer = std::exchange(pool_, leaves);
    note("forward");
    for (int count = 1 + dice_.below(6); count > 0; --count) one_in(3) ? compute_or_write() : compute();
    std::vector<Tensor> results = std::exchange(pool_, std::move(outer));
    std::erase_if(results, [](In each) { return !each.requires_grad() || each.is_leaf(); });
    if (results.empty()) return;
    const Tensor last = results.back();
    results.clear();
    note("backward");
    one_in(2) ? sum(last).backward() : last.backward(input(last.shape(), last.dtype()));
    if (one_in(2)) keep(last.detach());
    for (const Tensor& leaf : leaves) {
      if (leaf.grad().defined()) keep(leaf.grad());
    }
  }

  // What a program may do between two ops.

  void read_some() {
    const Tensor x = take();
    read(one_in(3) ? any_view(x) : x);
  }

  /// Takes a pointer to a tensor, and lends the same memory back to wick as another.
  void lend() {
    const Tensor x = take();
    note("lend");
    void* pointer = x.data<void>();
    keep(x);
    keep(from_blob(pointer, x.shape(), x.strides(), x.dtype(), {.device = device_, .deleter = [x](void*) {}}));
    lent_.emplace_back(x, pointer);
  }

  /// Reads the first element through a pointer that was taken earlier, and then clears it.
  void use_pointer() {
    if (lent_.empty()) return lend();
    const auto& [owner, pointer] = lent_[dice_.below(std::ssize(lent_))];
    const Tensor element = from_blob(pointer, {}, owner.dtype(), {.device = device_});
    read(element);
    if (device_.is_cuda()) {
      element.zero_();
    } else {
      std::memset(pointer, 0, element_size(owner.dtype()));
    }
  }

  void run_a_few() {
    for (int count = 1 + dice_.below(3); count > 0; --count) one_in(6) ? read_some() : compute_or_write();
  }

  void use_other_stream() {
    if (device_.is_cpu()) return;
    note("on another stream");
    const gpu::StreamGuard guard{gpu::Stream(device_)};
    run_a_few();
  }

  void use_other_thread() {
    note("on another thread");
    const RngState state{.seed = static_cast<uint64_t>(dice_.below(1000))};
    std::async(std::launch::async, [&] {
      const LocalRng generator(state);
      run_a_few();
    }).get();
  }

  void measure() {
    const int which = dice_.below(5);
    note(message("measure ", which));
    if (which == 0 && pool_.size() > 1) return evaluate({pool_.back(), pool_[dice_.below(std::ssize(pool_))]});
    if (which == 1) return detail::fusion::release_hoarded_memory();
    if (device_.is_cpu()) return detail::fusion::evaluate_all();
    if (which == 2) return (void)gpu::current_stream().record();
    if (which == 3) return gpu::synchronize();
    const Profile profile({.print = false});
    run_a_few();
  }

  void use_autocast() {
    note("under autocast");
    const Autocast guard(bfloat16);
    multiply();
    one_in(2) ? differentiate() : run_a_few();
  }

  void toggle() {
    note("toggle");
    if (one_in(2)) return set_allow_tf32(!is_tf32_allowed());
    set_fusion(false);
    run_a_few();
    set_fusion(fuses_);
  }

  /// The same steps on the same tensors, often enough for them to be replayed.
  void run_captured() {
    const std::vector<Tensor> arguments = pool_;
    const Dice start = dice_;
    const auto step = capture([&] {
      pool_ = arguments;
      dice_ = start;
      for (int i = 0; i < 4; ++i) compute_or_write();
    });
    for (int call = 0; call < 4; ++call) {
      note("a captured step");
      step();
      if (!pool_.empty()) read(pool_.back());
    }
  }

  void any_step() {
    if (!one_in(4)) return compute_or_write();
    attempt(one_of({&Self::differentiate, &Self::differentiate, &Self::differentiate, &Self::convolve,
                    &Self::run_long_chain, &Self::read_some, &Self::read_some, &Self::lend, &Self::use_pointer,
                    &Self::use_other_stream, &Self::use_other_thread, &Self::measure, &Self::measure, &Self::toggle,
                    &Self::run_captured, &Self::use_autocast, &Self::attend, &Self::classify}));
  }

  Dice dice_;
  Device device_;
  bool fuses_, pages_;
  DType dtype_;  ///< That of most tensors.
  bool has_special_values_;
  bool favors_reductions_;
  bool is_large_;  ///< Whether it has reductions that are split among blocks.
  std::vector<Tensor> pool_;
  std::vector<std::pair<Tensor, void*>> lent_;
  Outcome outcome_;
};

/// The switches that a program needs, or may change.
struct Switches {
  Switches() { use_deterministic_algorithms(true); }
  ~Switches() {
    use_deterministic_algorithms(false);
    set_allow_tf32(false);
  }
};

testing::AssertionResult failure_at(const Outcome& outcome, size_t line) {
  testing::AssertionResult failure = testing::AssertionFailure() << "the program so far:\n";
  for (size_t i = 0; i <= line && i < outcome.lines.size(); ++i) failure << "  " << outcome.lines[i] << "\n";
  return failure;
}

}  // namespace

Outcome run_random_program(uint64_t seed, Device device, int steps, bool fuses, bool pages) {
  const Fusion fusion(fuses);
  const Switches switches;
  const LocalRng generator({.seed = seed});
  return RandomProgram(seed, device, fuses, pages).run(steps);
}

Outcome run_each_traversal(Device device, bool fuses) {
  const Fusion fusion(fuses);
  const int64_t many = device.is_cuda() && !gpu_is_fake() ? 1 << 22 : 1 << 16;
  Outcome outcome;
  const auto run = [&](const char* name, const Shape& shape, DType dtype, Tensor (*formula)(In, In)) {
    const Tensor x = drawn(shape, device, 1).to(dtype), y = drawn(shape, device, 2).to(dtype);
    evaluate({x, y});
    outcome.lines.push_back(message(name, " of ", dtype, shape));
    outcome.readings.push_back({outcome.lines.size() - 1, formula(x, y).to_vector<double>()});
  };
  const auto softmax = [](In x, In y) {
    const Tensor powers = exp(x * y - amax(x * y, -1, true));
    return powers / sum(powers, -1, true);
  };
  const auto rows = [](In x, In y) { return mean(x * y, -1) + 1; };
  const auto columns = [](In x, In y) { return sum(x * y, -2) * 2; };
  const auto rotary = [](In x, In y) { return x * y + cat({-x.slice(1, 32), x.slice(1, 0, 32)}, 1) * y[0]; };

  run("softmax", {37, 8}, float32, softmax);
  run("softmax", {many / 1024, 264}, float16, softmax);
  run("softmax", {many / 4096, 4096}, bfloat16, softmax);
  run("softmax", {many / 512, 708}, float32, softmax);
  run("rows", {2, many / 2 - 4}, float32, rows);
  run("rows", {many / 16, 16}, bfloat16, rows);
  run("columns", {37, 8}, float32, columns);
  run("columns", {many / 64 - 3, 64}, bfloat16, columns);
  run("columns", {3, many / 64, 12}, float32, columns);
  run("least of columns", {many / 4, 4}, float32, [](In x, In y) { return amin(x + y, 0); });
  run("total", many - 4, float32, [](In x, In y) { return mean(square(x - y)); });
  run("largest", many, float16, [](In x, In y) { return amax(x / (y + 2)); });
  run("rows in place", {many / 512, 512}, float32, [](In x, In y) { return x.sub_(mean(x * y, 1, true)); });
  run("rotary", {many / 64, 64}, bfloat16, rotary);
  run("rotary with wide tables", {many / 1024, 16, 64}, bfloat16, [](In x, In y) {
    const Tensor table = y.narrow(1, 0, 1).to(float32) * 0.3;
    evaluate({table});
    return (x * table + cat({-x.slice(2, 32), x.slice(2, 0, 32)}, 2) * table).to(bfloat16);
  });
  run("vectors", many, float32, [](In x, In) { return relu(x * 2 + 1); });
  run("single elements", {many / 128, 33}, float16, [](In x, In y) { return where(x > y, x, y * 3).t() + 1; });
  return outcome;
}

testing::AssertionResult are_alike(const Outcome& actual, const Outcome& expected) {
  if (const auto [own, other] = std::ranges::mismatch(actual.lines, expected.lines);
      own != actual.lines.end() || other != expected.lines.end()) {
    return failure_at(actual, own - actual.lines.begin())
           << "but without fusion the last line is: " << (other != expected.lines.end() ? *other : "missing");
  }
  for (size_t i = 0; i < expected.readings.size(); ++i) {
    const std::vector<double>&own = actual.readings[i].elements, &other = expected.readings[i].elements;
    if (std::memcmp(own.data(), other.data(), own.size() * sizeof(double)) == 0) continue;
    for (size_t at = 0; at < own.size(); ++at) {
      const bool are_nan = std::isnan(own[at]) && std::isnan(other[at]);
      if (are_nan || std::bit_cast<uint64_t>(own[at]) == std::bit_cast<uint64_t>(other[at])) continue;
      return failure_at(actual, actual.readings[i].line)
             << "element " << at << " is " << own[at] << ", but without fusion it is " << other[at];
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace wick::test
