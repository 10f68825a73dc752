#include "tools/wick/bench_report.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <filesystem>
#include <fstream>

#include <nlohmann/json.hpp>

#include "tests/support/devices.h"
#include "tests/support/expect.h"
#include "tools/measure/sizes.h"
#include "tools/wick/bench_command.h"
#include "tools/wick/bench_link.h"

namespace wick::cli {
namespace {

bool contains(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

BenchReport fixed_report() {
  return {.gpu = "Card",
          .link = Link{4, 16, 4, 16},
          .launch = {4e-6, 3e-6},
          .round_trip = {12e-6, 11e-6},
          .curves = {{"pinned_up", "Up", {{4, {1e-5, 1e-5}}, {1 << 30, {0.05, 0.04}}}}},
          .size_note = ""};
}

TEST(BenchSizes, RiseByFoursToTheCap) {
  EXPECT_EQ(bench::sizes_by_fours(255), (std::vector<size_t>{4, 16, 64}));
  EXPECT_EQ(bench::sizes_by_fours(size_t{1} << 30).size(), 15);
  EXPECT_EQ(bench::sizes_by_fours(SIZE_MAX).back(), size_t{1} << 62);
  EXPECT_EQ(size_name(256), "256 B");
  EXPECT_EQ(size_name(4096), "4 KiB");
  EXPECT_EQ(size_name(size_t{1} << 30), "1 GiB");
}

TEST(BenchLink, NamesWhatIsBelowTheBest) {
  EXPECT_EQ(describe(Link{5, 16, 5, 16}), "Under load the link runs at PCIe 5 x16 (63.0 GB/s), the card's best.");

  const std::string narrow = describe(Link{4, 4, 4, 16});
  EXPECT_PRED2(contains, narrow, "PCIe 4 x4 (7.9 GB/s), below the card's PCIe 4 x16 (31.5 GB/s)");
  EXPECT_PRED2(contains, narrow, "riser");
  EXPECT_FALSE(contains(narrow, "older generation"));

  const std::string old = describe(Link{2, 16, 3, 16});
  EXPECT_PRED2(contains, old, "PCIe 2 x16 (8.0 GB/s), below");
  EXPECT_PRED2(contains, old, "older generation");
  EXPECT_FALSE(contains(old, "riser"));

  EXPECT_PRED2(contains, describe(std::nullopt), "does not report");
}

TEST(BenchLink, IsReadFromSysfsWhereNvmlDoesNotKnowTheCard) {
  const std::string devices = testing::TempDir() + "wick_pci_" + std::to_string(getpid());
  const std::string card = devices + "/fffe:3b:00.0/";
  std::filesystem::create_directories(card);
  std::ofstream(card + "max_link_speed") << "32.0 GT/s PCIe\n";
  std::ofstream(card + "max_link_width") << "16\n";
  const auto read = [&](const char* speed, const char* lanes) {
    std::ofstream(card + "current_link_speed") << speed;
    std::ofstream(card + "current_link_width") << lanes;
    return describe(read_link("FFFE:3B:00.0", devices));
  };

  int generation = 0;
  for (const char* speed : {"2.5 GT/s", "5 GT/s", "8.0 GT/s PCIe", "16.0 GT/s PCIe", "32.0 GT/s PCIe"}) {
    EXPECT_EQ(read(speed, "8"), describe(Link{++generation, 8, 5, 16}));
  }
  EXPECT_EQ(read("Unknown", "8"), describe(std::nullopt));
  EXPECT_EQ(read("8.0 GT/s PCIe", "255"), describe(std::nullopt));
  EXPECT_FALSE(read_link("FFFE:00:00.0", devices));
  std::filesystem::remove_all(devices);
}

TEST(BenchTable, GivesTimesAndBandwidths) {
  BenchReport report = fixed_report();
  report.size_note = "The sizes stop here.";
  const std::string table = as_table(report);
  EXPECT_PRED2(contains, table, "  each, of many in a row                4.00        3.00\n");
  EXPECT_PRED2(contains, table, "  1 GiB                             50000.00    40000.00       21.47       26.84\n");
  EXPECT_PRED2(contains, table, describe(report.link));
  EXPECT_PRED2(contains, table, report.size_note);
}

TEST(BenchJson, HoldsTheFiguresAndAnyName) {
  BenchReport report = fixed_report();
  report.gpu = "A \"quoted\"\n\\ card \xff";
  report.link = Link{3, 16, 4, 16};
  const auto json = nlohmann::json::parse(as_json(report));
  EXPECT_EQ(json["gpu"].get<std::string>(), "A \"quoted\"\n\\ card \uFFFD");
  EXPECT_TRUE(json["link"]["below_best"].get<bool>());
  EXPECT_DOUBLE_EQ(json["round_trip"]["bare_us"].get<double>(), 11);
  ASSERT_EQ(json["transfers"].size(), 2);
  EXPECT_EQ(json["transfers"][1]["route"].get<std::string>(), "pinned_up");
  EXPECT_DOUBLE_EQ(json["transfers"][1]["wick_gb_per_s"].get<double>(), 21.47483648);

  report.link.reset();
  EXPECT_TRUE(nlohmann::json::parse(as_json(report))["link"].is_null());
}

TEST(BenchSvg, PlacesPointsOnItsAxes) {
  const std::string svg = as_svg(fixed_report());
  // Latency runs from 10 us at y = 400 to 100,000 at 100; bandwidth from 0 to 30 GB/s.
  EXPECT_PRED2(contains, svg, "stroke-dasharray='none' points='70,400 470,122.6 '");
  EXPECT_PRED2(contains, svg, "stroke-dasharray='none' points='540,400 940,185.3 '");
  EXPECT_PRED2(contains, svg, "stroke-dasharray='5 4' points='540,400 940,131.6 '");
  EXPECT_PRED2(contains, svg, ">1 GiB</text>");
}

TEST(BenchSvg, KeepsNamesAsText) {
  BenchReport report = fixed_report();
  report.gpu = "</text><b>R&D\x01\xff";
  EXPECT_PRED2(contains, as_svg(report), ">Transfers on &#60;/text&#62;&#60;b&#62;R&#38;D?\?</text>");
}

TEST(BenchSvg, DrawsASingleSize) {
  BenchReport report = fixed_report();
  report.curves[0].transfers.resize(1);
  EXPECT_PRED2(contains, as_svg(report), "points='70,400 '");
}

TEST(BenchCommand, RefusesBadOptionsBeforeItMeasures) {
  const auto refuses = [](ErrorKind kind, const char* words, const std::string& device, size_t largest) {
    return test::throws(kind, {words}, [&] { run_bench({.device = device, .largest = largest}); });
  };
  EXPECT_TRUE(refuses(ErrorKind::device, "measures a GPU", "cpu", 4));
  EXPECT_TRUE(refuses(ErrorKind::device, "tpu", "tpu", 4));
  EXPECT_TRUE(refuses(ErrorKind::value, "3 B", "cuda", 3));
  EXPECT_TRUE(refuses(ErrorKind::gpu_unavailable, gpu::diagnose(cuda(63)).message.c_str(), "cuda:63", 4));
}

using BenchOnGpu = test::OnRealGpu;

TEST_F(BenchOnGpu, PrintsEveryRouteAndWritesThePlot) {
  EXPECT_TRUE(test::throws(ErrorKind::io, {"/absent/plot.svg"}, [] { run_bench({.svg = "/absent/plot.svg"}); }));

  const std::string plot = testing::TempDir() + "wick_plot_" + std::to_string(getpid()) + ".svg";
  testing::internal::CaptureStdout();
  EXPECT_NO_THROW(run_bench({.largest = 4, .json = true, .svg = plot}));
  const auto json = nlohmann::json::parse(testing::internal::GetCapturedStdout());
  ASSERT_EQ(json["transfers"].size(), 4);
  for (const auto& transfer : json["transfers"]) {
    EXPECT_GT(transfer["wick_us"].get<double>(), 0);
    EXPECT_GT(transfer["bare_us"].get<double>(), 0);
  }
  EXPECT_GT(std::filesystem::file_size(plot), 0);
  std::filesystem::remove(plot);
}

}  // namespace
}  // namespace wick::cli
