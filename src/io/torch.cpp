#include "src/io/torch.h"

#include <algorithm>

#include "src/io/pickled_tensors.h"

namespace wick::io {
namespace {

/// For a model whose code would be needed. The last three arguments are Python: the function that loads the file as
/// `m`, an expression for the dict of its tensors, and what the exporter needs besides `m`.
[[noreturn]] void refuse_program(const InputFile& file, const std::string& what, const char* load, const char* weights,
                                 const char* onnx_arguments) {
  const std::string loading = "m = " + std::string(load) + "(" + quoted_path(file.path()) + "); ";
  file.refuse("is " + what + ". wick reads only weights from PyTorch's files, and runs none of their code. To get " +
              "the tensors, run this in Python: `import torch, safetensors.torch; " + loading +
              "safetensors.torch.save_file({k: v.detach().contiguous().clone() for k, v in " + weights +
              ".items() if torch.is_tensor(v)}, \"converted.safetensors\")`. To run the whole model with " +
              "onnx::load, which docs/onnx.md explains, export it: `import torch; " + loading +
              "torch.onnx.export(m, " + onnx_arguments + ")`");
}

Listing listing_of(const InputFile& file, std::vector<Entry> entries) {
  if (entries.empty()) file.refuse("is a PyTorch file with no tensors in it; save the model's state_dict()");
  std::sort(entries.begin(), entries.end(),
            [](const Entry& a, const Entry& b) { return a.extent.offset < b.extent.offset; });
  return {std::move(entries)};
}

/// The old format's storages follow one another from `offset` on, each after its number of elements. Only the pickle
/// says how large those elements are.
Storages find_old_storages(const InputFile& file, const Pickle& pickle, const Pickled& keys, uint64_t offset) {
  std::map<std::string_view, uint64_t> element_bytes;
  for (const Pickled& value : *pickle.values) {
    if (is_storage(value)) element_bytes.emplace(storage_key(file, value), storage_type(file, value).bytes);
  }
  Storages storages;
  for (const Pickled* key : keys.items) {
    const auto size = element_bytes.find(key->text);
    if (size == element_bytes.end()) file.refuse_as_corrupt("it lists a storage that nothing in it uses");
    uint64_t count = 0;
    const bool has_count = file.size() - offset >= sizeof count;
    if (has_count) file.read(offset, std::as_writable_bytes(std::span(&count, 1)));
    offset += sizeof count;
    if (!has_count || count > (file.size() - offset) / size->second) {
      file.refuse_as_cut_off("it ends inside its storage " + quoted_text(key->text));
    }
    const uint64_t bytes = count * size->second;
    storages.by_key[key->text] = {{offset, bytes}, bytes};
    offset += bytes;
  }
  return storages;
}

}  // namespace

std::optional<Listing> list_torch_zip(const InputFile& file, const std::vector<ZipMember>& members) {
  // All members lie in one folder, which has the name that the file had when it was saved.
  const ZipMember* data = nullptr;
  for (const ZipMember& member : members) {
    const std::string_view name = std::string_view(member.name).substr(member.name.find('/') + 1);
    if (name == "archive_format" || name == "serialized_exported_program.json") {
      refuse_program(file, "a program from torch.export (.pt2)", "torch.export.load", "m.state_dict",
                     "f=\"converted.onnx\"");
    }
    if (name != "data.pkl") continue;
    if (data != nullptr) file.refuse("is a zip archive of several PyTorch files; pack each by itself");
    data = &member;
  }
  if (data == nullptr) return std::nullopt;

  // Checksums are left out wherever PyTorch wrote the member, since it can be told to write none and compares none.
  const auto extent_of = [](const ZipMember& member) {
    return member.extent.packing == Packing::none ? Extent{member.extent.offset, member.extent.size} : member.extent;
  };
  const std::string folder = folder_of(data->name);
  Storages storages;
  bool has_code = false, has_constants = false;
  for (const ZipMember& member : members) {
    if (!member.name.starts_with(folder)) continue;
    const std::string name = member.name.substr(folder.size());
    if (name.starts_with("data/")) {
      storages.by_key[name.substr(name.find('/') + 1)] = {extent_of(member), member.unpacked_bytes};
    }
    if (name == "byteorder") storages.is_big_endian = Content(file, member.extent).read_text(4) == "big";
    has_code |= name.starts_with("code/");
    has_constants |= name.starts_with("constants/");
  }
  const Pickle pickle = read_pickle(file, extent_of(*data));
  std::vector<Entry> entries = find_pickled_tensors(file, pickle, storages);
  // Freezing turns weights into constants of the code, and removes the attribute `training`.
  const Pickled* attributes = pickle.root->state;
  const bool is_frozen = attributes != nullptr && attributes->find("training").kind == Pickled::other;
  if (has_code && has_constants && (entries.empty() || is_frozen)) {
    refuse_program(file, "TorchScript whose tensors are unnamed constants in its code, as after torch.jit.freeze",
                   "torch.jit.load", "{**m.state_dict(), **m.code_with_constants[1].const_mapping}",
                   "(example_input,), \"converted.onnx\", dynamo=False");
  }
  return listing_of(file, std::move(entries));
}

bool starts_like_old_torch(std::string_view start) {
  // The first pickle holds a fixed number: in decimal up to protocol 1, and later in binary after a short preamble.
  return start.starts_with("L119547037146038801333356") ||
         (start.starts_with('\x80') && start.substr(0, 17).find("\x8a\x0a\x6c\xfc\x9c\x46") != start.npos);
}

Listing list_old_torch(const InputFile& file) {
  uint64_t offset = 0;
  const auto next = [&] {
    Pickle pickle = read_pickle(file, {offset, file.size() - offset});
    offset += pickle.bytes;
    return pickle;
  };
  // The fixed number, the format's version, and facts about the writer's machine, on which the format does not depend.
  for (int skipped = 0; skipped < 3; ++skipped) next();
  const Pickle pickle = next(), keys = next();
  return listing_of(file, find_pickled_tensors(file, pickle, find_old_storages(file, pickle, *keys.root, offset)));
}

void refuse_if_torch_tar(const InputFile& file) {
  constexpr size_t magic_at = 257, first_headers = 2048;
  const std::string start = Content(file, {0, file.size()}).read_text(first_headers);
  if (start.find("ustar") != magic_at || start.find("sys_info") == start.npos) return;
  file.refuse("is in the tar format of PyTorch 0.1, which wick does not read. If you trust it, convert it in Python: " +
              ("`import torch; torch.save(torch.load(" + quoted_path(file.path())) +
              ", weights_only=False), \"converted.pt\")`");
}

}  // namespace wick::io
