#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <locale>
#include <thread>

#include <wick/watch.h>

#include "src/watch/outline.h"
#include "tests/io/files.h"

namespace wick {
namespace {

using namespace std::string_literals;
using test::bytes_in;
using test::Folder;
using test::throws;
using Rows = std::vector<std::string>;

bool contains(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

int count_of(const std::string& text, const std::string& part) {
  int count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

/// The rows of the table, without the header and the times.
Rows rows_in(const Folder& folder) {
  std::istringstream table(bytes_in(folder.path("scalars.csv")));
  Rows rows;
  std::string row;
  std::getline(table, row);
  EXPECT_EQ(row, "name,step,value,time");
  while (std::getline(table, row)) rows.push_back(row.substr(0, row.rfind(',')));
  return rows;
}

std::string messages_from(const std::function<void()>& action) {
  std::string messages;
  const MessageHandler outer = set_message_handler([&](std::string_view message) { messages += message; });
  action();
  set_message_handler(outer);
  return messages;
}

/// While it lives, no file can grow beyond that size, as on a full disk.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) {
    getrlimit(RLIMIT_FSIZE, &outer_);
    const rlimit limit{bytes, outer_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &outer_);
    std::signal(SIGXFSZ, outer_handler_);
  }

 private:
  rlimit outer_ = {};
  sighandler_t outer_handler_ = std::signal(SIGXFSZ, SIG_IGN);
};

WICK_SUITE_ON_EACH_DEVICE(Log);

TEST_P(Log, TakesNumbersAndTensorsOfEveryKindInOrder) {
  const Folder folder;
  {
    ScalarLog log(folder.path(""));
    for (const DType dtype : {boolean, uint8, int8, int16, int32, int64, float16, bfloat16, float32, float64}) {
      log.add("dtype", ones({1, 1}, {dtype, device()}), 0);
    }
    log.add("number", 0.1, 1);
    log.add("view", arange(6, device()).view({2, 3}).t()[{2, 1}], 2);
    log.add("tracked", full({}, 3.0, device()).requires_grad_() * -0.5, 3);
    log.add("odd", zeros({}, device()) / 0, 4);
    log.add("odd", -ones({}, device()) / 0, 5);
  }
  Rows expected(10, "\"dtype\",0,1");
  expected.insert(expected.end(),
                  {"\"number\",1,0.1", "\"view\",2,5", "\"tracked\",3,-1.5", "\"odd\",4,nan", "\"odd\",5,-inf"});
  EXPECT_EQ(rows_in(folder), expected);
}

TEST_P(Log, KeepsTheValueOfTheCallInsideACapturedStep) {
  const Folder folder;
  ScalarLog log(folder.path(""));
  Tensor count = zeros({}, device());
  const auto step = capture([&](int64_t number) {
    count += 1;
    for (int i = 0; i < 8; ++i) evaluate({count * i});  // Enough kernels for a graph.
    log.add("count", count, number);
    count += 1;
  });
  Rows expected;
  for (int number = 0; number < 20; ++number) {
    step(number);
    expected.push_back("\"count\"," + std::to_string(number) + "," + std::to_string(2 * number + 1));
  }
  EXPECT_EQ(step.graph_count(), device().is_cuda() ? 1 : 0);
  log.flush();
  EXPECT_EQ(rows_in(folder), expected);
}

TEST_P(Log, TakesValuesFromSeveralThreads) {
  const Folder folder;
  ScalarLog log(folder.path(""));
  const auto work = [&](const char* name) {
    for (int step = 0; step < 50; ++step) log.add(name, full({}, 7, device()), step);
  };
  std::thread other(work, "a");
  work("b");
  other.join();
  log.flush();
  const Rows rows = rows_in(folder);
  EXPECT_EQ(std::ranges::count_if(rows, [](const std::string& row) { return row.ends_with(",7"); }), 100);
}

using WatchOnGpu = test::OnGpu;

TEST_F(WatchOnGpu, NeitherALogNorABarWaits) {
  const Folder folder;
  std::optional<ScalarLog> log(std::in_place, folder.path(""));
  ProgressBar bar("steps", std::nullopt, {.interval = 0});
  Tensor count = zeros({}, cuda);
  const auto step = [&](int number) {
    count += 1;
    log->add("count", count, number);
    bar.show("count", count);
    bar.advance();
  };
  testing::internal::CaptureStderr();
  step(1);  // It loads the kernels.
  log->flush();
  {
    const NoHostWait guard;
    EXPECT_NO_THROW(for (int number = 2; number <= 100; ++number) step(number));
    if (test::gpu_is_fake()) {
      EXPECT_TRUE(throws(ErrorKind::host_wait, {"ScalarLog::flush"}, [&] { log->flush(); }));
    }
    log.reset();
  }
  gpu::synchronize();
  bar.advance();
  bar.show("count", count);
  gpu::synchronize();
  bar.advance();
  EXPECT_TRUE(testing::internal::GetCapturedStderr().ends_with("  count 100\n"));
  const Rows rows = rows_in(folder);
  ASSERT_EQ(rows.size(), 100);
  EXPECT_EQ(rows.back(), "\"count\",100,100");
}

TEST_F(WatchOnGpu, ALaterCallWritesWhatHasArrived) {
  const Folder folder;
  ScalarLog log(folder.path(""));
  log.add("a", ones({}, cuda), 0);
  gpu::synchronize();
  log.add("a", 2, 1);
  EXPECT_EQ(rows_in(folder), (Rows{"\"a\",0,1", "\"a\",1,2"}));
}

TEST_F(WatchOnGpu, AKernelsErrorIsReportedAndCostsNoOtherValue) {
  const Folder folder;
  const auto spoiled = [] { return index_select(ones({2}, cuda), 0, tensor({5}, {int64, cuda})); };
  std::optional<ScalarLog> log(std::in_place, folder.path(""));
  Tensor bad;
  const auto fail = [&] {
    log->add("good", ones({}, cuda), 0);
    bad = spoiled();
    log->add("bad", bad, 1);
    log->flush();
  };
  EXPECT_TRUE(throws(ErrorKind::index, {"index_select"}, fail));
  log->add("later", ones({}, cuda), 1);
  log->add("derived", bad + 1, 1);
  log->flush();
  EXPECT_EQ(rows_in(folder), (Rows{"\"good\",0,1", "\"bad\",1,nan", "\"later\",1,1", "\"derived\",1,nan"}));

  log->add("bad", spoiled(), 2);
  EXPECT_PRED2(contains, messages_from([&] { log.reset(); }), "index_select");
}

TEST(LogOnTheCpu, WritesEachValueAtOnceAndThePictureWhenUnwound) {
  const Folder folder;
  try {
    ScalarLog log(folder.path(""));
    log.add("loss", 2, 7);
    EXPECT_EQ(rows_in(folder), Rows{"\"loss\",7,2"});
    throw std::runtime_error("a step failed");
  } catch (const std::runtime_error&) {
    EXPECT_PRED2(contains, bytes_in(folder.path("scalars.svg")), ">loss</text>");
  }
}

TEST(LogOnTheCpu, ContinuesAnEarlierLogThatWasCutOffAnywhere) {
  const std::string header = "name,step,value,time\n", first = "\"a\",1,2,3.000\n", last = "\"'=\"\"\nb\",2,4,5.000\n";
  const std::string whole = header + first + last;
  for (size_t size = 0; size <= whole.size(); ++size) {
    const Folder folder;
    folder.write(whole.substr(0, size), "scalars.csv");
    ScalarLog(folder.path("")).add("c", 6, 0);
    const bool has_first = size >= header.size() + first.size(), has_last = size == whole.size();
    const std::string kept = header + (has_first ? first : "") + (has_last ? last : "");
    EXPECT_TRUE(bytes_in(folder.path("scalars.csv")).starts_with(kept + "\"c\",0,6,")) << size;
    const std::string picture = bytes_in(folder.path("scalars.svg"));
    EXPECT_EQ(contains(picture, ">a</text>"), has_first);
    EXPECT_EQ(contains(picture, ">=\"?b</text>"), has_last);
  }
}

TEST(LogOnTheCpu, ContinuesATableThatASpreadsheetHasSaved) {
  const std::string table = "\xef\xbb\xbfname,step,value,time\r\na,1,2,1767225600\r\nb,2,4,1767225601";
  const Folder folder;
  folder.write(table, "scalars.csv");
  ScalarLog(folder.path("")).add("c", 6, 0);
  EXPECT_TRUE(bytes_in(folder.path("scalars.csv")).starts_with(table + "\n\"c\",0,6,"));
  EXPECT_TRUE(contains(bytes_in(folder.path("scalars.svg")), ">b</text>"));
}

TEST(LogOnTheCpu, LeavesATableThatIsNotALogsAlone) {
  const std::string header = "name,step,value,time\n", row = "\"a\",1,2,3\n";
  for (const std::string& table :
       {"x,y\n1,2\n"s, "notes"s, header + "\"a\",1,two,3\n", header + "\"" + row + row, header + "a\",1,2,3\n" + row}) {
    const Folder folder;
    const std::string path = folder.write(table, "scalars.csv");
    EXPECT_TRUE(throws(ErrorKind::io, {"ScalarLog", "scalars.csv", "another folder"},
                       [&] { const ScalarLog log(folder.path("")); }));
    EXPECT_EQ(bytes_in(path), table);
  }
}

TEST(LogOnTheCpu, ReportsAFullDiskAndCatchesUpAfterIt) {
  const Folder folder;
  std::optional<ScalarLog> log(std::in_place, folder.path(""));
  {
    const FileSizeLimit limit(25);
    EXPECT_TRUE(throws(ErrorKind::io, {"ScalarLog::add", "scalars.csv", "too large"}, [&] { log->add("a", 1, 1); }));
    EXPECT_TRUE(throws(ErrorKind::io, {"scalars.csv"}, [&] { log->add("a", 2, 2); }));
    EXPECT_TRUE(throws(ErrorKind::io, {"ScalarLog::flush", "scalars.csv", "scalars.svg"}, [&] { log->flush(); }));
  }
  log->flush();
  EXPECT_EQ(rows_in(folder), (Rows{"\"a\",1,1", "\"a\",2,2"}));

  log->add("a", 3, 3);
  const FileSizeLimit limit(25);
  EXPECT_PRED2(contains, messages_from([&] { log.reset(); }), "scalars.svg\" cannot be written");
}

TEST(LogOnTheCpu, RefusesBadArguments) {
  const Folder folder;
  ScalarLog log(folder.path(""));
  EXPECT_TRUE(throws(ErrorKind::shape, {"ScalarLog::add", "\"a\"", "[2]"}, [&] { log.add("a", ones({2}), 0); }));
  EXPECT_TRUE(throws(ErrorKind::shape, {"[0]"}, [&] { log.add("a", ones({0}), 0); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"\"a\"", "undefined"}, [&] { log.add("a", Tensor(), 0); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"empty"}, [&] { log.add("", 1, 0); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"\\xff", "UTF-8"}, [&] { log.add("\xff", 1, 0); }));
  EXPECT_TRUE(throws(ErrorKind::io, {"in use"}, [&] { const ScalarLog second(folder.path("")); }));
  EXPECT_TRUE(throws(ErrorKind::io, {"made a folder"}, [&] { const ScalarLog other(folder.path("scalars.csv")); }));
  EXPECT_TRUE(throws(ErrorKind::io, {"not a path"}, [] { const ScalarLog other(""); }));
  EXPECT_EQ(rows_in(folder), Rows{});
}

TEST(LogOnTheCpu, IgnoresTheLocale) {
  struct DecimalComma : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '_'; }
    std::string do_grouping() const override { return "\1"; }
  };
  const auto files = [] {
    const Folder folder;
    for (const int step : {1000, 4321, 9999}) ScalarLog(folder.path("")).add("a", step + 0.5, step);
    return std::pair(rows_in(folder), bytes_in(folder.path("scalars.svg")));
  };
  const auto expected = files();
  const std::locale outer = std::locale::global(std::locale(std::locale::classic(), new DecimalComma));
  const auto actual = files();
  std::locale::global(outer);
  EXPECT_EQ(actual, expected);
}

