// Indexing by masks and by several tensors at once, which may be mixed with positions and ranges.

#include <algorithm>
#include <utility>

#include <wick/numerics.h>
#include <wick/ops/index.h>
#include <wick/ops/reduce.h>

#include "src/autograd/node.h"
#include "src/backend/problems/sorting.h"
#include "src/core/layout.h"
#include "src/ops/index.h"
#include "src/ops/views.h"
#include "src/tensor/write.h"

namespace wick {

using namespace detail;

namespace {

/// [count, dimensions]: where `mask` is true, in row-major order. On a GPU it waits for the count.
Tensor true_positions(const Tensor& mask) {
  const Device device = mask.device();
  if (mask.numel() == 0) return allocate({0, mask.dim()}, int64, device);
  const Tensor flags = packed(with_a_dim(mask));
  const Tensor sums = running_flag_counts(flags);
  Tensor positions = allocate({sums[-1].item<int64_t>(), mask.dim()}, int64, device);
  if (positions.numel() != 0) backend(device).sort(FlagSearch{reading(flags), reading(sums), writing(positions)});
  return positions;
}

/// `shape` with `middle` in place of the sizes from `begin` up to `end`.
Shape spliced(const Shape& shape, int begin, int end, const Shape& middle) {
  return concatenated(concatenated(sub_shape(shape, 0, begin), middle), sub_shape(shape, end, shape.size()));
}

bool is_mask(const Tensor& index) { return index.defined() && index.dtype() == boolean; }
int dims_covered(const Tensor& index) { return is_mask(index) ? index.dim() : 1; }

void check_mask(const Tensor& mask, const Shape& shape, int dim) {
  WICK_CHECK(dim + mask.dim() <= shape.size() && mask.shape() == sub_shape(shape, dim, dim + mask.dim()), shape,
             "a mask of shape ", mask.shape(), " cannot index shape ", shape, " from dim ", dim,
             "; it must match the sizes there");
}

/// What a list of indices picks, as one gather or scatter: the indexed dimensions are brought together and merged.
class Picks {
 public:
  Picks(const Tensor& origin, const std::vector<Tensor>& indices) : arranged_(origin) {
    int dim = 0;
    for (const Tensor& index : indices) {
      if (index.defined() && !index.device().is_cpu()) check_same_device(impl(origin), impl(index));
      WICK_CHECK(is_mask(index) || dim < origin.dim(), shape, "too many indices for shape ", origin.shape(),
                 "; each needs a dimension to choose from");
      if (is_mask(index)) {
        check_mask(index, origin.shape(), dim);
        add_mask(index, dim + arranged_.dim() - origin.dim());
      } else if (index.defined()) {
        axes_.push_back({dim + arranged_.dim() - origin.dim(), as_int64(index).to(origin.device())});
      }
      dim += dims_covered(index);
    }
    if (axes_.empty()) {
      arranged_ = arranged_.unsqueeze(0);
      axes_.push_back({0, filled({}, 0, int64, origin.device())});
    }
    bring_together();
  }

  const Shape& shape() const { return shape_; }

  Tensor read() const {
    Tensor picked;
    if (!tracks(arranged_) && has_one_list_on_gpu()) {
      picked = gathered_values(arranged_, first_, as_index(axes_[0].positions.flatten()), /*wraps=*/true);
    } else {
      const auto [table, index] = merged(tracks(arranged_));
      picked = gathered(table, first_, index);
    }
    return picked.shape() == shape_ ? picked : picked.view(shape_);
  }

  /// `values` broadcast to `shape()`, and have the origin's dtype and device.
  void write(ScatterOp op, const Tensor& values, bool tracked) const {
    if (!tracked && op == ScatterOp::assign && !are_deterministic_algorithms_enabled() && has_one_list_on_gpu()) {
      const Tensor index = as_index(axes_[0].positions.flatten());
      scatter_into(op, arranged_, first_, index, values.expand(shape_).reshape(index.shape()), /*wraps=*/true);
      return note_written(arranged_);
    }
    const auto [table, index] = merged(/*records_read=*/false);
    scatter_in_place(op, table, first_, index, values.expand(shape_).reshape(index.shape()), tracked);
  }

 private:
  struct Axis {
    int dim;
    Tensor positions;
    bool is_checked = false;  ///< None is negative or out of range.
  };

  void add_mask(const Tensor& mask, int dim) {
    const Shape flat = spliced(arranged_.shape(), dim, dim + mask.dim(), mask.numel());
    const bool merges = reshaped_strides(arranged_.shape(), arranged_.strides(), flat).has_value();
    if (merges) arranged_ = arranged_.view(flat);
    const Tensor positions = true_positions(merges ? mask.flatten() : mask).to(arranged_.device());
    for (int i = 0; i < positions.size(1); ++i) axes_.push_back({dim + i, positions.select(1, i), /*is_checked=*/true});
  }

