#include "src/io/pickled_tensors.h"

#include <algorithm>
#include <set>

#include "src/io/file_limits.h"

namespace wick::io {
namespace {

constexpr StorageType storage_types[] = {
    {"FloatStorage", "float32", 4},
    {"DoubleStorage", "float64", 8},
    {"HalfStorage", "float16", 2},
    {"BFloat16Storage", "bfloat16", 2},
    {"LongStorage", "int64", 8},
    {"IntStorage", "int32", 4},
    {"ShortStorage", "int16", 2},
    {"CharStorage", "int8", 1},
    {"ByteStorage", "uint8", 1},
    {"BoolStorage", "bool", 1},
    {"UntypedStorage", "uint8", 1},
    {"ComplexFloatStorage", "complex64", 8},
    {"ComplexDoubleStorage", "complex128", 16},
    {"QInt8Storage", "qint8", 1},
    {"QUInt8Storage", "quint8", 1},
    {"QInt32Storage", "qint32", 4},
    {"QUInt4x2Storage", "quint4x2", 1},
    {"QUInt2x4Storage", "quint2x4", 1},
};

/// Whether PyTorch would make a tensor by calling `function`.
bool makes_tensor(const Pickled& function) {
  const std::string_view module = function.module(), name = function.name();
  return ((module == "torch._utils" || module == "torch._tensor" || module == "torch.tensor") &&
          name.starts_with("_rebuild_")) ||
         (module == "torch.nn.parameter" && name == "Parameter");
}

bool is_tensor(const Pickled& value) { return value.kind == Pickled::object && makes_tensor(*value.maker); }

/// The parts of a NumPy array of numbers.
struct PickledArray {
  const Pickled *shape, *dtype, *bytes;
  bool is_column_major;
};

std::optional<PickledArray> as_array(const Pickled& value) {
  if (value.kind != Pickled::object || !value.maker->module().starts_with("numpy.")) return std::nullopt;
  PickledArray array = {};
  if (value.maker->name() == "_frombuffer") {
    array = {&value.argument(2), &value.argument(1), &value.argument(0), value.argument(3).is("F")};
  } else if (value.maker->name() == "_reconstruct" && value.state != nullptr) {
    array = {&value.state->item(1), &value.state->item(2), &value.state->item(4), value.state->item(3).number != 0};
  } else {
    return std::nullopt;
  }
  const bool has_numbers = array.dtype->argument(0).text.substr(0, 1).find_first_of("biufc") == 0;
  return has_numbers ? std::optional(array) : std::nullopt;
}

/// For each value, by its position, whether it is a tensor or holds one at any depth. Only those are ever visited, so
/// it does not matter how deep or circular the rest of a checkpoint is.
std::vector<uint8_t> find_tensor_holders(const std::deque<Pickled>& values) {
  struct Link {
    uint32_t holder, next;
  };
  std::vector<Link> links(1);  // Each value has a list of its holders, which ends at link 0.
  std::vector<uint32_t> first_link(values.size()), pending;
  for (const Pickled& value : values) {
    const auto link_to = [&](const Pickled* part) {
      if (part == nullptr) return;
      links.push_back({value.position, first_link[part->position]});
      first_link[part->position] = static_cast<uint32_t>(links.size() - 1);
    };
    for (const Pickled* item : value.items) link_to(item);
    link_to(value.arguments);
    link_to(value.state);
    if (is_storage(value) || is_tensor(value) || as_array(value)) pending.push_back(value.position);
  }
  std::vector<uint8_t> holds_tensor(values.size());
  while (!pending.empty()) {
    const uint32_t position = pending.back();
    pending.pop_back();
    if (holds_tensor[position] != 0) continue;
    holds_tensor[position] = 1;
    for (uint32_t link = first_link[position]; link != 0; link = links[link].next) {
      pending.push_back(links[link].holder);
    }
  }
  return holds_tensor;
}

/// Whether the elements follow one another with no gaps, in row-major or else in column-major order.
bool is_gapless(const Shape& shape, const Shape& strides, bool is_column_major) {
  int64_t expected = 1;
  for (int i = 0; i < shape.size(); ++i) {
    const int dim = is_column_major ? i : shape.size() - 1 - i;
    if (shape[dim] != 1 && strides[dim] != expected) return false;
    expected *= shape[dim];
  }
  return true;
}

/// Makes the entry for one tensor, storage or array.
class PickledEntry {
 public:
  PickledEntry(const InputFile& file, const Storages& storages, Entry& entry)
      : file_(file), storages_(storages), entry_(entry) {}

