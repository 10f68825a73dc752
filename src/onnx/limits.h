#pragma once

// The limits on what an ONNX file may ask for. docs/onnx.md states them.

#include <cstdint>

namespace wick::onnx {

/// Of the model's own file. It is protobuf's limit, and the reason for external data.
inline constexpr uint64_t max_file_bytes = uint64_t{1} << 31;
/// Of nodes, attributes, tensors, names and dimensions together.
inline constexpr int64_t max_parts = 4'000'000;
/// Of subgraphs and calls of functions inside each other.
inline constexpr int max_nesting = 32;
/// Of the memory that the nodes of functions take, once each call has its own copy.
inline constexpr uint64_t max_inlined_bytes = uint64_t{256} << 20;
/// Of the longest name of a value, times the inputs of all nodes. A graph past this runs as it is, with no rewrite.
inline constexpr uint64_t max_rewritten_name_bytes = uint64_t{256} << 20;
/// Of the path of an external file, which each repeat of its weight has a copy of.
inline constexpr uint64_t max_location_bytes = 4096;
/// By how much the weights may be larger than their files, as they are if several share the same bytes.
inline constexpr uint64_t max_repeated_bytes = uint64_t{1} << 30;
/// Of one tensor's elements. Its size in bytes then cannot overflow.
inline constexpr int64_t max_elements = int64_t{1} << 40;

}  // namespace wick::onnx
