#include "src/fusion/lowering.h"

#include <algorithm>
#include <numeric>

#include "kernels/op_facts.h"
#include "src/fusion/epilogue.h"

namespace wick::detail::fusion {
namespace {

using Action = Program::Action;

/// Each further view of a value computes it again, as each neighbour in a stencil would. That costs little if the value
/// only rearranges finished elements, as a padded grid does.
int most_visits_of(const Expression& expression) {
  const bool only_moves = expression.kind == Kind::join || expression.kind == Kind::copy;
  return only_moves && std::ranges::none_of(expression.operands(), expression_of) ? 9 : 3;
}

bool is_still(const Term& term) {
  return std::ranges::all_of(term.array.strides, [](int64_t stride) { return stride == 0; });
}

/// Whether the operands are laid out like the result, or do not move at all, so that no coordinates are needed.
bool is_flat(const Expression& expression) {
  const Array& result = expression.result;
  return expression.kind != Kind::join && expression.kind != Kind::reduce && !expression.is_partial &&
         std::ranges::all_of(expression.operands(), [&](const Term& term) {
           return is_still(term) || same_strides(result.shape, term.array.strides, result.strides);
         });
}

bool has_each_once(const Shape& shape, const Shape& strides, const Expression& expression) {
  return product(shape) == product(expression.result.shape) && is_dense(shape, strides);
}

}  // namespace

Lowering::Lowering(Expression& root) : root_(root), root_dense_(root.result.strides) {
  constexpr size_t usual_steps = 32;
  program_.steps.reserve(usual_steps);
  program_.arrays.reserve(most_stores);
  facts_.reserve(usual_steps);
  visits_.reserve(usual_steps / 2);
  loads_.reserve(most_stores);

  // The program runs over the result in the order of its memory.
  const Array& result = root.result;
  Shape order = result.shape;
  std::iota(order.begin(), order.end(), 0);
  const auto stride_of = [&](int64_t dim) { return result.strides[static_cast<int>(dim)]; };
  std::ranges::sort(order, {}, stride_of);
  int64_t stride = 1;
  for (const int64_t each : order) {
    const auto dim = static_cast<int>(each);
    root_dense_[dim] = stride;
    if (result.shape[dim] == 1) continue;
    program_.shape.insert(0, result.shape[dim]);
    root_strides_.insert(0, stride);
    stride *= result.shape[dim];
  }

  do {
    has_reshaped_ = false;
    shrink_to(
        {.steps = 0, .arrays = 0, .boxes = 0, .visits = 0, .loads = 0, .reductions = 0, .row_dims = program_.row_dims});
    visit(root, {.strides = root_strides_});
  } while (has_reshaped_);
  can_reshape_ = false;
  if (obstacle_ == nullptr) root_visit_ = visits_.size() - 1;
}

Lowering::Extent Lowering::extent() const {
  return {program_.steps.size(), program_.arrays.size(), program_.boxes.size(), visits_.size(), loads_.size(),
          reductions_,           program_.row_dims};
}

void Lowering::shrink_to(const Extent& extent) {
  program_.steps.resize(extent.steps);
  facts_.resize(extent.steps);
  program_.arrays.resize(extent.arrays);
  program_.boxes.resize(extent.boxes);
  visits_.resize(extent.visits);
  loads_.resize(extent.loads);
  reductions_ = extent.reductions;
  program_.row_dims = extent.row_dims;
}

Expression* Lowering::largest_operand() const {
  const Visit* largest = nullptr;
  for (const Visit& each : visits_) {
    if (each.expression != &root_ && (largest == nullptr || each.size >= largest->size)) largest = &each;
  }
  if (largest != nullptr) return largest->expression;
  const auto terms = root_.operands();
  const auto pending = std::ranges::find_if(terms, expression_of);
  return pending != terms.end() ? expression_of(*pending) : nullptr;
}

int16_t Lowering::give_up(Expression& expression) {
  obstacle_ = &expression != &root_ ? &expression : largest_operand();
  if (obstacle_ == nullptr) obstacle_ = &root_;
  return failed;
}

int16_t Lowering::add(const Program::Step& step) {
  if (program_.steps.size() >= Program::most_steps - most_stores) return give_up(root_);
  Facts facts{step.action == Action::map && kernels::is_costly(step.op), step.action == Action::reduce};
  for (const int16_t operand : step.operands) {
    if (operand == Program::none) break;
    facts = {facts.is_costly || facts_[operand].is_costly, facts.reduces || facts_[operand].reduces};
  }
  facts_.push_back(facts);
  program_.steps.push_back(step);
  return static_cast<int16_t>(program_.steps.size() - 1);
}

/// Cuts one of the program's dimensions in two, and has the lowering start again.
int16_t Lowering::reshape(Expression& expression, Split split) {
  Shape& shape = program_.shape;
  if (!can_reshape_ || split.dim < 0 || shape.size() == max_rank || shape[split.dim] % split.size != 0) {
    return give_up(expression);
  }
  if (split.dim >= shape.size() - program_.row_dims) ++program_.row_dims;
  shape[split.dim] /= split.size;
  shape.insert(split.dim + 1, split.size);
  root_strides_.insert(split.dim, root_strides_[split.dim] * split.size);
  has_reshaped_ = true;
  return failed;
}

int16_t Lowering::converted(int16_t step, DType dtype, const char* name) {
  if (step == failed || program_.steps[step].dtype == dtype) return step;
  constexpr int16_t none = Program::none;
  return add({.action = Action::convert, .dtype = dtype, .operands = {step, none, none, none}, .name = name});
}

int16_t Lowering::load(const Array& array, const Walk& walk) {
  for (const Load& each : loads_) {
    if (each.storage == array.storage && each.dtype == array.dtype && each.walk == walk) return each.step;
  }
  if (program_.arrays.size() >= Program::most_arrays - most_stores) return give_up(root_);
  const auto position = static_cast<int16_t>(program_.arrays.size());
  program_.arrays.push_back({nullptr, array.storage, array.dtype, program_.shape, walk.strides});
  const int16_t step = add({.action = Action::load, .dtype = array.dtype, .array = position, .box = walk.box});
  loads_.push_back({array.storage, array.dtype, walk, step});
  return step;
}

int16_t Lowering::read(const Term& term, const Walk& walk, DType number_dtype) {
  if (term.array.storage == nullptr)
    return add({.action = Action::number, .dtype = number_dtype, .number = term.number});
  Expression* source = expression_of(term);
  return source != nullptr ? visit(*source, walk) : load(term.array, walk);
}

int16_t Lowering::visit(Expression& expression, const Walk& walk) {
  int earlier_visits = 0;
  for (const Visit& each : visits_) {
    if (each.expression != &expression) continue;
    if (each.walk == walk) return each.step;
    ++earlier_visits;
  }
  const bool is_root = &expression == &root_;
  // No kernel can store a value that it broadcasts, so one that keeps coming back gets a kernel of its own.
  const bool repeats = product(size_of(walk.box)) > product(expression.result.shape);
  if (!is_root && (earlier_visits >= most_visits_of(expression) || product_chain(expression) ||
                   (repeats && expression.recomputations >= Expression::most_recomputations))) {
    return give_up(expression);
  }

  const size_t first = program_.steps.size();
  const int16_t step = lower(expression, walk);
  if (step == failed) return failed;
  // A table of sines that is broadcast over a batch is computed once, and not once for each use.
  if (!is_root && repeats && facts_[step].is_costly && !facts_[step].reduces) return give_up(expression);
  visits_.push_back({&expression, walk, step, static_cast<int>(program_.steps.size() - first)});
  return step;
}

int16_t Lowering::lower(Expression& expression, const Walk& walk) {
  if (is_flat(expression)) return lower_elementwise(expression, walk, nullptr);
  const Array& result = expression.result;
  Split split;
  const std::optional<Coordinates> at = Coordinates::of(walk, size_of(walk.box), result.shape,
                                                        &expression == &root_ ? root_dense_ : result.strides, split);
  if (!at) return reshape(expression, split);
  if (expression.kind == Kind::join) return lower_join(expression, walk, *at);
  if (expression.kind == Kind::reduce) return lower_reduction(expression, walk, *at);
  return lower_elementwise(expression, walk, &*at);
}

int16_t Lowering::lower_elementwise(Expression& expression, const Walk& walk, const Coordinates* at) {
  const DType dtype = expression.result.dtype;
  const bool maps = expression.kind == Kind::map;
  Program::Step step{
      .action = maps ? Action::map : Action::where, .dtype = dtype, .op = expression.op, .name = expression.name};
  if (maps) step.computed = computed_dtype(expression);
  const DType number_dtype = !maps ? dtype : step.computed == uint8 ? boolean : step.computed;
  // Pending operands go first. That keeps few values alive at a time, and leaves whole operands to cut a program at.
  for (const bool is_pending : {true, false}) {
    for (size_t i = 0; i < expression.arity; ++i) {
      const Term& term = expression.terms[i];
      if ((expression_of(term) != nullptr) != is_pending) continue;
      const Array& array = term.array;
      const Walk own = is_still(term)  ? Walk{array.offset, zero_per_dim(walk.strides), Program::none}
                       : at != nullptr ? at->in(array.offset, array.strides, walk.box)
                                       : Walk{walk.offset + array.offset, walk.strides, walk.box};
      step.operands[i] = read(term, own, number_dtype);
      if (step.operands[i] == failed) return failed;
    }
  }
  return expression.kind == Kind::copy ? converted(step.operands[0], dtype, expression.name) : add(step);
}

int16_t Lowering::lower_join(Expression& expression, const Walk& walk, const Coordinates& at) {
  const Array& result = expression.result;
  const Program::Box outer =
      walk.box != Program::none ? program_.boxes[walk.box] : Program::Box{zero_per_dim(program_.shape), program_.shape};
  int16_t value = Program::none;
  if (expression.padding) {
    value = read({.number = *expression.padding}, walk, result.dtype);
    if (value == failed) return failed;
  }
  for (const Term& part : expression.operands()) {
    Coordinates inside = at;
    Program::Box box = outer;
    const auto overlap =
        inside.restrict_to(coordinates_at(part.start, result.shape, result.strides), part.array.shape, box);
    if (overlap == Coordinates::Overlap::none) continue;
    if (overlap == Coordinates::Overlap::ragged) return give_up(expression);

    const bool fills_all = box.size == outer.size;
    const auto is_same = [&](const Program::Box& other) { return other.start == box.start && other.size == box.size; };
    const auto known = static_cast<int16_t>(std::ranges::find_if(program_.boxes, is_same) - program_.boxes.begin());
    if (!fills_all && known == std::ssize(program_.boxes)) program_.boxes.push_back(box);
    const int16_t position = fills_all ? walk.box : known;
    const int16_t own = converted(read(part, inside.in(part.array.offset, part.array.strides, position), result.dtype),
                                  result.dtype, expression.name);
    if (own == failed || fills_all) return own;
    constexpr int16_t none = Program::none;
    value = value == none ? own
                          : add({.action = Action::choose,
                                 .dtype = result.dtype,
                                 .operands = {own, value, none, none},
                                 .box = position,
                                 .name = expression.name});
    if (value == failed) return failed;
  }
  return value;
}

/// Settles which of the program's dimensions make a row, at its first reduction. Either they are those that the result
/// is broadcast along, or the program gains one.
bool Lowering::enter_rows(Expression& expression, const Walk& walk) {
  Shape& shape = program_.shape;
  int repeated = 0;
  while (repeated < shape.size() && walk.strides[shape.size() - 1 - repeated] == 0) ++repeated;
  const Device device = root_.storage().device();
  program_.rows = expression.rows;
  row_fusion_ = backend(device).row_fusion(device, expression.rows);
  if (repeated > 0) {
    const int64_t length = product(sub_shape(shape, shape.size() - repeated, shape.size()));
    if (row_fusion_ == RowFusion::whole && length == expression.rows.length) program_.row_dims = repeated;
  } else if (can_reshape_ && shape.size() < max_rank && has_each_once(shape, walk.strides, expression)) {
    shape.push_back(expression.rows.length);
    root_strides_.push_back(0);
    program_.row_dims = 1;
    has_reshaped_ = true;
  }
  return program_.row_dims > 0;
}

int16_t Lowering::lower_reduction(Expression& expression, const Walk& walk, const Coordinates& at) {
  if (walk.box != Program::none || (program_.row_dims == 0 && !enter_rows(expression, walk)))
    return give_up(expression);
  if (has_reshaped_) return failed;
  const int most = row_fusion_ == RowFusion::whole ? Program::most_reductions : 1;
  if (expression.rows != program_.rows || ++reductions_ > most ||
      coverage({&expression, walk, Program::none, 0}) != Coverage::once_per_row) {
    return give_up(expression);
  }

  const Term& term = expression.terms[0];
  Walk own = at.in(term.array.offset, term.array.strides, Program::none);
  int64_t stride = expression.rows.inner;
  for (int d = own.strides.size() - 1; d >= own.strides.size() - program_.row_dims; --d) {
    own.strides[d] = stride;
    stride *= program_.shape[d];
  }
  Program::Step step{.action = Action::reduce,
                     .dtype = expression.result.dtype,
                     .reduction = expression.reduction,
                     .name = expression.name};
  step.operands[0] = read(term, own, step.dtype);
  return step.operands[0] == failed ? failed : add(step);
}

bool Lowering::add_sibling(Expression& sibling) {
  const auto is_model = [&](const Visit& each) {
    const Array& result = each.expression->result;
    return result.shape == sibling.result.shape && same_strides(result.shape, result.strides, sibling.result.strides) &&
           !each.expression->is_partial && coverage(each) != Coverage::partial;
  };
  const auto model = std::ranges::find_if(visits_, is_model);
  if (model == visits_.end()) return false;
  before_sibling_ = extent();
  const Walk walk = model->walk;
  const bool is_added = visit(sibling, walk) != failed && coverage(visits_.back()) != Coverage::partial;
  obstacle_ = nullptr;
  if (!is_added) drop_sibling();
  return is_added;
}

void Lowering::drop_sibling() { shrink_to(before_sibling_); }

Lowering::Coverage Lowering::coverage(const Visit& visit) const {
  const Shape &shape = program_.shape, &strides = visit.walk.strides;
  if (visit.walk.box != Program::none || visit.walk.offset != 0) return Coverage::partial;
  if (has_each_once(shape, strides, *visit.expression)) {
    const bool needs_row_back = visit.step != Program::none && facts_[visit.step].reduces;
    return !needs_row_back || row_fusion_ == RowFusion::whole ? Coverage::each_once : Coverage::partial;
  }
  const int kept = shape.size() - program_.row_dims;
  const bool is_per_row = kept < shape.size() &&
                          std::all_of(strides.begin() + kept, strides.end(), [](int64_t each) { return each == 0; }) &&
                          has_each_once(sub_shape(shape, 0, kept), sub_shape(strides, 0, kept), *visit.expression);
  return is_per_row ? Coverage::once_per_row : Coverage::partial;
}

Walk Lowering::stored_walk(const Visit& visit) const {
  const Array& result = visit.expression->result;
  if (!visit.expression->is_partial) return visit.walk;
  Split unused;
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): the root's own lowering has had these coordinates.
  return Coordinates::of(visit.walk, program_.shape, result.shape, root_dense_, unused)
      ->in(result.offset, result.strides, Program::none);
}

