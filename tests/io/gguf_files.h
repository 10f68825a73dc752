#pragma once

// GGUF files made byte by byte.

#include <cstdint>
#include <string>
#include <vector>

namespace wick::test {

enum GgufValue : uint32_t { gguf_uint8 = 0, gguf_uint32 = 4, gguf_float32 = 6, gguf_string = 8, gguf_array = 9 };
enum GgufTensor : uint32_t { gguf_floats = 0, gguf_q4_0 = 2, gguf_q2_k = 10 };

template <class... Numbers>
std::string gguf_numbers(Numbers... numbers) {
  return (std::string(reinterpret_cast<const char*>(&numbers), sizeof numbers) + ...);
}

inline std::string gguf_text(const std::string& text) { return gguf_numbers(uint64_t{text.size()}) + text; }

inline std::string gguf_matrix(const std::string& name, uint64_t rows, uint64_t columns, GgufTensor type,
                               uint64_t offset = 0) {
  return gguf_text(name) + gguf_numbers(uint32_t{2}, columns, rows, type, offset);
}

inline std::string gguf_file(const std::vector<std::string>& fields, const std::vector<std::string>& tensors = {},
                             const std::string& data = "") {
  std::string bytes = "GGUF" + gguf_numbers(uint32_t{3}, uint64_t{tensors.size()}, uint64_t{fields.size()});
  for (const std::string& field : fields) bytes += field;
  for (const std::string& tensor : tensors) bytes += tensor;
  return data.empty() ? bytes : bytes + std::string(-bytes.size() % 32, '\0') + data;
}

/// With a scale of 1, its weights are -8 to 7, and then 7 to -8.
inline std::string counting_block() {
  std::string block = gguf_numbers(uint16_t{0x3c00});
  for (int i = 0; i < 16; ++i) block += static_cast<char>(i | (15 - i) << 4);
  return block;
}

}  // namespace wick::test
