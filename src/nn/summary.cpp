// A model as a table.

#include <algorithm>
#include <ostream>

#include <wick/detail/quantized.h>

#include "src/nn/checks.h"
#include "src/nn/module_node.h"

namespace wick::nn {
namespace {

using detail::Leaves;
using detail::ModuleNode;
using detail::printable;

struct Row {
  std::string name, description, parameters;
};

/// Such as "124,439,808".
std::string grouped(int64_t number) {
  std::string digits = std::to_string(number);
  for (auto position = std::ssize(digits) - 3; position > 0; position -= 3) digits.insert(position, 1, ',');
  return digits;
}

size_t characters_in(const std::string& text) {
  return std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xc0) != 0x80; });
}

struct Totals {
  int64_t parameters = 0, trainable = 0, quantized = 0, buffers = 0, bytes = 0;

  /// A quantised weight counts as the parameters that it stands for.
  explicit Totals(ModuleNode& node) {
    for (const Leaves which : {Leaves::parameters, Leaves::buffers}) {
      for (const detail::TreeTensor& entry : tensors_of("summary", node, which)) {
        const int64_t count = entry.tensor.numel();
        const bool is_quantized = detail::is_quantized(entry.tensor);
        (which == Leaves::parameters || is_quantized ? parameters : buffers) += count;
        trainable += which == Leaves::parameters && entry.tensor.requires_grad() ? count : 0;
        quantized += is_quantized ? count : 0;
        const Tensor stored = detail::stored_form(entry.tensor);
        bytes += stored.numel() * stored.element_size();
      }
    }
  }
};

void add_rows(std::vector<Row>& rows, ModuleNode& node, const std::string& name, size_t depth) {
  rows.push_back(
      {std::string(2 * depth, ' ') + printable(name), printable(node.description), grouped(Totals(node).parameters)});
  for (const std::shared_ptr<detail::Branch>& branch : node.branches) {
    if (const std::shared_ptr<ModuleNode> child = branch->target()) add_rows(rows, *child, branch->name, depth + 1);
  }
}

}  // namespace

std::string Module::summary() const {
  std::vector<Row> rows = {{"Name", "Layer", "Parameters"}};
  add_rows(rows, node(), "(all)", 0);
  const auto gap = [&](std::string Row::*column) {
    size_t width = 0;
    for (const Row& row : rows) width = std::max(width, characters_in(row.*column));
    return [=](const Row& row) { return std::string(width - characters_in(row.*column), ' '); };
  };
  const auto after_name = gap(&Row::name), after_layer = gap(&Row::description), before_count = gap(&Row::parameters);
  std::string text;
  for (const Row& row : rows) {
    text += row.name + after_name(row) + "  " + row.description + after_layer(row) + "  " + before_count(row) +
            row.parameters + "\n";
  }
  const Totals totals(*node_);
  const std::string quantized = totals.quantized == 0 ? "" : ", " + grouped(totals.quantized) + " quantised";
  return text + grouped(totals.parameters) + " parameters (" + grouped(totals.trainable) + " trainable" + quantized +
         ") and " + grouped(totals.buffers) + " buffer elements, in " + grouped(totals.bytes) + " bytes on " +
         to_string(placement().device);
}

std::ostream& operator<<(std::ostream& stream, const Module& module) { return stream << module.summary(); }

}  // namespace wick::nn