TEST(OutlineOnTheCpu, KeepsSpikesAndGapsOfAMillionStepsInFewPoints) {
  const std::map<int, double> odd = {{123'457, 9}, {654'321, -9}, {777'777, INFINITY}};
  watch::Outline outline;
  for (int step = 0; step < 1'000'000; ++step) outline.add(step, odd.contains(step) ? odd.at(step) : std::sin(step));
  outline.add(500'000, 0.5);
  const std::vector<plot::Svg::Point> points = outline.points();
  EXPECT_GT(points.size(), 1000);
  EXPECT_LT(points.size(), 3000);
  for (const auto& entry : odd) {
    EXPECT_EQ(std::ranges::count_if(points, [&](auto p) { return p.x == entry.first && p.y == entry.second; }), 1);
  }
  EXPECT_TRUE(std::isnan(points.end()[-2].x));
  EXPECT_EQ(points.back().x, 500'000);
}

std::string svg_of(const Plot& plot) {
  const Folder folder;
  save_plot(folder.path("plot.svg"), plot);
  return bytes_in(folder.path("plot.svg"));
}

WICK_SUITE_ON_EACH_DEVICE(Plots);

// The grid's left edge is at 84 and its right at 404. Its top is at 36 and its bottom at 236.
TEST_P(Plots, PlaceEachSeriesOnSharedAxes) {
  const Tensor x = tensor({0.0, 0.5, 1.0}, device()).requires_grad_();
  const std::string svg = svg_of({.title = "a < b",
                                  .x_label = "größe",
                                  .series = {{.name = "rising", .x = x, .y = x.unsqueeze(1) * 10},
                                             {.y = tensor({5, 0}, {int32, device()}), .dashed = true}}});
  EXPECT_PRED2(contains, svg, "'none' points='84,236 244,136 404,36 '");
  EXPECT_PRED2(contains, svg, "'5 4' points='84,136 404,236 '");
  for (const char* words : {">a &#60; b<", ">größe<", ">rising<", ">0.6<", ">10<"}) EXPECT_PRED2(contains, svg, words);
}

TEST(PlotsOnTheCpu, MarkWhatCannotBeDrawn) {
  const Tensor y = tensor({1.0, 100.0, double{NAN}, 10.0, 0.0}, float64);
  const std::string svg = svg_of({.series = {{.y = y}}, .log_y = true});
  EXPECT_PRED2(contains, svg, "points='84,236 164,36 '");
  EXPECT_PRED2(contains, svg, "<circle cx='324' cy='136'");
  EXPECT_PRED2(contains, svg, ">1e2<");
  EXPECT_EQ(count_of(svg, "'red'"), 4);  // Two crosses.
}

TEST(PlotsOnTheCpu, HaveSaneAxesForAnyNumbers) {
  const std::vector<double> cases[] = {{},
                                       {0},
                                       {0.3, 0.3},
                                       {-1.7e308, 1.7e308},
                                       {-1e300, 1e300},
                                       {0, 5e-324},
                                       {-0.3, 0.4},
                                       {1e18, 1e18 + 256},
                                       {1e300},
                                       {NAN, INFINITY}};
  for (const std::vector<double>& values : cases) {
    for (const bool log_y : {false, true}) {
      const std::string svg = svg_of({.series = {{.x = tensor(values), .y = tensor(values)}}, .log_y = log_y});
      for (const char* wrong : {"nan", "inf", "e-17", "='-", ",-"}) EXPECT_FALSE(contains(svg, wrong)) << svg;
      EXPECT_GE(count_of(svg, "#ddd"), 4) << svg;
      EXPECT_LE(count_of(svg, "#ddd"), 16) << svg;
    }
  }
}

TEST(PlotsOnTheCpu, RefuseBadSeriesAndPaths) {
  EXPECT_TRUE(throws(ErrorKind::value, {"save_plot", "no y"}, [] { svg_of({.series = {{.x = ones({2})}}}); }));
  EXPECT_TRUE(throws(ErrorKind::shape, {"[2, 2]"}, [] { svg_of({.series = {{.y = ones({2, 2})}}}); }));
  EXPECT_TRUE(throws(ErrorKind::shape, {"\"a\"", "0 values of x and 3"},
                     [] { svg_of({.series = {{.name = "a", .x = ones({0}), .y = ones({3})}}}); }));
  const Folder folder;
  EXPECT_TRUE(throws(ErrorKind::io, {"save_plots", "create"}, [&] { save_plots(folder.path("absent/a.svg"), {}); }));
}

std::string printed_to_a_file(const std::function<void()>& action) {
  testing::internal::CaptureStderr();
  action();
  return testing::internal::GetCapturedStderr();
}

std::string printed_to_a_terminal(const std::function<void()>& action) {
  const int screen = posix_openpt(O_RDWR | O_NOCTTY);
  if (screen < 0 || unlockpt(screen) != 0) return "";
  const int terminal = open(ptsname(screen), O_WRONLY | O_NOCTTY), outer = dup(STDERR_FILENO);
  dup2(terminal, STDERR_FILENO);
  setenv("TERM", "xterm", /*overwrite=*/1);
  action();
  std::fputc('$', stderr);
  dup2(outer, STDERR_FILENO);
  std::string text;
  for (char letter = 0; read(screen, &letter, 1) == 1 && letter != '$';) text += letter;
  for (const int descriptor : {outer, terminal, screen}) close(descriptor);
  return text;
}

TEST(BarOnTheCpu, AddsPlainLinesToAFile) {
  const std::string text = printed_to_a_file([] {
    ProgressBar bar("a\033[2J", 10, {.done = 4, .interval = 0});
    bar.show("loss", tensor(0.123456));
    bar.show("tokens", 1'234'567);
    bar.advance();
    bar.clear();
    bar.show("loss", NAN);
    bar.advance(5);
  });
  EXPECT_TRUE(text.starts_with("a\\x1b[2J  5/10  ")) << text;
  EXPECT_PRED2(contains, text, " left  loss 0.1235  tokens 1234567\na\\x1b[2J  10/10  ");
  EXPECT_TRUE(text.ends_with("/s  loss nan  tokens 1234567\n")) << text;
  EXPECT_EQ(text.find_first_of("\033\r"), std::string::npos);
}

TEST(BarOnTheCpu, IsSilentBeforeItsIntervalAndWhenDisabled) {
  const std::string text = printed_to_a_file([] {
    ProgressBar("early", 1, {.interval = 1e6}).advance();
    ProgressBar("off", 1, {.interval = 0, .enabled = false}).advance();
  });
  EXPECT_EQ(text, "");
}

TEST(BarOnTheCpu, RedrawsOneLineOfATerminalAndErasesIt) {
  const std::string text = printed_to_a_terminal([] {
    ProgressBar bar("a", 4, {.interval = 0});
    bar.advance();
    bar.advance(100);
    ProgressBar("empty", 0).advance(0);
  });
  if (text.empty() && access("/dev/ptmx", W_OK) != 0) GTEST_SKIP() << "there are no pseudo-terminals";
  EXPECT_PRED2(contains, text, "a  [#####               ]  1/4  ");
  EXPECT_PRED2(contains, text, "a  [####################]  101/4  ");
  EXPECT_PRED2(contains, text, "empty  [####################]  0/0");
  EXPECT_FALSE(contains(text, "\n"));
  EXPECT_TRUE(text.ends_with("\r\033[K"));
}

TEST(BarOnTheCpu, RefusesBadArguments) {
  EXPECT_TRUE(throws(ErrorKind::value, {"ProgressBar", "-1"}, [] { const ProgressBar bar("a", -1); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"done"}, [] { const ProgressBar bar("a", 1, {.done = -1}); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"interval"}, [] { const ProgressBar bar("a", 1, {.interval = NAN}); }));
  ProgressBar bar("a", 1, {.enabled = false});
  EXPECT_TRUE(throws(ErrorKind::value, {"ProgressBar::advance"}, [&] { bar.advance(-1); }));
  EXPECT_TRUE(throws(ErrorKind::shape, {"ProgressBar::show", "[2]"}, [&] { bar.show("loss", ones({2})); }));
}

}  // namespace
}  // namespace wick
