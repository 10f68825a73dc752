#include "src/fusion/evaluation.h"

#include <algorithm>

#include "src/backend/problems/paging.h"
#include "src/core/holds.h"
#include "src/core/override.h"
#include "src/fusion/epilogue.h"
#include "src/fusion/policy.h"
#include "src/fusion/sweep.h"

namespace wick::detail::fusion {
namespace {

Storage& memory_for(const Expression& expression) { return expression.home ? *expression.home : expression.storage(); }

/// For two arrays of one shape in one storage: whether writing one could change an element before it is read.
bool would_race(const Array& written, const Array& read) {
  const auto end_of = [](const Array& array) { return array.offset + extent(array.shape, array.strides); };
  const bool are_same = read.offset == written.offset && same_strides(written.shape, read.strides, written.strides);
  return !are_same && read.offset < end_of(written) && written.offset < end_of(read);
}

/// Puts the thread into the modes of an expression's call.
class ModesOfCall {
 public:
  explicit ModesOfCall(const Expression& expression)
      : call_(thread_modes.call, CallSite{expression.name, {}}),
        stream_(expression.storage().device().is_cuda() ? thread_modes.streams[expression.storage().device().index()]
                                                        : no_stream_,
                expression.stream),
        branch_(thread_modes.in_parallel_branch, expression.is_in_parallel_branch),
        switches_(thread_modes.switches, std::optional(expression.switches)),
        evaluating_(thread_modes.is_evaluating, true) {}

 private:
  Queue* no_stream_ = nullptr;
  Override<CallSite> call_;
  Override<Queue*> stream_;
  Override<bool> branch_;
  Override<std::optional<Switches>> switches_;
  Override<bool> evaluating_;
  HoldScope holds_;
};

/// The values that one kernel stores. Unless it has run, they give back the memory that they were given for it.
class Outputs {
 public:
  explicit Outputs(PendingList& list) : list_(list) {}
  Outputs(const Outputs&) = delete;
  Outputs& operator=(const Outputs&) = delete;

  ~Outputs() {
    for (const Expression* output : std::span(outputs_, count_)) output->storage().release_memory();
  }

  /// Returns where the value is to be written.
  Storage& add(Expression& output) {
    if (!output.home) {
      const Override named(thread_modes.call.name, output.name);
      output.storage().provide_memory({output.result.shape, output.result.dtype});
      bytes_ += output.storage().bytes();
    } else if (!output.is_partial && output.home->readers() == 0) {
      output.home->forget_errors();
    }
    outputs_[count_++] = &output;
    return memory_for(output);
  }

  /// To call once the kernel is queued. Returns how much new memory the values took.
  size_t commit() {
    const std::span<Expression*> done(outputs_, std::exchange(count_, 0));
    for (Expression* output : done) {
      if (output->home) output->storage().swap_memory(*output->home);
    }
    list_.remove(done);
    return bytes_;
  }

 private:
  PendingList& list_;
  Expression* outputs_[Lowering::most_stores] = {};
  size_t count_ = 0;
  size_t bytes_ = 0;
};

/// One request for a value. Each attempt either runs the kernel, or names an operand that must be evaluated first.
class Evaluation {
 public:
  Evaluation(PendingList& list, bool is_frugal) : list_(list), is_frugal_(is_frugal) {}

  void run(Expression& root) {
    if (root.request == 0) root.request = list_.new_mark();
    const uint64_t request = root.request;
    while (Expression* obstacle = attempt(root)) {
      run(*obstacle);
      if (list_.find_request(request) == nullptr) return;  // The obstacle's kernel has stored it as a sibling.
    }
  }

  size_t new_bytes() const { return new_bytes_; }

 private:
  Expression* attempt(Expression& root) {
    if (const std::optional<ProductChain> chain = product_chain(root)) return attempt_product(root, *chain);
    if (!std::ranges::any_of(root.operands(), expression_of) && !root.is_wanted) return attempt_alone(root);
    if (Expression* chain = chain_below(root, list_.new_mark())) return chain;
    return attempt_program(root);
  }

  /// The end of a product's chain, which no program can take in. A lowering would find it too, but at far greater cost.
  static Expression* chain_below(const Expression& expression, uint64_t mark) {
    for (const Term& term : expression.operands()) {
      Expression* source = expression_of(term);
      if (source == nullptr || !source->follows_product || std::exchange(source->mark, mark) == mark) continue;
      if (Expression* chain = product_chain(*source) ? source : chain_below(*source, mark)) return chain;
    }
    return nullptr;
  }

