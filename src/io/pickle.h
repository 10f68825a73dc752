#pragma once

// Reads Python's pickle format, protocols 1 to 5, as data. A pickle is a program that builds a value by importing and
// calling Python functions. This reader only records which name would be called with which arguments, so nothing is
// ever imported or run.

#include <deque>

#include "src/io/content.h"

namespace wick::io {

/// One value in a pickle. Values may be shared, and may contain themselves.
struct Pickled {
  enum Kind : uint8_t {
    other,       ///< None, a float, or an integer of more than 64 bits.
    integer,     ///< Or a bool.
    string,      ///< Text or bytes.
    tuple,       ///< Or a frozen set.
    list,        ///< Or a set.
    dict,        ///< Its items are keys and values in turn.
    global,      ///< A class or function. Its two items are strings: the module and the name.
    object,      ///< What calling `maker` with `arguments` would give. It may have items too.
    persistent,  ///< A reference to data outside the pickle, which `arguments` describes.
  };

  Kind kind = other;
  bool has_keys = false;  ///< Whether the items are keys and values in turn.
  uint32_t position = 0;  ///< In `Pickle::values`.
  int64_t number = 0;
  std::string text = {};
  std::vector<const Pickled*> items = {};
  const Pickled *maker = nullptr, *arguments = nullptr;
  const Pickled* state = nullptr;  ///< An object's attributes, usually as a dict. Null if it has none.

  /// These three give a value of kind `other` if there is no such thing, so that calls can be chained.
  const Pickled& item(size_t index) const;
  const Pickled& argument(size_t index) const;
  const Pickled& find(std::string_view key) const;

  bool is(std::string_view wanted) const { return kind == string && text == wanted; }
  /// The two parts of a global's name, and empty for any other kind.
  std::string_view module() const { return kind == global ? items[0]->text : std::string_view(); }
  std::string_view name() const { return kind == global ? items[1]->text : std::string_view(); }
};

struct Pickle {
  std::unique_ptr<std::deque<Pickled>> values = std::make_unique<std::deque<Pickled>>();
  const Pickled* root = nullptr;
  uint64_t bytes = 0;  ///< Its length, after any unpacking.
  uint64_t instructions = 0;
};

/// Reads the pickle at the start of `extent`, in time and memory that are linear in its length.
Pickle read_pickle(const InputFile& file, const Extent& extent);

}  // namespace wick::io
