#pragma once

// io.h, checkpoint.h and dlpack.h.

#include <wick/dlpack.h>

#include "check.h"

namespace api {

[[gnu::used]] inline void use_tensor_files() {
  static_assert(std::copyable<TensorFile>);
  const TensorFile file(text);
  are<State>(load_tensors(text), load_tensors(text, cuda), file.load_all(), file.load_all(cuda));
  are<Tensor>(load_tensor(text), load_tensor(text, cuda), file.load(text), file.load(text, cuda), file.map(text));
  are<TensorInfo>(file.tensors()[0], TensorInfo{.name = text, .shape = {n}, .dtype = float16, .stored_dtype = text});
  are<Tensor>(file.load_blocks(text), file.load_blocks(text, cuda));
  const MetadataField& field = file.field(text);
  are<MetadataField>(file.fields().at(text), field.arrays()[0]);
  are<std::string>(field.stored_type(), field.text(), field.texts()[0], field.json());
  are<int64_t>(field.size(), field.integer(), field.integers()[0]);
  are<double>(field.real(), field.reals()[0]);
  are<bool>(file.contains(text), field.is_array(), field.boolean());
  are<TensorFile>(file.under(text));
  file.for_each_piece(text, [](const Tensor&) {});
  save_tensors(text, state);
  save_tensors(text, state, SaveOptions{.metadata = file.metadata(), .max_shard_bytes = 1}, here);
  save_tensor(text, t);
  save_tensor(text, t, here);
}

[[gnu::used]] inline void use_checkpoints(const nn::Module& model, optim::SGD* optimizer, optim::Schedule* schedule,
                                          optim::GradScaler* scaler, DataLoader<2>* loader) {
  int64_t step = 0;
  double best = 0;
  are<Stateful>(Stateful(model), Stateful(optimizer));
  const Stateful nothing, count = &step, number = &best, tensor = &t;
  const Checkpoint checkpoint{.model = model,
                              .optimizer = optimizer,
                              .schedule = schedule,
                              .scaler = scaler,
                              .loader = loader,
                              .extras = {{"a", nothing}, {"b", count}, {"c", number}, {"d", tensor}},
                              .rng = false};
  save_checkpoint(text, checkpoint);
  save_checkpoint(text, checkpoint, here);
  load_checkpoint(text, checkpoint);
  load_checkpoint(text, checkpoint, here);
}

[[gnu::used]] inline void use_dlpack() {
  are<DLManagedTensorVersioned*>(to_dlpack(t), to_dlpack(t, here));
  are<DLManagedTensor*>(to_dlpack_unversioned(t), to_dlpack_unversioned(t, here));
  are<Tensor>(from_dlpack(to_dlpack(t)), from_dlpack(to_dlpack_unversioned(t)));
}

}  // namespace api
