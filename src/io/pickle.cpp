#include "src/io/pickle.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "src/io/file_limits.h"

namespace wick::io {
namespace {

/// The instructions, by their names in Python's `pickletools`.
enum class Opcode : uint8_t {
  mark = '(',
  empty_tuple = ')',
  stop = '.',
  pop = '0',
  pop_mark = '1',
  dup = '2',
  binbytes = 'B',
  short_binbytes = 'C',
  binfloat = 'G',
  int_as_text = 'I',
  binint = 'J',
  binint1 = 'K',
  long_as_text = 'L',
  binint2 = 'M',
  none = 'N',
  binpersid = 'Q',
  reduce = 'R',
  binstring = 'T',
  short_binstring = 'U',
  binunicode = 'X',
  empty_list = ']',
  append = 'a',
  build = 'b',
  global = 'c',
  appends = 'e',
  binget = 'h',
  long_binget = 'j',
  obj = 'o',
  binput = 'q',
  long_binput = 'r',
  setitem = 's',
  tuple = 't',
  setitems = 'u',
  empty_dict = '}',
  proto = 0x80,
  newobj = 0x81,
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  newtrue = 0x88,
  newfalse = 0x89,
  long1 = 0x8a,
  long4 = 0x8b,
  short_binunicode = 0x8c,
  binunicode8 = 0x8d,
  binbytes8 = 0x8e,
  empty_set = 0x8f,
  additems = 0x90,
  frozenset = 0x91,
  newobj_ex = 0x92,
  stack_global = 0x93,
  memoize = 0x94,
  frame = 0x95,
  bytearray8 = 0x96,
};

const Pickled& absent_value() {
  static const Pickled value;
  return value;
}

class PickleReader {
 public:
  PickleReader(const InputFile& file, const Extent& extent) : file_(file), content_(file, extent) {}

  Pickle read() {
    other_ = &make(Pickled::other);
    for (Opcode opcode; (opcode = static_cast<Opcode>(next_number(1))) != Opcode::stop;) {
      if (++pickle_.instructions > max_pickle_instructions) refuse_size(max_pickle_instructions, " instructions");
      follow(opcode);
    }
    pickle_.root = pop();
    return std::move(pickle_);
  }

