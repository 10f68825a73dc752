// Attention for one head and a block of its queries at a time, so that the scores stay in a core's cache. The products
// read keys and values where they lie, and leave out those that no query of the block sees. The backward pass computes
// the scores again.

#include "src/backend/problems/attention.h"

#include <cmath>
#include <vector>

#include "src/cpu/cpu_backend.h"
#include "src/cpu/product.h"

namespace wick::detail::host {
namespace {

/// A product packs the keys once for this many queries. More would waste more work beside a causal mask's diagonal.
constexpr int64_t block_rows = 96;

int64_t rows_of(const View& view) { return view.shape[view.shape.size() - 2]; }

/// The matrix of `operand` for one of the queries' heads, which are counted over the whole batch.
Matrix matrix_of(const View& operand, const Shape& query_shape, int64_t head) {
  if (!operand) return {{nullptr, 0, 0}, boolean};
  const int batch_rank = query_shape.size() - 2;
  int64_t offset = 0;
  for (int dim = batch_rank - 1; dim >= 0; head /= query_shape[dim--]) {
    offset += head % query_shape[dim] / (query_shape[dim] / operand.shape[dim]) * operand.strides[dim];
  }
  return {{element_at(operand.data, operand.dtype, offset), operand.strides[batch_rank], operand.strides.back()},
          operand.dtype};
}

void convert_rows(const Matrix& to, const Matrix& from, Extent extent) {
  const auto convert = table().copy.convert[to.dtype][from.dtype];
  for (int64_t row = 0; row < extent.rows; ++row) convert(to.from(row, 0).data, from.from(row, 0).data, extent.columns);
}

/// Neighbouring keys that a block sees. Their scores start at column `place`.
struct Run {
  int64_t first, count, place;
};

/// One task's working memory, and the steps that use it. `T` is the compute type.
template <class T>
class Attender {
 public:
  Attender(const Attention& problem, int threads)
      : problem_(problem),
        threads_(threads),
        queries_(rows_of(problem.query)),
        keys_(rows_of(problem.key)),
        width_(problem.query.shape.back()),
        value_width_(problem.value.shape.back()) {
    const int64_t rows = std::min(queries_, block_rows);
    scaled_queries_ = Temporary({rows, width_}, dtype);
    probabilities_ = Temporary({rows, keys_}, dtype);
    results_ = Temporary({rows, value_width_}, dtype);
    if (!problem.out_gradient) return;
    slopes_ = Temporary({rows, keys_}, dtype);
    query_gradients_ = Temporary({rows, width_}, dtype);
    key_gradients_ = Temporary({keys_, width_}, dtype);
    value_gradients_ = Temporary({keys_, value_width_}, dtype);
  }

  void forward(int64_t head, int64_t first) {
    head_ = head;
    with_care(first, &Attender::try_forward);
  }

  void backward(int64_t head) {
    head_ = head;
    std::fill_n(key_gradients_.data<T>(), keys_ * width_, 0);
    std::fill_n(value_gradients_.data<T>(), keys_ * value_width_, 0);
    for (int64_t first = 0; first < queries_; first += block_rows) with_care(first, &Attender::try_backward);
    convert_rows(of_head(problem_.key_gradient), matrix(key_gradients_, width_), {keys_, width_});
    convert_rows(of_head(problem_.value_gradient), matrix(value_gradients_, value_width_), {keys_, value_width_});
  }

 private:
  static constexpr DType dtype = dtype_of<T>;
  static constexpr T hidden = -INFINITY;

  static Matrix matrix(const Temporary& memory, int64_t columns) { return {{memory.data<T>(), columns, 1}, dtype}; }
  Matrix of_head(const View& operand) const { return matrix_of(operand, problem_.query.shape, head_); }

  /// A weight of 0 does not cancel a NaN or an infinity. So if one turns up in a block, its queries are taken one by
  /// one, and each then reads only what it sees.
  void with_care(int64_t first, bool (Attender::*attempt)(int64_t first, int64_t rows)) {
    const int64_t rows = std::min(block_rows, queries_ - first);
    if ((this->*attempt)(first, rows)) return;
    for (int64_t row = first; row < first + rows; ++row) (this->*attempt)(row, 1);
  }

  bool may_be_spoilt(const Temporary& results, int64_t rows, int64_t columns) const {
    const T* values = results.data<T>();
    return rows > 1 && (problem_.is_causal || problem_.mask) &&
           !std::all_of(values, values + rows * columns, [](T value) { return std::isfinite(value); });
  }