  void read_tensor(const Pickled& function, const Pickled& arguments) {
    const std::string_view name = function.name();
    const bool has_dtype = name == "_rebuild_tensor_v3";
    if (name == "_rebuild_tensor" || name == "_rebuild_tensor_v2" || has_dtype) {
      const Pickled& storage = arguments.item(0);
      set_shape(arguments.item(2));
      // A view can be marked as standing for its negative.
      const Pickled& marks = arguments.item(has_dtype ? 7 : 6);
      if (marks.items.size() > 4) malformed();
      if (marks.find("neg").number != 0) return set_foreign("negated", "save its resolve_neg()");
      set_type(has_dtype ? arguments.item(6).name() : storage_type(file_, storage).dtype);
      if (entry_.type != nullptr) place(storage, size_from(arguments.item(1)), sizes_from(arguments.item(3)));
    } else if (name == "_rebuild_qtensor") {
      set_shape(arguments.item(2));
      set_foreign(storage_type(file_, arguments.item(0)).dtype, "save its dequantize()");
    } else if (name.starts_with("_rebuild_sparse")) {
      set_foreign("sparse", "save its to_dense()");
    } else if (name == "_rebuild_meta_tensor_no_storage") {
      set_shape(arguments.item(1));
      set_foreign("meta", "give it elements before you save it");
    } else {
      set_foreign(name == "_rebuild_nested_tensor" ? "nested" : "custom", "save it as a plain tensor");
    }
  }

  /// A storage that was saved by itself is a tensor of one dimension.
  void read_storage(const Pickled& storage) {
    const Pickled& part = storage.argument(5);
    entry_.shape = {size_from(part.kind == Pickled::tuple ? part.item(2) : storage.argument(4))};
    set_type(storage_type(file_, storage).dtype);
    if (entry_.type != nullptr) place(storage, 0, {1});
  }

  void read_array(const PickledArray& array, std::shared_ptr<const std::string> bytes) {
    set_shape(*array.shape);
    const std::string code = array.dtype->argument(0).text.substr(0, 8);
    entry_.type = find_type(&StoredType::npy_name, code);
    if (entry_.type == nullptr) return set_foreign(code[0] == 'c' ? "complex" : code, nullptr);
    if (entry_.data_bytes() != bytes->size()) malformed();
    entry_.is_column_major = array.is_column_major;
    entry_.is_big_endian =
        entry_.type->bits > 8 && array.dtype->state != nullptr && array.dtype->state->item(1).is(">");
    entry_.bytes_in_memory = std::move(bytes);
  }

 private:
  int64_t size_from(const Pickled& value) const {
    if (value.kind != Pickled::integer || value.number < 0) malformed();
    return value.number;
  }

  /// From a tuple, or from a `torch.Size` that wraps one.
  Shape sizes_from(const Pickled& value) const {
    const Pickled& sizes = value.kind == Pickled::object ? value.argument(0) : value;
    if (sizes.kind != Pickled::tuple && sizes.kind != Pickled::list) malformed();
    Entry sized;
    sized.name = entry_.name;
    for (const Pickled* size : sizes.items) add_size(file_, sized, size_from(*size));
    return sized.shape;
  }

  void set_shape(const Pickled& value) { entry_.shape = sizes_from(value); }

  void set_type(std::string_view dtype) {
    if (dtype.empty()) malformed();
    entry_.type = find_type(&StoredType::name, dtype);
    if (entry_.type == nullptr || entry_.type->bits < 8) set_foreign(dtype, nullptr);
  }

  void set_foreign(std::string_view type, const char* remedy) {
    entry_.type = nullptr;
    entry_.foreign_type = type.substr(0, 64);
    entry_.remedy = remedy;
  }

