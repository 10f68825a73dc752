#include "src/distributed/group.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <mutex>

#include <wick/create.h>
#include <wick/ops/elementwise.h>

#include "src/cuda/streams/host_wait.h"
#include "src/tensor/write.h"

namespace wick::detail {
namespace {

using distributed::ReduceOp;

/// Booleans are bytes of 0 and 1, and must stay so.
ReduceOp op_for(DType dtype, ReduceOp op) {
  if (dtype != boolean) return op;
  return op == ReduceOp::sum ? ReduceOp::max : op == ReduceOp::prod ? ReduceOp::min : op;
}

Communicator::Op nccl_op(ReduceOp op) {
  using Op = Communicator::Op;
  static constexpr Op ops[] = {Op::sum, Op::mean, Op::prod, Op::min, Op::max};
  return ops[static_cast<int>(op)];
}

/// MPI has no 16-bit floats, and Open MPI's vector sums of narrow integers stop at their limits where all others wrap.
DType reduced_as(DType dtype, ReduceOp op) {
  if (dtype == int8 || dtype == int16 || (dtype == uint8 && op == ReduceOp::sum)) return int32;
  return dtype == float16 || dtype == bfloat16 ? float32 : dtype;
}

/// NCCL has no int16, and int8 takes the same way.
bool is_widened_for_nccl(DType dtype) { return dtype == int8 || dtype == int16; }

/// Host memory for MPI to fill, and then to copy into `target`: `target` itself where it can be.
Tensor landing_for(const Tensor& target, DType dtype) {
  if (target.device().is_cpu() && target.dtype() == dtype) return target;
  return empty(target.shape(), {.dtype = dtype, .pinned = target.device().is_cuda()});
}

void write_back(const Tensor& target, const Tensor& host) {
  if (!host.is_same(target)) write_elements(target, host);
}

/// Keeps the buffers of a failed call for good, since MPI may still reach them.
void abandon(std::initializer_list<Tensor> buffers) {
  static constinit std::mutex mutex;
  static auto& abandoned = *new std::vector<Tensor>;
  const std::lock_guard lock(mutex);
  abandoned.insert(abandoned.end(), buffers);
}

}  // namespace

std::string layout_text(const Tensor& tensor) {
  return message(tensor.dtype(), tensor.shape(), tensor.device().is_cpu() ? " on the CPU" : " on a GPU");
}

void Group::by_mpi(std::initializer_list<Tensor> buffers, const std::function<void()>& exchange) {
  if (!transport_) return;
  const AllowHostWait allowed;  // A rank that refused would leave the others waiting.
  try {
    host_wait("the other ranks", exchange);
  } catch (const Error& error) {
    abandon(buffers);
    if (nccl_) nccl_->abort(error.what());
    throw Error(error.kind(), in_current_call(error.what()));
  }
}

std::vector<std::string> Group::gather_lines(const std::string& own) {
  if (!transport_) return {own};
  const Tensor line = zeros({line_bytes}, uint8), all = empty({size(), line_bytes}, uint8);
  own.copy(static_cast<char*>(line.data<void>()), line_bytes - 1);
  by_mpi({line, all}, [&] { transport_->all_gather(line.data<const void>(), all.data<void>(), line_bytes); });
  std::vector<std::string> lines(size());
  const auto* text = static_cast<const char*>(all.data<const void>());
  for (int other = 0; other < size(); ++other) lines[other] = text + other * line_bytes;
  return lines;
}

std::vector<int64_t> Group::agree(const std::string& call, int64_t number) {
  if (!worker.is_this_thread()) worker.finish();
  if (const std::string problem = nccl_ ? nccl_->problem() : ""; !problem.empty()) {
    by_mpi({}, [&] { transport_->find_stalled_ranks(problem); });
    fail(ErrorKind::distributed, problem, "; if the GPU is only busy, raise WICK_TIMEOUT");
  }
  if (!transport_) return {number};
  constexpr size_t longest = line_bytes - 64;  // That leaves room for two numbers.
  std::string line = std::to_string(number) + " " + call.substr(0, longest);
  if (call.size() > longest) line += "... #" + std::to_string(std::hash<std::string>()(call));
  std::vector<std::string> lines = gather_lines(line);
  std::vector<int64_t> numbers;
  for (std::string& said : lines) {
    numbers.push_back(std::stoll(said));
    said.erase(0, said.find(' ') + 1);
  }
  const auto other = std::find_if(lines.begin(), lines.end(), [&](const auto& said) { return said != lines[0]; });
  has_met_a_mismatch_ = other != lines.end();
  for (int ended = 0; has_met_a_mismatch_ && ended < size(); ++ended) {
    WICK_CHECK(lines[ended] != last_call || numbers[ended] == 0, distributed, "rank ", ended,
               " has stopped with an error");
  }
  WICK_CHECK(!has_met_a_mismatch_, distributed, "the ranks differ: rank 0 is at ", lines[0], ", but rank ",
             other - lines.begin(), " at ", *other, ". All must have the same model, and make the same calls in order");
  return numbers;
}

void Group::admit(const Tensor& tensor) const {
  WICK_CHECK(tensor.device().is_cpu() || tensor.device() == device_ || size() == 1, device, "a tensor is on ",
             tensor.device(), ", but this rank's device is ", device_, "; move it to group.device()");
}

void Group::announce(const std::string& call, const Tensor& tensor) {
  admit(tensor);
  std::string line = call + " of " + layout_text(tensor);
  if (buckets_under_way > 0) line += message(" after ", buckets_under_way, " buckets of gradients");
  agree(line);
}

bool Group::could_drop_nan(const Tensor& data, ReduceOp op) const {
  const bool compares = op == ReduceOp::min || op == ReduceOp::max;
  return compares && is_floating_point(data.dtype()) && (transport_ || uses_nccl(data.device()));
}

void Group::all_reduce(const Tensor& data, ReduceOp op) {
  if (!could_drop_nan(data, op)) return exchange_all_reduce(data, op);
  const Tensor is_nan = isnan(data);
  exchange_all_reduce(is_nan, ReduceOp::max);
  exchange_all_reduce(data, op);
  data.masked_fill_(is_nan, NAN);
}

void Group::reduce_scatter(const Tensor& own, const Tensor& all, ReduceOp op) {
  if (!could_drop_nan(all, op)) return exchange_reduce_scatter(own, all, op);
  const Tensor is_nan = allocate(own.shape(), boolean, own.device());
  exchange_reduce_scatter(is_nan, isnan(all), ReduceOp::max);
  exchange_reduce_scatter(own, all, op);
  own.masked_fill_(is_nan, NAN);
}

void Group::exchange_all_reduce(const Tensor& data, ReduceOp op) {
  if (data.numel() == 0) return;
  op = op_for(data.dtype(), op);
  if (uses_nccl(data.device()) && is_widened_for_nccl(data.dtype())) {
    const Tensor wide = data.to(int32);
    exchange_all_reduce(wide, op);
    return write_elements(data, wide);
  }
  if (uses_nccl(data.device())) return nccl_->all_reduce(writing(data), nccl_op(op));
  if (!transport_) return;
  const Tensor host = data.to(cpu).to(reduced_as(data.dtype(), op));
  void* elements = writing(host).data;
  by_mpi({host}, [&] {
    transport_->all_reduce(elements, host.numel(), host.dtype(), op == ReduceOp::mean ? ReduceOp::sum : op);
  });
  // Dividing comes before rounding to 16 bits, where a sum could overflow.
  const bool divides_on_host = host.dtype() != data.dtype();
  if (op == ReduceOp::mean && divides_on_host) host.div_(size());
  write_back(data, host);
  if (op == ReduceOp::mean && !divides_on_host) data.div_(size());
}

void Group::broadcast(const Tensor& data, int source) {
  if (data.numel() == 0) return;
  if (uses_nccl(data.device())) return nccl_->broadcast(writing(data), source);
  if (!transport_) return;
  const Tensor host = rank() == source ? data.to(cpu) : landing_for(data, data.dtype());
  void* elements = writing(host).data;
  by_mpi({host}, [&] { transport_->broadcast(elements, bytes_of(host), source); });
  if (rank() != source) write_back(data, host);
}

void Group::all_gather(const Tensor& all, const Tensor& own) {
  if (own.numel() == 0) return;
  if (uses_nccl(own.device())) return nccl_->all_gather(writing(all), reading(own));
  if (!transport_) return write_elements(all, own);
  const Tensor from = own.to(cpu), to = landing_for(all, all.dtype());
  const View source = reading(from), target = writing(to);
  by_mpi({from, to}, [&] { transport_->all_gather(source.data, target.data, bytes_of(from)); });
  write_back(all, to);
}

void Group::exchange_reduce_scatter(const Tensor& own, const Tensor& all, ReduceOp op) {
  if (own.numel() == 0) return;
  op = op_for(own.dtype(), op);
  if (uses_nccl(own.device()) && is_widened_for_nccl(own.dtype())) {
    const Tensor wide = allocate(own.shape(), int32, own.device());
    exchange_reduce_scatter(wide, all.to(int32), op);
    return write_elements(own, wide);
  }
  if (uses_nccl(own.device())) return nccl_->reduce_scatter(writing(own), reading(all), nccl_op(op));
  if (!transport_) return write_elements(own, all);
  const Tensor from = all.to(cpu).to(reduced_as(all.dtype(), op)), to = landing_for(own, from.dtype());
  const View source = reading(from), target = writing(to);
  by_mpi({from, to}, [&] {
    transport_->reduce_scatter(source.data, target.data, to.numel(), to.dtype(),
                               op == ReduceOp::mean ? ReduceOp::sum : op);
  });
  if (op == ReduceOp::mean) to.div_(size());
  write_back(own, to);
}

void Group::give_up(const std::string& reason) noexcept {
  if (!transport_) return;
  try {
    worker.finish();
  } catch (...) {  // The reason that is given came first.
  }
  transport_->give_up(reason);
  if (nccl_) nccl_->abort(message("rank ", rank(), " ", reason));
}

}  // namespace wick::detail
