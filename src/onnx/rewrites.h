#pragma once

// Changes a graph at load, so that it makes the calls that the same model would make if it were written in wick.
//
// No rewrite knows the shapes of values. So a pattern becomes one of wick's own operators, such as "wick.Attention",
// which looks at the shapes of each call and computes the written-out formula if its one op does not fit them. Only the
// last node of a pattern is replaced. The others go only if nothing else reads them. Every weight stays as it is.

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "src/onnx/operator.h"

namespace wick::onnx {

/// Takes a graph that has been normalized, and leaves it so.
void rewrite(Graph& graph);

/// Adds the rows of the operators that only rewrites make.
void add_rewritten_operators(std::vector<Operator>& table);

/// What the rewrites know of the values of a graph and its subgraphs.
struct Wiring {
  std::unordered_map<std::string, const StoredTensor*> stored;  ///< The initializers that wick can read.
  std::unordered_set<std::string> inputs;                       ///< An initializer among them is only a default.
  /// How many inputs of nodes, and outputs of graphs, name each value.
  std::unordered_map<std::string, int> readers;

  /// Null if the value is no such initializer.
  const StoredTensor* stored_as(const std::string& name) const;
};

/// Replaces the last node of each pattern in one graph, but not in its subgraphs.
void replace_patterns(Graph& graph, const Wiring& wiring);

/// A node of one of the operators that only rewrites make.
Node rewritten_node(const char* op, std::vector<std::string> inputs, std::vector<Attribute> attributes = {});

}  // namespace wick::onnx