  /// `offset` and `strides` count elements.
  void place(const Pickled& reference, int64_t offset, const Shape& strides) {
    const std::string& key = storage_key(file_, reference);
    const auto found = storages_.by_key.find(key);
    const std::string subject = "the storage " + quoted_text(key) + " of " + quoted_text(entry_.name);
    if (found == storages_.by_key.end()) file_.refuse_as_corrupt(subject + " is missing");
    const Storages::Storage& storage = found->second;
    const std::optional<uint64_t> bytes = entry_.data_bytes();
    if (!bytes || strides.size() != entry_.shape.size()) malformed();
    if (*bytes == 0) return;

    // Before PyTorch 0.4, a storage could itself be a part of another.
    const Pickled& part = reference.argument(5);
    bool overflows = part.kind == Pickled::tuple && __builtin_add_overflow(offset, size_from(part.item(1)), &offset);
    int64_t last = offset;
    for (int dim = 0; dim < strides.size(); ++dim) {
      int64_t reach = 0;
      overflows |= __builtin_mul_overflow(entry_.shape[dim] - 1, strides[dim], &reach);
      overflows |= __builtin_add_overflow(last, reach, &last);
    }
    const uint64_t size = entry_.type->bits / 8;
    if (overflows || static_cast<uint64_t>(last) >= storage.bytes / size) {
      file_.refuse_as_corrupt(subject + " has " + std::to_string(storage.bytes) + " bytes, too few for the shape " +
                              to_string(entry_.shape) + " with strides " + to_string(strides) + " at element " +
                              std::to_string(offset));
    }

    entry_.is_big_endian = storages_.is_big_endian && size > 1;
    if (!is_gapless(entry_.shape, strides, /*is_column_major=*/false)) {
      entry_.is_column_major = is_gapless(entry_.shape, strides, /*is_column_major=*/true);
      if (!entry_.is_column_major) entry_.strides = strides;
    }
    if (storage.extent.packing == Packing::none) {
      entry_.extent = {storage.extent.offset + offset * size, (last - offset + 1) * size};
    } else if (entry_.strides.empty() && *bytes == storage.bytes) {
      entry_.extent = storage.extent;
    } else {
      // PyTorch never compresses. Unpacking a storage anew for each of its views could take quadratic time.
      set_foreign("compressed view", "pack the archive without compression");
    }
  }

  [[noreturn]] void malformed() const {
    file_.refuse_as_corrupt("its description of " + quoted_text(entry_.name) + " is not that of a tensor");
  }

  const InputFile& file_;
  const Storages& storages_;
  Entry& entry_;
};

/// Walks from the root of a pickle to each of its tensors.
class TensorFinder {
 public:
  TensorFinder(const InputFile& file, const Pickle& pickle, const Storages& storages)
      : file_(file),
        storages_(storages),
        holds_tensor_(find_tensor_holders(*pickle.values)),
        steps_left_(min_pickle_steps + pickle_steps_per_instruction * pickle.instructions + pickle.bytes) {
    visit(*pickle.root, {});
  }

  std::vector<Entry> take_entries() { return std::move(entries_); }

 private:
  /// The state dict that a value belongs to.
  struct Scope {
    size_t key_start = 0;    ///< See `Entry::key_start`.
    bool is_module = false;  ///< If so, all that lies below belongs to the same state dict.
  };

  bool holds_tensor(const Pickled& value) const { return holds_tensor_[value.position] != 0; }

  Scope scope_here(Scope outer, bool is_module) const {
    return outer.is_module ? outer : Scope{name_.size(), is_module};
  }

  void visit(const Pickled& value, Scope scope) {
    if (!holds_tensor(value)) return;
    if (std::find(path_.begin(), path_.end(), &value) != path_.end()) {
      file_.refuse("has a cycle: " + quoted_text(name()) + " contains itself; save the model's state_dict() alone");
    }
    if (path_.size() == max_pickle_depth) {
      file_.refuse("nests its tensors deeper than the limit of " + std::to_string(max_pickle_depth) + " levels");
    }
    spend(1 + value.items.size());
    path_.push_back(&value);
    if (is_tensor(value)) {
      visit_tensor(value, scope);
    } else if (is_storage(value) || as_array(value)) {
      add(value, scope);
    } else if (value.kind == Pickled::object) {
      visit_object(value, scope);
    } else if (value.kind == Pickled::persistent) {
      visit(*value.arguments, scope);
    } else if (value.find("_modules").kind != Pickled::other && value.find("_parameters").kind != Pickled::other) {
      visit_module(value, scope_here(scope, /*is_module=*/true));
    } else {
      visit_items(value, scope);
    }
    path_.pop_back();
  }

