// Einstein summation: diagonals and sums within each operand, then a batched product for one pair after another.

#include <algorithm>
#include <cmath>
#include <map>

#include <wick/ops.h>

#include "src/core/layout.h"
#include "src/ops/autocast.h"
#include "src/ops/matmul.h"

namespace wick {
namespace {

using namespace detail;

/// A name for each dimension: a letter, or for one that `...` covers, its negative position among those.
using Labels = Shape;

bool has(const Labels& labels, int64_t label) { return std::find(labels.begin(), labels.end(), label) != labels.end(); }
int position_in(const Labels& labels, int64_t label) {
  return static_cast<int>(std::find(labels.begin(), labels.end(), label) - labels.begin());
}

/// Those of `labels` that are, or are not, among `others`.
Labels among(const Labels& labels, const Labels& others, bool wanted = true) {
  Labels result;
  for (const int64_t label : labels) {
    if (has(others, label) == wanted) result.push_back(label);
  }
  return result;
}
Labels apart_from(const Labels& labels, const Labels& others) { return among(labels, others, false); }

std::string name_of(int64_t label) {
  return label < 0 ? message("dim ", label, " of \"...\"") : message("subscript ", std::string(1, char(label)));
}

/// The subscripts of one operand, or of the output.
struct Subscripts {
  explicit Subscripts(const std::string& written) : text(written), letters(written), ellipsis(written.find("...")) {
    if (has_ellipsis()) letters.erase(ellipsis, 3);
    for (const char c : letters) {
      WICK_CHECK((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'), value, "cannot read the subscripts \"", text,
                 "\"; they are letters, with at most one \"...\"");
    }
  }

  bool has_ellipsis() const { return ellipsis != std::string::npos; }

  Labels labels(int covered) const {
    WICK_CHECK(letters.size() + (has_ellipsis() ? covered : 0) <= max_rank, shape, "the subscripts \"", text,
               "\" need more than the ", max_rank, " dimensions that a tensor can have");
    Labels result;
    for (const char letter : letters) result.push_back(letter);
    for (int i = 1; has_ellipsis() && i <= covered; ++i) result.insert(static_cast<int>(ellipsis), -i);
    return result;
  }

  std::string text, letters;
  size_t ellipsis;
};

struct Term {
  Tensor values;
  Labels labels;

  Shape sizes(const Labels& chosen) const {
    Shape result;
    for (const int64_t label : chosen) result.push_back(values.size(position_in(labels, label)));
    return result;
  }

  Dims dims(const Labels& chosen) const {
    Dims result;
    for (const int64_t label : chosen) result.push_back(position_in(labels, label));
    return result;
  }

  /// Three dimensions, each of which merges a group of labels.
  Tensor as_matrices(const Labels& batch, const Labels& rows, const Labels& columns) const {
    return values.permute(dims(concatenated(concatenated(batch, rows), columns)))
        .reshape({product(sizes(batch)), product(sizes(rows)), product(sizes(columns))});
  }

  void sum_over(const Labels& summed) {
    if (summed.empty()) return;
    values = sum(values, dims(summed));
    labels = apart_from(labels, summed);
  }

  /// Leaves each label once.
  void take_diagonals() {
    for (int dim = labels.size() - 1; dim > 0; --dim) {
      const int first = position_in(labels, labels[dim]);
      if (first == dim) continue;
      values = movedim(diagonal(values, 0, first, dim), -1, first);
      labels.erase(dim);
    }
  }

