#pragma once

// How the rest of the front end tells a capture of the host state that a step uses. Call these only under capture.

#include <wick/create.h>

#include "src/tensor/storage.h"

namespace wick::detail {

struct Leaf;

/// Before a leaf's gradient is read, or replaced unseen. The caller has its lock.
void note_captured_gradient(Leaf& leaf, Access access);

/// For a storage that the step depends on, though none of its recorded work may use it.
void note_captured_source(Storage& storage);

/// Set, with the reason, by a call in an ordinary step that could never be recorded. The step then stays ordinary.
inline constinit thread_local const char* step_needs_host = nullptr;

// `generator` only tells generators apart.

void note_captured_rng_read(const RngState* generator, RngState state);
void note_captured_rng_write(const RngState* generator, RngState state);
/// What `Draw::replay` is to be.
const uint64_t* captured_rng_words(const RngState* generator);

}  // namespace wick::detail