 private:
  void follow(Opcode opcode) {
    switch (opcode) {
      case Opcode::proto:
        if (next_number(1) > 5) file_.refuse("has a pickle of a protocol after 5; save it with pickle_protocol=2");
        return;
      case Opcode::frame:  // It only tells a reader how much to buffer.
        next_number(8);
        return;

      case Opcode::binfloat:
        next_number(8);
        [[fallthrough]];
      case Opcode::none:
        return stack_.push_back(other_);
      case Opcode::newtrue:
      case Opcode::newfalse:
        return push_integer(opcode == Opcode::newtrue ? 1 : 0);
      case Opcode::binint1:
        return push_integer(static_cast<int64_t>(next_number(1)));
      case Opcode::binint2:
        return push_integer(static_cast<int64_t>(next_number(2)));
      case Opcode::binint:
        return push_signed(4);
      case Opcode::long1:
        return push_signed(next_number(1));
      case Opcode::long4:
        return push_signed(next_number(4));
      case Opcode::int_as_text:
      case Opcode::long_as_text:
        return push_decimal(next_line());
      case Opcode::short_binstring:
      case Opcode::short_binbytes:
      case Opcode::short_binunicode:
        return push_string(next_bytes(next_number(1)));
      case Opcode::binstring:
      case Opcode::binbytes:
      case Opcode::binunicode:
        return push_string(next_bytes(next_number(4)));
      case Opcode::binbytes8:
      case Opcode::binunicode8:
      case Opcode::bytearray8:
        return push_string(next_bytes(next_number(8)));

      case Opcode::empty_tuple:
        return collect(Pickled::tuple, 0);
      case Opcode::tuple1:
        return collect(Pickled::tuple, 1);
      case Opcode::tuple2:
        return collect(Pickled::tuple, 2);
      case Opcode::tuple3:
        return collect(Pickled::tuple, 3);
      case Opcode::tuple:
      case Opcode::frozenset:
        return collect(Pickled::tuple, pop_mark());
      case Opcode::empty_list:
      case Opcode::empty_set:
        return collect(Pickled::list, 0);
      case Opcode::empty_dict:
        return collect(Pickled::dict, 0);
      case Opcode::append:
        return extend(1, /*has_keys=*/false);
      case Opcode::appends:
      case Opcode::additems:
        return extend(pop_mark(), /*has_keys=*/false);
      case Opcode::setitem:
        return extend(2, /*has_keys=*/true);
      case Opcode::setitems:
        return extend(pop_mark(), /*has_keys=*/true);

      case Opcode::global:
        push_string(next_line());
        push_string(next_line());
        [[fallthrough]];
      case Opcode::stack_global:
        return collect(Pickled::global, 2);
      case Opcode::obj:
        collect(Pickled::tuple, pop_mark() - 1);
        return push_object();
      case Opcode::newobj_ex:  // The keyword arguments become a second argument, after the tuple of the others.
        collect(Pickled::tuple, 2);
        [[fallthrough]];
      case Opcode::reduce:
      case Opcode::newobj:
        return push_object();
      case Opcode::build:
        return set_state();
      case Opcode::binpersid:
        return push_persistent();

      case Opcode::mark:
        return marks_.push_back(stack_.size());
      case Opcode::pop:
        pop();
        return;
      case Opcode::pop_mark:
        return stack_.resize(start_of_last(pop_mark()));
      case Opcode::dup:
        return stack_.push_back(top());
      case Opcode::binput:
        return remember(next_number(1));
      case Opcode::long_binput:
        return remember(next_number(4));
      case Opcode::memoize:
        return remember(memo_.size());
      case Opcode::binget:
        return recall(next_number(1));
      case Opcode::long_binget:
        return recall(next_number(4));
      default:
        file_.refuse("has a pickle with the instruction " + std::to_string(static_cast<int>(opcode)) +
                     ", which wick does not read; the file is corrupt, or was saved with pickle_protocol=0");
    }
  }

  /// At least one byte, and at most `most`. Good until the next call.
  std::string_view next_part(uint64_t most) {
    if (unread_.empty()) unread_ = buffer_ = content_.read_text(16 << 10);
    if (unread_.empty()) file_.refuse_as_cut_off("its pickle stops before its end");
    const std::string_view part = unread_.substr(0, most);
    unread_.remove_prefix(part.size());
    pickle_.bytes += part.size();
    if (pickle_.bytes > max_pickle_bytes) refuse_size(max_pickle_bytes, " bytes");
    return part;
  }

  /// The result grows as the bytes arrive, so a false length allocates nothing.
  std::string next_bytes(uint64_t count) {
    std::string bytes;
    while (bytes.size() < count) bytes += next_part(count - bytes.size());
    return bytes;
  }

  uint64_t next_number(size_t bytes) {
    uint64_t number = 0;
    for (size_t i = 0; i < bytes; ++i) number |= uint64_t{static_cast<uint8_t>(next_part(1)[0])} << (8 * i);
    return number;
  }

  std::string next_line() {
    std::string line;
    for (char letter; (letter = next_part(1)[0]) != '\n';) line += letter;
    return line;
  }

  Pickled& make(Pickled::Kind kind) {
    const auto position = static_cast<uint32_t>(pickle_.values->size());
    return pickle_.values->emplace_back(Pickled{kind, /*has_keys=*/kind == Pickled::dict, position});
  }

  Pickled& push(Pickled::Kind kind) { return *stack_.emplace_back(&make(kind)); }
  void push_integer(int64_t number) { push(Pickled::integer).number = number; }
  void push_string(std::string text) { push(Pickled::string).text = std::move(text); }

  void push_signed(uint64_t length) {
    const std::string bytes = next_bytes(length);
    if (length > sizeof(int64_t)) return stack_.push_back(other_);
    int64_t number = length > 0 && (bytes.back() & 0x80) != 0 ? -1 : 0;
    std::memcpy(&number, bytes.data(), length);
    push_integer(number);
  }

