#pragma once

// Host state that a captured step uses. A graph refers to it weakly, and is not used once it is gone: sharing it would
// keep its tensors alive, and so hide from the graph that the program has let go of them.

#include <memory>

#include <wick/capture.h>

namespace wick::detail {

/// Under capture, keeps the graph from being used unless `holds(state)`.
template <class State, class Condition>
void require_on_replay(const std::shared_ptr<State>& state, const Condition& holds) {
  if (!is_capturing()) return;
  replay_only_while([weak = std::weak_ptr(state), holds] {
    const std::shared_ptr<State> now = weak.lock();
    return now && holds(*now);
  });
}

/// Runs `action(state)` now and before each replay.
template <class State, class Action>
void change_on_replay(const std::shared_ptr<State>& state, const Action& action) {
  if (!is_capturing()) return action(*state);
  require_on_replay(state, [](const State&) { return true; });
  repeat_on_replay([weak = std::weak_ptr(state), action] { action(*weak.lock()); });
}

}  // namespace wick::detail
