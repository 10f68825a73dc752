// Weights that are quantised in place.

#include "src/ops/quantized_storage.h"

#include <typeinfo>

#include <wick/detail/loading.h>
#include <wick/detail/quantized.h>

#include "kernels/quantized.h"
#include "src/autograd/node.h"
#include "src/ops/move.h"
#include "src/ops/offload.h"
#include "src/ops/unloaded_storage.h"
#include "src/tensor/paging.h"

namespace wick {

using namespace detail;

namespace {

/// An unloaded tensor that is to take the place of `old`, which may be loaded or not.
Tensor unloaded_in_place_of(const Tensor& old, const Shape& shape, DType dtype) {
  Tensor result = unloaded_tensor(shape, dtype, old.device());
  UnloadedStorage& storage = *UnloadedStorage::of(result);
  storage.terms = paging_terms(old);
  if (const UnloadedStorage* original = UnloadedStorage::of(old)) storage.complaint = original->complaint;
  return result;
}

/// Gives every handle to `weight` the storage of `stand_in`.
void take_storage(const Tensor& weight, const Tensor& stand_in) {
  if (UnloadedStorage* unloaded = UnloadedStorage::of(weight)) unloaded->is_left_behind = true;
  rehouse(impl(weight), impl(stand_in).storage, impl(stand_in).strides);
}

Tensor stand_in_for(const QuantizedTensor& matrix, DType dtype, Device device) {
  const Shape shape = matrix.shape();
  return make_tensor(Ref<Storage>(new QuantizedStorage(matrix, dtype, device)), dtype, shape,
                     contiguous_strides(shape));
}

}  // namespace

QuantizedStorage::QuantizedStorage(QuantizedTensor matrix, DType dtype, Device device)
    : Storage(nullptr, checked_bytes(matrix.shape(), dtype), device), matrix_(std::move(matrix)) {
  count_hand_out();  // As for an unloaded storage, this keeps fusion from reading it.
}

const QuantizedTensor* QuantizedStorage::matrix_of(const Tensor& tensor) {
  const TensorImpl* self = TensorAccess::pointer(tensor);
  if (self == nullptr) return nullptr;
  const Storage& storage = *self->storage;
  if (typeid(storage) != typeid(QuantizedStorage)) return nullptr;
  const QuantizedTensor& matrix = static_cast<const QuantizedStorage&>(storage).matrix_;
  return self->shape == matrix.shape() && is_contiguous(self->shape, self->strides) ? &matrix : nullptr;
}

void QuantizedStorage::refuse() const {
  fail(ErrorKind::value, "the tensor is, or is a view of, a weight ", matrix_.shape(), " that is quantised as ",
       to_string(matrix_.format), ". Only linear() and embedding() take such a weight, and only whole. To read its ",
       "values, call dequantize(*as_quantized(weight)); to change or train them, call dequantize_(weight) first");
}

Tensor detail::quantized_like(const Tensor& weight, DType dtype, Device device) {
  if (device.is_cuda()) device = backend(device).allocate_later(device, 1)->device();  // This gives it its index.
  return stand_in_for(*QuantizedStorage::matrix_of(weight), dtype, device);
}

bool detail::is_quantized(const Tensor& tensor) { return QuantizedStorage::matrix_of(tensor) != nullptr; }

Tensor detail::stored_form(const Tensor& tensor) {
  const QuantizedTensor* matrix = QuantizedStorage::matrix_of(tensor);
  return matrix != nullptr ? matrix->blocks : tensor;
}

std::optional<Quantization> detail::format_of_blocks(const Tensor& blocks, const Shape& shape) {
  if (!blocks.defined() || blocks.dtype() != uint8 || shape.size() != 2) return {};
  for (int number = 0; number < kernels::format_count; ++number) {
    const auto format = static_cast<Quantization>(number);
    const int64_t elements = block_elements(format);
    if (shape[1] % elements == 0 && blocks.shape() == Shape{shape[0], shape[1] / elements, block_bytes(format)})
      return format;
  }
  return {};
}

Tensor detail::unloaded_blocks(const Tensor& weight, Quantization format) {
  return unloaded_in_place_of(stored_form(weight), shape_of_blocks(weight, format, "the weight"), uint8);
}

Tensor detail::blocks_for(const Tensor& weight, Quantization format, const std::string& what, Place place) {
  const Call call("quantize", place);
  const QuantizedTensor* old = QuantizedStorage::matrix_of(weight);
  if (old != nullptr && old->format == format) return old->blocks;
  check_can_pack(format);
  WICK_CHECK(product(shape_of_blocks(weight, format, what)) != 0, shape, what, " has shape ", weight.shape(),
             ", and so no elements");
  WICK_CHECK(weight.is_leaf(), autograd, what,
             " is the result of a recorded op, and cannot change in place; detach() it");
  const Tensor stored = stored_form(weight);
  if (is_unloaded(stored)) return unloaded_blocks(weight, format);
  Tensor blocks = packed_blocks(old != nullptr ? dequantize(*old) : weight, format, what, place);
  page_like(blocks, stored, std::nullopt);
  return blocks;
}

void detail::give_blocks(const Tensor& weight, const Tensor& blocks) {
  const Tensor stand_in =
      stand_in_for({blocks, *format_of_blocks(blocks, weight.shape())}, weight.dtype(), blocks.device());
  weight.requires_grad_();  // Only a tensor that has required a gradient counts as frozen.
  weight.set_grad({});
  weight.requires_grad_(false);
  take_storage(weight, stand_in);
}

Tensor detail::copy_in_floats(const Tensor& weight) {
  const Call call("dequantize_");
  const QuantizedTensor* matrix = QuantizedStorage::matrix_of(weight);
  const Tensor stored = stored_form(weight);
  Tensor floats = is_unloaded(stored) ? unloaded_in_place_of(stored, weight.shape(), weight.dtype())
                  : matrix != nullptr ? dequantize(*matrix, weight.dtype())
                                      : weight.detach().clone();
  page_like(floats, stored, std::nullopt);
  return floats;
}

void quantize_(const Tensor& weight, Quantization format, Place place) {
  const Call call("quantize_", place);
  give_blocks(weight, blocks_for(weight, format, "the weight", place));
}

void dequantize_(const Tensor& weight) {
  const Call call("dequantize_");
  if (is_quantized(weight)) take_storage(weight, copy_in_floats(weight));
}

std::optional<QuantizedTensor> as_quantized(const Tensor& weight) {
  const QuantizedTensor* matrix = QuantizedStorage::matrix_of(weight);
  if (matrix == nullptr) return {};
  return QuantizedTensor{matrix->blocks.detach(), matrix->format};
}

const QuantizedTensor* detail::quantized_operand(const char* op, const Tensor& weight) {
  const QuantizedTensor* matrix = QuantizedStorage::matrix_of(weight);
  if (matrix == nullptr || !tracks(weight)) return matrix;
  const Call call(op);
  fail(ErrorKind::autograd, "the weight ", weight.shape(),
       " is quantised, and so can get no gradient, but it requires one; ",
       "call requires_grad_(false) on it, or dequantize_(weight) to train it");
}

}  // namespace wick
