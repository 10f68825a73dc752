#include "src/cuda/program/ptx_writer.h"

#include "src/core/check.h"

namespace wick::detail {
namespace {

constexpr const char* prefixes[] = {"%w", "%a", "%q"};

std::string joined(const std::vector<Register>& registers) {
  std::string text;
  for (const Register& each : registers) text += (text.empty() ? "" : ", ") + each;
  return text;
}

std::string key_for(std::string_view instruction, const std::vector<Register>& operands) {
  return std::string(instruction) + " " + joined(operands);
}

/// What `text` has after the first `open`, up to the next `close`.
std::string_view between(std::string_view text, std::string_view open, std::string_view close) {
  text.remove_prefix(text.find(open) + open.size());
  return text.substr(0, text.find(close));
}

/// The position of the word that an address such as `[name+8]` stands for.
size_t word_in_brackets(std::string_view text) {
  const std::string_view address = between(text, "[", "]");
  const size_t plus = address.find('+');
  return plus == std::string_view::npos ? 0 : std::stoul(std::string(address.substr(plus + 1))) / sizeof(uint32_t);
}

/// The word of `text` that ends just before `end`.
std::string_view word_before(std::string_view text, size_t end) {
  const size_t start = text.rfind(' ', end) + 1;
  return text.substr(start, end - start);
}

}  // namespace

std::string vector_of(const std::vector<Register>& registers) {
  return registers.size() == 1 ? registers[0] : "{" + joined(registers) + "}";
}

Register PtxWriter::fresh(Type type) {
  const auto kind = static_cast<int>(type);
  return prefixes[kind] + std::to_string(registers_[kind]++);
}

void PtxWriter::line(const std::string& text) { body_ += text + "\n"; }

Register PtxWriter::compute(std::string_view instruction, const std::vector<Register>& operands, Type type) {
  std::vector<Register>& result = known_[key_for(instruction, operands)];
  if (result.empty()) {
    result = {fresh(type)};
    line(std::string(instruction) + " " + result[0] + ", " + joined(operands) + ";");
  }
  return result[0];
}

void PtxWriter::remember(std::string_view instruction, const std::vector<Register>& operands, const Register& result) {
  known_[key_for(instruction, operands)] = {result};
}

Register PtxWriter::parameter(size_t offset, Type type) {
  return compute(type == Type::word ? "ld.param.b32" : "ld.param.b64", {"[data+" + std::to_string(offset) + "]"}, type);
}

std::vector<Register> PtxWriter::load(std::string_view instruction, const std::string& address, int count,
                                      const Register& guard) {
  std::vector<Register>& words = known_[key_for(instruction, {address, guard})];
  if (!words.empty()) return words;
  for (int i = 0; i < count; ++i) {
    words.push_back(fresh());
    if (!guard.empty()) line("mov.b32 " + words.back() + ", 0;");
  }
  line((guard.empty() ? "" : "@" + guard + " ") + std::string(instruction) + " " + vector_of(words) + ", " + address +
       ";");
  return words;
}

// In the library, a function's definition comes after its declaration, and runs up to the next function.
std::string_view PtxWriter::body_of(const std::string& name) {
  std::string_view& body = bodies_[name];
  if (!body.empty()) return body;
  const size_t last_mention = library_.rfind(name);
  WICK_CHECK(last_mention != std::string_view::npos, gpu, "the formulas' PTX has no function ", name);
  const size_t start = library_.find("\n{\n", library_.rfind("\n.func", last_mention)) + 3;
  return body = library_.substr(start, library_.rfind("\n}", library_.find("\n.func", last_mention)) + 1 - start);
}

// The driver's compiler would leave a call as it is, so the function's text is copied, with moves for its parameters.
std::vector<Register> PtxWriter::call(const std::string& name, const std::vector<Register>& arguments, int results) {
  std::vector<Register>& words = known_[key_for(name, arguments)];
  if (!words.empty()) return words;
  for (int i = 0; i < results; ++i) words.push_back(fresh());
  line("{");
  for (std::string_view rest = body_of(name); !rest.empty();) {
    const std::string_view text = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(text.size() + 1);
    if (text.starts_with("ld.param.")) {
      line(message("mov.b32 %", between(text, "%", ","), ", ", arguments.at(word_in_brackets(text)), ";"));
    } else if (text.starts_with("st.param.")) {
      line(message("mov.b32 ", words.at(word_in_brackets(text)), ", ", between(text, "], ", ";"), ";"));
    } else {
      line(text == "ret;" ? "bra $end;" : std::string(text));
    }
  }
  line("$end:\n}");
  return words;
}

std::string PtxWriter::finish(int capability, size_t parameter_bytes, int most_threads, int least_blocks) const {
  // The version is that of CUDA 12.0, so that a driver which is older than the toolkit takes it too.
  std::string text = message(".version 8.0\n.target sm_", capability, "\n.address_size 64");
  for (const std::string_view space : {"\n.global ", "\n.shared "}) {
    for (size_t at = library_.find(space); at != std::string_view::npos; at = library_.find(space, at + 1)) {
      const std::string_view variable = library_.substr(at, library_.find('\n', at + 1) - at);
      if (body_.find(word_before(variable, variable.find('['))) != std::string::npos) text += variable;
    }
  }
  return message(text, "\n.visible .entry fused(.param .align 8 .b8 data[", parameter_bytes, "]) .maxntid ",
                 most_threads, least_blocks > 0 ? message(" .minnctapersm ", least_blocks) : "", " {\n.reg .b32 %w<",
                 registers_[0] + 1, ">;\n.reg .b64 %a<", registers_[1] + 1, ">;\n.reg .pred %q<", registers_[2] + 1,
                 ">;\n.reg .b16 %low, %high;\n", body_, "ret;\n}\n");
}

}  // namespace wick::detail