  /// Leaves no size of 1, and so nothing to broadcast.
  void squeeze() {
    for (int dim = labels.size() - 1; dim >= 0; --dim) {
      if (values.size(dim) == 1) labels.erase(dim);
    }
    values = values.squeeze();
  }
};

Term read_term(const std::string& text, const Tensor& operand) {
  const Subscripts subscripts(text);
  const Shape shape = operand.shape();
  const int64_t covered = shape.size() - std::ssize(subscripts.letters);
  WICK_CHECK(subscripts.has_ellipsis() ? covered >= 0 : covered == 0, shape, "the subscripts \"", text,
             "\" do not fit shape ", shape, "; give one for each dimension, or \"...\" for several");
  const Labels labels = subscripts.labels(static_cast<int>(covered));
  for (int dim = 0; dim < shape.size(); ++dim) {
    WICK_CHECK(shape[dim] == shape[position_in(labels, labels[dim])], shape, name_of(labels[dim]), " is repeated in \"",
               text, "\", so its sizes in shape ", shape, " must be equal");
  }
  return {operand, labels};
}

struct Use {
  int64_t size = 1;
  int count = 0;
  Shape shape = {};  ///< Of an operand that gives the size.
};

std::map<int64_t, Use> uses_in(const std::vector<Term>& terms) {
  std::map<int64_t, Use> uses;
  for (const Term& term : terms) {
    for (int dim = 0; dim < term.labels.size(); ++dim) {
      Use& use = uses[term.labels[dim]];
      const int64_t size = term.values.size(dim);
      WICK_CHECK(size == use.size || size == 1 || use.size == 1, shape, name_of(term.labels[dim]), " has size ",
                 use.size, " in shape ", use.shape, " and ", size, " in shape ", term.values.shape(),
                 "; they must be equal, or one of them 1");
      if (size != 1) use = {size, use.count, term.values.shape()};
      ++use.count;
    }
  }
  return uses;
}

/// With no `text`, the output is `...` and then the letters that appear once, in the order of ASCII.
Labels read_output(std::optional<std::string> text, const std::map<int64_t, Use>& uses) {
  if (!text) {
    text = "...";
    for (const auto& [label, use] : uses) {
      if (label > 0 && use.count == 1) text->push_back(static_cast<char>(label));
    }
  }
  const int covered = uses.empty() ? 0 : static_cast<int>(std::max<int64_t>(0, -uses.begin()->first));
  const Labels labels = Subscripts(*text).labels(covered);
  for (int dim = 0; dim < labels.size(); ++dim) {
    WICK_CHECK(uses.contains(labels[dim]), value, name_of(labels[dim]), " of the output \"", *text,
               "\" is in no operand");
    WICK_CHECK(position_in(labels, labels[dim]) == dim, value, name_of(labels[dim]), " is in the output \"", *text,
               "\" more than once");
  }
  return labels;
}

/// The product of two squeezed terms, summed over the labels that are not in `output`.
Term contract(Term a, Term b, const Labels& output) {
  const DType dtype = a.values.dtype();
  const Labels shared = among(a.labels, b.labels);
  const Labels batch = among(shared, output), inner = apart_from(shared, output);
  const Labels rows = among(apart_from(a.labels, shared), output);
  const Labels columns = among(apart_from(b.labels, shared), output);
  const Labels only_a = apart_from(apart_from(a.labels, shared), rows);
  const Labels only_b = apart_from(apart_from(b.labels, shared), columns);
  // A product kernel would spend a whole tile on each of many dot products.
  const bool are_dots = !batch.empty() && !inner.empty() && rows.empty() && columns.empty();
  if (are_dots || !only_a.empty() || !only_b.empty()) {
    // With more than one step, only the last may round.
    const DType wide = promote_types(dtype, is_floating_point(dtype) ? float32 : int64);
    a.values = a.values.to(wide);
    b.values = b.values.to(wide);
  }
  a.sum_over(only_a);
  b.sum_over(only_b);

  const Tensor left = a.as_matrices(batch, rows, inner), right = b.as_matrices(batch, inner, columns);
  const Tensor result = inner.empty() ? left * right
                        : are_dots    ? sum(left * right.transpose(1, 2), 2)
                                      : matmul(left, right);
  const Labels front = concatenated(batch, rows);
  return {result.to(dtype).reshape(concatenated(a.sizes(front), b.sizes(columns))), concatenated(front, columns)};
}

/// Chooses which pair of terms to contract next, by their labels alone.
class ContractionOrder {
 public:
  struct Choice {
    size_t first = 0, second = 0;
    Labels kept;             ///< Those of the pair's labels that the output or another term still needs.
    double cost = HUGE_VAL;  ///< It is infinite if every way needs more dimensions than a tensor can have.
  };

  ContractionOrder(const std::map<int64_t, Use>& uses, const Labels& output) : uses_(uses), output_(output) {}

