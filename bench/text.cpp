// Loading a tokenizer and encoding a long text on one thread, as bench/peers/text.py does.

#include <fstream>
#include <sstream>

#include <wick/text.h>

#include "bench/cases.h"

namespace {

bench::Figures measure(const std::string& folder, const std::string& name) {
  std::ostringstream content;
  content << std::ifstream(folder + "/text.txt").rdbuf();
  const std::string text = content.str();

  std::vector<double> loading, encoding;
  size_t tokens = 0;
  for (int round = 0; round < 3; ++round) {
    const bench::Clock::time_point start = bench::Clock::now();
    const wick::text::Tokenizer tokenizer(folder + "/" + name + ".json");
    loading.push_back(bench::seconds_since(start));
    encoding.push_back(bench::seconds_of([&] { tokens = tokenizer.encode(text).size(); }));
  }
  if (tokens == 0) throw std::runtime_error("there is no text in " + folder);
  return {{"seconds", bench::percentile(encoding, 0.5)}, {"seconds_to_load", bench::percentile(loading, 0.5)}};
}

}  // namespace

int main(int argc, char** argv) {
  const bench::Settings settings(argc, argv);
  std::vector<bench::Case> cases;
  for (const char* name : {"gpt2", "smollm2", "bert", "t5", "xlm_roberta", "llama2", "llama3"}) {
    cases.push_back({name, [&settings, name] { return measure(settings.files, name); }});
  }
  return bench::run_cases(cases, settings);
}
