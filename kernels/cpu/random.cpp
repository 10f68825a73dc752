// The distributions of kernels/philox.h. Words are made a batch at a time, in loops plain enough to be vectorised.

#include "kernels/cpu/vector_maths.h"
#include "kernels/philox.h"

namespace wick::kernels::simd {
namespace {

constexpr int64_t batch = 512;  // Elements.

/// The word behind one element of type `T`.
template <class T>
using Word = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

/// The words of at least `count` elements from `first` on: whole lines of them, so that no loop needs a tail.
template <class W>
[[gnu::noinline]] void make_words(W* __restrict words, const Draw& draw, int64_t first, int64_t count) {
  constexpr int per_block = sizeof(RandomWords) / sizeof(W);
  const uint64_t seed = draw.seed, serial = draw.serial, first_block = first / per_block;
  const int64_t blocks = (count + 31) / 32 * (32 / per_block);
  for (int64_t block = 0; block < blocks; ++block) {
    const RandomWords made = philox(seed, serial, first_block + block);
    for (int i = 0; i < per_block; ++i) words[block * per_block + i] = per_block == 4 ? made.word[i] : made.wide(i % 2);
  }
}

template <class Stored>
WICK_HD auto unit_value(Word<Stored> word) {
  if constexpr (std::is_same_v<Stored, double>) {
    return uniform_wide(word);
  } else {
    return uniform<Stored>(word);
  }
}

template <class T>
[[gnu::flatten, gnu::noinline]] void box_muller(T* out, const Word<T>* words, int64_t count) {
  using V = Vector<T>;
  const int64_t pairs = (count + 31) / 32 * 16;
  T first[batch / 2], second[batch / 2];
  for (int64_t i = 0; i < pairs; ++i) {
    if constexpr (std::is_same_v<T, double>) {
      first[i] = radius_input_wide(words[2 * i]);
      second[i] = angle_wide(words[2 * i + 1]);
    } else {
      first[i] = radius_input(words[2 * i]);
      second[i] = angle(words[2 * i + 1]);
    }
  }
  for (int64_t i = 0; i < pairs; i += V::lanes) {
    const V radius = sqrt(V(-2) * log(V::load(first + i))), turn = V::load(second + i);
    (radius * cos(turn)).store(first + i);
    (radius * sin(turn)).store(second + i);
  }
  // NOLINTBEGIN(clang-analyzer-core.uninitialized.Assign): `pairs` covers `count`
  for (int64_t i = 0; i < count / 2; ++i) {
    out[2 * i] = first[i];
    out[2 * i + 1] = second[i];
  }
  if (count % 2 != 0) out[count - 1] = first[count / 2];
  // NOLINTEND(clang-analyzer-core.uninitialized.Assign)
}

template <class Stored>
void draw_floats(Compute<Stored>* out, const Draw& draw, int64_t first, int64_t count) {
  using T = Compute<Stored>;
  Word<T> words[batch];
  make_words(words, draw, first, count);
  if (draw.distribution == Distribution::normal) return box_muller(out, words, count);
  if (draw.distribution == Distribution::uniform) {
    for (int64_t i = 0; i < count; ++i) out[i] = unit_value<Stored>(words[i]);
    return;
  }
  const auto probability = static_cast<T>(draw.probability), value = static_cast<T>(draw.value);
  for (int64_t i = 0; i < count; ++i) out[i] = unit_value<T>(words[i]) < probability ? value : 0;
}

void draw_integers(int64_t* out, const Draw& draw, int64_t first, int64_t count) {
  if (draw.distribution == Distribution::permutation) {
    const RandomWords key = philox(draw.seed, draw.serial, 0);
    for (int64_t i = 0; i < count; ++i) out[i] = permuted(first + i, draw.count, key);
    return;
  }
  uint64_t words[batch];
  make_words(words, draw, first, count);
  for (int64_t i = 0; i < count; ++i) out[i] = random_integer(words[i], draw.low, draw.count);
}

void random(void* out, DType dtype, const Draw& draw, int64_t first, int64_t count) {
  for (int64_t done = 0; done < count; done += batch) {
    const int64_t length = std::min(batch, count - done);
    if (dtype == int64) {
      draw_integers(static_cast<int64_t*>(out) + done, draw, first + done, length);
      continue;
    }
    with_float(dtype,
               [&]<class T>() { draw_floats<T>(static_cast<Compute<T>*>(out) + done, draw, first + done, length); });
  }
}

}  // namespace

constinit const RandomKernel random_kernel = random;

}  // namespace wick::kernels::simd
