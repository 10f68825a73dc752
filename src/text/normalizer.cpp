#include "src/text/normalizer.h"

#include <cstring>

#include "src/text/errors.h"

namespace wick::text::detail {
namespace {

/// A step that calls `rewrite(result, character)` for each character, to append what becomes of it.
template <class Rewrite>
Normalizer::Step for_each_character(Rewrite rewrite) {
  return [rewrite](std::string_view text, bool& is_first) {
    std::string result;
    result.reserve(text.size());
    for (size_t position = 0; position < text.size();) {
      rewrite(result, next_character(text, position));
      if (result.empty()) is_first = false;
    }
    return result;
  };
}

Normalizer::Step removing(std::span<const tables::Range> marks) {
  return for_each_character([marks](std::string& result, char32_t code) {
    if (code < 0x80 || !is_in(marks, code)) append_character(result, code);
  });
}

Normalizer::Step lowercasing() {
  return for_each_character([](std::string& result, char32_t code) { append_lowercase(result, code); });
}

Normalizer::Step converting_to(NormalForm form) {
  return [form](std::string_view text, bool&) { return to_normal_form(text, form); };
}

Normalizer::Step replacing(const Part& part) {
  return
      [pattern = part["pattern"].pattern(), content = part["content"].text()](std::string_view text, bool& is_first) {
        if (is_first) {
          // The content takes the place of the match's last character.
          pattern.for_each_match(text, [&](size_t start, size_t end) {
            if (start == 0 && count_characters(text.substr(0, end)) > (content.empty() ? 0U : 1U)) is_first = false;
          });
        }
        return pattern.replace(text, content);
      };
}

Normalizer::Step stripping(bool left, bool right) {
  return [=](std::string_view text, bool& is_first) {
    if (right) text = text.substr(0, length_without_white_space(text));
    const size_t start = left ? skip_white_space(text, 0) : 0;
    if (start > 0) is_first = false;
    return std::string(text.substr(start));
  };
}

void clean_for_translation(std::string& result, char32_t code) {
  constexpr tables::Range removed[] = {{0x1, 0x8}, {0xb, 0xb}, {0xe, 0x1f}, {0x7f, 0x7f}, {0x8f, 0x8f}, {0x9f, 0x9f}};
  constexpr tables::Range spaces[] = {{0x9, 0xd},       {0x1680, 0x1680}, {0x200b, 0x200f}, {0x2028, 0x2029},
                                      {0x2581, 0x2581}, {0xfeff, 0xfeff}, {0xfffd, 0xfffd}};
  if (!is_in(removed, code)) append_character(result, is_in(spaces, code) ? ' ' : code);
}

/// SentencePiece's table of replacements. It is a size in bytes, a double-array trie of that size, and then the
/// replacements, each with a zero byte after it.
class CharacterMap {
 public:
  explicit CharacterMap(const Part& part) {
    const std::string bytes = part.bytes();
    uint32_t size = 0;
    if (bytes.size() >= sizeof size) std::memcpy(&size, bytes.data(), sizeof size);
    if (size == 0 || size % sizeof size != 0 || size > bytes.size() - sizeof size) part.refuse("is cut off or damaged");
    units_.resize(size / sizeof size);
    std::memcpy(units_.data(), bytes.data() + sizeof size, size);
    replacements_ = bytes.substr(sizeof size + size);
    if (!is_valid_text(replacements_)) part.refuse("has replacements that are not UTF-8");
  }

  /// The package looks a short cluster up as a whole, and the characters of any other one by one.
  std::string operator()(std::string_view text, bool&) const {
    constexpr size_t longest_cluster = 5;
    std::string result;
    result.reserve(text.size());
    for (size_t start = 0, end = 0; start < text.size(); start = end) {
      end = end_of_grapheme(text, start);
      if (end - start <= longest_cluster && append_replacement(text.substr(start, end - start), result)) continue;
      for (size_t position = start; position < end; start = position) {
        next_character(text, position);
        const std::string_view character = text.substr(start, position - start);
        if (!append_replacement(character, result)) result += character;
      }
    }
    return result;
  }

 private:
  uint32_t unit_at(size_t index) const {
    if (index >= units_.size()) refuse_damage();
    return units_[index];
  }