  /// A `Lowering` is large, so it must not become a part of each frame of the recursion in `run`.
  [[gnu::noinline]] Expression* attempt_program(Expression& root) {
    // If the back end refuses the program, it is tried with no more than the root needs, and then cut.
    for (bool is_frugal = is_frugal_;; is_frugal = true) {
      Lowering lowering(root);
      if (lowering.obstacle() == &root) return attempt_alone(root);
      if (lowering.obstacle() != nullptr) return lowering.obstacle();
      if (root.home && lowering.would_race(lowering.root_visit())) return &write_through_copy(root);
      const Stores stores = choose_stores(list_, lowering, is_frugal);
      if (stores.obstacle != nullptr) return stores.obstacle;
      if (lowering.visits().size() == 1) return attempt_alone(root);
      if (run_program(root, lowering, stores)) return nullptr;
      if (is_frugal || stores.visits.size() == 1) return lowering.largest_operand();
    }
  }

  bool run_program(Expression& root, Lowering& lowering, const Stores& stores) {
    lowering.program().ended_by = thread_modes.call;
    const Device device = root.storage().device();
    // Its ops may fit a paging budget one by one, though all their operands together would not.
    const size_t paged_bytes = Storage::is_any_paged() ? lowering.paged_bytes() : 0;
    if (paged_bytes != 0 && !cuda_backend().paging(device).has_ample_room(paged_bytes)) return false;
    const ModesOfCall modes(root);
    Outputs outputs(list_);
    lowering.take_addresses();
    for (const Lowering::Visit& visit : stores.visits) lowering.add_store(visit, outputs.add(*visit.expression));
    if (!backend(device).evaluate(lowering.program())) return false;
    for (Expression* each : stores.left_pending) ++each->recomputations;
    new_bytes_ += outputs.commit();
    return true;
  }

  Expression* attempt_product(Expression& root, const ProductChain& chain) {
    if (Expression* operand = chain.pending_operand()) return operand;
    const ModesOfCall modes(*chain.product);
    Outputs outputs(list_);
    chain.run(outputs.add(root));
    new_bytes_ += outputs.commit();
    return nullptr;
  }

  /// None of the root's operands is pending.
  Expression* attempt_alone(Expression& root) {
    if (const Storage* home = root.home.get()) {
      int own_reads = 0;
      for (const Term& term : root.operands()) {
        if (term.array.storage != home) continue;
        ++own_reads;
        if (would_race(root.result, term.array)) return &write_through_copy(root);
      }
      if (home->readers() > own_reads) {
        return list_.find_reader(*home, [&](const Expression& reader) { return &reader == &root; });
      }
    }
    const ModesOfCall modes(root);
    Outputs outputs(list_);
    run_alone(root, root.result.view_in(outputs.add(root)));
    new_bytes_ += outputs.commit();
    return nullptr;
  }

  /// For a write that reads its own target elsewhere, as a stencil does. It becomes a copy of a new value, which is
  /// returned.
  Expression& write_through_copy(Expression& write) {
    const Array& target = write.result;
    const Device device = write.storage().device();
    const Ref<Storage> fresh = backend(device).allocate_later(device, checked_bytes(target.shape, target.dtype));
    auto value = std::make_unique<Expression>(write.kind);
    value->op = write.op;
    value->result = {fresh.get(), 0, target.dtype, target.shape,
                     write.is_partial ? contiguous_strides(target.shape) : target.strides};
    value->name = write.name;
    value->stream = write.stream;
    value->stream_lease = write.stream_lease;
    value->follows_product = write.follows_product;
    return list_.put_below(write, std::move(value));
  }

  PendingList& list_;
  bool is_frugal_;
  size_t new_bytes_ = 0;
};

}  // namespace

void evaluate(PendingList& list, Expression& root) {
  if (root.request == 0) root.request = list.new_mark();
  const uint64_t request = root.request;
  Evaluation evaluation(list, /*is_frugal=*/false);
  try {
    evaluation.run(root);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::out_of_memory) throw;
    sweep_all(&list);
    Expression* again = list.find_request(request);
    if (again != nullptr) Evaluation(list, /*is_frugal=*/true).run(*again);
    return;
  }
  sweep_now_and_then(list, evaluation.new_bytes());
}

}  // namespace wick::detail::fusion
