#include "src/text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <new>

#include "src/text/errors.h"
#include "src/text/unicode.h"

namespace wick::text::detail {
namespace {

/// Rewrites an expression of Oniguruma's so that PCRE2 finds the same matches.
class RegexTranslator {
 public:
  explicit RegexTranslator(std::string_view source) : source_(source), rest_(source) {}

  std::string translate() {
    while (!rest_.empty()) {
      if (take("\\")) {
        translate_escape();
      } else if (take("[")) {
        open_class();
      } else if (depth_ > 0 && take("]")) {
        if (--depth_ == 0) result_ += ']';
      } else {
        check_construct();
        result_ += rest_.front();
        rest_.remove_prefix(1);
      }
    }
    return result_;
  }

 private:
  bool take(std::string_view start) {
    const bool is_there = rest_.starts_with(start);
    if (is_there) rest_.remove_prefix(start.size());
    return is_there;
  }

  [[noreturn]] void refuse(std::string_view construct) const {
    refuse_file("its regular expression " + quoted_text(source_) + " has " + quoted_text(construct) +
                ", which wick does not support");
  }

  void check_construct() const {
    if (depth_ > 0) {
      if (rest_.starts_with("&&")) refuse("&&");
    } else if (rest_.starts_with("(*")) {
      refuse("(*");
    } else if (rest_.starts_with("(?")) {
      const std::string_view flags = rest_.substr(0, rest_.find_first_not_of("imxs-", 2));
      if (flags.find_first_of("mxs") != std::string_view::npos) refuse(flags);
    } else if (rest_.starts_with('{')) {
      // The two libraries disagree on {,n}, on {n,m}+ and on {n}?.
      const size_t close = rest_.find_first_not_of("0123456789,", 1);
      if (close == std::string_view::npos || rest_[close] != '}') return;
      const std::string_view repeat = rest_.substr(0, close + 2);
      const bool is_exact = repeat.find(',') == std::string_view::npos;
      if (repeat.starts_with("{,") || repeat.ends_with('+') || (is_exact && repeat.ends_with('?'))) refuse(repeat);
    }
  }

  /// A class inside another adds its members.
  void open_class() {
    if (depth_++ > 0) {
      if (rest_.starts_with('^') || rest_.starts_with(':')) refuse("[" + std::string(1, rest_.front()));
      return;
    }
    result_ += take("^") ? "[^" : "[";
    if (take("]")) result_ += "\\]";
  }

  void translate_escape() {
    if (rest_.empty()) refuse("\\");
    const char letter = rest_.front();
    rest_.remove_prefix(1);
    const bool is_negated = std::isupper(static_cast<unsigned char>(letter)) != 0;
    switch (letter) {
      case 's':
      case 'S':
        // PCRE2's \s also has U+180E.
        return add_class(R"(\t-\r\x{85}\p{Z})", is_negated, "\\S");
      case 'd':
      case 'D':
        return add_class(property("Nd"), is_negated, "\\D");
      case 'w':
      case 'W':
        return add_class(word_members(), is_negated, "\\W");
      case 'b':
      case 'B':
        return add_word_boundary(is_negated);
      case 'p':
      case 'P':
        return translate_property(is_negated);
      case 'u':
        result_ += "\\x{" + std::string(rest_.substr(0, 4)) + "}";
        return rest_.remove_prefix(std::min<size_t>(4, rest_.size()));
      case 'v':
        result_ += "\\x0b";
        return;
      case 'x':
        return copy_code_point();
      default:
        // Of the other letters, only these mean the same to both libraries.
        if (std::isalpha(static_cast<unsigned char>(letter)) != 0 &&
            std::string_view("tnrfaeAzZ").find(letter) == std::string_view::npos) {
          refuse(std::string{'\\', letter});
        }
        result_ += {'\\', letter};
    }
  }

  /// The text between the braces that come next.
  std::string_view take_braces(std::string_view escape) {
    const size_t close = rest_.find('}');
    if (!rest_.starts_with('{') || close == std::string_view::npos) refuse(escape);
    const std::string_view inside = rest_.substr(1, close - 1);
    rest_.remove_prefix(close + 1);
    return inside;
  }

  void copy_code_point() { result_ += rest_.starts_with('{') ? "\\x{" + std::string(take_braces("\\x")) + "}" : "\\x"; }

  void translate_property(bool is_negated) {
    std::string_view name = take_braces("\\p");
    if (name.starts_with('^')) {
      name.remove_prefix(1);
      is_negated = !is_negated;
    }
    add_class(property(name), is_negated, "\\P{" + std::string(name) + "}");
  }

  /// A property as members of a class, with the characters that are too new for PCRE2.
  static std::string property(std::string_view name) {
    // PCRE2 would give a script the punctuation that it shares with others too.
    const std::string as_script = "\\p{sc:" + std::string(name) + "}";
    if (name.size() > 2 && is_valid_regex(as_script)) {
      return as_script + (name == "Han" ? R"(\x{2b739}\x{2ebf0}-\x{2ee5d}\x{31350}-\x{323af})" : "");
    }
    std::string members = "\\p{" + std::string(name) + "}";
    for (const auto& [category, first, last] : tables::newer_categories) {
      if (!category.starts_with(name)) continue;
      char range[32];
      std::snprintf(range, sizeof range, "\\x{%x}-\\x{%x}", unsigned{first}, unsigned{last});
      members += range;
    }
    return members;
  }

  static bool is_valid_regex(const std::string& source) {
    int error = 0;
    size_t offset = 0;
    pcre2_code* code =
        pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(), PCRE2_UTF, &error, &offset, nullptr);
    const bool is_valid = code != nullptr;
    pcre2_code_free(code);
    return is_valid;
  }

