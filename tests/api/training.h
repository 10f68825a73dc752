#pragma once

// autograd.h, autocast.h, recompute.h, capture.h, optim.h, data.h and distributed.h.

#include <wick/distributed.h>

#include "check.h"

namespace api {

[[gnu::used]] inline void use_gradients() {
  static_assert(Guard<NoGrad> && Guard<Autocast>);
  const NoGrad no_grad;
  const Autocast on(bfloat16), off(std::nullopt);
  are<std::optional<DType>>(get_autocast_dtype());
  are<bool>(is_grad_enabled(), needs_grad({t, t}), is_recomputing());
  const GradOptions options{.grad_outputs = {t}, .retain_graph = true, .create_graph = true, .allow_unused = true};
  are<Tensors>(grad({t}, {t, t}), grad(ts, ts, options));
  are<Tensor>(*Saved(), *Saved(t), recompute([](const Tensor& a, const Tensor& b) { return a + b; }, t, t));
  const GradientFunction gradients = [](const Tensor& gradient) { return Tensors{gradient}; };
  mark_modified(t);
  record(t, {t}, gradients);
  record(t, ts, gradients, "name");
  record_differentiable(t, {t}, gradients);
  record_differentiable(t, ts, gradients, "name");
  t.backward({}, /*retain_graph=*/true, /*create_graph=*/true);
}

[[gnu::used]] inline void use_capture() {
  using Step = Captured<Tensor(const Tensor&, int)>;
  const auto body = [](const Tensor& input, int) { return input; };
  const Step step = capture(body);
  are<Step>(capture(body, CaptureOptions{.max_graphs = 1}, here), Step(body), Step(body, {}, here));
  are<Tensor>(step(t, 1), step(x, 1));
  are<std::pair<Tensor, Tensor>>(capture([] { return std::pair(t, t); })());
  are<int>(step.graph_count());
}

struct OwnOptimizer : optim::Optimizer {
  OwnOptimizer() : Optimizer(optim::ParameterGroups(), x) {}
  explicit OwnOptimizer(const optim::ParameterGroups& params) : Optimizer(params, x, {"sum"}) {}
  OwnOptimizer(OwnOptimizer&& other) noexcept : Optimizer(std::move(other)) {}
  OwnOptimizer& operator=(OwnOptimizer&& other) noexcept {
    Optimizer::operator=(std::move(other));
    return *this;
  }

