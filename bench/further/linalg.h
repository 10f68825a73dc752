#pragma once

// Decompositions and Fourier transforms. Each decomposition has a row for one large matrix, and one for a batch of
// small ones, since a GPU has different routines for those.

#include "bench/further/table.h"

#if !defined(BENCH_LIBTORCH) && !defined(WICK_HAS_LINALG)

namespace bench::further {
inline void add_linalg(Table& /*table*/) {}
}  // namespace bench::further

#else

#ifndef BENCH_LIBTORCH
#include <wick/linalg.h>
#endif

namespace bench::further {

/// Makes the first input symmetric, positive definite and far from singular, as are its triangles.
inline void make_positive_definite(std::vector<Tensor>& x) {
  const int64_t n = x[0].size(-1);
  const Tensor identity = EITHER((wick::eye(n, x[0].device())), torch::eye(n, x[0].options()));
  x[0] = matmul(x[0], x[0].transpose(-1, -2)) / n + identity;
}

inline void add_linear_systems(Table& table) {
  const Input large = floats({4096, 4096}), small = floats({4096, 32, 32});
  const Input large_sides = floats({4096, 256}), small_sides = floats({4096, 32, 4});
  const Table::Op inv = [](In x) { return EITHER(wick::linalg::inv, at::linalg_inv)(x[0]); };
  const Table::Op det = [](In x) { return EITHER(wick::linalg::det, at::linalg_det)(x[0]); };
  const Table::Op slogdet = [](In x) {
    return EITHER(wick::linalg::slogdet(x[0]).logabsdet, std::get<1>(at::linalg_slogdet(x[0])));
  };
  const Table::Op solve = [](In x) { return EITHER(wick::linalg::solve, at::linalg_solve)(x[0], x[1]); };
  const Table::Op solve_triangular = [](In x) {
    return EITHER(wick::linalg::solve_triangular, at::linalg_solve_triangular)(x[0], x[1], /*upper=*/false);
  };
  const Table::Op cholesky = [](In x) { return EITHER(wick::linalg::cholesky, at::linalg_cholesky)(x[0]); };

  table.add("inv", {large}, inv);
  table.add("inv_batched", {small}, inv);
  table.add("det", {large}, det);
  table.add("det_batched", {small}, det);
  table.add("slogdet", {large}, slogdet);
  table.add_both_passes("slogdet_batched", {small}, slogdet);
  table.add_both_passes("solve", {large, large_sides}, solve);
  table.add("solve_batched", {small, small_sides}, solve);
  table.add("solve_triangular", {large, large_sides}, solve_triangular, {}, make_positive_definite);
  table.add("solve_triangular_batched", {small, small}, solve_triangular, {}, make_positive_definite);
  table.add_both_passes("cholesky", {large}, cholesky, {}, make_positive_definite);
  table.add("cholesky_batched", {small}, cholesky, {}, make_positive_definite);
}

inline void add_decompositions(Table& table) {
  const Input large = floats({1024, 1024}), small = floats({1024, 32, 32});
  const Table::Op qr = [](In x) { return EITHER(wick::linalg::qr(x[0]).q, std::get<0>(at::linalg_qr(x[0]))); };
  const Table::Op lstsq = [](In x) {
    return EITHER(wick::linalg::lstsq(x[0], x[1]), std::get<0>(at::linalg_lstsq(x[0], x[1])));
  };
  const Table::Op eigh = [](In x) {
    return EITHER(wick::linalg::eigh(x[0]).eigenvectors, std::get<1>(at::linalg_eigh(x[0])));
  };
  const Table::Op eigvalsh = [](In x) { return EITHER(wick::linalg::eigvalsh, at::linalg_eigvalsh)(x[0]); };
  const Table::Op svd = [](In x) {
    return EITHER(wick::linalg::svd(x[0], false).u, std::get<0>(at::linalg_svd(x[0], false)));
  };
  const Table::Op svdvals = [](In x) { return EITHER(wick::linalg::svdvals, at::linalg_svdvals)(x[0]); };

  table.add("qr", {floats({4096, 2048})}, qr);
  table.add("qr_batched", {small}, qr);
  table.add("lstsq", {floats({8192, 1024}), floats({8192, 16})}, lstsq);
  table.add("lstsq_batched", {floats({1024, 64, 16}), floats({1024, 64, 4})}, lstsq);
  table.add("eigh", {large}, eigh, {}, make_positive_definite);
  table.add("eigh_batched", {small}, eigh, {}, make_positive_definite);
  table.add("eigvalsh", {large}, eigvalsh, {}, make_positive_definite);
  table.add("eigvalsh_batched", {small}, eigvalsh, {}, make_positive_definite);
  table.add("svd", {large}, svd);
  table.add("svd_batched", {small}, svd);
  table.add("svdvals", {large}, svdvals);
  table.add("svdvals_batched", {small}, svdvals);
}

inline void add_fourier_transforms(Table& table) {
  table.add_both_passes("rfft", {floats({8192, 4096})},
                        [](In x) { return EITHER(wick::fft::rfft(x[0]), at::view_as_real(at::fft_rfft(x[0]))); });
  table.add_both_passes("irfft", {floats({8192, 2049, 2})},
                        [](In x) { return EITHER(wick::fft::irfft(x[0]), at::fft_irfft(at::view_as_complex(x[0]))); });
  table.add_both_passes("stft", {floats({64, 160000}), floats({512})}, [](In x) {
    return EITHER(
        (wick::stft(x[0], x[1].size(0), {.window = x[1]})),
        at::view_as_real(at::stft(x[0], x[1].size(0), std::nullopt, std::nullopt, x[1], /*center=*/true, "reflect",
                                  /*normalized=*/false, /*onesided=*/true, /*return_complex=*/true)));
  });
}

inline void add_linalg(Table& table) {
  add_linear_systems(table);
  add_decompositions(table);
  add_fourier_transforms(table);
}

}  // namespace bench::further

#endif
