#include "src/autograd/gradient_sink.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>

namespace wick::detail {
namespace {

constinit std::atomic<bool> has_had_sinks{false};

/// The sinks that are still alive, oldest first. Each is `added` once, and the list keeps none of them alive.
std::vector<std::shared_ptr<GradientSink>> living_sinks(const std::shared_ptr<GradientSink>& added = nullptr) {
  static std::mutex mutex;
  static auto& known = *new std::vector<std::weak_ptr<GradientSink>>;
  std::vector<std::shared_ptr<GradientSink>> living;
  const std::lock_guard lock(mutex);
  if (added != nullptr) known.push_back(added);
  for (const std::weak_ptr<GradientSink>& entry : known) {
    if (std::shared_ptr<GradientSink> sink = entry.lock()) living.push_back(std::move(sink));
  }
  known.assign(living.begin(), living.end());
  return living;
}

/// For each node under `root`, the lowest sequence number among the nodes that it is an input of.
std::unordered_map<const Node*, uint64_t> last_users(const Node& root) {
  std::unordered_map<const Node*, uint64_t> users{{&root, UINT64_MAX}};
  for (std::vector<const Node*> unvisited{&root}; !unvisited.empty();) {
    const Node& node = *unvisited.back();
    unvisited.pop_back();
    for (const Ref<Node>& input : node.inputs) {
      if (!input) continue;
      const auto [entry, is_new] = users.try_emplace(input.get(), node.sequence);
      entry->second = std::min(entry->second, node.sequence);
      if (is_new) unvisited.push_back(input.get());
    }
  }
  return users;
}

}  // namespace

void GradientSink::add(const std::shared_ptr<GradientSink>& sink) {
  living_sinks(sink);
  has_had_sinks = true;
}

Deliveries::Deliveries(Node& root, bool creates_graph) {
  if (!has_had_sinks.load(std::memory_order_relaxed)) return;
  const std::vector<std::shared_ptr<GradientSink>> sinks = living_sinks();
  if (sinks.empty()) return;
  struct Share {
    std::shared_ptr<GradientSink> sink;
    std::vector<Tensor> parameters;
    std::vector<Due> due = {};
  };
  std::unordered_map<const Node*, uint64_t> users = last_users(root);
  std::vector<Share> shares;
  for (const std::shared_ptr<GradientSink>& sink : sinks) {
    Share share{sink, sink->parameters()};
    for (size_t i = 0; i < share.parameters.size(); ++i) {
      // Extracting gives a parameter that two models share to the first alone.
      const auto entry = users.extract(node_of(share.parameters[i]));
      if (entry) share.due.push_back({entry.mapped(), entry.key(), nullptr, static_cast<int>(i)});
    }
    if (!share.due.empty()) shares.push_back(std::move(share));
  }
  WICK_CHECK(!creates_graph || shares.empty(), autograd,
             "create_graph is set, but gradients that are averaged over ranks cannot keep a graph; take them with "
             "grad() and create_graph, and call backward() only on the final loss");

  const auto is_later = [](const Due& a, const Due& b) { return a.last_user < b.last_user; };
  for (auto& [sink, parameters, due] : shares) {
    std::stable_sort(due.begin(), due.end(), is_later);
    std::vector<int> order(due.size());
    std::transform(due.rbegin(), due.rend(), order.begin(), [](const Due& each) { return each.parameter; });
    std::unique_ptr<GradientSink::Intake> intake = sink->begin(std::move(parameters), order, shares.size() == 1);
    if (!intake) continue;
    for (Due& each : due) each.intake = intake.get();
    due_.insert(due_.end(), due.begin(), due.end());
    intakes_.push_back(std::move(intake));
  }
  std::stable_sort(due_.begin(), due_.end(), is_later);
}

void Deliveries::deliver_above(uint64_t sequence, FunctionRef<Tensor(const Node&)> withdraw) {
  for (; !due_.empty() && due_.back().last_user > sequence; due_.pop_back()) {
    const Due& next = due_.back();
    next.intake->take(next.parameter, withdraw(*next.leaf));
  }
}

void Deliveries::finish() {
  for (const std::unique_ptr<GradientSink::Intake>& intake : intakes_) intake->finish();
}

}  // namespace wick::detail