  /// A key that is neither text nor an integer is replaced by its position.
  void visit_under(const Pickled& key, size_t position, const Pickled& value, Scope scope) {
    if (!holds_tensor(value)) return;
    const size_t length = name_.size();
    spend(key.text.size());
    name_ += '.';
    name_ += key.kind == Pickled::string
                 ? key.text
                 : std::to_string(key.kind == Pickled::integer ? key.number : static_cast<int64_t>(position));
    visit(value, scope);
    name_.resize(length);
  }

  void visit_items(const Pickled& container, Scope scope) {
    const std::vector<const Pickled*>& items = container.items;
    if (!container.has_keys) {
      for (size_t i = 0; i < items.size(); ++i) visit_under({}, i, *items[i], scope);
      return;
    }
    for (size_t i = 0; i < items.size(); i += 2) {
      // TorchScript's recurrent layers list their parameters a second time there.
      if (scope.is_module && items[i]->is("_flat_weights")) continue;
      visit_under(*items[i], i / 2, *items[i + 1], scope_here(scope, /*is_module=*/false));
    }
  }

  /// Takes from the attributes of an `nn.Module` what its `state_dict()` would.
  void visit_module(const Pickled& attributes, Scope scope) {
    // A set is a call with a list up to protocol 3.
    const Pickled& unsaved = attributes.find("_non_persistent_buffers_set");
    std::set<std::string_view> unsaved_names;
    for (const Pickled* name : (unsaved.kind == Pickled::object ? unsaved.argument(0) : unsaved).items) {
      spend(1 + name->text.size());
      unsaved_names.insert(name->text);
    }
    visit(attributes.find("_parameters"), scope);
    for_each_pair(attributes.find("_buffers"), [&](const Pickled& key, size_t position, const Pickled& buffer) {
      if (!unsaved_names.contains(key.text)) visit_under(key, position, buffer, scope);
    });
    visit(attributes.find("_modules"), scope);
    const Pickled packed = {.kind = Pickled::string, .text = "_packed_params"};  // The weights of a quantised layer.
    visit_under(packed, 0, attributes.find(packed.text), scope);
  }

  /// For a dict or an `OrderedDict`. Python 2 wrote the second as a call with a list of pairs.
  template <class Visit>
  void for_each_pair(const Pickled& dict, const Visit& visit_pair) {
    const bool has_items = dict.has_keys || dict.kind != Pickled::object;
    const size_t count = has_items ? dict.items.size() / 2 : dict.argument(0).items.size();
    for (size_t i = 0; i < count; ++i) {
      const Pickled& pair = has_items ? dict : dict.argument(0).item(i);
      const size_t at = has_items ? 2 * i : 0;
      spend(1 + pair.item(at).text.size());
      visit_pair(pair.item(at), i, pair.item(at + 1));
    }
  }

  /// Whatever its class, an object is just a container of its items, its arguments and its attributes.
  void visit_object(const Pickled& object, Scope scope) {
    const Pickled& maker = *object.maker;
    if (maker.module().starts_with("__torch__")) scope = scope_here(scope, /*is_module=*/true);
    if (maker.name() == "OrderedDict" && object.items.empty()) {
      for_each_pair(object, [&](const Pickled& key, size_t position, const Pickled& value) {
        visit_under(key, position, value, scope_here(scope, /*is_module=*/false));
      });
    } else {
      visit_items(object, scope);
      const bool wraps_one = object.arguments->items.size() == 1 || maker.module() == "torch.jit._pickle" ||
                             maker.module() == "torch.fx.graph_module";
      visit(wraps_one ? object.argument(0) : *object.arguments, scope);
    }
    if (object.state == nullptr || object.state == &object) return;
    // A class with `__slots__` has two dicts of attributes.
    const Pickled& state = *object.state;
    const bool has_slots = state.kind == Pickled::tuple && state.items.size() == 2 && state.item(1).has_keys;
    visit(has_slots ? state.item(0) : state, scope);
    if (has_slots) visit(state.item(1), scope);
  }

  void visit_tensor(const Pickled& tensor, Scope scope) {
    const std::string_view function = tensor.maker->name();
    const bool is_wrapper = function == "Parameter" || function.starts_with("_rebuild_parameter") ||
                            function.starts_with("_rebuild_device_tensor");
    is_wrapper&& holds_tensor(tensor.argument(0)) ? visit(tensor.argument(0), scope) : add(tensor, scope);
  }

