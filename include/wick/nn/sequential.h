#pragma once

// A module that calls a list of layers in order. Whether a call shares memory with its input or waits for the GPU
// depends only on those layers. With no layers, it returns its input.

#include <wick/nn/module.h>
#include <wick/ops/elementwise.h>

namespace WICK_API wick {
namespace detail {

/// The layers of a `Sequential`. Its copies share them, except for those that `clone` makes.
class LayerList {
 public:
  struct Entry {
    std::function<Tensor(const Tensor&)> call;
    bool can_be_cloned;
  };

  LayerList();
  LayerList(const LayerList& other);
  LayerList(LayerList&& other) noexcept;  ///< It leaves `other` as it is.
  LayerList& operator=(const LayerList& other) = default;
  ~LayerList() = default;

  std::vector<Entry>& entries() const { return *entries_; }

 private:
  std::shared_ptr<std::vector<Entry>> entries_;
};

/// A recurrent layer that passes on only its output.
template <class Layer>
struct OutputOf {
  Layer layer;
  Tensor operator()(const Tensor& input) const { return layer(input).output; }
};

/// Whether the object, such as a lambda, has a word in it that could be a pointer.
bool may_hold_pointer(const void* object, size_t bytes);

}  // namespace detail

namespace nn {

/// Applies its layers in order. They are named by position, functions counting too. A recurrent layer passes on its
/// `output`.
///
///     nn::Sequential net{nn::root()};
///     net.add<nn::Linear>(784, 256).add(relu).add<Block>(256);
class Sequential : public Typed<Sequential> {
 public:
  using Layer = std::function<Tensor(const Tensor&)>;

  explicit Sequential(const Module& module);
  WICK_NEEDS_SCOPE(Sequential());

  /// Builds `M{branch, arguments...}` as the next layer.
  template <class M, class... Arguments>
  Sequential& add(const Arguments&... arguments) {
    return add_layer(M{unattached_child(), arguments...});
  }
  /// The same, so that a layer's options can be given in braces: `add<nn::Conv2d>(1, 32, 3, {.padding = 1})`.
  template <class M, class A, class Last = typename M::Options>
  Sequential& add(const A& a, const Last& last) {
    return add_layer(M{unattached_child(), a, last});
  }
  template <class M, class A, class B, class Last = typename M::Options>
  Sequential& add(const A& a, const B& b, const Last& last) {
    return add_layer(M{unattached_child(), a, b, last});
  }
  template <class M, class A, class B, class C, class Last = typename M::Options>
  Sequential& add(const A& a, const B& b, const C& c, const Last& last) {
    return add_layer(M{unattached_child(), a, b, c, last});
  }
  /// Adds a module that already exists, or a lambda. (The `int` keeps `add<M>` from choosing this one.)
  template <int = 0, class Callable, std::enable_if_t<std::is_class_v<Callable>, int> = 0>
  Sequential& add(const Callable& layer) {
    return add_layer(layer);
  }
  /// Adds a function of one tensor, such as `relu`.
  Sequential& add(Tensor (*function)(const Tensor&));
  Sequential& add(Tensor (*function)(const Tensor&, Approximate));  ///< For `gelu`.
  template <int = 0, class Result, class... Parameters>
  Sequential& add(Result (*function)(Parameters...)) {
    return add_layer(function);
  }
  /// Adds `function(x, arguments...)`, as in `add(leaky_relu, 0.2)`. A pointer to a function forgets its default
  /// arguments, so give them all, or add a lambda.
  template <int = 0, class... Parameters, class First, class... Others>
  Sequential& add(Tensor (*function)(const Tensor&, Parameters...), const First& first, const Others&... others) {
    if constexpr (std::is_invocable_v<decltype(function), const Tensor&, const First&, const Others&...>) {
      return append([=](const Tensor& input) { return function(input, first, others...); }, nullptr,
                    /*can_be_cloned=*/(is_plain_value<First> && ... && is_plain_value<Others>));
    } else {
      return add_layer(function);
    }
  }
  /// These two choose among the overloads of a name such as `pow` or `pad`, so that the error can name the remedy.
  template <int = 0, class... Parameters>
  Sequential& add(Tensor (*function)(Parameters...)) {
    return add_layer(function);
  }
  template <int = 0, class Second, class Third>
  Sequential& add(Tensor (*function)(const Tensor&, Second, Third)) {
    return add_layer(function);
  }

  /// Puts what `add` takes in place of a layer, under that one's name. A negative index counts from the end.
  template <class Callable, std::enable_if_t<std::is_class_v<Callable>, int> = 0>
  Sequential& replace(Integer index, const Callable& layer) {
    return take_only_layer(index, Sequential(root()).add_layer(layer));
  }
  Sequential& replace(Integer index, Tensor (*function)(const Tensor&));
  Sequential& replace(Integer index, Tensor (*function)(const Tensor&, Approximate));  ///< For `gelu`.
  /// The layer at that index, which must be an `M`. The reference is good until a layer is added or replaced.
  template <class M>
  const M& at(Integer index) const {
    const Layer& layer = layers_.entries()[position_of("at", index)].call;
    if (const M* found = layer.target<M>()) return *found;
    if (const auto* found = layer.target<detail::OutputOf<M>>()) return found->layer;
    refuse_type(index);
  }

  /// The layer at that index as a function, for running the layers one by one. It lasts as long as `at`'s result.
  const Layer& operator[](Integer index) const { return layers_.entries()[position_of("operator[]", index)].call; }

  int64_t size() const;
  Tensor operator()(const Tensor& input) const;

 private:
  template <class T>
  static constexpr bool is_plain_value = std::is_enum_v<T> || std::is_convertible_v<T, Scalar>;

  template <class Callable>
  Sequential& add_layer(const Callable& layer) {
    const Module* module = nullptr;
    if constexpr (std::is_base_of_v<Module, Callable>) module = &layer;
    const bool can_be_cloned =
        std::is_pointer_v<Callable> || module != nullptr ||
        (std::is_trivially_copyable_v<Callable> && !detail::may_hold_pointer(&layer, sizeof layer));
    if constexpr (requires(const Tensor& input) { layer(input).output; }) {
      return append(detail::OutputOf<Callable>{layer}, module, can_be_cloned);
    } else if constexpr (std::is_invocable_r_v<Tensor, Callable&, const Tensor&>) {
      return append(layer, module, can_be_cloned);
    } else {
      constexpr bool takes_one = std::is_invocable_v<Callable&, const Tensor&>;
      constexpr bool is_module = std::is_base_of_v<Module, Callable>;
      static_assert(!takes_one, "a layer of a Sequential must return one Tensor");
      static_assert(takes_one || !is_module, "a layer of a Sequential needs Tensor operator()(const Tensor&) const");
      static_assert(takes_one || is_module,
                    "a layer of a Sequential takes one tensor, and default arguments do not count: "
                    "write add(f, all its other arguments), or add([](const Tensor& x) { return f(x, ...); })");
      return *this;
    }
  }
  Module unattached_child() const;
  Sequential& append(Layer layer, const Module* module, bool can_be_cloned = true);
  Sequential& take_only_layer(int64_t index, const Sequential& donor);
  size_t position_of(const char* op, int64_t index) const;
  [[noreturn]] void refuse_type(int64_t index) const;

  detail::LayerList layers_;
};

}  // namespace nn
}  // namespace wick
