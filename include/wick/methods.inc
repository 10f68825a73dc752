// The ops that are also methods of `Tensor`, as in `x.pow(2).sum(1).sqrt()`. An op is here if libtorch has it as a
// method. This one list gives tensor.h the declarations and src/ops/methods.cpp the definitions, and it tells
// selection.h which methods write in place. Each of those files defines these macros, and then includes the list:
//
//     WICK_METHOD(Result, name, (parameters), value)    Returns `value`, in which `self` is the tensor.
//     WICK_WRITE(name_, (parameters), value)            Writes `value` into the tensor.
//     WICK_WRITE_OVERLOAD(name_, (parameters), value)   The same, for a name that already has a row.
//     WICK_OWN_WRITE(name_, (parameters))               Writes in place, and is defined beside its op in src/ops.
//     WICK_OR(value)                                    A default argument, which a definition must leave out.
//
// `WICK_LINALG_METHOD` is a `WICK_METHOD` that src/linalg/methods.cpp defines, so that the core does not need that
// component.

#ifndef WICK_LINALG_METHOD
#define WICK_LINALG_METHOD WICK_METHOD
#endif

// These are short for rows of a common form. "BOTH" makes `name` and `name_`.
#define WICK_BOTH(name, parameters, ...) \
  WICK_METHOD(Tensor, name, parameters, __VA_ARGS__) WICK_WRITE(name##_, parameters, __VA_ARGS__)
#define WICK_UNARY(name) WICK_METHOD(Tensor, name, (), wick::name(self))
#define WICK_UNARY_BOTH(name) WICK_BOTH(name, (), wick::name(self))
#define WICK_BINARY(name, Other) WICK_METHOD(Tensor, name, (const Other& other), wick::name(self, other))
#define WICK_BINARY_BOTH(name, Other) WICK_BOTH(name, (const Other& other), wick::name(self, other))
#define WICK_ALONG(Result, name) WICK_METHOD(Result, name, (Integer dim), wick::name(self, dim))
#define WICK_REDUCTION(name) \
  WICK_METHOD(Tensor, name, (const Dims& dims WICK_OR({}), Flag keepdim WICK_OR(false)), \
              wick::name(self, dims, keepdim))

  // Ops as methods. `x.op(...)` is `op(x, ...)`, whose comment says whether it aliases or waits. `x.op_(...)` writes
  // that result into `x`, which must have its shape and be able to hold its kind of number.

  WICK_BINARY(add, Operand)
  WICK_BINARY(sub, Operand)
  WICK_BINARY(mul, Operand)
  WICK_BINARY(div, Operand)
  WICK_BINARY(floor_divide, Operand)
  WICK_BINARY(remainder, Operand)
  WICK_BINARY(pow, Operand)
  WICK_BINARY(maximum, Operand)
  WICK_BINARY(minimum, Operand)
  WICK_BINARY_BOTH(fmod, Operand)
  WICK_BINARY_BOTH(copysign, Operand)
  WICK_BINARY_BOTH(xlogy, Operand)
  WICK_BINARY_BOTH(atan2, Tensor)
  WICK_BINARY_BOTH(hypot, Tensor)
  WICK_BINARY(logaddexp, Tensor)
  WICK_BINARY(prelu, Tensor)
  /// `x + other * alpha`.
  WICK_METHOD(Tensor, add, (const Tensor& other, Scalar alpha), self + other * alpha)
  /// `x - other * alpha`.
  WICK_METHOD(Tensor, sub, (const Tensor& other, Scalar alpha), self - other * alpha)
  /// `x + value * a * b`.
  WICK_METHOD(Tensor, addcmul, (const Tensor& a, const Tensor& b, Scalar value WICK_OR(1)), self + value * a * b)
  /// `x + value * a / b`.
  WICK_METHOD(Tensor, addcdiv, (const Tensor& a, const Tensor& b, Scalar value WICK_OR(1)), self + value * a / b)
  WICK_METHOD(Tensor, lerp, (const Tensor& end, const Operand& weight), wick::lerp(self, end, weight))
  WICK_METHOD(Tensor, clamp, (const std::optional<Operand>& min, const std::optional<Operand>& max WICK_OR({})),
              wick::clamp(self, min, max))
  WICK_BOTH(clamp_min, (const Operand& min), wick::clamp(self, min))
  WICK_BOTH(clamp_max, (const Operand& max), wick::clamp(self, std::nullopt, max))

  WICK_UNARY(neg)
  WICK_UNARY(abs)
  WICK_UNARY(sign)
  WICK_UNARY(square)
  WICK_UNARY(floor)
  WICK_UNARY(ceil)
  WICK_UNARY(round)
  WICK_UNARY(trunc)
  WICK_UNARY(exp)
  WICK_UNARY(expm1)
  WICK_UNARY(log)
  WICK_UNARY(log1p)
  WICK_UNARY(log2)
  WICK_UNARY(sqrt)
  WICK_UNARY(rsqrt)
  WICK_UNARY(reciprocal)
  WICK_UNARY(sin)
  WICK_UNARY(cos)
  WICK_UNARY(erf)
  WICK_UNARY(tanh)
  WICK_UNARY(sigmoid)
  WICK_UNARY(relu)
  WICK_UNARY(bernoulli)
  WICK_UNARY_BOTH(tan)
  WICK_UNARY_BOTH(asin)
  WICK_UNARY_BOTH(acos)
  WICK_UNARY_BOTH(atan)
  WICK_UNARY_BOTH(sinh)
  WICK_UNARY_BOTH(cosh)
  WICK_UNARY_BOTH(asinh)
  WICK_UNARY_BOTH(acosh)
  WICK_UNARY_BOTH(atanh)
  WICK_UNARY_BOTH(exp2)
  WICK_UNARY_BOTH(log10)
  WICK_UNARY_BOTH(erfc)
  WICK_UNARY_BOTH(erfinv)
  WICK_UNARY_BOTH(lgamma)
  WICK_BOTH(logit, (std::optional<Real> eps WICK_OR({})), wick::logit(self, eps))
  WICK_BOTH(nan_to_num,
            (Real nan WICK_OR(0), std::optional<Real> posinf WICK_OR({}), std::optional<Real> neginf WICK_OR({})),
            wick::nan_to_num(self, nan, posinf, neginf))

  WICK_UNARY_BOTH(bitwise_not)
  WICK_BINARY_BOTH(bitwise_and, Operand)
  WICK_BINARY_BOTH(bitwise_or, Operand)
  WICK_BINARY_BOTH(bitwise_xor, Operand)
  WICK_BINARY_BOTH(bitwise_left_shift, Operand)
  WICK_BINARY_BOTH(bitwise_right_shift, Operand)

  WICK_BINARY_BOTH(eq, Operand)
  WICK_BINARY_BOTH(ne, Operand)
  WICK_BINARY_BOTH(lt, Operand)
  WICK_BINARY_BOTH(le, Operand)
  WICK_BINARY_BOTH(gt, Operand)
  WICK_BINARY_BOTH(ge, Operand)
  WICK_UNARY(isnan)
  WICK_UNARY(isinf)
  WICK_UNARY(isfinite)
  WICK_UNARY_BOTH(logical_not)
  WICK_BINARY_BOTH(logical_and, Tensor)
  WICK_BINARY_BOTH(logical_or, Tensor)
  WICK_BINARY_BOTH(logical_xor, Tensor)
  WICK_METHOD(Tensor, isclose,
              (const Tensor& other, Real rtol WICK_OR(1e-5), Real atol WICK_OR(1e-8), Flag equal_nan WICK_OR(false)),
              wick::isclose(self, other, rtol, atol, equal_nan))
  WICK_METHOD(bool, allclose,
              (const Tensor& other, Real rtol WICK_OR(1e-5), Real atol WICK_OR(1e-8), Flag equal_nan WICK_OR(false),
               Place place WICK_OR(Place::here())),
              wick::allclose(self, other, rtol, atol, equal_nan, place))
  WICK_METHOD(bool, equal, (const Tensor& other, Place place WICK_OR(Place::here())), wick::equal(self, other, place))
  /// `where(condition, x, other)`.
  WICK_METHOD(Tensor, where, (const Tensor& condition, const Operand& other), wick::where(condition, self, other))
  WICK_METHOD(Tensor, masked_fill, (const Tensor& mask, Scalar value), wick::masked_fill(self, mask, value))

  WICK_REDUCTION(sum)
  WICK_REDUCTION(mean)
  WICK_REDUCTION(nansum)
  WICK_REDUCTION(nanmean)
  WICK_REDUCTION(prod)
  WICK_REDUCTION(logsumexp)
  WICK_REDUCTION(amax)
  WICK_REDUCTION(amin)
  WICK_REDUCTION(argmax)
  WICK_REDUCTION(argmin)
  WICK_REDUCTION(any)
  WICK_REDUCTION(all)
  WICK_METHOD(Tensor, count_nonzero, (const Dims& dims WICK_OR({})), wick::count_nonzero(self, dims))
  WICK_UNARY(trace)
  /// `vector_norm`.
  WICK_METHOD(Tensor, norm, (Real p WICK_OR(2), const Dims& dims WICK_OR({}), Flag keepdim WICK_OR(false)),
              wick::vector_norm(self, p, dims, keepdim))
  WICK_METHOD(Tensor, var, (const Dims& dims WICK_OR({}), Integer correction WICK_OR(1), Flag keepdim WICK_OR(false)),
              wick::var(self, dims, correction, keepdim))
  /// In these overloads, `unbiased` stands for a `correction` of 1 or 0.
  WICK_METHOD(Tensor, var, (const Dims& dims, Flag unbiased, Flag keepdim WICK_OR(false)),
              wick::var(self, dims, unbiased ? 1 : 0, keepdim))
  WICK_METHOD(Tensor, var, (Flag unbiased), self.var({}, unbiased))
  /// `stddev`.
  WICK_METHOD(Tensor, std, (const Dims& dims WICK_OR({}), Integer correction WICK_OR(1), Flag keepdim WICK_OR(false)),
              wick::stddev(self, dims, correction, keepdim))
  WICK_METHOD(Tensor, std, (const Dims& dims, Flag unbiased, Flag keepdim WICK_OR(false)),
              wick::stddev(self, dims, unbiased ? 1 : 0, keepdim))
  WICK_METHOD(Tensor, std, (Flag unbiased), self.std({}, unbiased))
  WICK_UNARY(max)
  WICK_UNARY(min)
  WICK_UNARY(median)
  WICK_BINARY(max, Tensor)
  WICK_BINARY(min, Tensor)
  WICK_METHOD(ValuesAndIndices, max, (Integer dim, Flag keepdim WICK_OR(false)), wick::max(self, dim, keepdim))
  WICK_METHOD(ValuesAndIndices, min, (Integer dim, Flag keepdim WICK_OR(false)), wick::min(self, dim, keepdim))
  WICK_METHOD(ValuesAndIndices, median, (Integer dim, Flag keepdim WICK_OR(false)), wick::median(self, dim, keepdim))
  WICK_METHOD(ValuesAndIndices, kthvalue, (Integer k, Integer dim WICK_OR(-1), Flag keepdim WICK_OR(false)),
              wick::kthvalue(self, k, dim, keepdim))
  WICK_METHOD(Tensor, quantile, (const Operand& q, std::optional<Integer> dim WICK_OR({}), Flag keepdim WICK_OR(false)),
              wick::quantile(self, q, dim, keepdim))
  WICK_METHOD(Tensor, quantile,
              (const Operand& q, std::optional<Integer> dim, Flag keepdim, QuantileInterpolation interpolation),
              wick::quantile(self, q, dim, keepdim, interpolation))
  WICK_METHOD(Tensor, bincount,
              (const Tensor& weights WICK_OR({}), Integer minlength WICK_OR(0), Place place WICK_OR(Place::here())),
              wick::bincount(self, weights, minlength, place))
  WICK_METHOD(Tensor, histc, (Integer bins WICK_OR(100), Real min WICK_OR(0), Real max WICK_OR(0)),
              wick::histc(self, bins, min, max))
  WICK_BOTH(cumsum, (Integer dim), wick::cumsum(self, dim))
  WICK_BOTH(cumprod, (Integer dim), wick::cumprod(self, dim))
  WICK_ALONG(Tensor, logcumsumexp)
  WICK_ALONG(ValuesAndIndices, cummax)
  WICK_ALONG(ValuesAndIndices, cummin)
  WICK_ALONG(Tensor, softmax)
  WICK_ALONG(Tensor, log_softmax)

  WICK_BINARY(matmul, Tensor)
  WICK_BINARY(mm, Tensor)
  WICK_BINARY(bmm, Tensor)
  WICK_BINARY(dot, Tensor)
  WICK_BINARY(outer, Tensor)
  WICK_BINARY(kron, Tensor)
  /// With no `dim`, libtorch takes the first dimension of size 3. This method throws if there are several.
  WICK_METHOD(Tensor, cross, (const Tensor& other, std::optional<Integer> dim WICK_OR({})),
              wick::cross(self, other, dim ? *dim : only_dim_of_three(self)))

  WICK_METHOD(std::vector<Tensor>, split, (Integer split_size, Integer dim WICK_OR(0)),
              wick::split(self, split_size, dim))
  /// `split_with_sizes`.
  WICK_METHOD(std::vector<Tensor>, split, (const Integers& split_sizes, Integer dim WICK_OR(0)),
              wick::split_with_sizes(self, split_sizes, dim))
  WICK_METHOD(std::vector<Tensor>, split_with_sizes, (const Integers& split_sizes, Integer dim WICK_OR(0)),
              wick::split_with_sizes(self, split_sizes, dim))
  WICK_METHOD(std::vector<Tensor>, chunk, (Integer chunks, Integer dim WICK_OR(0)), wick::chunk(self, chunks, dim))
  WICK_METHOD(std::vector<Tensor>, unbind, (Integer dim WICK_OR(0)), wick::unbind(self, dim))
  WICK_METHOD(Tensor, unflatten, (Integer dim, const Shape& sizes), wick::unflatten(self, dim, sizes))
  WICK_METHOD(Tensor, movedim, (const Dims& source, const Dims& destination), wick::movedim(self, source, destination))
  WICK_METHOD(Tensor, unfold, (Integer dimension, Integer size, Integer step),
              wick::unfold(self, dimension, size, step))
  WICK_METHOD(Tensor, diagonal, (Integer offset WICK_OR(0), Integer dim1 WICK_OR(0), Integer dim2 WICK_OR(1)),
              wick::diagonal(self, offset, dim1, dim2))
  WICK_METHOD(Tensor, diag, (Integer diagonal WICK_OR(0)), wick::diag(self, diagonal))
  WICK_METHOD(Tensor, diag_embed, (Integer offset WICK_OR(0), Integer dim1 WICK_OR(-2), Integer dim2 WICK_OR(-1)),
              wick::diag_embed(self, offset, dim1, dim2))
  WICK_METHOD(Tensor, flip, (const Dims& dims), wick::flip(self, dims))
  WICK_METHOD(Tensor, roll, (const Shape& shifts, const Dims& dims WICK_OR({})), wick::roll(self, shifts, dims))
  WICK_METHOD(Tensor, repeat, (const Shape& repeats), wick::repeat(self, repeats))
  WICK_METHOD(Tensor, repeat_interleave,
              (const Operand& repeats, std::optional<Integer> dim WICK_OR({}),
               std::optional<Integer> output_size WICK_OR({}), Place place WICK_OR(Place::here())),
              wick::repeat_interleave(self, repeats, dim, output_size, place))
  WICK_METHOD(Tensor, tril, (Integer diagonal WICK_OR(0)), wick::tril(self, diagonal))
  WICK_METHOD(Tensor, triu, (Integer diagonal WICK_OR(0)), wick::triu(self, diagonal))

  WICK_METHOD(Tensor, index_select, (Integer dim, const Tensor& index), wick::index_select(self, dim, index))
  WICK_METHOD(Tensor, gather, (Integer dim, const Tensor& index), wick::gather(self, dim, index))
  WICK_METHOD(Tensor, scatter, (Integer dim, const Tensor& index, const Operand& src),
              wick::scatter(self, dim, index, src))
  WICK_METHOD(Tensor, scatter_add, (Integer dim, const Tensor& index, const Tensor& src),
              wick::scatter_add(self, dim, index, src))
  WICK_METHOD(Tensor, index_add, (Integer dim, const Tensor& index, const Tensor& source),
              wick::index_add(self, dim, index, source))
  WICK_METHOD(Tensor, take_along_dim, (const Tensor& indices, std::optional<Integer> dim WICK_OR({})),
              wick::take_along_dim(self, indices, dim))
  WICK_METHOD(Tensor, index_copy, (Integer dim, const Tensor& index, const Tensor& source),
              wick::index_copy(self, dim, index, source))
  WICK_METHOD(Tensor, index_fill, (Integer dim, const Tensor& index, Scalar value),
              wick::index_fill(self, dim, index, value))
  WICK_BOTH(scatter_reduce,
            (Integer dim, const Tensor& index, const Tensor& src, Reduce reduce, Flag include_self WICK_OR(true)),
            wick::scatter_reduce(self, dim, index, src, reduce, include_self))
  WICK_BOTH(masked_scatter, (const Tensor& mask, const Tensor& source), wick::masked_scatter(self, mask, source))
  WICK_METHOD(Tensor, masked_select, (const Tensor& mask, Place place WICK_OR(Place::here())),
              wick::masked_select(self, mask, place))
  WICK_METHOD(Tensor, nonzero, (Place place WICK_OR(Place::here())), wick::nonzero(self, place))
  WICK_METHOD(Tensor, multinomial, (Integer num_samples, Flag replacement WICK_OR(false)),
              wick::multinomial(self, num_samples, replacement))
  WICK_METHOD(ValuesAndIndices, sort, (Integer dim WICK_OR(-1), Flag descending WICK_OR(false)),
              wick::sort(self, dim, descending))
  WICK_METHOD(Tensor, argsort, (Integer dim WICK_OR(-1), Flag descending WICK_OR(false)),
              wick::argsort(self, dim, descending))
  /// The result is sorted, even if `sorted` does not ask for that.
  WICK_METHOD(ValuesAndIndices, topk,
              (Integer k, Integer dim WICK_OR(-1), Flag largest WICK_OR(true),
               [[maybe_unused]] Flag sorted WICK_OR(true)),
              wick::topk(self, k, dim, largest))

  // Linear algebra. To call these, include <wick/linalg.h> and link `wick::linalg`.

  WICK_LINALG_METHOD(Tensor, inverse, (), linalg::inv(self))
  WICK_LINALG_METHOD(Tensor, pinverse, (), linalg::pinv(self))
  WICK_LINALG_METHOD(Tensor, det, (), linalg::det(self))
  WICK_LINALG_METHOD(linalg::SignAndLog, slogdet, (), linalg::slogdet(self))
  WICK_LINALG_METHOD(Tensor, cholesky, (Flag upper WICK_OR(false)), linalg::cholesky(self, upper))
  WICK_LINALG_METHOD(Tensor, cholesky_solve, (const Tensor& factor, Flag upper WICK_OR(false)),
                     linalg::cholesky_solve(self, factor, upper))
  WICK_LINALG_METHOD(linalg::QR, qr, (Flag some WICK_OR(true)),
                     linalg::qr(self, some ? linalg::QRMode::reduced : linalg::QRMode::complete))
  WICK_LINALG_METHOD(Tensor, stft, (Integer n_fft), wick::stft(self, n_fft))
  WICK_LINALG_METHOD(Tensor, stft, (Integer n_fft, const STFTOptions& options), wick::stft(self, n_fft, options))
  WICK_LINALG_METHOD(Tensor, istft, (Integer n_fft), wick::istft(self, n_fft))
  WICK_LINALG_METHOD(Tensor, istft,
                     (Integer n_fft, const STFTOptions& options, std::optional<Integer> length WICK_OR({})),
                     wick::istft(self, n_fft, options, length))

  // New tensors like this one. They are on its device, and have its dtype unless you name another.

  WICK_METHOD(Tensor, new_empty, (const Shape& shape, std::optional<DType> dtype WICK_OR({})),
              wick::empty(shape, {.dtype = dtype.value_or(self.dtype()), .device = self.device()}))
  WICK_METHOD(Tensor, new_zeros, (const Shape& shape, std::optional<DType> dtype WICK_OR({})),
              wick::zeros(shape, {.dtype = dtype.value_or(self.dtype()), .device = self.device()}))
  WICK_METHOD(Tensor, new_ones, (const Shape& shape, std::optional<DType> dtype WICK_OR({})),
              wick::ones(shape, {.dtype = dtype.value_or(self.dtype()), .device = self.device()}))
  WICK_METHOD(Tensor, new_full, (const Shape& shape, Scalar value, std::optional<DType> dtype WICK_OR({})),
              wick::full(shape, value, {.dtype = dtype.value_or(self.dtype()), .device = self.device()}))
  /// This tensor's dtype and device, for a factory: `arange(3, x.options())`.
  WICK_METHOD(Options, options, (), {.dtype = self.dtype(), .device = self.device()})

  // Writing in place, which every alias sees. Operands broadcast to this tensor's shape, and may overlap it. What is
  // returned is this handle.

  /// Copies from any device, dtype and layout. From a GPU it waits, unless the target is on a GPU or is pinned, dense,
  /// of the same shape and of no wider a dtype.
  WICK_OWN_WRITE(copy_, (const Tensor& source, Place place WICK_OR(Place::here())))
  WICK_OWN_WRITE(fill_, (Scalar value))
  WICK_OWN_WRITE(zero_, ())
  WICK_OWN_WRITE(masked_fill_, (const Tensor& mask, Scalar value))
  WICK_OWN_WRITE(add_, (const Operand& other))
  WICK_OWN_WRITE(sub_, (const Operand& other))
  WICK_WRITE_OVERLOAD(add_, (const Tensor& other, Scalar alpha), self.add(other, alpha))
  WICK_WRITE_OVERLOAD(sub_, (const Tensor& other, Scalar alpha), self.sub(other, alpha))
  WICK_OWN_WRITE(mul_, (const Operand& other))
  WICK_OWN_WRITE(div_, (const Operand& other))
  WICK_OWN_WRITE(floor_divide_, (const Operand& other))
  WICK_OWN_WRITE(remainder_, (const Operand& other))
  WICK_OWN_WRITE(pow_, (const Operand& exponent))
  WICK_OWN_WRITE(clamp_, (const std::optional<Operand>& min, const std::optional<Operand>& max WICK_OR({})))
  WICK_OWN_WRITE(lerp_, (const Tensor& end, const Operand& weight))
  WICK_OWN_WRITE(addcmul_, (const Tensor& a, const Tensor& b, Scalar value WICK_OR(1)))
  WICK_OWN_WRITE(addcdiv_, (const Tensor& a, const Tensor& b, Scalar value WICK_OR(1)))
  WICK_OWN_WRITE(neg_, ())
  WICK_OWN_WRITE(abs_, ())
  WICK_OWN_WRITE(sign_, ())
  WICK_OWN_WRITE(square_, ())
  WICK_OWN_WRITE(floor_, ())
  WICK_OWN_WRITE(ceil_, ())
  WICK_OWN_WRITE(round_, ())
  WICK_OWN_WRITE(trunc_, ())
  WICK_OWN_WRITE(exp_, ())
  WICK_OWN_WRITE(expm1_, ())
  WICK_OWN_WRITE(log_, ())
  WICK_OWN_WRITE(log1p_, ())
  WICK_OWN_WRITE(log2_, ())
  WICK_OWN_WRITE(sqrt_, ())
  WICK_OWN_WRITE(rsqrt_, ())
  WICK_OWN_WRITE(reciprocal_, ())
  WICK_OWN_WRITE(sin_, ())
  WICK_OWN_WRITE(cos_, ())
  WICK_OWN_WRITE(erf_, ())
  WICK_OWN_WRITE(tanh_, ())
  WICK_OWN_WRITE(sigmoid_, ())
  WICK_OWN_WRITE(relu_, ())
  WICK_OWN_WRITE(uniform_, (Real from WICK_OR(0), Real to WICK_OR(1)))
  WICK_OWN_WRITE(normal_, (Real mean WICK_OR(0), Real stddev WICK_OR(1)))
  WICK_OWN_WRITE(bernoulli_, (Real p WICK_OR(0.5)))
  WICK_OWN_WRITE(tril_, (Integer diagonal WICK_OR(0)))
  WICK_OWN_WRITE(triu_, (Integer diagonal WICK_OR(0)))
  WICK_OWN_WRITE(scatter_, (Integer dim, const Tensor& index, const Operand& src))
  WICK_OWN_WRITE(scatter_add_, (Integer dim, const Tensor& index, const Tensor& src))
  WICK_OWN_WRITE(index_add_, (Integer dim, const Tensor& index, const Tensor& source))
  WICK_OWN_WRITE(index_copy_, (Integer dim, const Tensor& index, const Tensor& source))
  WICK_OWN_WRITE(index_fill_, (Integer dim, const Tensor& index, Scalar value))
  /// Writes `values` where `index` would read; with `accumulate`, it adds them. A mask on a GPU waits, unless it is the
  /// only tensor among the indices and a number is written with no `accumulate`.
  WICK_OWN_WRITE(index_put_, (const detail::IndexList& indices, const Operand& values, Flag accumulate WICK_OR(false)))

#undef WICK_BOTH
#undef WICK_UNARY
#undef WICK_UNARY_BOTH
#undef WICK_BINARY
#undef WICK_BINARY_BOTH
#undef WICK_ALONG
#undef WICK_REDUCTION
#undef WICK_METHOD
#undef WICK_LINALG_METHOD
#undef WICK_WRITE
#undef WICK_WRITE_OVERLOAD
#undef WICK_OWN_WRITE
#undef WICK_OR
