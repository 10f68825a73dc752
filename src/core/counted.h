#pragma once

// Reference counts and recycled headers: what lets a small op run with no heap allocation.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <new>
#include <utility>

namespace wick::detail {

/// A base for objects that `Ref` counts. They are born with one reference.
class Counted {
 public:
  Counted() = default;
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;

  void retain() const noexcept { references_.fetch_add(1, std::memory_order_relaxed); }
  /// Whether that was the last reference.
  bool release() const noexcept { return drop(1); }
  int owners() const noexcept { return static_cast<int>(references_.load(std::memory_order_acquire) % reader); }
  bool is_unique() const noexcept { return owners() == 1; }

  // A reader keeps the object alive too, but is no owner. A pending expression is a reader of its operands, so that
  // whether an op has run yet never changes who counts as their sole owner.
  void retain_as_reader() const noexcept { references_.fetch_add(reader, std::memory_order_relaxed); }
  bool release_as_reader() const noexcept { return drop(reader); }
  int readers() const noexcept { return static_cast<int>(references_.load(std::memory_order_acquire) / reader); }

 private:
  static constexpr uint64_t reader = uint64_t{1} << 32;

  /// The last reference needs no locked instruction to learn that it is.
  bool drop(uint64_t weight) const noexcept {
    return references_.load(std::memory_order_acquire) == weight ||
           references_.fetch_sub(weight, std::memory_order_acq_rel) == weight;
  }

  mutable std::atomic<uint64_t> references_{1};
};

template <class T>
class Ref {
 public:
  Ref() = default;
  /// Takes over the reference that `object` was born with.
  explicit Ref(T* object) noexcept : object_(object) {}
  Ref(const Ref& other) noexcept : object_(other.object_) {
    if (object_ != nullptr) object_->retain();
  }
  Ref(Ref&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() {
    if (object_ != nullptr && object_->release()) delete object_;
  }

  /// A further reference to an object that is owned already.
  static Ref share(T& object) noexcept {
    object.retain();
    return Ref(&object);
  }

  T* get() const noexcept { return object_; }
  T* operator->() const noexcept { return object_; }
  T& operator*() const noexcept { return *object_; }
  explicit operator bool() const noexcept { return object_ != nullptr; }

 private:
  T* object_ = nullptr;
};

/// Derive a final class `T` from this to have `new` and `delete` reuse a few of its headers per thread.
template <class T>
class Recycled {
 public:
  static void* operator new(size_t bytes) {
    if (free_list_.first == nullptr) return ::operator new(bytes);
    ++free_list_.room;
    return std::exchange(free_list_.first, free_list_.first->next);
  }

  static void operator delete(void* header) noexcept {
    if (!free_list_.opened) open_free_list();
    if (free_list_.room == 0) return ::operator delete(header);
    --free_list_.room;
    free_list_.first = ::new (header) Spare{free_list_.first};
  }

 private:
#ifdef __SANITIZE_ADDRESS__
  static constexpr int capacity = 0;  // Reuse would hide a use after free.
#else
  static constexpr int capacity = 256;
#endif

  struct Spare {
    Spare* next;
  };

  // Trivially destructible, because a static tensor is freed after the thread's destructors have run.
  struct FreeList {
    Spare* first;
    int room;
    bool opened;
  };

  [[gnu::noinline]] static void open_free_list() noexcept {
    struct Closer {
      ~Closer() {
        while (free_list_.first != nullptr) ::operator delete(std::exchange(free_list_.first, free_list_.first->next));
        free_list_.room = 0;
      }
    };
    thread_local const Closer closer;
    free_list_ = {nullptr, capacity, true};
  }

  static inline constinit thread_local FreeList free_list_{};
};

}  // namespace wick::detail
