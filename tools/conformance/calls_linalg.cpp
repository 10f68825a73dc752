// The ops of wick::linalg. Without that component their cases fail, as those of any unknown op do.

#include "tools/conformance/call_table.h"

#ifndef WICK_HAS_LINALG

wick::conformance::Calls wick::conformance::linalg_calls() { return {}; }

#else

#include <wick/linalg.h>

namespace wick::conformance {
namespace {

// A decomposition leaves the sign of each vector open. The corpus has those that make certain elements positive.

Tensor signs_of(const Tensor& elements) { return 1 - 2 * (elements < 0).to(elements.dtype()); }

/// A sign for each column, from the first row.
Tensor column_signs(const Tensor& vectors) { return signs_of(sum(vectors.slice(-2, 0, 1), -2)); }

Tensors call_qr(In a) {
  const auto [q, r] = linalg::qr(a.input());
  const Tensor signs = signs_of(diagonal(r, 0, -2, -1));
  return {q * signs.unsqueeze(-2), r * signs.unsqueeze(-1)};
}

Tensors call_svd(In a) {
  const auto [u, s, vh] = linalg::svd(a.input(), /*full_matrices=*/false);
  const Tensor signs = column_signs(u);
  return {u * signs.unsqueeze(-2), s, vh * signs.unsqueeze(-1)};
}

Tensors call_eigh(In a) {
  const auto [values, vectors] = linalg::eigh(a.input());
  return {values, vectors * column_signs(vectors).unsqueeze(-2)};
}

Tensors call_slogdet(In a) {
  const auto [sign, logabsdet] = linalg::slogdet(a.input());
  return {sign, logabsdet};
}

Tensor call_solve_triangular(In a) {
  return linalg::solve_triangular(a.input(), a.tensor("other"), a.flag("upper"), a.flag("left"),
                                  a.flag("unitriangular"));
}

Call transforming(Tensor (*op)(const Tensor&, std::optional<Integer>, Integer, fft::Norm)) {
  return [op](In a) {
    return op(a.input(), a.optional_integer("n"), a.dim(),
              fft::Norm(a.choice("norm", {"backward", "forward", "ortho"})));
  };
}

Tensor call_stft(In a) {
  return stft(a.input(), a.integer("n_fft"),
              {.hop_length = a.integer("hop_length"),
               .win_length = a.integer("win_length"),
               .window = a.optional_tensor("window"),
               .center = a.flag("center"),
               .pad_mode = PadMode(a.choice("pad_mode", {"constant", "reflect", "replicate", "circular"})),
               .normalized = a.flag("normalized"),
               .onesided = a.flag("onesided")});
}

}  // namespace

Calls linalg_calls() {
  return {
      {"inv", unary(linalg::inv)},
      {"det", unary(linalg::det)},
      {"slogdet", call_slogdet},
      {"solve", on_tensors(linalg::solve)},
      {"solve_triangular", call_solve_triangular},
      {"cholesky", [](In a) { return linalg::cholesky(a.input(), a.flag("upper")); }},
      {"qr", call_qr},
      {"lstsq", on_tensors(linalg::lstsq)},
      {"eigh", call_eigh},
      {"eigvalsh", [](In a) { return linalg::eigvalsh(a.input()); }},
      {"svd", call_svd},
      {"svdvals", unary(linalg::svdvals)},
      {"rfft", transforming(fft::rfft)},
      {"irfft", transforming(fft::irfft)},
      {"stft", call_stft},
  };
}

}  // namespace wick::conformance

#endif