  /// The indices' shape takes the place of the indexed dimensions if those are neighbours, and else goes in front.
  void bring_together() {
    Dims order;
    for (const Axis& axis : axes_) {
      order.push_back(axis.dim);
      listed_ = broadcast_shapes(listed_, axis.positions.shape());
    }
    const bool adjacent = axes_.back().dim - axes_.front().dim + 1 == order.size();
    first_ = adjacent ? axes_.front().dim : 0;
    end_ = first_ + order.size();
    for (int dim = 0; dim < arranged_.dim(); ++dim) {
      if (std::find(order.begin(), order.end(), dim) == order.end()) order.push_back(dim);
    }
    if (!adjacent) arranged_ = arranged_.permute(order);
    shape_ = spliced(arranged_.shape(), first_, end_, listed_);
    checked_bytes(shape_, arranged_.dtype());
  }

  /// If so, the kernel that moves the elements can wrap negative indices itself, which spares a launch for `offsets`.
  bool has_one_list_on_gpu() const {
    return axes_.size() == 1 && arranged_.device().is_cuda() && arranged_.numel() != 0;
  }

  /// A list with an entry for each pick, as the index of a table whose dimension `first_` stands for the indexed ones.
  Tensor as_index(const Tensor& list) const {
    return spread_over(list, spliced(arranged_.shape(), first_, end_, product(listed_)), first_);
  }

  /// A table with one dimension, `first_`, for all the indexed ones, and an index into it. With no read to record,
  /// that dimension is their stretch of memory, so that nothing is copied whatever their strides.
  std::pair<Tensor, Tensor> merged(bool records_read) const {
    const TensorImpl& self = impl(arranged_);
    const Shape sizes = sub_shape(self.shape, first_, end_);
    const Shape steps =
        records_read || sizes.size() == 1 ? contiguous_strides(sizes) : sub_shape(self.strides, first_, end_);
    const Shape shape = spliced(self.shape, first_, end_, extent(sizes, steps));
    const Tensor index = as_index(offsets(sizes, steps));
    if (sizes.size() == 1) return {arranged_, index};
    if (records_read) return {arranged_.reshape(shape), index};
    return {make_view(arranged_, shape, spliced(self.strides, first_, end_, 1), self.offset), index};
  }

  /// A list of where the indices lead, each checked against its own size.
  Tensor offsets(const Shape& sizes, const Shape& steps) const {
    if (axes_.size() == 1 && axes_[0].is_checked) return axes_[0].positions;
    Tensor total = allocate(product(listed_), int64, arranged_.device());
    for (int i = 0; i < sizes.size() && product(shape_) != 0; ++i) {
      WICK_CHECK(sizes[i] != 0, index, "an indexed dimension has size 0, so no index is in its range [0, 0)");
      const Tensor index = packed(axes_[i].positions.expand(listed_));
      backend(total.device())
          .sort(IndexOffsets{writing(total), reading(index), sizes[i], steps[i], /*is_first=*/i == 0});
    }
    return total;
  }