  bool try_forward(int64_t first, int64_t rows) {
    find_probabilities(first, rows);
    blend(results_, probabilities_, problem_.value, rows);
    if (may_be_spoilt(results_, rows, value_width_)) return false;
    convert_rows(of_head(problem_.out).from(first, 0), matrix(results_, value_width_), {rows, value_width_});
    return true;
  }

  bool try_backward(int64_t first, int64_t rows) {
    find_probabilities(first, rows);
    const Temporary& gradients = results_;
    convert_rows(matrix(gradients, value_width_), of_head(problem_.out_gradient).from(first, 0), {rows, value_width_});
    for (const int64_t row : blind_rows_) std::fill_n(gradients.data<T>() + row * value_width_, value_width_, 0);
    take_dots(slopes_, gradients, problem_.value, rows);
    if (seen_ > 0) {
      table().softmax[dtype].backward(slopes_.data<T>(), slopes_.data<T>(), probabilities_.data<T>(), {rows, seen_},
                                      /*log=*/false);
    }
    blend(query_gradients_, slopes_, problem_.key, rows);
    if (may_be_spoilt(query_gradients_, rows, width_)) return false;
    scale(query_gradients_, rows);
    convert_rows(of_head(problem_.query_gradient).from(first, 0), matrix(query_gradients_, width_), {rows, width_});
    add_to_keys(key_gradients_, slopes_, scaled_queries_, {rows, width_});
    add_to_keys(value_gradients_, probabilities_, gradients, {rows, value_width_});
    return true;
  }

  void scale(const Temporary& like_queries, int64_t rows) const {
    const auto factor = static_cast<T>(problem_.scale);
    for (T& value : std::span(like_queries.data<T>(), rows * width_)) value *= factor;
  }

  /// Finds the block's runs of keys, and a probability for each of their keys.
  void find_probabilities(int64_t first, int64_t rows) {
    const Matrix mask = of_head(problem_.mask).from(first, 0);
    runs_.clear();
    blind_rows_.clear();
    if (!problem_.mask) {
      runs_.push_back({0, problem_.is_causal ? std::min(keys_, first + rows) : keys_, 0});
    } else {
      mask.dtype == boolean ? find_runs<uint8_t>(mask, rows) : find_runs<T>(mask, rows);
    }
    seen_ = runs_.empty() ? 0 : runs_.back().place + runs_.back().count;
    if (seen_ == 0) return;

    convert_rows(matrix(scaled_queries_, width_), of_head(problem_.query).from(first, 0), {rows, width_});
    scale(scaled_queries_, rows);
    // Numbers that all queries share hide no key of the runs, so the products can start from them.
    const bool starts_from_mask = mask.dtype == dtype && mask.row_stride == 0 && mask.column_stride == 1;
    take_dots(probabilities_, scaled_queries_, problem_.key, rows, starts_from_mask ? mask : Matrix::zeros(dtype));
    T* scores = probabilities_.data<T>();
    for (int64_t row = 0; problem_.is_causal && first + row + 1 < seen_; ++row) {
      std::fill(scores + row * seen_ + first + row + 1, scores + (row + 1) * seen_, hidden);
    }
    if (problem_.mask && !starts_from_mask) mask.dtype == boolean ? apply<uint8_t>(mask, rows) : apply<T>(mask, rows);
    table().softmax[dtype].forward(scores, scores, {rows, seen_}, /*log=*/false);
    for (const int64_t row : blind_rows_) {
      std::fill_n(scores + row * seen_, seen_, 0);
      std::fill_n(scaled_queries_.data<T>() + row * width_, width_, 0);
    }
  }

  static bool shows(uint8_t flag) { return flag != 0; }
  static bool shows(T bias) { return bias != hidden; }

  template <class Mask>
  void find_runs(const Matrix& mask, int64_t rows) {
    const auto* entries = static_cast<const Mask*>(mask.data);
    for (int64_t key = 0, place = 0; key < keys_; ++key) {
      // In most masks, the last query sees the most.
      int64_t row = mask.row_stride == 0 ? 0 : rows - 1;
      while (row >= 0 && !shows(entries[row * mask.row_stride + key * mask.column_stride])) --row;
      if (row < 0) continue;
      if (runs_.empty() || runs_.back().first + runs_.back().count != key) runs_.push_back({key, 0, place});
      ++runs_.back().count;
      ++place;
    }
  }

