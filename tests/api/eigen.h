#pragma once

// eigen.h.

#include <wick/eigen.h>

#include "check.h"

namespace api {

[[gnu::used]] inline void use_eigen(Eigen::MatrixXf& matrix) {
  are<EigenMap<Eigen::MatrixXf>>(as_eigen<Eigen::MatrixXf>(t), as_eigen<Eigen::MatrixXf>(t, here));
  are<Tensor>(from_eigen(matrix));
}

}  // namespace api
