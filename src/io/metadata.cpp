#include <charconv>
#include <cmath>

#include <wick/error.h>
#include <wick/metadata.h>

#include "src/io/json.h"

namespace wick {
namespace {

/// The shortest text that reads back as `number`. It has a point or an exponent, so that it reads back as no integer.
template <class Float>
std::string json_number(Float number) {
  if (!std::isfinite(number)) return "null";
  char digits[32];
  const std::string text(digits, std::to_chars(digits, std::end(digits), number).ptr);
  return text.find_first_of(".e") == text.npos ? text + ".0" : text;
}

}  // namespace

void MetadataField::expect(bool holds, const char* wanted) const {
  if (holds) return;
  throw Error(ErrorKind::io, "MetadataField: " + quoted_key_ + " is " + (is_array_ ? "an array of " : "one ") + type_ +
                                 ", but " + wanted + " is needed.");
}

int64_t MetadataField::size() const {
  return std::ssize(integers_) + std::ssize(reals_) + std::ssize(texts_) + std::ssize(arrays_);
}

int64_t MetadataField::integer() const {
  expect(!is_array_ && kind_ == Kind::integer, "an integer");
  expect(!is_too_large_, "one below 2^63");
  return integers_[0];
}

double MetadataField::real() const {
  expect(!is_array_ && (kind_ == Kind::real || kind_ == Kind::integer), "a number");
  return kind_ == Kind::real ? reals_[0] : static_cast<double>(integer());
}

bool MetadataField::boolean() const {
  expect(!is_array_ && kind_ == Kind::boolean, "a bool");
  return integers_[0] != 0;
}

const std::string& MetadataField::text() const {
  expect(!is_array_ && kind_ == Kind::text, "a string");
  return texts_[0];
}

const std::vector<int64_t>& MetadataField::integers() const {
  expect(is_array_ && (kind_ == Kind::integer || kind_ == Kind::boolean), "an array of integers");
  expect(!is_too_large_, "one of values below 2^63");
  return integers_;
}

const std::vector<double>& MetadataField::reals() const {
  expect(is_array_ && kind_ == Kind::real, "an array of floating-point numbers");
  return reals_;
}

const std::vector<std::string>& MetadataField::texts() const {
  expect(is_array_ && kind_ == Kind::text, "an array of strings");
  return texts_;
}

const std::vector<MetadataField>& MetadataField::arrays() const {
  expect(kind_ == Kind::array, "an array of arrays");
  return arrays_;
}

void MetadataField::append_json(std::string& to) const {
  if (is_array_) to += '[';
  for (int64_t i = 0; i < size(); ++i) {
    if (i > 0) to += ',';
    if (kind_ == Kind::integer) {
      to += is_too_large_ ? std::to_string(static_cast<uint64_t>(integers_[i])) : std::to_string(integers_[i]);
    } else if (kind_ == Kind::real) {
      to += std::string_view(type_) == "float32" ? json_number(static_cast<float>(reals_[i])) : json_number(reals_[i]);
    } else if (kind_ == Kind::boolean) {
      to += integers_[i] != 0 ? "true" : "false";
    } else if (kind_ == Kind::text) {
      to += io::json_string(io::is_utf8(texts_[i]) ? texts_[i] : io::escaped(texts_[i]));
    } else {
      arrays_[i].append_json(to);
    }
  }
  if (is_array_) to += ']';
}

std::string MetadataField::json() const {
  std::string text;
  append_json(text);
  return text;
}

}  // namespace wick
