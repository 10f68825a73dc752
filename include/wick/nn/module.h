#pragma once

// Modules, which give a model's tensors names so that they can be trained, moved and saved together. Your own module is
// a plain struct, with no constructor, macro or virtual function:
//
//     struct Block : nn::Module {
//       int width;
//       nn::Linear up{child("up"), width, 4 * width};
//       nn::Linear down{child("down"), 4 * width, width};
//       Tensor operator()(const Tensor& x) const { return x + down(gelu(up(x))); }
//     };
//     Block net{nn::root(), 256};
//
// The names form a tree, in which this model has "up.weight", "up.bias" and so on. Assignments keep it up to date:
//
//     net.up.weight = w;                           // "up.weight" is now w.
//     net.up = nn::Linear{nn::root(), 256, 1024};  // "up" is now the new layer.
//     Tensor t = net.up.weight;
//     t = t * 2;                                   // Changes only t.
//
// Assigning to a module's field puts the new value in the tree under the old name, so the tensors that the forward pass
// uses are the ones that are saved and trained. Assigning to a copy of a field changes only that copy.
//
// Many threads may run forward passes on one module, as long as no thread builds, moves, loads or updates it meanwhile.
// The tensors that a module gives out are its own, not copies. Nothing here waits for the GPU unless it says so.

#include <concepts>
#include <functional>
#include <iosfwd>
#include <map>
#include <memory>
#include <string>
#include <typeinfo>
#include <vector>

#include <wick/create.h>
#include <wick/offload.h>
#include <wick/ops/quantized.h>
#include <wick/tensor.h>

namespace WICK_API wick {

class TensorFile;

namespace nn {
class Module;
template <class Self>
class Typed;
}  // namespace nn

namespace detail {
class Cloner;
struct Branch;
struct ModuleAccess;
struct ModuleNode;

/// What is known about a `Module`: that it is a handle by itself, that it is a copy and so may be the base of a struct,
/// or that it is the base of a struct with members.
enum class HandleRole : uint8_t { plain, copy, base };

/// A struct that derives from `Module`, as the source of a copy or a move.
struct WholeModule {
  template <class Whole>
  WholeModule(const Whole& whole, bool is_moved)
      : base(whole), address(std::addressof(whole)), bytes(sizeof(Whole)), is_moved(is_moved) {}

  const nn::Module& base;
  const void* address;
  size_t bytes;
  bool is_moved;
};

/// The name of the function that constructs a `Module`. It shows whether that is a copy constructor written by hand.
struct Caller {
  explicit Caller(const char* name) : name(name) {}
  const char* name;
};

void assign_whole(nn::Module& to, const WholeModule& from) noexcept;

/// The struct that a `Module` is the base of.
struct LayerType {
  const std::type_info& id;
  size_t bytes;
};

/// While it lives, the modules and tensors that this thread copies get a new tree.
class Cloning {
 public:
  Cloning();
  ~Cloning();
  Cloning(const Cloning&) = delete;
  Cloning& operator=(const Cloning&) = delete;

  /// Copies the struct at `original` into `place`, saves that copy's bytes, and destroys it.
  using CopyOnce = void (*)(const void* original, void* place, void* bytes);
  /// Gives `copy` elements of its own, or throws if it could still reach those of `original`.
  void finish(const WholeModule& original, const WholeModule& copy, CopyOnce copy_once);

 private:
  Cloner* cloner_;
};
}  // namespace detail

/// A state dict with copies of the elements, each on its device, which later training leaves alone. Tied entries stay
/// tied. It does not wait.
[[nodiscard]] std::map<std::string, Tensor> clone_state(const std::map<std::string, Tensor>& state);

namespace nn {

/// Where a module puts its parameters and buffers.
struct Placement {
  std::optional<DType> dtype = {};  ///< For floating-point tensors. Unset, each keeps its own.
  Device device = cpu;
  /// Parameters get neither values nor memory until `load_state_dict`, which also ends this setting. Until then, a
  /// write to one does nothing, and any other use of its elements throws. Buffers keep the values that they are given.
  bool unloaded = false;
};

struct BufferOptions {
  bool persistent = true;   ///< If not, it is left out of the state dict, and so is neither saved nor loaded.
  bool keep_dtype = false;  ///< If so, neither the module's placement nor `to(dtype)` converts it.
};

struct NamedModule;

struct NamedTensor {
  std::string name;  ///< Such as "blocks.0.up.weight".
  Tensor tensor;
};

struct LoadOptions {
  bool strict = true;  ///< Whether missing and unexpected names are errors. A wrong shape always is.
  /// Gives each entry of the state its name in this module. An empty name leaves the entry out.
  std::function<std::string(const std::string& name)> rename = {};
};

struct LoadResult {
  std::vector<std::string> missing_keys;
  std::vector<std::string> unexpected_keys;
};

/// A handle to a node in a tree of names. Copies share the node, and so the weights, as copies of a `Tensor` do.
class Module {
 public:
  // Moving copies, so that no handle is ever empty.
  Module(const Module& other) noexcept;
  Module(Module&& other) noexcept;
  /// Assigning to a member of another module replaces that branch of the tree. While a copy of the old one is left that
  /// is in no tree, and so would run unsaved, the calls that list the tree throw.
  Module& operator=(const Module& other) noexcept;
  Module& operator=(Module&& other) noexcept;
  ~Module();

