#pragma once

// error.h, messages.h, dtype.h, device.h, shape.h, index.h, tensor.h and create.h.

#include <atomic>

#include "check.h"

namespace api {

[[gnu::used]] inline void use_errors() {
  are<ErrorKind>(ErrorKind::shape, ErrorKind::dim, ErrorKind::dtype, ErrorKind::device, ErrorKind::index,
                 ErrorKind::value, ErrorKind::autograd, ErrorKind::io, ErrorKind::out_of_memory,
                 ErrorKind::gpu_unavailable, ErrorKind::gpu, ErrorKind::host_wait, ErrorKind::capture,
                 ErrorKind::distributed, Error(ErrorKind::io, text).kind());
  static_assert(std::derived_from<Error, std::runtime_error>);
  are<Place>(Place{.file = "", .line = 1}, Place::here(), Place::here("", 1));
  const MessageHandler previous = set_message_handler([](std::string_view) {});
}

[[gnu::used]] inline void use_dtypes(std::ostream& stream) {
  are<DType>(DType::boolean, DType::uint8, DType::int32, DType::int64, DType::float16, DType::bfloat16, DType::float32,
             DType::float64);
  are<DType>(boolean, uint8, int32, int64, float16, bfloat16, float32, float64, promote_types(int32, float16));
  static_assert(element_size(float16) == 2 && is_floating_point(bfloat16) && dtype_of<float> == float32);
  static_assert(Element<bool> && Element<uint8_t> && Element<int32_t> && Element<int64_t> && Element<double>);
  static_assert(Scalar().dtype() == int64 && Scalar(2.5).as<int>() == 2);
  are<std::string>(to_string(float32));
  stream << float32;
}

[[gnu::used]] inline void use_arguments() {
  Integer count;
  count = std::atomic<int>(1);
  are<bool>(t.ready(here));
  constexpr Strict<int64_t> one = 1;
  are<Real>(Real(x));
  are<Integer>(count += one, count -= one, count *= one, count /= one);
  are<int64_t>(one + one, one - one, one * one, one / one, one.operator int64_t());
  are<bool>(one == count, one != count, one<count, one <= count, one> count, one >= count);
  are<Scalar>(Real(x).operator Scalar(), Operand(Flag(true)).scalar());
  are<Integers>(Integers(), Integers{n, 2}, Integers(std::vector<int64_t>()));
}

[[gnu::used]] inline void use_devices(std::ostream& stream) {
  static_assert(Device() == cpu && Device(DeviceKind::cuda) == cuda && Device(DeviceKind::cuda, 1) == cuda(1));
  static_assert(cpu.kind() == DeviceKind::cpu && cuda.index() == 0 && cpu.is_cpu() && cuda.is_cuda());
  are<Device>(Device::parse("cuda:1"), best_device());
  are<std::string>(to_string(cuda));
  stream << cuda;
  are<DeviceInfo>(list_devices()[0], DeviceInfo{.device = cpu, .name = text, .memory = 1, .cores = 1, .capability = 1});
  set_num_threads(get_num_threads());
}

[[gnu::used]] inline void use_shapes(std::ostream& stream, std::span<const int64_t> span,
                                     const std::vector<int64_t>& sizes) {
  static_assert(max_rank >= 8);
  Shape shape;
  const Shape fixed = {2, n, size_t{3}}, from_span = span, from_vector = sizes;
  const Dims one = 0;
  are<int>(one.size());
  are<bool>(fixed.empty(), from_span == from_vector);
  are<int64_t>(fixed[0], shape[0] = 1, fixed.back(), *fixed.begin(), fixed.end()[-1], *shape.begin() = 1,
               shape.end()[-1] = 1);
  shape.push_back(n);
  shape.insert(0, n);
  shape.erase(0);
  are<std::string>(to_string(shape));
  stream << shape;
}

[[gnu::used]] inline void use_indexing() {
  are<Range>(range(), range(1, {}), range({}, {}, 2), Range{.start = n, .end = n, .step = n}, Index(range()).range());
  are<Index>(new_axis, ellipsis, Index(Index::Kind::ellipsis));
  are<Index::Kind>(Index::Kind::position, Index::Kind::range, Index::Kind::new_axis, ellipsis.kind());
  static_assert(Index(3).position() == 3);
  are<Tensor>(t[0], t[{0, range(), new_axis, ellipsis}], t[0][0], t[0][{0, 0}]);
  are<Selection>(t[t], t[0][t], t.index({{}, t}), t.index({t}, /*statement=*/{}));
  are<Tensor>(Tensor(t[t]));
  static_assert(std::derived_from<Selection, Tensor> && std::is_copy_constructible_v<Selection>);
  t[0] = t;
  t[0] = 1;
  t[0] += t;
  t[0] -= t;
  t[0] *= 2;
  t[0] /= 2;
  t[t] = t[t];
  t[t] = t;
  t[t] = 1;
  t[t] += t;
  t[t] -= t;
  t[t] *= 2;
  t[t] /= 2;
}

[[gnu::used]] inline void use_tensors(std::ostream& stream) {
  Tensor undefined, copy = t, moved = std::move(copy);
  undefined = t;
  undefined = std::move(moved);
  are<const Tensor*>(Operand(t).tensor());
  are<Scalar>(Operand(Scalar()).scalar(), Operand(1).scalar());

  are<bool>(t.defined(), t.is_same(t), t.is_contiguous(), t.is_pinned(), t.ready());
  are<const void*>(t.id());
  are<Shape>(t.shape(), t.strides());
  are<int64_t>(t.size(n), t.stride(n), t.numel());
  are<int>(t.dim());
  are<DType>(t.dtype());
  are<Device>(t.device());

  are<Tensor>(t.view({n, -1}), t.reshape({n, -1}), t.flatten(), t.flatten(n, n), t.transpose(n, n), t.t(),
              t.permute({1, 0}));
  are<Tensor>(t.slice(n), t.slice(n, n, {}, n), t.narrow(n, n, n), t.select(n, n), t.expand({n, -1}));
  are<Tensor>(t.squeeze(), t.squeeze(n), t.unsqueeze(n));
  are<Tensor>(t.to(cuda), t.to(cuda, here), t.to(float16), t.to(cuda, float16), t.to(cuda, float16, here));
  are<Tensor>(t.clone(), t.contiguous(), t.pin_memory(), t.pin_memory(here));
  move_to(ts, cuda);
  move_to(ts, cuda, here);
  convert_to(ts, float16);

  are<float>(t.item<float>(), t.item<float>(here), t.to_vector<float>()[0], *t.data<float>());
  are<std::vector<bool>>(t.to_vector<bool>(here));
  are<const void*>(t.data<const void>(here));
  t.wait();
  t.wait(here);
  are<std::string>(to_string(t), to_string(t, here));
  stream << t;

  are<bool>(t.requires_grad(), t.is_leaf());
  are<Tensor>(t.requires_grad_(), t.requires_grad_(false), t.grad(), t.detach());
  t.set_grad(t);
  t.backward();
  t.backward(t, true);
}

[[gnu::used]] inline void use_writes_in_place(const Tensor& a) {
  are<Tensor>(a.copy_(t), a.copy_(t, here), a.fill_(x), a.zero_(), a.masked_fill_(t, x));
  are<Tensor>(a.add_(t), a.sub_(x), a.mul_(t), a.div_(x), a.floor_divide_(t), a.remainder_(x), a.pow_(x));
  are<Tensor>(a.clamp_(x), a.clamp_(std::nullopt, t), a.lerp_(t, x));
  are<Tensor>(a.addcmul_(t, t), a.addcmul_(t, t, x), a.addcdiv_(t, t), a.addcdiv_(t, t, x));
  are<Tensor>(a.neg_(), a.abs_(), a.sign_(), a.square_(), a.floor_(), a.ceil_(), a.round_(), a.trunc_());
  are<Tensor>(a.exp_(), a.expm1_(), a.log_(), a.log1p_(), a.log2_(), a.sqrt_(), a.rsqrt_(), a.reciprocal_());
  are<Tensor>(a.sin_(), a.cos_(), a.erf_(), a.tanh_(), a.sigmoid_(), a.relu_());
  are<Tensor>(a.uniform_(), a.uniform_(x, x), a.normal_(), a.normal_(x, x), a.bernoulli_(), a.bernoulli_(x));
  are<Tensor>(a.tril_(), a.tril_(n), a.triu_(), a.triu_(n));
  are<Tensor>(a.scatter_(n, t, x), a.scatter_add_(n, t, t), a.index_add_(n, t, t));
  are<Tensor>(a.index_put_({t}, x), a.index_put_({t, t}, t, true));
  are<Tensor>(t += a, t -= a, t *= x, t /= x);
}

[[gnu::used]] inline void use_factories() {
  static_assert(OneOption<DType> && OneOption<Device>);
  const Options options{.dtype = float16, .device = cuda, .pinned = true, .requires_grad = true};
  are<Tensor>(empty({n}), empty({n}, options), empty({n}, cuda));
  are<Tensor>(zeros({n}), zeros({n}, options), zeros({n}, float16));
  are<Tensor>(ones({n}), ones({n}, options), ones({n}, cuda));
  are<Tensor>(full({n}, x), full({n}, x, options), full({n}, x, cuda));
  are<Tensor>(linspace(x, x, n), linspace(x, x, n, options), linspace(x, x, n, cuda));
  are<Tensor>(eye(n), eye(n, options), eye(n, cuda), eye(n, n), eye(n, n, options), eye(n, n, cuda));
  are<Tensor>(arange(n), arange(n, options), arange(n, cuda), arange(n, x), arange(n, x, options), arange(n, x, cuda));
  are<Tensor>(arange(x, x, x), arange(x, x, x, options), arange(x, x, x, cuda));
  are<Tensor>(rand({n}), rand({n}, options), rand({n}, cuda), randn({n}), randn({n}, options), randn({n}, cuda));
  are<Tensor>(random_uniform({n}), random_uniform({n}, options), random_uniform({n}, cuda));
  are<Tensor>(random_normal({n}), random_normal({n}, options), random_normal({n}, cuda));
  are<Tensor>(randint(n, {n, n}), randint(n, {n, n}, options), randint(n, {n, n}, cuda));
  are<Tensor>(randint(n, n, {n, n}), randint(n, n, {n, n}, options), randint(n, n, {n, n}, cuda));
  are<Tensor>(randperm(n), randperm(n, options), randperm(n, cuda));

  const LikeOptions like{.dtype = float16, .device = cuda, .requires_grad = true};
  are<Tensor>(empty_like(t), empty_like(t, like), empty_like(t, cuda));
  are<Tensor>(zeros_like(t), zeros_like(t, like), zeros_like(t, float16));
  are<Tensor>(ones_like(t), ones_like(t, like), ones_like(t, cuda));
  are<Tensor>(full_like(t, x), full_like(t, x, like), full_like(t, x, cuda));
  are<Tensor>(rand_like(t), rand_like(t, like), rand_like(t, cuda));
  are<Tensor>(randn_like(t), randn_like(t, like), randn_like(t, cuda));

  const std::span<const float> span;
  const std::vector<float> values;
  const std::vector<bool> flags;
  are<Tensor>(tensor(span), tensor(span, options), tensor(values), tensor(values, options), tensor(values, cuda));
  are<Tensor>(tensor({x, x}), tensor({x, x}, options), tensor({x, x}, cuda));
  are<Tensor>(tensor(flags), tensor(flags, options), tensor(x), tensor(x, options));

  const BlobOptions blob{.device = cuda, .pin = true, .read_only = true, .deleter = [](void*) {}};
  are<Tensor>(from_blob(nullptr, {n}), from_blob(nullptr, {n}, uint8, blob));
  double* const reals = nullptr;
  are<Tensor>(from_blob(reals, {n}), from_blob(reals, {n}, blob), from_blob(reals, {n}, float64));
  are<void*>(BlobPointer(reals).address, BlobPointer(nullptr).address);
  are<std::optional<DType>>(BlobPointer(reals).dtype);
  are<Tensor>(from_blob(nullptr, {n}, {n}, uint8), from_blob(nullptr, {n}, {n}, uint8, blob));
  const ByteReader read = [](size_t, std::span<std::byte>) {};
  are<Tensor>(from_reader({n}, read), from_reader({n}, read, options), from_reader({n}, read, cuda));
}

[[gnu::used]] inline void use_generators() {
  manual_seed(1);
  const RngState start{.seed = 1, .draws = 1};
  set_rng_state(start);
  are<bool>(get_rng_state() == start);
  const LocalRng local(start);
  static_assert(Guard<LocalRng>);
}

}  // namespace api
