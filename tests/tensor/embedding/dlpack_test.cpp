// DLPack with a producer and a consumer of the test's own. peers_test.py meets the real ones.

#include <wick/dlpack.h>

#include "tests/tensor/embedding/host_program.h"

// The standard's layout, declared after wick's header as a user's dlpack.h may be.

struct DLTensor {
  void* data = nullptr;
  int32_t device_type = 1, device_id = 0, ndim = 0;
  uint8_t code = 2, bits = 32;
  uint16_t lanes = 1;
  int64_t *shape = nullptr, *strides = nullptr;
  uint64_t byte_offset = 0;
};

struct DLManagedTensor {
  DLTensor dl_tensor;
  void* manager_ctx;
  void (*deleter)(DLManagedTensor*);
};

struct DLManagedTensorVersioned {
  uint32_t major, minor;
  void* manager_ctx;
  void (*deleter)(DLManagedTensorVersioned*);
  uint64_t flags;
  DLTensor dl_tensor;
};

namespace wick::test {
namespace {

/// Offers float32 elements in either form, and counts the calls of their deleters.
struct Producer {
  Producer(void* data, const Shape& given_shape, const Shape& given_strides = {})
      : shape(given_shape), strides(given_strides) {
    description = {.data = data, .ndim = shape.size(), .shape = shape.begin()};
    if (!strides.empty()) description.strides = strides.begin();
  }

  Tensor take() { return from_dlpack(&versioned); }
  Tensor take_unversioned() {
    unversioned.dl_tensor = description;
    return from_dlpack(&unversioned);
  }
  static void count(auto* managed) { ++*static_cast<int*>(managed->manager_ctx); }

