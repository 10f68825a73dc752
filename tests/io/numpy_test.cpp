// npy and npz, from files that are spelled out here. interop_test.py has the ones that NumPy writes.

#include "tests/io/files.h"

namespace wick::test {
namespace {

template <class... Fields>
std::string packed(Fields... fields) {
  return (std::string(reinterpret_cast<const char*>(&fields), sizeof fields) + ...);
}

std::string npy(const std::string& dict, const std::string& data = "") {
  return "\x93NUMPY\x01\0"s + packed(static_cast<uint16_t>(dict.size())) + dict + data;
}

std::string array(const std::string& type, const std::string& shape, const std::string& data,
                  const char* order = "False") {
  return npy("{'descr': '" + type + "', 'fortran_order': " + order + ", 'shape': " + shape + ", }\n", data);
}

struct Member {
  std::string name, content;
  bool is_deflated = false;
  uint64_t claimed_bytes = content.size();
};

/// With every size and offset in a zip64 field, as they are in an archive of many gigabytes.
std::string zip64(const std::vector<Member>& members) {
  constexpr uint32_t elsewhere = 0xffffffff;
  std::string body, directory;
  for (const auto& [name, content, is_deflated, claimed_bytes] : members) {
    const auto* bytes = reinterpret_cast<const Bytef*>(content.data());
    std::string stored = content;
    if (is_deflated) {
      uLong size = compressBound(content.size());
      stored.resize(size);
      compress(reinterpret_cast<Bytef*>(stored.data()), &size, bytes, content.size());
      stored = stored.substr(2, size - 6);  // Without zlib's own header and checksum.
    }
    const std::string shared = packed(uint16_t{45}, uint16_t{0}, static_cast<uint16_t>(is_deflated ? 8 : 0),
                                      uint32_t{0}, static_cast<uint32_t>(crc32_z(0, bytes, content.size())), elsewhere,
                                      elsewhere, static_cast<uint16_t>(name.size()));
    const std::string sizes = packed(claimed_bytes, uint64_t{stored.size()});
    directory.append("PK\x01\x02\x2d\x03")
        .append(shared)
        .append(packed(uint16_t{28}, uint16_t{0}, uint64_t{0}, elsewhere));
    directory.append(name)
        .append(packed(uint16_t{1}, uint16_t{24}))
        .append(sizes)
        .append(packed(uint64_t{body.size()}));
    body.append("PK\x03\x04").append(shared).append(packed(uint16_t{20})).append(name);
    body.append(packed(uint16_t{1}, uint16_t{16})).append(sizes).append(stored);
  }
  const auto count = static_cast<uint16_t>(members.size());
  return body + directory + "PK\x05\x06" +
         packed(uint32_t{0}, count, count, static_cast<uint32_t>(directory.size()), static_cast<uint32_t>(body.size()),
                uint16_t{0});
}

WICK_SUITE_ON_EACH_DEVICE(Npy);

TEST_P(Npy, FortranOrderLoadsAsRows) {
  const Tensor loaded =
      load_tensor(Folder().write(array("|u1", "(2, 3)", "\x01\x04\x02\x05\x03\x06", "True")), device());
  EXPECT_TRUE(matches(loaded, arange(1, 7, uint8).reshape({2, 3})));
  EXPECT_TRUE(loaded.is_contiguous());
}

TEST_P(Npy, FortranOrderSpansManyPieces) {
  const std::pair<Shape, const char*> cases[] = {{{1'100'000, 2}, "(1100000, 2)"},
                                                 {{2, 70'001}, "(2, 70001)"},
                                                 {{4099, 67}, "(4099, 67)"},
                                                 {{67, 70, 13, 3}, "(67, 70, 13, 3)"}};
  const Device target = gpu_is_fake() ? cpu : device();
  const Folder folder;
  for (const auto& [shape, text] : cases) {
    Dims reversed;
    int64_t count = 1;
    for (int dim = 0; dim < shape.size(); count *= shape[dim++]) reversed.insert(0, dim);
    const Tensor expected = arange(count).reshape(shape), stored = expected.permute(reversed).contiguous();
    const std::string bytes =
        array("<i8", text, {static_cast<const char*>(stored.data<const void>()), 8UL * count}, "True");
    const std::string path = count == 2 * 70'001 ? folder.write_gzipped(bytes) : folder.write(bytes);
    EXPECT_TRUE(all(load_tensor(path, target).to(cpu) == expected).item<bool>()) << text;
  }
}

TEST_P(Npy, ScalarsAndEmptyArraysKeepTheirShapes) {
  const Folder folder;
  const auto load = [&](const char* shape, const std::string& data) {
    return load_tensor(folder.write(array("<f8", shape, data)), device());
  };
  EXPECT_TRUE(matches(load("()", packed(5.0)), tensor(5.0)));
  EXPECT_TRUE(matches(load("(1,)", packed(5.0)), full({1}, 5, float64)));
  EXPECT_TRUE(matches(load("(0, 3)", ""), zeros({0, 3}, float64)));
}

TEST_P(Npy, OtherWritersHeadersAreRead) {
  const Folder folder;
  for (const char* dict : {"{u'descr': u'>i2', u'fortran_order': False, u'shape': (2L,)}",
                           R"( {"shape":(2),"fortran_order":True,"descr":">h"} )",
                           "{'descr':'>int16',\r\n'fortran_order':False,'shape':( 2 , ) , }"}) {
    const std::string bytes = npy(dict, "\xff\xfe\x01\x02");
    EXPECT_TRUE(matches(load_tensor(folder.write(bytes), device()), tensor({-2, 258}, int16))) << dict;
    EXPECT_TRUE(matches(load_tensor(folder.write_gzipped(bytes), device()), tensor({-2, 258}, int16))) << dict;
  }
}

TEST_P(Npy, IsRefusedWithItsFlaw) {
  const std::pair<std::string, const char*> cases[] = {
      {array("|u1", "(2,)", "123"), "holds more"},
      {array("|u1", "(1000000000000,)", "1"), "cut off"},
      {array("<f4", "(4611686018427387904, 4)", ""), "too large"},
      {array("|u1", "(-1,)", ""), "whole number"},
      {array("|u1", "(1, 1, 1, 1, 1, 1, 1, 1, 1)", "1"), "8 dimensions"},
      {array("|u1", "()", "1", "0"), "True or False"},
      {array("<u8", "()", packed(uint64_t{1} << 63)), "uint64"},
      {npy("{'descr': '|u1', 'shape': ()}", "1"), "no \"fortran_order\""},
      {npy("{'descr': '|u1', 'descr': '|u1'}"), "comes twice"},
      {npy("{'descr': " + std::string(60'000, '[')), "the end of a list"},
      {"\x93NUMPY\x04\0\0\0\0\0"s, "version 4"},
      {"\x93NUMPY\x02\0\xff\xff\xff\xff"s, "past the limit"},
  };
  const Folder folder;
  for (const auto& [bytes, reason] : cases) EXPECT_TRUE(is_refused(folder.write(bytes), device(), reason));
}

WICK_SUITE_ON_EACH_DEVICE(Npz);

const std::string first = array("|u1", "(3,)", "\x01\x02\x03"), second = array("|u1", "(2,)", "\x04\x05");

TEST_P(Npz, Zip64GivesOneArrayWithoutTheOthers) {
  const Folder folder;
  for (const bool is_deflated : {false, true}) {
    std::string archive = zip64({{"a.npy", first}, {"b.npy", second, is_deflated}, {"README", "text"}});
    archive[archive.find("\x01\x02\x03")] = 9;
    const TensorFile file(folder.write(archive));
    EXPECT_EQ(file.tensors().size(), 2U);
    EXPECT_TRUE(holds(file.load("b", device()), {4, 5}));
    EXPECT_TRUE(throws(ErrorKind::io, {"corrupt", "checksum"}, [&] { file.load("a", device()); }));
  }
}

TEST_P(Npz, KeepsEveryLayoutAndName) {
  const Tensor grid = arange(6, device()).reshape({2, 3});
  expect_round_trip(
      {{"", grid.t()}, {"a.npy", grid > 2}, {"../\"größe\"\n/", grid[0].to(float16)}, {"none", zeros({0, 2})}},
      device(), "file.npz");
  expect_round_trip({}, device(), "file.npz");
  const Folder folder;
  save_tensor(folder.path("file.npy"), grid.to(bfloat16));
  EXPECT_TRUE(matches(load_tensor(folder.path("file.npy")), grid.to(float32)));
}

TEST_P(Npz, AndNpyAreRefusedWhereverTheyAreCutOff) {
  const Folder folder;
  for (const std::string& whole : {first, zip64({{"a.npy", first, true}})}) {
    for (size_t length = 0; length < whole.size(); ++length) {
      EXPECT_TRUE(is_refused(folder.write(whole.substr(0, length)), device(), "cut off")) << length;
    }
  }
}

TEST_P(Npz, IsRefusedWithItsFlaw) {
  std::string overlapping = zip64({{"a.npy", first}, {"b.npy", first}});
  overlapping.replace(overlapping.size() - 22 - 8, 8, 8, '\0');
  const std::pair<std::string, const char*> cases[] = {
      {zip64({{"config.json", "{}"}}), "no npy array"},
      {zip64({{"a.npy", "junk"}}), "\"a.npy\" is not an npy array"},
      {zip64({{"a.npy", first}, {"a", first}}), "\"a\" comes twice"},
      {zip64({{"a.npy", first, true, uint64_t{3} << 30}}), "limit of 2 GiB"},
      {zip64({{"a.npy", first + "more", true, first.size()}}), "holds more"},
      {zip64({{"a.npy", first, true, 1 << 30}}), "no compression can"},
      {overlapping, "overlaps"},
  };
  const Folder folder;
  for (const auto& [bytes, reason] : cases) EXPECT_TRUE(is_refused(folder.write(bytes), device(), reason));
}

}  // namespace
}  // namespace wick::test
