// safetensors and IDX: what is read, what is written, and what is refused.

#include "tests/io/files.h"

#include <sys/stat.h>

#include <cmath>

#include "src/tensor/tensor_impl.h"

namespace wick::test {
namespace {

/// As `save_tensors` of release 0.1 wrote it. Never change these bytes: every later release must open them.
std::string first_release_file() {
  return "\xf8\0\0\0\0\0\0\0"
         R"({"step":{"dtype":"I64","shape":[],"data_offsets":[0,8]},)"
         R"("fc.weight":{"dtype":"F32","shape":[2,2],"data_offsets":[8,24]},)"
         R"("fc.bias":{"dtype":"BF16","shape":[2],"data_offsets":[24,28]},)"
         R"("mask":{"dtype":"BOOL","shape":[2],"data_offsets":[28,30]}}       )"
         "\x07\0\0\0\0\0\0\0\0\0\x80\x3f\0\0\0\x40\0\0\x40\x40\0\0\x80\x40\0\x3f\x80\xbf\x01\0"s;
}

WICK_SUITE_ON_EACH_DEVICE(Safetensors);

TEST_P(Safetensors, ReadAndWriteTheFirstReleasesFile) {
  const Tensors content = {{"step", tensor(int64_t{7}, device())},
                           {"fc.weight", tensor({1.f, 2.f, 3.f, 4.f}, device()).reshape({2, 2})},
                           {"fc.bias", tensor({0.5f, -1.f}, {.dtype = bfloat16, .device = device()})},
                           {"mask", tensor({true, false}, device())}};
  const Folder folder;
  expect_same(load_tensors(folder.write(first_release_file()), device()), content, device());
  save_tensors(folder.path("new.safetensors"), content);
  EXPECT_EQ(bytes_in(folder.path("new.safetensors")), first_release_file());
}

TEST_P(Safetensors, LoadedWeightsMayKeepDerivedCopies) {
  const Folder folder;
  for (const char* file : {"weights.safetensors", "weights.npz"}) {
    save_tensors(folder.path(file), {{"large", ones({300, 300})}, {"small", ones({3})}});
    for (const auto& [name, weight] : load_tensors(folder.path(file), device())) {
      EXPECT_FALSE(detail::impl(weight).storage->has_escaped()) << file << ": " << name;
    }
  }
}

TEST_P(Safetensors, KeepEveryDtypeLayoutAndName) {
  const Tensor grid = arange(15).reshape({3, 5});
  Tensors tensors;
  for (const DType dtype : {boolean, uint8, int32, int64, float16, bfloat16, float32, float64}) {
    tensors[to_string(dtype)] = grid.to(device(), dtype);
  }
  const Tensor floats = tensors["float32"];
  tensors.insert({{"transposed", floats.t()},
                  {"sliced", floats.slice(1, 1, {}, 2)},
                  {"expanded", floats[1].expand({2, 5})},
                  {"same storage", floats},
                  {"in a graph", floats.clone().requires_grad_() * 2},
                  {"special", tensor({NAN, INFINITY, -0.f})},
                  {"", ones({1})},
                  {"\"quoted\", \\ \n\0 größe 重み"s, ones({2})}});
  expect_round_trip(tensors, device());
  expect_round_trip({}, device());
}

TEST_P(Safetensors, KeepEmptyTensorsAndScalars) {
  const Tensors tensors = {{"a", zeros({0}, device())}, {"b", zeros({2, 0}, device())}, {"c", tensor(7.f, device())}};
  expect_round_trip(tensors, device());
  const std::string header = "{" + entry("c", "F32", "[]", "[0,4]") + "," + entry("a", "F32", "[0]", "[0,0]") + "," +
                             entry("b", "F32", "[2,0]", "[0,0]") + "}";
  expect_same(load_tensors(Folder().write(safetensors(header, "\0\0\xe0\x40"s)), device()), tensors, device());
}

TEST_P(Safetensors, KeepTensorsThatSpanManyPieces) {
  const Tensor large = arange(2 * 2'100'001, int32).reshape({2, -1});
  const Folder folder;
  save_tensors(folder.path(), {{"large", large.to(device())}, {"strided", large.t()}, {"tail", ones({3}, uint8)}});
  const Tensors loaded = load_tensors(folder.path(), device());
  EXPECT_TRUE(all(loaded.at("large").to(cpu) == large).item<bool>());
  EXPECT_TRUE(all(loaded.at("strided").to(cpu) == large.t()).item<bool>());
  EXPECT_TRUE(holds(loaded.at("tail"), {1, 1, 1}));
}

TEST_P(Safetensors, KeepHundredsOfSmallTensorsApart) {
  Tensors tensors;
  for (int i = 0; i < 200; ++i) tensors[std::to_string(i)] = full({12'000 + i}, i, int32);
  const Folder folder;
  save_tensors(folder.path(), tensors);
  const Tensors loaded = load_tensors(folder.path(), device());
  for (const auto& [name, value] : tensors) {
    EXPECT_EQ(loaded.at(name).device(), device());
    EXPECT_TRUE(all(loaded.at(name).to(cpu) == value).item<bool>()) << name;
  }
}

TEST_P(Safetensors, ReadOtherWritersHabits) {
  // Metadata, white space, fields in any order, unknown fields, no alignment, and a true that is not 1.
  const std::string header =
      "{\r\n \"__metadata__\": {\"format\": \"pt\", \"shape\": \"x\"},\r\n"
      R"( "f\u00e9": {"data_offsets": [3, 7], "note": {"shape": [[-1.5]]}, "shape": [1], "dtype": "F32"},)" +
      entry("flags", "BOOL", "[3]", "[0,3]") + "}\n ";
  const Tensors loaded =
      load_tensors(Folder().write(safetensors(header, "\0\x01\xff\0\0\xe0\x40"s), "x.bin"), device());
  EXPECT_TRUE(holds(loaded.at("fé"), {7}));
  EXPECT_TRUE(holds(sum(loaded.at("flags")), {2}));
}

TEST_P(Safetensors, AreToldFromFormatsWhoseMagicTheirLengthSpells) {
  for (const size_t length : {size_t{'{'}, size_t{0x0280}, size_t{0x8b1f}, size_t{0x080000}}) {
    std::string header = "{" + entry("a", "U8", "[1]", "[0,1]") + "}";
    header.resize(length, ' ');
    EXPECT_TRUE(holds(load_tensor(Folder().write(safetensors(header, "\x05")), device()), {5})) << length;
  }
}

TEST_P(Safetensors, LoadNarrowIntegersAsTheyAreOrWidened) {
  std::vector<int16_t> values(70'001);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<int16_t>(i * 7);
  const std::string header = "{" + entry("bytes", "I8", "[3]", "[0,3]") + "," +
                             entry("words", "I16", "[70001]", "[3,140005]") + "," +
                             entry("unsigned", "U16", "[70001]", "[140005,280007]") + "}";
  const std::string words(reinterpret_cast<char*>(values.data()), 2 * values.size());
  const std::string data = "\x80\xff\x7f" + words + words;
  const std::vector<uint16_t> bits(values.begin(), values.end());
  const Tensors expected = {{"bytes", tensor({-128, -1, 127}, int8)},
                            {"words", tensor(values)},
                            {"unsigned", tensor(std::vector<int32_t>(bits.begin(), bits.end()))}};
  expect_same(load_tensors(Folder().write(safetensors(header, data)), device()), expected, device());
}

TEST_P(Safetensors, WidenSmallFloats) {
  // Each format's zero or least value, its largest, one, and what it has that is not finite.
  const std::tuple<const char*, std::string, std::vector<double>> cases[] = {
      {"F8_E4M3", "\x01\xfe\x38\x7f", {0x1p-9, -448, 1, NAN}},
      {"F8_E5M2", "\x01\x7b\x3c\xfc\x7d", {0x1p-16, 57344, 1, -INFINITY, NAN}},
      {"F8_E4M3FNUZ", "\x01\xff\x40\x80", {0x1p-10, -240, 1, NAN}},
      {"F8_E5M2FNUZ", "\x01\x7f\x40\x80", {0x1p-17, 57344, 1, NAN}},
      {"F8_E8M0", "\x01\xfe\x7f\xff", {0x1p-126, 0x1p127, 1, NAN}},
      {"F4", "\xf1\x52", {0.5, -6, 1, 3}},
  };
  const Folder folder;
  for (const auto& [type, data, values] : cases) {
    const std::string header =
        "{" + entry("a", type, "[" + std::to_string(values.size()) + "]", "[0," + std::to_string(data.size()) + "]") +
        "}";
    const Tensor loaded = load_tensor(folder.write(safetensors(header, data)), device());
    EXPECT_EQ(loaded.dtype(), bfloat16);
    EXPECT_TRUE(holds(loaded, values)) << type;
  }
}

TEST_P(Safetensors, AreListedAndReadInPartsWithTheirMetadata) {
  const Folder folder;
  const std::map<std::string, std::string> metadata = {{"", ""}, {"a \"key\"", "größe\n\0"s}};
  save_tensors(folder.path(), {{"b", arange(3)}, {"a", ones({2, 1}, float16)}}, {.metadata = metadata});
  const TensorFile file(folder.path());
  save_tensors(folder.path(), {{"b", zeros({9})}});

  EXPECT_EQ(file.metadata(), metadata);
  ASSERT_EQ(file.tensors().size(), 2U);
  EXPECT_EQ(file.tensors()[0].name, "a");
  EXPECT_EQ(file.tensors()[0].shape, Shape(2, 1));
  EXPECT_EQ(file.tensors()[0].dtype, float16);
  EXPECT_TRUE(file.contains("b") && !file.contains("c"));
  expect_same({{"b", file.load("b", device())}}, {{"b", arange(3)}}, device());
  EXPECT_TRUE(throws(ErrorKind::io, {folder.path(), R"(no tensor "c\x1b\u009b\"é\xff")", "such as \"b\""},
                     [&] { file.load("c\x1b\u009b\"é\xff"); }));
}

TEST_P(Safetensors, AreNotReadOnceAnotherFileIsCopiedOverThem) {
  const Folder folder;
  save_tensors(folder.path(), {{"small", ones({4})}, {"wide", ones({100'000})}});
  const TensorFile file(folder.path());
  folder.write(safetensors("{}" + std::string(500'000, ' ')));
  for (const char* name : {"small", "wide"}) {
    EXPECT_TRUE(throws(ErrorKind::io, {folder.path(), "has changed"}, [&] { file.load(name, device()); }));
  }
  EXPECT_TRUE(throws(ErrorKind::io, {folder.path(), "has changed"}, [&] { file.load_all(device()); }));
}

TEST(Pieces, HoldATensorsElementsInOrder) {
  const Folder folder;
  const Tensors saved = {
      {"large", arange(2 * 2'100'001, int32).reshape({2, -1})}, {"none", zeros({3, 0})}, {"one", tensor(true)}};
  for (const char* name : {"file.safetensors", "file.npz"}) {
    save_tensors(folder.path(name), saved);
    for (const auto& [key, value] : saved) {
      std::vector<Tensor> pieces = {empty({0}, value.dtype())};
      TensorFile(folder.path(name)).for_each_piece(key, [&](const Tensor& piece) { pieces.push_back(piece); });
      EXPECT_EQ(pieces.size() - 1, key == "large" ? 3U : key == "one" ? 1U : 0U);
      EXPECT_TRUE(all(cat(pieces) == value.flatten()).item<bool>()) << name << ": " << key;
    }
  }
}

TEST(Mapping, AliasesTheFileButKeepsItsWritesAndOutlivesASave) {
  const Folder folder;
  const Tensors saved = {{"large", arange(50'000, int32)}, {"small", ones({2})}, {"none", zeros({0})}};
  save_tensors(folder.path(), saved);
  const Tensor mapped = TensorFile(folder.path()).map("large");
  TensorFile(folder.path()).map("large").zero_();
  for (const auto& [name, value] : saved) EXPECT_TRUE(matches(TensorFile(folder.path()).map(name), value));
  EXPECT_NE(bytes_in("/proc/self/maps").find(folder.path()), std::string::npos);
  save_tensors(folder.path(), {});
  EXPECT_TRUE(matches(mapped, saved.at("large")));

  const std::string misaligned = "{" + entry("a", "I32", "[50000]", "[0,200000]") + "}";
  const Tensor copied = TensorFile(folder.write(safetensors(misaligned, std::string(200'000, '\1')))).map("a");
  EXPECT_EQ(reinterpret_cast<uintptr_t>(copied.data<const int32_t>()) % 4, 0U);
  EXPECT_TRUE(matches(copied, full({50'000}, 0x01010101, int32)));
}

TEST(Mapping, OutlivesEveryKindOfSaveToItsOwnPath) {
  for (const char* name : {"a.safetensors", "a.npy", "a.npz", "a.safetensors.index.json"}) {
    const Folder folder;
    const Tensor original = arange(50'000, int32);
    save_tensor(folder.path(name), original);
    const Tensor mapped = TensorFile(folder.path(name)).map("arr_0");
    save_tensor(folder.path(name), mapped.slice(0, 1));
    EXPECT_TRUE(matches(load_tensor(folder.path(name)), original.slice(0, 1))) << name;
    save_tensor(folder.path(name), zeros({1}));
    EXPECT_TRUE(matches(mapped, original)) << name;
  }
}

TEST(Mapping, HappensOnlyOnRequest) {
  for (const char* name : {"a.safetensors", "a.npy", "a.npz"}) {
    const Folder folder;
    const Tensor original = arange(50'000, int32);
    const std::string path = folder.path(name);
    save_tensor(path, original);
    const TensorFile file(path);
    const Tensor loaded[] = {load_tensor(path), load_tensors(path).at("arr_0"), file.load("arr_0"),
                             file.load_all().at("arr_0")};
    // The file is overwritten in place, and then cut off.
    for (const size_t bytes : {bytes_in(path).size(), size_t{0}}) {
      folder.write(std::string(bytes, '\1'), name);
      for (const Tensor& tensor : loaded) EXPECT_TRUE(matches(tensor, original)) << name;
    }
  }
}

TEST_P(Safetensors, GiveTheirOtherTensorsWhereOneCannotBeLoaded) {
  const std::string header = "{" + entry("a", "C64", "[1]", "[0,8]") + "," + entry("b", "I8", "[]", "[8,9]") + "}";
  const TensorFile file(Folder().write(safetensors(header, "12345678\xff")));
  EXPECT_FALSE(file.tensors()[0].dtype);
  EXPECT_EQ(file.tensors()[1].stored_dtype, "int8");
  EXPECT_TRUE(holds(file.load("b", device()), {-1}));
  EXPECT_TRUE(throws(ErrorKind::io, {"\"a\"", "C64"}, [&] { file.load_all(device()); }));
}

TEST_P(Safetensors, FillTiedWeightsFromEitherNameOrBoth) {
  const nn::Module model = nn::root(device());
  const Tensor weight = model.child("embed").param("weight", zeros({4, 2}));
  model.child("head").param("weight", weight);
  const Folder folder;
  const auto load = [&](const Tensors& saved) {
    save_tensors(folder.path(), saved);
    model.load_state_dict(load_tensors(folder.path(), device()));
  };
  const Tensor a = full({4, 2}, 1.f), b = full({4, 2}, 2.f), c = full({4, 2}, 3.f);
  for (const Tensors& saved :
       {Tensors{{"embed.weight", a}}, Tensors{{"head.weight", b}}, Tensors{{"embed.weight", c}, {"head.weight", c}}}) {
    load(saved);
    ASSERT_EQ(model.parameters().size(), 1U);
    EXPECT_TRUE(matches(model.parameters()[0], saved.begin()->second));
  }
  EXPECT_TRUE(throws(ErrorKind::value, {"embed.weight", "head.weight"}, [&] {
    load({{"embed.weight", a}, {"head.weight", b}});
  }));
}

TEST_P(Safetensors, AreRefusedWhereverTheyAreCutOff) {
  const Folder folder;
  const std::string whole = first_release_file();
  for (size_t length = 0; length < whole.size(); ++length) {
    EXPECT_TRUE(is_refused(folder.write(whole.substr(0, length)), device(), "cut off")) << length;
  }
}

TEST_P(Safetensors, AreRefusedWithTheFlawInTheirHeader) {
  const std::string good = entry("a", "U8", "[4]", "[0,4]");
  const std::pair<std::string, const char*> cases[] = {
      {good + ",", "not valid UTF-8 JSON"},
      {entry("\xff", "U8", "[4]", "[0,4]"), "not valid UTF-8 JSON"},
      {good + "}\0{"s, "zero byte"},
      {good + "," + entry("a", "U8", "[0]", "[0,0]"), "\"a\" comes twice"},
      {R"("a":[1])", "\"a\" is not an object"},
      {R"("a":{"dtype":"U8","shape":[4]})", "has no \"data_offsets\""},
      {R"("__metadata__":{"n":1},)" + good, "not a string"},
      {entry("a", "C64", "[4]", "[0,4]"), "dtype \"C64\""},
      {R"("a":{"note":)" + std::string(100'000, '['), "limit of 64 levels"},
      {R"("a":{"shape":[4],"shape":[4]})", "\"shape\" comes twice"},
      {entry("a", "U8", "[-4]", "[0,4]"), "whole numbers"},
      {entry("a", "U8", "[4.5]", "[0,4]"), "whole numbers"},
      {entry("a", "U8", "[[4]]", "[0,4]"), "whole numbers"},
      {entry("a", "U8", "4", "[0,4]"), "whole numbers"},
      {entry("a", "U8", "[1,1,1,1,1,1,1,1,4]", "[0,4]"), "8 dimensions"},
      {entry("a", "U8", "[4611686018427387905,4]", "[0,4]"), "too large"},
      {entry("a", "U8", "[4]", "[0,4,4]"), "not two numbers"},
      {entry("a", "U8", "[4]", "[4,0]"), "in order"},
      {entry("a", "F32", "[4]", "[0,4]"), "needs 16"},
      {entry("a", "U8", "[3]", "[1,4]"), "gap"},
      {good + "," + entry("b", "U8", "[2]", "[2,4]"), "overlaps"},
      {entry("a", "U8", "[3]", "[0,3]"), "belong to no tensor"},
      {entry("a", "U8", "[1000000000000]", "[0,1000000000000]"), "cut off"},
      {good + "," + entry("b", "U8", "[0]", "[4,4]"), "2 tensors, not one"},
  };
  const Folder folder;
  for (const auto& [entries, reason] : cases) {
    EXPECT_TRUE(is_refused(folder.write(safetensors("{" + entries + "}", "1234")), device(), reason)) << entries;
  }
  EXPECT_TRUE(is_refused(folder.write(std::string(8, '\x7f') + "{" + good + "}"), device(), "allows 100000000"));
}

TEST(Limits, RefuseTooManyTensorsAtOnce) {
  // By a zip64 record, which gives the count before any entry is read.
  const auto bytes = [](uint64_t number) { return std::string(reinterpret_cast<char*>(&number), sizeof number); };
  const std::string count = bytes(1'000'001), zero = bytes(0);
  const std::string record = "PK\x06\x06" + bytes(44) + "\x2d\0\x2d\0"s + zero + count + count + zero + bytes(4);
  const std::string locator = "PK\x06\x07\0\0\0\0"s + bytes(4) + "\x01\0\0\0"s;
  const std::string archive = "PK\x03\x04" + record + locator + "PK\x05\x06" + zero + zero + "\0\0"s;
  EXPECT_TRUE(is_refused(Folder().write(archive), cpu, "limit of 1000000"));
}

TEST_P(Safetensors, CarryACheckpointOfAModelAndItsOptimizer) {
  const Folder folder;
  const nn::Linear model{nn::root(device()), 3, 2}, resumed{nn::root(device()), 3, 2};
  optim::AdamW optimizer(model.parameters(), {.lr = 0.1}), resumed_optimizer(resumed.parameters());
  const auto step = [](const nn::Linear& layer, optim::Optimizer& its_optimizer) {
    its_optimizer.zero_grad();
    sum(square(layer(ones({1, 3}, device())))).backward();
    its_optimizer.step();
  };
  step(model, optimizer);
  save_tensors(folder.path("model.safetensors"), model.state_dict());
  save_tensors(folder.path("optimizer.safetensors"), optimizer.state_dict());
  resumed.load_state_dict(load_tensors(folder.path("model.safetensors"), device()));
  resumed_optimizer.load_state_dict(load_tensors(folder.path("optimizer.safetensors")));
  step(model, optimizer);
  step(resumed, resumed_optimizer);
  expect_same(resumed.state_dict(), model.state_dict(), device());
}

WICK_SUITE_ON_EACH_DEVICE(WrongFiles);

TEST_P(WrongFiles, GitLfsPointersGiveTheSizeAndTheCommand) {
  const Folder folder;
  for (const char* end : {"\n", "\r\n"}) {
    const std::string path = folder.write("version https://git-lfs.github.com/spec/v1"s + end +
                                          "oid sha256:" + std::string(64, 'a') + end + "size 548105171" + end);
    EXPECT_TRUE(throws(ErrorKind::io, {path, "Git LFS pointer", "548105171 bytes", "git lfs pull"},
                       [&] { load_tensors(path, device()); }));
  }
}

TEST_P(WrongFiles, AreCalledWhatTheyAre) {
  const Folder folder;
  EXPECT_TRUE(is_refused(folder.path("absent"), device(), "No such file"));
  ASSERT_EQ(mkfifo(folder.path("pipe").c_str(), 0600), 0);
  EXPECT_TRUE(is_refused(folder.path("pipe"), device(), "not a regular file"));
  const std::pair<std::string, const char*> cases[] = {
      {"\xef\xbb\xbf\r\n<!DOCTYPE html>", "HTML"},
      {"Entry not found\n", "text that starts with \"Entry not found\""},
      {R"({"error": "gated"})", "no \"weight_map\""},
      {"\x80\x02 a pickle", "is a Python pickle"},
      {"GGUF\x03\0\0\0"s, "GGUF"},
      {"\x01\x02\x03\x04\x05\x06\x07\x08\x09", "bytes 01 02 03"},
  };
  for (const auto& [bytes, reason] : cases) EXPECT_TRUE(is_refused(folder.write(bytes), device(), reason));
  EXPECT_TRUE(is_refused(folder.write_gzipped(first_release_file()), device(), "gunzip"));
}

using GpuLoading = OnGpu;

TEST_F(GpuLoading, KeepsNothingIfMemoryRunsOut) {
  const Folder folder;
  save_tensors(folder.path(), {{"a", ones({1 << 16})}, {"b", ones({8 << 20})}});
  gpu::empty_cache();
  const gpu::CacheStats before = gpu::memory_stats().device;
  gpu::set_memory_limit(before.reserved() + (24 << 20));
  EXPECT_TRUE(throws(ErrorKind::out_of_memory, {}, [&] { load_tensors(folder.path(), cuda); }));
  gpu::set_memory_limit(before.limit);
  EXPECT_EQ(gpu::memory_stats().device.live, before.live);
  EXPECT_TRUE(holds(load_tensors(folder.path(), cuda).at("b")[-1], {1}));
}

/// uint8 [2, 2, 2], holding 0 to 7.
std::string idx_cube() { return "\0\0\x08\x03\0\0\0\x02\0\0\0\x02\0\0\0\x02\0\x01\x02\x03\x04\x05\x06\x07"s; }

WICK_SUITE_ON_EACH_DEVICE(Idx);

TEST_P(Idx, LoadsGzippedOrNotWhateverTheName) {
  const Folder folder;
  const std::string cube = idx_cube();
  const std::string members =
      bytes_in(folder.write_gzipped(cube.substr(0, 6))) + bytes_in(folder.write_gzipped(cube.substr(6)));
  for (const std::string& path : {folder.write(cube, "a"), folder.write(cube, "b.gz"), folder.write_gzipped(cube, "c"),
                                  folder.write_gzipped(cube, "d.gz"), folder.write(members, "e.gz")}) {
    const Tensor loaded = load_tensor(path, device());
    EXPECT_EQ(loaded.device(), device());
    EXPECT_TRUE(matches(loaded, arange(8, uint8).reshape({2, 2, 2}))) << path;
  }
}

TEST_P(Idx, LoadsEveryTypeFromBigEndian) {
  const std::pair<std::string, Tensor> cases[] = {
      {"\x09\x01\0\0\0\x02\xff\x7f"s, tensor({-1, 127}, int8)},
      {"\x0b\x01\0\0\0\x02\xff\xfe\x01\x02"s, tensor({-2, 258}, int16)},
      {"\x0c\x01\0\0\0\x01\x01\x02\x03\x04"s, tensor({0x01020304})},
      {"\x0d\x01\0\0\0\x01\xc0\xe0\0\0"s, tensor({-7.f})},
      {"\x0e\0\x3f\xf8\0\0\0\0\0\0"s, tensor(1.5)},
      {"\x08\x02\0\0\0\0\0\0\0\x03"s, zeros({0, 3}, uint8)},
      {"\x08\x01\0\x01\0\0"s + std::string(1 << 16, '\0'), zeros({1 << 16}, uint8)},
  };
  const Folder folder;
  for (const auto& [bytes, expected] : cases) {
    EXPECT_TRUE(matches(load_tensor(folder.write("\0\0"s + bytes), device()), expected));
    EXPECT_TRUE(matches(load_tensor(folder.write_gzipped("\0\0"s + bytes), device()), expected));
  }
}

TEST_P(Idx, IsRefusedWhereverItIsCutOff) {
  const Folder folder;
  for (const std::string& whole : {idx_cube(), bytes_in(folder.write_gzipped(idx_cube()))}) {
    for (size_t length = 0; length < whole.size(); ++length) {
      EXPECT_TRUE(is_refused(folder.write(whole.substr(0, length)), device(), "cut off")) << length;
    }
  }
}

TEST_P(Idx, IsRefusedWithItsFlaw) {
  const Folder folder;
  const std::pair<std::string, const char*> cases[] = {
      {idx_cube() + "x", "holds more"},
      {"\0\0\x08\x09"s + std::string(36, '\x01'), "8 dimensions"},
      {"\0\0\x08\x03"s + std::string(12, '\xff'), "too large"},
      {"\0\0\x08\x02\0\0\0\xff\0\0\0\x0f\x01"s, "but it holds 1"},
      {"\0\0\x08\x01\x7f\0\0\0\x01"s, "cut off"},
  };
  for (const auto& [bytes, reason] : cases) {
    EXPECT_TRUE(is_refused(folder.write(bytes), device(), reason));
    EXPECT_TRUE(is_refused(folder.write_gzipped(bytes), device(), reason));
  }
  std::string damaged = bytes_in(folder.write_gzipped(idx_cube()));
  damaged[damaged.size() - 5] ^= 1;  // In the checksum.
  EXPECT_TRUE(is_refused(folder.write(damaged), device(), "is corrupt: its gzip data"));
  EXPECT_TRUE(is_refused(folder.write_gzipped("\0\0\x08\x01\xff\xff\xff\xff"s), device(), "limit of 2 GiB"));
}

}  // namespace
}  // namespace wick::test