  void push_decimal(const std::string& digits) {
    int64_t number = 0;
    const bool fits = std::from_chars(digits.data(), digits.data() + digits.size(), number).ec == std::errc();
    fits ? push_integer(number) : stack_.push_back(other_);
  }

  void push_object() {
    const Pickled *arguments = pop(), *maker = pop();
    if (arguments->kind != Pickled::tuple) malformed("has arguments that are not a tuple");
    Pickled& object = push(Pickled::object);
    object.maker = maker;
    object.arguments = arguments;
  }

  void push_persistent() {
    const Pickled* description = pop();
    push(Pickled::persistent).arguments = description;
  }

  void set_state() {
    const Pickled* state = pop();
    if (top()->kind != Pickled::object || top()->state != nullptr) malformed("gives attributes to the wrong value");
    top()->state = state;
  }

  /// Where the top `count` values of the stack start. They must lie above the last mark.
  size_t start_of_last(size_t count) const {
    if (count > stack_.size() - (marks_.empty() ? 0 : marks_.back())) malformed("uses a value that it has not made");
    return stack_.size() - count;
  }

  Pickled* top() const { return stack_[start_of_last(1)]; }

  Pickled* pop() {
    Pickled* value = top();
    stack_.pop_back();
    return value;
  }

  /// Returns how many values lie above the mark.
  size_t pop_mark() {
    if (marks_.empty()) malformed("ends a sequence that it has not begun");
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  void move_items(size_t count, Pickled& container) {
    const size_t start = start_of_last(count);
    container.items.insert(container.items.end(), stack_.begin() + static_cast<ptrdiff_t>(start), stack_.end());
    stack_.resize(start);
  }

  /// Replaces the top `count` values with a new one that holds them.
  void collect(Pickled::Kind kind, size_t count) {
    Pickled& container = make(kind);
    move_items(count, container);
    stack_.push_back(&container);
  }

  /// Moves the top `count` values into the container below them.
  void extend(size_t count, bool has_keys) {
    Pickled& container = *stack_[start_of_last(count + 1)];
    if (container.kind == Pickled::object && container.items.empty()) container.has_keys = has_keys;
    const bool can_grow =
        container.kind == Pickled::object || container.kind == Pickled::list || container.kind == Pickled::dict;
    if (!can_grow || container.has_keys != has_keys || (has_keys && count % 2 != 0)) {
      malformed("adds items to a value that cannot take them");
    }
    move_items(count, container);
  }

  /// Writers number their values in order, so a slot far ahead could only serve to use up memory.
  void remember(uint64_t slot) {
    if (slot > pickle_.instructions + UINT8_MAX) malformed("numbers a value " + std::to_string(slot) + " out of turn");
    if (slot >= memo_.size()) memo_.resize(slot + 1);
    memo_[slot] = top();
  }

  void recall(uint64_t slot) {
    if (slot >= memo_.size() || memo_[slot] == nullptr) malformed("uses a value that it has not made");
    stack_.push_back(memo_[slot]);
  }

  [[noreturn]] void malformed(const std::string& problem) const { file_.refuse_as_corrupt("its pickle " + problem); }

  [[noreturn]] void refuse_size(uint64_t limit, const char* unit) const {
    file_.refuse("has a pickle past the limit of " + std::to_string(limit) + unit + "; save its tensors alone");
  }

  const InputFile& file_;
  Content content_;
  std::string buffer_;
  std::string_view unread_;
  Pickle pickle_;
  Pickled* other_ = nullptr;  ///< Stands for all values of that kind.
  std::vector<Pickled*> stack_, memo_;
  std::vector<size_t> marks_;
};

}  // namespace

const Pickled& Pickled::item(size_t index) const { return index < items.size() ? *items[index] : absent_value(); }

const Pickled& Pickled::argument(size_t index) const {
  return arguments != nullptr ? arguments->item(index) : absent_value();
}

const Pickled& Pickled::find(std::string_view key) const {
  for (size_t i = 0; has_keys && i < items.size(); i += 2) {
    if (items[i]->is(key)) return *items[i + 1];
  }
  return absent_value();
}

Pickle read_pickle(const InputFile& file, const Extent& extent) { return PickleReader(file, extent).read(); }

}  // namespace wick::io