  [[noreturn]] static void refuse_damage() { refuse_file("the tokenizer's precompiled_charsmap is damaged"); }

  /// Appends the replacement for the shortest start of `key` that has one, and says whether there was one.
  bool append_replacement(std::string_view key, std::string& result) const {
    constexpr uint32_t label_bits = 0x800000ff, has_leaf_bit = 0x100, is_far_bit = 0x200, value_bits = 0x7fffffff;
    const auto offset = [](uint32_t unit) { return size_t{unit >> 10} << ((unit & is_far_bit) != 0 ? 8 : 0); };
    size_t node = offset(units_[0]);
    for (const unsigned char byte : key) {
      node ^= byte;
      const uint32_t unit = unit_at(node);
      if (byte == 0 || (unit & label_bits) != byte) return false;
      node ^= offset(unit);
      if ((unit & has_leaf_bit) == 0) continue;
      const size_t start = unit_at(node) & value_bits;
      if (start >= replacements_.size() || continues_character(replacements_[start])) refuse_damage();
      result += replacements_.c_str() + start;
      return true;
    }
    return false;
  }

  std::vector<uint32_t> units_;
  std::string replacements_;
};

}  // namespace

Normalizer::Normalizer(const Part& part) {
  for (const Part& step : part.steps("normalizers")) add_step(step);
}

void Normalizer::add_step(const Part& part) {
  const std::string& type = part.type();
  if (type == "BertNormalizer") {
    add_bert_steps(part);
  } else if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    steps_.push_back(converting_to({.is_compatible = type[2] == 'K', .is_composed = type.back() == 'C'}));
  } else if (type == "Lowercase") {
    steps_.push_back(lowercasing());
  } else if (type == "StripAccents") {
    steps_.push_back(removing(tables::marks));
  } else if (type == "Strip") {
    steps_.push_back(stripping(part["strip_left"].flag_or(true), part["strip_right"].flag_or(true)));
  } else if (type == "Replace") {
    steps_.push_back(replacing(part));
  } else if (type == "Prepend") {
    steps_.emplace_back(
        [start = part["prepend"].text()](std::string_view text, bool&) { return start + std::string(text); });
  } else if (type == "Precompiled") {
    steps_.emplace_back(CharacterMap(part["precompiled_charsmap"]));
  } else if (type == "Nmt") {
    steps_.push_back(for_each_character(clean_for_translation));
  } else if (type == "ByteLevel") {
    steps_.emplace_back([](std::string_view text, bool&) { return spell_bytes(text); });
  } else {
    part.refuse_type();
  }
}

void Normalizer::add_bert_steps(const Part& part) {
  static constexpr tables::Range chinese[] = {{0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},
                                              {0x20000, 0x2a6df}, {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf},
                                              {0x2f800, 0x2fa1f}};
  const bool cleans = part["clean_text"].flag_or(true);
  const bool spaces_chinese = part["handle_chinese_chars"].flag_or(true);
  steps_.push_back(for_each_character([=](std::string& result, char32_t code) {
    if (code >= ' ' && code <= '~') return result.push_back(static_cast<char>(code));
    if (cleans && is_in(tables::controls, code)) return;
    const bool stands_alone = spaces_chinese && is_in(chinese, code);
    if (stands_alone) result += ' ';
    append_character(result, cleans && is_white_space(code) ? ' ' : code);
    if (stands_alone) result += ' ';
  }));
  const bool lowers = part["lowercase"].flag_or(true);
  if (part["strip_accents"].flag_or(lowers)) {
    steps_.push_back(converting_to({}));
    steps_.push_back(removing(tables::accents));
  }
  if (lowers) steps_.push_back(lowercasing());
}

Piece Normalizer::normalize(Piece piece, std::string& storage) const {
  // Steps that each lengthen the text could fill all memory between them.
  const size_t most_bytes = 4096 + 64 * piece.text.size();
  for (const Step& step : steps_) {
    if (piece.text.empty()) break;
    piece.text = storage = step(piece.text, piece.is_first);
    if (storage.size() > most_bytes) refuse_file("the tokenizer's normalizer makes the text over 64 times as long");
  }
  return piece;
}

}  // namespace wick::text::detail