  /// Among a few terms, it tries every order and counts the multiplications. Among more, it takes the pair whose result
  /// is smallest beside the two that it replaces.
  Choice next(const std::vector<Labels>& terms) const {
    constexpr size_t most_to_search = 5;
    Choice best;
    for (size_t second = 1; second < terms.size(); ++second) {
      for (size_t first = 0; first < second; ++first) {
        std::vector<Labels> rest = terms;
        rest.erase(rest.begin() + static_cast<ptrdiff_t>(second));
        rest.erase(rest.begin() + static_cast<ptrdiff_t>(first));
        const Labels only_second = apart_from(terms[second], terms[first]);
        const Labels front = needed(terms[first], rest), back = needed(only_second, rest);
        if (front.size() + back.size() > max_rank) continue;
        Choice choice{first, second, concatenated(front, back), size_of(terms[first]) * size_of(only_second)};
        if (terms.size() > most_to_search) {
          choice.cost = size_of(choice.kept) - size_of(terms[first]) - size_of(terms[second]);
        } else if (!rest.empty()) {
          rest.push_back(choice.kept);
          choice.cost += next(rest).cost;
        }
        if (choice.cost < best.cost) best = choice;
      }
    }
    return best;
  }

 private:
  /// Those of `labels` that are in the output or in any of `others`.
  Labels needed(const Labels& labels, const std::vector<Labels>& others) const {
    Labels unused = apart_from(labels, output_);
    for (const Labels& other : others) unused = apart_from(unused, other);
    return apart_from(labels, unused);
  }

  double size_of(const Labels& labels) const {
    double size = 1;
    for (const int64_t label : labels) size *= static_cast<double>(uses_.at(label).size);
    return size;
  }

  const std::map<int64_t, Use>& uses_;
  const Labels& output_;
};

Term contract_all(std::vector<Term> terms, const ContractionOrder& order) {
  for (Term& term : terms) term.squeeze();
  while (terms.size() > 1) {
    std::vector<Labels> labels(terms.size());
    std::ranges::transform(terms, labels.begin(), &Term::labels);
    const ContractionOrder::Choice choice = order.next(labels);
    WICK_CHECK(choice.cost < HUGE_VAL, shape, "a partial result would need more than the ", max_rank,
               " dimensions that a tensor can have; merge some with reshape()");
    terms[choice.first] = contract(terms[choice.first], terms[choice.second], choice.kept);
    terms.erase(terms.begin() + static_cast<ptrdiff_t>(choice.second));
  }
  return terms[0];
}

}  // namespace

Tensor einsum(const std::string& equation, const std::vector<Tensor>& operands) {
  const Call call("einsum");
  if (autocasts(call)) {
    std::vector<Tensor> converted = operands;
    for (Tensor& operand : converted) operand = to_autocast_dtype(operand);
    return einsum(equation, converted);
  }
  WICK_CHECK(!operands.empty(), value, "the list of operands is empty; give at least one");
  std::string text = equation;
  std::erase(text, ' ');
  std::optional<std::string> output_text;
  if (const size_t arrow = text.find("->"); arrow != std::string::npos) {
    output_text = text.substr(arrow + 2);
    text.erase(arrow);
  }
  const int64_t named = std::count(text.begin(), text.end(), ',') + 1;
  WICK_CHECK(named == std::ssize(operands), value, "the equation \"", equation, "\" has subscripts for ", named,
             " operands, but got ", operands.size());

  std::vector<Term> terms;
  for (const Tensor& operand : operands) {
    const size_t comma = text.find(',');
    terms.push_back(read_term(text.substr(0, comma), operand));
    text.erase(0, comma + 1);
    if (terms.size() > 1) check_factors(impl(operands[0]), impl(operand));
  }
  const std::map<int64_t, Use> uses = uses_in(terms);
  const Labels output = read_output(output_text, uses);
  Shape shape;
  for (const int64_t label : output) shape.push_back(uses.at(label).size);
  checked_bytes(shape, operands[0].dtype());

  for (Term& term : terms) term.take_diagonals();
  Term result = terms.size() > 1 ? contract_all(terms, ContractionOrder(uses, output)) : terms[0];
  result.sum_over(apart_from(result.labels, output));
  const Tensor values = result.values.permute(result.dims(among(output, result.labels))).view(shape);
  return impl(values).storage.get() == impl(operands[0]).storage.get() ? values.clone() : values;
}

}  // namespace wick