bool Lowering::would_race(const Visit& visit) const {
  const Storage* home = visit.expression->home.get();
  const Walk stored = stored_walk(visit);
  const auto end_of = [&](const Walk& walk) { return walk.offset + detail::extent(size_of(walk.box), walk.strides); };
  return std::ranges::any_of(loads_, [&](const Load& each) {
    return each.storage == home && each.walk != stored && each.walk.offset < end_of(stored) &&
           stored.offset < end_of(each.walk);
  });
}

size_t Lowering::paged_bytes() const {
  size_t bytes = 0;
  for (const Load& each : loads_) {
    const bool is_first = &*std::ranges::find(loads_, each.storage, &Load::storage) == &each;
    if (is_first && each.storage->is_paged()) bytes += each.storage->bytes();
  }
  return bytes;
}

void Lowering::take_addresses() {
  for (const Load& each : loads_) {
    program_.arrays[program_.steps[each.step].array].data =
        each.storage->held_data() + each.walk.offset * element_size(each.dtype);
  }
}

void Lowering::add_store(const Visit& visit, Storage& memory) {
  const Walk walk = stored_walk(visit);
  const DType dtype = visit.expression->result.dtype;
  Program::Step step{.action = Action::store,
                     .dtype = dtype,
                     .array = static_cast<int16_t>(program_.arrays.size()),
                     .is_per_row = coverage(visit) == Coverage::once_per_row,
                     .name = visit.expression->name};
  step.operands[0] = visit.step;
  program_.arrays.push_back(Array{&memory, walk.offset, dtype, program_.shape, walk.strides}.view());
  program_.steps.push_back(step);
}

}  // namespace wick::detail::fusion