  void update(std::span<const optim::Slot> slots) override {
    static_assert(std::is_void_v<decltype(Optimizer::update(slots))>);
    const optim::Slot& slot = slots[0];
    are<Tensor>(slot.param, slot.grad, slot.state("sum"));
    are<int64_t>(slot.step);
    are<optim::ParameterGroup>(group());
  }
};

[[gnu::used]] inline void use_optimizers(optim::Optimizer& optimizer) {
  using namespace optim;
  const Betas betas{.first = x, .second = x};
  const ParameterGroup group{.params = ts, .lr = x, .momentum = x, .betas = betas, .eps = x, .weight_decay = x};
  const std::vector<ParameterGroup> groups = ParameterGroups({t, t}).groups;
  are<SGD>(SGD(ts), SGD({t, t}, SGDOptions{.lr = x, .momentum = x, .weight_decay = x, .nesterov = true}));
  are<Adam>(Adam(groups), Adam(ts, AdamOptions{.lr = x, .betas = betas, .eps = x, .weight_decay = x}));
  are<AdamW>(AdamW({group, group}), AdamW(ts, AdamWOptions{.lr = x, .betas = betas, .eps = x, .weight_decay = x}));
  OwnOptimizer own(ts);
  own = OwnOptimizer(OwnOptimizer());
  static_assert(MoveOnly<SGD> && MoveOnly<Adam> && MoveOnly<AdamW> && MoveOnly<Schedule> && MoveOnly<GradScaler>);

  optimizer.step();
  optimizer.step(t, here);
  optimizer.zero_grad();
  optimizer.add_param_group(group);
  optimizer.set_lr(x);
  optimizer.set_lr(x, n);
  are<int64_t>(optimizer.group_count());
  are<double>(optimizer.lr(), optimizer.lr(n));
  are<Tensors>(optimizer.parameters());
  optimizer.load_state_dict(optimizer.state_dict());
  optimizer.load_state_dict(state, here);
  are<Tensor>(clip_grad_norm_(ts, x), clip_grad_norm_(ts, x, x));
  clip_grad_value_(ts, x);

  are<Curve>(step_decay(n), step_decay(n, x), cosine(n), cosine(n, x), warm_up(n), warm_up(n, cosine(n)));
  Schedule schedule(optimizer, [](int64_t) { return x; });
  schedule.step();
  are<int64_t>(schedule.step_count());
  schedule.load_state_dict(schedule.state_dict());
  schedule.load_state_dict(state, here);

  GradScaler scaler;
  scaler = GradScaler(GradScalerOptions{
      .init_scale = x, .growth_factor = x, .backoff_factor = x, .growth_interval = n, .enabled = false});
  are<Tensor>(scaler.scale(t), scaler.found_inf(optimizer));
  scaler.unscale_(optimizer);
  scaler.step(optimizer);
  scaler.step(optimizer, here);
  scaler.update();
  are<double>(scaler.get_scale(), scaler.get_scale(here));
  scaler.load_state_dict(scaler.state_dict());
  scaler.load_state_dict(state, here);
}

struct OwnDataset {
  size_t size() const { return 1; }
  std::tuple<Tensor, Tensor, Tensor> operator[](int64_t /*index*/) const { return {}; }
};

[[gnu::used]] inline void use_loaders() {
  static_assert(Dataset<OwnDataset> && std::copyable<DataLoader<>>);
  const DataLoaderOptions options{.batch_size = n,
                                  .shuffle = true,
                                  .drop_last = true,
                                  .seed = 1,
                                  .device = cuda,
                                  .num_workers = 1,
                                  .prefetch_factor = 1,
                                  .shard = Shard{.rank = 0, .size = 1, .agree_on_seed = nullptr}};
  DataLoader loader({t, t}, options);
  are<DataLoader<>>(loader, DataLoader({t, t}));
  are<DataLoader<3>>(DataLoader(OwnDataset()), DataLoader(OwnDataset(), options));
  for (const auto& [input, target] : loader) are<Tensor>(input, target);

  DataLoader<2>::Iterator batch = loader.begin();
  const DataLoader<2>::End end = loader.end();
  batch++;
  are<bool>(++batch == end);
  are<DataLoader<2>::Batch>(*batch, DataLoader<2>::Iterator::value_type{});
  are<ptrdiff_t>(DataLoader<2>::Iterator::difference_type{});

  DataLoaderBase& base = loader;
  are<int64_t>(base.size(), base.epoch(), base.position(), base.joined_batch_size());
  base.set_epoch(n);
  base.load_state_dict(base.state_dict());
  base.load_state_dict(state, here);
}

[[gnu::used]] inline void use_process_groups(const nn::Module& model, const Checkpoint& checkpoint) {
  using namespace distributed;
  static_assert(std::copyable<ProcessGroup> && Guard<DataParallel> && Guard<DataParallel::NoSync>);
  are<GpuTransport>(GpuTransport::nccl);
  const ProcessGroup group,
      other(ProcessGroupOptions{.device = cuda, .gpu_transport = GpuTransport::mpi, .timeout_seconds = x});
  are<int>(group.rank(), group.size(), group.local_rank());
  are<Device>(group.device());
  are<Shard>(group.shard());

  are<ReduceOp>(ReduceOp::sum, ReduceOp::prod, ReduceOp::min, ReduceOp::max);
  group.all_reduce(t);
  group.all_reduce(t, ReduceOp::mean, here);
  group.broadcast(t);
  group.broadcast(t, 1, here);
  are<Tensor>(group.all_gather(t), group.all_gather(t, here));
  are<Tensor>(group.reduce_scatter(t), group.reduce_scatter(t, ReduceOp::mean, here));
  group.barrier();
  group.barrier(here);

  const DataParallelOptions options{.bucket_bytes = 1, .broadcast_buffers = false};
  const DataParallel parallel(model, group), tuned(model, other, options, here);
  const DataParallel::NoSync no_sync(parallel);
  save_checkpoint(group, text, checkpoint);
  save_checkpoint(group, text, checkpoint, here);
  load_checkpoint(group, text, checkpoint);
  load_checkpoint(group, text, checkpoint, here);
}

}  // namespace api
