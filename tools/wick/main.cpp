// The `wick` program's command line. CLI11 is slow to compile, so no other file includes it.

#include <CLI/CLI.hpp>
#include <cstdio>

#include "tools/wick/bench_command.h"
#include "tools/wick/convert_command.h"
#include "tools/wick/file_names.h"
#include "tools/wick/gpu_commands.h"
#include "tools/wick/model_commands.h"
#include "tools/wick/tokenize_command.h"

namespace {

constexpr int failure = 1;
constexpr int bad_usage = 2;

constexpr const char* device_help = "cpu, cuda or cuda:N; by default a GPU where there is one";

CLI::App* add_run_command(CLI::App& app, wick::cli::RunOptions& options) {
  CLI::App* run = app.add_subcommand("run", "Run an ONNX model on a tensor file or an image");
  run->add_option("MODEL", options.model, "An ONNX file")->required();
  run->add_option("INPUTS", options.inputs, "A tensor file with the names of the model's inputs, or an image")
      ->required();
  run->add_option("-o,--output", options.outputs, "Ends in .safetensors, .npz or .npy")->required();
  run->add_option("--device", options.device, device_help);

  const auto add_list = [&](const char* name, auto& values, const char* placeholder, const char* help) {
    return run->add_option(name, values, help)->delimiter(',')->allow_extra_args(false)->type_name(placeholder);
  };
  const CLI::Range sides(1, 1 << 14);
  add_list("--size", options.image.size, "H[,W]", "Resize an image to this; by default the model's size, or its own")
      ->check(CLI::Validator(sides).description(""));
  run->add_option("--resize", options.image.resize, "Resize its shorter side to this, and cut the size from the centre")
      ->check(CLI::Validator(sides).description(""));
  run->add_flag("--bicubic", options.image.bicubic, "Resize bicubically, and not bilinearly");
  CLI::Option* mean = add_list("--mean", options.image.mean, "M[,M,M]", "Subtract this from pixels of 0 to 1");
  mean->needs(add_list("--std", options.image.stddev, "S[,S,S]", "Then divide them by this")->needs(mean));
  return run;
}

int run(int argc, char** argv) {
  using namespace wick::cli;
  CLI::App app("Checks and measures a machine's GPUs, inspects and converts tensor files, and runs ONNX models.",
               "wick");
  app.set_version_flag("--version", "wick " WICK_VERSION);
  app.require_subcommand(0, 1);
  const auto add_json_flag = [](CLI::App* command, bool& json) { command->add_flag("--json", json, "Print JSON"); };

  bool doctor_json = false;
  CLI::App* doctor = app.add_subcommand("doctor", "Say whether a GPU is usable (exit status 0), and if not, why (1)");
  add_json_flag(doctor, doctor_json);

  InspectOptions inspect_options;
  CLI::App* inspect =
      app.add_subcommand("inspect", "List what is in a tensor file or an ONNX model, or a binary's GPU code");
  inspect
      ->add_option("FILE", inspect_options.path,
                   "A tensor file, a model's folder or an .onnx file; or a program or library")
      ->required();
  inspect->add_flag("--headers", inspect_options.headers_only,
                    "Leave out ranges and NaN counts, which read every tensor");
  inspect->add_option("--gpu", inspect_options.gpu, "For a binary, in place of this machine's: 8.6, sm_86 or H100");
  add_json_flag(inspect, inspect_options.json);

  ConvertOptions convert_options;
  CLI::App* convert = app.add_subcommand("convert", "Write tensors in another format or dtype");
  convert->add_option("INPUT", convert_options.input, "A tensor file or a model's folder")->required();
  convert->add_option("OUTPUT", convert_options.output, "Ends in .safetensors, .safetensors.index.json, .npz or .npy")
      ->required();
  CLI::Option* dtype = convert->add_option(
      "--dtype", convert_options.dtype, "Such as float16; for tensors of its kind (float, integer), or all if none is");
  convert->add_flag("--all", convert_options.all, "Give tensors of every kind that dtype")->needs(dtype);
  convert->add_flag("--lossy", convert_options.lossy, "Go on where values overflow or fractions are cut")->needs(dtype);
  convert->add_option("--under", convert_options.under, "Keep just the tensors named KEY.*, and drop that prefix")
      ->type_name("KEY");
  convert->add_option("--only", convert_options.only, "Keep just this tensor; may be repeated")
      ->type_name("NAME")
      ->allow_extra_args(false);
  convert->add_option("--name", convert_options.name, "A new name for the only tensor");
  convert->add_option("--shard-size", convert_options.max_shard_bytes, "For an index, such as 500MB; 5GB by default")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->type_name("SIZE");

  RunOptions run_options;
  CLI::App* run_command = add_run_command(app, run_options);

  TokenizeOptions tokenize_options;
  CLI::App* tokenize = app.add_subcommand("tokenize", "Print the token ids of the text on standard input");
  tokenize->add_option("TOKENIZER", tokenize_options.tokenizer, "A tokenizer.json, its folder, or a GGUF file")
      ->required();
  tokenize->add_flag("--decode", tokenize_options.decode, "Read ids, and print their text");
  tokenize->add_flag("--no-special", tokenize_options.no_special, "Add no special tokens; with --decode, print none");

  BenchOptions bench_options;
  ModelBenchOptions model_options;
  CLI::App* bench = app.add_subcommand("bench", "Measure this machine's transfers and launches, or an ONNX model");
  CLI::Option* model = bench->add_option("MODEL", model_options.model, "An ONNX file, whose latency is measured");
  CLI::Option* inputs = bench->add_option("INPUTS", model_options.inputs, "A tensor file; by default they are made up");
  bench->add_option("--device", model_options.device, device_help);
  bench->add_option("--dim", model_options.dimensions, "Size an open dimension of the inputs; may be repeated")
      ->type_name("NAME=SIZE")
      ->allow_extra_args(false)
      ->needs(model)
      ->excludes(inputs);
  bench->add_option("--seconds", model_options.seconds, "For how long the model is timed; 2 by default")
      ->check(CLI::Range(0.0, 3600.0).description(""))
      ->needs(model);
  bench->add_option("--largest", bench_options.largest, "The largest transfer, such as 64MiB; 1GiB by default")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false).description(""))
      ->type_name("SIZE")
      ->excludes(model);
  bench->add_option("--svg", bench_options.svg, "Also write a plot to this file")->excludes(model);
  add_json_flag(bench, bench_options.json);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : bad_usage;
  }
  if (*doctor) return run_doctor(doctor_json);
  if (*inspect && has_extension(inspect_options.path, ".onnx")) {
    return inspect_model(inspect_options.path, inspect_options.json);
  }
  if (*inspect) return run_inspect(inspect_options);
  if (*convert) return run_convert(convert_options);
  if (*run_command) return run_model(run_options);
  if (*tokenize) return run_tokenize(tokenize_options);
  if (*bench) {
    model_options.json = bench_options.json;
    bench_options.device = model_options.device.value_or(bench_options.device);
    return *model ? bench_model(model_options) : run_bench(bench_options);
  }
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
