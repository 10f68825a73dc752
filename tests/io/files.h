#pragma once

// Scratch folders, and files made byte by byte.

#include <ftw.h>
#include <glob.h>
#include <unistd.h>
#include <zlib.h>

#include <cstdio>
#include <fstream>
#include <sstream>

#include "tests/support/devices.h"
#include "tests/support/expect.h"

namespace wick::test {

using namespace std::string_literals;
using Tensors = std::map<std::string, Tensor>;

/// A folder that is removed with its files.
class Folder {
 public:
  Folder() { EXPECT_NE(mkdtemp(path_.data()), nullptr); }
  ~Folder() {
    const auto remove = [](const char* file, const struct stat*, int, FTW*) { return std::remove(file); };
    nftw(path_.c_str(), remove, /*descriptors=*/8, FTW_DEPTH | FTW_PHYS);
  }

  std::string path(const std::string& name = "file.safetensors") const { return path_ + "/" + name; }

  std::string write(const std::string& bytes, const std::string& name = "file.safetensors") const {
    std::ofstream(path(name), std::ios::binary) << bytes;
    return path(name);
  }

  std::string write_gzipped(const std::string& bytes, const std::string& name = "file.gz") const {
    gzFile file = gzopen(path(name).c_str(), "wb");
    EXPECT_EQ(gzfwrite(bytes.data(), 1, bytes.size(), file), bytes.size());
    gzclose(file);
    return path(name);
  }

  /// Hidden ones too.
  std::vector<std::string> files() const {
    glob_t found = {};
    glob(path("{*,.[!.]*}").c_str(), GLOB_BRACE, nullptr, &found);
    std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
    globfree(&found);
    return paths;
  }

 private:
  std::string path_ = testing::TempDir() + "wick-XXXXXX";
};

inline std::string bytes_in(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

inline std::string safetensors(const std::string& header, const std::string& data = "") {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

/// A header's entry, from its three fields as JSON text.
inline std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                         const std::string& offsets) {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}";
}

inline void expect_same(const Tensors& loaded, const Tensors& expected, Device device) {
  ASSERT_EQ(loaded.size(), expected.size());
  for (const auto& [name, value] : expected) {
    EXPECT_EQ(loaded.at(name).device(), device) << name;
    EXPECT_TRUE(matches(loaded.at(name), value)) << name;
  }
}

inline void expect_round_trip(const Tensors& tensors, Device device, const std::string& name = "file.safetensors") {
  const Folder folder;
  save_tensors(folder.path(name), tensors);
  expect_same(load_tensors(folder.path(name), device), tensors, device);
}

inline testing::AssertionResult is_refused(const std::string& path, Device device, std::string_view reason = "") {
  return throws(ErrorKind::io, {"load_tensor", path, reason}, [&] { load_tensor(path, device); });
}

}  // namespace wick::test
