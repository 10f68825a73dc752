#pragma once

// The default values in option structs, on which a program that leaves a field out relies.

#include <cstdio>

#include <wick/adapters.h>
#include <wick/distributed.h>
#include <wick/watch.h>

#include "check.h"

namespace api {

/// Tries each predicate on a struct that has all its defaults, and prints the line of one that fails.
struct DefaultChecker {
  template <class Predicate>
  void operator()(const Predicate& holds, Place place = Place::here()) {
    if (holds({})) return;
    std::fprintf(stderr, "%s:%d: a default has changed\n", place.file, place.line);
    ++failures;
  }

  int failures = 0;
};

inline bool is(Size2d size, int64_t both) { return size.height == both && size.width == both; }

bool is_plain(const auto& o) { return is(o.stride, 1) && is(o.padding, 0) && is(o.dilation, 1) && o.groups == 1; }

inline int count_changed_defaults() {
  DefaultChecker expect;
  expect([](const Options& o) { return !o.dtype && o.device == cpu && !o.pinned && !o.requires_grad; });
  expect([](const LikeOptions& o) { return !o.dtype && !o.device && !o.requires_grad; });
  expect([](const BlobOptions& o) { return o.device == cpu && !o.pin && !o.read_only && !o.deleter; });
  expect([](const Range& o) { return !o.start && !o.end && o.step == 1; });
  expect([](const GradOptions& o) {
    return o.grad_outputs.empty() && !o.retain_graph && !o.create_graph && !o.allow_unused;
  });
  expect(
      [](const nn::AdapterOptions& o) { return o.rank == 8 && o.alpha == 8 && o.dropout == 0 && o.targets.empty(); });
  expect([](const CaptureOptions& o) { return o.max_graphs == 8; });
  expect([](const ProfileOptions& o) { return o.print && o.trace.empty(); });
  expect([](const OffloadOptions& o) { return !o.gpu_bytes && !o.from_file; });
  expect([](const SaveOptions& o) { return o.metadata.empty() && !o.max_shard_bytes; });
  expect([](const Checkpoint& o) { return o.extras.empty() && o.rng; });
  expect([](const ProgressOptions& o) { return o.done == 0 && !o.interval && o.enabled; });
  expect([](const Series& o) { return !o.dashed; });
  expect([](const Plot& o) { return !o.log_y; });
  expect([](const Shard& o) { return o.rank == 0 && o.size == 1; });
  expect([](const DataLoaderOptions& o) {
    return o.batch_size == 1 && !o.shuffle && !o.drop_last && !o.seed && o.device == cpu && o.num_workers == 1 &&
           o.prefetch_factor == 4 && o.shard.size == 1;
  });

  expect([](const AttentionOptions& o) { return o.dropout_p == 0 && !o.is_causal && !o.scale && !o.enable_gqa; });
  expect([](const CrossEntropyOptions& o) {
    return o.ignore_index == -100 && o.reduction == Reduction::mean && o.label_smoothing == 0;
  });
  expect([](const BinaryCrossEntropyOptions& o) { return o.reduction == Reduction::mean; });
  expect([](const Conv1dOptions& o) { return is_plain(o); });
  expect([](const Conv2dOptions& o) { return is_plain(o); });
  expect([](const ConvTranspose2dOptions& o) { return is_plain(o) && is(o.output_padding, 0); });
  expect([](const BatchNormArguments& o) { return !o.training && o.momentum == 0.1 && o.eps == 1e-5; });
  expect([](const Conv2dEpilogue& o) { return !o.norm && o.activation == Activation::none; });
  expect([](const MaxPool2dOptions& o) { return !o.stride && is(o.padding, 0) && is(o.dilation, 1) && !o.ceil_mode; });
  expect(
      [](const AvgPool2dOptions& o) { return !o.stride && is(o.padding, 0) && !o.ceil_mode && o.count_include_pad; });
  expect(
      [](const InterpolateOptions& o) { return o.mode == Interpolation::nearest && !o.align_corners && !o.antialias; });
  expect([](const LSTMOptions& o) { return !o.batch_first && !o.reverse; });
  expect([](const GRUOptions& o) { return !o.batch_first && !o.reverse; });

  expect([](const nn::Placement& o) { return !o.dtype && o.device == cpu && !o.unloaded; });
  expect([](const nn::LoadOptions& o) { return o.strict && !o.rename; });
  expect([](const nn::init::KaimingOptions& o) { return o.a == 0 && o.mode == nn::init::Fan::in; });
  expect([](const nn::LinearOptions& o) { return o.bias; });
  expect([](const nn::EmbeddingOptions& o) { return !o.padding_idx; });
  expect([](const nn::Conv1dOptions& o) { return is_plain(o) && o.bias; });
  expect([](const nn::Conv2dOptions& o) { return is_plain(o) && o.bias; });
  expect([](const nn::ConvTranspose2dOptions& o) { return is_plain(o) && o.bias && is(o.output_padding, 0); });
  expect([](const nn::BatchNormOptions& o) {
    return o.eps == 1e-5 && o.momentum == 0.1 && o.affine && o.track_running_stats;
  });
  expect([](const nn::LayerNormOptions& o) { return o.eps == 1e-5 && o.elementwise_affine && o.bias; });
  expect([](const nn::GroupNormOptions& o) { return o.eps == 1e-5 && o.affine; });
  expect([](const nn::RMSNormOptions& o) { return !o.eps && o.elementwise_affine; });
  expect([](const nn::MultiheadAttentionOptions& o) {
    return o.dropout == 0 && o.bias && !o.kdim && !o.vdim && !o.batch_first;
  });
  expect([](const nn::AttentionMasks& o) { return !o.is_causal; });
  expect([](const nn::RecurrentOptions& o) {
    return o.num_layers == 1 && o.bias && !o.batch_first && o.dropout == 0 && !o.bidirectional;
  });

  expect([](const optim::ParameterGroup& o) { return !o.lr && !o.momentum && !o.betas && !o.eps && !o.weight_decay; });
  expect(
      [](const optim::SGDOptions& o) { return o.lr == 1e-3 && o.momentum == 0 && o.weight_decay == 0 && !o.nesterov; });
  expect([](const optim::Betas& o) { return o.first == 0.9 && o.second == 0.999; });
  expect([](const optim::AdamOptions& o) {
    return o.lr == 1e-3 && o.betas.second == 0.999 && o.eps == 1e-8 && o.weight_decay == 0;
  });
  expect([](const optim::AdamWOptions& o) {
    return o.lr == 1e-3 && o.betas.second == 0.999 && o.eps == 1e-8 && o.weight_decay == 1e-2;
  });
  expect([](const optim::GradScalerOptions& o) {
    return o.init_scale == 65536 && o.growth_factor == 2 && o.backoff_factor == 0.5 && o.growth_interval == 2000 &&
           o.enabled;
  });

  expect([](const gpu::WarmUpOptions& o) {
    return o.device == cuda && !o.transfers && !o.cublas && !o.cudnn && !o.nccl && !o.hardware_queues;
  });
  expect([](const distributed::ProcessGroupOptions& o) { return !o.device && !o.gpu_transport && !o.timeout_seconds; });
  expect([](const distributed::DataParallelOptions& o) { return o.bucket_bytes == 25 << 20 && o.broadcast_buffers; });
  return expect.failures;
}

}  // namespace api
