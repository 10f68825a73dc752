// The `wick` program's command line. CLI11 is slow to compile, so no other file includes it.

#include <CLI/CLI.hpp>
#include <cstdio>

#include "src/cli/bench_command.h"
#include "src/cli/gpu_commands.h"

namespace {

constexpr int failure = 1;
constexpr int bad_usage = 2;

int run(int argc, char** argv) {
  using namespace wick::cli;
  CLI::App app("Checks, explains and measures a machine's GPUs for wick.", "wick");
  app.set_version_flag("--version", "wick " WICK_VERSION);
  app.require_subcommand(0, 1);
  const auto add_json_flag = [](CLI::App* command, bool& json) { command->add_flag("--json", json, "Print JSON"); };

  bool doctor_json = false;
  CLI::App* doctor = app.add_subcommand("doctor", "Say whether a GPU is usable (exit status 0), and if not, why (1)");
  add_json_flag(doctor, doctor_json);

  InspectOptions inspect_options;
  CLI::App* inspect = app.add_subcommand("inspect", "List a binary's GPU code, and say how it will run");
  inspect->add_option("FILE", inspect_options.path, "An executable, shared library, object file or static archive")
      ->required();
  inspect->add_option("--gpu", inspect_options.gpu, "In place of this machine's: 8.6, sm_86, or a model such as H100");
  add_json_flag(inspect, inspect_options.json);

  BenchOptions bench_options;
  CLI::App* bench = app.add_subcommand("bench", "Measure this machine's transfers and launches");
  bench->add_option("--device", bench_options.device, "The GPU, such as cuda:1")->capture_default_str();
  bench->add_option("--largest", bench_options.largest, "The largest transfer, such as 64MiB; 1GiB by default")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false).description(""))
      ->type_name("SIZE");
  bench->add_option("--svg", bench_options.svg, "Also write a plot to this file");
  add_json_flag(bench, bench_options.json);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : bad_usage;
  }
  if (*doctor) return run_doctor(doctor_json);
  if (*inspect) return run_inspect(inspect_options);
  if (*bench) return run_bench(bench_options);
  std::fputs(app.help().c_str(), stderr);
  return bad_usage;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const int status = run(argc, argv);
    if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return status;
    std::fputs("wick: the output could not be written\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "wick: %s\n", error.what());
  }
  return failure;
}
