// convert_blocks IN OUT: for interop_test.py. A tensor's name starts with a format. Floats are packed in that format,
// and blocks are unpacked.

#include <wick/io.h>
#include <wick/ops/quantized.h>

int main(int count, char** arguments) {
  using namespace wick;
  if (count != 3) return 2;
  std::map<std::string, Tensor> tensors = load_tensors(arguments[1]);
  for (auto& [name, tensor] : tensors) {
    auto format = Quantization::q8_0;
    while (!name.starts_with(to_string(format))) format = static_cast<Quantization>(static_cast<int>(format) + 1);
    tensor = tensor.dtype() == uint8 ? dequantize({tensor, format}) : quantize(tensor, format).blocks;
  }
  save_tensors(arguments[2], tensors);
}