  /// \cond
  // This gives a module that is built without its scope, as in `Net net;` or `Net net{256};`, a readable error.
  template <class... Number>
  requires(sizeof...(Number) <= 1 && (std::is_arithmetic_v<Number> && ...)) Module(Number...) {
    static_assert(sizeof...(Number) > 1, WICK_SCOPE_REMEDY);
  }
  /// \endcond

  /// Takes only the handle of a layer or a model, and none of its members.
  template <std::derived_from<Module> Whole, int = 0>
  Module(const Whole& whole, detail::Caller /*unused*/ = detail::Caller("")) noexcept
      : node_(static_cast<const Module&>(whole).node_) {}

  // In a copy or move operation of your own, `Module(other)` or `Module::operator=(other)` begins a copy of the whole
  // module. Each member must then be copied or moved from `other`, or else the calls that list the tree throw.

  template <std::derived_from<Module> Whole, int = 1>  // Without the numbers, two constructors would have one symbol.
  requires(!std::same_as<Whole, Module>) explicit Module(
      const Whole& whole, detail::Caller caller = detail::Caller(__builtin_FUNCTION())) noexcept
      : Module(detail::WholeModule(whole, /*is_moved=*/false), caller, __PRETTY_FUNCTION__) {}
  template <std::derived_from<Module> Whole>
  requires(!std::same_as<Whole, Module> && !std::is_const_v<Whole>) explicit Module(
      Whole&& whole, detail::Caller caller = detail::Caller(__builtin_FUNCTION())) noexcept
      : Module(detail::WholeModule(whole, /*is_moved=*/true), caller, __PRETTY_FUNCTION__) {}
  template <std::derived_from<Module> Whole>
  Module& operator=(const Whole& whole) noexcept {
    detail::assign_whole(*this, {whole, /*is_moved=*/false});
    return *this;
  }
  template <std::derived_from<Module> Whole>
  requires(!std::is_const_v<Whole>) Module& operator=(Whole&& whole) noexcept {
    detail::assign_whole(*this, {whole, /*is_moved=*/true});
    return *this;
  }

  // Building. A name is not empty, has no dot, and is used once in its module. It is free again once its member has
  // been removed from a container.

  /// A new branch, with this module's placement and mode.
  Module child(const std::string& name) const;
  /// Makes a module that already exists a branch of this one too. Its tensors and mode stay as they are.
  void add_module(const std::string& name, const Module& module) const;
  void add_module(const std::string& name, Module&& module) const;
  /// Makes `value` a parameter, on this module's device and in its dtype, and returns it: `value` itself, moved in
  /// place, if it is a contiguous leaf of that dtype. So passing what `param` returned to another `param` ties the two.
  /// It has at least one element. The handle that you keep the result in is the member: a floating-point leaf that is
  /// assigned to it becomes the parameter, and is trained if the old one was. If the placement is `unloaded`, it loses
  /// its elements, unless it belongs to a module already.
  Tensor param(const std::string& name, const Tensor& value) const;
  /// The same for a tensor that is moved and saved but not trained, and may be empty.
  Tensor buffer(const std::string& name, const Tensor& value, const BufferOptions& options = {}) const;
  /// Replaces `member`, a parameter or buffer in this tree, by `source` of the same shape:
  /// `net.tie(net.head.weight, net.embed.weight)`. Unlike assignment, it also replaces whatever in this tree is tied to
  /// `member` already.
  void tie(Tensor& member, const Tensor& source) const;
  Placement placement() const;
  /// Sets what `summary` says that this module is, such as "Linear(784, 256)".
  void describe(const std::string& description) const;

