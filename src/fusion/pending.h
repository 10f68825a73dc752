#pragma once

// Fusion. An op that can wait does not run when it is called. Its result's storage becomes *pending*: it has an
// expression, and no memory yet. Whoever first needs the bytes evaluates the expression, together with the pending
// operands below it, in one kernel. This layer lies below tensors and autograd, so everything above it fuses.
//
// These invariants keep that from changing any result:
//
// - Bytes are reached only after `settle`, which evaluates the storage, and before a write also what still reads it.
// - Memory that the user has a pointer to is never an operand or a target of an expression.
// - A write in place waits too. The target's memory moves to a nameless storage, its `home`, and all earlier readers
//   now read that. The memory returns to the target once the write has run there.
// - An expression is in the list of the thread that called its op, and its pending operands are in that list and on
//   its stream. Any thread may evaluate it under that list's lock, and one with such a lock waits for no other.
// - An evaluation that fails leaves every value pending, so it can be asked for again.

#include <atomic>
#include <memory>
#include <span>

#include "src/backend/backend.h"

namespace wick::detail::fusion {

struct Array;

/// What `set_fusion` says.
inline constinit std::atomic<bool> is_enabled{true};
/// On the CPU, a smaller result is computed at once, since its operands are in the cache anyway. Tests lower it.
inline constinit std::atomic<int64_t> fewest_on_cpu{int64_t{1} << 16};

/// Whether an op with that many elements could wait. `reads_pending` says that one of its operands does.
inline bool may_defer(Device device, int64_t count, bool reads_pending) {
  return (device.is_cuda() || reads_pending || count >= fewest_on_cpu.load(std::memory_order_relaxed)) && count > 0 &&
         count <= INT32_MAX && is_enabled.load(std::memory_order_relaxed);
}

/// Makes the expression's result pending. False, with nothing changed, if the op must run now.
bool defer(std::unique_ptr<Expression>&& expression);

void evaluate(Storage& storage);
/// The same for several, in as few kernels as it can.
void evaluate(std::span<Storage* const> storages);
/// Evaluates every value of this thread that a tensor still holds.
void evaluate_all();
/// The same for the values on the CPU, of every thread.
void evaluate_all_on_cpu();
/// Evaluates the expressions, of any thread, that read `storage`.
void evaluate_readers(Storage& storage);

/// To call before anything but an expression reads or writes a storage's bytes.
inline void settle(Storage& storage, Access access) {
  if (storage.is_pending()) evaluate(storage);
  if (access == Access::write && storage.readers() != 0) evaluate_readers(storage);
}

/// If `storage` is a pending copy of an array, in the same or another dtype, gives that array and an owner of its
/// storage.
Ref<Storage> source_of_copy(Storage& storage, Array& source);

/// Calls `visit` for `array`. If that returns true and the array is pending, it goes on with each of its operands.
void visit_sources(const Array& array, FunctionRef<bool(const Array&)> visit);

/// `Backend::allocate`, which releases hoarded memory now and then, and if memory runs out; see sweep.h.
Ref<Storage> allocate(Device device, size_t bytes, Purpose purpose);
/// Evaluates the values, of any thread, that keep more memory alive than their results would take.
void release_hoarded_memory();

void drop_expression(Storage& storage) noexcept;
/// The destructor of a storage that can be pending calls this first, while another thread could still evaluate it.
inline void forget(Storage& storage) noexcept {
  if (storage.is_pending()) drop_expression(storage);
}

}  // namespace wick::detail::fusion
