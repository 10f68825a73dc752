// The operators that neural networks are made of.

#include "src/onnx/operators/network.h"

namespace wick::onnx {

void add_network_operators(std::vector<Operator>& table) {
  network::add_convolutions(table);
  network::add_pools(table);
  network::add_normalizations(table);
  network::add_resizing(table);
  network::add_box_operators(table);
  network::add_quantization(table);
  network::add_integer_products(table);
  network::add_grid_operators(table);
  network::add_recurrent_layers(table);
  network::add_attention(table);
  network::add_losses(table);
  network::add_signal_operators(table);
  network::add_microsoft_operators(table);
  network::add_microsoft_attention(table);
}

}  // namespace wick::onnx