  // Listing. A module's own tensors come first, then each child's, in the order of their making. A tied one comes
  // once.

  std::vector<Tensor> parameters() const;
  std::vector<NamedTensor> named_parameters() const;
  std::vector<Tensor> buffers() const;
  std::vector<NamedTensor> named_buffers() const;
  /// A table of the modules with their parameter counts, and the totals. Streams print it too.
  std::string summary() const;

  // Visiting. These give plain handles, in the order of their making. A module with several names comes once.

  /// This module, whose name is empty, and then all below it. Each comes before its children.
  std::vector<Module> modules() const;
  std::vector<NamedModule> named_modules() const;
  /// Only those that are directly below it.
  std::vector<Module> children() const;
  std::vector<NamedModule> named_children() const;
  /// Calls `function` with each of `modules()`.
  void apply(const std::function<void(const Module&)>& function) const;
  /// The layer that this handle stands for, or null if that is no `Layer`. The pointer is good until the layer is
  /// moved, replaced or destroyed. `Layer` is a built-in one, or a struct of your own that derives from `Typed`.
  ///
  ///     if (const auto* conv = module.as<nn::Conv2d>()) conv->weight.detach().normal_(0, 0.02);
  template <class Layer>
  const Layer* as() const {
    static_assert(std::is_base_of_v<Typed<Layer>, Layer>,
                  "as<T>() finds a struct T only if it derives from nn::Typed<T>");
    return static_cast<const Layer*>(find_layer(typeid(Layer)));
  }

  // Each of these acts on this module and all below it.

  void train(bool mode = true) const;
  void eval() const { train(false); }
  bool is_training() const;
  /// `false` freezes the parameters: they collect no gradients, and optimizers leave them alone.
  void requires_grad_(bool required = true) const;
  /// Makes the gradients undefined.
  void zero_grad() const;
  /// Moves parameters, buffers, gradients and optimizer state in place; see `move_to`.
  void to(Device device, Place place = Place::here()) const;
  /// Converts the floating-point ones in place, except buffers with `keep_dtype`; see `convert_to`.
  void to(DType dtype) const;
  /// As `to(device)`, for a model that does not fit there: its tensors are paged in as they are needed. See offload.h.
  void offload(Device device, const OffloadOptions& options = {}, Place place = Place::here()) const;
  /// Quantises the weight of each `Linear` and `Embedding` in place; see ops/quantized.h. Such a weight is no longer a
  /// parameter: its blocks are a buffer of the same name. An unloaded one is quantised as it is loaded. It waits, and
  /// changes nothing if it throws.
  void quantize(Quantization format, Place place = Place::here()) const;
  /// Makes each quantised weight a float parameter again, which is frozen.
  void dequantize() const;

  // Saving and loading.

  /// Aliases of the parameters and persistent buffers, a tied one under each of its names. To keep their present
  /// values, pass the result to `clone_state`.
  std::map<std::string, Tensor> state_dict() const;
  /// Copies `state`, from any device and dtype, into the parameters and buffers. A tied tensor needs only one of its
  /// names; given several, it waits to see that they agree. On a mismatch it lists them all and changes nothing. An
  /// alias from a `state_dict()` whose module has changed since then is a mismatch, as its old values are gone.
  /// The weight of a `Linear` or an `Embedding` takes quantised blocks as they are, and is then quantised.
  LoadResult load_state_dict(const std::map<std::string, Tensor>& state, const LoadOptions& options = {},
                             Place place = Place::here()) const;
  /// The same, but it reads each tensor from the file straight into its place, so no memory holds the model twice. If
  /// reading fails half-way, all that it was to load is left unloaded, and throws when it is used.
  LoadResult load_state_dict(const TensorFile& file, const LoadOptions& options = {},
                             Place place = Place::here()) const;

 private:
  friend Module root(const Placement& placement);
  friend struct detail::ModuleAccess;
  template <class Self>
  friend class Typed;
  explicit Module(const Placement& placement);
  explicit Module(std::shared_ptr<detail::ModuleNode> node) : node_(std::move(node)) {}
  /// `signature` spells the name of the struct.
  Module(const detail::WholeModule& whole, detail::Caller caller, const char* signature) noexcept;

