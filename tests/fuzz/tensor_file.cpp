// The targets for tensor files, which share their build. `--parser=NAME` chooses one.

#include <algorithm>
#include <cstdio>

#include <wick/detail/quantized.h>

#include "kernels/quantized.h"
#include "src/io/catalog.h"
#include "src/io/gguf.h"
#include "src/io/npy.h"
#include "src/io/safetensors.h"
#include "src/io/shards.h"
#include "src/io/torch.h"
#include "tests/fuzz/input.h"

// The real kernels would need the whole CPU back end. This reads and writes the same ranges, for the sanitizer to
// check.
void wick::detail::unpack_blocks(float* to, const std::byte* blocks, Quantization format, size_t count) {
  kernels::with_layout(format, [&]<class Layout>() {
    for (size_t i = 0; i < count; ++i, to += Layout::elements, blocks += Layout::bytes) {
      std::fill_n(to, Layout::elements, 0.f);
      std::copy_n(blocks, Layout::bytes, reinterpret_cast<std::byte*>(to));
    }
  });
}

namespace wick::io {
namespace {

/// Reads the start of each tensor, and where there are two ways to, checks that they agree.
void read_elements(const InputFile& file, const std::vector<Entry>& entries) {
  constexpr uint64_t most = 10'240;  // A whole number of quantised blocks.
  for (const Entry& entry : entries) {
    check_loadable(file, entry);
    uint64_t count = 1;
    for (const int64_t size : entry.shape) count *= static_cast<uint64_t>(size);
    std::vector<std::byte> in_order(std::min(count, most) * element_size(entry.type->dtype));
    ElementReader reader(file, entry);
    reader.read(in_order.data(), std::min(count, most));
    if (count <= most) reader.finish();
    if (entry.extent.packing != Packing::none) continue;
    std::vector<std::byte> in_pieces(in_order.size());
    const size_t cut = in_pieces.size() / 3;
    read_piece(file, entry, 0, std::span(in_pieces).first(cut));
    read_piece(file, entry, cut, std::span(in_pieces).subspan(cut));
    if (in_pieces != in_order) std::abort();
  }
}

Extent all_of(const InputFile& file) {
  const bool is_gzipped = file.size() != 0 && file.read_text(0, 1) == "\x1f";
  return {0, file.size(), is_gzipped ? Packing::gzip : Packing::none};
}

Listing list_torch(const InputFile& file) {
  const bool is_zip = file.size() != 0 && file.read_text(0, 1) == "P";
  return is_zip ? list_torch_zip(file, list_zip(file)).value_or(Listing()) : list_old_torch(file);
}

void read_gguf(const InputFile& file) {
  const Listing listing = list_gguf(file);
  for (const auto& [key, field] : *listing.fields) {
    if (!is_utf8(field.json())) std::abort();
  }
  read_elements(file, listing.entries);
  later_gguf_parts(file, listing);
}

using Parser = void (*)(const InputFile&);

constexpr std::pair<std::string_view, Parser> parsers[] = {
    {"--parser=safetensors", [](const InputFile& file) { read_elements(file, list_safetensors(file).entries); }},
    {"--parser=npy", [](const InputFile& file) { read_elements(file, list_npy(file, all_of(file)).entries); }},
    {"--parser=npz", [](const InputFile& file) { read_elements(file, list_npz(file, list_zip(file)).entries); }},
    {"--parser=torch", [](const InputFile& file) { read_elements(file, list_torch(file).entries); }},
    {"--parser=gguf", read_gguf},
    {"--parser=index", [](const InputFile& file) { read_index(file); }},
    // The smallest parser also carries the telling of formats, but for an index, which would open the files it names.
    {"--parser=idx", [](const InputFile& file) {
       if (starts_like_index(Content(file, {0, file.size()}).read_text(256))) return;
       read_elements(file, Catalog("fuzz", file.path()).entries());
     }}};

Parser chosen = nullptr;

}  // namespace
}  // namespace wick::io

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  using namespace wick::io;
  for (const auto& [flag, parser] : parsers) {
    if (std::find(*arguments, *arguments + *count, flag) != *arguments + *count) chosen = parser;
  }
  if (chosen != nullptr) return 0;
  std::fputs("Choose a parser, as in --parser=npy\n", stderr);
  std::exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace wick::io;
  return wick::test::parse_as_file(data, size, [](const std::string& path) {
    try {
      chosen(InputFile("fuzz", path));
    } catch (const wick::Error& error) {
      // Whatever the file holds, the message is one line of text.
      const std::string_view text = error.what();
      if (!is_utf8(text) || std::any_of(text.begin(), text.end(), [](unsigned char byte) { return byte < ' '; })) {
        std::abort();
      }
      throw;
    }
  });
}