  Shape shape, strides;
  int deleted = 0;
  DLManagedTensorVersioned versioned{1, 3, &deleted, count, 0, {}};
  DLManagedTensor unversioned{{}, &deleted, count};
  DLTensor& description = versioned.dl_tensor;
};

WICK_SUITE_ON_EACH_DEVICE(DLPack);

TEST_P(DLPack, DescribesEachDtypeByTheStandardsCodes) {
  const std::tuple<DType, int, int> rows[] = {{boolean, 6, 8},  {uint8, 1, 8},   {int8, 0, 8},     {int16, 0, 16},
                                              {int32, 0, 32},   {int64, 0, 64},  {float16, 2, 16}, {bfloat16, 4, 16},
                                              {float32, 2, 32}, {float64, 2, 64}};
  for (const auto& [dtype, code, bits] : rows) {
    const Tensor x = arange(12, device()).to(dtype).reshape({3, 4}).t().slice(0, 1);
    DLManagedTensorVersioned* managed = to_dlpack(x);
    const DLTensor& given = managed->dl_tensor;
    EXPECT_EQ(Shape(managed->major, managed->flags, given.code, given.bits, given.lanes), Shape(1, 0, code, bits, 1));
    EXPECT_EQ(Shape(given.device_type, given.device_id, given.ndim), Shape(device().is_cpu() ? 1 : 2, 0, 2));
    EXPECT_EQ(Shape(given.shape[0], given.shape[1], given.strides[0], given.strides[1]), Shape(3, 3, 1, 4));
    EXPECT_EQ(static_cast<char*>(given.data) + given.byte_offset, x.data<const void>());
    EXPECT_TRUE(matches(from_dlpack(managed), x)) << dtype;
  }
}

TEST_P(DLPack, CarriesScalarsEmptyAndExpandedTensorsInBothForms) {
  for (const Tensor& x : {full({}, 7.0, device()), zeros({2, 0, 3}, device()), arange(3, device()).expand({2, 3})}) {
    for (const Tensor& back : {from_dlpack(to_dlpack(x)), from_dlpack(to_dlpack_unversioned(x))}) {
      EXPECT_TRUE(matches(back, x));
      EXPECT_EQ(back.device(), device());
      EXPECT_EQ(back.data<const void>(), x.numel() == 0 ? nullptr : x.data<const void>());
    }
  }
}

TEST_P(DLPack, AnExportOutlivesItsTensor) {
  Tensor x = full({1000}, 7.0, device());
  DLManagedTensorVersioned* managed = to_dlpack(x);
  convert_to({&x, 1}, float64);
  x = {};
  const Tensor next = zeros({1000}, device());
  EXPECT_TRUE(is_all(from_dlpack(managed), 7));
}

TEST(DLPackImport, HonoursOffsetsAndStridesAndDeletesOnce) {
  float elements[] = {0, 1, 2, 3, 4, 5, 6, 7};
  for (const auto take : {&Producer::take, &Producer::take_unversioned}) {
    Producer strided(elements, {2, 1, 3}, {1, -5, 2}), row_major(elements, {2, 2});
    strided.description.byte_offset = 8;
    EXPECT_TRUE(holds((row_major.*take)(), {0, 1, 2, 3}));
    Tensor view = (strided.*take)().squeeze(1);
    EXPECT_TRUE(holds(view, {2, 4, 6, 3, 5, 7}));
    EXPECT_EQ(strided.deleted, 0);
    view = {};
    EXPECT_EQ(Shape(strided.deleted, row_major.deleted), Shape(1, 1));
  }
  Producer no_deleter(elements, {1}), nothing(nullptr, {0, 2}, {-2, 1});
  no_deleter.versioned.deleter = nullptr;
  no_deleter.take().fill_(9);
  EXPECT_EQ(elements[0], 9);
  EXPECT_EQ(nothing.take().shape(), Shape(0, 2));
  EXPECT_EQ(nothing.deleted, 1);
}

TEST(DLPackImport, RefusesWithAReasonAndLeavesTheTensorToItsOwner) {
  const auto is_refused = [](ErrorKind kind, std::string_view words, void (*spoil)(Producer&)) {
    float elements[4] = {};
    Producer producer(elements, {2, 2}, {2, 1});
    spoil(producer);
    EXPECT_TRUE(throws(kind, {"from_dlpack: ", words}, [&] { producer.take(); }));
    return producer.deleted == 0;
  };
  EXPECT_TRUE(is_refused(ErrorKind::shape, "negative strides [-2, 1]", [](Producer& p) { p.strides[0] = -2; }));
  EXPECT_TRUE(is_refused(ErrorKind::shape, "larger than", [](Producer& p) { p.strides[0] = INT64_MAX; }));
  EXPECT_TRUE(is_refused(ErrorKind::shape, "negative size", [](Producer& p) { p.shape[0] = -1; }));
  EXPECT_TRUE(is_refused(ErrorKind::shape, "9 dimensions", [](Producer& p) { p.description.ndim = 9; }));
  EXPECT_TRUE(is_refused(ErrorKind::shape, "-1 dimensions", [](Producer& p) { p.description.ndim = -1; }));
  EXPECT_TRUE(is_refused(ErrorKind::dtype, "4 lanes", [](Producer& p) { p.description.lanes = 4; }));
  EXPECT_TRUE(is_refused(ErrorKind::dtype, "uint32", [](Producer& p) { p.description.code = 1; }));
  EXPECT_TRUE(is_refused(ErrorKind::dtype, "type code 10", [](Producer& p) { p.description.code = 10; }));
  EXPECT_TRUE(is_refused(ErrorKind::device, "device type 10", [](Producer& p) { p.description.device_type = 10; }));
  EXPECT_TRUE(is_refused(ErrorKind::value, "DLPack 2.3", [](Producer& p) { p.versioned.major = 2; }));
  EXPECT_TRUE(is_refused(ErrorKind::value, "not aligned", [](Producer& p) { p.description.byte_offset = 2; }));
  EXPECT_TRUE(is_refused(ErrorKind::value, "pointer is null", [](Producer& p) { p.description.data = nullptr; }));
  EXPECT_TRUE(is_refused(ErrorKind::value, "shape is null", [](Producer& p) { p.description.shape = nullptr; }));
  const ScopedFake fake;
  EXPECT_TRUE(is_refused(ErrorKind::device, "memory on cpu", [](Producer& p) { p.description.device_type = 2; }));
  EXPECT_TRUE(throws(ErrorKind::value, {"null"}, [] { from_dlpack(static_cast<DLManagedTensor*>(nullptr)); }));
}

TEST(DLPackExport, RefusesToCutAGraphSilently) {
  EXPECT_TRUE(throws(ErrorKind::autograd, {"to_dlpack", "detach()"}, [] { to_dlpack(ones({2}).requires_grad_()); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"to_dlpack", "undefined"}, [] { to_dlpack({}); }));
}

TEST_P(DLPack, AReadOnlyTensorStaysUnwritten) {
  DLManagedTensorVersioned* managed = to_dlpack(ones({2, 2}, device()));
  managed->flags = 1;
  const Tensor x = from_dlpack(managed), own = zeros({2, 2}, device());
  const auto step = capture([](const Tensor& target) { target.add_(1); });
  for (int call = 0; call < 3; ++call) step(own);
  const std::function<void()> writes[] = {[&] { x.add_(1); },
                                          [&] { x[0] = 2; },
                                          [&] { x[x > 0] = 2; },
                                          [&] {
                                            x.copy_(zeros({2, 2}));
                                          },
                                          [&] { x.normal_(); },
                                          [&] { x.tril_(); },
                                          [&] { x.index_add_(0, arange(2, device()), own); },
                                          [&] { x.data<float>(); },
                                          [&] { mark_modified(x); },
                                          [&] { step(x); },
                                          [&] { to_dlpack_unversioned(x); },
                                          [&] {
                                            const Tensor weight = x.detach().requires_grad_();
                                            weight.set_grad(own);
                                            optim::SGD({weight}, {.lr = 1}).step();
                                          }};
  for (const auto& write : writes) EXPECT_TRUE(throws(ErrorKind::value, {"read-only"}, write)) << &write - writes;
  EXPECT_TRUE(is_all(x, 1) && is_all(x.clone().add_(1), 2));
  managed = to_dlpack(x.t());
  EXPECT_EQ(managed->flags, 1U);
  managed->deleter(managed);
}

class DLPackOrder : public AsHostProgram {};
INSTANTIATE_TEST_SUITE_P(, DLPackOrder, testing::Values(0U, 1U, 2U), gpu_name);

TEST_P(DLPackOrder, AnImportFollowsItsProducerAndIsDeletedAfterItsReaders) {
  CUstream_st* native = new_stream();
  once_warm([&](bool is_warm) {
    const Tensor source = full({5000}, 3.0, cuda), memory = zeros({5000}, cuda);
    const void* from = settled(source);
    Producer producer(settled(memory), {5000});
    producer.description.device_type = 2;
    hold_up(native);
    copy_on(native, producer.description.data, from, source);
    Tensor x;
    {
      const gpu::StreamGuard guard(gpu::Stream::from_native(native));
      x = producer.take();
    }
    const Tensor y = x * 2;
    x = {};
    EXPECT_TRUE(!is_warm || is_shuffled() || producer.deleted == 0);
    EXPECT_TRUE(is_all(y, 6));
    gpu::synchronize();
    EXPECT_EQ(producer.deleted, 1);
  });
}

TEST_P(DLPackOrder, AConsumerFollowsAnExportAndMayDeleteItWithWorkQueued) {
  for (CUstream_st* native : every_kind_of_stream()) {
    once_warm([&](bool /*is_warm*/) {
      const Tensor first = zeros({5000}, cuda), second = zeros({5000}, cuda);
      void *first_copy = settled(first), *second_copy = settled(second);
      keep_busy(20);
      Tensor x = full({5000}, 3.0, cuda);
      DLManagedTensorVersioned* managed = nullptr;
      {
        const gpu::StreamGuard guard(gpu::Stream::from_native(native));
        managed = to_dlpack(x);
      }
      copy_on(native, first_copy, managed->dl_tensor.data, x);
      x.wait();  // A use through wick must not end the consumer's claim.
      hold_up(native);
      copy_on(native, second_copy, managed->dl_tensor.data, x);
      x = {};
      managed->deleter(managed);
      full({5000}, -1.0, cuda).wait();
      finish(native);
      EXPECT_TRUE(is_all(first, 3) && is_all(second, 3)) << native;
    });
  }
}

TEST_P(DLPackOrder, PinnedMemoryIsWaitedForInBothDirections) {
  keep_busy(20);
  const Tensor landing = full({50000}, 3.0, cuda).to(cpu);
  DLManagedTensorVersioned* managed = to_dlpack(landing);
  EXPECT_EQ(managed->dl_tensor.device_type, 1);
  EXPECT_EQ(static_cast<const float*>(managed->dl_tensor.data)[49999], 3);

  Producer producer(managed->dl_tensor.data, {50000});
  producer.description.device_type = 3;
  Tensor pinned = producer.take();
  EXPECT_TRUE(pinned.is_pinned());
  const Tensor uploaded = pinned.to(cuda);
  pinned = {};
  EXPECT_TRUE(is_real() || is_shuffled() || producer.deleted == 0);
  gpu::synchronize();
  EXPECT_EQ(producer.deleted, 1);
  EXPECT_TRUE(is_all(uploaded, 3));
  managed->deleter(managed);
}

TEST(DLPackOnFakes, ManagedMemoryIsOnTheGpuThatHoldsIt) {
  const ScopedFake fake({.devices = 2});
  const Tensor owner = full({4}, 7.F, cuda(1));
  Producer producer(owner.data<float>(), {4});
  producer.description.device_type = 13;
  const Tensor imported = producer.take();
  EXPECT_EQ(imported.device(), cuda(1));
  EXPECT_TRUE(is_all(imported, 7));
}

}  // namespace
}  // namespace wick::test