  detail::ModuleNode& node() const;
  std::vector<NamedModule> list_modules(const char* op, bool only_children) const;
  const Module* find_layer(const std::type_info& type) const;
  void set_type(const detail::LayerType* type) noexcept;

  std::shared_ptr<detail::ModuleNode> node_;
  mutable std::shared_ptr<detail::Branch> branch_;  ///< The place in a tree that this handle came from, if any.
  const detail::LayerType* type_ = nullptr;         ///< Set by `Typed`.
  // The small fields come last. With padding at its end, a base is never built in place of the handle that `root` or
  // `child` returns, but is moved from it. That move is how a base is told from a plain handle.
  mutable bool is_member_ = false;  ///< Whether assigning to this handle changes that place.
  bool is_moved_from_ = false;
  bool is_origin_ = false;  ///< Whether `root` or `child` returned this very handle.
  mutable detail::HandleRole role_ = detail::HandleRole::plain;
};

struct NamedModule {
  std::string name;  ///< Such as "blocks.0.up".
  Module module;
};

/// A base to use in place of `Module`, so that `as<Self>()` finds the struct: `struct Block : nn::Typed<Block>`. The
/// built-in layers have it.
template <class Self>
class Typed : public Module {
 public:
  Typed(const Module& module) noexcept : Module(module) { mark(); }
  /// \cond
  template <class... Number>
  requires(sizeof...(Number) <= 1 && (std::is_arithmetic_v<Number> && ...)) Typed(Number... number)
      : Module(number...) {}
  /// \endcond
  Typed(const Typed& other) noexcept : Module(static_cast<const Module&>(other)) { mark(); }
  Typed(Typed&& other) noexcept : Module(static_cast<Module&&>(other)) { take_mark(other); }
  /// For a copy constructor of your own, as in `Module`.
  template <std::same_as<Self> Whole>
  explicit Typed(const Whole& whole, detail::Caller caller = detail::Caller(__builtin_FUNCTION())) noexcept
      : Module(whole, caller) {
    mark();
  }
  Typed& operator=(const Typed& other) noexcept {
    Module::operator=(static_cast<const Module&>(other));
    mark();
    return *this;
  }
  Typed& operator=(Typed&& other) noexcept {
    Module::operator=(static_cast<Module&&>(other));
    take_mark(other);
    return *this;
  }
  ~Typed() = default;

 private:
  void mark() noexcept {
    static constexpr detail::LayerType type{typeid(Self), sizeof(Self)};
    set_type(&type);
  }
  void take_mark(Typed& other) noexcept {
    other.set_type(nullptr);
    mark();
  }
};

/// A copy that shares nothing with `module`, as the top of a new tree. Every tensor in it is copied on its device,
/// whether or not it is a parameter or buffer. Ties, frozen parameters and modes stay as they are, and gradients are
/// left out. It throws for what the copy would still share, such as a layer behind a pointer or a lambda that captured
/// one.
template <std::derived_from<Module> M>
[[nodiscard]] M clone(const M& module) {
  static_assert(std::is_copy_constructible_v<M>,
                "nn::clone needs a module that can be copied: hold its layers by value");
  detail::Cloning cloning;
  M copy(module);  // NOLINT(performance-unnecessary-copy-initialization)
  cloning.finish({module, /*is_moved=*/false}, {copy, /*is_moved=*/false},
                 [](const void* from, void* place, void* bytes) {
                   const M* again = ::new (place) M(*static_cast<const M*>(from));
                   __builtin_memcpy(bytes, place, sizeof(M));
                   again->~M();
                 });
  return copy;
}

std::ostream& operator<<(std::ostream& stream, const Module& module);

/// The top of a new tree, in training mode.
Module root(const Placement& placement = {});
inline Module root(Device device) { return root({.device = device}); }
inline Module root(DType dtype) { return root({.dtype = dtype}); }

/// `count` modules `M{list.child("0"), arguments...}`, `M{list.child("1"), arguments...}` and so on.
template <class M, class... Arguments>
std::vector<M> repeat(const Module& list, Integer count, const Arguments&... arguments) {
  if (count < 0) throw Error(ErrorKind::value, "repeat: the count is " + std::to_string(count) + ", below 0.");
  std::vector<M> modules;
  // NOLINTNEXTLINE(performance-inefficient-vector-operation): reserving a wild count would throw no wick::Error
  for (int64_t i = 0; i < count; ++i) modules.push_back(M{list.child(std::to_string(i)), arguments...});
  return modules;
}

}  // namespace nn
}  // namespace wick
