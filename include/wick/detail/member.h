#pragma once

// The hooks in `Tensor` that modules rely on. They are not part of the API.
//
// After `net.up.weight = w`, the module must save and train `w`. A handle such as `weight` is called a member, and it
// reaches its tensor through a `Link`, which tells the module of the assignment. The functions at the end let a module
// find out whether a tensor is frozen, and whether an entry of a state dict has gone out of date.

#include <atomic>
#include <utility>

#include <wick/tensor.h>

namespace wick::detail {

/// Whether this thread may be in the middle of copying a whole module. If not, members are copied with no call into
/// `nn`.
inline constinit thread_local bool is_copying_modules = false;

/// What `nn::clone` has each copy of a tensor on its thread go through.
class CopyInterceptor {
 public:
  /// Carries out `to = from`, or returns false to leave that to the caller.
  virtual bool intercept(Tensor& to, const Tensor& from) noexcept = 0;

 protected:
  ~CopyInterceptor() = default;
};

inline constinit thread_local CopyInterceptor* copy_interceptor = nullptr;
/// How many threads may have one. Every copy of a tensor reads this, which is quicker than a thread's own variable.
inline constinit std::atomic<int> intercepting_threads = 0;

/// A tensor that handles reach indirectly, so that all of them change when it is replaced. The members of modules are
/// such handles, which is how a module's tree learns of an assignment. The link's own handle is a direct one.
class Link : public Tensor {
 public:
  /// How a handle is given the value of another.
  struct Transfer {
    bool is_move;
    bool is_assignment;  ///< If not, the handle is being constructed.
  };

  /// `handle` is not a direct one.
  static Link& of(const Tensor& handle) noexcept { return static_cast<Link&>(*handle.link()); }
  /// Null unless `handle` is a member.
  static Link* member_of(const Tensor& handle) noexcept {
    return handle.is_linked() && of(handle).is_member() ? &of(handle) : nullptr;
  }
  /// Makes `handle` a direct handle to what `value` stands for, and lets go of what it held.
  static void set_directly(Tensor& handle, const Tensor& value) noexcept;

  /// Whether its handles are members. Those of other links behave as direct handles do.
  bool is_member() const noexcept { return is_member_.load(std::memory_order_acquire); }
  /// For the link of members: the one that their copies share.
  Link& copies() const noexcept { return of(copies_); }
  /// Counts one more handle, and returns what that is to hold.
  TensorImpl* new_handle() noexcept {
    handles_.fetch_add(1, std::memory_order_relaxed);
    return reinterpret_cast<TensorImpl*>(reinterpret_cast<uintptr_t>(static_cast<Tensor*>(this)) | link_bit);
  }
  /// Makes `handle` one of this link's handles, and lets go of what it held.
  void attach(Tensor& handle) noexcept {
    Tensor old;
    old.impl_ = std::exchange(handle.impl_, new_handle());
  }
  void drop_handle(const Tensor& handle) noexcept {
    if (is_member()) note_member_dropped();
    if (handles_.fetch_sub(1, std::memory_order_acq_rel) == 1) destroy(handle);
  }

  /// To call when `handle` has become one of this link's handles, other than a member.
  virtual void note_place(const Tensor& handle, Transfer how) noexcept = 0;
  /// Carries out `to = from`, where at least one of the two is a member.
  virtual void transfer(Tensor& to, const Tensor& from, Transfer how) noexcept = 0;

 protected:
  Link() = default;
  ~Link() = default;

  virtual void note_member_dropped() noexcept = 0;
  virtual void destroy(const Tensor& last_handle) noexcept = 0;

  std::atomic<int> handles_ = 0;
  std::atomic<bool> is_member_ = false;
  Tensor copies_;  ///< A handle of `copies()`.
};

/// Whether `requires_grad_(false)` has frozen it, as opposed to its never having required a gradient.
bool is_frozen(const Tensor& tensor) noexcept;

/// `tensor.detach()`, marked as an entry of a state dict.
Tensor state_entry(const Tensor& tensor);
bool is_state_entry(const Tensor& tensor);
/// Whether the elements have been written since `alias` was made, other than through it or its views.
bool is_overtaken(const Tensor& alias);
/// An address space and a position in it. Each paged tensor has a space of its own, and all others share one.
using Address = std::pair<uintptr_t, uintptr_t>;
/// The addresses of the first element and of the end of the last.
std::pair<Address, Address> address_range(const Tensor& tensor);

}  // namespace wick::detail
