#pragma once

// The elements that a `Saved` keeps for the backward pass.
//
// They are usually the tensor's own memory. A write through wick raises that memory's version, which makes reading them
// throw. A write through a pointer raises nothing, so they are copied before such a write can happen:
//
// - If the user can already write the memory, they are copied when they are saved.
// - Otherwise they wait in a list in their storage, and are copied only if the user later asks for a writable pointer.

#include <atomic>
#include <memory>

#include "src/tensor/tensor_impl.h"

namespace wick::detail {

class SavedElements final : public std::enable_shared_from_this<SavedElements> {
 public:
  /// Use `save`, which also lists the result in its storage.
  explicit SavedElements(const Tensor& tensor);
  ~SavedElements();
  SavedElements(const SavedElements&) = delete;
  SavedElements& operator=(const SavedElements&) = delete;

  static std::shared_ptr<SavedElements> save(const Tensor& tensor, bool copy_now);

  /// Copies whatever has been saved from `storage` and still lies in it.
  static void copy_all(Storage& storage);

  /// The elements as they were saved. Throws if the tensor has been written through wick since.
  const Tensor& read() const;

 private:
  void keep(Tensor copy);
  /// The latest copy of the same view, whose elements may have changed since; undefined if there is none.
  Tensor earlier_copy() const;
  // These two need the storage's lock.
  void list_in(SavedElements*& head);
  void unlist();

  Tensor alias_;
  Storage* storage_;  ///< `alias_` keeps it alive.
  uint64_t version_;
  Tensor copy_;  ///< Set once, before `has_copy_`. Others that saved the same elements may share its storage.
  std::atomic<bool> has_copy_{false};
  SavedElements* next_ = nullptr;
  SavedElements** link_ = nullptr;  ///< What points to this one in its list.
};

/// To call before the user is given a writable pointer into `tensor`.
void hand_out_for_writing(const Tensor& tensor);

}  // namespace wick::detail
