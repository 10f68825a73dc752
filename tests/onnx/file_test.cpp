// The ways in which a file can hold its weights, and files that are damaged or no models at all.

#include <filesystem>
#include <fstream>

#include <wick/onnx.h>

#include "tests/onnx/builder.h"
#include "tests/support/tensors.h"

namespace wick::test {
namespace {

namespace fs = std::filesystem;

WICK_SUITE_ON_EACH_DEVICE(OnnxFiles);

template <class T>
std::string bytes_of(const std::vector<T>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(T)};
}

/// An initializer of one dimension, whose elements are given by `fields`.
std::string initializer(const std::string& name, int64_t element_type, int64_t size, const std::string& fields) {
  return bytes_field(5, number_field(1, size) + number_field(2, element_type) + bytes_field(8, name) + fields);
}

/// A model that returns its weight "w".
std::string model_with(int64_t element_type, int64_t size, const std::string& fields) {
  return OnnxGraph().fields(initializer("w", element_type, size, fields)).output("w").model_message();
}

Tensor weight_in(const std::string& path, Device device = cpu) { return onnx::load(path, device)({}).at("w"); }

std::string external(const std::string& location, const std::string& offset = "0") {
  return number_field(14, 1) + bytes_field(13, bytes_field(1, "location") + bytes_field(2, location)) +
         bytes_field(13, bytes_field(1, "offset") + bytes_field(2, offset));
}

void write(const std::string& path, const std::string& bytes) {
  fs::create_directories(fs::path(path).parent_path());
  std::ofstream(path, std::ios::binary) << bytes;
}

TEST_P(OnnxFiles, RawDataOfEveryDtypeAndSize) {
  for (const int64_t size : {0, 3, 20'000}) {
    OnnxGraph graph;
    const auto expected = [&](DType dtype) { return remainder(arange(size), 100).to(dtype); };
    for (const DType dtype : all_dtypes) graph.initializer(to_string(dtype), expected(dtype)).output(to_string(dtype));
    const onnx::Model model = graph.load(here());
    model.to(cpu);  // Emulated kernels would be slow to copy the outputs.
    const auto outputs = model({});
    for (const DType dtype : all_dtypes) EXPECT_TRUE(matches(outputs.at(to_string(dtype)), expected(dtype)));
  }
}

TEST_P(OnnxFiles, ElementsListedAsNumbers) {
  const auto weight = [](DType dtype, const std::string& fields) {
    return weight_in(OnnxFile(model_with(element_type_of(dtype), 2, fields)).path(), here());
  };
  const auto listed = [](uint32_t tag, int64_t a, int64_t b) { return number_field(tag, a) + number_field(tag, b); };
  EXPECT_HOLDS(weight(float16, listed(5, 15360, 49152)), 1, -2);
  EXPECT_HOLDS(weight(bfloat16, listed(5, 0x3f80, 0xc000)), 1, -2);
  EXPECT_HOLDS(weight(int8, listed(5, -128, 127)), -128, 127);
  EXPECT_HOLDS(weight(uint8, bytes_field(5, "\x01\xff\x01")), 1, 255);
  EXPECT_HOLDS(weight(boolean, listed(5, 0, 256)), 0, 1);
  EXPECT_HOLDS(weight(boolean, bytes_field(9, {0, 7})), 0, 1);
  EXPECT_HOLDS(weight(int64, listed(7, -(int64_t{1} << 40), 5)), -0x1p40, 5);
  EXPECT_HOLDS(weight(float32, bytes_field(4, bytes_of<float>({1.5, -2}))), 1.5, -2);
  EXPECT_HOLDS(weight(float32, "\x25" + bytes_of<float>({3}) + "\x25" + bytes_of<float>({4})), 3, 4);
  EXPECT_HOLDS(weight(float64, bytes_field(10, bytes_of<double>({0.1, -2}))), 0.1, -2);
}

TEST_P(OnnxFiles, ConstantNodesOfEveryForm) {
  OnnxGraph graph;
  graph.node("Constant", {}, {"a"}, {{"value_float", 1.5}}).node("Constant", {}, {"b"}, {{"value_ints", Ints{1, 2}}});
  const auto outputs = graph.output("a").output("b").load(here())({});
  EXPECT_TRUE(matches(outputs.at("a"), tensor(1.5F)));
  EXPECT_TRUE(matches(outputs.at("b"), arange(1, 3)));
  EXPECT_REFUSED(graph.node("Constant", {}, {"c"}, {{"value_string", "x"}}).output("c").load(), value,
                 "\"Constant of c\"");
}

TEST_P(OnnxFiles, ExternalDataInAFileForEachWeight) {
  OnnxGraph graph;
  Strings names;
  for (int i = 0; i < 150; ++i) {
    const std::string& name = names.emplace_back(std::to_string(i));
    graph.fields(initializer(name, 1, 1, external("parts/" + name, "4")));
  }
  const OnnxFile file(graph.node("Concat", names, {"w"}, {{"axis", 0}}).output("w").model_message());
  for (const std::string& name : names) write(file.folder() + "parts/" + name, bytes_of<float>({-1, std::stof(name)}));
  EXPECT_TRUE(matches(weight_in(file.path(), here()), arange(150, float32)));
}

TEST(OnnxFilesOnTheCpu, ExternalDataStaysInTheModelsFolder) {
  const OnnxFile root("");
  const std::string model = root.folder() + "model/m.onnx", outside = root.folder() + "model-private/data";
  write(outside, bytes_of<float>({1}));
  write(root.folder() + "model/inner/data", bytes_of<float>({2}));
  fs::create_symlink(outside, root.folder() + "model/link");
  fs::create_directory_symlink("../model-private", root.folder() + "model/door");
  fs::create_symlink("inner/data", root.folder() + "model/alias");
  const auto weight = [&](const std::string& location) {
    write(model, model_with(1, 1, external(location)));
    return weight_in(model);
  };
  for (const std::string& location :
       Strings{outside, "../model-private/data", "inner/../../model-private/data", "link", "door/data"}) {
    EXPECT_REFUSED(weight(location), io, "outside the model's folder");
  }
  EXPECT_HOLDS(weight("alias"), 2);
  EXPECT_HOLDS(weight("./inner/../inner/data"), 2);
}

TEST(OnnxFilesOnTheCpu, ADownloadCacheLinksBothFilesIntoOneFolder) {
  const OnnxFile root("");
  write(root.folder() + "blobs/1", model_with(1, 1, external("m.onnx_data")));
  write(root.folder() + "blobs/2", bytes_of<float>({7}));
  fs::create_directory(root.folder() + "snapshot");
  fs::create_symlink("../blobs/1", root.folder() + "snapshot/m.onnx");
  fs::create_symlink("../blobs/2", root.folder() + "snapshot/m.onnx_data");
  EXPECT_HOLDS(weight_in(root.folder() + "snapshot/m.onnx"), 7);
}

TEST(OnnxFilesOnTheCpu, MissingExternalDataIsNamed) {
  const OnnxFile file(model_with(1, 2, external("data")));
  EXPECT_EQ(onnx::describe(file.path()).weight_bytes, 8);
  EXPECT_REFUSED(weight_in(file.path()), io, "keeps weights in \"data\"", "beside the model");
  write(file.folder() + "data", "1234567");
  EXPECT_REFUSED(weight_in(file.path()), io, "cut off", "\"w\" needs 8");
  write(file.folder() + "data", "version https://git-lfs.github.com/spec/v1\nsize 8\n");
  EXPECT_REFUSED(weight_in(file.path()), io, "Git LFS pointer");
  write(file.path(), model_with(1, 2, external("data", "18446744073709551615")));
  EXPECT_REFUSED(weight_in(file.path()), io, "data");
  write(file.path(), model_with(1, 2, external("data", "-1")));
  EXPECT_REFUSED(weight_in(file.path()), io, "corrupt", "\"-1\"");
  write(file.path(), model_with(1, 2, external(std::string(5000, 'x'))));
  EXPECT_REFUSED(onnx::describe(file.path()), io, "\"w\"", "4096 bytes", "limit");
}

TEST(OnnxFilesOnTheCpu, WeightsCannotTakeFarMoreMemoryThanTheirFiles) {
  OnnxGraph graph;
  for (int i = 0; i < 1100; ++i)
    graph.fields(initializer(std::to_string(i), 1, 1 << 18, external("data"))).output(std::to_string(i));
  const OnnxFile file(graph.model_message());
  write(file.folder() + "data", std::string(1 << 20, '\0'));
  EXPECT_REFUSED(weight_in(file.path()), io, "share their bytes", "limit");
}

TEST(OnnxFilesOnTheCpu, AWeightThatWickCannotHoldIsNamed) {
  const auto load = [](const std::string& bytes) { return weight_in(OnnxFile(bytes).path()); };
  EXPECT_REFUSED(load(model_with(12, 1, bytes_field(9, "1234"))), value, "initializer \"w\"", "uint32");
  const std::string sparse = bytes_field(15, bytes_field(1, tensor_message("w", ones({1}))));
  EXPECT_REFUSED(load(OnnxGraph().fields(sparse).output("w").model_message()), value, "\"w\"", "sparse");
  EXPECT_REFUSED(load(model_with(1, 2, bytes_field(9, "1234"))), io, "\"w\"", "needs 8 bytes, but has 4");
  EXPECT_REFUSED(load(model_with(7, 1 << 30, number_field(7, 1))), io, "corrupt");
  EXPECT_REFUSED(load(model_with(1, -1, "")), io, "a size of -1");
  EXPECT_REFUSED(load(model_with(1, int64_t{1} << 32, number_field(1, int64_t{1} << 32))), io, "limit");
}

TEST(OnnxFilesOnTheCpu, AFileThatIsCutOffAnywhereIsRefused) {
  const std::string whole = OnnxGraph().initializer("w", ones({10'000})).output("w").model_message();
  const OnnxFile file(whole);
  for (size_t size = whole.size(); size > 0;) {
    size -= size > 1100 && size + 60 < whole.size() ? 997 : 1;
    fs::resize_file(file.path(), size);
    EXPECT_REFUSED(weight_in(file.path()), io, "is cut off") << size;
  }
}

TEST(OnnxFilesOnTheCpu, AnotherKindOfFileIsNamed) {
  const auto load = [](const std::string& bytes) { return weight_in(OnnxFile(bytes).path()); };
  EXPECT_REFUSED(load("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"), io, "git lfs pull");
  EXPECT_REFUSED(load("<!DOCTYPE html><html></html>"), io, "HTML");
  EXPECT_REFUSED(load("PK\x03\x04 and the rest of it"), io, "torch.onnx.export");
  EXPECT_REFUSED(load("\x1f\x8b\x08 and the rest of it"), io, "gunzip");
  EXPECT_REFUSED(load(std::string("\x14\0\0\0ORTM and more", 17)), io, "onnxruntime's own format");
  const OnnxFile file("");
  save_tensors(file.folder() + "w.safetensors", {{"w", ones({2})}});
  EXPECT_REFUSED(weight_in(file.folder() + "w.safetensors"), io, "safetensors", "load_tensors");
  EXPECT_REFUSED(weight_in(file.folder()), io, "is a folder");
  EXPECT_REFUSED(weight_in(file.folder() + "none"), io, "onnx::load", "cannot be opened");
  write(file.path(), model_with(1, 0, ""));
  fs::resize_file(file.path(), (uint64_t{1} << 31) + 1);
  EXPECT_REFUSED(weight_in(file.path()), io, "larger than 2 GiB");
}

TEST(OnnxFilesOnTheCpu, DescribesAFile) {
  OnnxGraph graph;
  graph.input("x", float16, {"batch", 3, -1})
      .initializer("w", ones({4}, float16))
      .node("Add", {"x", "w"}, {"y"})
      .output("y");
  const OnnxFile file(graph.model_message(17) + bytes_field(3, "1.0") +
                      bytes_field(14, bytes_field(1, "task") + bytes_field(2, "detect")));
  const onnx::Description description = onnx::describe(file.path());
  EXPECT_EQ(to_string(description.inputs.at(0)), "float16 [batch, 3, ?]");
  EXPECT_EQ(description.outputs.at(0).name, "y");
  EXPECT_EQ(description.opset, 17);
  EXPECT_EQ(description.producer, "test 1.0");
  EXPECT_EQ(description.metadata.at("task"), "detect");
  EXPECT_EQ(description.operators, (std::map<std::string, int64_t>{{"Add", 1}}));
  EXPECT_EQ(description.weight_count, 4);
  EXPECT_EQ(description.weight_bytes, 8);
  EXPECT_TRUE(description.unsupported.empty());
}

}  // namespace
}  // namespace wick::test
