#pragma once

// The steps that follow a convolution's sums, with the same bits as the elementwise ops that they stand for.
//
// From Ampere on, 16-bit floats are added and clamped two at a time. A 16-bit sum that is rounded directly equals one
// that is rounded to float32 first. The paired maximum and minimum differ from `Clamp` only for the bounds that
// `ConvEpilogue` rules out.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/conv.h"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/tensor_cores.cuh"
#include "kernels/ops.h"

namespace wick::kernels::WICK_TARGET {

template <class T, int Width>
WICK_DEVICE Pack<T, Width> added(Pack<T, Width> a, const Pack<T, Width>& b) {
  WICK_UNROLL
  for (int i = 0; i < Width; ++i) a.at[i] = convert<T>(Add::value(widen(a.at[i]), widen(b.at[i])));
  return a;
}

template <class T, int Width>
WICK_DEVICE Pack<T, Width> clamped(Pack<T, Width> values, float low, float high) {
  WICK_UNROLL
  for (T& value : values.at) value = convert<T>(Clamp::value(widen(value), low, high));
  return values;
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800

// These overloads take the vectors of 16-bit floats.

using Pairs = Pack<uint32_t, 4>;

template <class T>
WICK_DEVICE Pack<T, 8> narrowed(const Pack<float, 8>& values) {
  Pairs pairs;
  WICK_UNROLL
  for (int i = 0; i < 4; ++i) pairs.at[i] = rounded_pair<T>(values.at[2 * i], values.at[2 * i + 1]);
  return bits_as<Pack<T, 8>>(pairs);
}

template <class T>
WICK_DEVICE Pack<T, 8> added(Pack<T, 8> a, const Pack<T, 8>& b) {
  Pairs sums = bits_as<Pairs>(a);
  const Pairs terms = bits_as<Pairs>(b);
  WICK_UNROLL
  for (int i = 0; i < 4; ++i) {
    if constexpr (std::is_same_v<T, Float16>) {
      asm("add.rn.f16x2 %0, %0, %1;" : "+r"(sums.at[i]) : "r"(terms.at[i]));
    } else {
      constexpr uint32_t ones = 0x3f803f80;  // Ampere has no plain addition for bfloat16.
      asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(sums.at[i]) : "r"(ones), "r"(terms.at[i]));
    }
  }
  return bits_as<Pack<T, 8>>(sums);
}

template <class T>
WICK_DEVICE Pack<T, 8> clamped(Pack<T, 8> values, float low, float high) {
  Pairs pairs = bits_as<Pairs>(values);
  const uint32_t lows = rounded_pair<T>(low, low), highs = rounded_pair<T>(high, high);
  WICK_UNROLL
  for (uint32_t& pair : pairs.at) {
    if constexpr (std::is_same_v<T, Float16>) {
      asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(lows));
      asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(highs));
    } else {
      asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(pair) : "r"(lows));
      asm("min.NaN.bf16x2 %0, %0, %1;" : "+r"(pair) : "r"(highs));
    }
  }
  return bits_as<Pack<T, 8>>(pairs);
}

#endif

/// The batch norm's numbers for neighbouring channels.
template <int Width>
struct NormNumbers {
  Pack<float, Width> centre, scale, shift;
};

/// Zeros unless the channel `exists` and the epilogue has a norm.
template <int Width = 1>
WICK_DEVICE NormNumbers<Width> norm_numbers(const ConvEpilogue& epilogue, uint32_t channel, bool exists) {
  const auto term = [&](int i) { return load_if<Width>(exists & epilogue.has_norm(), epilogue.norm[i] + channel); };
  return {term(0), term(1), term(2)};
}

/// The results for `sums`, which include the bias. `norm` and `residual` count only if the epilogue has those steps.
template <class T, int Width>
WICK_DEVICE Pack<T, Width> finished(const ConvEpilogue& epilogue, Pack<float, Width> sums,
                                    const NormNumbers<Width>& norm, const Pack<T, Width>& residual) {
  // The values cross the branches as bits, or the compiler would take their pairs apart and put them together again.
  using Values = Pack<T, Width>;
  using Whole = Bits<sizeof(Values)>;
  auto bits = bits_as<Whole>(narrowed<T>(sums));
  if (epilogue.has_norm()) {
    const auto values = bits_as<Values>(bits);
    WICK_UNROLL
    for (int i = 0; i < Width; ++i) {
      sums.at[i] = ScaleAbout::value(widen(values.at[i]), norm.centre.at[i], norm.scale.at[i], norm.shift.at[i]);
    }
    bits = bits_as<Whole>(narrowed<T>(sums));
  }
  if (epilogue.residual != nullptr) bits = bits_as<Whole>(added(bits_as<Values>(bits), residual));
  return clamped(bits_as<Values>(bits), epilogue.low, epilogue.high);
}

}  // namespace wick::kernels::WICK_TARGET