  template <class Mask>
  void apply(const Matrix& mask, int64_t rows) {
    constexpr bool is_boolean = std::is_same_v<Mask, uint8_t>;
    if (is_boolean && (rows == 1 || mask.row_stride == 0)) return;  // The runs hold only what it shows.
    for (int64_t row = 0; row < rows; ++row) {
      bool sees_a_key = false;
      for (const Run& run : runs_) {
        const auto* entry = static_cast<const Mask*>(mask.from(row, run.first).data);
        for (T& score : std::span(probabilities_.data<T>() + row * seen_ + run.place, run.count)) {
          const T choices[] = {hidden, is_boolean ? score : score + *entry};  // A branch would often be mispredicted.
          score = choices[shows(*entry)];
          sees_a_key |= shows(*entry);
          entry += mask.column_stride;
        }
      }
      if (!sees_a_key) blind_rows_.push_back(row);
    }
  }

  /// `dots` become the products of the block's `factors` with each row of `operand` that it sees, plus `start`.
  void take_dots(const Temporary& dots, const Temporary& factors, const View& operand, int64_t rows,
                 const Matrix& start = Matrix::zeros(dtype)) const {
    const Matrix all = of_head(operand).transposed();
    const int64_t width = operand.shape.back();
    for (const Run& run : runs_) {
      const Matrix out = matrix(dots, seen_).from(0, run.place), b = all.from(0, run.first);
      Product{out, start.from(0, run.first), matrix(factors, width), b, rows, run.count, width, threads_}.run();
    }
  }

  /// `sums` become the weighted sums of the rows of `operand` that the block sees.
  void blend(const Temporary& sums, const Temporary& weights, const View& operand, int64_t rows) const {
    const int64_t width = operand.shape.back();
    const Matrix all = of_head(operand), out = matrix(sums, width);
    std::fill_n(sums.data<T>(), rows * width, 0);
    for (const Run& run : runs_) {
      const Matrix a = matrix(weights, seen_).from(0, run.place);
      Product{out, out, a, all.from(run.first, 0), rows, width, run.count, threads_}.run();
    }
  }

  /// Adds the weighted sums of the block's `terms` to the `totals` of the keys that it sees.
  void add_to_keys(const Temporary& totals, const Temporary& weights, const Temporary& terms, Extent extent) const {
    for (const Run& run : runs_) {
      const Matrix out = matrix(totals, extent.columns).from(run.first, 0);
      const Matrix a = matrix(weights, seen_).from(0, run.place).transposed();
      Product{out, out, a, matrix(terms, extent.columns), run.count, extent.columns, extent.rows, threads_}.run();
    }
  }

  const Attention& problem_;
  int threads_;  ///< For each product.
  int64_t queries_, keys_, width_, value_width_;
  int64_t head_ = 0;

  // Of the present block.
  std::vector<Run> runs_;
  int64_t seen_ = 0;                 ///< The keys in all runs.
  std::vector<int64_t> blind_rows_;  ///< The queries that see no key.
  Temporary scaled_queries_, probabilities_, results_;
  Temporary slopes_;  ///< The gradients of the probabilities, and then of the scores.
  Temporary query_gradients_;

  // Of the present head.
  Temporary key_gradients_, value_gradients_;
};

template <class T>
void attend_in(const Attention& problem) {
  const Shape& shape = problem.query.shape;
  const int64_t heads = product(sub_shape(shape, 0, shape.size() - 2)), queries = rows_of(problem.query);
  // The gradients of a head's keys are summed by one task, in the order of its blocks.
  const int64_t item_rows = problem.out_gradient ? queries : std::min(queries, block_rows);
  const int64_t items_per_head = divide_up(queries, item_rows), items = heads * items_per_head;
  const int64_t per_task =
      items_per_task(product_grain / 4 / item_rows / (shape.back() + problem.value.shape.back()), rows_of(problem.key));
  // Threads share out the items if there are enough, and else each product. The results are the same.
  const int threads = get_num_threads();
  const bool shares_items = 2 * items > threads;
  parallel_for(items, shares_items ? per_task : items, [&](int64_t begin, int64_t end) {
    Attender<T> attender(problem, shares_items ? 1 : threads);
    for (int64_t item = begin; item < end; ++item) {
      problem.out_gradient ? attender.backward(item)
                           : attender.forward(item / items_per_head, item % items_per_head * block_rows);
    }
  });
}

}  // namespace

bool CpuBackend::can_attend(const Attention& problem) { return problem.dropout_p == 0; }

void CpuBackend::attend(const Attention& problem) {
  wait_for(problem.out, {&problem.query, &problem.key, &problem.value, &problem.mask, &problem.out_gradient});
  problem.query.dtype == float64 ? attend_in<double>(problem) : attend_in<float>(problem);
}

}  // namespace wick::detail::host
