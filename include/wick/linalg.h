#pragma once

// Linear algebra and Fourier transforms. To use this header, link `wick::linalg`.
//
//     Tensor x = linalg::solve(a, b);
//     Tensor spectrum = fft::rfft(signal);  // A complex value is a last dimension of 2: real, imaginary.
//
// The ops take float32 and float64. Under `Autocast` they also take 16-bit floats, and give float32 for those. Each
// returns new tensors, which need not be contiguous, and has derivatives of any order unless it says otherwise.
//
// A GPU needs NVIDIA's cuSOLVER or cuFFT, which is opened at the first use. After that, an op does not wait for the GPU
// unless it says so. So a GPU reports a bad matrix, such as a singular one, as it does a bad index: at a later read.

#include <optional>

#include <wick/create.h>
#include <wick/ops.h>
#include <wick/tensor.h>

namespace WICK_API wick {

/// The last two dimensions of an operand are a matrix, and the others are a batch. The batches of two operands
/// broadcast. Both have one dtype.
namespace linalg {

using wick::cross;
using wick::vector_norm;

// Square systems.

/// Throws if a matrix is singular.
[[nodiscard]] Tensor inv(const Tensor& input);
[[nodiscard]] Tensor det(const Tensor& input);

struct SignAndLog {
  Tensor sign;       ///< 0 for a singular matrix. It has no gradient.
  Tensor logabsdet;  ///< Minus infinity for a singular matrix.
};
/// The determinant in a form that does not overflow.
[[nodiscard]] SignAndLog slogdet(const Tensor& input);

/// The x for which `matmul(input, x)` is `other`. That holds vectors if it has one dimension, or the shape of `input`
/// without the last. Throws if a matrix is singular.
[[nodiscard]] Tensor solve(const Tensor& input, const Tensor& other);

/// The same for matrices `other`, reading only one triangle of `input`. With `left` false, `matmul(x, input)` is
/// `other`. With `unitriangular` the diagonal counts as ones; otherwise a zero on it throws.
[[nodiscard]] Tensor solve_triangular(const Tensor& input, const Tensor& other, Flag upper, Flag left = true,
                                      Flag unitriangular = false);

/// The lower triangular L for which L L' is the symmetric `input`, or with `upper` its transpose. It reads only that
/// triangle of `input`, and its gradient is symmetric. Throws if a matrix is not positive definite.
[[nodiscard]] Tensor cholesky(const Tensor& input, Flag upper = false);
/// Solves for the matrices `input`, given the `factor` that `cholesky` has made of the system.
[[nodiscard]] Tensor cholesky_solve(const Tensor& input, const Tensor& factor, Flag upper = false);

// Decompositions. The shapes are for m by n matrices, with k = min(m, n). The signs of the vectors in a result are
// arbitrary, and may differ between devices.

enum class QRMode {
  reduced,   ///< Q is m by k, and R is k by n.
  complete,  ///< Q is m by m, and R is m by n. If m > n, there is no gradient.
  r,         ///< Q is undefined, and R is k by n.
};
struct QR {
  Tensor q;  ///< Its columns are orthonormal.
  Tensor r;  ///< Upper triangular.
};
/// The gradient needs the first k columns of `input` to be independent.
[[nodiscard]] QR qr(const Tensor& input, QRMode mode = QRMode::reduced);

// The ops from here to `matrix_rank` wait for the GPU. They throw if a matrix holds NaN or an infinity, or if the
// method does not converge. The gradients of vectors are finite only if the values are distinct.

struct EighResult {
  Tensor eigenvalues;   ///< Ascending.
  Tensor eigenvectors;  ///< The columns.
};
/// For symmetric matrices, of which it reads only one triangle. The gradient is symmetric.
[[nodiscard]] EighResult eigh(const Tensor& input, Flag upper = false);
[[nodiscard]] Tensor eigvalsh(const Tensor& input, Flag upper = false);

struct SVD {
  Tensor u;   ///< m by k, or m by m for full matrices.
  Tensor s;   ///< The k singular values, descending.
  Tensor vh;  ///< k by n, or n by n for full matrices.
};
/// The vectors that only full matrices have pass on no gradient.
[[nodiscard]] SVD svd(const Tensor& input, Flag full_matrices = true);
[[nodiscard]] Tensor svdvals(const Tensor& input);

/// A singular value counts as zero unless it is above both `atol` and `rtol` times the largest.
struct RankOptions {
  Real atol = 0;
  std::optional<Real> rtol = {};  ///< Unset: 0 if `atol` is positive, and else max(m, n) times the dtype's epsilon.
};
/// The pseudo-inverse, which is n by m.
[[nodiscard]] Tensor pinv(const Tensor& input, const RankOptions& options = {});
[[nodiscard]] Tensor matrix_rank(const Tensor& input, const RankOptions& options = {});  ///< int64

/// The x that brings `matmul(input, x)` nearest to `other`, and of several such the shortest. `other` holds vectors or
/// matrices, as for `solve`. Throws if the rank of a matrix is less than k; `pinv` takes those.
[[nodiscard]] Tensor lstsq(const Tensor& input, const Tensor& other);

}  // namespace linalg

/// A dim does not count the last dimension of a complex tensor. A signal is first cut, or padded with zeros, to its
/// length `n`. Integers give float32.
namespace fft {

/// Which direction divides by the length. With `ortho`, both divide by its square root.
enum class Norm { backward, forward, ortho };

/// Complex to complex.
[[nodiscard]] Tensor fft(const Tensor& input, std::optional<Integer> n = {}, Integer dim = -1,
                         Norm norm = Norm::backward);
[[nodiscard]] Tensor ifft(const Tensor& input, std::optional<Integer> n = {}, Integer dim = -1,
                          Norm norm = Norm::backward);
/// Real to complex: the first n / 2 + 1 terms, since the others are their conjugates.
[[nodiscard]] Tensor rfft(const Tensor& input, std::optional<Integer> n = {}, Integer dim = -1,
                          Norm norm = Norm::backward);
/// The inverse of `rfft`. `n` is the result's length; unset, it is 2 * (terms - 1). The imaginary parts of the terms
/// that must be real are ignored.
[[nodiscard]] Tensor irfft(const Tensor& input, std::optional<Integer> n = {}, Integer dim = -1,
                           Norm norm = Norm::backward);

// The same along several dims, usually two. `s` has a length for each, or none; -1 leaves one unset. The real
// transforms keep half the terms of the last of `dims`.

[[nodiscard]] Tensor fft2(const Tensor& input, const Shape& s = {}, const Dims& dims = {-2, -1},
                          Norm norm = Norm::backward);
[[nodiscard]] Tensor ifft2(const Tensor& input, const Shape& s = {}, const Dims& dims = {-2, -1},
                           Norm norm = Norm::backward);
[[nodiscard]] Tensor rfft2(const Tensor& input, const Shape& s = {}, const Dims& dims = {-2, -1},
                           Norm norm = Norm::backward);
[[nodiscard]] Tensor irfft2(const Tensor& input, const Shape& s = {}, const Dims& dims = {-2, -1},
                            Norm norm = Norm::backward);

/// The frequency of each term of `fft` or `rfft`, for `n` samples that are `d` apart.
[[nodiscard]] Tensor fftfreq(Integer n, Real d = 1, const Options& options = {});
[[nodiscard]] Tensor rfftfreq(Integer n, Real d = 1, const Options& options = {});

}  // namespace fft

// Short-time Fourier transforms.

/// A `periodic` window suits `stft`. It is the symmetric window of one more element, without the last.
[[nodiscard]] Tensor hann_window(Integer length, Flag periodic = true, const Options& options = {});
[[nodiscard]] Tensor hamming_window(Integer length, Flag periodic = true, const Options& options = {});

struct STFTOptions {
  std::optional<Integer> hop_length = {};  ///< The step from frame to frame. Unset: `n_fft / 4`.
  std::optional<Integer> win_length = {};  ///< Unset: `n_fft`. A shorter window lies in the middle of its frame.
  Tensor window = {};                      ///< [win_length]. Undefined: ones.
  bool center = true;                      ///< Pads each end by `n_fft / 2`, so frame i is centred on sample i * hop.
  PadMode pad_mode = PadMode::reflect;
  bool normalized = false;  ///< Divides by the square root of `n_fft`.
  bool onesided = true;     ///< Keeps `n_fft / 2 + 1` frequencies, and not all `n_fft`.
};

/// From real signals [..., samples] to their spectra [..., frequencies, frames, 2].
[[nodiscard]] Tensor stft(const Tensor& input, Integer n_fft, const STFTOptions& options = {});
/// The inverse of `stft` with the same options. The signals are cut, or padded with zeros, to `length`. Throws if the
/// windows leave a sample uncovered.
[[nodiscard]] Tensor istft(const Tensor& input, Integer n_fft, const STFTOptions& options = {},
                           std::optional<Integer> length = {});

}  // namespace wick