  Tensor arranged_;  ///< A view of the origin, whose dimensions from `first_` up to `end_` are the indexed ones.
  std::vector<Axis> axes_;
  int first_ = 0, end_ = 0;
  Shape listed_;  ///< What the indices broadcast to.
  Shape shape_;
};

/// A list of indices with its positions, ranges and new axes applied, so that only tensors are left to index a view.
struct Narrowed {
  Tensor origin;
  std::vector<Tensor> indices;  ///< An undefined one stands for a whole dimension.
};

bool is_one_position(const Tensor& index) { return index.defined() && index.dim() == 0 && !is_mask(index); }
bool is_list(const Tensor& index) { return index.defined() && !is_one_position(index); }

/// Moves each tensor that is one position, with its dimension, beside the first list of positions. There it has no say
/// in where the lists' shape goes. PyTorch gets that effect by reading the position, which would wait for a GPU.
void join_single_positions(Narrowed& narrowed) {
  const std::vector<Tensor>& indices = narrowed.indices;
  const size_t first_list = std::ranges::find_if(indices, is_list) - indices.begin();
  if (first_list == indices.size() || std::ranges::none_of(indices, is_one_position)) return;

  std::vector<Tensor> moved;
  Dims order;
  int covered = 0;
  // Takes what is before the first list, then the single positions, and then the rest.
  for (int group = 0; group < 3; ++group) {
    covered = 0;
    for (size_t i = 0; i < indices.size(); covered += dims_covered(indices[i++])) {
      if (group != (is_one_position(indices[i]) ? 1 : i < first_list ? 0 : 2)) continue;
      moved.push_back(indices[i]);
      for (int dim = 0; dim < dims_covered(indices[i]); ++dim) order.push_back(covered + dim);
    }
  }
  while (order.size() < narrowed.origin.dim()) order.push_back(covered++);
  narrowed = {narrowed.origin.permute(order), std::move(moved)};
}

Narrowed narrowed_by(const Tensor& source, const IndexList& list) {
  Narrowed narrowed{source, {}};
  std::vector<Index> view;
  int named = 0;
  bool has_only_tensors = true, has_undefined = false;
  std::optional<size_t> ellipsis_at;
  for (size_t i = 0; i < list.size(); ++i) {
    const TensorIndex entry = list[i];
    if (const Tensor* index = entry.tensor()) {
      narrowed.indices.push_back(*index);
      view.insert(view.end(), dims_covered(*index), range());
      named += dims_covered(*index);
      has_undefined |= !index->defined();
      continue;
    }
    const Index::Kind kind = view.emplace_back(entry.index()).kind();
    has_only_tensors = false;
    if (kind == Index::Kind::position || kind == Index::Kind::range) ++named;
    if (kind == Index::Kind::range || kind == Index::Kind::new_axis) narrowed.indices.emplace_back();
    if (kind == Index::Kind::ellipsis) ellipsis_at = narrowed.indices.size();
  }
  if (has_only_tensors) return narrowed;
  narrowed.origin = viewed_at(source, view);
  if (ellipsis_at) narrowed.indices.insert(narrowed.indices.begin() + *ellipsis_at, source.dim() - named, Tensor());
  if (!has_undefined) join_single_positions(narrowed);
  return narrowed;
}

/// If the one tensor among the indices is a mask, fills where it is true, which needs no wait.
bool try_masked_fill(const Tensor& target, const std::vector<Tensor>& indices, Scalar value) {
  const auto mask = std::ranges::find_if(indices, is_mask);
  if (mask == indices.end() || std::ranges::count_if(indices, &Tensor::defined) != 1) return false;
  if (std::ssize(indices) - 1 + mask->dim() > target.dim()) return false;
  const int first = mask - indices.begin();
  check_mask(*mask, target.shape(), first);
  Shape shape = mask->shape();
  while (first + shape.size() < target.dim()) shape.push_back(1);
  target.masked_fill_((mask->is_cpu() ? mask->to(target.device()) : *mask).view(shape), value);
  return true;
}

void put_at(const Tensor& target, const std::vector<Tensor>& indices, const Operand& values, bool accumulate) {
  check_writable(target);
  const bool takes_all =
      !accumulate && std::ssize(indices) <= target.dim() && std::ranges::none_of(indices, &Tensor::defined);
  if (values.tensor() == nullptr) {
    check_fits(values.scalar(), target.dtype());
    if (takes_all) {
      target.fill_(values.scalar());
    } else if (accumulate || !try_masked_fill(target, indices, values.scalar())) {
      put_at(target, indices, filled({}, values.scalar(), target.dtype(), target.device()), accumulate);
    }
    return;
  }
  const Tensor& source = *values.tensor();
  if (takes_all) {
    target.copy_(without_leading_ones(source, target.dim()));
    return;
  }
  const Picks picks(target, indices);
  const Tensor trimmed = without_leading_ones(source, picks.shape().size());
  WICK_CHECK(broadcasts_to(trimmed.shape(), picks.shape()), shape, "shape ", source.shape(),
             " does not broadcast to the selection's shape ", picks.shape());
  picks.write(accumulate ? ScatterOp::add : ScatterOp::assign, trimmed.to(target),
              tracks_write(target, tracks(source)));
}

/// A selection's `values`, to be updated and then written back.
Tensor writable(const Tensor& values) {
  impl(values).storage->note_named();
  return impl(values).storage->stands_for_view() ? values.clone() : values;
}

void write_through(const Tensor& origin, const std::vector<Tensor>& indices, const Operand& values) {
  check_write_is_seen(origin);
  put_at(origin, indices, values, /*accumulate=*/false);
}

}  // namespace

Tensor detail::running_flag_counts(const Tensor& flags) {
  const Tensor counts = allocate((flags.numel() - 1) / FlagSearch::run + 1, int64, flags.device());
  backend(flags.device()).sort(FlagSearch{reading(flags), writing(counts)});
  return counts.numel() == 1 ? counts : cumsum(counts, 0);
}

Tensor nonzero(const Tensor& input, Place place) {
  const Call call("nonzero", place);
  return true_positions(input.detach().to(boolean));
}

Tensor masked_select(const Tensor& input, const Tensor& mask, Place place) {
  const Call call("masked_select", place);
  WICK_CHECK(mask.dtype() == boolean, dtype, "the mask is ", mask.dtype(), mask.shape(),
             ", but it must be boolean; convert it with to(boolean)");
  check_same_device(impl(input), impl(mask));
  const Shape shape = broadcast_shapes(input.shape(), mask.shape());
  const Tensor positions = true_positions(mask.expand(shape).flatten()).squeeze(1);
  return gathered(input.expand(shape).flatten(), 0, positions, ScatterOp::assign);
}

void detail::Statement::guard(const Tensor& copy) const {
  copy_ = &impl(copy);
  copy_->retain();
  // Only this thread is refused. Another one may be handed the copy, and cannot know when this statement ends.
  copy_->storage->note_unnamed(&thread_modes);
}

detail::Statement::~Statement() {
  const Tensor copy = TensorAccess::adopt(copy_);
  if (copy_ != nullptr) copy_->storage->note_named();
}

Tensor::Tensor(Selection&& selection) noexcept : Tensor(static_cast<Tensor&&>(selection)) {
  if (defined()) target()->storage->note_named();
}

detail::IndexList::IndexList(std::initializer_list<TensorIndex> entries) : size_(entries.size()) {
  entries_ = entries.begin();  // The list lasts until the end of the statement that made it.
}
detail::IndexList::IndexList(const std::vector<TensorIndex>& entries)
    : entries_(entries.data()), size_(entries.size()) {}
detail::IndexList::IndexList(const std::vector<Tensor>& tensors) : tensors_(tensors.data()), size_(tensors.size()) {}

TensorIndex detail::IndexList::operator[](size_t position) const {
  return entries_ != nullptr ? entries_[position] : tensors_[position];
}

detail::Subscript::Subscript(std::initializer_list<TensorIndex> entries) : IndexList(entries) {}

detail::Subscript::Subscript(const Tensor& indices) : IndexList(&indices) {
  const Call call("operator[]");
  impl(indices);  // Only in a list does an undefined tensor stand for a whole dimension.
}

Selection Tensor::index(const IndexList& indices, const Statement& statement) && {
  const Tensor source = std::move(*this);
  return source.index(indices, statement);
}

Selection Tensor::index(const IndexList& indices, const Statement& statement) const& {
  const Call call("index");
  auto [origin, tensors] = narrowed_by(*this, indices);
  Tensor values = Picks(origin, tensors).read();
  if (std::ranges::none_of(tensors, is_list)) impl(values).storage->stand_for_view();
  statement.guard(values);
  return {std::move(values), std::move(origin), std::move(tensors)};
}

const Tensor& Tensor::index_put_(const IndexList& indices, const Operand& values, Flag accumulate) const {
  const Call call("index_put_");
  const auto [origin, tensors] = narrowed_by(*this, indices);
  put_at(origin, tensors, values, accumulate);
  return *this;
}

Selection Tensor::operator[](const Subscript& indices) && {
  const Tensor source = std::move(*this);
  return source[indices];
}

Selection Tensor::operator[](const Subscript& indices) const& {
  const Call call("operator[]");
  return index(indices, indices.statement);
}

Selection::Selection(Tensor values, Tensor origin, std::vector<Tensor> indices)
    : Tensor(std::move(values)), origin_(std::move(origin)), indices_(std::move(indices)) {}

void Selection::operator=(const Selection& source) && { std::move(*this) = static_cast<const Tensor&>(source); }

void Selection::operator=(const Tensor& source) && {
  const Call call("operator=");
  write_through(origin_, indices_, source);
}

void Selection::operator=(Scalar value) && {
  const Call call("operator=");
  write_through(origin_, indices_, value);
}

void Selection::operator+=(const Operand& other) && {
  const Call call("add_");
  write_through(origin_, indices_, writable(*this).add_(other));
}

void Selection::operator-=(const Operand& other) && {
  const Call call("sub_");
  write_through(origin_, indices_, writable(*this).sub_(other));
}

void Selection::operator*=(const Operand& other) && {
  const Call call("mul_");
  write_through(origin_, indices_, writable(*this).mul_(other));
}

void Selection::operator/=(const Operand& other) && {
  const Call call("div_");
  write_through(origin_, indices_, writable(*this).div_(other));
}

}  // namespace wick
