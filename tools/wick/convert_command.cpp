#include "tools/wick/convert_command.h"

#include <algorithm>
#include <cstdio>
#include <set>
#include <stdexcept>

#include <wick/io.h>
#include <wick/ops.h>

#include "src/io/pieces.h"
#include "src/io/text.h"
#include "tools/wick/inspect_command.h"

namespace wick::cli {
namespace {

DType dtype_named(const std::string& name) {
  std::string names;
  for (const DType dtype : {float64, float32, float16, bfloat16, int64, int32, int16, int8, uint8, boolean}) {
    if (name == to_string(dtype) || (name == "bool" && dtype == boolean)) return dtype;
    names += (names.empty() ? "" : ", ") + to_string(dtype);
  }
  throw std::runtime_error("there is no dtype " + io::quoted_text(name) + "; choose from " + names);
}

/// Floats may round, but not overflow. Any other dtype must hold each value exactly.
bool loses_values(const Tensor& tensor, DType dtype) {
  bool loses = false;
  io::for_each_piece(tensor, [&](const Tensor& piece) {
    const Tensor after = piece.to(dtype);
    // Compared both ways, since a value that saturates may round back to itself.
    const Tensor changed = is_floating_point(dtype)
                               ? isfinite(after) != isfinite(piece.to(float64))
                               : logical_or(after.to(piece.dtype()) != piece, after.to(float64) != piece.to(float64));
    loses = loses || any(changed).item<bool>();
  });
  return loses;
}

void warn(const std::string& text) { std::fprintf(stderr, "wick: %s\n", text.c_str()); }

}  // namespace

int run_convert(const ConvertOptions& options) {
  const std::optional<DType> dtype = options.dtype ? std::optional(dtype_named(*options.dtype)) : std::nullopt;
  const TensorFile whole(options.input), file = options.under ? whole.under(*options.under) : whole;
  const auto is_kept = [&](const TensorInfo& info) {
    return options.only.empty() || std::find(options.only.begin(), options.only.end(), info.name) != options.only.end();
  };
  const auto is_same_kind = [&](DType other) {
    return is_floating_point(other) == is_floating_point(*dtype) && (other == boolean) == (*dtype == boolean);
  };
  // A model's counters and masks must stay what they are, while a file of pixels is meant as a whole.
  const bool converts_all =
      options.all || std::none_of(file.tensors().begin(), file.tensors().end(), [&](const TensorInfo& info) {
        return dtype && is_kept(info) && info.dtype && is_same_kind(*info.dtype);
      });

  std::vector<std::string> names = options.only;
  if (names.empty()) {
    for (const TensorInfo& info : file.tensors()) names.push_back(info.name);
  }
  if (names.size() != 1 && (options.name || options.output.ends_with(".npy"))) {
    throw std::runtime_error(std::string(options.name ? "--name" : "npy") + " takes one tensor, not " +
                             std::to_string(names.size()) + "; choose it with --only NAME");
  }
  std::map<std::string, Tensor> tensors;
  bool has_bfloat16 = false;
  for (const std::string& name : names) {
    Tensor tensor = file.load(name);
    if (dtype && tensor.dtype() != *dtype && (converts_all || is_same_kind(tensor.dtype()))) {
      if (!options.lossy && loses_values(tensor, *dtype)) {
        throw std::runtime_error(io::quoted_text(name) + " has values that " + to_string(*dtype) +
                                 " cannot hold; choose a wider dtype, or pass --lossy");
      }
      tensor = tensor.to(*dtype);
    }
    has_bfloat16 |= tensor.dtype() == bfloat16;
    tensors.emplace(options.name.value_or(name), tensor);
  }

  const bool is_numpy = options.output.ends_with(".npy") || options.output.ends_with(".npz");
  SaveOptions save = {.max_shard_bytes = options.max_shard_bytes};
  if (!is_numpy) {
    save.metadata = file.metadata();
    for (const auto& [key, field] : file.fields()) {
      if (field.is_array()) save.metadata[key] = field.json();
    }
  }
  save_tensors(options.output, tensors, save);
  if (is_numpy && !file.metadata().empty()) warn("NumPy's formats have no place for the metadata, which is left out");
  if (is_numpy && has_bfloat16) warn("NumPy has no bfloat16, so those tensors are written as float32");
  std::set<std::string> widenings;
  for (const TensorInfo& info : file.tensors()) {
    if (!is_kept(info) || !is_widened(info) || tensors.at(options.name.value_or(info.name)).dtype() == dtype) continue;
    widenings.insert(info.stored_dtype + ", so those tensors are widened to " + to_string(*info.dtype));
  }
  for (const std::string& widening : widenings) warn("there is no dtype " + widening);
  return 0;
}

}  // namespace wick::cli
