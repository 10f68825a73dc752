#pragma once

// The typed metadata of a GGUF file, as `TensorFile::field` gives it.
//
//     const TensorFile file("model.gguf");
//     int64_t layers = file.field("llama.block_count").integer();
//     const std::vector<std::string>& tokens = file.field("tokenizer.ggml.tokens").texts();

#include <cstdint>
#include <string>
#include <vector>

#include <wick/export.h>

namespace WICK_API wick {

namespace detail {
class GgufHeader;
}

/// One value, or an array of values of one type. Asking for another type than it has throws an `Error` with its key.
class MetadataField {
 public:
  /// Such as "uint32", "float32", "bool" or "string". For an array it is that of the elements, which may be "array".
  std::string stored_type() const { return type_; }
  bool is_array() const { return is_array_; }
  /// How many elements an array has. It is 1 for a single value.
  int64_t size() const;

  /// For an integer of any width, below 2^63.
  int64_t integer() const;
  /// For a floating-point number or an integer.
  double real() const;
  bool boolean() const;
  /// The file's bytes, which are not checked to be UTF-8.
  const std::string& text() const;

  /// For an array of integers, or of booleans as 0 and 1.
  const std::vector<int64_t>& integers() const;
  const std::vector<double>& reals() const;
  const std::vector<std::string>& texts() const;
  const std::vector<MetadataField>& arrays() const;

  /// The value or the whole array as JSON text. A string that is not UTF-8 has its bytes escaped, as in "\\xff", and a
  /// number that is not finite is null.
  std::string json() const;

 private:
  friend class detail::GgufHeader;
  enum class Kind : uint8_t { integer, real, boolean, text, array };

  void expect(bool holds, const char* wanted) const;
  void append_json(std::string& to) const;

  std::string quoted_key_;
  const char* type_ = "";
  Kind kind_ = Kind::integer;
  bool is_array_ = false;
  bool is_too_large_ = false;  ///< Whether an integer is 2^63 or more, and so has wrapped around.
  std::vector<int64_t> integers_;
  std::vector<double> reals_;
  std::vector<std::string> texts_;
  std::vector<MetadataField> arrays_;
};

}  // namespace wick
