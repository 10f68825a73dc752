#pragma once

// Convolutions as one kernel of wick's own, which reads its patches straight from the image and applies the epilogue.
// Each returns false, with nothing queued, for a problem that its kernel does not take.

namespace wick::detail {

class Launch;
struct Convolution;

/// Names all of the problem's arrays.
void name_operands(Launch& launch, const Convolution& problem);

/// Float32 with one group, in any pass but the input gradient of a strided convolution. `most_products` bounds
/// the multiplications, counted in whole tiles.
bool convolve_directly(const Convolution& problem, double most_products);

/// The forward pass of channels-last 16-bit floats with one group, from Ampere on.
bool convolve_on_tensor_cores(const Convolution& problem);

}  // namespace wick::detail