  /// Outside a class, Oniguruma also takes Latin-1's superscripts and fractions for parts of words.
  std::string word_members() const {
    return property("L") + property("M") + property("Nd") + property("Nl") + property("Pc") +
           R"(\x{24b6}-\x{24e9}\x{1f130}-\x{1f149}\x{1f150}-\x{1f169}\x{1f170}-\x{1f189})" +
           (depth_ == 0 ? R"(\xb2\xb3\xb9\xbc-\xbe)" : "");
  }

  void add_word_boundary(bool is_negated) {
    if (depth_ > 0) refuse("\\b");
    const std::string word = "[" + word_members() + "])";
    result_ += "(?(?<=" + word + (is_negated ? "(?=" : "(?!") + word + "|" + (is_negated ? "(?!" : "(?=") + word + ")";
  }

  /// A class cannot hold another that is negated, so there PCRE2's own escape stands in.
  void add_class(const std::string& members, bool is_negated, const std::string& own_negation) {
    if (depth_ > 0) {
      result_ += is_negated ? own_negation : members;
    } else {
      result_ += (is_negated ? "[^" : "[") + members + "]";
    }
    if (result_.size() > most_bytes) refuse("too many classes");
  }

  static constexpr size_t most_bytes = size_t{1} << 20;

  std::string_view source_, rest_;
  std::string result_;
  int depth_ = 0;  ///< How many classes are open.
};

std::string pcre2_message(int error) {
  PCRE2_UCHAR message[128] = {};
  pcre2_get_error_message(error, message, sizeof message);
  return reinterpret_cast<char*>(message);
}

template <class T>
using Pcre2Owner = std::unique_ptr<T, void (*)(T*)>;

template <class T>
Pcre2Owner<T> owned(T* object, void (*release)(T*)) {
  if (object == nullptr) throw std::bad_alloc();
  return {object, release};
}

}  // namespace

struct Pattern::Compiled {
  Pcre2Owner<pcre2_code> code;
  bool is_machine_code;  ///< Some systems forbid making any.
};

Pattern Pattern::literal(std::string_view text) {
  if (text.empty()) refuse_file("it has an empty pattern");
  Pattern pattern;
  pattern.literal_ = text;
  return pattern;
}

Pattern Pattern::regex(std::string_view source) {
  const std::string translated = RegexTranslator(source).translate();
  const auto context = owned(pcre2_compile_context_create(nullptr), pcre2_compile_context_free);
  pcre2_set_newline(context.get(), PCRE2_NEWLINE_LF);
  int error = 0;
  size_t offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                                   PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &offset, context.get());
  if (code == nullptr) {
    refuse_file("its regular expression " + quoted_text(source) + " cannot be used: " + pcre2_message(error));
  }
  Pattern pattern;
  pattern.compiled_ = std::make_shared<Compiled>(
      Compiled{owned(code, pcre2_code_free), pcre2_jit_compile(code, PCRE2_JIT_COMPLETE) == 0});
  return pattern;
}

void Pattern::for_each_match(std::string_view text, TakeMatch take) const {
  if (!compiled_) {
    for (size_t start = 0; (start = text.find(literal_, start)) != std::string_view::npos; start += literal_.size()) {
      take(start, start + literal_.size());
    }
    return;
  }
  if (text.empty()) return;

  const auto match = owned(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const auto limits = owned(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  // One match may pass over all of the text several times. Beyond that, an expression is taking exponential time.
  pcre2_set_match_limit(limits.get(), std::min<size_t>(1'000'000 + 16 * text.size(), UINT32_MAX));
  pcre2_set_heap_limit(limits.get(), 1 << 20);  // In KiB.
  const size_t* const bounds = pcre2_get_ovector_pointer(match.get());
  const pcre2_code* const code = compiled_->code.get();
  const auto* const subject = reinterpret_cast<PCRE2_SPTR>(text.data());

  size_t last_end = std::string_view::npos;
  for (size_t start = 0;;) {
    // The machine code has a small stack, and the interpreter takes over where that is not enough.
    int status = compiled_->is_machine_code
                     ? pcre2_jit_match(code, subject, text.size(), start, 0, match.get(), limits.get())
                     : PCRE2_ERROR_JIT_STACKLIMIT;
    if (status == PCRE2_ERROR_JIT_STACKLIMIT) {
      status =
          pcre2_match(code, subject, text.size(), start, PCRE2_NO_JIT | PCRE2_NO_UTF_CHECK, match.get(), limits.get());
    }
    if (status == PCRE2_ERROR_NOMATCH) return;
    if (status < 0) refuse_text("the tokenizer's regular expression fails on this text: " + pcre2_message(status));

    // An empty match does not count directly after another match.
    if (bounds[1] != last_end) take(bounds[0], bounds[1]);
    start = last_end = bounds[1];
    if (start == text.size()) return;
    if (bounds[0] == bounds[1]) next_character(text, start);
  }
}

std::string Pattern::replace(std::string_view text, std::string_view replacement) const {
  std::string result;
  size_t copied = 0;
  for_each_match(text, [&](size_t start, size_t end) {
    result.append(text.substr(copied, start - copied)).append(replacement);
    copied = end;
  });
  return result.append(text.substr(copied));
}

bool Pattern::is_found_in(std::string_view text) const {
  bool is_found = false;
  for_each_match(text, [&](size_t, size_t) { is_found = true; });
  return is_found;
}

}  // namespace wick::text::detail
