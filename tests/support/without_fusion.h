#pragma once

#include <wick/fusion.h>

namespace wick::test {

/// While it lives, each op launches when it is called. It is for tests whose subject is launches or their memory.
class WithoutFusion {
 public:
  WithoutFusion() { set_fusion(false); }
  ~WithoutFusion() { set_fusion(was_enabled_); }
  WithoutFusion(const WithoutFusion&) = delete;
  WithoutFusion& operator=(const WithoutFusion&) = delete;

 private:
  bool was_enabled_ = is_fusion_enabled();
};

}  // namespace wick::test
