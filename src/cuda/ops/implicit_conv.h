#pragma once

// Convolutions that run as a single kernel of wick's own. The kernel reads its patches straight from the image, and
// applies the epilogue too. If a kernel cannot handle a problem, its function queues nothing and returns false.

namespace wick::detail {

class Launch;
struct Convolution;

/// Names all of the problem's arrays.
void name_operands(Launch& launch, const Convolution& problem);

/// Float32 with one group, in any pass but the input gradient of a strided convolution. `most_products` bounds
/// the multiplications, counted in whole tiles.
bool convolve_directly(const Convolution& problem, double most_products);

/// Float32 with one group, 3x3 adjacent taps, a stride of 1, and 16 or more channels and filters, in any pass.
/// `most_products` is as above, though this makes fewer.
bool convolve_by_winograd(const Convolution& problem, double most_products);

/// Float32 or 16-bit floats with several groups, in any pass. It suits groups of few channels. `most_products` is as
/// above, but a multiplication counts four times where the kernel cannot load vectors.
bool convolve_in_groups(const Convolution& problem, double most_products);

/// The forward pass of channels-last 16-bit floats with one group, from Ampere on.
bool convolve_on_tensor_cores(const Convolution& problem);

}  // namespace wick::detail
