// Finding and opening NVIDIA's libraries, with stand-ins.

#include "src/cuda/platform/library.h"

#include <unistd.h>

#include "tests/cuda/harness.h"
#include "tests/support/expect.h"

namespace wick::test {
namespace {

using detail::open_vendor_library;
using detail::Vendor;
using detail::VendorLibrary;

class Libraries : public testing::Test, protected Scratch {
 protected:
  Libraries() { set("STAND_IN_LOG", path("log")); }

  void install_cudnn(const std::string& folder) {
    for (const char* part :
         {"", "_graph", "_ops", "_cnn", "_heuristic", "_engines_precompiled", "_engines_runtime_compiled"}) {
      stand_in(folder + "/libcudnn" + part + ".so.9");
    }
    set("WICK_CUDNN_PATH", path(folder));
  }
};

TEST_F(Libraries, AVariableNamesAFolderOrAFile) {
  const std::string file = stand_in("my [libs]/libcublasLt.so.13");
  for (const std::string& place : {path("my [libs]"), file}) {
    set("WICK_CUBLAS_PATH", place);
    const VendorLibrary library = open_vendor_library(Vendor::cublas_lt, 13);
    EXPECT_EQ(library.problem, "");
    EXPECT_EQ(library.file.path(), file);
    EXPECT_EQ(library.version.text(), "13.1.2");
    EXPECT_TRUE(
        throws(ErrorKind::gpu, {file, "cublasLtMatmul"}, [&] { library.file.symbol<int()>("cublasLtMatmul"); }));
  }
  set("WICK_NCCL_PATH", stand_in("libnccl.so.2"));
  EXPECT_EQ(open_vendor_library(Vendor::nccl, 13).version.text(), "2.28.9");
}

TEST_F(Libraries, ToolkitCondaAndPipFoldersAreSearched) {
  set("WICK_CUBLAS_PATH", {});
  set("CUDA_HOME", path("toolkit"));
  set("CONDA_PREFIX", path("conda"));
  set("VIRTUAL_ENV", path("venv"));
  // No machine has CUDA 99, so only these copies can be found.
  set("STAND_IN_CUDA", "99000");
  for (const std::string folder :
       {"venv/lib/python3.12/site-packages/nvidia/cu99/lib", "venv/lib/python3.12/site-packages/nvidia/cublas/lib",
        "conda/lib", "toolkit/lib64"}) {
    const std::string file = stand_in(folder + "/libcublasLt.so.99");
    EXPECT_EQ(open_vendor_library(Vendor::cublas_lt, 99).file.path(), file);
  }
}

TEST_F(Libraries, AMissingOneIsNamedWithTheFix) {
  set("WICK_CUDNN_PATH", path());
  EXPECT_TRUE(mentions(open_vendor_library(Vendor::cudnn, 12).problem,
                       {"cuDNN", "libcudnn.so.9", "WICK_CUDNN_PATH=" + path(), "pip install nvidia-cudnn-cu12"}));
  set("WICK_CUBLAS_PATH", {});
  EXPECT_TRUE(mentions(open_vendor_library(Vendor::cublas_lt, 99).problem,
                       {"libcublasLt.so.99", "not found", "conda install", "WICK_CUBLAS_PATH"}));
}

TEST_F(Libraries, AMissingPartOfCudnnIsNamedBeforeAnyCallThatCouldAbort) {
  for (const std::string part : {"ops", "graph", "engines_precompiled"}) {
    install_cudnn(part);
    const std::string file = path(part + "/libcudnn_" + part + ".so.9");
    unlink(file.c_str());
    EXPECT_TRUE(mentions(open_vendor_library(Vendor::cudnn, 13).problem, {file, "missing"}));
  }
  EXPECT_FALSE(mentions(contents_of(path("log")), {"cudnnGetVersion"}));
  install_cudnn("whole");
  EXPECT_EQ(open_vendor_library(Vendor::cudnn, 13).version.text(), "9.19.0");
  EXPECT_TRUE(mentions(contents_of(path("log")), {"cudnnGetVersion"}));
}

TEST_F(Libraries, OneThatIsCutOffOrForAnotherCudaIsRefused) {
  install_cudnn("lib");
  EXPECT_TRUE(mentions(open_vendor_library(Vendor::cudnn, 12).problem, {"for CUDA 13", "for CUDA 12"}));
  const std::string whole = contents_of(path("lib/libcudnn.so.9"));
  set("WICK_NCCL_PATH", write("libnccl.so.2", whole.substr(0, whole.size() / 2)));
  EXPECT_TRUE(mentions(open_vendor_library(Vendor::nccl, 13).problem, {"cut off"}));
}

TEST_F(Libraries, CusolversVersionIsOneBehindItsToolkits) {
  set("WICK_CUSOLVER_PATH", stand_in("libcusolver.so.12"));
  EXPECT_EQ(open_vendor_library(Vendor::cusolver, 13).version.text(), "12.1.2");
  EXPECT_TRUE(mentions(open_vendor_library(Vendor::cusolver, 12).problem, {"is for CUDA 13", "nvidia-cusolver-cu12"}));
  set("WICK_CUFFT_PATH", path("nowhere"));
  EXPECT_TRUE(mentions(open_vendor_library(Vendor::cufft, 13).problem, {"libcufft.so.12", "nvidia-cufft~=12.0"}));
}

TEST_F(Libraries, AnNcclThatCanOnlyBlockIsRefused) {
  set("WICK_NCCL_PATH", stand_in("libnccl.so.2"));
  for (const auto& [code, version] : {std::pair("2804", "2.8.4"), std::pair("21304", "2.13.4")}) {
    set("STAND_IN_NCCL", code);
    EXPECT_TRUE(mentions(open_vendor_library(Vendor::nccl, 13).problem, {version, "2.14", "pip install"}));
  }
  set("STAND_IN_NCCL", "21403");
  EXPECT_EQ(open_vendor_library(Vendor::nccl, 13).problem, "");
}

TEST_F(Libraries, ACudnnThatIsTooNewForTheCardIsNamed) {
  EXPECT_TRUE(mentions(detail::cudnn_problem_on_card({9, 11, 0}, 61), {"9.11.0", "6.1", "9.10.2"}));
  EXPECT_NE(detail::cudnn_problem_on_card({9, 19, 0}, 70), "");
  EXPECT_EQ(detail::cudnn_problem_on_card({9, 10, 2}, 50), "");
  EXPECT_EQ(detail::cudnn_problem_on_card({9, 19, 0}, 75), "");
}

}  // namespace
}  // namespace wick::test