  void add(const Pickled& value, Scope scope) {
    spend(name_.size());
    // Some classes keep each item as an attribute too.
    const auto [earlier, is_new] = named_.emplace(name_, &value);
    if (!is_new && earlier->second == &value) return;
    if (!is_new) file_.refuse("has two tensors that would both be named " + quoted_text(name()) + "; rename one");
    check_tensor_count(file_, entries_.size() + 1);
    Entry& entry = entries_.emplace_back();
    entry.name = name();
    entry.key_start = static_cast<uint32_t>(scope.key_start);
    PickledEntry reader(file_, storages_, entry);
    if (is_storage(value)) {
      reader.read_storage(value);
    } else if (const std::optional<PickledArray> array = as_array(value)) {
      reader.read_array(*array, bytes_from(*array->bytes));
    } else if (value.maker->name().starts_with("_rebuild_from_type")) {  // A subclass, or a tensor with attributes.
      reader.read_tensor(value.argument(0), value.argument(2));
    } else {
      reader.read_tensor(*value.maker, *value.arguments);
    }
    if (entry.type != nullptr) count_bytes(entry);
  }

  /// Up to protocol 2, bytes are a call that encodes a text whose letters are their values.
  std::shared_ptr<const std::string> bytes_from(const Pickled& value) {
    const bool is_text = value.kind == Pickled::object;
    const Pickled& source = is_text ? value.argument(0) : value;
    std::shared_ptr<const std::string>& known = array_bytes_[&source];
    if (known) return known;
    std::string bytes = is_text ? "" : source.text;
    for (std::string_view rest = source.text; is_text && !rest.empty();) {
      const Letter letter = first_letter(rest);
      if (letter.bytes == 0 || letter.code > UINT8_MAX) file_.refuse_as_corrupt("a NumPy array in it is damaged");
      bytes += static_cast<char>(letter.code);
      rest.remove_prefix(letter.bytes);
    }
    return known = std::make_shared<const std::string>(std::move(bytes));
  }

  /// Loading gives every view memory of its own, however few bytes of the file it stands for.
  void count_bytes(const Entry& entry) {
    view_bytes_ += *entry.data_bytes();
    if (view_bytes_ <= max_view_bytes_at_any_expansion || view_bytes_ / max_expansion <= file_.size()) return;
    file_.refuse("has views, such as " + quoted_text(entry.name) + ", that would expand its " +
                 std::to_string(file_.size()) + " bytes to " + std::to_string(view_bytes_) +
                 " or more, past the limit of 256 MiB or " + std::to_string(max_expansion) +
                 " times its size; save them with clone()");
  }

  /// Containers that hold one another several times can give a short pickle exponentially many names.
  void spend(uint64_t steps) {
    if (steps > steps_left_) {
      file_.refuse("repeats its containers more often than the limit allows; save the model's state_dict() alone");
    }
    steps_left_ -= steps;
  }

  std::string name() const { return name_.empty() ? unnamed : name_.substr(1); }

  const InputFile& file_;
  const Storages& storages_;
  std::vector<uint8_t> holds_tensor_;
  uint64_t steps_left_;
  uint64_t view_bytes_ = 0;
  std::vector<const Pickled*> path_;  ///< The values from the root to the present one.
  std::string name_;                  ///< Their keys, each after a dot.
  std::map<std::string, const Pickled*> named_;
  std::map<const Pickled*, std::shared_ptr<const std::string>> array_bytes_;
  std::vector<Entry> entries_;
};

}  // namespace

bool is_storage(const Pickled& value) { return value.kind == Pickled::persistent && value.argument(0).is("storage"); }

const std::string& storage_key(const InputFile& file, const Pickled& storage) {
  constexpr size_t longest = 256;  // PyTorch's keys are numbers.
  const Pickled& key = storage.argument(2);
  if (!is_storage(storage) || key.kind != Pickled::string || key.text.size() > longest) {
    file.refuse_as_corrupt("a tensor in it names no storage");
  }
  return key.text;
}

const StorageType& storage_type(const InputFile& file, const Pickled& storage) {
  const std::string_view name = storage.argument(1).name();
  for (const StorageType& type : storage_types) {
    if (type.class_name == name) return type;
  }
  file.refuse_as_corrupt("it has a storage of the unknown class " + quoted_text(name));
}

std::vector<Entry> find_pickled_tensors(const InputFile& file, const Pickle& pickle, const Storages& storages) {
  return TensorFinder(file, pickle, storages).take_entries();
}

}  // namespace wick::io
